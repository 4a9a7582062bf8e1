"""YOLO-pose: a YAML file that names folders of photos, and a text file of labels for each photo."""

import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from datamods.errors import DataError
from datamods.formats import kinds
from datamods.formats.files import list_files
from datamods.formats.text import read_lines, read_text
from datamods.modules.pose.skeletons import Skeleton, skeleton_from_names
from datamods.modules.pose.subjects import Annotations, Entries, Person, gather, joints_of, numbers_of
from datamods.pipeline.listing.finder import joined
from datamods.pipeline.listing.marks import is_flag_name


def read_description(path: str) -> dict[str, Any]:
    """Returns a YAML file's content if it describes YOLO-pose data, and else {}."""
    try:
        raw = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path}: not valid YAML ({' '.join(str(error).split())}). Correct it.") from None
    return raw if isinstance(raw, dict) and "kpt_shape" in raw else {}


def _labels_of(photo: str) -> str:
    """Labels lie where the last `images` of the path is `labels`, or else beside the photo."""
    before, found, after = photo.rpartition(f"{os.sep}images{os.sep}")
    return os.path.splitext(f"{before}{os.sep}labels{os.sep}{after}" if found else photo)[0] + ".txt"


class Yolo:
    """`photos` has each split's photos that have labels, and `ignored` the other files in their folders."""

    def __init__(self, path: str, image_dir: str | None) -> None:
        self.path, self.raw = path, read_description(path)
        shape = self.raw.get("kpt_shape")
        if not (isinstance(shape, list) and len(shape) == 2 and type(shape[0]) is int and shape[1] in (2, 3)):
            raise DataError(f"{path} has no kpt_shape such as [17, 3], so it is not YOLO-pose's data.yaml. Add one.")
        self.joints, self.depth = shape
        here, stated = os.path.dirname(path), str(self.raw.get("path") or "")
        # `path` is often that of the author's machine, or starts from a folder of data sets.
        self._bases = [image_dir] if image_dir else [joined(here, stated), joined(os.path.dirname(here), stated), here]
        found = {key: list(self._files(key)) for key, value in self.raw.items() if value and is_flag_name(str(key))}
        self.photos = {
            split: [file for file in dict.fromkeys(files) if kinds.is_image(file) and os.path.isfile(_labels_of(file))]
            for split, files in found.items()
        }
        self.labels = list(dict.fromkeys(_labels_of(photo) for photos in self.photos.values() for photo in photos))
        self.found = [file for files in found.values() for file in files]
        if not self.labels:
            raise DataError(f"{path}: no photo in train, val or test has labels. Put labels/NAME.txt beside images/.")

    def _files(self, split: str) -> Iterator[str]:
        entries = self.raw[split]
        for entry in map(str, entries if isinstance(entries, list) else [entries]):
            # Roboflow writes ../train/images for a folder beside the file.
            places = [joined(base, name) for name in (entry.removeprefix("../"), entry) for base in self._bases]
            if place := next(filter(os.path.exists, places), None):
                listed = kinds.kind_of(place) == kinds.TABLE and os.path.isfile(place)
                yield from (
                    (joined(os.path.dirname(place), line) for _, line in read_lines(place))
                    if listed
                    else list_files(place)[1]
                )
            elif split != "test":  # Roboflow names a test folder even where it exports none.
                raise DataError(
                    f"{self.path}: its {split} folder {places[0]} is missing. Correct it, or set data.image_dir."
                )

    def _skeleton(self) -> Skeleton:
        names = self.raw.get("kpt_names")
        names = next(iter(names.values()), None) if isinstance(names, dict) else names
        named = names if isinstance(names, list) and len(names) == self.joints else []
        skeleton = skeleton_from_names(list(map(str, named)) or [f"joint {at}" for at in range(self.joints)], [])
        # Exporters write the unchanged order when nobody has paired the joints, so names then know better.
        if (order := self.raw.get("flip_idx")) is None or (named and order == list(range(self.joints))):
            return skeleton
        is_order = (
            isinstance(order, list)
            and all(type(at) is int for at in order)
            and sorted(order) == list(range(self.joints))
        )
        if not is_order or any(order[twin] != joint for joint, twin in enumerate(order)):
            raise DataError(f"{self.path}: flip_idx should swap its {self.joints} joints in pairs. Correct it.")
        return skeleton.replace(flip_pairs=[(joint, twin) for joint, twin in enumerate(order) if joint < twin])

    def _person(self, photo: str, split: str, line: str) -> Person:
        values = np.array(line.split(), np.float64)
        if len(values) != (count := 5 + self.joints * self.depth):
            raise DataError(f"it has {len(values)} numbers, but a class, a box and kpt_shape make {count}. Correct it.")
        (centre, sides), joints = numbers_of(values[1:5], "the box").reshape(2, 2), values[5:].reshape(self.joints, -1)
        flagged = joints[:, 2] > 0 if self.depth == 3 else joints.any(axis=1)
        points, labelled = joints_of(joints[:, :2], flagged, "the joints")
        if max(np.abs(points).max(), *centre, *sides) > 2:
            raise DataError("its numbers should be shares of the photo's sides, from 0 to 1. Divide them by those.")
        box = np.append(centre - sides / 2, centre + sides / 2)
        return Person(
            image=photo,
            points=points,
            labelled=labelled,
            scored=labelled,
            box=box,
            relative=True,
            marks={"split": split},
        )

    def _entries(self) -> Entries:
        for split, photos in self.photos.items():
            for photo in photos:
                name = os.path.relpath(_labels_of(photo), os.path.dirname(self.path))
                for number, line in read_lines(_labels_of(photo)):
                    yield f"{name}, line {number}", functools.partial(self._person, photo, split, line)

    def read(self) -> Annotations:
        return gather(Annotations("YOLO-pose", self._skeleton()), self.path, self._entries())
