"""Tries each limit of docs/faults.md from both sides, and other large inputs: `python -m benchmarks.limits [CASE ...]`.

A case opens its data from a cold cache and takes a few batches, in a process that is killed at 4 GB or ten minutes.
"""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import psutil
from PIL import Image

from benchmarks.timing import table
from benchmarks.videos import write_h264
from benchmarks.workloads import SCRATCH, encoded, photo
from datamods.formats.example import serialize
from datamods.formats.tfrecord import write_records

MOST_MB, MOST_SECONDS = 4000, 600
RNG = np.random.default_rng(0)

_SCRIPT = """
import itertools, sys, datamods
try:
    module = datamods.load(*sys.argv[1:], "data.val_fraction=0", "data.cache.dir=cache")
    sum(1 for _ in itertools.islice(module.train_batches(), 3))
except datamods.DatamodsError as error:
    sys.exit(f"refused: {error}")
"""


def _copies(file, count):
    """Makes class folders of it, in which no two files are the same."""
    for number in range(count):
        (home := file.parent / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        with open(shutil.copy(file, home / f"{number}{file.suffix}"), "ab") as copy:
            copy.write(bytes([0, 0, 0, 12]) + b"free" + number.to_bytes(4))


def pictures(data, suffix, height, width, count=4, more=""):
    def write(folder):
        Image.fromarray(photo(RNG, 500, 375)).resize((width, height)).save(folder / f"a{suffix}", compress_level=1)
        _copies(folder / f"a{suffix}", count)
        return f"{data} data.path=data data.own_names=true {more}"

    return write


def people(count, side):
    """Annotations in the style of COCO's, about 900 bytes each."""

    def write(folder):
        photos = 4 if side > 1000 else 1000
        Image.fromarray(photo(RNG, 80, 60)).resize((side, side)).save(folder / "0.jpg")
        for number in range(1, photos):
            (folder / f"{number}.jpg").write_bytes((folder / "0.jpg").read_bytes() + number.to_bytes(4))
        joints, outline = np.c_[RNG.integers(10, 50, (17, 2)), [2] * 17], RNG.uniform(0, 600, 80).round(2).tolist()
        with open(folder / "people.json", "w") as file:
            images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(photos)]
            file.write(f'{{"images": {json.dumps(images)}, "annotations": [')
            for number in range(count):
                person = {
                    "id": number,
                    "image_id": number % photos,
                    "bbox": [10, 10, 40, 40],
                    "segmentation": [outline],
                }
                person["keypoints"] = (joints * (number % 7 < 4)).ravel().tolist()
                file.write("," * bool(number) + json.dumps(person))
            file.write("]}")
        return "pose data.path=people.json data.size=16 data.limit=2000"

    return write


def videos(frames, height, width, count=2, aspect=1, more=""):
    def write(folder):
        picture = photo(RNG, 340, 256)
        write_h264(folder / "part.mp4", [picture] * min(frames, 250), (height, width), {"preset": "ultrafast"})
        with av.open(folder / "part.mp4") as part, av.open(folder / "a.mp4", "w") as whole:
            stream = whole.add_stream_from_template(part.streams.video[0])
            stream.cctx.sample_aspect_ratio, packets = aspect, [packet for packet in part.demux() if packet.size]
            for number, packet in zip(range(frames), itertools.cycle(packets)):
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base, copy.is_keyframe = stream, packet.time_base, packet.is_keyframe
                copy.pts = copy.dts = number * packet.duration
                whole.mux(copy)
        _copies(folder / "a.mp4", count)
        return f"clips data.path=data {more}"

    return write


def records(size, compression=""):
    def write(folder):
        scene = {"image": encoded(photo(RNG, 80, 60), "JPEG"), "padding": bytes(size - 10_000)}
        write_records(
            folder / "a.tfrecords", (serialize(scene | {"label": label % 2}) for label in range(8)), compression
        )
        return "few_shot data.path=a.tfrecords data.episode=null"

    return write


def lists(rows, columns):
    def write(folder):
        (folder / "photos").mkdir()
        Image.fromarray(photo(RNG, 16, 16)).save(folder / "photos/0.jpg")
        for number in range(1, rows):
            if number % 50_000:  # A file can have only so many names.
                (folder / f"photos/{number}.jpg").hardlink_to(folder / f"photos/{number - number % 50_000}.jpg")
            else:
                shutil.copy(folder / "photos/0.jpg", folder / f"photos/{number}.jpg")
        spare = [f"note{number}" for number in range(columns - 2)]
        lines = (",".join([f"photos/{number}.jpg", f"c{number % 1000}", *spare]) for number in range(rows))
        (folder / "list.csv").write_text("\n".join([",".join(["path", "label", *spare]), *lines]))
        return "few_shot data.path=list.csv data.episode=null data.size=16 data.limit=2000"

    return write


def arrays(rows, width, classes):
    def write(folder):
        values = np.broadcast_to(RNG.standard_normal(width, np.float32), (rows, width))
        np.savez(folder / "a.npz", embeddings=values, labels=np.arange(rows) % classes)
        return "embeddings data.path=a.npz data.episode=null"

    return write


def sparse_text(folder):
    with open(folder / "people.json", "wb") as file:
        file.truncate(2**30 + 1)
    return "pose data.path=people.json"


PLAIN, UNCACHED = "data.episode=null", "data.cache.enabled=false"
CASES = {
    "JPEGs of 150 MP": pictures("few_shot", ".jpg", 10_000, 15_000, more=PLAIN),
    "PNGs of 150 MP": pictures("few_shot", ".png", 10_000, 15_000, more=PLAIN),
    "PNGs of 150 MP, sr": pictures("sr", ".png", 10_000, 15_000),
    "JPEGs of 150 MP, sr, no cache": pictures("sr", ".jpg", 10_000, 15_000, more=f"{UNCACHED} data.batch_size=2"),
    "JPEGs of 150 MP, pose": people(16, 12_240),
    "JPEGs of 151 MP": pictures("few_shot", ".jpg", 10_100, 15_000, more=PLAIN),
    "800 photos of DIV2K's size, no cache": pictures("sr", ".jpg", 1356, 2040, 800, UNCACHED),
    "Records of 512 MiB": records(2**29),
    "Records of 512 MiB, gzip": records(2**29, "GZIP"),
    "Records of 513 MiB": records(2**29 + 2**20),
    "Videos of 8192x8192": videos(4, 8192, 8192),
    "Videos of 8192x8208": videos(1, 8192, 8208),
    "Videos of an hour": videos(108_000, 256, 340),
    "Videos of 1,000,000 frames": videos(1_000_000, 16, 16, more="data.size=16 data.short_side=16"),
    "Videos of 1,000,001 frames": videos(1_000_001, 16, 16),
    "A pixel aspect of 16": videos(30, 256, 340, aspect=16),
    "A pixel aspect of 17": videos(30, 256, 340, aspect=17),
    "Annotations of 1 GiB": people(1_190_000, 80),
    "Annotations of over 1 GiB": sparse_text,
    "A list of 1,300,000 rows": lists(1_300_000, 2),
    "A list of 256 columns": lists(10_000, 256),
    "A list of 257 columns": lists(10_000, 257),
    "An npz of 8 GiB": arrays(1_040_000, 2048, 1000),
    "An npz of over 8 GiB": arrays(1_050_000, 2048, 1000),
    "1,000,000 classes": arrays(1_000_000, 4, 1_000_000),
    "1,000,001 classes": arrays(1_000_001, 4, 1_000_001),
}


def watched(folder, settings):
    child = psutil.Popen([sys.executable, "-c", _SCRIPT, *settings], cwd=folder, stderr=subprocess.PIPE, text=True)
    start, peak = time.perf_counter(), 0
    while child.poll() is None:
        info = child.memory_info()
        peak = max(peak, (info.rss - info.shared) / 1e6)
        if peak > MOST_MB or time.perf_counter() - start > MOST_SECONDS:
            child.kill()
        time.sleep(0.02)
    last = child.stderr.read().strip().rpartition("\n")[2].replace(f"{folder}/", "")
    outcome = {0: "read", -9: "KILLED"}.get(child.returncode, last[:110])
    return {"seconds": f"{time.perf_counter() - start:.1f}", "memory, MB": round(peak), "outcome": outcome}


def main():
    rows = []
    for title in (title for title in CASES if not sys.argv[1:] or any(word in title for word in sys.argv[1:])):
        with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
            rows.append({"input": title, **watched(folder, CASES[title](Path(folder)).split())})
        print(rows[-1], file=sys.stderr, flush=True)
    table("At and past the limits", rows)


if __name__ == "__main__":
    main()
