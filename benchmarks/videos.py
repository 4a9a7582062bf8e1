"""Clips at 224 from H.264 files, beside three decoders: `python -m benchmarks.videos FOOTAGE`.

`FOOTAGE` is a folder of any real videos, which are encoded again as Kinetics' are. Every contender takes 16 frames
from a random place, resizes the short side to 256, crops 224 at random and gives float32. Each peer runs in one
process for each core, and writes straight into shared batches.
"""

import functools
import itertools
import shutil
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

import datamods
from benchmarks.opencv import shared_batches
from benchmarks.timing import apart, fastest, figure, race, racing_flags, ratio, table
from benchmarks.workloads import SCRATCH, photo
from datamods.formats import kinds
from datamods.formats.files import atomic_write
from datamods.formats.images import covering
from datamods.formats.video import Scaling, Video
from datamods.pipeline.cache.folder import folder_size

FRAMES, CROP, SHORT_SIDE, BATCH = 16, 224, 256, 2
LENGTH, COPIES = 300, 6
KINDS = {"340x256": ((256, 340), {"crf": "23"}), "720p": ((720, 1280), {"b": "2500k"})}


def write_h264(path, frames, size, options):
    """x264's defaults but for cuts: B-frames, and a key frame every 250 frames."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"x264-params": "scenecut=0", **options})
        stream.cctx.height, stream.cctx.width = size
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(frame, size[::-1]), "rgb24")))
        container.mux(stream.encode())


def write_wide_videos(path, count, rng):
    for number in range(count):
        (path / str(number % 2)).mkdir(parents=True, exist_ok=True)
        wide = photo(rng, 440, 256)
        write_h264(path / f"{number % 2}/{number}.mp4", (wide[:, x : x + 340] for x in range(100)), (256, 340), {})


def encoded(footage, kind):
    """Returns class folders of ten-second videos. Shorter footage plays forwards and backwards."""
    if not (folder := SCRATCH / f"videos-{kind}").exists():
        with atomic_write(folder) as partial:
            videos = (
                Video(str(f), Scaling(lambda shape: shape[:2]))
                for f in sorted(footage.rglob("*"))
                if kinds.is_video(f.name)
            )
            for label, video in enumerate(video for video in videos if len(video) >= LENGTH // 5):
                (home := partial / str(label)).mkdir(parents=True)
                frames = list(video[:LENGTH])
                write_h264(
                    home / "0.mp4", itertools.islice(itertools.cycle(frames + frames[::-1]), LENGTH), *KINDS[kind]
                )
                for number in range(1, COPIES):
                    shutil.copy(home / "0.mp4", home / f"{number}.mp4")
    return folder


def with_pyav(path, numbers, size, skipping=False):
    """With `skipping`, it leaves out the frames on the way that no other depends on, as we do."""
    with av.open(path, container_options={"probesize": "32", "analyzeduration": "1"}) as container:
        stream, reformatter = container.streams.video[0], VideoReformatter()
        stream.cctx.thread_count = 1
        stamps = {round(number / 30 / float(stream.time_base)) for number in numbers}
        container.seek(min(stamps), stream=stream)
        for packet in container.demux(stream):
            if skipping:
                stream.cctx.skip_frame = "DEFAULT" if packet.pts in stamps else "NONREF"
            for frame in (frame for frame in packet.decode() if frame.pts in stamps):
                yield reformatter.reformat(frame, size[1], size[0], "rgb24", threads=1).to_ndarray()
                if frame.pts == max(stamps):
                    return


def with_decord(path, numbers, size):
    import decord

    return decord.VideoReader(path, width=size[1], height=size[0], num_threads=1).get_batch(numbers).asnumpy()


def with_torchcodec(path, numbers, size):
    import torch
    from torchcodec import decoders, transforms

    torch.set_num_threads(1)
    options = {"seek_mode": "approximate", "num_ffmpeg_threads": 1, "dimension_order": "NHWC"}
    resizes = [transforms.Resize(size)] if size != KINDS["340x256"][0] else []
    return decoders.VideoDecoder(path, transforms=resizes, **options).get_frames_at(numbers).data.numpy()


PEERS = {"decord": with_decord, "TorchCodec": with_torchcodec, "PyAV": with_pyav}
SKIPPING = "PyAV, skipping"


def _work(decode, files, size, stride, slots, free, full, seed):
    cv2.setNumThreads(1)
    rng = np.random.default_rng(seed)
    ours = Video(files[0], Scaling(lambda _: size))[np.arange(100, 100 + FRAMES)]
    if np.abs(np.int16(list(decode(files[0], list(range(100, 100 + FRAMES)), size))) - ours).mean() > 2:
        raise AssertionError(f"{decode} gives other frames than ours")
    for (clips,) in itertools.cycle(slots):
        free.acquire()
        for clip in clips:
            numbers = rng.integers(LENGTH - stride * (FRAMES - 1)) + stride * np.arange(FRAMES)
            y, x = rng.integers(np.array(size) - CROP + 1)
            for out, frame in zip(clip, decode(str(rng.choice(files)), numbers.tolist(), size), strict=True):
                window = frame[y : y + CROP, x : x + CROP]
                cv2.addWeighted(window, 1 / 255, window, 0, 0, dst=out, dtype=cv2.CV_32F)
        full.release()


def measure(folder, size, stride, caches, flags):
    files, like = sorted(map(str, folder.rglob("*.mp4"))), np.empty((BATCH, FRAMES, CROP, CROP, 3), np.float32)
    contenders = {
        name: shared_batches({"clip": like}, functools.partial(_work, decode, files, size, stride))
        for name, decode in (PEERS | {SKIPPING: functools.partial(with_pyav, skipping=True)}).items()
    }
    for batches in contenders.values():
        next(batches)
    common = {"size": CROP, "short_side": SHORT_SIDE, "val_fraction": 0, "mean": None, "augment": {}}
    clips = functools.partial(datamods.Clips, path=str(folder), batch_size=BATCH, stride=stride, **common)
    contenders["no cache"] = iter(clips(cache={"enabled": False}).train_dataset())
    contenders["jpeg"] = iter(clips(store="jpeg", cache={"dir": caches}).train_dataset())
    rates = race({name: (batches, BATCH) for name, batches in contenders.items()}, flags.repeats, flags.seconds)
    ratios = {f"{name} / fastest": ratio(rates[name], fastest(rates, PEERS)) for name in ("no cache", "jpeg")}
    ratios[f"no cache / {SKIPPING}"] = ratio(rates["no cache"], rates[SKIPPING])
    share = f"{len(files) * LENGTH * size[0] * size[1] * 3 / folder_size(caches):.1f}"
    return {name: figure(values) for name, values in rates.items()} | ratios | {"raw size / jpeg": share}


def main():
    parser = racing_flags(__doc__, repeats=3, seconds=4)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--kinds", nargs="*", default=list(KINDS))
    flags, rows = parser.parse_args(), []
    for kind in flags.kinds:
        folder, size = encoded(flags.footage, kind), covering(KINDS[kind][0], (SHORT_SIDE, SHORT_SIDE))
        with tempfile.TemporaryDirectory(dir=SCRATCH) as caches:
            rows += [
                {"files": kind, "stride": n, **apart(measure, folder, size, n, Path(caches), flags)} for n in (1, 4)
            ]
    table("Clips a second", rows)


if __name__ == "__main__":
    main()
