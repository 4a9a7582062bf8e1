"""A source turns the user's files into examples in their most compact exact form."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from datamods.draws import mix, name_hash
from datamods.errors import DataError
from datamods.formats.files import absolute, root_of
from datamods.pipeline import fingerprint
from datamods.pipeline.cache.notes import Notes
from datamods.pipeline.hashes import Hashes, hash_of
from datamods.pipeline.labels import ClassSet, class_set_of, read_labels
from datamods.pipeline.listing.table import Listing, require_one_length

if TYPE_CHECKING:
    from datamods.pipeline.table import Table

Example = dict[str, Any]
Catalog = dict[str, np.ndarray]
Outcome = Example | DataError


class Source(ABC):
    """Examples numbered from 0. Building one must be cheap, since a warm start asks it for nothing else.

    Attributes:
        path: What the user named.
        files: Every file that the examples depend on. A change to any of them has them decoded again.
        settings: Every JSON-like value that changes decoded content or the catalog, and no other.
        faults: Errors, by example, that came to light while listing.
        complaints: Errors that belong to no example, such as an empty class.
    """

    ragged: frozenset[str] = frozenset()  # Fields whose shape may differ between examples.
    lossy: frozenset[str] = frozenset()  # The pictures and clips that `data.store=jpeg` may compress.
    independent = False  # Whether an example depends on its own files alone, and so stays cached when others change.
    cacheable = on_disk = True
    hashed = True  # Whether its files are hashed as they are read, so that a change to one is noticed.
    notes = Notes()  # Where results that took long can be kept, once the source is open.
    streamed = False  # Whether examples can only be read from first to last.
    block = 4  # Examples to a task when decoding in threads.
    files_of_rows = 0  # How many of the first files hold many examples each, whose bytes `rows` gives.
    limit_from_start = False  # Whether `data.limit` takes the first examples, where it could spread them.
    listing: Listing | None = None  # How the files were read. A source without one is listed by its folders.

    def __init__(self, path: str, files: Sequence[str], **settings: Any) -> None:
        self.path, self.files, self.settings = path, files, settings
        self.faults: dict[int, DataError] = {}
        self.complaints: list[DataError] = []

    @abstractmethod
    def decode(self, index: int) -> Example:
        """Returns one example's arrays, or raises a `DataError` that says where it is. Called from many threads."""

    def example_files(self) -> Sequence[str]:
        """Returns each example's main file, which names it and gives its split. By default each file is one example."""
        return self.files

    def example_labels(self) -> Sequence[str | int] | None:
        """Returns each example's class, by name or by number from 0, if examples have one."""
        return None

    def fetch(self, index: int) -> Example:
        """As `decode`, for one use without the cache."""
        return self.decode(index)

    def list_examples(self) -> Catalog:
        """Returns what is known of all examples without decoding them.

        `origin` is each example's position in `files`. The other columns are optional: `label`; `split`, a
        position in `SPLITS`, where the format has splits; and `group`, equal for examples that must stay together.
        """
        inputs, places = self.example_files(), {file: place for place, file in enumerate(self.files)}
        labels = None if (written := self.example_labels()) is None else read_labels(written, inputs.__getitem__)
        origins = np.arange(len(inputs)) if inputs is self.files else np.array([places[file] for file in inputs], int)
        listing = Listing(root=self.root, files=inputs, labels=labels)
        return {"origin": origins, "group": self.groups(inputs), **listing.columns()}

    @functools.cached_property
    def class_set(self) -> ClassSet:
        return class_set_of(self.path, self.catalog)

    def replacement(self, table: "Table") -> "Source | None":
        """Returns the source to use in place of this one, if its decoded examples show that it will not do."""
        return None

    def unscorable(self, index: np.ndarray) -> dict[int, str]:
        """Returns what is wrong with those of some examples that can be read and yet not scored, decoding none."""
        return {}

    @functools.cached_property
    def catalog(self) -> Catalog:
        catalog = self.list_examples()
        require_one_length({name: column for name, column in catalog.items() if name != "classes"})
        return catalog

    def revised(self, stored: Catalog) -> Catalog:
        """Returns the catalog, given the one that the cache kept."""
        return stored

    @functools.cached_property
    def root(self) -> str:
        """The folder that examples are named from."""
        return self.listing.root if self.listing else root_of(absolute(self.path))

    def relative(self, file: str) -> str:
        start = os.path.join(self.root, "")
        return (file[len(start) :] if file.startswith(start) else os.path.relpath(file, start)).replace(os.sep, "/")

    def groups(self, files: Iterable[str]) -> np.ndarray:
        """Returns a `group` for each file that stays the same when the data set moves or grows."""
        return np.array([name_hash(f"/{self.relative(file)}") for file in files])

    def file_of(self, index: int) -> str:
        """Returns the file, or the folder of frames, that an example is or lies in."""
        return self.files[self.catalog["origin"][index]]

    def contents(self, index: int) -> Sequence[str]:
        """Returns the files that hold an example's input."""
        return [self.file_of(index)]

    def also_reads(self, index: int) -> Sequence[str]:
        """Returns the other files that `decode` reads whole for an example."""
        return ()

    def part_of(self, index: int) -> bytes:
        """Tells an example from others with the same `contents`: by default, by its turn among them."""
        return b"%d" % (index - self._firsts[self.catalog["origin"][index]])

    @functools.cached_property
    def _firsts(self) -> dict[int, int]:
        return dict(zip(*(part.tolist() for part in np.unique(self.catalog["origin"], return_index=True))))

    def rows(self, index: np.ndarray) -> Iterable[bytes | memoryview]:
        raise NotImplementedError

    @functools.cached_property
    def stamps(self) -> np.ndarray:
        return fingerprint.stamps(self.files)

    @functools.cached_property
    def file_keys(self) -> np.ndarray:
        """For each file, an int64 that changes with its path and its stamp."""
        keys = np.array([hash_of(os.fsencode(file)) for file in self.files], np.uint64)
        return functools.reduce(mix, self.stamps.T, keys).view(np.int64)

    def identity(self, index: int) -> bytes:
        """Returns all that an `independent` example depends on, beside its files and the settings."""
        return os.fsencode(self.where(index)) + self.part_of(index)

    def example_keys(self) -> np.ndarray:
        """Returns an int64 for each `independent` example, which changes with anything that it is decoded from."""
        keys = np.zeros(len(self.catalog["origin"]), np.int64)
        for index in (index for index in range(len(keys)) if index not in self.faults):
            keys[index] = hash_of(self.file_keys[self.hashes.files_of(index)].tobytes() + self.identity(index))
        return keys

    @functools.cached_property
    def hashes(self) -> Hashes:
        return Hashes(self, len(self.catalog["origin"]))

    def name(self, index: int) -> str:
        """Returns an example's file, with its place there if the file holds several."""
        return self.where(index)

    def where(self, index: int) -> str:
        """Names an example in a message."""
        return self.file_of(index)

    def decode_block(self, indices: Sequence[int]) -> list[Outcome]:
        outcomes = []
        for index in indices:
            try:
                outcomes.append(self.faults.get(index) or attempt(self.decode, index))
            except Exception as error:
                error.add_note(f"This happened while decoding {self.where(index)}.")
                raise
        return outcomes


class ListedSource(Source):
    """A source with a row of its listing for each example. `origins` gives each one's position in `files`."""

    listing: Listing

    def __init__(
        self,
        path: str,
        listing: Listing,
        files: Sequence[str],
        origins: Sequence[int] | np.ndarray = (),
        **settings: Any,
    ) -> None:
        super().__init__(path, files, root=listing.root, **settings)
        self.listing, self.faults, self.complaints = listing, dict(listing.faults), list(listing.complaints)
        self._origins = np.array(origins) if len(origins) else np.arange(len(listing.files))

    def list_examples(self) -> Catalog:
        return {"origin": self._origins, "group": self.groups(self.listing.files), **self.listing.columns()}

    def revised(self, stored: Catalog) -> Catalog:
        """A listing is made at every start, so its labels and splits are the newer."""
        return {name: stored[name] for name in ("origin", "group") if name in stored} | self.listing.columns()

    def file_of(self, index: int) -> str:
        return self.listing.files[index]


def locate(starts: np.ndarray, index: int) -> tuple[int, int]:
    """For parts that are numbered end to end from `starts`: returns an example's part, and its place in that."""
    part = int(starts.searchsorted(index, "right")) - 1
    return part, int(index - starts[part])


def attempt(decode: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return decode(*arguments)
    except DataError as error:
        return error.with_traceback(None)  # The traceback would keep the example's bytes alive.
