"""Confusion matrices, with counts and a scale."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from datamods import cards, pictures

_ON_A_CARD, _AT_ALL = 6, 101
_CORNER = "truth (rows), prediction"


def _shade(shares: np.ndarray) -> np.ndarray:
    return pictures.to_pixels(0.96 - shares[..., None] * [0.9, 0.7, 0.35], (0, 1))


def _matrix(
    counts: np.ndarray, names: Sequence[str], heads: Sequence[str], cell: tuple[int, int], size: int
) -> np.ndarray:
    """A row for each true class, with its name and number. Columns have only the numbers."""
    (high, wide), shares = cell, counts / counts.sum(axis=1, keepdims=True).clip(1)
    image = Image.fromarray(_shade(np.pad(shares, ((1, 0), (0, 0)))).repeat(high, 0).repeat(wide, 1))
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0, image.width, high - 1), "white")
    cells = [(-1, column, head, "black") for column, head in enumerate(heads)]
    cells += [(y, x, str(counts[y, x]), "white" if shares[y, x] > 0.5 else "black") for y, x in np.argwhere(counts)]
    for row, column, words, colour in cells:
        small = min(size, int(size * (wide - 2) / cards.font(size).getlength(words)))
        pen.text(((column + 0.5) * wide, (row + 1.5) * high), words, colour, cards.font(small), "mm")
    room, grid = (cards.WIDTH - image.width - 4 if image.width < cards.WIDTH else 330), np.asarray(image)
    room = min(room, max(cards.text(f"{heads[-1]} {name}", size=size).shape[1] for name in [*names, _CORNER]) + 8)
    labels = [cards.text(f"{head} {name}", room, size) for head, name in zip(heads, names)]
    rows = zip([cards.text(_CORNER, room, size), *labels], np.split(grid, len(names) + 1))
    bar = _shade(np.linspace(0, 1, 8 * size))[None].repeat(size, 0)
    scale = pictures.beside(cards.text("share of the row: 0 ", size=size), bar, cards.text(" 100%", size=size))
    return pictures.sheet([[pictures.sheet(list(rows), gap=0)], [scale]], gap=6)


def confusion_figures(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Returns one that fits a card, and if that leaves classes out, a large one too."""
    errors, figures = np.bincount(truth[truth != predicted], minlength=len(names)), {}
    for key, most, size in (("confusion", _ON_A_CARD, 20), ("confusion_large", _AT_ALL, 12)):
        chosen = np.sort(np.argsort(-errors, kind="stable")[:most])
        places, partial = np.full(len(names), len(chosen)), len(chosen) < len(names)
        places[chosen] = np.arange(len(chosen))
        counts = np.zeros((len(chosen) + 1,) * 2, int)
        np.add.at(counts, (places[truth], places[predicted]), 1)
        heads = [*map(str, chosen), *["other"] * partial]
        cell = (44, 56) if key == "confusion" else (16, 26)
        matrix = _matrix(counts[:-1, : len(heads)], [names[at] for at in chosen], heads, cell, size)
        note = f"The {len(chosen)} of {len(names)} classes with most errors" * partial
        large = pictures.sheet([[matrix], [cards.text(note or " ")]])
        figures[key] = (
            pictures.named({"": matrix}, [note or f"{len(truth):,} examples"]) if key == "confusion" else large
        )
        if not partial:
            break
    return figures
