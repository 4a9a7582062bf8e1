import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from datamods import Cache, DataError, Source
from datamods.pipeline.cache import segments
from datamods.pipeline.cache.opening import open_table

# A source of numbered files that records each decode, and can kill its process at one of them. Its rows differ in
# size from one process to the next, so writers that shared a file would garble it.
COUNTED = """
import contextlib, fcntl, glob, os, signal, sys, time
import numpy as np
from datamods import Cache, Source
from datamods.pipeline.cache import fill, leases
from datamods.pipeline.cache.opening import open_table

class Counted(Source):
    ragged = frozenset({"value"})

    def decode(self, index):
        with open("decoded", "a") as log:
            print(index, file=log)
        if "unlocked" in sys.argv:  # One that began late would build on another's rows, some of which are then twice.
            open(f"began-{os.getpid()}", "w").close()
            while len(glob.glob("began-*")) < 3:
                time.sleep(0.01)
        if str(index) == sys.argv[1]:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.004)
        return {"value": np.full(100 + os.getpid() % 7, index)}

fill._COMMIT_SECONDS = 0.01
fcntl.flock = fcntl.lockf = lambda *_: None
if "unlocked" in sys.argv:
    leases.turn = lambda _: contextlib.nullcontext()
table = open_table(Cache(dir="cache"), Counted("numbers", ["script.py", "other"] * 200))
if "reader" in sys.argv:
    open("reading", "w").close()
    sys.stdin.read()
assert table.cached and all((row == at).all() for at, row in enumerate(table.read(table.index)["value"]))
"""


DECODED = []


class Bytes(Source):
    independent, block, ragged = True, 2, frozenset({"value"})

    def decode(self, index):
        DECODED.append(Path(self.files[index]).name)
        if (value := np.fromfile(self.files[index], np.uint8))[:3].tobytes() == b"bad":
            raise DataError(f"{self.files[index]} is bad.")
        return {"value": value, "size": np.array(len(value))}


def opened(folder="files", budget=None, kind=Bytes, **options):
    DECODED.clear()
    return open_table(
        Cache(dir="cache", budget=budget), kind(folder, sorted(map(str, Path(folder).iterdir()))), **options
    )


def values(**options):
    table = opened(**options)
    return [bytes(row) for row in table.read(table.index)["value"]]


def write(folder, count, size=10_000):
    Path(folder).mkdir()
    for number in range(count):
        Path(folder, f"{number:03}").write_bytes(bytes([number]) * size)


def counted(kill_at=-1, *more):
    if not Path("script.py").exists():
        Path("script.py").write_text(COUNTED)
        Path("other").touch()
    return subprocess.Popen([sys.executable, "script.py", str(kill_at), *more], stdin=subprocess.PIPE)


def assert_no_litter(rows):
    """The entry holds each row once, and every byte is one that a segment's state names."""
    (entry,) = Cache(dir="cache").entries()
    kept = [segments.Segment(folder) for folder in entry.glob("rows-*")]
    assert sum(len(segment.rows) for segment in kept) == rows
    expected = {entry / ".about.json", entry / ".files.json", entry / "notes/listing.npz"}
    for segment in kept:
        assert {name: (segment.folder / name).stat().st_size for name in segment.sizes} == segment.sizes
        expected |= {segment.folder / name for name in ("state.json", *segment.sizes)}
    assert {path for path in entry.rglob("*") if path.is_file()} == expected
    assert not list(entry.rglob(".partial-*"))


def age(entry, days=2):
    for path in (entry, *entry.rglob("*")):
        os.utime(path, (time.time() - 86_400 * days,) * 2)


def sources():
    return sorted(Path(json.loads(file.read_text())["source"]).name for file in Path("cache").glob("*/.about.json"))
