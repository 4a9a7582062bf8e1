"""The training loop."""

import contextlib
import functools
import importlib.util
import logging
import math
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from datamods import pictures
from datamods.errors import ConfigError, DataError, TrainingError, data_error_in, suggest
from datamods.formats.files import atomic_write
from datamods.training.checkpoints import BEST, Arrays, Checkpoints, snapshot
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
        self.seconds = {"training": 0.0, "waiting": 0.0}
        self._signal, self._non_finite, self._measures = 0, 0, list[Shares]()
        self._latest: tuple[int, Any] | None = None  # The last validation: its step and its rows.
        if self.step > self.last_step:
            raise ConfigError(
                f"The run is at step {self.step}, past the {self.last_step} asked for. Raise trainer.steps."
            )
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
        """Returns whether a signal ended it."""
        if self.state.get("validation_due"):
            self._validate_in_turn()
        if self.step == self.last_step:
            return False
        options, first, begun = self.options, self.step, time.perf_counter()
        with contextlib.closing(self.stepper.updates(self.step)) as updates, contextlib.ExitStack() as profiler:
            while self.step < self.last_step and not self.out_of_patience:
                if self._told_to_stop():
                    return True
                self._profile(profiler)
                measures, fed = next(updates)
                self._measures.append(measures)
                step = self.state["step"] = self.step + 1
                bar.update()
                validate, save = step % options.eval_every == 0, step % options.checkpoint_every == 0
                draw = validate or step in (1, self.last_step)
                if not (draw or save or step % options.log_every == 0 or step == first + 1):
                    continue
                loss = self._log(begun, warm=step > first + 1)
                bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                self.state["validation_due"] = validate and "val" in self.module.splits
                if save or self.state["validation_due"]:  # Saved first, since validating is long and can fail.
                    self._save()
                if draw and self.chief and options.pictures:
                    self._draw(fed)
                if self.state["validation_due"]:
                    self._validate_in_turn()
                begun = time.perf_counter()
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

    def _log(self, begun: float, warm: bool) -> float:
        """Fetches the losses since the last call, which is the only time that the loop waits for the device."""
        named = self.stepper.losses(self._measures)
        seconds, waited, losses = time.perf_counter() - begun, self.stepper.waited, sum(named.values(), np.zeros(1))
        self._measures, self.stepper.waited = [], 0.0
        for step, loss in enumerate(losses, self.step - len(losses) + 1):
            self._non_finite = 0 if math.isfinite(loss) else self._non_finite + 1
            if self._non_finite >= self.options.nan_patience:
                if self.chief:  # The weights that gave the first such loss are ruined, even if finite.
                    self.checkpoints.discard(step - self._non_finite)
                raise self._diverged(f"The loss was not finite for {self._non_finite} steps in a row")
        values = {name: float(own.mean()) for name, own in named.items()} | {
            "learning_rate": self.stepper.learning_rate
        }
        if warm:  # The first step is mostly compilation.
            self.seconds["training"] += seconds
            self.seconds["waiting"] += waited
            examples = len(losses) * self.options.accumulate * self.module.global_batch
            values |= {"examples_per_second": examples / seconds, "data_wait_share": waited / seconds}
        self.summaries.scalars("train", values, self.step)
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
        if self._non_finite:  # The weights that gave such a loss must not displace good ones.
            if self.step >= self.last_step:
                raise self._diverged("The loss is not finite")
            return
        arrays = snapshot(unaveraged=self.stepper.model.trainable_variables) if self.stepper.averages else {}
        with self.stepper.averaged():
            arrays |= self._snapshot()
        if self.chief:
            self.before_saving()
            self.checkpoints.save(arrays, self.state, self.options.keep_checkpoints)
            self.summaries.flush()

    def rows(self, split: str) -> Any:
        if split != "val" or self.weights == "best":
            return self.stepper.rows(split, self.chief)
        if not self._latest or self._latest[0] != self.step:
            self.validate()
        assert self._latest
        return self._latest[1]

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
        self._latest = self.step, rows
        log.info("Step %d on val: %s", self.step, describe(metrics))
        self.summaries.scalars("val", metrics, self.step)
        for name, figure in self.task.figures("val", rows).items():
            self.summaries.pictures(f"val/{name}", [figure], self.step)
        sign, best = -1 if self.monitor == "loss" else 1, self.state["best"]
        score = sign * metrics[self.monitor] if math.isfinite(metrics[self.monitor]) else -math.inf
        if score > (sign * best["value"] if best else -math.inf):
            self.state["best"] = {"step": self.step, "metric": self.monitor, "value": metrics[self.monitor]}
            arrays = self._snapshot()
            if self.chief:
                self.checkpoints.write(BEST, arrays, self.state)
        return score

    @functools.cached_property
    def _predict(self) -> Any:
        return tf.function(lambda batch: self.task.predict(self.stepper.model, batch, False), autograph=False)

    def _draw(self, batch: Any) -> None:
        """Draws the first examples of the very batch that the last update took, beside the same ones unaugmented."""
        strategy, module = self.stepper.strategy, self.module
        size = module.global_batch // strategy.num_replicas_in_sync
        count = 1 if module.episodic else min(self.options.pictures, size)
        examples, outputs = _rows(batch, count), _rows(self._predict(batch), count)
        cells = [[pictures.captioned(module.draw(example), module.caption(example))] for example in examples]
        if module.ops():
            start = (self.step - 1) * self.options.accumulate * module.global_batch
            for cell, plain in zip(cells, _rows(module.sample(start + np.arange(count), augmented=False), count)):
                cell.insert(0, pictures.captioned(module.draw(plain), "not augmented"))
        self.summaries.examples("train/inputs", cells, self.step)
        drawn = [pictures.captioned(self.task.draw(*pair), module.caption(pair[0])) for pair in zip(examples, outputs)]
        self.summaries.pictures("train/predictions", drawn, self.step)


def _rows(batch: Any, count: int) -> list[Any]:
    arrays = tf.nest.map_structure(np.asarray, batch)
    return [tf.nest.map_structure(lambda array, row=row: array[row], arrays) for row in range(count)]
