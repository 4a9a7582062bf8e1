"""Objects Room and its relatives: scenes with a mask for each entity."""

import functools
import logging
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from datamods import pictures
from datamods.augment import Canvas, Field, Frame
from datamods.augment.kernels.labels import unpack_masks
from datamods.demo.scenes import demo_scenes
from datamods.errors import ConfigError
from datamods.formats.scenes import Layout, layout_of, write_scenes
from datamods.modules.scenes.sources import SceneSource
from datamods.pipeline.data import chosen_for
from datamods.pipeline.feed import Batch
from datamods.pipeline.module import Border, DataModule, Picks
from datamods.pipeline.splits import Split, by_position, divided
from datamods.pipeline.table import Examples
from datamods.settings import Count, Location, Size, ValueRange, Whole

log = logging.getLogger(__name__)

# Even a mirror changes places and angles, and turns one tetromino or sprite into another.
_PLACES = ("x", "y", "z", "pixel_coords", "orientation", "rotation", "camera_matrix", "object_positions")


def _unpacked(batch: Batch) -> Batch:
    batch["mask"] = unpack_masks(batch["mask"], batch.pop("entities").shape[1])
    return batch


class ObjectsRoom(DataModule):
    """Gives `image` [H, W, C], `mask` [K, H, W, 1] as bool, and the stored factors."""

    dataset: ClassVar[str] = "objects_room"

    batch_size: Count = 32
    variant: str = "train"
    """train, six_objects, empty_room or identical_color"""
    extra: dict[str, Location | None] = dict.fromkeys(("six_objects", "empty_room", "identical_color"))
    """files of other variants, scored when training ends"""
    records: dict[Literal["train", "val", "test"], tuple[Whole, Whole | None] | None] = dict.fromkeys(
        ("train", "val", "test")
    )
    """splits by position, as [first, past the last]; train defaults to what the others leave"""
    max_objects: Whole | None = None
    """keep only scenes with at most this many objects, after splitting"""
    window: tuple[Whole, Whole, Count, Count] | None = None
    """[top, left, bottom, right] to cut from every scene, in pixels"""
    size: Size | None = None
    """[height, width] to resize to: bilinear for images, nearest for masks"""
    masks: Literal["exact", "argmax"] = "exact"
    """exact refuses values other than 0 and 255; argmax gives each pixel to its strongest mask"""
    value_range: ValueRange = (0.0, 1.0)
    """of image"""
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

    def source(self, path: str, variant: str | None = None) -> SceneSource:
        layout = layout_of(self.dataset, variant) if variant else self.layout
        if self.masks == "argmax":
            log.info("data.masks=argmax: each pixel of %s goes to its strongest mask.", path)
        return SceneSource(path, self.hints(path), layout, self.window, self.size, self.masks == "argmax")

    def demo_name(self) -> str:
        return f"{self.dataset}_{self.layout.variant}.tfrecords"

    def write_demo(self, path: Path) -> None:
        write_scenes(path, demo_scenes(self.layout), self.variant, self.dataset)

    def evaluation_paths(self) -> dict[str, str]:
        return super().evaluation_paths() | {name: self.local(path) for name, path in self.extra.items() if path}

    def open_evaluation(self, name: str, path: str) -> Split:
        return self._few_objects(
            chosen_for(name, path, divided(self.open(self.source(path, name if name in self.extra else None))))
        )

    def divide(self) -> dict[str, Split]:
        ranges: dict[str, tuple[int, int | None]] = {name: bounds for name, bounds in self.records.items() if bounds}
        if not ranges:
            return {name: self._few_objects(split) for name, split in super().divide().items()}
        source = self.source(self.location)
        if source.listing and source.listing.splits is not None and source.listing.splits.any():
            raise ConfigError(f"{source.path} has split folders, so data.records cannot divide it. Give one of them.")
        source.limit_from_start = True  # Ranges count records from the first.
        ends = [stop for _, stop in ranges.values()]
        last = max(filter(None, ends)) if "train" in ranges and all(ends) else None
        scenes = self.open(source, min(filter(None, (self.limit, last)), default=None))
        return {name: self._few_objects(split) for name, split in by_position(scenes, ranges).items()}

    def _few_objects(self, split: Split) -> Split:
        if self.max_objects is None or not len(split):
            return split
        if "visibility" not in self.layout.floats:
            raise ConfigError(f"data.max_objects needs 'visibility', which {self.dataset} does not store. Unset it.")
        return split.where(split.table.column("visibility", split.index).sum(axis=1) - 1 <= self.max_objects)

    def read(self, split: Split, picks: Picks) -> Examples:
        source = split.table.source
        assert isinstance(source, SceneSource)
        # It holds no values: its shape tells `_unpacked` how many masks this split's variant has.
        entities = np.empty((len(picks.index), source.layout.entities, 0), bool)
        scenes = super().read(split, picks) | {"entities": entities}
        reframed = ("camera_matrix", *(("x", "y", "scale") if self.dataset != "clevr" else ()))
        return {name: value for name, value in scenes.items() if not ((self.window or self.size) and name in reframed)}

    def canvas(self, training: bool) -> Canvas:
        fields = {name: Field("fact", spoiled_by="mirror") for name in _PLACES}
        fields |= {name: Field("fact", spoiled_by="warp") for name in ("scale", "size", "visibility")}
        fields |= {"image": Field("image", value_range=self.value_range), "mask": Field("mask", fill=1)}
        fields["color"] = Field("fact", spoiled_by="colour")
        if self.dataset == "tetrominoes":
            fields["shape"] = Field("fact", spoiled_by="mirror")
        height, width, channels = self.image_shape[-3:]
        frame = Frame(size=(height, width), channels=channels, value_range=self.value_range)
        return Canvas(fields=fields, frame=frame, reflect=self.border == "reflect", fill=0, targets=_unpacked)

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        """Images, and the entity of each pixel, [H, W]."""
        if isinstance(masks := batch["mask"][..., 0], np.ndarray):
            return batch["image"], masks.argmax(axis=-3).astype(np.int32)
        import tensorflow as tf

        return batch["image"], tf.argmax(masks, axis=-3, output_type=tf.int32)

    def draw(self, example: Batch) -> np.ndarray:
        image, mask = pictures.to_pixels(example["image"], self.value_range), example["mask"][..., 0].argmax(axis=-3)
        return pictures.beside(pictures.enlarged(image), pictures.enlarged(pictures.coloured(mask)))


class Tetrominoes(ObjectsRoom):
    """Three tetrominoes on black, with `x`, `y`, `shape`, `color` and `visibility`."""

    dataset = "tetrominoes"
    variant: str = "train"
    """the only one"""
    extra: dict[str, Location | None] = {}


class MultiDSprites(ObjectsRoom):
    """Sprites, with `x`, `y`, `shape`, `orientation`, `scale`, `color` and `visibility`."""

    dataset = "multi_dsprites"
    variant: str = "colored_on_colored"
    """colored_on_colored, colored_on_grayscale or binarized"""
    extra: dict[str, Location | None] = {}


class Clevr(Tetrominoes):
    """CLEVR with masks, at 240x320 unless `window` and `size` say otherwise."""

    dataset = "clevr"
    batch_size: Count = 8


class Cater(Tetrominoes):
    """CATER with masks: `image` [T, H, W, 3] and `mask` [T, K, H, W, 1]."""

    dataset = "cater"
    batch_size: Count = 2
    masks: Literal["exact", "argmax"] = "argmax"
