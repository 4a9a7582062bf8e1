"""Few-shot images."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np

from datamods import pictures
from datamods.augment import Canvas, Cutmix, Field, Frame, Mixup, Noise, normalised, picture_ops
from datamods.errors import DataError
from datamods.formats.images import Method
from datamods.labelled.meta_dataset import image_record
from datamods.labelled.pictures import ImageFileSource, ImageItemSource, as_stored, image_source
from datamods.labelled.writing import encoded, write_classes
from datamods.modules.few_shot.demo import write_glyphs
from datamods.modules.few_shot.episodic import Episodic
from datamods.pipeline.converting import Converted
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.inputs import Inputs, InputSource
from datamods.pipeline.module import Border, Demo, Ops
from datamods.pipeline.source import Source
from datamods.pipeline.splits import Split
from datamods.settings import Deviation, Location, Mark, Mean, Size, ValueRange


class FewShot(Episodic):
    """Gives `image` [H, W, 3], in episodes or plain batches."""

    field = "image"

    image_dir: Annotated[Location | None, Mark("hint", "media_dir")] = None
    """the folder that a list's paths start from; null looks beside the list and one level up"""
    own_names: Annotated[bool, Mark("hint", "own_names")] = False
    """true: folders that share file names hold unrelated images, not pictures and their masks"""
    size: Size = (84, 84)
    """[height, width]; the whole image is resized to it"""
    antialias: bool = False
    """false is Meta-Dataset's corner-aligned bilinear resize, on which published scores depend"""
    value_range: ValueRange = (-1.0, 1.0)
    """of image"""
    mean: Mean | None = None
    """subtracted from each channel of image, in the units of value_range"""
    std: Deviation | None = None
    """then divides each channel"""
    border: Border = "reflect"
    """what geometric ops show past the edge; constant is grey"""
    augment: Ops = picture_ops(noise=Noise(p=0, std=0.1, clip=False), mixup=Mixup(p=0), cutmix=Cutmix(p=0))

    def source(self, path: str) -> Source:
        return image_source(path, self.data.hints(path), size=self.size, method=self.method)

    def source_of_items(self, name: str, items: FromIndexable) -> Source:
        return ImageItemSource(name, items, size=self.size, method=self.method)

    def source_of_inputs(self, inputs: Inputs) -> InputSource:
        return InputSource(inputs, lambda picture: as_stored(picture, self.size, self.method))

    @property
    def method(self) -> Method:
        return "antialias" if self.antialias else "corners"

    def demo_data(self) -> Demo:
        return "fewshot", write_glyphs

    def canvas(self, training: bool) -> Canvas:
        return Canvas(
            fields={"image": normalised(self.value_range, self.mean, self.std), "label": Field("label")},
            frame=Frame(size=self.size, value_range=self.value_range),
            reflect=self.border == "reflect",
            classes=None if self.episode else self.num_classes,
        )

    def show(self, value: np.ndarray) -> np.ndarray:
        return pictures.to_pixels(value, self.input_bounds)

    def convert(self, folder: Path, shards: int) -> Converted:
        def records(split: Split, label: int) -> Iterator[bytes]:
            if not isinstance(source := split.table.source, ImageFileSource):
                raise DataError(f"{source.path} holds records already, or items. Give class folders of images.")
            return (image_record(encoded(source.file_of(index)), label) for index in split.index)

        return write_classes(self, folder, records), {}
