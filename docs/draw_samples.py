"""Redraws the README's picture from demo data: `python docs/draw_samples.py`."""

from pathlib import Path

import numpy as np
from PIL import Image

import datamods
from datamods import cards, pictures

OVERRIDES = {
    "objects_room": ["data.augment.rotate.p=1", "data.augment.hue.p=1"],
    "sr": [],
    "pose": [],
    "clips": [],
    "images": [],
    "few_shot": ["data.augment.rotate.p=1"],
}

shown = []
for name, overrides in OVERRIDES.items():
    module = datamods.load(name, *overrides)
    example = {field: values[0] for field, values in module.sample(np.arange(1)).items()}
    drawn = module.draw(example)
    drawn = pictures.named(pictures.frames_of(drawn)) if drawn.ndim == 4 else drawn
    card = cards.captioned({"": drawn}, module.caption(example), demo=True)
    shown.append(pictures.sheet([[cards.text(f"data={name}", size=32)], [card]]))
page = Image.fromarray(pictures.sheet([shown[:3], shown[3:]], gap=30))
page.reduce(2).save(Path(__file__).with_name("samples.jpg"), quality=92, subsampling=0)
