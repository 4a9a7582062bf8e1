"""Video files and folders of frames, as arrays [T, H, W, 3] of uint8 RGB that decode only what is indexed.

Frames are numbered in the order that a plain sequential decode gives them. Headers' frame counts and timestamps
are never trusted for that: real files get both wrong.
"""

import contextlib
import dataclasses
import itertools
import math
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from fastcrc import crc32
from PIL import Image

from datamods.errors import DataError
from datamods.formats.files import PathLike
from datamods.formats.images import Method, over_grey, read_image, resize

MAX_FRAMES = 1_000_000
MAX_FRAME_PIXELS = 8192 * 8192

# Playlists and the like would let a file with a video's name open other files.
_OPTIONS = {
    "format_whitelist": "avi,mov,matroska,mpeg,mpegvideo,mpegts,flv,ogg,asf,gif",
    "protocol_whitelist": "file",
}
_NO_PROBING = {"probesize": "32", "analyzeduration": "1", "fpsprobesize": "0"}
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


class LazyClip(ABC):
    """Stands in for an array: `clip[numbers]` decodes those frames."""

    dtype, ndim = np.dtype(np.uint8), 4
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, numbers: np.ndarray | slice) -> np.ndarray:
        wanted = np.arange(len(self))[numbers].tolist()
        frames = self._frames(sorted(set(wanted)))
        return np.stack([frames[number] for number in wanted])

    @abstractmethod
    def _frames(self, numbers: list[int]) -> dict[int, np.ndarray]: ...


class FrameFolder(LazyClip):
    def __init__(self, files: Sequence[str], scaling: Scaling) -> None:
        self.files, self.scaling, self.stored = files, scaling, read_image(files[0]).shape
        self.shape = (len(files), *scaling.target(self.stored), 3)

    def _frames(self, numbers: list[int]) -> dict[int, np.ndarray]:
        frames = {}
        for number in numbers:
            if (frame := read_image(self.files[number])).shape != self.stored:
                raise DataError(f"{self.files[number]}: its size differs from that of {self.files[0]}. {_FIX}")
            frames[number] = self.scaling(frame)
        return frames


class Excerpt(LazyClip):
    """Frames `start` up to `stop` of another clip."""

    def __init__(self, clip: LazyClip, start: int, stop: int) -> None:
        self.clip, self.start, self.shape = clip, start, (stop - start, *clip.shape[1:])

    def _frames(self, numbers: list[int]) -> dict[int, np.ndarray]:
        return dict(zip(numbers, self.clip[np.add(numbers, self.start)]))


@dataclasses.dataclass(frozen=True)
class _Display:
    """How a player shows stored frames: stretched to square pixels, then transposed, mirrored and tilted."""

    stored: tuple[int, int]  # Height and width.
    aspect: float  # A stored pixel's width to its height.
    transposed: bool
    steps: tuple[int, int]  # Along rows and columns after transposing; -1 mirrors.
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
    library = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(stream.codec_context.name)
    transparent = library and any(key.lower() == "alpha_mode" for key in stream.metadata)
    decoder = av.CodecContext.create(library or "", "r") if transparent else stream.codec_context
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
    """Opening one decodes it once, to count its frames and learn where seeking works.

    That pass keeps the frames in `frames` if they come to at most `keep` bytes. `times` holds the second at which
    each frame starts, counted from the first.
    """

    def __init__(self, path: str, scaling: Scaling, keep: int = 0) -> None:
        self.path, self.scaling = path, scaling
        self._keys: dict[int, int] = {}  # Each key frame's timestamp, by its number.
        marks: list[int] = []
        times: list[float] = []
        kept: list[np.ndarray] | None = []
        with self._opened() as (container, stream):
            reformatter = VideoReformatter()
            for frame in self._checked(container, stream):
                if not marks:
                    _refuse_hdr(path, frame)
                    self._display, gap = _Display.of(frame, stream), 1 / float(stream.guessed_rate or 25)
                    if not 1 / 16 <= self._display.aspect <= 16:
                        raise DataError(f"{path}: its pixel aspect is over the limit of 16 to 1. {_FIX}")
                    self._size = scaling.target(self._display.size)
                if frame.key_frame and frame.pts is not None:
                    self._keys[len(marks)] = frame.pts
                marks.append(_mark(frame))
                after = times[-1] + gap if times else 0.0
                times.append(after if frame.pts is None else float(frame.pts * stream.time_base))
                if len(marks) > MAX_FRAMES:
                    raise DataError(f"{path}: over the limit of {MAX_FRAMES:,} frames. Cut it into shorter videos.")
                if kept is not None and len(marks) * math.prod(self._size) * 3 <= keep:
                    kept.append(self._pixels(frame, reformatter))
                else:
                    kept = None
        if not marks:
            raise DataError(f"{path}: no frame can be decoded. {_FIX}")
        self._marks, self.shape = np.array(marks, np.uint64), (len(marks), *self._size, 3)
        self.frames, self.times = np.stack(kept) if kept else None, np.sort(times) - min(times)

    @contextlib.contextmanager
    def _opened(self, hasty: bool = False) -> Iterator[tuple[Any, Any]]:
        options = _OPTIONS | (_NO_PROBING if hasty else {})
        try:
            with av.open(f"file:{self.path}", container_options=options, metadata_errors="ignore") as container:
                if not container.streams.video or container.streams.video[0].codec_context is None:
                    raise DataError(f"{self.path}: it holds no video that can be decoded. {_FIX}")
                stream = container.streams.video[0]
                if stream.width * stream.height > MAX_FRAME_PIXELS or stream.frames > MAX_FRAMES:
                    raise DataError(f"{self.path}: over the limit of 8192x8192 pixels or {MAX_FRAMES:,} frames. {_FIX}")
                yield container, stream
        except av.FFmpegError as error:
            raise DataError(f"{self.path}: the video cannot be decoded ({error.strerror}). {_FIX}") from None

    def _checked(self, container: Any, stream: Any) -> Iterator[av.VideoFrame]:
        """Decodes from the start, and fails where FFmpeg would conceal damage or just stop early."""
        packets, end, decoder = 0, 0.0, _decoder(stream)
        for packet in container.demux(stream):
            packets += packet.size > 0
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((time + (packet.duration or 0)) * stream.time_base))
            frames = decoder.decode(packet)
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise DataError(f"{self.path}, frame {packets - 1}: the video is truncated or corrupt. {_FIX}")
            yield from frames
        if "matroska" in container.format.name and len(container.streams) == 1:
            stated = (container.duration or 0) / av.time_base
        else:
            hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "0:0:0").split(":"))
            stated = 3600 * hours + 60 * minutes + seconds
        # An index lists frames that are really stored, unlike a header's count, so a shortfall means lost data.
        if packets < sum(entry.size > 0 for entry in stream.index_entries) - 2 or end < 0.9 * stated - 0.25:
            raise DataError(f"{self.path}, frame {packets}: the video is truncated. {_FIX}")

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

    def _frames(self, numbers: list[int]) -> dict[int, np.ndarray]:
        found: dict[int, np.ndarray] = {}
        keys = np.array([0, *self._keys])
        starts = keys[np.searchsorted(keys, numbers, "right") - 1].tolist()
        # Decoding runs on from one key frame's span into the next; only a gap is worth another seek.
        gaps = [at for at in range(1, len(numbers)) if starts[at] > numbers[at - 1] + 16]
        for first, last in itertools.pairwise([0, *gaps, len(numbers)]):
            run = numbers[first:last]
            with contextlib.suppress(DataError):
                found |= self._run(starts[first], run, hasty=True)
            if run[-1] not in found:
                found |= self._run(0, run, hasty=False)
        return found

    def _run(self, start: int, numbers: list[int], hasty: bool) -> dict[int, np.ndarray]:
        """Decodes from key frame `start`, and knows the wanted frames by the marks that the first pass took.

        In haste, frames on the way that no other depends on are not decoded at all.
        """
        wanted, found = set(self._marks[numbers].tolist()), {}
        with self._opened(hasty) as (container, stream):
            reformatter, decoder = VideoReformatter(), _decoder(stream)
            if start:
                container.seek(self._keys[start], stream=stream)
            for place, packet in enumerate(container.demux(stream), start):
                early = hasty and place < numbers[0] - _REORDERING
                decoder.skip_frame = "NONREF" if early else "DEFAULT"
                for frame in decoder.decode(packet):
                    if not early and (mark := _mark(frame)) in wanted:
                        found[mark] = self._pixels(frame, reformatter)
                if len(found) == len(wanted):
                    return {number: found[int(self._marks[number])] for number in numbers}
        raise DataError(f"{self.path} has changed since it was first read. Start again.")


def write_video(path: PathLike, frames: np.ndarray, codec: str = "mpeg4", rate: int = 25, **options: str) -> None:
    """Encodes uint8 RGB [T, H, W, 3]; the suffix of `path` chooses the container."""
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream(codec, Fraction(rate), {"b": "2M", **options})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
