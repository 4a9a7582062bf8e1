"""What the trainer needs to know of a task."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from datamods.errors import ConfigError
from datamods.pipeline.batcher import Batcher
from datamods.pipeline.feed import Batch
from datamods.pipeline.module import DataModule

Rows = dict[str, np.ndarray]  # What `score` gave for every real example of a split, in source order.


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a network must take and give, without the batch axis. None stands for any size."""

    input_shape: tuple[int | None, ...]
    output_shape: tuple[int | None, ...]
    scale: int = 1  # Super-resolution: output pixels to one input pixel.
    input_range: tuple[float, float] = (0.0, 1.0)
    output_range: tuple[float, float] = (0.0, 1.0)
    input_bounds: tuple[Any, Any] | None = None  # Black and white in each channel, where `data.mean` makes them differ.


class Task(ABC):
    """Joins a datamodule's batches to any network that fits `spec`."""

    data: ClassVar[type] = DataModule  # The datamodules that it suits.
    objective = "loss"  # The metric that picks the best checkpoint and that sweeps optimise.
    supervised = True

    def __init__(self, module: Any) -> None:
        if not isinstance(module, self.data):
            raise ConfigError(
                f"This model is for {self.data.__name__} data, not {type(module).__name__}. Change model= or data=."
            )
        self.module: Any = module

    @functools.cached_property
    @abstractmethod
    def spec(self) -> Spec: ...

    def predict(self, model: keras.Model, batch: Batch, training: bool) -> Any:
        """Runs the network. Whatever its precision, the result is float32."""
        return self.call(model, self.module.pair(batch)[0], training)

    def call(self, model: keras.Model, inputs: tf.Tensor, training: bool) -> Any:
        outputs = tf.nest.map_structure(lambda output: tf.cast(output, tf.float32), model(inputs, training=training))
        last = outputs[-1] if isinstance(outputs, list | tuple) else outputs
        if not tf.is_tensor(last) or not last.shape[1:].is_compatible_with(self.spec.output_shape):
            found = last.shape[1:] if tf.is_tensor(last) else type(last).__name__
            raise ConfigError(
                f"The model gives {found}, but this task needs {self.spec.output_shape}. Change its last layer."
            )
        return outputs

    @abstractmethod
    def loss(self, batch: Batch, outputs: Any) -> tf.Tensor:
        """Returns [B]. An example's loss must not depend on the others, or replicas would change it."""

    @abstractmethod
    def score(self, batch: Batch, outputs: Any) -> dict[str, tf.Tensor]:
        """Returns small per-example results, [B, ...]."""

    def batcher(self, split: str) -> Batcher:
        """Returns what makes the batches that a split is scored on. They may hold parts of examples."""
        return self.module.batcher

    def joined(self, split: str, rows: Rows) -> Rows:
        """Returns the results of whole examples, given those of `batcher`'s parts."""
        return rows

    def summarise(self, split: str, rows: Rows) -> dict[str, float]:
        """Returns the metrics of a split. By default, the mean of each result."""
        return {name: float(values.mean(dtype=np.float64)) for name, values in rows.items() if name != "index"}

    @abstractmethod
    def draw(self, example: Batch, output: Any) -> np.ndarray:
        """Shows one NumPy example with the network's output for it."""

    def figures(self, split: str, rows: Rows) -> dict[str, np.ndarray]:
        """Returns pictures of a whole evaluation."""
        return {}

    def export(self, split: str, rows: Rows, folder: Path) -> dict[str, float]:
        """Writes predictions into `folder` after a final evaluation, and returns any metrics that come of that."""
        return {}

    def second_pass(self, split: str) -> "Task | None":
        """Returns a task that runs the model over other inputs after a final evaluation, and then only exports."""
        return None

    def projection(self, model: keras.Model, split: str) -> tuple[np.ndarray, Sequence[str]] | None:
        """Returns vectors [N, D] and their labels for TensorBoard's projector."""
        return None
