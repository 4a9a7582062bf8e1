"""Finds the cheapest way from each picture to its frame, and the part of the picture that it reads."""

import enum
from typing import Any, NamedTuple

import numpy as np

from datamods.jit import MISFIT, exact_kernel

Array = np.ndarray

LEAST_SHRINK = 1.02  # Antialiasing a smaller one would move no pixel by more than a few levels.
_MOST_BY_TAPS = 2  # Three taps antialias no larger shrink, so the window is first resized to leave only this.


class Way(enum.IntEnum):
    """The odd ones go through a copy."""

    CUT = 0  # The frame is a window of the picture as it lies, or its mirror image if it is recoloured anyway.
    COPIED = 1  # Each pixel is one of the picture's.
    STRETCHED = 2  # Not turned. Also where there is padding, which no copy tells from picture. Whole pixels stay exact.
    REDUCED = 3  # Resized, and then stretched.
    WARPED = 4
    SHRUNK = 5  # Resized, and then warped.


class Ways(NamedTuple):
    """Pairs are (x, y)."""

    ways: Array  # [B]
    extents: Array  # [B, 2] of the window. It shares an edge with the picture wherever the map goes past that edge.
    kept: Array  # [B, 2], what the window is resized to.
    inverses: Array  # [B, 2, 3], from a place in the output to the place in that.
    spreads: Array  # [B, 2], as for `warp`.
    corners: Array  # [B, 2], where the window starts.


@exact_kernel
def _find(inverses: Array, sides: Array, half: Any, reflect: bool, smooth: bool, recoloured: Array, found: Any) -> None:
    """A triangle filter of half-width s has the variance s² / 6.

    Interpolation gives 1 / 6, as does any resizing, and three taps give the rest.
    """
    ways, extents, kept, inner, spreads, corners = found
    for at in range(len(ways)):
        inverse, whole, inside, most = inverses[at], True, True, 0.0
        for axis in range(2):
            across, down, shift = inverse[axis, 0], inverse[axis, 1], inverse[axis, 2]
            centre, reach = across * half[0] + down * half[1] + shift, abs(across) * half[0] + abs(down) * half[1]
            whole &= abs(across) + abs(down) == 1 and across * down == 0 and shift == np.rint(shift)
            inside &= reach <= centre and centre + reach <= sides[at, axis]
            corners[at, axis], extents[at, axis] = centre - reach, min(2 * reach, sides[at, axis])
            most = max(most, np.sqrt(across**2 + down**2))
        if not smooth or (whole and (inside or reflect)):
            unturned = inverse[1, 1] == 1 and (inverse[0, 0] == 1 or (inverse[0, 0] == -1 and recoloured[at]))
            ways[at] = Way.CUT.value if whole and inside and unturned else Way.COPIED.value
            continue
        resized = False
        for axis in range(2):
            across, down, shift, side = inverse[axis, 0], inverse[axis, 1], inverse[axis, 2], sides[at, axis]
            factor, centre = max(np.hypot(across, down), 1.0), across * half[0] + down * half[1] + shift
            reach = abs(across) * half[0] + abs(down) * half[1] + np.ceil(factor) + 1
            low, high = int(np.floor(centre - reach)), int(np.ceil(centre + reach))
            if reflect:
                low, high = min(low, 2 * side - high - 2), max(high, 2 - low)
            corners[at, axis] = low = min(max(low, 0), side - 1)
            extents[at, axis] = min(max(high, low + 1), side) - low
            kept[at, axis] = max(np.ceil(extents[at, axis] / max(factor / _MOST_BY_TAPS, 1) - 1e-6), 1)
            left = kept[at, axis] / extents[at, axis]
            inner[at, axis, 0], inner[at, axis, 1], inner[at, axis, 2] = (
                across * left,
                down * left,
                (shift - low) * left,
            )
            missing = min(factor * left, _MOST_BY_TAPS) ** 2 - 1 - (left < 1)
            spreads[at, axis] = max(missing, 0) / 12 if most >= LEAST_SHRINK else 0
            resized |= left < 1
        ways[at] = (Way.STRETCHED.value if inverse[0, 1] == inverse[1, 0] == 0 else Way.WARPED.value) + resized


def find_ways(
    inverses: Array, sides: Array, size: tuple[int, int], reflect: bool, smooth: bool, recoloured: Array | bool
) -> Ways:
    """Takes what `Placement` does, and `sides` [B, 2]."""
    if (inverses.shape, sides.shape) != ((count := len(sides), 2, 3), (count, 2)):
        raise ValueError(MISFIT)
    extents, kept, corners = np.empty((3, count, 2), int)
    found = Ways(
        np.empty(count, int), extents, kept, np.empty((count, 2, 3)), np.empty((count, 2), np.float32), corners
    )
    _find(inverses, sides, (size[1] / 2, size[0] / 2), reflect, smooth, np.full(count, recoloured), tuple(found))
    return found
