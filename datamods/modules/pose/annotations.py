"""Tells annotation files apart by content, and reads AI Challenger's, MPII's and Convolutional Pose Machines'."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError, located
from datamods.formats import kinds, tables
from datamods.formats.text import read_json, read_lines
from datamods.modules.pose.coco import Choice, read_coco, triples_of
from datamods.modules.pose.deeplabcut import read_deeplabcut
from datamods.modules.pose.skeletons import load_skeleton
from datamods.modules.pose.subjects import (
    Annotations,
    Entries,
    Person,
    gather,
    head_length,
    joints_of,
    marks_of,
    numbers_of,
)

WANTED = (
    "keypoints as COCO, AI Challenger or MPII JSON, YOLO-pose's data.yaml, DeepLabCut's CSV, and Convolutional Pose "
    "Machines' labels.txt or records"
)

_SUFFIX = "|".join(map(re.escape, kinds.IMAGE_SUFFIXES))
_LABEL_LINE = re.compile(rf'\s*"?(.+?(?:{_SUFFIX}))"?(?:[\s,;|]+(.*))?', re.IGNORECASE)
_MOST_TITLE_LINES = 10


def _aic(raw: list[dict[str, Any]]) -> Entries:
    def person(photo: dict[str, Any], key: str) -> Person:
        places, flags = triples_of(photo["keypoint_annotations"][key], 14, (1, 2, 3))
        points, labelled = joints_of(places, (flags == 1) | (flags == 2), "keypoints")
        box = numbers_of(photo.get("human_annotations", {}).get(key) or [0] * 4, "human_annotations", 4)
        name, area = str(photo["image_id"]), float((box[2:] - box[:2]).prod())
        return Person(
            image=name if kinds.is_image(name) else f"{name}.jpg",
            points=points + 0.5,
            labelled=labelled,
            scored=labelled & (flags == 1),
            box=box,
            area=area + 1 if area else None,
        )

    for photo in raw:
        for key in photo["keypoint_annotations"]:
            yield f"annotation {key} of {photo['image_id']}", functools.partial(person, photo, key)


def _mpii(raw: list[dict[str, Any]]) -> Entries:
    def person(entry: dict[str, Any]) -> Person | str:
        if "joints" not in entry or not np.any(entry["joints_vis"]):
            return "unlabelled"
        points, labelled = joints_of(entry["joints"], numbers_of(entry["joints_vis"], "joints_vis", 16) > 0, "joints")
        centre, half = numbers_of(entry["center"], "center", 2) - 0.5, 100 * numbers_of(entry["scale"], "scale", 1)
        return Person(
            image=entry["image"],
            points=numbers_of(points, "joints", 32).reshape(16, 2) - 0.5,  # MPII counts pixels from 1.
            labelled=labelled,
            scored=labelled,
            box=np.append(centre - half, centre + half),
            head=head_length(entry["head_box"]) if "head_box" in entry else 0.0,
            marks=marks_of(entry),
        )

    return ((f"annotation {at}", functools.partial(person, entry)) for at, entry in enumerate(raw))


def _hand(line: str) -> Person:
    if not (match := _LABEL_LINE.fullmatch(line)):
        raise DataError("it does not start with the name of an image. Correct the line.")
    cells = re.findall(r'[^\s;|"]+', rest := match[2] or "")
    if len(cells) < 8 or ", " in rest:
        cells = re.findall(r'[^\s,"]+', rest)
    if len(cells) != 48:
        raise DataError(f"it has {len(cells)} numbers, but a box, two spare numbers and 21 joints make 48. Correct it.")
    numbers = np.array([cell.replace(",", ".") for cell in cells], np.float64)
    # The wrist comes first, but is joint 20.
    points, labelled = joints_of(np.roll(numbers[6:].reshape(21, 2), -1, axis=0), True, "the line")
    box = numbers_of(numbers[:4], "the box")
    return Person(image=match[1], points=points + 0.5, labelled=labelled, scored=labelled, box=box)


def _is_hand(line: str) -> bool:
    """Any 24 joints make 48 numbers too, so the first four must prove to be a box, by holding most of the joints."""
    try:
        person = _hand(line)
    except (DataError, ValueError):
        return False
    corners = person.box.reshape(2, 2)
    inside = np.abs(person.points - corners.mean(axis=0)) <= 0.75 * (corners[1] - corners[0])
    return bool(2 * inside.all(axis=1)[person.labelled].sum() > person.labelled.sum())


def _from_text(path: str, lines: Sequence[tables.Line]) -> tuple[Annotations, Entries]:
    with located(path):
        if found := read_deeplabcut(lines):
            return found
    numeric = [len(re.findall(r"[\s,;|\"][-\d.]+", line)) > 8 for _, line in lines[:_MOST_TITLE_LINES]]
    body = lines[numeric.index(True) if any(numeric) else 0 :]
    if 2 * sum(_is_hand(line) for _, line in body[:64]) >= len(body[:64]) > 0:
        entries = ((f"line {number}", functools.partial(_hand, line)) for number, line in body)
        return Annotations("Convolutional Pose Machines' labels", load_skeleton("hand_cpm")), entries
    if lines and all(tables.to_number(cell) is not None for cell in lines[0][1].split()):
        raise DataError(f"{path} looks like one photo's YOLO labels. Give data.path the data set's data.yaml.")
    raise kinds.not_read(path, WANTED, "a table in none of the layouts that we know")


def _from_json(path: str, raw: Any, choice: Choice) -> tuple[Annotations, Entries]:
    if isinstance(raw, dict) and "annotations" in raw:
        with located(path):
            return read_coco(raw, choice)
    if isinstance(raw, list) and raw and isinstance(raw[0], dict):
        if "keypoint_annotations" in raw[0]:
            return Annotations("AI Challenger's keypoints", load_skeleton("aic")), _aic(raw)
        if "center" in raw[0]:
            return Annotations("MPII's keypoints", load_skeleton("mpii")), _mpii(raw)
    raise kinds.not_read(path, WANTED, "JSON in none of the layouts that we know")


def read_annotations(path: str, choice: Choice = Choice()) -> Annotations:  # noqa: B008 - it is frozen
    try:
        is_json = kinds.kind_of(path) == kinds.JSON
        annotations, entries = (
            _from_json(path, read_json(path, "segmentation"), choice) if is_json else _from_text(path, read_lines(path))
        )
        return gather(annotations, path, entries)
    except KeyError as error:
        raise DataError(f"{path}: the entry {error} is missing. Export the annotations again.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DataError(f"{path}: cannot be read as annotations: {error}. Check the path and the export.") from None
