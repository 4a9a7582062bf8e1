"""Real videos against PyAV in one process for each core: `python -m benchmarks.videos CLASS_FOLDERS`.

Both take a random run of 16 frames, resize the short side to 128 and crop 112 at random.
"""

import itertools
import sys

import av
import numpy as np
from av.video.reformatter import VideoReformatter

import datamods
from benchmarks.opencv import shared_batches
from benchmarks.timing import figure, race, ratio, table
from benchmarks.workloads import SCRATCH


def _clip(path, rng):
    with av.open(path) as container:
        stream, reformatter = container.streams.video[0], VideoReformatter()
        stream.codec_context.thread_count = 1
        start = int(rng.integers(max(stream.frames - 17, 1)) / stream.average_rate / stream.time_base)
        container.seek(start, stream=stream)
        factor = 128 / min(stream.height, stream.width)
        height, width = round(stream.height * factor), round(stream.width * factor)
        y, x = rng.integers([height - 111, width - 111])
        wanted = itertools.islice((frame for frame in container.decode(stream) if frame.pts >= start), 16)
        frames = [
            reformatter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()[y : y + 112, x : x + 112]
            for frame in wanted
        ]
    return itertools.islice(itertools.cycle(frames), 16)


def _work(files, slots, free, full, seed):
    rng = np.random.default_rng(seed)
    for (clips,) in itertools.cycle(slots):
        free.acquire()
        for clip in clips:
            for out, frame in zip(clip, _clip(rng.choice(files), rng)):
                np.multiply(frame, np.float32(1 / 255), out=out)
        full.release()


def main():
    cached = datamods.Clips(path=sys.argv[1], val_fraction=0, mean=None, augment={}, cache={"dir": SCRATCH / "cache"})
    files = list(cached.split("train").table.source.files)
    contenders = {
        "PyAV": shared_batches(
            {"clip": np.empty((8, 16, 112, 112, 3), np.float32)}, lambda *shared: _work(files, *shared)
        ),
        "cache off": iter(cached.replace(cache={"enabled": False}).train_dataset()),
        "cached": iter(cached.train_dataset()),
    }
    rates = race({name: (batches, 8) for name, batches in contenders.items()}, 3, 4)
    table(
        f"{len(files)} videos, clips a second",
        [
            {"loader": name, "rate": figure(values), "over PyAV": ratio(values, rates["PyAV"])}
            for name, values in rates.items()
        ],
    )


if __name__ == "__main__":
    main()
