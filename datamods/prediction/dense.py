"""Enlarged pictures, and masks."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from datamods import pictures
from datamods.modules.sr.tiles import tiles_of
from datamods.pipeline.feed import Batch
from datamods.pipeline.inputs import INPUTS
from datamods.pipeline.module import DataModule
from datamods.prediction.base import Predictor, png_names, write_pngs
from datamods.tasks import Segmentation
from datamods.tasks.sr import levels


class Enlarged(Predictor):
    """Gives uint8 [scale·H, scale·W, 3], made in the tiles that evaluation would use."""

    stacks = False

    def answer(self, batch: Batch) -> tf.Tensor:
        return tf.cast(levels(super().answer(batch), self.task.module.high_range), tf.uint8)

    def _run(self, batch: Batch) -> np.ndarray:
        module, low = self.task.module, batch["low"]
        size = np.multiply(low.shape[1:3], module.scale)
        out = np.empty((1, *size, 3), np.uint8)
        for core, tile in tiles_of(size, module.scale, module.tile_above, module.tile_margin):
            top, left, bottom, right = tile // module.scale
            made = super()._run(batch | {"low": low[:, top:bottom, left:right]})
            top, left, bottom, right = core - np.tile(tile[:2], 2)
            out[:, core[0] : core[2], core[1] : core[3]] = made[:, top:bottom, left:right]
        return out

    def write(self, module: DataModule, answers: Iterable[np.ndarray], folder: Path, draw: bool) -> None:
        write_pngs(folder, png_names(module.split(INPUTS)), answers, pictures.encode)


def _mask_file(slots: np.ndarray) -> bytes:
    """A palette keeps the numbers, and shows them. A video's frames stand one above the other."""
    image, file = Image.fromarray(slots.reshape(-1, slots.shape[-1]).astype(np.uint8)), io.BytesIO()
    image.putpalette(pictures.coloured(np.arange(256)).tobytes())
    image.save(file, "PNG")
    return file.getvalue()


class Masks(Predictor):
    """Gives the slot of each pixel, int32 [(T,) H, W]."""

    task: Segmentation

    def answer(self, batch: Batch) -> tf.Tensor:
        logits = self.task.logits(self.task.predict(self.model, batch, training=False))
        return tf.argmax(logits, axis=-1, output_type=tf.int32)

    def write(self, module: DataModule, answers: Iterable[np.ndarray], folder: Path, draw: bool) -> None:
        write_pngs(folder, png_names(module.split(INPUTS)), answers, _mask_file)
