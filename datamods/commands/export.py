"""`datamods export`."""

import argparse
import logging

from datamods.commands.eval import open_run, restored, with_own_splits
from datamods.commands.outputs import new_path
from datamods.errors import ConfigError
from datamods.formats.files import atomic_write
from datamods.tasks.embedding import embedder

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    folder, (config, module, ledger) = new_path(flags.out), open_run(flags)
    if ledger:
        with_own_splits(module, ledger)
    scorer, _ = restored(flags, config, module if ledger else module.replace())
    if not hasattr(scorer.module, "export"):
        raise ConfigError(f"{flags.run} is not a few-shot run, so it has no embeddings. Train one with data=few_shot.")
    with atomic_write(folder) as partial:
        count = scorer.module.export(partial, embedder(scorer.module, scorer.model))
    log.info("Wrote %d embeddings to %s", count, folder)
