"""Pictures for people: colours, panels and contact sheets. All are uint8 RGB, [(T,) H, W, 3]."""

import io
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

PAPER = 255
PALETTE = np.array([
    (70, 70, 80), (230, 25, 75), (60, 180, 75), (255, 225, 25), (0, 130, 200), (245, 130, 48), (145, 30, 180),
    (70, 240, 240), (240, 50, 230), (210, 245, 60), (250, 190, 212), (0, 128, 128), (220, 190, 255), (170, 110, 40),
    (255, 250, 200), (128, 0, 0),
], np.uint8)  # fmt: skip

_GAP = 4


def to_pixels(values: np.ndarray, bounds: tuple[Any, Any]) -> np.ndarray:
    """Undoes a normalisation, and gives grey pictures three channels."""
    with np.errstate(over="ignore"):  # A model that diverges may give anything.
        scaled = np.subtract(values, bounds[0], dtype=np.float32)
        scaled *= np.float32(255 / np.subtract(bounds[1], bounds[0]))
    np.fmin(np.fmax(np.rint(scaled, out=scaled), 0, out=scaled), 255, out=scaled)  # NaN is black.
    pixels = scaled.astype(np.uint8)
    return pixels if pixels.shape[-1] == 3 else pixels.repeat(3 // pixels.shape[-1], axis=-1)


def backdrop(rng: np.random.Generator, width: int, height: int, low: int = 0, high: int = 256) -> Image.Image:
    """Returns smooth patches of random colour, for made-up data."""
    patches = Image.fromarray(rng.integers(low, high, (4, 4, 3), np.uint8))
    return patches.resize((width, height), Image.Resampling.BICUBIC)


def coloured(labels: np.ndarray) -> np.ndarray:
    return PALETTE[labels % len(PALETTE)]


def enlarged(picture: np.ndarray, height: int = 128) -> np.ndarray:
    """Repeats pixels until the picture is about `height` tall, since a browser would blur it instead."""
    factor = max(min(round(height / picture.shape[-3]), 4 * height // picture.shape[-2]), 1)
    return picture.repeat(factor, axis=-3).repeat(factor, axis=-2)


class Panels(np.ndarray):
    """Pictures side by side, which a card lays out anew under their names. Any array made from it is plain again."""

    parts: dict[str, np.ndarray] = {}
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, picture: np.ndarray) -> "Panels":
        return picture if isinstance(picture, Panels) and picture.parts else named({"": np.asarray(picture)})


def named(parts: Mapping[str, np.ndarray], notes: Sequence[str] = ()) -> Panels:
    """As `beside`, with a name for each. `notes` are lines to go below, in place of the datamodule's caption."""
    whole = beside(*parts.values()).view(Panels)
    lefts = itertools.accumulate((part.shape[-2] + 2 for part in parts.values()), initial=0)
    views = (np.asarray(whole)[..., : a.shape[-3], at : at + a.shape[-2], :] for a, at in zip(parts.values(), lefts))
    whole.parts, whole.notes = dict(zip(parts, views)), notes
    return whole


def sheet(rows: Sequence[Sequence[np.ndarray]], gap: int | tuple[int, int] = _GAP) -> np.ndarray:
    """Lays out pictures in rows and columns, with a gap (down, across). Still ones stand beside animations."""
    pictures, (down, across) = [picture for row in rows for picture in row], np.broadcast_to(gap, 2)
    heights = [max(picture.shape[-3] for picture in row) + down for row in rows]
    widths = [max(row[at].shape[-2] for row in rows if at < len(row)) + across for at in range(max(map(len, rows)))]
    frames = max((picture.shape[:-3] for picture in pictures), default=())
    page = np.full((*frames, sum(heights) - down, sum(widths) - across, 3), PAPER, np.uint8)
    for top, row in zip(np.cumsum([0, *heights]), rows):
        for left, picture in zip(np.cumsum([0, *widths]), row):
            page[..., top : top + picture.shape[-3], left : left + picture.shape[-2], :] = picture
    return page


def grid(cells: Sequence[np.ndarray]) -> np.ndarray:
    """Lays out pictures of one size on a page that is somewhat wider than tall."""
    height, width = cells[0].shape[-3:-1]
    columns = max(round((1.3 * len(cells) * height / width) ** 0.5), 1)
    return sheet([cells[start : start + columns] for start in range(0, len(cells), columns)], gap=12)


def beside(*pictures: np.ndarray) -> np.ndarray:
    return sheet([pictures], gap=2)


def with_skeleton(
    picture: np.ndarray, points: np.ndarray, visible: np.ndarray, limbs: Sequence[tuple[int, int]], sides: Sequence[str]
) -> np.ndarray:
    """Draws joints and limbs: left in green, right in red, and the rest in yellow."""
    image, places = Image.fromarray(picture), (points - 0.5).tolist()
    pen, colours = ImageDraw.Draw(image), {"left": "#20e040", "right": "#ff3030", "": "#ffe119"}
    for a, b in (limb for limb in limbs if visible[list(limb)].all()):
        pen.line(places[a] + places[b], colours[sides[a] if sides[a] == sides[b] else ""], 3)
    for joint in np.flatnonzero(visible).tolist():
        pen.circle(places[joint], 4, colours[sides[joint]], "black")
    return np.asarray(image)


def with_heat(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Lays a map in [0, 1], of any size, over a dimmed picture."""
    scaled = Image.fromarray(heat.astype(np.float32)).resize(picture.shape[1::-1], Image.Resampling.BILINEAR)
    weight = np.asarray(scaled).clip(0, 1)[..., None]
    return to_pixels(0.5 * picture * (1 - weight) + weight * [255, 200, 0], (0, 255))


def frames_of(clip: np.ndarray, frames: int = 6) -> dict[str, np.ndarray]:
    numbers = np.unique(np.linspace(0, len(clip) - 1, frames).round().astype(int))
    return {f"frame {number}": np.asarray(clip)[number] for number in numbers}


def encode(picture: np.ndarray, animation: str = "PNG") -> bytes:
    """Returns a PNG of RGB, or of grey [H, W]; for a clip, an animation in the given format."""
    if picture.ndim < 4:  # OpenCV takes a quarter of Pillow's time.
        return cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if picture.ndim == 3 else picture)[
            1
        ].tobytes()
    frames, buffer = [Image.fromarray(frame) for frame in picture], io.BytesIO()
    if animation == "GIF":
        frames = [frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames]
    frames[0].save(buffer, animation, save_all=True, append_images=frames[1:], duration=120, loop=0, compress_level=3)
    return buffer.getvalue()
