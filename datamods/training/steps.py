"""The compiled training and evaluation steps, for any strategy."""

import contextlib
import functools
import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from datamods.errors import ConfigError
from datamods.pipeline.feed import Batch
from datamods.pipeline.threads import in_order
from datamods.tasks import Rows, Task
from datamods.tasks.base import Networks
from datamods.tf_data.datasets import as_dataset
from datamods.training.descent import Descent, Group
from datamods.training.options import Options

Shares = tuple[tf.Tensor, ...]  # Of one step's losses: a vector for each of this process's replicas.


def _unpacked(matrix: np.ndarray, columns: dict[str, tf.TensorSpec]) -> Rows:
    ends = np.cumsum([spec.shape[1:].num_elements() for spec in columns.values()])
    parts = zip(columns.items(), np.split(matrix, ends[:-1], axis=1))
    return {name: part.reshape(-1, *spec.shape[1:]).astype(spec.dtype.name) for (name, spec), part in parts}


class Scorer:
    """Runs a model over evaluation splits."""

    def __init__(self, strategy: tf.distribute.Strategy, task: Task, model: keras.Model, options: Options) -> None:
        self.strategy, self.task, self.model, self.options = strategy, task, model, options
        self.module, self._batcher = task.module, functools.cache(task.batcher)
        ids = strategy.experimental_distribute_values_from_function(lambda place: place.replica_id_in_sync_group)
        own, total = strategy.experimental_local_results(ids), strategy.num_replicas_in_sync
        self.context = tf.distribute.InputContext(total // len(own), int(own[0]) // len(own), total)
        self._steps: dict[Any, Any] = {}  # For each layout of batches.
        self._columns: dict[str, tf.TensorSpec] = {}

    def _fetch(self, batches: Iterator[Batch]) -> list[Batch]:
        """Takes one batch for each of this process's replicas.

        tf.distribute's own iterators are not used: they crash the process if dropped while a batch is being read.
        """
        return [next(batches) for _ in self.strategy.extended.worker_devices]

    def _spread(self, own: list[Batch]) -> Any:
        distribute = self.strategy.experimental_distribute_values_from_function
        return distribute(lambda place: own[place.replica_id_in_sync_group % len(own)])

    def _score(self, batch: Batch) -> tf.Tensor:
        """Packs the results into one float64 matrix, which holds them all exactly and takes one collective."""
        outputs = self.task.predict(self.model, batch, training=False)
        rows: Batch = {name: batch[name] for name in ("index", "valid") if name in batch}
        rows |= {"loss": self.task.loss(batch, outputs)} | self.task.score(batch, outputs)
        self._columns = {name: tf.TensorSpec.from_tensor(value) for name, value in rows.items()}
        size = batch["valid"].shape[0]
        return tf.concat([tf.reshape(tf.cast(value, tf.float64), [size, -1]) for value in rows.values()], axis=1)

    def _score_next(self, batches: Iterator[Batch]) -> tf.Tensor:
        return self.strategy.gather(self.strategy.run(self._score, (self._spread(self._fetch(batches)),)), axis=0)

    def rows(self, split: str, progress: bool = True) -> Rows:
        """Returns the task's results for every example of a split, once each, on every worker."""
        batcher = self._batcher(split)
        batches = iter(as_dataset(batcher.evaluation(split, self.context)))
        if (layout := tuple(batches.element_spec.items())) not in self._steps:
            traced = tf.function(self._score_next, autograph=False).get_concrete_function(batches)
            self._steps[layout] = traced, self._columns
        (step, columns), parts, left = self._steps[layout], [], batcher.sampler.count(split)
        with tqdm(desc=f"Scoring {split}", total=left, leave=False, disable=None if progress else True) as bar:
            while left > 0:
                rows = _unpacked(step(batches).numpy(), columns)
                valid = rows.pop("valid")
                parts.append({name: value[valid] for name, value in rows.items()})
                left -= len(valid)
                bar.update(valid.sum())
        return self.task.joined(split, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def exported(self, split: str, rows: Rows, folder: Path | None) -> dict[str, float]:
        """Has the task write its predictions, and returns any metrics of that. Other workers give no `folder`."""
        metrics = self.task.export(split, rows, folder) if folder else {}
        if task := self.task.second_pass(split):
            scorer = Scorer(self.strategy, task, self.model, self.options)
            metrics |= scorer.exported(split, scorer.rows(split, bool(folder)), folder)
        return metrics


class Stepper(Scorer):
    """Also updates the networks.

    Attributes:
        waited: The seconds that updates have waited for data.
    """

    def __init__(
        self, strategy: tf.distribute.Strategy, task: Task, networks: Networks, options: Options, groups: list[Group]
    ) -> None:
        super().__init__(strategy, task, networks["model"], options)
        self.networks, self.groups, self.waited = networks, groups, 0.0
        self._own, self._loss_names = [group for group in groups if group.network == "model"], list[str]()

    @property
    def variables(self) -> dict[str, list[keras.Variable]]:
        """All that a checkpoint holds, by its name there."""
        others = {f"network_{name}": one.variables for name, one in self.networks.items() if one is not self.model}
        optimizers = [variable for group in self.groups for variable in group.optimizer.variables]
        return {"model": self.model.variables, "optimizer": optimizers} | others

    @property
    def averages(self) -> bool:
        """Whether the optimizers hold a moving average of the weights, which they do from the first update on."""
        optimizer = self._own[0].inner
        return bool(getattr(optimizer, "use_ema", False)) and int(optimizer.iterations.numpy()) > 0

    def take_average(self) -> None:
        for group in self._own if self.averages else ():
            group.optimizer.finalize_variable_values(group.variables)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Gives the model its averaged weights, if there are any, and then its own again."""
        variables = self.model.trainable_variables if self.averages else []
        own = [variable.numpy() for variable in variables]
        self.take_average()
        try:
            yield
        finally:
            for variable, value in zip(variables, own):
                variable.assign(value)

    def _update(self, batches: list[Batch]) -> tf.Tensor:
        descent = Descent(self.networks, self.groups, self.options, batches, self.module.global_batch * len(batches))
        rate = tf.cast(self._own[0].optimizer.learning_rate, tf.float32) / self._own[0].scale  # The run's own.
        rate *= tf.cast(tf.equal(descent.replica.replica_id_in_sync_group, 0), tf.float32)
        descent.step(self.task.update)
        if "model" not in descent.losses:
            raise ConfigError(f"The task's update has the losses {list(descent.losses)}. Name the main one 'model'.")
        self._loss_names = ["loss" if name == "model" else f"{name}_loss" for name in descent.losses]
        self._loss_names.append("learning_rate")
        return tf.stack([tf.cast(loss, tf.float32) for loss in [*descent.losses.values(), rate]])

    def _step(self, fed: list[list[Batch]]) -> tuple[tf.Tensor, ...]:
        return self.strategy.experimental_local_results(
            self.strategy.run(self._update, (list(map(self._spread, fed)),))
        )

    def _placed(self, batches: Iterator[Batch]) -> list[list[Batch]]:
        """Takes one step's batches, each on the device of its replica."""

        def on(device: str, batch: Batch) -> Batch:
            with tf.device(device):
                return tf.nest.map_structure(tf.identity, batch)

        devices = self.strategy.extended.worker_devices
        return [list(map(on, devices, self._fetch(batches))) for _ in range(self.options.accumulate)]

    def updates(self, step: int) -> Generator[tuple[Shares, Batch], None, None]:
        """Makes an update at each turn, from `step` on. Another thread meanwhile puts the next batch on its device.

        Yields the losses, which stay on their devices for `losses` to fetch, and the first batch that was fed.
        """
        batches = iter(self.module.train_dataset(step * self.options.accumulate, self.context))
        fetch = tf.function(self._placed, autograph=False).get_concrete_function(batches)
        update = None
        with contextlib.closing(in_order(fetch, itertools.repeat(batches), threads=1, depth=0)) as ahead:
            while True:
                asked, fed = time.perf_counter(), next(ahead)
                self.waited += time.perf_counter() - asked
                update = update or tf.function(self._step, autograph=False).get_concrete_function(fed)
                yield update(fed), fed[0][0]

    def over_workers(self, values: np.ndarray) -> np.ndarray:
        """Returns the sum of what each worker gives. All must call it at the same step."""
        if self.context.num_input_pipelines == 1:
            return values
        own = len(self.strategy.extended.worker_devices)
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda place: tf.constant(values * (place.replica_id_in_sync_group % own == 0), tf.float32)
        )
        return self.strategy.reduce("SUM", spread, axis=None).numpy()

    def losses(self, steps: Sequence[Shares]) -> dict[str, np.ndarray]:
        """Waits for the devices, and returns each loss, and the `learning_rate`, at each of these steps."""
        own = np.array([[replica.numpy() for replica in step] for step in steps], float).sum(axis=1)
        return dict(zip(self._loss_names, self.over_workers(own).T))
