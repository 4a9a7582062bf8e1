"""NumPy's `.npy` and `.npz` files. Nothing is ever unpickled."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from datamods.errors import DataError
from datamods.formats.files import unreadable
from datamods.formats.text import read_lines

MAX_NPZ_BYTES = 2**33

_EMBEDDING_KEYS = ("embeddings", "embedding", "features", "x")
_LABEL_KEYS = ("labels", "label", "targets", "y")


@contextlib.contextmanager
def _loading(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise unreadable(path, error) from None
    except (OSError, ValueError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is not NumPy's format, or holds Python objects, which we never unpickle"
        raise DataError(
            f"{path}: cannot be loaded ({cause if 'pickle' in str(error) else error}). "
            "Save plain number or string arrays with np.save or np.savez."
        ) from None


def read_array(path: str, keys: Sequence[str] = ()) -> Any:
    """Maps a `.npy` file, or loads the first of `keys`, in any letter case, from a `.npz` file."""
    with _loading(path):
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return np.asarray(loaded)
        with loaded:
            if sum(member.file_size for member in loaded.zip.infolist()) > MAX_NPZ_BYTES:
                raise DataError(f"{path} unpacks to more than 8 GiB. Save it as .npy, which is read in pieces.")
            names = {name.lower(): name for name in loaded.files}
            for key in (key for key in keys if key in names):
                return loaded[names[key]]
            raise DataError(
                f"{path} holds {', '.join(loaded.files)}, but none of: {', '.join(keys)}. Rename the array."
            )


def labels_file(path: str) -> str:
    """Returns the file that holds the labels of an embeddings file: itself if `.npz`, or else one beside it."""
    if path.lower().endswith(".npz"):
        return path
    folder, stem = os.path.split(os.path.splitext(path)[0])
    arrays = [name for name in os.listdir(folder) if name.lower().endswith(".npy") and "labels" not in name]
    stems = [f"{stem}_labels", *["labels"] * (len(arrays) <= 1)]  # Among several, it could be another file's.
    names = [f"{name}{suffix}" for name in stems for suffix in (".npy", ".txt")]
    for name in (name for name in names if os.path.exists(os.path.join(folder, name))):
        return os.path.join(folder, name)
    raise DataError(f"{path} has no labels. Save them beside it as {names[0]}, or set data.labels_path.")


def read_embeddings(path: str) -> np.ndarray:
    values: np.ndarray = read_array(path, _EMBEDDING_KEYS)
    if values.ndim < 2 or values.dtype.kind not in "fiub" or not values.size:
        raise DataError(f"{path} holds {values.dtype} {values.shape}, but embeddings should be numbers, [N, ...].")
    return values


def read_labels(path: str) -> list[Any]:
    """Returns one number or name for each example, from an array or from a text file with one to a line."""
    if not path.lower().endswith((".npy", ".npz")):
        return [line for _, line in read_lines(path)]
    labels = read_array(path, _LABEL_KEYS)
    if labels.ndim == 0 or labels.size != len(labels):
        raise DataError(f"{path}: labels have shape {labels.shape}. Give one class number or name for each example.")
    return [label.decode(errors="replace") if isinstance(label, bytes) else label for label in labels.ravel().tolist()]
