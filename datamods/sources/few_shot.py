"""Labelled images and embeddings: from records, class folders and NumPy files. Each source has a `spec`."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError, located
from datamods.formats import arrays, tfrecord
from datamods.formats import meta_dataset as meta
from datamods.formats.example import Features
from datamods.formats.files import find_files, find_records, is_record_file, list_files, with_suffix
from datamods.formats.folders import class_folders
from datamods.formats.images import Method, decode_image, is_image, read_image, resize
from datamods.pipeline.records import RecordSource
from datamods.pipeline.source import Catalog, Example, Outcome, Source
from datamods.sources.labels import label_columns, names_of


def _title(path: str) -> str:
    return os.path.basename(path) if os.path.isdir(path) else os.path.splitext(os.path.basename(path))[0]


def _spec_file(path: str) -> str | None:
    file = os.path.join(path, meta.SPEC) if os.path.isdir(path) else path
    return file if file.lower().endswith(".json") and os.path.isfile(file) else None


def _finite(embedding: np.ndarray) -> Example:
    if not embedding.size:
        raise DataError("the embedding is empty. Write it again, or remove it.")
    if not np.isfinite(embedding).all():
        raise DataError("the embedding holds NaN or infinity. Write it again, or remove it.")
    return {"embedding": embedding}


class _Records(RecordSource):
    """With a spec, the file decides a record's class; without one, the label in the record does."""

    labelled = True

    def __init__(self, path: str, **settings: Any) -> None:
        self._spec = None
        if not (spec_file := _spec_file(path)):
            super().__init__(path, find_records(path), **settings)
            return
        self._spec = spec = meta.read_spec(spec_file)
        files = [
            os.path.join(os.path.dirname(spec_file), spec.pattern.replace("{}", str(n))) for n in range(len(spec.names))
        ]
        if absent := [file for file in files if not os.path.exists(file)]:
            raise DataError(
                f"{spec_file} names {len(files)} class files, but {len(absent)} are missing; "
                f"the first is {absent[0]}. Copy the whole folder."
            )
        super().__init__(path, files, [spec_file], **settings)

    @property
    def spec(self) -> meta.Spec:
        return self._spec or meta.Spec(_title(self.path), names_of(self.catalog))

    def label(self, origin: int, features: Callable[[], Features]) -> int:
        return origin if self._spec else meta.record_label(features())

    def list_labels(self, catalog: Catalog) -> np.ndarray:
        return catalog["origin"] if self._spec else super().list_labels(catalog)


class ImageRecordSource(_Records):
    block = 16

    def __init__(self, path: str, size: tuple[int, int], method: Method) -> None:
        super().__init__(path, size=size, method=method)

    def decode_record(self, features: Features) -> Example:
        return {"image": resize(decode_image(meta.record_image(features)), **self.settings)}


class EmbeddingRecordSource(_Records):
    block = 1024

    def decode_record(self, features: Features) -> Example:
        return _finite(meta.record_embedding(features))

    def decode_block(self, indices: Sequence[int]) -> list[Outcome]:
        """Reads each run of neighbouring records in one go."""
        index = np.asarray(indices)
        origins = self.catalog["origin"][index]
        runs = np.split(index, np.flatnonzero((np.diff(index) != 1) | (np.diff(origins) != 0)) + 1)
        one_by_one = super().decode_block
        return [outcome for run in runs for outcome in self._sliced(run) or one_by_one(run.tolist())]

    def _sliced(self, run: np.ndarray) -> list[Outcome] | None:
        """Cuts out the values, if the records are sound and differ in nothing else from the first, which is parsed."""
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


class ImageFolderSource(Source):
    block = 16

    def __init__(self, path: str, root: str, files: list[str], size: tuple[int, int], method: Method) -> None:
        super().__init__(path, files, size=size, method=method)
        self.folders = class_folders(root, files, nested=True)
        self.complaints = self.folders.empty

    @property
    def spec(self) -> meta.Spec:
        names, families = self.folders.names, dict[str, list[int]]()
        for label, name in enumerate(names):
            families.setdefault(os.path.dirname(name), []).append(label)
        places = sorted(set(zip(self.folders.labels, self.folders.splits or ())))
        # Folders that put one class in two splits divide its examples, and define no split of classes.
        splits = [split for _, split in places] if len(places) == len(names) else None
        return meta.Spec(
            _title(self.path), names, splits, families=list(families.values()) if len(families) > 1 else []
        )

    def list_examples(self) -> Catalog:
        columns = {"label": self.folders.labels, "classes": self.folders.names, "split": self.folders.splits}
        return super().list_examples() | {name: np.array(column) for name, column in columns.items() if column}

    def decode(self, index: int) -> Example:
        return {"image": resize(read_image(self.files[index]), **self.settings)}


class ArraySource(Source):
    block = 1024

    def __init__(self, path: str, labels_path: str | None) -> None:
        super().__init__(path, [path, labels_path or arrays.labels_file(path)])

    @functools.cached_property
    def _values(self) -> np.ndarray:
        return arrays.read_embeddings(self.path)

    @property
    def spec(self) -> meta.Spec:
        return meta.Spec(_title(self.path), names_of(self.catalog))

    def where(self, index: int) -> str:
        return f"{self.path}, row {index}"

    def list_examples(self) -> Catalog:
        labels = arrays.read_labels(self.files[1])
        if len(labels) != len(self._values):
            raise DataError(
                f"{self.path} holds {len(self._values)} embeddings, but {self.files[1]} holds {len(labels)} labels. "
                "Give one label for each, with no header."
            )
        return {
            "origin": np.zeros(len(labels), int),
            **label_columns(labels, lambda row: f"{self.files[1]}, row {row}"),
        }

    def decode(self, index: int) -> Example:
        with located(self.where(index)), np.errstate(over="ignore"):
            return _finite(self._values[index].astype(np.float32))


LabelledSource = _Records | ImageFolderSource | ArraySource


def image_source(path: str, size: tuple[int, int], method: Method) -> LabelledSource:
    if _spec_file(path) or os.path.isfile(path):
        return ImageRecordSource(path, size, method)
    root, files = find_files(path, lambda name: is_image(name) or is_record_file(name), "images or record files")
    if images := list(filter(is_image, files)):
        return ImageFolderSource(path, root, images, size, method)
    return ImageRecordSource(path, size, method)


def embedding_source(path: str, labels_path: str | None) -> LabelledSource:
    is_array = with_suffix(".npy", ".npz")
    if os.path.isfile(path) and is_array(path):
        return ArraySource(path, labels_path)
    if os.path.isdir(path) and not _spec_file(path) and (found := list_files(path, is_array)[1]):
        raise DataError(f"{path} is a folder. Name the file that holds the embeddings, such as {found[0]}.")
    return EmbeddingRecordSource(path)
