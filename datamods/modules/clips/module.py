"""Clip classification."""

import dataclasses
import functools
import operator
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

import numpy as np

from datamods import pictures
from datamods.augment import (
    Brightness,
    Canvas,
    Contrast,
    Cutmix,
    Field,
    Flip,
    Frame,
    Hue,
    Mixup,
    MultiScaleCrop,
    SideJitter,
    normalised,
    picture_ops,
)
from datamods.augment.fields import check_normalisation
from datamods.draws import Draws
from datamods.errors import ConfigError
from datamods.formats.files import absolute
from datamods.modules.clips import timing
from datamods.modules.clips.demo import write_motions
from datamods.modules.clips.records import encode_clip, read_mean_clip
from datamods.modules.clips.sampling import ByVideo, ClipsOfVideos, crop_boxes
from datamods.modules.clips.sources import ClipInputSource, ClipItemSource, VideoSource, clip_source
from datamods.pipeline.converting import Converted, write_splits
from datamods.pipeline.feed import Batch
from datamods.pipeline.fingerprint import digest
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.inputs import Inputs
from datamods.pipeline.listing.hints import Columns
from datamods.pipeline.module import Border, DataModule, Demo, Ops
from datamods.pipeline.sampling import Picks
from datamods.pipeline.source import Source
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Examples
from datamods.pipeline.threads import in_order, workers
from datamods.settings import Count, Deviation, Fraction, Location, Mark, Mean, Positive, Side, Size
from datamods.views import Views, shapes_of

_MEAN_VIDEOS = 256


class Clips(DataModule):
    """Gives `clip` [T, H, W, 3] and `label`; in evaluation, also `clip_number` within the video."""

    val_fraction: Fraction | None = None  # type: ignore[assignment]
    """share of videos held out if nothing else gives validation data; null is 0.1, and none of records"""
    batch_size: Count = 8
    columns: Annotated[Columns, Mark("hint", "columns")] = Columns()
    """a list's columns, by header or by number from 0, where the file does not say"""
    own_names: Annotated[bool, Mark("hint", "own_names")] = False
    """true: folders that share file names hold unrelated examples, not pictures and their masks"""
    video_dir: Annotated[Location | None, Mark("hint", "media_dir")] = None
    """the folder that a list's paths start from; null looks beside the list and one level up"""
    record_shape: tuple[Count, Side, Side] = (16, 270, 480)
    """[frames, height, width] of records, which do not store it"""
    classes: Annotated[list[str] | None, Mark("hint", "classes")] = None
    """class names in the order of their ids; null takes them from the training data"""
    frames: Count = 16
    """in a clip; shorter videos are looped"""
    stride: Count = 1
    """take every stride-th frame"""
    sampling: Literal["window", "spread", "segments"] = "window"
    """window is a run of frames at stride; spread takes them evenly from the whole video; segments draws each anew"""
    fps: Positive | None = None
    """a window's stride counts frames at this rate, whatever the video's own; null counts the video's frames"""
    eval_clips: Count = 10
    """evenly spaced clips scored for each video; a record is one clip"""
    eval_crops: Literal[1, 3, 5, 10] = 1
    """of each of those: the centre; 3 along the long side; the corners too; those and their mirror images"""
    eval_frames: Count | None = None
    """in an evaluation clip; null is frames"""
    size: Size = (112, 112)
    """[height, width] of the crop: random in training, central in evaluation and with augment: null"""
    eval_size: Size | None = None
    """that of evaluation; null is size"""
    short_side: Side | None = None
    """frames are first resized to this, with antialiasing; null is 8/7 of size"""
    squash: bool = False
    """true resizes the whole frame to size as C3D's loader does, aliased and with no crop"""
    pixels: Literal["rgb", "bgr255"] = "rgb"
    """rgb is 0 to 1; bgr255 is what C3D's weights need"""
    mean: Literal["auto"] | Mean | Location | None = "auto"
    """subtracted: auto (of the training split), three values in the units of pixels, a crop_mean.npy, or null"""
    std: Deviation | None = None
    """then divides each channel"""
    colour_per_frame: bool = False
    """true draws colour ops for each frame, so that clips flicker"""
    border: Border = "reflect"
    """what geometric ops show past the edge; constant is grey"""
    augment: Ops = picture_ops(
        flip=Flip(),
        brightness=Brightness(),
        contrast=Contrast(),
        hue=Hue(),
        side_jitter=SideJitter(p=0),
        multi_scale_crop=MultiScaleCrop(p=0),
        mixup=Mixup(p=0),
        cutmix=Cutmix(p=0),
    )

    def model_post_init(self, _: object) -> None:
        if (self.fps and self.sampling != "window") or (self.stride > 1 and self.sampling == "segments"):
            raise ConfigError(
                f"data.sampling={self.sampling} takes the whole video, so it has no fps or stride. Unset it."
            )
        if self.squash and (self.eval_crops > 1 or self.eval_size):
            raise ConfigError("data.squash=true leaves nothing to crop. Unset data.eval_crops and data.eval_size.")

    def clip_shape(self, training: bool) -> tuple[int, int, int]:
        """Returns a clip's frames, height and width."""
        return (
            (self.frames, *self.size) if training else (self.eval_frames or self.frames, *(self.eval_size or self.size))
        )

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """None stands for what differs between training and evaluation."""
        return *(
            ours if ours == theirs else None for ours, theirs in zip(self.clip_shape(True), self.clip_shape(False))
        ), 3

    def stored_size(self) -> dict[str, Any]:
        if self.short_side and self.short_side < min(self.size):
            raise ConfigError(f"data.short_side={self.short_side} is less than data.size={list(self.size)}. Raise it.")
        if self.squash and self.short_side and self.data.divides:
            raise ConfigError(
                "data.short_side does nothing with data.squash=true, which resizes straight to data.size. Unset it."
            )
        short = 0 if self.squash else self.short_side or round(min(self.size) * 8 / 7)
        height, width = (max(short, *sides) for sides in zip(self.size, self.eval_size or self.size))
        return {"cover": (height, width), "squash": self.squash}

    def source(self, path: str) -> Source:
        return self._timed(clip_source(path, self.data.hints(path), self.record_shape, **self.stored_size()))

    def source_of_items(self, name: str, items: FromIndexable) -> Source:
        return self._timed(ClipItemSource(name, items, **self.stored_size()))

    def source_of_inputs(self, inputs: Inputs) -> ClipInputSource:
        frames_read = self.eval_clips * self.eval_crops * self.clip_shape(training=False)[0]
        return ClipInputSource(inputs, self.fps, frames_read, **self.stored_size())

    def _timed(self, source: Source) -> Source:
        if self.fps and (not isinstance(source, VideoSource) or source.frames):
            raise ConfigError(f"data.fps needs video files, and {source.path} has frames with no times. Unset it.")
        return source

    def demo_data(self) -> Demo:
        return "clips", write_motions

    def splitter(self) -> ByVideo:
        return ByVideo(
            0.1 if self.val_fraction is None else self.val_fraction, self.group, self.val_fraction is not None
        )

    def sampler(self) -> ClipsOfVideos:
        return ClipsOfVideos(self.data, self.batch_size, self.seed, self.eval_clips, self.eval_crops)

    def frame_numbers(
        self, lengths: np.ndarray, times: Any, phases: np.ndarray, frames: int, clips: int, draws: Draws | None = None
    ) -> np.ndarray:
        """Returns [B, frames]: the clip at each video's phase, which in evaluation is one of so many `clips`."""
        if self.fps:
            return timing.by_time(times, phases, frames, self.stride / self.fps, bool(draws))
        if self.sampling != "segments":
            return timing.by_stride(lengths, phases, frames, self.stride, self.sampling == "spread")
        if draws:
            return timing.drawn_segments(lengths, draws.named("segments").uniform(shape=(frames,)))
        return timing.even_segments(lengths, (phases * (clips - 1) + 0.5) / clips, frames)

    def _clips(self, split: Split, picks: Picks, phases: np.ndarray, frames: int) -> tuple[Any, np.ndarray]:
        """Returns a clip of each video, and the (width, height) of its frames."""
        stored = split.table.read(picks.index, ["clip", *["times"] * bool(self.fps)], in_place=["clip"])
        videos, shapes, count = stored["clip"], shapes_of(stored["clip"]), self.sampler().clips(split)
        numbers = self.frame_numbers(shapes[:, 0], stored.get("times"), phases, frames, count, picks.draws)
        clips = videos.frames(numbers) if isinstance(videos, Views) else list(map(operator.getitem, videos, numbers))
        return clips, shapes[:, 2:0:-1]

    def read(self, split: Split, picks: Picks) -> Examples:
        draws, (frames, height, width) = picks.draws, self.clip_shape(bool(picks.draws))
        clips, sides = self._clips(split, picks, self.sampler().phases(split, picks), frames)
        if (crops := picks.fields.get("crop_number")) is not None:
            return {"clip": clips, "frame_box": crop_boxes(sides, (height, width), self.eval_crops, crops)}
        slack = sides - (width, height)
        corner = draws.named("window").integers(0, slack, (2,)) if draws and self.augment is not None else slack // 2
        return {"clip": clips, "corner": corner}

    def _in_output(self, rgb255: Any) -> Any:
        return rgb255 * (1 / 255) if self.pixels == "rgb" else rgb255[..., ::-1]

    @functools.cached_property
    def subtracted(self) -> np.ndarray:
        """The mean, in the order and scale of `pixels`: [3], or [T, H, W, 3]."""
        if self.mean is None or isinstance(self.mean, tuple):
            check_normalisation((0, 1 if self.pixels == "rgb" else 255), self.mean, None)
            return np.full(3, self.mean or 0, np.float32)
        if self.mean == "auto":
            split = self.split("train")
            chosen = split.index[np.unique(np.linspace(0, len(split) - 1, _MEAN_VIDEOS).round().astype(int))]
            name = f"mean-{digest([chosen.tolist(), self.frames, self.stride, self.sampling, self.fps, self.size])}"
            mean = split.table.source.notes.kept(name, lambda: self._training_mean(split, chosen))
            return np.asarray(self._in_output(mean), np.float32)
        if None in self.input_shape:
            raise ConfigError(
                "A mean clip has one size. Give data.mean three values, or unset eval_frames and eval_size."
            )
        stored = read_mean_clip(absolute(self.mean), (self.frames, *self.size, 3))
        return np.ascontiguousarray(self._in_output(stored), np.float32)

    def _training_mean(self, split: Split, chosen: np.ndarray) -> np.ndarray:
        """A sample keeps start-up short whatever the size of the data, and is the same with and without the cache."""

        def summed(index: np.ndarray) -> np.ndarray:
            clips, sides = self._clips(split, Picks(index), np.array([0.5]), self.frames)
            x, y = (sides[0] - self.size[::-1]) // 2
            window = clips[0][:, y : y + self.size[0], x : x + self.size[1]]
            return window.reshape(-1, 3 * self.size[1]).sum(axis=0, dtype=np.uint32).reshape(-1, 3).sum(axis=0)

        total = np.sum(list(in_order(summed, chosen[:, None], workers())), axis=0)
        return total / (len(chosen) * self.frames * self.size[0] * self.size[1])

    def fitted(self) -> dict[str, Any]:
        return {"classes": self.class_names} | ({"mean": self.subtracted.tolist()} if self.mean == "auto" else {})

    def canvas(self, training: bool) -> Canvas:
        bgr = self.pixels == "bgr255"
        clip = dataclasses.replace(normalised((0, 255 if bgr else 1), None, self.std, bgr=bgr), mean=self.subtracted)
        frames, height, width = self.clip_shape(training)
        return Canvas(
            fields={"clip": clip, "label": Field("label")},
            frame=Frame(size=(height, width), value_range=clip.value_range),
            input="clip",
            reflect=self.border == "reflect",
            colours=frames if self.colour_per_frame else 1,
            classes=self.num_classes,
        )

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        return batch["clip"], batch["label"]

    def _restored(self, clip: np.ndarray) -> np.ndarray:
        """Returns a finished clip as RGB in 0 to 255."""
        clip = clip * np.array(self.std or 1, np.float32) + self.subtracted
        return clip * 255 if self.pixels == "rgb" else clip[..., ::-1]

    def draw(self, example: Batch) -> np.ndarray:
        return pictures.named(
            {"input": pictures.enlarged(pictures.to_pixels(self._restored(example["clip"]), (0, 255)))}
        )

    def write_mean(self, file: BinaryIO, clip: np.ndarray) -> str:
        """For `datamods stats`: writes the mean of finished clips as C3D has it, and returns what that is."""
        np.save(file, self._restored(clip)[..., ::-1].astype(np.float32))
        return "the mean clip (BGR, 0 to 255)"

    def convert(self, folder: Path, shards: int) -> Converted:
        frames, *size = self.record_shape
        unset = dict.fromkeys(("short_side", "mean", "std", "eval_frames", "eval_size"))
        module = self.replace(frames=frames, size=size, squash=True, pixels="rgb", eval_crops=1, **unset).prepare()
        count = write_splits(
            module, folder, shards, lambda e: encode_clip(pictures.to_pixels(e["clip"], (0, 1)), int(e["label"]))
        )
        (folder / "classInd.txt").write_text(
            "".join(f"{at} {name}\n" for at, name in enumerate(module.data.labelling.names, 1)), "utf-8"
        )
        return count, {"record_shape": str(list(module.record_shape)).replace(" ", "")}
