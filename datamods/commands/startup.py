"""Imports TensorFlow, and keeps its own messages off the console. They are written in C++, straight to descriptor 2."""

import contextlib
import faulthandler
import importlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

log = logging.getLogger(__name__)

_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_ALL = {_LEVEL: "0", "TF_CPP_VMODULE": "dso_loader=1"}  # Only with the second does it name a library that is missing.

said = ""  # By TensorFlow, while it started and looked for GPUs.


@contextlib.contextmanager
def _stderr_to(file: IO[bytes]) -> Iterator[None]:
    console = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(console, 2)
        os.close(console)


def _imported(settings: dict[str, str]) -> Any:
    """TensorFlow reads its settings once, so the processes that this one starts need not inherit them."""
    global said
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    with tempfile.TemporaryFile() as noise:
        with _stderr_to(noise):
            (tf := importlib.import_module("tensorflow")).config.list_physical_devices()
        noise.seek(0)
        said = noise.read().decode(errors="replace")
    for name, value in before.items():
        os.environ.pop(name) if value is None else os.environ.update({name: value})
    log.debug("TensorFlow said while starting:\n%s", said)
    return tf


def import_tensorflow(later: Path | str | None = os.devnull) -> None:
    """What it says after starting goes to the file `later`, for the rest of the process; None shows only its errors.

    TF_CPP_MIN_LOG_LEVEL=0 shows everything. A process that has TensorFlow already is left as it is.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if "tensorflow" in sys.modules:
        return
    if os.environ.get(_LEVEL, "3") != "3":
        _imported({})
        print(said, end="", file=sys.stderr)
        return
    tf = _imported(_ALL if later else {_LEVEL: "2"})
    if not later:
        tf.get_logger().setLevel(logging.ERROR)
        return
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    faulthandler.enable(sys.stderr)  # A crash in C++ must not look like silence.
    with open(later, "ab") as file:
        os.dup2(file.fileno(), 2)
