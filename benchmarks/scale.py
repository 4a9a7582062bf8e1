"""Each workload at its usual size and at ten times that, and harder cases: `python -m benchmarks.scale [PART ...]`.

Every measurement has a process of its own. The large files are removed afterwards; the largest take 17 GB.
"""

import json
import os
import resource
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

import datamods
from benchmarks.timing import apart, table
from benchmarks.workloads import SCRATCH, WORKLOADS, encoded, photo
from datamods.commands.bench import batches_a_second
from datamods.labelled.meta_dataset import image_record, write_dataset
from datamods.pipeline.cache.folder import folder_size


def own_memory():
    """MB that the process owns, which leaves out the page cache behind its maps."""
    info = psutil.Process().memory_info()
    return (info.rss - info.shared) / 1e6


def _measure(name, settings, passes):
    peak = [0.0]

    def watch():
        while True:
            peak[0] = max(peak[0], own_memory())
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    module = datamods.load(name, *settings)
    opened = time.perf_counter() - start
    batches = iter(module.train_dataset())
    next(batches)
    first = time.perf_counter() - start
    for _ in range(passes * module.steps_per_epoch):
        next(batches)
    rate = module.global_batch * batches_a_second(batches, 2)
    return {
        "open, s": f"{opened:.1f}",
        "first batch, s": f"{first:.1f}",
        "rate": f"{rate:,.0f}",
        "memory, MB": round(peak[0]),
    }


def _drop_pages(folder):
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        with open(file, "rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _from_disk(name, settings):
    """The rate over the first tenth of an epoch, when nearly every example has to come from the disk."""
    module = datamods.load(name, *settings)
    batches, steps = iter(module.train_dataset()), max(module.steps_per_epoch // 10, 30)
    start = time.perf_counter()
    for _ in range(steps):
        next(batches)
    return f"{steps * module.global_batch / (time.perf_counter() - start):,.0f}"


def sizes(names):
    rows = []
    for name in names:
        for work in (WORKLOADS[name], WORKLOADS[name].replace(count=10 * WORKLOADS[name].count)):
            with tempfile.TemporaryDirectory(dir=SCRATCH) as cache:
                row = apart(_measure, name, work.settings(cache), 1)
                row = {
                    "workload": name,
                    "examples": f"{work.count:,}",
                    "cache, MB": round(folder_size(Path(cache)) / 1e6),
                    **row,
                }
                if work is not WORKLOADS[name]:
                    _drop_pages(cache)
                    row["rate, pages dropped"] = apart(_from_disk, name, work.settings(cache))
                    (shutil.rmtree if work.path.is_dir() else os.unlink)(work.path)
            rows.append(row)
    table("Usual size and ten times that, from a cold cache", rows)


def _with_few_files(*arguments):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    return _measure(*arguments)


def distinct(jpeg, number):
    """Files must not be copies of each other. They keep their size, so all of them are hashed to find that out."""
    return jpeg + number.to_bytes(4, "little")


def many_files():
    rng, rows = np.random.default_rng(0), []
    images = [encoded(photo(rng, 40, 30), "JPEG") for _ in range(20)]
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        for label in range(5000):
            Path(scratch, "folders", str(label)).mkdir(parents=True)
            for number, image in enumerate(images):
                Path(scratch, "folders", str(label), f"{number}.jpg").write_bytes(distinct(image, label))
        names, splits = list(map(str, range(5000))), ["train"] * 4000 + ["val"] * 1000
        write_dataset(
            Path(scratch, "records"), "many", names, splits, lambda _, label: (image_record(x, label) for x in images)
        )
        for kind, title in (("folders", "100,000 image files"), ("records", "5,000 class files")):
            settings = [f"data.path={scratch}/{kind}", f"data.cache.dir={scratch}/cache"]
            rows += [
                {"data": title, "cache": state, **apart(_with_few_files, "few_shot", settings, 1)}
                for state in ("cold", "warm")
            ]
    table("Episodes with at most 256 open files", rows)


def annotations():
    """A file with the size and the counts of COCO's person_keypoints_train2017.json, on tiny photos."""
    rng = np.random.default_rng(0)
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(64_115)]
    people = [
        {
            "image_id": number % len(images),
            "bbox": [10, 10, 40, 40],
            "keypoints": (np.c_[rng.integers(10, 50, (17, 2)), [2] * 17] * (number % 7 < 4)).ravel().tolist(),
            "segmentation": [rng.uniform(0, 600, 80).round(2).tolist()],
        }
        for number in range(262_465)
    ]
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        Path(scratch, "people.json").write_text(json.dumps({"images": images, "annotations": people}))
        jpeg, title = encoded(photo(rng, 80, 60), "JPEG"), f"{Path(scratch, 'people.json').stat().st_size / 1e6:.0f} MB"
        for image in images:
            Path(scratch, image["file_name"]).write_bytes(distinct(jpeg, image["id"]))
        settings = [f"data.path={scratch}/people.json", f"data.cache.dir={scratch}/cache", "data.size=16"]
        rows = [{"file": title, "cache": state, **apart(_measure, "pose", settings, 1)} for state in ("cold", "warm")]
    table("Annotations of COCO's size", rows)


def main():
    parts = sys.argv[1:] or [*WORKLOADS, "files", "annotations"]
    if names := [name for name in parts if name in WORKLOADS]:
        sizes(names)
    if "files" in parts:
        many_files()
    if "annotations" in parts:
        annotations()


if __name__ == "__main__":
    main()
