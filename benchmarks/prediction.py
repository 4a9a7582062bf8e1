"""`predict` beside the bare model: `python -m benchmarks.prediction [PART OF A CASE'S NAME]`.

The bare model runs as a traced function on one finished batch, which costs it no reading, decoding or writing.
"""

import functools
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import datamods
from benchmarks.timing import SCRATCH, apart, figure, ratio, seconds_for, table
from benchmarks.videos import write_wide_videos
from benchmarks.workloads import write_jpeg_folders
from datamods.commands.main import main as command
from datamods.pipeline.inputs import INPUTS

RESNET = "model.backbone=hf://timm/resnet18.a1_in1k"
CASES = {  # The inputs are JPEGs of about 500x375, or videos of 100 frames.
    "images, ResNet-18": (f"data=images {RESNET}", 320),
    "pose, ResNet-18": (f"data=pose data.size=[256,192] {RESNET}", 160),
    "clips, ResNet-18": (f"data=clips data.eval_clips=2 {RESNET}", 16),
    "sr, our network": ("data=sr", 24),
    "images, our network": ("data=images", 1_000),
    "images, our network, ten times the files": ("data=images", 10_000),
}


def trained(settings, folder):
    quick = "trainer.steps=0 trainer.pictures=0 data.limit=24"
    command(["train", *settings.split(), *quick.split(), f"hydra.run.dir={folder}"])


def measure(folder, inputs, repeats=3):
    run = datamods.load_run(folder)
    module, predictor = run.opened(inputs), run.predictor
    feed = predictor.batcher(module).evaluation(INPUTS)
    batch, count = tf.constant(next(iter(feed))[predictor.field]), len(module.split(INPUTS))
    model = tf.function(functools.partial(run.model, training=False))
    share = predictor.batcher(module).sampler.count(INPUTS) / len(batch) if predictor.stacks else feed.batches
    calls = min(feed.batches, 20)

    def ours():
        with tempfile.TemporaryDirectory() as out:
            opened = run.opened(inputs)
            predictor.write(opened, predictor.answers(opened), Path(out), draw=False)

    model(batch), next(run.answers(inputs))
    rates = {"bare model": [], "predict": []}
    for _ in range(repeats):
        rates["bare model"].append(count / share * calls / seconds_for(lambda: [model(batch) for _ in range(calls)]))
        rates["predict"].append(count / seconds_for(ours))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    shown = {name: figure(values) for name, values in rates.items()}
    return shown | {"predict / bare": ratio(rates["predict"], rates["bare model"]), "memory, MB": memory}


def main():
    rows = []
    for name, (settings, count) in (case for case in CASES.items() if "".join(sys.argv[1:]) in case[0]):
        write = write_wide_videos if "clips" in settings else write_jpeg_folders
        if not (inputs := SCRATCH / f"inputs-{write.__name__}-{count}").exists():
            write(inputs, count, np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as folder:
            apart(trained, settings, folder)
            rows.append({"run": name} | apart(measure, folder, inputs))
    table("Inputs a second", rows)


if __name__ == "__main__":
    main()
