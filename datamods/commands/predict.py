"""`datamods predict`."""

import argparse
import logging
from pathlib import Path

from tqdm import tqdm

from datamods.commands import startup
from datamods.commands.config import build
from datamods.commands.outputs import new_path
from datamods.commands.trained import Run, load_run
from datamods.errors import ConfigError
from datamods.formats.files import atomic_write
from datamods.pipeline.inputs import INPUTS

log = logging.getLogger(__name__)


def on_one_device(trained: Run) -> Run:
    asked = trained.config["strategy"]
    if asked["kind"] in ("mirrored", "multi_worker") or asked["cpu_devices"]:
        raise ConfigError("This command runs on one device. Drop strategy, or give it cpu.")
    build(asked if asked["kind"] == "cpu" else asked | {"kind": "one_device"}, "strategy").start(startup.said)
    return trained


def loaded(flags: argparse.Namespace) -> Run:
    options = {name: getattr(flags, name) for name in ("checkpoint", "support", "embeddings", "config_dir")}
    return on_one_device(load_run(flags.run, *flags.overrides, **options))


def run(flags: argparse.Namespace) -> None:
    folder, trained = new_path(flags.out, Path("outputs", "predictions")), loaded(flags)
    module = trained.opened(flags.path, flags.boxes)
    predictor, count = trained.predictor, len(module.split(INPUTS))
    if flags.draw and not predictor.draws:
        raise ConfigError("--draw is for pose. Drop it.")
    with atomic_write(folder) as partial:
        partial.mkdir()
        answers = tqdm(predictor.answers(module), "Predicting", count, leave=False, disable=None)
        predictor.write(module, answers, partial, flags.draw)
    written = list(folder.iterdir())
    log.info("Wrote the predictions for %s inputs to %s", f"{count:,}", written[0] if len(written) == 1 else folder)
