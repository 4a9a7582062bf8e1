"""The networks of Fast-SRGAN's TensorFlow version. Their batch norm spans all replicas, so those change nothing."""

import os
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from datamods.errors import ConfigError, suggest
from datamods.models.backbones import pretrained
from datamods.models.blocks import enlarged, rescale
from datamods.tasks import Spec

_EXPANSION = 6
_CAFFE_MEAN = [103.939, 116.779, 123.68]  # Blue, green and red: all that VGG19 wants taken from its input.


def _norm(x: Any, momentum: float = 0.99) -> Any:
    return layers.BatchNormalization(
        momentum=momentum, synchronized=tf.distribute.get_strategy().num_replicas_in_sync > 1
    )(x)


def _inverted_residual(x: Any, expansion: int) -> Any:
    """MobileNetV2's block."""
    inner = layers.ReLU()(_norm(layers.Conv2D(expansion * x.shape[-1], 1)(x), 0.999)) if expansion > 1 else x
    inner = layers.ReLU()(_norm(layers.DepthwiseConv2D(3, padding="same")(inner), 0.999))
    return layers.Add()([x, _norm(layers.Conv2D(x.shape[-1], 1)(inner), 0.999)])


def generator(spec: Spec, width: int = 32, blocks: int = 6) -> keras.Model:
    low = keras.Input(spec.input_shape)
    x = first = layers.PReLU(shared_axes=[1, 2])(_norm(layers.Conv2D(width, 3, padding="same")(low)))
    for block in range(blocks):
        x = _inverted_residual(x, _EXPANSION if block else 1)
    x = layers.Add(name="embedding")([first, _norm(layers.Conv2D(width, 3, padding="same")(x))])
    for factor in [3] if spec.scale == 3 else [2] * (spec.scale.bit_length() - 1):
        x = layers.PReLU(shared_axes=[1, 2])(layers.Conv2D(width, 3, padding="same")(enlarged(x, factor)))
    sharp = layers.Conv2D(3, 3, padding="same", activation="tanh", dtype="float32")(x)
    return keras.Model(low, rescale(sharp, (-1, 1), spec.output_range, dtype="float32"), name="generator")


def discriminator(spec: Spec, width: int = 32) -> keras.Model:
    """Gives a logit for each patch of 16 pixels."""
    x = rescale(sharp := keras.Input(spec.input_shape), spec.input_range)
    for number in range(8):
        x = layers.Conv2D(width * (1 + number // 4), 3, 1 + number % 2, "same")(x)
        x = layers.LeakyReLU(0.2)(_norm(x, 0.8) if number else x)
    return keras.Model(sharp, layers.Conv2D(1, 1)(x), name="discriminator")


def _vgg19(weights: str) -> keras.Model:
    try:
        return keras.applications.VGG19(include_top=False, weights=weights)
    except Exception as error:  # Keras raises the base class where a download fails.
        raise ConfigError(
            f"VGG19's weights cannot be loaded ({error}). Set model.task.features.network to a .h5 file of them or to "
            "a KerasHub preset, such as hf://timm/resnet18.a1_in1k. model.task.features=null does without."
        ) from None


def features(spec: Spec, network: str = "vgg19", layer: str | None = None, divisor: float = 12.75) -> keras.Model:
    """Gives a layer's output over `divisor`: by default the last convolution of VGG19, or a backbone's last layer."""
    sharp = keras.Input(spec.input_shape)
    if network == "vgg19" or network.endswith(".h5"):
        inner = _vgg19("imagenet" if network == "vgg19" else os.path.expanduser(network))
        x = layers.Rescaling(1, [-mean for mean in _CAFFE_MEAN])(rescale(sharp, spec.input_range, (0, 255))[..., ::-1])
        layer = layer or "block5_conv4"
    else:
        inner, x = pretrained(network, sharp, spec, "model.task.features.network")
    if layer:
        if layer not in (names := [one.name for one in inner.layers]):
            raise ConfigError(f"model.task.features.layer={layer} is not in {network}. {suggest(layer, names)}")
        inner = keras.Model(inner.inputs[0], inner.get_layer(layer).output)
    model = keras.Model(sharp, layers.Rescaling(1 / divisor)(inner(x)), name="features")
    model.trainable = False
    return model
