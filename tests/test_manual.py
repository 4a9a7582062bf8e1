"""Runs the manual's Python, and composes and builds each of its command lines."""

import re
import shlex
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

import datamods
from datamods.commands.config import build, compose
from datamods.commands.main import _parser
from datamods.commands.overrides import as_typed
from tests.support import ROOT, class_images, events, photos, small

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        (page.name, code)
        for page in PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def commands():
    lines = [line for _, code in blocks("bash") for line in code.splitlines()]
    lines += [
        line[2:] for file in sorted((ROOT / "conf").rglob("*.yaml")) for line in file.read_text().splitlines()[:2]
    ]
    found = (re.search(r"(?:python (train)\.py|^datamods (\w+))(.*)", line) for line in lines)
    return [[match[1] or match[2], *shlex.split(match[3], comments=True)] for match in found if match]


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page) for page, code in blocks("python") if page != "walkthrough.md"]
)
def test_the_python_runs(code):
    if "import torch" in code:
        pytest.importorskip("torch")
    exec(code, {"__name__": "manual"})


@pytest.mark.parametrize("command", commands(), ids=" ".join)
def test_the_command_lines_are_valid(command):
    name, *arguments = command
    overrides = (
        [a for a in arguments if a != "-m"]
        if name == "train"
        else _parser(name).parse_intermixed_args(arguments).overrides
    )
    if "-m" in arguments:
        OverridesParser.create().parse_overrides([as_typed(override, sweeping=True) for override in overrides])
        overrides = [re.sub(r"interval\(", "", override).partition(",")[0] for override in overrides]
    config = compose(overrides)
    assert build(config["data"], "data").global_batch and build(config["trainer"], "trainer").accumulate


@pytest.mark.parametrize("task", ["Focal", "Mutual"])
def test_the_manuals_own_tasks_train(cli, monkeypatch, task):
    Path("my_tasks.py").write_text("\n".join(code for page, code in blocks("python") if page == "fine_tuning.md"))
    monkeypatch.syspath_prepend(".")
    settings = ["data=images", *small("images"), "model.width=2", "trainer.pictures=0", "trainer.steps=1"]
    cli("train", *settings, f"model.task._target_=my_tasks.{task}", "hydra.run.dir=run")
    assert (events("run", "train/peer_loss")[0] > 1) if task == "Mutual" else (events("run", "train/loss")[0] < 1)


@pytest.mark.system
def test_the_walk_through(cli, resnet, capsys):
    class_images("photos", 2), photos("new", 3)
    smaller = ["trainer.steps=1", "data.size=32", "data.batch_size=4", "trainer.pictures=0"]
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, {})
        for _, *command in map(shlex.split, code.splitlines()) if language == "bash" else ():
            cli(*command, *smaller * (command[0] == "train"))
    rows = [line.split(",")[:2] for line in Path("labels/predictions.csv").read_text().splitlines()[1:]]
    assert [line.split() for line in capsys.readouterr().out.splitlines()] == rows and len(rows) == 3
    assert Path("preview.png").exists()


def test_the_readmes_way_from_files_to_predictions(cli):
    """Its sweep is left to the tests of sweeps."""
    class_images("photos", 2), photos("new", 3)
    lines = next(code for page, code in blocks("bash") if page == "README.md" and "my_run" in code).splitlines()
    for command in (shlex.split(line.replace("python train.py", "datamods train"))[1:] for line in lines[:-1]):
        cli(*command, *["trainer.steps=1", "data.size=32", "trainer.pictures=0"] * (command[0] == "train"))
    assert len(Path("labels/predictions.csv").read_text().splitlines()) == 4


def test_a_notebook_is_shown_what_the_command_draws(cli):
    settings = small("clips")
    cli("preview", "data=clips", *settings, "--out", "look.png")
    image = datamods.load("clips", *settings).preview()
    assert image._repr_png_() == Path("look.png").read_bytes() and image.n_frames == 4


def test_links_and_the_tests_that_the_manual_names_exist():
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    for name in re.findall(r"`(test_\w+)`", (ROOT / "docs/faults.md").read_text()):
        assert f"def {name}(" in tests
