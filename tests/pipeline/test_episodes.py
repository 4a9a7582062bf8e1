import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from datamods import DataError, Episode
from datamods.draws import Draws, mix, root_key
from datamods.labelled.meta_dataset import DatasetSpec, read_spec
from datamods.modules.few_shot.episodes import Classes, EpisodeSampler, distinct, sample_episodes

VARIABLE = Episode(ways=None, shots=None, queries=None)


def episodes(episode, sizes, count, seed=0, **hierarchy):
    """Returns each episode's support and query as (example, label, class) columns."""
    starts = np.cumsum([0, *sizes])
    members = {label: np.arange(starts[label], starts[label + 1]) for label, size in enumerate(sizes) if size}
    sampler = EpisodeSampler(
        episode, Classes("data", members, [f"c{label}" for label in range(len(sizes))], **hierarchy)
    )
    index, label = sample_episodes(
        [sampler], np.zeros(count, int), Draws(mix(root_key(seed, "test"), np.arange(count)))
    )
    rows = np.stack([index, label, np.searchsorted(starts, index, "right") - 1], axis=-1)
    return [[half[half[:, 0] >= 0].T for half in np.split(row, [episode.support_size])] for row in rows]


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(0, 30)), min_size=1, max_size=6), st.integers(0, 2**31))
def test_drawing_without_a_deck_equals_shuffling_one(sizes, seed):
    counts, totals = np.cumsum(sizes, axis=1).T
    uniforms, expected = np.random.default_rng(seed).random(counts.sum()), []
    for count, total in zip(counts, totals):
        deck = list(range(total))
        for step in range(count):
            other = step + int(uniforms[len(expected)] * (total - step))
            deck[step], deck[other] = deck[other], deck[step]
            expected.append(deck[step])
    assert distinct(totals, counts, uniforms).tolist() == expected


def test_episodes_are_those_on_which_scores_were_published():
    small = Episode(ways=None, shots=None, queries=1, min_ways=2, max_support=7, max_ways=4)
    support, query = episodes(small, [9, 20, 5, 14, 30], 2)[1]
    assert (support[0].tolist(), query[0].tolist()) == ([36, 71, 64, 7, 12], [39, 57, 0, 17])


def test_the_protocols_check_value():
    assert VARIABLE.sizes([20, 30, 50, 200, 600], 0.5, [0] * 5) == ([4, 5, 8, 31, 91], 10)


@settings(max_examples=60)
@given(st.lists(st.integers(2, 700), min_size=5, max_size=70), st.integers(0, 2**31))
def test_variable_episodes_stay_within_the_protocols_bounds(sizes, seed):
    for support, query in episodes(VARIABLE, sizes, 4, seed):
        pairs = set(zip(*support[1:]))
        classes = [chosen for _, chosen in sorted(pairs)]
        assert 5 <= len(classes) == len(set(classes)) <= min(50, len(sizes)) and support.shape[1] <= 500
        assert pairs == set(zip(*query[1:])) and sorted(way for way, _ in pairs) == list(range(len(classes)))
        assert set(np.bincount(query[1])) == {min(10, min(sizes[chosen] for chosen in classes) // 2)}
        assert len({*support[0], *query[0]}) == support.shape[1] + query.shape[1]


def test_fixed_episodes_draw_evenly_from_whole_classes():
    drawn = episodes(Episode(ways=2, shots=1, queries=3), [40] * 3, 3000)
    assert {(support.shape[1], query.shape[1]) for support, query in drawn} == {(2, 6)}
    for half in range(2):
        assert (
            stats.chisquare(np.bincount(np.concatenate([episode[half][0] for episode in drawn]), minlength=120)).pvalue
            > 0.01
        )


@pytest.mark.parametrize("name", ["omniglot", "ilsvrc_2012"])
def test_episodes_keep_to_a_hierarchy(real, name):
    families = [list(range(first, first + 8)) for first in range(0, 160, 8)]
    spec = DatasetSpec(name, [""] * 160, [2] * 160, families=families, graph=name != "omniglot")
    spec = read_spec(real / f"meta_dataset_specs/{name}_dataset_spec.json") if real else spec
    sizes, hierarchy = [20 * (split == 2) for split in spec.splits], {"families": spec.families, "graph": spec.graph}
    families = list(map(set, spec.families))
    for support, _ in episodes(VARIABLE, sizes, 100, **hierarchy):
        classes = set(support[2])
        assert any(classes <= family for family in families)
        assert not spec.graph or classes in families or len(classes) == 50
    flat = episodes(VARIABLE.replace(ignore_hierarchy=1), sizes, 30, **hierarchy)
    assert sum(any(set(support[2]) <= family for family in families if len(family) < 100) for support, _ in flat) < 5


def test_a_class_that_is_too_small_is_reported_or_filtered():
    with pytest.raises(DataError, match="class 'c2' has 19 examples, but an episode needs 20.*min_examples=20"):
        episodes(Episode(), [20, 20, 19, 20, 20, 20], 1)
    assert set(episodes(Episode(min_examples=20), [20, 20, 19, 20, 20, 20], 1)[0][0][2]) == {0, 1, 3, 4, 5}
