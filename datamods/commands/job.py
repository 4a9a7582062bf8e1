"""One training run in this process, from a plain config. TensorFlow is imported only when it starts."""

import contextlib
import hashlib
import inspect
import json
import logging
import math
import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import hydra.utils

from datamods.commands import console, runs
from datamods.commands.config import Config, allow_local_imports, build
from datamods.errors import ConfigError, TrainingError
from datamods.formats.files import sweep_partial
from datamods.training.cluster import worker_place

if TYPE_CHECKING:
    from datamods.tasks import Task
    from datamods.training.loop import Loop

log = logging.getLogger("datamods.job")


def build_task(config: Config, module: Any) -> "Task":
    if not config.get("model"):
        raise ConfigError("This data has no model of its own. Choose one, as in model=segmenter.")
    task: Task = build(config["model"].get("task"), "model.task", module=module)
    return task


def build_model(config: Config, task: "Task") -> Any:
    """Calls `model._target_`, giving it the task's `spec` if it has a parameter of that name."""
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(config["seed"])
    node = {key: value for key, value in config["model"].items() if key != "task"}
    extra = {}
    with contextlib.suppress(ImportError, ValueError):  # `build` reports a bad target.
        if "spec" in inspect.signature(hydra.utils.get_object(node["_target_"])).parameters:
            extra = {"spec": task.spec}
    model = build(node, "model", **extra)
    if not isinstance(model, keras.Model):
        raise ConfigError(f"model._target_={node['_target_']} gave {type(model).__name__}, not a Keras model.")
    wanted = tf.TensorShape([None, *task.spec.input_shape])
    try:
        if not model.built:
            model(keras.ops.zeros([1, *(side or 32 for side in task.spec.input_shape)]))
        tf.TensorShape(getattr(model, "input_shape", None)).assert_is_compatible_with(wanted)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"The model should take one input of shape {wanted[1:]}: {error}") from None
    return model


def _optimizer(config: Config, model: Any, precision: str) -> Any:
    import keras

    for key in ("clipnorm", "global_clipnorm", "clipvalue", "gradient_accumulation_steps"):
        if config["optimizer"].get(key):
            raise ConfigError(
                f"optimizer.{key} would depend on the replicas. Use trainer.clip_norm or trainer.accumulate."
            )
    schedule = {"learning_rate": build(config["schedule"], "schedule")} if config["schedule"] else {}
    optimizer = build(config["optimizer"], "optimizer", **schedule)
    if precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(model.trainable_variables)
    return optimizer


def _data_identity(module: Any) -> dict[str, str]:
    """Digests each split's files, members and labels, but not where the files are."""
    from datamods.pipeline.fingerprint import content_digest, digest

    contents = {table: content_digest(table.source.files) for table in {s.table for s in module.splits.values()}}
    identity = {}
    for name, split in module.splits.items():
        columns = [column for column in (split.index, split.column("label")) if column is not None]
        numbers = [hashlib.sha256(column.astype("<i8")).hexdigest() for column in columns]
        identity[name] = digest([contents[split.table], numbers, module.class_names])
    return identity


def finite(metrics: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def _conclude(loop: "Loop") -> dict[str, Any]:
    """Scores every evaluation split with the last weights. Only validation metrics go without their split's name."""
    from datamods.training.loop import describe

    task, module, metrics = loop.task, loop.module, dict[str, float]()
    for split in [name for name in module.splits if name != "train"] or ["train"]:
        rows = loop.rows(split)
        scores = task.summarise(split, rows) | (task.export(split, rows, loop.folder) if loop.chief else {})
        loop.summaries.scalars("train_split" if split == "train" else split, scores, loop.step)
        log.info("Final scores on %s: %s", split, describe(scores))
        metrics |= {name if split == "val" else f"{split}/{name}": value for name, value in scores.items()}
    if loop.chief and (points := task.projection(loop.stepper.model, "val" if "val" in module.splits else "train")):
        loop.summaries.projection(*points)
    skipped = [error for table in module.tables for error in table.skipped]
    return {
        "step": loop.step,
        "metrics": finite(metrics),
        "demo_data": module.demo,
        "supervision": "supervised" if task.supervised else "unsupervised",
        "objective": loop.monitor,
        "best": loop.state["best"],
        "stopped_early": loop.step < loop.last_step,
        "examples": {name: len(split) for name, split in module.splits.items()},
        "skipped": len(skipped),
        "skipped_examples": skipped,
        "data_wait_share": loop.seconds["waiting"] / loop.seconds["training"] if loop.seconds["training"] else None,
    }


def _train(config: Config, folder: Path, labels: dict[str, Any], saved: dict[str, Any] | None) -> dict[str, Any]:
    console.import_tensorflow()
    import tensorflow as tf

    from datamods.pipeline.account import account
    from datamods.training.devices import set_precision
    from datamods.training.loop import Interrupted, Loop
    from datamods.training.steps import Stepper
    from datamods.training.summaries import Summaries

    several, chief = worker_place(config["strategy"]["kind"])
    options, module = build(config["trainer"], "trainer"), build(config["data"], "data")
    strategy = build(config["strategy"], "strategy").start()
    precision = set_precision(saved["precision"] if saved else config["precision"])
    if options.deterministic:
        tf.config.experimental.enable_op_determinism()
    log.info("%s", "\n".join(account(module.prepare())))
    module.split("train")
    identity, task = _data_identity(module), build_task(config, module)
    if saved:
        names = sorted(name for name in identity | saved["data"] if identity.get(name) != saved["data"].get(name))
        runs.refuse_changes(folder, [f"the {name} data has changed" for name in names])
    with strategy.scope():
        model = build_model(config, task)
        stepper = Stepper(strategy, task, model, options, _optimizer(config, model, precision))
    with contextlib.closing(Summaries(folder / "tensorboard" if chief else None, module.demo)) as summaries:
        loop = Loop(stepper, folder, summaries, chief, alone=not several)
        about = (
            f"{'Resuming at step ' + str(loop.step) + ' of' if loop.step else 'Training for'} {loop.last_step} steps: "
            f"{model.name}, {model.count_params():,} weights, {'supervised' if task.supervised else 'unsupervised'}, "
            f"{precision} on {strategy.num_replicas_in_sync} device(s)."
        )
        log.info("%s", about)
        if chief:
            record = {"config": config, "precision": precision, "data": identity, "fitted": module.fitted()}
            runs.write_json(folder / runs.RUN, record | {"labels": labels})
            (folder / runs.RESULT).unlink(missing_ok=True)
            summaries.note("run", f"{about}\n\n{json.dumps(config, indent=2, ensure_ascii=False)}")
            summaries.settings(
                labels | {"seed": config["seed"], "precision": precision, "demo_data": module.demo},
                "/".join(folder.parts[-3:]),
            )
        try:
            loop.run()
        except Interrupted as stop:
            log.warning("%s To carry on:\n  datamods train %s", stop, console.override("resume", folder))
            raise SystemExit(stop.exit_code) from None
        return _conclude(loop) | {"precision": precision, "replicas": strategy.num_replicas_in_sync}


def run(config: Config, folder: Path, labels: dict[str, Any]) -> dict[str, Any]:
    """Trains in `folder`, carrying on if it holds a run, and returns the result. `labels` name it in HParams."""
    chief = worker_place(config["strategy"]["kind"])[1]
    if not isinstance(config["seed"], int) or not 0 <= config["seed"] < 2**32:
        raise ConfigError(f"seed={config['seed']} should be a whole number from 0.")
    with contextlib.ExitStack() as stack:
        if chief:
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
            except filelock.Timeout:
                raise TrainingError(f"Another process is training in {folder}. Stop it first.") from None
            console.log_to(folder / "train.log")
        saved = runs.read_run(folder) if (chief or config["resume"]) and (folder / runs.RUN).exists() else None
        if saved:
            same = {"precision": saved["config"]["precision"]} if config["precision"] == saved["precision"] else {}
            runs.refuse_changes(folder, runs.changes(saved["config"], config | same))
        if chief:
            for place in (folder, folder / "checkpoints"):
                sweep_partial(place)
        result = _train(config | {"resume": None}, folder, saved["labels"] if saved else labels, saved)
        if chief:
            runs.write_json(folder / runs.RESULT, result)
    return result


def _stop_with_parent() -> None:
    os.read(0, 1)  # It returns when the sweep's end of the pipe closes.
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    """Runs a sweep's job, which arrives as one line of JSON on standard input."""
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    sys.path += [place for place in job["sys_path"] if place not in sys.path]
    console.start_logging()
    allow_local_imports()
    with console.reported():
        run(job["config"], Path(job["folder"]), job["labels"])


if __name__ == "__main__":
    main()
