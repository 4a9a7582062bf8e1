"""Pose examples: a crop of each person, at the scale of the network's input, with its joints.

Every source gives `image`; `corner`, where in it the frame starts; `keypoints`, `visible` and `box` in its pixels;
and the fields in `SCORING`, which relate the frame to the photo.
"""

import collections
import dataclasses
import functools
import logging
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import numpy as np

from datamods.draws import name_hash
from datamods.errors import DataError, located
from datamods.formats.example import Features
from datamods.formats.images import read_image, resize, resized_part
from datamods.modules.pose.coco import Choice
from datamods.modules.pose.listing import Part
from datamods.modules.pose.records import decode_pose, recover_joints
from datamods.modules.pose.skeletons import Skeleton, words
from datamods.modules.pose.subjects import Person, area_of, person_of
from datamods.pipeline.indexable import FromIndexable, ItemSource, as_picture
from datamods.pipeline.listing.table import Listing
from datamods.pipeline.records import RecordSource
from datamods.pipeline.source import Catalog, Example, ListedSource, locate
from datamods.pipeline.table import Table

log = logging.getLogger(__name__)

CONTEXTS = (1.3, 1.6, 2.0, 3.0, 4.0)  # Coarse, so that most sweeps share one cache.
SCORING = ("to_source", "source_keypoints", "labelled", "scored", "box_side", "area", "head_size", "coco_ids")


def _example(person: Person, image: np.ndarray, scale: np.ndarray, origin: np.ndarray, corner: np.ndarray) -> Example:
    """`origin` is the frame's corner in the photo, and `scale` the frame's pixels to one of the photo's."""
    sides = person.box[2:] - person.box[:2]
    return {
        "image": image,
        "corner": corner,
        "keypoints": (person.points - origin) * scale + corner,
        "visible": person.labelled,
        "box": ((person.box.reshape(2, 2) - origin) * scale + corner).ravel(),
        "to_source": np.stack([1 / scale, origin]).astype(np.float32),
        "source_keypoints": (person.points * person.labelled[:, None]).astype(np.float32),
        "labelled": person.labelled,
        "scored": person.scored,
        "box_side": np.array(sides.max(), np.float32),
        "area": np.array(area_of(sides) if person.area is None else person.area, np.float32),
        "head_size": np.array(person.head, np.float32),
        "coco_ids": np.array(person.ids),
    }


def photo_reader() -> Callable[[str], np.ndarray]:
    """Keeps the last few photos, since the people of one usually follow each other."""
    recent = cachetools.LRUCache[str, np.ndarray](2**26, lambda photo: max(photo.size // 3, 2**22))
    return cachetools.cached(recent, lock=threading.Lock())(read_image)


@dataclasses.dataclass(frozen=True)
class Cropping:
    """How a person's frame is found, and how much of the photo around it is kept. See the settings of `Pose`."""

    size: tuple[int, int]
    padding: float
    context: float
    cover_joints: bool


def _cropped(photo: np.ndarray, person: Person, cropping: Cropping) -> Example:
    sides = photo.shape[1], photo.shape[0]
    person = person.in_photo(sides)
    if person.photo_size and tuple(person.photo_size) != sides[::-1]:
        raise DataError(
            f"the file says that {person.image} is {tuple(person.photo_size)} (height, width), but upright "
            f"it is {sides[::-1]}, so the joints would be misplaced. Use the photo that was annotated."
        )
    joints = person.points[person.labelled]
    if not ((joints.min(axis=1) >= 0) & ((joints - sides).max(axis=1) <= 1)).any():
        raise DataError(
            f"none of its joints lies in {person.image}, which is {sides[0]} wide and {sides[1]} high. "
            "Give them in the pixels of this photo."
        )
    # Real files have boxes that miss some of their joints, and those would be lost to training and scoring.
    return framed(photo, person, joints.clip(0, sides) if cropping.cover_joints else joints[:0], cropping)


def framed(photo: np.ndarray, person: Person, also: np.ndarray, cropping: Cropping) -> Example:
    """The frame covers the person's box, and `also` some points [N, 2]."""
    corners = np.vstack([person.box.reshape(2, 2), also])
    frame, sides = np.array(cropping.size[::-1]), np.ptp(corners, axis=0)
    scale = 1 / ((sides / frame).max() * cropping.padding)
    origin = corners.min(axis=0) + (sides - frame / scale) / 2

    def around(context: float) -> tuple[np.ndarray, np.ndarray]:
        margin = np.ceil((context * math.hypot(*frame) - frame) / 2).clip(0)
        low = np.maximum(np.ceil(-origin * scale - 1e-6), -margin).astype(int)
        high = np.minimum(np.floor((photo.shape[1::-1] - origin) * scale + 1e-6), frame + margin).astype(int)
        if (np.minimum(high, frame) <= np.maximum(low, 0)).any():
            raise DataError(f"its box lies outside {person.image}. Correct it.")
        width, height = (high - low).tolist()
        return low, resized_part(photo, np.append(origin + low / scale, origin + high / scale), (height, width))

    low, crop = around(cropping.context)
    if cropping.context > CONTEXTS[0]:  # Another region rounds otherwise, and evaluation must not depend on the ops.
        inner_low, inner = around(CONTEXTS[0])
        x, y = inner_low - low
        crop[y : y + inner.shape[0], x : x + inner.shape[1]] = inner
    return _example(person, crop, np.full(2, scale), origin, -low)


class PoseRecordSource(RecordSource):
    """With `dense` it keeps the maps; without, `needs_maps` marks the records that joints cannot stand for.

    `signed` marks dense maps with negative values, as the directions of a limb field have.
    """

    ragged, lossy = frozenset({"image", "maps"}), frozenset({"image"})
    skeleton: Skeleton | None = None

    def __init__(self, path: str, listing: Listing, size: tuple[int, int] | None, dense: bool) -> None:
        super().__init__(path, listing, size=size, dense=dense)
        self.size, self.dense = size, dense

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """That of the first record's maps."""
        return tuple(self.peek(lambda features: decode_pose(features)[1].shape))

    @property
    def joints(self) -> int:
        return self.shape[-1] - 1

    def replacement(self, table: Table) -> "PoseRecordSource | None":
        if self.dense or not table.column("needs_maps", table.index).any():
            return None
        log.info("%s has maps that are not single Gaussians, so its maps are kept and warped.", self.path)
        return PoseRecordSource(self.path, self.listing, self.size, dense=True)

    def decode_record(self, features: Features) -> Example:
        image, maps = decode_pose(features)
        if maps.shape != self.shape:
            raise DataError(
                f"its maps are {maps.shape}, but the first record's are {self.shape}. Keep such files apart."
            )
        points, found, complete = recover_joints(maps)
        side, size = len(image), np.array(self.size or image.shape[:2])[::-1]
        stored = (int(size.min()),) * 2
        corner, scale = (size.min() - size) // 2, np.full(2, stored[0] / side)
        person = Person(image="", points=points, labelled=found, scored=found, box=np.array([0.0, 0, side, side]))
        example = _example(person, resize(image, stored), scale, corner / scale, corner)
        if not self.dense:
            return example | {"needs_maps": np.array(not complete)}
        # Turning the background over lets padding, which is 0 in every map, mean background.
        turned = resize(np.dstack([maps[..., :-1], 1 - maps[..., -1]]), stored)
        return example | {"maps": turned, "signed": np.array(maps[..., :-1].min() < -0.02)}


class AnnotationSource(ListedSource):
    """One example for each person."""

    ragged = lossy = frozenset({"image"})
    block, independent = 8, True

    def __init__(
        self,
        path: str,
        listing: Listing,
        parts: Sequence[Part],
        choice: Choice,
        cropping: Cropping,
    ) -> None:
        self.parts, self.size, self.cropping = parts, cropping.size, cropping
        self._starts = np.cumsum([0, *(len(part.people.entries) for part in parts)])
        texts = [file for part in parts for file in part.reads]
        files = [*dict.fromkeys(photo for part in parts for photo in part.photos.values()), *texts]
        origins = {file: origin for origin, file in enumerate(files)}
        settings = {**vars(cropping), "choice": choice}
        super().__init__(path, listing, files, [origins[file] for file in listing.files], **settings)
        self.skeleton, self.joints = parts[0].people.skeleton, parts[0].people.joints
        for part in parts[1:]:
            names = [one.skeleton and list(map(words, one.skeleton.names)) for one in (part.people, parts[0].people)]
            if part.people.joints != self.joints or names[0] != names[1]:
                raise DataError(f"{part.path} has other joints than {parts[0].path}. Use the same, in one order.")
        self._photo = photo_reader()

    def place(self, index: int) -> tuple[Part, int]:
        """Returns an example's annotation file, and its entry there."""
        number, entry = locate(self._starts, index)
        return self.parts[number], entry

    def where(self, index: int) -> str:
        part, entry = self.place(index)
        return f"{part.path}, {part.people.entries[entry]}"

    @functools.cached_property
    def _people_in(self) -> collections.Counter[str]:
        return collections.Counter(self.listing.files)

    def name(self, index: int) -> str:
        (part, entry), photo = self.place(index), self.file_of(index)
        last = part.people.entries[entry].rpartition(".txt, ")[2]  # YOLO's entries start with their file of labels.
        return f"{photo}, {last}" if self._people_in[photo] > 1 else photo

    def part_of(self, index: int) -> bytes:
        """A person is known by the photo alone, so that correcting a joint does not make a trained one look new."""
        return b""

    def identity(self, index: int) -> bytes:
        part, entry = self.place(index)
        person = part.people[entry]
        values = (getattr(person, field.name) for field in dataclasses.fields(Person))
        return super().identity(index) + repr([np.asarray(value).tolist() for value in values]).encode()

    def list_examples(self) -> Catalog:
        """A photo's group is its name as the annotations give it."""
        written = {photo: name for part in self.parts for name, photo in part.photos.items()}
        keys = {
            photo: name_hash(self.relative(name) if os.path.isabs(name) else name) for photo, name in written.items()
        }
        groups = np.array([keys.get(photo, 0) for photo in self.listing.files])
        return {"origin": self._origins, "group": groups, **self.listing.columns()}

    def decode(self, index: int) -> Example:
        part, entry = self.place(index)
        with located(self.where(index)):
            return _cropped(self._photo(self.file_of(index)), part.people[entry], self.cropping)


class PoseItemSource(ItemSource):
    """Each item is one person in a photo. The people of one photo stay in one split."""

    ragged = lossy = frozenset({"image"})
    names, optional, block = ("image", "keypoints"), ("visible", "box"), 8
    skeleton: Skeleton | None = None

    def __init__(self, name: str, items: FromIndexable, cropping: Cropping) -> None:
        super().__init__(name, items, **vars(cropping))
        self.size, self.cropping = cropping.size, cropping
        with located(self.where(0)):
            self.joints = len(np.atleast_1d(self.item(0, ["keypoints"])["keypoints"]))

    def groups_of_items(self) -> Sequence[Any]:
        return super().groups_of_items() or list(self.rows(np.arange(self.count)))

    def example(self, item: dict[str, Any]) -> Example:
        person = person_of(item["keypoints"], item.get("visible"), item.get("box"))
        return _cropped(as_picture("image", item["image"]), person, self.cropping)


PoseSource = AnnotationSource | PoseRecordSource | PoseItemSource


def common_skeleton(sources: Sequence[PoseSource], chosen: Skeleton | None) -> Skeleton:
    """Returns the `chosen` skeleton, or else the first source's, once every source is known to fit it."""
    numbered = [f"joint {number}" for number in range(sources[0].joints)]
    skeleton = chosen or sources[0].skeleton or Skeleton(names=numbered)
    ours = [words(name) for name in skeleton.names]
    for source in sources:
        if source.joints != len(ours):
            raise DataError(
                f"{source.where(0)}: it has {source.joints} joints, but the skeleton has {len(ours)}. "
                "Check data.skeleton; a run keeps the one that it was trained with."
            )
        names = (source.skeleton or skeleton).names
        if (theirs := [words(name) for name in names]) != ours and (set(theirs) == set(ours) or not chosen):
            raise DataError(f"{source.path} names its joints {names}, unlike {skeleton.names}. Use one order.")
    return skeleton
