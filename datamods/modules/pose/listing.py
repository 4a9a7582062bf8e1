"""Finds the annotation files of a path and the photo of each person, and lists the people."""

import dataclasses
import functools
import mmap
import os
import re
from collections.abc import Sequence

import numpy as np

from datamods.errors import ConfigError, DataError
from datamods.formats import kinds
from datamods.formats.files import absolute, unreadable
from datamods.modules.pose.annotations import read_annotations
from datamods.modules.pose.coco import Choice
from datamods.modules.pose.people import People
from datamods.modules.pose.yolo import Yolo, read_description
from datamods.pipeline.cache.folder import Cache
from datamods.pipeline.listing.finder import Finder, joined
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.lists import best_root
from datamods.pipeline.listing.marks import folders_of, splits_by_name, splits_if_divided
from datamods.pipeline.listing.names import listed
from datamods.pipeline.listing.roles import Roles
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.sheet import Sheet
from datamods.pipeline.listing.table import TRAIN, UNUSED, Listing

_SPEAKS_OF_JOINTS = re.compile(rb'"(?:keypoints|keypoint_annotations|joints)"')


def _has_joints(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            if b"\0" in file.read(4):  # UTF-16 or UTF-32, which only its reader can search.
                return True
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return bool(_SPEAKS_OF_JOINTS.search(content))
    except ValueError:  # It is empty.
        return False
    except OSError as error:
        raise unreadable(path, error) from None


def annotation_files(scan: Scan) -> list[str]:
    """Returns the annotation files that a path stands for: in a folder, those of the first kind that it holds."""
    texts = scan.of(kinds.JSON) + scan.of(kinds.TABLE) + scan.of(kinds.YAML)
    if scan.single or (scan.root != scan.path and len(texts) == len(scan.files)):
        return texts
    names = {file: os.path.basename(file).lower() for file in texts}
    jsons = [file for file in scan.of(kinds.JSON) if "keypoint" in names[file]] or scan.of(kinds.JSON)
    collected = [file for file in scan.of(kinds.TABLE) if names[file].startswith("collecteddata")]
    return (
        list(filter(_has_joints, jsons))
        or [file for file in scan.of(kinds.YAML) if read_description(file)]
        or [file for file in collected if "labeled-data" in file.split(os.sep)]  # The others are merged copies.
        or collected
        or [file for file in texts if names[file] == "labels.txt"]
        or ([] if scan.of(kinds.RECORDS) or len(jsons) != 1 else jsons)
    )


@dataclasses.dataclass(frozen=True)
class Part:
    """The people of one annotation file, with the photo of each name in it and those of them that are missing."""

    path: str
    people: People
    photos: dict[str, str]
    missing: set[str]
    root: str
    reads: Sequence[str]  # The text files that it comes from.
    found: Sequence[str] = ()  # Files that were seen on the way, used or not.


def _part(path: str, cache: Cache, choice: Choice, hints: Hints, finder: Finder) -> Part:
    if kinds.kind_of(path) == kinds.YAML:
        yolo = Yolo(path, hints.media_dir and absolute(hints.media_dir))
        people = People(
            cache, [path, *yolo.labels, *(p for photos in yolo.photos.values() for p in photos)], "yolo", yolo.read
        )
        photos = {photo: photo for photo in people.images.values()}
        root = absolute(hints.media_dir or os.path.dirname(path))
        return Part(path, people, photos, set(), root, [*yolo.labels, path], yolo.found)
    people = People(cache, [path], dataclasses.astuple(choice), functools.partial(read_annotations, path, choice))
    names, project = list(dict.fromkeys(people.images.values())), people.layout.startswith("DeepLabCut")

    def find(root: str, row: int) -> str | None:
        beside = project and root == os.path.dirname(path)  # The file may have been moved out of its project.
        return finder.find(root, [names[row], *[os.path.basename(joined(root, names[row]))] * beside])

    root = best_root(finder.roots(path, hints.media_dir, up=1 + project), range(len(names)), find)
    found = {name: find(root, row) for row, name in enumerate(names)}
    photos = {name: file or joined(root, name) for name, file in found.items()}
    return Part(path, people, photos, {name for name, file in found.items() if not file}, root, [path])


def _splits(
    scan: Scan, parts: Sequence[Part], photos: Sequence[str], root: str, hints: Hints
) -> tuple[np.ndarray | None, list[str]]:
    """Splits come from the annotation files' names, or else their entries, or else the photos' folders."""
    counts, by_name = (
        [len(part.people.entries) for part in parts],
        splits_by_name(scan.root, [p.path for p in parts], hints),
    )
    if by_name.splits is not None:
        return by_name.splits.repeat(counts), by_name.notes
    if len(parts) > 1 and scan.root == scan.path and not parts[0].people.layout.startswith("DeepLabCut"):
        raise DataError(
            f"{scan.path} holds several annotation files, and their names give no splits. Name one, such as "
            f"{parts[0].path}, or give a glob of those to join."
        )
    if keys := list(dict.fromkeys(key for part in parts for marks in part.people.marks.values() for key in marks)):
        places, rows = list[str](), list[dict[str, str]]()
        for people in (part.people for part in parts):
            usual = next(iter(people.marks.values()), {})  # Unreadable entries go with the first readable one.
            rows += [usual if at in people.faults else people.marks.get(at, {}) for at in range(len(people.entries))]
            places += people.entries
        roles = Roles(Sheet(scan.path, keys, places, [[row.get(key, "") for row in rows] for key in keys]), hints)
        if (splits := roles.splits()) is not None:
            return splits, [note.replace("column", "the key") for note in roles.notes]
    if hints.evaluation:
        return None, []
    known = [row for row, photo in enumerate(photos) if kinds.is_image(photo)]
    by_folder = splits_if_divided(root, folders_of(root, [photos[row] for row in known]), hints)
    if by_folder.splits is None:
        return None, []
    splits = np.full(len(photos), TRAIN)
    splits[known] = by_folder.splits
    return splits, by_folder.notes


def _without_shared_photos(splits: np.ndarray, photos: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Leaves a held-out photo out of training, unless that is all of them: small sets often name one folder twice."""
    held = {photo for photo, split in zip(photos, splits.tolist()) if split > TRAIN}
    shared = (splits == TRAIN) & np.array([photo in held for photo in photos])
    if not shared.any():
        return splits, []
    if (shared == (splits == TRAIN)).all():
        trained = {photo for photo, twice in zip(photos, shared) if twice}
        again = (splits > TRAIN) & np.array([photo in trained for photo in photos])
        return np.where(again, UNUSED, splits), ["it holds out its training photos themselves, which is passed over"]
    return np.where(shared, UNUSED, splits), [f"left out of train, as their photos are held out: {shared.sum():,}"]


def list_people(
    scan: Scan, files: Sequence[str], cache: Cache, choice: Choice, hints: Hints
) -> tuple[Listing, list[Part]]:
    """Returns a row for each entry of each file. A row's file is its photo, or the annotations if it names none."""
    hints.used.add("media_dir")
    finder = Finder(kinds.is_image, "image_dir")
    parts = [_part(file, cache, choice, hints, finder) for file in files]
    if choice.category is not None and not all(part.people.coco for part in parts):
        raise ConfigError(f"data.category chooses among COCO's categories, but {files[0]} has none. Unset it.")
    photos, faults = list[str](), dict[int, DataError]()
    for part in parts:
        people, start = part.people, len(photos)
        photos += [
            part.photos[people.images[at]] if at in people.images else part.path for at in range(len(people.entries))
        ]
        faults |= {start + at: DataError(fault) for at, fault in people.faults.items()}
        for at, name in people.images.items() if part.missing else ():
            if name in part.missing:
                faults[start + at] = DataError(
                    f"{part.path}, {people.entries[at]}: its image {part.photos[name]} is missing. "
                    "Set data.image_dir to the photos' folder."
                )
    root = os.path.commonpath([part.root for part in parts])
    splits, notes = _splits(scan, parts, photos, root, hints)
    if splits is not None:
        splits, more = _without_shared_photos(splits, photos)
        notes = [*notes, *more]
    left_out = sum((part.people.left_out for part in parts[1:]), parts[0].people.left_out)
    counts = " and ".join(f"{count:,} {reason}" for reason, count in left_out.items())
    empty = sum(part.people.empty_photos for part in parts)
    used = {*photos, *(file for part in parts for file in part.reads)}
    seen = dict.fromkeys([*scan.files, *(file for part in parts for file in part.found)])
    listing = Listing(
        root=root,
        files=photos,
        splits=splits,
        notes=[
            parts[0].people.layout
            + ("" if scan.single else f", from {listed((os.path.relpath(f, scan.root) for f in files), 3)}"),
            f"{len(photos):,} people" + f"; left out {counts} entries" * bool(counts),
            f"photos from {root}" + f"; {empty:,} more have no annotation" * bool(empty),
            *notes,
        ],
        ignored=[file for file in seen if file not in used],
        faults=faults,
        complaints=scan.unread(kinds.UNREAD_PICTURE) if kinds.kind_of(files[0]) == kinds.YAML else [],
    )
    return listing, parts
