"""Labelled pictures: from class folders, lists, records and items. Each source takes the settings of `as_stored`."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np

from datamods.formats import kinds
from datamods.formats.example import Features
from datamods.formats.images import Method, covering, decode_image, read_image, resize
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

_IMAGES = "class folders of images, lists of image and label, and Meta-Dataset's records"


def as_stored(
    pixels: np.ndarray, size: tuple[int, int] | None = None, method: Method = "bicubic", short_side: int = 0, **_: Any
) -> Example:
    """Resizes to `size`. Without one, it reduces a short side above `short_side`, and `sides` tells what they were."""
    if size:
        return {"image": resize(pixels, size, method)}
    short = min(short_side, *pixels.shape[:2])
    kept = covering(pixels.shape, (short, short))
    return {"image": resize(pixels, kept, method), "sides": np.array(pixels.shape[1::-1])}


class _Pictures(Source):
    block, lossy = 16, frozenset({"image"})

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
