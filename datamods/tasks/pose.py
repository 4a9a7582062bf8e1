"""Pose estimation by heatmaps. Scores are measured in the pixels of the photo, not of the crop."""

import contextlib
import functools
import importlib.util
import io
import json
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from datamods import pictures
from datamods.errors import ConfigError
from datamods.formats.files import atomic_write
from datamods.formats.jpeg import DEFAULT_QUALITY
from datamods.formats.text import read_json
from datamods.modules.pose.coco import scorable, with_own_ids
from datamods.modules.pose.detections import DetectionSource, coco_part, detections, rescored, survivors
from datamods.modules.pose.module import Pose
from datamods.modules.pose.sources import SCORING
from datamods.pipeline.feed import Batch
from datamods.pipeline.inputs import INPUTS
from datamods.pipeline.splits import Split
from datamods.tasks.base import Rows, Spec, Task
from datamods.tasks.peaks import decode_heatmaps
from datamods.tf_data.datasets import known_maps

_PCK_THRESHOLDS = (0.05, 0.1, 0.2)
_NOT_IN_PCKH = ("pelvis", "thorax")


def _errors(rows: Rows) -> np.ndarray:
    return np.hypot(*np.moveaxis(rows["predicted"].astype(np.float64) - rows["source_keypoints"], -1, 0))


def oks(rows: Rows, sigmas: list[float]) -> np.ndarray:
    """Returns the object keypoint similarity of each person who has a joint that counts."""
    similarity = np.exp(-(_errors(rows) ** 2) / (2 * rows["area"][:, None] * (2 * np.array(sigmas)) ** 2 + 1e-12))
    counts = rows["scored"].sum(axis=1)
    return (similarity * rows["scored"]).sum(axis=1)[counts > 0] / counts[counts > 0]


def coco_keypoints(points: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Returns [..., J, 3], where a coordinate is the number of a pixel."""
    return np.concatenate([points.astype(np.float64) - 0.5, heights[..., None]], axis=-1).round(3)


def coco_results(rows: Rows, scores: np.ndarray | None = None) -> list[dict[str, Any]]:
    """Returns predictions in COCO's results format."""
    joints = coco_keypoints(rows["predicted"], rows["confidence"])
    scores = joints[..., 2].mean(axis=1) if scores is None else scores
    return [
        {"image_id": image, "category_id": category, "keypoints": person.ravel().tolist(), "score": score}
        for (image, category), person, score in zip(rows["coco_ids"].tolist(), joints, scores.tolist())
    ]


def coco_average_precision(
    raw: dict[str, Any], results: list[dict[str, Any]], sigmas: list[float], photos: list[int] | None = None
) -> dict[str, float]:
    """Runs pycocotools on the categories that `results` cover, and on their photos unless others are given."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO()
    truth.dataset = scorable(raw, {result["category_id"] for result in results}, len(sigmas))
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(results), "keypoints")
        scorer.params.imgIds = photos or sorted({result["image_id"] for result in results})
        scorer.params.kpt_oks_sigmas = np.array(sigmas)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return dict(zip(("coco_ap", "coco_ap50", "coco_ap75"), map(float, scorer.stats)))


def _detected(module: Pose) -> dict[str, DetectionSource]:
    if not module.layout.sigmas or not importlib.util.find_spec("pycocotools"):
        raise ConfigError(
            "data.boxes_path needs a skeleton with sigmas, and pycocotools from our `pose` extra. Unset it."
        )
    scored = {name: split for name, split in module.splits.items() if name != "train"} or module.splits
    return detections(module.data.local(str(module.boxes_path)), scored)


def _stages(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


class PoseEstimation(Task):
    """Image [H, W, 3] to heatmaps [h, w, maps], or a list of them, one for each stage, with the best last.

    With `flip_test`, evaluation averages the maps with those of the mirror image.
    """

    data = Pose
    objective = "pck@0.1"

    def __init__(self, module: Pose, flip_test: bool = False) -> None:
        super().__init__(module)
        self.flip_test, self._joints = flip_test, len(module.layout.names)
        if flip_test and (module.layout.mirror is None or module.has_directions):
            raise ConfigError(
                "model.task.flip_test must know which joints swap in a mirror, and cannot mirror a limb field. "
                "Set data.skeleton, or set it to false."
            )
        self._detected = _detected(module) if module.boxes_path and INPUTS not in module.splits else {}

    @functools.cached_property
    def spec(self) -> Spec:
        maps = (*self.module.map_size, self._joints + self.module.background)
        return Spec.of(self.module, (*self.module.frame, 3), maps)

    def predict(self, model: keras.Model, batch: Batch, training: bool) -> Any:
        """Pixels have their centres at halves, so mirrored maps need no shift."""
        outputs = super().predict(model, batch, training)
        if training or not self.flip_test:
            return outputs
        order = [*self.module.layout.mirror, self._joints][: self.spec.output_shape[-1]]
        return tf.nest.map_structure(
            lambda own, mirrored: (own + tf.gather(mirrored[:, :, ::-1], order, axis=-1)) / 2,
            outputs,
            self.call(model, batch["image"][:, :, ::-1], training),
        )

    def loss(self, batch: Batch, outputs: Any) -> tf.Tensor:
        """The squared error of each map that is known."""
        errors = [tf.reduce_sum((stage - batch["heatmaps"]) ** 2, axis=[1, 2]) for stage in _stages(outputs)]
        return tf.reduce_mean(sum(errors) / len(errors) * known_maps(batch), axis=1)

    def _points(self, heatmaps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        points, heights = decode_heatmaps(heatmaps[..., : self._joints])
        return points * np.float32(np.divide(self.module.frame, self.module.map_size)[::-1]), heights

    def located(self, batch: Batch, outputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the joints [B, J, 2] in the photo, and the heights of their peaks."""
        points, heights = self._points(_stages(outputs)[-1])
        return points * batch["to_source"][:, :1] + batch["to_source"][:, 1:], heights

    def score(self, batch: Batch, outputs: Any) -> dict[str, tf.Tensor]:
        predicted, heights = self.located(batch, outputs)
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
        if not (part := coco_part(self.module.split(split))):
            return {}
        raw, results, sigmas = read_json(part.path, "segmentation"), coco_results(rows), self.module.layout.sigmas
        with atomic_write(folder / f"keypoints_{split}_results.json") as partial:
            partial.write_text(json.dumps(with_own_ids(raw, results)))
        if not sigmas or not importlib.util.find_spec("pycocotools"):
            return {}
        return coco_average_precision(raw, results, sigmas)

    def second_pass(self, split: str) -> Task | None:
        if split not in self._detected:
            return None
        module = self.module.replace(
            **self.module.fitted(),
            boxes_path=None,
            head_boxes=None,
            skip_bad=False,
            store="raw",
            store_quality=DEFAULT_QUALITY,
        )
        table = module.data.open(self._detected[split])
        module.data.assign({split: [Split(table, table.index)]})
        return _OnDetections(module, self.flip_test)

    def draw(self, example: Batch, output: Any) -> np.ndarray:
        heatmaps = _stages(output)[-1]
        predicted = {"keypoints": self._points(heatmaps[None])[0].numpy()[0], "heatmaps": heatmaps}
        truth, ours = (
            list(pictures.Panels.of(self.module.draw(one)).parts.values()) for one in (example, example | predicted)
        )
        return pictures.named({"truth": truth[0]} | dict(zip(["prediction", "its heatmaps"], ours)))


class _OnDetections(PoseEstimation):
    def export(self, split: str, rows: Rows, folder: Path) -> dict[str, float]:
        """Suppression takes a pose's area to be its frame's, as HRNet does."""
        source, sigmas = self.module.split(split).table.source, self.module.layout.sigmas
        scores = rescored(source.boxes[:, -1], rows["confidence"].astype(np.float64))
        areas = rows["to_source"][:, 0].prod(axis=1, dtype=np.float64) * math.prod(self.module.frame)
        kept = survivors(rows["coco_ids"][:, 0], rows["predicted"].astype(np.float64), areas, scores, sigmas)
        raw = read_json(source.annotations, "segmentation")
        results = coco_results({name: values[kept] for name, values in rows.items()}, scores[kept])
        with atomic_write(folder / f"keypoints_{split}_detector_results.json") as partial:
            partial.write_text(json.dumps(with_own_ids(raw, results)))
        metrics = coco_average_precision(raw, results, sigmas, source.photos)
        return {f"detector_{name}": value for name, value in metrics.items()}
