"""One source's folder in the cache. Opening it adds whatever is missing and has room."""

import contextlib
import functools
import json
import logging
from collections.abc import Iterator

import numpy as np

from datamods.draws import mix, name_hash
from datamods.errors import SKIP_ADVICE, DataError
from datamods.formats.files import absolute
from datamods.pipeline import fingerprint
from datamods.pipeline.cache import leases
from datamods.pipeline.cache.code import code_digest
from datamods.pipeline.cache.fill import Block, Fill
from datamods.pipeline.cache.folder import FORMAT, Cache, Room, about, describe, readable_size
from datamods.pipeline.cache.notes import Notes
from datamods.pipeline.cache.segments import Contents, Segment, places_of
from datamods.pipeline.cache.table import CachedTable
from datamods.pipeline.hashes import UNKNOWN
from datamods.pipeline.source import Source, attempt
from datamods.pipeline.splits import spread
from datamods.pipeline.table import DirectTable, Table, field_types

log = logging.getLogger(__name__)

_WORTH_KEEPING = 0.25  # The share of a segment that must be current. Below it, the rest is decoded again.
_WORTH_ADDING = 0.02  # The share of its room by which a part must be able to grow, since free space always varies.


def refuse(bad: dict[int, str] | dict[int, DataError], others: bool) -> None:
    """Skipping is only advised if there are `others` to go on with."""
    if bad:
        count = f"{len(bad)} examples cannot be used. The first: " if len(bad) > 1 else ""
        raise DataError(f"{count}{bad[min(bad)]}{f' {SKIP_ADVICE}' if others else ''}")


class Entry:
    """Its name covers the path and the settings. Within it, each example is known by a key of its files and its code.

    Attributes:
        keys, rows: For each example of the source, its key, and its row in `contents` or -1.
        wanted: The positions of the examples that are asked for.
    """

    def __init__(
        self, cache: Cache, source: Source, limit: int | None = None, skip_bad: bool = False, quality: int | None = None
    ) -> None:
        self.cache, self.source, self.limit, self.skip_bad, self.quality = cache, source, limit, skip_bad, quality
        kind = type(source)
        self.stamp = fingerprint.stamp(source.files, source.stamps)  # Taken first, so that any later change shows.
        self.code = code_digest(kind, vars(source))
        path = absolute(source.path) if source.on_disk else source.path
        lossy = [quality, sorted(source.lossy)] if quality else None
        key = [FORMAT, kind.__module__, kind.__qualname__, path, source.settings, lossy]
        self.folder = cache.root / f"{kind.__name__.lower().removesuffix('source')}-{fingerprint.digest(key)}"
        self.enabled = cache.enabled and source.cacheable
        self.notes = source.notes = Notes(self.folder if self.enabled else None, self.stamp + self.code)
        self._lease: leases.Lease | None = None
        self._failure, self._skipped, self._unsaved = "", dict[int, str](), False
        self._shortfall: dict[str, float] = {}

    def open(self) -> Table:
        if self.enabled:
            try:
                self._lease = leases.Lease(self.folder)
                if about(self.folder).get("stamp") != self.stamp:
                    describe(
                        self.folder, self.source.path, self.source.files if self.source.on_disk else [], self.stamp
                    )
            except OSError as error:
                self._failure = error.strerror or str(error)
        self._list()
        self._look()
        if self._litter or self._untidy or self._has_work():
            with leases.turn(self.folder) if self._lease else contextlib.nullcontext():
                self._look(tidy=bool(self._lease))
                if self._has_work():
                    self._fill()
        table = self._table()
        table.lease = self._lease
        return table

    # What the source holds.

    def _list(self) -> None:
        source = self.source
        if note := self.notes.get("listing"):
            self.keys, hashes = note.pop("keys"), (note.pop("file_hashes"), note.pop("example_hashes"))
            faults = {int(at): DataError(error) for at, error in json.loads(note.pop("faults").item()).items()}
            source.catalog, source.faults = source.revised(note), faults | source.faults
            source.hashes.files[:], source.hashes.examples[:] = hashes
        else:
            self.keys, self._unsaved = self._keys(), True
        if not self.skip_bad:
            refuse(source.faults, len(source.faults) < len(self.keys))
        chosen = source.catalog, None if source.limit_from_start else self.limit
        self.wanted = spread(*chosen)[: self.limit]

    def _keys(self) -> np.ndarray:
        count, source = len(self.source.catalog["origin"]), self.source
        if source.independent and self.enabled:
            return mix(source.example_keys().view(np.uint64), name_hash(self.code)).view(np.int64)
        return mix(np.array([name_hash(self.notes.version)], np.uint64), np.arange(count)).view(np.int64)

    def _save_listing(self) -> None:
        source, faults = self.source, {at: str(error) for at, error in self.source.faults.items()}
        hashes = {"file_hashes": source.hashes.files, "example_hashes": source.hashes.examples}
        self.notes.put("listing", {**source.catalog, **hashes, "keys": self.keys, "faults": json.dumps(faults)})

    # What the folder holds of it.

    def _look(self, tidy: bool = False, least: float = _WORTH_KEEPING) -> None:
        """Reads the segments. With `tidy`, and no other user, removes those of which under `least` is of use."""
        folders = sorted(self.folder.glob("rows-*")) if self.enabled else []
        scraps = [path for place in (self.folder, self.folder / "notes", *folders) for path in place.glob(".partial-*")]
        alone = bool(self._lease) and not leases.in_use(self.folder)  # Then the writers of these have all ended.
        segments = []
        for folder in folders:
            with contextlib.suppress(OSError):
                segments.append(Segment(folder))
        self._match(segments)
        useless = self.contents.superseded(self.keys, self.rows, least) if alone else []
        kept = [segment for segment in self.contents.segments if segment not in useless]
        self._litter = [*scraps, *set(folders) - {segment.folder for segment in kept}] if alone else []
        self._untidy = [segment for segment in kept if segment.untidy and alone]
        with contextlib.suppress(OSError):
            for segment in self._untidy if tidy else ():
                segment.trim()
            if tidy and self._litter and leases.discard(self.folder, self._litter):
                self._match(kept)

    def _match(self, segments: list[Segment]) -> None:
        """Sets `contents` and `rows`, from the segments whose examples are like the source's first."""
        self.contents = Contents(segments)
        self.rows = self.contents.rows(self.keys)
        if not segments or not len(sound := np.setdiff1d(self.wanted, list(self._bad()), assume_unique=True)):
            return
        key = self.keys[sound[0]]
        fields = next((one.fields for one in segments if key in one.rows[:, 0] or key in one.checked), None)
        if fields is None and ((self.rows >= 0) | self.contents.are_checked(self.keys)).any():
            outcomes = (attempt(self.source.fetch, index) for index in sound.tolist())
            fields = next((field_types(self.source, one) for one in outcomes if not isinstance(one, DataError)), None)
        if len(alike := [segment for segment in segments if segment.fields in (fields, {})]) < len(segments):
            self.contents = Contents(alike)
            self.rows = self.contents.rows(self.keys)

    def _bad(self) -> dict[int, str]:
        noted = self.wanted[self.contents.are_bad(self.keys[self.wanted])].tolist()
        faults = np.intersect1d(list(self.source.faults), self.wanted).tolist() if self.source.faults else []
        known = {at: self.contents.bad[self.keys[at]] for at in noted} | self._skipped
        return dict(sorted((known | {at: str(self.source.faults[at]) for at in faults}).items()))

    def _missing(self) -> np.ndarray:
        return np.setdiff1d(self.wanted[self.rows[self.wanted] < 0], list(self._bad()), assume_unique=True)

    # Adding to it.

    @property
    def _shortfall_note(self) -> str:
        return f"shortfall-{self.limit or 'all'}"

    def _worth_storing(self) -> bool:
        """A fill that ran out of room is only taken up again when there is more."""
        if not self._lease or self._failure:
            return False
        if not (note := self.notes.get(self._shortfall_note)):
            return True
        room = Room(self.cache, self.folder)
        left, rest = room.most - room.used, note["needed"] - self.contents.size
        return bool(left >= max(note["missed"], min(rest, _WORTH_ADDING * room.most)))

    def _has_work(self) -> bool:
        if not self.skip_bad:
            refuse(bad := self._bad(), len(bad) < len(self.wanted))
        if not len(missing := self._missing()):
            return False
        return self._worth_storing() or (self.skip_bad and not self.contents.are_checked(self.keys[missing]).all())

    def _blocks(self, fill: Fill) -> Iterator[Block]:
        missing, size, total = self._missing(), self.source.block, len(self.wanted)
        checked = self.contents.are_checked(self.keys[missing])
        for start in range(0, len(missing), size):
            if not (fill.full and checked[start : start + size].all()):
                index = missing[start : start + size].tolist()
                decode = functools.partial(self.source.decode_block, index)
                share = (total - len(missing) + start + len(index)) / total
                yield Block(index, self.keys[index].tolist(), decode, share)

    def _logs(self, index: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Hashing straight after decoding finds the files still in memory."""
        source = self.source
        source.hashes.learn(index)
        places = [] if source.files_of_rows else [place for at in index for place in source.hashes.files_of(at)]
        return source.hashes.examples[index], np.column_stack([source.file_keys[places], source.hashes.files[places]])

    def _fill(self) -> None:
        into = (self.folder, Room(self.cache, self.folder)) if self._lease and not self._failure else None
        fill = Fill(self.source, self.contents, into, self._logs, skip_bad=self.skip_bad, quality=self.quality)
        fill.full = stored_enough = not self._worth_storing()
        fill.run(self._blocks(fill))
        self._failure, self._skipped, self._unsaved = self._failure or fill.failure, fill.bad, True
        self._shortfall = {"needed": fill.needed, "missed": fill.missed, "shrinkage": fill.shrinkage}
        if np.isfinite(fill.missed) and not stored_enough and not self._failure:
            self.notes.put(self._shortfall_note, self._shortfall)
        self._look(tidy=bool(self._lease), least=0)

    # Reading it.

    def _recall_hashes(self) -> None:
        """Takes the hashes of examples that an earlier fill stored, so that their files need not be read again."""
        hashes = self.source.hashes
        if (unknown := (self.rows >= 0) & (hashes.examples == UNKNOWN)).any():
            hashes.examples[unknown], self._unsaved = self.contents.hashes[self.rows[unknown]], True
            files = np.concatenate([segment.numbers("files.bin") for segment in self.contents.segments]).reshape(-1, 2)
            keys, values = files[np.argsort(files[:, 0])].T
            places = places_of(self.source.file_keys, keys)
            hashes.files[places >= 0] = values[places[places >= 0]]

    def _table(self) -> Table:
        bad = self._bad()
        index = np.setdiff1d(self.wanted, list(bad), assume_unique=True)
        if not len(index):
            advice = f"{self.source.path}: no usable examples. Check the path and the files."
            raise DataError("\n".join([advice, *bad.values()]))
        table: Table = DirectTable(self.source, index, bad, self.quality)
        try:
            if (self.rows[index] >= 0).any():
                self._recall_hashes()
                table = CachedTable(self.source, index, bad, self.quality, self.contents, self.rows)
        except OSError as error:
            self._failure, self.rows = error.strerror or str(error), np.full_like(self.rows, -1)
        if self._unsaved and self.enabled:
            if table.cached:
                self.source.hashes.learn_other_files()
            self._save_listing()
        if self.enabled and not table.cached:
            self._report(int((self.rows[index] >= 0).sum()), len(index))
        return table

    def _report(self, held: int, count: int) -> None:
        log.warning(
            "%s of the %s examples of %s are cached. The rest are read straight from their files: the same batches, "
            "more slowly. %s",
            *(f"{held:,}", f"{count:,}", self.source.path, self.shortfall()),
        )

    def shortfall(self) -> str:
        """Says what the whole cache would need, why it has less, and what the user can do."""
        note = self._shortfall if self._failure else self.notes.get(self._shortfall_note)
        needs = f"needs about {readable_size(note['needed'])}" if note and note["needed"] else "belongs"
        if self._failure:
            cause = f"that cannot be written ({self._failure})"
        else:
            cause = f"there is room for {readable_size(Room(self.cache, self.folder).most)}"
        smaller = ""
        if note and not self.quality and note["shrinkage"] < 0.9:
            size = readable_size(note["needed"] * note["shrinkage"])
            smaller = f" With data.store=jpeg, which is lossy, it would need about {size}."
        return (
            f"The whole cache {needs} in {self.cache.root}, but {cause}. Set data.cache.dir to a larger disk, raise "
            f"data.cache.budget, use fewer examples with data.limit, or free space with `datamods cache`.{smaller}"
        )
