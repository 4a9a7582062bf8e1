"""The decode-once cache: where its entries live, and how much room they may take."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import platformdirs
from pydantic import ByteSize

from datamods.errors import CacheError
from datamods.formats.files import absolute, atomic_write, sweep_partial
from datamods.pipeline import fingerprint
from datamods.settings import Location, Settings

log = logging.getLogger(__name__)

FORMAT = 2  # Raise it when the layout or any decoder's output changes: entries are then rebuilt.
ENTRY_NAME = re.compile(r"\w+-[0-9a-f]{16}")


def readable_size(size: float) -> str:
    return str(ByteSize(int(size)).human_readable(decimal=True, separator=" "))


def folder_size(folder: Path) -> int:
    size = 0
    for file in folder.rglob("*"):
        with contextlib.suppress(OSError):  # Another process may be removing it.
            size += file.stat().st_size if file.is_file() else 0
    return size


class Cache(Settings):
    """Decoded examples on disk. Batches are the same with it and without it."""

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
        """Returns the folders that we made, known by their name and by the lock file beside them."""
        folders = (path for path in sorted(self.root.glob("*")) if ENTRY_NAME.fullmatch(path.name))
        return [path for path in folders if path.is_dir() and not path.is_symlink() and _lock_file(path).exists()]

    def room(self, folder: Path) -> int:
        """Returns the size to which the entry in `folder` may grow."""
        others = sum(folder_size(entry) for entry in self.entries() if entry != folder)
        free = shutil.disk_usage(self.root).free + folder_size(folder)
        budget = (free + others) // 2 if self.budget is None else self.budget
        return max(min(budget - others, int(0.9 * free) - 2**26), 0)

    @contextlib.contextmanager
    def locked(self, folder: Path, wait: bool = True) -> Iterator[None]:
        """Keeps other processes from writing `folder`. The system releases the lock if this one is killed."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(_lock_file(folder), preserve_lock_file=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            if not wait:
                raise
            log.info("Waiting for another process to finish %s", folder)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def made_once(self, kind: str, key: Any, name: str, make: Callable[[Path], object]) -> Path:
        """Returns a file or folder of ours, such as demo data. If it is absent, `make` writes it first."""
        path = self.root / f"{kind}-{fingerprint.digest(key)}" / name
        try:
            if not path.exists():
                with self.locked(path.parent):
                    path.parent.mkdir(mode=0o700, exist_ok=True)
                    sweep_partial(path.parent)
                    if not path.exists():
                        with atomic_write(path) as partial:
                            make(partial)
        except OSError as error:
            raise CacheError(
                f"Cannot write {path} ({error.strerror}). Set data.cache.dir to a disk with room."
            ) from None
        return path


def _lock_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.lock")
