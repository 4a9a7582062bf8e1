"""`datamods convert`: each datamodule's files in the format that its original loader reads."""

import argparse
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from datamods import pictures
from datamods.commands import console
from datamods.commands.config import build
from datamods.commands.outputs import new_path
from datamods.errors import ConfigError, DataError
from datamods.formats import meta_dataset, tfrecord
from datamods.formats.clip_records import encode_clip
from datamods.formats.files import whole
from datamods.formats.images import orientation, read_image
from datamods.formats.pose_records import encode_pose
from datamods.formats.scenes import encode_scene
from datamods.modules.clips.module import Clips
from datamods.modules.few_shot.episodic import Episodic
from datamods.modules.few_shot.sources import ImageFileSource
from datamods.modules.pose.module import Pose
from datamods.modules.scenes.folders import folder_scenes
from datamods.modules.scenes.module import ObjectsRoom
from datamods.modules.sr.module import SuperResolution
from datamods.pipeline.listing.table import SPLITS
from datamods.pipeline.module import DataModule
from datamods.pipeline.splits import Split

log = logging.getLogger(__name__)


def _write_shards(
    folder: Path, records: Iterable[bytes], count: int, shards: int, compression: tfrecord.Compression = ""
) -> int:
    """Shards are runs of records, so that positions, and splits by position, stay the same."""
    shards, stream = min(shards, count), iter(tqdm(records, f"Writing {folder.name}", count, leave=False, disable=None))
    for shard in range(shards):
        size = count * (shard + 1) // shards - count * shard // shards
        tfrecord.write_records(
            folder / f"part-{shard:05}-of-{shards:05}.tfrecords", itertools.islice(stream, size), compression
        )
    return count


def _examples(module: DataModule, split: str) -> Iterator[dict[str, np.ndarray]]:
    for batch in module.eval_batches(split):
        yield from ({name: value[row] for name, value in batch.items()} for row in np.flatnonzero(batch["valid"]))


def _write_splits(module: DataModule, folder: Path, shards: int, encode: Callable[[Any], bytes]) -> int:
    return sum(
        _write_shards(folder / name, map(encode, _examples(module, name)), module.count(name), shards)
        for name in module.splits
    )


@functools.singledispatch
def convert(module: DataModule, folder: Path, shards: int) -> tuple[int, dict[str, Any]]:
    """Writes `folder`. Returns the number of examples, and any settings that are needed to read them."""
    raise ConfigError(f"{type(module).__name__} has no record format to convert to.")


@convert.register
def _scenes(module: ObjectsRoom, folder: Path, shards: int) -> tuple[int, dict[str, Any]]:
    layout = module.layout
    if os.path.isdir(os.path.join(module.location, "images")):
        count, scenes = folder_scenes(module.location, layout, module.limit)
        records: Iterable[bytes] = (encode_scene(scene, layout) for scene in scenes)
    else:  # Records are only divided into shards.
        table = module.open(module.source(module.location), module.limit).table
        bodies = (body for file in table.source.files for body, _ in tfrecord.read_bodies(file))
        count, kept = len(table.index), set(table.index.tolist())
        records = (bytes(tfrecord.verified(body)) for index, body in enumerate(bodies) if index in kept)
    return _write_shards(folder, records, count, shards, layout.compression), {"variant": module.variant}


@convert.register
def _clips(module: Clips, folder: Path, shards: int) -> tuple[int, dict[str, Any]]:
    frames, *size = module.record_shape
    module = module.replace(frames=frames, size=size, squash=True, short_side=None, mean=None, pixels="rgb").prepare()
    count = _write_splits(
        module, folder, shards, lambda e: encode_clip(pictures.to_pixels(e["clip"], (0, 1)), int(e["label"]))
    )
    (folder / "classInd.txt").write_text(
        "".join(f"{at} {name}\n" for at, name in enumerate(module.class_names, 1)), "utf-8"
    )
    return count, {"record_shape": str(list(module.record_shape)).replace(" ", "")}


@convert.register
def _pose(module: Pose, folder: Path, shards: int) -> tuple[int, dict[str, Any]]:
    size = module.prepare().frame
    if size[0] != size[1]:
        raise ConfigError(f"Heatmap records are square, but data.size is {list(size)}. Give one number.")
    module = module.replace(size=size, heatmap_size=size, value_range=(0, 1)).prepare()
    count = _write_splits(
        module, folder, shards, lambda e: encode_pose(pictures.to_pixels(e["image"], (0, 1)), e["heatmaps"])
    )
    (folder / "skeleton.yaml").write_text(module.layout.model_dump_json(indent=1), "utf-8")
    return count, {"skeleton": Path("skeleton.yaml")}


@convert.register
def _image_pairs(module: SuperResolution, folder: Path, shards: int) -> tuple[int, dict[str, Any]]:
    """Fast-SRGAN reads plain images, so this writes DIV2K's layout."""
    module = module.replace(
        val_path=None, test_path=None, val_low_path=None, test_low_path=None, val_fraction=0
    ).prepare()
    for example in _examples(module, "train"):
        name = f"{example['index'] + 1:04}"
        high = pictures.to_pixels(example["high"], module.high_range)
        low = pictures.to_pixels(example["low"], module.low_range)
        for file, image in ((f"HR/{name}.png", high), (f"LR_bicubic/X{module.scale}/{name}x{module.scale}.png", low)):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(pictures.encode(image[..., 0] if example["grey"] else image))
    return module.count("train"), {"path": Path("HR"), "low_path": Path("LR_bicubic"), "scale": module.scale}


def write_classes(module: Episodic, folder: Path, records: Callable[[Split, int], Iterable[bytes]]) -> int:
    """Writes every class in Meta-Dataset's layout, keeping the split that the data defines or that episodes made."""
    wholes = {part.split.table: part for parts in module.prepare().parts.values() for part in parts}
    if isinstance(module.path, list) and len(module.path) > 1:
        raise ConfigError("One data set is written at a time. Give data.path a single one.")
    held = {
        (p.split.table, label): name for name, parts in module.parts.items() for p in parts for label in p.members()
    }
    classes: list[tuple[str, str, Split]] = []
    families: list[list[int]] = []
    for table, part in wholes.items() if module.episode else list(wholes.items())[:1]:
        spec, places = part.spec, {}
        for label, rows in part.with_split(Split(table, table.index)).members().items():
            defined = SPLITS[spec.splits[label]] if spec.splits else "train"
            if split := held.get((table, label)) if module.episode else defined:
                places[label] = len(classes)
                classes.append((spec.names[label], split, Split(table, rows)))
        families += [[places[label] for label in family if label in places] for family in spec.families]
    first = next(iter(wholes.values())).spec
    if not first.graph and sum(map(len, families)) < len(classes):
        families = []
    names, splits, members = zip(*classes)
    with tqdm(desc="Writing classes", total=len(classes), leave=False, disable=None) as bar:

        def counted(at: int, label: int) -> Iterable[bytes]:
            bar.update()
            return records(members[at], label)

        return meta_dataset.write_dataset(folder, first.name, names, splits, counted, families, first.graph)


def _encoded(file: str) -> bytes:
    """A file's own bytes if TensorFlow decodes them as we do, and otherwise a PNG."""
    with Image.open(file) as image:
        plain = image.mode in ("1", "L", "RGB") and not image.has_transparency_data
        safe = image.format in ("JPEG", "PNG") and plain and orientation(image) in (None, 1)
    return Path(file).read_bytes() if safe else pictures.encode(read_image(file))


@convert.register
def _classes(module: Episodic, folder: Path, shards: int) -> tuple[int, dict[str, Any]]:
    def records(split: Split, label: int) -> Iterator[bytes]:
        if module.field == "embedding":
            return (meta_dataset.embedding_record(row, label) for rows in module.inputs(split) for row in rows)
        if not isinstance(source := split.table.source, ImageFileSource):
            raise DataError(f"{source.path} holds records already. Give class folders of images.")
        return (meta_dataset.image_record(_encoded(source.file_of(index)), label) for index in split.index)

    return write_classes(module, folder, records), {}


def run(flags: argparse.Namespace) -> None:
    folder, module = new_path(flags.out), build(flags.config["data"], "data")
    if isinstance(module.path, str) and folder.is_relative_to(module.location):
        raise ConfigError(f"{folder} lies inside the data that it is made from. Give an --out elsewhere.")
    with whole(folder) as partial:
        count, settings = convert(module, partial, flags.shards)
    splits = {"path" if name == "train" else f"{name}_path": Path(name) for name in SPLITS if (folder / name).is_dir()}
    shown = [
        console.override(f"data.{key}", folder / value) if isinstance(value, Path) else f"'data.{key}={value}'"
        for key, value in ({"path": Path()} | splits | settings).items()
    ]
    log.info("Wrote %d examples. To read them:\n  %s", count, " ".join(shown))
