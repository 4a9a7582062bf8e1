"""DeepLabCut's `CollectedData_*.csv`: rows for scorer, individuals, body parts and coordinates, then one a photo."""

import functools
from collections.abc import Sequence

import numpy as np

from datamods.errors import DataError
from datamods.formats import tables
from datamods.modules.pose.skeletons import skeleton_from_names
from datamods.modules.pose.subjects import NO_BOX, Annotations, Entries, Person, joints_of

_HEADS = ("scorer", "individuals", "bodyparts", "coords")
_UNIQUE = "single"  # The individual that owns the landmarks of the scene.


def _cell(text: str) -> float:
    if (number := tables.to_number(text) if text else np.nan) is None:
        raise DataError(f"'{text}' is not a coordinate. Correct it, or leave the cell empty.")
    return number


def read_deeplabcut(lines: Sequence[tables.Line]) -> tuple[Annotations, Entries] | None:
    """Returns None unless the lines have DeepLabCut's header."""
    for cut in tables.separated(lines[:20]):
        heads = {cells[0].lower(): (at, cells) for at, cells in enumerate(cut(line) for _, line in lines[:10])}
        if "bodyparts" in heads and "coords" in heads:
            break
    else:
        return None
    axes, parts = [cell.lower() for cell in heads["coords"][1]], heads["bodyparts"][1]
    if "likelihood" in axes:
        raise DataError("it holds DeepLabCut's predictions, not labels. Give a CollectedData_*.csv file.")
    owners = heads["individuals"][1] if "individuals" in heads else [""] * len(axes)
    columns = {key: at for at, key in enumerate(zip(owners, parts, axes)) if key[2] in ("x", "y")}
    subjects = [owner for owner in dict.fromkeys(key[0] for key in columns) if owner != _UNIQUE]
    names = list(dict.fromkeys(part for owner, part, _ in columns if owner != _UNIQUE))
    if not names or sum(key[0] != _UNIQUE for key in columns) != 2 * len(names) * len(subjects):
        raise DataError("its header should give an x and a y for each body part of each individual. Export it again.")
    first = min(columns.values())  # The photo's path fills one cell before it, or three.

    def person(cells: list[str], owner: str) -> Person | str:
        if owner == _UNIQUE:
            return "of unique body parts"
        if len(cells) > len(axes) and any(cells[len(axes) :]):
            raise DataError(f"it has {len(cells)} cells, but the header has {len(axes)}. Correct it.")
        cells = cells + [""] * (len(axes) - len(cells))
        places = [_cell(cells[columns[owner, name, axis]]) for name in names for axis in "xy"]
        points, labelled = joints_of(places, True, "the row")
        image = "/".join(filter(None, cells[:first]))
        return Person(image=image, points=points + 0.5, labelled=labelled, scored=labelled, box=NO_BOX)

    body = ((number, cut(line)) for number, line in lines[heads["coords"][0] + 1 :])
    entries = (
        (f"line {number}" + f", {owner}" * bool(owner), functools.partial(person, cells, owner))
        for number, cells in body
        if cells[0].lower() not in _HEADS  # Joined files repeat their header.
        for owner in dict.fromkeys(key[0] for key in columns)
    )
    return Annotations("DeepLabCut's labels", skeleton_from_names(names, [])), entries
