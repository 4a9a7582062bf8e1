"""Pieces that several networks share."""

from typing import Any

import numpy as np
from keras import layers, ops


def conv(x: Any, width: int, kernel: int = 3, stride: int = 1, name: str | None = None) -> Any:
    return layers.Conv2D(width, kernel, stride, "same", activation="relu", kernel_initializer="he_normal", name=name)(x)


def rescale(x: Any, old: tuple[Any, Any], new: tuple[Any, Any] = (-1, 1), dtype: str | None = None) -> Any:
    scale = (new[1] - new[0]) / np.subtract(old[1], old[0])
    return layers.Rescaling(scale.tolist(), (new[0] - old[0] * scale).tolist(), dtype=dtype)(x)


def places(x: Any) -> Any:
    """Returns each pixel's y and x in [-1, 1], for pictures [B, H, W, C]."""
    ones = ops.ones_like(ops.cast(x[..., :1], "float32"))
    return layers.Concatenate()([ops.cumsum(ones, axis) * (2 / x.shape[axis]) - 1 for axis in (1, 2)])


def enlarged(x: Any, factor: int, dtype: str | None = None) -> Any:
    """Enlarges bilinearly a picture of any size, as repeated pixels under a box filter.

    That gives the values of Keras' own bilinear layer, which in Keras 3.15 cannot be traced for unknown sizes.
    """
    margin = (factor // 2, factor // 2)
    x = ops.pad(layers.UpSampling2D(factor, dtype=dtype)(x), ((0, 0), margin, margin, (0, 0)), "symmetric")
    for side in [factor] if factor % 2 else [factor, 2]:
        x = layers.AveragePooling2D(side, 1, dtype=dtype)(x)
    return x


def resized(x: Any, size: tuple[int, ...]) -> Any:
    """Resizes bilinearly, with the cheaper layer where the factors are whole."""
    if tuple(x.shape[1:3]) == tuple(size):
        return x
    if size[0] % x.shape[1] or size[1] % x.shape[2]:
        return layers.Resizing(*size)(x)
    return layers.UpSampling2D((size[0] // x.shape[1], size[1] // x.shape[2]), interpolation="bilinear")(x)
