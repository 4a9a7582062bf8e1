"""Convolutional Pose Machines' records: a raw BGR `image` [S, S, 3] and dense `heatmaps` [S, S, J + 1]."""

import math

import numpy as np

from datamods.errors import DataError
from datamods.formats.example import Features, serialize
from datamods.formats.images import swap_red_and_blue

_TOLERANCE = 0.02  # Lets through a Gaussian that its writer cut off at three sigmas, where it is 0.011.
_EMPTY = 1e-3


def decode_pose(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Returns the RGB image and the maps, whose shapes follow from their lengths."""
    data, maps = features.blob("image"), features.floats("heatmaps")
    side = math.isqrt(len(data) // 3)
    if not side or len(data) != 3 * side**2:
        raise DataError(f"'image' holds {len(data):,} bytes, which is no square of raw BGR pixels. Check the path.")
    if len(maps) % side**2 or len(maps) < 2 * side**2:
        raise DataError(f"'heatmaps' holds {len(maps):,} values, not {side}x{side} for each joint and the background.")
    return swap_red_and_blue(np.frombuffer(data, np.uint8).reshape(side, side, 3)), maps.reshape(side, side, -1)


def encode_pose(image: np.ndarray, heatmaps: np.ndarray) -> bytes:
    return serialize({"image": swap_red_and_blue(image).tobytes(), "heatmaps": heatmaps})


def _parabolas(profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits a Gaussian to the top of each column of [S, J]. Returns the centres, in array steps, and their sharpness."""
    middle = np.clip(profiles.argmax(axis=0), 1, len(profiles) - 2)
    before, at, after = np.log(
        np.take_along_axis(profiles, middle + np.array([[-1], [0], [1]]), 0).astype(float).clip(1e-38)
    )
    sharpness = np.maximum(at - (before + after) / 2, 1e-9)
    return middle + (after - before) / (4 * sharpness), sharpness


def recover_joints(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Finds the joints of maps that are one round Gaussian of height 1, and checks each by drawing it again.

    Returns the joints [J, 2], which of them were found, and whether they say all that the maps do.
    """
    side, joints = len(maps), maps.shape[-1] - 1
    across, lowest = maps.max(axis=0)[:, :joints], maps.min(axis=0).min(axis=0)[:joints]
    if not np.isfinite([across.sum(), lowest.sum(), maps[..., -1].sum()]).all():
        raise DataError("'heatmaps' holds NaN or infinity. Write the record again.")
    empty = np.maximum(across.max(axis=0), -lowest) < _EMPTY
    if side < 3:
        return np.zeros((joints, 2)), np.zeros(joints, bool), False
    x, sharpness = _parabolas(across)
    y, _ = _parabolas(maps[:, across.argmax(axis=0), np.arange(joints)])
    columns, rows = (
        np.exp(-sharpness * (np.arange(side)[:, None] - centre) ** 2).astype(np.float32) for centre in (x, y)
    )
    # Far from its joint a Gaussian is 0, so only the rows and columns near one need to be drawn again.
    found = ~empty & (lowest > -_TOLERANCE)
    for joint in np.flatnonzero(found).tolist():
        near = np.flatnonzero(np.maximum(columns[:, joint], across[:, joint]) > _TOLERANCE / 4)
        part = slice(near[0], near[-1] + 1) if len(near) else slice(0, side)
        found[joint] = (
            len(near)
            and np.abs(np.outer(rows[:, joint], columns[part, joint]) - maps[:, part, joint]).max() < _TOLERANCE
        )
    empty |= ~found & (np.maximum(across.max(axis=0), -lowest) < _TOLERANCE)
    sample = maps[::4, ::4]
    plain_background = np.abs(1 - sample[..., :-1].max(axis=-1) - sample[..., -1]).max() < _TOLERANCE
    return (
        np.where(found[:, None], np.column_stack([x, y]) + 0.5, 0),
        found,
        bool((found | empty).all() and plain_background),
    )
