"""Sweeps. Each job gets a process of its own, since TensorFlow's devices can be set only once in one."""

import csv
import json
import logging
import math
import re
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from datamods.commands import console, ranking, runs
from datamods.commands.config import Config
from datamods.commands.overrides import flatten
from datamods.formats.files import atomic_write, natural_order
from datamods.formats.text import inert
from datamods.training import hparams
from datamods.training.signals import on_stop

log = logging.getLogger(__name__)

JOB = "job.json"
_STOPPED = (128 + signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGINT, -signal.SIGTERM)


def _spawn(config: Config, folder: Path, labels: dict[str, Any], board: str) -> int:
    """Runs a job, passing on Ctrl-C and SIGTERM so that it saves, and then ends the sweep if there was one."""
    signals: list[int] = []
    job = {"config": config, "folder": str(folder), "labels": labels, "board": board, "sys_path": sys.path}
    root = str(Path(__file__).parents[2])  # A checkout may not be installed.
    start = f"import sys; sys.path.append({root!r}); from datamods.commands.job import main; main()"
    with subprocess.Popen([sys.executable, "-c", start], stdin=subprocess.PIPE, text=True) as child:

        def forward(number: int) -> None:
            signals.append(number)
            child.send_signal(number)

        with on_stop(forward):
            print(json.dumps(job), file=child.stdin, flush=True)
            code = child.wait()
    if signals:
        raise SystemExit(128 + signals[0])
    return code


def jobs_in(sweep: Path) -> list[Path]:
    return sorted((file.parent for file in sweep.rglob(JOB)), key=lambda job: natural_order(str(job)))


def _is_job(folder: Path, config: Config, labels: dict[str, Any], swept: Collection[str]) -> bool:
    """Returns whether a job is this one: the same experiment, with the same value of every key that was ever swept."""
    job = runs.read_record(folder / JOB)
    theirs = runs.read_run(folder)["config"] if (folder / runs.RUN).exists() else job.get("config")
    old, new = dict(flatten(theirs or {})) | job["labels"], dict(flatten(config)) | labels
    return all(old.get(key) == new.get(key) for key in swept) and not (theirs and runs.changes(theirs, config))


def place_for(sweep: Path, config: Config, labels: dict[str, Any]) -> Path:
    """Finds a resumed sweep's job by its settings, as added values shift Hydra's numbers. A new one comes last."""
    swept = runs.read_record(sweep / runs.SWEEP)["swept"]
    with filelock.FileLock(sweep / ".lock"):  # A launcher may start several at once.
        jobs = jobs_in(sweep)
        if not (folder := next((job for job in jobs if _is_job(job, config, labels, swept)), None)):
            folder = sweep / str(max((int(job.name) for job in jobs if job.name.isdecimal()), default=-1) + 1)
            runs.write_json(folder / JOB, {"labels": labels, "config": config, "exit_code": None})
    return folder


def _board_name(labels: dict[str, Any], swept: Sequence[str]) -> str:
    """TensorBoard names a run by its folder, so that says what differs, with each key cut to what tells it apart."""
    keys = [key for key in swept if key in labels]

    def short(key: str) -> str:
        parts = key.split(".")
        endings = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        return next((e for e in endings if len(e) > 3 and sum(f".{k}".endswith(f".{e}") for k in keys) == 1), key)

    name = ",".join(f"{short(key)}={str(labels[key])[-40:]}" for key in keys)
    return re.sub(r"[^\w.,=+-]+", "_", name).encode()[:200].decode(errors="ignore") or runs.BOARD


def _status(code: int | None) -> str:
    return "done" if code == 0 else "stopped" if code in (None, *_STOPPED) else "failed"


def _tags(result: dict[str, Any]) -> Iterator[str]:
    """Yields the tag of each of a job's metrics, the monitored one first."""
    for name in sorted(result["metrics"], key=lambda name: name != result["objective"]):
        split, _, rest = name.partition("/")
        yield f"{hparams.group_of(split)}/{rest}" if split in result["examples"] else f"val/{name}"


def _show_columns(sweep: Path) -> None:
    """Has HParams open on the swept settings and the monitored validation metric."""
    jobs = jobs_in(sweep)
    results = (runs.read_record(job / runs.RESULT) for job in jobs if (job / runs.RESULT).exists())
    ranked = sorted((not tag.startswith("val/"), place, tag) for one in results for place, tag in enumerate(_tags(one)))
    tags = [*dict.fromkeys(tag for *_, tag in ranked), "train/loss", "train/examples_per_second"]
    rows = [runs.shown_settings(job) for job in (runs.read_record(one / JOB) for one in jobs) if "config" in job]
    swept = [key for key in runs.read_record(sweep / runs.SWEEP)["swept"] if any(key in row for row in rows)]
    hparams.write_columns(sweep / "hparams", rows, swept, tags)


def run_job(config: Config, folder: Path, labels: dict[str, Any]) -> float:
    """Runs a job unless it has finished already. Returns its objective, or NaN if it failed."""
    finished = (folder / runs.RESULT).exists() and runs.read_run(folder)["config"] == config
    job = {"labels": labels, "config": config}
    runs.write_json(folder / JOB, job | {"exit_code": None})
    sweep = next(parent for parent in folder.parents if (parent / runs.SWEEP).exists())
    board = _board_name(labels, runs.read_record(sweep / runs.SWEEP)["swept"])
    code = 0 if finished else _spawn(config, folder, labels, board)
    runs.write_json(folder / JOB, job | {"exit_code": code})
    if code and (folder / runs.RUN).exists():  # It may have died before it could say so.
        runs.show_settings(folder, _status(code))
    elif code:
        hparams.write_row(folder / board, runs.shown_settings(job), _status(code))
    _show_columns(sweep)
    if code:
        return math.nan
    result = runs.read_record(folder / runs.RESULT)
    objective = result["metrics"].get(result["objective"])
    return math.nan if objective is None else float(objective)


def _row(folder: Path) -> dict[str, Any]:
    job = runs.read_record(folder / JOB)
    row = {"job": folder.name, **job["labels"]}
    if job["exit_code"] != 0:
        return row | {"status": _status(job["exit_code"])}
    result = runs.read_record(folder / runs.RESULT)
    best = {f"best_{key}": (result["best"] or {}).get(key) for key in ("step", "value")}
    return row | {
        "status": "done",
        "demo_data": result["demo_data"],
        "step": result["step"],
        **result["metrics"],
        **best,
    }


def _score(folder: Path) -> ranking.Score:
    result = runs.read_record(folder / runs.RESULT)
    split = next((name for name in result["examples"] if name != "train"), "train")
    name = result["objective"] if split == "val" else f"{split}/{result['objective']}"
    last = result.get("last", result["metrics"].get(name))
    labels, best = runs.read_record(folder / JOB)["labels"], (result["best"] or {}).get("value")
    return ranking.Score(folder.name, labels, name, math.nan if last is None else last, best)


def report(folder: Path) -> bool:
    """Prints and saves the table of a sweep. Returns whether every job in it is done."""
    jobs = jobs_in(folder)
    rows = list(map(_row, jobs))
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic_write(folder / "results.csv") as partial, open(partial, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(map(inert, columns)), *([inert(row.get(n)) for n in columns] for row in rows)])
    ranking.report([_score(job) for job, row in zip(jobs, rows) if row["status"] == "done"])
    if any(row.get("demo_data") for row in rows):
        log.info("These scores are on DEMO DATA, and mean nothing.")
    log.info("Each job's scores are in %s", folder / "results.csv")
    for job, row in zip(jobs, rows):
        if row["status"] == "failed":
            log.error("Job %s failed: see %s", row["job"], job / "train.log")
    return all(row["status"] == "done" for row in rows)


def conclude(folder: Path, complete: bool) -> bool:
    complete &= report(folder)
    if not complete:
        log.info("To run what is left:\n  datamods train %s", console.override("resume", folder))
    log.info("To compare the jobs:\n  %s", console.tensorboard_command(folder))
    return complete
