import gc
import logging
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would ask the internet for its newest version.
os.environ["HF_DATASETS_OFFLINE"] = "1"
# The hub's client overflows on a wait of over 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))
os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # As below.
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads spin, on the core of the other tests.

import keras
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, settings

from datamods.commands.main import main
from datamods.pipeline.cache import leases
from datamods.pipeline.cache.folder import Cache, about
from tests.support import REPOSITORY, ROOT, SHARED, Outcome

gc.freeze()  # Keras collects garbage at the start of each run, which would go through all of TensorFlow every time.

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    os.environ["DATAMODS_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
    paths = [str(ROOT / "tests/children"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.bind(f"{folder}/warm")
        line.listen()
        os.environ["WARM_START"], number = f"{folder}/warm", line.fileno()
        with subprocess.Popen([sys.executable, "-m", "warm", str(number)], pass_fds=[number]) as server:
            line.close()
            yield
            server.kill()


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    """Afterwards the caches of its files go, since every fill measures all the others."""
    monkeypatch.chdir(tmp_path)
    yield
    for entry in Cache().entries():
        if about(entry).get("source", "").startswith(f"{tmp_path}/"):
            leases.remove(entry)


@pytest.fixture(autouse=True)
def _graph_optimiser(request, monkeypatch):
    """It takes a fifth of a few steps' time. It may reorder sums and reads, so tests of exactness keep it."""
    off = not request.node.get_closest_marker("optimised")
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": off})
    monkeypatch.setenv("UNOPTIMISED", "1" * off)


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real sample files are not here")
    return SHARED


@pytest.fixture(scope="session")
def resnet():
    """The folder of the preset, which is downloaded by name."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        files = [hub.hf_hub_download(REPOSITORY, name) for name in ("config.json", "model.safetensors")]
    except OSError as error:
        pytest.skip(f"{REPOSITORY} cannot be fetched: {error}")
    return Path(files[0]).parent


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process, which saves TensorFlow's start-up."""
    monkeypatch.setattr("sys.argv", ["datamods"])

    def run(*arguments, code=0):
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        finally:
            keras.mixed_precision.set_global_policy("float32")
            logger = logging.getLogger("datamods")
            for handler in logger.handlers:
                handler.close()
            logger.handlers, logger.propagate = [], True
        out, err = capsys.readouterr()
        assert status == code, out + err
        return Outcome(out, err)

    return run


@pytest.fixture(params=["made up", "real"])
def real(request):
    """Runs a test on made-up files, and then on the real samples, whose folder it gives."""
    return request.getfixturevalue("shared") if request.param == "real" else None
