"""The training loop."""

import contextlib
import functools
import importlib.util
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from datamods.errors import ConfigError, DataError, TrainingError, data_error_in, suggest
from datamods.formats.files import atomic_write
from datamods.pipeline.feed import Batch
from datamods.pipeline.splits import TRAIN_SAMPLE
from datamods.training.checkpoints import BEST, Arrays, Checkpoints, snapshot
from datamods.training.showing import Gallery
from datamods.training.signals import on_stop
from datamods.training.steps import Shares, Stepper
from datamods.training.summaries import Summaries

log = logging.getLogger(__name__)

_STEPS_BETWEEN_VOTES = 10  # Workers must stop at one step, and asking each other costs a round trip.


class Interrupted(Exception):  # noqa: N818
    """A signal stopped the run, after its state was saved."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(f"Stopped at step {step}, which is saved.")
        self.exit_code = 128 + number


class BadExample(Exception):  # noqa: N818
    """An example that could not be read stopped the run, after its state was saved."""

    def __init__(self, cause: str, step: int) -> None:
        super().__init__(cause)
        self.step = step


class Validation(NamedTuple):
    step: int
    rows: Any
    metrics: dict[str, float]


def describe(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


class Loop:
    """Trains from the newest checkpoint in `folder`, or from the start. Only the chief writes there."""

    def __init__(self, stepper: Stepper, folder: Path, summaries: Summaries, chief: bool, alone: bool) -> None:
        self.stepper, self.folder, self.summaries, self.chief, self.alone = stepper, folder, summaries, chief, alone
        self.task, self.module, self.options = stepper.task, stepper.module, stepper.options
        self.checkpoints, self.monitor = Checkpoints(folder), self.options.monitor or self.task.objective
        self._variables = stepper.variables
        restored = self.checkpoints.restore(False, **self._variables, unaveraged=stepper.model.trainable_variables)
        self.state = restored or {"step": 0, "best": None, "scores": []}
        if restored:  # A run's last validation comes after its last save.
            with contextlib.suppress(TrainingError):
                self.state["best"] = (self.checkpoints.restore(best=True) or restored)["best"]
        self.before_saving: Callable[[], None] = lambda: None
        self.weights = "last"  # Which checkpoint the final model is.
        self.seconds = {"training": 0.0, "waiting": 0.0, "drawing": 0.0}
        self.gallery = Gallery(self.task, stepper.model, summaries, self.options.pictures * chief)
        self._fed: Batch | None = None  # By the last step, until it is drawn.
        self._begun, self._timed = 0.0, np.zeros(3)  # Since the last point: steps, their seconds, and those of waiting.
        self._signal, self._non_finite, self._measures = 0, 0, list[Shares]()
        self.latest: Validation | None = None
        if self.step > self.last_step:
            raise ConfigError(
                f"The run is at step {self.step}, past the {self.last_step} asked for. Raise trainer.steps."
            )
        if (written := self.state.pop("events", None)) is not None and self.step < self.last_step:
            summaries.rewind(written)
        elif not restored:
            summaries.rewind({})
        if self.options.patience and "val" not in self.module.splits:
            raise ConfigError("trainer.patience needs validation data. Set data.val_path or data.val_fraction.")
        if self.options.monitor and not restored and "val" in self.module.splits:
            self._scored()  # Only scoring tells which metrics there are.

    @property
    def step(self) -> int:
        return int(self.state["step"])

    @functools.cached_property
    def last_step(self) -> int:
        if self.options.epochs is None:
            return self.options.steps
        return math.ceil(self.options.epochs * self.module.steps_per_epoch / self.options.accumulate)

    @property
    def out_of_patience(self) -> bool:
        scores = self.state["scores"]
        return bool(self.options.patience and scores and len(scores) - 1 - np.argmax(scores) >= self.options.patience)

    @property
    def last_score(self) -> float | None:
        """The monitored metric at the last validation that was made in its turn."""
        score = self.state["scores"][-1] * (-1 if self.monitor == "loss" else 1)
        return float(score) if math.isfinite(score) else None

    def _note(self, number: int) -> None:
        self._signal = number

    def _told_to_stop(self) -> bool:
        if self.alone:
            return bool(self._signal)
        return self.step % _STEPS_BETWEEN_VOTES == 0 and bool(self.stepper.over_workers(np.array(self._signal)))

    def run(self) -> None:
        hidden = None if self.chief else True
        with (
            on_stop(self._note),
            tqdm(desc="Training", initial=self.step, total=self.last_step, leave=False, disable=hidden) as bar,
        ):
            try:
                stopped = self._train(bar)
            except (DataError, tf.errors.OpError) as error:
                if not (bad := data_error_in(error)) or not self.alone:
                    raise
                self._save()
                raise BadExample(bad, self.step) from None
            self._save()
            if not stopped:  # These come after the save, so that a run which is extended takes them back.
                if self.state.get("window"):
                    self._log()
                self._draw()
            if self.step < self.last_step and not stopped and self.state["best"]:  # Its patience has run out.
                self.checkpoints.restore(best=True, model=self.stepper.model.variables)
                self.weights = "best"
            else:
                self.stepper.take_average()
            if self.chief:
                with atomic_write(self.folder / "model.keras") as partial:
                    self.stepper.model.save(partial)
        if stopped:
            raise Interrupted(self._signal or signal.SIGTERM, self.step)

    def _train(self, bar: Any) -> bool:
        """Returns whether a signal ended it. What it logs depends on the step alone, and not on where a run began."""
        if self.state.get("validation_due"):
            self._validate_in_turn()
        if self.step == self.last_step:
            return False
        options, first, self._begun = self.options, self.step, time.perf_counter()
        with contextlib.closing(self.stepper.updates(self.step)) as updates, contextlib.ExitStack() as profiler:
            while self.step < self.last_step and not self.out_of_patience:
                if self._told_to_stop():
                    return True
                self._profile(profiler)
                measures, self._fed = next(updates)
                self._measures.append(measures)
                step = self.state["step"] = self.step + 1
                bar.update()
                validate, save = step % options.eval_every == 0, step % options.checkpoint_every == 0
                logs = step == 1 or step % options.log_every == 0
                if not (validate or save or logs or step in (first + 1, self.last_step)):
                    continue
                self._collect(warm=step > first + 1)
                if logs:
                    bar.set_postfix_str(f"loss {self._log():.4g}", refresh=False)
                    self.state["window"] = None
                if validate or step == 1:
                    self._draw()
                self.state["validation_due"] = validate and "val" in self.module.splits
                if save or self.state["validation_due"]:  # Saved first, since validating is long and can fail.
                    self._save()
                if self.state["validation_due"]:
                    self._validate_in_turn()
                self._begun = time.perf_counter()
        return False

    def _validate_in_turn(self) -> None:
        with self.stepper.averaged():
            self.state["scores"].append(self.validate())
        self.state["validation_due"] = False

    def _profile(self, profiler: contextlib.ExitStack) -> None:
        if self.options.profile and self.chief:
            if self.step == self.options.profile[0]:
                if not any(map(importlib.util.find_spec, ("xprof", "tensorboard_plugin_profile"))):
                    log.warning("TensorBoard needs a plugin to show this profile: pip install xprof")
                profiler.enter_context(tf.profiler.experimental.Profile(str(self.summaries.folder)))
            if self.step == self.options.profile[1]:
                profiler.close()

    def _collect(self, warm: bool = True) -> None:
        """Fetches the losses since the last call, which is the only time that the loop waits for the device."""
        if not self._measures:
            return
        named, count = self.stepper.losses(self._measures), len(self._measures)
        if warm:  # The first step is mostly compilation.
            self._timed += [count, time.perf_counter() - self._begun, self.stepper.waited]
            self.seconds["training"] += time.perf_counter() - self._begun
            self.seconds["waiting"] += self.stepper.waited
        self._measures, self.stepper.waited, rate = [], 0.0, named.pop("learning_rate")[-1]
        window = self.state.get("window") or {"steps": 0, "sums": {}}  # Since the last point; checkpoints keep it.
        sums = {name: sum(own.tolist(), window["sums"].get(name, 0.0)) for name, own in named.items()}
        self.state["window"] = {"steps": window["steps"] + count, "sums": sums, "learning_rate": float(rate)}
        for step, loss in enumerate(np.sum(list(named.values()), axis=0), self.step - count + 1):
            self._non_finite = 0 if math.isfinite(loss) else self._non_finite + 1
            if self._non_finite >= self.options.nan_patience:
                if self.chief:  # The weights that gave the first such loss are ruined, even if finite.
                    self.checkpoints.discard(step - self._non_finite)
                raise self._diverged(f"The loss was not finite for {self._non_finite} steps in a row")

    def _log(self) -> float:
        window, (steps, seconds, waited), self._timed = self.state["window"], self._timed, np.zeros(3)
        values = {name: total / window["steps"] for name, total in window["sums"].items()}
        values["learning_rate"] = window["learning_rate"]
        if steps:
            examples = steps * self.options.accumulate * self.module.global_batch
            values |= {"examples_per_second": examples / seconds, "data_wait_share": waited / seconds}
        self.summaries.scalars("train", values, self.step)
        self.summaries.overview({"loss": values["loss"]}, self.step, validation=False)
        log.debug("step %d  %s", self.step, describe(values))
        return values["loss"]

    def _diverged(self, cause: str) -> TrainingError:
        kept = self.checkpoints.newest_first()
        return TrainingError(
            f"{cause}, by step {self.step}. Lower optimizer.learning_rate, set trainer.clip_norm, or try "
            f"precision=float32. "
            + (f"The last good checkpoint is {kept[0]}." if kept else "No checkpoint had been saved.")
        )

    def _snapshot(self) -> Arrays:
        arrays = snapshot(**self._variables)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise self._diverged("The loss or the weights are no longer finite")
        return arrays

    def _save(self) -> None:
        self._collect()
        if self._non_finite:  # The weights that gave such a loss must not displace good ones.
            if self.step >= self.last_step:
                raise self._diverged("The loss is not finite")
            return
        arrays = snapshot(unaveraged=self.stepper.model.trainable_variables) if self.stepper.averages else {}
        with self.stepper.averaged():
            arrays |= self._snapshot()
        if self.chief:
            self.before_saving()
            self.checkpoints.save(
                arrays, self.state | {"events": self.summaries.sizes()}, self.options.keep_checkpoints
            )

    def rows(self, split: str) -> Any:
        if split != "val" or self.weights == "best":
            return self.stepper.rows(split, self.chief)
        if not self.latest or self.latest.step != self.step:
            self.validate()
        assert self.latest
        return self.latest.rows

    def _scored(self) -> tuple[Any, dict[str, float]]:
        rows = self.stepper.rows("val", self.chief)
        if self.monitor not in (metrics := self.task.summarise("val", rows)):
            if self.options.monitor:
                raise ConfigError(f"trainer.monitor={self.monitor} is not a metric. {suggest(self.monitor, metrics)}")
            self.monitor = "loss"  # The task's own does not apply, as with foreground ARI in empty rooms.
        return rows, metrics

    def validate(self) -> float:
        """Scores the validation split, keeps the checkpoint if it is the best, and returns a score to maximise."""
        rows, metrics = self._scored()
        self.latest = Validation(self.step, rows, metrics)
        log.info("Step %d on val: %s", self.step, describe(metrics))
        self.summaries.scalars("val", metrics, self.step)
        self.summaries.overview(
            {name: metrics[name] for name in ("loss", self.monitor) if name in metrics}, self.step, True
        )
        if self.monitor != "loss" and len(self.module.split(TRAIN_SAMPLE)):
            trained = self.task.summarise(TRAIN_SAMPLE, self.stepper.rows(TRAIN_SAMPLE, self.chief))
            self.summaries.overview({name: trained[name] for name in trained.keys() & {self.monitor}}, self.step, False)
        with self._drawing():
            self.gallery.validation(rows, self.step)
        sign, best = -1 if self.monitor == "loss" else 1, self.state["best"]
        score = sign * metrics[self.monitor] if math.isfinite(metrics[self.monitor]) else -math.inf
        if score > (sign * best["value"] if best else -math.inf):
            self.state["best"] = {"step": self.step, "metric": self.monitor, "value": metrics[self.monitor]}
            arrays = self._snapshot()
            if self.chief:
                self.checkpoints.write(BEST, arrays, self.state)
        return score

    def _draw(self) -> None:
        if self._fed:
            with self._drawing():
                self.gallery.training(
                    self._fed, (self.step - 1) * self.options.accumulate * self.module.global_batch, self.step
                )
        self._fed = None

    @contextlib.contextmanager
    def _drawing(self) -> Iterator[None]:
        begun = time.perf_counter()
        yield
        self.seconds["drawing"] += time.perf_counter() - begun
