"""Class probabilities and embeddings."""

import csv
import logging
from collections.abc import Iterable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from datamods.errors import DataError
from datamods.formats.text import inert
from datamods.pipeline.feed import Batch
from datamods.pipeline.inputs import INPUTS
from datamods.pipeline.listing.table import NO_LABEL, SPLITS, UNUSED
from datamods.pipeline.module import DataModule
from datamods.pipeline.source import Source
from datamods.prediction.base import Predictor, write_npz
from datamods.tasks import Task
from datamods.tasks.episodes import nearness

log = logging.getLogger(__name__)


class Classes(Predictor):
    """Gives probabilities [classes]."""

    def answer(self, batch: Batch) -> tf.Tensor:
        return tf.nn.softmax(super().answer(batch))

    def write(self, module: DataModule, answers: Iterable[np.ndarray], folder: Path, draw: bool) -> None:
        with (folder / "predictions.csv").open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
            table = csv.writer(file)
            table.writerow(["path", "label", "probability"])
            for path, chances in zip(module.example_names(INPUTS), answers):
                table.writerow([inert(path), inert(self.class_names[chances.argmax()]), f"{chances.max():.6g}"])


def _labels(source: Source, index: list[int]) -> dict[str, list[str]]:
    """Returns the class names of some examples, and their splits if they all have one."""
    names, splits = source.class_set.names, source.catalog.get("split", np.full(max(index) + 1, UNUSED))[index]
    columns = {"labels": [names[label] for label in source.catalog["label"][index]]}
    return columns | ({} if UNUSED in splits else {"split": [SPLITS[split] for split in splits]})


class Vectors(Predictor):
    """Gives the embedding."""

    def __init__(self, task: Task, model: keras.Model) -> None:
        super().__init__(task, model)
        self._embed, self.class_names = task.embedder(model), None

    def answer(self, batch: Batch) -> tf.Tensor:
        return self._embed(batch[self.field])

    def _known_labels(self, module: DataModule) -> dict[str, list[str]]:
        """Returns the inputs' classes, if their path is labelled data."""
        source, index = module.data.table().source, module.split(INPUTS).index.tolist()
        try:
            if "label" in source.catalog:
                return _labels(source, index)
            if "label" in module.canvas(training=False).fields:
                labelled = module.source(source.path)
                rows = {labelled.file_of(row): row for row in range(len(labelled.catalog["origin"]))}
                if strays := [source.file_of(at) for at in index if source.file_of(at) not in rows]:
                    raise DataError(f"{strays[0]} has no class.")
                return _labels(labelled, [rows[source.file_of(at)] for at in index])
        except DataError as error:
            log.info("Every label is '%s', since this is not labelled data: %s", NO_LABEL, str(error).split(". ")[0])
        return {"labels": [NO_LABEL] * len(index)}

    def write(self, module: DataModule, answers: Iterable[np.ndarray], folder: Path, draw: bool) -> None:
        columns = self._known_labels(module) | {"paths": module.example_names(INPUTS)}
        write_npz(folder / "embeddings.npz", "embeddings", answers, columns)


class NearestClasses(Classes):
    """Gives probabilities among the classes of a support set, as an episode does."""

    def __init__(self, vectors: Vectors, support: DataModule) -> None:
        super().__init__(vectors.task, vectors.model)
        part, self._vectors = support.split(INPUTS), vectors
        if (labels := part.column("label")) is None or len(classes := np.unique(labels)) < 2:
            raise DataError(f"{part.table.source.path} is no support set. Give examples of two classes or more.")
        sums: dict[int, np.ndarray] = {}
        for label, vector in zip(labels.tolist(), vectors.answers(support)):
            sums[label] = sums.get(label, 0) + vector.ravel().astype(np.float64)
        self._prototypes = np.array([sums[label] / (labels == label).sum() for label in classes], np.float32)
        self.class_names = [part.table.source.class_set.names[label] for label in classes]

    def answer(self, batch: Batch) -> tf.Tensor:
        queries = tf.reshape(self._vectors.answer(batch), [1, -1, self._prototypes.shape[1]])
        return tf.nn.softmax(nearness(queries, self._prototypes[None], tf.eye(len(self._prototypes))[None])[0])
