"""People to find the joints of: one in each of some boxes, or else one to a picture."""

import collections
import dataclasses
import functools
import logging
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cachetools
import numpy as np

from datamods.errors import DataError, located
from datamods.formats.text import read_json
from datamods.modules.pose.coco import with_own_ids
from datamods.modules.pose.detections import box_of, in_box
from datamods.modules.pose.skeletons import Skeleton
from datamods.modules.pose.sources import CONTEXTS, AnnotationSource, Cropping
from datamods.pipeline.inputs import Inputs, InputSource
from datamods.pipeline.source import Catalog, Example, Source

log = logging.getLogger(__name__)


class Subject(NamedTuple):
    photo: int
    image_id: Any
    category_id: Any = 1
    box: Sequence[float] | None = None  # x, y, width and height. None is the whole picture.
    score: float | None = None  # A detector's.


def _own_id(name: str) -> int | str:
    """COCO names each photo by its id. Any other is known by its name."""
    stem = os.path.splitext(name)[0]
    return int(stem) if stem.isascii() and stem.isdecimal() else name


def _in_pixels(entry: Any, scored: bool) -> tuple[list[float], float | None]:
    box, score = box_of(entry, scored)
    if max(box) <= 1:
        raise DataError(f"the box {box} is not in pixels. Multiply it by the photo's width and height.")
    return box, score


def _of_category(path: str, subjects: list[Subject], listed: Sequence[Any], category: str | None) -> list[Subject]:
    """A detector's numbers for its classes are its own, so none is taken to mean ours."""
    found = sorted({str(subject.category_id) for subject in subjects})
    named = [str(one.get("id")) for one in listed if isinstance(one, dict) and one.get("name") == category]
    chosen = set(found).intersection([category, *named]) or set(found)
    if len(chosen) > 1:
        raise DataError(
            f"{path} has boxes of the categories {', '.join(found[:12])}. Choose one with data.category=ID."
        )
    return [subject for subject in subjects if str(subject.category_id) in chosen]


def _from_file(path: str, names: Sequence[str], category: str | None) -> list[Subject]:
    """Reads a detector's results, or annotations, whose `images` then say which photo an id stands for."""
    raw, photos, subjects = read_json(path, "segmentation"), collections.defaultdict[Any, set[int]](set), []
    for at, name in enumerate(names):
        for key in (name, base := os.path.basename(name), os.path.splitext(base)[0], _own_id(base)):
            photos[key].add(at)
    try:
        files = {image["id"]: image["file_name"] for image in raw["images"]} if isinstance(raw, dict) else {}
        entries = list(raw["annotations"] if isinstance(raw, dict) else raw)
    except (KeyError, TypeError):
        raise DataError(f"{path} should be in COCO's format, of results or of annotations. Replace it.") from None
    for at, entry in enumerate(entries):
        with located(f"{path}, box {at}"):
            box, score = _in_pixels(entry, scored=not files)
            key = files.get(entry["image_id"], entry["image_id"])
            if len(found := photos.get(key) or photos.get(os.path.basename(str(key)), set())) > 1:
                raise DataError(f"{key!r} fits both {' and '.join(names[one] for one in sorted(found)[:2])}. Keep one.")
        if found and not entry.get("iscrowd"):
            subjects.append(Subject(min(found), entry["image_id"], entry["category_id"], box, score))
    subjects = _of_category(path, subjects, raw.get("categories", ()) if files else (), category)
    if not subjects:
        raise DataError(
            f"{path} has no box on these photos. An image_id should be a photo's name, or the number that its name "
            "is, unless the file lists its `images`."
        )
    if len(subjects) < len(entries):
        log.warning(
            "%d boxes of %s are left out, being on crowds, other photos or other categories.",
            len(entries) - len(subjects),
            path,
        )
    return sorted(subjects, key=lambda subject: subject.photo)


def _from_arrays(boxes: Sequence[Any], names: Sequence[str]) -> list[Subject]:
    if len(boxes) != len(names):
        raise DataError(f"There are {len(names)} pictures, and boxes for {len(boxes)}. Give each a list of its own.")
    subjects = []
    for at, (name, own) in enumerate(zip(names, boxes)):
        for box in np.atleast_2d(own).tolist() if np.size(own) else ():
            with located(name):
                checked = _in_pixels({"image_id": at, "category_id": 1, "bbox": box}, scored=False)[0]
            subjects.append(Subject(at, _own_id(name), box=checked))
    return subjects


class PoseInputSource(InputSource):
    takes_boxes = True

    def __init__(
        self, inputs: Inputs, boxes: Any, category: str | None, cropping: Cropping, skeleton: Skeleton
    ) -> None:
        super().__init__(inputs, dict, ["image"])
        self.size, self.skeleton, self.joints = cropping.size, skeleton, len(skeleton.names)
        self._cropping = dataclasses.replace(cropping, context=min(cropping.context, CONTEXTS[0]))
        self._photo = cachetools.cached(cachetools.LRUCache(4), lock=threading.Lock())(self.picture)
        names = [self.relative(file) if inputs.path else file for file in self.files]
        if boxes is None or not names:
            self.subjects = [Subject(at, _own_id(name)) for at, name in enumerate(names)]
        else:
            self.subjects = _from_file(boxes, names, category) if isinstance(boxes, str) else _from_arrays(boxes, names)

    def list_examples(self) -> Catalog:
        return {"origin": np.array([subject.photo for subject in self.subjects], int)}

    def decode(self, index: int) -> Example:
        subject = self.subjects[index]
        photo = self._photo(subject.photo)
        return in_box(photo, self.where(index), subject.box or (0, 0, *photo.shape[1::-1]), self.joints, self._cropping)


def subjects_of(source: Source) -> Callable[[int], Subject]:
    """Returns what gives the ids of any pose source's examples, as their own files write them."""
    if isinstance(source, PoseInputSource):
        return source.subjects.__getitem__

    @functools.cache
    def own_ids(part_number: int) -> dict[int, dict[str, Any]]:
        assert isinstance(source, AnnotationSource)
        people = (part := source.parts[part_number]).people
        ids = [dict(zip(("image_id", "category_id"), people[entry].ids)) for entry in people.images]
        return dict(zip(people.images, with_own_ids(read_json(part.path, "segmentation"), ids)))

    def subject(index: int) -> Subject:
        if not isinstance(source, AnnotationSource):
            return Subject(index, index)
        (part, entry), photo = source.place(index), int(source.catalog["origin"][index])
        if not part.people.coco:
            return Subject(photo, _own_id(source.relative(source.file_of(index))))
        return Subject(photo, **own_ids([one is part for one in source.parts].index(True))[entry])

    return subject
