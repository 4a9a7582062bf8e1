"""A detector's boxes in place of the annotated ones, and what COCO's published scores then do with the poses."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError, located
from datamods.formats import kinds
from datamods.formats.text import read_json
from datamods.modules.pose.coco import coco_number
from datamods.modules.pose.listing import Part
from datamods.modules.pose.sources import AnnotationSource, Cropping, framed, photo_reader
from datamods.modules.pose.subjects import Person, numbers_of
from datamods.pipeline.listing.finder import Finder, joined
from datamods.pipeline.source import Catalog, Example, Source
from datamods.pipeline.splits import Split

_SURE = 0.2  # The least score of a joint that counts in its pose's.
_ALIKE = 0.9  # The similarity above which the weaker of two poses is dropped.


def coco_part(split: Split) -> Part | None:
    """Returns the COCO file that all of a split's people are from, if there is one."""
    if not isinstance(source := split.table.source, AnnotationSource):
        return None
    first, last = (source.place(int(index))[0] for index in split.index[[0, -1]])
    return first if first is last and first.people.coco else None


def box_of(entry: Any, scored: bool) -> tuple[list[float], float | None]:
    """Returns the (x, y, width, height) of an entry in COCO's format, and its score if it is `scored`."""
    try:
        hash((entry["image_id"], entry["category_id"]))
        box, score = numbers_of(entry["bbox"], "bbox", 4), numbers_of(entry["score"], "score", 1) if scored else None
    except (KeyError, TypeError, ValueError, IndexError):
        needed = "a bbox and a score" if scored else "and a bbox"
        raise DataError(f"it should have an image_id, a category_id, {needed}. Correct it.") from None
    if box[2:].min() < 0 or not box[2:].any():
        raise DataError("its bbox has no size. Give it as x, y, width and height.")
    return box.tolist(), None if score is None else score.item()


def in_box(
    photo: np.ndarray, file: str, box: Sequence[float], joints: int, cropping: Cropping, ids: Sequence[int] = (-1, 1)
) -> Example:
    """Returns the example of someone in a box (x, y, width, height), with no labelled joint."""
    (x, y, width, height), unknown = box, np.zeros(joints, bool)
    corners, points = np.array([x, y, x + width, y + height], float), np.zeros((joints, 2))
    person = Person(image=file, box=corners, ids=ids, points=points, labelled=unknown, scored=unknown)
    return framed(photo, person, points[:0], cropping)


def read_boxes(path: str) -> np.ndarray:
    """Returns [N, 7]: each box's photo and category, as `coco_number` gives them, (x, y, width, height) and score."""
    if not isinstance(entries := read_json(path), list) or not entries:
        raise DataError(f"{path} should be a list of boxes in COCO's results format. Give the detector's output.")
    rows = []
    for at, entry in enumerate(entries):
        with located(f"{path}, box {at}"):
            box, score = box_of(entry, scored=True)
        rows.append([coco_number(entry["image_id"]), coco_number(entry["category_id"]), *box, score])
    return np.array(rows)


class DetectionSource(Source):
    """One example, with no labelled joint, for each box on the photos of a split. It is read once, so never cached.

    Attributes:
        annotations: The file that the poses are scored against.
        photos: The ids of the photos to score. If the split is a whole file, they include those with nobody in them.
        boxes, places: The rows of `read_boxes` that are used, by photo, and their places in the file.
    """

    ragged, cacheable = frozenset({"image"}), False

    def __init__(self, path: str, boxes: np.ndarray, split: Split, part: Part, names: Mapping[int, str]) -> None:
        """`names` gives the file name of every photo that the annotations list."""
        source: Any = split.table.source
        self.size, self.joints, self.skeleton = source.size, source.joints, source.skeleton
        self._cropping = dataclasses.replace(source.cropping, context=0)
        ids = np.array([part.people[source.place(index)[1]].ids for index in split.index.tolist()])
        usable = [index for index in split.table.index.tolist() if source.place(index)[0] is part]
        self.photos = sorted(names if len(usable) == len(split) and not _limited(split) else set(ids[:, 0].tolist()))
        self.annotations = part.path
        places = np.flatnonzero(np.isin(boxes[:, 0], self.photos) & np.isin(boxes[:, 1], ids[:, 1]))
        if not len(places):
            raise DataError(f"{path} has no box of category {ids[0, 1]} on the photos to score. Replace it.")
        self.places = places[boxes[places, 0].argsort(kind="stable")]
        self.boxes, finder, self._photo = boxes[self.places], Finder(kinds.is_image, "image_dir"), photo_reader()
        photos, self._origins = np.unique(self.boxes[:, 0].astype(int), return_inverse=True)
        files = [finder.find(part.root, [names[photo]]) for photo in photos.tolist()]
        if None in files:
            missing = joined(part.root, names[photos[files.index(None)]])
            raise DataError(f"{path} has boxes on {missing}, which is missing. Restore it.")
        super().__init__(path, list(filter(None, files)))

    def list_examples(self) -> Catalog:
        return {"origin": self._origins}

    def where(self, index: int) -> str:
        return f"{self.path}, box {self.places[index]}"

    def decode(self, index: int) -> Example:
        (photo, category, *box, _), file = self.boxes[index].tolist(), self.file_of(index)
        with located(self.where(index)):
            return in_box(self._photo(file), file, box, self.joints, self._cropping, (int(photo), int(category)))


def detections(path: str, splits: Mapping[str, Split]) -> dict[str, DetectionSource]:
    """Returns the boxes of each split whose COCO file lists all their photos."""
    boxes, found, cause = read_boxes(path), {}, "no evaluation split comes from one COCO file"
    for name, split in splits.items():
        if part := coco_part(split):
            images = read_json(part.path, "segmentation")["images"]
            names = {coco_number(image["id"]): image["file_name"] for image in images}
            if (known := np.isin(boxes[:, 0], list(names))).all():
                found[name] = DetectionSource(path, boxes, split, part, names)
            else:
                cause = f"the image_id of box {known.argmin()} is not among the images of {part.path}"
    if not found:
        raise DataError(
            f"{path} cannot be scored: {cause}. Give boxes on the evaluation photos, or unset data.boxes_path."
        )
    return found


def _limited(split: Split) -> bool:
    return len(split.table.index) + len(split.table.bad) < len(split.table.catalog["origin"])


def rescored(box_scores: np.ndarray, joint_scores: np.ndarray) -> np.ndarray:
    """Returns each box's score times the mean of its sure joints' scores [N, J], or 0 if it has none."""
    sure = joint_scores > _SURE
    return box_scores * (joint_scores * sure).sum(axis=1) / sure.sum(axis=1).clip(1)


def survivors(
    photos: np.ndarray, points: np.ndarray, areas: np.ndarray, scores: np.ndarray, sigmas: Sequence[float]
) -> np.ndarray:
    """Returns the rows that OKS suppression keeps: in each photo, best first, all that are unlike a better one."""
    kept, order, spread = [], np.lexsort((-scores, photos)), 8 * np.square(sigmas)
    for rest in np.split(order, np.flatnonzero(np.diff(photos[order])) + 1):
        while len(rest):
            best, rest = rest[0], rest[1:]
            squares, area = ((points[rest] - points[best]) ** 2).sum(axis=2), (areas[rest, None] + areas[best]) / 2
            rest = rest[np.exp(-squares / (spread * area)).mean(axis=1) <= _ALIKE]
            kept.append(best)
    return np.sort(kept)
