"""Super-resolution: a sharp image and its reduction."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from datamods import pictures
from datamods.augment import (
    Canvas,
    Field,
    Flip,
    FlipVertical,
    Frame,
    GeometricOp,
    Op,
    PixelOp,
    Rot90,
    normalised,
    picture_ops,
)
from datamods.augment.augmenter import Augmenter
from datamods.augment.kernels.bicubic import Bicubic
from datamods.draws import Draws
from datamods.errors import ConfigError, DataError
from datamods.modules.sr.demo import write_textures
from datamods.modules.sr.sources import ImagePairSource, PairItemSource, covering_pair, modcrop
from datamods.pipeline.converting import Converted, each_example
from datamods.pipeline.feed import Batch
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.inputs import Inputs, InputSource
from datamods.pipeline.module import Border, DataModule, Demo, Ops
from datamods.pipeline.sampling import Picks
from datamods.pipeline.source import Source
from datamods.pipeline.splits import Split
from datamods.pipeline.splitting import path_setting
from datamods.pipeline.table import Examples
from datamods.settings import OF_THE_FILES, Count, Deviation, Location, Mark, Mean, Side, ValueRange
from datamods.views import shapes_of


def _has_inputs(source: Source) -> bool:
    return bool(getattr(source, "lows", None))


class SuperResolution(DataModule):
    """Gives `low` [crop / scale, crop / scale, 3] and `high` [crop, crop, 3]; in evaluation, whole images."""

    batch_size: Count = 16
    scale: Literal[1, 2, 3, 4, 8] = 4
    """2, 3, 4 or 8; 1 for pairs of equal size, such as RealSR's"""
    crop: Side = 96
    """side of high in training, a multiple of scale; smaller images are enlarged"""
    low_path: Annotated[Location | None, OF_THE_FILES, Mark("restated", "ready-made inputs", unset="bicubic")] = None
    """ready-made inputs for path, paired by name; null makes them by bicubic reduction"""
    val_low_path: Location | None = None
    """the same for val_path; with low_path set, only bicubic asks for reduction"""
    test_low_path: Location | None = None
    """the same for test_path"""
    extra_low_path: Annotated[dict[str, Location | None], OF_THE_FILES] = {}
    """the same for each set of extra, by its name"""
    own_names: Annotated[bool, Mark("hint", "own_names")] = False
    """true: folders that share file names hold unrelated images, not inputs and targets"""
    antialias: bool = True
    """false gives Fast-SRGAN's aliased reduction, whose scores are not comparable with published ones"""
    degrade_eval: bool = False
    """true spoils evaluation inputs with the pixel ops too, by draws that depend on the image alone"""
    tile_above: Count | None = 4_200_000
    """the trainer scores an image of more pixels in tiles, which bounds its memory; null never does"""
    tile_margin: int = pydantic.Field(default=32, ge=16)
    """input pixels around each tile; scores equal the whole image's if the model sees 12 fewer than this far"""
    low_range: ValueRange = (0.0, 1.0)
    """of low"""
    mean: Mean | None = None
    """subtracted from each channel of low, in the units of low_range"""
    std: Deviation | None = None
    """then divides each channel"""
    high_range: ValueRange = (-1.0, 1.0)
    """of high"""
    border: Border = "reflect"
    """what geometric ops show past the edge of an image; constant is grey"""
    augment: Ops = picture_ops(rot90=Rot90(), flip=Flip(), flip_vertical=FlipVertical())
    """training only; null turns all off. blur, noise, jpeg and erase spoil low and leave high alone"""

    def model_post_init(self, _: object) -> None:
        if self.crop % self.scale:
            nearest = -(-self.crop // self.scale) * self.scale
            raise ConfigError(f"data.crop={self.crop} should be a multiple of data.scale={self.scale}. Try {nearest}.")
        for low, high in (("low_path", "path"), ("val_low_path", "val_path"), ("test_low_path", "test_path")):
            if getattr(self, low) not in (None, "bicubic") and not isinstance(getattr(self, high), str):
                raise ConfigError(f"data.{low} needs data.{high}: the sharp images that it pairs with.")
        for name in (name for name, low in self.extra_low_path.items() if low and not self.extra.get(name)):
            raise ConfigError(
                f"data.extra_low_path.{name} needs data.extra.{name}: the sharp images that it pairs with."
            )
        if self.degrade_eval and not self._degradations:
            raise ConfigError("data.degrade_eval needs a pixel op, such as blur or noise, to be on. Set it to false.")
        if self.low_path not in (None, "bicubic"):
            self._refuse_resampling()

    def _refuse_resampling(self) -> None:
        for name, op in self.ops().items():
            if isinstance(op, GeometricOp) and op.moves & {"any", "shift"}:
                raise ConfigError(
                    f"data.augment.{name} would resample or pad the ready-made inputs, so they would no longer "
                    "match. Set its p to 0."
                )
            if isinstance(op, PixelOp) and op.on_target:
                raise ConfigError(
                    f"data.augment.{name} changes targets, and ready-made inputs would not follow. Set its p to 0."
                )

    @functools.cached_property
    def paired(self) -> bool:
        """Whether the inputs of `path` are ready-made."""
        if paired := _has_inputs(next(iter(self.splits.values())).table.source):
            self._refuse_resampling()
        return paired

    def _inputs(self, low_path: str | None) -> str | None:
        return self.data.local(low_path) if low_path and low_path != "bicubic" else None

    def source(self, path: str) -> ImagePairSource:
        return ImagePairSource(path, self._inputs(self.low_path), self.scale, self.data.hints(path))

    def source_for(self, split: str, path: str) -> ImagePairSource:
        setting = f"extra_low_path.{split}" if split in self.extra else f"{split}_low_path"
        low_path = self.extra_low_path.get(split) if split in self.extra else getattr(self, setting)
        source = ImagePairSource(path, self._inputs(low_path), self.scale, self.data.hints(path))
        if _has_inputs(self.data.table().source) and not source.lows and low_path != "bicubic":
            raise ConfigError(
                f"The training inputs are ready-made, and those of {path_setting(split)} are not. Give them as "
                f"data.{setting}, or ask for bicubic ones with data.{setting}=bicubic."
            )
        return source

    def source_of_items(self, name: str, items: FromIndexable) -> PairItemSource:
        source = PairItemSource(name, items, self.scale)
        if name not in self.data.paths and _has_inputs(self.data.table().source) and not source.lows:
            raise ConfigError(f"The training inputs are ready-made, and {name} has none. Give its items a 'low'.")
        return source

    def source_of_inputs(self, inputs: Inputs) -> InputSource:
        blank = {"high": np.zeros((self.scale, self.scale, 3), np.uint8)}
        return InputSource(inputs, lambda picture: blank | {"low": picture}, ragged=["high", "low"], lossy=["low"])

    def demo_data(self) -> Demo:
        return "superresolution", write_textures

    @functools.cached_property
    def _enlarged(self) -> Callable[[int], Examples]:
        """Enlarging here, not before the cache, lets every crop size share one cache."""

        @functools.lru_cache(2**28 // (6 * self.crop**2))
        def enlarged(index: int) -> Examples:
            example = {name: rows[0] for name, rows in self.split("train").table.read(np.array([index])).items()}
            return covering_pair(example, self.crop, self.scale)

        return enlarged

    @property
    def _degradations(self) -> dict[str, Op]:
        return {
            name: op for name, op in self.ops().items() if isinstance(op, PixelOp) and not isinstance(op, GeometricOp)
        }

    def _whole(self, split: Split, index: int) -> Examples:
        """Returns one evaluation image. The hash of its file decides how it is degraded."""
        example = split.table.read(np.array([index]))
        example["high"] = [high := modcrop(example["high"][0], self.scale)]
        if not high.size:
            where = split.table.source.where(index)
            raise DataError(f"{where} is smaller than data.scale={self.scale}, so it has no input. Remove it.")
        if not self.degrade_eval or "low" in example:
            return example
        (hashes := split.table.source.hashes).learn([index])
        size = (high.shape[0], high.shape[1])
        canvas = dataclasses.replace(
            self.canvas(training=False),
            fields={"high": Field("image", rounded=True), "low": Field("image", rounded=True)},
            frame=Frame(size=(size[0] // self.scale, size[1] // self.scale), value_range=self.low_range),
            size=size,
        )
        plan = Augmenter(self._degradations, canvas).plan(
            {"high": [high]}, Draws(hashes.examples[[index]].view(np.uint64))
        )
        return example | {name: [values[0].astype(np.uint8)] for name, values in plan.render(0, 1).items()}

    @functools.cached_property
    def _tile(self) -> Callable[[Split, int, list[int]], Examples]:
        """Keeps the last image, since one that is not cached would be decoded for each of its tiles."""
        lock, whole = threading.Lock(), functools.lru_cache(1)(self._whole)

        def tile(split: Split, index: int, box: list[int]) -> Examples:
            with lock:
                example = dict(whole(split, index))
            for name in {"high", "low"} & example.keys():
                top, left, bottom, right = np.array(box) // (self.scale if name == "low" else 1)
                example[name] = [example[name][0][top:bottom, left:right].copy()]
            return example

        return tile

    def read(self, split: Split, picks: Picks) -> Examples:
        if "tile" in picks.fields:
            return self._tile(split, int(picks.index[0]), picks.fields["tile"][0].tolist())
        if picks.draws is None:  # Whole images come one at a time.
            return self._whole(split, int(picks.index[0]))
        examples = super().read(split, picks)
        del examples["grey"]
        if small := np.flatnonzero(shapes_of(examples["high"])[:, :2].min(axis=1) < self.crop).tolist():
            examples = {name: list(images) for name, images in examples.items()}
        for row in small:
            for name, larger in self._enlarged(int(picks.index[row])).items():
                examples[name][row] = larger
        unit = self.scale if self.paired else 1  # Paired crops start on whole pixels of `low`.
        slack = (shapes_of(examples["high"])[:, 1::-1] - self.crop) // unit
        return examples | {"corner": picks.draws.named("window").integers(0, slack, (2,))}

    def canvas(self, training: bool) -> Canvas:
        side, paired = self.crop // self.scale, self.paired
        return Canvas(
            fields={
                "high": Field("image", scale=self.scale if paired else 1, value_range=self.high_range),
                "low": normalised(self.low_range, self.mean, self.std, rounded=True),
            },
            frame=Frame(size=(side, side) if training else None, value_range=self.low_range),
            size=(self.crop, self.crop) if training and not paired else None,
            input="low",
            derive=("high", Bicubic(self.scale, self.antialias)),
            derive_dtype=None,
            reflect=self.border == "reflect",
        )

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        return batch["low"], batch["high"]

    def draw(self, example: Batch) -> np.ndarray:
        low = pictures.to_pixels(example["low"], self.input_bounds).repeat(self.scale, 0).repeat(self.scale, 1)
        high = pictures.to_pixels(example["high"], self.high_range)
        return pictures.named({"input": pictures.enlarged(low, 192), "truth": pictures.enlarged(high, 192)})

    def convert(self, folder: Path, shards: int) -> Converted:
        """Fast-SRGAN reads plain images, so this writes DIV2K's layout."""
        module = self.replace(
            val_path=None,
            test_path=None,
            val_low_path=None,
            test_low_path=None,
            val_fraction=0,
            extra={},
            extra_low_path={},
        ).prepare()

        def write(example: Batch) -> None:
            name = f"{example['index'] + 1:04}"
            high = pictures.to_pixels(example["high"], module.high_range)
            low = pictures.to_pixels(example["low"], module.input_bounds)
            for file, image in (
                (f"HR/{name}.png", high),
                (f"LR_bicubic/X{module.scale}/{name}x{module.scale}.png", low),
            ):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_bytes(pictures.encode(image[..., 0] if example["grey"] else image))

        count = sum(1 for _ in each_example(module, "train", write))
        return count, {"path": Path("HR"), "low_path": Path("LR_bicubic"), "scale": module.scale}
