"""A table whose examples come from the cache where they are in it, and from their files where not."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from datamods.formats import jpeg
from datamods.pipeline.cache.columns import Column
from datamods.pipeline.cache.segments import Contents
from datamods.pipeline.source import Source
from datamods.pipeline.table import DirectTable, Examples, stacked

STREAM_FIELD = "catalog"


class CachedTable(DirectTable):
    """It keeps working if the entry is removed from this machine, because its maps outlive the names."""

    def __init__(
        self,
        source: Source,
        index: np.ndarray,
        bad: dict[int, str],
        quality: int | None,
        contents: Contents,
        rows: np.ndarray,
    ) -> None:
        """`rows` gives the row in `contents` of each example of the source, or -1."""
        super().__init__(source, index, bad, quality)
        self.types, self._held = contents.fields, rows >= 0
        self._packed = source.lossy & self.types.keys() if quality else frozenset()
        self._columns = {
            name: Column(contents, number, ("|u1", [-1]) if name in self._packed else kind, rows)
            for number, (name, kind) in enumerate(self.types.items())
            if name != STREAM_FIELD
        }
        self.cached = bool(self._held[index].all())
        self.decodes = bool(self._packed) or not self.cached

    def _stored(self, name: str, index: np.ndarray, in_place: bool) -> Any:
        column = self._columns[name]
        if name not in self._packed:
            return column.read(index, in_place)
        views, shape = column.read(index, in_place=True), self.types[name][1]
        if len(shape) == 4 and -1 in shape:
            requests = (functools.partial(_shifted, column, start) for start in views.starts)
            return list(map(jpeg.Packed, views, requests))
        column.request(views.starts, views.shapes[:, 0])
        clips = map(jpeg.Packed, views)
        return stacked([clip[:] if len(shape) == 4 else next(iter(clip)) for clip in clips], -1 in shape)

    def read(self, index: np.ndarray, names: Sequence[str] | None = None, in_place: Collection[str] = ()) -> Examples:
        names = names or list(self._columns)
        if self.cached or (held := self._held[index]).all():
            return {name: self._stored(name, index, name in in_place) for name in names}
        fetched, examples = self.fetched(index[~held], names), {}
        for name in names:
            sides = iter(fetched[name]), iter(self._stored(name, index[held], False) if held.any() else ())
            examples[name] = stacked([next(sides[side]) for side in held.tolist()], name in self.source.ragged)
        return examples


def _shifted(column: Column, shift: int, starts: np.ndarray, lengths: np.ndarray) -> None:
    column.request(starts + shift, lengths)
