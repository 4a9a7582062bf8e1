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

from tests.support import ROOT, result, save, small, smooth, vectors


def run(*command):
    env = os.environ | {
        "NUMBA_OPT": "0",
        "WARM_START": "",
        "PYTHONPATH": str(ROOT / "tests/children"),
    }  # The installed copy compiles its kernels anew.
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, *packages):
    """It borrows the libraries, but cannot see the checkout."""
    venv.create(folder)
    (next(folder.glob("lib/*/site-packages")) / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    alone = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--ignore-installed"]
    run(folder / "bin/python", "-m", "pip", "install", *alone, *packages)
    return folder


def assert_works(folder):
    settings = ["data=images", *small("images"), "model.width=2"]
    script = f"""
import datamods.commands.main as cli, datamods.conf_dir
cli.main(["preview", *{settings}, "--out", "look.png"])
cli.main(["train", *{settings}, "trainer.steps=1", "hydra.run.dir=run"])
cli.main(["predict", "run", "classes", "--out", "labels"])
print(datamods.conf_dir.CONF)
"""
    assert run(folder / "bin/python", "-c", script).splitlines()[-1].startswith(str(folder))
    assert Path("look.png").exists() and len(Path("labels/predictions.csv").read_text().splitlines()) == 37
    assert "predict" in run(folder / "bin/datamods", "--help")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with our wheel and the example plugin."""
    folder = tmp_path_factory.mktemp("installed")
    shutil.copytree(ROOT / "examples/segmentation", folder / "plugin")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder / "wheels", ROOT, folder / "plugin")
    environment(folder / "venv", *(folder / "wheels").iterdir())
    return folder


@pytest.mark.system
def test_the_wheel_ships_its_configs_under_one_top_level_name_and_works(installed):
    with zipfile.ZipFile(next(installed.glob("wheels/datamods-*"))) as wheel:
        names = wheel.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"datamods"}
    assert {"datamods/py.typed", "datamods/conf/config.yaml", "datamods/conf/skeleton/coco.yaml"} < set(names)
    assert_works(installed / "venv")


@pytest.mark.system
def test_a_git_url_installs_and_works():
    """The repository is a new one of the files that git would take, so that uncommitted work is tested too."""
    run("git", "init", "--quiet", "clone")
    git = ["git", f"--git-dir={os.path.abspath('clone/.git')}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "test")
    assert_works(environment(Path("venv").absolute(), f"git+file://{os.path.abspath('clone')}"))


@pytest.mark.system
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
