"""Joints, in the pixels of the photo."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from datamods import pictures
from datamods.errors import ConfigError
from datamods.formats import kinds
from datamods.formats.images import read_image
from datamods.modules.pose.detections import rescored, survivors
from datamods.modules.pose.inputs import Subject, subjects_of
from datamods.pipeline.feed import Batch
from datamods.pipeline.inputs import INPUTS
from datamods.pipeline.module import DataModule
from datamods.pipeline.splits import Split
from datamods.prediction.base import Predictor, png_names, write_pngs
from datamods.tasks import PoseEstimation
from datamods.tasks.pose import coco_keypoints

_DRAWN = 0.2  # The least score of a joint that is drawn.


class Joints(Predictor):
    """Gives [J, 3]: x, y and the height of the joint's peak."""

    task: PoseEstimation
    draws = True

    def answer(self, batch: Batch) -> tf.Tensor:
        points, heights = self.task.located(batch, self.task.predict(self.model, batch, training=False))
        return tf.concat([points, heights[..., None]], axis=-1)

    def _kept(self, subjects: list[Subject], joints: np.ndarray) -> Iterable[tuple[int, float]]:
        """Returns the people of one photo with their scores. A detector's are thinned as in evaluation."""
        module = self.task.module
        if subjects[0].score is None:
            return enumerate(joints[..., 2].mean(axis=1).tolist())
        scores = rescored(np.array([one.score for one in subjects]), joints[..., 2])
        sides, frame = np.array([one.box for one in subjects])[:, 2:], np.array(module.frame[::-1])
        areas, rows = ((sides / frame).max(axis=1) * module.padding) ** 2 * frame.prod(), np.arange(len(scores))
        if module.layout.sigmas:
            rows = survivors(0 * rows, joints[..., :2], areas, scores, module.layout.sigmas)
        return zip(rows.tolist(), scores[rows].tolist())

    def _drawn(self, found: tuple[str, np.ndarray]) -> bytes:
        picture, layout = read_image(found[0]), self.task.module.layout
        for joints in found[1]:
            picture = pictures.with_skeleton(picture, joints[:, :2], joints[:, 2] > _DRAWN, layout.limbs, layout.sides)
        return pictures.encode(picture)

    def write(self, module: DataModule, answers: Iterable[np.ndarray], folder: Path, draw: bool) -> None:
        part, source = module.split(INPUTS), module.data.table().source
        subject_at, people = subjects_of(source), dict[str, list[np.ndarray]]()
        if draw and not kinds.is_image(source.file_of(part.index[0])):
            raise ConfigError(f"--draw needs photos, and {source.path} holds records. Drop it.")

        def results() -> Iterator[dict[str, Any]]:
            for _, group in itertools.groupby(zip(part.index.tolist(), answers), lambda one: subject_at(one[0]).photo):
                index, found = zip(*group)
                subjects, joints, file = list(map(subject_at, index)), np.array(found, float), source.file_of(index[0])
                for row, score in self._kept(subjects, joints):
                    if draw:
                        people.setdefault(file, []).append(joints[row])
                    ids = {"image_id": subjects[row].image_id, "category_id": subjects[row].category_id}
                    keypoints = coco_keypoints(joints[row, :, :2], joints[row, :, 2]).ravel().tolist()
                    yield ids | {"keypoints": keypoints, "score": score, "file_name": source.relative(file)}

        with (folder / "keypoints_results.json").open("w") as file:
            file.writelines(f"{',' if at else '['}\n{json.dumps(result)}" for at, result in enumerate(results()))
            file.write("\n]\n")
        if draw:
            origins = part.table.catalog["origin"][part.index]
            firsts = Split(part.table, np.sort(part.index[np.unique(origins, return_index=True)[1]]))
            photos = ((file, people[file]) for file in map(source.file_of, firsts.index.tolist()))
            write_pngs(folder / "drawn", png_names(firsts), photos, self._drawn)
