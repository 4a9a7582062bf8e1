"""Labelled embeddings: from records, NumPy files and items."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from datamods.errors import ConfigError, DataError, located
from datamods.formats import arrays, kinds, tfrecord
from datamods.formats.example import Features
from datamods.labelled import meta_dataset as meta
from datamods.labelled.records import ClassRecords, spec_file_of
from datamods.modules.few_shot.shards import list_arrays
from datamods.pipeline.indexable import ItemSource
from datamods.pipeline.inputs import InputSource
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.source import Catalog, Example, ListedSource, Outcome, Source, locate

_EMBEDDINGS = ".npy and .npz files, as np.save and np.savez write them, and Meta-Dataset's records"


def _finite(embedding: np.ndarray) -> Example:
    if not embedding.size:
        raise DataError("the embedding is empty. Write it again, or remove it.")
    if not np.isfinite(embedding).all():
        raise DataError("the embedding holds NaN or infinity. Write it again, or remove it.")
    return {"embedding": embedding}


def _from_item(item: Any) -> Example:
    if (values := np.asarray(item)).dtype.kind not in "fiub" or not values.ndim:
        raise DataError(f"'embedding' should be an array of numbers, and is {values.dtype} {values.shape}. Convert it.")
    with np.errstate(over="ignore"):
        return _finite(values.astype(np.float32))


class EmbeddingRecordSource(ClassRecords):
    block = 1024

    def decode_record(self, features: Features) -> Example:
        return _finite(meta.record_embedding(features))

    def decode_block(self, indices: Sequence[int]) -> list[Outcome]:
        """Reads each run of neighbouring records in one go."""
        runs, one_by_one = self.runs(np.asarray(indices)), super().decode_block
        return [outcome for run in runs for outcome in self._sliced(run) or one_by_one(run.tolist())]

    def _sliced(self, run: np.ndarray) -> list[Outcome] | None:
        """Cuts out the values, if the records are sound and differ in nothing else from the first, which is parsed.

        That fills the cache 13 times as fast as parsing each.
        """
        starts, stops = self.catalog["start"][run], self.catalog["stop"][run]
        if len(run) < 3 or np.ptp(stops - starts) or isinstance(first := super().decode_block([run[0]])[0], DataError):
            return None
        span = tfrecord.read_span(self.files[self.catalog["origin"][run[0]]], starts[0], stops[-1])
        values, rows = first["embedding"].tobytes(), np.frombuffer(span, np.uint8).reshape(len(run), -1)
        record = rows[0].tobytes()
        if (at := record.find(values)) < tfrecord.HEAD or at != record.rfind(values):
            return None
        rest = np.delete(rows[:, : -tfrecord.TAIL], slice(at, at + len(values)), axis=1)
        embeddings = np.ascontiguousarray(rows[:, at : at + len(values)]).view("<f4")
        if (rest != rest[0]).any() or not np.isfinite(embeddings).all() or not tfrecord.all_sound(span, len(run)):
            return None
        return [{"embedding": embedding} for embedding in embeddings.reshape(len(run), *first["embedding"].shape)]


class ArraySource(ListedSource):
    """The rows of one or several arrays, end to end."""

    block = 1024

    def __init__(self, scan: Scan, labels_path: str | None, setting: str, hints: Hints) -> None:
        listing, self.shards, others = list_arrays(scan, labels_path, setting, hints)
        counts = [shard.count for shard in self.shards]
        self._starts, files = np.cumsum([0, *counts]), list(dict.fromkeys(shard.file for shard in self.shards))
        origins = np.repeat([files.index(shard.file) for shard in self.shards], counts)
        super().__init__(scan.path, listing, [*files, *others], origins, **hints.cache_key())
        self.files_of_rows = len(files)
        self._values = functools.lru_cache(128)(lambda shard: arrays.read_embeddings(shard.file, shard.key))

    def list_examples(self) -> Catalog:
        return {"origin": self._origins, **self.listing.columns()}

    def _place(self, index: int) -> tuple[Any, int]:
        number, row = locate(self._starts, index)
        return self.shards[number], row

    def where(self, index: int) -> str:
        shard, row = self._place(index)
        return f"{shard}, row {row}"

    def rows(self, index: np.ndarray) -> Iterator[bytes]:
        """As float32, so that a row is the same example in any file and of any type."""
        numbers = self._starts.searchsorted(index, "right") - 1
        for run in np.split(np.arange(len(index)), np.flatnonzero(np.diff(numbers)) + 1):
            values = self._values(self.shards[numbers[run[0]]])[index[run] - self._starts[numbers[run[0]]]]
            with np.errstate(over="ignore"):
                rows = values.astype("<f4")
            yield from (row.tobytes() for row in rows)

    def decode_block(self, indices: Sequence[int]) -> list[Outcome]:
        """Converts neighbouring rows in one go, if all are sound."""
        (shard, first), (other, last) = self._place(indices[0]), self._place(indices[-1])
        if shard is other and last - first + 1 == len(indices):
            with np.errstate(over="ignore"):
                rows = self._values(shard)[first : last + 1].astype(np.float32)
            if np.isfinite(rows).all():
                return [{"embedding": row} for row in rows]
        return super().decode_block(indices)

    def decode(self, index: int) -> Example:
        shard, row = self._place(index)
        values = self._values(shard)
        with located(f"{shard}, row {row}"), np.errstate(over="ignore"):
            return _finite(values[row].astype(np.float32))


class EmbeddingItemSource(ItemSource):
    names, block = ("embedding", "label"), 256

    def example(self, item: dict[str, Any]) -> Example:
        return _from_item(item["embedding"])


class EmbeddingInputSource(InputSource):
    """Arrays that Python holds. A file of them is read by `ArraySource`."""

    rank, wanted = 1, "arrays, or one path that holds them all"

    def find(self, scan: Scan) -> list[str]:
        return []

    def decode(self, index: int) -> Example:
        with located(self.where(index)):
            return _from_item(self.items[index])


def embedding_source(path: str, labels_path: str | None, setting: str, hints: Hints) -> Source:
    """`setting` names the one that gave `labels_path`, or that could."""
    scan = Scan(path, _EMBEDDINGS)
    if spec_file_of(scan) or not (found := scan.of(kinds.ARRAY)):
        if labels_path:
            raise ConfigError(f"data.{setting} is for .npy files, but {path} has none. Unset it.")
        return EmbeddingRecordSource(scan, hints)
    if scan.root == scan.path:  # Its arrays might be the embeddings of several models.
        raise DataError(
            f"{path} is a folder. Name the file that holds the embeddings, such as {found[0]}, or a glob of shards."
        )
    return ArraySource(scan, labels_path, setting, hints)
