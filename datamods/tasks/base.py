"""What the trainer needs to know of a task."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from datamods.errors import ConfigError
from datamods.pipeline.batcher import Batcher
from datamods.pipeline.feed import Batch
from datamods.pipeline.module import DataModule

Shape = tuple[int | None, ...]
Networks = dict[str, keras.Model]  # By name. That of the `model` config is "model".
Losses = Callable[[Batch], dict[str, tf.Tensor]]
Rows = dict[str, np.ndarray]  # What `score` gave for every real example of a split, in source order.


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a network must take and give, without the batch axis. None stands for any size."""

    input_shape: Shape
    output_shape: Shape
    scale: int = 1  # Super-resolution: output pixels to one input pixel.
    input_range: tuple[float, float] = (0.0, 1.0)
    output_range: tuple[float, float] = (0.0, 1.0)
    input_bounds: tuple[Any, Any] | None = None  # Black and white in each channel, if they are the same at every pixel.
    bgr: bool = False
    standardised: bool = False  # Whether pictures in 0 to 1 have been given a `data.std`.

    @classmethod
    def of(cls, module: DataModule, input_shape: Shape, output_shape: Shape, **more: Any) -> Self:
        """Takes the units of the input from a datamodule."""
        canvas, (black, white) = module.canvas(training=False), module.input_bounds
        if (field := canvas.fields.get(canvas.input)) and field.kind == "image":
            bounds = (black.tolist(), white.tolist()) if black.ndim < 2 else None
            standardised = field.std is not None and tuple(field.value_range) == (0, 1)
            more |= {"input_bounds": bounds, "bgr": field.bgr, "standardised": standardised}
        return cls(input_shape, output_shape, input_range=module.input_range, **more)

    def to_json(self) -> dict[str, Any]:
        """JSON has no infinity, which bounds the range of embeddings."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(Spec)}
        values |= {name: tf.TensorShape(values[name]).as_list() for name in ("input_shape", "output_shape")}
        return values | {"input_range": [repr(float(end)) for end in self.input_range]}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        values = values | {"input_range": list(map(float, values["input_range"]))}
        return cls(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})  # type: ignore[arg-type]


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

    def networks(self) -> Networks:
        """Builds any other networks to train, once. Each gets an optimizer, and a place in checkpoints."""
        return {}

    def optimizer(self, name: str, usual: Callable[[float], keras.Optimizer]) -> keras.Optimizer:
        """Returns the optimizer of one of those. `usual` makes the run's own, with its rate times a factor."""
        return usual(1)

    def update(self, networks: Networks, descend: Callable[[Losses], None]) -> None:
        """Makes one training step, by one call of `descend` or by several in turn.

        `descend` takes a function from the step's batch to named losses, each [B]. Every network that has a loss of
        its name moves down that loss. Losses of other names are only logged.
        """
        descend(lambda batch: {"model": self.loss(batch, self.predict(networks["model"], batch, training=True))})

    def embedder(self, model: keras.Model) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns the way from inputs to the layer named `embedding`. A map of features is averaged over its places."""
        if "embedding" not in [layer.name for layer in model.layers]:
            raise ConfigError("The model has no layer named 'embedding'. Name the layer whose output you want.")
        inner = keras.Model(model.inputs[0], model.get_layer("embedding").output)
        frame, dense = self.spec.input_shape, len(self.spec.output_shape) > 1

        def embed(inputs: tf.Tensor) -> tf.Tensor:
            rows = tf.reshape(inputs, [-1, *frame]) if len(inputs.shape) > len(frame) + 1 else inputs
            features = tf.cast(inner(rows, training=False), tf.float32)
            if not dense:
                return features
            return tf.reduce_mean(tf.reshape(features, [tf.shape(inputs)[0], -1, features.shape[-1]]), axis=1)

        return embed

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

    def shown(self, batch: Batch) -> Batch:
        """Returns the part of one validation example, as a batch, that is to be drawn."""
        return batch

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
