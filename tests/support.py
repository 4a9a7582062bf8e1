"""Small files in each format, written with plain TensorFlow, Pillow and PyAV so that they test our readers."""

import collections
import io
import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from datamods.commands.config import build, compose

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("DATAMODS_TEST_DATA", ROOT.parent / "shared" / "data"))
REPOSITORY = "timm/resnet18.a1_in1k"
TRAIN = [sys.executable, str(ROOT / "train.py")]
PROBE = ["data=embeddings", "model=linear_probe", "data.path=vectors.npz", "data.batch_size=8", "schedule.warmup=0"]

Outcome = collections.namedtuple("Outcome", "out err")


def train(*arguments, code=0, env=None):
    """Runs `train.py` in a new process."""
    done = subprocess.run(
        [*TRAIN, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), timeout=240
    )
    assert done.returncode == code, done.stdout + done.stderr
    return Outcome(done.stdout, done.stderr)


def experiment(name, *overrides):
    return build(compose([f"experiment={name}", *overrides])["data"], "data").prepare()


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def weights(folder):
    with np.load(max(Path(folder, "checkpoints").glob("step-*.npz"))) as file:
        return [file[name] for name in file if name.startswith("model/")]


def assert_same_weights(first, second, atol=0.0):
    for ours, theirs in zip(weights(first), weights(second), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)


def curves(folder):
    """Returns the (step, value) of every point and picture that does not depend on the clock."""
    found = {}
    for run in (run for run in ("", "val") if Path(folder, "tensorboard", run).exists()):
        read = EventAccumulator(f"{folder}/tensorboard/{run}", {"tensors": 0}, purge_orphaned_data=False).Reload()
        for tag in (tag for tag in read.Tags()["tensors"] if "/" in tag and not re.search("second|wait|hparams", tag)):
            found[run, tag] = [(one.step, tf.make_ndarray(one.tensor_proto).tolist()) for one in read.Tensors(tag)]
    return found


def events(folder, tag):
    accumulator = EventAccumulator(f"{folder}/tensorboard", size_guidance={"tensors": 0}).Reload()
    return [tf.make_ndarray(event.tensor_proto) for event in accumulator.Tensors(tag)]


def settings_shown(folder):
    """Returns a run's row in HParams."""
    content = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in values.items()}


def wait_for(pattern):
    deadline = time.monotonic() + 120
    while not list(Path().glob(pattern)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def take(dataset, count=1):
    return list(itertools.islice(dataset.as_numpy_iterator(), count))


def joined(batches):
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def everything(module, split="train"):
    """Returns a split's evaluation examples without the padding."""
    rows = joined(list(module.eval_dataset(split).as_numpy_iterator()))
    return {name: value[rows["valid"]] for name, value in rows.items()}


def example(**features):
    def feature(value):
        if isinstance(value, int):
            return {"int64_list": {"value": [value]}}
        if isinstance(value, bytes):
            return {"bytes_list": {"value": [value]}}
        if value.dtype == np.uint8:
            return {"bytes_list": {"value": [bytes([byte]) for byte in value.ravel().tolist()]}}
        return {"float_list": {"value": value.ravel().tolist()}}

    named = {name.replace("__", "/"): tf.train.Feature(**feature(value)) for name, value in features.items()}
    return tf.train.Example(features={"feature": named}).SerializeToString()


def write_records(path, records, compression=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return Path(path).absolute()


def pixels(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)


def smooth(seed, height, width):
    return np.asarray(Image.fromarray(pixels(seed, 5, 5)).resize((width, height), Image.Resampling.BICUBIC))


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)


def png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def embedding(values, label, early):
    values = np.float32(values)
    return example(
        image__embedding=tf.io.serialize_tensor(values).numpy() if early else values, image__class__label=label
    )


def room(seed, entities=7):
    labels = np.random.default_rng(seed).integers(0, entities, (8, 8)).repeat(8, 0).repeat(8, 1)
    return {
        "image": pixels(seed, 64, 64),
        "mask": (labels == np.arange(entities)[:, None, None])[..., None] * np.uint8(255),
    }


def rooms(path="rooms.tfrecords", count=10, entities=7, compression="GZIP", first=0):
    return write_records(path, (example(**room(first + seed, entities)) for seed in range(count)), compression)


def photos(folder="photos", count=6, first=0):
    for seed in range(count):
        save(f"{folder}/{seed}.png", smooth(first + seed, 40 + 3 * seed, 56 - 2 * seed))
    return Path(folder).absolute()


def class_images(folder="classes", classes=6, each=6):
    for label, number in itertools.product(range(classes), range(each)):
        save(f"{folder}/c{label}/{number}.png", smooth(label, 20, 24) // 2 + pixels(100 * label + number, 20, 24) // 8)
    return Path(folder).absolute()


def vectors(path="vectors.npz", classes=12, each=25, size=8):
    rng, labels = np.random.default_rng(0), np.arange(classes).repeat(each)
    values = rng.normal(size=(classes, size))[labels] + rng.normal(size=(len(labels), size))
    np.savez(path, embeddings=values.astype(np.float32), labels=labels)
    return Path(path).absolute()


def video(path, frames, codec="mpeg4", times=None, rotation=0, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"b": "1M", **options})
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        if rotation:
            stream.set_display_rotation(rotation)
        for stamp, array in zip(times or itertools.count(), frames):
            frame = av.VideoFrame.from_ndarray(array, "rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def moving(seed, frames=12, height=32, width=48):
    wide = smooth(seed, height, width + 2 * frames)
    return np.stack([wide[:, 2 * frame : 2 * frame + width] for frame in range(frames)])


def videos(folder="videos", each=3):
    for label, number in itertools.product(range(2), range(each)):
        video(f"{folder}/c{label}/{number}.avi", moving(10 * label + number))
    return Path(folder).absolute()


def people(folder="people", count=6, names=("head", "left hand", "right hand"), change=lambda raw: None):
    """Writes a COCO-style file with two people to a photo."""
    rng, images, annotations = np.random.default_rng(0), [], []
    for number in range(count):
        save(f"{folder}/{number}.png", smooth(number, 60, 80))
        images.append({"id": number, "file_name": f"{number}.png", "height": 60, "width": 80})
        for left in (5, 42):
            joints = np.column_stack([rng.integers([left, 12], [left + 30, 48], (len(names), 2)), [2] * len(names)])
            entry = {"id": 100 + len(annotations), "image_id": number, "category_id": 1, "bbox": [left, 10, 30, 40]}
            annotations.append(entry | {"keypoints": joints.ravel().tolist()})
    raw = {"images": images, "annotations": annotations, "categories": [{"id": 1, "keypoints": list(names)}]}
    change(raw)
    Path(folder, "people.json").write_text(json.dumps(raw))
    return Path(folder, "people.json").absolute()


def gaussians(joints, side, sigma=2.0):
    """Dense maps as the original writer draws them; a joint of None is missing."""
    y, x = np.mgrid[:side, :side]
    maps = np.dstack(
        [0 * x if at is None else np.exp(-((x - at[0]) ** 2 + (y - at[1]) ** 2) / (2 * sigma**2)) for at in joints]
    )
    return np.dstack([maps, 1 - maps.max(axis=-1)]).astype(np.float32)


# For each datamodule: a function that writes small files of a user's own, and settings that keep the work small.
SMALL = {
    "objects_room": (rooms, ["data.batch_size=4"]),
    "sr": (photos, ["data.batch_size=4", "data.crop=32"]),
    "clips": (videos, ["data.batch_size=4", "data.frames=4", "data.size=24", "data.eval_clips=3"]),
    "pose": (people, ["data.batch_size=4", "data.size=32"]),
    "few_shot": (
        class_images,
        [
            "data.size=16",
            "data.episode.ways=2",
            "data.episode.shots=1",
            "data.episode.queries=2",
            "data.episode.count=5",
        ],
    ),
    "embeddings": (vectors, ["data.episode.count=5"]),
    "images": (class_images, ["data.batch_size=4", "data.size=16"]),
}


def small(name, *where):
    """Writes the files and returns the overrides that read them."""
    write, overrides = SMALL[name]
    return [f"data.path={write(*where)}", *overrides]


def tetrominoes(path="tetrominoes.tfrecords"):
    """Writes ten scenes. Returns the path, and the scenes."""
    rng, scenes = np.random.default_rng(0), []
    for seed in range(10):
        mask = (rng.integers(0, 4, (35, 35)) == np.arange(4)[:, None, None])[..., None] * np.uint8(255)
        factors = {name: rng.integers(0, 19, 4).astype(np.float32) for name in ("x", "y", "shape", "visibility")}
        scenes.append({"image": pixels(seed, 35, 35), "mask": mask, "color": rng.random((4, 3), np.float32), **factors})
    return write_records(path, (example(**scene) for scene in scenes), "GZIP"), scenes


def class_counts(module, split):
    return module.data.labelling.counts(module.data.members[split])
