"""Every file that a path stands for, sorted into kinds."""

import collections
import os
from collections.abc import Iterable

from datamods.errors import DataError
from datamods.formats import kinds
from datamods.formats.files import absolute, list_files
from datamods.formats.images import IMAGE_FORMATS
from datamods.pipeline.listing.names import listed

_CONVERT = {
    kinds.UNREAD_PICTURE: f"Convert them to {IMAGE_FORMATS}",
    kinds.UNREAD_VIDEO: "Convert them to MP4, as with `ffmpeg -i NAME.mxf NAME.mp4`",
}


def by_suffix(files: Iterable[str]) -> str:
    """Counts files for a person, as in `3 .txt, 1 without a suffix`."""
    counts = collections.Counter(kinds.suffix_of(file) or "without a suffix" for file in files)
    shown = [f"{count:,} {suffix}" for suffix, count in counts.most_common(12)]
    return ", ".join(shown) + (f", and {len(counts) - 12} more suffixes" if len(counts) > 12 else "")


class Scan:
    """One walk of a file, folder or glob.

    Attributes:
        root: The folder that names start from.
        single: Whether the path names one file, which is then the only one in `files`.
        wanted: What the datamodule reads, for messages.
    """

    def __init__(self, path: str, wanted: str) -> None:
        self.path, self.wanted = absolute(path), wanted
        self.root, self.files = list_files(path)
        self.single = self.files == [self.path]
        self._kinds: dict[str | None, list[str]] = collections.defaultdict(list)
        for file in self.files:
            self._kinds[kinds.kind_of(file)].append(file)

    def of(self, kind: str | None) -> list[str]:
        """Returns the files of one kind, in natural order."""
        return self._kinds[kind]

    def without(self, used: Iterable[str]) -> list[str]:
        taken = set(used)
        return [file for file in self.files if file not in taken]

    def unread(self, *of_kinds: str) -> list[DataError]:
        """Complains of pictures or videos that we cannot decode, unless each has a converted copy beside it."""
        complaints = []
        for kind in (kind for kind in of_kinds if self.of(kind)):
            converted = {os.path.splitext(file)[0] for file in self.of(kinds.PICTURE) + self.of(kinds.VIDEO)}
            if files := [file for file in self.of(kind) if os.path.splitext(file)[0] not in converted]:
                complaints.append(
                    DataError(
                        f"{files[0]} is {kind} (in all: {by_suffix(files)}). {_CONVERT[kind]}, under the same names."
                    )
                )
        return complaints

    def refusal(self) -> DataError:
        """Says what is there, when nothing is what the datamodule reads."""
        if unread := self.unread(kinds.UNREAD_PICTURE, kinds.UNREAD_VIDEO):
            return DataError(f"{unread[0]} This datamodule reads {self.wanted}.")
        if self.single:
            return kinds.not_read(self.path, self.wanted)
        known = {kind for kind, files in self._kinds.items() if kind and files}
        found = f"It holds {by_suffix(self.files)}" if self.files else "It is empty"
        examples = listed((f"{os.path.relpath(self.of(kind)[0], self.root)} is {kind}" for kind in known), 3)
        return DataError(
            f"{self.path}: found no data for this datamodule, which reads {self.wanted}. "
            f"{found}{f' ({examples})' if examples else ''}. Check the path, or convert the files."
        )
