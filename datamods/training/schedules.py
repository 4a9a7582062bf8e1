"""Learning-rate schedules."""

import keras

from datamods.errors import ConfigError


def warmup_cosine(
    peak: float, warmup: int, length: int | None, final: float
) -> keras.optimizers.schedules.LearningRateSchedule:
    """Rises to `peak` over `warmup` steps, falls along a cosine to `final` times that at step `length`, and stays.

    Without a `length` it stays at `peak`.
    """
    if not peak >= 0 or warmup < 0 or not 0 <= final <= 1 or (length is not None and length <= warmup):
        raise ConfigError(
            "The learning rate and schedule.warmup should be 0 or more, "
            "schedule.length above the warm-up, and schedule.final 0 to 1."
        )
    decay = {"decay_steps": length - warmup, "alpha": final} if length else {"decay_steps": 1, "alpha": 1.0}
    return keras.optimizers.schedules.CosineDecay(
        peak / (warmup + 1), warmup_target=float(peak), warmup_steps=warmup, **decay
    )
