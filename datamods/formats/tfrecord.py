"""TFRecord framing: plain, GZIP or ZLIB, told apart by content, with every checksum verified.

A record is its length (8 bytes), the length's checksum (4), the data, and the data's checksum (4).
"""

import io
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Literal

import numpy as np
from fastcrc import crc32
from isal import isal_zlib

from datamods.errors import DataError
from datamods.formats.files import PathLike, atomic_write, unreadable

Compression = Literal["", "GZIP", "ZLIB"]

MAX_RECORD_BYTES = 2**29
HEAD, TAIL = 12, 4

_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}
_FIX = "Copy or download the file again."
_TRUNCATED = f"the file ends in the middle of this record, so it is truncated. {_FIX}"


def _checksum(data: bytes | memoryview) -> bytes:
    crc = crc32.iscsi(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def _length(head: bytes) -> int:
    if len(head) < HEAD:
        raise DataError(_TRUNCATED)
    if _checksum(head[:8]) != head[8:]:
        raise DataError(f"the record's length fails its checksum, so the file is corrupt from here on. {_FIX}")
    length = int.from_bytes(head[:8], "little")
    if length > MAX_RECORD_BYTES:
        raise DataError(f"the record holds {length:,} bytes, over the limit of 512 MiB. Write smaller examples.")
    return length


def verified(body: bytes | memoryview) -> memoryview:
    """Returns a record's data, given the data and its checksum."""
    data = memoryview(body)[:-TAIL]
    if _checksum(data) != body[-TAIL:]:
        raise DataError(f"the data fails its checksum, so the record is corrupt. {_FIX}")
    return data


def all_sound(span: memoryview, count: int) -> bool:
    """Returns whether the data of `count` whole records of one length passes its checksums."""
    step = len(span) // count
    ends = range(step - TAIL, len(span), step)
    return all(_checksum(span[end + TAIL + HEAD - step : end]) == span[end : end + TAIL] for end in ends)


def compression_of(path: PathLike) -> Compression:
    """Returns how a file is compressed. Raises `DataError` if it is empty or of another format."""
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(HEAD)
    except OSError as error:
        raise unreadable(path, error) from None
    if not head:
        raise DataError(f"{path}, record 0: the file is empty. {_FIX}")
    if _checksum(head[:8]) == head[8:]:
        return ""
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    if head.startswith(b"PK\x03\x04"):
        raise DataError(f"{path} is a zip archive. Unpack it, and give the folder.")
    if head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return "ZLIB"
    raise DataError(
        f"{path}, record 0: not a TFRecord file (plain, GZIP or ZLIB), or its start is corrupt; "
        f"it begins with {head!r}. Check the path."
    )


class _Inflated(io.RawIOBase):
    """The decompressed bytes of a GZIP or ZLIB file, which may be several streams end to end."""

    def __init__(self, file: BinaryIO, compression: Compression) -> None:
        self._file, self._bits = file, _WINDOW_BITS[compression]
        self._inflater = isal_zlib.decompressobj(self._bits)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            ended = self._inflater.eof
            data = (self._inflater.unused_data if ended else self._inflater.unconsumed_tail) or self._file.read(2**15)
            if ended:
                if not data:
                    return 0
                self._inflater = isal_zlib.decompressobj(self._bits)
            try:
                piece = self._inflater.decompress(data, len(buffer))
            except isal_zlib.error:  # type: ignore[misc]
                raise DataError(f"the compressed stream is corrupt at or soon after this record. {_FIX}") from None
            if piece:
                buffer[: len(piece)] = piece
                return len(piece)
            if not data and not self._inflater.eof:
                raise DataError(_TRUNCATED)


def read_bodies(path: PathLike, buffer_size: int | None = None) -> Iterator[tuple[bytes, int]]:
    """Yields each record's data with its checksum, for `verified`, and how far into the file reading has got."""
    compression, number = compression_of(path), 0
    try:
        with open(path, "rb", buffering=buffer_size or 2**16) as file:
            stream = io.BufferedReader(_Inflated(file, compression), 2**16) if compression else file
            while head := stream.read(HEAD):
                length = _length(head) + TAIL
                if len(body := stream.read(length)) < length:
                    raise DataError(_TRUNCATED)
                yield body, file.tell()
                number += 1
            if not number:
                raise DataError(f"the file is empty once decompressed. {_FIX}")
    except DataError as error:
        raise DataError(f"{path}, record {number}: {error}") from None


def holds_records(path: PathLike) -> bool:
    """Returns whether a file starts with a record's length and its checksum, once it is decompressed."""
    try:
        compression = compression_of(path)
        with open(path, "rb") as file:
            head = (io.BufferedReader(_Inflated(file, compression)) if compression else file).read(HEAD)
    except DataError:
        return False
    return _checksum(head[:8]) == head[8:]


def index_records(path: PathLike) -> tuple[np.ndarray, DataError | None]:
    """Returns the N+1 offsets that bound an uncompressed file's N whole records, and what is wrong after them."""
    try:
        compression_of(path)
    except DataError as error:
        return np.array([0]), error
    size, offsets = os.path.getsize(path), [0]
    lengths: dict[bytes, int] = {}
    with open(path, "rb", buffering=2**16) as file:
        try:
            while offsets[-1] < size:
                file.seek(offsets[-1])
                head = file.read(HEAD)
                if head not in lengths:
                    lengths = {head: HEAD + _length(head) + TAIL}
                if offsets[-1] + lengths[head] > size:
                    raise DataError(_TRUNCATED)
                offsets.append(offsets[-1] + lengths[head])
        except DataError as error:
            return np.array(offsets), DataError(f"{path}, record {len(offsets) - 1}: {error}")
    return np.array(offsets), None


def read_span(path: PathLike, start: int, stop: int) -> memoryview:
    """Returns bytes `start` to `stop` of a file. No file stays open, so any number of them can be read."""
    try:
        with open(path, "rb") as file:
            file.seek(start)
            return memoryview(file.read(stop - start))
    except OSError as error:
        raise unreadable(path, error) from None


def write_records(path: PathLike, records: Iterable[bytes], compression: Compression = "") -> int:
    """Writes serialised records to a file that appears whole or not at all. Returns their number."""
    deflater = isal_zlib.compressobj(wbits=_WINDOW_BITS[compression]) if compression else None
    count = 0
    with atomic_write(path) as partial, open(partial, "wb") as file:
        for record in records:
            length = struct.pack("<Q", len(record))
            for piece in (length + _checksum(length), record, _checksum(record)):
                file.write(deflater.compress(piece) if deflater else piece)
            count += 1
        if deflater:
            file.write(deflater.flush())
    return count
