"""Decodes examples on all cores, and appends those that there is room for to new segments."""

import contextlib
import dataclasses
import logging
import queue
import resource
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from datamods.errors import SKIP_ADVICE, DataError
from datamods.formats import jpeg
from datamods.formats.lazy import LazyClip
from datamods.pipeline.cache.folder import Room, readable_size
from datamods.pipeline.cache.segments import Contents, NoRoomError, Writer
from datamods.pipeline.source import Example, Outcome, Source, attempt
from datamods.pipeline.table import conforming, field_types
from datamods.pipeline.threads import cores, in_order

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_MEASURE_SECONDS = 30.0
_FIRST_REPORT_SECONDS, _REPORT_SECONDS = 10.0, 300.0
_MISSES = 8  # So many examples in a row that do not fit end the storing. One long video does not.


@dataclasses.dataclass(frozen=True)
class Block:
    """Some examples for one thread.

    Attributes:
        index, keys: Each one's position in the source, and its key in the cache.
        decode: Gives each one's outcome.
        share: How much of all the data is done after these.
        marks: More keys to note, such as that of a file's end.
    """

    index: Sequence[int]
    keys: Sequence[int]
    decode: Callable[[], list[Outcome]]
    share: float
    marks: Sequence[int] = ()


def _bytes(example: Example) -> int:
    return sum([value.nbytes for value in example.values()])


class Fill:
    """One pass over blocks. With nowhere to write `into`, it only finds the bad examples and the size.

    Attributes:
        bad: The error of each example that was skipped, by its position.
        full: Whether storing has ended.
        needed: About how many bytes all of the data takes.
        missed: The size of the smallest example that had no room.
        shrinkage: The share of the size that `data.store=jpeg` would take, as seen in some that had no room.
        failure: Why the disk could not be written.
    """

    def __init__(
        self,
        source: Source,
        contents: Contents,
        into: tuple[Path, Room] | None,
        logs: Callable[[list[int]], tuple[np.ndarray, np.ndarray]],
        *,
        skip_bad: bool,
        quality: int | None,
    ) -> None:
        """`contents` are the rows that exist. `logs` gives some examples' hashes, and their rows of `files.bin`."""
        self.source, self.skip_bad, self.quality, self.fields = source, skip_bad, quality, contents.fields
        self._into, self._logs, self._stored = into, logs, contents.size
        self.bad: dict[int, str] = {}
        self.full, self.needed, self.missed, self.failure = into is None, 0.0, np.inf, ""
        self._seen = self._misses = self._looked = self._sampled = self._as_jpeg = 0
        self._id, self._writers, self._idle = secrets.token_hex(8), list[Writer](), queue.LifoQueue[Writer]()
        self._changed, self._stop = threading.Condition(), threading.Event()

    @property
    def shrinkage(self) -> float:
        return self._as_jpeg / self._sampled if self._sampled else 1.0

    def run(self, blocks: Iterable[Block]) -> None:
        ticker = threading.Thread(target=self._tick, daemon=True)
        ticker.start()
        try:
            with contextlib.closing(in_order(self._work, enumerate(blocks), cores(), 4, self._stop)) as results:
                self._follow(results)
        finally:
            self._stop.set()
            ticker.join()
            self._commit()
            for writer in self._writers:
                writer.close()

    def _follow(self, results: Iterator[tuple[Block, int, dict[int, DataError]]]) -> None:
        seen, estimated, settled = self._stored, False, False
        for number, (block, size, bad) in enumerate(results):
            if bad and not self.skip_bad:
                raise DataError(f"{bad[min(bad)]}{f' {SKIP_ADVICE}' if self.fields else ''}")
            self.bad |= {index: str(error) for index, error in bad.items()}
            seen += size
            if not settled:
                self.needed = seen / max(block.share, 1e-12)
            if not estimated and (number >= 32 or seen - self._stored > 2**25 or block.share >= 1):
                estimated = True
                if self._into and self.source.streamed and self.needed > self._into[1].most:
                    self.full, self.missed = True, self.needed - self._into[1].used
                elif self._into and not self.full:
                    log.info("Caching %s in %s (about %s)", self.source.path, self._into[0], readable_size(self.needed))
            # Blocks are passed over from here on, so they would spoil the estimate.
            settled = self.full and bool(size or settled) and (estimated or not self.source.streamed)
            if settled and (self.source.streamed or not self.skip_bad):
                return

    def _work(self, task: tuple[int, Block]) -> tuple[Block, int, dict[int, DataError]]:
        number, block = task
        outcomes = block.decode()
        self._learn_fields(number, outcomes)
        keys = dict(zip(block.index, block.keys))
        found = {at: conforming(self.source, one, self.fields, at) for at, one in zip(block.index, outcomes)}
        good = {at: one for at, one in found.items() if not isinstance(one, DataError)}
        # A misfit is only bad beside today's first example, so it is not remembered. A stream's keys cover its first.
        misfits = {at for at, one in zip(keys, outcomes) if found[at] is not one and not self.source.streamed}
        size, checked = 0, list(block.marks)
        whole = len(good) > 1 and not any(isinstance(value, LazyClip) for value in next(iter(good.values())).values())
        if whole and isinstance(stored := attempt(self._append, good, keys), int) and stored:
            size, good = stored, {}
        for at, example in good.items():
            if isinstance(outcome := attempt(self._keep, at, example, keys), DataError):
                found[at] = outcome
            else:
                size += outcome["size"]
                checked += outcome["checked"]
        bad = {at: one for at, one in found.items() if isinstance(one, DataError)}
        noted = {keys[at]: str(error) for at, error in bad.items() if at not in misfits and self.skip_bad}
        if (checked or noted) and self._into and not self.failure:
            with self._writer() as writer:
                writer.note(self.fields, checked, noted)
        return block, size, bad

    def _learn_fields(self, number: int, outcomes: list[Outcome]) -> None:
        """The first sound example gives the fields, whichever thread is first."""
        with self._changed:
            while not (self.fields or self._looked == number or self._stop.is_set()):
                self._changed.wait(0.1)
            sound = (one for one in outcomes if not isinstance(one, DataError))
            self.fields = self.fields or field_types(self.source, next(sound, {}))
            self._looked += 1
            self._changed.notify_all()

    def _keep(self, index: int, example: Example, keys: dict[int, int]) -> dict[str, Any]:
        """Stores one example, or checks it if bad ones are skipped. Gives its `size`, and its key if `checked`."""
        if size := self._append({index: example}, keys):
            return {"size": size, "checked": []}
        size = self._estimate(example)
        self._seen += size
        self.missed, self._misses = min(self.missed, size), self._misses + 1
        self.full = self.full or self._misses >= _MISSES or self.source.streamed
        if not self.skip_bad or self.source.streamed:
            return {"size": size, "checked": []}
        for clip in (value for value in example.values() if isinstance(value, LazyClip)):
            for _ in self._watched(clip):
                pass
        return {"size": size, "checked": [keys[index]]}

    def _estimate(self, example: Example) -> int:
        """Returns the size of an example that was not stored, and learns what JPEG makes of the first few."""
        size = packed = _bytes(example)
        if self._misses < 2 * _MISSES:
            for value in (example[name] for name in self.source.lossy & example.keys()):
                frame = value if value.ndim == 3 else value[np.zeros(1, int)][0]
                if isinstance(data := attempt(jpeg.encode, frame, self.quality or jpeg.DEFAULT_QUALITY), np.ndarray):
                    packed -= value.nbytes - value.nbytes * len(data) // frame.nbytes
            self._sampled, self._as_jpeg = self._sampled + size, self._as_jpeg + packed
        return int(size * self.shrinkage) if self.quality else size

    def _watched(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for frame in frames:
            if self._stop.is_set():
                raise InterruptedError
            yield frame

    def _as_stored(self, name: str, value: Any) -> Any:
        if self.quality and name in self.source.lossy:
            return jpeg.packed(self._watched(value if value.ndim == 4 else [value]), self.quality)
        if isinstance(value, LazyClip):
            return (frame[None] for frame in self._watched(value)) if name in self.source.ragged else value[:]
        return value

    def _append(self, examples: dict[int, Example], keys: dict[int, int]) -> int:
        """Returns the bytes that all the examples took, or 0 if they were not stored."""
        if self.full or not self._into:
            return 0
        room, first = self._into[1], next(iter(examples.values()))
        if not self.quality and room.used + _bytes(first) > room.most:
            return 0
        packed = [bool(self.quality) and name in self.source.lossy for name in self.fields]
        ragged = [lossy or -1 in shape for lossy, (_, shape) in zip(packed, self.fields.values())]
        values = list(examples.values())
        if any(packed) or any(isinstance(value, LazyClip) for value in first.values()):
            values = [{name: self._as_stored(name, value) for name, value in one.items()} for one in values]
        hashes, files = self._logs(list(examples))
        rows = np.column_stack([[keys[at] for at in examples], hashes])
        with contextlib.suppress(NoRoomError), self._writer() as writer:
            size = writer.append(self.fields, ragged, values, rows=rows, files=files)
            self._misses = 0
            return size
        return 0

    @contextlib.contextmanager
    def _writer(self) -> Iterator[Writer]:
        """Lends a segment that no other thread has. A disk that fails ends the storing, and nothing else."""
        assert self._into
        most = max(min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 2**16) // 2 // (2 * len(self.fields) + 3), 1)
        with self._changed:
            if self._idle.empty() and len(self._writers) < most:
                self._writers.append(Writer(self._into[0] / f"rows-{self._id}.{len(self._writers)}", self._take))
                self._idle.put(self._writers[-1])
        writer = self._idle.get()
        try:
            yield writer
        except InterruptedError:
            raise
        except OSError as error:
            self._fail(error)
        finally:
            self._idle.put(writer)

    def _take(self, size: int) -> bool:
        if taken := bool(self._into and not self.failure and self._into[1].take(size)):
            self._seen += size
        return taken

    def _fail(self, error: OSError) -> None:
        self.full, self.failure = True, self.failure or error.strerror or str(error)

    def _commit(self) -> None:
        for writer in list(self._writers):
            try:
                writer.commit()
            except OSError as error:
                self._fail(error)

    def _tick(self) -> None:
        """Commits, and shows the progress: as a bar, or in the log where there is no terminal."""
        start = measured = time.monotonic()
        report = start + _FIRST_REPORT_SECONDS
        with tqdm(desc="Decoding", unit="B", unit_scale=True, leave=False, disable=None, delay=1) as bar:
            while not self._stop.wait(_COMMIT_SECONDS):
                self._commit()
                done, total, now = self._seen, self.needed - self._stored, time.monotonic()
                if self._into and not self.skip_bad:
                    total = min(total, self._into[1].most - self._stored)
                if self._into and now - measured > _MEASURE_SECONDS:
                    with contextlib.suppress(OSError):
                        self._into[1].measure()
                    measured = now
                bar.total = max(total, done)
                bar.update(done - bar.n)
                if bar.disable and now > report and 0 < done < total:
                    left = tqdm.format_interval((now - start) * (total - done) / done)
                    log.info("Decoded %s of about %s; %s to go.", readable_size(done), readable_size(total), left)
                    report = now + _REPORT_SECONDS
