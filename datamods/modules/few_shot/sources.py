"""Labelled images and embeddings: from records, class folders and NumPy files."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from datamods.errors import ConfigError, DataError, located
from datamods.formats import arrays, kinds, tfrecord
from datamods.formats.example import Features
from datamods.formats.images import Method, decode_image, read_image, resize
from datamods.formats.text import read_json
from datamods.modules.few_shot import meta_dataset as meta
from datamods.modules.few_shot.shards import list_arrays
from datamods.pipeline.indexable import ItemSource, as_picture
from datamods.pipeline.labels import ClassSet
from datamods.pipeline.listing.classes import list_class_folders
from datamods.pipeline.listing.finder import Finder
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.lists import ListFile, Lists, list_files_in
from datamods.pipeline.listing.mirrors import without_companions
from datamods.pipeline.listing.records import list_records
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import Listing
from datamods.pipeline.records import RecordSource
from datamods.pipeline.source import Catalog, Example, ListedSource, Outcome, Source, locate

_IMAGES = "class folders of images, lists of image and label, and Meta-Dataset's records"
_EMBEDDINGS = ".npy and .npz files, as np.save and np.savez write them, and Meta-Dataset's records"


def _spec_file(scan: Scan) -> str | None:
    if scan.single:
        return scan.path if scan.of(kinds.JSON) and isinstance(read_json(scan.path), dict) else None
    return next((file for file in scan.of(kinds.JSON) if file == os.path.join(scan.path, meta.SPEC)), None)


def _finite(embedding: np.ndarray) -> Example:
    if not embedding.size:
        raise DataError("the embedding is empty. Write it again, or remove it.")
    if not np.isfinite(embedding).all():
        raise DataError("the embedding holds NaN or infinity. Write it again, or remove it.")
    return {"embedding": embedding}


class _Records(RecordSource):
    """With a spec, the file decides a record's class; without one, the label in the record does."""

    labelled = True

    def __init__(self, scan: Scan, hints: Hints, **settings: Any) -> None:
        self.spec: meta.DatasetSpec | None = None
        if not (spec_file := _spec_file(scan)):
            super().__init__(scan.path, list_records(scan, hints), **settings)
            return
        self.spec = spec = meta.read_spec(spec_file)
        files = [
            os.path.join(os.path.dirname(spec_file), spec.pattern.replace("{}", str(n))) for n in range(len(spec.names))
        ]
        if absent := [file for file in files if not os.path.exists(file)]:
            raise DataError(
                f"{spec_file} names {len(files)} class files, but {len(absent)} are missing; "
                f"the first is {absent[0]}. Copy the whole folder."
            )
        notes = ["Meta-Dataset's records", f"labels and splits from {os.path.basename(spec_file)}"]
        listing = Listing(root=scan.root, files=files, notes=notes, ignored=scan.without([*files, spec_file]))
        super().__init__(scan.path, listing, [spec_file], **settings)

    @functools.cached_property
    def class_set(self) -> ClassSet:
        return self.spec or super().class_set

    def label(self, origin: int, features: Callable[[], Features]) -> int:
        return origin if self.spec else meta.record_label(features())

    def list_labels(self, catalog: Catalog) -> np.ndarray:
        return catalog["origin"] if self.spec else super().list_labels(catalog)


class ImageRecordSource(_Records):
    block, lossy = 16, frozenset({"image"})

    def decode_record(self, features: Features) -> Example:
        return {"image": resize(decode_image(meta.record_image(features)), **self.settings)}


class EmbeddingRecordSource(_Records):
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


class ImageFileSource(ListedSource):
    block, lossy, independent = 16, frozenset({"image"}), True
    nested = True  # Whether class names are paths of folders, whose upper levels are superclasses.

    @functools.cached_property
    def class_set(self) -> ClassSet:
        classes, families = super().class_set, dict[str, list[int]]()
        for label, name in enumerate(classes.names if self.nested else ()):
            families.setdefault(os.path.dirname(name), []).append(label)
        return dataclasses.replace(classes, families=list(families.values()) if len(families) > 1 else [])

    def decode(self, index: int) -> Example:
        return {"image": resize(read_image(self.file_of(index)), self.settings["size"], self.settings["method"])}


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


class ImageItemSource(ItemSource):
    lossy = frozenset({"image"})

    def example(self, item: dict[str, Any]) -> Example:
        return {"image": resize(as_picture("image", item["image"]), self.settings["size"], self.settings["method"])}


class EmbeddingItemSource(ItemSource):
    names, block = ("embedding", "label"), 256

    def example(self, item: dict[str, Any]) -> Example:
        if (values := np.asarray(item["embedding"])).dtype.kind not in "fiub" or not values.ndim:
            raise DataError(
                f"'embedding' should be an array of numbers, and is {values.dtype} {values.shape}. Convert it."
            )
        with np.errstate(over="ignore"):
            return _finite(values.astype(np.float32))


def _class_folders(scan: Scan, hints: Hints) -> Listing:
    pictures, notes = without_companions(scan.root, scan.of(kinds.PICTURE), hints, nested=True)
    listing = list_class_folders(scan, pictures, hints, nested=True)
    return dataclasses.replace(
        listing,
        notes=["class folders of images", *listing.notes, *notes],
        ignored=scan.without(listing.files),
        complaints=[*scan.unread(kinds.UNREAD_PICTURE), *listing.complaints],
    )


def image_source(path: str, hints: Hints, size: tuple[int, int], method: Method) -> Source:
    scan, finder = Scan(path, _IMAGES), Finder(kinds.is_image, "image_dir")
    pictures, has_spec = scan.of(kinds.PICTURE), _spec_file(scan)
    if not has_spec and (paths := list_files_in(scan, pictures)):
        lists = Lists(scan, [ListFile(file, hints, finder) for file in paths], hints, nested=True)
        listing = lists.listing(lists.written_labels() or lists.folder_labels())
    elif not has_spec and pictures:
        listing, paths = _class_folders(scan, hints), []
    else:
        return ImageRecordSource(scan, hints, size=size, method=method)
    source = ImageFileSource(path, listing, [*listing.files, *paths], size=size, method=method, **hints.cache_key())
    source.nested = not paths or lists.rows[0].label is None
    return source


def embedding_source(path: str, labels_path: str | None, setting: str, hints: Hints) -> Source:
    """`setting` names the one that gave `labels_path`, or that could."""
    scan = Scan(path, _EMBEDDINGS)
    if _spec_file(scan) or not (found := scan.of(kinds.ARRAY)):
        if labels_path:
            raise ConfigError(f"data.{setting} is for .npy files, but {path} has none. Unset it.")
        return EmbeddingRecordSource(scan, hints)
    if scan.root == scan.path:  # Its arrays might be the embeddings of several models.
        raise DataError(
            f"{path} is a folder. Name the file that holds the embeddings, such as {found[0]}, or a glob of shards."
        )
    return ArraySource(scan, labels_path, setting, hints)
