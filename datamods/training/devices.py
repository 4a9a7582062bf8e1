"""Where a run computes, and in what precision."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from typing import Any, Literal

import keras
import tensorflow as tf

from datamods.errors import ConfigError, suggest
from datamods.settings import Count, Settings
from datamods.training.cluster import slurm_cluster, worker_place
from datamods.training.gpus import explain_absence

log = logging.getLogger(__name__)

PRECISIONS = ("auto", "float32", "mixed_float16", "mixed_bfloat16")


class Strategy(Settings):
    kind: Literal["auto", "cpu", "one_device", "mirrored", "multi_worker"] = "auto"
    """auto is multi_worker under a TF_CONFIG cluster, else mirrored on as many devices as divide the batch"""
    cpu_devices: Count | None = None
    """ignore any GPU and split the CPU into this many devices, to try several replicas anywhere"""

    def _gpus(self, said: str) -> list[Any]:
        gpus = tf.config.get_visible_devices("GPU")
        if self.cpu_devices or self.kind == "cpu":
            if gpus:
                tf.config.set_visible_devices([], "GPU")
            return []
        if not gpus:
            explain_absence(said)
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
        return list(gpus)

    def start(self, said: str = "", batch: int | None = None) -> tf.distribute.Strategy:
        """Sets up the devices, which TensorFlow allows once in a process and only before any other op.

        Args:
            said: TensorFlow's output while it started.
            batch: The global batch, if it must divide among the replicas.
        """
        gpus = self._gpus(said)
        if self.cpu_devices:
            logical = [tf.config.LogicalDeviceConfiguration()] * self.cpu_devices
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
        if worker_place(self.kind)[0]:
            if not json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster"):
                os.environ["TF_CONFIG"] = slurm_cluster()
            ways = tf.distribute.experimental.CommunicationImplementation
            options = tf.distribute.experimental.CommunicationOptions(implementation=ways.NCCL if gpus else ways.RING)
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        devices = [device.name for device in tf.config.list_logical_devices("GPU" if gpus else "CPU")]
        if self.kind == "mirrored":
            return _mirrored(devices, gpus)
        devices = devices[:1] if self.kind == "one_device" else _dividing(devices, batch or len(devices))
        return _mirrored(devices, gpus) if len(devices) > 1 else tf.distribute.OneDeviceStrategy(devices[0])


def _mirrored(devices: list[str], gpus: list[Any]) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(devices, None if gpus else tf.distribute.ReductionToOneDevice())


def _dividing(devices: list[str], batch: int) -> list[str]:
    """The batch is part of the experiment, so it is the devices that give way."""
    count = max(count for count in range(1, len(devices) + 1) if batch % count == 0)
    if count < len(devices):
        log.warning(
            "Using %d of %d devices, since the batch of %d must divide among them. data.batch_size=%d would use all.",
            *(count, len(devices), batch, -(-batch // len(devices)) * len(devices)),
        )
    return devices[:count]


def device_names(strategy: tf.distribute.Strategy) -> list[str]:
    """Names this process's devices, as in `GPU:0 (Tesla T4)`."""
    names, gpus = [], tf.config.get_visible_devices("GPU")
    for device in map(tf.DeviceSpec.from_string, strategy.extended.worker_devices):
        kind, index = device.device_type, device.device_index or 0
        details = tf.config.experimental.get_device_details(gpus[index]) if kind == "GPU" else {}
        names.append(f"{kind}:{index}" + (f" ({details['device_name']})" if "device_name" in details else ""))
    return names


def _settled(precision: str, mixes: bool = True) -> str:
    """Returns the policy: on a GPU, `auto` is bfloat16 or else float16. What is float32 in it is never TF32."""
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if precision not in PRECISIONS:
        raise ConfigError(f"precision={precision} is unknown. {suggest(str(precision), PRECISIONS)}")
    if precision != "auto":
        return precision
    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    modern = all(gpu.get("compute_capability", (0,)) >= (8,) for gpu in details)
    return "float32" if not (details and mixes) else "mixed_bfloat16" if modern else "mixed_float16"


@contextlib.contextmanager
def policy(precision: str) -> Iterator[None]:
    """Gives the layers that are built inside a precision, and leaves the caller's own as it was."""
    before = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy(_settled(precision))
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy(before)


def set_precision(precision: str, mixes: bool = True) -> str:
    """Starts Keras afresh with a policy, and returns its name."""
    precision = _settled(precision, mixes)
    # TensorFlow adds up a layer's gradients in the order of their names, and Keras numbers those through the whole
    # process. Starting afresh keeps earlier models from changing the rounding. It also resets the policy.
    keras.utils.clear_session(free_memory=False)
    keras.mixed_precision.set_global_policy(precision)
    return precision
