"""Makes one field of some planned examples. There is a class for each kind of field that has pixels or values.

Examples that drew the same steps go through them together: many tiny ones, or a few large ones, so that what lies
between two steps stays in the processor's caches. An example's values never depend on the others that it goes with.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from datamods.augment.fields import Batch, Canvas, Field
from datamods.augment.kernels.bicubic import Bicubic
from datamods.augment.kernels.colours import SAME_COLOURS
from datamods.augment.kernels.paint import paint
from datamods.augment.kernels.values import rounded
from datamods.augment.kernels.ways import Way
from datamods.augment.kernels.writing import Target, Windows
from datamods.augment.ops import Frame, PixelOp
from datamods.augment.pixels import Noise
from datamods.augment.placement import Placement
from datamods.buffers import aligned_empty, is_lent
from datamods.errors import ConfigError

_VALUES_A_GROUP = 2**22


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
        values = _as_type(values, op.dtype) if frame.size else values
        if op.resizes:  # Its examples come one at a time.
            return np.array([[op.apply(picture, parameters[0], frame) for picture in values[0]]], values.dtype)
        if op.stacked:
            result = op.apply(given := values if timed else values[:, 0], parameters, frame)
            if _replaces(result, given):
                return result.reshape(values.shape)
            self._store(result, given)
        else:
            for example, own in zip(values, parameters):
                for picture in example:
                    self._store(op.apply(picture, own, frame), picture)
        return values

    def _store(self, result: Any, given: np.ndarray) -> None:
        if result is given:
            return
        result = np.asarray(result)
        holds = np.can_cast(result.dtype, given.dtype, "safe" if given.dtype == np.uint8 else "same_kind")
        if not holds or given.shape not in (result.shape, (*result.shape, 1)):
            raise ConfigError(
                f"data.augment.{self.name} was given {given.dtype} {given.shape}, and returned {result.dtype} "
                f"{result.shape}. Its `apply` should return the same kind of array."
            )
        given[...] = result.reshape(given.shape)


def _replaces(result: Any, given: np.ndarray) -> bool:
    """Returns whether later steps may work on an op's result itself, which saves copying it."""
    alike = isinstance(result, np.ndarray) and (result.shape, result.dtype) == (given.shape, given.dtype)
    return alike and is_lent(result) and result.flags.c_contiguous


class _Routes:
    """Sorts examples by their steps. Each of `choices` has a small whole number, or a bool, for every example."""

    def __init__(self, choices: Sequence[np.ndarray], values_each: int, together: bool = True) -> None:
        """`values_each` is what an example holds between two steps."""
        self._most = max(_VALUES_A_GROUP // max(values_each, 1), 1) if together else 1
        self._routes: np.ndarray | None = None
        for choice in (choice for choice in choices if choice.min() < choice.max()):
            joined = choice if self._routes is None else self._routes * (choice.max() + 1) + choice
            self._routes = np.unique(joined, return_inverse=True)[1]

    def groups(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yields all these rows, in groups that take one route."""
        runs = [np.arange(start, stop)]
        if self._routes is not None:
            order = self._routes[start:stop].argsort(kind="stable") + start
            ends = ((self._routes[order[1:]] != self._routes[order[:-1]]).nonzero()[0] + 1).tolist()
            runs = [order[first:last] for first, last in itertools.pairwise([0, *ends, len(order)])]
        return (run[first : first + self._most] for run in runs for first in range(0, len(run), self._most))


class Vectors:
    """The model's input, where it is no picture."""

    def __init__(self, canvas: Canvas, stored: Any, drawn: list[Drawn]) -> None:
        self.canvas, self.stored, self.drawn = canvas, stored, drawn
        self._routes = _Routes([one.chosen for one in drawn], stored[0].size)

    def render(self, start: int, stop: int) -> Batch:
        values = np.array(self.stored[start:stop], np.float32)
        for rows in self._routes.groups(start, stop):
            if ops := [one for one in self.drawn if one.chosen[rows[0]]]:
                group = values[rows - start, None]
                for one in ops:
                    group = one.apply(group, rows, False, self.canvas.frame)
                values[rows - start] = group[:, 0]
        return {self.canvas.input: values}


class Labels:
    """A mask, or maps. `mirrored` says which examples the geometry mirrors."""

    def __init__(self, name: str, field: Field, placement: Placement, mirrored: np.ndarray) -> None:
        self.name, self.field, self.placement, self.mirrored = name, field, placement, mirrored
        ways = [placement.ways] if field.kind == "maps" else []
        held = math.prod(placement.shape) if ways and placement.holds else 0
        self._routes = _Routes(ways, held, placement.pictures.together)

    def render(self, start: int, stop: int) -> Batch:
        placement, mask = self.placement, self.field.kind == "mask"
        out = aligned_empty((stop - start, *placement.shape), placement.pictures.dtype if mask else np.float32)
        for rows in self._routes.groups(start, stop):
            if mask:
                placement.copy(rows, out, rows - start)
            else:
                placement.paint(rows, Target(out, rows - start), None, bounded=False)
        if self.field.mirror:
            mirrored = self.mirrored[start:stop]
            out[mirrored] = out[mirrored][..., self.field.mirror]
        return {self.name: out if placement.pictures.timed else out[:, 0]}


class Images:
    """An image, and the model's input too if that is derived from it.

    Args:
        colours: [B, 1 or T, 3, 4], for pixels in 0 to 255.
        recoloured: Which of those change anything.
        drawn: The pixel ops, if this is the input or what it is derived from.
    """

    def __init__(
        self,
        canvas: Canvas,
        name: str,
        placement: Placement,
        colours: np.ndarray,
        recoloured: np.ndarray,
        drawn: list[Drawn],
        derives: bool,
    ) -> None:
        self.canvas, self.name, self.placement, self.colours = canvas, name, placement, colours
        self.field, self.recoloured, self.derive = canvas.fields[name], recoloured, canvas.derive if derives else None
        self.first = [one for one in drawn if one.op.on_target and derives]
        rest = [one for one in drawn if not (one.op.on_target and derives)]
        self.before = list(itertools.takewhile(lambda one: one.op.optical and derives, rest))
        self.after, self.resizes = rest[len(self.before) :], any(one.op.resizes for one in drawn)
        choices = [placement.ways, recoloured, *(one.chosen for one in drawn)]
        held = math.prod(placement.shape) if self.derive or self.field.rounded or drawn or placement.holds else 0
        self._routes = _Routes(choices, held, placement.pictures.together and not self.resizes)

    def render(self, start: int, stop: int) -> Batch:
        placement, field, timed = self.placement, self.field, self.placement.pictures.timed
        made = {self.name: aligned_empty((stop - start, *placement.shape), np.float32)}
        for rows in self._routes.groups(start, stop):
            name, places = self.name, rows - start
            colours = self.colours.take(rows, axis=0) if self.recoloured[rows[0]] else None
            after = [one for one in self.after if one.chosen[rows[0]]]
            if not (self.derive or field.rounded or after):
                target = _target(made[name], places, field)
                placement.paint(rows, target, _ordered(colours, field, len(rows)), self._clips(colours))
                continue
            if self.derive:
                values, name = self._derived(rows, colours, made[name], places), self.canvas.input
            else:
                values = self._framed(rows, colours)
            written = self.canvas.fields[name]
            last = after.pop() if after and _is_plain(written) and _paints(after[-1].op) else None
            values = self._spoiled(values, rows, after)
            if name not in made:
                made[name] = aligned_empty((stop - start, *values.shape[1:]), np.float32)
            if last and isinstance(last.op, Noise):
                last.op.paint(values, last.parameters[rows], self.canvas.frame, _target(made[name], places, written))
            else:
                _write(values, made[name], places, written)
        return {name: out if timed else out[:, 0] for name, out in made.items()}

    def _derived(self, rows: np.ndarray, colours: np.ndarray | None, out: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Writes this field to `out[places]`, and returns the model's input as it is before the later ops."""
        assert self.derive
        reduction, untouched = self.derive[1], not any(one.chosen[rows[0]] for one in self.first + self.before)
        if isinstance(reduction, Bicubic) and untouched and _is_plain(self.field) and not self.resizes:
            cut = colours is None and self.placement.ways[rows[0]] == Way.CUT
            windows = self.placement.cut(rows) if cut else Windows.of(self._framed(rows, colours))
            return reduction.painting(windows, _target(out, places, self.field))
        _write(values := self._spoiled(self._framed(rows, colours), rows, self.first), out, places, self.field)
        return self._reduced(self._spoiled(values, rows, self.before))

    def _reduced(self, values: np.ndarray) -> np.ndarray:
        """Makes the input of the target, unless the ops do that."""
        assert self.derive
        if self.resizes:
            return values
        values, timed = _as_type(values, self.canvas.derive_dtype), self.placement.pictures.timed
        values = np.require(self.derive[1](values if timed else values[:, 0]), np.float32, ["C", "W"])
        return values if timed else values[:, None]

    def _clips(self, colours: np.ndarray | None) -> bool:
        """Interpolating 8 bits can overshoot by rounding. Other pictures keep whatever range they have."""
        return colours is not None or self.placement.pictures.dtype == np.uint8

    def _framed(self, rows: np.ndarray, colours: np.ndarray | None) -> np.ndarray:
        """Returns [n, T, H, W, C] in 0 to 255 after geometry and colour. Pixels stay uint8 where that is exact."""
        if colours is None and self.placement.ways[rows[0]] in (Way.CUT, Way.COPIED):
            return self.placement.copy(rows)
        values = aligned_empty((len(rows), *self.placement.shape), np.float32)
        self.placement.paint(rows, Target(values, np.arange(len(rows))), colours, self._clips(colours))
        return values

    def _spoiled(self, values: np.ndarray, rows: np.ndarray, drawn: list[Drawn]) -> np.ndarray:
        for one in (one for one in drawn if one.chosen[rows[0]]):
            values = one.apply(values, rows, self.placement.pictures.timed, self.canvas.frame)
        return values


def _as_type(values: np.ndarray, dtype: type | None) -> np.ndarray:
    if dtype is None or values.dtype == dtype:
        return values
    if np.dtype(dtype) == np.uint8:
        return rounded(values)
    out = aligned_empty(values.shape, np.float32)
    paint(Windows.of(values), Target(out, np.arange(len(out))))
    return out


def _is_plain(field: Field) -> bool:
    """Returns whether a field is only scaled, which any kernel can do as it writes."""
    return not (field.rounded or field.bgr)


def _paints(op: PixelOp) -> bool:
    """A subclass may have another `apply`."""
    return type(op) is Noise and not op.grey


def _target(out: np.ndarray, rows: np.ndarray, field: Field) -> Target:
    return Target(out, rows, field.scaling(out.shape[1:]), final=True)


def _ordered(colours: np.ndarray | None, field: Field, count: int) -> np.ndarray | None:
    """Puts the rows of colour matrices into the field's order of channels."""
    if not field.bgr:
        return colours
    return np.tile(SAME_COLOURS[::-1], (count, 1, 1, 1)) if colours is None else colours[:, :, ::-1].copy()


def _write(values: np.ndarray, out: np.ndarray, rows: np.ndarray, field: Field) -> None:
    windows = Windows.of(_as_type(values, np.uint8) if field.rounded else values)
    paint(windows, _target(out, rows, field), _ordered(None, field, len(rows)), bounded=False)
