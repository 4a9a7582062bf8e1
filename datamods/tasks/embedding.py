"""The embeddings that a trained few-shot model gives."""

from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from datamods.errors import ConfigError
from datamods.modules.few_shot.episodic import Episodic
from datamods.pipeline.splits import Split

_CLASSES_PROJECTED, _EXAMPLES_PROJECTED = 40, 25


def embedder(module: Episodic, model: keras.Model) -> Callable[[Split], Iterator[np.ndarray]]:
    """Returns a function that yields the embedding of each example of a split.

    A model trained on episodes gives embeddings; a classifier's are those of its layer named `embedding`.
    """
    if not module.episodic:
        if "embedding" not in [layer.name for layer in model.layers]:
            raise ConfigError("The classifier has no layer named 'embedding'. Name the layer whose output you want.")
        model = keras.Model(model.inputs[0], model.get_layer("embedding").output)
    run = tf.function(
        lambda inputs: tf.cast(model(inputs, training=False), tf.float32), reduce_retracing=True, autograph=False
    )
    return lambda split: (row for inputs in module.inputs(split) for row in run(inputs).numpy())


def project(module: Episodic, model: keras.Model, split: str) -> tuple[np.ndarray, list[str]] | None:
    """Returns the embeddings of a few examples of a few classes, with their class names."""
    try:
        embed, part = embedder(module, model), module.data.members[split][0]
    except ConfigError:
        return None
    names = part.table.source.class_set.names
    index = np.concatenate([rows[:_EXAMPLES_PROJECTED] for rows in list(part.by_label().values())[:_CLASSES_PROJECTED]])
    vectors = np.stack(list(embed(Split(part.table, index))))
    return vectors.reshape(len(index), -1), [names[label] for label in part.table.catalog["label"][index]]
