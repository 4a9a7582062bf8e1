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
from datamods.formats.files import whole
from datamods.modules.clips.module import Clips
from datamods.modules.few_shot.episodic import Episodic
from datamods.pipeline.module import DataModule

log = logging.getLogger(__name__)


def _inputs(module: DataModule) -> Iterator[np.ndarray]:
    """Yields the model's inputs for the training split, unaugmented."""
    if isinstance(module, Episodic):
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
    clips = isinstance(module, Clips)
    if flags.out and not clips:
        raise ConfigError("--out writes the mean clip, so it needs data=clips. Drop it.")
    file = new_path(flags.out, Path("outputs", "crop_mean.npy"))
    module = (module.replace(mean=None) if clips else module).prepare()
    count, examples, mean, spread, total = 0, 0, np.zeros(1), np.zeros(1), np.zeros(1)
    for inputs in tqdm(_inputs(module), "Reading", unit=" batches", leave=False, disable=None):
        rows = inputs.reshape(-1, inputs.shape[-1])
        own, variance = _moments(rows)
        share = len(rows) / (count + len(rows))
        spread = spread + variance * len(rows) + (own - mean) ** 2 * count * share
        mean, count, examples = mean + (own - mean) * share, count + len(rows), examples + len(inputs)
        if clips:
            total = total + inputs.sum(axis=0, dtype=np.float64)
    log.info("The model's input over %d training %s, for each channel:", examples, "clips" if clips else "examples")
    log.info("mean: %s\nstd: %s", _shown(mean), _shown(np.sqrt(spread / count)))
    if clips:
        with whole(file) as partial, open(partial, "wb") as stream:
            np.save(stream, module.restore(total / examples)[..., ::-1].astype(np.float32))
        log.info("Wrote the mean clip (BGR, 0 to 255). To use it:\n  %s", console.override("data.mean", file))
