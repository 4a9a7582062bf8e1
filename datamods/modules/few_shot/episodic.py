"""What few-shot images and embeddings share: episodes, and plain labelled batches."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from datamods import pictures
from datamods.draws import Draws, mix, root_key
from datamods.errors import ConfigError
from datamods.modules.few_shot.classes import ClassData
from datamods.pipeline.episodes import Classes, Sampler, draw_episodes
from datamods.pipeline.feed import Batch, Planned
from datamods.pipeline.labels import class_caption
from datamods.pipeline.module import Picks
from datamods.pipeline.splits import Split
from datamods.pipeline.table import Examples
from datamods.views import copied_bytes

_HALVES = ("support", "query")


class Episodic(ClassData):
    """Episodes have `support_` and `query_` fields [E, N, ...]; plain batches have the field and `label`."""

    @abstractmethod
    def draw_one(self, value: np.ndarray) -> np.ndarray:
        """Shows one image or embedding."""

    def inputs(self, split: Split) -> Iterator[np.ndarray]:
        """Yields a split's finished images or embeddings in order, a few at a time and outside any episode."""
        augmenter = self.augmenter(training=False, augmented=False)
        for start in range(0, len(split), 128):
            index = split.index[start : start + 128]
            examples = split.table.read(index, [self.field], in_place=[self.field])
            yield augmenter.plan(examples, None).render(0, len(index))[self.field]

    @property
    def episodic(self) -> bool:
        return self.episode is not None

    @property
    def global_batch(self) -> int:
        return self.batch_size or (2 if self.episode else 64)

    @functools.cached_property
    def _samplers(self) -> dict[str, list[Sampler]]:
        assert self.episode
        samplers: dict[str, list[Sampler]] = {name: [] for name in self.parts}
        for name, parts in self.parts.items():
            start = 0
            for part in parts:
                members = {label: rows + start for label, rows in part.members().items()}
                title = f"{part.split.table.source.path} ({name} split)"
                classes = Classes(title, members, part.spec.names, part.spec.families, part.spec.graph)
                samplers[name].append(Sampler(self.episode, classes))
                start += len(part.labels)
        return samplers

    @functools.cached_property
    def _odds(self) -> np.ndarray:
        """The cumulative chances of the data sets that have training classes."""
        weights = dict(zip(self._paths, self.weights or [1] * len(self._paths)))
        totals = np.cumsum([weights[part.split.table.source.path] for part in self.parts["train"]])
        if not totals[-1]:
            raise ConfigError("data.weights gives no weight to any data set that has training classes. Raise one.")
        return totals / totals[-1]

    def _episodes(self, split: str, which: np.ndarray, draws: Draws, training: bool) -> Picks:
        """Here `index` is [E, support + query], with -1 in padding, and there is one stream to an episode."""
        index, label = draw_episodes(self._samplers[split], which, draws)
        return Picks(index, draws.named("examples") if training else None, {"label": label, "dataset": which})

    def count(self, split: str) -> int:
        count = super().count(split)
        return self.episode.count * len(self.parts[split]) if self.episode else count

    @property
    def steps_per_epoch(self) -> int:
        places = self.episode.support_size + self.episode.query_size if self.episode else 1
        return -(-super().steps_per_epoch // places)

    def train_picks(self, positions: np.ndarray) -> Picks:
        if not self.episode:
            return super().train_picks(positions)
        self.split("train")
        draws = Draws(mix(root_key(self.seed, "episodes"), positions))
        return self._episodes("train", np.searchsorted(self._odds, draws.uniform(), "right"), draws, training=True)

    def eval_picks(self, split: str, positions: np.ndarray) -> Picks:
        if not self.episode:
            self.labels  # noqa: B018 - finds stray classes at set-up
            return super().eval_picks(split, positions)
        which, numbers = np.divmod(positions, self.episode.count)
        return self._episodes(split, which, Draws(mix(root_key(0, f"{split} episodes"), numbers)), training=False)

    def read(self, split: Split, picks: Picks) -> Examples:
        return super().read(split, picks) | {"label": self.labels[split][picks.index]}

    def plan(self, split: str, picks: Picks, augmented: bool) -> Planned:
        """Support and query are planned apart, so that an op for one costs the other nothing."""
        if not self.episode:
            return super().plan(split, picks, augmented)
        plans, copied, support = {}, 0, self.episode.support_size
        for half, places in zip(_HALVES, (slice(support), slice(support, None))):
            index = picks.index[:, places]
            rows = np.where(valid := index >= 0, index, index[:, :1])
            draws = picks.draws and Draws(mix(picks.draws.keys[:, None], rows).ravel())
            augmenter = self.augmenter(draws is not None, augmented, half)
            examples = self.stored(split, Picks(rows.ravel(), draws), augmenter)
            classes = np.where(valid.ravel(), examples["label"], -1)
            labels = {"index": index, "valid": valid, "class": classes, "label": picks.fields["label"][:, places]}
            examples |= {name: value.ravel() for name, value in labels.items()}
            copied += copied_bytes(examples.values())
            plans[half] = augmenter.plan(examples, draws), index.shape[1]

        def render(start: int, stop: int) -> Batch:
            batch = {"dataset": picks.fields["dataset"][start:stop].copy()}
            for half, (plan, size) in plans.items():
                fields = plan.render(start * size, stop * size)
                batch |= {f"{half}_{name}": v.reshape(stop - start, size, *v.shape[1:]) for name, v in fields.items()}
            return self._blanked(batch)

        return Planned(render, copied)

    def _blanked(self, batch: Batch) -> Batch:
        for half in _HALVES if self.episode and self.episode.varies else ():
            batch[f"{half}_{self.field}"][~batch[f"{half}_valid"]] = 0
        return batch

    def padded(self, batch: Batch, valid: np.ndarray) -> Batch:
        if not self.episode:
            return super().padded(batch, valid)
        for half in _HALVES:
            batch[f"{half}_valid"] &= valid[:, None]
            for name in ("index", "label", "class"):
                batch[f"{half}_{name}"][~valid] = -1
        return (batch if valid.all() else self._blanked(batch)) | {"valid": valid}

    def pair(self, batch: Batch) -> tuple[Any, Any]:
        """For episodes, the inputs are a dict of the support set, its labels, and the queries."""
        if not self.episode:
            return batch[self.field], batch["label"]
        inputs = (f"support_{self.field}", "support_label", f"query_{self.field}")
        return {name: batch[name] for name in inputs}, batch["query_label"]

    def draw(self, example: Batch) -> np.ndarray:
        """An episode has a row for each class: support, then a bar, then queries; at most 10 rows and 5 of each."""
        if not self.episode:
            return pictures.enlarged(self.draw_one(example[self.field]))
        rows = []
        for way in range(min(example["support_label"].max() + 1, 10)):
            halves = [example[f"{half}_{self.field}"][example[f"{half}_label"] == way][:5] for half in _HALVES]
            support, query = (
                pictures.beside(*(pictures.enlarged(self.draw_one(v), 64) for v in half)) for half in halves
            )
            rows.append([support, np.full((len(support), 6, 3), pictures.PALETTE[1 + way]), query])
        return pictures.sheet(rows, gap=3)

    def caption(self, example: Batch) -> str:
        if self.episode:
            sizes = [example[f"{half}_valid"].sum() for half in _HALVES]
            return f"{example['support_label'].max() + 1} ways: {sizes[0]} support | {sizes[1]} query"
        return class_caption(self.class_names, example["label"])
