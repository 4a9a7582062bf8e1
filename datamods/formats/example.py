"""`tf.train.Example`, read and written without making a Python object for each value.

Protobuf parses the message down to its features and leaves each one as bytes. A feature in the layout that
ordinary writers produce is then viewed in bulk; that layout is verified, and any other goes back to protobuf.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import message

from datamods.errors import DataError
from datamods.formats.messages import Feature, ShallowExample

MAX_CLASSES = 1_000_000

_BYTES, _FLOATS, _FIRST = 1, 2, 1  # Field numbers: a Feature's two bulky kinds, and the values of any list.
_ONE_BYTE = 0x010A  # "Field 1, length 1", as a little-endian pair.
_UNPARSED = "not a tf.train.Example. Check that the file was written for this datamodule."


def _header(field: int, length: int) -> bytes:
    """Returns the bytes that open a length-delimited field."""
    head = [field << 3 | 2]
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length])


def _wrap(field: int, data: bytes) -> bytes:
    return _header(field, len(data)) + data


def _unwrap(field: int, data: memoryview | None) -> memoryview | None:
    """Returns the content of `data` if that is exactly one length-delimited `field`."""
    for size in range(2, 7):
        if data is not None and len(data) >= size and data[:size] == _header(field, len(data) - size):
            return data[size:]
    return None


class Features:
    """The features of one serialised example. Each getter raises `DataError` if its feature is absent or unfit."""

    def __init__(self, record: bytes | memoryview) -> None:
        try:
            entries = ShallowExample.FromString(record).features.entries
        except (message.DecodeError, UnicodeDecodeError):
            raise DataError(_UNPARSED) from None
        self._entries = {entry.name: entry for entry in entries}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def _raw(self, name: str) -> memoryview:
        if name not in self._entries:
            found = ", ".join(map(repr, sorted(self._entries)[:20])) or "none"
            raise DataError(f"no feature '{name}' (found: {found}). Check that the file suits this datamodule.")
        return memoryview(b"".join(self._entries[name].parts))

    def _parsed(self, name: str) -> Any:
        try:
            return Feature.FromString(self._raw(name))
        except message.DecodeError:
            raise DataError(f"'{name}' is {_UNPARSED}") from None

    def _values(self, name: str, kind: str) -> Any:
        feature = self._parsed(name)
        if (found := feature.WhichOneof("kind")) != kind:
            raise DataError(f"'{name}' should be a {kind}, not {found or 'empty'}. Check how the file was written.")
        return getattr(feature, kind).value

    def _single(self, name: str, kind: str) -> Any:
        values = self._values(name, kind)
        if len(values) != 1:
            raise DataError(f"'{name}' should hold one value, not {len(values)}. Check how the file was written.")
        return values[0]

    def holds_floats(self, name: str) -> bool:
        return _unwrap(_FLOATS, self._raw(name)) is not None or bool(self._parsed(name).HasField("float_list"))

    def integer(self, name: str) -> int:
        return int(self._single(name, "int64_list"))

    def label(self, name: str) -> int:
        if not 0 <= (label := self.integer(name)) < MAX_CLASSES:
            raise DataError(f"the label {label} is out of range. Number classes from 0, below {MAX_CLASSES:,}.")
        return label

    def blob(self, name: str) -> memoryview:
        """Returns a feature that is one byte string."""
        data = _unwrap(_FIRST, _unwrap(_BYTES, self._raw(name)))
        return memoryview(self._single(name, "bytes_list")) if data is None else data

    def floats(self, name: str) -> np.ndarray:
        data = _unwrap(_FIRST, _unwrap(_FLOATS, self._raw(name)))
        if data is None or len(data) % 4:
            return np.array(self._values(name, "float_list"), np.float32)
        return np.frombuffer(data, "<f4")

    def octets(self, name: str) -> np.ndarray:
        """Returns uint8 values stored either as one string each or as a single string."""
        data = _unwrap(_BYTES, self._raw(name))
        if (blob := _unwrap(_FIRST, data)) is not None:
            return np.frombuffer(blob, np.uint8)
        if data and len(data) % 3 == 0:
            # Each word is one value's (tag, length, value), shifted up by the byte before it in the feature.
            words = np.ndarray(len(data) // 3, "<u4", data.obj, len(data.obj) - len(data) - 1, (3,)).copy()  # type: ignore[arg-type]
            words >>= 8
            if (words.astype(np.uint16) == _ONE_BYTE).all():
                words >>= 16
                return words.astype(np.uint8)
        strings = self._values(name, "bytes_list")
        if len(strings) > 1 and any(len(string) != 1 for string in strings):
            raise DataError(f"'{name}' should hold one byte to a string. Check how the file was written.")
        return np.frombuffer(b"".join(strings), np.uint8)


def serialize(features: Mapping[str, bytes | int | np.ndarray]) -> bytes:
    """Writes bytes as one string, an int as one int64, uint8 arrays a string to a value, and others as floats."""
    example = ShallowExample()
    for name, value in features.items():
        if isinstance(value, bytes):
            feature = _wrap(_BYTES, _wrap(_FIRST, value))
        elif isinstance(value, int):
            feature = Feature(int64_list={"value": [value]}).SerializeToString()
        elif value.dtype == np.uint8:
            strings = np.empty(value.size, [("head", "<u2"), ("value", "u1")])
            strings["head"], strings["value"] = _ONE_BYTE, value.ravel()
            feature = _wrap(_BYTES, strings.tobytes())
        else:
            feature = _wrap(_FLOATS, _wrap(_FIRST, value.astype("<f4").tobytes()))
        example.features.entries.add(name=name, parts=[feature])
    return bytes(example.SerializeToString())
