"""A run folder's record of what the run is, and the rules for carrying it on."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from datamods.commands import format_1
from datamods.commands.config import Config
from datamods.commands.overrides import flatten, is_path
from datamods.errors import ConfigError, TrainingError
from datamods.formats.files import absolute, atomic_write
from datamods.formats.text import read_json
from datamods.training import hparams

FORMAT = 2
BOARD = "tensorboard"  # The folder of a run's events. A sweep's jobs name theirs by what differs.
RUN, RESULT, SWEEP, EXAMPLES = "run.json", "result.json", "sweep.json", "examples.npz"

# Settings that do not change what the weights become. Paths may change too, as the files' content is compared.
_BINDING = "accumulate|clip_norm|monitor|ema|freeze|rate_scales"
_FREE = re.compile(rf"resume|strategy\..*|data\.(cache\..*|skip_bad)|trainer\.(?!({_BINDING})\b).*")


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as partial:
        partial.write_text(json.dumps({"format": FORMAT, **content}, indent=2) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    record: dict[str, Any] = read_json(str(path))
    if record["format"] > FORMAT:
        raise TrainingError(f"{path} was written by a newer datamods. Upgrade to read it.")
    return record


def read_run(folder: str | Path) -> dict[str, Any]:
    path = Path(absolute(folder), RUN)
    if not path.is_file() and path.with_name(SWEEP).exists():
        raise ConfigError(f"{path.parent} is a sweep. Give one of its jobs, such as {path.with_name('0')}.")
    if not path.is_file():
        raise ConfigError(f"{path.parent} is not a run folder: it has no {RUN}. Give the folder that a run printed.")
    record = read_record(path)
    record = format_1.migrated(record) if record["format"] == 1 else record
    return record | {"xla_pixels": record["config"]["trainer"].pop(format_1.AUGMENT_ON, None) is not None}


def shown_settings(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of a run's or a job's record that HParams lists."""
    config = record["config"]
    usual = {"seed": config["seed"], "precision": record.get("precision", config["precision"])}
    return record["labels"] | usual | {"demo_data": config["data"].get("path") is None}


def show_settings(folder: Path, status: str) -> None:
    record = read_run(folder)
    hparams.write_row(folder / record.get("board", BOARD), shown_settings(record), status)


def has_started(folder: Path) -> bool:
    """Returns whether a folder holds a run that has opened its data. Until then, there is nothing to lose."""
    return (folder / RUN).exists() and read_run(folder)["started"]


def changes(saved: Config, asked: Config, may_move: Collection[str] = ()) -> list[str]:
    """Lists the differences that would make another experiment of a run."""
    old, new = dict(flatten(saved)), dict(flatten(asked))
    return [
        f"{key} was {old.get(key)} and is now {new.get(key)}"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key)
        and not _FREE.fullmatch(key)
        and key not in may_move
        and not (old.get(key) and new.get(key) and is_path(key, old[key]) and is_path(key, new[key]))
    ]


def refuse_changes(folder: Path, differences: list[str]) -> None:
    if differences:
        listed = "".join(f"\n  {difference}" for difference in differences)
        raise ConfigError(f"{folder} cannot be resumed as another experiment:{listed}\nUndo that, or start a new run.")
