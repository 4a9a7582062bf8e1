"""Few-shot embeddings."""

import math
from pathlib import Path

import numpy as np

from datamods import pictures
from datamods.augment import Canvas, Field, Frame, Mixup, Noise
from datamods.demo.pictures import write_vectors
from datamods.formats.files import absolute
from datamods.modules.episodic import Episodic
from datamods.pipeline.module import Ops
from datamods.settings import Location
from datamods.sources.few_shot import LabelledSource, embedding_source


class Embeddings(Episodic):
    """Gives float32 `embedding`, of any one shape, in episodes or plain batches."""

    field = "embedding"

    labels_path: Location | None = None
    """labels for a .npy path: .npy, or text with one to a line; null looks for NAME_labels or labels beside it"""
    augment: Ops = {"noise": Noise(p=0, std=0.1), "mixup": Mixup(p=0)}

    def source(self, path: str) -> LabelledSource:
        given = self.labels_path and isinstance(self.path, str) and path == self.location
        return embedding_source(path, absolute(self.labels_path) if given and self.labels_path else None)

    def write_demo(self, path: Path) -> None:
        write_vectors(path)

    def canvas(self, training: bool) -> Canvas:
        fields = {"embedding": Field("vector"), "label": Field("label")}
        classes = None if self.episode else self.num_classes
        return Canvas(fields=fields, frame=Frame(size=None), input="embedding", classes=classes)

    def needs_finishing(self, training: bool) -> bool:
        return bool(self.episode and self.episode.varies) or (training and bool(self.ops()))

    def draw_one(self, value: np.ndarray) -> np.ndarray:
        """The first 1,024 values as a square: red above zero and blue below."""
        values = value.ravel()[:1024] / max(np.abs(value).max(), 1e-30)
        side = math.isqrt(len(values) - 1) + 1
        square = np.pad(values, (0, side**2 - len(values))).reshape(side, side)
        return pictures.to_pixels(1 - np.dstack([(-square).clip(0), abs(square), square.clip(0)]), (0, 1))
