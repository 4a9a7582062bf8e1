"""Runs the manual's Python, and composes and builds each of its command lines."""

import re
import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from datamods.commands.config import build, compose
from datamods.commands.main import _parser
from datamods.commands.overrides import as_typed
from tests.support import ROOT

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


@pytest.mark.parametrize("code", [pytest.param(code, id=page) for page, code in blocks("python")])
def test_the_python_runs(code):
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


def test_links_and_the_tests_that_the_manual_names_exist():
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    for name in re.findall(r"`(test_\w+)`", (ROOT / "docs/faults.md").read_text()):
        assert f"def {name}(" in tests
