"""Few-shot episodes, fixed or by Meta-Dataset's variable protocol. An episode is a pure function of its key."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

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


def _laid_out(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays runs end to end. Returns the run of each place, and the place's number within it."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]


def distinct(totals: np.ndarray, counts: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Draws `counts[i]` different numbers below `totals[i]`, using one of `uniforms` for each, all end to end.

    They are the first steps of Fisher-Yates shuffles, in which step n swaps place n with a place from n on, and gives
    what that held. No deck is built: a place holds its own number unless an earlier step swapped with it. Embedding
    episodes then come 1.2 to 1.8 times as fast as from a loop over the steps.
    """
    (run, step), steps = _laid_out(counts), np.arange(len(uniforms))
    other = step + (uniforms * (totals[run] - step)).astype(int)
    giver, early = steps.copy(), (other > step) & (other < counts[run])
    giver[(steps + other - step)[early]] = -1
    # For each step, the last earlier one that swapped with it.
    np.maximum.at(giver, (steps + other - step)[early], steps[early])
    while (giver != giver[giver]).any():
        giver = giver[giver]
    places = run * totals.max() + other
    order = np.argsort(places, kind="stable")
    again = np.flatnonzero(np.diff(places[order]) == 0)
    other[order[again + 1]] = step[giver[order[again]]]
    return other


class EpisodeSampler:
    """Draws episodes from one data set. Building it checks that every episode it could draw is possible."""

    def __init__(self, episode: Episode, classes: Classes) -> None:
        self.episode, self.graph = episode, classes.graph
        members = {label: rows for label, rows in sorted(classes.members.items()) if len(rows) >= episode.min_examples}
        needed, fewest = (episode.shots or 1) + (episode.queries or 1), episode.ways or episode.min_ways
        if small := [label for label, rows in members.items() if len(rows) < needed]:
            raise DataError(
                f"{classes.name}: class '{classes.names[small[0]]}' has {len(members[small[0]])} examples, but an "
                f"episode needs {needed}; {len(small)} of {len(members)} classes are too small. Lower "
                f"data.episode.shots or .queries, or leave them out with data.episode.min_examples={needed}."
            )
        if len(members) < fewest:
            raise DataError(
                f"{classes.name} has {len(members)} usable classes, but an episode needs {fewest}. "
                "Lower data.episode.ways, or give this split more classes (data.val_fraction, data.val_path)."
            )
        used = () if episode.ways or episode.ignore_hierarchy == 1 else classes.families
        numbers = {label: number for number, label in enumerate(members)}
        families = [kept for family in used if (kept := [numbers[label] for label in family if label in numbers])]
        self.families = [f for f in families if not self.graph or fewest <= len(f) <= episode.max_leaves]
        if used and (not self.families or min(map(len, self.families)) < fewest):
            raise DataError(
                f"{classes.name}: the hierarchy has groups of fewer than {fewest} classes. "
                "Lower data.episode.min_ways, or set data.episode.ignore_hierarchy=1."
            )
        self.examples, self.sizes = np.concatenate([*members.values()]), np.array([*map(len, members.values())])
        self.starts = np.cumsum(self.sizes) - self.sizes

    def _pool(self, uniforms: list[float]) -> tuple[Sequence[int], int, int]:
        """Returns the classes to choose among, how many to choose, and how many of three `uniforms` that took."""
        episode, left = self.episode, uniforms[::-1]
        pool: Sequence[int] = range(len(self.sizes))
        if related := bool(self.families) and left.pop() >= episode.ignore_hierarchy:
            pool = self.families[int(left.pop() * len(self.families))]
        ways = episode.ways or min(episode.max_ways, len(pool))
        if not episode.ways and not (related and self.graph):
            ways = episode.min_ways + int(left.pop() * (ways - episode.min_ways + 1))
        return pool, ways, len(uniforms) - len(left)

    def sample(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the examples of an episode for each row of `uniforms`, and their labels from 0.

        A row is used up in this order: the pool, the classes, a number for each and one more for the sizes, and
        the examples, class by class.
        """
        pools, *numbers = zip(*map(self._pool, uniforms[:, :3].tolist()))
        ways, used = np.array(numbers)
        row, way = _laid_out(ways)
        chosen = distinct(np.array([*map(len, pools)]), ways, uniforms[row, used[row] + way])
        classes = np.array([pools[one][at] for one, at in zip(row.tolist(), chosen.tolist())])

        alphas = (math.log(2) * (2 * uniforms[row, (used + ways)[row] + way] - 1)).tolist()
        betas, available = uniforms[np.arange(len(ways)), used + 2 * ways].tolist(), self.sizes[classes].tolist()
        spans = itertools.starmap(slice, itertools.pairwise([0, *np.cumsum(ways).tolist()]))
        sizes = [self.episode.sizes(available[span], beta, alphas[span]) for span, beta in zip(spans, betas)]
        shots = np.array([count for counts, _ in sizes for count in counts])
        counts = shots + np.array([queries for _, queries in sizes])[row]

        (owner, rank), (episode, number) = _laid_out(counts), _laid_out(np.bincount(row, counts).astype(int))
        picked = distinct(self.sizes[classes], counts, uniforms[episode, (used + 2 * ways + 1)[episode] + number])
        found = np.stack([self.examples[self.starts[classes][owner] + picked], way[owner]])
        support = rank < shots[owner]
        out = np.full((2, len(ways), self.episode.support_size + self.episode.query_size), -1)
        for half, first in ((support, 0), (~support, self.episode.support_size)):
            within, place = _laid_out(np.bincount(episode[half]))
            out[:, within, first + place] = found[:, half]
        return out[0], out[1]


def sample_episodes(
    samplers: Sequence[EpisodeSampler], which: np.ndarray, draws: Draws
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `index` and `label` [E, support + query], with -1 in padding; episode e is from sampler `which[e]`."""
    episode = samplers[0].episode
    places = episode.support_size + episode.query_size
    index, label = np.empty((2, len(which), places), int)
    uniforms = draws.uniform(shape=(places + 2 * episode.most_ways + 4,))
    for number in np.unique(which).tolist():
        rows = which == number
        index[rows], label[rows] = samplers[number].sample(uniforms[rows])
    return index, label
