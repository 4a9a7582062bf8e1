"""Few-shot embeddings."""

import math
from pathlib import Path
from typing import Annotated

import numpy as np

from datamods import pictures
from datamods.augment import Canvas, Field, Frame, Mixup, Noise
from datamods.errors import ConfigError, DataError
from datamods.labelled.writing import write_embeddings
from datamods.modules.few_shot.demo import write_vectors
from datamods.modules.few_shot.episodic import Episodic
from datamods.modules.few_shot.sources import EmbeddingInputSource, EmbeddingItemSource, embedding_source
from datamods.pipeline.converting import Converted
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.inputs import Inputs, InputSource
from datamods.pipeline.module import Demo, Ops
from datamods.pipeline.source import Source
from datamods.settings import OF_THE_FILES, Location


class Embeddings(Episodic):
    """Gives float32 `embedding`, of any one shape, in episodes or plain batches."""

    field = "embedding"
    mixes_precision = False  # Embeddings often share an offset that is far larger than their differences.

    labels_path: Annotated[Location | None, OF_THE_FILES] = None
    """labels for a .npy path: .npy, text or a CSV, or a glob with one to a shard; null looks beside each array"""
    val_labels_path: Location | None = None
    """the same for val_path"""
    test_labels_path: Location | None = None
    """the same for test_path"""
    augment: Ops = {"noise": Noise(p=0, std=0.1), "mixup": Mixup(p=0)}

    def model_post_init(self, _: object) -> None:
        for start in ("", "val_", "test_"):
            if getattr(self, f"{start}labels_path") and not isinstance(getattr(self, f"{start}path"), str):
                raise ConfigError(f"data.{start}labels_path needs one data.{start}path: the arrays that it labels.")

    def source(self, path: str) -> Source:
        split = next((name for name, given in self.data.evaluation_paths.items() if given == path), None)
        setting = f"{split}_labels_path" if split and path not in self.data.paths else "labels_path"
        labels = getattr(self, setting, None)  # An extra set has its labels in it or beside it.
        return embedding_source(path, labels and self.data.local(labels), setting, self.data.hints(path))

    def source_of_items(self, name: str, items: FromIndexable) -> Source:
        return EmbeddingItemSource(name, items)

    def source_of_inputs(self, inputs: Inputs) -> InputSource:
        return EmbeddingInputSource(inputs, dict)

    def demo_data(self) -> Demo:
        return "embeddings", write_vectors

    def canvas(self, training: bool) -> Canvas:
        tables = (table for table in self.data.tables if len(table.index))
        firsts = {table.source.path: table.read(table.index[:1])[self.field].shape[1:] for table in tables}
        if len(set(firsts.values())) > 1:
            raise DataError(f"The data sets differ in shape: {firsts}. Use embeddings from one model.")
        fields = {"embedding": Field("vector"), "label": Field("label")}
        classes = None if self.episode else self.num_classes
        return Canvas(fields=fields, frame=Frame(size=None), input="embedding", classes=classes)

    def show(self, value: np.ndarray) -> np.ndarray:
        """The first 1,024 values as a square: red above zero and blue below."""
        values = value.ravel()[:1024] / max(np.abs(value).max(), 1e-30)
        side = math.isqrt(len(values) - 1) + 1
        square = np.pad(values, (0, side**2 - len(values))).reshape(side, side)
        return pictures.to_pixels(1 - np.dstack([(-square).clip(0), abs(square), square.clip(0)]), (0, 1))

    def convert(self, folder: Path, shards: int) -> Converted:
        return write_embeddings(self, folder, lambda split: (row for rows in self.inputs(split) for row in rows)), {}
