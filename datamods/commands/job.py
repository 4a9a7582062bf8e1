"""One training run in this process, from a plain config. TensorFlow is imported only when it starts."""

import contextlib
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
from tqdm import tqdm

from datamods.commands import console, format_1, resuming, runs, startup
from datamods.commands.building import build_stepper, build_task
from datamods.commands.config import Config, allow_local_imports, build
from datamods.commands.names import check_names
from datamods.commands.overrides import flatten
from datamods.errors import ConfigError, DataError, TrainingError
from datamods.formats.files import sweep_partial
from datamods.training.cluster import worker_place
from datamods.training.hparams import group_of

if TYPE_CHECKING:
    from datamods.tasks import Task
    from datamods.training.loop import Loop

log = logging.getLogger("datamods.job")


def scored_splits(module: Any) -> list[str]:
    return [name for name in module.splits if name != "train"] or ["train"]


def finite(metrics: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def _conclude(loop: "Loop") -> dict[str, Any]:
    """Scores every evaluation split with the final weights. Only validation metrics go without their split's name."""
    from datamods.training.loop import describe

    task, module, metrics = loop.task, loop.module, dict[str, float]()
    for split in scored_splits(module):
        rows = loop.rows(split)
        scores = task.summarise(split, rows) | loop.stepper.exported(split, rows, loop.folder if loop.chief else None)
        logged = loop.latest.metrics if loop.latest and split == "val" and loop.weights == "last" else {}
        new = {name: value for name, value in scores.items() if name not in logged}
        loop.summaries.scalars(group_of(split), new, loop.step)
        log.info("Final scores on %s: %s", split, describe(scores))
        metrics |= {name if split == "val" else f"{split}/{name}": value for name, value in scores.items()}
    if loop.chief and (
        points := task.projection(loop.stepper.model, shown := "val" if "val" in module.splits else "train")
    ):
        loop.summaries.projection(*points, shown)
    skipped = [error for table in module.data.tables for error in table.skipped]
    return {
        "step": loop.step,
        "weights": loop.weights,
        "metrics": finite(metrics),
        "demo_data": module.path is None,
        "supervision": "supervised" if task.supervised else "unsupervised",
        "objective": loop.monitor,
        "best": loop.state["best"],
        **({"last": loop.last_score} if loop.weights == "best" else {}),
        "stopped_early": loop.step < loop.last_step,
        "examples": {name: len(split) for name, split in module.splits.items()},
        "skipped": len(skipped),
        "skipped_examples": skipped,
        "drawing_seconds": loop.seconds["drawing"],
        "data_wait_share": loop.seconds["waiting"] / loop.seconds["training"] if loop.seconds["training"] else None,
    }


def _opened(config: Config, folder: Path, saved: dict[str, Any] | None, unopened: Any) -> "Task":
    """Returns the task, on data whose splits are settled and whose evaluation examples are known to be scorable."""
    from datamods.commands import ledger
    from datamods.pipeline.account import account

    module = resuming.reopened(folder, saved, config) if saved else unopened
    module.data.open_all()
    if not saved or "format_1_digests" in saved:
        ledger.hash_what_is_small(module)
    if not saved and "train" in module.splits:
        ledger.without_copies_in_training(module)
    log.info("%s", "\n".join(account(module.prepare())))
    resuming.warn_of_other_decoder(saved or {}, module)
    if saved and saved["xla_pixels"] and (changes := format_1.changed_pixels(module)):
        log.warning("From here on, this run trains on other pixels than it did: %s.", "; ".join(changes))
    module.split("train")
    task = build_task(config, module)
    module.data.set_aside_unscorable(scored_splits(module))
    for part in (part for name, parts in module.data.members.items() if name != "train" for part in parts):
        if not saved and not part.table.cached:  # Damage should show before the first validation.
            for index in tqdm(part.index[:, None], "Checking", leave=False, disable=None):
                part.table.read(index)
    return task


def _train(config: Config, folder: Path, record: dict[str, Any], saved: dict[str, Any] | None) -> dict[str, Any]:
    several, chief = worker_place(config["strategy"]["kind"])
    startup.import_tensorflow(folder / "train.log" if chief else None)
    import tensorflow as tf

    from datamods.commands.ledger import Ledger, forget_damage
    from datamods.training.devices import device_names, set_precision
    from datamods.training.loop import BadExample, Interrupted, Loop
    from datamods.training.summaries import DEMO_NOTICE, Summaries

    check_names(config)
    options, unopened = build(config["trainer"], "trainer"), build(config["data"], "data")
    strategy = build(config["strategy"], "strategy").start(startup.said, unopened.global_batch)
    precision = set_precision(saved["precision"] if saved else config["precision"], unopened.mixes_precision)
    if options.deterministic:
        tf.config.experimental.enable_op_determinism()
    task = _opened(config, folder, saved, unopened)
    module = task.module
    stepper = build_stepper(config, strategy, task, options)
    model, devices, replicas = stepper.model, device_names(strategy), strategy.num_replicas_in_sync
    with contextlib.closing(Summaries(folder / record["board"] if chief else None, module.path is None)) as summaries:
        loop = Loop(stepper, folder, summaries, chief, alone=not several)
        about = (
            f"{'Resuming at step ' + str(loop.step) + ' of' if loop.step else 'Training for'} {loop.last_step} steps: "
            f"{model.name}, {model.count_params():,} weights, {'supervised' if task.supervised else 'unsupervised'}, "
            f"{precision} on {', '.join(devices)}{f' ({replicas} replicas in all)' * several}."
        )
        log.info("%s", about)
        if chief:
            earlier = Ledger.load(folder) if saved and "format_1_digests" not in saved else None
            Ledger.of(module, earlier).save(folder)
            # Uncached examples are hashed as training reads them.
            if not all(table.cached for table in module.data.tables):
                loop.before_saving = lambda: Ledger.of(module, earlier).save(folder)
            learned = {"fitted": module.fitted(), "decoder": resuming.decoder(module)}
            learned |= {"spec": task.spec.to_json(), "class_names": None if module.episodic else module.class_names}
            runs.write_json(folder / runs.RUN, record | {"started": True, "precision": precision} | learned)
            (folder / runs.RESULT).unlink(missing_ok=True)
            summaries.note("run", f"{about}\n\n{json.dumps(config, indent=2, ensure_ascii=False)}")
            if module.path is None:
                summaries.note("demo_data", DEMO_NOTICE)
            runs.show_settings(folder, "running")
        carry_on = f"datamods train {console.override('resume', folder)}"
        try:
            loop.run()
        except Interrupted as stop:
            log.warning("%s To carry on:\n  %s", stop, carry_on)
            raise SystemExit(stop.exit_code) from None
        except BadExample as stop:
            forget_damage(module, str(stop))
            loop.before_saving()
            log.warning(
                "Stopped at step %d, which is saved. Restore the file, or add data.skip_bad=true, and carry on:\n  %s",
                stop.step,
                carry_on,
            )
            raise DataError(str(stop)) from None
        result = _conclude(loop) | {"precision": precision, "replicas": replicas, "devices": devices}
        loop.before_saving()
        return result


def _relabelled(old: dict[str, Any], new: dict[str, Any], config: Config) -> dict[str, Any]:
    """Returns a resumed run's labels, with what has been set since. Its saved config does not name its groups."""
    now = dict(flatten(config))
    return {key: now.get(key, value) for key, value in (old | {k: v for k, v in new.items() if v is not None}).items()}


def run(config: Config, folder: Path, labels: dict[str, Any], board: str = runs.BOARD) -> dict[str, Any]:
    """Trains in `folder`, carrying on if it holds a run, and returns the result.

    `labels` are its settings in HParams, and `board` names the folder of its events unless it has one.
    """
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
        known = runs.read_run(folder) if (chief or config["resume"]) and (folder / runs.RUN).exists() else None
        saved = known if known and known["started"] else None
        files = resuming.check_settings(folder, saved, config) if saved else resuming.named_files(config)
        if known and (saved or config["resume"]):
            labels, board = _relabelled(known["labels"], labels, config), known.get("board", runs.BOARD)
        record = {"config": config | {"resume": None}, "labels": labels, "board": board, "files": files}
        if chief:
            for place in (folder, folder / "checkpoints"):
                sweep_partial(place)
            if not saved:  # So that a run that is stopped while its cache fills can be resumed.
                runs.write_json(folder / runs.RUN, record | {"started": False})
        try:
            result = _train(config | {"resume": None}, folder, record, saved)
        except BaseException as error:
            if chief and (folder / board).exists() and not (folder / runs.RESULT).exists():
                with contextlib.suppress(OSError):  # A full disk must not hide its own message.
                    runs.show_settings(folder, "failed" if isinstance(error, Exception) else "stopped")
            raise
        if chief:
            runs.write_json(folder / runs.RESULT, result)
            runs.show_settings(folder, "done")
    return result


def _stop_with_parent() -> None:
    os.read(0, 1)  # It returns when the sweep's end of the pipe closes.
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    """Runs a sweep's job, which arrives as one line of JSON on standard input."""
    job = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning to submitit, which then stops this job in order.
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    sys.path += [place for place in job["sys_path"] if place not in sys.path]
    console.start_logging()
    allow_local_imports()
    with console.reported():
        run(job["config"], Path(job["folder"]), job["labels"], job["board"])


if __name__ == "__main__":
    main()
