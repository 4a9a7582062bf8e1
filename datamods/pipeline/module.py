"""The base of every datamodule. A subclass says what is particular to its task; all the rest is here."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from datamods.augment import Canvas, MixingOp, Op, picture_ops
from datamods.augment.augmenter import Augmenter
from datamods.augment.plan import Plan
from datamods.draws import Draws, mix, root_key
from datamods.errors import SKIP_ADVICE, ConfigError, DataError
from datamods.pipeline.data import Data
from datamods.pipeline.feed import ENDLESS, Batch, Feed, Planned, ReplicaSlice, finished
from datamods.pipeline.order import Order
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Examples
from datamods.settings import Count
from datamods.views import copied_bytes

if TYPE_CHECKING:
    import tensorflow as tf

Ops = Mapping[str, Op | None] | None
Border = Literal["reflect", "constant"]


@dataclasses.dataclass(frozen=True)
class Picks:
    """The examples to read.

    Attributes:
        index: Their positions in the source.
        draws: Their random streams, or None in evaluation.
        fields: Anything else that is known of each, which joins the batch.
        in_place: The fields that may be left in the cache, as `Views`.
    """

    index: np.ndarray
    draws: Draws | None = None
    fields: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    in_place: Collection[str] = ()


class DataModule(Data):
    """Gives train and evaluation pipelines. A batch is a pure function of the data, the settings and the step."""

    batch_size: Count = 32
    """global: divided among replicas, so adding devices does not change it"""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """decides the order and the augmentation, never the splits"""
    augment: Ops = picture_ops()
    """training only; null turns all off. Geometry, colour, pixel ops, mixing; top to bottom within each"""

    whole_eval_images: ClassVar[bool] = False  # Whether evaluation examples differ in size, and so come singly.

    # What a subclass gives, beside `source`.

    @abstractmethod
    def canvas(self, training: bool) -> Canvas:
        """Describes the fields to the augmenter."""

    def finish(self, batch: Batch) -> Batch:
        """Makes the final fields of one batch of augmented NumPy arrays. Several threads call it at once."""
        return batch

    @abstractmethod
    def pair(self, batch: Batch) -> tuple[Any, Any]:
        """Returns a finished batch as Keras' (inputs, targets)."""

    @abstractmethod
    def draw(self, example: Batch) -> np.ndarray:
        """Shows one finished NumPy example with its labels, as uint8 RGB [(T,) H, W, 3]."""

    def caption(self, example: Batch) -> str:
        return f"#{example['index']}"

    def read(self, split: Split, picks: Picks) -> Examples:
        """Returns the stored fields of some examples. Override it to choose windows or to add fields.

        Pictures may come as `Views` of the cache, of which `np.asarray` makes an array.
        """
        return split.table.read(picks.index, in_place=picks.in_place)

    @property
    def class_names(self) -> list[str] | None:
        return None

    def class_counts(self, split: str) -> dict[str, int]:
        """Returns how many examples each class has in a split."""
        return {}

    def named_classes(self, split: str) -> set[str]:
        """Returns the classes of a split whose names mean the same in other data."""
        return set()

    def fitted(self) -> dict[str, Any]:
        """Returns the settings that were worked out from the training data, to be kept when scoring other data."""
        return {}

    @property
    def num_classes(self) -> int | None:
        return None if self.class_names is None else len(self.class_names)

    @property
    def input_range(self) -> tuple[float, float]:
        """The bounds of the model's input, before any noise that is not clipped. Vectors have none."""
        frame = self.canvas(training=False).frame
        return frame.value_range if frame.size or self.whole_eval_images else (-np.inf, np.inf)

    def prepare(self) -> Self:
        """Opens the data and checks the settings against it, so that errors come now and not at the first batch."""
        for name in self.splits:
            self.eval_picks(name, np.arange(1))
        for part in ("support", "query") if self.episodic else ("both",):
            self.augmenter(True, True, part)
        return self

    def unscorable(self, split: Split) -> dict[int, str]:
        """Returns what is wrong with each example that can be read and yet not scored, without decoding any."""
        return {}

    def set_aside_unscorable(self, names: Sequence[str]) -> None:
        """Treats such examples of these splits as bad ones: they are an error, or with `skip_bad` left out."""
        members = self.members()
        for name in names:
            for at, part in enumerate(members[name]):
                if faults := self.unscorable(part):
                    if not self.skip_bad:
                        raise DataError(f"{faults[min(faults)]} {SKIP_ADVICE}")
                    part.table.bad |= faults
                    members[name][at] = part.where(~np.isin(part.index, list(faults)))
                    self.assign(members)

    # Which examples come when.

    def count(self, split: str) -> int:
        """Returns how many rows one pass over a split has."""
        return len(self.split(split))

    @property
    def global_batch(self) -> int:
        return self.batch_size

    @property
    def steps_per_epoch(self) -> int:
        """Steps that cover the training split once. Epochs follow on without a gap, so a batch may straddle two."""
        return -(-len(self.split("train")) // self.global_batch)

    @functools.cached_property
    def _order(self) -> Order:
        return Order(len(self.split("train")), self.seed)

    def _drawn(self, index: np.ndarray, epochs: np.ndarray) -> Picks:
        return Picks(index, Draws(mix(mix(root_key(self.seed, "draws"), epochs), index)))

    def train_picks(self, positions: np.ndarray) -> Picks:
        split = self.split("train")
        return self._drawn(split.index[self._order.at(positions)], positions // len(split))

    def eval_picks(self, split: str, positions: np.ndarray) -> Picks:
        return Picks(self.split(split).index[positions])

    # Batches.

    @functools.cached_property
    def _memo(self) -> dict[Any, Any]:
        return {}

    def augmenter(self, training: bool, augmented: bool, part: str = "both") -> Augmenter:
        if (key := (training, augmented, part)) not in self._memo:
            ops = {name: op for name, op in self.ops().items() if augmented and op.part in ("both", part)}
            self._memo[key] = Augmenter(ops, self.canvas(training))
        return self._memo[key]

    def ops(self) -> dict[str, Op]:
        """Returns the ops that are switched on."""
        ops = {name: op for name, op in (self.augment or {}).items() if op and op.p}
        for name in (name for name, op in ops.items() if type(op) is Op):
            raise ConfigError(
                f"data.augment.{name} is no op. Give it a _target_, or in Python an object such as Flip()."
            )
        for name in (name for name, op in ops.items() if op.part != "both" and not self.episodic):
            raise ConfigError(f"data.augment.{name}.part={ops[name].part} needs episodes. Set it to both.")
        return ops

    @property
    def episodic(self) -> bool:
        return False

    def stored(self, split: str, picks: Picks, augmenter: Augmenter) -> Examples:
        in_place = {*augmenter.pictures, augmenter.canvas.input}
        return self.read(self.split(split), dataclasses.replace(picks, in_place=in_place))

    def plan(self, split: str, picks: Picks, augmented: bool) -> Planned:
        """Finds the examples and draws their ops. Returns the function that makes the pixels of a run of them."""
        augmenter, copied = self.augmenter(picks.draws is not None, augmented), []

        def planned(picks: Picks) -> Plan:
            examples = {"index": picks.index, **picks.fields, **self.stored(split, picks, augmenter)}
            copied.append(copied_bytes(examples.values()))
            return augmenter.plan(examples, picks.draws)

        plan = planned(picks)
        if augmenter.mixes:
            assert picks.draws is not None
            draws, index = picks.draws.named("partner"), self.split(split).index
            plan.fields["partner_index"] = partners = index[draws.integers(0, len(index) - 1)]
            keys = draws.named("draws").keys
            augmenter.mix(plan, picks.draws, lambda rows: planned(Picks(partners[rows], Draws(keys[rows]))))
        return Planned(plan.render, sum(copied))

    def _feed(self, split: str, plan: Callable[[np.ndarray], Planned], **layout: Any) -> Feed:
        finish = None if type(self).finish is DataModule.finish else self.finish
        return Feed(plan, finish, cached=self.split(split).table.cached, **layout)

    def _train_feed(self, start_step: int, replicas: ReplicaSlice) -> Feed:
        if start_step < 0:
            raise ConfigError(f"start_step={start_step} should be 0 or more.")
        return self._feed(
            "train",
            lambda positions: self.plan("train", self.train_picks(positions), augmented=True),
            size=replicas.divide(self.global_batch),
            replicas=replicas,
            steps=range(start_step, ENDLESS),
        )

    def _eval_feed(self, split: str, replicas: ReplicaSlice) -> Feed:
        count, alone = self.count(split), self.whole_eval_images
        size = 1 if alone else -(-self.global_batch // replicas.total)

        def plan(positions: np.ndarray) -> Planned:
            render, copied = self.plan(split, self.eval_picks(split, np.minimum(positions, count - 1)), augmented=False)
            return Planned(lambda start, stop: self.padded(render(start, stop), positions[start:stop] < count), copied)

        steps = range(-(-count // (size * replicas.total)))
        return self._feed(split, plan, size=size, replicas=replicas, steps=steps, alone=alone)

    def train_batches(self, start_step: int = 0) -> Iterator[Batch]:
        """Yields endless augmented batches as dicts of NumPy arrays, from `start_step`; earlier steps cost nothing."""
        return iter(self._train_feed(start_step, ReplicaSlice()))

    def eval_batches(self, split: str = "val") -> Iterator[Batch]:
        """Yields every example of a split once, in source order and without augmentation.

        The last batch is padded: there `valid` is false and `index` is -1.
        """
        return iter(self._eval_feed(split, ReplicaSlice()))

    def train_dataset(
        self, start_step: int = 0, context: "tf.distribute.InputContext | None" = None
    ) -> "tf.data.Dataset":
        """`train_batches` as tensors. With a `context`, one worker's slice, as an element for each of its replicas."""
        from datamods.pipeline.datasets import as_dataset

        return as_dataset(self._train_feed(start_step, ReplicaSlice.of(context)))

    def eval_dataset(
        self, split: str = "val", context: "tf.distribute.InputContext | None" = None
    ) -> "tf.data.Dataset":
        """`eval_batches` as tensors, with a `context` as for `train_dataset`."""
        from datamods.pipeline.datasets import as_dataset

        return as_dataset(self._eval_feed(split, ReplicaSlice.of(context)))

    def padded(self, batch: Batch, valid: np.ndarray) -> Batch:
        """Marks the rows that only fill up an evaluation batch."""
        return batch | {"index": np.where(valid, batch["index"], -1), "valid": valid}

    def train_pairs(self, start_step: int = 0) -> "tf.data.Dataset":
        """`train_dataset` as (inputs, targets), for Keras' `fit` with `steps_per_epoch`."""
        from datamods.pipeline.datasets import as_pairs

        return as_pairs(self.train_dataset(start_step), self.pair)

    def eval_pairs(self, split: str = "val") -> "tf.data.Dataset":
        """`eval_dataset` as (inputs, targets) with the padding removed, so that Keras counts each example once.

        With mixing on, labels are rows of class weights, as in `train_pairs`.
        """
        from datamods.pipeline.datasets import as_pairs, unpadded

        mixes = any(isinstance(op, MixingOp) for op in self.ops().values())
        return as_pairs(unpadded(self.eval_dataset(split), self.num_classes if mixes else None), self.pair)

    def sample(self, positions: np.ndarray, augmented: bool = True, redraw: int = 0) -> Batch:
        """Returns the NumPy batch at these positions of the training order; `redraw` above 0 varies the draws."""
        picks = self.train_picks(positions)
        if redraw and picks.draws is not None:
            picks = dataclasses.replace(picks, draws=picks.draws.named(f"redraw {redraw}"))
        return finished(self.finish, self.plan("train", picks, augmented).render(0, len(positions)))
