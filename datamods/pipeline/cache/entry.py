"""Opens a source as a table: from its cache entry, which is filled first if need be, or straight from its files."""

import contextlib
import json
import logging
import os
import shutil
import sys
import time
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from datamods.errors import SKIP_ADVICE, CacheError, DataError
from datamods.formats.files import absolute, sweep_partial
from datamods.pipeline import fingerprint
from datamods.pipeline.cache.code import code_digest
from datamods.pipeline.cache.folder import FORMAT, Cache, readable_size
from datamods.pipeline.cache.store import FILES, STATE, CachedTable, Column, Writer, read_state
from datamods.pipeline.source import Outcome, Source, decode_all
from datamods.pipeline.splits import spread
from datamods.pipeline.table import DirectTable, Table, conforming, field_types, scan

log = logging.getLogger(__name__)

MAX_EXAMPLE_BYTES = 2**30
_COMMIT_SECONDS = 3.0


def open_table(cache: Cache, source: Source, limit: int | None = None, skip_bad: bool = False) -> Table:
    """Returns the source's examples, filling its entry first if that is missing, stale or damaged."""
    table, stamp = None, fingerprint.stamp(source.files, source.stamps)  # Taken first, so that any later change shows.
    if source.complaints and not skip_bad:
        raise DataError(f"{source.complaints[0]} {SKIP_ADVICE}")
    if cache.enabled:
        try:
            table = Entry(cache, source, stamp, limit, skip_bad).open()
        except CacheError as error:
            if source.streamed:
                raise
            log.warning("%s Reading straight from the files instead: the same batches, more slowly.", error)
    elif source.streamed:
        raise CacheError(
            f"{source.path} is compressed, so it cannot be shuffled without the cache. Set data.cache.enabled=true "
            "(data.cache.dir chooses the disk), or decompress the records."
        )
    table = table or _direct(source, limit, skip_bad)
    _refuse(table.bad, skip_bad, len(table.bad) < len(table.catalog["origin"]))
    _refuse_empty(source, len(table.index), table.bad)
    return table


def _refuse(bad: dict[Any, Any], skip_bad: bool, others: bool) -> None:
    """Skipping is only advised if there are `others` to go on with."""
    if bad and not skip_bad:
        count = f"{len(bad)} examples cannot be used. The first: " if len(bad) > 1 else ""
        raise DataError(f"{count}{bad[min(bad)]}{f' {SKIP_ADVICE}' if others else ''}")


def _refuse_empty(source: Source, count: int, bad: dict[Any, str]) -> None:
    if not count:
        raise DataError("\n".join([f"{source.path}: no usable examples. Check the path and the files.", *bad.values()]))


def _chosen(source: Source, limit: int | None) -> np.ndarray:
    return spread(source.catalog, None)[:limit] if source.limit_from_start else spread(source.catalog, limit)


def _direct(source: Source, limit: int | None, skip_bad: bool) -> Table:
    index = _chosen(source, limit)
    if not skip_bad:
        return DirectTable(source, index, {position: str(error) for position, error in source.faults.items()})
    # Which examples are bad decides the order of the rest, so it has to be known before the first batch.
    outcomes = tqdm(scan(source, index), "Checking", len(index), leave=False, disable=None)
    bad = {position: str(outcome) for position, outcome in outcomes if isinstance(outcome, DataError)}
    return DirectTable(source, np.setdiff1d(index, list(bad)), bad)


class Entry:
    """One source's folder. Its name covers the path and the settings; its state adds the files' stamp and the code."""

    def __init__(
        self, cache: Cache, source: Source, stamp: str, limit: int | None = None, skip_bad: bool = False
    ) -> None:
        self.cache, self.source, self.limit, self.skip_bad = cache, source, limit, skip_bad
        kind = type(source)
        self.path = absolute(source.path)
        key = fingerprint.digest(
            [kind.__module__, kind.__qualname__, self.path, source.settings, limit, source.limit_from_start]
        )
        self.folder = cache.root / f"{kind.__name__.lower().removesuffix('source')}-{key}"
        self.identity = {"format": FORMAT, "stamp": stamp, "code": code_digest(kind, vars(source))}

    def _state(self) -> dict[str, Any]:
        state = read_state(self.folder)
        return state if self.identity.items() <= state.items() else {}

    def _load(self) -> Table | None:
        state = self._state()
        if not state.get("complete"):
            return None
        try:
            table = CachedTable(self.source, self.folder, state)
        except (OSError, ValueError, KeyError, zipfile.BadZipFile):
            return None
        with contextlib.suppress(OSError):  # The time of last use; the cache may be read-only.
            os.utime(self.folder / STATE)
        return table if self._state() == state else None  # It may have been rebuilt while we opened it.

    def open(self) -> Table:
        if table := self._load():
            return table
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.cache.locked(self.folder))
            except OSError as error:
                raise self._no_room(self._estimate(), f"it cannot be written ({error.strerror})") from None
            if table := self._load():
                return table
            try:
                return self._fill()
            except (CacheError, DataError):
                shutil.rmtree(self.folder, ignore_errors=True)
                raise

    def _indices(self) -> Sequence[int]:
        if self.source.streamed:
            return range(self.limit or sys.maxsize)
        index: list[int] = _chosen(self.source, self.limit).tolist()
        _refuse(self.source.faults, self.skip_bad, len(self.source.faults) < len(self.source.catalog["origin"]))
        return index

    def _estimate(self) -> float:
        return _preview(decode_all(self.source, self._indices()))[1]

    def _no_room(self, size: float, cause: str) -> CacheError:
        return CacheError(
            f"The cache for {self.path} needs about {readable_size(size)} in {self.cache.root}, but {cause}. "
            "Set data.cache.dir to a larger disk, raise data.cache.budget, use fewer examples with data.limit, "
            "or free space with `datamods cache`."
        )

    def _begin(self) -> dict[str, Any]:
        """Returns the state of an interrupted fill, or empties the folder for a new one."""
        state = self._state()
        if state and not state["complete"]:
            sweep_partial(self.folder)
            return state
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700)
        (self.folder / FILES).write_text(json.dumps(self.source.files))
        about = {**self.identity, "source": self.path, "id": os.urandom(8).hex()}
        return {**about, "complete": False, "done": 0, "fields": {}, "sizes": {}, "bad": {}}

    def _fill(self) -> Table:
        indices, needed = self._indices(), 0.0
        try:
            with contextlib.closing(Writer(self.folder, self._begin())) as writer:
                blocks = decode_all(self.source, indices[writer.state["done"] :])
                first, needed = _preview(blocks)
                needed = max(needed, writer.size) if self.source.streamed else needed + writer.size
                self._append_all(writer, indices, needed, first, blocks)
                self._seal(writer)
        except OSError as error:
            raise self._no_room(needed or self._estimate(), f"it cannot be written ({error.strerror})") from None
        return CachedTable(self.source, self.folder, writer.state)

    def _append_all(
        self,
        writer: Writer,
        indices: Sequence[int],
        needed: float,
        first: list[tuple[list[Outcome], float]],
        rest: Iterator[tuple[list[Outcome], float]],
    ) -> None:
        room, committed = self.cache.room(self.folder), time.monotonic()
        if needed > room:
            raise self._no_room(needed, f"there is room for {readable_size(room)}")
        sound = any(_size(outcomes) for outcomes, _ in first)
        log.info("Caching %s in %s (about %s)", self.path, self.folder, readable_size(needed))
        with tqdm(desc="Decoding", total=needed, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            for outcomes, share in (block for blocks in (first, rest) for block in blocks):
                if (size := writer.size + _size(outcomes)) > room:
                    raise self._no_room(size / share, f"there is room for {readable_size(room)}")
                self._append(writer, indices, outcomes, sound)
                bar.total = max(needed, writer.size)
                bar.update(writer.size - bar.n)
                if time.monotonic() - committed > _COMMIT_SECONDS:
                    writer.commit()
                    room, committed = self.cache.room(self.folder), time.monotonic()

    def _append(self, writer: Writer, indices: Sequence[int], outcomes: list[Outcome], sound: bool) -> None:
        state, good = writer.state, {}
        for index, outcome in zip(indices[state["done"] : state["done"] + len(outcomes)], outcomes):
            if not state["fields"] and not isinstance(outcome, DataError):
                state["fields"] = field_types(self.source, outcome)
            outcome = conforming(self.source, outcome, state["fields"], index)
            if isinstance(outcome, DataError):
                _refuse({index: outcome}, self.skip_bad, sound or bool(state["fields"]))
                state["bad"][str(index)] = str(outcome)
            else:
                good[index] = outcome
        writer.append(list(good), list(good.values()))
        state["done"] += len(outcomes)

    def _seal(self, writer: Writer) -> None:
        state = writer.state
        _refuse_empty(self.source, state["done"] - len(state["bad"]), state["bad"])
        if self.source.streamed:
            writer.commit()
            rows = Column(self.folder, state, "catalog").values
            columns = np.full((rows.shape[1], state["done"]), -1)
            columns[:, np.fromfile(self.folder / "index.bin", np.int64, len(rows))] = rows.T
            self.source.catalog = dict(zip(("origin", "record", "hash", "label"), columns))
            self.source.hashes.examples[:] = self.source.catalog.pop("hash").clip(0)
        hashes = self.source.hashes
        hashes.learn(np.fromfile(self.folder / "index.bin", np.int64))  # An interrupted fill did not keep its hashes.
        hashes.learn_other_files()
        catalog: dict[str, Any] = self.source.catalog | {"file_hashes": hashes.files, "example_hashes": hashes.examples}
        np.savez(self.folder / "catalog.npz", **catalog)
        state["sizes"]["catalog.npz"] = (self.folder / "catalog.npz").stat().st_size
        state["complete"] = True
        writer.commit()


def _size(outcomes: list[Outcome]) -> int:
    examples = (outcome for outcome in outcomes if not isinstance(outcome, DataError))
    sizes = [sum([value.nbytes for value in example.values()]) + 8 for example in examples]
    if sizes and max(sizes) > MAX_EXAMPLE_BYTES:
        raise CacheError(f"An example of {readable_size(max(sizes))} is more than the cache holds at once (1 GiB).")
    return sum(sizes)


def _preview(blocks: Iterator[tuple[list[Outcome], float]]) -> tuple[list[tuple[list[Outcome], float]], float]:
    """Returns the first few blocks, and the size of all the examples if the rest are like them."""
    first, size, share = [], 0, 1.0
    for outcomes, share in blocks:
        first.append((outcomes, share))
        size += _size(outcomes)
        if (size and len(first) >= 32) or size > 2**25:
            break
    return first, size / max(share, 1e-12)
