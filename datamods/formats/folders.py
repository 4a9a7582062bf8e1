"""Class folders: what the folders above each example say about its class and split."""

import dataclasses
import os
from collections.abc import Sequence

from datamods.errors import DataError
from datamods.formats.files import is_hidden, natural_order, walk

_SPLIT_FOLDERS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}


@dataclasses.dataclass(frozen=True)
class Folders:
    """Class `names` in natural order, each example's label and split (given split folders), and empty classes."""

    names: list[str]
    labels: list[int]
    splits: list[int] | None
    empty: list[DataError]


def class_folders(root: str, examples: Sequence[str], nested: bool) -> Folders:
    """Reads `root/[train|val|test]/class/.../example`. With `nested`, the whole path of folders names the class."""
    parents = [os.path.dirname(example) for example in examples]
    paths = {parent: os.path.relpath(parent, root).split(os.sep) if parent != root else [] for parent in set(parents)}
    for parent in (parent for parent, parts in paths.items() if not parts):
        raise DataError(
            f"{examples[parents.index(parent)]} is not in a class folder. Put each class in a folder of its own."
        )
    top = root
    while len(heads := {parts[0] for parts in paths.values()}) == 1 and min(map(len, paths.values())) > 1:
        top = os.path.join(top, *heads)  # A lone folder around everything, as an archive leaves it, is no class.
        paths = {parent: parts[1:] for parent, parts in paths.items()}
    strays = [parent for parent, parts in paths.items() if parts[0].lower() not in _SPLIT_FOLDERS or len(parts) < 2]
    if (
        strays
        and len({parts[0] for parent, parts in paths.items() if parts[0].lower() in _SPLIT_FOLDERS and len(parts) > 1})
        > 1
    ):
        raise DataError(
            f"{min(strays)} lies among split folders, but is not a class of one. Move it, or name one split."
        )
    has_splits = not strays
    kept = {parent: parts[: None if nested else 1 + has_splits] for parent, parts in paths.items()}
    name_of = {parent: "/".join(parts[has_splits:]) for parent, parts in kept.items()}
    names = sorted(set(name_of.values()), key=natural_order)
    label_of = {name: label for label, name in enumerate(names)}
    used = {os.path.join(top, *parts) for parts in kept.values()}
    siblings = {
        entry.path for folder in set(map(os.path.dirname, used)) for entry in os.scandir(folder) if entry.is_dir()
    }
    unused = sorted(folder for folder in siblings - used if not is_hidden(os.path.basename(folder)))
    return Folders(
        names,
        [label_of[name_of[parent]] for parent in parents],
        [_SPLIT_FOLDERS[paths[parent][0].lower()] for parent in parents] if has_splits else None,
        [
            DataError(f"{folder}: this class is empty. Fill it or remove it.")
            for folder in unused
            if not any(walk(folder))
        ],
    )
