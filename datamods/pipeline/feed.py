"""The batches of one worker's replicas, made ahead on all cores.

Planning costs about the same for one example as for hundreds, and a hand-over between threads as much as copying a
megabyte. So one plan covers several chunks, and a chunk is as many batches as one thread makes at a time.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from datamods.augment.fields import Batch as Batch
from datamods.buffers import MEMORY, aligned_empty
from datamods.errors import ConfigError
from datamods.pipeline.threads import in_order, workers


class Planned(NamedTuple):
    render: Callable[[int, int], Batch]  # Makes the examples from a first to past a last.
    copied: int  # The bytes that it holds outside the cache.


ENDLESS = 2**48

# In bytes of finished batches.
_CHUNK = 2**26
_CHUNK_IF_STACKED = 2**20  # What `finish` returns has to be copied together.
_PLAN = 2**29

_MOST_COPIED_A_PLAN = 2**25
_MOST_BATCHES_A_CHUNK = 256
_MOST_DECODED_A_CHUNK = 32
_MOST_POSITIONS_A_PLAN = 4096


@dataclasses.dataclass(frozen=True)
class ReplicaSlice:
    """The replicas, among all, that one process feeds."""

    first: int = 0
    count: int = 1
    total: int = 1

    @classmethod
    def of(cls, context: Any) -> "ReplicaSlice":
        """Takes a `tf.distribute.InputContext`, or None."""
        if context is None:
            return cls()
        count = max(context.num_replicas_in_sync // context.num_input_pipelines, 1)
        return cls(context.input_pipeline_id * count, count, context.num_input_pipelines * count)

    def divide(self, batch_size: int) -> int:
        if batch_size % self.total:
            nearest = -(-batch_size // self.total) * self.total
            raise ConfigError(
                f"data.batch_size={batch_size} does not divide among {self.total} replicas. Try {nearest}."
            )
        return batch_size // self.total


class Feed:
    """Gives one batch for each of this worker's replicas at each step.

    Attributes:
        layout: The type and the shape of each field of a batch.
        batches, chunks: How many there are of each.
        threads: How many chunks to make at once.
    """

    def __init__(
        self,
        plan: Callable[[np.ndarray], Planned],
        finish: Callable[[Batch], Batch] | None = None,
        *,
        size: int,
        replicas: ReplicaSlice,
        steps: range,
        alone: bool = False,
        decodes: bool = False,
        at_once: int | None = None,
    ) -> None:
        """Makes the first batch, to learn its layout.

        Args:
            plan: Takes ascending positions in the global sequence, even past its end.
            finish: What is then done to each batch.
            size: Positions for each replica at each step.
            replicas: Which are ours.
            steps: The steps to give.
            alone: Whether batches differ in height and width, so that none can share a chunk.
            decodes: Whether planning decodes the examples, where it could only find them.
            at_once: The most positions whose decoded examples a thread may hold.
        """
        self._plan, self._finish, self.size, self.replicas, self.alone = plan, finish, size, replicas, alone
        self._at_once = at_once
        self._first, self.batches = steps.start * replicas.count, len(steps) * replicas.count
        self.endless, self.joined, self._chunks_a_plan = steps.stop == ENDLESS, 1, 1
        first = self._new_plan(0)
        sample = self._made(first, 0, 1)
        self.layout = {name: (value.dtype, value.shape[1:]) for name, value in sample.items()}
        weight = max(sum(value.nbytes for value in sample.values()), 1)
        most = 1 if alone else _MOST_COPIED_A_PLAN // max(first.copied, 1)
        most = min(most, _MOST_DECODED_A_CHUNK // size if decodes else self.batches)
        self.joined = max(
            min(round((_CHUNK_IF_STACKED if finish else _CHUNK) / weight), _MOST_BATCHES_A_CHUNK, most), 1
        )
        self._chunks_a_plan = max(min(_PLAN // weight, _MOST_POSITIONS_A_PLAN // size, most) // self.joined, 1)
        self._chunks_a_plan = 1 if decodes else self._chunks_a_plan  # Threads would wait for the one that decodes.
        self.chunks = -(-self.batches // self.joined)
        self.threads = min(max(MEMORY // 8 // (weight * self.joined), 2), workers())
        self._slot = functools.lru_cache(3)(lambda _: (threading.Lock(), list[Planned]()))

    def _new_plan(self, number: int) -> Planned:
        each = self._chunks_a_plan * self.joined
        batches = self._first + np.arange(number * each, min((number + 1) * each, self.batches))
        step, replica = np.divmod(batches, self.replicas.count)
        firsts = (step * self.replicas.total + self.replicas.first + replica) * self.size
        positions = (firsts[:, None] + np.arange(self.size)).ravel()
        if not self._at_once or len(positions) <= self._at_once:
            return self._plan(positions)
        return Planned(lambda start, stop: self._in_parts(positions[start:stop], self._at_once or 1), 0)

    def _in_parts(self, positions: np.ndarray, size: int) -> Batch:
        """Renders a few examples before it decodes the next, so that a batch never holds its whole pictures."""
        rows: Batch = {}
        for start in range(0, len(positions), size):
            part = positions[start : start + size]
            for name, value in self._plan(part).render(0, len(part)).items():
                if name not in rows:
                    rows[name] = aligned_empty((len(positions), *value.shape[1:]), value.dtype)
                rows[name][start : start + size] = value
        return rows

    def _shared_plan(self, number: int) -> Planned:
        lock, made = self._slot(number)
        with lock:
            if not made:
                made.append(self._new_plan(number))
        return made[0]

    def chunk(self, number: int) -> Batch:
        """Returns fields [batches, size, ...]. Any thread may ask for any chunk."""
        plan, place = divmod(number, self._chunks_a_plan)
        planned = self._new_plan(plan) if self._chunks_a_plan == 1 else self._shared_plan(plan)
        if place == self._chunks_a_plan // 2 > 0 and (plan + 1) * self._chunks_a_plan < self.chunks:
            with contextlib.suppress(Exception):  # So that no thread waits for it. An error comes again in its turn.
                self._shared_plan(plan + 1)
        count = min(self.joined, self.batches - number * self.joined)
        chunk = self._made(planned, place * self.joined * self.size, count)
        if self._finish and not self.alone:
            _require_layout({name: (value.dtype, value.shape[1:]) for name, value in chunk.items()}, self.layout)
        return chunk

    def _made(self, planned: Planned, start: int, count: int) -> Batch:
        rows = planned.render(start, start + count * self.size)
        chunk = {name: value.reshape(count, self.size, *value.shape[1:]) for name, value in rows.items()}
        if not self._finish:
            return chunk
        batches = [finished(self._finish, batch) for batch in _batches(chunk)]
        if count == 1:
            return {name: value[None] for name, value in batches[0].items()}
        for batch in batches[1:]:
            _require_layout(*({name: (v.dtype, v.shape) for name, v in one.items()} for one in (batch, batches[0])))
        return {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}

    def __iter__(self) -> Iterator[Batch]:
        for chunk in in_order(self.chunk, range(self.chunks), self.threads):
            yield from _batches(chunk)


def _batches(chunk: Batch) -> Iterator[Batch]:
    return (dict(zip(chunk, values)) for values in zip(*chunk.values()))


def finished(finish: Callable[[Batch], Batch], batch: Batch) -> Batch:
    """Calls a datamodule's `finish`. Python's numbers make NumPy widen to float64, and that is undone."""
    doubles, fields = {name for name, value in batch.items() if value.dtype == np.float64}, {}
    for name, value in finish(batch).items():
        if isinstance(value, dict):
            raise ConfigError(f"`finish` gives a dict as '{name}', but a batch is flat. Nest the fields in `pair`.")
        array = np.asarray(value)
        widened = array.dtype == np.float64 and name not in doubles and type(value).__module__ in ("numpy", "builtins")
        fields[name] = np.require(array, np.float32 if widened else None, ["C", "W"])
    return fields


def _require_layout(found: dict[str, Any], first: dict[str, Any]) -> None:
    for name in found | first:
        if found.get(name) != first.get(name):
            raise ConfigError(
                f"`finish` gives '{name}' as {found.get(name)} in one batch and {first.get(name)} in another. Pad it."
            )
