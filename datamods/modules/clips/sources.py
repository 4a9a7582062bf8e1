"""Labelled clips: from records, from class folders of videos or of frames, and from lists."""

import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import numpy as np

from datamods.draws import name_hash
from datamods.errors import DataError, located
from datamods.formats import kinds
from datamods.formats.example import Features
from datamods.formats.images import covering
from datamods.formats.lazy import Excerpt, LazyClip
from datamods.formats.video import FrameFolder, Scaling, Video
from datamods.modules.clips.frames import Frames, frames_among, list_video_folders, media_in, videos_in
from datamods.modules.clips.lists import (
    HMDB_LIST,
    UCF_NAME,
    Segment,
    VideoList,
    by_index,
    class_file,
    cut_name,
    list_labels,
)
from datamods.modules.clips.records import decode_clip
from datamods.pipeline.fingerprint import digest
from datamods.pipeline.indexable import ItemSource, as_picture
from datamods.pipeline.inputs import Inputs, InputSource
from datamods.pipeline.listing.finder import Finder
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.lists import Lists, list_files_in
from datamods.pipeline.listing.records import list_records
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import Listing
from datamods.pipeline.records import RecordSource
from datamods.pipeline.source import Catalog, Example, ListedSource, Source
from datamods.pipeline.threads import workers

_WANTED = "class folders of videos or frames, lists of videos (text, CSV or JSON), and C3D's records"
_MOST_KEPT = 2**26  # Bytes of frames that one thread holds, to save decoding a video twice.
_MOST_INDEXED = 2**28  # Bytes of videos' indexes in memory.


def _weight(clip: LazyClip) -> int:
    return 3000 + 16 * len(clip)


def _is_clip_file(name: str) -> bool:
    return kinds.is_video(name) or name.lower().endswith(".gif")


def _scaling(cover: tuple[int, int], squash: bool) -> Scaling:
    return Scaling(lambda _: cover, "legacy") if squash else Scaling(lambda shape: covering(shape, cover))


class ClipRecordSource(RecordSource):
    ragged = lossy = frozenset({"clip"})
    labelled = True
    block = 2

    def __init__(
        self, path: str, listing: Listing, shape: tuple[int, int, int], cover: tuple[int, int], squash: bool
    ) -> None:
        super().__init__(path, listing, shape=shape, cover=cover, squash=squash)
        self.shape, self.scaling = shape, _scaling(cover, squash)

    def label(self, origin: int, features: Callable[[], Features]) -> int:
        return features().label("label")

    def decode_record(self, features: Features) -> Example:
        return {"clip": self.scaling(decode_clip(features, self.shape))}


class ClipItemSource(ItemSource):
    """Each item is a whole video."""

    ragged = lossy = frozenset({"clip"})
    names, block = ("clip", "label"), 1

    def example(self, item: dict[str, Any]) -> Example:
        return {"clip": _scaling(self.settings["cover"], self.settings["squash"])(as_picture("clip", item["clip"], 4))}


def _example(clip: LazyClip, first: int = 0, last: int | None = None) -> Example:
    """`times` gives the second at which each frame starts. A folder of frames has none."""
    times = clip.times[first:last] if isinstance(clip, Video) else np.zeros(0)
    return {"clip": clip if last is None else Excerpt(clip, first, last), "times": times}


class ClipInputSource(InputSource):
    """Whole videos. The frames of an array have no times, and are taken to be at `fps`."""

    rank = 4
    wanted, unread = "videos, and folders of frames", kinds.UNREAD_VIDEO

    def __init__(
        self, inputs: Inputs, fps: float | None, frames_read: int, cover: tuple[int, int], squash: bool
    ) -> None:
        self._pictures: dict[str, list[str] | None] = {}
        super().__init__(inputs, dict, ragged=["clip", "times"], lossy=["clip"])
        self._fps, self._frames_read, self._scaling = fps, frames_read, _scaling(cover, squash)
        self._slot = functools.lru_cache(workers() + 1)(lambda _: (threading.Lock(), list[Example]()))

    def find(self, scan: Scan) -> list[str]:
        self._pictures |= (found := videos_in(scan))
        return list(found)

    def _open(self, index: int) -> Example:
        if not isinstance(item := self.items[index], str):
            with located(self.where(index)):
                clip = self._scaling(as_picture("clip", item, 4))
            return {"clip": clip, "times": np.arange(len(clip)) / (self._fps or 1)}
        if not (pictures := self._pictures[item]):
            example = _example(video := Video(item, self._scaling, _MOST_KEPT))
            return example | (
                {"clip": video[:]} if self._frames_read > len(video) and video.nbytes <= _MOST_KEPT else {}
            )
        if self._fps:
            raise DataError(f"{item} has frames with no times, and this run samples by data.fps. Give a video.")
        return _example(FrameFolder(frames_among(pictures), self._scaling))

    def decode(self, index: int) -> Example:
        """A short video is decoded once for all its views, which come in turn but to several threads."""
        lock, made = self._slot(index)
        with lock:
            made[:] = made or [self._open(index)]
        return made[0]


def _cut(video: LazyClip, segment: Segment) -> Example:
    """A video that is too short to reach the segment, and just as long as it, has been cut to it already."""
    if not segment.in_seconds:
        starts, end, slack = np.arange(len(video)), float(len(video)), 2.0
    elif isinstance(video, Video):
        starts, end, slack = video.times, video.times[-1] * len(video) / max(len(video) - 1, 1), 1.0
    else:
        raise DataError("a folder of frames has no times. Give its segment as start_frame and stop_frame.")
    first, last = np.searchsorted(starts, np.array(segment[:2]) - 1e-4).tolist()
    if segment.stop > end + slack and abs(segment.stop - segment.start - end) <= slack:
        return _example(video)
    if segment.stop > end + slack or first == last:
        raise DataError(f"the segment does not lie in the video, which ends at {end:g}. Correct it.")
    return _example(video, first, last)


class VideoSource(ListedSource):
    """Each example is a video file or a folder of frames, or a segment of one. `lists` also bear on the examples."""

    ragged, lossy = frozenset({"clip", "times"}), frozenset({"clip"})
    block, independent = 1, True

    def __init__(
        self,
        path: str,
        listing: Listing,
        frames: Frames,
        lists: Sequence[str],
        segments: Sequence[Segment | None] = (),
        **settings: Any,
    ) -> None:
        files, origins = list[str](), {}
        for video in dict.fromkeys(listing.files):
            origins[video] = len(files)
            files += frames.get(video, [video])
        super().__init__(path, listing, [*files, *lists], [origins[video] for video in listing.files], **settings)
        self.frames, self.segments = frames, segments
        self.scaling = _scaling(settings["cover"], settings["squash"])
        self._opened = cachetools.cached(cachetools.LRUCache(_MOST_INDEXED, _weight), lock=threading.Lock())(self._open)

    def _segment(self, index: int) -> Segment | None:
        return self.segments[index] if self.segments else None

    def where(self, index: int) -> str:
        return f"{self.file_of(index)}, {segment}" if (segment := self._segment(index)) else self.file_of(index)

    def part_of(self, index: int) -> bytes:
        return repr(tuple(self._segment(index) or ())).encode()

    def contents(self, index: int) -> Sequence[str]:
        return self.frames.get(self.file_of(index), [self.file_of(index)])

    def list_examples(self) -> Catalog:
        catalog = super().list_examples()
        for index, name in enumerate(self.listing.files):
            if match := UCF_NAME.match(os.path.basename(name)):  # One group's clips are cut from the same footage.
                catalog["group"][index] = name_hash(f"{os.path.basename(os.path.dirname(name))} {int(match[1])}")
        return catalog

    def _open(self, name: str, origin: int) -> LazyClip:
        if name in self.frames:
            return FrameFolder(self.frames[name], self.scaling)
        note, version = f"video-{digest(name)}", str(self.file_keys[origin])
        video = Video(name, self.scaling, index=(index := self.notes.get(note, version)))
        if not index:
            self.notes.put(note, video.index, version)
        return video

    def decode(self, index: int) -> Example:
        """A whole video that goes into the cache has no further use for its index."""
        if self._segment(index) or self.file_of(index) in self.frames:
            return self.fetch(index)
        return _example(Video(self.file_of(index), self.scaling, _MOST_KEPT))

    def fetch(self, index: int) -> Example:
        clip = self._opened(self.file_of(index), int(self._origins[index]))
        if not (segment := self._segment(index)):
            return _example(clip)
        with located(self.where(index)):
            return _cut(clip, segment)


def _from_folders(scan: Scan, videos: list[str], pictures: list[str], hints: Hints, **settings: Any) -> VideoSource:
    listing, frames = list_video_folders(scan, videos, pictures, hints)
    if (index_file := class_file(scan.root)) and listing.labels:
        listing = dataclasses.replace(
            listing,
            labels=by_index(listing.labels, index_file, listing.files.__getitem__),
            notes=[*listing.notes, f"class ids from {index_file}"],
            ignored=[file for file in listing.ignored if file != index_file],
        )
    return VideoSource(scan.path, listing, frames, [index_file] if index_file else [], **settings)


def _from_lists(lists: Lists, finder: Finder, **settings: Any) -> VideoSource:
    paths, frames, faults = [one.path for one in lists.lists], {}, {}
    index_file = class_file(os.path.dirname(paths[0]), kinds.kind_of(paths[0]) == kinds.JSON)
    labels = list_labels(lists, index_file)
    if index_file and labels.names:
        lists.notes.append(f"class ids from {index_file}")
    segments: list[Any] = []
    for at, row in enumerate(lists.rows):
        is_cut = isinstance(row.part, Segment) and cut_name("", row.part) in os.path.basename(row.file)
        segments.append(None if is_cut else row.part)
        if row.file not in frames and finder.is_folder(row.file):
            try:
                frames[row.file] = frames_among(finder.pictures_in(row.file))
            except DataError as error:
                faults[at] = error
    others = [*paths, *filter(None, [index_file])]
    listing = lists.listing(labels, [*others, *(file for files in frames.values() for file in files)])
    listing = dataclasses.replace(listing, faults=listing.faults | faults)
    return VideoSource(lists.scan.path, listing, frames, others, segments if any(segments) else (), **settings)


def _hmdb_lists(scan: Scan) -> list[str]:
    """Returns HMDB51's split files, which come one to a class and in three numbered sets."""
    found = {file: match[2] for file in scan.of(kinds.TABLE) if (match := HMDB_LIST.fullmatch(os.path.basename(file)))}
    if len(set(found.values())) > 1:
        first = min(found, key=found.__getitem__)
        glob = os.path.join(os.path.dirname(first), f"*_test_split{found[first]}.txt")
        raise DataError(f"{scan.path} holds several of HMDB51's splits. Choose one, as with 'data.path={glob}'.")
    return list(found)


def clip_source(path: str, hints: Hints, record_shape: tuple[int, int, int], **settings: Any) -> Source:
    """Tells from `path` what kind of data it is. `settings` are `cover`, the least size of a frame, and `squash`."""
    scan, finder = Scan(path, _WANTED), Finder(_is_clip_file, "video_dir", frames=True)
    videos, pictures = media_in(scan)
    if paths := _hmdb_lists(scan) or list_files_in(scan, [*videos, *pictures]):
        paths = [file for file in paths if file != class_file(os.path.dirname(file), True)] or paths
        lists = Lists(scan, [VideoList(file, hints, finder) for file in paths], hints, nested=False)
        return _from_lists(lists, finder, **settings, **hints.cache_key())
    if videos or (pictures and not scan.of(kinds.RECORDS)):
        return _from_folders(scan, videos, pictures, hints, **settings, **hints.cache_key())
    return ClipRecordSource(path, list_records(scan, hints), record_shape, **settings)
