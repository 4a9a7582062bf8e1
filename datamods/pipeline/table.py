"""A table is a source that is ready to be read in any order: from the cache, or straight from the files."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from datamods.buffers import aligned_empty
from datamods.errors import DataError
from datamods.formats import jpeg
from datamods.pipeline.fingerprint import identical
from datamods.pipeline.hashes import hash_of
from datamods.pipeline.source import Example, Outcome, Source, locate

Examples = dict[str, Any]  # Each field is [B, ...], or a list of B arrays if the source calls it ragged.


class Table(ABC):
    """The usable examples of one source.

    Attributes:
        index: Their positions in the source, ascending.
        bad: The error for each example that was skipped.
        cached: Whether all of them are in the cache.
        decodes: Whether reading them takes decoding, where it could only find them.
        lease: What keeps the cache from being removed.
    """

    cached, decodes = False, True
    lease: object = None

    def __init__(self, source: Source, index: np.ndarray, bad: dict[int, str]) -> None:
        self.source, self.catalog, self.index, self.bad = source, source.catalog, index, bad

    @property
    def skipped(self) -> list[str]:
        return [*map(str, self.source.complaints), *self.bad.values()]

    @property
    def at_once(self) -> int | None:
        """The most examples to read together, if whole pictures of any size have to be decoded for them."""
        return None

    def _find_copies(self) -> np.ndarray:
        origins, firsts = np.unique(self.catalog["origin"][self.index], return_index=True)
        copies = np.full(len(self.source.files), -1)
        copies[origins] = identical([self.source.contents(index) for index in self.index[firsts].tolist()])
        return copies

    @functools.cached_property
    def copies(self) -> np.ndarray:
        """For each `origin`, a number that it shares with those of the same content, or -1 if there are none."""
        return self.source.notes.kept(f"copies-{len(self.index)}-{hash_of(self.index.tobytes()):x}", self._find_copies)

    @abstractmethod
    def read(self, index: np.ndarray, names: Sequence[str] | None = None, in_place: Collection[str] = ()) -> Examples:
        """Returns the examples at these positions in the source: all their fields, or just `names`.

        Fields that are named in `in_place` may come as `Views`, which saves copying them.
        """

    def column(self, name: str, index: np.ndarray) -> np.ndarray:
        """Returns one fixed-shape field of any number of examples, without holding their other fields."""
        size = 1024 if self.cached else self.source.block

        def read() -> np.ndarray:
            return np.concatenate([self.read(index[at : at + size], [name])[name] for at in range(0, len(index), size)])

        return read() if self.cached else self.source.notes.kept(f"{name}-{hash_of(index.tobytes()):x}", read)


def field_types(source: Source, example: Example) -> dict[str, list[Any]]:
    """Returns each field's [dtype, shape], with -1 for the sizes of a ragged field."""
    return {
        name: [value.dtype.str, [-1] * value.ndim if name in source.ragged else list(value.shape)]
        for name, value in example.items()
    }


def conforming(source: Source, outcome: Outcome, types: dict[str, list[Any]], index: int) -> Outcome:
    """Turns an example that cannot share a batch with the first one into an error."""
    if isinstance(outcome, DataError) or (found := field_types(source, outcome)) == types:
        return outcome
    name = next(name for name in [*types, *found] if types.get(name) != found.get(name))
    told = [f"{np.dtype(t[name][0])} {tuple(t[name][1])}" if name in t else "absent" for t in (found, types)]
    where = f"{source.path}, record {index}" if source.streamed else source.where(index)
    return DataError(f"{where}: '{name}' is {told[0]}, but {told[1]} in the first example. Make them alike.")


def stacked(values: list[Any], ragged: bool) -> Any:
    """Returns one field of some examples as a table reads it."""
    if ragged:
        return values
    return np.stack(values, out=aligned_empty((len(values), *values[0].shape), values[0].dtype))


class DirectTable(Table):
    """Decodes examples each time they are read. With a `quality`, pictures pass through JPEG as in the cache."""

    def __init__(self, source: Source, index: np.ndarray, bad: dict[int, str], quality: int | None = None) -> None:
        super().__init__(source, index, bad)
        self._quality = quality

    @functools.cached_property
    def types(self) -> dict[str, list[Any]]:
        return field_types(self.source, self.source.fetch(int(self.index[0])))

    @property
    def at_once(self) -> int | None:
        """Clips decode only the frames that are used."""
        whole = any(-1 in shape and 1 < len(shape) < 4 for _, shape in self.types.values())
        return self.source.block if whole and not self.cached else None

    def fetched(self, index: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
        source, distinct = self.source, np.unique(index).tolist()  # Padding, and clips of one video, repeat examples.
        if source.hashed:
            source.hashes.refuse_changes(distinct)
        decoded = {}
        for position in distinct:
            example = conforming(source, source.fetch(position), self.types, position)
            if isinstance(example, DataError):
                raise example
            decoded[position] = {name: example[name] for name in names}
            for name in source.lossy.intersection(names) if self._quality else ():
                decoded[position][name] = jpeg.recompressed(example[name], self._quality or 0)
        if source.hashed:
            source.hashes.learn(distinct)
        return {name: [decoded[position][name] for position in index.tolist()] for name in names}

    def read(self, index: np.ndarray, names: Sequence[str] | None = None, in_place: Collection[str] = ()) -> Examples:
        fields = self.fetched(index, names or list(self.types))
        return {name: stacked(values, name in self.source.ragged) for name, values in fields.items()}


class _JoinedSource(Source):
    def __init__(self, tables: Sequence[Table], starts: np.ndarray) -> None:
        super().__init__(tables[0].source.path, [file for table in tables for file in table.source.files])
        self.tables, self.starts = tables, starts

    def _place(self, index: int) -> tuple[Source, int]:
        part, place = locate(self.starts, index)
        return self.tables[part].source, place

    def decode(self, index: int) -> Example:
        source, index = self._place(index)
        return source.decode(index)

    def where(self, index: int) -> str:
        source, index = self._place(index)
        return source.where(index)

    def name(self, index: int) -> str:
        source, index = self._place(index)
        return source.name(index)

    def list_examples(self) -> dict[str, np.ndarray]:
        firsts = np.cumsum([0, *(len(table.source.files) for table in self.tables)])
        return {"origin": np.concatenate([table.catalog["origin"] + at for table, at in zip(self.tables, firsts)])}


class JoinedTable(Table):
    """Several tables with the same fixed-shape fields, numbered end to end."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables, self.starts = tables, np.cumsum([0, *(len(table.catalog["origin"]) for table in tables)])
        index = np.concatenate([table.index + start for table, start in zip(tables, self.starts)])
        super().__init__(_JoinedSource(tables, self.starts), index, {})
        self.cached, self.decodes = all(table.cached for table in tables), any(table.decodes for table in tables)

    def read(self, index: np.ndarray, names: Sequence[str] | None = None, in_place: Collection[str] = ()) -> Examples:
        parts, columns = np.searchsorted(self.starts, index, "right") - 1, {}
        for part in np.unique(parts).tolist():
            rows = parts == part
            for name, values in self.tables[part].read(index[rows] - self.starts[part], names).items():
                if name not in columns:
                    columns[name] = aligned_empty((len(index), *values.shape[1:]), values.dtype)
                columns[name][rows] = values
        return columns
