"""A picture of an episode, at the size of a card: a row for each class, with its support and then its queries."""

from collections.abc import Callable, Sequence

import numpy as np

from datamods import cards, pictures
from datamods.modules.few_shot.sampling import HALVES
from datamods.pipeline.feed import Batch

_WAYS, _CELLS, _MOST_SUPPORT, _SIDE, _FRAME = 5, 6, 2, 64, 4
_RIGHT, _WRONG = (0, 150, 60), (225, 0, 0)


def _cell(picture: np.ndarray, right: bool | None = None) -> np.ndarray:
    """A wrong query is struck through as well, since not everyone tells red from green."""
    inner = cards.fitted(picture, (_SIDE - 2 * _FRAME) / max(picture.shape[:2]))
    cell = np.full((*np.add(inner.shape[:2], 2 * _FRAME), 3), {None: 220, True: _RIGHT, False: _WRONG}[right], np.uint8)
    cell[_FRAME:-_FRAME, _FRAME:-_FRAME] = inner
    if right is False:
        down, across = np.indices(cell.shape[:2])
        cell[np.abs(down * cell.shape[1] / len(cell) - across) < 2.5] = _WRONG
    return cell


def draw_episode(
    example: Batch, field: str, show: Callable[[np.ndarray], np.ndarray], names: Sequence[str], right: np.ndarray | None
) -> np.ndarray:
    """`names` are of the data set's classes, and `right` says of each query whether the model had it."""
    ways = int(example["support_label"].max()) + 1
    members = {half: [np.flatnonzero(example[f"{half}_label"] == way) for way in range(ways)] for half in HALVES}
    most = min(max(map(len, members["support"])), _MOST_SUPPORT)
    left = cards.WIDTH - (_CELLS + 1) * (_SIDE + 2) - 30
    rows, shown = [[cards.text(head, size=22) for head in ("class", "support", "queries")]], [0, 0]
    for support, queries in list(zip(members["support"], members["query"]))[:_WAYS]:
        name = names[example["support_class"][support[0]]]
        support, queries = support[:most], queries[: _CELLS - most]
        marks = [None] * len(queries) if right is None else right[queries].tolist()
        halves = (
            [_cell(show(example[f"support_{field}"][at])) for at in support],
            [_cell(show(example[f"query_{field}"][at]), mark) for at, mark in zip(queries, marks)],
        )
        rows.append([cards.text(name, left, 20), *(pictures.beside(*half) for half in halves)])
        shown = [shown[0] + len(support), shown[1] + len(queries)]
    totals = [int(example[f"{half}_valid"].sum()) for half in members]
    counts = zip([len(rows) - 1, *shown], [ways, *totals], ["classes", "support", "queries"])
    notes = [
        ", ".join(f"{some} of {every} {what}" if some < every else f"{every} {what}" for some, every, what in counts)
    ]
    if right is not None:
        notes.append(f"{right[example['query_valid']].sum()} of all {totals[1]} right; wrong is red")
    return pictures.named({"": pictures.sheet(rows, gap=(3, 14))}, notes)
