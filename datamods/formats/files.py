"""Finds the user's files, and writes ours so that they appear whole or not at all."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from datamods.errors import DataError

PathLike = str | os.PathLike[str]

_DIGITS = re.compile(r"\d+")


def natural_order(path: str) -> tuple[str, str]:
    """A sort key that puts `2.jpg` before `10.jpg`, and is the same on every machine."""
    return _DIGITS.sub(lambda number: number[0].zfill(20), path).replace(os.sep, "\0"), path


def absolute(path: PathLike) -> str:
    """Expands `~` and the working folder. Links are kept, since their names may be class names."""
    return os.path.abspath(os.path.expanduser(path))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields every file under `folder` that is not hidden. Follows links, but not round in a circle."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
    except OSError as error:
        raise unreadable(folder, error) from None
    for entry in entries:
        if entry.is_dir():
            yield from walk(entry.path, (*above, real))
        else:
            yield entry.path


def root_of(path: str) -> str:
    """Returns the folder that the names under an absolute path start from: for a glob, the part of it that exists."""
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def list_files(path: PathLike) -> tuple[str, list[str]]:
    """Returns `root_of(path)`, and the files that `path` stands for, in natural order.

    A file stands for itself, a folder for the files at any depth, and anything else is a glob.
    """
    path = absolute(path)
    root = root_of(path)
    if os.path.isfile(path):
        return root, [path]
    if root == path:
        return root, sorted(walk(path), key=natural_order)
    matches = glob.glob(os.path.relpath(path, root), root_dir=root, recursive=True)
    matches = [os.path.join(root, match) for match in matches if not any(map(is_hidden, Path(match).parts))]
    if not matches:
        raise DataError(f"{path}: no such file or folder, and nothing matches it as a glob. Check the path.")
    files = {file for match in matches for file in (walk(match) if os.path.isdir(match) else [match])}
    return root, sorted(files, key=natural_order)


def find_files(path: PathLike, wanted: Callable[[str], bool], what: str) -> tuple[str, list[str]]:
    """As `list_files`, for the `wanted` ones among many. Finding none is an error that says `what` was looked for."""
    root, files = list_files(path)
    if not (files := files if os.path.isfile(absolute(path)) else list(filter(wanted, files))):
        raise DataError(f"{absolute(path)}: found no {what}. Check the path.")
    return root, files


def is_url(path: str) -> bool:
    """Returns whether a path is an address, such as `https://...` or `gs://...`."""
    return bool(re.match(r"[a-z][a-z0-9+]+://", path, re.IGNORECASE))


def is_web(path: str) -> bool:
    return path.lower().startswith(("https://", "http://"))


def unreadable(path: PathLike, error: OSError) -> DataError:
    return DataError(f"{path}: cannot be read ({error.strerror}). Check that it exists and that you may read it.")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yields a path at which to write a file or folder, and moves that to `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield scratch / path.name
        if (scratch / path.name).is_file():
            with open(scratch / path.name, "rb+") as file:
                os.fsync(file.fileno())
        os.replace(scratch / path.name, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def sweep_partial(folder: Path) -> None:
    """Removes what `atomic_write` left in `folder` when its process was killed. Nobody else may be writing there."""
    for scratch in folder.glob(".partial-*"):
        shutil.rmtree(scratch, ignore_errors=True)
