"""Made-up videos whose classes differ in motion alone: any one frame could come from any of them."""

from pathlib import Path

import numpy as np
from PIL import ImageDraw

from datamods.formats.video import write_video
from datamods.pictures import backdrop

# Speeds in x and y. Each class is its own mirror image, so the default flip leaves labels true.
_MOTIONS = {"falling": (0, 1), "rising": (0, -1), "sliding": (1, 0), "still": (0, 0)}
_SIDE, _FRAMES = 128, 24


def write_motions(folder: Path, each: int = 50) -> None:
    rng = np.random.default_rng(0)
    for name, motion in _MOTIONS.items():
        (folder / name).mkdir(parents=True)
        for number in range(each):
            ground, discs = backdrop(rng, _SIDE, _SIDE, 40, 150), rng.uniform(0, _SIDE + 32, (8, 2))
            velocity = np.multiply(motion, (rng.choice([-1, 1]), 1)) * rng.uniform(2, 4)
            looks = list(
                zip(rng.uniform(7, 14, len(discs)), map(tuple, rng.integers(120, 256, (len(discs), 3)).tolist()))
            )
            frames = [ground.copy() for _ in range(_FRAMES)]
            for time, frame in enumerate(frames):
                for centre, look in zip(((discs + time * velocity) % (_SIDE + 32) - 16).tolist(), looks):
                    ImageDraw.Draw(frame).circle(centre, *look)
            write_video(folder / name / f"{number:03}.mp4", np.array(frames))
