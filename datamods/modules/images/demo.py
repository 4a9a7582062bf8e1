"""Made-up pictures of many proportions, whose class is the shape that is strewn over them."""

from pathlib import Path

import numpy as np
from PIL import ImageDraw

from datamods.pictures import backdrop

_SHAPES = ("crosses", "discs", "rings", "stripes")


def write_shapes(folder: Path, each: int = 150) -> None:
    """Any crop shows a few, and a mirror changes none."""
    rng = np.random.default_rng(0)
    for name in _SHAPES:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            width, height = rng.integers(200, 360, 2).tolist()
            pen = ImageDraw.Draw(image := backdrop(rng, width, height, 0, 120))
            for x, y in (np.mgrid[30:width:75, 30:height:75].reshape(2, -1).T + rng.uniform(-12, 12, 2)).tolist():
                colour, reach = tuple(rng.integers(150, 256, 3).tolist()), rng.uniform(20, 30)
                if name in ("discs", "rings"):
                    pen.circle((x, y), reach, colour if name == "discs" else None, colour, 8)
                else:
                    pen.line((x - reach, y, x + reach, y), colour, 10)
                if name == "crosses":
                    pen.line((x, y - reach, x, y + reach), colour, 10)
            image.save(folder / name / f"{number:03}.jpg", quality=90)
