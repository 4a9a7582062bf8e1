"""Labels as people write them, and how the classes of one source map to those of another."""

import collections
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from datamods.errors import DataError
from datamods.formats.files import natural_order
from datamods.formats.meta_dataset import MAX_CLASSES
from datamods.formats.tables import to_number
from datamods.formats.text import SPREADSHEET_ERROR
from datamods.pipeline.listing.table import Labels

if TYPE_CHECKING:
    from datamods.pipeline.source import Catalog
    from datamods.pipeline.splits import Split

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
        for text in (text for text, value in values.items() if not (value.is_integer() and 0 <= value < MAX_CLASSES)):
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


def names_of(catalog: "Catalog") -> list[str]:
    """Returns a source's class names by id; classes that are only numbered are named by their number."""
    if "classes" in catalog:
        return [str(name) for name in catalog["classes"]]
    return [str(label) for label in range(catalog["label"].max() + 1)]


def relabelled(split: "Split", names: Sequence[str], stated: bool, named: list[str] | None = None) -> np.ndarray:
    """Returns the position in `names` of the class of every example of the split's source.

    Classes that the catalog or `named` names are matched by name. So are numbered ones, if `names` are numbers too.
    Otherwise a number is an id, provided that the user has `stated` the order of `names`.
    """
    catalog, source = split.table.catalog, split.table.source
    own = named or names_of(catalog)
    lookup = np.arange(len(own))
    if named or "classes" in catalog:
        if own[: len(names)] != list(names):  # Where ids already agree, a repeated name does no harm.
            places = {name: label for label, name in enumerate(names)}
            lookup = np.array([places.get(name, -1) for name in own])
    elif all(name.isdecimal() for name in names):
        numbers = {int(name): label for label, name in enumerate(names)}
        lookup = np.array([numbers.get(number, -1) for number in range(len(own))])
    elif not stated:
        raise DataError(
            f"{source.where(split.index[0])}: its label is a number, but the training labels are names, such as "
            f"'{names[0]}'. Use names here too, or give the names in the order of these numbers as data.classes."
        )
    labels = lookup[catalog["label"]]
    if len(strays := split.index[(labels[split.index] < 0) | (labels[split.index] >= len(names))]):
        raise DataError(
            f"{source.where(strays[0])}: its class '{own[catalog['label'][strays[0]]]}' is out of range: "
            f"it is not among the {len(names)} known classes. Correct it, or list every class in data.classes."
        )
    return labels


def class_caption(names: list[str], label: np.ndarray) -> str:
    """Names a label, or the classes of a mixed one with their weights."""
    if not label.ndim:
        return names[label]
    return " + ".join(f"{label[at]:.2f} {names[at]}" for at in np.argsort(-label)[:2] if label[at] >= 0.005)
