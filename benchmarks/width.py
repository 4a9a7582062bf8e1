"""Other shapes, one core against two, and the commands: `python -m benchmarks.width [PART ...]`."""

import os
import re
import subprocess
import sys
import tempfile
import time

from benchmarks import tuned
from benchmarks.timing import figure, race, ratio, table
from benchmarks.workloads import SCRATCH, WORKLOADS
from datamods.augment import picture_ops
from datamods.commands.bench import batches_a_second

# Our overrides, and the same change to the tf.data pipeline.
_ODD = {
    "sr": (["data.crop=100"], {"size": 100}),
    "clips": (["data.size=[97,123]", "data.short_side=128", "data.mean=[0.4,0.4,0.4]"], {"size": (97, 123)}),
    "pose": (["data.size=201", "data.heatmap_size=201"], {"size": 201}),
}


def _versus(case, work, ours, theirs):
    contenders = {"datamods": ours, "tf.data": theirs}
    rates = race({name: (iter(data), work.batch_size) for name, data in contenders.items() if data is not None}, 2, 0.4)
    row = {"workload": work.name, "case": case, **{name: figure(values) for name, values in rates.items()}}
    return row | ({"ratio": ratio(*rates.values())} if len(rates) == 2 else {})


def shapes():
    """Large examples stop at batch 128: 512 take 1 to 2.4 GB, and each pipeline holds several batches."""
    rows = []
    for name, work in WORKLOADS.items():
        peer = getattr(tuned, name)
        for other in (work.replace(batch_size=size) for size in (1, 128 if name in ("sr", "clips", "pose") else 512)):
            rows.append(_versus(f"batch {other.batch_size}", other, other.load().train_dataset(), peer(other)))
        if name in _ODD:
            rows.append(
                _versus("odd size", work, work.load(*_ODD[name][0]).train_dataset(), peer(work, **_ODD[name][1]))
            )
        if name == "sr":
            single = work.replace(batch_size=1)
            rows.append(
                _versus("evaluation", single, work.load().eval_dataset("train").repeat(), tuned.whole_images(work))
            )
        else:
            rows.append(
                _versus("evaluation", work, work.load().eval_dataset("train").repeat(), peer(work, random=False))
            )
        if name != "embeddings":
            rows.append(
                _versus(
                    "every op on",
                    work,
                    work.load(*(f"data.augment.{op}.p=1" for op in picture_ops())).train_dataset(),
                    None,
                )
            )
    table("Other shapes, examples a second", rows)


def _run_for(name, seconds):
    work = WORKLOADS[name]
    batches = iter(work.load().train_dataset())
    next(batches)
    print("ready", flush=True)
    print(work.batch_size * batches_a_second(batches, seconds), flush=True)


def _child(name, seconds, cores):
    command = [sys.executable, "-c", f"from benchmarks.width import _run_for; _run_for({name!r}, {seconds})"]
    child = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    child.stdout.readline()
    return child


def cores():
    """The share of time that Python's lock is held comes from py-spy, sampling 100 times a second."""
    rows, available = [], sorted(os.sched_getaffinity(0))
    for name in WORKLOADS:
        one, two = (float(_child(name, 2, available[:count]).communicate()[0]) for count in (1, 2))
        with _child(name, 4, available[:2]) as child, tempfile.NamedTemporaryFile("r") as samples:
            spy = [
                "py-spy",
                "record",
                "--gil",
                "--nonblocking",
                "-d",
                "3",
                "-f",
                "raw",
                "-o",
                samples.name,
                "-p",
                str(child.pid),
            ]
            report = subprocess.run(spy, capture_output=True, text=True, check=True).stdout
        held = sum(map(int, re.search(r"Samples: (\d+) Errors: (\d+)", report).groups())) / 300
        rows.append(
            {
                "workload": name,
                "1 core": f"{one:,.0f}",
                "2 cores": f"{two:,.0f}",
                "gain": f"{two / one:.2f}",
                "lock held": f"{held:.0%}",
            }
        )
    table("Cores, examples a second", rows)


def commands():
    rows = []
    for name, work in WORKLOADS.items():
        work.load()
        rows.append({"workload": name, "examples": f"{work.count:,}"})
        for command in ("check", "stats", "preview", "convert"):
            with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
                out = ["--out", "out"] * (command == "convert")
                line = [sys.executable, "-m", "datamods", command, f"data={name}", *work.settings(), *out]
                start, done = time.perf_counter(), subprocess.run(line, cwd=folder, capture_output=True, text=True)
                rows[-1][command] = "refused" if done.returncode else f"{time.perf_counter() - start:.1f}"
    table("Commands on a warm cache, seconds with start-up", rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("shapes", "cores", "commands"):
        globals()[part]()
