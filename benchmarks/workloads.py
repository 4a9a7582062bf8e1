"""The six workloads and the four recipes: made-up files of real sizes and formats, and our settings for each."""

import dataclasses
import functools
import io
import itertools
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

import datamods
from benchmarks.timing import SCRATCH
from datamods.formats.example import serialize
from datamods.formats.files import atomic_write
from datamods.formats.tfrecord import write_records
from datamods.labelled.meta_dataset import image_record, write_dataset
from datamods.modules.clips.records import encode_clip
from datamods.modules.pose.records import encode_pose
from datamods.modules.pose.skeletons import load_skeleton
from datamods.modules.scenes.demo import demo_scenes
from datamods.modules.scenes.records import encode_scene, layout_of
from datamods.pictures import backdrop

MEAN = SCRATCH / "crop_mean.npy"
CLASSES = 50


def photo(rng, width, height):
    """Smooth colour, edges and grain, so that it compresses about as a photograph does."""
    image = backdrop(rng, width, height)
    for _ in range(12):
        corners = rng.uniform(0, [width, height], (3, 2)).ravel().tolist()
        ImageDraw.Draw(image).polygon(corners, tuple(rng.integers(0, 256, 3).tolist()))
    grain = rng.integers(-6, 7, (height, width, 3), np.int16)
    return (np.asarray(image) + grain).clip(0, 255).astype(np.uint8)


def encoded(image, kind):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind, quality=90, compress_level=3)
    return buffer.getvalue()


def recycled(make, distinct, count):
    """Making every example anew would take minutes, and no pipeline here can profit from repeats this far apart."""
    return itertools.islice(itertools.cycle(map(make, range(distinct))), count)


def write_rooms(path, count, rng):
    layout = layout_of("objects_room", "train")
    scenes = demo_scenes(layout, 2000)
    write_records(path, recycled(lambda _: encode_scene(next(scenes), layout), 2000, count), "GZIP")


def write_photos(path, count, rng):
    path.mkdir()
    for number, data in enumerate(recycled(lambda _: encoded(photo(rng, 2040, 1356), "PNG"), 8, count)):
        (path / f"{number:04}.png").write_bytes(data)


def write_clips(path, count, rng):
    def record(number):
        wide = photo(rng, 171 + 16, 128)
        return encode_clip(np.stack([wide[:, frame : frame + 171] for frame in range(16)]), number % 10)

    np.save(MEAN, np.random.default_rng(0).uniform(90, 110, (16, 112, 112, 3)).astype(np.float32))
    write_records(path, recycled(record, 50, count))


def gaussians(joints, side, sigma=2.0):
    """Returns [side, side, J + 1] for `joints` [J, 2] given as array indices."""
    across, down = (np.exp(-((np.arange(side)[:, None] - joints[:, axis]) ** 2) / (2 * sigma**2)) for axis in (0, 1))
    maps = down[:, None] * across[None]
    return np.dstack([maps, 1 - maps.max(axis=-1)]).astype(np.float32)


def write_poses(path, count, rng):
    def record(_):
        return encode_pose(photo(rng, 256, 256), gaussians(rng.uniform(30, 226, (14, 2)), 256))

    write_records(path, recycled(record, 32, count))


def _write_classes(path, records):
    write_dataset(path, path.name, [str(label) for label in range(CLASSES)], ["train"] * CLASSES, records)


def write_jpegs(path, count, rng):
    images = recycled(lambda _: encoded(photo(rng, 500, 375), "JPEG"), 101, count)
    _write_classes(path, lambda _, label: (image_record(next(images), label) for _ in range(count // CLASSES)))


def write_jpeg_folders(path, count, rng):
    for number, data in enumerate(recycled(lambda _: encoded(photo(rng, 500, 375), "JPEG"), 101, count)):
        (path / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        (path / str(number % CLASSES) / f"{number}.jpg").write_bytes(data)


def write_people(path, count, rng):
    """One person to a photo of COCO's usual size, with room around the box as most of COCO's have."""
    path.mkdir()
    images, people = [], []
    for number, data in enumerate(recycled(lambda _: encoded(photo(rng, 640, 480), "JPEG"), 50, count)):
        (path / f"{number}.jpg").write_bytes(data)
        sides = rng.uniform([60, 150], [120, 250])
        corner = rng.uniform([280, 200], [360, 280]) - sides / 2
        joints = np.column_stack([corner + rng.uniform(0, sides, (17, 2)), np.full(17, 2)])
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 640, "height": 480})
        person = {"keypoints": joints.ravel().tolist(), "bbox": [*corner, *sides], "area": sides.prod()}
        people.append(person | {"id": number, "image_id": number, "category_id": 1, "num_keypoints": 17})
    categories = [{"id": 1, "name": "person", "keypoints": load_skeleton("coco").names}]
    (path / "people.json").write_text(json.dumps({"images": images, "annotations": people, "categories": categories}))


def write_embeddings(path, count, rng):
    def records(_, label):
        for vector in rng.standard_normal((count // CLASSES, 512), np.float32):
            tensor = tf.make_tensor_proto(vector).SerializeToString()
            yield serialize({"image/embedding": tensor, "image/class/label": label})

    _write_classes(path, records)


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    count: int
    batch_size: int
    write: Callable
    fields: tuple[str, ...]  # What every contender must give.
    overrides: str
    own_path: Path | None = None  # Other files, such as real ones.
    examples: tf.data.Dataset | None = None  # Those files decoded, for tf.data.
    like: str | None = None  # The `data=` of a recipe.
    inner: str = ""  # What `data.path` names within the files.

    @property
    def data(self):
        return self.like or self.name

    @functools.cached_property
    def path(self):
        path = self.own_path or SCRATCH / f"{self.data}-{self.count}"
        if not path.exists():
            with atomic_write(path) as partial:
                self.write(partial, self.count, np.random.default_rng(0))
        return path / self.inner

    def settings(self, cache=SCRATCH / "cache"):
        common = f"data.path={self.path} data.cache.dir={cache} data.batch_size={self.batch_size} data.val_fraction=0"
        return f"{common} {self.overrides}".split()

    def load(self, *overrides, cache=SCRATCH / "cache"):
        return datamods.load(self.data, *self.settings(cache), *overrides)

    def replace(self, **changes):
        return dataclasses.replace(self, **changes)


_NOISY = "data.augment.jitter.p=1 data.augment.jitter.pixels=8 data.augment.noise.p=1 data.augment.noise.std=0.1"
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("objects_room", 20_000, 64, write_rooms, ("image", "mask"), ""),
        Workload(
            "sr", 48, 8, write_photos, ("low", "high"),
            "data.crop=384 data.augment.flip.p=0 data.augment.flip_vertical.p=0 data.augment.rot90.p=0",
        ),
        Workload("clips", 800, 8, write_clips, ("clip", "label"), f"data.record_shape=[16,128,171] data.mean={MEAN}"),
        Workload("pose", 400, 8, write_poses, ("image", "heatmaps"), "data.skeleton=aic data.heatmap_size=256"),
        Workload("few_shot", 5_000, 64, write_jpegs, ("image", "label"), f"data.episode=null {_NOISY}"),
        Workload("embeddings", 100_000, 256, write_embeddings, ("embedding", "label"), "data.episode=null"),
    )
}  # fmt: skip


def _on(chance, *ops):
    return " ".join(f"data.augment.{op}.p={chance}" for op in ops)


_COLOUR = _on(1, "brightness", "contrast", "hue", "saturation")
RECIPES = {
    recipe.name: recipe
    for recipe in (
        Workload(
            "images", 2_000, 64, write_jpegs, ("image", "label"),
            f"data.episode=null data.size=224 {_on(1, 'resized_crop')} {_COLOUR} {_on(0.5, 'flip', 'blur')}",
            like="few_shot",
        ),
        Workload(
            "video", 800, 8, write_clips, ("clip", "label"),
            f"data.record_shape=[16,128,171] data.mean=[0.4,0.4,0.4] {_on(1, 'resized_crop')}", like="clips",
        ),
        Workload(
            "people", 1_000, 32, write_people, ("image", "heatmaps"), "data.skeleton=coco data.size=[256,192]",
            like="pose", inner="people.json",
        ),
        Workload(
            "blind_sr", 48, 8, write_photos, ("low", "high"),
            f"{WORKLOADS['sr'].overrides} {_on(0.5, 'blur', 'noise', 'jpeg')}", like="sr",
        ),
    )
}  # fmt: skip
