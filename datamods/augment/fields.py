"""The kinds of field, which decide how each follows the picture."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from datamods.augment.ops import Frame
from datamods.errors import ConfigError, suggest
from datamods.settings import SettingError
from datamods.views import shapes_of

Batch = dict[str, Any]
Kind = Literal["image", "mask", "maps", "points", "box", "vector", "label", "fact"]


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """How one field of an example behaves under augmentation. Small fields need none, and then pass through.

    Attributes:
        kind: One of
            `image`: uint8 [(T,) H, W, C], interpolated and recoloured; comes out as float32 in `value_range`.
            `mask`: whole numbers [(T,) H, W, 1], copied from the nearest pixel.
            `maps`: float32 [H, W, J], interpolated, with 0 as padding.
            `points`: [J, 2] as (x, y); with a bool field [J] that is cleared for those that leave the frame.
            `box`: [4] as (x0, y0, x1, y1); comes out as centre and size.
            `vector`: float32 of any shape, such as an embedding.
            `label`: a class, which mixing turns into a row of weights.
            `fact`: anything that stays as it is stored, but is left out when one of `spoiled_by` is on.
        scale: Its pixels to one pixel of the frame.
        moves: False for a picture that shows the frame as it is before geometry.
        fill: A mask's value in padding.
        mirror: The order of the J joints or maps after a mirror.
        spoiled_by: What would make a fact untrue: "mirror" (any geometry), "warp" (geometry that may crop, pad
            or scale) or "colour".
        visible: The name of the points' bool field. If it is not stored, every finite point starts out visible.
        optional: Whether examples may lack it. Facts always may.
        value_range: What an image's 0 and 255 become.
        mean: Subtracted from an image after that: [C], or anything that broadcasts against it.
        std: Then divides it: [C].
        bgr: Whether an image comes out with its channels reversed. `mean` and `std` are in that order too.
        rounded: Whether an image is last clipped and rounded to 8 bits, as a file would be.
    """

    kind: Kind
    scale: int = 1
    moves: bool = True
    fill: int = 0
    mirror: tuple[int, ...] | None = None
    spoiled_by: Literal["mirror", "warp", "colour"] | None = None
    visible: str = "visible"
    optional: bool = False
    value_range: tuple[float, float] = (0.0, 255.0)
    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    bgr: bool = False
    rounded: bool = False

    @functools.cached_property
    def scaling(self) -> Callable[[tuple[int, ...]], tuple[np.ndarray, np.ndarray]]:
        """Gives `shift` [1 or T, 1 or H, W·C] and `gain` [W·C] for images of a shape (T, H, W, C).

        Adding before scaling keeps the ends of [0, 1] and [-1, 1] exact.
        """
        gain = (self.value_range[1] - self.value_range[0]) / 255
        shift = (self.value_range[0] - np.array(0 if self.mean is None else self.mean, float, ndmin=4)) / gain
        gains = gain / np.array(1 if self.std is None else self.std, float, ndmin=1)

        @functools.lru_cache(1)
        def for_shape(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
            fits = shift.ndim == 4 and all(own in (1, side) for own, side in zip(shift.shape, shape))
            if not fits or gains.shape not in ((1,), shape[-1:]) or (self.bgr and shape[-1] != 3):
                raise ConfigError(f"A Field's mean, std or bgr does not suit its images of {shape[-3:]}. Change it.")
            rows = np.array(np.broadcast_to(shift, (*shift.shape[:2], *shape[2:])), np.float32, order="C")
            return rows.reshape(*shift.shape[:2], -1), np.broadcast_to(gains, shape[2:]).astype(np.float32).ravel()

        return for_shape

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """What an image's 0 and 255 come out as, each to be broadcast against it."""
        mean, std = np.asarray(0.0 if self.mean is None else self.mean), np.asarray(1 if self.std is None else self.std)
        return (self.value_range[0] - mean) / std, (self.value_range[1] - mean) / std


def normalised(
    value_range: tuple[float, float],
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    channels: int = 3,
    **more: Any,
) -> Field:
    """Returns the field of an image with a user's `data.mean` and `data.std`, once they suit its range."""
    check_normalisation(value_range, mean, std, channels)
    return Field("image", value_range=value_range, mean=mean, std=std, **more)


def check_normalisation(
    value_range: tuple[float, float], mean: Sequence[float] | None, std: Sequence[float] | None, channels: int = 3
) -> None:
    low, high = value_range
    for name, values, least, most in (("mean", mean, low, high), ("std", std, 0, high - low)):
        if values is not None and len(values) not in (1, channels):
            raise ConfigError(f"data.{name} has {len(values)} values, and the pictures have {channels} channels.")
        if values is not None and not all(least <= value <= most for value in values):
            raise ConfigError(
                f"data.{name}={list(values)} should be in the units of the pictures, which are {low:g} to {high:g}. "
                "Scale it, or change their range."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Canvas:
    """What a datamodule tells the augmenter about its examples.

    Attributes:
        fields: The kind of each field.
        frame: The size and units of the model's input.
        input: The field that pixel and mixing ops change.
        derive: Names a field and the function that makes `input` from a stack of it, when `input` is not stored.
        derive_dtype: What that function gets, as for `PixelOp.dtype`.
        size: Height and width that geometry works in, if not those of `frame`.
        covered: Whether every stored picture covers the frame before it is moved.
        reflect: Whether padding mirrors the picture, or else is `fill`.
        fill: The grey level of padding, from 0 to 255.
        colours: Colour draws for each example: 1, or a clip's length for one a frame.
        classes: The number of classes, if examples may be mixed.
        targets: Makes dense labels from the moved, compact ones. Unlike `finish`, it gets any number of examples.
    """

    fields: Mapping[str, Field]
    frame: Frame
    input: str = "image"
    derive: tuple[str, Callable[[np.ndarray], np.ndarray]] | None = None
    derive_dtype: type | None = np.float32
    size: tuple[int, int] | None = None
    covered: bool = True
    reflect: bool = True
    fill: float = 128.0
    colours: int = 1
    classes: int | None = None
    targets: Callable[[Batch], Batch] | None = None

    def __post_init__(self) -> None:
        owners: dict[str, str] = {}
        for name, field in self.fields.items():
            if field.kind not in get_args(Kind):
                raise ConfigError(f"'{field.kind}' is not a kind of field. {suggest(field.kind, get_args(Kind))}")
            if field.kind == "points" and owners.setdefault(field.visible, name) != name:
                raise ConfigError(
                    f"The points '{owners[field.visible]}' and '{name}' would share '{field.visible}'. Give one its "
                    f'own, as in Field("points", visible="{name}_visible").'
                )

    def check(self, examples: Batch, moves: bool) -> None:
        """Refuses a field that is declared and not stored, and, if geometry `moves` them, the reverse for pictures."""
        for name, field in self.fields.items():
            made = field.kind in ("fact", "label") or (self.derive and name == self.input)
            if name not in examples and not (field.optional or made):
                raise ConfigError(f"The canvas has a field '{name}', but examples do not. {suggest(name, examples)}")
        origin = self.input if self.input in examples or not self.derive else self.derive[0]
        if origin not in self.fields:
            raise ConfigError(f"The canvas has no field '{origin}', which is its input. {suggest(origin, self.fields)}")
        sides = shapes_of(examples[origin][:1])[0, -3:-1].tolist() if moves else None
        for name in examples.keys() - self.fields.keys() if sides else ():
            if tuple(sides or ()) in itertools.pairwise(np.shape(examples[name][0])):
                raise ConfigError(
                    f"'{name}' has the height and width of '{origin}', but would not move with it. Give it a Field in "
                    'the canvas: "mask", "maps" or "image", or "fact" if it is to stay as it is.'
                )


def move_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Maps [B, N, 2] by [B, 3, 3]."""
    return (points[..., None, :] * matrix[:, None, :2, :2]).sum(axis=-1) + matrix[:, None, :2, 2]


def move_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Returns the centre and size [B, 4] of the upright box around the four moved corners of (x0, y0, x1, y1)."""
    corners = move_points(boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], matrix)
    low, high = corners.min(axis=1), corners.max(axis=1)
    return np.hstack([(low + high) / 2, high - low])


def is_mirror(matrix: np.ndarray) -> np.ndarray:
    return matrix[:, 0, 0] * matrix[:, 1, 1] < matrix[:, 0, 1] * matrix[:, 1, 0]


def mirror_order(count: int, pairs: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    """Returns the order of `count` points after each pair of them has swapped."""
    partners = dict(pairs) | {right: left for left, right in pairs}
    if len(partners) < 2 * len(pairs) or not all(0 <= point < count for point in partners):
        raise SettingError(f"flip_pairs should count the {count} joints from 0, and pair each once.")
    return tuple(partners.get(point, point) for point in range(count))
