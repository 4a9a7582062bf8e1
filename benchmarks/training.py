"""The trainer's own costs: `python -m benchmarks.training`. Every run is the default one, on demo data."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import tensorflow as tf

from benchmarks.timing import figure, ratio, seconds_for, table
from benchmarks.workloads import SCRATCH, WORKLOADS
from datamods.commands.building import build_model, build_stepper, build_task
from datamods.commands.config import build, compose
from datamods.training.loop import Loop
from datamods.training.summaries import Summaries

TRAIN = [sys.executable, str(Path(__file__).parents[1] / "train.py")]
CACHE = f"data.cache.dir={SCRATCH / 'cache'}"


def overhead(name, repeats=3):
    """Our loop, with its logging, against a bare `tf.function` step on the same model and dataset."""
    steps = 1000 if name == "embeddings" else 150
    config = compose(
        [f"data={name}", CACHE, "trainer.pictures=0", "trainer.eval_every=99999", "trainer.checkpoint_every=99999"]
    )
    task = build_task(config, build(config["data"], "data").prepare())
    model, optimizer = build_model(config, task.spec), build(config["optimizer"], "optimizer")
    optimizer.build(model.trainable_variables)
    batches = iter(task.module.train_dataset())

    @tf.function
    def bare(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(task.loss(batch, task.predict(model, batch, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    times, waits = {"bare": [], "ours": []}, []
    for _ in range(repeats):
        bare(next(batches))
        times["bare"].append(1000 * seconds_for(lambda: [bare(next(batches)) for _ in range(steps)]) / steps)
        with tempfile.TemporaryDirectory() as folder:
            options = build(config["trainer"] | {"steps": steps + 1}, "trainer")
            stepper = build_stepper(config, tf.distribute.OneDeviceStrategy("CPU"), task, options)
            loop = Loop(stepper, Path(folder), Summaries(Path(folder, "tensorboard")), chief=True, alone=True)
            loop.run()
        times["ours"].append(1000 * loop.seconds["training"] / steps)
        waits.append(loop.seconds["waiting"] / loop.seconds["training"])
    shown = {f"{kind} step, ms": figure(values) for kind, values in times.items()}
    return shown | {
        "ours / bare": ratio(times["ours"], times["bare"]),
        "waiting": f"{sorted(waits)[len(waits) // 2]:.1%}",
    }


def first_step(name):
    """Seconds from starting `train.py` until its log shows step 1."""
    with tempfile.TemporaryDirectory() as folder:
        log, start = Path(folder, "train.log"), time.perf_counter()
        with subprocess.Popen(
            [*TRAIN, f"data={name}", CACHE, f"hydra.run.dir={folder}"], stdout=subprocess.DEVNULL
        ) as run:
            while run.poll() is None and not (log.exists() and "step 1 " in log.read_text()):
                time.sleep(0.02)
            run.kill()
            return time.perf_counter() - start


def watched(*arguments):
    """Runs `train.py`, and returns samples over time of the memory that it and its children own, in MB."""
    samples = []
    with subprocess.Popen([*TRAIN, CACHE, *arguments], stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            try:
                family = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
                samples.append(sum(one.memory_info().rss - one.memory_info().shared for one in family) / 1e6)
            except psutil.Error:
                continue
            time.sleep(0.1)
    if run.returncode:
        raise RuntimeError(f"train.py {arguments} failed")
    return samples


def _quarters(samples):
    return {
        f"quarter {at + 1}": round(max(samples[len(samples) * at // 4 : len(samples) * (at + 1) // 4]))
        for at in range(4)
    }


def memory():
    with tempfile.TemporaryDirectory() as folder:
        tiny = [
            "data=pose",
            "data.size=32",
            "data.batch_size=2",
            "model.width=4",
            "model.stages=1",
            "trainer.eval_every=1000",
        ]
        long = watched(*tiny, "trainer.steps=20000", f"hydra.run.dir={folder}/long")
        quick = ["data=embeddings", "trainer.steps=20", "data.episode.count=10"]
        sweep = watched("-m", *quick, "seed=range(20)", f"hydra.sweep.dir={folder}/sweep")
        watched(*quick, "seed=19", f"hydra.run.dir={folder}/alone")
        last, alone = (
            json.loads(Path(folder, job, "result.json").read_text())["metrics"] for job in ("sweep/19", "alone")
        )
    table(
        "Peak memory of its own, MB",
        [{"run": "20,000 steps", **_quarters(long)}, {"run": "20 jobs", **_quarters(sweep)}],
    )
    print(f"\nThe sweep's last job equals the same job alone: {last == alone}")


def main():
    parts = sys.argv[1:] or ["loop", "start", "memory"]
    if "loop" in parts:
        table("The loop", [{"data": name, **overhead(name)} for name in WORKLOADS])
    if "start" in parts:
        importing = min(
            seconds_for(
                lambda: subprocess.run(
                    [sys.executable, "-c", "import os, tensorflow; os._exit(0)"], capture_output=True
                )
            )
            for _ in range(3)
        )
        rows = [{"data": name, "seconds": f"{min(first_step(name) for _ in range(2)):.1f}"} for name in WORKLOADS]
        table(f"To the first step; importing TensorFlow takes {importing:.1f} s", rows)
    if "memory" in parts:
        memory()


if __name__ == "__main__":
    main()
