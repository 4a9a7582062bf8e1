"""Keypoint annotations: COCO, AI Challenger, the MPII list, and Convolutional Pose Machines' `labels.txt`.

Files give a joint as the number of its pixel. Here it becomes that pixel's centre, half a pixel further on.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError
from datamods.formats.kinds import IMAGE_SUFFIXES
from datamods.formats.skeletons import Skeleton, load_skeleton, skeleton_from_names
from datamods.formats.text import read_json, read_lines

_LABEL_LINE = re.compile(rf'\s*"?(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:[\s,;|]+(.*))?', re.IGNORECASE)
_MOST_TITLE_LINES = 10
_FARTHEST = 1e6


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Person:
    """One annotated subject, in the pixels of the upright photo."""

    image: str
    points: np.ndarray  # [J, 2]
    labelled: np.ndarray  # [J]
    scored: np.ndarray  # [J]: the joints that count in OKS.
    box: np.ndarray  # x0, y0, x1, y1
    area: float | None = None  # For OKS; None is the box's.
    ids: Sequence[int] = (-1, 1)  # COCO's image_id and category_id.
    photo_size: Sequence[int] | None = None  # Height and width, if stated.
    head: float = 0.0  # PCKh's length, or 0.


@dataclasses.dataclass
class Annotations:
    """`people` maps each entry's description to the person, or to what is wrong with the entry."""

    skeleton: Skeleton | None
    people: list[tuple[str, Person | DataError]] = dataclasses.field(default_factory=list)
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    coco: bool = False


_Entries = Iterator[tuple[str, Callable[[], Person | str]]]  # A string is why an entry is left out.


def _numbers(values: Any, what: str, count: int | None = None) -> np.ndarray:
    numbers = np.array(values, np.float64).ravel()
    if count is not None and len(numbers) != count:
        raise DataError(f"'{what}' holds {len(numbers)} numbers, not {count}. Correct it, or check data.skeleton.")
    if not (np.abs(numbers) < _FARTHEST).all():
        raise DataError(f"'{what}' holds a value that is not a finite coordinate. Correct it.")
    return numbers


def _triples(values: Any, joints: int, flags: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    if (found := np.size(values)) != 3 * joints:
        raise DataError(
            f"it has {found / 3:g} joints, but the skeleton has {joints}. Correct it, or check data.skeleton."
        )
    triples = _numbers(values, "keypoints").reshape(joints, 3)
    if not set(triples[:, 2].tolist()).issubset(flags):
        raise DataError(f"visibility flags should be among {flags}. Correct them.")
    return triples[:, :2] + 0.5, triples[:, 2]


def head_length(box: Any) -> float:
    x0, y0, x1, y1 = _numbers(box, "head_box", 4)
    return float(0.6 * np.hypot(x1 - x0, y1 - y0))


def _coco(raw: dict[str, Any]) -> tuple[Skeleton | None, _Entries]:
    images = {str(image["id"]): image for image in raw["images"]}
    kinds = {str(kind["id"]): kind for kind in raw.get("categories", ()) if kind.get("keypoints")}
    used = {str(entry.get("category_id")) for entry in raw["annotations"] if entry.get("keypoints")}
    layouts = {
        tuple(map(str, kind["keypoints"])): kind for key, kind in kinds.items() if key in used or len(kinds) == 1
    }
    if len(layouts) > 1 or len(images) < len(raw["images"]):
        raise ValueError("categories have different joints, or images share an id")
    skeleton = None
    for names, kind in layouts.items():
        skeleton = skeleton_from_names(names, [(int(a) - 1, int(b) - 1) for a, b in kind.get("skeleton") or ()])
    joints = (
        len(skeleton.names)
        if skeleton
        else max((np.size(e.get("keypoints", ())) for e in raw["annotations"][:64]), default=0) // 3
    )

    def person(entry: dict[str, Any]) -> Person | str:
        if int(entry.get("iscrowd") or 0):
            return "crowd"
        if not entry.get("keypoints"):
            return "unlabelled"
        points, flags = _triples(entry["keypoints"], joints, (0, 1, 2))
        if not flags.any():
            return "unlabelled"
        if (image := images.get(str(entry["image_id"]))) is None:
            raise DataError(f"its image_id {entry['image_id']} is not among the file's images. Add the image.")
        x, y, width, height = _numbers(entry["bbox"], "bbox", 4)
        image_id, sides = str(entry["image_id"]), (image.get("height"), image.get("width"))
        return Person(
            image=image["file_name"],
            points=points,
            labelled=flags > 0,
            scored=flags > 0,
            box=np.array([x, y, x + width, y + height]),
            area=float(entry.get("area") or width * height),
            ids=(int(image_id) if re.fullmatch(r"\d{1,15}", image_id) else -1, int(entry.get("category_id", 1))),
            photo_size=[int(side) for side in sides] if all(sides) else None,
            head=head_length(entry["head_box"]) if "head_box" in entry else 0.0,
        )

    entries = enumerate(raw["annotations"])
    return skeleton, ((f"annotation {e.get('id', at)}", functools.partial(person, e)) for at, e in entries)


def _aic(raw: list[dict[str, Any]]) -> _Entries:
    def person(photo: dict[str, Any], key: str) -> Person | str:
        points, flags = _triples(photo["keypoint_annotations"][key], 14, (1, 2, 3))
        if (flags == 3).all():
            return "unlabelled"
        box, name = _numbers(photo["human_annotations"][key], "human_annotations", 4), str(photo["image_id"])
        image = name if name.lower().endswith(IMAGE_SUFFIXES) else f"{name}.jpg"
        area = float((box[2:] - box[:2]).prod() + 1)
        return Person(image=image, points=points, labelled=flags < 3, scored=flags == 1, box=box, area=area)

    for photo in raw:
        for key in photo["keypoint_annotations"]:
            yield f"annotation {key} of {photo['image_id']}", functools.partial(person, photo, key)


def _mpii(raw: list[dict[str, Any]]) -> _Entries:
    def person(entry: dict[str, Any]) -> Person | str:
        if "joints" not in entry or not np.any(entry["joints_vis"]):
            return "unlabelled"
        points = _numbers(entry["joints"], "joints", 32).reshape(16, 2) - 0.5  # MPII counts pixels from 1.
        labelled = _numbers(entry["joints_vis"], "joints_vis", 16) > 0
        centre, half = _numbers(entry["center"], "center", 2) - 0.5, 100 * _numbers(entry["scale"], "scale", 1)
        return Person(
            image=entry["image"],
            points=points,
            labelled=labelled,
            scored=labelled,
            box=np.append(centre - half, centre + half),
            head=head_length(entry["head_box"]) if "head_box" in entry else 0.0,
        )

    return ((f"annotation {at}", functools.partial(person, entry)) for at, entry in enumerate(raw))


def _labels(path: str) -> _Entries:
    def person(line: str) -> Person:
        if not (match := _LABEL_LINE.fullmatch(line)):
            raise DataError("it does not start with the name of an image. Correct the line.")
        cells = re.findall(r'[^\s;|"]+', rest := match[2] or "")
        if len(cells) < 8 or ", " in rest:
            cells = re.findall(r'[^\s,"]+', rest)
        if len(cells) != 48:
            raise DataError(
                f"it has {len(cells)} numbers, but a box, two spare numbers and 21 joints make 48. Correct it."
            )
        numbers = _numbers([cell.replace(",", ".") for cell in cells], "the line")
        points = np.roll(numbers[6:].reshape(21, 2), -1, axis=0) + 0.5  # The wrist comes first, but is joint 20.
        return Person(
            image=match[1], points=points, labelled=np.ones(21, bool), scored=np.ones(21, bool), box=numbers[:4]
        )

    lines = read_lines(path)
    numeric = [len(re.findall(r"[\s,;|\"][-\d.]+", line)) > 8 for _, line in lines[:_MOST_TITLE_LINES]]
    titles = numeric.index(True) if any(numeric) else 0
    return ((f"line {number}", functools.partial(person, line)) for number, line in lines[titles:])


def _checked(parse: Callable[[], Person | str]) -> Person | str:
    try:
        person = parse()
    except KeyError as error:
        raise DataError(f"the entry {error} is missing. Add it.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"a value has the wrong type ({error}). Correct it.") from None
    if isinstance(person, Person):
        sides = person.box[2:] - person.box[:2]
        if min(sides) < 0 or max(sides) < 1e-3 or not 0 <= (person.area or 0) < np.inf:
            raise DataError("its box or area is empty or negative. Correct it.")
        if not isinstance(person.image, str) or "\0" in person.image:
            raise DataError("its image has no usable file name. Correct it.")
    return person


def _entries(path: str) -> tuple[Annotations, _Entries]:
    if not path.lower().endswith(".json"):
        return Annotations(load_skeleton("hand_cpm")), _labels(path)
    raw = read_json(path)
    if isinstance(raw, dict) and "annotations" in raw:
        skeleton, entries = _coco(raw)
        return Annotations(skeleton, coco=True), entries
    if isinstance(raw, list) and raw and "keypoint_annotations" in raw[0]:
        return Annotations(load_skeleton("aic")), _aic(raw)
    if isinstance(raw, list) and raw and "center" in raw[0]:
        return Annotations(load_skeleton("mpii")), _mpii(raw)
    raise ValueError("it is not COCO, AI Challenger or MPII keypoints")


def read_annotations(path: str) -> Annotations:
    """Reads a file of any of the four kinds, told apart by content."""
    try:
        annotations, entries = _entries(path)
        for name, parse in entries:
            try:
                person: Person | str | DataError = _checked(parse)
            except DataError as error:
                person = DataError(f"{path}, {name}: {error}")
            if isinstance(person, str):
                annotations.left_out[person] += 1
            else:
                annotations.people.append((name, person))
    except KeyError as error:
        raise DataError(f"{path}: the entry {error} is missing. Export the annotations again.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DataError(f"{path}: cannot be read as annotations: {error}. Check the path and the export.") from None
    if not annotations.people:
        raise DataError(f"{path}: nobody in it has a labelled joint. Check that it holds keypoints.")
    return annotations
