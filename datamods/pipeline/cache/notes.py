"""Small results that took long to work out, such as a video's index, kept beside the examples."""

import contextlib
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from datamods.formats.files import atomic_write

Arrays = dict[str, Any]


class Notes:
    """Each note is one file, replaced whole. Without a `folder`, or room on its disk, nothing is kept.

    A note holds for the `version` that it was written under: by default, that of all the source's files and its code.
    """

    def __init__(self, folder: Path | None = None, version: str = "") -> None:
        self.folder, self.version = folder, version

    def get(self, name: str, version: str = "") -> Arrays | None:
        if self.folder:
            with (
                contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
                open(self.folder / "notes" / f"{name}.npz", "rb") as file,
                np.load(file, allow_pickle=False) as note,
            ):
                if note["version"] == (version or self.version):
                    return {key: note[key] for key in note if key != "version"}
        return None

    def put(self, name: str, arrays: Arrays, version: str = "") -> None:
        if self.folder and self.folder.is_dir():
            with contextlib.suppress(OSError), atomic_write(self.folder / "notes" / f"{name}.npz") as partial:
                np.savez(partial, version=version or self.version, **arrays)

    def kept(self, name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        """Returns an array, which is made only if it has not been kept."""
        if (note := self.get(name)) is None:
            self.put(name, note := {"values": make()})
        return note["values"]
