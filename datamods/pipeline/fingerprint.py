"""Tells whether files have changed without reading them, and which of them are copies."""

import collections
import hashlib
import json
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _stamp(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return 0, 0, 0, 0
    # No program can set the change time, so it betrays a file whose modification time was put back.
    return status.st_size, status.st_mtime_ns % 2**63, status.st_ctime_ns, status.st_ino % 2**63


def stamps(files: Sequence[str]) -> np.ndarray:
    """Returns int64 [N, 4]: each file's size, times and inode, or zeros if it is not there."""
    return np.array([_stamp(file) for file in files], np.int64).reshape(-1, 4)


def stamp(files: Sequence[str], known: np.ndarray | None = None) -> str:
    """Changes whenever a file is added, removed, replaced or written to. `known` are their `stamps`, if at hand."""
    return digest([files, hashlib.sha256((stamps(files) if known is None else known).data).hexdigest()])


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
