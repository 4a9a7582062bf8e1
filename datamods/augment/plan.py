"""What has been drawn for some examples, and the making of their pixels.

Examples that drew the same steps go through them together: as many tiny ones as fit the processor's cache, or one
large one. An example's values never depend on the others that it goes with.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from datamods.augment.fields import Batch, Canvas, Field
from datamods.augment.kernels.paint import Target, Windows, paint
from datamods.augment.kernels.values import blend, rounded
from datamods.augment.ops import Frame, PixelOp
from datamods.augment.placement import SAME_COLOURS, Placement, Way
from datamods.buffers import aligned_empty
from datamods.errors import ConfigError

_VALUES_A_GROUP = 2**21


@dataclasses.dataclass(frozen=True)
class Drawn:
    """A pixel op, with each example's parameters and whether it applies to the example."""

    name: str
    op: PixelOp
    parameters: np.ndarray
    chosen: np.ndarray

    def apply(self, values: np.ndarray, rows: np.ndarray, timed: bool, frame: Frame) -> np.ndarray:
        """Changes [n, T, ...], in place if it can."""
        op, parameters = self.op, self.parameters[rows]
        values = _as_type(values, op.dtype) if op.dtype and frame.size else values
        if op.stacked:
            given = values if timed else values[:, 0]
            self._store(op.apply(given, parameters, frame), given)
        else:
            for example, own in zip(values, parameters):
                for picture in example:
                    self._store(op.apply(picture, own, frame), picture)
        return values

    def _store(self, result: Any, given: np.ndarray) -> None:
        if result is given:
            return
        result = np.asarray(result)
        if given.shape not in (result.shape, (*result.shape, 1)) or not np.can_cast(
            result.dtype, given.dtype, "same_kind"
        ):
            raise ConfigError(
                f"data.augment.{self.name} was given {given.dtype} {given.shape}, and returned {result.dtype} "
                f"{result.shape}. Its `apply` should return the same kind of array."
            )
        given[...] = result.reshape(given.shape)


@dataclasses.dataclass(frozen=True)
class Mixing:
    """The `rows` that are mixed, ascending, each with its partner, its partner's weight and the box of that."""

    rows: np.ndarray
    partners: "Plan"
    weights: np.ndarray
    boxes: np.ndarray


@dataclasses.dataclass(eq=False)
class Plan:
    """Examples that are ready to be rendered, by any thread and in any order.

    Attributes:
        fields: Those that are final already, or are vectors.
        placements: The pictures.
        colours: [B, 1 or T, 3, 4] for pixels in 0 to 255, and `recoloured`, which of them change anything.
        mirrored: Which examples the geometry mirrors.
    """

    canvas: Canvas
    fields: Batch
    placements: dict[str, Placement]
    colours: np.ndarray
    recoloured: np.ndarray
    mirrored: np.ndarray
    drawn: list[Drawn]
    mixing: Mixing | None = None

    def __post_init__(self) -> None:
        canvas = self.canvas
        self._derives = canvas.derive if canvas.input not in self.placements else None
        self._origin = self._derives[0] if self._derives else canvas.input
        self._routes = {}
        for name, placement in self.placements.items():
            image = canvas.fields[name].kind == "image"
            steps = [self.recoloured, *(one.chosen for one in self.drawn if name == self._origin)]
            self._routes[name] = _routes(placement.ways if canvas.fields[name].kind != "mask" else None, steps * image)
        if self._origin in self.fields:
            self._routes[self._origin] = _routes(None, [one.chosen for one in self.drawn])

    def render(self, start: int, stop: int) -> Batch:
        """Returns these examples in new arrays."""
        batch = self._pixels(start, stop)
        return self.canvas.targets(batch) if self.canvas.targets else batch

    def _pixels(self, start: int, stop: int) -> Batch:
        batch = {name: np.array(value[start:stop]) for name, value in self.fields.items()}
        if self.drawn and self._origin in batch:
            batch[self._origin] = self._vectors(batch[self._origin], start, stop)
        for name, placement in self.placements.items():
            field = self.canvas.fields[name]
            made = (self._images if field.kind == "image" else self._labels)(name, start, stop)
            batch |= {key: value if placement.pictures.timed else value[:, 0] for key, value in made.items()}
            if field.mirror and (mirrored := self.mirrored[start:stop]).any():
                batch[name][mirrored] = batch[name][mirrored][..., field.mirror]
        if self.mixing:
            self._mix(batch[self.canvas.input], self.mixing, start, stop)
        return batch

    def _groups(self, name: str, start: int, stop: int, at_once: Callable[[int], int]) -> Iterator[np.ndarray]:
        """Yields rows that take one route, as many at a time as `at_once` says for the first of them."""
        if (routes := self._routes[name]) is None:
            runs = [np.arange(start, stop)]
        else:
            order = routes[start:stop].argsort(kind="stable") + start
            ends = ((routes[order[1:]] != routes[order[:-1]]).nonzero()[0] + 1).tolist()
            runs = [order[first:last] for first, last in zip([0, *ends], [*ends, None])]
        for run in runs:
            most = at_once(run[0])
            yield from (run[first : first + most] for first in range(0, len(run), most))

    def _vectors(self, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        for rows in self._groups(self._origin, start, stop, lambda _: _VALUES_A_GROUP // (values[0].size + 1) + 1):
            if ops := [one for one in self.drawn if one.chosen[rows[0]]]:
                group = values[rows - start, None]
                for one in ops:
                    group = one.apply(group, rows, False, self.canvas.frame)
                values[rows - start] = group[:, 0]
        return values

    def _labels(self, name: str, start: int, stop: int) -> Batch:
        placement, mask = self.placements[name], self.canvas.fields[name].kind == "mask"
        out = aligned_empty((stop - start, *placement.shape), placement.pictures.dtype if mask else np.float32)
        for rows in self._groups(
            name, start, stop, lambda _: stop - start if mask and placement.pictures.together else 1
        ):
            if mask:
                placement.copy(rows, out, rows - start)
            else:
                placement.paint(rows, Target(out, rows - start), None, bounded=False)
        return {name: out}

    def _images(self, name: str, start: int, stop: int) -> Batch:
        placement, field, first = self.placements[name], self.canvas.fields[name], name == self._origin
        made = {name: aligned_empty((stop - start, *placement.shape), np.float32)}
        derives, drawn = self._derives if first else None, self.drawn if first else []
        most = max(_VALUES_A_GROUP // math.prod(placement.shape), 1)

        def at_once(row: int) -> int:
            """Where nothing lies between the cache and the batch, there is nothing to keep in the processor's cache."""
            if not placement.pictures.together:
                return 1
            steps = derives or field.rounded or any(one.chosen[row] for one in drawn)
            return most if steps or placement.ways[row] in (Way.COPIED, Way.SHRUNK) else stop - start

        for rows in self._groups(name, start, stop, at_once):
            colours = self.colours.take(rows, axis=0) if self.recoloured[rows[0]] else None
            ops = [one for one in drawn if one.chosen[rows[0]]]
            if not (ops or derives or field.rounded):
                placement.paint(rows, _target(made[name], rows - start, field), _ordered(colours, field, len(rows)))
                continue
            if colours is None and placement.ways[rows[0]] <= Way.COPIED:
                values = placement.copy(rows)
            else:
                values = aligned_empty((len(rows), *placement.shape), np.float32)
                placement.paint(rows, Target(values, np.arange(len(rows))), colours)
            last, timed = name, placement.pictures.timed
            if derives:
                _write(values, made[name], rows - start, field)
                for one in (one for one in self._optical if one.chosen[rows[0]]):
                    values = one.apply(values, rows, timed, self._lens_frame)
                    ops.pop(0)
                values, last = derives[1](values) if timed else derives[1](values[:, 0])[:, None], self.canvas.input
                if last not in made:
                    made[last] = aligned_empty((stop - start, *values.shape[1:]), np.float32)
            for one in ops:
                values = one.apply(values, rows, timed, self.canvas.frame)
            _write(values, made[last], rows - start, self.canvas.fields[last])
        return made

    @functools.cached_property
    def _optical(self) -> list[Drawn]:
        """The ops that come before the input is derived."""
        count = next((at for at, one in enumerate(self.drawn) if not one.op.optical), len(self.drawn))
        return self.drawn[:count]

    @functools.cached_property
    def _lens_frame(self) -> Frame:
        return dataclasses.replace(self.canvas.frame, size=self.canvas.size or self.canvas.frame.size)

    def _mix(self, values: np.ndarray, mixing: Mixing, start: int, stop: int) -> None:
        """The range and the mean are affine and the same for both, so finished values can be blended."""
        first, last = mixing.rows.searchsorted([start, stop]).tolist()
        if first < last:
            theirs = mixing.partners._pixels(first, last)[self.canvas.input]
            shape = (1, *values.shape[1:])[-4:] if self.canvas.frame.size else (1, 1, 1, values[0].size)
            parts = mixing.rows[first:last] - start, theirs.reshape(-1, *shape), mixing.weights[first:last]
            blend(values.reshape(-1, *shape), *parts, mixing.boxes[first:last])


def _routes(ways: np.ndarray | None, steps: Sequence[np.ndarray]) -> np.ndarray | None:
    """Returns a number that examples share if they go the same way and take the same steps, or None if all do."""
    routes = ways if ways is not None and ways.min() < ways.max() else None
    for step in steps:
        if step.any() and not step.all():
            routes = step.astype(int) if routes is None else np.unique(2 * routes + step, return_inverse=True)[1]
    return routes


def _as_type(values: np.ndarray, dtype: type) -> np.ndarray:
    if values.dtype == dtype:
        return values
    if dtype is np.uint8:
        return rounded(values)
    out = aligned_empty(values.shape, np.float32)
    paint(Windows.of(values), Target(out, np.arange(len(out))))
    return out


def _target(out: np.ndarray, rows: np.ndarray, field: Field) -> Target:
    return Target(out, rows, *field.scaling(out.shape[-2]), final=True)


def _ordered(colours: np.ndarray | None, field: Field, count: int) -> np.ndarray | None:
    """Puts the rows of colour matrices into the field's order of channels."""
    if not field.bgr:
        return colours
    return np.tile(SAME_COLOURS[::-1], (count, 1, 1, 1)) if colours is None else colours[:, :, ::-1].copy()


def _write(values: np.ndarray, out: np.ndarray, rows: np.ndarray, field: Field) -> None:
    windows = Windows.of(_as_type(values, np.uint8) if field.rounded else values)
    paint(windows, _target(out, rows, field), _ordered(None, field, len(rows)), bounded=False)
