"""Made-up multi-object scenes, in the shapes of any of the real data sets."""

import colorsys
from collections.abc import Iterator

import numpy as np

from datamods.modules.scenes.records import Layout, Scene

_ROOM_OBJECTS = {"train": (1, 3), "six_objects": (6, 6), "empty_room": (0, 0), "identical_color": (4, 6)}


def _colour(rng: np.random.Generator, vivid: bool) -> np.ndarray:
    saturation = rng.uniform(0.8, 1) if vivid else rng.uniform(0.15, 0.5)
    return 255 * np.array(colorsys.hsv_to_rgb(rng.random(), saturation, rng.uniform(0.75, 1)))


def _room(rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the labels (sky, floor, left wall, right wall) and colours of a room seen towards a corner."""
    corner = rng.uniform(0.2, 0.8)
    away = np.abs(x - corner)
    labels = np.where(y < 0.22 - 0.15 * away, 0, np.where(y > 0.45 + 0.2 * away, 1, 2 + (x > corner)))
    wall = _colour(rng, vivid=False)
    return labels, np.array([[150, 200, 245], _colour(rng, vivid=False), 0.8 * wall, wall])[labels]


def _scene(rng: np.random.Generator, layout: Layout) -> Scene:
    *time, height, width, channels = layout.image
    x, y = (np.arange(width) + 0.5) / width, (np.arange(height)[:, None] + 0.5) / height
    room = layout.dataset == "objects_room"
    labels, image = _room(rng, x, y) if room else (np.zeros((height, width), int), np.zeros((height, width, 3)))
    labels, image = np.tile(labels, (*time, 1, 1)), np.tile(image, (*time, 1, 1, 1))
    clock = np.linspace(0, 1, time[0])[:, None, None] if time else 0
    fewest, most = _ROOM_OBJECTS[layout.variant] if room else (2, min(layout.entities - 1, 6))
    count, colour = rng.integers(fewest, most + 1), _colour(rng, vivid=True)
    scene = {
        name: np.zeros(shape, np.uint8 if name in layout.codes else np.float32) for name, shape in layout.shapes.items()
    }
    # Far objects are painted first, and entities are numbered in no telling order, as in the real files.
    depths = np.sort(rng.uniform(0.5 if room else 0.15, 0.85, count))
    for entity, depth in zip(layout.background + rng.permutation(count), depths):
        across, radius, shape = rng.uniform(0.1, 0.9), rng.uniform(0.09, 0.15), rng.integers(3)
        u, v = (x - across - clock * rng.uniform(-0.3, 0.3)) / radius * width / height, (y - depth) / radius
        covered = [u**2 + v**2 < 1, np.maximum(abs(u), abs(v)) < 0.85, (abs(u) < (v + 1) / 2) & (v < 1)][shape]
        colour = colour if layout.variant == "identical_color" else _colour(rng, vivid=True)
        shade = (0.8 - 0.12 * u - 0.08 * v)[covered, None] * colour
        labels[covered], image[covered] = entity, 255 if channels == 1 else shade
        facts = {"x": across, "y": depth, "shape": shape + 1, "scale": radius, "visibility": 1}
        if "color" in layout.floats:
            facts["color"] = colour / 255 if channels == 3 else 1
        for name in facts.keys() & scene.keys():
            scene[name][entity] = facts[name]
    if "visibility" in scene:
        scene["visibility"][0] = 1
    mask = labels[..., None, :, :, None] == np.arange(layout.entities)[:, None, None, None]
    return scene | {"image": image[..., :channels].astype(np.uint8), "mask": mask}


def demo_scenes(layout: Layout, count: int | None = None, seed: int = 0) -> Iterator[Scene]:
    """Yields 3,000 scenes by default, or fewer if they are large."""
    rng = np.random.default_rng(seed)
    for _ in range(count or min(3000, 40_000_000 // int(np.prod(layout.image)))):
        yield _scene(rng, layout)
