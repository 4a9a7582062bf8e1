"""An episode at each position, with `support_` and `query_` fields [E, N, ...]."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from datamods.draws import Draws, mix, root_key
from datamods.errors import ConfigError
from datamods.modules.few_shot.episodes import Classes, Episode, EpisodeSampler, sample_episodes
from datamods.pipeline.data import Data
from datamods.pipeline.feed import Batch, Planned
from datamods.pipeline.sampling import Picks, Planner, Shuffled
from datamods.pipeline.splits import SAMPLE_DIVISOR, TRAIN_SAMPLE, Split

HALVES = ("support", "query")


class Episodes(Shuffled):
    """Its picks have `index` [E, support + query], with -1 in padding, and one stream of draws to an episode.

    `weights` says how often a training episode comes from each of the data's paths, and `field` names the input.
    """

    parts = HALVES

    def __init__(
        self, data: Data, batch_size: int, seed: int, episode: Episode, weights: Sequence[float] | None, field: str
    ) -> None:
        super().__init__(data, batch_size, seed)
        self.episode, self.weights, self.field = episode, weights, field
        self.examples_each = episode.support_size + episode.query_size
        self._prepared = functools.cache(self._prepare)

    def _prepare(self, split: str, *parts: Split) -> tuple[list[EpisodeSampler], np.ndarray]:
        """Returns a sampler for each data set, and every example's class within its own, both numbered end to end."""
        samplers, start = [], 0
        for part in parts:
            source, members = part.table.source, {label: rows + start for label, rows in part.by_label().items()}
            known = source.class_set.names, source.class_set.families, source.class_set.graph
            samplers.append(EpisodeSampler(self.episode, Classes(f"{source.path} ({split} split)", members, *known)))
            start += len(part.table.catalog["label"])
        return samplers, np.concatenate([part.table.catalog["label"] for part in parts])

    def _sampled(self, split: str, which: np.ndarray, draws: Draws) -> Picks:
        samplers, classes = self._prepared(split, *self.data.parts(split))
        index, label = sample_episodes(samplers, which, draws)
        return Picks(index, None, {"label": label, "class": np.where(index < 0, -1, classes[index]), "dataset": which})

    def _each(self, split: str) -> int:
        return -(-self.episode.count // (SAMPLE_DIVISOR if split == TRAIN_SAMPLE else 1))

    def count(self, split: str) -> int:
        return self._each(split) * len(self.data.parts(split))

    def training(self, positions: np.ndarray) -> Picks:
        self.data.split("train")
        weights = dict(zip(self.data.paths, self.weights or [1] * len(self.data.paths)))
        totals = np.cumsum([weights[part.table.source.path] for part in self.data.members["train"]])
        if not totals[-1]:
            raise ConfigError("data.weights gives no weight to any data set that has training classes. Raise one.")
        draws = Draws(mix(root_key(self.seed, "episodes"), positions))
        picks = self._sampled("train", np.searchsorted(totals / totals[-1], draws.uniform(), "right"), draws)
        return dataclasses.replace(picks, draws=draws.named("examples"))

    def evaluation(self, split: str, positions: np.ndarray) -> Picks:
        which, numbers = np.divmod(positions, self._each(split))
        return self._sampled(split, which, Draws(mix(root_key(0, f"{split} episodes"), numbers)))

    def plan(self, picks: Picks, planner: Planner) -> Planned:
        """Support and query are planned apart, so that an op for one costs the other nothing."""
        plans, support = {}, self.episode.support_size
        for half, places in zip(HALVES, (slice(support), slice(support, None))):
            index = picks.index[:, places]
            rows = np.where(index >= 0, index, index[:, :1])
            fields = {
                "index": index,
                "valid": index >= 0,
                **{key: picks.fields[key][:, places] for key in ("class", "label")},
            }
            draws = picks.draws and Draws(mix(picks.draws.keys[:, None], rows).ravel())
            plan = planner(Picks(rows.ravel(), draws, {name: value.ravel() for name, value in fields.items()}), half)
            plans[half] = plan, index.shape[1]

        def render(start: int, stop: int) -> Batch:
            batch = {"dataset": picks.fields["dataset"][start:stop].copy()}
            for half, (plan, size) in plans.items():
                fields = plan.render(start * size, stop * size)
                batch |= {f"{half}_{name}": v.reshape(stop - start, size, *v.shape[1:]) for name, v in fields.items()}
            return self._blanked(batch)

        return Planned(render, sum(plan.copied for plan, _ in plans.values()))

    def _blanked(self, batch: Batch) -> Batch:
        for half in HALVES if self.episode.varies else ():
            batch[f"{half}_{self.field}"][~batch[f"{half}_valid"]] = 0
        return batch

    def padded(self, batch: Batch, valid: np.ndarray) -> Batch:
        for half in HALVES:
            batch[f"{half}_valid"] &= valid[:, None]
            for name in ("index", "label", "class"):
                batch[f"{half}_{name}"][~valid] = -1
        return (batch if valid.all() else self._blanked(batch)) | {"valid": valid}
