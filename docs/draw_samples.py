"""Redraws the README's picture from demo data: `python docs/draw_samples.py`."""

from pathlib import Path

import numpy as np
from PIL import Image

import datamods
from datamods import pictures

ROWS = {
    "objects_room": (4, "data.augment.flip.p=0.5", "data.augment.rotate.p=1", "data.augment.hue.p=1"),
    "sr": (4,),
    "clips": (8,),
    "pose": (4,),
    "few_shot": (8, "data.episode=null", "data.augment.rotate.p=1", "data.augment.noise.p=1"),
    "embeddings": (8, "data.episode=null", "data.augment.noise.p=1"),
}

rows = []
for name, (count, *overrides) in ROWS.items():
    module = datamods.load(name, *overrides)
    batch = module.sample(np.arange(count))
    drawn = [module.draw({field: value[row] for field, value in batch.items()}) for row in range(count)]
    strip = Image.fromarray(pictures.sheet([[picture[0] if picture.ndim == 4 else picture for picture in drawn]]))
    rows.append([pictures.text(name, 90), np.asarray(strip.resize((800, 800 * strip.height // strip.width)))])
page = Image.fromarray(pictures.sheet(rows, gap=6))
page.save(Path(__file__).with_name("samples.jpg"), quality=90, subsampling=0)
