"""A contact sheet of training examples under several draws of the augmentation."""

import io
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from datamods import pictures
from datamods.cards import captioned, trimmed

if TYPE_CHECKING:
    from datamods.pipeline.module import DataModule


def preview(module: "DataModule", examples: int, draws: int) -> np.ndarray:
    """Returns a row for each of the first training examples: unaugmented, as training first sees it, then redrawn."""
    positions, columns = np.arange(1 if module.episodic else examples), []
    for column in range(1 + (draws if module.ops() else 0)):
        batch = module.sample(positions, augmented=column > 0, redraw=max(column - 1, 0))
        rows = [{name: value[row] for name, value in batch.items()} for row in positions]
        key = (f"draw {column}" if column else "as stored") if module.ops() else ""
        columns.append(
            [trimmed(captioned({key: module.draw(row)}, module.caption(row), module.path is None)) for row in rows]
        )
    if len(columns) == 1 or module.episodic:
        return pictures.grid([card for column in columns for card in column])
    return pictures.sheet(list(zip(*columns)), gap=24)


def as_image(picture: np.ndarray) -> Image.Image:
    """Pillow alone would show a notebook only the first frame of a clip."""
    image = Image.open(io.BytesIO(png := pictures.encode(picture)))
    vars(image)["_repr_png_"] = lambda: png
    return image
