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
from datamods.tasks.confusion import confusion_figures
from datamods.tasks.embedding import project


def ranks(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns how many classes come before the true one; ties go to the lower id, as with argmax, and NaN loses."""
    true, ids = tf.gather(scores, labels, batch_dims=1)[:, None], tf.range(scores.shape[-1], dtype=labels.dtype)
    behind = (scores < true) | (tf.equal(scores, true) & (ids >= labels[:, None]))
    return tf.reduce_sum(tf.cast(~behind, tf.int32), axis=1)


def checked_smoothing(share: float) -> float:
    if not isinstance(share, int | float) or not 0 <= share < 1:
        raise ConfigError(f"model.task.label_smoothing={share} should be from 0 to under 1, such as 0.1.")
    return share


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

    def targets(self, batch: Batch) -> tf.Tensor:
        """Returns [B, classes]: each example's weights, after any mixing and smoothing."""
        labels, classes, share = batch["label"], self.module.num_classes, self.label_smoothing
        return (labels if labels.dtype.is_floating else tf.one_hot(labels, classes)) * (1 - share) + share / classes

    def loss(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax_cross_entropy_with_logits(self.targets(batch), outputs)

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
        chance = 1 / np.exp(output - output.max()).sum()
        notes = [
            f"truth: {self.module.caption(example)}",
            f"prediction: {self.module.class_names[output.argmax()]}, {chance:.0%}",
        ]
        return pictures.named(pictures.Panels.of(self.module.draw(example)).parts, notes)

    def figures(self, split: str, rows: Rows) -> dict[str, np.ndarray]:
        return confusion_figures(rows["label"], rows["predicted"], self.module.class_names)

    def projection(self, model: keras.Model, split: str) -> tuple[np.ndarray, Sequence[str]] | None:
        return project(self, model, split) if isinstance(self.module, Episodic) else None
