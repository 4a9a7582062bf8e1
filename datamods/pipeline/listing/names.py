"""What the names of folders, files and columns say, by the conventions of published data sets."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from datamods.formats.files import natural_order
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.table import TEST, TRAIN, VAL


def _vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A folder of the examples themselves, as opposed to their masks. Such a name is never a class.
CONTAINERS = _vocabulary("images imgs img jpegimages videos frames rawframes rgb")
HIGH_ROLES = _vocabulary("hr hq gt gtmod high highres sharp clean target targets groundtruth truth")
LOW_ROLES = _vocabulary("lr lq lrbi lrbic lrbicx low lowres bicubic blur blurred blurry noisy degraded input inputs")
# Pictures that describe another picture, and are no examples.
COMPANIONS = _vocabulary(
    "mask masks seg segs segmentation segmentations segmentationclass segmentationobject label labels annotation "
    "annotations trimap trimaps alpha matte depth depths disparity normals flow edges thumb thumbs thumbnail "
    "thumbnails preview previews"
)
ROLES = HIGH_ROLES | LOW_ROLES | COMPANIONS
# Words that add nothing to what a name says.
FILLERS = CONTAINERS | _vocabulary(
    "set sets data dataset split meta list part is image photos pictures video clips res x features feats embeddings"
    " emb"
)

SCALE_FOLDER = re.compile(r"(?<![a-z\d])(?:x(\d)|(\d)x)(?![a-z\d])", re.IGNORECASE)
COMPANION, INPUT, NO_ROLE, TARGET = range(4)  # Of folders that mirror each other, the highest has the examples.

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "base", "background"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), VAL),
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), VAL),
    **dict.fromkeys(("test", "testing", "novel"), TEST),
}
_EVERYDAY = ("base", "background", "dev", "novel")  # These are as often the names of other things.
_EITHER = ("eval", "evaluation", "holdout", "heldout")  # The test split, if another folder is the validation split.
_GLUED = re.compile(rf"(?:meta)?({'|'.join(_SPLIT_WORDS)})(?:s|sets?|data|dataset|images|imgs|videos|list)?")


@functools.lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """Splits `meta-train`, `TrainSet` and `train2017` into lower-case words, without the numbers."""
    name = re.sub(r"(?i)(h[eo]ld)[-_ ]out", r"\1out", name)
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name))


def is_container(name: str) -> bool:
    found = set(words(name))
    numbered = "img" in found and any(map(str.isdigit, name))  # Chars74K-like sets number their classes so.
    return bool(found & CONTAINERS) and not numbered and found <= FILLERS | {"jpeg", "jpg", "png", "raw", "all"}


def has_role(name: str) -> bool:
    return bool(ROLES.intersection(words(name))) or bool(SCALE_FOLDER.search(name))


def only_role(name: str) -> bool:
    return is_container(name) or (has_role(name) and set(words(name)) <= ROLES | FILLERS)


def role_of(name: str) -> int:
    found = set(words(name))
    return (
        COMPANION if found & COMPANIONS else INPUT if found & LOW_ROLES else TARGET if found & HIGH_ROLES else NO_ROLE
    )


def listed(names: Iterable[str], most: int = 6) -> str:
    """Returns the first few names for a message."""
    names = sorted(names, key=natural_order)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def as_override(key: str, names: Collection[str]) -> str:
    """Returns `key=[names]` in a form that can be typed into a shell."""
    shown = [name if re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) else f'"{name}"' for name in sorted(names)]
    text = f"{key}={shown[0]}" if len(shown) == 1 else f"{key}=[{','.join(shown)}]"
    return f"'{text}'" if re.search(r'["\[]', text) else text


class Mark(NamedTuple):
    """What a name says of a split: `DIV2K_valid_HR` has the word `valid` and the rest (div, k, hr)."""

    split: int
    word: str
    rest: tuple[str, ...]

    @property
    def everyday(self) -> bool:
        return self.word in _EVERYDAY


def mark_of(name: str) -> Mark | None:
    found = [(_GLUED.fullmatch(word), word) for word in words(name)]
    said = {match[1] for match, _ in found if match}
    said = said - set(_EVERYDAY) or said
    said = {"trainval"} if said == {"train", "val"} else said
    if len({_SPLIT_WORDS[word] for word in said}) != 1:
        return None
    rest = tuple(word for match, word in found if not match and word not in FILLERS)
    return Mark(_SPLIT_WORDS[min(said)], min(said), rest)


def marks_among(names: Iterable[str], hints: Hints) -> dict[str, Mark]:
    """Returns the marks of names that stand side by side. A name from `data.splits` has the word ``."""
    marks = {}
    for name in names:
        if (given := hints.given_split(name)) is not None:
            marks[name] = Mark(given, "", ())
        elif (mark := mark_of(name)) and name not in hints.classes:
            marks[name] = mark
    if any(mark.split == VAL and mark.word not in _EITHER for mark in marks.values()):
        marks = {
            name: mark._replace(split=TEST) if mark.word in _EITHER else mark
            for name, mark in marks.items()
            if mark.word != "trainval"  # It holds the validation examples too.
        }
    return {name: mark for name, mark in marks.items() if not (mark.word and hints.replaces(mark.split))}
