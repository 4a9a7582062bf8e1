import json
import os
import socket
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import datamods
import datamods.models
from datamods.commands.building import build_model, build_task
from datamods.commands.config import compose
from tests.support import (
    PROBE,
    SMALL,
    TRAIN,
    assert_same_weights,
    events,
    result,
    small,
    train,
    wait_for,
)


def workers(*arguments):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    cluster = {"worker": [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]}
    for one in sockets:
        one.close()
    places = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    return [subprocess.Popen([*TRAIN, *arguments], env=os.environ | {"TF_CONFIG": place}) for place in places]


def slurm_tasks(*arguments):
    step = {"JOB_ID": os.getpid(), "STEP_NODELIST": "localhost", "STEP_TASKS_PER_NODE": 2}
    places = [{f"SLURM_{name}": str(value) for name, value in (step | {"PROCID": rank}).items()} for rank in range(2)]
    return [subprocess.Popen([*TRAIN, *arguments], env=os.environ | place) for place in places]


@pytest.mark.optimised
@pytest.mark.system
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
        "hydra.run.dir=mirrored",
    )
    cli("train", *settings, steps, "hydra.run.dir=one")
    cli("eval", folder, "--out", "scored")
    assert result("scored")["metrics"] == pytest.approx(result(folder)["metrics"], abs=1e-6)
    cli("predict", folder, "vectors.npz", "--out", "labels")
    np.testing.assert_allclose(*(datamods.load_run(run).predict("vectors.npz") for run in ("one", folder)), atol=1e-4)
    assert result("one")["examples"]["val"] % 8 and len(list(Path("outputs").glob("*/*"))) == 1
    for other in (folder, "mirrored"):
        assert result(other)["replicas"] == 2
        assert_same_weights("one", other, atol=1e-5)
        assert result(other)["metrics"] == pytest.approx(result("one")["metrics"], abs=1e-5)
        assert events(other, "train/loss")[-1] == pytest.approx(events("one", "train/loss")[-1], abs=1e-5)


@pytest.mark.system
def test_whole_images_of_different_sizes_are_scored_alike_on_two_replicas(cli):
    settings = ["data=sr", *small("sr"), "data.val_fraction=0.5", "trainer.steps=2", "model.blocks=0"]
    train(*settings, "strategy.cpu_devices=2", "hydra.run.dir=two")
    cli("train", *settings, "hydra.run.dir=one")
    assert result("two")["metrics"] == pytest.approx(result("one")["metrics"], abs=1e-3)


@pytest.mark.optimised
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
@pytest.mark.optimised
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
        network = build_model(config, task.spec)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    loss = task.loss(batch, task.predict(network, batch, training=True))
    assert loss.dtype == tf.float32 and np.isfinite(loss).all()
    assert "bfloat16" in {layer.compute_dtype for layer in network.layers if layer.weights}
