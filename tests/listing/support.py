"""Tiny files by name, and what a datamodule makes of them."""

import os
import re
import shlex
import zlib
from pathlib import Path

import numpy as np

import datamods
from datamods.formats.kinds import is_image, is_video
from datamods.pipeline.account import account
from tests.support import moving, pixels, save, video


def make(*names, side=8):
    """Writes a picture, a video or a note under each name. No two have the same content."""
    for name in names:
        seed = zlib.crc32(name.encode())
        if is_image(name):
            save(name, pixels(seed, side, side))
        elif is_video(name):
            video(name, moving(seed, 2, 16, 16))
        else:
            write(name, name)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def clips(path, **settings):
    return datamods.Clips(**{"path": path, "val_fraction": 0, "size": 8, "frames": 2, "mean": None} | settings)


def images(path, **settings):
    return datamods.FewShot(**{"path": path, "val_fraction": 0, "size": 4, "episode": None} | settings)


def sharp(path, **settings):
    return datamods.SuperResolution(**{"path": path, "val_fraction": 0, "crop": 8} | settings)


def vectors(path, **settings):
    return datamods.Embeddings(**{"path": path, "val_fraction": 0, "episode": None} | settings)


def names(module):
    """Returns each split's examples, named from the working folder."""
    return {split: [os.path.relpath(name) for name in module.example_names(split)] for split in module.splits}


def reading(module):
    """Returns the split and the class of each example, by its name."""
    found = {}
    for split, examples in names(module).items():
        part = module.split(split)
        labels = np.array(module.class_names)[module.data.labelling.ids(part)[part.index]]
        found |= {name: (split, label) for name, label in zip(examples, labels.tolist(), strict=True)}
    return found


def told(module):
    return "\n".join(account(module))


def advice(error):
    """Returns the overrides that a message spells out, as a shell would pass them on."""
    return [
        shlex.split(text)[0].rstrip(".,") for text in re.findall(r"'data\.[\w.]+=[^']*'|data\.[\w.]+=\S+", str(error))
    ]
