"""Few-shot images."""

import dataclasses
from pathlib import Path

import numpy as np

from datamods import pictures
from datamods.augment import Canvas, Cutmix, Field, Frame, Mixup, Noise, picture_ops
from datamods.demo.pictures import write_glyphs
from datamods.modules.few_shot.episodic import Episodic
from datamods.modules.few_shot.sources import LabelledSource, image_source
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.module import Border, Ops
from datamods.settings import Location, Size, ValueRange


class FewShot(Episodic):
    """Gives `image` [H, W, 3], in episodes or plain batches."""

    field = "image"

    image_dir: Location | None = None
    """the folder that a list's paths start from; null looks beside the list and one level up"""
    own_names: bool = False
    """true: folders that share file names hold unrelated images, not pictures and their masks"""
    size: Size = (84, 84)
    """[height, width]; the whole image is resized to it"""
    antialias: bool = False
    """false is Meta-Dataset's corner-aligned bilinear resize, on which published scores depend"""
    value_range: ValueRange = (-1.0, 1.0)
    """of image"""
    border: Border = "reflect"
    """what geometric ops show past the edge; constant is grey"""
    augment: Ops = picture_ops(noise=Noise(p=0, std=0.1, clip=False), mixup=Mixup(p=0), cutmix=Cutmix(p=0))

    def hints(self, path: str) -> Hints:
        return dataclasses.replace(super().hints(path), media_dir=self.image_dir, own_names=self.own_names)

    def source(self, path: str) -> LabelledSource:
        return image_source(path, self.hints(path), self.size, "antialias" if self.antialias else "corners")

    def write_demo(self, path: Path) -> None:
        write_glyphs(path)

    def canvas(self, training: bool) -> Canvas:
        return Canvas(
            fields={"image": Field("image", value_range=self.value_range), "label": Field("label")},
            frame=Frame(size=self.size, value_range=self.value_range),
            reflect=self.border == "reflect",
            classes=None if self.episode else self.num_classes,
        )

    def draw_one(self, value: np.ndarray) -> np.ndarray:
        return pictures.to_pixels(value, self.value_range)
