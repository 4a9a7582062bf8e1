"""Hypothesis strategies that damage a sound input a little."""

import copy

from hypothesis import strategies as st

_JUNK = [None, True, -1, 0, 1.5, 10**30, float("nan"), "", "x", "../..", [], {}, [[1], 2], {"a": 1}]


@st.composite
def mutations(draw, data):
    """Replaces, inserts or removes a few bytes in one place, or cuts off the end."""
    start = draw(st.integers(0, len(data) - 1))
    return (
        data[:start] + draw(st.binary(max_size=2)) + data[start + draw(st.sampled_from([0, 1, 1, 1, 2, len(data)])) :]
    )


def _places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


@st.composite
def json_mutations(draw, document):
    """Removes one value, or replaces it with one of another type."""
    document = copy.deepcopy(document)
    places = list(_places(document))
    parent, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.booleans()):
        del parent[key]
    else:
        parent[key] = draw(st.sampled_from(_JUNK))
    return document
