"""Classification of images, embeddings or clips."""

import functools
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from datamods import pictures
from datamods.errors import ConfigError
from datamods.modules.clips.sampling import knows_videos
from datamods.modules.few_shot.episodic import Episodic
from datamods.pipeline.feed import Batch
from datamods.pipeline.module import DataModule
from datamods.tasks.base import Rows, Spec, Task
from datamods.tasks.embedding import project

_CLASSES_SHOWN = 101


def ranks(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns how many classes come before the true one; ties go to the lower id, as with argmax, and NaN loses."""
    true, ids = tf.gather(scores, labels, batch_dims=1)[:, None], tf.range(scores.shape[-1], dtype=labels.dtype)
    behind = (scores < true) | (tf.equal(scores, true) & (ids >= labels[:, None]))
    return tf.reduce_sum(tf.cast(~behind, tf.int32), axis=1)


def checked_smoothing(share: float) -> float:
    if not isinstance(share, int | float) or not 0 <= share < 1:
        raise ConfigError(f"model.task.label_smoothing={share} should be from 0 to under 1, such as 0.1.")
    return share


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Draws a row for each true class, shaded by where its examples went."""
    count = min(len(names), _CLASSES_SHOWN)
    table, shown = np.zeros((count, count)), (truth < count) & (predicted < count)
    np.add.at(table, (truth[shown], predicted[shown]), 1)
    shares = table / np.bincount(truth, minlength=count)[:count, None].clip(1)
    cell = max(18, 240 // count)
    grid = pictures.to_pixels(0.96 - shares[..., None] * [0.9, 0.7, 0.35], (0, 1)).repeat(cell, 0).repeat(cell, 1)
    labels = [[pictures.text(name, 130)] for name in names[:count]]
    down, across = (pictures.sheet(order, gap=cell - 18) for order in (labels, labels[::-1]))
    return pictures.sheet([[down, grid], [pictures.text("true / predicted", 130), np.rot90(across, -1)]])


class Classification(Task):
    """An input to logits [classes], trained on cross-entropy. Clips of one video are also scored together."""

    objective = "accuracy"

    def __init__(self, module: DataModule, label_smoothing: float = 0.0) -> None:
        super().__init__(module)
        self.label_smoothing = checked_smoothing(label_smoothing)
        if module.episodic or not module.num_classes:
            raise ConfigError(
                "This model needs plain batches with class labels. For few-shot data, set data.episode=null. "
                "A source of your own gives them by its `example_labels`."
            )

    @functools.cached_property
    def spec(self) -> Spec:
        inputs, _ = self.module.pair(self.module.eval_dataset(next(iter(self.module.splits))).element_spec)
        shape = getattr(self.module, "input_shape", None) or tuple(inputs.shape[1:])  # Its views may differ in size.
        return Spec.of(self.module, shape, (self.module.num_classes,))

    def loss(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        labels = batch["label"]
        weights = labels if labels.dtype.is_floating else tf.one_hot(labels, outputs.shape[-1])
        share = self.label_smoothing
        return tf.nn.softmax_cross_entropy_with_logits(weights * (1 - share) + share / outputs.shape[-1], outputs)

    def score(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = {
            "label": batch["label"],
            "predicted": tf.argmax(outputs, axis=-1),
            "rank": ranks(outputs, batch["label"]),
        }
        return rows | ({"chances": tf.nn.softmax(outputs)} if "clip_number" in batch else {})

    def summarise(self, split: str, rows: Rows) -> dict[str, float]:
        scores = {"loss": rows["loss"], "accuracy": rows["rank"] < 1, "top5_accuracy": rows["rank"] < 5}
        if "chances" in rows and knows_videos(self.module.split(split)):
            _, starts = np.unique(rows["index"], return_index=True)
            rank = ranks(
                tf.constant(np.add.reduceat(rows["chances"], starts)), tf.constant(rows["label"][starts])
            ).numpy()
            scores |= {"video_accuracy": rank < 1, "video_top5_accuracy": rank < 5}
        return super().summarise(split, scores)

    def draw(self, example: Batch, output: np.ndarray) -> np.ndarray:
        return pictures.captioned(self.module.draw(example), f"model: {self.module.class_names[output.argmax()]}")

    def figures(self, split: str, rows: Rows) -> dict[str, np.ndarray]:
        return {"confusion": confusion_matrix(rows["label"], rows["predicted"], self.module.class_names)}

    def projection(self, model: keras.Model, split: str) -> tuple[np.ndarray, Sequence[str]] | None:
        return project(self, model, split) if isinstance(self.module, Episodic) else None
