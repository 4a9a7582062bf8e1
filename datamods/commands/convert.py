"""`datamods convert`: each datamodule's files in the format that its original loader reads."""

import argparse
import logging
from pathlib import Path

from datamods.commands import console
from datamods.commands.config import build
from datamods.commands.outputs import new_path
from datamods.errors import ConfigError
from datamods.formats.files import atomic_write
from datamods.pipeline.listing.table import SPLITS

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    folder, module = new_path(flags.out), build(flags.config["data"], "data")
    if not hasattr(module, "convert"):
        raise ConfigError(f"{type(module).__name__} has no record format to convert to.")
    if isinstance(module.path, str) and folder.is_relative_to(module.data.paths[0]):
        raise ConfigError(f"{folder} lies inside the data that it is made from. Give an --out elsewhere.")
    with atomic_write(folder) as partial:
        count, settings = module.convert(partial, flags.shards)
    splits = {"path" if name == "train" else f"{name}_path": Path(name) for name in SPLITS if (folder / name).is_dir()}
    shown = [
        console.override(f"data.{key}", folder / value) if isinstance(value, Path) else f"'data.{key}={value}'"
        for key, value in ({"path": Path()} | splits | settings).items()
    ]
    log.info("Wrote %d examples. To read them:\n  %s", count, " ".join(shown))
