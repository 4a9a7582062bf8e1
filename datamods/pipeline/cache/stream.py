"""The entry of compressed records, which can only be read from first to last and so must be cached whole."""

import functools
import itertools
import sys
from collections.abc import Iterator

import numpy as np

from datamods.draws import mix, name_hash
from datamods.errors import CacheError
from datamods.pipeline.cache.columns import Column
from datamods.pipeline.cache.entry import Entry, refuse
from datamods.pipeline.cache.fill import Block, Fill
from datamods.pipeline.cache.segments import Contents, Segment
from datamods.pipeline.cache.table import STREAM_FIELD
from datamods.pipeline.records import RecordSource
from datamods.pipeline.table import Table


class StreamEntry(Entry):
    """Nothing is known of a file before it is read, so its records are counted by their keys in the cache.

    A file's end has a key too: that of record number -1 - count.
    """

    source: RecordSource

    def _list(self) -> None:
        self._firsts = mix(self.source.record_file_keys.view(np.uint64), name_hash(self.code))

    def _keys_of(self, origin: int, records: np.ndarray | range | int) -> np.ndarray:
        return mix(self._firsts[origin : origin + 1], records).view(np.int64)

    def _are_known(self, keys: np.ndarray) -> np.ndarray:
        return (self.contents.rows(keys) >= 0) | self.contents.are_bad(keys)

    def _progress(self, origin: int) -> tuple[int, bool]:
        """Returns how many of a file's first records are known, and whether that is all of them."""
        for count in (64 * 8**power for power in itertools.count()):
            if not (known := self._are_known(self._keys_of(origin, np.arange(count)))).all():
                break
        count = int(known.argmin())
        return count, bool(self.contents.are_checked(self._keys_of(origin, -1 - count))[0])

    def _match(self, segments: list[Segment]) -> None:
        self.contents = Contents(segments)
        self._known = [self._progress(origin) for origin in range(len(self._firsts))]
        counts = [count for count, _ in self._known]
        self._origins, firsts = np.repeat(np.arange(len(counts)), counts), np.cumsum([0, *counts])
        self._records = np.arange(firsts[-1]) - firsts[self._origins]
        keys = mix(self._firsts[self._origins], self._records), mix(self._firsts, -1 - np.array(counts))
        self.keys = np.concatenate(keys).view(np.int64)
        self.rows = self.contents.rows(self.keys)
        unfinished = next((origin for origin, (_, ended) in enumerate(self._known) if not ended), None)
        unbroken = firsts[-1 if unfinished is None else unfinished + 1]
        self.wanted = np.arange(min(unbroken, self.limit or sys.maxsize))
        self._complete = unfinished is None or len(self.wanted) == self.limit
        used = np.unique(self.contents.starts.searchsorted(self.rows[self.rows >= 0], "right") - 1).tolist()
        fields = self.contents.segments[used[0]].fields if used else {}
        if used and len(alike := [segment for segment in segments if segment.fields in (fields, {})]) < len(segments):
            self._match(alike)
        self.contents.fields = fields

    def _has_work(self) -> bool:
        if not self.skip_bad:
            refuse(bad := self._bad(), len(bad) < len(self.wanted))
        return not self._complete and (bool(self._failure) or self._worth_storing())

    def _blocks(self, fill: Fill) -> Iterator[Block]:
        source, position, limit = self.source, 0, self.limit or sys.maxsize
        for origin, (count, ended) in enumerate(self._known):
            items = itertools.islice(() if ended else source.items(origin), count, max(limit - position, 0))
            for block, large in iter(functools.partial(source.next_block, items), ([], False)):
                keys, first = self._keys_of(origin, range(count, count + len(block))), position + count
                count, new = count + len(block), np.flatnonzero(~self._are_known(keys))
                decode = functools.partial(source.decode_items, [block[at][0] for at in new])
                share = max(block[-1][1], (position + count) / limit)
                if large:  # Decoded here, they do not wait in memory for a thread.
                    decode = functools.partial(list, decode())
                    block.clear()
                yield Block((first + new).tolist(), keys[new].tolist(), decode, share)
            if (position := position + count) >= limit:
                return
            if not ended:
                yield Block((), (), list, source.share_after(origin), self._keys_of(origin, -1 - count).tolist())

    def _logs(self, index: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """A record's hash is among its fields."""
        return np.zeros(len(index), np.int64), np.zeros((0, 2), np.int64)

    def _table(self) -> Table:
        if not self._complete:
            raise CacheError(f"{self.source.path} is compressed, so all of it must be cached. {self.shortfall()}")
        count, fields = len(self.wanted), self.contents.fields
        self.rows, catalog = self.rows[:count], {"origin": self._origins[:count], "record": self._records[:count]}
        if (self.rows >= 0).any():
            column = Column(self.contents, list(fields).index(STREAM_FIELD), fields[STREAM_FIELD], self.rows)
            hashes, *labels = np.where(self.rows >= 0, column.read(self.wanted, in_place=False).T, -1)
            self.source.catalog = catalog | dict(zip(["label"], labels))
            self.source.hashes.examples[:] = hashes.clip(0)
            self.source.hashes.learn_other_files()
        self._unsaved = False
        return super()._table()
