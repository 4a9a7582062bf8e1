"""Labelled clips: from records, from class folders of videos or of frames, and from lists."""

import collections
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datamods.draws import name_hash
from datamods.errors import DataError
from datamods.formats.clip_records import decode_clip
from datamods.formats.example import Features
from datamods.formats.files import absolute, find_files, is_record_file, list_files, one_split, with_suffix
from datamods.formats.folders import class_folders
from datamods.formats.images import covering, is_image, resize
from datamods.formats.meta_dataset import record_label
from datamods.formats.video import FrameFolder, LazyClip, Scaling, Video
from datamods.formats.kinds import is_video
from datamods.formats.video_lists import UCF_NAME, Row, read_class_index, read_video_list
from datamods.pipeline.opening import MAX_EXAMPLE_BYTES
from datamods.pipeline.records import RecordSource
from datamods.pipeline.source import Catalog, Example, Source
from datamods.pipeline.splits import Split
from datamods.sources.labels import label_columns

is_list = with_suffix(".txt", ".csv", ".tsv", ".lst", ".list")

_ALIKE = 0.3  # The distance between two thumbnails, as a share of one's own contrast.


def _scaling(cover: tuple[int, int], squash: bool) -> Scaling:
    return Scaling(lambda _: cover, "legacy") if squash else Scaling(lambda shape: covering(shape, cover))


def clip_at(video: Any, phase: float, frames: int, stride: int, spread: bool) -> np.ndarray:
    """Returns the clip at `phase`, from 0 for the earliest to 1 for the latest. A short video is looped."""
    length, span = len(video), (frames - 1) * stride + 1
    if spread and length >= frames:
        return video[((np.arange(frames) + min(phase, 0.999)) * length / frames).astype(int)]
    start = min(int(phase * (length - span + 1)), length - span)
    return video[start : start + span : stride] if start >= 0 else video[np.arange(0, span, stride) % length]


class ClipRecordSource(RecordSource):
    ragged = frozenset({"clip"})
    labelled = True
    block = 2

    def __init__(
        self, path: str, files: list[str], shape: tuple[int, int, int], cover: tuple[int, int], squash: bool
    ) -> None:
        super().__init__(path, files, shape=shape, cover=cover, squash=squash)
        self.shape, self.scaling = shape, _scaling(cover, squash)

    def label(self, origin: int, features: Callable[[], Features]) -> int:
        return record_label(features())

    def decode_record(self, features: Features) -> Example:
        clip = self.scaling(decode_clip(features, self.shape))
        average = clip[:, ::2].sum(axis=0, dtype=np.uint32) // len(clip)
        return {"clip": clip, "thumbnail": resize(average.astype(np.uint8), (8, 8))}


def lookalikes(split: Split) -> np.ndarray:
    """Returns a group for each record, shared by those of one class whose time-averaged thumbnails nearly match.

    C3D's writer cuts up to four clips from a video, a few frames apart and each spread over its whole length.
    """
    thumbnails = split.table.column("thumbnail", split.index).reshape(len(split), -1).astype(np.float32)
    labels, groups = split.table.catalog["label"][split.index], split.index.copy()
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        centred = thumbnails[rows] - thumbnails[rows].mean(axis=1, keepdims=True)
        lengths = (centred**2).sum(axis=1)
        for at, row in enumerate(rows):
            distances = ((thumbnails[rows[:at]] - thumbnails[row]) ** 2).sum(axis=1)
            if len(near := groups[rows[:at][distances <= _ALIKE**2 * lengths[at]]]):
                groups[rows[np.isin(groups[rows], [*near, groups[row]])]] = near.min()
    return groups


class VideoSource(Source):
    """Each example is a video file or a folder of frames, given as the list of its files."""

    ragged = frozenset({"clip"})
    block = 1

    def __init__(
        self,
        path: str,
        videos: dict[str, list[str]],
        lists: Sequence[str],
        columns: Catalog,
        cover: tuple[int, int],
        squash: bool,
    ) -> None:
        super().__init__(
            path, [*(file for files in videos.values() for file in files), *lists], cover=cover, squash=squash
        )
        self.videos, self.columns, self.scaling = list(videos.items()), columns, _scaling(cover, squash)
        self._opened: dict[int, LazyClip] = {}

    def where(self, index: int) -> str:
        return self.videos[index][0]

    def list_examples(self) -> Catalog:
        names = [name for name, _ in self.videos]
        groups = self.groups(names)
        for index, name in enumerate(names):
            if match := UCF_NAME.match(os.path.basename(name)):  # One group's clips are cut from the same footage.
                groups[index] = name_hash(f"{os.path.basename(os.path.dirname(name))} {int(match[1])}")
        origins = np.cumsum([0, *(len(files) for _, files in self.videos)])[:-1]
        return {"origin": origins, "group": groups, **self.columns}

    def _open(self, index: int, keep: int = 0) -> LazyClip:
        name, files = self.videos[index]
        return Video(name, self.scaling, keep) if files == [name] else FrameFolder(files, self.scaling)

    def decode(self, index: int) -> Example:
        clip = self._open(index, keep=MAX_EXAMPLE_BYTES)
        if clip.nbytes > MAX_EXAMPLE_BYTES:
            return {"clip": clip}  # The cache declines it, and it is read by seeking.
        return {"clip": clip.frames if isinstance(clip, Video) else clip[:]}

    def fetch(self, index: int) -> Example:
        if index not in self._opened:
            self._opened[index] = self._open(index)
        return {"clip": self._opened[index]}


def _class_index(folder: str) -> str | None:
    return next(filter(os.path.isfile, [os.path.join(folder, "classInd.txt")]), None)


def _by_index(names: Sequence[str], index_file: str, where: Callable[[int], str]) -> Catalog:
    classes = read_class_index(index_file)
    ids = {name.lower(): label for label, name in enumerate(classes)}
    for row, name in enumerate(names):
        if name.lower() not in ids:
            raise DataError(f"{where(row)}: the class '{name}' is not in {index_file}. Add it, or correct the name.")
    return {"label": np.array([ids[name.lower()] for name in names]), "classes": np.array(classes)}


def _from_folders(path: str, root: str, files: list[str], **settings: Any) -> VideoSource:
    videos = collections.defaultdict(list)
    for file in list(filter(is_video, files)) or files:  # Images among videos are thumbnails.
        videos[file if is_video(file) else os.path.dirname(file)].append(file)
    names = list(videos)
    folders = class_folders(root, names, nested=False)
    columns = {"label": np.array(folders.labels), "classes": np.array(folders.names)}
    if index_file := _class_index(root):
        columns = _by_index([folders.names[label] for label in folders.labels], index_file, names.__getitem__)
    if folders.splits:
        columns["split"] = np.array(folders.splits)
    source = VideoSource(path, videos, [index_file] if index_file else [], columns, **settings)
    source.complaints = folders.empty
    return source


def _list_labels(path: str, rows: list[Row], index_file: str | None) -> Catalog:
    def where(row: int) -> str:
        return f"{path}, line {rows[row].line}"

    folders = [os.path.basename(os.path.dirname(row.video)) for row in rows]
    ucf = (
        path.lower().endswith(".txt") and all(folders) and all(UCF_NAME.match(os.path.basename(r.video)) for r in rows)
    )
    given = label_columns([row.label for row in rows], where) if rows[0].label else {}
    if "classes" in given:
        return _by_index([row.label for row in rows], index_file, where) if index_file else given
    if given and not ucf and not (index_file and all(folders)):
        return given
    if not all(folders) or (len(set(folders)) == 1 < len(rows) and not index_file and not ucf):
        raise DataError(
            f"{where(folders.index(min(folders)))}: no label, and no class folder in the path. Add a label."
        )
    named = _by_index(folders, index_file, where) if index_file else label_columns(folders, where)
    if given and not index_file:  # The list's own numbers still give the order of the classes.
        classes = list(dict.fromkeys(folder for _, folder in sorted(zip(given["label"].tolist(), folders))))
        return {"label": np.array([classes.index(folder) for folder in folders]), "classes": np.array(classes)}
    if given:
        offsets = given["label"] - named["label"]
        usual = int((offsets == 1).sum() >= (offsets == 0).sum())
        for row in np.flatnonzero(offsets != usual)[:1]:
            raise DataError(
                f"{where(row)}: the label {rows[row].label} is not that of {folders[row]} in {index_file}. Correct one."
            )
    return named


def _from_list(path: str, video_dir: str | None, **settings: Any) -> VideoSource:
    here = os.path.dirname(path)
    above = os.path.dirname(here)
    nearby = [
        os.path.join(base, name) for base in (here, above) for name in ("", "UCF-101", "UCF101", "ucf101", "videos")
    ]
    roots = [absolute(video_dir)] if video_dir else list(filter(os.path.isdir, nearby))
    rows = read_video_list(path, lambda cell: any(os.path.exists(os.path.join(root, cell)) for root in roots))
    root = next((r for r in roots if any(os.path.exists(os.path.join(r, row.video)) for row in rows)), roots[0])
    names = [os.path.normpath(os.path.join(root, os.path.expanduser(row.video))) for row in rows]

    def frames_of(name: str) -> str | None:
        """Frame folders go by the video's name less its suffix, so UCF101's own lists work for them too."""
        return None if os.path.isfile(name) else next(filter(os.path.isdir, (name, os.path.splitext(name)[0])), None)

    videos = {
        name: (list_files(folder, is_image)[1] if (folder := frames_of(name)) else []) or [name] for name in names
    }
    index_file = _class_index(here)
    source = VideoSource(
        path, videos, [path, *filter(None, [index_file])], _list_labels(path, rows, index_file), **settings
    )
    for index, name in enumerate(names):
        if videos[name] == [name] and not os.path.isfile(name):
            source.faults[index] = DataError(
                f"{path}, line {rows[index].line}: {name} is missing. "
                "Set data.video_dir to the folder that holds the videos."
            )
    return source


def clip_source(path: str, video_dir: str | None, record_shape: tuple[int, int, int], **settings: Any) -> Source:
    """Tells from `path` what kind of data it is. `settings` are `cover`, the least size of a frame, and `squash`."""
    if os.path.isfile(path) and is_list(path):
        return _from_list(path, video_dir, **settings)
    what = "videos, frames or record files"
    root, files = find_files(path, lambda name: is_video(name) or is_image(name) or is_record_file(name), what)
    if media := [file for file in files if is_video(file) or is_image(file)]:
        return _from_folders(path, root, media, **settings)
    return ClipRecordSource(path, one_split(root, files), record_shape, **settings)
