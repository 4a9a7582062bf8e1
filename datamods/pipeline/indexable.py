"""Data that Python already holds, or that another library reads: anything with `len` and `[]`."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from datamods.errors import ConfigError, DataError, located
from datamods.formats.images import as_shown, decode_image, pixels_of
from datamods.pipeline.hashes import UNKNOWN, hash_of
from datamods.pipeline.labels import read_labels
from datamods.pipeline.listing.table import Labels, Listing
from datamods.pipeline.source import Catalog, Example, Source
from datamods.pipeline.threads import in_order, workers

_SAMPLE = 8  # Items that are compared at each start, in case `version` was not changed with the data.


class FromIndexable:
    """A datamodule's `path`, `val_path` or `test_path`.

    Args:
        items: Anything with `len` and `[]`, or a mapping of such columns. An item is a mapping, a tuple of the
            datamodule's fields in their order, or its first field alone.
        labels: Every item's class, which saves reading all items to find them.
        fields: The items' own key or position for each field, where that is not its name.
        groups: A name or number for each item. Those with the same one stay in one split.
        classes: The names of labels that are numbers, in their order.
        version: Any text that you change when the data changes. With it the decoded items are cached.
        thread_safe: Whether several threads may use `[]` at once.
    """

    def __init__(
        self,
        items: Any,
        labels: Any = None,
        *,
        fields: Mapping[str, str | int] | None = None,
        groups: Any = None,
        classes: Sequence[str] | None = None,
        version: str | None = None,
        thread_safe: bool = False,
    ) -> None:
        self.items, self.labels, self.fields, self.version = items, labels, dict(fields or {}), version
        self.groups = groups
        self.classes = None if classes is None else list(map(str, classes))
        self._lock = contextlib.nullcontext() if thread_safe else threading.Lock()
        self.by_column = isinstance(items, Mapping) and all(isinstance(key, str) for key in items)
        if isinstance(items, str | bytes) or not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
            raise ConfigError(f"FromIndexable needs an object with len and [], but got a {type(items).__name__}.")

    def __repr__(self) -> str:
        return f"FromIndexable({type(self.items).__name__})"

    def reader(self, names: Sequence[str], optional: Sequence[str]) -> tuple[int, Callable[..., dict[str, Any]]]:
        """Returns the number of items, and a function that gives some fields of one by the datamodule's names."""
        if unknown := self.fields.keys() - {*names, *optional}:
            raise ConfigError(f"FromIndexable has fields={sorted(unknown)}, but this data has {[*names, *optional]}.")
        if self.labels is not None and "label" not in names:
            raise ConfigError("FromIndexable has labels, but this data has no classes. Drop them.")
        order = [name for name in (*names, *optional) if name != "label" or self.labels is None]

        def chosen(item: Any, wanted: Sequence[str]) -> dict[str, Any]:
            if isinstance(item, Mapping):
                places: dict[str, Any] = {name: name for name in order}
            else:
                item = dict(enumerate(item if isinstance(item, tuple) else (item,)))
                places = {name: at for at, name in enumerate(order) if name not in optional or not self.fields}
            places |= self.fields
            for name in wanted:
                if places.get(name) not in item and (name not in optional or name in self.fields):
                    raise DataError(
                        f"it has no '{name}', only {list(item)}. Say which it is, as in fields={{'{name}': ...}}."
                    )
            return {name: item[places[name]] for name in wanted if places.get(name) in item}

        with located(repr(self)):
            columns = chosen(self.items, order) if self.by_column else {}
        lengths = {name: len(column) for name, column in (columns or {"items": self.items}).items()}
        lengths |= {name: len(given) for name in ("labels", "groups") if (given := getattr(self, name)) is not None}
        if len(set(lengths.values())) > 1:
            raise DataError(f"{self!r} has columns of different lengths: {lengths}. Give one row for each example.")

        def read(
            index: int, wanted: Sequence[str] = tuple(name for name in order if name != "label")
        ) -> dict[str, Any]:
            with self._lock:
                if columns:
                    return {name: _own(columns[name][index]) for name in wanted if name in columns}
                return {name: _own(value) for name, value in chosen(self.items[index], wanted).items()}

        return max(lengths.values()), read


def _own(value: Any) -> Any:
    """Returns a value that no later `[]` can change, as a reused buffer or a shared file would."""
    if isinstance(value, Image.Image):
        value.load()
    return value if isinstance(value, Image.Image | bytes | str) else np.asarray(value).copy()


def as_picture(name: str, value: Any, rank: int = 3, keep_grey: bool = False) -> np.ndarray:
    """Returns uint8 [H, W, 3] of a Pillow image, an encoded one or an array; with `rank` 4, of frames."""
    if isinstance(value, Image.Image | bytes) and rank == 3:
        return pixels_of(as_shown(value), keep_grey) if isinstance(value, Image.Image) else decode_image(value)
    array = np.asarray(value)
    array = array[..., None] if array.ndim == rank - 1 and (rank == 3 or array.shape[-1] != 3) else array
    if array.dtype != np.uint8 or array.ndim != rank or array.shape[-1] not in (1, 3) or not array.size:
        raise DataError(
            f"'{name}' should be uint8 from 0 to 255, shaped [{'T, ' * (rank - 3)}H, W, 3 or 1], and is {array.dtype} "
            f"{array.shape}. Convert it{': other types do not say which value is white' * (array.dtype != np.uint8)}."
        )
    return array if keep_grey or array.shape[-1] == 3 else array.repeat(3, axis=-1)


def _digest(value: Any) -> bytes:
    array = np.asarray(value.convert("RGBA") if isinstance(value, Image.Image) and value.mode == "P" else value)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return b"%d" % hash_of(content, hash_of(repr(array.shape).encode()))


class ItemSource(Source):
    """A subclass names the fields of an item, and gives `example`. Its one file is only a name.

    Attributes:
        names, optional: The fields that an item must have, in the order of a tuple's, and those that it may.
    """

    names: tuple[str, ...] = ("image", "label")
    optional: tuple[str, ...] = ()
    files_of_rows, on_disk, block = 1, False, 16

    def __init__(self, path: str, data: FromIndexable, **settings: Any) -> None:
        self._data, self.cacheable = data, data.version is not None
        self._digests: dict[int, bytes] = {}  # Of items that were just decoded, so that hashing need not read them.
        self.count, self.item = data.reader(self.names, self.optional)
        if not self.count:
            raise DataError(f"{path} has no items. Give some.")
        super().__init__(path, [path], **settings)
        self.listing = Listing(root=self.root, files=self.files, notes=[f"{self.count:,} items"])
        if self.cacheable:
            sample = self.rows(np.linspace(0, self.count - 1, _SAMPLE).astype(int))
            self.settings |= {"version": data.version, "sample": [self.count, *map(hash_of, sample)]}
            self.settings |= {"fields": data.fields, "classes": data.classes}
            beside = (np.asarray(given[:]) if given is not None else None for given in (data.labels, data.groups))
            self.settings["beside"] = [hash_of(_digest(given)) for given in beside]

    def example(self, item: dict[str, Any]) -> Example:
        """Returns the arrays that are stored of an item, or raises a `DataError`, which need not say which it is."""
        raise NotImplementedError

    @functools.cached_property
    def root(self) -> str:
        return "/"

    def relative(self, file: str) -> str:
        return file

    def where(self, index: int) -> str:
        return f"{self.path}, item {index}"

    def decode(self, index: int) -> Example:
        with located(self.where(index)):
            item = self.item(int(index))
            if self.hashes.examples[index] == UNKNOWN:
                self._digests[index] = _digest(item[self.names[0]])
            return self.example(item)

    def rows(self, index: np.ndarray) -> Iterator[bytes]:
        for at in index.tolist():
            with located(self.where(at)):
                yield self._digests.pop(at, b"") or _digest(self.item(at, self.names[:1])[self.names[0]])

    def _labels(self) -> Labels:
        def label(index: int) -> Any:
            with located(self.where(index)):
                return self.item(index, ["label"])["label"]

        given, classes = self._data.labels, self._data.classes
        values = np.asarray(list(in_order(label, range(self.count), workers())) if given is None else given[:])
        if values.size != self.count:
            raise DataError(
                f"{self.path}: the labels are {values.shape}, but each item has one class. Give its number."
            )
        texts = [value.decode() if isinstance(value, bytes) else value for value in values.ravel().tolist()]
        labels = read_labels(texts, self.where, classes or ())
        if classes and (labels.names or labels.ids.max() >= len(classes)):
            raise DataError(f"{self.path}: its labels should be numbers below {len(classes)}, to index its classes.")
        return Labels(labels.ids, classes or labels.names)

    def groups_of_items(self) -> Sequence[Any] | None:
        return None if self._data.groups is None else np.asarray(self._data.groups[:]).tolist()

    def list_examples(self) -> Catalog:
        groups, labels = self.groups_of_items(), self._labels() if "label" in self.names else None
        named = None if groups is None else list(map(str, groups))
        listing = Listing(root="", files=[self.path] * self.count, labels=labels, groups=named)
        return {"origin": np.zeros(self.count, int), **listing.columns()}
