"""A sample of a few-shot model's embeddings, for TensorBoard's projector."""

import keras
import numpy as np
import tensorflow as tf

from datamods.errors import ConfigError
from datamods.pipeline.splits import Split
from datamods.tasks.base import Task

_CLASSES_PROJECTED, _EXAMPLES_PROJECTED = 40, 25


def project(task: Task, model: keras.Model, split: str) -> tuple[np.ndarray, list[str]] | None:
    """Returns the embeddings of a few examples of a few classes, with their class names."""
    try:
        embed, part = (
            tf.function(task.embedder(model), reduce_retracing=True, autograph=False),
            task.module.data.members[split][0],
        )
    except ConfigError:
        return None
    names = part.table.source.class_set.names
    index = np.concatenate([rows[:_EXAMPLES_PROJECTED] for rows in list(part.by_label().values())[:_CLASSES_PROJECTED]])
    vectors = np.concatenate([embed(inputs) for inputs in task.module.inputs(Split(part.table, index))])
    return vectors.reshape(len(index), -1), [names[label] for label in part.table.catalog["label"][index]]
