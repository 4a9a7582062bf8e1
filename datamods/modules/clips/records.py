"""C3D's records: `images`, raw BGR uint8 of a shape that is not stored, and `label`. Also its mean clip."""

import math

import numpy as np

from datamods.errors import DataError
from datamods.formats.arrays import read_array
from datamods.formats.example import Features, serialize
from datamods.formats.images import swap_red_and_blue

_COMMON = [(270, 480), (128, 171), (112, 112), (240, 320), (224, 224), (256, 340), (256, 256), (128, 128), (64, 64)]


def fitting_shapes(size: int) -> list[tuple[int, int, int]]:
    """Returns the likeliest [T, H, W] that hold `size` bytes of colour frames."""
    pixels = 0 if size % 3 else size // 3
    shapes = [
        (frames, height, pixels // frames // height)
        for frames in range(1, 257)
        if pixels and pixels % frames == 0
        for height in range(math.isqrt(pixels // frames // 2) + 1, math.isqrt(pixels // frames) + 1)
        if pixels // frames % height == 0
    ]

    def oddness(shape: tuple[int, int, int]) -> tuple[bool, float, float]:
        aspect = min(abs(shape[2] / shape[1] - usual) for usual in (1, 4 / 3, 16 / 9))
        return shape[1:] not in _COMMON, abs(math.log(shape[0] / 16)), aspect

    return sorted(shapes, key=oddness)[:4]


def decode_clip(features: Features, shape: tuple[int, int, int]) -> np.ndarray:
    """Returns uint8 RGB [T, H, W, 3]."""
    data = features.blob("images")
    if len(data) != 3 * math.prod(shape):
        fits = " or ".join(f"[{t},{h},{w}]" for t, h, w in fitting_shapes(len(data)))
        raise DataError(
            f"'images' holds {len(data):,} bytes, but data.record_shape={list(shape)} needs {3 * math.prod(shape):,}. "
            + (f"Try data.record_shape={fits}." if fits else "No clip of colour frames has that size.")
        )
    return swap_red_and_blue(np.frombuffer(data, np.uint8).reshape(*shape, 3))


def encode_clip(clip: np.ndarray, label: int) -> bytes:
    return serialize({"images": swap_red_and_blue(clip).tobytes(), "label": label})


def read_mean_clip(path: str, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the BGR mean of a clip, of a frame or of a pixel as RGB, in 0 to 255."""
    mean = read_array(path, ["mean"])
    if mean.shape not in (shape, shape[1:], (3,)) or mean.dtype.kind not in "fiu" or not np.isfinite(mean).all():
        raise DataError(
            f"{path} should hold finite numbers of shape {shape}, not {mean.dtype} {mean.shape}. "
            "Change data.frames and data.size, or make a new mean with `datamods stats`."
        )
    return mean[..., ::-1]
