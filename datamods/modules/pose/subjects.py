"""What every reader of keypoint annotations gives, and the checks that they share.

Files give a joint as the number of its pixel. Here it becomes that pixel's centre, half a pixel further on.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError
from datamods.modules.pose.skeletons import Skeleton
from datamods.pipeline.listing.roles import may_give_splits

Entries = Iterable[tuple[str, Callable[[], "Person | str"]]]  # A string is why an entry is left out.

NO_BOX = np.zeros(4)  # The whole photo stands in for it.

_FARTHEST = 1e6
_NOT_PIXELS = "so they are not pixels. Multiply them by the photo's width and height."


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Person:
    """One annotated subject, in the pixels of the upright photo or, if `relative`, in shares of its sides."""

    image: str
    points: np.ndarray  # [J, 2]
    labelled: np.ndarray  # [J]
    scored: np.ndarray  # [J]: the joints that count in OKS.
    box: np.ndarray  # x0, y0, x1, y1
    area: float | None = None  # For OKS; None is the box's.
    ids: Sequence[int] = (-1, 1)  # COCO's image_id and category_id, as `coco_number` gives them.
    photo_size: Sequence[int] | None = None  # Height and width, if stated.
    head: float = 0.0  # PCKh's length, or 0.
    relative: bool = False
    marks: Mapping[str, str] | None = None  # The keys of its entry that may give its split.

    def in_photo(self, size: tuple[int, int]) -> "Person":
        """Returns the subject in pixels and with a box, given the photo's width and height."""
        scale = np.array(size if self.relative else (1, 1))
        box = self.box * np.tile(scale, 2) if self.box.any() else np.array([0.0, 0.0, *size])
        return dataclasses.replace(self, points=self.points * scale, box=box, relative=False)


@dataclasses.dataclass
class Annotations:
    """`people` pairs each entry's description with the person, or with what is wrong with the entry."""

    layout: str
    skeleton: Skeleton | None
    people: list[tuple[str, Person | DataError]] = dataclasses.field(default_factory=list)
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    coco: bool = False
    empty_photos: int = 0  # Those that the file lists, and annotates nobody in.


def numbers_of(values: Any, what: str, count: int | None = None) -> np.ndarray:
    numbers = np.array(values, np.float64).ravel()
    if count is not None and len(numbers) != count:
        raise DataError(f"'{what}' holds {len(numbers)} numbers, not {count}. Correct it, or check data.skeleton.")
    if not (np.abs(numbers) < _FARTHEST).all():
        raise DataError(f"'{what}' holds a value that is not a finite coordinate. Correct it.")
    return numbers


def joints_of(points: Any, flagged: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns [J, 2] with zeros for unlabelled joints, and which are labelled: flagged, and not NaN, -1 or -999."""
    points = np.array(points, np.float64).reshape(-1, 2)
    labelled = flagged & ~np.isnan(points).all(axis=1) & ~((points == -1) | (points <= -999)).all(axis=1)
    return numbers_of(np.where(labelled[:, None], points, 0), what).reshape(-1, 2), labelled


def box_or_joints(box: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns a box that has any size, or else the one around the labelled `points`, or for a lone point `NO_BOX`."""
    for candidate in (box, np.append(points.min(axis=0), points.max(axis=0))):
        if np.abs(candidate[2:] - candidate[:2]).max() > 1e-6:
            return candidate
    return NO_BOX


def area_of(sides: np.ndarray) -> float:
    """Returns a box's area. Joints in a straight line make a box of none, which counts as a square."""
    return float(sides.prod() or sides.max() ** 2)


_may_give_splits = functools.lru_cache(256)(may_give_splits)


def marks_of(*entries: Mapping[str, Any]) -> dict[str, str] | None:
    found = {key: value for entry in entries for key, value in entry.items() if _may_give_splits(key)}
    return {key: "" if value is None else str(value) for key, value in found.items()} or None


def head_length(box: Any) -> float:
    x0, y0, x1, y1 = numbers_of(box, "head_box", 4)
    return float(0.6 * np.hypot(x1 - x0, y1 - y0))


def _in_unit_square(person: Person) -> bool:
    return not person.relative and bool(np.abs(person.points[person.labelled] - 0.5).max() <= 1.5)


def _checked(parse: Callable[[], Person | str]) -> Person | str:
    try:
        person = parse()
    except KeyError as error:
        raise DataError(f"the entry {error} is missing. Add it.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"a value has the wrong type ({error}). Correct it.") from None
    if isinstance(person, str) or not person.labelled.any():
        return person if isinstance(person, str) else "unlabelled"
    if min(person.box[2:] - person.box[:2]) < 0 or not 0 <= (person.area or 0) < np.inf:
        raise DataError("its box or area is negative. Correct it.")
    if not isinstance(person.image, str) or "\0" in person.image:
        raise DataError("its image has no usable file name. Correct it.")
    small_box = not person.relative and person.box.any() and np.abs(person.box).max() <= 2
    if small_box and not _in_unit_square(person):
        raise DataError(f"its box's numbers all lie between 0 and 1, {_NOT_PIXELS}")
    box = box_or_joints(person.box, person.points[person.labelled])
    return person if box is person.box else dataclasses.replace(person, box=box)


def gather(annotations: Annotations, path: str, entries: Entries) -> Annotations:
    """Parses each entry into `annotations`, as a person, as a fault, or as a count of those left out."""
    for name, parse in entries:
        try:
            person: Person | str | DataError = _checked(parse)
        except DataError as error:
            person = DataError(f"{path}, {name}: {error}")
        if isinstance(person, str):
            annotations.left_out[person] += 1
        else:
            annotations.people.append((name, person))
    if not annotations.people:
        raise DataError(f"{path}: nobody in it has a labelled joint. Check that it holds keypoints.")
    good = [at for at, (_, person) in enumerate(annotations.people) if isinstance(person, Person)]
    tiny = [at for at in good if _in_unit_square(annotations.people[at][1])]  # type: ignore[arg-type]
    if tiny and len(tiny) == len(good):
        raise DataError(f"{path}: its joints' coordinates all lie between -1 and 1, or nearly, {_NOT_PIXELS}")
    for at in tiny:
        name, one = annotations.people[at]
        if isinstance(one, Person) and np.ptp(one.points[one.labelled], axis=0).any():
            annotations.people[at] = name, DataError(f"{path}, {name}: its joints lie between 0 and 1, {_NOT_PIXELS}")
    return annotations


def person_of(keypoints: Any, visible: Any, box: Any) -> Person:
    """Takes [J, 2] in pixels, which joints are labelled, and [x0, y0, x1, y1]. The last two may be None."""

    def parse() -> Person:
        shape = np.shape(keypoints)
        if shape[1:] != (2,) or (visible is not None and np.shape(visible) != shape[:1]):
            raise DataError(
                f"'keypoints' should be [J, 2], with any flags as 'visible' [J], and is {shape}. Convert it."
            )
        points, labelled = joints_of(keypoints, True if visible is None else np.asarray(visible) > 0, "keypoints")
        corners = NO_BOX if box is None else numbers_of(box, "box", 4)
        return Person(image="its image", points=points, labelled=labelled, scored=labelled, box=corners)

    if isinstance(person := _checked(parse), str):
        raise DataError("none of its joints is labelled. Remove it.")
    if _in_unit_square(person):
        raise DataError(f"its joints lie between 0 and 1, {_NOT_PIXELS}")
    return person
