"""Runs a model over unlabelled inputs, which pass through the datamodule just as evaluation examples do."""

import collections
import functools
import itertools
import logging
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from datamods.errors import SKIP_ADVICE, DataError
from datamods.pipeline.batcher import Batcher
from datamods.pipeline.feed import Batch
from datamods.pipeline.inputs import INPUTS
from datamods.pipeline.module import DataModule
from datamods.pipeline.sampling import Shuffled
from datamods.pipeline.source import attempt
from datamods.pipeline.splits import Split
from datamods.pipeline.threads import in_order, workers
from datamods.tasks import Task

log = logging.getLogger(__name__)

_MOST_A_BATCH = 64


class Predictor:
    """Gives one array for each input. This base, which serves a plugin's task, gives the model's last output.

    `task` needs no data. Each `module` below is one of `on_inputs`.
    """

    stacks = True  # Whether all answers have one shape.
    draws = False  # Whether `write` can also draw them.

    def __init__(self, task: Task, model: keras.Model) -> None:
        self.task, self.model, self.class_names = task, model, task.module.class_names
        self.field: str = task.module.canvas(training=False).input
        self._traced = functools.cache(self._trace)

    def answer(self, batch: Batch) -> tf.Tensor:
        """Returns [B, ...], for any B. It is traced, and is also what a served model computes."""
        return tf.nest.flatten(self.task.predict(self.model, batch, training=False))[-1]

    def write(self, module: DataModule, answers: Iterable[np.ndarray], folder: Path, draw: bool) -> None:
        write_npz(folder / "predictions.npz", "predictions", answers, {"paths": module.example_names(INPUTS)})

    def _trace(self, *fields: tuple[str, tf.TensorSpec]) -> Any:
        return tf.function(self.answer, autograph=False).get_concrete_function(dict(fields))

    def _run(self, batch: Batch) -> np.ndarray:
        """Pictures of any size share one trace."""
        specs = {name: tf.TensorSpec(value.shape, value.dtype) for name, value in batch.items()}
        if not self.stacks:
            specs[self.field] = tf.TensorSpec([1, *self.task.spec.input_shape])
        return self._traced(*specs.items())({name: tf.constant(value) for name, value in batch.items()}).numpy()

    def batcher(self, module: DataModule) -> Batcher:
        """A few inputs are not padded to a whole batch, and yet make few sizes to trace."""
        sampler = Shuffled(module.data, _MOST_A_BATCH, 0) if module.episodic else module.sampler()
        sampler.batch_size = min(sampler.batch_size, _MOST_A_BATCH, 1 << (sampler.count(INPUTS) - 1).bit_length())
        return Batcher(module, sampler)

    def _views(self, module: DataModule) -> Iterator[tuple[int, np.ndarray]]:
        wanted = tf.TensorShape(self.task.spec.input_shape)
        for batch in self.batcher(module).evaluation(INPUTS):
            if (shape := batch[self.field].shape[1:]) and not wanted.is_compatible_with(shape[-len(wanted) :]):
                where = module.data.table().source.where(batch["index"][0])
                raise DataError(
                    f"{where} is {shape}, but the model takes {wanted}. Give inputs like those of training."
                )
            yield from itertools.compress(zip(batch["index"].tolist(), self._run(batch)), batch["valid"])

    def _readable(self, module: DataModule) -> Iterator[tuple[int, np.ndarray]]:
        try:
            yield from self._views(module)
        except DataError as error:
            raise DataError(f"{error} {SKIP_ADVICE}") from None

    def answers(self, module: DataModule) -> Iterator[np.ndarray]:
        """Yields each input's answer in order: the mean of its views, if it has several."""
        if not len(module.split(INPUTS)):
            return
        for index, views in itertools.groupby(self._readable(module), lambda view: view[0]):
            first, *others = (answer for _, answer in views)
            if not np.isfinite(answer := np.mean([first, *others], axis=0) if others else first).all():
                where = module.data.table().source.where(index)
                raise DataError(f"The model gives NaN or infinity for {where}. Try precision=float32.")
            yield answer

    def skip_bad(self, module: DataModule) -> None:
        """Leaves out the inputs that cannot be read, which takes reading each once more."""
        batcher, part = self.batcher(module), module.split(INPUTS)
        views = np.arange(batcher.sampler.count(INPUTS)).reshape(len(part), -1)

        def read(positions: np.ndarray) -> None:
            batcher.plan(INPUTS, batcher.sampler.evaluation(INPUTS, positions), False).render(0, len(positions))

        faults = list(in_order(functools.partial(attempt, read), views, workers()))
        if all(faults):
            raise faults[0]
        if skipped := [*part.table.skipped, *map(str, filter(None, faults))]:
            log.warning("Skipping %d bad inputs:\n  %s", len(skipped), "\n  ".join(skipped))
        module.data.assign({INPUTS: [part.subset(np.array([fault is None for fault in faults]))]})


def write_npz(path: Path, name: str, rows: Iterable[np.ndarray], columns: dict[str, list[Any]]) -> None:
    """Writes the array `name` a row at a time, and then the other columns, which say how many rows there are."""
    rows, count = iter(rows), len(next(iter(columns.values())))
    first = next(rows)
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
            header = {"descr": first.dtype.str, "fortran_order": False, "shape": (count, *first.shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for row in itertools.chain([first], rows):
                file.write(row.tobytes())
        for key, values in columns.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                np.save(file, np.array(values))


def png_names(part: Split) -> list[str]:
    """Names a PNG after each example's file. It keeps that file's suffix, or gains a number, if it must to differ."""
    source = part.table.source
    files = [source.relative(source.file_of(index)) for index in part.index.tolist()]
    stems = {file: os.path.splitext(file)[0] for file in files}
    examples, alike = collections.Counter(files), collections.Counter(stem.lower() for stem in stems.values())
    return [
        f"{file if alike[stems[file].lower()] > 1 else stems[file]}{f'-{index:06}' * (examples[file] > 1)}.png"
        for file, index in zip(files, part.index.tolist())
    ]


def write_pngs(folder: Path, names: Iterable[str], answers: Iterable[Any], encode: Callable[[Any], bytes]) -> None:
    def write(named: tuple[str, Any]) -> None:
        (path := folder / named[0]).parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(encode(named[1]))

    collections.deque(in_order(write, zip(names, answers), workers()), maxlen=0)
