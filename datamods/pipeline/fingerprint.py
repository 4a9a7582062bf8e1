"""Two ways to tell whether files have changed: an exact one for this machine, and one that survives a copy."""

import collections
import hashlib
import json
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

_READ_AT_MOST = 2**28
_OPEN_AT_MOST = 2048


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _stamp(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    # No program can set the change time, so it betrays a file whose modification time was put back.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def stamp(files: Sequence[str]) -> str:
    """Changes whenever a file is added, removed, replaced or written to. Reads no content."""
    return digest([files, [_stamp(file) for file in files]])


def _hashed(files: Sequence[str], most: int = -1) -> bytes:
    """Hashes the first `most` bytes of each file, or all of them. What cannot be read equals nothing else."""
    hasher = hashlib.sha256()
    for file in files:
        try:
            with open(file, "rb", buffering=0) as stream:
                hasher.update(stream.read(most) if most > 0 else hashlib.file_digest(stream, "sha256").digest())
        except OSError:
            hasher.update(os.fsencode(file))
    return hasher.digest()


def identical(contents: Sequence[Sequence[str]]) -> list[int]:
    """Returns, for each list of files, the position of the first list with the same bytes, or -1 if no other has.

    Only files of equal size are opened, and only those that also start alike are read whole.
    """
    tests: list[Callable[[Sequence[str]], Hashable]] = [
        lambda files: tuple(_stamp(file)[:1] for file in files),
        lambda files: _hashed(files[:1], 4096),
        _hashed,
    ]
    alike = [list(range(len(contents)))]
    for test in tests:
        buckets = collections.defaultdict(list)
        for number, members in enumerate(alike):
            for member in members:
                buckets[number, test(contents[member])].append(member)
        alike = [members for members in buckets.values() if len(members) > 1]
    firsts = {member: members[0] for members in alike for member in members}
    return [firsts.get(member, -1) for member in range(len(contents))]


def content_digest(files: Sequence[str]) -> str:
    """Covers every file's size, and up to 256 MB of content, spread over the files and within each."""
    sizes = [_stamp(file)[:1] for file in files]
    hasher = hashlib.sha256(json.dumps(sizes).encode())
    # Sources put their lists and annotations last, and those are always among the files read.
    chosen = sorted({*range(0, len(files), -(-len(files) // _OPEN_AT_MOST)), *range(len(files))[-4:]})
    left = _READ_AT_MOST
    for count, number in enumerate(sorted(chosen, key=sizes.__getitem__)):
        if not sizes[number] or not os.access(files[number], os.R_OK):
            continue
        size = sizes[number][0]
        share = min(size, left // (len(chosen) - count))
        left -= share
        with open(files[number], "rb") as file:
            for piece in range(16):
                file.seek(size * piece // 16)
                hasher.update(file.read(share // 16 + 1))
    return hasher.hexdigest()[:16]
