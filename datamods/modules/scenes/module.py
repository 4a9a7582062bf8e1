"""Objects Room and its relatives: scenes with a mask for each entity."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from datamods import pictures
from datamods.augment import Canvas, Field, Frame, normalised
from datamods.augment.kernels.labels import unpack_masks
from datamods.errors import ConfigError
from datamods.formats import tfrecord
from datamods.modules.scenes.demo import demo_scenes
from datamods.modules.scenes.folders import folder_scenes
from datamods.modules.scenes.records import LAYOUTS, Layout, encode_scene, layout_of, write_scenes
from datamods.modules.scenes.sources import Packing, SceneInputSource, SceneItemSource, SceneSource
from datamods.pipeline.converting import Converted, write_shards
from datamods.pipeline.feed import Batch
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.inputs import Inputs
from datamods.pipeline.module import Border, DataModule, Demo, Extra, tf_data
from datamods.pipeline.sampling import Picks
from datamods.pipeline.splits import Split
from datamods.pipeline.splitting import ByRange, Splits
from datamods.pipeline.table import Examples, Table
from datamods.settings import DIVIDES, OF_THE_FILES, Count, Deviation, Mean, Size, ValueRange, Whole

log = logging.getLogger(__name__)

_Ranges = dict[Literal["train", "val", "test"], tuple[Whole, Whole | None] | None]

# Even a mirror changes places and angles, and turns one tetromino or sprite into another.
_PLACES = ("x", "y", "z", "pixel_coords", "orientation", "rotation", "camera_matrix", "object_positions")


def _unpacked(batch: Batch) -> Batch:
    batch["mask"] = unpack_masks(batch["mask"], batch.pop("entities").shape[1])
    return batch


@dataclasses.dataclass(frozen=True)
class _FewObjects(ByRange):
    """Keeps, in every split, the scenes with at most `most` objects."""

    most: int | None

    def _kept(self, split: Split) -> Split:
        if self.most is None or not len(split):
            return split
        return split.subset(split.table.column("visibility", split.index).sum(axis=1) - 1 <= self.most)

    def defined(self, table: Table) -> Splits:
        return {name: self._kept(split) for name, split in super().defined(table).items()}

    def chosen(self, name: str, table: Table) -> Split:
        return self._kept(super().chosen(name, table))


class Scenes(DataModule):
    """Gives `image` [H, W, C], `mask` [K, H, W, 1] as bool, and the stored factors."""

    dataset: ClassVar[str]

    variant: str = "train"
    """the only one"""
    records: Annotated[_Ranges, DIVIDES, OF_THE_FILES] = dict.fromkeys(("train", "val", "test"))
    """splits by position, as [first, past the last]; train defaults to what the others leave"""
    max_objects: Annotated[Whole | None, DIVIDES] = None
    """keep only scenes with at most this many objects, after splitting"""
    window: tuple[Whole, Whole, Count, Count] | None = None
    """[top, left, bottom, right] to cut from every scene, in pixels"""
    size: Size | None = None
    """[height, width] to resize to: bilinear for images, nearest for masks"""
    masks: Literal["exact", "argmax"] = "exact"
    """exact refuses values other than 0 and 255; argmax gives each pixel to its strongest mask"""
    value_range: ValueRange = (0.0, 1.0)
    """of image"""
    mean: Mean | None = None
    """subtracted from each channel of image, in the units of value_range"""
    std: Deviation | None = None
    """then divides each channel"""
    border: Border = "reflect"
    """what geometric ops show past the edge; constant is black, and belongs to mask 0"""

    @functools.cached_property
    def layout(self) -> Layout:
        layout = layout_of(self.dataset, self.variant)
        height, width = layout.image[-3:-1]
        if self.window and not (self.window[0] < self.window[2] <= height and self.window[1] < self.window[3] <= width):
            raise ConfigError(
                f"data.window={list(self.window)} should be [top, left, bottom, right] within {height}x{width}."
            )
        return layout

    @property
    def image_shape(self) -> tuple[int, ...]:
        top, left, bottom, right = self.window or (0, 0, *self.layout.image[-3:-1])
        return (*self.layout.image[:-3], *(self.size or (bottom - top, right - left)), self.layout.image[-1])

    def demo_data(self) -> Demo:
        scenes = demo_scenes(self.layout)
        return f"{self.dataset}_{self.variant}.tfrecords", lambda path: write_scenes(
            path, scenes, self.variant, self.dataset
        )

    def source(self, path: str) -> SceneSource:
        return self.source_for("train", path)

    def source_for(self, split: str, path: str) -> SceneSource:
        variants = {one.variant: one for one in LAYOUTS if one.dataset == self.dataset and one.variant in self.extra}
        layout = variants.get(split, self.layout)
        return SceneSource(path, self.data.hints(path), self._packing(path, layout))

    def source_of_items(self, name: str, items: FromIndexable) -> SceneItemSource:
        return SceneItemSource(name, items, self._packing(name, self.layout))

    def source_of_inputs(self, inputs: Inputs) -> SceneInputSource:
        return SceneInputSource(inputs, Packing(self.layout, self.window, self.size, argmax=True))

    def _packing(self, path: str, layout: Layout) -> Packing:
        if self.masks == "argmax":
            log.info("data.masks=argmax: each pixel of %s goes to its strongest mask.", path)
        return Packing(layout, self.window, self.size, self.masks == "argmax")

    def splitter(self) -> ByRange:
        if self.max_objects is not None and "visibility" not in self.layout.floats:
            raise ConfigError(f"data.max_objects needs 'visibility', which {self.dataset} does not store. Unset it.")
        ranges: dict[str, tuple[int, int | None]] = {name: bounds for name, bounds in self.records.items() if bounds}
        return _FewObjects(self.val_fraction, self.group, ranges, self.max_objects)

    def read(self, split: Split, picks: Picks) -> Examples:
        source = split.table.source
        assert isinstance(source, SceneSource | SceneItemSource | SceneInputSource)
        # It holds no values: its shape tells `_unpacked` how many masks this split's variant has.
        entities = np.empty((len(picks.index), source.layout.entities, 0), bool)
        scenes = super().read(split, picks) | {"entities": entities}
        reframed = ("camera_matrix", *(("x", "y", "scale") if self.dataset != "clevr" else ()))
        return {name: value for name, value in scenes.items() if not ((self.window or self.size) and name in reframed)}

    def canvas(self, training: bool) -> Canvas:
        height, width, channels = self.image_shape[-3:]
        fields = {name: Field("fact", spoiled_by="mirror") for name in _PLACES}
        fields |= {name: Field("fact", spoiled_by="warp") for name in ("scale", "size", "visibility")}
        fields |= {"image": normalised(self.value_range, self.mean, self.std, channels), "mask": Field("mask", fill=1)}
        fields["color"] = Field("fact", spoiled_by="colour")
        fields["shape"] = Field("fact", spoiled_by="mirror" if self.dataset == "tetrominoes" else None)
        frame = Frame(size=(height, width), channels=channels, value_range=self.value_range)
        return Canvas(fields=fields, frame=frame, reflect=self.border == "reflect", fill=0, targets=_unpacked)

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        """Images, and the entity of each pixel, [H, W]."""
        masks = batch["mask"][..., 0]
        entities = (
            masks.argmax(-3).astype(np.int32) if isinstance(masks, np.ndarray) else tf_data().first_true(masks, -3)
        )
        return batch["image"], entities

    def draw(self, example: Batch) -> np.ndarray:
        image, mask = pictures.to_pixels(example["image"], self.input_bounds), example["mask"][..., 0].argmax(axis=-3)
        return pictures.named({"input": pictures.enlarged(image), "truth": pictures.enlarged(pictures.coloured(mask))})

    def convert(self, folder: Path, shards: int) -> Converted:
        layout, (path,) = self.layout, self.data.paths
        if os.path.isdir(os.path.join(path, "images")):
            count, scenes = folder_scenes(path, layout, self.limit)
            records: Iterable[bytes] = (encode_scene(scene, layout) for scene in scenes)
        else:  # Records are only divided into shards.
            table = self.data.open(self.source(path), self.limit)
            bodies = (body for file in table.source.files for body, _ in tfrecord.read_bodies(file))
            count, kept = len(table.index), set(table.index.tolist())
            records = (bytes(tfrecord.verified(body)) for index, body in enumerate(bodies) if index in kept)
        return write_shards(folder, records, count, shards, layout.compression), {"variant": self.variant}


class ObjectsRoom(Scenes):
    """Rooms with up to six objects. The first four masks are background."""

    dataset = "objects_room"
    variant: str = "train"
    """train, six_objects, empty_room or identical_color"""
    extra: Extra = dict.fromkeys(("six_objects", "empty_room", "identical_color"))
    """more evaluation sets, scored when training ends; one that has a variant's name is read as that variant"""


class Tetrominoes(Scenes):
    """Three tetrominoes on black, with `x`, `y`, `shape`, `color` and `visibility`."""

    dataset = "tetrominoes"


class MultiDSprites(Scenes):
    """Sprites, with `x`, `y`, `shape`, `orientation`, `scale`, `color` and `visibility`."""

    dataset = "multi_dsprites"
    variant: str = "colored_on_colored"
    """colored_on_colored, colored_on_grayscale or binarized"""


class Clevr(Scenes):
    """CLEVR with masks, at 240x320 unless `window` and `size` say otherwise."""

    dataset = "clevr"
    batch_size: Count = 8


class Cater(Scenes):
    """CATER with masks: `image` [T, H, W, 3] and `mask` [T, K, H, W, 1]."""

    dataset = "cater"
    batch_size: Count = 2
    masks: Literal["exact", "argmax"] = "argmax"
