"""`datamods eval`."""

import argparse
import contextlib
import logging
import os
from typing import Any, NamedTuple

from datamods.commands import format_1, runs, startup
from datamods.commands.building import build_model, build_task
from datamods.commands.config import SAVED, Config, build, compose, from_saved, settings_class, unset
from datamods.commands.job import finite
from datamods.commands.ledger import Ledger, identities, named_classes
from datamods.commands.names import check_names
from datamods.commands.outputs import new_path
from datamods.commands.overrides import key_of, places_in
from datamods.commands.resuming import undivided, warn_of_other_decoder
from datamods.commands.trained import on_this_machine, restore, started
from datamods.errors import ConfigError, DataError, DatamodsError
from datamods.formats.files import atomic_write, is_url
from datamods.pipeline.module import DataModule
from datamods.pipeline.splits import Split
from datamods.settings import Settings
from datamods.training.devices import set_precision
from datamods.training.loop import describe
from datamods.training.steps import Scorer

log = logging.getLogger(__name__)

_EVALUATION = ("val", "test")
_HINTS = ("splits", "columns")


def _beside_a_path(kind: type[Settings]) -> list[str]:
    """Returns the settings that go with `path`, and that `val_path` has its own of."""
    return [key for key in kind.marked("of_the_files") if f"val_{key}" in kind.attributes()]


def _config(flags: argparse.Namespace, record: dict[str, Any], hints: bool = True) -> Config:
    """The run's settings and what it learned of its data, such as class ids, under the user's overrides."""
    keys, config = set(map(key_of, flags.overrides)), record["config"] | {"precision": record["precision"]}
    data = old = config["data"] | record["fitted"]
    kind = settings_class(data)
    beside = _beside_a_path(kind)
    if "data.path" in keys:  # Nothing that describes the old files applies, unless their split is asked for.
        data = unset(data, [*kind.marked("of_the_files"), *_HINTS * (not hints)]) | {"val_fraction": 0}
        data = unset(data, ["classes"] * (flags.command == "export"))  # An embedding needs no known class.
        for split in _EVALUATION:
            path = old.get(f"{split}_path") or ""
            if split != getattr(flags, "split", None) or not (is_url(path) or os.path.exists(path)):
                data = unset(data, [f"{split}_{key}" for key in ("path", *beside)])
    for start in ("", *(f"{split}_" for split in _EVALUATION)):
        if f"data.{start}path" in keys:
            data = unset(data, [start + key for key in beside])
            for key, mark in kind.marked("restated").items():
                if (
                    old.get(key) or old.get(start + key) not in (None, mark.unset)
                ) and f"data.{start}{key}" not in keys:
                    raise ConfigError(
                        f"{flags.run} had {mark.detail}. Give those of data.{start}path as data.{start}{key}, or "
                        f"ask for {mark.unset} ones with data.{start}{key}=null."
                    )
    config |= {"data": data, "strategy": on_this_machine(config["strategy"])}
    return compose(from_saved(config, flags.overrides), flags.config_dir, SAVED)


def _opened(flags: argparse.Namespace, record: dict[str, Any]) -> tuple[Config, DataModule]:
    """Other data is first read as the run's was, since it may be that data moved, and then by what it says itself."""
    check_names(config := _config(flags, record))
    try:
        return config, undivided(build(config["data"], "data"))
    except DatamodsError:
        if (plain := _config(flags, record, hints=False)) == config:
            raise
        return plain, undivided(build(plain["data"], "data"))


def _ledger(flags: argparse.Namespace, record: dict[str, Any], module: DataModule) -> Ledger | None:
    """Returns None for a format 1 run whose data is no longer there as it read it."""
    if "format_1_digests" not in record:
        return Ledger.load(flags.run)
    data = record["config"]["data"]
    paths = {key: getattr(module, key) for key in places_in(data) if getattr(module, key)}
    for settings in (data, data | paths)[: 1 + (data | paths != data)]:
        with contextlib.suppress(DatamodsError):
            own = undivided(build(settings, "data"))
            if format_1.rebuild_splits(own, record)[0]:
                for part in (part for parts in own.data.members.values() for part in parts):
                    identities(part)
                return Ledger.of(own)
    return None


def _own(module: DataModule, ledger: Ledger, split: str) -> tuple[list[Split], int]:
    """Finds the run's examples of a split: where they were, which spares reading the rest, or else anywhere."""
    same_size = [len(table.catalog["origin"]) for table in module.data.tables] == [
        len(e.splits) for e in ledger.entries
    ]
    if same_size:
        parts = ledger.members_in(module.data.tables)[split]
        unread = ledger.hashes_in(split) == 0  # The run stopped before it scored them, so only their places are known.
        if unread.any() and not list(ledger.differences(module.data.tables)):
            return parts, 0
        if not (found := ledger.found_in(parts, split))[1]:
            return found
    likeliest = module.data.members.get(split, [])
    tables = sorted(module.data.tables, key=lambda table: not any(part.table is table for part in likeliest))
    return ledger.found_in([Split(table, table.index) for table in tables], split)


class _Choice(NamedTuple):
    name: str
    parts: list[Split]
    as_asked: bool = False  # They may include examples that were trained on.
    own: bool = False  # They are the run's own, as opposed to other data.


def _chosen(flags: argparse.Namespace, module: DataModule, ledger: Ledger | None) -> _Choice:
    keys, members = set(map(key_of, flags.overrides)), module.data.members
    given = [name for name in module.extra if f"data.extra.{name}" in keys and name in members]
    if len(given) > 1 and not flags.split:
        raise ConfigError(f"One set is scored at a time. Choose among {', '.join(given)} with --split.")
    name = flags.split or "".join(given) or ("test" if "data.test_path" in keys and module.test_path else "val")
    other_data = "data.path" in keys
    if not other_data and (
        dividing := [key for key in keys if key.split(".")[:2][-1] in module.marked("divides") and key[:5] == "data."]
    ):
        raise ConfigError(f"{dividing[0]} cannot apply: a run is scored on its own splits. Drop it, or give data.path.")
    if name == "all":
        others = module.data.evaluation_paths.values()
        return _Choice(
            name, [Split(one, one.index) for one in module.data.tables if one.source.path not in others], True
        )
    if keys & {f"data.{name}_path", f"data.extra.{name}"} and name in members:
        return _Choice(name, members[name])
    if ledger and name in ledger.names:
        parts, gone = _own(module, ledger, name)
        if not gone or (module.skip_bad and any(map(len, parts)) and (flags.split or not other_data)):
            if gone:
                log.info("%d of the run's %s examples are gone or have changed, and are left out.", gone, name)
            return _Choice(name, parts, name == "train", own=True)
        if not other_data or (flags.split and name not in members.keys() - {"train"}):
            raise DataError(
                f"{gone:,} of the run's {len(ledger.hashes_in(name)):,} {name} examples are gone or have changed. "
                "Restore them, or score the rest with data.skip_bad=true."
            )
    elif not other_data and not ledger:
        raise DataError(
            f"The splits of {flags.run}, a format 1 run, cannot be rebuilt: its files have changed or were misread. "
            "Give data.path other data to score."
        )
    elif not other_data or (flags.split and name not in members):
        known = ", ".join(ledger.names if ledger else members)
        raise DataError(f"The run has no '{name}' split, only: {known}. Choose one, or set data.{name}_path.")
    name = flags.split or list(members)[-1]  # All of it, unless its format has splits of its own: then the last.
    return _Choice("all" if name == "train" and not flags.split else name, members[name], flags.split == "train")


def _check_own(flags: argparse.Namespace, module: DataModule, ledger: Ledger, parts: list[Split]) -> None:
    """Refuses other files beside the examples than the run's, unless they were named, and tells of any other change."""
    keys = set(map(key_of, flags.overrides))
    restated = tuple(module.marked("restated"))
    if not any(key.endswith(restated) for key in keys):
        for file in (file for part in parts for file in ledger.read_otherwise(part)):
            raise DataError(f"{file} is not the input that the run had. Restore it, or name it again.")
    if not any(key.endswith("path") for key in keys):
        for change in ledger.differences(module.data.tables):
            log.info("Since the run, %s. Labels are taken as they are now.", change)


def restored(flags: argparse.Namespace, config: Config, module: DataModule) -> tuple[Scorer, dict[str, Any]]:
    """Returns a run's model, ready to score the datamodule, and its checkpoint's state."""
    strategy = build(config["strategy"], "strategy").start(startup.said)
    set_precision(config["precision"])
    task = build_task(config, module.prepare())
    with strategy.scope():
        model = build_model(config, task.spec)
    state = restore(flags.run, flags.checkpoint, model)
    return Scorer(strategy, task, model, build(config["trainer"], "trainer")), state


def open_run(flags: argparse.Namespace) -> tuple[Config, DataModule, Ledger | None]:
    flags.run, record = started(flags.run)
    config, module = _opened(flags, record)
    warn_of_other_decoder(record, module)
    ledger = _ledger(flags, record, module)
    if ledger and module.limit and "data.limit" not in map(key_of, flags.overrides):
        wanted = [name for name in ledger.names if name != "train" or getattr(flags, "split", None) == name]
        if any(_own(module, ledger, name)[1] for name in wanted):  # Once the data has grown, the limit picks others.
            module = undivided(module.replace(limit=None))
    return config, module, ledger


def with_own_splits(module: DataModule, ledger: Ledger) -> None:
    """Gives the run's held-out examples their splits. Whatever else the data has come to hold stays where it is."""
    held = {name: _own(module, ledger, name)[0] for name in ledger.names if name != "train"}
    members = {name: list(parts) for name, parts in module.data.members.items()}
    for taken in (part for parts in held.values() for part in parts):
        members = {name: [part.without(taken) for part in parts] for name, parts in members.items()}
    module.data.assign(members | {name: parts for name, parts in held.items() if any(map(len, parts))})


def run(flags: argparse.Namespace) -> None:
    config, module, ledger = open_run(flags)
    name, parts, as_asked, own = _chosen(flags, module, ledger)
    if ledger and own:
        _check_own(flags, module, ledger, parts)
    count = sum(map(len, parts))
    if ledger and not as_asked:
        parts = [part.subset(~ledger.trained(part)) for part in parts]
    if trained := count - sum(map(len, parts)):
        if trained == count:
            raise DataError(f"The run was trained on all of these {count:,} examples. To score them, add --split all.")
        log.info("%d examples are left out, since the run was trained on them.", trained)
    split = "train" if name == "all" else name
    module.data.assign({split: parts})
    if not ledger:
        name = "all"
        log.warning("Which examples this run trained on is no longer known, so these are not reported as held out.")
    elif (
        module.episodic and split != "train" and not own and (seen := named_classes(module, split) & {*ledger.classes})
    ):
        raise DataError(
            f"The run was trained on {len(seen)} of these classes, such as '{min(seen)}', but episodes must be "
            "scored on unseen classes. If they only have the same names or numbers, set data.episode.own_ids=true."
        )
    scorer, state = restored(flags, config, module)
    task, folder = scorer.task, new_path(flags.out, flags.run / f"eval-{name}")
    module.data.set_aside_unscorable([split])
    rows, path = scorer.rows(split), ", ".join(part.table.source.path for part in module.data.members[split])
    with atomic_write(folder) as partial:
        partial.mkdir()
        metrics = task.summarise(split, rows) | scorer.exported(split, rows, partial)
        about = {"step": state["step"], "split": name, "path": path, "examples": len(module.split(split))}
        left_out = {"skipped": sum(len(table.skipped) for table in module.data.tables), "left_out_as_trained": trained}
        demo = module.path is None and split not in module.data.evaluation_paths
        runs.write_json(partial / runs.RESULT, about | {"metrics": finite(metrics), "demo_data": demo} | left_out)
    log.info("Step %d on %d examples of %s (%s): %s", state["step"], about["examples"], path, name, describe(metrics))
    log.info("Saved in %s", folder)
