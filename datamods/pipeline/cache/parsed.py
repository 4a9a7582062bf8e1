"""Keeps what was parsed from large or many files, for a source that needs it before it can name its own files."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datamods.pipeline.cache.entry import Entry
from datamods.pipeline.cache.folder import Cache
from datamods.pipeline.source import Example, Source

Parsed = tuple[Any, dict[str, np.ndarray]]  # Anything that JSON can hold, and arrays.


class ParsedSource(Source):
    """Has one example, which is all that was parsed."""

    def __init__(self, files: Sequence[str], key: Any, parse: Callable[[], Parsed]) -> None:
        super().__init__(files[0], files, key=key)
        self.parse = functools.cache(parse)

    def example_files(self) -> Sequence[str]:
        return self.files[:1]

    def decode(self, index: int) -> Example:
        values, arrays = self.parse()
        return {"json": np.frombuffer(json.dumps(values).encode(), np.uint8), **arrays}


def parsed_once(cache: Cache, files: Sequence[str], key: Any, parse: Callable[[], Parsed]) -> Parsed:
    """Returns `parse()`, from the cache if it has room and neither `files` nor `key` have changed."""
    source = ParsedSource(files, key, parse)
    stored = Entry(cache, source).open().read(np.zeros(1, int))
    return json.loads(stored.pop("json").tobytes()), {name: rows[0] for name, rows in stored.items()}
