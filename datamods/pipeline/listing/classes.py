"""Class folders: which of the folders above an example names its class."""

import collections
import os
from collections.abc import Sequence

import numpy as np

from datamods.errors import DataError
from datamods.formats import kinds
from datamods.formats.files import is_hidden, natural_order, walk
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import Folder, children_of, folders_of, splits_by_folder
from datamods.pipeline.listing.names import is_container, listed
from datamods.pipeline.listing.passed_over import refuse_split_lists
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import TRAIN, UNUSED, Labels, Listing


def _unwrapped(folders: dict[Folder, Folder]) -> dict[Folder, Folder]:
    """Drops lone folders around everything, such as an archive leaves."""
    while len({rest[:1] for rest in folders.values()}) == 1 and min(map(len, folders.values())) > 1:
        folders = {folder: rest[1:] for folder, rest in folders.items()}
    return folders


def _top_level(paths: dict[Folder, Folder], hints: Hints, root: str) -> dict[Folder, Folder]:
    """Chooses one level as the class: the one that `data.classes` names, or else the first if no other could be."""
    for depth in range(min(map(len, paths.values())) if hints.classes else 0):
        if {path[depth] for path in paths.values()} <= set(hints.classes):
            return {folder: path[depth : depth + 1] for folder, path in paths.items()}
    above = collections.defaultdict(set)
    for path in (path for path in paths.values() if len(path) > 1):
        above[path[1]].add(path[0])
    for name, tops in (item for item in sorted(above.items()) if len(item[1]) > 1):
        raise DataError(
            f"{root}: '{name}' lies in each of {listed(tops)}, so either level could be the class. If the upper "
            "folders are splits, name them in data.splits.train, .val and .test; or else list the classes in "
            "data.classes."
        )
    return {folder: path[:1] for folder, path in paths.items()}


def labels_by_folder(
    root: str, files: Sequence[str], folders: Sequence[Folder], hints: Hints, nested: bool
) -> tuple[Labels, str]:
    """Returns each file's class, given its folder less any split folders, and a note on which level that is.

    With `nested`, the whole path of folders names the class.
    """

    def holds(name: str) -> bool:
        return is_container(name) and name not in hints.classes

    paths = {folder: tuple(name for name in folder if not holds(name)) for folder in dict.fromkeys(folders)}
    for folder, path in paths.items():
        if not path:
            raise DataError(
                f"{files[folders.index(folder)]} is not in a class folder. Put each class in a folder of its own, "
                "or give data.path only the folder that holds the classes, or a list of files and labels."
            )
    for parent, names in sorted(children_of(folders).items()):
        if (containers := set(filter(holds, names))) and containers != names:
            raise DataError(
                f"{root}: '{os.path.join(*parent, min(containers))}' is no class, by its name, but it lies beside "
                f"{listed(names - containers, 3)}. Give data.path the folder that holds the classes, or if it is a "
                "class, list the classes in data.classes."
            )
    paths = _unwrapped(paths)
    paths = paths if nested else _top_level(paths, hints, root)
    classes = sorted({"/".join(path) for path in paths.values()}, key=natural_order)
    ids = {name: label for label, name in enumerate(classes)}
    label_of = {folder: ids["/".join(path)] for folder, path in paths.items()}
    note = f"labels from folders, as '{'/'.join(paths[folders[0]])}' for {os.path.relpath(files[0], root)}"
    return Labels(np.array([label_of[folder] for folder in folders]), classes), note


def _empty_classes(root: str, folders: Sequence[Folder], labels: Labels, scan: Scan) -> list[DataError]:
    """Complains of folders beside the classes that hold no file, or only videos where pictures are read."""
    used = set()
    for folder, label in set(zip(folders, labels.ids.tolist())):
        name = (labels.names or [])[label].rpartition("/")[2]
        used.add(os.path.join(root, *folder[: len(folder) - folder[::-1].index(name)]))
    beside = {
        entry.path for parent in set(map(os.path.dirname, used)) for entry in os.scandir(parent) if entry.is_dir()
    }
    videos = set(map(os.path.dirname, scan.of(kinds.VIDEO)))
    return [
        DataError(
            f"{folder}: this class {'holds videos, but no picture' if folder in videos else 'is empty'}. "
            "Fill it or remove it."
        )
        for folder in sorted(beside - used)
        if not is_hidden(os.path.basename(folder)) and (folder in videos or not any(walk(folder)))
    ]


def list_class_folders(scan: Scan, examples: Sequence[str], hints: Hints, nested: bool) -> Listing:
    """Reads `[split/]class/example` and its variations. The caller adds the layout's name and what it ignored."""
    folders = folders_of(scan.root, examples)
    splits, rest, notes = splits_by_folder(scan.root, folders, hints, labelled=True)
    if splits is not None:
        kept = np.flatnonzero(splits != UNUSED).tolist()
        if not kept:
            raise DataError(f"{scan.path}: no example lies in a folder that data.splits names. Correct it.")
        examples, splits = [examples[row] for row in kept], splits[kept]
        folders, rest = [folders[row] for row in kept], [rest[row] for row in kept]
        unmarked = {len(ours) for ours, whole, split in zip(rest, folders, splits) if ours == whole and split == TRAIN}
        if unmarked and unmarked != set(map(len, rest)):
            raise DataError(
                f"{scan.path}: the classes inside and outside its split folders lie at different depths. Name the "
                "folders to train on in data.splits.train."
            )
    labels, note = labels_by_folder(scan.root, examples, rest, hints, nested)
    listing = Listing(
        root=scan.root,
        files=examples,
        labels=labels,
        splits=splits,
        notes=[note, *notes],
        complaints=_empty_classes(scan.root, folders, labels, scan),
    )
    refuse_split_lists(scan, listing, hints)
    return listing
