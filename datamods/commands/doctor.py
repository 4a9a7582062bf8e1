"""`datamods doctor`."""

import argparse
import contextlib
import importlib.metadata
import logging
import os
import platform
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from datamods.commands import console, startup
from datamods.commands.building import build_stepper, build_task
from datamods.commands.config import Config, build, compose
from datamods.commands.overrides import key_of
from datamods.errors import ConfigError, TrainingError
from datamods.pipeline.cache.folder import readable_size
from datamods.pipeline.threads import cores
from datamods.tasks import Task
from datamods.training import gpus
from datamods.training.devices import device_names, set_precision

log = logging.getLogger(__name__)

_PACKAGES = "datamods tensorflow keras keras-hub tensorboard numpy numba opencv-python-headless av pillow hydra-core"
_VARIABLES = (
    "CUDA_",
    "NCCL_",
    "TF_CPP_",
    "TF_CONFIG",
    "TF_XLA_",
    "XLA_",
    "LD_LIBRARY_PATH",
    "SLURM_STEP_",
    "DATAMODS_",
)
_STEPS = 3
_TRIAL = "data=images data.size=32 model.width=8 optimizer._target_=keras.optimizers.SGD optimizer.learning_rate=0.05"
# The most by which the change in the weights may differ from that on one CPU, as a share of that change.
_TRIALS = {
    ("float32", False): 0.01,
    ("float32", True): 0.01,
    ("mixed_bfloat16", False): 0.3,
    ("mixed_float16", False): 0.1,
}


def _report_versions() -> None:
    installed = {str(one.name).lower().replace("_", "-"): one.version for one in importlib.metadata.distributions()}
    built = tf.sysconfig.get_build_info()
    log.info("Python %s on %s, %d cores", platform.python_version(), platform.platform(), cores())
    log.info("%s", ", ".join(f"{name} {installed.get(name, 'absent')}" for name in _PACKAGES.split()))
    log.info("TensorFlow's build: %s", {key: value for key, value in built.items() if "cud" in key})
    log.info("NVIDIA driver: %s\ncuDNN: %s", gpus.driver() or "none", ", ".join(gpus.cuda_libraries()) or "none")
    for name in sorted(name for name in os.environ if name.startswith(_VARIABLES)):
        log.info("%s=%s", name, os.environ[name])


def _report_disk(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        content, begun = np.random.default_rng(0).bytes(2**26), time.perf_counter()
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
        rate = readable_size(len(content) / (time.perf_counter() - begun))
        if np.memmap(file, mode="r").tobytes() != content:
            raise TrainingError(f"{folder} does not give back what was written. Set data.cache.dir to another disk.")
    log.info(
        "Cache: %s has %s free, and takes %s a second", folder, readable_size(shutil.disk_usage(folder).free), rate
    )


def _change(config: Config, task: Task, strategy: tf.distribute.Strategy, precision: str, xla: bool) -> np.ndarray:
    """Returns how far some steps move the weights."""
    set_precision(precision)
    stepper = build_stepper(config, strategy, task, build(config["trainer"] | {"xla": xla}, "trainer"))
    if precision == "mixed_float16":  # Its usual first scale may overflow, and skip these few steps.
        stepper.groups[0].optimizer.dynamic_scale.assign(256)
    before, updates = stepper.model.get_weights(), stepper.updates(0)
    with contextlib.closing(updates):
        stepper.losses([next(updates)[0] for _ in range(_STEPS)])
    return np.concatenate([(new - old).ravel() for new, old in zip(stepper.model.get_weights(), before)])


def run(flags: argparse.Namespace) -> None:
    for key in (key for key in map(key_of, flags.overrides) if not key.startswith(("strategy", "data.cache."))):
        raise ConfigError(f"{key} has no bearing on this check, which takes strategy and data.cache. Drop it.")
    config = compose([*_TRIAL.split(), "schedule.warmup=0", *flags.overrides], flags.config_dir)
    _report_versions()
    _report_disk(build(config["data"], "data").cache.root)
    strategy = build(config["strategy"], "strategy").start(startup.said)
    log.info("Devices: %s", ", ".join(device_names(strategy)))
    config["data"]["batch_size"] = 4 * strategy.num_replicas_in_sync
    task = build_task(config, build(config["data"], "data"))
    expected, failures = _change(config, task, tf.distribute.OneDeviceStrategy("CPU:0"), "float32", False), 0
    for (precision, xla), most in _TRIALS.items():
        name = f"{_STEPS} steps in {precision}{' with XLA' * xla}"
        try:
            error = np.linalg.norm(_change(config, task, strategy, precision, xla) - expected) / np.linalg.norm(
                expected
            )
            good, told = bool(error <= most), f"they differ from one CPU's by {error:.1e}, where {most} is allowed"
        except tf.errors.OpError as failure:
            good, told = False, console.explain(failure) or failure.message
        log.info("%s  %s: %s", "ok    " if good else "FAILED", name, told)
        failures += not good
    if failures:
        raise TrainingError(f"{failures} of these checks failed. Put all of the above in a bug report.")
    log.info("This machine is fit to train on.")
