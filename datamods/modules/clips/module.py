"""Clip classification."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from datamods import pictures
from datamods.augment import Brightness, Canvas, Contrast, Cutmix, Field, Flip, Frame, Hue, Mixup, picture_ops
from datamods.demo.clips import write_motions
from datamods.errors import ConfigError
from datamods.formats.clip_records import read_mean_clip
from datamods.formats.files import absolute
from datamods.modules.clips.sources import ClipRecordSource, clip_source, frame_numbers
from datamods.pipeline.data import Fraction
from datamods.pipeline.feed import Batch
from datamods.pipeline.labels import class_caption, names_of, relabelled
from datamods.pipeline.listing.hints import Columns, Hints
from datamods.pipeline.module import Border, DataModule, Ops, Picks
from datamods.pipeline.source import Source
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Examples
from datamods.settings import Count, Location, Side, Size
from datamods.views import Views, shapes_of

_MEAN_VIDEOS = 256


class Clips(DataModule):
    """Gives `clip` [T, H, W, 3] and `label`; in evaluation, also `clip_number` within the video."""

    val_fraction: Fraction | None = None  # type: ignore[assignment]
    """share of videos held out if nothing else gives validation data; null is 0.1, and none of records"""
    batch_size: Count = 8
    columns: Columns = Columns()
    """a list's columns, by header or by number from 0, where the file does not say"""
    own_names: bool = False
    """true: folders that share file names hold unrelated examples, not pictures and their masks"""
    video_dir: Location | None = None
    """the folder that a list's paths start from; null looks beside the list and one level up"""
    record_shape: tuple[Count, Side, Side] = (16, 270, 480)
    """[frames, height, width] of records, which do not store it"""
    classes: list[str] | None = None
    """class names in the order of their ids; null takes them from the training data"""
    frames: Count = 16
    """in a clip; shorter videos are looped"""
    stride: Count = 1
    """take every stride-th frame"""
    sampling: Literal["window", "spread"] = "window"
    """window is a run of frames at stride; spread takes them evenly from the whole video"""
    eval_clips: Count = 10
    """evenly spaced clips scored for each video; a record is one clip"""
    size: Size = (112, 112)
    """[height, width] of the crop: random in training, central in evaluation and with augment: null"""
    short_side: Side | None = None
    """frames are first resized to this, with antialiasing; null is 8/7 of size"""
    squash: bool = False
    """true resizes the whole frame to size as C3D's loader does, aliased and with no crop"""
    pixels: Literal["rgb", "bgr255"] = "rgb"
    """rgb is 0 to 1; bgr255 is what C3D's weights need"""
    mean: Literal["auto"] | tuple[float, float, float] | Location | None = "auto"
    """subtracted: auto (of the training split), three values in the units of pixels, a crop_mean.npy, or null"""
    colour_per_frame: bool = False
    """true draws colour ops for each frame, so that clips flicker"""
    border: Border = "reflect"
    """what geometric ops show past the edge; constant is grey"""
    augment: Ops = picture_ops(
        flip=Flip(), brightness=Brightness(), contrast=Contrast(), hue=Hue(), mixup=Mixup(p=0), cutmix=Cutmix(p=0)
    )

    def hints(self, path: str) -> Hints:
        said: dict[str, Any] = {"columns": self.columns, "media_dir": self.video_dir, "own_names": self.own_names}
        return dataclasses.replace(super().hints(path), classes=self.classes or (), **said)

    def source(self, path: str) -> Source:
        if self.short_side and self.short_side < min(self.size):
            raise ConfigError(f"data.short_side={self.short_side} is less than data.size={list(self.size)}. Raise it.")
        short = 0 if self.squash else self.short_side or round(min(self.size) * 8 / 7)
        cover = (max(short, self.size[0]), max(short, self.size[1]))
        return clip_source(path, self.hints(path), self.record_shape, cover=cover, squash=self.squash)

    def idle_settings(self) -> Iterator[str]:
        yield from super().idle_settings()
        if self.squash and self.short_side:
            yield "data.short_side does nothing with data.squash=true, which resizes straight to data.size"

    def hold_out(self, split: Split) -> tuple[Split, Split]:
        if self.knows_videos(split):
            return self.hold_out_share(split, 0.1 if self.val_fraction is None else self.val_fraction)
        if self.val_fraction:
            raise ConfigError(
                f"data.val_fraction={self.val_fraction} cannot apply to {split.table.source.path}: records name no "
                "video, so clips of one video would land in both splits. Unset it, and give data.val_path."
            )
        self.split_notes.append("nothing is held out, since records name no video: data.val_path gives validation data")
        return self.hold_out_share(split, 0)

    def write_demo(self, path: Path) -> None:
        write_motions(path)

    @functools.cached_property
    def class_names(self) -> list[str]:
        return self.classes or names_of(next(iter(self.splits.values())).table.catalog)

    @functools.cached_property
    def labels(self) -> dict[Split, np.ndarray]:
        return {split: relabelled(split, self.class_names, bool(self.classes)) for split in self.splits.values()}

    def class_counts(self, split: str) -> dict[str, int]:
        labels = self.labels[self.split(split)][self.split(split).index]
        return dict(zip(self.class_names, np.bincount(labels, minlength=len(self.class_names)).tolist()))

    def knows_videos(self, split: Split) -> bool:
        """Records do not say which video they are from."""
        return not isinstance(split.table.source, ClipRecordSource)

    def clips_of_each(self, split: Split) -> int:
        return self.eval_clips if self.knows_videos(split) else 1

    def count(self, split: str) -> int:
        return super().count(split) * self.clips_of_each(self.split(split))

    def eval_picks(self, split: str, positions: np.ndarray) -> Picks:
        rows, numbers = np.divmod(positions, self.clips_of_each(self.split(split)))
        index = self.split(split).index[rows]
        return Picks(index, fields={"clip_number": numbers, "label": self.labels[self.split(split)][index]})

    def _clips(self, split: Split, index: np.ndarray, phases: np.ndarray) -> tuple[Any, np.ndarray]:
        """Returns a clip of each video, and by how much (x, y) its frames are larger than `size`."""
        videos = split.table.read(index, ["clip"], in_place=["clip"])["clip"]
        shapes = shapes_of(videos)
        numbers = frame_numbers(shapes[:, 0], phases, self.frames, self.stride, self.sampling == "spread")
        clips = videos.frames(numbers) if isinstance(videos, Views) else list(map(operator.getitem, videos, numbers))
        return clips, shapes[:, 2:0:-1] - self.size[::-1]

    def read(self, split: Split, picks: Picks) -> Examples:
        count, draws = self.clips_of_each(split), picks.draws
        if draws is None:
            phases = picks.fields["clip_number"] / (count - 1) if count > 1 else np.full(len(picks.index), 0.5)
        else:
            phases = draws.named("time").uniform()
        clips, slack = self._clips(split, picks.index, phases)
        corner = draws.named("window").integers(0, slack, (2,)) if draws and self.augment is not None else slack // 2
        return {"clip": clips, "corner": corner, "label": self.labels[split][picks.index]}

    def _in_output(self, rgb255: Any) -> Any:
        return rgb255 * (1 / 255) if self.pixels == "rgb" else rgb255[..., ::-1]

    @functools.cached_property
    def subtracted(self) -> np.ndarray:
        """The mean, in the order and scale of `pixels`: [3], or [T, H, W, 3]."""
        if self.mean is None or isinstance(self.mean, tuple):
            if self.mean and self.pixels == "rgb" and max(self.mean) > 1:
                raise ConfigError(
                    f"data.mean={list(self.mean)} should be 0 to 1 for data.pixels=rgb. Divide it by 255."
                )
            return np.array(self.mean or (0, 0, 0), np.float32)
        if self.mean == "auto":
            return np.asarray(self._in_output(self._training_mean()), np.float32)
        stored = read_mean_clip(absolute(self.mean), (self.frames, *self.size, 3))
        return np.ascontiguousarray(self._in_output(stored), np.float32)

    def _training_mean(self) -> np.ndarray:
        """A sample keeps start-up short whatever the size of the data, and is the same with and without the cache."""
        split, total = self.split("train"), np.zeros(3)
        chosen = split.index[np.unique(np.linspace(0, len(split) - 1, _MEAN_VIDEOS).round().astype(int))]
        for index in chosen[:, None]:
            clips, slack = self._clips(split, index, np.array([0.5]))
            x, y = slack[0] // 2
            window = clips[0][:, y : y + self.size[0], x : x + self.size[1]]
            total += window.reshape(-1, 3 * self.size[1]).sum(axis=0, dtype=np.uint32).reshape(-1, 3).sum(axis=0)
        return total / (len(chosen) * self.frames * self.size[0] * self.size[1])

    @property
    def input_range(self) -> tuple[float, float]:
        top = 1 if self.pixels == "rgb" else 255
        return 0.0 - float(self.subtracted.max()), top - float(self.subtracted.min())

    def fitted(self) -> dict[str, Any]:
        return {"classes": self.class_names} | ({"mean": self.subtracted.tolist()} if self.mean == "auto" else {})

    def canvas(self, training: bool) -> Canvas:
        bgr = self.pixels == "bgr255"
        clip = Field("image", value_range=(0, 255 if bgr else 1), mean=self.subtracted, bgr=bgr)
        return Canvas(
            fields={"clip": clip, "label": Field("label")},
            frame=Frame(size=self.size, value_range=clip.value_range),
            input="clip",
            reflect=self.border == "reflect",
            colours=self.frames if self.colour_per_frame else 1,
            classes=self.num_classes,
        )

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        return batch["clip"], batch["label"]

    def restore(self, clip: np.ndarray) -> np.ndarray:
        """Returns a finished clip as RGB in 0 to 255."""
        return (clip + self.subtracted) * 255 if self.pixels == "rgb" else (clip + self.subtracted)[..., ::-1]

    def draw(self, example: Batch) -> np.ndarray:
        return pictures.enlarged(pictures.to_pixels(self.restore(example["clip"]), (0, 255)))

    def caption(self, example: Batch) -> str:
        return class_caption(self.class_names, example["label"])
