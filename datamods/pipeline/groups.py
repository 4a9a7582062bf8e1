"""Which examples are parts or copies of one original, and so must lie in one split."""

import os
import re
from collections.abc import Sequence

import numpy as np

from datamods.draws import name_hash
from datamods.pipeline.splits import Split

NONE = -1  # The key of an example that is tied to no other.

_ROBOFLOW = re.compile(r"(.*)\.rf\.[0-9a-zA-Z]+\.\w+")
_SUB_IMAGE = re.compile(r"(.*)_s\d{3,}\.\w+")  # BasicSR's 0001_s001.png.
_HMDB = re.compile(r"(.+)_[a-z]_[a-z]{2}_np\d+_[a-z]{2}_[a-z]{3}_\d+(\.\w+)?")
_KINETICS = re.compile(r"([\w-]{11})_\d{6}_\d{6}(\.\w+)?")


def original_of(file: str, label: str = "") -> str | None:
    """Returns the photo or film that a file was made from, if its name follows a convention that tells."""
    if match := _ROBOFLOW.fullmatch(file) or _SUB_IMAGE.fullmatch(file):
        return match[1]
    folder, _, name = file.rpartition(os.sep)
    if match := _HMDB.fullmatch(name):  # The film, and then the class. One film may serve several classes.
        ending = next((end for end in (label, os.path.basename(folder)) if match[1].endswith(f"_{end}")), None)
        return match[1].removesuffix(f"_{ending}") if ending else match[1].rpartition("_")[0]
    return match[1] if (match := _KINETICS.fullmatch(name)) else None


def _keys(names: Sequence[str | None]) -> np.ndarray:
    return np.array([name_hash(name) if name else NONE for name in names], np.int64)


def _by_convention(split: Split) -> np.ndarray:
    source, catalog = split.table.source, split.table.catalog
    _, firsts, member_of = np.unique(catalog["origin"][split.index], return_index=True, return_inverse=True)
    index = split.index[firsts]
    labels = catalog["classes"][catalog["label"][index]].tolist() if "classes" in catalog else [""] * len(index)
    return _keys([original_of(source.file_of(at), label) for at, label in zip(index.tolist(), labels)])[member_of]


def _by_content(split: Split) -> np.ndarray:
    """In a file of many unrelated examples, such as records, each is tied to the one at its place in a copy."""
    origins = split.table.catalog["origin"]
    keys = split.table.copies[origins[split.index]]
    if "group" in split.table.catalog or (keys == NONE).all():
        return keys
    _, firsts, member_of = np.unique(origins, return_index=True, return_inverse=True)
    places = split.index - firsts[member_of[split.index]]
    return np.where(keys == NONE, NONE, keys * len(origins) + places)


def by_pattern(split: Split, pattern: str) -> np.ndarray:
    """Searches each example's name from its data's root, and failing that its file's name alone."""
    source, expression = split.table.source, re.compile(pattern)
    names = (source.relative(source.name(index)) for index in split.index.tolist())
    matches = (expression.search(name) or expression.search(name.rpartition("/")[2]) for name in names)
    return _keys([match and match[1] for match in matches])


def stated_ties(split: Split, pattern: str | None) -> list[np.ndarray]:
    """Returns the keys that the data's own group column and `data.group` give each example."""
    column = split.column("stated_group")
    return [*([] if column is None else [column]), *([by_pattern(split, pattern)] if pattern else [])]


def merged(groups: np.ndarray, ties: Sequence[np.ndarray]) -> np.ndarray:
    """Joins the groups of examples that share a key in any of `ties`. The least of the joined names the result.

    This finds connected components, by passing the least name along the ties until nothing changes.
    """
    ties = [keys for keys in ties if (keys != NONE).any()]
    if not ties:
        return groups
    links = [(rows := np.flatnonzero(keys != NONE), np.unique(keys[rows], return_inverse=True)[1]) for keys in ties]
    links.append((np.arange(len(groups)), np.unique(groups, return_inverse=True)[1]))
    names, before = groups.copy(), None
    while before is None or not np.array_equal(names, before):
        before = names.copy()
        for rows, members in links:
            least = np.full(members.max() + 1, names.max())
            np.minimum.at(least, members, names[rows])
            names[rows] = least[members]
    return names


def groups_of(split: Split, pattern: str | None) -> np.ndarray:
    """Returns a number for each example that is equal for those that must stay together, wherever the data lies."""
    own = split.column("group")
    ties = [*stated_ties(split, pattern), _by_content(split), *([] if own is None else [_by_convention(split)])]
    return merged(split.index if own is None else own, ties)
