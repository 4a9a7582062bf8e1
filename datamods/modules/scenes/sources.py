"""Multi-object scenes, with each pixel's masks packed as the bits of one integer."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from datamods.errors import DataError
from datamods.formats.example import Features
from datamods.formats.images import resize
from datamods.modules.scenes.records import Layout, Scene, as_stored, decode_scene
from datamods.pipeline.indexable import FromIndexable, ItemSource
from datamods.pipeline.inputs import Inputs, InputSource
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.records import list_records
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.records import RecordSource
from datamods.pipeline.source import Example

_WANTED = "records of scenes, which `datamods convert` makes from a folder that holds images/ and masks/"


@dataclasses.dataclass(frozen=True)
class Packing:
    """Makes a scene ready to store. Bits, unlike a label map, also hold masks that overlap or leave a pixel bare."""

    layout: Layout
    window: tuple[int, ...] | None
    size: tuple[int, int] | None
    argmax: bool

    @property
    def settings(self) -> dict[str, Any]:
        named = {"dataset": self.layout.dataset, "variant": self.layout.variant}
        return named | {"window": self.window, "size": self.size, "argmax": self.argmax}

    @functools.cached_property
    def _bits(self) -> np.ndarray:
        return (1 << np.arange(self.layout.entities)).astype(np.int8 if self.layout.entities < 8 else np.int16)

    def _pack(self, mask: np.ndarray) -> np.ndarray:
        if self.argmax:
            return self._bits[mask.argmax(axis=-4)]
        if (mask + np.uint8(1)).max() > 1:
            value = mask[(mask > 0) & (mask < 255)][0]
            raise DataError(
                f"'mask' holds the value {value}, but masks should be 0 or 255. "
                "To give each pixel to its strongest mask, set data.masks=argmax."
            )
        # As int8, 255 is -1, which keeps every bit set when it widens.
        return np.bitwise_or.reduce(mask.view(np.int8) & self._bits[:, None, None, None], axis=-4)

    def __call__(self, scene: Scene) -> Example:
        scene["mask"] = self._pack(scene["mask"])
        if not (self.window or self.size):
            return scene
        top, left, bottom, right = self.window or (0, 0, *self.layout.image[-3:-1])
        size = self.size or (bottom - top, right - left)
        scene["image"] = resize(scene["image"][..., top:bottom, left:right, :], size, "centres")
        scene["mask"] = resize(scene["mask"][..., top:bottom, left:right, :], size, "nearest")
        if "pixel_coords" in scene:
            moved = (scene["pixel_coords"] - [left, top, 0]) * [size[1] / (right - left), size[0] / (bottom - top), 1]
            known = scene["pixel_coords"].any(axis=1, keepdims=True)
            scene["pixel_coords"] = np.where(known, moved, 0).astype(np.float32)
        return scene


class SceneSource(RecordSource):
    block, lossy = 16, frozenset({"image"})

    def __init__(self, path: str, hints: Hints, packing: Packing) -> None:
        super().__init__(path, list_records(Scan(path, _WANTED), hints), [], **packing.settings)
        self.layout, self._packing = packing.layout, packing

    def decode_record(self, features: Features) -> Example:
        return self._packing(decode_scene(features, self.layout))


class SceneInputSource(InputSource):
    """A video is one picture, with its frames one above the other."""

    def __init__(self, inputs: Inputs, packing: Packing) -> None:
        super().__init__(inputs, dict)
        self.layout, self._packing = packing.layout, packing
        self._blank = np.zeros((*self.layout.image[:-3], 1, *self.layout.image[-3:-1], 1), np.uint8)

    def decode(self, index: int) -> Example:
        *time, height, width, channels = self.layout.image
        item, tall = self.items[index], height * math.prod(time)
        image = np.concatenate(item) if getattr(item, "ndim", 0) == 4 else self.picture(index)
        if image.shape[:2] != (tall, width) or image.dtype != np.uint8:
            raise DataError(
                f"{self.where(index)} is {image.dtype} {image.shape[0]}x{image.shape[1]}, but the scenes of "
                f"{self.layout.dataset} are uint8 {tall}x{width}. Resize it."
            )
        return self._packing({"image": image[..., :channels].reshape(self.layout.image), "mask": self._blank})


class SceneItemSource(ItemSource):
    """Items are scenes as `write_scenes` takes them."""

    lossy = frozenset({"image"})

    def __init__(self, name: str, items: FromIndexable, packing: Packing) -> None:
        self.layout, self._packing, self.names = packing.layout, packing, tuple(packing.layout.shapes)
        super().__init__(name, items, **packing.settings)

    def example(self, item: dict[str, Any]) -> Example:
        if (kind := np.asarray(item["image"]).dtype).kind == "f":
            raise DataError(f"'image' should be uint8 from 0 to 255, and is {kind}. Convert it.")
        return self._packing(as_stored(item, self.layout))
