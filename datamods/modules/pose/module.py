"""Pose: a crop of each person, with heatmaps, keypoints and a box."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from datamods import augment as aug
from datamods import pictures
from datamods.augment import Canvas, Field, Frame, GeometricOp, Op, normalised, picture_ops
from datamods.augment.augmenter import Augmenter
from datamods.augment.fields import is_mirror
from datamods.augment.kernels.labels import render_heatmaps
from datamods.draws import Draws
from datamods.errors import ConfigError
from datamods.formats.files import absolute
from datamods.formats.images import resize
from datamods.modules.pose.annotations import WANTED
from datamods.modules.pose.coco import Choice
from datamods.modules.pose.demo import write_figures
from datamods.modules.pose.head_boxes import read_head_sizes
from datamods.modules.pose.inputs import PoseInputSource
from datamods.modules.pose.listing import annotation_files, list_people
from datamods.modules.pose.records import encode_pose
from datamods.modules.pose.skeletons import Skeleton, form_for, load_skeleton
from datamods.modules.pose.sources import (
    CONTEXTS,
    SCORING,
    AnnotationSource,
    Cropping,
    PoseItemSource,
    PoseRecordSource,
    PoseSource,
    common_skeleton,
)
from datamods.pipeline.converting import Converted, write_splits
from datamods.pipeline.feed import Batch
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.inputs import Inputs
from datamods.pipeline.listing.records import list_records
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.module import Border, DataModule, Demo, Ops, tf_data
from datamods.pipeline.sampling import Picks
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Examples
from datamods.settings import OF_THE_FILES, Count, Deviation, Location, Mark, Mean, Positive, Size, ValueRange

log = logging.getLogger(__name__)

_DEFAULT_SIZE = (128, 128)


def _reached(ops: Mapping[str, Op | None], size: tuple[int, int]) -> float:
    """Returns the least context that holds the frame's corners in 99 of 100 draws, whether or not all ops apply."""
    moves = {name: op for name, op in ops.items() if isinstance(op, GeometricOp) and op.p}
    canvas, draws = Canvas(fields={}, frame=Frame(size=size)), Draws(np.arange(2000, dtype=np.uint64))
    corners, farthest = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]]) * [[size[1]], [size[0]], [1]], 0.0
    for own in (moves, {name: op.replace(p=1) for name, op in moves.items()}):
        offsets = Augmenter(own, canvas).inverses(draws) @ corners - np.array([[size[1]], [size[0]]]) / 2
        farthest = max(farthest, np.quantile(np.abs(offsets).max(axis=(1, 2)), 0.99))
    return next((context for context in CONTEXTS if context * math.hypot(*size) >= 2 * farthest), CONTEXTS[-1])


class Pose(DataModule):
    """Gives `image`, `heatmaps` [h, w, J + 1 or J], `keypoints` [J, 2], `visible` [J] and `box` as centre and size."""

    batch_size: Count = 16
    image_dir: Annotated[Location | None, Mark("hint", "media_dir")] = None
    """the folder of an annotation file's photos; null looks beside the file and one level up"""
    skeleton: str | Skeleton | None = None
    """coco, aic, mpii, hand, hand_cpm or a YAML file like conf/skeleton's; null takes it from the annotations"""
    category: str | None = None
    """the name or id of the COCO category to read, where a file has several skeletons"""
    head_boxes: Annotated[Location | None, OF_THE_FILES] = None
    """for PCKh: a .mat, .npy or .json with one box for each person of val_path, or else of path"""
    size: Size | None = None
    """[height, width] of image; null is the records' own size, or 128 for annotations"""
    heatmap_size: Size | None = None
    """[height, width] of heatmaps; null is a quarter of size"""
    sigma: Positive = 2.0
    """spread of each joint's peak, in heatmap pixels"""
    background: bool = True
    """false leaves out the last map, which is 1 less the most of the others"""
    padding: float = pydantic.Field(default=1.25, ge=0.5, le=10)
    """the frame is the person's box and joints, widened to the frame's shape, times this"""
    cover_joints: bool = True
    """false frames the box alone, as published scores do, and loses the joints that a box misses"""
    context: Annotated[float, pydantic.Field(ge=0, le=4)] | None = None
    """how much photo is kept for rotating and zooming out, in diagonals of the frame; null is what the ops reach"""
    boxes_path: Annotated[Location | None, OF_THE_FILES] = None
    """a detector's boxes on the evaluation photos, in COCO's results format; they give detector_coco_ap"""
    original: bool = False
    """true adds original: the crop before geometry"""
    value_range: ValueRange = (0.0, 1.0)
    """of image; Convolutional Pose Machines' weights expect [-0.5, 0.496]"""
    mean: Mean | None = None
    """subtracted from each channel of image, in the units of value_range"""
    std: Deviation | None = None
    """then divides each channel"""
    border: Border = "constant"
    """what shows past the edge of the photo; constant is grey"""
    augment: Ops = picture_ops(
        crop=aug.CropOrPad(fraction=0.05),
        rotate=aug.Rotate(degrees=30),
        flip=aug.FlipIfPaired(),
        zoom=aug.Zoom(scale=(0.77, 1.0)),
        brightness=aug.Brightness(delta=0.1),
        contrast=aug.Contrast(factor=(0.7, 1.0)),
        hue=aug.Hue(),
        saturation=aug.Saturation(factor=(0.1, 1.1)),
        half_body=aug.HalfBody(p=0),
        widen=aug.Widen(p=0),
    )

    def source(self, path: str) -> PoseSource:
        size = self.size if path in self.data.paths else self.frame  # The training data decides the size of the rest.
        scan, hints = Scan(path, WANTED), self.data.hints(path)
        if not (files := annotation_files(scan)):
            if self.category:
                raise ConfigError(f"data.category chooses among COCO's categories, but {path} has none. Unset it.")
            return PoseRecordSource(path, list_records(scan, hints), size, dense=False)
        choice = Choice(self.category, tuple(self._chosen.names) if self._chosen else ())
        listing, parts = list_people(scan, files, self.cache, choice, hints)
        return AnnotationSource(path, listing, parts, choice, self._cropping(size))

    def source_of_items(self, name: str, items: FromIndexable) -> PoseSource:
        size = self.size if name in self.data.paths else self.frame
        return PoseItemSource(name, items, self._cropping(size))

    def source_of_inputs(self, inputs: Inputs) -> PoseInputSource:
        assert self._chosen, "A run has fitted its skeleton."
        boxes = self.data.local(self.boxes_path) if inputs.boxes is None and self.boxes_path else inputs.boxes
        return PoseInputSource(inputs, boxes, self.category, self._cropping(self.size), self._chosen)

    def _cropping(self, size: tuple[int, int] | None) -> Cropping:
        size = size or _DEFAULT_SIZE
        context = _reached(self.augment or {}, size) if self.context is None else self.context
        return Cropping(size, self.padding, context, self.cover_joints)

    @functools.cached_property
    def _chosen(self) -> Skeleton | None:
        return load_skeleton(self.skeleton) if isinstance(self.skeleton, str) else self.skeleton

    def demo_data(self) -> Demo:
        return "pose", write_figures

    @property
    def frame(self) -> tuple[int, int]:
        """Height and width of `image`."""
        first: Any = None if self.size else self.data.table().source
        return self.size or first.size or first.shape[:2]

    @property
    def map_size(self) -> tuple[int, int]:
        return self.heatmap_size or (max(self.frame[0] // 4, 3), max(self.frame[1] // 4, 3))

    @functools.cached_property
    def layout(self) -> Skeleton:
        """The skeleton in use, checked against every file."""
        sources: list[Any] = [split.table.source for split in self.splits.values()]
        return common_skeleton(sources, self._chosen)

    def fitted(self) -> dict[str, Any]:
        return {"size": list(self.frame), "skeleton": self.layout.model_dump(mode="json")}

    @functools.cached_property
    def _ops(self) -> dict[str, Op]:
        """A mirror must swap left and right joints, so it needs to know which those are."""
        known, probe = self.layout.mirror is not None, Draws(np.arange(256, dtype=np.uint64))
        asked, ops = super().ops(), {}
        for name, op in (self.augment or {}).items():
            if isinstance(op, aug.FlipIfPaired) and op.p is None:
                if known and not self.has_directions:
                    ops[name] = op.replace(p=0.5)
                elif not known:
                    log.warning("Which joints are left and right is unknown, so %s is off. Set data.skeleton.", name)
            elif name in asked:
                ops[name] = op = self._halved(name, op) if isinstance(op, aug.HalfBody) else asked[name]
                if not known and isinstance(op, GeometricOp) and is_mirror(op.matrix(probe, self.frame)).any():
                    raise ConfigError(
                        f"data.augment.{name} mirrors, but which joints then swap is unknown. Set its p to 0, or "
                        f"fill in this file and give it as data.skeleton=skeleton.yaml:\n\n{form_for(self.layout)}"
                    )
        return ops

    def _halved(self, name: str, op: aug.HalfBody) -> aug.HalfBody:
        lower, joints = self.layout.lower_half if op.lower is None else op.lower, len(self.layout.names)
        if not lower or max(lower) >= joints or op.least > joints:
            raise ConfigError(
                f"data.augment.{name} needs `lower` to list the lower half among the {joints} joints, from 0, and "
                "`least` to be at most that many. Set them, or set its p to 0."
            )
        return op.replace(lower=lower)

    def ops(self) -> dict[str, Op]:
        return self._ops

    @functools.cached_property
    def _heads(self) -> dict[Any, np.ndarray]:
        if not self.head_boxes:
            return {}
        table = self.data.table("val" if self.val_path else "train")
        sizes, people = read_head_sizes(absolute(self.head_boxes)), len(table.catalog["origin"])
        if len(sizes) != people:
            raise ConfigError(
                f"{self.head_boxes} has {len(sizes)} boxes, but {table.source.path} has {people} people. Use its own."
            )
        return {table: sizes}

    def read(self, split: Split, picks: Picks) -> Examples:
        examples = super().read(split, picks)
        if split.table in self._heads:
            examples["head_size"] = self._heads[split.table][picks.index]
        unwanted = ("needs_maps", "signed", *(SCORING if picks.draws else ()))
        examples = {name: value for name, value in examples.items() if name not in unwanted}
        return examples | ({"original": examples["image"]} if self.original else {})

    @functools.cached_property
    def has_directions(self) -> bool:
        """Whether the maps hold a limb field, whose vectors would have to turn with the picture."""
        table = next(iter(self.splits.values())).table
        return getattr(table.source, "dense", False) and bool(table.column("signed", table.index).any())

    def _refuse_turning(self) -> None:
        probe = Draws(np.arange(256, dtype=np.uint64))
        for name, op in self.ops().items():
            if isinstance(op, GeometricOp) and op.matrix(probe, self.frame)[:, 0, 1].any():
                raise ConfigError(
                    f"data.augment.{name} turns the picture, but the maps hold directions, which would not turn with "
                    f"it. Set data.augment.{name}.p=0."
                )

    def canvas(self, training: bool) -> Canvas:
        if training and self.data.divides and self.has_directions:
            self._refuse_turning()
        mirror, image = self.layout.mirror, normalised(self.value_range, self.mean, self.std)
        fields = {
            "image": image,
            "original": dataclasses.replace(image, moves=False, optional=True),
            "maps": Field("maps", optional=True, mirror=mirror and (*mirror, len(mirror))),
            "keypoints": Field("points", mirror=mirror),
            "box": Field("box"),
        }
        frame = Frame(size=self.frame, value_range=self.value_range)
        reflect = self.border == "reflect"
        return Canvas(fields=fields, frame=frame, covered=False, reflect=reflect, targets=self._with_heatmaps)

    def _with_heatmaps(self, batch: Batch) -> Batch:
        if "maps" in batch:
            heatmaps = resize(batch.pop("maps"), self.map_size, "centres")
            heatmaps[..., -1] = 1 - heatmaps[..., -1]
            heatmaps = heatmaps if self.background else heatmaps[..., :-1].copy()
        else:
            points = batch["keypoints"] * np.float32(np.divide(self.map_size, self.frame)[::-1])
            heatmaps = render_heatmaps(points, batch["visible"], self.map_size, self.sigma, self.background)
        return batch | {"heatmaps": heatmaps}

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        return batch["image"], batch["heatmaps"]

    def weighted_pair(self, batch: Batch) -> tuple[Any, Any, Any]:
        """Keras averages a loss over the last axis before it weighs, so the maps get one more: [B, h, w, J, 1]."""
        return batch["image"], batch["heatmaps"][..., None], tf_data().known_maps(batch)[:, None, None]

    def draw(self, example: Batch) -> np.ndarray:
        image = pictures.enlarged(pictures.to_pixels(example["image"], self.input_bounds), 256)
        points = example["keypoints"] * len(image) / self.frame[0]
        figure = pictures.with_skeleton(image, points, example["visible"], self.layout.limbs, self.layout.sides)
        heat = np.abs(example["heatmaps"][..., : len(points)]).max(axis=-1)
        return pictures.named({"joints": figure, "heatmaps": pictures.with_heat(image, heat)})

    def caption(self, example: Batch) -> str:
        return super().caption(example) + ", left is green and right is red" * any(self.layout.sides)

    def convert(self, folder: Path, shards: int) -> Converted:
        size = self.prepare().frame
        if size[0] != size[1]:
            raise ConfigError(f"Heatmap records are square, but data.size is {list(size)}. Give one number.")
        module = self.replace(
            size=size, heatmap_size=size, value_range=(0, 1), mean=None, std=None, background=True
        ).prepare()
        count = write_splits(
            module, folder, shards, lambda e: encode_pose(pictures.to_pixels(e["image"], (0, 1)), e["heatmaps"])
        )
        (folder / "skeleton.yaml").write_text(module.layout.model_dump_json(indent=1), "utf-8")
        return count, {"skeleton": Path("skeleton.yaml")}
