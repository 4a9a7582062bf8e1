"""`datamods export`."""

import argparse
import logging

from datamods.commands.convert import write_classes
from datamods.commands.eval import open_run, restored, with_own_splits
from datamods.commands.outputs import new_path
from datamods.errors import ConfigError
from datamods.formats.files import whole
from datamods.formats.meta_dataset import embedding_record
from datamods.modules.few_shot.episodic import Episodic
from datamods.tasks.embedding import embedder

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    folder, (config, module, ledger) = new_path(flags.out), open_run(flags)
    if ledger:
        with_own_splits(module, ledger)
    scorer, _ = restored(flags, config, module if ledger else module.replace())
    if not isinstance(scorer.module, Episodic):
        raise ConfigError(f"{flags.run} is not a few-shot run, so it has no embeddings. Train one with data=few_shot.")
    embed = embedder(scorer.module, scorer.model)
    with whole(folder) as partial:
        count = write_classes(
            scorer.module, partial, lambda split, label: (embedding_record(v, label) for v in embed(split))
        )
    log.info("Wrote %d embeddings to %s", count, folder)
