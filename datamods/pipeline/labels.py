"""Labels as people write them, and the classes that they make up."""

import collections
import dataclasses
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError
from datamods.formats.example import MAX_CLASSES
from datamods.formats.files import natural_order
from datamods.formats.tables import to_number
from datamods.formats.text import SPREADSHEET_ERROR
from datamods.pipeline.listing.table import UNUSED, Labels

_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?|-?inf", re.IGNORECASE)
_MISSING = re.compile(
    rf"[-\u2013\u2014?.]*|nan|nat|<?n[./]?a\.?>?|\\n|null|nil|none|undefined|missing|unlabell?ed|tbd|todo|{SPREADSHEET_ERROR}",
    re.IGNORECASE,
)
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\u200b\ufeff]")
_IF_A_CLASS = "If it is the name of a class, list all the classes in data.classes."


def _objection(text: str, counts: Collection[str]) -> str | None:
    """Returns why a text cannot be one label, if it cannot."""
    if _MISSING.fullmatch(text):
        return "stands for a missing value. Label the example or remove it."
    parts = [part.strip("'\" ") for part in re.split(r"[;|,]|(?<=\d) +(?=\d)", text.strip("[]()"))]
    if len(parts) > 1 and not _NUMBER.fullmatch(text) and all(p in counts or _NUMBER.fullmatch(p) for p in parts):
        return "is several labels, but an example has one class. Keep one."
    return None


def read_labels(labels: Sequence[Any], where: Callable[[int], str], classes: Sequence[str] = ()) -> Labels:
    """Reads labels that are all whole numbers, which are kept as they are, or all names.

    Whatever is among `classes` may be a name, however it looks.
    """
    cleaned = {
        label: _CONTROLS.sub("", str(int(label) if isinstance(label, bool) else label)).strip() for label in set(labels)
    }
    texts = [cleaned[label] for label in labels]
    counts, known = collections.Counter(texts), set(classes)

    def refusal(text: str, cause: str) -> DataError:
        return DataError(f"{where(texts.index(text))}: the label '{text}' {cause}")

    for text in (text for text in counts if text not in known):
        if objection := _objection(text, counts):
            raise refusal(text, f"{objection} {_IF_A_CLASS}")
    numbers, names = ([text for text in counts if bool(_NUMBER.fullmatch(text)) == kind] for kind in (True, False))
    if not names:
        values = {text: to_number(text) or 0.0 for text in numbers}
        for text, value in values.items():
            if not (value.is_integer() and 0 <= value < MAX_CLASSES):
                raise refusal(text, "is out of range. Use whole numbers from 0.")
        return Labels(np.array([values[text] for text in texts], np.int64))
    if numbers and not known.issuperset(counts):
        odd, usual = sorted((names, numbers), key=lambda kind: sum(counts[text] for text in kind))
        kind = "numbers" if usual is numbers else "names"
        raise refusal(odd[0], f"stands among {kind}, such as '{usual[0]}'. Use all numbers or all names. {_IF_A_CLASS}")
    distinct, spellings = sorted(counts, key=natural_order), dict[str, str]()
    for text in (text for text in distinct if len(text) > 1):  # A and a are two classes of characters.
        folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        if (other := spellings.setdefault(folded, text)) != text and not {text, other} <= known:
            raise DataError(f"{where(texts.index(text))}: '{text}' and '{other}' may be one class. Spell them alike.")
    ids = {text: label for label, text in enumerate(distinct)}
    return Labels(np.array([ids[text] for text in texts]), distinct)


@dataclasses.dataclass(frozen=True)
class ClassSet:
    """The classes of a data set, by id. Those that are only numbered are named by their number.

    Attributes:
        splits: Each class's position in `SPLITS`, if no class is in two.
        counts: How many examples each class should have, where that is stated.
        families: The classes of each superclass, or under each inner node of a `graph`.
    """

    name: str
    names: list[str]
    splits: list[int] | None = None
    counts: list[int] | None = None
    families: list[list[int]] = dataclasses.field(default_factory=list)
    graph: bool = False


def class_set_of(path: str, catalog: Mapping[str, np.ndarray]) -> ClassSet:
    names, splits = list(map(str, catalog.get("classes", range(catalog["label"].max() + 1)))), None
    if "split" in catalog:
        known = catalog["label"] >= 0
        labels, marks = np.unique(np.stack([catalog["label"][known], catalog["split"][known]]), axis=1)
        if len(labels) == len(set(labels)) and np.ptp(marks):
            of_class = dict(zip(labels.tolist(), marks.tolist()))
            splits = [of_class.get(label, UNUSED) for label in range(len(names))]
    name = os.path.basename(path)
    return ClassSet(name if os.path.isdir(path) else os.path.splitext(name)[0], names, splits)
