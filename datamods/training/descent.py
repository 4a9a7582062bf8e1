"""Gradient descent on one replica: accumulation, loss scaling, the sum over replicas, and clipping."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from datamods.errors import ConfigError
from datamods.pipeline.feed import Batch
from datamods.tasks.base import Losses, Networks
from datamods.training.options import Options

_SEED_STRIDE = 7_919_003  # Between the dropout seeds of two replicas. Keras counts up from its seeds in ones.


@dataclasses.dataclass(frozen=True)
class Group:
    """Weights of one network that share an optimizer."""

    network: str
    variables: Sequence[keras.Variable]
    optimizer: Any
    scale: float = 1.0  # Of the run's learning rate.

    def __post_init__(self) -> None:
        self.optimizer.build(self.variables)
        # Keras would sum gradients over replicas once more, and has no public way to say that they are summed.
        assert self.inner._all_reduce_sum_gradients
        self.inner._all_reduce_sum_gradients = list

    @property
    def inner(self) -> Any:
        return getattr(self.optimizer, "inner_optimizer", self.optimizer)


def _summed(values: list[tf.Tensor]) -> list[tf.Tensor]:
    replica = tf.distribute.get_replica_context()
    return replica.all_reduce("SUM", values) if replica.num_replicas_in_sync > 1 and values else values


class Descent:
    """Holds what one replica does in one step, while that is traced.

    Attributes:
        losses: This replica's share of the mean of each loss that has been computed.
    """

    def __init__(
        self, networks: Networks, groups: Sequence[Group], options: Options, batches: list[Batch], examples: int
    ) -> None:
        self.networks, self.groups, self.options, self.batches = networks, groups, options, batches
        self.examples, self.losses = examples, dict[str, tf.Tensor]()
        self.replica = tf.distribute.get_replica_context()

    def _of(self, network: str) -> list[Group]:
        return [group for group in self.groups if group.network == network]

    def _share(self, name: str, values: tf.Tensor) -> tf.Tensor:
        if values.shape.rank == 0:
            raise ConfigError(f"The task's loss '{name}' is one number. Give one value for each example.")
        return tf.reduce_sum(values) / self.examples

    def _backward(self, losses_of: Losses, batch: Batch) -> tuple[dict[str, tf.Tensor], dict[str, list[tf.Tensor]]]:
        with tf.GradientTape(persistent=len(self.networks) > 1) as tape:
            losses = {name: self._share(name, values) for name, values in losses_of(batch).items()}
            scaled = {}
            for name in (name for name in self.networks if name in losses):
                penalty = sum(tf.cast(loss, tf.float32) for loss in self.networks[name].losses)
                losses[name] += penalty / self.replica.num_replicas_in_sync / len(self.batches)
                scaled[name] = self._of(name)[0].optimizer.scale_loss(losses[name])
        if not scaled:
            raise ConfigError(f"The task's update has the losses {list(losses)}. Name one of {list(self.networks)}.")
        gradients = {}
        for name, loss in scaled.items():
            variables = [variable for group in self._of(name) for variable in group.variables]
            found = tape.gradient(loss, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
            gradients[name] = list(map(tf.convert_to_tensor, found))
        return losses, gradients

    def _apply(self, groups: Sequence[Group], gradients: list[tf.Tensor]) -> None:
        """Keras would clip, and look for overflow, in each replica's own gradient. These are the sums."""
        first = groups[0].optimizer
        if self.options.clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, first.scale_loss(tf.constant(self.options.clip_norm)))
        poison = None
        if len(groups) > 1 and first is not groups[0].inner:  # They skip a step together, and so keep one loss scale.
            poison = tf.add_n([tf.reduce_sum(0 * gradient) for gradient in gradients])
        for group in groups:
            own, gradients = gradients[: len(group.variables)], gradients[len(group.variables) :]
            group.optimizer.apply(own if poison is None else [own[0] + poison, *own[1:]], group.variables)

    def descend(self, losses_of: Losses) -> None:
        def backward(batch: Batch) -> Any:
            return self._backward(losses_of, batch)

        compute = tf.function(backward, jit_compile=True, autograph=False) if self.options.xla else backward
        totals = compute(self.batches[0])
        for batch in self.batches[1:]:
            with tf.control_dependencies(tf.nest.flatten(totals)):  # One batch's activations at a time.
                totals = tf.nest.map_structure(tf.add, totals, compute(tf.nest.map_structure(tf.identity, batch)))
        self.losses |= totals[0]
        for name, gradients in totals[1].items():
            self._apply(self._of(name), _summed(gradients))

    def step(self, update: Any) -> None:
        """Calls a task's `update`. Keras leaves to each replica its own statistics, and gives all the same seeds."""
        replicas = self.replica.num_replicas_in_sync
        state = [one for network in self.networks.values() for one in network.variables] if replicas > 1 else []
        seeds = [one for one in state if one.name == "seed_generator_state"]
        statistics = [one for one in state if one.name in ("moving_mean", "moving_variance")]
        offset = tf.stack([self.replica.replica_id_in_sync_group * _SEED_STRIDE, 0]) if seeds else None
        for seed in seeds:
            seed.assign(seed + tf.cast(offset, seed.dtype))
        before = [tf.identity(one.value.read_value()) for one in statistics]
        update(self.networks, self.descend)
        for one, old, change in zip(statistics, before, _summed([a.value - b for a, b in zip(statistics, before)])):
            one.assign(old + change / replicas)
        for seed in seeds:
            seed.assign(seed - tf.cast(offset, seed.dtype))
