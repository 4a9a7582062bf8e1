"""A SavedModel that goes from uint8 pictures to what `predict` gives, and needs only TensorFlow."""

import collections
import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from datamods import pictures
from datamods.errors import ConfigError
from datamods.formats.jpeg import DEFAULT_QUALITY
from datamods.modules.clips.module import Clips
from datamods.modules.pose.module import Pose
from datamods.modules.scenes.module import Scenes
from datamods.pipeline.feed import Batch
from datamods.pipeline.inputs import INPUTS, Inputs, on_inputs
from datamods.prediction.base import Predictor
from datamods.prediction.framing import framed, in_boxes

_MOST_LEVELS = 0.5  # By which the two ways to the model's input may differ on average. Rounding makes a tenth of that.


class Served:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.module = predictor, predictor.task.module
        self.field = self.module.canvas(training=False).fields.get(predictor.field)
        self.takes = tf.TensorSpec([None, *predictor.task.spec.input_shape], tf.float32, "inputs")
        if self.field and self.field.kind == "image":
            any_size = [None] * (3 if isinstance(self.module, Clips) else 2) + [3]
            shape = self.module.layout.image if isinstance(self.module, Scenes) else any_size
            self.takes = tf.TensorSpec([None, *shape], tf.uint8, "inputs")

    def _normalised(self, batch: Batch) -> Batch:
        """Fields that are not there are targets, which the model does not need."""
        batch = collections.defaultdict(lambda: None, batch)
        if self.takes.dtype == tf.uint8:
            pixels, (black, white) = (
                tf.cast(batch[self.predictor.field], tf.float32),
                map(np.float32, self.field.bounds),
            )
            batch[self.predictor.field] = (pixels[..., ::-1] if self.field.bgr else pixels) * (
                (white - black) / 255
            ) + black
        return batch

    def _batch(self, inputs: tf.Tensor) -> Batch:
        return self._normalised(framed(self.module, inputs))

    def serve(self, inputs: tf.Tensor) -> tf.Tensor:
        answers = self.predictor.answer(self._batch(inputs))
        if not isinstance(self.module, Clips):
            return answers
        return tf.reduce_mean(tf.reshape(answers, [tf.shape(inputs)[0], -1, *answers.shape[1:]]), axis=1)

    def serve_boxes(self, picture: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
        pixels, kinds = picture[None], {"image": tf.float32, "to_source": tf.float32}
        rows = tf.map_fn(lambda box: in_boxes(self.module, pixels, box), boxes, fn_output_signature=kinds)
        return self.predictor.answer(self._normalised({name: values[:, 0] for name, values in rows.items()}))

    def check(self) -> None:
        """Refuses a datamodule, such as a subclass, whose evaluation input is not what the served model would make."""
        shape = [side or other for side, other in zip(self.takes.shape[:0:-1], (3, 211, 157, 23) * 2)][::-1]
        sample = np.random.default_rng(0).random(shape, np.float32)
        if self.takes.dtype == tf.uint8:
            frame = pictures.backdrop(np.random.default_rng(0), shape[-2], shape[-3])
            sample = (np.asarray(frame)[..., : shape[-1]] * 0.75 + sample * 63).astype(np.uint8)
        served = self._batch(tf.constant(sample[None]))[self.predictor.field].numpy()
        exact = self.module.replace(store="raw", store_quality=DEFAULT_QUALITY)
        module = on_inputs(exact, Inputs([sample]), self.module.class_names or ())
        batches = self.predictor.batcher(module).evaluation(INPUTS)
        ours = np.concatenate([batch[self.predictor.field][batch["valid"]] for batch in batches])
        level = np.subtract(*self.field.bounds[::-1]).mean() / 255 if self.takes.dtype == tf.uint8 else 1e-6
        if ours.shape != served.shape or np.abs(ours - served).mean() > _MOST_LEVELS * level:
            raise ConfigError(
                f"{type(module).__name__} prepares its inputs in a way of its own, which a SavedModel cannot hold. "
                "Export `datamods.load_run(RUN).model` with Keras instead."
            )


def save_model(predictor: Predictor, folder: Path) -> None:
    (served := Served(predictor)).check()
    root: Any = tf.Module()
    root.weights = [variable.value for variable in predictor.model.variables]
    root.serve = root.__call__ = tf.function(served.serve, input_signature=[served.takes], autograph=False)
    signatures = {"serving_default": root.serve}
    if isinstance(served.module, Pose):
        takes = [tf.TensorSpec([None, None, 3], tf.uint8, "picture"), tf.TensorSpec([None, 4], tf.float32, "boxes")]
        root.serve_boxes = signatures["boxes"] = tf.function(served.serve_boxes, input_signature=takes, autograph=False)
    tf.saved_model.save(root, str(folder), signatures)
    named = {"class_names": predictor.class_names}
    named |= {"joint_names": served.module.layout.names} if isinstance(served.module, Pose) else {}
    for file, names in ((file, names) for file, names in named.items() if names):
        (folder / f"{file}.json").write_text(json.dumps(list(names), indent=1) + "\n")
