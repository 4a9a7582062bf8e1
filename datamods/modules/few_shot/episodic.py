"""What few-shot images and embeddings share: episodes, and plain labelled batches."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np

from datamods import pictures
from datamods.errors import ConfigError
from datamods.labelled.splitting import WithinTrainingClasses
from datamods.modules.few_shot.drawing import draw_episode
from datamods.modules.few_shot.episodes import Episode
from datamods.modules.few_shot.sampling import Episodes
from datamods.modules.few_shot.splitting import ByClass
from datamods.pipeline.feed import Batch
from datamods.pipeline.listing.hints import Columns
from datamods.pipeline.module import DataModule, DataPath
from datamods.pipeline.sampling import Shuffled
from datamods.pipeline.splits import Split
from datamods.pipeline.splitting import ByExample
from datamods.settings import OF_THE_FILES, Count, Fraction, Mark, NonNegative


class Episodic(DataModule):
    """Episodes have `support_` and `query_` fields [E, N, ...]; plain batches have the field and `label`."""

    field: ClassVar[str]

    path: DataPath | list[DataPath] | None = None  # type: ignore[assignment]
    """a data set, or a list of them; null uses demo data"""
    weights: Annotated[list[NonNegative] | None, OF_THE_FILES] = None
    """how often a training episode comes from each data set of path; null is equally often"""
    val_fraction: Fraction = 0.1
    """share held out if the data gives no validation split: of classes for episodes, of examples otherwise"""
    batch_size: Count | None = None  # type: ignore[assignment]
    """episodes, or examples, in a global batch; null is 2 episodes or 64 examples"""
    classes: Annotated[list[str] | None, Mark("hint", "classes")] = None
    """plain batches: class names in the order of their ids; null takes them from the training data"""
    columns: Annotated[Columns, Mark("hint", "columns")] = Columns()
    """a list's columns, by header or by number from 0, where the file does not say"""
    episode: Episode | None = Episode()
    """null gives plain labelled batches"""

    @abstractmethod
    def show(self, value: np.ndarray) -> np.ndarray:
        """Returns a picture of one image or embedding."""

    def splitter(self) -> ByExample:
        if not (paths := self.data.paths) or (self.weights is not None and len(self.weights) != len(paths)):
            raise ConfigError("data.path should name at least one data set, and data.weights give one weight for each.")
        if self.episode:
            return ByClass(self.val_fraction, self.group, bool(self.limit), self.skip_bad, self.episode)
        if self.weights is not None and self.data.divides:
            raise ConfigError(
                "data.weights is for episodes, and plain batches take every example once an epoch. Unset it."
            )
        return WithinTrainingClasses(self.val_fraction, self.group, bool(self.limit), self.skip_bad)

    def sampler(self) -> Shuffled:
        if self.episode:
            return Episodes(self.data, self.batch_size or 2, self.seed, self.episode, self.weights, self.field)
        return Shuffled(self.data, self.batch_size or 64, self.seed)

    def fitted(self) -> dict[str, Any]:
        return {} if self.episode or self.data.labelling.several else {"classes": self.class_names}

    def inputs(self, split: Split) -> Iterator[np.ndarray]:
        """Yields a split's finished images or embeddings in order, a few at a time and outside any episode."""
        for start in range(0, len(split), 128):
            index = split.index[start : start + 128]
            examples = split.table.read(index, [self.field], in_place=[self.field])
            yield self.batcher.augmenter(False, False).plan(examples, None).render(0, len(index))[self.field]

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        """For episodes, the inputs are a dict of the support set, its labels, and the queries."""
        if not self.episode:
            return batch[self.field], batch["label"]
        inputs = (f"support_{self.field}", "support_label", f"query_{self.field}")
        return {name: batch[name] for name in inputs}, batch["query_label"]

    def draw(self, example: Batch) -> np.ndarray:
        """An episode may say which `split` it is from, and which of its queries a model had `right`."""
        if not self.episode:
            return pictures.named({"input": pictures.enlarged(self.show(example[self.field]))})
        source = self.data.members[example.get("split", "train")][example["dataset"]].table.source
        return draw_episode(example, self.field, self.show, source.class_set.names, example.get("right"))

    def caption(self, example: Batch) -> str:
        return "an episode" if self.episode else super().caption(example)
