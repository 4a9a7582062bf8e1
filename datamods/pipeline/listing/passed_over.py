"""Notices lists that hold out some of the examples in class folders, which would otherwise all be trained on."""

import os
import re

from datamods.errors import DataError
from datamods.formats import kinds
from datamods.formats.text import read_start
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.names import marks_among
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import TRAIN, Listing

_MOST_LISTS = 64  # More text files than this describe single examples, such as captions.


def _held_out(names: list[str], hints: Hints) -> list[str]:
    marks = marks_among(names, hints).items()
    return [name for name, mark in marks if mark.split != TRAIN and not mark.everyday and len(mark.rest) < 2]


def refuse_split_lists(scan: Scan, listing: Listing, hints: Hints) -> None:
    """A list counts if its name or one of its cells says held out, and it names examples by class or by file."""
    lists = scan.of(kinds.TABLE)
    if (
        listing.splits is not None
        or hints.held_out_elsewhere
        or not listing.labels
        or not 0 < len(lists) <= _MOST_LISTS
    ):
        return
    classes = listing.labels.names or []
    known = {os.path.basename(file) for file in listing.files}
    stems = (os.path.splitext(os.path.basename(file))[0] for file in listing.files)
    known |= {f"{classes[label]}/{stem}" for label, stem in zip(listing.labels.ids.tolist(), stems)}
    for path in lists:
        cells = set(re.split(r'[\s,;|"]+', read_start(path).replace("\\", "/")))
        tails = {os.path.splitext("/".join(cell.split("/")[-2:]))[0] for cell in cells}
        said = [os.path.splitext(os.path.basename(path))[0], *(c for c in cells - set(classes) if c.isalpha())]
        if not known.isdisjoint(cells | tails) and (held := _held_out(said, hints)):
            fix = "as data.test_path or data.val_path" if held[0] == said[0] else "as data.path"
            raise DataError(
                f"{path} holds out some of the examples in {scan.path}. Give it {fix}, or to pass it over, set "
                "'data.splits.val=[]' 'data.splits.test=[]'."
            )
