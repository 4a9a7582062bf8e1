"""Which examples come when. A sampler maps positions in an endless sequence to the examples that stand there."""

import dataclasses
import functools
from collections.abc import Callable, Collection

import numpy as np

from datamods.augment.plan import Plan
from datamods.draws import Draws, mix, root_key
from datamods.pipeline.data import Data
from datamods.pipeline.feed import Batch, Planned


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


# Reads examples and draws their ops: those for all parts, and for the one named.
Planner = Callable[[Picks, str], Plan]


class Order:
    """Epoch after epoch of the numbers below `size`, as one endless sequence. Batches may straddle epochs."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self._key = size, root_key(seed, "order")
        self._epochs = max(2**16 // size, 1)  # Small splits are shuffled many epochs at a time.
        self._block = functools.lru_cache(2)(self._shuffle)

    def _shuffle(self, block: int) -> np.ndarray:
        # Sorting hashes that carry their number in the low bits is several times faster than an argsort.
        low = np.uint64((1 << self.size.bit_length()) - 1)
        numbers = np.arange(self.size, dtype=np.uint64)
        keys = mix(mix(self._key, block * self._epochs + np.arange(self._epochs))[:, None], numbers)
        keys &= ~low
        keys |= numbers
        keys.sort(axis=1)
        keys &= low
        return keys.view(np.int64).ravel()

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Returns the numbers at ascending `positions`."""
        blocks, places = np.divmod(positions, self._epochs * self.size)
        if blocks[0] == blocks[-1]:
            return self._block(int(blocks[0]))[places]
        return np.concatenate([self._block(block)[places[blocks == block]] for block in np.unique(blocks).tolist()])


class Shuffled:
    """One example at each position: in a new shuffle each epoch for training, and in source order for evaluation."""

    parts: tuple[str, ...] = ("both",)  # What a position holds, where ops may differ between its parts.
    examples_each = 1  # To a position.

    def __init__(self, data: Data, batch_size: int, seed: int) -> None:
        self.data, self.batch_size, self.seed = data, batch_size, seed
        self._order = functools.cache(lambda size: Order(size, seed))

    def count(self, split: str) -> int:
        """Returns the positions in one evaluation of a split."""
        return len(self.data.split(split))

    def training(self, positions: np.ndarray) -> Picks:
        index = self.data.split("train").index
        epochs, index = positions // len(index), index[self._order(len(index)).at(positions)]
        return Picks(index, Draws(mix(mix(root_key(self.seed, "draws"), epochs), index)))

    def evaluation(self, split: str, positions: np.ndarray) -> Picks:
        return Picks(self.data.split(split).index[positions])

    def plan(self, picks: Picks, planner: Planner) -> Planned:
        plan = planner(picks, "both")
        return Planned(plan.render, plan.copied)

    def padded(self, batch: Batch, valid: np.ndarray) -> Batch:
        """Marks the positions that only fill up an evaluation batch."""
        return batch | {"index": np.where(valid, batch["index"], -1), "valid": valid}
