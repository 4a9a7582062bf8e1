"""Lists record files, and the files of sources that do no listing of their own."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from datamods.errors import DataError
from datamods.formats import kinds, tfrecord
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import folders_of, splits_by_folder, splits_by_name
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import TRAIN, UNUSED, Listing


def record_files(scan: Scan) -> list[str]:
    """Returns the files that are named as records. A file that is given alone may instead prove it by its content."""
    return scan.files if scan.single and tfrecord.holds_records(scan.path) else scan.of(kinds.RECORDS)


def list_by_folder(root: str, files: Sequence[str], hints: Hints, labelled: bool = False) -> Listing:
    splits, _, notes = splits_by_folder(root, folders_of(root, files), hints, labelled)
    return Listing(root=root, files=files, splits=splits, notes=notes)


def list_records(scan: Scan, hints: Hints) -> Listing:
    """Training files come first, so that `data.limit` reaches them in a compressed stream."""
    if not (files := record_files(scan)):
        raise scan.refusal()
    listing = list_by_folder(scan.root, files, hints)
    splits = np.full(len(files), TRAIN) if listing.splits is None else listing.splits
    named = splits_by_name(scan.root, files, hints).splits
    # Published test files often differ in kind from the training files beside them, as Objects Room's do.
    if named is not None and (mixed := np.flatnonzero((splits == TRAIN) & (named != TRAIN))).size:
        raise DataError(
            f"{scan.root} holds both training files ({files[named.argmin()]}) and evaluation files "
            f"({files[mixed[0]]}). Give each split its own file, folder or glob: data.path, data.val_path, "
            "data.test_path."
        )
    order = [row for row in np.argsort(splits, kind="stable").tolist() if splits[row] != UNUSED]
    kept = [files[row] for row in order]
    if not kept:
        raise DataError(f"{scan.path}: no record file lies in a folder that data.splits names. Correct it.")
    return dataclasses.replace(
        listing,
        files=kept,
        splits=None if listing.splits is None else splits[order],
        notes=[f"records in {len(kept):,} file{'s' * (len(kept) > 1)}", *listing.notes],
        ignored=scan.without(kept),
    )
