"""Few-shot episodes, fixed or by Meta-Dataset's variable protocol. An episode is a pure function of its key."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from datamods.draws import Draws
from datamods.errors import ConfigError, DataError
from datamods.settings import Count, Settings, Share, Whole


class Episode(Settings):
    """The shape of an episode. Whatever is null is drawn anew each time, as Meta-Dataset does."""

    ways: Count | None = 5
    """classes in an episode; null draws the number, by the data's hierarchy if it has one"""
    shots: Count | None = 5
    """support examples of each class; null draws them, unevenly"""
    queries: Count | None = 15
    """query examples of each class; null takes up to max_queries"""
    count: Count = 600
    """evaluation episodes for each data set; they do not depend on the seed"""
    min_examples: Whole = 0
    """leave out classes with fewer examples; otherwise a class that is too small is an error"""
    min_ways: Count = 5
    """fewest classes, when ways is null"""
    max_ways: Count = 50
    """most classes, when ways is null"""
    max_queries: Count = 10
    """most queries of a class, when queries is null"""
    max_support: Count = 500
    """largest support set, when shots is null"""
    max_contribution: Count = 100
    """most that one class adds to the support budget, when shots is null"""
    max_leaves: Count = 392
    """ImageNet: a node with more classes below it is never drawn"""
    ignore_hierarchy: Share = 0.0
    """chance of drawing classes from the whole split, when ways is null"""
    own_ids: bool = False
    """true if val_path and test_path number their classes afresh, so equal ids are not equal classes"""

    def model_post_init(self, _: object) -> None:
        if self.min_ways > self.max_ways:
            raise ConfigError(f"data.episode.min_ways={self.min_ways} is above max_ways={self.max_ways}. Lower it.")
        if self.shots is None and self.max_support < self.most_ways:
            raise ConfigError(f"data.episode.max_support should allow one shot for each of {self.most_ways} ways.")

    @property
    def most_ways(self) -> int:
        return self.ways or self.max_ways

    @property
    def support_size(self) -> int:
        return self.most_ways * self.shots if self.shots else self.max_support

    @property
    def query_size(self) -> int:
        return self.most_ways * (self.queries or self.max_queries)

    @property
    def varies(self) -> bool:
        return None in (self.ways, self.shots, self.queries)

    def sizes(self, available: Sequence[int], beta: float, alphas: Sequence[float]) -> tuple[list[int], int]:
        """Returns each class's shots and the queries for all, from `beta` in [0, 1) and `alphas` in [ln ½, ln 2)."""
        spare = min(available) - self.shots if self.shots else min(available) // 2
        queries = self.queries or min(self.max_queries, spare)
        if self.shots:
            return [self.shots] * len(available), queries
        left = [count - queries for count in available]
        budget = min(self.max_support, sum(int(beta * min(self.max_contribution, count) + 1) for count in left))
        weights = [count * math.exp(alpha) for count, alpha in zip(available, alphas)]
        total = sum(weights)
        return [min(int(w / total * (budget - len(left))) + 1, count) for w, count in zip(weights, left)], queries


@dataclasses.dataclass(frozen=True)
class Classes:
    """The classes of one split of one data set.

    Attributes:
        name: How messages call it.
        members: For each class id, its examples.
        names: Every class's name, by id.
        families: Class ids that belong together: superclasses, or the leaves under each node of a graph.
        graph: Whether `families` are a graph's nodes, which are taken whole.
    """

    name: str
    members: dict[int, np.ndarray]
    names: Sequence[str]
    families: Sequence[Sequence[int]] = ()
    graph: bool = False


def _distinct(total: int, count: int, uniforms: Iterator[float]) -> list[int]:
    """Draws `count` different numbers below `total`: a Fisher-Yates shuffle that stores only what it moved."""
    moved: dict[int, int] = {}
    chosen = []
    for at, uniform in zip(range(count), uniforms):
        other = at + int(uniform * (total - at))
        chosen.append(moved.get(other, other))
        moved[other] = moved.get(at, at)
    return chosen


class Sampler:
    """Draws episodes from one data set. Building it checks that every episode it could draw is possible."""

    def __init__(self, episode: Episode, classes: Classes) -> None:
        self.episode, self.graph = episode, classes.graph
        self.members = {label: rows for label, rows in classes.members.items() if len(rows) >= episode.min_examples}
        self.labels = sorted(self.members)
        needed, fewest = (episode.shots or 1) + (episode.queries or 1), episode.ways or episode.min_ways
        if small := [label for label in self.labels if len(self.members[label]) < needed]:
            raise DataError(
                f"{classes.name}: class '{classes.names[small[0]]}' has {len(self.members[small[0]])} examples, but an "
                f"episode needs {needed}; {len(small)} of {len(self.labels)} classes are too small. Lower "
                f"data.episode.shots or .queries, or leave them out with data.episode.min_examples={needed}."
            )
        if len(self.labels) < fewest:
            raise DataError(
                f"{classes.name} has {len(self.labels)} usable classes, but an episode needs {fewest}. "
                "Lower data.episode.ways, or give this split more classes (data.val_fraction, data.val_path)."
            )
        used = () if episode.ways or episode.ignore_hierarchy == 1 else classes.families
        families = [kept for family in used if (kept := [label for label in family if label in self.members])]
        self.families = [f for f in families if not self.graph or fewest <= len(f) <= episode.max_leaves]
        if used and (not self.families or min(map(len, self.families)) < fewest):
            raise DataError(
                f"{classes.name}: the hierarchy has groups of fewer than {fewest} classes. "
                "Lower data.episode.min_ways, or set data.episode.ignore_hierarchy=1."
            )

    def _classes(self, uniforms: Iterator[float]) -> list[int]:
        episode, pool = self.episode, self.labels
        if related := bool(self.families) and next(uniforms) >= episode.ignore_hierarchy:
            pool = self.families[int(next(uniforms) * len(self.families))]
        ways = episode.ways or min(episode.max_ways, len(pool))
        if not episode.ways and not (related and self.graph):
            ways = episode.min_ways + int(next(uniforms) * (ways - episode.min_ways + 1))
        return [pool[at] for at in _distinct(len(pool), ways, uniforms)]

    def draw(self, uniforms: Iterator[float], index: np.ndarray, label: np.ndarray) -> None:
        """Writes one episode's examples, and their labels from 0, into rows of support then query places."""
        classes = [self.members[chosen] for chosen in self._classes(uniforms)]
        alphas = [math.log(2) * (2 * next(uniforms) - 1) for _ in classes]
        shots, queries = self.episode.sizes([len(rows) for rows in classes], next(uniforms), alphas)
        support, query = 0, self.episode.support_size
        for way, (rows, count) in enumerate(zip(classes, shots)):
            chosen = rows[_distinct(len(rows), count + queries, uniforms)]
            index[support : support + count], label[support : support + count] = chosen[:count], way
            index[query : query + queries], label[query : query + queries] = chosen[count:], way
            support, query = support + count, query + queries


def draw_episodes(samplers: Sequence[Sampler], which: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Returns `index` and `label` [E, support + query], with -1 in padding; episode e is from sampler `which[e]`."""
    episode = samplers[0].episode
    places = episode.support_size + episode.query_size
    index, label = np.full((2, len(which), places), -1)
    for row, uniforms in enumerate(draws.uniform(shape=(places + 2 * episode.most_ways + 4,)).tolist()):
        samplers[which[row]].draw(iter(uniforms), index[row], label[row])
    return index, label
