"""The base of every datamodule. A subclass says what is particular to its task; all the rest is here."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import tensorflow as tf
from pydantic import Field

from datamods.augment import Canvas, MixingOp, Op, picture_ops
from datamods.augment.augmenter import PARTNER, Augmenter
from datamods.draws import Draws, mix, root_key
from datamods.errors import ConfigError
from datamods.pipeline.data import Data
from datamods.pipeline.feed import ENDLESS, Batch, Kernel, Share, feed, plain
from datamods.pipeline.order import Order
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Examples
from datamods.settings import Count

Ops = Mapping[str, Op | None] | None
Border = Literal["reflect", "constant"]
Method = TypeVar("Method", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Picks:
    """The examples to read.

    Attributes:
        index: Their positions in the source.
        draws: Their random streams, or None in evaluation.
        fields: Anything else that is known of each, which joins the batch.
        in_place: The fields that may be left in the cache, as `Strips`.
    """

    index: np.ndarray
    draws: Draws | None = None
    fields: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    in_place: Collection[str] = ()


def pictures_untouched(read: Method) -> Method:
    """Marks a `read` that does not look at pictures of one size, which then need not be copied for it."""
    read.__dict__["pictures_untouched"] = True
    return read


def examplewise(finish: Method) -> Method:
    """Marks a `finish` whose every field has a row for each example alone, so that small batches can share a call."""
    finish.__dict__["examplewise"] = True
    return finish


def to_range(pixels: tf.Tensor, bounds: tuple[float, float]) -> tf.Tensor:
    """Maps 0 to 255 onto `bounds`. Adding before scaling keeps the ends of [0, 1] and [-1, 1] exact."""
    step = (bounds[1] - bounds[0]) / 255
    return (pixels + bounds[0] / step) * step if bounds[0] else pixels * step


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

    @abstractmethod
    def finish(self, batch: Batch) -> Batch:
        """Makes the final fields from augmented ones, whose images are float32 in 0 to 255. XLA compiles it."""

    @abstractmethod
    def pair(self, batch: Batch) -> tuple[Any, Any]:
        """Returns a finished batch as Keras' (inputs, targets)."""

    @abstractmethod
    def draw(self, example: Batch) -> np.ndarray:
        """Shows one finished NumPy example with its labels, as uint8 RGB [(T,) H, W, 3]."""

    def caption(self, example: Batch) -> str:
        return f"#{example['index']}"

    @pictures_untouched
    def read(self, split: Split, picks: Picks) -> Examples:
        """Returns the stored fields of some examples. Override it to choose windows or to add fields."""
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
        in_place = augmenter.pictures if hasattr(self.read, "pictures_untouched") else ()
        return self.read(self.split(split), dataclasses.replace(picks, in_place=in_place))

    def compact(self, split: str, picks: Picks, augmented: bool) -> Batch:
        """Does the host's work: reads the examples and draws the ops' parameters."""
        augmenter = self.augmenter(picks.draws is not None, augmented)

        def planned(picks: Picks) -> Batch:
            examples = {"index": picks.index, **picks.fields, **self.stored(split, picks, augmenter)}
            return augmenter.plan(examples, picks.draws)

        if not augmenter.mixes:
            return planned(picks)
        assert picks.draws is not None
        draws, index = picks.draws.named("partner"), self.split(split).index
        partners = Picks(index[draws.integers(0, len(index) - 1)], draws.named("draws"))
        return augmenter.plan_mixing(planned(picks), planned(partners), picks.draws)

    def process(self, training: bool, augmented: bool, compact: Batch) -> Batch:
        return self.finish(self.augmenter(training, augmented).apply(compact))

    def finisher(self, training: bool, augmented: bool = True) -> Callable[[Batch], Batch]:
        """Returns the compiled function from a compact batch to a finished one, for the host or an accelerator."""
        if (key := (training, training and augmented)) not in self._memo:
            self._memo[key] = tf.function(functools.partial(self.process, *key), jit_compile=True, autograph=False)
        return self._memo[key]

    def needs_finishing(self, training: bool) -> bool:
        """False when compact batches are already finished ones, which saves a copy."""
        return True

    def _feed(
        self, read: Callable[[np.ndarray], Batch], split: str, training: bool, compact: bool, **layout: Any
    ) -> tf.data.Dataset:
        augmenter, table = self.augmenter(training, training), self.split(split).table
        alone = self.whole_eval_images and not training
        varies = alone or (table.source.ragged and not augmenter.mirrors_only)
        loose = [prefix + name for name in augmenter.pictures for prefix in ("", PARTNER) if varies]
        finishes = not compact and self.needs_finishing(training)
        if (key := ("kernel", training, finishes)) not in self._memo:
            process = functools.partial(self.process, training, training)
            self._memo[key] = Kernel(process, hasattr(self.finish, "examplewise")) if finishes else Kernel()
        light = table.cached and hasattr(self.read, "pictures_untouched")
        return feed(read, self._memo[key], loose=loose, alone=alone, light=light, **layout)

    def train_dataset(
        self, start_step: int = 0, context: tf.distribute.InputContext | None = None, compact: bool = False
    ) -> tf.data.Dataset:
        """Returns endless augmented batches, as dicts.

        Args:
            start_step: The first step to give; earlier ones cost nothing.
            context: Gives only one worker's slice of each batch, as one element for each of its replicas.
            compact: Stops before `finisher`, so that the caller can run that on an accelerator.
        """
        if start_step < 0:
            raise ConfigError(f"start_step={start_step} should be 0 or more.")
        share = Share.of(context)
        return self._feed(
            lambda positions: self.compact("train", self.train_picks(positions), augmented=True),
            "train",
            True,
            compact,
            size=share.divide(self.global_batch),
            share=share,
            steps=range(start_step, ENDLESS),
        )

    def eval_dataset(
        self, split: str = "val", context: tf.distribute.InputContext | None = None, compact: bool = False
    ) -> tf.data.Dataset:
        """Returns every example of a split once, in source order and without augmentation.

        The last batch is padded: there `valid` is false and `index` is -1.
        """
        share, count = Share.of(context), self.count(split)
        size = 1 if self.whole_eval_images else -(-self.global_batch // share.total)

        def read(positions: np.ndarray) -> Batch:
            picks, valid = self.eval_picks(split, np.minimum(positions, count - 1)), positions < count
            return self.padded(self.compact(split, picks, augmented=False), valid)

        steps = range(-(-count // (size * share.total)))
        return self._feed(read, split, False, compact, size=size, share=share, steps=steps)

    def padded(self, batch: Batch, valid: np.ndarray) -> Batch:
        """Marks the rows that only fill up an evaluation batch."""
        return batch | {"index": np.where(valid, batch["index"], -1), "valid": valid}

    def train_pairs(self, start_step: int = 0) -> tf.data.Dataset:
        """`train_dataset` as (inputs, targets), for Keras' `fit` with `steps_per_epoch`."""
        return self.train_dataset(start_step).map(plain(lambda batch: self.pair(batch)))

    def eval_pairs(self, split: str = "val") -> tf.data.Dataset:
        """`eval_dataset` as (inputs, targets) with the padding removed, so that Keras counts each example once.

        With mixing on, labels are rows of class weights, as in `train_pairs`.
        """
        mixes = any(isinstance(op, MixingOp) for op in self.ops().values())

        def unpadded(batch: Batch) -> tuple[Any, Any]:
            rows = {name: tf.boolean_mask(value, batch["valid"]) for name, value in batch.items()}
            return self.pair(rows | ({"label": tf.one_hot(rows["label"], self.num_classes)} if mixes else {}))

        return self.eval_dataset(split).map(plain(unpadded))

    def sample(self, positions: np.ndarray, augmented: bool = True, redraw: int = 0) -> Batch:
        """Returns the NumPy batch at these positions of the training order; `redraw` above 0 varies the draws."""
        picks = self.train_picks(positions)
        if redraw and picks.draws is not None:
            picks = dataclasses.replace(picks, draws=picks.draws.named(f"redraw {redraw}"))
        compact = {name: np.asarray(value) for name, value in self.compact("train", picks, augmented).items()}
        batch = self.finisher(True, augmented)(compact)
        return {name: value.numpy() for name, value in batch.items()}
