"""Made-up classes of glyphs and of vectors."""

from pathlib import Path

import numpy as np
from PIL import ImageDraw

from datamods import pictures
from datamods.labelled.meta_dataset import embedding_record, image_record, write_dataset

_CLASSES = {"train": 60, "val": 15, "test": 15}
_EXAMPLES = 30


def _splits() -> list[str]:
    return [split for split, count in _CLASSES.items() for _ in range(count)]


def write_glyphs(folder: Path) -> None:
    """Each class is one stroke through six points, drawn with an unsteady hand in any colour."""
    rng = np.random.default_rng(0)

    def glyph(stroke: np.ndarray, label: int) -> bytes:
        image = pictures.backdrop(rng, 168, 168, 190)
        points = stroke + rng.normal(0, 4, stroke.shape) + rng.normal(0, 5, 2)
        ImageDraw.Draw(image).line(points.ravel().tolist(), tuple(rng.integers(0, 110, 3).tolist()), 9, "curve")
        return image_record(pictures.encode(np.asarray(image.reduce(2))), label)

    strokes = rng.uniform(25, 143, (len(_splits()), 6, 2))
    names = [f"glyph {number}" for number in range(len(strokes))]
    write_dataset(
        folder, "glyphs", names, _splits(), lambda at, label: (glyph(strokes[at], label) for _ in range(_EXAMPLES))
    )


def write_vectors(folder: Path) -> None:
    """Classes differ in 16 of 64 dimensions, and the rest is louder noise, so there is a metric to learn."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 1, (len(_splits()), 1, 64)) * (np.arange(64) < 16)
    vectors = centres + rng.normal(0, np.where(np.arange(64) < 16, 0.7, 1.5), (len(centres), _EXAMPLES, 64))
    names = [f"cluster {number}" for number in range(len(centres))]
    write_dataset(
        folder, "clusters", names, _splits(), lambda at, label: (embedding_record(v, label) for v in vectors[at])
    )
