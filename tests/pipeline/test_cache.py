import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import datamods
from datamods import Cache, CacheError, Source
from datamods.pipeline.cache import store
from datamods.pipeline.cache.entry import open_table
from tests.support import everything, pixels, rooms, save, small, take

# A source of numbered files that records each decode, and can kill its process at one of them.
COUNTED = """
import os, signal, sys, time
import numpy as np
from datamods import Cache
from datamods.pipeline.cache import entry
from datamods.pipeline.source import Source

class Counted(Source):
    def decode(self, index):
        with open("decoded", "a") as log:
            print(index, file=log)
        if str(index) == sys.argv[1]:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.002)
        return {"value": np.full(100, index)}

entry._COMMIT_SECONDS = 0
table = entry.open_table(Cache(dir="cache"), Counted("numbers", ["script.py"] * 400))
assert (table.read(table.index)["value"] == np.arange(400)[:, None]).all()
"""


class Bytes(Source):
    def decode(self, index):
        return {"value": np.fromfile(self.files[index], np.uint8)}


def values():
    table = open_table(Cache(dir="cache"), Bytes("files", sorted(map(str, Path("files").iterdir()))))
    return [bytes(row) for row in table.read(table.index)["value"]]


@pytest.fixture
def files():
    Path("files").mkdir()
    for name in "ab":
        Path("files", name).write_text(name * 4)
    assert values() == [b"aaaa", b"bbbb"]


def counted(kill_at=-1):
    if not Path("script.py").exists():
        Path("script.py").write_text(COUNTED)
    return subprocess.Popen([sys.executable, "script.py", str(kill_at)])


def test_a_warm_cache_decodes_nothing(files, monkeypatch):
    monkeypatch.setattr(np, "fromfile", None)
    assert values() == [b"aaaa", b"bbbb"]


def test_added_removed_and_replaced_files_are_served(files):
    Path("files/c").write_text("cccc")
    assert values() == [b"aaaa", b"bbbb", b"cccc"]
    Path("files/a").unlink()
    assert values() == [b"bbbb", b"cccc"]
    before = os.stat("files/b")
    Path("files/b").write_text("xxxx")
    os.utime("files/b", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values() == [b"xxxx", b"cccc"]
    assert len(Cache(dir="cache").entries()) == 1


@pytest.mark.parametrize("name", ["field-0.bin", "index.bin", "catalog.npz", "entry.json"])
def test_a_truncated_cache_is_rebuilt(files, name):
    os.truncate(next(Path("cache").glob(f"*/{name}")), 5)
    assert values() == [b"aaaa", b"bbbb"]


def test_only_the_owner_can_read_a_cache(files):
    assert [path.stat().st_mode & 0o077 for path in (Path("cache"), *Cache(dir="cache").entries())] == [0, 0]


def test_a_killed_fill_keeps_its_work_and_leaves_no_litter():
    assert counted(kill_at=300).wait() == -signal.SIGKILL
    Path("decoded").unlink()
    assert counted().wait() == 0
    assert 200 < min(map(int, Path("decoded").read_text().split())) <= 300
    names = {path.name for path in Cache(dir="cache").entries()[0].iterdir()}
    assert names == {"entry.json", "files.json", "catalog.npz", "index.bin", "field-0.bin"}


def test_an_interrupted_stream_carries_on(monkeypatch):
    path, append, calls = rooms(count=40), store.Writer.append, []

    def interrupted(writer, index, examples):
        calls.append(index[0])
        if calls == [0, 16]:
            writer.commit()
            raise KeyboardInterrupt
        append(writer, index, examples)

    monkeypatch.setattr(store.Writer, "append", interrupted)
    with pytest.raises(KeyboardInterrupt):
        datamods.ObjectsRoom(path=path).prepare()
    images = everything(datamods.ObjectsRoom(path=path, val_fraction=0))["image"]
    assert calls == [0, 16, 16, 32]
    np.testing.assert_array_equal(np.rint(255 * images), [pixels(seed, 64, 64) for seed in range(40)])


def test_four_processes_build_one_cold_cache_once():
    assert [process.wait() for process in [counted() for _ in range(4)]] == [0] * 4
    assert sorted(map(int, Path("decoded").read_text().split())) == list(range(400))


def test_removing_a_cache_does_not_disturb_its_reader():
    module = datamods.ObjectsRoom(path=rooms(), cache=Cache(dir="cache"))
    before = take(module.train_dataset(3))[0]["image"]
    shutil.rmtree("cache")
    np.testing.assert_array_equal(take(module.train_dataset(3))[0]["image"], before)


def test_only_settings_that_change_decoded_content_make_another_cache():
    common = [*small("few_shot"), "data.cache.dir=cache"]
    for more in (
        [],
        ["seed=1", "data.augment.flip.p=1", "data.val_fraction=0.4"],
        ["data.episode=null", "data.value_range=[0,1]"],
    ):
        datamods.load("few_shot", *common, *more)
    assert len(Cache(dir="cache").entries()) == 1
    datamods.load("few_shot", *common, "data.antialias=true")
    assert len(Cache(dir="cache").entries()) == 2


def test_data_over_the_budget_is_read_from_its_files_to_the_same_batches(caplog):
    common = [*small("clips"), "data.cache.dir=cache"]
    direct = take(datamods.load("clips", *common, "data.cache.budget=10KB").train_dataset())[0]
    assert "Reading straight from the files" in caplog.text and not Cache(dir="cache").entries()
    np.testing.assert_array_equal(direct["clip"], take(datamods.load("clips", *common).train_dataset())[0]["clip"])


def test_the_budget_holds_when_the_estimate_was_low_and_counts_other_caches(caplog):
    for number in range(40):
        save(f"photos/{number}.png", pixels(number, *(2 * [8 if number < 36 else 200])))
    cache = Cache(dir="cache", budget="300KB")
    datamods.SuperResolution(path="photos", cache=cache).prepare()
    assert "Reading straight" in caplog.text
    assert not cache.entries()
    datamods.ObjectsRoom(path=rooms(), cache=cache).prepare()
    with pytest.raises(CacheError, match="there is room for 13"):
        datamods.ObjectsRoom(path=rooms("more.tfrecords"), cache=cache).prepare()


def test_a_stream_that_does_not_fit_says_what_it_needs():
    with pytest.raises(CacheError, match=r"needs about 16\d.\d KB.*data.cache.dir.*data.cache.budget.*data.limit"):
        datamods.ObjectsRoom(path=rooms(), cache=Cache(dir="cache", budget="50KB")).prepare()
    with pytest.raises(CacheError, match="is compressed"):
        datamods.ObjectsRoom(path=rooms(), cache=Cache(enabled=False)).prepare()


def test_a_full_or_unwritable_disk_says_what_is_needed(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("file").touch()
    with pytest.raises(CacheError, match=r"needs about 16\d.\d KB.*cannot be written.*data.cache.dir"):
        datamods.ObjectsRoom(path=rooms(), cache=Cache(dir="file/cache")).prepare()
    monkeypatch.setattr(store.os, "fsync", full)
    with pytest.raises(CacheError, match=r"needs about 16\d.\d KB.*No space left.*data.cache.dir"):
        datamods.ObjectsRoom(path=rooms(), cache=Cache(dir="cache")).prepare()
    assert not Cache(dir="cache").entries()


def test_the_cache_command_removes_only_what_it_made(files, cli):
    theirs = Path("cache/mine-0123456789abcdef")
    theirs.mkdir()
    (theirs / "entry.json").write_text(json.dumps({}))
    datamods.ObjectsRoom(path=rooms(), cache=Cache(dir="cache")).prepare()
    Path("files/a").write_text("new!")
    listing = cli("cache", "data.cache.dir=cache").out
    assert "stale" in listing and "rooms.tfrecords" in listing and "mine" not in listing
    assert "Removed bytes-" in cli("cache", "--stale", "data.cache.dir=cache").out
    assert "no cache named" in cli("cache", "data.cache.dir=cache", "--remove", theirs.name, code=1).err
    assert "Removed scene-" in cli("cache", "--all", "data.cache.dir=cache").out
    assert [path for path in Path("cache").iterdir() if path.is_dir()] == [theirs]


def test_a_cache_larger_than_memory_gives_the_same_examples(files, monkeypatch):
    monkeypatch.setattr(store, "MEMORY", 0)
    assert values() == [b"aaaa", b"bbbb"]
