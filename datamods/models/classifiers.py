"""Networks that give one vector for each example: class logits, or an embedding if the task names no classes."""

from typing import Any

import keras
from keras import layers

from datamods.errors import ConfigError
from datamods.models.backbones import pooled_features
from datamods.models.blocks import conv
from datamods.tasks import Spec

_WIDEST_SQUARE = 2048


def _head(inputs: Any, embedding: Any, spec: Spec, name: str, start: str = "glorot_uniform") -> keras.Model:
    """A head that starts at zero sends no noise into a pretrained network."""
    if classes := spec.output_shape[-1]:
        embedding = layers.Dense(classes, kernel_initializer=start, name="head")(embedding)
    return keras.Model(inputs, embedding, name=name)


def _on_backbone(backbone: str, spec: Spec, **defaults_kept: bool) -> keras.Model:
    for name in (name for name, kept in defaults_kept.items() if not kept):
        raise ConfigError(f"model.{name} sizes the network that model.backbone replaces. Drop one of the two.")
    inputs = keras.Input(spec.input_shape)
    return _head(inputs, pooled_features(backbone, inputs, spec), spec, "pretrained", start="zeros")


def conv3d(spec: Spec, width: int = 16, backbone: str | None = None) -> keras.Model:
    if backbone:
        return _on_backbone(backbone, spec, width=width == 16)
    clip = keras.Input(spec.input_shape)
    x = layers.Conv3D(width, (2, 4, 4), (2, 4, 4), "same", kernel_initializer="he_normal")(clip)
    x = layers.ReLU()(layers.GroupNormalization(1)(x))  # Makes the network indifferent to the pixels' scale.
    for factor, strides in ((2, (1, 2, 2)), (2, (2, 2, 2)), (4, (2, 2, 2))):
        x = layers.Conv3D(factor * width, 3, strides, "same", activation="relu", kernel_initializer="he_normal")(x)
    return _head(clip, layers.GlobalAveragePooling3D(name="embedding")(x), spec, "conv3d")


def conv4(spec: Spec, width: int = 32, features: int = 64, backbone: str | None = None) -> keras.Model:
    """Four convolutions, as in prototypical networks; the first strides down to about 28 pixels."""
    if backbone:
        return _on_backbone(backbone, spec, width=width == 32, features=features == 64)
    image = keras.Input(spec.input_shape)
    stride = max(min(image.shape[1:3]) // 28, 1)
    x = conv(image, width, stride + 2, stride)
    for factor in (1, 2, 2):
        x = conv(layers.MaxPooling2D(padding="same")(x), factor * width)
    x = layers.LayerNormalization()(layers.Flatten()(x))
    start = keras.initializers.VarianceScaling(0.1)
    return _head(image, layers.Dense(features, kernel_initializer=start, name="embedding")(x), spec, "conv4")


def convnet(spec: Spec, width: int = 16, backbone: str | None = None) -> keras.Model:
    """Strided convolutions and an average, for any size. Normalising each lets it bear SGD's usual rates."""
    if backbone:
        return _on_backbone(backbone, spec, width=width == 16)
    x = image = keras.Input(spec.input_shape)
    for factor, kernel, stride in ((1, 4, 4), (2, 3, 2), (4, 3, 2), (4, 3, 2)):
        x = layers.Conv2D(factor * width, kernel, stride, "same", kernel_initializer="he_normal")(x)
        x = layers.ReLU()(layers.GroupNormalization(1)(x))
    return _head(image, layers.GlobalAveragePooling2D(name="embedding")(x), spec, "convnet")


def linear(spec: Spec) -> keras.Model:
    """A linear probe for plain batches. For episodes, a linear map that starts out as the identity."""
    embedding = keras.Input(spec.input_shape)
    x = layers.Flatten(name="embedding")(embedding)
    if spec.output_shape[-1] is None and x.shape[-1] <= _WIDEST_SQUARE:
        x = layers.Dense(x.shape[-1], use_bias=False, kernel_initializer="identity")(x)
    elif spec.output_shape[-1] is None:
        x = layers.EinsumDense("ab,b->ab", x.shape[-1], kernel_initializer="ones")(x)
    return _head(embedding, x, spec, "linear")
