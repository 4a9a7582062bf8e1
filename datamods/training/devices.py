"""Where a run computes, and in what precision."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Literal

import keras
import tensorflow as tf

from datamods.errors import ConfigError, suggest
from datamods.settings import Count, Settings
from datamods.training.cluster import worker_place

PRECISIONS = ("auto", "float32", "mixed_float16", "mixed_bfloat16")


class Strategy(Settings):
    kind: Literal["auto", "one_device", "mirrored", "multi_worker"] = "auto"
    """auto is multi_worker under a TF_CONFIG cluster, else mirrored on several devices, else one_device"""
    cpu_devices: Count | None = None
    """ignore any GPU and split the CPU into this many devices, to try several replicas anywhere"""

    def start(self) -> tf.distribute.Strategy:
        """Sets up the devices, which TensorFlow allows once in a process and only before any other op."""
        if self.cpu_devices:
            tf.config.set_visible_devices([], "GPU")
            logical = [tf.config.LogicalDeviceConfiguration()] * self.cpu_devices
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
        gpus = tf.config.get_visible_devices("GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        if worker_place(self.kind)[0]:
            if not json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster"):
                os.environ["TF_CONFIG"] = _slurm_cluster()
            return tf.distribute.MultiWorkerMirroredStrategy()
        devices = [device.name for device in tf.config.list_logical_devices("GPU" if gpus else "CPU")]
        if self.kind == "one_device" or (self.kind == "auto" and len(devices) == 1):
            return tf.distribute.OneDeviceStrategy(devices[0])
        return tf.distribute.MirroredStrategy(devices, None if gpus else tf.distribute.ReductionToOneDevice())


def _slurm_cluster() -> str:
    """Returns a TF_CONFIG for the tasks of this Slurm step."""
    port = 20000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 600 * 16  # Jobs that share a node need different ports.
    # The resolver lists only as many tasks as it can give GPUs to, so it is told of plenty. Slurm hands them out.
    resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(
        port_base=port, gpus_per_node=16, gpus_per_task=1, auto_set_gpu=False
    )
    cluster = resolver.cluster_spec().as_dict()
    return json.dumps({"cluster": cluster, "task": {"type": resolver.task_type, "index": resolver.task_id}})


def _resolved(precision: str) -> str:
    """On a GPU `auto` is bfloat16, or else float16."""
    if precision not in PRECISIONS:
        raise ConfigError(f"precision={precision} is unknown. {suggest(str(precision), PRECISIONS)}")
    if precision != "auto":
        return precision
    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    modern = all(gpu.get("compute_capability", (0,)) >= (8,) for gpu in details)
    return "float32" if not details else "mixed_bfloat16" if modern else "mixed_float16"


@contextlib.contextmanager
def policy(precision: str) -> Iterator[None]:
    """Gives the layers that are built inside a precision, and leaves the caller's own as it was."""
    before = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy(_resolved(precision))
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy(before)


def set_precision(precision: str) -> str:
    """Starts Keras afresh with a policy, and returns its name."""
    precision = _resolved(precision)
    # TensorFlow adds up a layer's gradients in the order of their names, and Keras numbers those through the whole
    # process. Starting afresh keeps earlier models from changing the rounding. It also resets the policy.
    keras.utils.clear_session(free_memory=False)
    keras.mixed_precision.set_global_policy(precision)
    return precision
