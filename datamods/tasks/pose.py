"""Pose estimation by heatmaps. Scores are measured in the pixels of the photo, not of the crop."""

import contextlib
import functools
import importlib.util
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from datamods import pictures
from datamods.formats.files import atomic_write
from datamods.formats.text import read_json
from datamods.modules.pose.coco import scorable, with_own_ids
from datamods.modules.pose.module import Pose
from datamods.modules.pose.sources import SCORING, AnnotationSource
from datamods.pipeline.feed import Batch
from datamods.tasks.base import Rows, Spec, Task
from datamods.tasks.peaks import decode_heatmaps

_PCK_THRESHOLDS = (0.05, 0.1, 0.2)
_NOT_IN_PCKH = ("pelvis", "thorax")


def _errors(rows: Rows) -> np.ndarray:
    return np.hypot(*np.moveaxis(rows["predicted"].astype(np.float64) - rows["source_keypoints"], -1, 0))


def oks(rows: Rows, sigmas: list[float]) -> np.ndarray:
    """Returns the object keypoint similarity of each person who has a joint that counts."""
    similarity = np.exp(-(_errors(rows) ** 2) / (2 * rows["area"][:, None] * (2 * np.array(sigmas)) ** 2 + 1e-12))
    counts = rows["scored"].sum(axis=1)
    return (similarity * rows["scored"]).sum(axis=1)[counts > 0] / counts[counts > 0]


def coco_results(rows: Rows) -> list[dict[str, Any]]:
    """Returns predictions in COCO's results format, where a coordinate is the number of a pixel."""
    joints = np.dstack([rows["predicted"].astype(np.float64) - 0.5, rows["confidence"]]).round(3)
    return [
        {"image_id": image, "category_id": category, "keypoints": person.ravel().tolist(), "score": person[:, 2].mean()}
        for (image, category), person in zip(rows["coco_ids"].tolist(), joints)
    ]


def coco_average_precision(raw: dict[str, Any], results: list[dict[str, Any]], sigmas: list[float]) -> dict[str, float]:
    """Runs pycocotools on the photos and categories that `results` cover."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO()
    truth.dataset = scorable(raw, {result["category_id"] for result in results}, len(sigmas))
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(results), "keypoints")
        scorer.params.imgIds = sorted({result["image_id"] for result in results})
        scorer.params.kpt_oks_sigmas = np.array(sigmas)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return dict(zip(("coco_ap", "coco_ap50", "coco_ap75"), map(float, scorer.stats)))


def _stages(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


class PoseEstimation(Task):
    """Image [H, W, 3] to heatmaps [h, w, J + 1], or a list of them, one for each stage, with the best last."""

    data = Pose
    objective = "pck@0.1"

    @functools.cached_property
    def spec(self) -> Spec:
        joints = len(self.module.layout.names)
        return Spec((*self.module.frame, 3), (*self.module.map_size, joints + 1), input_range=self.module.value_range)

    def loss(self, batch: Batch, outputs: Any) -> tf.Tensor:
        """The squared error of each map that is known. The background is known only if every joint's map is."""
        known = batch["visible"] | tf.reduce_any(tf.not_equal(batch["heatmaps"][..., :-1], 0.0), axis=[1, 2])
        weights = tf.cast(tf.concat([known, tf.reduce_all(known, axis=1, keepdims=True)], axis=1), tf.float32)
        errors = [tf.reduce_sum((stage - batch["heatmaps"]) ** 2, axis=[1, 2]) for stage in _stages(outputs)]
        return tf.reduce_mean(sum(errors) / len(errors) * weights, axis=1)

    def _points(self, heatmaps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        points, heights = decode_heatmaps(heatmaps[..., :-1])
        return points * np.float32(np.divide(self.module.frame, self.module.map_size)[::-1]), heights

    def score(self, batch: Batch, outputs: Any) -> dict[str, tf.Tensor]:
        points, heights = self._points(_stages(outputs)[-1])
        predicted = points * batch["to_source"][:, :1] + batch["to_source"][:, 1:]
        return {name: batch[name] for name in SCORING} | {"predicted": predicted, "confidence": heights}

    def summarise(self, split: str, rows: Rows) -> dict[str, float]:
        """PCK is against the longer side of the box. A labelled joint counts even if it lies outside the crop."""
        errors, labelled, layout = _errors(rows), rows["labelled"], self.module.layout
        scores = {"loss": rows["loss"]}
        scores |= {f"pck@{t}": (errors < t * rows["box_side"][:, None])[labelled] for t in _PCK_THRESHOLDS}
        counted = labelled & (rows["head_size"][:, None] > 0) & ~np.isin(layout.names, _NOT_IN_PCKH)
        scores["pckh@0.5"] = (errors < 0.5 * rows["head_size"][:, None])[counted]
        if layout.sigmas:
            scores["oks"] = oks(rows, layout.sigmas)
        return super().summarise(split, {name: values for name, values in scores.items() if len(values)})

    def export(self, split: str, rows: Rows, folder: Path) -> dict[str, float]:
        """Scores by COCO's rules, if the split comes from one file in its format."""
        part, sigmas = self.module.split(split), self.module.layout.sigmas
        if not isinstance(source := part.table.source, AnnotationSource):
            return {}
        first, last = (source.place(int(index))[0] for index in part.index[[0, -1]])
        if first is not last or not first.people.coco:
            return {}
        raw, results = read_json(first.path, "segmentation"), coco_results(rows)
        with atomic_write(folder / f"keypoints_{split}_results.json") as partial:
            partial.write_text(json.dumps(with_own_ids(raw, results)))
        if not sigmas or not importlib.util.find_spec("pycocotools"):
            return {}
        return coco_average_precision(raw, results, sigmas)

    def draw(self, example: Batch, output: Any) -> np.ndarray:
        heatmaps = _stages(output)[-1]
        predicted = {"keypoints": self._points(heatmaps[None])[0].numpy()[0], "heatmaps": heatmaps}
        return pictures.sheet([[self.module.draw(example)], [self.module.draw(example | predicted)]], gap=2)
