"""Scenes as ordinary files, for conversion: `images/NAME.*` with a label map `masks/NAME.png`."""

import os
from collections.abc import Iterator

import numpy as np

from datamods.errors import DataError
from datamods.formats.images import find_images, open_image, read_image
from datamods.formats.text import read_json
from datamods.modules.scenes.records import Layout, Scene


def _scene(image_file: str, mask_file: str, layout: Layout) -> Scene:
    image, labels = read_image(image_file)[..., : layout.image[-1]], np.asarray(open_image(mask_file))
    *time, height, width, _ = layout.image
    tall = height * (time[0] if time else 1)  # A video's frames stand one above the other.
    if image.shape[:2] != (tall, width):
        raise DataError(
            f"{image_file} is {image.shape[0]}x{image.shape[1]}, but {layout.dataset} needs {tall}x{width}. Resize it."
        )
    if labels.shape != (tall, width) or labels.max() >= layout.entities:
        raise DataError(
            f"{mask_file} should be one {tall}x{width} channel of entity numbers from 0 to {layout.entities - 1}. "
            "Save it as a grey or palette PNG, or check data.variant."
        )
    masks = labels.reshape(*time, 1, height, width, 1) == np.arange(layout.entities).reshape(-1, 1, 1, 1)
    scene = {"image": image.reshape(layout.image), "mask": masks}
    if wanted := {name: shape for name, shape in layout.shapes.items() if name not in scene}:
        stored = read_json(facts := os.path.splitext(mask_file)[0] + ".json")
        try:
            scene |= {name: np.array(stored[name], float).reshape(shape) for name, shape in wanted.items()}
        except (KeyError, TypeError, ValueError):
            raise DataError(
                f"{facts} should give the scene's factors with these shapes: {wanted}. Complete it."
            ) from None
    return scene


def folder_scenes(folder: str, layout: Layout, limit: int | None) -> tuple[int, Iterator[Scene]]:
    """Returns the number of scenes, and the scenes in the order of their names."""
    root, images = find_images(os.path.join(folder, "images"))
    mask_root, masks = find_images(os.path.join(folder, "masks"))
    by_name = {os.path.splitext(os.path.relpath(file, mask_root))[0]: file for file in masks}
    pairs = [(file, by_name.get(os.path.splitext(os.path.relpath(file, root))[0], "")) for file in images[:limit]]
    for file, mask in pairs:
        if not mask:
            raise DataError(f"{file} has no mask of the same name in {mask_root}. Add one.")
    return len(pairs), (_scene(*pair, layout) for pair in pairs)
