"""`datamods train`: Hydra's own command line, with resuming and isolated sweeps."""

import contextlib
import dataclasses
import itertools
import logging
import os
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from datamods.commands import console, format_1, job, resuming, runs, startup, sweeps
from datamods.commands.config import GROUPS, LENGTHS, SAVED, compose, explained, from_saved, resolved
from datamods.commands.names import check_names
from datamods.commands.overrides import as_typed, is_path, key_of, quoted
from datamods.commands.search_path import register_configs
from datamods.conf_dir import CONF
from datamods.errors import ConfigError
from datamods.formats.files import absolute
from datamods.training.cluster import worker_place

log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Command:
    """What `Guard`, which Hydra builds, needs to know of the command line and to tell it."""

    arguments: list[str] = dataclasses.field(default_factory=list)
    swept: list[str] = dataclasses.field(default_factory=list)
    resuming: bool = False
    sweep: Path | None = None


_command = _Command()


class Guard(Callback):
    """Stops Hydra before it writes into the folder of an earlier run or sweep."""

    def _claim(self, folder: Path) -> None:
        with console.reported():
            if not _command.resuming and (runs.has_started(folder) or (folder / runs.SWEEP).exists()):
                advice = console.override("resume", folder)
                raise ConfigError(f"{folder} already holds a run. Choose another folder, or carry it on with {advice}.")

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        self._claim(Path(config.hydra.run.dir))

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        self._claim(folder := Path(os.path.abspath(config.hydra.sweep.dir)))
        runs.write_json(
            folder / runs.SWEEP, {"arguments": _command.arguments, "swept": _command.swept, "cwd": os.getcwd()}
        )
        _command.sweep = folder


def _labels(cfg: DictConfig) -> dict[str, Any]:
    """Every job of a sweep gives the same names, which HParams needs."""
    state = HydraConfig.get()
    keys = [key for key in map(key_of, state.overrides.task) if key != "resume"]
    labels = {key: OmegaConf.select(cfg, key) for key in keys if key not in GROUPS}
    labels = {
        key: OmegaConf.to_container(v, resolve=True) if OmegaConf.is_config(v) else v for key, v in labels.items()
    }
    return {group: state.runtime.choices.get(group) for group in GROUPS if group in ("data", "model", *keys)} | labels


def _task(cfg: DictConfig) -> float | None:
    state = HydraConfig.get()
    folder = Path(os.path.abspath(state.runtime.output_dir))
    if state.mode == RunMode.MULTIRUN:
        console.start_logging()  # A launcher may have started this process.
        config = resolved(cfg, state.overrides.task)
        if state.sweep.subdir == ".":
            folder = sweeps.place_for(folder, config, _labels(cfg))
        log.info("Job %s: %s", folder.name, " ".join(state.overrides.task))
        return sweeps.run_job(config, folder, _labels(cfg))
    with console.reported(), explained("config", (), None):
        config = resolved(cfg, state.overrides.task)
        log.info("Run folder: %s", folder)
        job.run(config, folder, _labels(cfg))
    log.info("To see the curves and pictures:\n  %s", console.tensorboard_command(folder))
    return None


def _resumed_sweep(folder: Path, arguments: list[str]) -> list[str]:
    """Returns the sweep's first command line, with any settings that are given again replaced."""
    record = runs.read_record(folder / runs.SWEEP)
    with contextlib.suppress(OSError):
        os.chdir(record["cwd"])
    new = [*arguments, f"hydra.sweep.dir={quoted(str(folder))}"]
    replaced = {*map(key_of, new), f"trainer.{format_1.AUGMENT_ON}"}
    replaced |= set(LENGTHS) if replaced.intersection(LENGTHS) else set()
    arguments = [old for old in record["arguments"] if key_of(old) not in replaced] + new
    _command.swept = record.get("swept") or list(_choices(record["arguments"]))
    if "hydra.sweep.subdir" not in map(key_of, arguments):  # Jobs then find their folders themselves.
        arguments += ["hydra.sweep.subdir=.", "++hydra.output_subdir=null"]
    return arguments


def _choices(arguments: list[str]) -> dict[str, list[str]]:
    """Returns the overrides that each swept key stands for. A continuous range stands for its start."""
    choices = {}
    for override in OverridesParser.create().parse_overrides(
        get_args_parser().parse_intermixed_args(arguments).overrides
    ):
        if override.is_sweep_override():
            values = [override.value().start] if override.is_interval_sweep() else override.sweep_string_iterator()  # type: ignore[union-attr]
            choices[override.key_or_group] = [f"{override.get_key_element()}={value}" for value in values]
    return choices


def _check_sweep(flags: Any, arguments: list[str], resumed: Path | None) -> None:
    """Finds, before any job starts, a mistyped name, and data that is no longer what a resumed sweep's jobs read."""
    with explained("config", flags.overrides, flags.config_dir):
        choices = _choices(arguments)
    _command.swept = list(dict.fromkeys([*_command.swept, *choices]))
    fixed = [one for one in flags.overrides if key_of(one) not in choices and not key_of(one).startswith("hydra")]
    groups = [values if key in GROUPS else values[:1] for key, values in choices.items() if not key.startswith("hydra")]
    jobs = [compose([*fixed, *values], flags.config_dir) for values in itertools.product(*groups)]
    started = [job for job in sweeps.jobs_in(resumed) if runs.has_started(job)] if resumed else []
    if started or flags.config_dir or any(one.startswith("+") or "_target_" in one for one in flags.overrides):
        startup.import_tensorflow(later=None)
        for config in jobs:
            check_names(config)
    moved = [one for one in fixed if is_path(key_of(one), one.partition("=")[2]) and key_of(one) not in _command.swept]
    checked = []
    for folder in started:
        saved = runs.read_run(folder)
        given = [one for one in fixed if one in moved or key_of(one).startswith(("data.cache", "data.skip_bad"))]
        config = compose(from_saved(saved["config"], given), flags.config_dir, SAVED)
        resuming.check_settings(folder, saved, config)
        if (data := (config["data"] | {"seed": 0, "augment": None}, "format_1_digests" in saved)) not in checked:
            resuming.reopened(folder, saved, config)
            checked.append(data)


def train(arguments: list[str]) -> None:
    parser = get_args_parser()
    parser.prog, name = "datamods train", "config"
    sweeping = parser.parse_intermixed_args(arguments).multirun
    arguments = [as_typed(argument, sweeping) for argument in arguments]
    given = [argument for argument in arguments if argument.startswith("resume=") and argument != "resume=null"]
    folder, _command.swept = Path(), []
    if given:
        with explained(name, given, None):
            value = OverridesParser.create().parse_override(given[-1]).value()
        folder = Path(absolute(getattr(value, "text", str(value))))
        if (folder / runs.SWEEP).exists():
            arguments = _resumed_sweep(folder, [argument for argument in arguments if argument not in given])
        elif sweeping:
            raise ConfigError(f"{folder} is not the folder of a sweep, so -m cannot resume it. Drop -m.")
        else:
            name, arguments = SAVED, from_saved(runs.read_run(folder)["config"], arguments)
            arguments.append(f"hydra.run.dir={quoted(str(folder))}")
    flags = parser.parse_intermixed_args(arguments)
    _command.arguments, _command.resuming, _command.sweep = arguments, bool(given), None
    if flags.multirun and not (flags.help or flags.hydra_help or flags.cfg or flags.info):
        _check_sweep(flags, arguments, folder if given else None)
    if not flags.multirun and (os.environ.get("TF_CONFIG") or os.environ.get("SLURM_PROCID")):
        config = compose(flags.overrides, flags.config_dir, name)
        if not worker_place(config["strategy"]["kind"])[1]:  # Hydra would make it a folder of its own.
            console.start_logging(logging.ERROR)
            job.run(config, folder, {})
            return
    register_configs()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then hands errors to us.
    sys.argv[1:] = flags.overrides + [argument for argument in arguments if argument not in flags.overrides]
    complete = False
    try:
        with explained(name, flags.overrides, flags.config_dir):
            hydra.main(str(CONF), name, version_base="1.3")(_task)()
        complete = True
    finally:
        if _command.sweep and any(_command.sweep.rglob(sweeps.JOB)):
            complete = sweeps.conclude(_command.sweep, complete)
    if not complete:
        raise SystemExit(1)
