"""`datamods preview`."""

import argparse
import logging
from pathlib import Path

from datamods import pictures
from datamods.commands import console
from datamods.commands.config import build
from datamods.commands.outputs import new_path
from datamods.formats.files import atomic_write
from datamods.pipeline.preview import preview
from datamods.training.events import write_picture

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    out, module = new_path(flags.out, Path("outputs", "preview")), build(flags.config["data"], "data").prepare()
    named = out.suffix.lower() == ".png"
    file, folder = (out, new_path(None, Path("outputs", "preview"))) if named else (out / "preview.png", out)
    picture = preview(module, flags.examples, flags.draws)
    with atomic_write(file) as partial:
        partial.write_bytes(pictures.encode(picture))
    about = "Training examples as stored, and under several draws of the ops."
    write_picture(folder / "tensorboard", "preview", picture, about)
    log.info("Wrote %s\nTo see it in TensorBoard:\n  %s", file, console.tensorboard_command(folder))
