"""`datamods stats`."""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from datamods.commands import console
from datamods.commands.config import build
from datamods.commands.outputs import new_path
from datamods.errors import ConfigError
from datamods.formats.files import atomic_write
from datamods.pipeline.module import DataModule

log = logging.getLogger(__name__)


def _inputs(module: DataModule) -> Iterator[np.ndarray]:
    """Yields the model's inputs for the training split, unaugmented."""
    if hasattr(module, "inputs"):
        yield from module.inputs(module.split("train"))
    else:
        yield from (np.asarray(module.pair(batch)[0])[batch["valid"]] for batch in module.eval_batches("train"))


def _moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the variance of each column. NumPy would sum a few long columns several times as slowly."""
    if rows.shape[1] > 4:
        return rows.mean(axis=0, dtype=np.float64), rows.var(axis=0, dtype=np.float64)
    mean, deviation = cv2.meanStdDev(rows[None].astype(np.float64))
    return np.ravel(mean), np.ravel(deviation) ** 2


def _shown(values: np.ndarray) -> str:
    return np.array2string(values, separator=",", formatter={"all": "{:.6g}".format}, threshold=16, max_line_width=200)


def run(flags: argparse.Namespace) -> None:
    module = build(flags.config["data"], "data")
    writes = hasattr(module, "write_mean")
    if flags.out and not writes:
        raise ConfigError("--out writes a mean file, and this datamodule takes none, as data=clips does. Drop it.")
    file = new_path(flags.out, Path("outputs", "crop_mean.npy"))
    normalises = [
        key
        for key in ("mean", "std")
        if key in module.attributes() and type(module).model_fields[key].default in (None, "auto")
    ]
    module = module.replace(**dict.fromkeys(normalises)).prepare()
    count, examples, mean, spread, total = 0, 0, np.zeros(1), np.zeros(1), np.zeros(1)
    for inputs in tqdm(_inputs(module), "Reading", unit=" batches", leave=False, disable=None):
        rows = inputs.reshape(-1, inputs.shape[-1])
        own, variance = _moments(rows)
        share = len(rows) / (count + len(rows))
        spread = spread + variance * len(rows) + (own - mean) ** 2 * count * share
        mean, count, examples = mean + (own - mean) * share, count + len(rows), examples + len(inputs)
        if writes:
            total = total + inputs.sum(axis=0, dtype=np.float64)
    before = ", before data.mean and data.std" * bool(normalises)
    log.info("The model's input over %d training examples%s, for each channel:", examples, before)
    log.info("mean: %s\nstd: %s", _shown(mean), _shown(np.sqrt(spread / count)))
    if writes:
        with atomic_write(file) as partial, open(partial, "wb") as stream:
            what = module.write_mean(stream, total / examples)
        log.info("Wrote %s. To use it:\n  %s", what, console.override("data.mean", file))
