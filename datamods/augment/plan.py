"""Examples whose ops have been drawn, and whose pixels have not been read yet."""

import dataclasses

import numpy as np

from datamods.augment.fields import Batch, Canvas
from datamods.augment.kernels.values import blend
from datamods.augment.render import Images, Labels, Vectors


@dataclasses.dataclass(frozen=True)
class Mixing:
    """The `rows` that are mixed, ascending, each with its partner, its partner's weight and the box of that."""

    rows: np.ndarray
    partners: "Plan"
    weights: np.ndarray
    boxes: np.ndarray


@dataclasses.dataclass(eq=False)
class Plan:
    """Any thread may render any of its examples, in any order.

    Attributes:
        fields: Those that are final already.
        pending: What makes the others.
        copied: The bytes that the examples take outside the cache.
    """

    canvas: Canvas
    fields: Batch
    pending: list[Images | Labels | Vectors]
    copied: int
    mixing: Mixing | None = None

    def render(self, start: int, stop: int) -> Batch:
        """Returns these examples in new arrays."""
        batch = self._unmixed(start, stop)
        if self.mixing:
            self._mix(batch[self.canvas.input], self.mixing, start, stop)
        return self.canvas.targets(batch) if self.canvas.targets else batch

    def _unmixed(self, start: int, stop: int) -> Batch:
        batch = {name: np.array(value[start:stop]) for name, value in self.fields.items()}
        for field in self.pending:
            batch |= field.render(start, stop)
        return batch

    def _mix(self, values: np.ndarray, mixing: Mixing, start: int, stop: int) -> None:
        """The range and the mean are affine and the same for both, so finished values can be blended."""
        first, last = mixing.rows.searchsorted([start, stop]).tolist()
        if first < last:
            theirs = mixing.partners._unmixed(first, last)[self.canvas.input]
            shape = (1, *values.shape[1:])[-4:] if self.canvas.frame.size else (1, 1, 1, values[0].size)
            parts = mixing.rows[first:last] - start, theirs.reshape(-1, *shape), mixing.weights[first:last]
            blend(values.reshape(-1, *shape), *parts, mixing.boxes[first:last])
