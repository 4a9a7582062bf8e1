"""Made-up pictures with sharp shapes."""

from pathlib import Path

import numpy as np
from PIL import ImageDraw

from datamods.pictures import backdrop


def write_textures(folder: Path, count: int = 60) -> None:
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(count):
        width, height = rng.integers(160, 260, 2).tolist()
        image = backdrop(rng, 2 * width, 2 * height)
        pen = ImageDraw.Draw(image)
        for _ in range(25):
            colour = tuple(rng.integers(0, 256, 3).tolist())
            points = rng.uniform(0, [2 * width, 2 * height]) + rng.uniform(-90, 90, (3, 2))
            pen.polygon(points.ravel().tolist(), colour)
            pen.circle(points[0].tolist(), rng.uniform(10, 60), outline=colour[::-1], width=int(rng.integers(3, 10)))
        image.reduce(2).save(folder / f"{number:03}.png", compress_level=1)
