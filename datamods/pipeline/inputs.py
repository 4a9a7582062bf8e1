"""Unlabelled inputs, which stand in for a datamodule's data when a trained model is run on them."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from datamods.errors import SKIP_ADVICE, ConfigError, DataError, located
from datamods.formats import kinds
from datamods.formats.images import read_image
from datamods.pipeline.cache.opening import open_table
from datamods.pipeline.data import Data
from datamods.pipeline.indexable import as_picture
from datamods.pipeline.labelling import Labelling
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.source import Catalog, Example, Source
from datamods.pipeline.splits import Split
from datamods.pipeline.table import DirectTable, Table

if TYPE_CHECKING:
    from datamods.pipeline.module import DataModule

Module = TypeVar("Module", bound="DataModule")

INPUTS = "inputs"  # The name of their one split.


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Each of `given` is an array or a picture, or the path of a file, a folder or a glob. Or it is one array."""

    given: Sequence[Any] = ()
    boxes: Any = None

    @property
    def path(self) -> str | None:
        """The path, if that is all that was given."""
        return self.given[0] if len(self.given) == 1 and isinstance(self.given[0], str) else None


class InputSource(Source):
    """Pictures with no labels, each read once.

    Args:
        example: Returns what the datamodule's own source would store of a uint8 RGB picture, with blank targets.
        ragged, lossy: As for any source.
    """

    cacheable = on_disk = hashed = takes_boxes = False
    rank = 3  # Of one input as an array.
    wanted, unread = "pictures", kinds.UNREAD_PICTURE

    def __init__(
        self,
        inputs: Inputs,
        example: Callable[[Any], Example],
        ragged: Collection[str] = (),
        lossy: Collection[str] = ("image",),
    ) -> None:
        self.items, self.example, self.ragged, complaints = list[Any](), example, frozenset(ragged), list[DataError]()
        for one in [inputs.given] if getattr(inputs.given, "ndim", np.inf) <= self.rank else inputs.given:
            scan = Scan(one, self.wanted) if isinstance(one, str) else None
            if not (found := self.find(scan) if scan else [one]) and scan and not inputs.path:
                raise scan.refusal()
            self.items += found
            complaints += scan.unread(self.unread) if scan else []
        names = [item if isinstance(item, str) else f"input {at}" for at, item in enumerate(self.items)]
        super().__init__(inputs.path or "the inputs", names)
        self.complaints, self.lossy = complaints, frozenset(lossy)

    def find(self, scan: Scan) -> list[str]:
        return scan.of(kinds.PICTURE)

    def picture(self, origin: int) -> np.ndarray:
        if isinstance(item := self.items[origin], str):
            return read_image(item)
        with located(self.files[origin]):
            return as_picture("image", item)

    def list_examples(self) -> Catalog:
        return {"origin": np.arange(len(self.items))}

    def decode(self, index: int) -> Example:
        picture = self.picture(index)
        with located(self.where(index)):
            return self.example(picture)


class _BlankLabels(Labelling):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__([], names, separate=False)

    def _ids(self, *parts: Split) -> np.ndarray:
        return np.zeros(len(parts[0].table.catalog["origin"]), int)


class Unlabelled(Data):
    """Has the one split `INPUTS`, and the class names that it is told. No path of the datamodule's is opened."""

    def __init__(self, module: "DataModule", inputs: Inputs | Split, classes: Sequence[str]) -> None:
        super().__init__(module)
        self._inputs, self.divides, self.paths, self.evaluation_paths = inputs, False, [], {}
        self.labelling = _BlankLabels(classes)

    def hints(self, path: str) -> Hints:
        return dataclasses.replace(super().hints(path), unlabelled=True)

    def labelled(self, path: str) -> Table:
        """Reads a path as training would, but for this once. Only compressed records have to go through the cache."""
        source, module = self._module.source(self.local(path)), self._module
        cache = module.cache.replace(enabled=module.cache.enabled and source.streamed)
        return open_table(cache, source, None, module.skip_bad, self._quality)

    def _opened(self, inputs: Inputs) -> Table:
        """What holds no plain input may yet be a list, annotations or records."""
        module = self._module
        source = module.source_of_inputs(inputs) if _reads_inputs(type(module)) else None
        if inputs.boxes is not None and not (source and source.takes_boxes and source.items):
            raise ConfigError("Boxes are for pose, on pictures. Give such a run a folder of photos, or drop the boxes.")
        if inputs.path and not (source and source.items):
            return self.labelled(inputs.path)
        if not source and len(inputs.given):
            raise ConfigError(f"{type(module).__name__} reads only its own data. Give it the hook `source_of_inputs`.")
        source = source or InputSource(inputs, dict)
        if source.complaints and not module.skip_bad:
            raise DataError(f"{source.complaints[0]} {SKIP_ADVICE}")
        return DirectTable(source, np.arange(len(source.catalog["origin"])), {}, self._quality)

    @functools.cached_property
    def _division(self) -> dict[str, list[Split]]:
        if isinstance(self._inputs, Split):
            return {INPUTS: [self._inputs]}
        table = self._opened(self._inputs)
        return {INPUTS: [Split(table, table.index)]}

    @property
    def tables(self) -> list[Table]:
        return [self.table()]

    def table(self, split: str = INPUTS, number: int = 0) -> Table:
        return self.members[INPUTS][0].table


def _reads_inputs(kind: type["DataModule"]) -> bool:
    """A subclass that decodes its files in a way of its own cannot inherit a reader of inputs: they would differ."""
    own = next(base for base in kind.__mro__ if {"source", "source_of_inputs"} & vars(base).keys())
    return "source_of_inputs" in vars(own)


def on_inputs(module: Module, inputs: Inputs | Split, classes: Sequence[str]) -> Module:
    """Returns a datamodule of the same settings, whose data is some inputs, or any examples less their labels."""
    copy: Module = module.replace()
    vars(copy)["data"] = Unlabelled(copy, inputs, classes)
    return copy
