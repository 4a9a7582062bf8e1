"""`datamods export`."""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datamods.commands.eval import open_run, with_own_splits
from datamods.commands.outputs import new_path
from datamods.commands.predict import loaded, on_one_device
from datamods.commands.trained import Run
from datamods.errors import ConfigError
from datamods.formats.files import atomic_write
from datamods.labelled.writing import write_embeddings
from datamods.pipeline.splits import Split
from datamods.prediction.serving import save_model

log = logging.getLogger(__name__)


def _embeddings(flags: argparse.Namespace, folder: Path) -> int:
    """Labelled data gives records, class by class. Any other gives one array."""
    if flags.support:
        raise ConfigError("--support needs --format saved_model. Add that, or drop it.")
    config, module, ledger = open_run(flags)
    trained = on_one_device(Run(flags.run, config, flags.overrides, flags.checkpoint, embeddings=True))
    if "label" not in (table := module.data.table()).catalog:
        folder.mkdir()
        inputs = trained.on(Split(table, table.index))
        trained.predictor.write(inputs, trained.predictor.answers(inputs), folder, draw=False)
        return len(table.index)
    if ledger and module.episodic:
        with_own_splits(module, ledger)

    def embed(split: Split) -> Iterator[np.ndarray]:
        inputs = trained.on(split)
        return trained.predictor.answers(inputs)

    return write_embeddings(module if ledger or not module.episodic else module.replace(), folder, embed)


def run(flags: argparse.Namespace) -> None:
    with atomic_write(folder := new_path(flags.out)) as partial:
        if flags.format == "saved_model":
            save_model(loaded(flags).predictor, partial)
            done = "a SavedModel"
        else:
            done = f"{_embeddings(flags, partial)} embeddings"
    log.info("Wrote %s to %s", done, folder)
