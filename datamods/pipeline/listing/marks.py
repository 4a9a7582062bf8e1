"""Which split the data itself gives each example: by a folder, a file's name, or a column."""

import collections
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from datamods.errors import DataError
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.names import Mark, as_override, listed, mark_of, marks_among, only_role
from datamods.pipeline.listing.table import SPLITS, TEST, TRAIN, UNUSED

Folder = tuple[str, ...]  # The names that lead from the root to a folder.

_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y", "x"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n", ""), False
)
_PICKING = frozenset(
    {"in", "for", "flag", "mask", "idx", "index", "indices", "inds", "ids", "loc", "rows", "img", "seen", "unseen"}
)


def folders_of(root: str, files: Iterable[str]) -> list[Folder]:
    """Returns the folder that each file lies in."""
    parents = [file.rpartition(os.sep)[0] or os.sep for file in files]
    known = {parent: tuple(os.path.relpath(parent, root).split(os.sep)) for parent in set(parents) - {root}}
    return [known.get(parent, ()) for parent in parents]


def children_of(folders: Iterable[Folder]) -> dict[Folder, set[str]]:
    """Returns the subfolders of every folder on the way to `folders`."""
    children = collections.defaultdict(set)
    for folder in set(folders):
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    return dict(children)


def has_classes_under(folder: Folder, children: Mapping[Folder, set[str]]) -> bool:
    """Returns whether a folder has any subfolder but those of splits, of `images` and of their masks."""
    return any(
        not (only_role(name) or ((mark := mark_of(name)) and not mark.rest))
        or has_classes_under((*folder, name), children)
        for name in children.get(folder, ())
    )


def _note(source: str, splits: Mapping[str, int]) -> str:
    parts = [
        f"{name} is {listed((value or 'blank' for value, split in splits.items() if split == number), 3)}"
        for number, name in [*enumerate(SPLITS), (UNUSED, "left out")]
        if number in splits.values()
    ]
    return f"splits from {source}: {'; '.join(parts)}"


def _split_level(place: str, names: Collection[str], may_be_classes: bool, hints: Hints) -> dict[str, int]:
    """Returns the split of each of a folder's subfolders, or nothing if they are not split folders.

    A mark is firm if it is all that a name says, or if another split's name says the rest too, as in `videos_train`
    and `videos_val`. Class folders are held to that, since `train` and `test_tube` are also classes.
    """
    marks = marks_among(names, hints)

    def twinned(mark: Mark) -> bool:
        return any(other.rest == mark.rest and other.split != mark.split for other in marks.values())

    firm = {name for name, mark in marks.items() if not mark.rest or twinned(mark)}
    held = {name for name, mark in marks.items() if mark.split != TRAIN}
    sure = {name for name in marks if not marks[name].everyday}
    given = any(not mark.word for mark in marks.values())
    if given or (len(firm) == len(names) and (sure or (held and not may_be_classes))):
        divided, doubtful = True, set()
    elif may_be_classes:
        divided, doubtful = False, held & firm & sure
    else:
        divided = bool(held & firm) or bool(held & sure and sure - held)
        doubtful = set() if divided or len(names) == 1 else held & sure
    if doubtful:
        name = min(doubtful)
        key = f"data.splits.{SPLITS[marks[name].split]}"
        fix = "move it out of data.path" if may_be_classes else f"set {as_override(key, [name])}"
        raise DataError(
            f"{os.path.join(place, name)} may be held out, by its name, but {listed(set(names) - held, 3)} beside it "
            f"are no split folders. If it is, {fix}. If it is not, set '{key}=[]'."
        )
    if not divided:
        return {}
    splits = {name: mark.split for name, mark in marks.items() if name in firm | sure}
    strays, training = set(names) - set(splits), [name for name in splits if splits[name] == TRAIN]
    if hints.replaces(TRAIN):
        return splits | dict.fromkeys(strays, UNUSED)
    if strays and training:
        raise DataError(
            f"{os.path.join(place, min(strays))} lies among split folders, but its name is not that of a split. "
            "Name it in data.splits.train, .val or .test, or leave it out with "
            f"{as_override('data.splits.train', training)}."
        )
    return splits


class FolderSplits(NamedTuple):
    """Each example's split, or None if there are no split folders; and its folder without those."""

    splits: np.ndarray | None
    rest: list[Folder]
    notes: list[str]


def splits_by_folder(root: str, folders: Sequence[Folder], hints: Hints, labelled: bool) -> FolderSplits:
    """Finds split folders at any depth. Under two of them, as in `train/test`, the later split wins."""
    occupied, children = set(folders), children_of(folders)
    levels: dict[Folder, dict[str, int]] = {}
    for parent, names in sorted(children.items()):
        may_be_classes = labelled and not any(has_classes_under((*parent, name), children) for name in names)
        # Unpacking an archive often gives train/train.
        if parent and names == {parent[-1]} and parent[-1] in levels.get(parent[:-1], {}):
            levels[parent] = {parent[-1]: levels[parent[:-1]][parent[-1]]}
        elif level := _split_level(os.path.join(root, *parent), names, may_be_classes, hints):
            levels[parent] = level
    if not levels:
        return FolderSplits(None, list(folders), [])
    found = {}
    for folder in occupied:
        marks = [levels.get(folder[:depth], {}).get(name) for depth, name in enumerate(folder)]
        splits = [mark for mark in marks if mark is not None]
        loose = TRAIN in levels.get(folder, {}).values()  # A file that lies beside the split folders.
        rest = tuple(name for name, mark in zip(folder, marks) if mark is None)
        found[folder] = (UNUSED if loose or UNUSED in splits else max(splits, default=TRAIN), rest)
    note = _note("folders", {name: split for level in levels.values() for name, split in level.items()})
    return FolderSplits(np.array([found[f][0] for f in folders]), [found[f][1] for f in folders], [note])


def splits_if_divided(root: str, folders: Sequence[Folder], hints: Hints, labelled: bool = False) -> FolderSplits:
    """As `splits_by_folder`, for files that the user chose one by one: all lying in `val/` does not hold them out."""
    found = splits_by_folder(root, folders, hints, labelled)
    divided = found.splits is not None and np.ptp(found.splits)
    return found if divided else FolderSplits(None, found.rest, [])


def splits_by_name(root: str, files: Sequence[str], hints: Hints) -> FolderSplits:
    """Finds the splits of files that each hold many examples, from their folders and their own names."""
    stems = [os.path.splitext(os.path.basename(file))[0] for file in files]
    found = splits_if_divided(root, [(*folder, stem) for folder, stem in zip(folders_of(root, files), stems)], hints)
    return found._replace(notes=[note.replace("from folders", "from names", 1) for note in found.notes])


def names_splits(values: Sequence[str], hints: Hints, surely: bool) -> bool:
    """Returns whether a column gives splits: one value is a held-out split's name, or most speak of splits.

    With `surely`, all of them must.
    """
    counts = collections.Counter(values)
    marks = marks_among(counts, hints) if len(counts) <= 32 else {}
    plain = [mark for mark in marks.values() if not mark.rest and not mark.everyday]
    share = sum(counts[value] for value in marks) / len(values)
    return bool(plain) and (share == 1 if surely else share > 0.5 or any(mark.split != TRAIN for mark in plain))


def splits_by_value(
    values: Sequence[str], source: str, where: Callable[[int], str], hints: Hints
) -> tuple[np.ndarray, str]:
    """Returns the split of each value of a column, which `source` names, and a note that says so.

    Where only the held-out rows are marked, the blank ones are for training.
    """
    distinct = dict.fromkeys(values)
    splits = {value: mark.split for value, mark in marks_among(distinct, hints).items()}
    splits |= {"": TRAIN} if "" in distinct and TRAIN not in splits.values() else {}
    for value in (value for value in distinct if value not in splits):
        if not hints.replaces(TRAIN):
            raise DataError(
                f"{where(values.index(value))}: '{value}' in {source} is not the name of a split. Correct it, or say "
                f"which of its values ({listed(distinct)}) mean what with data.splits.train, .val and .test."
            )
        splits[value] = UNUSED
    return np.array([splits[value] for value in values]), _note(source, splits)


def as_flags(values: Iterable[Any]) -> np.ndarray | None:
    """Returns a column as bool if it holds nothing but yes and no, however spelt."""
    flags = [_FLAGS.get(str(value).lower().removesuffix(".0")) for value in values]
    return None if None in flags else np.array(flags)


def is_flag_name(name: str, hints: Hints | None = None) -> bool:
    """Returns whether a name such as `is_valid`, `holdout` or `train_idx` picks out the rows of one split."""
    mark = marks_among([name], hints or Hints()).get(name)
    return mark is not None and not mark.everyday and mark.word != "trainval" and _PICKING.issuperset(mark.rest)


def splits_by_flags(flags: Mapping[str, np.ndarray], hints: Hints) -> tuple[np.ndarray, str]:
    """Reads columns that are true for the rows of the split that they name."""
    marks = {name: mark.split for name, mark in marks_among(flags, hints).items()}
    unflagged = TRAIN if TRAIN not in marks.values() else TEST if len(marks) == 1 else UNUSED
    splits = np.full(len(next(iter(flags.values()))), unflagged)
    for name in sorted(marks, key=marks.__getitem__):
        splits[flags[name]] = marks[name]
    return splits, _note("flags", marks)
