"""The cache's folder: where its entries live, what each is of, and how much room they may take."""

import contextlib
import functools
import json
import logging
import os
import re
import shutil
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import ByteSize

from datamods.formats.files import absolute, atomic_write
from datamods.pipeline import fingerprint
from datamods.pipeline.cache import leases
from datamods.settings import Location, Settings

log = logging.getLogger(__name__)

FORMAT = 4  # Raise it when the layout or any decoder's output changes: entries are then rebuilt.
ENTRY_NAME = re.compile(r"\w+-[0-9a-f]{16}")
DOWNLOAD = "download"

_ABOUT, _FILES = ".about.json", ".files.json"


def readable_size(size: float) -> str:
    return str(ByteSize(int(size)).human_readable(decimal=True, separator=" "))


def folder_size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # Another process may be removing it.
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


def describe(folder: Path, source: str, files: Sequence[str], stamp: str) -> None:
    """Records what an entry is made from, for `datamods cache` and for making room."""
    summary = {"format": FORMAT, "source": source, "stamp": stamp, "sample": files[:: len(files) // 16 + 1]}
    for name, content in ((_FILES, files), (_ABOUT, summary)):
        with atomic_write(folder / name) as partial:
            partial.write_text(json.dumps(content))


def about(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / _ABOUT).read_text()))
    except (OSError, ValueError):
        return {}


def is_current(folder: Path) -> bool:
    """Returns whether an entry has today's format, and the files that it was made from are unchanged."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        files, summary = json.loads((folder / _FILES).read_text()), about(folder)
        return summary["format"] == FORMAT and (not files or fingerprint.stamp(files) == summary["stamp"])
    return False


def last_use(folder: Path) -> float:
    """Taking, renewing and giving up a lease all leave their time on the folder or in it."""
    times = [0.0]
    for path in (folder, *folder.glob("*")):
        with contextlib.suppress(OSError):
            times.append(path.stat().st_mtime)
    return max(times)


class Cache(Settings):
    """Decoded examples on disk. Batches are the same with it, with part of it, and without it."""

    dir: Location | None = None
    """null: $DATAMODS_CACHE, else the platform's user cache folder"""
    enabled: bool = True
    """false decodes from the files at every step; compressed records need the cache"""
    budget: ByteSize | None = None
    """most that all caches in dir may take together, such as 200GB; null: half of the free disk"""

    @property
    def root(self) -> Path:
        return Path(absolute(self.dir or os.environ.get("DATAMODS_CACHE") or platformdirs.user_cache_dir("datamods")))

    def entries(self) -> list[Path]:
        """Returns the folders that we made, known by their name and by the marker beside them."""
        folders = (path for path in sorted(self.root.glob("*")) if ENTRY_NAME.fullmatch(path.name))
        return [path for path in folders if path.is_dir() and not path.is_symlink() and leases.marker_of(path).exists()]

    def spare(self) -> list[Path]:
        """Returns the entries that may make way: those whose files are gone, then those unused for a day."""
        found = []
        for entry in (entry for entry in self.entries() if not entry.name.startswith(f"{DOWNLOAD}-")):
            used, sample = last_use(entry), about(entry).get("sample")
            gone = bool(sample) and not any(map(os.path.exists, sample or ()))
            if gone or time.time() - used > leases.DAY:
                found.append((not gone, used, entry))
        return [entry for *_, entry in sorted(found)]


class Room:
    """The bytes to which one entry may grow. Other entries make way one at a time, as the room is taken."""

    def __init__(self, cache: Cache, folder: Path) -> None:
        self._cache, self._folder, self._lock = cache, folder, threading.RLock()
        self.used = self.limit = 0
        self.measure()

    @functools.cached_property
    def _spare(self) -> list[Path]:
        return [entry for entry in self._cache.spare() if entry != self._folder]

    def measure(self) -> None:
        """Looks again, since other processes use the disk too."""
        sizes = {entry: folder_size(entry) for entry in self._cache.entries()}
        own, others = sizes.pop(self._folder, 0), sum(sizes.values())
        free = shutil.disk_usage(self._cache.root).free + own
        budget = (free + others) // 2 if self._cache.budget is None else self._cache.budget
        with self._lock:
            self._sizes, self.used = sizes, max(self.used, own)
            self.limit = max(min(budget - others, int(0.9 * free) - 2**26), 0)

    @property
    def most(self) -> int:
        """The limit once all that may make way has."""
        return self.limit + sum(self._sizes.get(entry, 0) for entry in self._spare)

    def take(self, size: int) -> bool:
        """Reserves some bytes, or gives them back if `size` is negative. Returns whether there was room."""
        with self._lock:
            while size > 0 and self.limit < self.used + size <= self.most:
                entry = self._spare.pop(0)
                source, freed = about(entry).get("source", entry.name), self._sizes.get(entry, 0)
                if entry in self._cache.spare() and leases.remove(entry):
                    log.info("Removed the cache of %s (%s) to make room.", source, readable_size(freed))
                    self.measure()
            if fits := size <= 0 or self.used + size <= self.limit:
                self.used += size
            return fits
