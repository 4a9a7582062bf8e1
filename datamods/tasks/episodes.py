"""Few-shot classification by the nearest prototype."""

import functools
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from datamods.errors import ConfigError
from datamods.modules.few_shot.episodic import Episodic
from datamods.pipeline.feed import Batch
from datamods.pipeline.labelling import titles
from datamods.tasks.base import Rows, Spec, Task
from datamods.tasks.classification import Classification, checked_smoothing
from datamods.tasks.embedding import project

_ABSENT = -1e30  # The logit of a class that only pads an episode.


def nearness(queries: tf.Tensor, support: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
    """Returns [E, queries, classes]: minus the squared distances to the class means, less what is the same for all.

    `members` [E, classes, support] marks each class's examples. Products of vectors that share a large offset would
    lose their differences to rounding, so all are first centred.
    """
    shots = tf.reduce_sum(members, axis=-1)[:, None]
    real = tf.reduce_sum(members, axis=1)[..., None]
    centre = tf.reduce_sum(support * real, axis=1, keepdims=True) / tf.maximum(tf.reduce_sum(real, 1, keepdims=True), 1)
    centre = tf.stop_gradient(centre)
    prototypes = members @ (support - centre) / tf.maximum(tf.transpose(shots, [0, 2, 1]), 1.0)
    logits = (
        2 * tf.matmul(queries - centre, prototypes, transpose_b=True) - tf.reduce_sum(prototypes**2, axis=-1)[:, None]
    )
    return tf.where(shots > 0, logits, _ABSENT)


def _query_mean(values: tf.Tensor, batch: Batch) -> tf.Tensor:
    valid = tf.cast(batch["query_valid"], tf.float32)
    return tf.reduce_sum(values * valid, axis=1) / tf.maximum(tf.reduce_sum(valid, axis=1), 1.0)


class Prototypes(Task):
    """An image or embedding to a vector [D]. A query's logits are minus its squared distances to the class means."""

    data = Episodic
    objective = "accuracy"

    def __init__(self, module: Episodic, label_smoothing: float = 0.0) -> None:
        super().__init__(module)
        self.label_smoothing = checked_smoothing(label_smoothing)

    @functools.cached_property
    def spec(self) -> Spec:
        if not self.module.episode:
            raise ConfigError("This model needs episodes. Leave data.episode set.")
        split = next(iter(self.module.splits.values()))
        shape = split.table.read(split.index[:1])[self.module.field].shape[1:]
        return Spec.of(self.module, shape, (None,))

    def predict(self, model: keras.Model, batch: Batch, training: bool) -> tf.Tensor:
        inputs = tf.concat([batch[f"{half}_{self.module.field}"] for half in ("support", "query")], axis=1)
        vectors = tf.reshape(
            self.call(model, tf.reshape(inputs, [-1, *inputs.shape[2:]]), training), [*inputs.shape[:2], -1]
        )
        support, queries = tf.split(vectors, [batch["support_label"].shape[1], -1], axis=1)
        return nearness(queries, support, tf.one_hot(batch["support_label"], self.module.episode.most_ways, axis=1))

    def embedder(self, model: keras.Model) -> Callable[[tf.Tensor], tf.Tensor]:
        return lambda inputs: tf.cast(model(inputs, training=False), tf.float32)

    def loss(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(batch["query_label"], 0), outputs)
        if share := self.label_smoothing:
            ways = tf.cast(outputs > _ABSENT, tf.float32)
            surprise = -tf.reduce_sum(tf.nn.log_softmax(outputs) * ways, axis=-1)
            losses = (1 - share) * losses + share * surprise / tf.maximum(tf.reduce_sum(ways, axis=-1), 1.0)
        return _query_mean(losses, batch)

    def score(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        right = tf.cast(tf.equal(tf.argmax(outputs, axis=-1), batch["query_label"]), tf.float32)
        return {"accuracy": _query_mean(right, batch), "dataset": batch["dataset"]}

    def summarise(self, split: str, rows: Rows) -> dict[str, float]:
        """Gives the mean over episodes with the half-width of its 95% interval, overall and for each data set."""
        names, metrics = (
            titles([part.table for part in self.module.data.parts(split)]),
            super().summarise(split, {"loss": rows["loss"]}),
        )
        groups = {f"{name}/": rows["dataset"] == number for number, name in enumerate(names) if len(names) > 1}
        for prefix, chosen in {"": slice(None), **groups}.items():
            scores = rows["accuracy"][chosen].astype(np.float64)
            metrics[f"{prefix}accuracy"] = float(scores.mean())
            metrics[f"{prefix}accuracy_ci95"] = float(1.96 * scores.std() / np.sqrt(len(scores)))
        return metrics

    def draw(self, example: Batch, output: np.ndarray) -> np.ndarray:
        return self.module.draw(example | {"right": output.argmax(axis=-1) == example["query_label"]})

    def projection(self, model: keras.Model, split: str) -> tuple[np.ndarray, Sequence[str]] | None:
        return project(self, model, split)


def few_shot(module: Episodic, label_smoothing: float = 0.0) -> Task:
    """Prototypes for episodes, and classification for plain batches."""
    return (Prototypes if module.episodic else Classification)(module, label_smoothing)
