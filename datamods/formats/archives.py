"""Zip and tar files."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from datamods.errors import DataError

SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


def _zip(path: str) -> zipfile.ZipFile:
    """macOS and Linux write UTF-8 names without saying so."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def unpack(path: str, folder: Path, reserve: Callable[[int], None]) -> None:
    """Nothing is written outside `folder`. `reserve` is told of bytes before they are written, and may raise."""

    def admitted(member: tarfile.TarInfo, place: str) -> tarfile.TarInfo | None:
        reserve(member.size)
        return tarfile.data_filter(member, place)

    folder.mkdir()
    try:
        if path.lower().endswith(".zip"):
            with _zip(path) as zipped:
                reserve(sum(member.file_size for member in zipped.infolist()))
                zipped.extractall(folder)
        else:
            with tarfile.open(path) as tarred:
                tarred.extractall(folder, filter=admitted)
                stream = tarred.fileobj
                stream.seek(tarred.offset)
                if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # `tarfile` stops quietly without it.
                    raise EOFError("it has no end mark")
                while stream.read(2**20):  # A compressed one is verified at its very end.
                    pass
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = str(error).splitlines()[0].rstrip(":")
        raise DataError(f"the archive cannot be unpacked ({cause}). Replace it, or unpack it by hand.") from None
