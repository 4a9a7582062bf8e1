"""Pictures that belong to other pictures: reduced inputs, masks, depth maps. Their names give them away."""

import collections
import dataclasses
import filecmp
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from datamods.errors import DataError
from datamods.formats.images import stored_size
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import Folder, children_of, folders_of, has_classes_under
from datamods.pipeline.listing.names import (
    COMPANION,
    COMPANIONS,
    FILLERS,
    INPUT,
    ROLES,
    SCALE_FOLDER,
    TARGET,
    has_role,
    is_container,
    listed,
    mark_of,
    marks_among,
    only_role,
    role_of,
    words,
)

_ROLE = "|".join(sorted(ROLES, key=len, reverse=True))
# As in hr_1, 1_mask, 0001x4m, baby_LRBI_x4 and Canon_1_LR4.
_ROLE_START = re.compile(rf"^(?:{_ROLE})[_-]")
_ROLE_END = re.compile(rf"(?:[ _.-](?:{_ROLE}|rgb|colou?r)\d?|_mask_\d|[_-]?x\d(?:[mdw]\d?)?)+$")
_NOT_PART_OF_A_NAME = ROLES | FILLERS | {"sub", "unknown", "mild", "difficult", "wild"}  # The last are DIV2K's.
_MOST_ROLES = 8  # Among more siblings than this, only those whose names give a role are compared.
_SAMPLES = 4


def stem_of(file: str) -> str:
    name = file.rpartition(os.sep)[2]
    return (name.rpartition(".")[0] or name).lower()


def bare_stem(file: str) -> str:
    """Returns a file's name without its suffix and without any role or scale at either end."""
    return _ROLE_START.sub("", _ROLE_END.sub("", stem_of(file)))


def bare_folder(folder: Folder) -> Folder:
    """Returns a folder without what only gives a role or a scale: `set_train_LR_bicubic/X4` becomes `train`."""

    def bare(name: str) -> str:
        parts = re.findall(r"[^\W\d_]+|\d+", SCALE_FOLDER.sub("", name).lower())
        return " ".join(part for part in parts if part not in _NOT_PART_OF_A_NAME) if has_role(name) else name.lower()

    return tuple(filter(None, (bare(name) for name in folder if not only_role(name))))


def _counted(names: Sequence[str]) -> bool:
    """Returns whether names differ in their numbers alone, as those of unrelated things often do."""
    return len({re.sub(r"\d+", "", name) for name in names}) == 1


@dataclasses.dataclass(frozen=True)
class Mirror:
    """Two sibling folders with the same file names, and some of the pairs."""

    folders: tuple[str, str]
    pairs: list[tuple[str, str]]

    def __str__(self) -> str:
        first, second = self.pairs[0]
        return f"{' and '.join(self.folders)} mirror each other's file names ({first}, {second})"

    @property
    def ratio(self) -> float | None:
        """How many times larger the first folder's pictures are, if that is the same for all the pairs."""
        sizes = [(stored_size(first), stored_size(second)) for first, second in self.pairs]
        ratios = [a / b if a and b else 0 for ours, theirs in sizes for a, b in zip(ours, theirs)]
        return sum(ratios) / len(ratios) if min(ratios) > 0.9 * max(ratios) else None

    @property
    def resized(self) -> bool:
        return not 0.8 < (self.ratio or 1) < 1.25


class _Tree:
    def __init__(self, root: str, files: Sequence[str]) -> None:
        self.root, self.files = root, collections.defaultdict(list)
        for file, folder in zip(files, folders_of(root, files)):
            self.files[folder].append(file)
        self.children = children_of(self.files)
        self.keys = functools.lru_cache(64)(self._keys)

    def _under(self, folder: Folder) -> Iterator[Folder]:
        yield folder
        for name in sorted(self.children.get(folder, ())):
            yield from self._under((*folder, name))

    def _keys(self, top: Folder) -> dict[tuple[str, ...], str]:
        """Returns the files under a folder by their bare paths from it. A last name of "" means its own files."""
        under = self._under(top) if top[-1] else [top[:-1]]
        starts = {folder: bare_folder(folder[len(top) :]) for folder in under if folder in self.files}
        return {(*start, bare_stem(file)): file for folder, start in starts.items() for file in self.files[folder]}


def _mirror(tree: _Tree, parent: Folder, names: tuple[str, str], labelled: bool, nested: bool) -> Mirror | None:
    """Weighs the evidence. Numbered names prove little by themselves, since any two classes may hold a `0.jpg`."""
    roles, containers = set(map(role_of, names)), any(map(is_container, names))
    shorter, longer = sorted((set(words(name)) for name in names), key=len)
    extended = shorter < longer and longer - shorter <= COMPANIONS | {"gt"}  # As `cat` and `cat masks`.
    may_be_classes = labelled and not any(has_classes_under((*parent, name), tree.children) for name in names)
    if may_be_classes and not (extended or containers or all(map(only_role, names))):
        return None
    ours, theirs = (tree.keys((*parent, name)) for name in names)
    shared = [key for key in ours if key in theirs]
    pairs = [(ours[key], theirs[key]) for key in shared[:: len(shared) // _SAMPLES + 1]]
    folders = (os.path.join(tree.root, *parent, names[0]).rstrip(os.sep), os.path.join(tree.root, *parent, names[1]))
    if 2 * len(shared) < min(len(ours), len(theirs)):
        opposed = roles == {INPUT, TARGET} and all(only_role(name) or {"hr", "lr"} & set(words(name)) for name in names)
        return Mirror(folders, [(min(ours.values()), min(theirs.values()))]) if opposed and not labelled else None
    if all(filecmp.cmp(*pair, False) for pair in pairs):
        return None
    mirror, whole = Mirror(folders, pairs), len(shared) > 1 and len(shared) >= 0.9 * max(len(ours), len(theirs))
    if may_be_classes and not (extended or containers):  # Without more evidence, `clean` and `noisy` are classes.
        return mirror if not _counted([key[-1] for key in shared]) or mirror.resized else None
    if (not names[0] and not has_role(names[1])) or (_counted(names) and not SCALE_FOLDER.search(names[0])):
        return mirror if whole and not labelled and mirror.resized else None  # A series, such as seq1 and seq2.
    telling = len({tuple(word for part in key[:-1] for word in words(part) if len(word) > 2) for key in shared}) > 1
    return (
        mirror
        if containers or any(map(has_role, names)) or (whole and (not labelled or (telling and nested)))
        else None
    )


def find_mirrors(
    root: str, files: Sequence[str], hints: Hints, labelled: bool, nested: bool = False
) -> Iterator[Mirror]:
    """Yields the pairs of sibling folders that hold the same examples in two roles, from the top down.

    With `nested`, both would become parts of class names, so that repeated names that are words are evidence too.
    """
    tree = _Tree(root, [] if hints.own_names else files)
    for parent, children in sorted(tree.children.items()):
        marks, own_files = marks_among(children, hints), [""] * (parent in tree.files)
        names = [*own_files, *sorted(children - set(hints.classes))]
        suspects = [name for name in names if len(names) <= _MOST_ROLES or only_role(name)][:_MOST_ROLES]
        for pair in sorted({(min(a, b), max(a, b)) for a, b in itertools.product(suspects, names) if a != b}):
            first, second = (marks[name].split if name in marks else None for name in pair)
            comparable = first == second or (None in (first, second) and any(map(only_role, pair)))
            if comparable and (mirror := _mirror(tree, parent, pair, labelled, nested)):
                yield mirror


def twins(files: Sequence[str]) -> dict[str, tuple[str, int]]:
    """Finds files that are another of their folder in a lesser role, as `1_mask.png` is to `1.jpg`.

    Returns that other file for each, and its own role.
    """
    marked = {file for file in files if bare_stem(file) != stem_of(file)}
    kin = collections.defaultdict(list)
    for file in files if marked else ():
        kin[os.path.dirname(file), bare_stem(file)].append(file)
    found: dict[str, tuple[str, int]] = {}
    for (_, bare), members in (item for item in kin.items() if len(item[1]) > 1):
        added = {file: stem_of(file).replace(bare, " ", 1) for file in members}
        main = max(members, key=lambda file: (role_of(added[file]), file not in marked, file))
        # A bare number, as in box1 and box2, gives no role.
        if main not in marked or any(re.search(r"[_.-]", text) for text in added.values()):
            found |= {file: (main, role_of(added[file])) for file in members if added[file] != added[main]}
    return found


def without_companions(root: str, files: Sequence[str], hints: Hints, nested: bool) -> tuple[list[str], list[str]]:
    """Returns labelled examples without the masks and the like that lie beside them, and a note if there were any.

    Of two folders that mirror each other, the one with the examples must say so, as `images` or `train` does.
    """
    mirrors, dropped = list(find_mirrors(root, files, hints, True, nested)), []
    for mirror in mirrors:
        names = map(os.path.basename, mirror.folders)
        main = [is_container(name) or bool((mark := mark_of(name)) and not mark.rest) for name in names]
        main = [True, False] if mirror.folders[0] == os.path.dirname(mirror.folders[1]) else main
        dropped += [mirror.folders[main[0]] + os.sep] * (sum(main) == 1)
    gone = tuple(dropped)
    for mirror in (one for one in mirrors if not any(f"{folder}{os.sep}".startswith(gone) for folder in one.folders)):
        raise DataError(
            f"{mirror}, so one is more likely the other's masks or inputs than more examples. Give data.path the one "
            "with the examples, or if both hold examples of their own, set data.own_names=true."
        )
    found = {} if hints.own_names else twins(files)
    beside = {file for file, (_, role) in found.items() if role == COMPANION}
    beside |= {main for file, (main, _) in found.items() if stem_of(main) == f"{stem_of(file)}_gt"}
    kept = [file for file in files if file not in beside and not file.startswith(gone)]
    shown = {os.path.basename(folder[:-1]) + os.sep for folder in gone} | set(map(os.path.basename, beside))
    return kept, [f"no examples, as they mirror the examples' names: {listed(shown, 3)}"] * bool(shown)
