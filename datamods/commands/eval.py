"""`datamods eval`."""

import argparse
import logging
import re
from pathlib import Path
from typing import Any

from datamods.commands import runs
from datamods.commands.config import SAVED, Config, build, compose, from_saved
from datamods.commands.job import build_model, build_task, finite
from datamods.commands.outputs import new_path
from datamods.commands.overrides import key_of
from datamods.errors import TrainingError
from datamods.formats.files import absolute, whole
from datamods.training.checkpoints import Checkpoints
from datamods.training.devices import set_precision
from datamods.training.loop import describe
from datamods.training.steps import Scorer

log = logging.getLogger(__name__)

_OF_THE_OLD_FILES = re.compile(r"(val|test|(val_|test_)?(low|labels))_path|limit|weights|head_boxes|group")


def _config(flags: argparse.Namespace) -> Config:
    """The run's settings and what it learned of its data, such as class ids, under the user's overrides."""
    record, keys = runs.read_run(flags.run), set(map(key_of, flags.overrides))
    config = record["config"] | {"precision": record["precision"]}
    data = config["data"] = config["data"] | record["fitted"]
    config["strategy"] |= {"kind": "auto"}
    if "data.path" in keys:  # Other data is scored whole, and nothing that describes the old files applies to it.
        data |= {key: None for key in data if _OF_THE_OLD_FILES.fullmatch(key)} | {"val_fraction": 0}
        data |= {key: dict.fromkeys(data[key]) for key in ("records", "extra", "splits", "columns") if key in data}
    for split in ("val", "test"):
        if f"data.{split}_path" in keys:
            data |= {key: None for key in (f"{split}_low_path", f"{split}_labels_path") if key in data}
    return compose(from_saved(config, flags.overrides), flags.config_dir, SAVED)


def restored(flags: argparse.Namespace) -> tuple[Scorer, dict[str, Any]]:
    """Returns a run's model, ready to score the data that the flags ask for, and its checkpoint's state."""
    flags.run = Path(absolute(flags.run.removeprefix("resume=").removeprefix("run=")))
    config = _config(flags)
    strategy = build(config["strategy"], "strategy").start()
    set_precision(config["precision"])
    task = build_task(config, build(config["data"], "data").prepare())
    with strategy.scope():
        model = build_model(config, task)
    if not (state := Checkpoints(flags.run).restore(flags.checkpoint == "best", model=model.variables)):
        raise TrainingError(f"{flags.run} has no {flags.checkpoint} checkpoint yet. Let the run go on.")
    return Scorer(strategy, task, model, build(config["trainer"], "trainer")), state


def run(flags: argparse.Namespace) -> None:
    scorer, state = restored(flags)
    task, module, keys = scorer.task, scorer.module, set(map(key_of, flags.overrides))
    split = flags.split or ("test" if "data.test_path" in keys else "val")
    name = split
    if not flags.split and "data.path" in keys and not keys & {"data.val_path", "data.test_path"}:
        split = list(module.splits)[-1]  # All of it, unless its format has splits of its own: then the last.
        name = "all" if split == "train" else split
    module.split(split)
    folder = new_path(flags.out, flags.run / f"eval-{name}")
    rows, path = scorer.rows(split), module.split(split).table.source.path
    with whole(folder) as partial:
        partial.mkdir()
        metrics = task.summarise(split, rows) | task.export(split, rows, partial)
        about = {"step": state["step"], "split": name, "path": path, "examples": len(module.split(split))}
        skipped = sum(len(table.skipped) for table in module.tables)
        demo = module.demo and not getattr(module, f"{split}_path", None)
        runs.write_json(
            partial / runs.RESULT, about | {"metrics": finite(metrics), "demo_data": demo, "skipped": skipped}
        )
    log.info("Step %d on %d examples of %s (%s): %s", state["step"], about["examples"], path, name, describe(metrics))
    log.info("Saved in %s", folder)
