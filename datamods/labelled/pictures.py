"""Labelled pictures: from class folders, lists, records and items. Each source takes the settings of `as_stored`."""

import dataclasses
import functools
import os
from typing import Any, NamedTuple

import numpy as np

from datamods.formats import kinds
from datamods.formats.example import Features
from datamods.formats.images import Method, covering, decode_image, read_image, resize, resized_part
from datamods.labelled import meta_dataset as meta
from datamods.labelled.records import ClassRecords, spec_file_of
from datamods.pipeline.indexable import ItemSource, as_picture
from datamods.pipeline.labels import ClassSet
from datamods.pipeline.listing.classes import list_class_folders
from datamods.pipeline.listing.finder import Finder
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.lists import ListFile, Lists, list_files_in
from datamods.pipeline.listing.mirrors import without_companions
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import Listing
from datamods.pipeline.source import Example, ListedSource, Source

SHAPED = ("image", "centre")  # The pictures of an example that keeps its shape.

_IMAGES = "class folders of images, lists of image and label, and Meta-Dataset's records"


class Centre(NamedTuple):
    """ImageNet's evaluation: the short side is resized, and a frame is cut from the middle."""

    size: tuple[int, int]
    short_side: int
    interpolation: str

    def boxes(self, sides: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Returns (x0, y0, x1, y1) in pictures of `kept` [B, 2] (width, height), which had `sides` in their files.

        The long side is truncated and the corner rounded, as in torchvision.
        """
        frame = np.array(self.size[::-1])
        factor = np.maximum(self.short_side / sides.min(axis=1), (frame / sides).max(axis=1))
        resized = np.floor(sides * factor[:, None] + 1e-9)
        corner = np.rint((resized - frame) / 2)
        return np.hstack([corner, corner + frame]) * np.tile(kept / resized, 2)

    def of(self, picture: np.ndarray) -> np.ndarray:
        sides = np.array([picture.shape[1::-1]])
        return resized_part(picture, self.boxes(sides, sides)[0], self.size, self.interpolation)


def as_stored(
    pixels: np.ndarray,
    size: tuple[int, int] | None = None,
    method: Method = "bicubic",
    short_side: int = 0,
    centre: Centre | None = None,
    **_: Any,
) -> Example:
    """Resizes to `size`. Without one, it reduces a short side above `short_side`, and `sides` tells what they were.

    A picture that is reduced keeps the `centre` of the original, since two resizes do not give the pixels of one.
    For any other, that is one pixel.
    """
    if size:
        return {"image": resize(pixels, size, method)}
    assert centre
    short = min(short_side, *pixels.shape[:2])
    image = resize(pixels, covering(pixels.shape, (short, short)), method)
    middle = pixels[:1, :1] if image is pixels else centre.of(pixels)
    return {"image": image, "sides": np.array(pixels.shape[1::-1]), "centre": middle}


class _Pictures(Source):
    block = 16

    @functools.cached_property
    def lossy(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"image"} if self.settings.get("size") else SHAPED)

    @functools.cached_property
    def ragged(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset() if self.settings.get("size") else self.lossy


class ImageRecordSource(_Pictures, ClassRecords):
    def decode_record(self, features: Features) -> Example:
        return as_stored(decode_image(meta.record_image(features)), **self.settings)


class ImageFileSource(_Pictures, ListedSource):
    independent = True
    nested = True  # Whether class names are paths of folders, whose upper levels are superclasses.

    @functools.cached_property
    def class_set(self) -> ClassSet:
        classes, families = super().class_set, dict[str, list[int]]()
        for label, name in enumerate(classes.names if self.nested else ()):
            families.setdefault(os.path.dirname(name), []).append(label)
        return dataclasses.replace(classes, families=list(families.values()) if len(families) > 1 else [])

    def decode(self, index: int) -> Example:
        return as_stored(read_image(self.file_of(index)), **self.settings)


class ImageItemSource(_Pictures, ItemSource):
    def example(self, item: dict[str, Any]) -> Example:
        return as_stored(as_picture("image", item["image"]), **self.settings)


def _class_folders(scan: Scan, hints: Hints) -> Listing:
    pictures, notes = without_companions(scan.root, scan.of(kinds.PICTURE), hints, nested=True)
    listing = list_class_folders(scan, pictures, hints, nested=True)
    return dataclasses.replace(
        listing,
        notes=["class folders of images", *listing.notes, *notes],
        ignored=scan.without(listing.files),
        complaints=[*scan.unread(kinds.UNREAD_PICTURE), *listing.complaints],
    )


def image_source(path: str, hints: Hints, **settings: Any) -> Source:
    scan, finder = Scan(path, _IMAGES), Finder(kinds.is_image, "image_dir")
    pictures, has_spec = scan.of(kinds.PICTURE), spec_file_of(scan)
    if not has_spec and (paths := list_files_in(scan, pictures)):
        lists = Lists(scan, [ListFile(file, hints, finder) for file in paths], hints, nested=True)
        listing = lists.listing(lists.written_labels() or lists.folder_labels())
    elif not has_spec and pictures:
        listing, paths = _class_folders(scan, hints), []
    else:
        return ImageRecordSource(scan, hints, **settings)
    source = ImageFileSource(path, listing, [*listing.files, *paths], **settings, **hints.cache_key())
    source.nested = not paths or lists.rows[0].label is None
    return source
