"""What a source's files and examples hold, as 64-bit checksums that are taken when each is first read."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from fastcrc import crc64

from datamods.errors import DataError
from datamods.formats import kinds
from datamods.pipeline import fingerprint

if TYPE_CHECKING:
    from datamods.pipeline.source import Source

UNKNOWN = 0  # The hash of what has not been read yet.
SMALL = 2**28  # Up to this many bytes are hashed ahead of their use.


def hash_of(data: bytes | memoryview, start: int | None = None) -> int:
    """Returns a number from 1 to 2**63 - 1. CRC-64 is seven times as fast as SHA-256, and nobody forges their data."""
    return crc64.xz(data, start) >> 1 or 1


def hash_file(path: str) -> int:
    """A file that cannot be read hashes as an empty one; its decoder says what is wrong."""
    value = 1
    try:
        with open(path, "rb", buffering=0) as file:
            while piece := file.read(2**22):
                value = hash_of(piece, value)
    except OSError:
        return 1
    return value


class Hashes:
    """An example's hash says what it is, wherever it lies: it covers its input, and not its label or its name.

    A file of many rows, such as records or an array, has no hash of its own, since its rows have theirs.

    Attributes:
        files: The hash of each of the source's files, or `UNKNOWN`.
        examples: The same for each example.
        expected: What an earlier reader found in `files` and in `examples`. To read anything else is an error.
    """

    def __init__(self, source: "Source", count: int) -> None:
        self.source = source
        self.files, self.examples = np.zeros(len(source.files), np.int64), np.zeros(count, np.int64)
        self.expected = np.zeros_like(self.files), np.zeros_like(self.examples)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {file: place for place, file in enumerate(self.source.files)}

    def files_of(self, index: int) -> list[int]:
        """Returns the positions of the files that an example is read from."""
        return [self._places[file] for file in (*self.source.contents(index), *self.source.also_reads(index))]

    def _changed(self, where: str) -> DataError:
        return DataError(f"{where} has changed since this run began. Put back what it held, or start a new run.")

    def file(self, place: int) -> int:
        if self.files[place] == UNKNOWN:
            value = hash_file(self.source.files[place])
            if self.expected[0][place] not in (UNKNOWN, value):
                raise self._changed(self.source.files[place])
            self.files[place] = value
        return int(self.files[place])

    def _of_files(self, index: int) -> int:
        inputs = [self.file(place) for place in self.files_of(index)][: len(self.source.contents(index))]
        return hash_of(np.array(inputs).tobytes() + self.source.part_of(index))

    def learn(self, indices: Sequence[int] | np.ndarray) -> None:
        """Hashes those of the examples, and of their files, that have no hash yet."""
        index = np.asarray(indices, np.int64)
        if not len(index := index[self.examples[index] == UNKNOWN]):
            return
        in_rows = self.source.files_of_rows
        values = np.array(
            list(map(hash_of, self.source.rows(index)) if in_rows else map(self._of_files, index.tolist()))
        )
        expected = self.expected[1][index]
        if (wrong := (expected != UNKNOWN) & (expected != values)).any():
            raise self._changed(self.source.where(index[wrong][0]))
        self.examples[index] = values

    def learn_other_files(self) -> None:
        """Hashes the files that hold no example's input: all lists and labels, and a few pictures."""
        source, origins, budget = self.source, self.source.catalog["origin"], SMALL
        unknown = np.flatnonzero(self.files == UNKNOWN)
        unknown = unknown[unknown >= source.files_of_rows]
        inputs = np.isin(unknown, np.delete(origins, list(source.faults)))
        for place in unknown[~inputs].tolist():
            size = source.stamps[place, 0] * (kinds.kind_of(source.files[place]) in (kinds.PICTURE, kinds.VIDEO))
            if size <= budget:
                budget -= size
                self.file(place)

    def refuse_changes(self, indices: Iterable[int]) -> None:
        """Raises `DataError` if a file of these examples has been written to since the source was opened."""
        source = self.source
        for place in {place for index in indices for place in self.files_of(index)}:
            (stamp,) = fingerprint.stamps([source.files[place]])
            if (stamp != source.stamps[place]).any():
                if self.files[place] != hash_file(source.files[place]):
                    raise self._changed(source.files[place])
                source.stamps[place] = stamp  # The file has new times, and the same content.
