"""From a config to the task, the model and the optimizers."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import hydra.utils

from datamods.commands.config import Config, build
from datamods.errors import ConfigError

if TYPE_CHECKING:
    import tensorflow as tf

    from datamods.tasks import Spec, Task
    from datamods.training.options import Options
    from datamods.training.steps import Stepper


def build_task(config: Config, module: Any) -> "Task":
    if not config.get("model"):
        raise ConfigError("This data has no model of its own. Choose one, as in model=segmenter.")
    task: Task = build(config["model"].get("task"), "model.task", module=module)
    return task


def _if_taken(node: Config, **offers: Callable[[], Any]) -> dict[str, Any]:
    """Returns the offered arguments that a node's target has a parameter for."""
    try:
        parameters = inspect.signature(hydra.utils.get_object(node["_target_"])).parameters
    except (ImportError, ValueError, KeyError):  # `build` reports a bad target.
        return {}
    return {name: offer() for name, offer in offers.items() if name in parameters}


def build_model(config: Config, spec: "Spec") -> Any:
    """Calls `model._target_`, giving it the `spec` if it has a parameter of that name."""
    import keras
    import tensorflow as tf

    node = {key: value for key, value in config["model"].items() if key != "task"}
    extra = _if_taken(node, spec=lambda: spec)
    try:
        model = build(node, "model", **extra)
    except ValueError as error:
        if "Unrecognized keyword" not in str(error):  # Keras' word for an argument that no layer takes.
            raise
        raise ConfigError(f"model: {error}. Check its settings.") from None
    if not isinstance(model, keras.Model):
        raise ConfigError(f"model._target_={node['_target_']} gave {type(model).__name__}, not a Keras model.")
    wanted = tf.TensorShape([None, *spec.input_shape])
    try:
        if not model.built:
            model(keras.ops.zeros([1, *(side or 32 for side in spec.input_shape)]))
        tf.TensorShape(getattr(model, "input_shape", None)).assert_is_compatible_with(wanted)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"The model should take one input of shape {wanted[1:]}: {error}") from None
    return model


def _check_optimizer(config: Config) -> None:
    for key in ("clipnorm", "global_clipnorm", "clipvalue", "gradient_accumulation_steps"):
        if config["optimizer"].get(key):
            raise ConfigError(
                f"optimizer.{key} would depend on the replicas. Use trainer.clip_norm or trainer.accumulate."
            )
    if config["trainer"].get("ema"):
        if {"use_ema", "ema_momentum"} & config["optimizer"].keys():
            raise ConfigError("trainer.ema and optimizer.use_ema do the same. Keep one.")
    elif not config["optimizer"].get("use_ema"):
        for key in config["optimizer"]:
            if key.startswith("ema_"):
                raise ConfigError(f"optimizer.{key} does nothing without an average. Drop it, or set trainer.ema.")


def _optimizer(config: Config, steps_per_epoch: float, scale: float, **more: Any) -> Any:
    """Makes the run's optimizer, with its learning rate times `scale`."""
    from datamods.training.schedules import Scaled

    if node := config["schedule"]:
        schedule = build(node, "schedule", **_if_taken(node, steps_per_epoch=lambda: steps_per_epoch))
        more["learning_rate"] = schedule if scale == 1 else Scaled(schedule, scale)
    try:
        optimizer = build(config["optimizer"], "optimizer", **more)
    except ValueError as error:
        raise ConfigError(f"optimizer: {error}") from None
    if scale != 1 and not node:
        optimizer.learning_rate = scale * optimizer.learning_rate
    return optimizer


def build_stepper(config: Config, strategy: "tf.distribute.Strategy", task: "Task", options: "Options") -> "Stepper":
    """Builds all that learns, from the run's seed and in Keras' present precision."""
    import keras

    from datamods.training.descent import Group
    from datamods.training.groups import by_rate, freeze
    from datamods.training.steps import Stepper

    def group(name: str, variables: Any, optimizer: Any, scale: float = 1) -> Group:
        scales_loss = keras.mixed_precision.global_policy().name == "mixed_float16"
        return Group(
            name, variables, keras.optimizers.LossScaleOptimizer(optimizer) if scales_loss else optimizer, scale
        )

    _check_optimizer(config)
    usual = functools.partial(_optimizer, config, task.module.steps_per_epoch / options.accumulate)
    average = {"use_ema": True, "ema_momentum": options.ema} if options.ema else {}
    with strategy.scope():
        spec = task.spec
        keras.utils.set_random_seed(config["seed"])
        model, others = build_model(config, spec), task.networks()
        if getattr(model.train_step, "__func__", None) is not keras.Model.train_step:
            raise ConfigError(
                f"{type(model).__name__} has a train_step of its own, which this trainer would never call. Put its "
                "loss or its update in a task (model.task), or train it with model.fit(module.train_pairs())."
            )
        freeze(model, options.freeze or ())
        for name, network in others.items():
            if not network.trainable_variables or name == "model":
                raise ConfigError(f"The network '{name}' needs weights to train, and a name of its own. Build it so.")
        rates = by_rate(model, options.rate_scales or {})
        groups = [group("model", variables, usual(scale, **average), scale) for scale, variables in rates.items()]
        groups += [group(name, one.trainable_variables, task.optimizer(name, usual)) for name, one in others.items()]
        return Stepper(strategy, task, {"model": model} | others, options, groups)
