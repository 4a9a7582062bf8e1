"""Super-resolution against a discriminator, as in the TensorFlow version of Fast-SRGAN."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from datamods.errors import ConfigError
from datamods.modules.sr.module import SuperResolution
from datamods.pipeline.feed import Batch
from datamods.tasks.base import Losses, Networks, Spec
from datamods.tasks.sr import Upscaling, core_of


def _mean(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.cast(values, tf.float32), axis=list(range(1, len(values.shape))))


class Adversarial(Upscaling):
    """Both networks move at once, on the same batch. The validation loss is the pixels' squared error alone.

    Args:
        discriminator: Makes the network that gives a logit of "real" for each patch of a sharp picture.
        features: Makes the fixed network in whose output pictures are also compared; None leaves that out.
        adversarial: The weight of fooling the discriminator, beside 1 for the pixels and for the features.
        discriminator_rate: Its learning rate, over the generator's.
    """

    def __init__(
        self,
        module: SuperResolution,
        discriminator: Callable[[Spec], keras.Model],
        features: Callable[[Spec], keras.Model] | None = None,
        adversarial: float = 0.001,
        discriminator_rate: float = 5.0,
    ) -> None:
        super().__init__(module)
        if not (adversarial >= 0 and discriminator_rate > 0):
            raise ConfigError("model.task.adversarial should be 0 or more, and model.task.discriminator_rate above 0.")
        self._builders, self.adversarial, self._rate = (discriminator, features), adversarial, discriminator_rate
        self._features: keras.Model | None = None

    def networks(self) -> Networks:
        crop, bounds = self.module.crop, self.module.high_range
        sharp = Spec((crop, crop, 3), (None, None, None), input_range=bounds, input_bounds=bounds)
        discriminator, self._features = (build and build(sharp) for build in self._builders)
        return {"discriminator": discriminator}

    def optimizer(self, name: str, usual: Callable[[float], keras.Optimizer]) -> keras.Optimizer:
        return usual(self._rate)

    def loss(self, batch: Batch, outputs: tf.Tensor) -> tf.Tensor:
        return _mean(core_of((outputs - batch["high"]) ** 2, batch))

    def update(self, networks: Networks, descend: Callable[[Losses], None]) -> None:
        def losses(batch: Batch) -> dict[str, Any]:
            made = self.predict(networks["model"], batch, training=True)
            real, fake = (
                tf.cast(networks["discriminator"](one, training=True), tf.float32) for one in (batch["high"], made)
            )
            parts = {"pixel": self.loss(batch, made), "adversarial": self.adversarial * _mean(tf.nn.softplus(-fake))}
            if self._features:
                ours, theirs = (
                    tf.cast(self._features(one, training=False), tf.float32) for one in (made, batch["high"])
                )
                parts["content"] = _mean((ours - theirs) ** 2)
            judged = _mean(tf.nn.softplus(-real) + tf.nn.softplus(fake))
            return parts | {"model": sum(parts.values()), "discriminator": judged}

        descend(losses)
