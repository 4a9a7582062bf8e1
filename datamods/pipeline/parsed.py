"""Keeps what was parsed from large or many files, for a source that needs it before it can name its own files."""

import contextlib
import json
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datamods.formats.files import sweep_partial, whole
from datamods.pipeline import fingerprint
from datamods.pipeline.cache import FORMAT, Cache
from datamods.pipeline.store import FILES, STATE

Parsed = tuple[Any, dict[str, np.ndarray]]  # Anything that JSON can hold, and arrays.

_CONTENT = "parsed.npz"


def parsed_once(cache: Cache, files: Sequence[str], key: Any, parse: Callable[[], Parsed]) -> Parsed:
    """Returns `parse()`, from the cache unless `files` have changed. `key` holds whatever else it depends on.

    Without room in the cache, it parses each time.
    """
    if not cache.enabled:
        return parse()
    folder = cache.root / f"parsed-{fingerprint.digest([files[0], key])}"
    state = {"format": FORMAT, "source": files[0], "stamp": fingerprint.stamp(files), "complete": True, "sizes": {}}
    with (
        contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(folder / _CONTENT, allow_pickle=False) as stored,
    ):
        known, plain = json.loads(stored["json"].tobytes())
        if known == state:
            return plain, {name: stored[name] for name in stored if name != "json"}
    plain, arrays = parse()
    members: dict[str, Any] = {"json": np.frombuffer(json.dumps([state, plain]).encode(), np.uint8), **arrays}
    with contextlib.suppress(OSError), cache.locked(folder):
        if sum(array.nbytes for array in members.values()) < cache.room(folder):
            folder.mkdir(mode=0o700, exist_ok=True)
            sweep_partial(folder)
            with whole(folder / _CONTENT) as partial:
                np.savez(partial, **members)
            (folder / FILES).write_text(json.dumps(files))  # These two are for `datamods cache`.
            (folder / STATE).write_text(json.dumps(state))
    return plain, arrays
