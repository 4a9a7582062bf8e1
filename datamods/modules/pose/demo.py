"""Made-up stick figures in COCO's format.

They always face the viewer and both sides look alike, so which side is left follows from the figure's geometry
alone, as with real people. A mirrored figure is then another true figure, once its joints are swapped.
"""

import json
from pathlib import Path

import numpy as np
from PIL import ImageDraw

from datamods.modules.pose.skeletons import load_skeleton
from datamods.pictures import backdrop

_SIDE = 192


def _figure(rng: np.random.Generator) -> np.ndarray:
    """Returns AI Challenger's 14 joints, with the neck at the origin and the trunk 1 long."""

    def limb(
        start: tuple[float, float], side: int, lengths: tuple[float, float], spread: tuple[float, float]
    ) -> np.ndarray:
        angles = np.cumsum([rng.uniform(*spread), rng.uniform(-0.4, 0.9)])
        steps = np.column_stack([side * np.sin(angles), np.cos(angles)]) * np.array(lengths)[:, None]
        return np.cumsum([start, *steps], axis=0)

    # A figure's right is the viewer's left.
    arms = [limb((0.35 * side, 0.1), side, (0.55, 0.5), (0.4, 2.0)) for side in (-1, 1)]
    legs = [limb((0.2 * side, 1.0), side, (0.6, 0.6), (0.05, 0.6)) for side in (-1, 1)]
    return np.vstack([*arms, *legs, [rng.uniform(-0.15, 0.15), -0.6], [0, 0]])


def write_figures(folder: Path, count: int = 600) -> None:
    rng, skeleton = np.random.default_rng(0), load_skeleton("aic")
    (folder / "images").mkdir(parents=True)
    images, people = [], []
    for number in range(count):
        joints, unit = _figure(rng), rng.uniform(34, 46)
        joints = np.round((joints - joints.mean(axis=0)) * unit + _SIDE / 2 + rng.uniform(-10, 10, 2))
        image, shirt = backdrop(rng, _SIDE, _SIDE, 0, 110), tuple(rng.integers(130, 220, 3).tolist())
        pen = ImageDraw.Draw(image)
        pen.polygon(joints[[0, 13, 3, 9, 6]].ravel().tolist(), shirt)
        pen.circle(joints[12:].mean(axis=0).tolist(), 0.3 * unit, (245, 215, 180))
        for start in range(0, 12, 3):
            pen.line(joints[start : start + 2].ravel().tolist(), shirt, 9 if start < 6 else 12)
            pen.line(joints[start + 1 : start + 3].ravel().tolist(), (245, 235, 220), 5 if start < 6 else 8)
        image.save(folder / "images" / f"{number:04}.jpg", quality=92)
        corner, sides = joints.min(axis=0) - 6, np.ptp(joints, axis=0) + 12
        images.append({"id": number, "file_name": f"{number:04}.jpg", "width": _SIDE, "height": _SIDE})
        keypoints = np.column_stack([joints, np.full(14, 2)]).ravel().tolist()
        person = {"id": number + 1, "image_id": number, "category_id": 1, "iscrowd": 0, "num_keypoints": 14}
        people.append(person | {"keypoints": keypoints, "bbox": [*corner, *sides], "area": sides.prod()})
    category = {
        "id": 1,
        "name": "figure",
        "keypoints": skeleton.names,
        "skeleton": (np.array(skeleton.limbs) + 1).tolist(),
    }
    (folder / "figures.json").write_text(
        json.dumps({"images": images, "annotations": people, "categories": [category]})
    )
