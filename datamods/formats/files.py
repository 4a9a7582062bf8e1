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
_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|records?)([-._].*)?$|-\d+-of-\d+(\.\w+)?$", re.IGNORECASE)
_NOT_RECORDS = (".json", ".txt", ".md", ".md5", ".sha256", ".idx", ".index", ".csv", ".part", ".tmp", ".bak")


def natural_order(path: str) -> tuple[str, str]:
    """A sort key that puts `2.jpg` before `10.jpg`, and is the same on every machine."""
    return _DIGITS.sub(lambda number: number[0].zfill(20), path).replace(os.sep, "\0"), path


def absolute(path: PathLike) -> str:
    """Expands `~` and the working folder. Links are kept, since their names may be class names."""
    return os.path.abspath(os.path.expanduser(path))


def with_suffix(*suffixes: str) -> Callable[[str], bool]:
    """Returns a test of file names that ignores letter case."""
    return lambda name: name.lower().endswith(suffixes)


def is_record_file(name: str) -> bool:
    return bool(_RECORD_NAME.search(name)) and not name.lower().endswith(_NOT_RECORDS)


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


def list_files(path: PathLike, wanted: Callable[[str], bool]) -> tuple[str, list[str]]:
    """Returns the folder that names are relative to, and the files that `path` stands for, in natural order.

    A file stands for itself, a folder for the `wanted` files at any depth, and anything else is a glob.
    """
    path = absolute(path)
    if os.path.isfile(path):
        return os.path.dirname(path), [path]
    if os.path.isdir(path):
        return path, sorted(filter(wanted, walk(path)), key=natural_order)
    root = path
    while not os.path.isdir(root):  # The part that exists is literal, even if it holds brackets.
        root = os.path.dirname(root)
    matches = glob.glob(os.path.relpath(path, root), root_dir=root, recursive=True)
    matches = [os.path.join(root, match) for match in matches if not any(map(is_hidden, Path(match).parts))]
    if not matches:
        raise DataError(f"{path}: no such file or folder, and nothing matches it as a glob. Check the path.")
    files = {file for match in matches for file in (walk(match) if os.path.isdir(match) else [match])}
    return root, sorted(filter(wanted, files), key=natural_order)


def find_files(path: PathLike, wanted: Callable[[str], bool], what: str) -> tuple[str, list[str]]:
    """As `list_files`, but finding none is an error that says `what` was looked for."""
    root, files = list_files(path, wanted)
    if not files:
        raise DataError(f"{absolute(path)}: found no {what}. Check the path.")
    return root, files


def one_split(root: str, files: list[str]) -> list[str]:
    """Refuses record files whose names show that training on all of them would train on evaluation data."""
    words = [set(re.findall("[a-z]+", file[len(root) :].lower())) for file in files]
    training = [file for file, found in zip(files, words) if found & {"train", "training"}]
    others = [file for file, found in zip(files, words) if found & {"val", "valid", "validation", "test"}]
    if training and (others := sorted(set(others) - set(training))):
        raise DataError(
            f"{root} holds both training files ({training[0]}) and evaluation files ({others[0]}). "
            "Give each split its own file, folder or glob: data.path, data.val_path, data.test_path."
        )
    return files


def find_records(path: PathLike) -> list[str]:
    return one_split(
        *find_files(path, is_record_file, "record files (*.tfrecords, or shards like name-00000-of-00010)")
    )


def is_url(path: str) -> bool:
    return path.lower().startswith(("https://", "http://"))


def unreadable(path: PathLike, error: OSError) -> DataError:
    return DataError(f"{path}: cannot be read ({error.strerror}). Check that it exists and that you may read it.")


@contextmanager
def whole(path: PathLike) -> Iterator[Path]:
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
    """Removes what `whole` left in `folder` when its process was killed. Nobody else may be writing there."""
    for scratch in folder.glob(".partial-*"):
        shutil.rmtree(scratch, ignore_errors=True)
