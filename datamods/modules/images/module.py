"""Plain classification, with pictures that keep their shape."""

import functools
from typing import Annotated, Any, Literal

import numpy as np

from datamods import pictures
from datamods.augment import Canvas, Cutmix, Field, Flip, Frame, Mixup, ResizedCrop, normalised, picture_ops
from datamods.errors import ConfigError
from datamods.labelled.pictures import SHAPED, Centre, ImageItemSource, as_stored, image_source
from datamods.labelled.splitting import WithinTrainingClasses
from datamods.modules.images.demo import write_shapes
from datamods.pipeline.feed import Batch
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.inputs import Inputs, InputSource
from datamods.pipeline.listing.hints import Columns
from datamods.pipeline.module import Border, DataModule, Demo, Ops
from datamods.pipeline.sampling import Picks
from datamods.pipeline.source import Source
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Examples
from datamods.settings import Count, Deviation, Location, Mark, Mean, Side, Size
from datamods.views import shapes_of


class Images(DataModule):
    """Gives `image` [H, W, 3] in 0 to 1, and `label`."""

    batch_size: Count = 64
    classes: Annotated[list[str] | None, Mark("hint", "classes")] = None
    """class names in the order of their ids; null takes them from the training data"""
    columns: Annotated[Columns, Mark("hint", "columns")] = Columns()
    """a list's columns, by header or by number from 0, where the file does not say"""
    image_dir: Annotated[Location | None, Mark("hint", "media_dir")] = None
    """the folder that a list's paths start from; null looks beside the list and one level up"""
    own_names: Annotated[bool, Mark("hint", "own_names")] = False
    """true: folders that share file names hold unrelated images, not pictures and their masks"""
    size: Size = (224, 224)
    """[height, width] of image"""
    eval_resize: Side | None = None
    """evaluation resizes the short side to this, and takes the centre; null is 8/7 of size, so 256 for 224"""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """of that resize, which is Pillow's; training crops are bilinear"""
    stored_side: Side | None = None
    """a longer short side is reduced to this for training; null is twice eval_resize"""
    mean: Mean | None = None
    """subtracted from each channel, as in [0.485,0.456,0.406]"""
    std: Deviation | None = None
    """then divides each channel, as in [0.229,0.224,0.225]"""
    border: Border = "reflect"
    """what geometric ops show past the edge; constant is grey"""
    augment: Ops = picture_ops(
        resized_crop=ResizedCrop(area=(0.08, 1), ratio=(3 / 4, 4 / 3), whole=True),
        flip=Flip(),
        mixup=Mixup(p=0),
        cutmix=Cutmix(p=0),
    )

    def model_post_init(self, _: object) -> None:
        if self.short_side < min(self.size):
            raise ConfigError(
                f"data.eval_resize={self.eval_resize} is less than data.size={list(self.size)}. Raise it."
            )

    @property
    def short_side(self) -> int:
        return self.eval_resize or round(min(self.size) * 8 / 7)

    @property
    def _centre(self) -> Centre:
        return Centre(self.size, self.short_side, self.interpolation)

    @property
    def _storing(self) -> dict[str, Any]:
        return {"short_side": self.stored_side or 2 * self.short_side, "centre": self._centre}

    def source(self, path: str) -> Source:
        return image_source(path, self.data.hints(path), **self._storing)

    def source_of_items(self, name: str, items: FromIndexable) -> Source:
        return ImageItemSource(name, items, **self._storing)

    def source_of_inputs(self, inputs: Inputs) -> InputSource:
        return InputSource(inputs, functools.partial(as_stored, **self._storing), SHAPED, SHAPED)

    def demo_data(self) -> Demo:
        return "shapes", write_shapes

    def splitter(self) -> WithinTrainingClasses:
        return WithinTrainingClasses(self.val_fraction, self.group, bool(self.limit), self.skip_bad)

    def fitted(self) -> dict[str, Any]:
        return {"classes": self.class_names}

    def read(self, split: Split, picks: Picks) -> Examples:
        stored = split.table.read(picks.index, ["image", "sides"] if picks.draws else None, picks.in_place)
        images, sides, kept = stored["image"], stored["sides"], shapes_of(stored["image"])[:, 1::-1]
        if picks.draws:
            return {"image": images, "frame_box": self._centre.boxes(sides, kept)}
        whole = (sides == kept).all(axis=1)
        return {
            "image": [self._centre.of(images[at]) if whole[at] else stored["centre"][at] for at in range(len(sides))]
        }

    def canvas(self, training: bool) -> Canvas:
        return Canvas(
            fields={"image": normalised((0, 1), self.mean, self.std), "label": Field("label")},
            frame=Frame(size=self.size, value_range=(0, 1)),
            reflect=self.border == "reflect",
            classes=self.num_classes,
        )

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        return batch["image"], batch["label"]

    def draw(self, example: Batch) -> np.ndarray:
        return pictures.named({"input": pictures.enlarged(pictures.to_pixels(example["image"], self.input_bounds))})
