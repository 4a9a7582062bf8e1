"""Finds the files that a list or an annotation file names."""

import collections
import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from datamods.errors import DataError
from datamods.formats.files import absolute, is_hidden, natural_order
from datamods.formats.kinds import is_image
from datamods.pipeline.listing.names import CONTAINERS, FILLERS, is_container, mark_of, words

# Where published data sets keep their files, beside folders such as `images` and `videos`.
_PUBLISHED = re.compile(r"ucf.?101|hmdb.?51.*|kinetics.*|20bn.*|something.*", re.IGNORECASE)
_SAMPLES = 16


class _Entries(NamedTuple):
    files: frozenset[str]
    folders: frozenset[str]


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def sample_of(rows: Sequence[int]) -> Sequence[int]:
    return rows[:: len(rows) // _SAMPLES + 1]


class Finder:
    """Resolves names, reading each folder once.

    Args:
        wanted: Tells the files that a name without a suffix may stand for.
        setting: The setting that says where the files are, for messages.
        frames: Whether a name may stand for a folder of pictures.
    """

    def __init__(self, wanted: Callable[[str], bool], setting: str, frames: bool = False) -> None:
        self.wanted, self.setting, self.frames = wanted, setting, frames
        self.entries = functools.cache(self._entries)
        self._by_stem = functools.cache(self._stems)
        self._by_class = functools.cache(self._classes)

    def _entries(self, folder: str) -> _Entries:
        try:
            found = [(entry.name, entry.is_dir()) for entry in os.scandir(folder)]
        except (OSError, ValueError):
            found = []
        return _Entries(*(frozenset(name for name, is_dir in found if is_dir == kind) for kind in (False, True)))

    def _stems(self, folder: str) -> dict[str, list[str]]:
        stems = collections.defaultdict(list)
        for name in sorted(filter(self.wanted, self.entries(folder).files)):
            stems[os.path.splitext(name)[0]].append(name)
        return dict(stems)

    def _classes(self, root: str) -> dict[str, str]:
        return {_folded(name): name for name in sorted(self.entries(root).folders)}

    def is_folder(self, path: str) -> bool:
        folder, _, name = path.rpartition(os.sep)
        return name in self.entries(folder or os.sep).folders and bool(self.pictures_in(path))

    def pictures_in(self, folder: str) -> list[str]:
        names = (name for name in self.entries(folder).files if is_image(name) and not is_hidden(name))
        return [os.path.join(folder, name) for name in sorted(names, key=natural_order)]

    def _at(self, path: str) -> str | None:
        folder, _, name = path.rpartition(os.sep)
        entries = self.entries(folder or os.sep)
        if name in entries.files:
            return path
        # Frame folders go by the video's name less its suffix, so a list of videos serves for them too.
        for frames in (name, os.path.splitext(name)[0]) if self.frames else ():
            if frames in entries.folders and any(map(is_image, self.entries(os.path.join(folder, frames)).files)):
                return os.path.join(folder, frames)
        if len(matches := self._by_stem(folder or os.sep).get(name, ())) > 1:
            raise DataError(f"{path} could be {' or '.join(matches)}. Add the suffix in the list, or remove one.")
        return os.path.join(folder, matches[0]) if matches else None

    def find(self, root: str, names: Iterable[str], label: str = "") -> str | None:
        """Returns the first of `names` that exists in `root`, or in the folder of its class there."""
        below = self._by_class(root).get(_folded(label)) if label else None
        for name in filter(None, names):
            for folder in (root, os.path.join(root, below)) if below else (root,):
                if found := self._at(joined(folder, name)):
                    return found
        return None

    def holds(self, root: str, name: str, labels: Iterable[str]) -> bool:
        """Returns whether a name stands for any file in `root`, or in the folder of one of `labels` there."""
        try:
            return any(self.find(root, [name], label) for label in labels)
        except DataError:
            return True

    def roots(self, list_file: str, media_dir: str | None, split: str = "", up: int = 1) -> list[str]:
        """Returns the folders that a list's paths may start from, the likeliest first.

        They are `media_dir`, or else the list's folder and `up` above it; then, two levels into each, the folders
        that are named as holding files, or after the list, or after the `split` of its rows.
        """
        bases = [absolute(media_dir)] if media_dir else [os.path.dirname(list_file)]
        for _ in range(0 if media_dir else up):
            bases.append(os.path.dirname(bases[-1]))
        stem = os.path.splitext(os.path.basename(list_file))[0]
        own = mark_of(split or stem)

        def rank(name: str) -> int | None:
            mark = mark_of(name)
            if name.lower() in (stem.lower(), stem.lower().rpartition("_")[2], split.lower()):
                return 0
            if mark and own and mark.split == own.split and (not mark.rest or _PUBLISHED.match(name)):
                return 1
            holds = is_container(name) or (set(words(name)) <= FILLERS and set(words(name)) & {"data", "clips"})
            return 2 + (name.lower() not in CONTAINERS) if not mark and (holds or _PUBLISHED.match(name)) else None

        def under(folder: str, depth: int) -> list[str]:
            ranked = ((rank(name), name) for name in self.entries(folder).folders) if depth else ()
            chosen = sorted((place, name) for place, name in ranked if place is not None)
            return [folder, *(root for _, name in chosen for root in under(os.path.join(folder, name), depth - 1))]

        return list(dict.fromkeys(root for base in bases for root in under(base, 2)))


def joined(root: str, name: str) -> str:
    """Returns the path of a name as a list gives it, which may have been written on Windows."""
    name = name.replace("\\", "/")
    return os.path.normpath(os.path.join(root, os.path.expanduser(name) if name[:1] == "~" else name))
