"""Batches that must not change: users have published numbers on them. `python -m tests.test_pinned` pins them anew.

Whole numbers are pinned exactly. Pixels and other dense fields are pinned by weighted means, since their last bits
depend on the processor.
"""

import contextlib
import hashlib
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import datamods
from tests.support import SMALL, class_images, photos, rooms, small, vectors

PINNED = Path(__file__).with_name("pinned.json")
VARIABLE = "episode.ways=null episode.shots=null episode.queries=null episode.min_ways=2 episode.max_ways=4"
CONFIGURATIONS = [
    *SMALL,
    "objects_room augment.flip.p=0.5 augment.rot90.p=0.5 augment.shift.p=0.5 border=constant",
    "objects_room augment.rotate.p=0.7 augment.zoom.p=0.7 augment.hue.p=0.5 augment.erase.p=0.5",
    "objects_room records.train=[2,8] records.val=[0,2] extra.six_objects=six.tfrecords",
    "sr scale=2 augment.blur.p=0.5 augment.noise.p=0.5 val_path=more",
    "sr scale=8 crop=64 antialias=false limit=4",
    "clips sampling=spread pixels=bgr255 augment.mixup.p=0.5 augment.cutmix.p=0.5",
    "clips stride=4 colour_per_frame=true val_fraction=0.4 cache.enabled=false",
    "pose original=true border=reflect heatmap_size=16 augment.resized_crop.p=0.5",
    "pose val_fraction=0.5 augment.flip.p=1 seed=7",
    "few_shot augment.jitter.p=1 augment.noise.p=1 augment.noise.part=support",
    "few_shot episode=null augment.mixup.p=0.5 batch_size=5",
    "few_shot path=[classes,others] weights=[1,3]",
    "few_shot path=[classes,others] episode=null",
    f"embeddings {VARIABLE} val_fraction=0.3",
    "embeddings episode=null augment.noise.p=0.5 test_path=other.npz",
    "embeddings val_path=other.npz episode.own_ids=true seed=3",
    "images augment.randaugment.p=1 mean=0.4 std=[0.2,0.3,0.4]",
    "clips sampling=segments eval_crops=10 augment.multi_scale_crop.p=1",
    "clips fps=10 eval_crops=3 augment.side_jitter.short_side=[28,36]",
]


def summary(values):
    if values.dtype.kind == "i":
        return hashlib.sha256(repr((values.shape, values.tolist())).encode()).hexdigest()[:12]
    weights = np.cos(np.outer([0, 0.37, 2.1], np.arange(values.size)))
    return [list(values.shape), *np.round(weights @ values.ravel() / values.size**0.5, 3).tolist()]


def summaries(configuration):
    name, *overrides = configuration.split()
    rooms("six.tfrecords", 3, 10, first=50), photos("more", 2, 50), vectors("other.npz", each=21, size=8)
    class_images("others", 5, 7)
    module = datamods.load(name, *small(name), *(f"data.{override}" for override in overrides))
    streams = {"training": module.train_batches(5), **{split: module.eval_batches(split) for split in module.splits}}
    batches = {stream: list(itertools.islice(batches, 3)) for stream, batches in streams.items()}
    return {
        f"{stream}/{field}": summary(np.concatenate([batch[field].ravel() for batch in own]))
        for stream, own in batches.items()
        for field in own[0]
    }


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
@pytest.mark.short
def test_batches_are_as_they_were(configuration):
    found, pinned = summaries(configuration), json.loads(PINNED.read_text())[configuration]
    assert found.keys() == pinned.keys()
    for field, ours in found.items():
        if isinstance(ours, str):
            assert ours == pinned[field], field
        else:
            assert ours[0] == pinned[field][0] and ours[1:] == pytest.approx(pinned[field][1:], rel=1e-4, abs=0.02), (
                field
            )


if __name__ == "__main__":
    lines = []
    for configuration in CONFIGURATIONS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            lines.append(f"{json.dumps(configuration)}: {json.dumps(summaries(configuration))}")
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
