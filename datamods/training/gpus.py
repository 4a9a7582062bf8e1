"""Why TensorFlow sees no GPU on a machine that has one."""

import ctypes.util
import importlib.metadata
import logging
import os
import re
import shutil
import subprocess

from datamods.errors import TrainingError

log = logging.getLogger(__name__)

_KERNEL_DRIVER = "/proc/driver/nvidia/version"
_REASON = re.compile(r"could not load|cannot dlopen|cuinit|cuda_error|ignoring visible gpu|does not match", re.I)
_PREFIX = re.compile(r"^.*?\.(cc|h):\d+\] ")


def driver() -> str | None:
    """Returns what NVIDIA's driver says of itself, if there is one. Under WSL, only its program shows it."""
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        try:
            done = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=20)
        except subprocess.TimeoutExpired:
            return "nvidia-smi does not answer"
        if not done.returncode or os.path.exists(_KERNEL_DRIVER):
            return "; ".join(dict.fromkeys((done.stdout + done.stderr).strip().splitlines()))
    return "its kernel module is loaded" if os.path.exists(_KERNEL_DRIVER) else None


def cuda_libraries() -> list[str]:
    """Returns each cuDNN that is installed, by pip or for the whole system. Nobody has it but for a GPU."""
    found = (one for one in importlib.metadata.distributions() if str(one.name).lower().startswith("nvidia-cudnn"))
    return [f"{one.name} {one.version}" for one in found] + list(filter(None, [ctypes.util.find_library("cudnn")]))


def explain_absence(said: str) -> None:
    """Raises or warns, unless the machine has no GPU or hides it on purpose. `said` is TensorFlow's start-up output."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (about := driver()):
        return
    reasons = [_PREFIX.sub("", line)[:300] for line in said.splitlines() if _REASON.search(line)]
    told = "".join(f"\n  {reason}" for reason in dict.fromkeys(reasons)) or " nothing."
    cause = f"This machine has an NVIDIA driver ({about}), but TensorFlow sees no GPU. It said:{told}\n"
    if libraries := cuda_libraries():
        raise TrainingError(
            f"{cause}CUDA's libraries are installed ({', '.join(libraries)}), so they or the driver do not suit it. "
            "Run `pip install 'tensorflow[and-cuda]'`, check CUDA_VISIBLE_DEVICES, or update the driver. "
            "`datamods doctor` tells more, and strategy=cpu asks for the CPU."
        )
    log.warning(
        "RUNNING ON THE CPU. %sCUDA's libraries are not installed. Add them with `pip install 'tensorflow[and-cuda]'`, "
        "or set strategy=cpu to hide this.",
        cause,
    )
