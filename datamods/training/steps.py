"""The compiled training and evaluation steps, for any strategy."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from datamods.pipeline.feed import Batch
from datamods.tasks import Rows, Task
from datamods.tf_data.datasets import as_dataset
from datamods.training.options import Options


class Scorer:
    """Runs a model over evaluation splits."""

    def __init__(self, strategy: tf.distribute.Strategy, task: Task, model: keras.Model, options: Options) -> None:
        self.strategy, self.task, self.model, self.options = strategy, task, model, options
        self.module, self._batcher = task.module, functools.cache(task.batcher)
        ids = strategy.experimental_distribute_values_from_function(lambda place: place.replica_id_in_sync_group)
        own, total = strategy.experimental_local_results(ids), strategy.num_replicas_in_sync
        self.context = tf.distribute.InputContext(total // len(own), int(own[0]) // len(own), total)
        self._steps: dict[str, Any] = {}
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

    def _unpacked(self, matrix: np.ndarray) -> Rows:
        ends = np.cumsum([spec.shape[1:].num_elements() for spec in self._columns.values()])
        parts = zip(self._columns.items(), np.split(matrix, ends[:-1], axis=1))
        return {name: part.reshape(-1, *spec.shape[1:]).astype(spec.dtype.name) for (name, spec), part in parts}

    def rows(self, split: str, progress: bool = True) -> Rows:
        """Returns the task's results for every example of a split, once each, on every worker."""
        batcher = self._batcher(split)
        batches = iter(as_dataset(batcher.evaluation(split, self.context)))
        if split not in self._steps:
            self._steps[split] = tf.function(self._score_next, autograph=False).get_concrete_function(batches)
        step, parts, left = self._steps[split], [], batcher.sampler.count(split)
        with tqdm(desc=f"Scoring {split}", total=left, leave=False, disable=None if progress else True) as bar:
            while left > 0:
                rows = self._unpacked(step(batches).numpy())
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
    """Also updates the model."""

    def __init__(
        self, strategy: tf.distribute.Strategy, task: Task, model: keras.Model, options: Options, optimizer: Any
    ) -> None:
        super().__init__(strategy, task, model, options)
        self.optimizer = optimizer
        self._gradients = (
            tf.function(self._backward, jit_compile=True, autograph=False) if options.xla else self._backward
        )

    def _backward(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns this replica's share of the mean loss over the whole update, and its gradient."""
        variables = self.model.trainable_variables
        with tf.GradientTape() as tape:
            losses = self.task.loss(batch, self.task.predict(self.model, batch, training=True))
            penalty = sum(tf.cast(loss, tf.float32) for loss in self.model.losses) / self.strategy.num_replicas_in_sync
            loss = (tf.reduce_sum(losses) / self.module.global_batch + penalty) / self.options.accumulate
            scaled = self.optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _update(self, batches: list[Batch]) -> tf.Tensor:
        with tf.control_dependencies(tf.nest.flatten(batches)):  # A batch that cannot be read then changes nothing.
            return self._update_from(batches)

    def _update_from(self, batches: list[Batch]) -> tf.Tensor:
        loss, gradients = self._gradients(batches[0])
        for batch in batches[1:]:
            with tf.control_dependencies(gradients):  # One batch's activations at a time.
                more, others = self._gradients(tf.nest.map_structure(tf.identity, batch))
            loss, gradients = loss + more, list(map(tf.add, gradients, others))
        if self.options.clip_norm or isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            # Keras would clip, and look for overflow, in each replica's own gradient, and only then sum them.
            gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
            if self.options.clip_norm:
                gradients, _ = tf.clip_by_global_norm(
                    gradients, self.optimizer.scale_loss(tf.constant(self.options.clip_norm))
                )
            gradients = [gradient / self.strategy.num_replicas_in_sync for gradient in gradients]
        self.optimizer.apply(gradients, self.model.trainable_variables)
        return loss

    def _now(self) -> tf.Tensor:
        """TensorFlow's own clock is the cheaper, but refuses to run once ops must be deterministic."""
        if not self.options.deterministic:
            return tf.timestamp()
        return tf.ensure_shape(tf.numpy_function(lambda: np.float64(time.time()), [], tf.float64), [])

    @property
    def averages(self) -> bool:
        """Whether the optimizer holds a moving average of the weights, which it does from the first update on."""
        optimizer = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        return bool(getattr(optimizer, "use_ema", False)) and int(optimizer.iterations.numpy()) > 0

    def take_average(self) -> None:
        if self.averages:
            self.optimizer.finalize_variable_values(self.model.trainable_variables)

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

    def _step(self, batches: Iterator[Any]) -> tuple[tf.Tensor, Any]:
        with tf.control_dependencies([asked := self._now()]):
            fed = [self._fetch(batches) for _ in range(self.options.accumulate)]
        with tf.control_dependencies(tf.nest.flatten(fed)):
            waited = self._now() - asked
        loss = self.strategy.reduce("SUM", self.strategy.run(self._update, (list(map(self._spread, fed)),)), axis=None)
        return tf.stack([tf.cast(loss, tf.float64), waited]), fed[0][0]

    def updater(self, step: int) -> Callable[[], tuple[tf.Tensor, Batch]]:
        """Returns a function that makes the next update from `step` on.

        It gives [the loss, the seconds spent waiting for data], and the first batch that this process was fed.
        """
        batches = iter(self.module.train_dataset(step * self.options.accumulate, self.context))
        # A concrete function would keep only the iterator's handle, and its Python reader would be collected.
        return tf.function(lambda: self._step(batches), autograph=False)

    def anyone(self, flag: bool) -> bool:
        """Returns whether any worker passed True. All must call it at the same step."""
        flags = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant(float(flag)))
        return bool(self.strategy.reduce("SUM", flags, axis=None) > 0)
