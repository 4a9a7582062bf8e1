"""Learning-rate schedules."""

from collections.abc import Sequence
from typing import Any

import keras
from keras.optimizers.schedules import LearningRateSchedule as Schedule

from datamods.errors import ConfigError


class _Dropping(Schedule):
    def __init__(self, inner: Schedule, steps: Sequence[int], factor: float) -> None:
        self.inner, self.steps, self.factor = inner, steps, factor

    def __call__(self, step: Any) -> Any:
        passed = keras.ops.sum(keras.ops.cast(keras.ops.cast(step, "int64") >= self.steps, "float32"))
        return self.inner(step) * self.factor**passed


class Scaled(Schedule):
    def __init__(self, inner: Schedule, factor: float) -> None:
        self.inner, self.factor = inner, factor

    def __call__(self, step: Any) -> Any:
        return self.inner(step) * self.factor


def warmup_cosine(
    peak: float,
    warmup: float,
    length: float | None,
    final: float,
    drops: Sequence[float] = (),
    drop: float = 0.1,
    unit: str = "steps",
    steps_per_epoch: float = 1,
) -> Schedule:
    """Rises to `peak` over `warmup`, falls along a cosine to `final` times that at `length`, and stays.

    Without a `length` it stays at `peak`. From each of `drops` on, it is also multiplied by `drop`.
    """
    if not peak >= 0 or warmup < 0 or not 0 <= final <= 1 or (length is not None and length <= warmup):
        raise ConfigError(
            "The learning rate and schedule.warmup should be 0 or more, "
            "schedule.length above the warm-up, and schedule.final 0 to 1."
        )
    if unit not in ("steps", "epochs") or not drop > 0 or (drop != 0.1 and not drops):
        raise ConfigError("schedule.unit should be steps or epochs, and schedule.drop above 0, with schedule.drops.")
    each = steps_per_epoch if unit == "epochs" else 1
    rising = round(warmup * each)
    falling, alpha = (max(round(length * each) - rising, 1), final) if length else (1, 1.0)
    cosine = keras.optimizers.schedules.CosineDecay(
        peak / (rising + 1), falling, alpha, warmup_target=float(peak), warmup_steps=rising
    )
    return _Dropping(cosine, [round(at * each) for at in drops], drop) if drops else cosine
