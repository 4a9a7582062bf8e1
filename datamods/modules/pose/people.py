"""The people of an annotation file as columns, which the cache keeps: parsing COCO's takes ten seconds."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datamods.modules.pose.skeletons import Skeleton
from datamods.modules.pose.subjects import Annotations, Person
from datamods.pipeline.cache.folder import Cache
from datamods.pipeline.cache.parsed import Parsed, parsed_once

_ARRAYS = ("points", "labelled", "scored", "box")
_PLAIN = ("image", "area", "head", "ids", "photo_size", "relative", "marks")


def _columns(annotations: Annotations) -> Parsed:
    good = [person for _, person in annotations.people if isinstance(person, Person)]
    plain = {
        "skeleton": annotations.skeleton and annotations.skeleton.model_dump(mode="json"),
        "empty_photos": annotations.empty_photos,
        "layout": annotations.layout,
        "coco": annotations.coco,
        "left_out": annotations.left_out,
        "entries": [name for name, _ in annotations.people],
        "faults": [[at, str(one)] for at, (_, one) in enumerate(annotations.people) if not isinstance(one, Person)],
    }
    plain |= {name: [getattr(person, name) for person in good] for name in _PLAIN}
    return plain, {name: np.array([getattr(person, name) for person in good]) for name in _ARRAYS}


class People:
    """Entries are numbered from 0, in the order of the file.

    Attributes:
        entries: How messages call each.
        faults: What is wrong with those that cannot be used.
        images: The photo of each of the others.
        marks: What each of those says that may give its split.
    """

    def __init__(self, cache: Cache, files: Sequence[str], key: Any, read: Callable[[], Annotations]) -> None:
        self._plain, self._arrays = plain, arrays = parsed_once(cache, files, key, lambda: _columns(read()))
        self.layout: str = plain["layout"]
        self.skeleton: Skeleton | None = plain["skeleton"] and Skeleton(**plain["skeleton"])
        self.empty_photos: int = plain["empty_photos"]
        self.coco: bool = plain["coco"]
        self.left_out = collections.Counter[str](plain["left_out"])
        self.entries: list[str] = plain["entries"]
        self.faults: dict[int, str] = dict(plain["faults"])
        good = [entry for entry in range(len(self.entries)) if entry not in self.faults]
        self._rows = {entry: row for row, entry in enumerate(good)}
        self.images: dict[int, str] = dict(zip(good, plain["image"]))
        self.marks: dict[int, dict[str, str]] = {entry: marks for entry, marks in zip(good, plain["marks"]) if marks}
        self.joints = arrays["labelled"].shape[-1]

    def __getitem__(self, entry: int) -> Person:
        columns = self._arrays | {name: self._plain[name] for name in _PLAIN}
        return Person(**{name: column[self._rows[entry]] for name, column in columns.items()})
