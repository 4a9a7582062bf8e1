"""An entry's examples lie in segments. One thread of one process writes each, and nothing committed ever changes.

So any number of processes can fill and read an entry at once, with no lock. A segment is a folder of:

    state.json      its fields, how many bytes of each file are committed, and the error of each bad example
    rows.bin        int64 key and hash of each example. The key covers all that the example was decoded from
    files.bin       int64 key and hash of each file that they were read from
    checked.bin     int64 keys of examples that are sound, and had no room
    field-N.bin     the values of field N, end to end; field-N.shapes holds int64 shapes if their sizes differ

Data is written with `write`, never through a map, so that a full disk is an exception and not a bus error.
"""

import collections
import contextlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from datamods.formats.files import atomic_write

Fields = dict[str, list[Any]]  # Each field's [dtype, shape], with -1 for sizes that differ.
Pieces = Iterable[np.ndarray]  # One value, cut along its first axis.

_STATE = "state.json"


class Segment:
    """What has been committed to a segment. A folder with no state, or a damaged one, raises `OSError`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            state = json.loads((folder / _STATE).read_text())
            self.fields: Fields = state["fields"]
            self.sizes = collections.Counter[str](state["sizes"])
            self.bad = {int(key): str(error) for key, error in state["bad"].items()}
        except (ValueError, KeyError, TypeError) as error:
            raise OSError(f"{folder} is damaged") from error
        files = (file for file in folder.iterdir() if file.suffix in (".bin", ".shapes"))
        self._tails = {file: file.stat().st_size - self.sizes[file.name] for file in files}
        if any(self._tails.get(folder / name, -1) < 0 for name in self.sizes):
            raise OSError(f"{folder} is cut short")
        self.rows, self.checked = self.numbers("rows.bin").reshape(-1, 2), self.numbers("checked.bin")

    def numbers(self, name: str) -> np.ndarray:
        count = self.sizes[name] // 8
        return np.fromfile(self.folder / name, np.int64, count) if count else np.zeros(0, np.int64)

    @property
    def untidy(self) -> bool:
        return any(self._tails.values())

    def trim(self) -> None:
        """Cuts off what was never committed. Its writer must have ended before the state was read."""
        for file in (file for file, tail in self._tails.items() if tail):
            os.truncate(file, self.sizes[file.name])


class NoRoomError(Exception):
    pass


class Writer:
    """Appends to a new segment. Another thread may commit meanwhile."""

    def __init__(self, folder: Path, take: Callable[[int], bool]) -> None:
        """`take` reserves bytes, as `Room.take` does."""
        self.folder, self._take, self._files = folder, take, dict[str, BinaryIO]()
        self._sizes, self._taken = collections.Counter[str](), 0
        self._committed = self._state = dict[str, Any](fields={}, sizes={}, bad={})

    def _write(self, name: str, arrays: Sequence[np.ndarray], counted: bool = True) -> None:
        size = sum(array.nbytes for array in arrays)
        if counted and not self._take(size):
            raise NoRoomError
        self._taken += size * counted
        if size:
            if name not in self._files:
                self.folder.mkdir(mode=0o700, exist_ok=True)
                self._files[name] = open(self.folder / name, "xb", buffering=2**16)  # noqa: SIM115
            self._files[name].writelines(np.ascontiguousarray(array).data for array in arrays if array.size)
            self._sizes[name] += size

    def _write_pieces(self, name: str, value: np.ndarray | Pieces) -> tuple[int, ...]:
        length = 0
        for piece in [value] if isinstance(value, np.ndarray) else value:
            self._write(name, [piece])
            length += len(piece)
        return length, *piece.shape[1:]

    def append(self, fields: Fields, ragged: Sequence[bool], examples: Sequence[Mapping[str, Any]], **logs: Any) -> int:
        """Adds all the examples or, if anything is raised, none, and returns their bytes.

        `logs` are `rows` and `files`. A value of a `ragged` field may come in `Pieces`.
        """
        before, self._taken = self._sizes.copy(), 0
        try:
            for number, name in enumerate(fields):
                file, values = f"field-{number}.bin", [example[name] for example in examples]
                if ragged[number]:
                    shapes = [self._write_pieces(file, value) for value in values]
                    self._write(f"field-{number}.shapes", [np.array(shapes, np.int64)])
                else:
                    self._write(file, values)
            for name, numbers in logs.items():
                self._write(f"{name}.bin", [numbers])
            self._settle(fields, {})
        except BaseException:
            self._take(-self._taken)
            self._sizes = before
            for name, stream in self._files.items():
                stream.truncate(stream.seek(before[name]))
            raise
        return self._taken

    def note(self, fields: Fields, checked: Sequence[int], bad: dict[int, str]) -> None:
        """Records examples that are not stored. That is so small that it needs no room."""
        self._write("checked.bin", [np.array(checked, np.int64)], counted=False)
        self._settle(fields, bad)

    def _settle(self, fields: Fields, bad: dict[int, str]) -> None:
        for stream in self._files.values():
            stream.flush()
        known = self._state["bad"]
        self._state = {"fields": fields, "sizes": dict(self._sizes), "bad": known | bad if bad else known}

    def commit(self) -> None:
        """Makes what has been appended survive a crash: the data reaches the disk before the state does."""
        if (state := self._state) is not self._committed:
            for name in state["sizes"]:
                os.fsync(self._files[name].fileno())
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with atomic_write(self.folder / _STATE) as partial:
                partial.write_text(json.dumps(state))
            self._committed = state

    def close(self) -> None:
        """Leaves only what has been committed."""
        for name, stream in self._files.items():
            with contextlib.suppress(OSError):
                stream.close()
            with contextlib.suppress(OSError):
                size = self._committed["sizes"].get(name, 0)
                os.truncate(self.folder / name, size) if size else os.unlink(self.folder / name)
        with contextlib.suppress(OSError):
            self.folder.rmdir()  # It is empty if nothing was committed.


def places_of(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Returns the first place of each key among ascending ones, or -1."""
    places = np.full(len(keys), -1)
    if len(ordered):
        order = np.argsort(keys)  # Searching in order is several times faster.
        found = ordered.searchsorted(keys[order]).clip(max=len(ordered) - 1)
        places[order] = np.where(ordered[found] == keys[order], found, -1)
    return places


class Contents:
    """What some segments hold together. Their rows are numbered end to end."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        # Where fills have raced, the one that got farthest is used, so that the others can go.
        totals = collections.Counter[str]()
        for segment in segments:
            totals[segment.folder.stem] += len(segment.rows)
        self.segments = sorted(segments, key=lambda one: (-totals[one.folder.stem], one.folder.name))
        self.starts = np.cumsum([0, *(len(segment.rows) for segment in self.segments)])
        keys, self.hashes = np.concatenate([np.zeros((0, 2), np.int64), *(one.rows for one in self.segments)]).T
        self._rows = np.argsort(keys)
        self._keys = keys[self._rows]
        if (self._keys[1:] == self._keys[:-1]).any():
            self._rows = np.argsort(keys, kind="stable")
        self._checked = np.sort(np.concatenate([keys[:0], *(segment.checked for segment in segments)]))
        self.bad = {key: error for segment in segments for key, error in segment.bad.items()}
        self._bad = np.array(sorted(self.bad), np.int64)
        self.fields = next((segment.fields for segment in segments if segment.fields), {})
        self.size = sum(segment.sizes.total() for segment in segments)

    def rows(self, keys: np.ndarray) -> np.ndarray:
        """Returns the row of each key, or -1."""
        places = places_of(keys, self._keys)
        places[places >= 0] = self._rows[places[places >= 0]]
        return places

    def are_checked(self, keys: np.ndarray) -> np.ndarray:
        return places_of(keys, self._checked) >= 0

    def are_bad(self, keys: np.ndarray) -> np.ndarray:
        return places_of(keys, self._bad) >= 0

    def superseded(self, keys: np.ndarray, rows: np.ndarray, least: float) -> list[Segment]:
        """Returns the segments of which nothing, or under `least`, is of use to examples with these keys and rows."""
        used = np.bincount(self.starts.searchsorted(rows[rows >= 0], "right") - 1, minlength=len(self.segments))
        unstored, useless = np.sort(keys[rows < 0]), []
        for segment, count in zip(self.segments, used):
            noted = np.append(segment.checked, np.array(list(segment.bad), np.int64))
            live = (places_of(noted, unstored) >= 0).any()
            if count < least * len(segment.rows) or not (count or live):
                useless.append(segment)
        return useless
