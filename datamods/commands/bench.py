"""`datamods bench`."""

import argparse
import collections
import itertools
import logging
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from datamods.commands.config import build
from datamods.formats.lazy import LazyClip
from datamods.pipeline.module import DataModule
from datamods.pipeline.threads import cores, in_order

log = logging.getLogger(__name__)


def batches_a_second(batches: Iterable[Any], seconds: float) -> float:
    """Times an endless iterable in its steady state, after compilation and once its buffers have drained."""
    stream = iter(batches)
    next(stream)
    for duration in (seconds / 4, seconds):
        count, start = 0, time.perf_counter()
        while not count or time.perf_counter() - start < duration:
            next(stream)
            count += 1
    return count / (time.perf_counter() - start)


def _decoded_a_second(module: DataModule, seconds: float) -> float:
    """Times the work that fills the cache, without touching the cache."""
    table, count, start = module.data.table(), 0, time.perf_counter()
    source: Any = table.source
    if source.streamed:
        items = (item for origin in range(len(source.records)) for item, _ in source.items(origin))
    else:
        items = iter(table.index.tolist())

    def decoded(block: list[Any]) -> int:
        for example in (source.decode_items if source.streamed else source.decode_block)(block):
            for value in example.values() if isinstance(example, dict) else ():
                collections.deque(value if isinstance(value, LazyClip) else (), 0)
        return len(block)

    for size in in_order(decoded, iter(lambda: list(itertools.islice(items, source.block)), []), cores()):
        count += size
        if time.perf_counter() - start > seconds:
            break
    return count / (time.perf_counter() - start)


def run(flags: argparse.Namespace) -> None:
    start = time.perf_counter()
    module = build(flags.config["data"], "data").prepare()
    log.info("Opened in %.1f s.", time.perf_counter() - start)
    log.info("%-36s%12s examples/s", "cold: decoding the files", f"{_decoded_a_second(module, flags.seconds):,.0f}")
    unit = "episodes" if module.episodic else "examples"
    size = module.global_batch
    many = size * (max(256 // size, 1) if not any(table.decodes for table in module.data.tables) else 1)
    plans = (
        module.batcher.plan("train", module.batcher.sampler.training(start + np.arange(many)), True)
        for start in itertools.count(0, many)
    )
    render = next(plans).render
    stages = {
        "reading and drawing": batches_a_second(plans, flags.seconds) * many,
        "making the pixels": batches_a_second(itertools.starmap(render, itertools.repeat((0, size))), flags.seconds)
        * size,
    }
    rates = {f"{name}, one core": rate for name, rate in stages.items()}
    for name, rate in (
        rates | {"the whole pipeline": batches_a_second(module.train_dataset(), flags.seconds) * size}
    ).items():
        log.info("%-36s%12s %s/s", f"warm: {name}", f"{rate:,.0f}", unit)
    log.info("The limit is %s.", min(stages, key=stages.__getitem__))
