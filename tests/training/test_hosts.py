"""What a GPU host or a cluster needs, on CPU devices and with constructed faults."""

import json
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import datamods
from datamods.commands import console
from datamods.commands.building import build_stepper, build_task
from datamods.commands.config import build, compose
from datamods.tasks.episodes import nearness
from datamods.training import devices, gpus
from datamods.training.cluster import slurm_cluster
from tests.support import PROBE, result, train

QUICK = [*PROBE, "trainer.steps=1", "trainer.pictures=0"]
NOISY = """
import keras, numpy as np, tensorflow as tf
from keras import layers
from datamods.tasks import Classification

def network(spec):
    return keras.Sequential(
        [keras.Input(spec.input_shape), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5), layers.Dense(12)]
    )

class Telling(Classification):
    def update(self, networks, descend):
        mask = networks["model"].layers[1](tf.ones([1, 64]), training=True)
        tf.print(mask[0], summarize=-1, output_stream="file://masks.txt")
        super().update(networks, descend)
"""


@pytest.fixture
def driver(monkeypatch):
    Path("bin").mkdir()
    Path("bin/nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 550.54'\n")
    Path("bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "cuda_libraries", list)
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow sees a GPU")


@pytest.mark.system
def test_with_broken_cuda_a_run_stops_with_tensorflows_reason_which_is_in_its_log(driver):
    Path("site/nvidia_cudnn_cu12-9.1.dist-info").mkdir(parents=True)
    Path("site/nvidia_cudnn_cu12-9.1.dist-info/METADATA").write_text("Name: nvidia-cudnn-cu12\nVersion: 9.1")
    env = {"WARM_START": "", "PYTHONPATH": f"{os.path.abspath('site')}:{os.environ['PYTHONPATH']}"}
    said = train(*QUICK, "hydra.run.dir=run", env=env, code=1).err
    assert said.startswith("Error: This machine has an NVIDIA driver (Tesla T4, 550.54)")
    assert all(words in said for words in ("cuInit", "nvidia-cudnn-cu12 9.1", "and-cuda", "strategy=cpu"))
    assert "cuInit" in Path("run/train.log").read_text().partition("Error: This machine")[0]


def test_without_cudas_libraries_it_runs_and_says_so_unless_the_cpu_was_asked_for(cli, driver, monkeypatch):
    said = cli("train", *QUICK, "hydra.run.dir=run").out
    assert "RUNNING ON THE CPU" in said and "float32 on CPU:0." in said and result("run")["devices"] == ["CPU:0"]
    monkeypatch.setattr(gpus, "cuda_libraries", lambda: ["libcudnn.so.9"])
    assert "sees no GPU" in cli("predict", "run", "vectors.npz", code=1).err
    assert "NVIDIA" not in cli("predict", "run", "vectors.npz", "strategy=cpu").out
    assert "NVIDIA" not in cli("train", "resume=run", "strategy=cpu").out
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "NVIDIA" not in cli("eval", "run", "strategy=auto").out


@pytest.mark.parametrize(
    ("kind", "words", "workers", "advice"),
    [
        (
            tf.errors.UnavailableError,
            "No PTX compilation provider is available. Neither ptxas/nvlink",
            False,
            "and-cuda",
        ),
        (tf.errors.InternalError, "Collective ops is aborted by: NCCL: unhandled system error", True, "NCCL_DEBUG"),
        (tf.errors.UnavailableError, "failed to connect to all addresses", True, "Another worker"),
        (tf.errors.AbortedError, "something else", False, ""),
    ],
)
def test_an_error_keeps_its_own_words(monkeypatch, kind, words, workers, advice):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {}}' if workers else "")
    message = console.explain(kind(None, None, words))
    assert words in message and advice in message and ("worker" in message) == (advice == "Another worker")


@pytest.mark.short
@pytest.mark.optimised
def test_auto_takes_the_devices_that_divide_the_batch_and_replicas_share_statistics_but_not_masks(cli):
    Path("noisy.py").write_text(NOISY)
    own = ["model._target_=noisy.network", "model.task._target_=noisy.Telling", "trainer.pictures=0"]
    settings = [*PROBE, *own, "strategy.cpu_devices=3", "trainer.clip_norm=1"]
    said = train(*settings, "trainer.steps=4", "hydra.run.dir=run").out
    assert "Using 2 of 3 devices" in said and "data.batch_size=9 would use all" in said
    assert result("run")["devices"] == ["CPU:0", "CPU:1"]
    masks = Path("masks.txt").read_text().replace("]", "]\n").split("[")[1:]
    assert len({mask.strip() for mask in masks}) == len(masks) == 8
    module, mean = datamods.load("embeddings", "data.episode=null", *PROBE[2:4]), 0
    for _, batch in zip(range(4), module.train_batches()):
        mean = (mean + batch["embedding"].mean(axis=0)) / 2
    np.testing.assert_allclose(np.load("run/checkpoints/step-0000000004.npz")["model/2"], mean, atol=1e-6)
    cli("eval", "run", "--out", "scored")
    assert result("scored")["metrics"] == pytest.approx(result("run")["metrics"], rel=1e-6)
    train(*settings, "trainer.steps=1", "hydra.run.dir=parts")
    train("resume=parts", "trainer.steps=4")
    assert result("parts")["metrics"] == result("run")["metrics"]


def stepper_for(*settings):
    config = compose([*PROBE, *settings])
    task = build_task(config, build(config["data"], "data"))
    devices.set_precision("float32")
    return build_stepper(config, tf.distribute.OneDeviceStrategy("CPU"), task, build(config["trainer"], "trainer"))


@pytest.mark.short
def test_gradients_are_summed_once():
    Path("counting.py").write_text(
        "import tensorflow as tf, datamods.tasks\n"
        "reduce = tf.distribute.ReplicaContext.all_reduce\n"
        "def counted(self, op, values, options=None):\n"
        "    print('reduces', len(values))\n"
        "    return reduce(self, op, values, options)\n"
        "tf.distribute.ReplicaContext.all_reduce = counted\n"
        "Task = datamods.tasks.Classification\n"
    )
    settings = ["strategy.cpu_devices=2", "trainer.clip_norm=1", "precision=mixed_float16"]
    assert train(*QUICK, *settings, "model.task._target_=counting.Task").out.count("reduces") == 2  # One a replica.


@pytest.mark.optimised
def test_the_next_batch_is_placed_meanwhile_and_losses_are_fetched_only_when_asked(monkeypatch):
    stepper, fetched = stepper_for(), threading.Semaphore(0)
    placed = stepper._placed

    def counted(batches):
        fed = placed(batches)
        with tf.control_dependencies(tf.nest.flatten(fed)):
            tf.numpy_function(lambda: fetched.release() or 0, [], tf.int64)
        return fed

    monkeypatch.setattr(stepper, "_placed", counted)
    updates = stepper.updates(0)
    shares, batch = next(updates)
    assert fetched.acquire(timeout=60) and fetched.acquire(timeout=60)
    np.testing.assert_array_equal(batch["index"], next(stepper.module.train_batches())["index"])
    assert tf.is_tensor(shares[0]) and stepper.losses([shares])["loss"][0] > 1
    updates.close()


def test_float32_is_never_tf32_and_auto_leaves_embeddings_in_float32(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["a GPU"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: {"compute_capability": (8, 0)})
    tf.config.experimental.enable_tensor_float_32_execution(True)
    kinds = datamods.Images, datamods.Embeddings
    assert [devices.set_precision("auto", kind.mixes_precision) for kind in kinds] == ["mixed_bfloat16", "float32"]
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


def test_prototypes_bear_a_large_offset():
    rng = np.random.default_rng(0)
    support, queries = (np.float32(rng.normal(size=(1, count, 64)) + 3000) for count in (10, 400))
    members = np.eye(5, dtype=np.float32).repeat(2, axis=1)[None]
    means = support[0].astype(float).reshape(5, 2, 64).mean(axis=1)
    expected = np.linalg.norm(queries[0, :, None] - means, axis=-1).argmin(axis=1)
    np.testing.assert_array_equal(np.argmax(nearness(queries, support, members)[0], axis=1), expected)


def test_a_profile_says_what_shows_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "xprof", None)
    assert "pip install xprof" in cli("train", *QUICK, "trainer.profile=[0,1]").out


@pytest.mark.parametrize(("found", "way"), [(["a GPU"], "NCCL"), ([], "RING")])
def test_workers_use_nccl_if_they_have_gpus(monkeypatch, found, way):
    monkeypatch.setenv(
        "TF_CONFIG", json.dumps({"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 0}})
    )
    monkeypatch.setattr(devices.Strategy, "_gpus", lambda *_: found)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", SimpleNamespace)
    assert devices.Strategy().start().communication_options.implementation.name == way


@pytest.mark.parametrize(
    ("nodes", "tasks", "hosts"),
    [
        ("gpu[9-10]", "1(x2)", "gpu9 gpu10"),
        ("z,a[08-09,11]x", "2,1(x3)", "z z a08x a09x a11x"),
        ("r[1-2]n[1,3]", "1(x4)", "r1n1 r1n3 r2n1 r2n3"),
    ],
)
def test_slurms_ranks_follow_its_list_of_nodes(monkeypatch, nodes, tasks, hosts):
    for name, value in {"STEP_NODELIST": nodes, "STEP_TASKS_PER_NODE": tasks, "PROCID": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    workers = json.loads(slurm_cluster())["cluster"]["worker"]
    assert [worker.split(":")[0] for worker in workers] == hosts.split() and len(set(workers)) == len(workers)
    monkeypatch.setenv("SLURM_NODEID", "3")
    with pytest.raises(datamods.ConfigError, match="distribution=block"):
        slurm_cluster()


@pytest.mark.system
def test_doctor_compares_the_devices_with_one_cpu_and_fails_if_they_differ(cli, monkeypatch):
    from datamods.commands import doctor

    monkeypatch.setattr(doctor, "_TRIALS", {("float32", True): 0.01, ("mixed_float16", False): 1e-9})
    outcome = cli("doctor", code=1)
    assert "ok      3 steps in float32 with XLA" in outcome.out and "FAILED  3 steps in mixed_float16" in outcome.out
    assert all(words in outcome.out for words in (f"tensorflow {tf.__version__}", "Devices: ", " free, "))
