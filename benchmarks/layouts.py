"""Each input layout at 100,000 files: `python -m benchmarks.layouts [LAYOUT ...]`.

The pictures are tiny, so that what is timed is the cost of a file. Every measurement has a process of its own. The
peer is what a `DataLoader` does at each epoch: two processes open every file with Pillow, or PyAV, and resize it.
"""

import functools
import io
import json
import multiprocessing
import os
import shutil
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

import datamods
from benchmarks.timing import SCRATCH, apart, seconds_for, table
from datamods.pipeline.threads import cores

FILES, CLASSES, SIDE = 100_000, 100, 32
PICTURES, POSE, CLIPS = "data.size=32", "data.size=32 data.skeleton=coco", "data.size=32 data.frames=4"


@functools.cache
def _jpeg(side=SIDE):
    buffer = io.BytesIO()
    Image.effect_noise((side, side), 30).convert("RGB").save(buffer, "JPEG")
    return buffer.getvalue()


@functools.cache
def _video():
    with av.open(buffer := io.BytesIO(), "w", "mp4") as file:
        stream = file.add_stream("mpeg4", 10, width=SIDE, height=SIDE)
        for shade in range(4):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((SIDE, SIDE, 3), 60 * shade, np.uint8))))
        file.mux(stream.encode())
    return buffer.getvalue()


def _distinct(content, number):
    """Files must not be copies of each other. The ending is an empty box of MP4, which JPEG ignores too."""
    return content + b"\0\0\0\x0cfree" + number.to_bytes(4, "little")


def _write(root, names, content):
    for folder in {os.path.dirname(name) for name in names}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names):
        (root / name).write_bytes(_distinct(content, number))


def _in_classes(suffix="jpg", count=FILES):
    return [f"c{number % CLASSES}/{number}.{suffix}" for number in range(count)]


def _joints(number):
    return np.random.default_rng(number).uniform(4, SIDE - 4, (17, 2))


def split_folders(root):
    _write(root, [f"{'val' if at % 11 == 0 else 'train'}/{name}" for at, name in enumerate(_in_classes())], _jpeg())
    return "images", root, PICTURES


def image_list(root):
    _write(root, names := [f"images/{number}.jpg" for number in range(FILES)], _jpeg())
    (root / "labels.csv").write_text("path,label\n" + "".join(f"{n},c{at % CLASSES}\n" for at, n in enumerate(names)))
    return "images", root / "labels.csv", PICTURES


def zip_file(root):
    with zipfile.ZipFile(root / "set.zip", "w") as archive:
        for number, name in enumerate(_in_classes()):
            archive.writestr(name, _distinct(_jpeg(), number))
    return "images", root / "set.zip", PICTURES


def tar_file(root):
    with tarfile.open(root / "set.tar", "w") as archive:
        for number, name in enumerate(_in_classes()):
            member, content = tarfile.TarInfo(name), _distinct(_jpeg(), number)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return "images", root / "set.tar", PICTURES


def sr_pairs(root):
    _write(root, [f"HR/{number}.jpg" for number in range(FILES // 2)], _jpeg())
    _write(root, [f"LR/{number}x4.jpg" for number in range(FILES // 2)], _jpeg(SIDE // 4))
    return "sr", root / "HR", f"data.low_path={root / 'LR'} data.crop=32"


def coco(root):
    _write(root, names := [f"{number}.jpg" for number in range(FILES)], _jpeg())
    images = [{"id": at, "file_name": name} for at, name in enumerate(names)]
    people = [
        {"image_id": at, "bbox": [2, 2, 28, 28], "keypoints": np.c_[_joints(at).round(), [2] * 17].ravel().tolist()}
        for at in range(FILES)
    ]
    (root / "people.json").write_text(json.dumps({"images": images, "annotations": people}))
    return "pose", root / "people.json", POSE


def yolo_pose(root):
    _write(root, [f"images/train/{number}.jpg" for number in range(FILES // 2)], _jpeg())
    (root / "labels/train").mkdir(parents=True)
    for number in range(FILES // 2):
        points = " ".join(f"{x:.3f} {y:.3f} 2" for x, y in _joints(number) / SIDE)
        (root / f"labels/train/{number}.txt").write_text(f"0 0.5 0.5 0.9 0.9 {points}\n")
    (root / "data.yaml").write_text("train: images/train\nkpt_shape: [17, 3]\nnames: [person]\n")
    return "pose", root / "data.yaml", POSE


def deeplabcut(root):
    head = ["scorer" + ",model" * 34, "bodyparts" + "".join(f",j{j},j{j}" for j in range(17)), "coords" + ",x,y" * 17]
    for video in range(CLASSES):
        names = [f"labeled-data/v{video}/img{at}.jpg" for at in range(video, FILES, CLASSES)]
        _write(root, names, _distinct(_jpeg(), video))
        rows = [",".join([name, *map("{:.1f}".format, _joints(at).ravel())]) for at, name in enumerate(names)]
        (root / f"labeled-data/v{video}/CollectedData_model.csv").write_text("\n".join(head + rows) + "\n")
    return "pose", root, "data.size=32"


def frame_folders(root):
    _write(root, [f"c{at // 10 % CLASSES}/v{at // 10}/{at % 10:03}.jpg" for at in range(FILES)], _jpeg())
    return "clips", root, CLIPS


def video_list(root):
    _write(root, names := [f"videos/{number}.mp4" for number in range(FILES)], _video())
    (root / "train.txt").write_text("".join(f"{name} {at % CLASSES}\n" for at, name in enumerate(names)))
    return "clips", root / "train.txt", CLIPS


LAYOUTS = [
    split_folders,
    image_list,
    zip_file,
    tar_file,
    sr_pairs,
    coco,
    yolo_pose,
    deeplabcut,
    frame_folders,
    video_list,
]


def _ours(name, *settings):
    start, module = time.perf_counter(), datamods.load(name, *settings)
    batches = module.train_batches()
    next(batches)
    first = time.perf_counter() - start
    for _ in range(module.steps_per_epoch):
        next(batches)
    return first, time.perf_counter() - start


def _opened(file):
    if file.suffix == ".mp4":
        with av.open(file) as video:
            return len([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    with Image.open(file) as image:
        return np.float32(image.convert("RGB").resize((SIDE, SIDE))).size


def _peer(root):
    for archive in list(root.glob("set.*")):
        shutil.unpack_archive(archive, root / "unpacked")
    with multiprocessing.Pool(cores()) as pool:
        pool.map(_opened, [file for file in root.rglob("*") if file.suffix in (".jpg", ".mp4")], 256)


def main():
    rows = []
    for layout in (one for one in LAYOUTS if one.__name__ in sys.argv[1:] or not sys.argv[1:]):
        with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
            (root := Path(scratch, "data")).mkdir()
            name, path, more = layout(root)
            settings = [f"data.path={path}", f"data.cache.dir={scratch}/cache", *more.split()]
            (_, cold), (start, warm) = apart(_ours, name, *settings), apart(_ours, name, *settings)
            times = {"peer": seconds_for(functools.partial(_peer, root)), "cold": cold, "warm": warm, "start": start}
        rows.append({"layout": layout.__name__} | {key: f"{value:.1f}" for key, value in times.items()})
        print(rows[-1], file=sys.stderr, flush=True)
    table("Seconds to the end of the first epoch, and warm to the first batch", rows)


if __name__ == "__main__":
    main()
