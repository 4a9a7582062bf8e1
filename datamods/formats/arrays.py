"""NumPy's `.npy` and `.npz` files. Nothing is ever unpickled."""

import contextlib
import errno
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from datamods.errors import CacheError, DataError
from datamods.formats.files import unreadable

MAX_NPZ_BYTES = 2**33
_MOST_IN_MEMORY = 2**23


@contextlib.contextmanager
def _loading(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise unreadable(path, error) from None
    except (OSError, ValueError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise CacheError(f"Unpacking {path} filled {tempfile.gettempdir()}. Set TMPDIR to a larger disk.") from None
        cause = "it is not NumPy's format, or holds Python objects, which we never unpickle"
        raise DataError(
            f"{path}: cannot be loaded ({cause if re.search('pickle|Python objects', str(error)) else error}). "
            "Save plain number or string arrays with np.save or np.savez."
        ) from None


def _member(archive: Any, name: str) -> Any:
    """A large array is unpacked to a nameless file and mapped, so that it takes no memory."""
    member = next((one for one in archive.zip.infolist() if one.filename == f"{name}.npy"), None)
    if not member or member.file_size <= _MOST_IN_MEMORY:
        return archive[name]
    with tempfile.TemporaryDirectory() as folder:
        return np.asarray(np.load(archive.zip.extract(member, folder), mmap_mode="r", allow_pickle=False))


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
            for key in keys:
                if key in names:
                    return _member(loaded, names[key])
            raise DataError(
                f"{path} holds {', '.join(loaded.files)}, but none of: {', '.join(keys)}. Rename the array."
            )


def shapes_in(path: str) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each array of a `.npz` file, or of a `.npy` file's as "", from their headers alone."""
    with _loading(path):
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded.shape}
        shapes = {}
        with loaded:
            for member in (name for name in loaded.zip.namelist() if name.endswith(".npy")):
                with loaded.zip.open(member) as stream:
                    first = np.lib.format.read_magic(stream) == (1, 0)
                    read_header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
                    shapes[member.removesuffix(".npy")] = read_header(stream)[0]
        return shapes


def read_embeddings(path: str, key: str) -> np.ndarray:
    values: np.ndarray = read_array(path, [key.lower()])
    if values.dtype.kind == "V" and not values.dtype.names:
        raise DataError(
            f"{path} holds raw values of {values.itemsize} bytes, as NumPy saves bfloat16 and float8, and does not say "
            "their type. Cast the array to float32 before saving it."
        )
    if values.ndim < 2 or values.dtype.kind not in "fiub" or not values.size:
        raise DataError(f"{path} holds {values.dtype} {values.shape}, but embeddings should be numbers, [N, ...].")
    return values


def read_column(path: str, key: str) -> list[Any]:
    """Returns an array that has one number or name for each example."""
    values = read_array(path, [key.lower()])
    if values.ndim == 0 or values.size != len(values):
        name = f"'{key}'" if key else "the array"
        raise DataError(f"{path}: {name} has shape {values.shape}. Give one number or name for each example.")
    return [value.decode(errors="replace") if isinstance(value, bytes) else value for value in values.ravel().tolist()]
