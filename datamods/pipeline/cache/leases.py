"""Who is using a folder of the cache, on any machine that shares it.

Leases are files that their holders touch now and then, so they work on disks whose locks are local or absent.
"""

import contextlib
import logging
import os
import secrets
import shutil
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

log = logging.getLogger(__name__)

DAY = 86_400.0
_HEARTBEAT = 600.0
_SILENCE_OF_A_WRITER = 30.0
_OWN: set[str] = set()


def marker_of(folder: Path) -> Path:
    """Returns the empty file beside a folder that says that it is ours."""
    return folder.with_name(f".{folder.name}.lock")


def _lease(file: Path) -> filelock.SoftFileLease:
    return filelock.SoftFileLease(file, lease_duration=DAY, heartbeat_interval=_HEARTBEAT, thread_local=False)


class Lease:
    """Makes a folder of ours, and keeps other processes from removing any of it for as long as this object lives."""

    def __init__(self, folder: Path) -> None:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker_of(folder).touch()
        folder.mkdir(mode=0o700, exist_ok=True)
        name = f".lease-{secrets.token_hex(8)}"
        _OWN.add(name)
        held = _lease(folder / name)
        held.acquire(blocking=False)
        weakref.finalize(self, _release, held, os.getpid())


def _release(held: filelock.SoftFileLease, holder: int) -> None:
    if os.getpid() == holder:  # A forked child must leave its parent's lease alone.
        with contextlib.suppress(OSError):
            held.release()


def in_use(folder: Path) -> bool:
    """Returns whether another process holds a lease. This one's maps outlive whatever it removes itself."""
    for file in (file for file in folder.glob(".lease-" + "?" * 16) if file.name not in _OWN):
        try:
            if time.time() - file.stat().st_mtime > DAY:
                file.unlink()
            else:
                with _lease(file).acquire(timeout=0.05, poll_interval=0.005):  # Its holder is known to have died.
                    pass
        except FileNotFoundError:
            continue
        except OSError:
            return True
    return False


def discard(folder: Path, parts: Sequence[Path]) -> bool:
    """Removes parts of a folder unless it is in use, and returns whether it did.

    A reader takes its lease before it looks, and we hide the parts before we look for leases again. So either it
    never finds them, or we find its lease and put them back.
    """
    if in_use(folder):
        return False
    hidden = {}
    for part in parts:
        with contextlib.suppress(FileNotFoundError):
            hidden[part] = part.rename(folder / f".partial-{secrets.token_hex(8)}")
    used = in_use(folder)
    for part, place in hidden.items():
        with contextlib.suppress(OSError):
            if used:
                place.rename(part)
            elif place.is_dir():
                shutil.rmtree(place)
            else:
                place.unlink()
    return not used


def remove(folder: Path) -> bool:
    """Removes a whole folder of ours unless it is in use, and returns whether it did."""
    parts = [part for part in folder.glob("*") if not part.name.startswith(".lease-") or part.name in _OWN]
    if removed := discard(folder, parts):
        with contextlib.suppress(OSError):  # Another process has just begun to fill it again.
            folder.rmdir()
            marker_of(folder).unlink()
    return removed


@contextlib.contextmanager
def turn(folder: Path) -> Iterator[None]:
    """Waits for any other process that is writing a folder. It saves work; no result depends on it."""
    held = filelock.SoftFileLease(folder / ".turn", lease_duration=_SILENCE_OF_A_WRITER)
    with contextlib.suppress(OSError):  # Whatever is written next reports a disk that is full or read-only.
        try:
            held.acquire(timeout=0.5)
        except filelock.Timeout:
            log.info("Waiting for another process to finish %s", folder)
            held.acquire()
    try:
        yield
    finally:
        _release(held, os.getpid())
