"""Records with a class each, with or without Meta-Dataset's spec."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from datamods.errors import DataError
from datamods.formats import kinds
from datamods.formats.example import Features
from datamods.formats.text import read_json
from datamods.labelled import meta_dataset as meta
from datamods.pipeline.labels import ClassSet
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.records import list_records
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import Listing
from datamods.pipeline.records import RecordSource
from datamods.pipeline.source import Catalog


def spec_file_of(scan: Scan) -> str | None:
    if scan.single:
        return scan.path if scan.of(kinds.JSON) and isinstance(read_json(scan.path), dict) else None
    return next((file for file in scan.of(kinds.JSON) if file == os.path.join(scan.path, meta.SPEC)), None)


class ClassRecords(RecordSource):
    """With a spec, the file decides a record's class; without one, the label in the record does."""

    labelled = True

    def __init__(self, scan: Scan, hints: Hints, **settings: Any) -> None:
        self.spec: meta.DatasetSpec | None = None
        if not (spec_file := spec_file_of(scan)):
            super().__init__(scan.path, list_records(scan, hints), **settings)
            return
        self.spec = spec = meta.read_spec(spec_file)
        files = [
            os.path.join(os.path.dirname(spec_file), spec.pattern.replace("{}", str(n))) for n in range(len(spec.names))
        ]
        if absent := [file for file in files if not os.path.exists(file)]:
            raise DataError(
                f"{spec_file} names {len(files)} class files, but {len(absent)} are missing; "
                f"the first is {absent[0]}. Copy the whole folder."
            )
        notes = ["Meta-Dataset's records", f"labels and splits from {os.path.basename(spec_file)}"]
        listing = Listing(root=scan.root, files=files, notes=notes, ignored=scan.without([*files, spec_file]))
        super().__init__(scan.path, listing, [spec_file], **settings)

    @functools.cached_property
    def class_set(self) -> ClassSet:
        return self.spec or super().class_set

    def label(self, origin: int, features: Callable[[], Features]) -> int:
        return origin if self.spec else meta.record_label(features())

    def list_labels(self, catalog: Catalog) -> np.ndarray:
        return catalog["origin"] if self.spec else super().list_labels(catalog)
