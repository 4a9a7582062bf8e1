"""Semantic segmentation from `images/NAME.*` and `masks/NAME.png`, whose values are class numbers."""

import os

import numpy as np

import datamods
from datamods import pictures
from datamods.augment import Canvas, Field, Frame
from datamods.formats.images import find_images, resize


class MaskSource(datamods.Source):
    def __init__(self, path, size, classes):
        root, self.images = find_images(os.path.join(path, "images"))
        stems = [os.path.splitext(os.path.relpath(image, root))[0] for image in self.images]
        self.masks = [os.path.join(path, "masks", f"{stem}.png") for stem in stems]
        super().__init__(path, self.images + self.masks, size=size, classes=classes)

    def list_examples(self):
        return {"origin": np.arange(len(self.images)), "group": self.groups(self.images)}

    def decode(self, index):
        image, mask = datamods.read_image(self.images[index]), np.asarray(datamods.open_image(self.masks[index]))
        size, classes = self.settings["size"], self.settings["classes"]
        if mask.shape != image.shape[:2] or mask.max() >= classes:
            raise datamods.DataError(f"{self.masks[index]}: expected {image.shape[:2]} class numbers below {classes}.")
        return {"image": resize(image, size), "mask": resize(mask[..., None].astype(np.uint8), size, "nearest")}


class Segmentation(datamods.DataModule):
    size: tuple[int, int]
    classes: int

    def source(self, path):
        return MaskSource(path, self.size, self.classes)

    def canvas(self, training):
        fields = {"image": Field("image"), "mask": Field("mask")}
        return Canvas(fields=fields, frame=Frame(size=self.size, value_range=(0, 1)))

    def finish(self, batch):
        return batch | {"image": batch["image"] / 255, "mask": batch["mask"][..., 0]}

    def pair(self, batch):
        return batch["image"], batch["mask"]

    def draw(self, example):
        parts = pictures.to_pixels(example["image"], (0, 1)), pictures.coloured(example["mask"])
        return pictures.named(dict(zip(["input", "truth"], parts)))
