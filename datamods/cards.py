"""Named panels and their captions, laid out for one of TensorBoard's cards.

A card shows at most about 350x215 pixels, so everything is fitted to that shape and the text then has a known size.
Stills are drawn at twice that, which keeps their detail. Animations are not, since every frame must be encoded.
"""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from datamods.pictures import PAPER, Panels, sheet

WIDTH, HEIGHT, TEXT, _GAP = 700, 430, 24, 8

_LONGEST = 140  # Characters of one caption. A longer one loses its middle.


@functools.cache
def font(size: int = TEXT) -> ImageFont.FreeTypeFont:
    """It has Latin, Greek, Cyrillic, Chinese, Japanese and Korean. Pillow's own has little but ASCII."""
    return ImageFont.truetype(Path(__file__).with_name("fonts") / "wqy-microhei.ttf", size)


def _lines(words: str, width: int, size: int) -> list[str]:
    """Breaks text at spaces, at the joints of a name such as `PlayingGuitar` or `a/b_c`, and failing that anywhere."""
    words, length = " ".join(words.split()), font(size).getlength
    words = words if len(words) <= _LONGEST else f"{words[: _LONGEST // 2]}…{words[-_LONGEST // 2 :]}"
    lines = [""]
    for word in re.split(r"(?<=[ /_-])|(?<=[a-z])(?=[A-Z])", words):
        for piece in [word] if length(word.rstrip()) <= width else word:
            if lines[-1] and length((lines[-1] + piece).rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return lines


@functools.lru_cache(256)
def text(words: str, width: int | None = None, size: int = TEXT) -> np.ndarray:
    """Returns text on as many lines as it takes to be no wider than `width`."""
    width = width or int(font(size).getlength(words)) + 4
    lines, each = _lines(words, width - 2, size), size * 5 // 4
    image = Image.new("RGB", (width, each * len(lines)), (PAPER,) * 3)
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((1, number * each), line, "black", font(size))
    return np.asarray(image)


def fitted(picture: np.ndarray, scale: float) -> np.ndarray:
    """Pixels are repeated and not blurred, since a model's input is what it is."""
    if picture.ndim == 4:
        return np.stack([fitted(frame, scale) for frame in picture])
    size = [max(int(side * scale), 1) for side in picture.shape[1::-1]]
    return cv2.resize(np.asarray(picture), size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_NEAREST_EXACT)


def _arranged(panels: Sequence[tuple[str, np.ndarray]], columns: int, room: tuple[int, int], size: int) -> np.ndarray:
    """Returns the scale of each panel."""
    rows, wide = -(-len(panels) // columns), (room[1] + _GAP) // columns - _GAP
    named = max(len(text(name, wide, size)) if name else 0 for name, _ in panels)
    high = max(room[0] // rows - named - _GAP // 2, 8)
    return np.array([min(high / picture.shape[-3], wide / picture.shape[-2]) for _, picture in panels])


def card(groups: dict[str, np.ndarray], captions: Sequence[str] = ()) -> np.ndarray:
    """Lays out pictures, or their named panels, as large as they fit. Each picture's key is added to its names."""
    panels = [
        (", ".join(filter(None, [name, key])), panel)
        for key, picture in groups.items()
        for name, panel in Panels.of(picture).parts.items()
    ]
    zoom = 1 if any(panel.ndim == 4 for _, panel in panels) else 2
    width, height, size, each = WIDTH * zoom // 2, HEIGHT * zoom // 2, TEXT * zoom // 2, len(panels) // len(groups)
    below = [text(caption, width, size) for caption in captions if caption]
    room = (height - sum(map(len, below)), width)
    areas = np.array([np.prod(panel.shape[-3:-1]) for _, panel in panels])
    choices = [each] if each > 1 and len(groups) > 1 else range(1, len(panels) + 1)
    columns = max(choices, key=lambda count: areas @ _arranged(panels, count, room, size) ** 2)
    wide, rows = (width + _GAP) // columns - _GAP, []
    scales = _arranged(panels, columns, room, size)
    for start in range(0, len(panels), columns):
        row = list(zip(panels[start : start + columns], scales[start:]))
        if any(name for (name, _), _ in row):
            rows.append([text(name, wide, size) for (name, _), _ in row])
        rows.append([fitted(panel, 1 if 1 < scale < 1.2 and not name else scale) for (name, panel), scale in row])
    page = sheet([[sheet(rows, gap=(1, _GAP))], *([line] for line in below)], gap=0)
    margins = [(0, 0)] * (page.ndim - 3) + [(0, max(height - page.shape[-3], 0)), (0, width - page.shape[-2]), (0, 0)]
    return np.pad(page, margins, constant_values=PAPER)


def captioned(groups: dict[str, np.ndarray], caption: str, demo: bool) -> np.ndarray:
    """As `card`, with the last picture's own notes if it has any, and else the datamodule's `caption`."""
    *first, last = Panels.of(list(groups.values())[-1]).notes or [caption]
    return card(groups, [*first, last + " · DEMO DATA" * demo])


def trimmed(page: np.ndarray) -> np.ndarray:
    """Cuts the blank paper from the right and the bottom of a card that is to stand among others."""
    inked = (page.reshape(-1, *page.shape[-3:]) != PAPER).any(axis=(0, 3))
    return page[..., : np.flatnonzero(inked.any(axis=1))[-1] + 3, : np.flatnonzero(inked.any(axis=0))[-1] + 3, :]
