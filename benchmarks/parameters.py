"""The random parameters of the workloads, in NumPy and independent of datamods, for the peers to share."""

import math

import numpy as np

_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
AIC_MIRROR = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8, 12, 13]
COCO_MIRROR = [0, *(joint + 1 if joint % 2 else joint - 1 for joint in range(1, 17))]
SIGMA = (0.2, 2.0)

# Ranges of brightness, contrast, hue and saturation.
CLIP_COLOUR = ((-0.2, 0.2), (0.8, 1.2), (-0.05, 0.05), (1, 1))
IMAGE_COLOUR = ((-0.2, 0.2), (0.8, 1.2), (-0.05, 0.05), (0.7, 1.3))
POSE_COLOUR = ((-0.1, 0.1), (0.7, 1.0), (-0.05, 0.05), (0.1, 1.1))


def colour(rng, ranges, random=True):
    """Returns float32 [3, 4] for pixels in 0 to 255."""
    brightness, contrast, hue, saturation = (rng.uniform(*bounds) for bounds in ranges) if random else (0, 1, 0, 1)
    cos, sin = saturation * np.cos(2 * np.pi * hue), saturation * np.sin(2 * np.pi * hue)
    linear = contrast * np.linalg.inv(_YIQ) @ np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]]) @ _YIQ
    return np.column_stack([linear, np.full(3, 255 * (contrast * brightness + (1 - contrast) / 2))]).astype(np.float32)


def pose_matrix(rng, side=256, random=True):
    """Returns [3, 3] from array indices in the record to those in the output: crop-or-pad, turn, flip and zoom."""
    if not random:
        return np.eye(3)
    left, top, right, bottom = rng.uniform(-0.05, 0.05, 4)
    angle, stretch = np.radians(rng.uniform(-30, 30)), 1 / np.array([1 - left - right, 1 - top - bottom])
    turn = np.diag([rng.choice([-1, 1]), 1]) @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    linear = rng.uniform(0.77, 1) * turn * stretch
    centre = 127.5 + 128 * np.array([left - right, top - bottom])
    linear = linear * side / 256
    return np.vstack([np.column_stack([linear, (side - 1) / 2 - linear @ centre]), [0, 0, 1]])


def person_matrix(rng):
    """As `pose_matrix`, from indices that count from the corner of a frame of 256x192."""
    sideways = np.array([[1, 0, 32], [0, 1, 0], [0, 0, 1]])
    return np.linalg.inv(sideways) @ pose_matrix(rng) @ sideways


def resized_crop(rng):
    """Returns (top, left, bottom, right) as shares of the frame."""
    area = rng.uniform(0.5, 1)
    ratio = min(max(math.exp(rng.uniform(math.log(0.75), math.log(1.33))), area), 1 / area)
    height, width = math.sqrt(area / ratio), math.sqrt(area * ratio)
    top, left = rng.uniform(0, 1.000001 - height), rng.uniform(0, 1.000001 - width)
    return top, left, top + height, left + width
