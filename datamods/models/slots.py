"""Slot Attention (Locatello et al., 2020), with learned starting slots in place of sampled ones."""

from typing import Any

import keras
from keras import layers, ops

from datamods.models.blocks import conv, places, rescale, resized
from datamods.tasks import Spec


def _with_places(x: Any) -> Any:
    return layers.Add()([x, layers.Dense(x.shape[-1])(places(x))])


def _mlp(width: int) -> keras.Sequential:
    return keras.Sequential([layers.LayerNormalization(), layers.Dense(2 * width, "relu"), layers.Dense(width)])


def _attend(pixels: Any, slots: int, iterations: int) -> Any:
    """Returns [B, slots, D] from [B, N, D]: slots compete for pixels, and each takes the mean of what it won."""
    width, pixels = pixels.shape[-1], layers.LayerNormalization()(pixels)
    keys, values = (layers.Dense(width, use_bias=False)(pixels) for _ in range(2))
    start = layers.Dense(slots * width, use_bias=False, kernel_initializer=keras.initializers.RandomNormal(stddev=1.0))
    state = layers.Reshape((slots, width), name="slots")(start(ops.ones_like(pixels[:, 0, :1])))
    query = keras.Sequential([layers.LayerNormalization(), layers.Dense(width, use_bias=False)])
    gru, mlp = layers.GRU(width, unroll=True), _mlp(width)
    for _ in range(iterations):
        logits = ops.cast(layers.Dot(2)([query(state), keys]), "float32") * width**-0.5
        shares = ops.softmax(logits, axis=1) + 1e-8
        updates = layers.Dot((2, 1))([shares / ops.sum(shares, axis=2, keepdims=True), values])
        state = gru(ops.reshape(updates, (-1, 1, width)), initial_state=[ops.reshape(state, (-1, width))])
        state = ops.reshape(state, (-1, slots, width))
        state = layers.Add()([state, mlp(state)])
    return state


def slot_attention(spec: Spec, width: int = 32, slots: int = 7, iterations: int = 3) -> keras.Model:
    """Gives a reconstruction of the image, and the logits of the slots' masks."""
    image = keras.Input(spec.input_shape)
    height, across, channels = image.shape[1:]
    x = conv(conv(conv(rescale(image, spec.input_range), width, 5, stride=2), width, 5), width, 5, name="embedding")
    found = _attend(_mlp(width)(layers.Reshape((-1, width), name="pixels")(_with_places(x))), slots, iterations)
    x = _with_places(layers.UpSampling2D((-(-height // 8), -(-across // 8)))(ops.reshape(found, (-1, 1, 1, width))))
    for _ in range(2):
        x = layers.Conv2DTranspose(width, 4, 2, "same", activation="relu")(x)
    x = resized(layers.Conv2DTranspose(channels + 1, 4, 2, "same")(x), (height, across))
    x = ops.reshape(ops.cast(x, "float32"), (-1, slots, height, across, channels + 1))
    mixture = ops.sum(x[..., :-1] * ops.softmax(x[..., -1:], axis=1), axis=1)
    reconstruction = rescale(mixture, (-1, 1), spec.output_range, dtype="float32")
    return keras.Model(image, [reconstruction, ops.transpose(x[..., -1], (0, 2, 3, 1))], name="slot_attention")
