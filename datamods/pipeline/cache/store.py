"""The files of one cache entry: each field's bytes end to end, appended while filling and memory-mapped after.

    entry.json      what the entry is of, and how many bytes of each file can be trusted
    files.json      the source files
    catalog.npz     the source's catalog and hashes, written last
    copies-ID.npy   which of the files are identical, written when a hold-out first asks
    index.bin       int64 position in the source of each row
    field-N.bin     the values of field N; field-N.shapes holds int64 shapes if it is ragged

Data is written with `write`, never through a map, so that a full disk is an exception and not a bus error.
"""

import contextlib
import functools
import json
import math
import mmap
import os
import resource
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from datamods.buffers import MEMORY, aligned_empty
from datamods.formats.files import atomic_write
from datamods.pipeline.source import Example, Source
from datamods.pipeline.table import Examples, Table
from datamods.views import Views

STATE, FILES = "entry.json", "files.json"
_READ_AROUND = 2**17  # The least that Linux reads for one page fault.


def read_state(folder: Path) -> dict[str, Any]:
    """Returns an entry's state, or {} if it has none or its files are shorter than the state says."""
    try:
        state = dict(json.loads((folder / STATE).read_text()))
        intact = all((folder / name).stat().st_size >= size for name, size in state["sizes"].items())
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return state if intact else {}


class Writer:
    """Appends examples to an entry, carrying on from its last commit."""

    def __init__(self, folder: Path, state: dict[str, Any]) -> None:
        self.folder, self.state = folder, state
        self.size = sum(state["sizes"].values())
        self._files: dict[str, BinaryIO] = {}
        self._stack = contextlib.ExitStack()

    def _write(self, name: str, arrays: Sequence[Any]) -> None:
        if name not in self._files:
            self._files[name] = self._stack.enter_context(open(self.folder / name, "ab", buffering=2**20))  # noqa: SIM115
            self._files[name].truncate(self.state["sizes"].setdefault(name, 0))
        size = sum(self._files[name].write(np.ascontiguousarray(array).data) for array in arrays if array.size)
        self.state["sizes"][name] += size
        self.size += size

    def append(self, index: list[int], examples: list[Example]) -> None:
        self._write("index.bin", [np.array(index, np.int64)])
        for number, (name, (_, shape)) in enumerate(self.state["fields"].items()):
            values = [example[name] for example in examples]
            self._write(f"field-{number}.bin", values)
            if -1 in shape:
                self._write(f"field-{number}.shapes", [np.array([value.shape for value in values], np.int64)])

    def commit(self) -> None:
        """Makes what has been appended survive a crash: the data reaches the disk before the state does."""
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())
        with atomic_write(self.folder / STATE) as partial:
            partial.write_text(json.dumps(self.state))

    def close(self) -> None:
        with contextlib.suppress(OSError):  # Anything still buffered is past the last commit.
            self._stack.close()


class Column:
    """One memory-mapped field."""

    def __init__(self, folder: Path, state: dict[str, Any], name: str) -> None:
        number = list(state["fields"]).index(name)
        dtype, self.shape = state["fields"][name]
        self._pages = _map(folder, state, f"field-{number}.bin")
        # While a field fits in memory, the neighbours that each page fault brings along warm it up fastest. It does
        # not fit if it is larger than memory, or once it has taken more faults than reading all of it would.
        fits = len(self._pages) < MEMORY
        self._faults = len(self._pages) // _READ_AROUND + 1000 if fits else -1
        self._flat = self.values = np.frombuffer(self._pages, dtype)
        self.ragged = -1 in self.shape
        if self.ragged:
            shapes = np.frombuffer(_map(folder, state, f"field-{number}.shapes"), np.int64)
            self.shapes = shapes.reshape(-1, len(self.shape))
            self.starts = np.append(0, np.cumsum(self.shapes.prod(axis=1)))
        else:
            self.values = self._flat.reshape(state["sizes"]["index.bin"] // 8, *self.shape)

    def read(self, rows: np.ndarray, in_place: bool) -> Any:
        if self.ragged:
            views = Views(self.values, self.starts[rows], self.shapes[rows])
            return views if in_place else list(views)
        if self._faults < 0:
            self._request(rows)
        faults = _disk_faults()
        if in_place and self._flat.size and self.shape:
            out: Any = Views(
                self._flat, rows * math.prod(self.shape), np.broadcast_to(self.shape, (len(rows), len(self.shape)))
            )
            self._flat.take(out.starts)  # Touching each first page starts its read early, and counts its fault.
        else:
            out = aligned_empty((len(rows), *self.shape), self.values.dtype)
            self.values.take(rows, axis=0, out=out, mode="clip")  # The default mode would copy twice.
        self._faults -= _disk_faults() - faults
        return out

    def _request(self, rows: np.ndarray) -> None:
        """Asks the disk for all the rows at once. Page faults would fetch them one by one, each with its neighbours."""
        size = self.values[0].nbytes
        for start in (np.sort(rows) * size).tolist() if isinstance(self._pages, mmap.mmap) else ():
            self._pages.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)


def _disk_faults() -> int:
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_majflt


def _map(folder: Path, state: dict[str, Any], name: str) -> Any:
    if not state["sizes"][name]:
        return b""
    with open(folder / name, "rb") as file:
        return mmap.mmap(file.fileno(), state["sizes"][name], access=mmap.ACCESS_READ)


class CachedTable(Table):
    """Reads a complete entry. It keeps working if the entry is removed, because its maps outlive the names."""

    cached = True

    def __init__(self, source: Source, folder: Path, state: dict[str, Any]) -> None:
        with np.load(folder / "catalog.npz", allow_pickle=False) as catalog:
            stored = dict(catalog)
        hashes = stored.pop("file_hashes"), stored.pop("example_hashes")
        source.catalog = source.revised(stored)
        source.hashes.files[:], source.hashes.examples[:] = hashes
        self._copies_file = folder / f"copies-{state['id']}.npy"
        index = np.frombuffer(_map(folder, state, "index.bin"), np.int64).copy()
        super().__init__(source, index, {int(position): error for position, error in state["bad"].items()})
        self._columns = {name: Column(folder, state, name) for name in state["fields"] if name != "catalog"}
        self._dense = index[-1] == len(index) - 1

    @functools.cached_property
    def copies(self) -> np.ndarray:
        with contextlib.suppress(OSError, ValueError, EOFError):
            return np.load(self._copies_file, allow_pickle=False)
        copies = self.find_copies()
        if self._copies_file.parent.is_dir():
            with (
                contextlib.suppress(OSError),
                atomic_write(self._copies_file) as partial,
            ):  # The cache may be read-only.
                np.save(partial, copies)
        return copies

    def read(self, index: np.ndarray, names: Sequence[str] | None = None, in_place: Collection[str] = ()) -> Examples:
        rows = index if self._dense else np.searchsorted(self.index, index)
        return {name: self._columns[name].read(rows, name in in_place) for name in names or self._columns}
