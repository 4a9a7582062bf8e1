"""Pose examples: a crop of each person, at the scale of the network's input, with its joints.

Both sources give `image`; `corner`, where in it the frame starts; `keypoints`, `visible` and `box` in its pixels;
and the fields in `SCORING`, which relate the frame to the photo.
"""

import functools
import logging
import math
import os

import numpy as np
from PIL import Image

from datamods.draws import name_hash
from datamods.errors import DataError, located
from datamods.formats.annotations import Person, read_annotations
from datamods.formats.example import Features
from datamods.formats.files import absolute, find_records
from datamods.formats.images import read_image, resize
from datamods.formats.pose_records import decode_pose, recover_joints
from datamods.formats.skeletons import Skeleton
from datamods.pipeline.records import RecordSource
from datamods.pipeline.source import Catalog, Example, Source

log = logging.getLogger(__name__)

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
        "scored": person.labelled if person.scored is None else person.scored,
        "box_side": np.array(sides.max(), np.float32),
        "area": np.array(sides.prod() if person.area is None else person.area, np.float32),
        "head_size": np.array(person.head, np.float32),
        "coco_ids": np.array(person.ids),
    }


class PoseRecordSource(RecordSource):
    """With `dense` it keeps the maps; without, `needs_maps` marks the records that joints cannot stand for."""

    ragged = frozenset({"image", "maps"})
    skeleton: Skeleton | None = None
    coco = False

    def __init__(self, path: str, size: tuple[int, int] | None, dense: bool) -> None:
        super().__init__(path, find_records(path), size=size, dense=dense)
        self.size, self.dense = size, dense

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """That of the first record's maps."""
        return tuple(self.peek(lambda features: decode_pose(features)[1].shape))

    @property
    def joints(self) -> int:
        return self.shape[-1] - 1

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
        person = Person(image="", points=points, labelled=found, box=np.array([0.0, 0, side, side]))
        example = _example(person, resize(image, stored), scale, corner / scale, corner)
        if not self.dense:
            return example | {"needs_maps": np.array(not complete)}
        # Turning the background over lets padding, which is 0 in every map, mean background.
        return example | {"maps": resize(np.dstack([maps[..., :-1], 1 - maps[..., -1]]), stored)}


class AnnotationSource(Source):
    """One example for each person. Around the frame it keeps as much of the photo as `context` asks for."""

    ragged = frozenset({"image"})
    block = 8

    def __init__(self, path: str, image_dir: str | None, size: tuple[int, int], padding: float, context: float) -> None:
        annotations = read_annotations(path)
        self.people, self.skeleton, self.coco = annotations.people, annotations.skeleton, annotations.coco
        self.size, self.padding, self.context = size, padding, context
        good = [person for _, person in self.people if isinstance(person, Person)]
        self.joints = len(good[0].points) if good else 0
        names = list(dict.fromkeys(person.image for person in good))
        folder = _image_folder(path, image_dir, names)
        self._origins = {name: origin for origin, name in enumerate(names)}
        files = [os.path.normpath(os.path.join(folder, name.replace("\\", "/"))) for name in names]
        super().__init__(path, [*files, path], size=size, padding=padding, context=context)
        absent = {name for name, file in zip(names, files) if not os.path.isfile(file)}
        for index, (where, person) in enumerate(self.people):
            if isinstance(person, DataError):
                self.faults[index] = person
            elif person.image in absent:
                file = files[self._origins[person.image]]
                self.faults[index] = DataError(
                    f"{where}: its image {file} is missing. Set data.image_dir to the photos' folder."
                )
        if annotations.left_out:
            counts = " and ".join(f"{count} {reason}" for reason, count in annotations.left_out.items())
            log.info("%s: %d people; left out %s entries.", path, len(self.people), counts)
        self._photo = functools.lru_cache(4)(lambda file: Image.fromarray(read_image(file)))

    def where(self, index: int) -> str:
        return self.people[index][0]

    def list_examples(self) -> Catalog:
        names = [person.image if isinstance(person, Person) else "" for _, person in self.people]
        origins = [self._origins.get(name, len(self.files) - 1) for name in names]
        return {"origin": np.array(origins), "group": np.array([name_hash(name) for name in names])}

    def decode(self, index: int) -> Example:
        where, person = self.people[index]
        assert isinstance(person, Person)
        with located(where):
            photo = self._photo(self.files[self._origins[person.image]])
            if person.photo_size not in (None, photo.size[::-1]):
                raise DataError(
                    f"the file says that {person.image} is {person.photo_size} (height, width), but upright it is "
                    f"{photo.size[::-1]}, so the joints would be misplaced. Use the photo that was annotated."
                )
            # Real files have boxes that miss some of their joints, and those would be lost to training and scoring.
            corners = np.vstack([person.box.reshape(2, 2), person.points[person.labelled].clip(0, photo.size)])
            frame, sides = np.array(self.size[::-1]), np.ptp(corners, axis=0)
            scale = 1 / ((sides / frame).max() * self.padding)
            origin = corners.min(axis=0) + (sides - frame / scale) / 2
            margin = np.ceil((self.context * math.hypot(*frame) - frame) / 2).clip(0)
            low = np.maximum(np.ceil(-origin * scale - 1e-6), -margin).astype(int)
            high = np.minimum(np.floor((photo.size - origin) * scale + 1e-6), frame + margin).astype(int)
            if (np.minimum(high, frame) <= np.maximum(low, 0)).any():
                raise DataError(f"its box lies outside {person.image}. Correct it.")
        region = np.clip([origin + low / scale, origin + high / scale], 0, photo.size).ravel()
        crop = photo.resize((high - low).tolist(), Image.Resampling.BILINEAR, tuple(region.tolist()))
        return _example(person, np.asarray(crop), np.full(2, scale), origin, -low)


def _image_folder(path: str, image_dir: str | None, names: list[str]) -> str:
    """Looks beside the file, and where COCO, MPII and the record writer keep their photos."""
    here, year = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0].split("_")[-1]
    bases = [absolute(image_dir)] if image_dir else [here, os.path.dirname(here)]
    folders = [os.path.join(base, below) for base in bases for below in ("", year, "imgs", "images", f"images/{year}")]
    sample = [name.replace("\\", "/") for name in names[:: len(names) // 16 + 1]]
    return max(folders, key=lambda folder: sum(os.path.isfile(os.path.join(folder, name)) for name in sample))
