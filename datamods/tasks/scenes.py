"""Splitting a scene into entities, with masks as supervision or without, scored by the adjusted Rand index."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from datamods import pictures
from datamods.errors import ConfigError
from datamods.modules.scenes.module import Scenes
from datamods.pipeline.feed import Batch
from datamods.tasks.base import Rows, Spec, Task


def adjusted_rand_index(table: tf.Tensor) -> tf.Tensor:
    """Returns [B] from pixel counts [B, true entities, slots]: 1 where the formula is 0/0, and NaN for no pixels."""
    table = tf.cast(table, tf.float64)

    def pairs(counts: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(counts * (counts - 1), axis=list(range(1, counts.shape.rank)))

    total = tf.reduce_sum(table, axis=[1, 2])
    rows, columns = pairs(tf.reduce_sum(table, axis=2)), pairs(tf.reduce_sum(table, axis=1))
    everything = total * (total - 1)
    expected = tf.math.divide_no_nan(rows * columns, everything)
    trivial = tf.equal(rows, columns) & (tf.equal(rows, 0) | tf.equal(rows, everything))
    index = tf.where(trivial, tf.ones_like(total), (pairs(table) - expected) / ((rows + columns) / 2 - expected))
    return tf.where(total > 0, index, tf.constant(np.nan, tf.float64))


class Segmentation(Task):
    """Image [H, W, C] to logits [H, W, slots], trained on the masks. A video's frames go through one by one."""

    data = Scenes
    objective = "foreground_ari"

    @functools.cached_property
    def spec(self) -> Spec:
        shape = self.module.image_shape[-3:]
        return Spec.of(self.module, shape, (*shape[:2], None), output_range=self.module.input_range)

    def predict(self, model: keras.Model, batch: Batch, training: bool) -> Any:
        images = batch["image"]
        outputs = self.call(model, tf.reshape(images, [-1, *images.shape[-3:]]), training)
        shape = [images.shape[0] or -1, *images.shape[1:-1]]
        return tf.nest.map_structure(lambda output: tf.reshape(output, [*shape, output.shape[-1]]), outputs)

    def logits(self, outputs: Any) -> Any:
        return outputs

    def loss(self, batch: Batch, outputs: Any) -> tf.Tensor:
        """Each pixel should draw the slot that its entity votes for, and two entities should vote differently.

        That needs no matching of slots to entities, whose order in the files means nothing.
        """
        masks = tf.cast(tf.experimental.numpy.moveaxis(batch["mask"], -4, 1), tf.float32)
        masks = tf.reshape(masks, [*masks.shape[:2], -1])
        areas = tf.reduce_sum(masks, axis=-1, keepdims=True)
        logs = tf.nn.log_softmax(tf.reshape(outputs, [masks.shape[0], -1, outputs.shape[-1]]))
        votes, mean_logs = (masks @ values / tf.maximum(areas, 1.0) for values in (tf.exp(logs), logs))
        present = tf.minimum(areas[..., 0] / 8, 1.0)
        clashes = -tf.math.log(1.001 - tf.matmul(votes, votes, transpose_b=True)) * (1 - tf.eye(masks.shape[1]))
        costs = tf.reduce_sum(clashes * present[:, None], axis=-1) - 0.5 * tf.reduce_sum(votes * mean_logs, axis=-1)
        return tf.reduce_sum(costs * present, axis=1) / tf.maximum(tf.reduce_sum(present, axis=1), 1.0)

    def score(self, batch: Batch, outputs: Any) -> dict[str, tf.Tensor]:
        logits, truth = self.logits(outputs), self.module.pair(batch)[1]
        entities, slots = batch["mask"].shape[-4], logits.shape[-1]
        cells = tf.reshape(truth * slots + tf.argmax(logits, axis=-1, output_type=tf.int32), [truth.shape[0], -1])
        cells += tf.range(truth.shape[0])[:, None] * entities * slots
        counts = tf.math.unsorted_segment_sum(tf.ones_like(cells), cells, truth.shape[0] * entities * slots)
        table = tf.reshape(counts, [-1, entities, slots])
        return {
            "ari": adjusted_rand_index(table),
            "foreground_ari": adjusted_rand_index(table[:, self.module.layout.background :]),
        }

    def summarise(self, split: str, rows: Rows) -> dict[str, float]:
        """Scenes with no foreground are counted, and left out of `foreground_ari`."""
        scores = rows["foreground_ari"][~np.isnan(rows["foreground_ari"])]
        metrics = super().summarise(split, {name: rows[name] for name in ("loss", "ari")})
        metrics |= {"foreground_ari": float(scores.mean())} if len(scores) else {}
        return metrics | {"scenes_without_foreground": len(rows["ari"]) - len(scores)}

    def draw(self, example: Batch, output: Any) -> np.ndarray:
        slots = pictures.enlarged(pictures.coloured(self.logits(output).argmax(axis=-1)))
        return pictures.named(pictures.Panels.of(self.module.draw(example)).parts | {"prediction": slots})


class Decomposition(Segmentation):
    """Image to (reconstruction [H, W, C], logits [H, W, slots]). Masks are used for scoring only."""

    supervised = False
    objective = "loss"  # Choosing a checkpoint by its ARI would be supervision.

    def logits(self, outputs: Any) -> Any:
        return outputs[1]

    def loss(self, batch: Batch, outputs: Any) -> tf.Tensor:
        if not isinstance(outputs, list | tuple) or outputs[0].shape != batch["image"].shape:
            raise ConfigError("The model should give a reconstruction of the image, and then the slots' logits.")
        return tf.reduce_mean(tf.reshape(outputs[0] - batch["image"], [outputs[0].shape[0], -1]) ** 2, axis=1)

    def draw(self, example: Batch, output: Any) -> np.ndarray:
        reconstruction = pictures.enlarged(pictures.to_pixels(output[0], self.module.input_bounds))
        return pictures.named(
            pictures.Panels.of(super().draw(example, output)).parts | {"reconstruction": reconstruction}
        )
