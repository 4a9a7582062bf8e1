"""Video files and folders of frames, as arrays [T, H, W, 3] of uint8 RGB that decode only what is indexed.

Frames are numbered in the order that a plain sequential decode gives them. Headers' frame counts are never trusted
for that, and timestamps only where they can be checked: real files get both wrong.
"""

import collections
import contextlib
import dataclasses
import itertools
import json
import math
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from fastcrc import crc32
from PIL import Image

from datamods.errors import DataError
from datamods.formats.files import PathLike
from datamods.formats.images import Method, over_grey, read_image, resize
from datamods.formats.lazy import LazyClip

MAX_FRAMES = 1_000_000
MAX_FRAME_PIXELS = 8192 * 8192

# Playlists and the like would let a file with a video's name open other files.
_OPTIONS = {
    "format_whitelist": "avi,mov,matroska,mpeg,mpegvideo,mpegts,flv,ogg,asf,gif",
    "protocol_whitelist": "file",
}
_NO_PROBING = {"probesize": "32", "analyzeduration": "1", "fpsprobesize": "0"}
_TIMED = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm")  # The containers that store every frame's timestamp.
_TIMED_CODECS = ("h264", "hevc", "vp9", "av1")
_REORDERING = 4  # How far a frame's packet usually is from its place in the video, at most.
_FIX = "Replace or remove it."
_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}  # By their numbers in ITU-T H.273.
_TONE_MAP = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0,"
    "zscale=t=bt709:m=bt709:r=tv,format=yuv420p"
)


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Gives the (height, width) that frames of some size are stored at, and how they get there."""

    target: Callable[[tuple[int, ...]], tuple[int, int]]
    method: Method = "antialias"

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return resize(frames, self.target(frames.shape[-3:-1]), self.method)


class FrameFolder(LazyClip):
    def __init__(self, files: Sequence[str], scaling: Scaling) -> None:
        self.files, self.scaling, self.stored = files, scaling, read_image(files[0]).shape
        self.shape = (len(files), *scaling.target(self.stored), 3)

    def frames(self, numbers: list[int]) -> Iterator[np.ndarray]:
        for number in numbers:
            if (frame := read_image(self.files[number])).shape != self.stored:
                raise DataError(f"{self.files[number]}: its size differs from that of {self.files[0]}. {_FIX}")
            yield self.scaling(frame)


@dataclasses.dataclass(frozen=True)
class _Display:
    """How a player shows stored frames: stretched to square pixels, then transposed, mirrored and tilted."""

    stored: Sequence[int]  # Height and width.
    aspect: float  # A stored pixel's width to its height.
    transposed: bool
    steps: Sequence[int]  # Along rows and columns after transposing; -1 mirrors.
    tilt: float  # Degrees clockwise that are left after the quarter turns.

    @classmethod
    def of(cls, frame: av.VideoFrame, stream: Any) -> "_Display":
        stated: Any = frame.side_data.get("DISPLAYMATRIX")
        # It maps (x, y) in the stored frame to the screen. Its scale is part of the pixel aspect already.
        matrix = np.eye(2) if stated is None else np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2].T
        transposed = bool(abs(matrix[1, 0]) > abs(matrix[0, 0]))
        matrix = matrix[:, ::-1] if transposed else matrix
        across, down = (-1 if entry < 0 else 1 for entry in matrix.diagonal())
        tilt = round(math.degrees(math.atan2(across * matrix[1, 0], across * matrix[0, 0])), 1)
        aspect = float(stream.sample_aspect_ratio or 1)
        return cls((frame.height, frame.width), aspect, transposed, (down, across), tilt)

    def turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self.transposed else size

    @property
    def size(self) -> tuple[int, int]:
        return self.turned((self.stored[0], max(round(self.stored[1] * self.aspect), 1)))

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        pixels = (pixels.swapaxes(0, 1) if self.transposed else pixels)[:: self.steps[0], :: self.steps[1]]
        return (
            np.asarray(Image.fromarray(pixels).rotate(-self.tilt, Image.Resampling.BILINEAR)) if self.tilt else pixels
        )


def _decoder(stream: Any) -> Any:
    """WebM keeps transparency beside its frames, and only libvpx reads that."""
    library = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(stream.cctx.name)
    transparent = library and any(key.lower() == "alpha_mode" for key in stream.metadata)
    decoder = av.CodecContext.create(library or "", "r") if transparent else stream.cctx
    decoder.thread_count = 1  # Videos, not frames, are what we decode in parallel.
    return decoder


def _refuse_hdr(path: str, frame: av.VideoFrame) -> None:
    if transfer := _HDR_TRANSFERS.get(frame.color_trc):
        converted = f"{os.path.splitext(path)[0]}-sdr.mp4"
        command = shlex.join(["ffmpeg", "-i", path, "-vf", _TONE_MAP, "-crf", "16", converted])
        raise DataError(
            f"{path}: the video is HDR ({transfer}), and would come out washed out. "
            f"Convert it with `{command}`, and move the original away."
        )


def _mark(frame: av.VideoFrame) -> int:
    """A 64-bit checksum of a frame's timestamp and pixels."""
    checksum = 0 if frame.pts is None else frame.pts % 2**32
    planes: Any = frame.planes
    rows = np.frombuffer(planes[0], np.uint8, planes[0].height * planes[0].line_size).reshape(planes[0].height, -1)
    # Rows end in padding of no fixed content. A timestamp tells neighbours apart, so then a few rows will do.
    pixels = frame.to_ndarray(format="rgb24") if frame.pts is None else rows[::8, : planes[0].width]
    palette = bytes(planes[1]) if frame.format.has_palette else b""  # A seek can skip the packet that carries it.
    return int(checksum << 32 | crc32.iscsi(pixels.tobytes() + palette))


class Video(LazyClip):
    """A video file with its index, which is made unless it is given.

    Most of today's files have one frame to a packet and true timestamps, so reading their packets gives the index.
    Any other is decoded once, and its frames are then known by their marks. That pass keeps the frames if they come
    to at most `keep` bytes.

    Attributes:
        index: `ids`, each frame's timestamp or mark; `timed`, which of the two; `times`, the second at which each
            frame starts; `keys` and `key_stamps`, the number and the timestamp of each key frame; and `display`.
    """

    def __init__(self, path: str, scaling: Scaling, keep: int = 0, index: dict[str, Any] | None = None) -> None:
        self.path, self.scaling, self._kept = path, scaling, list[np.ndarray]()
        self.index = index or self._index_of_packets() or self._index_of_frames(keep)
        self._display = _Display(**json.loads(str(self.index["display"])))
        self._size = scaling.target(self._display.size)
        self.shape, self.times = (len(self.index["ids"]), *self._size, 3), self.index["times"]

    def _look_at(self, frame: av.VideoFrame, stream: Any) -> str:
        """Learns from the first frame how all are shown."""
        _refuse_hdr(self.path, frame)
        self._display = _Display.of(frame, stream)
        if not 1 / 16 <= self._display.aspect <= 16:
            raise DataError(f"{self.path}: its pixel aspect is over the limit of 16 to 1. {_FIX}")
        self._size = self.scaling.target(self._display.size)
        return json.dumps(dataclasses.asdict(self._display))

    def _index_of_packets(self) -> dict[str, Any] | None:
        stamps, keys, first = list[int](), list[int](), None
        with self._opened() as (container, stream):
            if stream.cctx.codec.canonical_name not in _TIMED_CODECS or container.format.name not in _TIMED:
                return None
            decoder = _decoder(stream)
            for packet in self._packets(container, stream):
                first = first or next(iter(decoder.decode(packet)), None)
                if packet.size and packet.pts is None:
                    return None
                keys += [packet.pts] * bool(packet.size and packet.is_keyframe)
                stamps += [packet.pts] * bool(packet.size and not packet.is_discard)
            ids = np.unique(stamps)
            # Timestamps that follow the packets' order, where the decoder reorders, were made up by a muxer.
            made_up = decoder.has_b_frames and np.array_equal(ids, stamps)
            if not first or len(ids) < len(stamps) or first.pts not in ids[:1] or first.interlaced_frame or made_up:
                return None
            display, times = self._look_at(first, stream), (ids - ids[0]) * float(stream.time_base)
        stamped = np.intersect1d(keys, ids).astype(np.int64)
        index = {"ids": ids, "timed": True, "times": times, "display": display}
        return index | {"keys": ids.searchsorted(stamped), "key_stamps": stamped}

    def _index_of_frames(self, keep: int) -> dict[str, Any]:
        marks, times, keys = list[int](), list[float](), dict[int, int]()
        with self._opened() as (container, stream):
            reformatter, gap = VideoReformatter(), 1 / float(stream.guessed_rate or 25)
            for frame in self._checked(container, stream):
                if not marks:
                    display = self._look_at(frame, stream)
                if frame.key_frame and frame.pts is not None:
                    keys[len(marks)] = frame.pts
                marks.append(_mark(frame))
                after = times[-1] + gap if times else 0.0
                times.append(after if frame.pts is None else float(frame.pts * stream.time_base))
                if len(marks) * math.prod(self._size) * 3 <= keep:
                    self._kept.append(self._pixels(frame, reformatter))
                else:
                    self._kept.clear()
        if not marks:
            raise DataError(f"{self.path}: no frame can be decoded. {_FIX}")
        index = {"ids": np.array(marks, np.uint64), "timed": False, "times": np.sort(times) - min(times)}
        numbers, stamps = np.array(list(keys.items()), np.int64).reshape(-1, 2).T
        return index | {"display": display, "keys": numbers, "key_stamps": stamps}

    @contextlib.contextmanager
    def _opened(self, hasty: bool = False) -> Iterator[tuple[Any, Any]]:
        options = _OPTIONS | (_NO_PROBING if hasty else {})
        try:
            with av.open(f"file:{self.path}", container_options=options) as container:
                if not container.streams.video or container.streams.video[0].cctx is None:
                    raise DataError(f"{self.path}: it holds no video that can be decoded. {_FIX}")
                stream = container.streams.video[0]
                if stream.cctx.width * stream.cctx.height > MAX_FRAME_PIXELS or stream.frames > MAX_FRAMES:
                    raise DataError(f"{self.path}: over the limit of 8192x8192 pixels or {MAX_FRAMES:,} frames. {_FIX}")
                yield container, stream
        except av.FFmpegError as error:
            raise DataError(f"{self.path}: the video cannot be decoded ({error.strerror}). {_FIX}") from None

    def _packets(self, container: Any, stream: Any) -> Iterator[Any]:
        """Yields all packets, and fails where FFmpeg would just stop early."""
        packets, end = 0, 0
        for packet in container.demux(stream):
            packets += packet.size > 0
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, time + (packet.duration or 0))
            if packet.is_corrupt:
                raise self._damaged(packets - 1)
            if packets > MAX_FRAMES:
                raise DataError(f"{self.path}: over the limit of {MAX_FRAMES:,} frames. Cut it into shorter videos.")
            yield packet
        if "matroska" in container.format.name and len(container.streams) == 1:
            stated = (container.duration or 0) / av.time_base
        else:
            hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "0:0:0").split(":"))
            stated = 3600 * hours + 60 * minutes + seconds
        short = end * stream.time_base < 0.9 * stated - 0.25
        # An index lists frames that are really stored, unlike a header's count, so a shortfall means lost data.
        if packets < sum(entry.size > 0 for entry in stream.index_entries) - 2 or short:
            raise DataError(f"{self.path}, frame {packets}: the video is truncated. {_FIX}")

    def _damaged(self, number: int) -> DataError:
        return DataError(f"{self.path}, frame {number}: the video is truncated or corrupt. {_FIX}")

    def _checked(self, container: Any, stream: Any) -> Iterator[av.VideoFrame]:
        """Decodes from the start, and fails where FFmpeg would conceal damage."""
        decoder = _decoder(stream)
        for number, packet in enumerate(self._packets(container, stream)):
            for frame in decoder.decode(packet):
                if frame.is_corrupt:
                    raise self._damaged(number)
                yield frame

    def _pixels(self, frame: av.VideoFrame, reformatter: VideoReformatter) -> np.ndarray:
        # FFmpeg's bilinear filter widens as it shrinks, and converts the colours in the same pass.
        display = self._display
        height, width = display.turned(self._size) if self.scaling.method == "antialias" else display.stored
        if frame.format.components[-1].is_alpha:
            rgba = reformatter.reformat(frame, format="rgba", threads=1).to_ndarray()
            pixels = resize(np.asarray(over_grey(Image.fromarray(rgba))), (height, width))
        else:
            pixels = reformatter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
        return resize(display.upright(pixels), self._size, self.scaling.method)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._kept) if self._kept else self._counted(range(len(self)), to_the_end=True)

    def frames(self, numbers: list[int]) -> Iterator[np.ndarray]:
        keys = np.searchsorted(self.index["keys"], numbers, "right") - 1
        starts = np.append(self.index["keys"], 0)[keys].tolist()
        # Decoding runs on from one key frame's span into the next; only a gap is worth another seek.
        gaps = [at for at in range(1, len(numbers)) if starts[at] > numbers[at - 1] + 4]
        for first, last in itertools.pairwise([0, *gaps, len(numbers)]):
            with contextlib.suppress(DataError):
                for pixels in self._sought(int(keys[first]) if starts[first] else None, numbers[first:last]):
                    yield pixels
                    first += 1
            if first < last:
                yield from self._counted(numbers[first:])
                return

    def _counted(self, numbers: Sequence[int], to_the_end: bool = False) -> Iterator[np.ndarray]:
        """Decodes from the start, and knows the wanted frames by counting."""
        found, count, reformatter = 0, 0, VideoReformatter()
        with self._opened() as (container, stream):
            for count, frame in enumerate(self._checked(container, stream), 1):
                if found < len(numbers) and numbers[found] == count - 1:
                    yield self._pixels(frame, reformatter)
                    found += 1
                if found == len(numbers) and not to_the_end:
                    return
        if count != len(self):
            raise DataError(f"{self.path}: it lists {len(self):,} frames, but {count:,} can be decoded. {_FIX}")

    def _sought(self, key: int | None, numbers: list[int]) -> Iterator[np.ndarray]:
        """Decodes from a key frame, or the start, and knows the wanted frames by their ids. It stops at any doubt.

        Frames on the way that no other depends on are not decoded at all.
        """
        ids, timed = self.index["ids"], bool(self.index["timed"])
        start, waiting = 0 if key is None else int(self.index["keys"][key]), collections.deque(ids[numbers].tolist())
        wanted, last = set(waiting), None
        with self._opened(hasty=True) as (container, stream):
            reformatter, decoder = VideoReformatter(), _decoder(stream)
            if key is not None:
                container.seek(int(self.index["key_stamps"][key]), stream=stream)
            for place, packet in enumerate(container.demux(stream), start):
                # In HEVC, a frame that is marked as no reference may still be one for a higher layer.
                idle = (
                    packet.pts not in wanted and decoder.name == "h264" if timed else place < numbers[0] - _REORDERING
                )
                decoder.skip_frame = "NONREF" if idle else "DEFAULT"
                for frame in decoder.decode(packet):
                    if timed and (last is not None or frame.pts >= ids[start]):
                        begins = frame.pts == ids[start] and (key is None or frame.pict_type == PictureType.I)
                        if frame.is_corrupt or not (begins if last is None else last < frame.pts <= waiting[0]):
                            return
                        last = frame.pts
                    found = frame.pts if timed else None if idle else _mark(frame)
                    while waiting and waiting[0] == found:
                        yield self._pixels(frame, reformatter)
                        waiting.popleft()
                    if not waiting:
                        return


def write_video(path: PathLike, frames: np.ndarray, codec: str = "mpeg4", rate: int = 25, **options: str) -> None:
    """Encodes uint8 RGB [T, H, W, 3]; the suffix of `path` chooses the container."""
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream(codec, Fraction(rate), {"b": "2M", **options})
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
