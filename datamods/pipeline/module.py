"""The base of every datamodule: its settings, the hooks that a subclass gives, and what users call."""

import dataclasses
import functools
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic
from PIL import Image

from datamods.augment import Canvas, MixingOp, Op, picture_ops
from datamods.errors import ConfigError
from datamods.formats.jpeg import DEFAULT_QUALITY
from datamods.pipeline.batcher import Batcher
from datamods.pipeline.cache.folder import Cache
from datamods.pipeline.data import Data
from datamods.pipeline.feed import Batch, finished
from datamods.pipeline.indexable import FromIndexable
from datamods.pipeline.inputs import Inputs, InputSource
from datamods.pipeline.labelling import class_caption
from datamods.pipeline.listing.hints import SplitNames
from datamods.pipeline.listing.table import SPLITS
from datamods.pipeline.preview import as_image, preview
from datamods.pipeline.sampling import Picks, Shuffled
from datamods.pipeline.source import Source
from datamods.pipeline.splits import Split
from datamods.pipeline.splitting import ByExample
from datamods.pipeline.table import Examples
from datamods.settings import DIVIDES, OF_THE_FILES, Count, Fraction, Location, Mark, Settings

if TYPE_CHECKING:
    from tensorflow.data import Dataset
    from tensorflow.distribute import InputContext

DataPath = Location | FromIndexable
Ops = Mapping[str, Op | None] | None
Border = Literal["reflect", "constant"]
Demo = tuple[str, Callable[[Path], object]]


def _captures(pattern: str) -> str:
    try:
        if not re.compile(pattern).groups:
            raise ValueError("put brackets around the part of the name that examples share")
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return pattern


def _split_names(paths: dict[str, Any]) -> dict[str, Any]:
    for name in paths:
        if name in (*SPLITS, "all") or not re.fullmatch(r"\w[\w-]*", name):
            raise ValueError(
                f"'{name}' cannot name a set. Use letters, digits, _ and -, and not train, val, test or all"
            )
    return paths


Extra = Annotated[dict[str, DataPath | None], pydantic.AfterValidator(_split_names), OF_THE_FILES]


class DataModule(Settings):
    """Gives train and evaluation pipelines. A batch is a pure function of the data, the settings and the step."""

    unpacks: ClassVar[bool] = True  # False hands a zip or tar file to `source` as it is.
    mixes_precision: ClassVar[bool] = True  # False keeps `precision=auto` at float32, for inputs that 16 bits spoil.

    path: DataPath | None = None
    """a file, a folder, a glob, a zip or tar, or an address such as https:// or gs://; null uses demo data"""
    val_path: DataPath | None = None
    """separate validation data"""
    test_path: DataPath | None = None
    """separate test data, scored once when training ends"""
    extra: Extra = {}
    """more evaluation sets, each under a name of yours, scored when training ends"""
    val_fraction: Annotated[Fraction, DIVIDES] = 0.1
    """share of path that is held out if nothing else gives validation data; the same for every seed"""
    split_names: Annotated[SplitNames, DIVIDES, Mark("hint", "splits")] = pydantic.Field(SplitNames(), alias="splits")
    """the folder names or column values of each split, where they are not the usual ones"""
    group: Annotated[Annotated[str, pydantic.AfterValidator(_captures)] | None, DIVIDES, OF_THE_FILES] = None
    """a regular expression on each example's name; examples with the same first group stay in one split"""
    limit: Annotated[Count | None, DIVIDES, OF_THE_FILES] = None
    """use only this many examples of path"""
    skip_bad: bool = False
    """list and leave out damaged examples, in place of stopping at the first"""
    cache: Cache = Cache()
    """decoded examples on disk; batches are the same with it and without it"""
    store: Literal["raw", "jpeg"] = "raw"
    """jpeg keeps pictures and frames in about a tenth of the room; it is lossy, with or without the cache"""
    store_quality: int = pydantic.Field(default=DEFAULT_QUALITY, ge=1, le=100)
    """of data.store=jpeg"""
    batch_size: Count = 32
    """global: divided among replicas, so adding devices does not change it"""
    seed: int = pydantic.Field(default=0, ge=0, lt=2**32)
    """decides the order and the augmentation, never the splits"""
    augment: Ops = picture_ops()
    """training only; null turns all off. Geometry, colour, pixel ops, mixing; top to bottom within each"""

    # The hooks that every subclass gives.

    @abstractmethod
    def source(self, path: str) -> Source:
        """Returns the reader of the user's files."""

    @abstractmethod
    def canvas(self, training: bool) -> Canvas:
        """Says what kind each field is, and so how it follows the picture."""

    @abstractmethod
    def pair(self, batch: Batch) -> tuple[Any, Any]:
        """Returns a finished batch, of tensors or of arrays, as Keras' (inputs, targets)."""

    @abstractmethod
    def draw(self, example: Batch) -> np.ndarray:
        """Shows one finished NumPy example with its labels, as uint8 RGB [(T,) H, W, 3]."""

    # The hooks that it may give, in the order in which data passes them. Nothing below these is to be overridden.

    def demo_data(self) -> Demo:
        """Returns a file name, which differs wherever the content does, and what writes made-up data there."""
        raise ConfigError("data.path needs a value: this datamodule has no demo data.")

    def source_for(self, split: str, path: str) -> Source:
        """Returns the reader of an evaluation split's own files."""
        return self.source(path)

    def source_of_items(self, name: str, items: FromIndexable) -> Source:
        """Returns the reader of a path that is a `FromIndexable`, which messages call `name`."""
        raise ConfigError(f"{type(self).__name__} reads only files. Give it a path, or the hook `source_of_items`.")

    def source_of_inputs(self, inputs: Inputs) -> InputSource | None:
        """Returns the reader of unlabelled pictures, for `predict`. Without one, it takes only what `source` reads."""
        return None

    def splitter(self) -> ByExample:
        return ByExample(self.val_fraction, self.group)

    def sampler(self) -> Shuffled:
        return Shuffled(self.data, self.batch_size, self.seed)

    def read(self, split: Split, picks: Picks) -> Examples:
        """Returns the stored fields of some examples, and may add fields or the `corner` of each one's window.

        Pictures may come as `Views` of the cache, of which `np.asarray` makes an array.
        """
        return split.table.read(picks.index, in_place=picks.in_place)

    def ops(self) -> dict[str, Op]:
        """Returns the ops that are switched on."""
        return {name: op for name, op in (self.augment or {}).items() if op and op.p}

    def finish(self, batch: Batch) -> Batch:
        """Makes the final fields of one batch of augmented NumPy arrays. Several threads call it at once."""
        return batch

    def weighted_pair(self, batch: Batch) -> tuple[Any, Any, Any]:
        """Returns a batch of tensors as Keras' (inputs, targets, sample weights), where some targets are unknown."""
        raise ConfigError(f"Every target of {type(self).__name__} is known, so it has no weights. Drop weights=True.")

    def caption(self, example: Batch) -> str:
        names = "label" in example and self.class_names
        return class_caption(names, example["label"]) if names else f"#{example['index']}"

    def fitted(self) -> dict[str, Any]:
        """Returns the settings that were worked out from the training data, to be kept when scoring other data."""
        return {}

    # What users call.

    def prepare(self) -> Self:
        """Opens the data and checks the settings against it, so that errors come now and not at the first batch."""
        self.batcher.check()
        return self

    def train_batches(self, start_step: int = 0) -> Iterator[Batch]:
        """Yields endless augmented batches as dicts of NumPy arrays, from `start_step`; earlier steps cost nothing."""
        return iter(self.batcher.training(start_step))

    def eval_batches(self, split: str = "val") -> Iterator[Batch]:
        """Yields every example of a split once, in source order and without augmentation.

        The last batch is padded: there `valid` is false and `index` is -1.
        """
        return iter(self.batcher.evaluation(split))

    def train_dataset(self, start_step: int = 0, context: "InputContext | None" = None) -> "Dataset":
        """`train_batches` as tensors. With a `context`, one worker's slice, as an element for each of its replicas."""
        return tf_data().as_dataset(self.batcher.training(start_step, context))

    def eval_dataset(self, split: str = "val", context: "InputContext | None" = None) -> "Dataset":
        """`eval_batches` as tensors, with a `context` as for `train_dataset`."""
        return tf_data().as_dataset(self.batcher.evaluation(split, context))

    def train_pairs(self, start_step: int = 0, weights: bool = False) -> "Dataset":
        """`train_dataset` as (inputs, targets), and `weights` if asked, for Keras' `fit` with `steps_per_epoch`."""
        return tf_data().as_pairs(self.train_dataset(start_step), self.weighted_pair if weights else self.pair)

    def eval_pairs(self, split: str = "val", weights: bool = False) -> "Dataset":
        """`eval_dataset` as (inputs, targets) with the padding removed, so that Keras counts each example once.

        With mixing on, labels are rows of class weights, as in `train_pairs`.
        """
        classes = self.num_classes if any(isinstance(op, MixingOp) for op in self.ops().values()) else None
        dataset = tf_data().unpadded(self.eval_dataset(split), classes)
        return tf_data().as_pairs(dataset, self.weighted_pair if weights else self.pair)

    def sample(self, positions: np.ndarray, augmented: bool = True, redraw: int = 0) -> Batch:
        """Returns the NumPy batch at these positions of the training order; `redraw` above 0 varies the draws."""
        picks = self.batcher.sampler.training(positions)
        if redraw and picks.draws is not None:
            picks = dataclasses.replace(picks, draws=picks.draws.named(f"redraw {redraw}"))
        return finished(self.finish, self.batcher.plan("train", picks, augmented).render(0, len(positions)))

    def preview(self, examples: int = 6, draws: int = 3) -> Image.Image:
        """Returns what `datamods preview` draws, which a notebook shows. Clips are animated."""
        return as_image(preview(self.prepare(), examples, draws))

    def example_names(self, split: str) -> list[str]:
        """Returns each example's file, with its record, row or annotation where a file has several, in source order."""
        part = self.split(split)
        return [part.table.source.name(index) for index in part.index.tolist()]

    @functools.cached_property
    def data(self) -> Data:
        return Data(self)

    @functools.cached_property
    def batcher(self) -> Batcher:
        return Batcher(self, self.sampler())

    @property
    def splits(self) -> dict[str, Split]:
        """The examples of `train` and of each evaluation split. The first use fills the cache."""
        return self.data.splits

    def split(self, name: str) -> Split:
        return self.data.split(name)

    @property
    def class_names(self) -> list[str] | None:
        return self.data.labelling.names or None

    @property
    def num_classes(self) -> int | None:
        return None if self.class_names is None else len(self.class_names)

    @property
    def global_batch(self) -> int:
        return self.batcher.sampler.batch_size

    @property
    def steps_per_epoch(self) -> int:
        """Steps that cover the training split once. Epochs follow on without a gap, so a batch may straddle two."""
        return -(-len(self.split("train")) // (self.global_batch * self.batcher.sampler.examples_each))

    @property
    def episodic(self) -> bool:
        """Whether a row of a batch holds several examples."""
        return self.batcher.sampler.examples_each > 1

    @functools.cached_property
    def input_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """What black and white are in the model's input, for each channel if they differ. Vectors have no bounds."""
        canvas = self.canvas(training=False)
        if not (field := canvas.fields.get(canvas.input)) or field.kind != "image":
            return np.array(-np.inf), np.array(np.inf)
        return dataclasses.replace(field, value_range=canvas.frame.value_range).bounds

    @property
    def input_range(self) -> tuple[float, float]:
        """The least and the most of the model's input, before any noise that is not clipped."""
        return float(self.input_bounds[0].min()), float(self.input_bounds[1].max())


def tf_data() -> Any:
    """Imports TensorFlow, which nothing else in the data half may do."""
    from datamods.tf_data import datasets

    return datasets
