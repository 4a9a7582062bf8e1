"""Draws what a set of ops does to some examples, moves their points and boxes, and plans their pixels."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from datamods.augment.fields import Batch, Canvas, is_mirror, move_boxes, move_points
from datamods.augment.framing import framing
from datamods.augment.geometric import affine
from datamods.augment.ops import ColourOp, GeometricOp, MixingOp, Op, PixelOp, Stored
from datamods.augment.placement import Pictures, Placement
from datamods.augment.plan import Mixing, Plan
from datamods.augment.render import Drawn, Images, Labels, Vectors
from datamods.draws import Draws
from datamods.errors import ConfigError, DataError, suggest
from datamods.views import copied_bytes, shapes_of

AnyOp = TypeVar("AnyOp", bound=Op)

_FARTHEST = 1e9  # No entry of a usable matrix comes near it.


class Augmenter:
    """Geometry, then colour, then pixel ops, then mixing; within a stage, ops keep their order."""

    def __init__(self, ops: Mapping[str, Op], canvas: Canvas) -> None:
        self.ops = {name: op for name, op in ops.items() if op.p > 0}
        self.canvas, self.size = canvas, canvas.size or canvas.frame.size
        for name, op in self.ops.items():
            unmixable = isinstance(op, MixingOp) and not canvas.classes
            if cause := "it needs plain batches with class labels" if unmixable else op.objection(canvas.frame):
                raise ConfigError(f"data.augment.{name} cannot be used here: {cause}. Set its p to 0.")
        self._check_pixel_ops()
        self.moves = frozenset().union(*(op.moves for _, op in self._stage(GeometricOp)))  # type: ignore[type-abstract]
        square = self.size is None or self.size[0] == self.size[1]
        mirrors_only = canvas.covered and not self.moves & {"any", "shift", *([] if square else ["transpose"])}
        self.recolours, self.mixes = (
            any(isinstance(op, kind) for op in self.ops.values()) for kind in (ColourOp, MixingOp)
        )
        self.pictures = {
            name: field for name, field in canvas.fields.items() if field.kind in ("image", "mask", "maps")
        }
        self.marks = {name: field for name, field in canvas.fields.items() if field.kind in ("points", "box")}
        repaints = self.recolours or any(op.on_target for _, op in self._stage(PixelOp))  # type: ignore[type-abstract]
        spoils = {"mirror": self.moves, "warp": not mirrors_only, "colour": repaints, None: False}
        self.spoiled = [name for name, field in canvas.fields.items() if spoils[field.spoiled_by]]

    def _check_pixel_ops(self) -> None:
        if (resizing := [item for item in self._stage(PixelOp) if item[1].resizes]) and not resizing[-1][1].restores:  # type: ignore[type-abstract]
            raise ConfigError(
                f"data.augment.{resizing[-1][0]} is the last op that resizes, so it must always give the input's size. "
                "Give it p=1, of=input and factor=1, or add such an op after it."
            )

    def _stage(self, kind: type[AnyOp]) -> list[tuple[str, AnyOp]]:
        return [(name, op) for name, op in self.ops.items() if isinstance(op, kind)]

    def _drawn(
        self, kind: Any, draws: Draws | None, wanted: Callable[[Any], bool] = bool
    ) -> Iterator[tuple[str, Any, Draws, np.ndarray]]:
        """Yields each op of a stage with its own draws, and the examples that it applies to."""
        for name, op in (item for item in self._stage(kind) if wanted(item[1])):
            assert draws is not None
            own = draws.named(name)
            yield name, op, own, own.chance(op.p)

    def _product(self, kind: Any, side: int, draws: Draws | None, *arguments: Any) -> np.ndarray:
        identity = np.eye(side)
        matrices = [
            np.where(chosen[:, None, None], op.matrix(own, *arguments), identity)
            for _, op, own, chosen in self._drawn(kind, draws)
        ]
        return functools.reduce(lambda product, matrix: matrix @ product, matrices or [identity[None]])

    def inverses(self, draws: Draws) -> np.ndarray:
        """Returns [B, 2, 3]: the maps from the frame after geometry to the frame before it."""
        return _inverted(self._matrices(draws, affine()))

    def _matrices(self, draws: Draws | None, framed: np.ndarray) -> np.ndarray:
        """Returns [B, 3, 3], from the whole stored picture to the frame. `framed` does that before geometry."""
        if not self._stage(GeometricOp):  # type: ignore[type-abstract]
            return framed
        y, x = np.divide(self.size or (0, 0), 2)
        moved = self._product(GeometricOp, 3, draws, self.size)
        return affine(dx=x, dy=y) @ moved @ (affine(dx=-x, dy=-y) @ framed)

    def _reframed(self, fields: Batch, boxes: np.ndarray, draws: Draws | None) -> np.ndarray:
        """Returns the boxes that the frame shows, once ops have chosen theirs."""
        assert self.size
        for _, op, own, chosen in self._drawn(
            GeometricOp, draws, lambda op: type(op).reframe is not GeometricOp.reframe
        ):
            name = next(name for name in (self.canvas.input, *self.pictures) if name in fields)
            sides = shapes_of(fields[name])[:, -2:-4:-1] // self.pictures[name].scale
            if (new := op.reframe(own, Stored(size=self.size, sides=sides, boxes=boxes, fields=fields))) is not None:
                boxes = np.where(chosen[:, None], new, boxes)
        return boxes

    def _pixel_ops(self, draws: Draws | None) -> list[Drawn]:
        drawn: dict[str, Drawn] = {}
        for name, op, own, chosen in self._drawn(PixelOp, draws):
            chosen = chosen & ~drawn[op.unless].chosen if op.unless in drawn else chosen
            drawn[name] = Drawn(name, op, np.asarray(op.draw(own, self.canvas.frame)), chosen)
        return list(drawn.values())

    def plan(self, examples: Batch, draws: Draws | None) -> Plan:
        """Draws every op but the mixing ones. No pixel is read yet.

        `examples` may give `corner` [B, 2]: where (x, y) in each stored picture the frame starts, in whole pixels.
        Or they give `frame_box` [B, 4]: the (x0, y0, x1, y1) that is resized to the frame, and mirrored if x1 < x0.
        """
        self.canvas.check(examples, bool(self.moves))
        canvas, fields = self.canvas, {name: value for name, value in examples.items() if name not in self.spoiled}
        drawn = self._pixel_ops(draws)
        pending: list[Images | Labels | Vectors] = []
        if canvas.input not in self.pictures and (drawn or self.mixes):
            pending.append(Vectors(canvas, fields.pop(canvas.input), drawn))
        if self.size or self.pictures:
            pending += self._plan_pictures(fields, draws, drawn)
        return Plan(canvas, fields, pending, copied_bytes(examples.values()))

    def _plan_pictures(self, fields: Batch, draws: Draws | None, drawn: list[Drawn]) -> list[Images | Labels]:
        """Takes the pictures out of `fields`, and moves the points and boxes there."""
        canvas, count = self.canvas, len(next(iter(fields.values())))
        corners = fields.pop("corner") if "corner" in fields else np.zeros((count, 2), int)
        boxes = np.hstack([corners, corners])
        if self.size:
            boxes = fields.pop("frame_box") if "frame_box" in fields else boxes + np.array([0, 0, *self.size[::-1]])
            framed = framing(self._reframed(fields, boxes, draws), self.size)
        else:
            framed = affine(dx=-corners[:, 0], dy=-corners[:, 1])
        matrices, (colours, recoloured) = self._matrices(draws, framed), self._colours(draws, count)
        if not (np.abs(inverses := _inverted(matrices)) < _FARTHEST).all():
            names = ", ".join(name for name, op in self.ops.items() if isinstance(op, GeometricOp))
            raise ConfigError(f"The geometric ops ({names}) drew a matrix that has no inverse. Narrow their ranges.")
        if self.size:
            self._move_marks(fields, matrices)
        origin = canvas.derive[0] if canvas.derive and canvas.input not in fields else canvas.input
        pending: list[Images | Labels] = []
        for name in [name for name in self.pictures if name in fields]:
            placement = self._place(name, fields.pop(name), inverses, boxes, recoloured)
            if self.pictures[name].kind == "image":
                ops, derives = drawn if name == origin else [], name == origin != canvas.input
                pending.append(Images(canvas, name, placement, colours, recoloured, ops, derives))
            else:
                pending.append(Labels(name, self.pictures[name], placement, is_mirror(matrices)))
        return pending

    def _place(
        self, name: str, stored: Any, inverses: np.ndarray, boxes: np.ndarray, recoloured: np.ndarray
    ) -> Placement:
        field = self.pictures[name]
        pictures = Pictures(name, stored, as_numbers=field.kind != "mask")
        width, height = (
            np.multiply(self.size[::-1], field.scale) if self.size else pictures.sides.max(axis=0)
        ).tolist()
        starts = boxes[:, :2] * field.scale
        ends = boxes[:, 2:] * field.scale if self.size else starts + np.array([width, height])
        outside = ((np.minimum(starts, ends) < 0) | (np.maximum(starts, ends) > pictures.sides + 1e-6)).any(axis=1)
        if self.canvas.covered and outside.any():
            row = outside.argmax()
            raise DataError(
                f"A '{name}' of {tuple(pictures.sides[row, ::-1].tolist())} cannot give a window of {(height, width)} "
                f"at {starts[row].tolist()}. Make the pictures large enough, or give the Canvas covered=False."
            )
        inverses = _inverted(framing(boxes, self.size)) if self.size and not field.moves else inverses
        fill = None if self.canvas.reflect else self.canvas.fill if field.kind == "image" else field.fill
        smooth, recoloured = field.kind != "mask", recoloured & (field.kind == "image")
        return Placement(pictures, inverses * [1, 1, field.scale], (height, width), fill, smooth, recoloured)

    def _move_marks(self, batch: Batch, matrix: np.ndarray) -> None:
        assert self.size
        for name, field in self.marks.items():
            if name not in batch:
                continue
            if field.kind == "box":
                batch[name] = move_boxes(batch[name], matrix).astype(np.float32)
                continue
            known = batch.get(field.visible, np.isfinite(batch[name]).all(axis=-1)).astype(bool)
            points = np.where(known[..., None], move_points(batch[name], matrix), 0).astype(np.float32)
            visible = known & ((points >= 0) & (points <= self.size[::-1])).all(axis=-1)
            if field.mirror:
                mirrored = is_mirror(matrix)
                for values in (points, visible):
                    values[mirrored] = values[mirrored][:, field.mirror]
            batch[name], batch[field.visible] = points, visible

    def _colours(self, draws: Draws | None, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns [B, 1 or T, 3, 4] for pixels in 0 to 255, and which examples they change."""
        if not self.recolours:
            return np.empty((count, 0, 3, 4), np.float32), np.zeros(count, bool)
        assert draws is not None
        each = self.canvas.colours
        matrices = self._product(ColourOp, 4, draws if each == 1 else draws.repeated(each)).reshape(count, each, 4, 4)
        return (matrices[:, :, :3] * [1, 1, 1, 255]).astype(np.float32), (matrices != np.eye(4)).any(axis=(1, 2, 3))

    def mix(self, plan: Plan, draws: Draws, plan_partners: Callable[[np.ndarray], Plan]) -> None:
        """Adds the mixing ops to a plan. Where several pick one example, each is as likely to have it.

        `plan_partners` is given the rows that are mixed, so that no other's partner is read.
        """
        weight, box, picks = np.zeros(len(draws)), np.zeros((len(draws), 4)), np.zeros(len(draws))
        for _, op, own, chosen in self._drawn(MixingOp, draws):
            picks += chosen
            wins = chosen & (own.uniform() * picks < 1)
            new_weight, new_box = op.draw(own, self.canvas.frame)
            weight[wins], box[wins] = new_weight[wins], new_box[wins]
        area = (box[:, 2:] - box[:, :2]).prod(axis=1) / np.prod(self.canvas.frame.size or 1)
        rows = np.flatnonzero(weight * area)
        if len(rows):
            plan.mixing = Mixing(rows, plan_partners(rows), weight[rows].astype(np.float32), box[rows].astype(int))
            plan.copied += plan.mixing.partners.copied
        share = (weight * area)[rows].astype(np.float32)
        for name in (name for name, field in self.canvas.fields.items() if field.kind == "label"):
            weights = one_hot(plan.fields[name], self.canvas.classes or 0)
            if plan.mixing:
                weights[rows] *= 1 - share[:, None]
                weights[rows, plan.mixing.partners.fields[name]] += share
            plan.fields[name] = weights


def check_alternatives(ops: Mapping[str, Op | None]) -> None:
    """Refuses an `unless` that names no earlier pixel op. Takes all the ops, on or off."""
    earlier: list[str] = []
    for name, op in ((name, op) for name, op in ops.items() if isinstance(op, PixelOp)):
        if op.unless and (op.unless not in earlier or isinstance(op, GeometricOp)):
            raise ConfigError(
                f"data.augment.{name}.unless={op.unless} should name an earlier pixel op, from an op that moves "
                f"nothing. {suggest(op.unless, earlier)}"
            )
        earlier.append(name)


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return (labels[:, None] == np.arange(classes)).astype(np.float32)


def _inverted(matrix: np.ndarray) -> np.ndarray:
    """Returns the top two rows of the inverse of affine [B, 3, 3], exactly where the entries are whole."""
    (a, b, x), (c, d, y) = matrix[:, 0].T, matrix[:, 1].T
    with np.errstate(all="ignore"):
        rows = np.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], axis=1) / (a * d - b * c)[:, None]
    return rows.reshape(-1, 2, 3)
