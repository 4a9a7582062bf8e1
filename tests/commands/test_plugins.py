import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, result, rooms, save, smooth, vectors


def run(*command):
    env = os.environ | {"NUMBA_OPT": "0", "WARM_START": ""}  # The installed copy compiles its kernels anew.
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with our wheel and the example plugin. It borrows the libraries, but cannot see the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    shutil.copytree(ROOT / "examples/segmentation", folder / "plugin")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder / "wheels", ROOT, folder / "plugin")
    venv.create(folder / "venv")
    run(
        *pip,
        "--python",
        folder / "venv/bin/python",
        "install",
        "--no-deps",
        "--no-index",
        *(folder / "wheels").iterdir(),
    )
    (next(folder.glob("venv/lib/*/site-packages")) / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    return folder


def test_the_wheel_ships_its_configs_under_one_top_level_name_and_trains(installed):
    with zipfile.ZipFile(next(installed.glob("wheels/datamods-*"))) as wheel:
        names = wheel.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"datamods"}
    assert {"datamods/py.typed", "datamods/conf/config.yaml", "datamods/conf/skeleton/coco.yaml"} < set(names)
    assert str(installed) in run(installed / "venv/bin/python", "-c", "import datamods.conf_dir as c; print(c.CONF)")
    run(
        installed / "venv/bin/datamods",
        "train",
        "data=objects_room",
        f"data.path={rooms()}",
        "trainer.steps=1",
        "hydra.run.dir=run",
    )
    assert result("run")["step"] == 1


def test_the_example_plugin_keeps_the_contract_and_gets_previews_sweeps_and_resume(installed):
    for seed in range(60):
        save(f"streets/images/{seed}.png", image := smooth(seed, 30, 40))
        save(f"streets/masks/{seed}.png", (image[..., 0] > 128).astype(np.uint8))
    settings = ["data=segmentation", "data.path=streets", "data.size=[16,16]", "data.val_fraction=0.25"]
    script = f"""
import datamods, datamods.testing, datamods.commands.main as cli
datamods.testing.check_datamodule(datamods.load("segmentation", *{settings[1:]}))
cli.main(["preview", *{settings}, "--out", "look"])
cli.main(["train", "-m", *{settings}, "trainer.steps=5", "hydra.sweep.dir=sweep"])
cli.main(["train", "resume=sweep/0", "trainer.steps=400"])
"""
    run(installed / "venv/bin/python", "-c", script)
    assert Path("look/preview.png").exists() and result("sweep/0")["metrics"]["mean_iou"] > 0.8


def test_a_broken_or_clashing_plugin_is_reported_and_takes_nothing_down():
    Path("site/clash/conf/data").mkdir(parents=True)
    Path("site/clash/__init__.py").write_text("raise RuntimeError")
    Path("site/clash/conf/data/pose.yaml").write_text("theirs: true")
    Path("site/x-1.dist-info").mkdir()
    Path("site/x-1.dist-info/METADATA").write_text("Name: x\nVersion: 1")
    Path("site/x-1.dist-info/entry_points.txt").write_text("[datamods.plugins]\nclash = clash\ngone = not_installed\n")
    out = run(
        "env",
        f"PYTHONPATH={os.path.abspath('site')}",
        sys.executable,
        "-m",
        "datamods",
        "train",
        "data=pose",
        "--cfg",
        "job",
    )
    assert "'clash' has a config data/pose.yaml" in out and "'gone' is ignored" in out and "datamods.Pose" in out


def test_a_local_config_dir(cli):
    Path("mine/data").mkdir(parents=True)
    Path("mine/data/ours.yaml").write_text(f"defaults: [embeddings, _self_]\npath: {vectors()}\nepisode: null\n")
    assert "train: 270 examples" in cli("check", "data=ours", "--config-dir", "mine").out
    assert "no model of its own" in cli("train", "data=ours", "--config-dir", "mine", code=1).err
    cli("train", "--config-dir", "mine", "data=ours", "model=embeddings", "trainer.steps=1", "hydra.run.dir=run")
    shutil.rmtree("mine")
    cli("train", "resume=run", "trainer.steps=2")
    assert result("run")["step"] == 2
