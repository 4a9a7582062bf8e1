"""Pictures for people: colours, captions and contact sheets. All are uint8 RGB, [(T,) H, W, 3]."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PAPER = 255
PALETTE = np.array([
    (70, 70, 80), (230, 25, 75), (60, 180, 75), (255, 225, 25), (0, 130, 200), (245, 130, 48), (145, 30, 180),
    (70, 240, 240), (240, 50, 230), (210, 245, 60), (250, 190, 212), (0, 128, 128), (220, 190, 255), (170, 110, 40),
    (255, 250, 200), (128, 0, 0),
], np.uint8)  # fmt: skip

_GAP = 4


def to_pixels(values: np.ndarray, bounds: tuple[Any, Any]) -> np.ndarray:
    """Undoes a normalisation, and gives grey pictures three channels."""
    scaled = np.nan_to_num((values - bounds[0]) * (255 / (bounds[1] - bounds[0])))
    return np.rint(scaled).clip(0, 255).astype(np.uint8).repeat(3 // values.shape[-1], axis=-1)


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


def text(words: str, width: int | None = None) -> np.ndarray:
    """Returns one line of text, cut short if it is wider than `width`."""
    font, words = ImageFont.load_default(13), " ".join(words.split())[:200]
    while width and len(words) > 3 and font.getlength(words) > width - 2:
        words = words[:-3] + ".."
    image = Image.new("RGB", (width or int(font.getlength(words)) + 4, 18), (PAPER,) * 3)
    ImageDraw.Draw(image).text((1, 1), words, "black", font)
    return np.asarray(image)


def sheet(rows: Sequence[Sequence[np.ndarray]], gap: int = _GAP) -> np.ndarray:
    """Lays out pictures in rows and columns. Still ones stand beside animations."""
    pictures = [picture for row in rows for picture in row]
    heights = [max(picture.shape[-3] for picture in row) + gap for row in rows]
    widths = [max(row[at].shape[-2] for row in rows if at < len(row)) + gap for at in range(max(map(len, rows)))]
    frames = max((picture.shape[:-3] for picture in pictures), default=())
    page = np.full((*frames, sum(heights) - gap, sum(widths) - gap, 3), PAPER, np.uint8)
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


def captioned(picture: np.ndarray, words: str) -> np.ndarray:
    return sheet([[picture], [text(words, picture.shape[-2])]], gap=0)


def with_skeleton(
    picture: np.ndarray, points: np.ndarray, visible: np.ndarray, limbs: Sequence[tuple[int, int]], sides: Sequence[str]
) -> np.ndarray:
    """Draws joints and limbs: left in green, right in red, and the rest in yellow."""
    image, places = Image.fromarray(picture), (points - 0.5).tolist()
    pen, colours = ImageDraw.Draw(image), {"left": "#20e040", "right": "#ff3030", "": "#ffe119"}
    for a, b in (limb for limb in limbs if visible[list(limb)].all()):
        pen.line(places[a] + places[b], colours[sides[a] if sides[a] == sides[b] else ""], 2)
    for joint in np.flatnonzero(visible).tolist():
        pen.circle(places[joint], 3, colours[sides[joint]], "black")
    return np.asarray(image)


def with_heat(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Lays a map in [0, 1], of any size, over a dimmed picture."""
    scaled = Image.fromarray(heat.astype(np.float32)).resize(picture.shape[1::-1], Image.Resampling.BILINEAR)
    weight = np.asarray(scaled).clip(0, 1)[..., None]
    return to_pixels(0.5 * picture * (1 - weight) + weight * [255, 200, 0], (0, 255))


def film_strip(clip: np.ndarray, frames: int = 6) -> np.ndarray:
    return grid(list(clip[np.unique(np.linspace(0, len(clip) - 1, frames).round().astype(int))]))


def encode(picture: np.ndarray, animation: str = "PNG") -> bytes:
    """Returns a PNG; for a clip, an animation in the given format."""
    buffer = io.BytesIO()
    if picture.ndim == 3:
        Image.fromarray(picture).save(buffer, "PNG", compress_level=3)
    else:
        frames = [Image.fromarray(frame) for frame in picture]
        if animation == "GIF":
            frames = [frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames]
        frames[0].save(
            buffer, animation, save_all=True, append_images=frames[1:], duration=120, loop=0, compress_level=3
        )
    return buffer.getvalue()
