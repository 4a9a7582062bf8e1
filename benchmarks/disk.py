"""A cache four times the free memory, beside plain random reads of its files: `python -m benchmarks.disk`.

The rest of the machine's memory is taken up meanwhile, so swap must be off.
"""

import mmap
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import datamods
from benchmarks.timing import SCRATCH, apart, figure, ratio, table
from datamods.commands.bench import batches_a_second

FREE, SIDE, SECONDS = 2 * 10**9, 224, 8
SIZE = SIDE * SIDE * 3
COUNT = 4 * FREE // SIZE
NOISE = np.random.default_rng(0).integers(0, 256, SIZE + COUNT, np.uint8)


def opened(cache):
    pictures = np.lib.stride_tricks.sliding_window_view(NOISE, SIZE)[:COUNT].reshape(COUNT, SIDE, SIDE, 3, copy=False)
    items = datamods.FromIndexable(pictures, np.arange(COUNT) % 10, version="1", thread_safe=True)
    return datamods.FewShot(path=items, size=SIDE, episode=None, val_fraction=0, cache={"dir": cache}).prepare()


def plain_reads(files, threads=32):
    """Examples a second that the disk gives, past the page cache."""

    def read(seed):
        rng, buffer = np.random.default_rng(seed), mmap.mmap(-1, -(-SIZE // mmap.PAGESIZE) * mmap.PAGESIZE)
        file, count = os.open(files[seed % len(files)], os.O_RDONLY | os.O_DIRECT), 0
        pages, end = (os.fstat(file).st_size - len(buffer)) // mmap.PAGESIZE, time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            count += bool(os.preadv(file, [buffer], int(rng.integers(pages)) * mmap.PAGESIZE))
        os.close(file)
        return count / SECONDS

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(read, range(threads)))


def ours(cache):
    module = opened(cache)
    return module.global_batch * batches_a_second(module.train_batches(), SECONDS)


def main():
    with tempfile.TemporaryDirectory(dir=SCRATCH) as cache:
        apart(ours, cache)
        files, rates = list(Path(cache).rglob("field-0.bin")), {"random reads": [], "datamods": []}
        ballast = np.ones(psutil.virtual_memory().available - FREE, np.uint8)
        for _ in range(3):
            rates["random reads"].append(plain_reads(files))
            rates["datamods"].append(apart(ours, cache))
        del ballast
    row = {name: figure(values) for name, values in rates.items()}
    table(f"Examples of {SIZE:,} bytes a second", [row | {"ratio": ratio(rates["datamods"], rates["random reads"])}])


if __name__ == "__main__":
    main()
