"""Mixup and cutmix. The partner is drawn from the whole training split, so batches and replicas do not affect it."""

import numpy as np
import pydantic

from datamods.augment.ops import Frame, MixingOp
from datamods.draws import Draws


class Mixup(MixingOp):
    """Blends with another example; the label becomes a row of class weights."""

    alpha: float = pydantic.Field(default=0.2, gt=0, le=100)
    """the partner's weight is drawn from Beta(alpha, alpha)"""

    def objection(self, frame: Frame) -> str | None:
        return None

    def draw(self, draws: Draws, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        height, width = frame.size or (1, 1)
        return draws.beta(self.alpha), np.tile([0, 0, width, height], (len(draws), 1))


class Cutmix(MixingOp):
    """Pastes in a rectangle of another example; the label is weighted by area."""

    alpha: float = pydantic.Field(default=1.0, gt=0, le=100)
    """the rectangle's share of the area, before the frame clips it, is drawn from Beta(alpha, alpha)"""

    def draw(self, draws: Draws, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        assert frame.size
        sides = np.array(frame.size[::-1])
        half, centre = np.sqrt(draws.beta(self.alpha))[:, None] * sides / 2, draws.uniform(0, sides, (2,))
        return np.ones(len(draws)), np.rint(np.clip(np.hstack([centre - half, centre + half]), 0, np.tile(sides, 2)))
