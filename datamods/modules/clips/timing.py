"""Which frames of a video make a clip. Each function gives frame numbers [B, T].

A phase is a place in a video, from 0 for its earliest clip to 1 for its latest.
"""

from collections.abc import Sequence

import numpy as np


def by_stride(lengths: np.ndarray, phases: np.ndarray, frames: int, stride: int, spread: bool) -> np.ndarray:
    """A short video is looped."""
    lengths, phases, steps = lengths[:, None], phases[:, None], np.arange(frames)
    slack = (lengths - (frames - 1) * stride - 1).clip(0)
    run = (np.minimum((phases * (slack + 1)).astype(int), slack) + steps * stride) % lengths
    return np.where(spread & (lengths >= frames), ((steps + phases.clip(0, 0.999)) * lengths / frames).astype(int), run)


def by_time(times: Sequence[np.ndarray], phases: np.ndarray, frames: int, seconds: float, even: bool) -> np.ndarray:
    """Takes the frames nearest to steps of `seconds`, given when each starts. A short video repeats its last.

    With `even`, phases are drawn and every start is as likely. Otherwise the start is the nearest to the phase.
    """
    numbers, steps = [], np.arange(frames) * seconds
    for starts, phase in zip(times, phases.tolist()):
        middles = (starts[1:] + starts[:-1]) / 2
        slack = int(middles.searchsorted(starts[-1] - steps[-1]))
        first = min(int(phase * (slack + 1)), slack) if even else round(phase * slack)
        numbers.append(middles.searchsorted(starts[first] + steps - 1e-6))  # A tie goes to the earlier frame.
    return np.array(numbers)


def drawn_segments(lengths: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """TSN's training frames, from `shares` [B, T] in 0 to 1: one from each of T equal segments."""
    lengths, frames = lengths[:, None], shares.shape[1]
    steps, each = np.arange(frames), lengths // frames
    few = np.rint(steps * lengths / frames).astype(int) % lengths
    return np.where(each > 0, steps * each + (shares * each).astype(int), few)


def even_segments(lengths: np.ndarray, places: np.ndarray, frames: int) -> np.ndarray:
    """TSN's test frames: those at one place, from 0 to 1, in each segment."""
    return ((np.arange(frames) + places[:, None]) * lengths[:, None] / frames + 1e-9).astype(int)
