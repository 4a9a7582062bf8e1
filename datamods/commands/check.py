"""`datamods check`."""

import argparse
import collections
import hashlib
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from datamods.commands.config import build
from datamods.commands.console import start_logging
from datamods.commands.job import scored_splits
from datamods.errors import DataError, DatamodsError
from datamods.formats.lazy import LazyClip
from datamods.pipeline.account import account
from datamods.pipeline.module import DataModule
from datamods.pipeline.splits import Split

log = logging.getLogger(__name__)


def _stored(split: Split, field: str) -> Iterator[tuple[int, Any]]:
    size = split.table.at_once or 32
    for start in range(0, len(split), size):
        index = split.index[start : start + size]
        yield from zip(index.tolist(), split.table.read(index, [field])[field])


def _balance(counts: dict[str, int]) -> str:
    ordered = sorted(counts, key=counts.__getitem__)
    if len(counts) <= 12:
        return ", ".join(f"{count} of '{label}'" for label, count in counts.items())
    marks = {"fewest": ordered[0], "median": ordered[len(counts) // 2], "most": ordered[-1]}
    return ", ".join(f"{mark} {counts[label]} of '{label}'" for mark, label in marks.items())


def _survey(module: DataModule) -> list[str]:
    """Describes each split, and returns a line for each example that is also in an earlier split."""
    log.info("%s", "\n".join(account(module)))
    canvas = module.canvas(training=False)
    field = canvas.derive[0] if canvas.derive else canvas.input
    seen: dict[bytes, tuple[str, int]] = {}
    repeats = []
    for name, split in module.splits.items():
        shapes: collections.Counter[tuple[int, ...]] = collections.Counter()
        for index, value in tqdm(_stored(split, field), f"Comparing {name}", len(split), leave=False, disable=None):
            shapes[value.shape] += 1
            hasher = hashlib.sha256(repr(value.shape).encode())
            for part in value if isinstance(value, LazyClip) else [value]:
                hasher.update(np.ascontiguousarray(part).data)
            other, first = seen.setdefault(hasher.digest()[:16], (name, index))
            if other != name:
                where = module.splits[other].table.source.where(first)
                repeats.append(f"{split.table.source.where(index)} ({name}) is identical to {where} ({other}).")
        stored = f"{min(shapes)}" if len(shapes) == 1 else f"{len(shapes)} shapes from {min(shapes)} to {max(shapes)}"
        log.info("%s: %d examples; '%s' is stored as %s", name, len(split), field, stored)
        if counts := module.data.labelling.counts(module.data.members[name]):
            log.info("  %d classes: %s", len(counts), _balance(counts))
    batch = (
        module.sample(np.arange(module.global_batch)) if "train" in module.splits else next(module.eval_batches(name))
    )
    log.info("A batch: %s", ", ".join(f"{name} {value.dtype} {value.shape}" for name, value in batch.items()))
    return repeats


def _merged(lines: list[str]) -> Iterator[str]:
    """Makes one line of neighbouring records that have the same fault."""
    parsed = (re.fullmatch(r"(.*), record (\d+): (.*)|.*", line) for line in lines)
    runs = itertools.groupby(enumerate(filter(None, parsed)), lambda x: (x[1][1], x[1][3], int(x[1][2] or 0) - x[0]))
    for (file, cause, _), run in runs:
        first, *rest = (match for _, match in run)
        yield f"{file}, records {first[2]} to {rest[-1][2]}: {cause}" if rest else first[0]


def run(flags: argparse.Namespace) -> None:
    strict: DataModule = build(flags.config["data"], "data")
    module, problems = strict.replace(skip_bad=True), []
    module.data.warns = False  # Bad examples are listed once, at the end.
    try:
        problems += _survey(module.prepare())
        module.data.set_aside_unscorable(scored_splits(module))
        if not any(table.skipped for table in module.data.tables):
            start_logging(logging.ERROR)  # Opens it again as training would, showing only a refusal.
            strict.prepare()
    except DatamodsError as error:
        problems.append(str(error))
    finally:
        start_logging()
    skipped = [error for table in module.data.tables for error in table.skipped]
    advice = " Bad examples can be left out with data.skip_bad=true." * bool(skipped and not problems)
    problems = list(dict.fromkeys(skipped + problems))
    if problems:
        lines = list(dict.fromkeys(line for problem in problems for line in problem.splitlines()))
        listed = "".join(f"  {line}\n" for line in _merged(lines))
        raise DataError(f"The data is not fit to train on:\n{listed}Faults in all: {len(lines)}.{advice}")
    log.info("The data is fit to train on.")
