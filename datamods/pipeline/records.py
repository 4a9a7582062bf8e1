"""The base of sources that read TFRecord files: random access when they are plain, a stream when compressed."""

import contextlib
import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from datamods.draws import mix
from datamods.errors import DataError, located
from datamods.formats import tfrecord
from datamods.formats.example import Features
from datamods.pipeline.hashes import hash_of
from datamods.pipeline.listing.table import Listing
from datamods.pipeline.source import Catalog, Example, Outcome, Source, attempt

MOST_A_READ = 2**26  # Bytes of records that are held together, beside the one that passes this.

_Item = tuple[int, int, bytes | DataError]  # File, record, and the record's body or why it cannot be had.


class RecordSource(Source):
    """A subclass gives `decode_record`, and `label` if records have one."""

    labelled = False
    independent = True
    listing: Listing

    def __init__(self, path: str, listing: Listing, others: Sequence[str] = (), **settings: Any) -> None:
        super().__init__(path, [*listing.files, *others], **settings)
        self.listing, self.records, self.files_of_rows = listing, listing.files, len(listing.files)

    @abstractmethod
    def decode_record(self, features: Features) -> Example:
        """Returns the example, or raises a `DataError`, which need not say where the record is."""

    def label(self, origin: int, features: Callable[[], Features]) -> int:
        """Returns the label of a record of file number `origin`. Calling `features` reads the record."""
        raise NotImplementedError

    @functools.cached_property
    def streamed(self) -> bool:  # type: ignore[override]
        for file in self.records:
            with contextlib.suppress(DataError):  # It is reported when its records are listed.
                if tfrecord.compression_of(file):
                    return True
        return False

    def peek(self, learn: Callable[[Features], Any]) -> Any:
        """Returns what `learn` makes of the first record that it accepts, among the first few."""
        errors = []
        items = (item for origin in range(len(self.records)) for item, _ in self.items(origin))
        for origin, record, body in itertools.islice(items, 16):
            try:
                if isinstance(body, DataError):
                    raise body
                with located(self._place(origin, record)):
                    return learn(Features(tfrecord.verified(body)))
            except DataError as error:
                errors.append(error)
        raise errors[0]

    def _place(self, origin: int, record: int) -> str:
        return f"{self.files[origin]}, record {record}"

    def where(self, index: int) -> str:
        return self._place(self.catalog["origin"][index], self.catalog["record"][index])

    def list_examples(self) -> Catalog:
        spans, count = [], 0
        for origin, file in enumerate(self.records):
            offsets, fault = tfrecord.index_records(file)
            if fault:  # The unreadable rest of the file stands as one bad example.
                self.faults[count + len(offsets) - 1] = fault
                offsets = np.append(offsets, offsets[-1])
            number = len(offsets) - 1
            spans.append(np.stack([np.full(number, origin), np.arange(number), offsets[:-1], offsets[1:]]))
            count += number
        catalog = dict(zip(("origin", "record", "start", "stop"), np.concatenate(spans, axis=1)))
        if self.labelled:
            catalog["label"] = self.list_labels(catalog)
        return catalog

    def list_labels(self, catalog: Catalog) -> np.ndarray:
        labels = np.full(len(catalog["origin"]), -1)
        for index, origin in enumerate(catalog["origin"].tolist()):
            try:
                if index not in self.faults:
                    labels[index] = self.label(origin, functools.partial(self._features, catalog, index))
            except DataError as error:
                self.faults[index] = DataError(f"{self._place(origin, catalog['record'][index])}: {error}")
        return labels

    def _features(self, catalog: Catalog, index: int) -> Features:
        start, stop = catalog["start"][index] + tfrecord.HEAD, catalog["stop"][index]
        return Features(tfrecord.verified(tfrecord.read_span(self.files[catalog["origin"][index]], start, stop)))

    def runs(self, index: np.ndarray) -> list[np.ndarray]:
        """Divides examples into runs of neighbours in one file, which one read can fetch."""
        origins, regions = self.catalog["origin"][index], self.catalog["start"][index] // MOST_A_READ
        breaks = (np.diff(index) != 1) | (np.diff(origins) != 0) | (np.diff(regions) != 0)
        return np.split(index, np.flatnonzero(breaks) + 1)

    def rows(self, index: np.ndarray) -> Iterator[memoryview]:
        for run in self.runs(index):
            starts, stops = (self.catalog[name][run].tolist() for name in ("start", "stop"))
            span = tfrecord.read_span(self.file_of(run[0]), starts[0], stops[-1])
            yield from (
                span[start - starts[0] + tfrecord.HEAD : stop - starts[0]] for start, stop in zip(starts, stops)
            )

    def decode(self, index: int) -> Example:
        with located(self.where(index)):
            return self.decode_record(self._features(self.catalog, index))

    @functools.cached_property
    def record_file_keys(self) -> np.ndarray:
        """A record depends on its file and that one's place, on the first file, and on those that hold no records."""
        keys, count = self.file_keys.view(np.uint64), len(self.records)
        shared = hash_of(keys[:1].tobytes() + keys[count:].tobytes())
        return mix(mix(keys[:count], shared), np.arange(count)).view(np.int64)

    def example_keys(self) -> np.ndarray:
        return mix(self.record_file_keys.view(np.uint64)[self.catalog["origin"]], self.catalog["record"]).view(np.int64)

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.stamps[: len(self.records), 0])

    def share_after(self, origin: int) -> float:
        return float(self._ends[origin] / max(self._ends[-1], 1))

    def items(self, origin: int) -> Iterator[tuple[_Item, float]]:
        """Yields every record of a file in order, with the share of all the files' bytes that is read by then."""
        record, before, total = 0, int(self._ends[origin] - self.stamps[origin, 0]), max(int(self._ends[-1]), 1)
        try:
            for body, position in tfrecord.read_bodies(self.records[origin]):
                yield (origin, record, body), (before + position) / total
                record += 1
        except DataError as error:
            yield (origin, record, error), self.share_after(origin)

    def next_block(self, items: Iterator[tuple[_Item, float]]) -> tuple[list[tuple[_Item, float]], bool]:
        """Takes the next few of `items`, and says whether their size cut them short."""
        block, size = [], 0
        for item in itertools.islice(items, self.block):
            block.append(item)
            if (size := size + (0 if isinstance(body := item[0][2], DataError) else len(body))) > MOST_A_READ:
                break
        return block, size > MOST_A_READ

    def _decode_item(self, origin: int, record: int, body: bytes | DataError) -> Example:
        """A stream has no catalog until it has been read, so its examples carry their hashes and labels."""
        if isinstance(body, DataError):
            raise body
        with located(self._place(origin, record)):
            features = Features(tfrecord.verified(body))
            row = [hash_of(body), *([self.label(origin, lambda: features)] if self.labelled else [])]
            return {**self.decode_record(features), "catalog": np.array(row, np.int64)}

    def decode_items(self, items: list[_Item]) -> list[Outcome]:
        return [attempt(self._decode_item, *item) for item in items]
