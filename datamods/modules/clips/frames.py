"""Class folders of videos and of frames: which files make an example, and which only lie beside one."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Sequence

from datamods.errors import DataError
from datamods.formats import kinds
from datamods.formats.files import natural_order
from datamods.formats.images import is_animated
from datamods.pipeline.listing.classes import list_class_folders
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import folders_of
from datamods.pipeline.listing.mirrors import bare_folder, stem_of, without_companions
from datamods.pipeline.listing.names import COMPANION, is_container, listed, only_role, role_of, words
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import Listing

Frames = dict[str, list[str]]  # The pictures of each frame folder, in order.

_NUMBER = re.compile(r"\d+")
_PLAIN = frozenset({"img", "image", "im", "frame", "rgb", "color", "colour"})


def frames_among(pictures: Sequence[str]) -> list[str]:
    """Returns the one numbered series of a folder's pictures that is the video, without flow, masks or a cover."""
    series = collections.defaultdict(list)
    for file in pictures:
        series[_NUMBER.sub("#", stem_of(file))].append(file)
    numbered = [pattern for pattern in series if "#" in pattern]
    plain = [pattern for pattern in numbered if _PLAIN.issuperset(words(pattern))]
    chosen = list(series) if len(series) == 1 else plain or [p for p in numbered if role_of(p) != COMPANION]
    folder = os.path.dirname(pictures[0])
    if len(chosen) != 1:
        firsts = listed((os.path.basename(files[0]) for files in series.values()), 3)
        raise DataError(
            f"{folder}: its pictures are not one numbered series ({firsts}). Keep one video's frames in it."
        )
    frames = series[chosen[0]]
    if chosen[0].count("#") == 2:  # As in clip3-0001.jpg. Two videos both have a first frame, while times never repeat.
        numbers = [int(_NUMBER.findall(stem_of(file))[1]) for file in frames]
        repeats = [file for file, number in zip(frames, numbers) if number == numbers[0] <= 1]
    else:
        repeats = next(([a, b] for a, b in itertools.pairwise(frames) if stem_of(a) == stem_of(b)), [])
    if len(repeats) > 1:
        first, second = map(os.path.basename, repeats[:2])
        raise DataError(f"{folder}: {first} and {second} are frames of two series. Give each a folder of its own.")
    return frames


def _frame_folders(root: str, pictures: Sequence[str], videos: Sequence[str], hints: Hints) -> Frames:
    """Groups pictures by folder, leaving out thumbnails, masks, and the frames of videos that are there too."""
    by_folder = collections.defaultdict(list)
    for file in pictures:
        by_folder[file.rpartition(os.sep)[0]].append(file)
    with_videos = set(map(os.path.dirname, videos))
    stems = {(*bare_folder(folder), stem_of(video)) for folder, video in zip(folders_of(root, videos), videos)}

    def is_video(folder: str) -> bool:
        name, path = os.path.basename(folder), tuple(os.path.relpath(folder, root).split(os.sep))
        described = only_role(name) and role_of(name) == COMPANION and not re.search(r"\d", name)
        return not (
            folder in with_videos
            or (videos and folder == root)
            or (described and name not in hints.classes)
            or bare_folder(path) in stems
            or (videos and all((*bare_folder(path), stem_of(file)) in stems for file in by_folder[folder]))
        )

    return {folder: files for folder, files in by_folder.items() if is_video(folder)}


def videos_in(scan: Scan) -> dict[str, list[str] | None]:
    """Returns the videos among unlabelled files, each with its pictures if it is a folder of frames."""
    videos, pictures = media_in(scan)
    frames = _frame_folders(scan.root, pictures, videos, Hints()) if not scan.single else {}
    return {name: frames.get(name) for name in sorted([*videos, *frames], key=natural_order)}


def _refuse_views(listing: Listing, frames: Frames) -> None:
    """Frame folders inside one video's folder, such as `left` and `right`, would be examples that leak."""
    assert listing.labels and listing.labels.names
    seen: dict[tuple[str, ...], str] = {}
    for folder, label in zip(listing.files, listing.labels.ids.tolist()):
        parent, name = os.path.split(folder)
        if folder in frames and listing.labels.names[label] in parent.split(os.sep)[:-1]:
            if is_container(os.path.basename(parent)) or os.path.basename(parent) == listing.labels.names[label]:
                continue
            other = parent if parent in frames else seen.setdefault((parent, *map(stem_of, frames[folder])), folder)
            if other == parent or _NUMBER.sub("", os.path.basename(other)) != _NUMBER.sub("", name):
                raise DataError(
                    f"{other} and {folder} look like two series of one video. Give data.path a glob of one kind, such "
                    f"as '*/*/{name}', or if both are videos of their own, set data.own_names=true."
                )


def media_in(scan: Scan) -> tuple[list[str], list[str]]:
    """Returns the videos and the pictures. A GIF is a video if it is animated."""
    animated = {file for file in scan.of(kinds.PICTURE) if kinds.suffix_of(file) == ".gif" and is_animated(file)}
    return [*scan.of(kinds.VIDEO), *animated], [file for file in scan.of(kinds.PICTURE) if file not in animated]


def list_video_folders(scan: Scan, videos: list[str], pictures: list[str], hints: Hints) -> tuple[Listing, Frames]:
    frames = _frame_folders(scan.root, pictures, videos, hints)
    if not (examples := sorted([*videos, *frames], key=natural_order)):
        raise scan.refusal()
    examples, notes = without_companions(scan.root, examples, hints, nested=False)
    listing, faults = list_class_folders(scan, examples, hints, nested=False), {}
    frames = {folder: frames[folder] for folder in listing.files if folder in frames}
    for row, folder in ((row, file) for row, file in enumerate(listing.files) if file in frames):
        try:
            frames[folder] = frames_among(frames[folder])
        except DataError as error:
            faults[row] = error
    if not hints.own_names:
        _refuse_views(listing, frames)
    counts = {"videos": len(listing.files) - len(frames), "frame folders": len(frames)}
    layout = "class folders of " + " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    listing = dataclasses.replace(
        listing,
        notes=[layout, *listing.notes, *notes],
        ignored=scan.without(file for example in listing.files for file in frames.get(example, [example])),
        faults=faults,
        complaints=[
            *scan.unread(kinds.UNREAD_VIDEO, *[kinds.UNREAD_PICTURE] * (bool(frames) or not videos)),
            *listing.complaints,
        ],
    )
    return listing, frames
