"""The pictures of a run: what the model is fed, and what it makes of that."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from datamods import cards, pictures
from datamods.pipeline.feed import Batch, finished
from datamods.tasks import Rows, Task
from datamods.training.hparams import OVERVIEW
from datamods.training.summaries import Summaries

_ORDER = "Panels are always in the order input, truth, prediction."
_ABOUT = {
    "train/inputs": "The first examples of the batch that this step was fed, without and with augmentation.",
    "train/inputs_frames": "Some frames of the clips that this step was fed.",
    "train/inputs_not_augmented": "The episode that this step was fed, as it is without augmentation.",
    "train/predictions": f"The model's output on the batch that this step was fed, after the step. {_ORDER}",
    "val/predictions": f"The model's output on the same few validation examples at each step and in each job. {_ORDER}",
    f"{OVERVIEW}/validation_example": f"The first of val/predictions. {_ORDER}",
    "val/confusion": "How many validation examples of each row's class were given each column's.",
    "val/confusion_large": "The same for up to 101 classes. See it at full size.",
}


def _rows(batch: Any, count: int) -> list[Any]:
    arrays = tf.nest.map_structure(np.asarray, batch)
    return [tf.nest.map_structure(lambda array, row=row: array[row], arrays) for row in range(count)]


class Gallery:
    """Draws up to `count` examples, or one episode. So few are run eagerly, since a trace would take longer."""

    def __init__(self, task: Task, model: keras.Model, summaries: Summaries, count: int) -> None:
        self.task, self.module, self.model, self.summaries = task, task.module, model, summaries
        self.count = min(count, 1) if self.module.episodic else count

    def _card(self, groups: dict[str, np.ndarray], example: Batch) -> np.ndarray:
        return cards.captioned(groups, self.module.caption(example), self.summaries.demo)

    def _write(self, tag: str, shown: list[np.ndarray], step: int) -> None:
        self.summaries.pictures(tag, shown, step, _ABOUT.get(tag, "A figure of the whole validation split."))

    def _predicted(self, batch: Batch, split: str) -> list[np.ndarray]:
        count = len(next(iter(batch.values())))
        outputs = self.task.predict(self.model, tf.nest.map_structure(tf.convert_to_tensor, batch), training=False)
        examples = [example | {"split": split} for example in _rows(batch, count)]
        return [self._card({"": self.task.draw(*pair)}, pair[0]) for pair in zip(examples, _rows(outputs, count))]

    def training(self, fed: Batch, position: int, step: int) -> None:
        """`fed` is the very batch that the step took, and `position` its first example's in the order of training."""
        batch, module = {name: np.asarray(values)[: self.count] for name, values in fed.items()}, self.module
        if not (count := len(next(iter(batch.values())))):
            return
        examples = _rows(batch, count)
        groups = [{"": module.draw(example)} for example in examples]
        if groups[0][""].ndim == 4:
            strips = [pictures.named(pictures.frames_of(group[""])) for group in groups]
            self._write("train/inputs_frames", [self._card({"": s}, e) for s, e in zip(strips, examples)], step)
        if module.ops():
            plain = list(map(module.draw, _rows(module.sample(position + np.arange(count), augmented=False), count)))
            if module.episodic:
                self._write("train/inputs_not_augmented", [self._card({"": plain[0]}, examples[0])], step)
            else:
                groups = [{"as stored": before, "augmented": group[""]} for before, group in zip(plain, groups)]
        self._write("train/inputs", list(map(self._card, groups, examples)), step)
        self._write("train/predictions", self._predicted(batch, "train"), step)

    @functools.cached_property
    def _held_out(self) -> list[Batch]:
        """They are spread over the split, whose order no seed changes."""
        batcher, batches = self.module.batcher, []
        total = batcher.sampler.count("val")
        for position in np.unique((2 * np.arange(self.count) + 1) * total // (2 * self.count))[:, None]:
            batch = batcher.plan("val", batcher.sampler.evaluation("val", position), augmented=False).render(0, 1)
            batches.append(
                self.task.shown(finished(self.module.finish, batcher.sampler.padded(batch, np.ones(1, bool))))
            )
        if len({tuple(value.shape for value in batch.values()) for batch in batches}) > 1:
            return batches
        return [{name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}]

    def validation(self, rows: Rows, step: int) -> None:
        if not self.count:
            return
        shown = [card for one in self._held_out for card in self._predicted(one, "val")]
        self._write("val/predictions", shown, step)
        self._write(f"{OVERVIEW}/validation_example", shown[:1], step)
        for name, figure in self.task.figures("val", rows).items():
            on_a_card = pictures.Panels.of(figure).notes
            self._write(
                f"val/{name}", [cards.captioned({"": figure}, "", self.summaries.demo) if on_a_card else figure], step
            )
