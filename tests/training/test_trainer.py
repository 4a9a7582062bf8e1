import gc
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf

import datamods
import datamods.models
from datamods.models.blocks import enlarged
from datamods.training.schedules import warmup_cosine
from tests.support import (
    PROBE,
    SMALL,
    events,
    result,
    rooms,
    small,
    take,
    tetrominoes,
    train,
    weights,
)


@pytest.mark.short
@pytest.mark.optimised
@pytest.mark.system
def test_every_datamodule_trains_with_augmentation_and_its_model_loads_anywhere(cli):
    for name in SMALL:
        settings = [f"data={name}", *small(name), "trainer.steps=2", "trainer.pictures=0"]
        settings.append("data.augment.noise.p=1" if name == "embeddings" else "data.augment.rotate.p=1")
        shallow = {"pose": ["model.stages=1"], "sr": ["model.blocks=1"]}.get(name, [])
        cli("train", *settings, *shallow, f"hydra.run.dir={name}-run")
        assert (result(f"{name}-run")["step"], result(f"{name}-run")["demo_data"]) == (2, False)
    cli(
        "train",
        *small("objects_room"),
        "model=slot_attention",
        "model.iterations=1",
        "trainer.steps=1",
        "hydra.run.dir=slots-run",
    )
    assert result("slots-run")["supervision"] == "unsupervised"
    script = "import glob, keras; print(len([keras.models.load_model(f) for f in glob.glob('*-run/model.keras')]))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "8\n"


@pytest.mark.parametrize("factor", [1, 2, 3, 4, 8])
def test_enlarging_is_bilinear_for_pictures_of_unknown_size(factor):
    pictures, anything = np.random.default_rng(0).random((2, 1, 5, 3), np.float32), keras.Input((None, None, 3))
    model = tf.function(
        keras.Model(anything, enlarged(anything, factor)), input_signature=[tf.TensorSpec(anything.shape)]
    )
    for given in (pictures, pictures.repeat(3, axis=1) * np.float32([1, 0.5, 0])[:, None, None]):
        expected = tf.image.resize(given, np.multiply(given.shape[1:3], factor))
        np.testing.assert_allclose(model(given), expected, atol=1e-6)


@pytest.mark.system
def test_a_quiet_console_a_full_run_folder_and_a_plain_word_on_demo_data():
    datamods.load("embeddings").prepare()  # Whoever fills the cache says so, in one more line.
    outcome = train("data=embeddings", "trainer.steps=21", "data.episode.count=4", env={"WARM_START": ""})
    command = shlex.split(outcome.out.splitlines()[-1])
    assert outcome.err == "" and len(outcome.out.splitlines()) < 13 and command[:2] == ["tensorboard", "--logdir"]
    folder = Path(command[2])
    assert folder.is_relative_to(Path("outputs").absolute())
    assert {"train.log", "tensorboard", "checkpoints", "model.keras", "result.json"} < set(os.listdir(folder))
    assert result(folder)["demo_data"] and "DEMO DATA" in (folder / "train.log").read_text()
    assert b"DEMO DATA" in events(folder, "demo_data")[0].item()
    assert 0 <= events(folder, "train/data_wait_share")[0] < 1 < events(folder, "train/examples_per_second")[0]
    assert len(Path(folder, "tensorboard/labels.tsv").read_text().splitlines()) == len(
        np.loadtxt(folder / "tensorboard/embeddings.tsv")
    )


def test_the_pictures_are_of_the_batch_that_was_fed(cli):
    settings = [*small("objects_room"), "data.augment.hue.p=1", "data.augment.hue.delta=0.5"]
    cli("train", *settings, "trainer.steps=3", "trainer.pictures=1", "hydra.run.dir=run")
    fed = take(datamods.load("objects_room", *settings).train_dataset(2))[0]["image"][0]
    picture = tf.io.decode_png(events("run", "train/inputs")[-1][2]).numpy()
    sizes = (
        cv2.resize(np.rint(255 * fed), (side, side), interpolation=cv2.INTER_NEAREST_EXACT) for side in range(150, 190)
    )
    misfits = (cv2.matchTemplate(np.float32(picture[215:]), one, cv2.TM_SQDIFF).min() / one.size for one in sizes)
    assert min(misfits) < 30  # In the lower row, which is the augmented one, and but for the edges of its pixels.


def test_a_file_with_fewer_scenes_than_a_batch_trains_with_extra_evaluation_sets(cli):
    cli(
        "train",
        "data=tetrominoes",
        f"data.path={tetrominoes()[0]}",
        "trainer.steps=2",
        "hydra.run.dir=t",
    )
    assert result("t")["examples"] == {"train": 9, "val": 1}
    extra = [
        f"data.extra.{name}={rooms(f'{name}.tfrecords', 2, size)}"
        for name, size in (("six_objects", 10), ("empty_room", 4))
    ]
    cli("train", *small("objects_room"), *extra, "trainer.steps=0", "hydra.run.dir=r")
    assert (
        "six_objects/foreground_ari" in (metrics := result("r")["metrics"])
        and metrics["empty_room/scenes_without_foreground"] == 2
    )


def test_a_loss_that_stays_non_finite_stops_the_run_and_keeps_the_last_good_checkpoint(cli):
    Path("rates.py").write_text(
        "import keras\ndef sudden(**_):\n"
        "    return keras.optimizers.schedules.PiecewiseConstantDecay([4], [0.01, 3e38])\n"
    )
    error = cli(
        "train", *PROBE, "schedule._target_=rates.sudden", "trainer.checkpoint_every=2", "hydra.run.dir=run", code=1
    ).err
    assert "finite" in error and "step-0000000004.npz" in error
    assert all(np.isfinite(array).all() for array in weights("run")) and not Path("run/result.json").exists()


def test_epochs_early_stopping_and_the_best_checkpoint(cli):
    cli("train", *PROBE, "trainer.epochs=2", "hydra.run.dir=epochs")
    assert result("epochs")["step"] == 2 * 34
    cli(
        "train",
        *PROBE,
        "optimizer.learning_rate=0.3",
        "trainer.monitor=loss",
        "trainer.eval_every=10",
        "trainer.patience=3",
        "hydra.run.dir=run",
    )
    outcome = result("run")
    assert outcome["stopped_early"] and outcome["step"] == outcome["best"]["step"] + 30
    assert outcome["best"]["value"] == pytest.approx(min(events("run", "val/loss")))
    cli("eval", "run", "--checkpoint", "best", "--out", "best")
    cli("eval", "run", "--checkpoint", "last", "--out", "last")
    cli("eval", "run", "--out", "final")
    assert result("best")["metrics"]["loss"] == outcome["best"]["value"] < result("last")["metrics"]["loss"]
    assert outcome["metrics"] == result("final")["metrics"] == result("best")["metrics"]
    kernel = keras.models.load_model("run/model.keras").get_weights()[0]
    np.testing.assert_array_equal(kernel, np.load("run/checkpoints/best.npz")["model/0"])


def test_the_schedule_has_its_own_length():
    assert [float(warmup_cosine(1, 9, 109, 0.1)(step)) for step in (0, 9, 59, 109, 10**6)] == pytest.approx(
        [0.1, 1, 0.55, 0.1, 0.1]
    )
    assert float(warmup_cosine(0.5, 0, None, 0.1)(0)) == float(warmup_cosine(0.5, 0, None, 0.1)(10**6)) == 0.5


def test_any_keras_model_plugs_in_and_a_wrong_one_is_explained(cli):
    Path("mine.py").write_text(
        "import keras\n"
        "def net(spec, width=3):\n    return keras.Sequential([keras.layers.Conv2D(width, 1)])\n"
        "def flat():\n    return keras.Sequential([keras.layers.Flatten()])\n"
    )
    settings = [*small("objects_room"), "trainer.steps=1"]
    cli("train", *settings, "model._target_=mine.net", "hydra.run.dir=run")
    assert weights("run")[0].shape == (1, 1, 3, 3)
    assert "this task needs (64, 64, None)" in cli("train", *settings, "model._target_=mine.flat", code=1).err
    assert "mine.absent" in cli("train", *settings, "model._target_=mine.absent", code=1).err
    assert "is for Pose data" in cli("train", *settings, "model=pose", code=1).err


def test_time_spent_waiting_for_data_is_measured(cli, monkeypatch):
    read = datamods.Embeddings.read
    monkeypatch.setattr("datamods.pipeline.feed._CHUNK", 1)
    monkeypatch.setattr("datamods.pipeline.feed._PLAN", 1)
    monkeypatch.setattr(datamods.Embeddings, "read", lambda *arguments: time.sleep(0.05) or read(*arguments))
    cli("train", *PROBE, "trainer.steps=30", "trainer.pictures=0", "hydra.run.dir=run")
    assert result("run")["data_wait_share"] > 0.3


def test_garbage_collection_does_not_take_the_reader_away(cli, monkeypatch):
    monkeypatch.setattr("datamods.training.loop.describe", lambda _: str(gc.collect()))
    cli("train", *PROBE, "trainer.steps=600", "trainer.log_every=200", "trainer.eval_every=200", "hydra.run.dir=run")
    batches = iter(datamods.Embeddings(path="vectors.npz", episode=None).train_dataset())
    gc.collect()
    assert result("run")["step"] == sum(1 for _ in zip(range(600), batches))
