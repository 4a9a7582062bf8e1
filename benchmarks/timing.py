"""Interleaved, repeated timing, and tables of the results."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from datamods.commands.bench import batches_a_second

SCRATCH = Path(os.environ.get("DATAMODS_BENCH", Path(tempfile.gettempdir(), "datamods-bench")))


def racing_flags(description, repeats=5, seconds=1.0):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--seconds", type=float, default=seconds)
    parser.add_argument("--released", type=lambda folder: Path(folder).resolve(), help="a checkout to compare with")
    return parser


def race(contenders, repeats, seconds):
    """Returns each contender's rates. `contenders` maps a name to (endless iterator or `Released`, batch size)."""
    rates = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, (batches, size) in contenders.items():
            rates[name].append(size * (batches(seconds) if callable(batches) else batches_a_second(batches, seconds)))
            _settle()
    return rates


def _settle():
    """Waits until the last contender has filled its buffers, so that it takes no time from the next."""
    while True:
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() - before < 0.02:
            return


def apart(function, *arguments):
    """Calls a function in a new process. After other workloads in one, some peers ran at under half their rate."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_for(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def drain(batches):
    for _ in batches:
        pass


def figure(values):
    """The median to three digits, and half the range as a share of it."""
    middle = statistics.median(values)
    return f"{float(f'{middle:.3g}'):,.10g} ±{(max(values) - min(values)) / 2 / middle:.0%}"


def fastest(rates, names):
    return max((rates[name] for name in names if name in rates), key=statistics.median)


def ratio(ours, theirs):
    return f"{statistics.median(ours) / statistics.median(theirs):.2f}"


def table(title, rows):
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([str(row.get(name, "")) for name in columns] for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
