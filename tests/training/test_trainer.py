import gc
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import datamods
import datamods.models
from datamods.commands.config import compose
from datamods.commands.job import build_model, build_task
from datamods.training.schedules import warmup_cosine
from tests.support import ROOT, SMALL, TRAIN, result, rooms, small, take, train, vectors, weights

PROBE = ["data=embeddings", "model=linear_probe", "data.path=vectors.npz", "data.batch_size=8", "schedule.warmup=0"]


@pytest.fixture(autouse=True)
def _data(_in_a_scratch_folder):
    vectors()


def events(folder, tag):
    accumulator = EventAccumulator(f"{folder}/tensorboard", size_guidance={"tensors": 0}).Reload()
    return [tf.make_ndarray(event.tensor_proto) for event in accumulator.Tensors(tag)]


def assert_same_weights(first, second, atol=0.0):
    for ours, theirs in zip(weights(first), weights(second), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)


def wait_for(pattern):
    deadline = time.monotonic() + 120
    while not list(Path().glob(pattern)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_datamodule_trains_with_augmentation_on_either_side_and_its_model_loads_anywhere(cli):
    for name in SMALL:
        settings = [f"data={name}", *small(name), "trainer.steps=2", "trainer.pictures=0"]
        settings.append("data.augment.noise.p=1" if name == "embeddings" else "data.augment.rotate.p=1")
        for place in ("host", "device"):
            cli("train", *settings, f"trainer.augment_on={place}", f"hydra.run.dir={name}-{place}")
        assert_same_weights(f"{name}-host", f"{name}-device")
        assert result(f"{name}-host")["metrics"] == result(f"{name}-device")["metrics"]
        assert (result(f"{name}-host")["step"], result(f"{name}-host")["demo_data"]) == (2, False)
    cli(
        "train",
        *small("objects_room"),
        "model=slot_attention",
        "model.iterations=1",
        "trainer.steps=1",
        "hydra.run.dir=slots-host",
    )
    assert result("slots-host")["supervision"] == "unsupervised"
    script = "import glob, keras; print(len([keras.models.load_model(f) for f in glob.glob('*-host/model.keras')]))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "7\n"


def test_a_quiet_console_a_full_run_folder_and_a_plain_word_on_demo_data():
    outcome = train("data=embeddings", "trainer.steps=21", "data.episode.count=4", env={"TF_CPP_MIN_LOG_LEVEL": "3"})
    command = shlex.split(outcome.out.splitlines()[-1])
    assert outcome.err == "" and len(outcome.out.splitlines()) < 12 and command[:2] == ["tensorboard", "--logdir"]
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
    np.testing.assert_allclose(picture[158:286:2, :128:2], 255 * fed, atol=0.51)


def test_a_file_with_fewer_scenes_than_a_batch_trains_with_extra_evaluation_sets(cli, shared):
    cli(
        "train",
        "data=tetrominoes",
        f"data.path={shared}/multi_object/tetrominoes_mini.tfrecords",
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


def test_17_and_23_steps_in_a_new_process_equal_40_straight(cli, monkeypatch):
    settings = [
        "data=pose",
        *small("pose"),
        "model.width=8",
        "schedule.length=30",
        "schedule.warmup=5",
        "trainer.pictures=0",
    ]
    cli("train", *settings, "trainer.steps=40", "hydra.run.dir=straight")
    cli("train", *settings, "trainer.steps=17", "hydra.run.dir=in parts, é")
    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        train("resume=../in parts, é", "trainer.steps=40")
    assert_same_weights("straight", "in parts, é")
    assert result("straight")["metrics"] == result("in parts, é")["metrics"] and not os.listdir("elsewhere")


def test_resume_refuses_another_experiment_and_a_new_run_never_overwrites(cli):
    cli("train", *PROBE, "trainer.steps=2", "hydra.run.dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file() and path.name != "train.log"}
    assert "already holds a run" in cli("train", *PROBE, "seed=1", "hydra.run.dir=run", code=1).err
    for change in ("seed=1", "data.batch_size=4", "optimizer.learning_rate=1", "precision=mixed_bfloat16"):
        assert change.split("=")[0] in cli("train", "resume=run", change, code=1).err
    assert "past the 1 asked for" in cli("train", "resume=run", "trainer.steps=1", code=1).err
    Path("vectors.npz").rename("moved.npz")
    vectors(each=24)
    assert "the train data has changed" in cli("train", "resume=run", code=1).err
    assert before == {path: path.read_bytes() for path in before}
    cli("train", "resume=run", "data.path=moved.npz", "trainer.steps=3", "strategy=one_device")
    cli("train", *PROBE, "data.path=moved.npz", "resume=run", "trainer.steps=4")
    assert result("run")["step"] == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_carries_on_to_the_same_weights(cli, number):
    every = f"trainer.checkpoint_every={1 if number == signal.SIGKILL else 50}"
    process = subprocess.Popen(
        [*TRAIN, *PROBE, "trainer.steps=1000000", every, "hydra.run.dir=run"], stdout=subprocess.PIPE, text=True
    )
    wait_for("run/checkpoints/step-*")
    process.send_signal(number)
    out = process.communicate(timeout=60)[0]
    step = int(max(Path("run/checkpoints").glob("step-*")).stem[5:])
    assert number == signal.SIGKILL or (process.returncode == 128 + number and f"Stopped at step {step}," in out)
    assert f"Resuming at step {step} " in cli("train", "resume=run", f"trainer.steps={step + 5}").out
    cli("train", *PROBE, f"trainer.steps={step + 5}", "hydra.run.dir=straight")
    assert_same_weights("run", "straight")
    assert not list(Path("run").rglob(".partial*"))


def test_a_damaged_checkpoint_gives_way_to_the_one_before(cli):
    cli("train", *PROBE, "trainer.steps=4", "trainer.checkpoint_every=2", "hydra.run.dir=run")
    os.truncate(max(Path("run/checkpoints").glob("step-*")), 100)
    assert "Resuming at step 2 " in cli("train", "resume=run").out


def workers(*arguments):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    cluster = {"worker": [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]}
    for one in sockets:
        one.close()
    places = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    return [subprocess.Popen([*TRAIN, *arguments], env=os.environ | {"TF_CONFIG": place}) for place in places]


def slurm_tasks(*arguments):
    step = {"JOB_ID": os.getpid(), "STEP_NUM_TASKS": 2, "STEP_NODELIST": "localhost", "STEP_TASKS_PER_NODE": 2}
    places = [{f"SLURM_{name}": str(value) for name, value in (step | {"PROCID": rank}).items()} for rank in range(2)]
    return [subprocess.Popen([*TRAIN, *arguments], env=os.environ | place) for place in places]


def test_one_replica_two_replicas_and_two_workers_agree_even_when_one_worker_is_killed(cli):
    settings = [
        *PROBE,
        "data.augment.mixup.p=0.5",
        "trainer.clip_norm=0.5",
        "trainer.accumulate=2",
        "trainer.checkpoint_every=20",
        "trainer.log_every=1",
    ]
    pair = workers(*settings, "strategy=multi_worker", "trainer.steps=1000000")
    try:
        wait_for("outputs/*/*/checkpoints/step-*")
    finally:
        for process in reversed(pair):
            process.kill()
            process.wait()
    (folder,) = Path("outputs").glob("*/*")
    steps = f"trainer.steps={int(max(folder.glob('checkpoints/step-*')).stem[5:]) + 20}"
    assert [process.wait(120) for process in slurm_tasks(f"resume={folder}", steps)] == [0, 0]
    train(
        *settings,
        steps,
        "strategy=mirrored",
        "strategy.cpu_devices=2",
        "trainer.augment_on=device",
        "hydra.run.dir=mirrored",
    )
    cli("train", *settings, steps, "hydra.run.dir=one")
    assert result("one")["examples"]["val"] % 8 and len(list(Path("outputs").glob("*/*"))) == 1
    for other in (folder, "mirrored"):
        assert result(other)["replicas"] == 2
        assert_same_weights("one", other, atol=1e-5)
        assert result(other)["metrics"] == pytest.approx(result("one")["metrics"], abs=1e-5)
        assert events(other, "train/loss")[-1] == pytest.approx(events("one", "train/loss")[-1], abs=1e-5)


def test_whole_images_of_different_sizes_are_scored_alike_on_two_replicas(cli):
    settings = ["data=sr", *small("sr"), "data.val_fraction=0.5", "trainer.steps=2", "model.blocks=0"]
    train(*settings, "strategy.cpu_devices=2", "hydra.run.dir=two")
    cli("train", *settings, "hydra.run.dir=one")
    assert result("two")["metrics"] == pytest.approx(result("one")["metrics"], abs=1e-3)


def test_accumulation_and_xla_equal_one_large_plain_batch(cli):
    cli("train", *PROBE, "data.batch_size=16", "trainer.steps=10", "hydra.run.dir=plain")
    cli(
        "train",
        *PROBE,
        "trainer.accumulate=2",
        "trainer.xla=true",
        "trainer.steps=10",
        "trainer.profile=[2,4]",
        "hydra.run.dir=other",
    )
    assert_same_weights("plain", "other", atol=1e-6)
    assert list(Path("other/tensorboard").rglob("*.xplane.pb"))


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_learns_as_float32_does_and_computes_in_16_bits(cli, precision):
    sgd = [
        *PROBE,
        "optimizer._target_=keras.optimizers.SGD",
        "optimizer.learning_rate=0.2",
        "trainer.clip_norm=2",
        "trainer.steps=60",
    ]
    for name in ("float32", precision):
        cli("train", *sgd, f"precision={name}", f"hydra.run.dir={name}")
    assert result(precision)["metrics"]["loss"] == pytest.approx(result("float32")["metrics"]["loss"], rel=0.05)
    assert result(precision)["metrics"]["loss"] < events(precision, "train/loss")[0] / 2
    assert keras.models.load_model(f"{precision}/model.keras")(np.zeros((1, 8))).dtype == precision.removeprefix(
        "mixed_"
    )


@pytest.mark.parametrize("model", [*SMALL, "slot_attention"])
def test_every_network_runs_in_16_bits_with_a_float32_loss(model):
    name = model if model in SMALL else "objects_room"
    module, config = datamods.load(name, *small(name)), compose([f"data={name}", f"model={model}"])
    task, batch = build_task(config, module), next(iter(module.train_dataset()))
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        network = build_model(config, task)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    loss = task.loss(batch, task.predict(network, batch, training=True))
    assert loss.dtype == tf.float32 and np.isfinite(loss).all()
    assert "bfloat16" in {layer.compute_dtype for layer in network.layers if layer.weights}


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
    assert result("best")["metrics"]["loss"] == outcome["best"]["value"] < outcome["metrics"]["loss"]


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


def test_a_run_folder_of_format_1_still_opens(cli):
    shutil.copytree(ROOT / "tests/stored/run-format-1", "run")
    cli("eval", "run", "--out", "scored")
    assert result("scored")["metrics"] == pytest.approx(result("run")["metrics"])
    assert "Resuming at step 5 " in cli("train", "resume=run", "trainer.steps=6").out


def test_time_spent_waiting_for_data_is_measured(cli, monkeypatch):
    read = datamods.Embeddings.read
    monkeypatch.setattr("datamods.pipeline.feed._STEPS_A_CALL", 1)
    monkeypatch.setattr(datamods.Embeddings, "read", lambda *arguments: time.sleep(0.05) or read(*arguments))
    cli("train", *PROBE, "trainer.steps=30", "trainer.pictures=0", "hydra.run.dir=run")
    assert result("run")["data_wait_share"] > 0.3


def test_a_program_may_end_while_a_slow_batch_is_being_read():
    script = """
import time, datamods

class Slow(datamods.Embeddings):
    def read(self, split, picks):
        time.sleep(0.2)
        return super().read(split, picks)

batches = iter(Slow(path="vectors.npz", episode=None).train_dataset())
next(batches)
time.sleep(0.1)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == 0


def test_garbage_collection_does_not_take_the_reader_away(cli, monkeypatch):
    monkeypatch.setattr("datamods.training.loop.describe", lambda _: str(gc.collect()))
    cli("train", *PROBE, "trainer.steps=600", "trainer.log_every=200", "trainer.eval_every=200", "hydra.run.dir=run")
    batches = iter(datamods.Embeddings(path="vectors.npz", episode=None).train_dataset())
    gc.collect()
    assert result("run")["step"] == sum(1 for _ in zip(range(600), batches))
