"""`datamods preview`."""

import argparse
import contextlib
import logging
from pathlib import Path

import numpy as np

from datamods import pictures
from datamods.commands import console
from datamods.commands.config import build
from datamods.commands.outputs import new_path
from datamods.formats.files import atomic_write
from datamods.pipeline.module import DataModule
from datamods.training.summaries import Summaries

log = logging.getLogger(__name__)


def preview(module: DataModule, examples: int, draws: int) -> np.ndarray:
    """Returns a row for each of the first training examples: unaugmented, as training first sees it, then redrawn."""
    positions, columns = np.arange(1 if module.episodic else examples), []
    for column in range(1 + (draws if module.ops() else 0)):
        batch = module.sample(positions, augmented=column > 0, redraw=max(column - 1, 0))
        rows = [{name: value[row] for name, value in batch.items()} for row in positions]
        columns.append([pictures.captioned(module.draw(row), module.caption(row)) for row in rows])
    if len(columns) == 1:
        return pictures.grid(columns[0])
    heads = [pictures.text(f"draw {column}" if column else "as stored") for column in range(len(columns))]
    return pictures.sheet([heads, *zip(*columns)], gap=8)


def run(flags: argparse.Namespace) -> None:
    out, module = new_path(flags.out, Path("outputs", "preview")), build(flags.config["data"], "data").prepare()
    named = out.suffix.lower() == ".png"
    file, folder = (out, new_path(None, Path("outputs", "preview"))) if named else (out / "preview.png", out)
    picture = preview(module, flags.examples, flags.draws)
    with atomic_write(file) as partial:
        partial.write_bytes(
            pictures.encode(pictures.captioned(picture, "DEMO DATA") if module.path is None else picture)
        )
    with contextlib.closing(Summaries(folder / "tensorboard", module.path is None)) as summaries:
        summaries.pictures("preview", [picture], 0)
    log.info("Wrote %s\nTo see it in TensorBoard:\n  %s", file, console.tensorboard_command(folder))
