"""The trainer's settings."""

from typing import Annotated

import pydantic

from datamods.settings import Count, Positive, Settings, Whole


class Options(Settings):
    steps: Whole = 1000
    """optimizer updates"""
    epochs: Positive | None = None
    """passes over the training split; it replaces steps, unless that is given after it"""
    accumulate: Count = 1
    """batches to each update"""
    clip_norm: Positive | None = None
    """largest global norm of the gradient"""
    ema: Annotated[float, pydantic.Field(gt=0, lt=1)] | None = None
    """decay of a moving average of the weights, such as 0.999; the average is what is validated and saved"""
    freeze: Annotated[list[str] | None, pydantic.BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = None
    """layers that do not learn, by name or by a pattern, as in [backbone] or ['conv1_*','*_bn']"""
    rate_scales: dict[str, Positive] | None = None
    """factors of the learning rate by such names, as in {backbone:0.1}; a later name overrides an earlier"""
    eval_every: Count = 500
    """steps between validations, which also draw pictures"""
    log_every: Count = 20
    """steps between points in TensorBoard"""
    checkpoint_every: Count = 500
    """steps between checkpoints"""
    keep_checkpoints: Count = 2
    """how many of the newest to keep, beside the best"""
    monitor: str | None = None
    """the validation metric that picks the best checkpoint; null is the task's own. Only loss is minimised"""
    patience: Count | None = None
    """stop after this many validations without a new best, and keep the best weights"""
    nan_patience: Count = 10
    """stop after this many non-finite losses in a row"""
    pictures: Whole = 4
    """examples to draw in TensorBoard"""
    xla: bool = False
    """compile the model's forward and backward pass with XLA"""
    deterministic: bool = False
    """make GPU kernels repeat bit for bit, at some cost in speed"""
    profile: tuple[Whole, Whole] | None = None
    """[first, past the last] steps to trace; TensorBoard shows them once it has our profile extra"""
