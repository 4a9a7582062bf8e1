"""Pictures and clips as `data.store=jpeg` keeps them.

A value is one array of bytes: a JPEG for each frame, then int64 offsets of their T + 1 bounds, then the int64 shape.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cv2
import numpy as np
import simplejpeg

from datamods.errors import DataError
from datamods.formats.lazy import LazyClip

DEFAULT_QUALITY = 90


def encode(picture: np.ndarray, quality: int) -> np.ndarray:
    """Takes uint8 [H, W, 3 or 1]. Colour is kept at half the resolution, as in nearly all photos and videos."""
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] not in (1, 3) or max(picture.shape) > 65500:
        raise DataError(f"JPEG cannot hold a picture of {picture.dtype} {picture.shape}. Set data.store=raw.")
    pixels = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if picture.shape[2] == 3 else picture
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].ravel()


def decode(data: np.ndarray, shape: tuple[int, ...], out: np.ndarray | None = None) -> np.ndarray:
    try:
        return simplejpeg.decode_jpeg(data, "RGB" if shape[-1] == 3 else "GRAY", buffer=out).reshape(shape)
    except ValueError:
        raise DataError("A cached JPEG is damaged. Run `datamods cache --all`.") from None


def packed(frames: Iterable[np.ndarray], quality: int) -> Iterator[np.ndarray]:
    """Yields the pieces of a value. A picture is a clip of one frame."""
    bounds = [0]
    for frame in frames:
        yield (data := encode(frame, quality))
        bounds.append(bounds[-1] + len(data))
    yield np.array([*bounds, len(bounds) - 1, *frame.shape], np.int64).view(np.uint8)


class Packed(LazyClip):
    """Reads a value. `request` is told the starts and the lengths of the bytes that are about to be read."""

    def __init__(self, data: np.ndarray, request: Callable[[np.ndarray, np.ndarray], Any] | None = None) -> None:
        self.shape, self._data, self._request = tuple(data[-32:].view(np.int64).tolist()), data, request
        self._bounds = data[-40 - 8 * len(self) : -32].view(np.int64)

    def _files(self, numbers: list[int]) -> list[np.ndarray]:
        starts, stops = self._bounds[numbers], self._bounds[1:][numbers]
        if self._request:
            self._request(starts, stops - starts)
        return [self._data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist())]

    def frames(self, numbers: list[int]) -> Iterator[np.ndarray]:
        return (decode(file, self.shape[1:]) for file in self._files(numbers))

    def _decode_into(self, outs: dict[int, np.ndarray]) -> None:
        for file, out in zip(self._files(list(outs)), outs.values()):
            decode(file, out.shape, out)


class _Recompressed(LazyClip):
    def __init__(self, clip: Any, quality: int) -> None:
        self._clip, self._quality, self.shape = clip, quality, clip.shape

    def frames(self, numbers: list[int]) -> Iterator[np.ndarray]:
        frames = self._clip.frames(numbers) if isinstance(self._clip, LazyClip) else (self._clip[at] for at in numbers)
        return (recompressed(frame, self._quality) for frame in frames)


def recompressed(value: Any, quality: int) -> Any:
    """Returns a picture or a clip as it would come back from being stored."""
    return _Recompressed(value, quality) if value.ndim == 4 else decode(encode(value, quality), value.shape)
