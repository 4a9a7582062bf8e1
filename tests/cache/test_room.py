import errno
import gc
import itertools
import json
import os
import resource
import time
from pathlib import Path

import numpy as np
import pytest

import datamods
from datamods import Cache, CacheError
from datamods.formats.video import Video
from datamods.pipeline.cache import columns, segments
from datamods.pipeline.cache.folder import folder_size
from tests.cache.support import DECODED, Bytes, assert_no_litter, opened, values, write
from tests.support import SMALL, moving, rooms, save, small, smooth, video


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


@pytest.mark.parametrize("store", ["raw", "jpeg"])
@pytest.mark.parametrize("name", SMALL)
def test_data_over_the_budget_is_read_from_its_files_to_the_same_batches(name, store):
    common = [f"data.path={rooms(compression='')}"] if name == "objects_room" else small(name)
    common += [f"data.store={store}"] * (name not in ("sr", "embeddings")) + ["data.augment.noise.p=0.5"]

    def opened_with(*more):
        module = datamods.load(name, *common, *more)
        return module.data.table(), [*itertools.islice(module.train_batches(), 3), *module.eval_batches("val")]

    table, whole = opened_with("data.cache.dir=whole")
    size = sum(file.stat().st_size for file in table.source.notes.folder.glob("rows-*/*.bin"))
    budget = folder_size(Path("whole")) - folder_size(table.source.notes.folder) + 0.6 * size + 1500
    table, part = opened_with("data.cache.dir=part", f"data.cache.budget={int(budget)}")
    assert not table.cached and list(table.source.notes.folder.glob("rows-*"))
    np.testing.assert_equal(part, whole)
    np.testing.assert_equal(opened_with("data.cache.enabled=false")[1], whole)


def test_a_part_is_kept_within_the_budget_and_grows_with_it(caplog):
    write("files", 40)
    assert not opened(budget="200KB").cached
    assert "19 of the 40 examples" in caplog.text and "needs about 40" in caplog.text
    assert 190_000 < folder_size(Path("cache")) < 210_000
    opened(budget="200KB")
    assert DECODED == []
    assert opened(budget="500KB").cached and len(DECODED) in (21, 22)  # The first may be looked at once more.


def test_what_has_been_checked_is_not_checked_again():
    write("files", 20)
    Path("files/015").write_text("bad")
    assert list(opened(budget="50KB", skip_bad=True).bad) == [15] == list(opened(budget="50KB", skip_bad=True).bad)
    assert DECODED == []


def test_one_long_video_leaves_the_others_cached_and_indexes_and_the_mean_are_kept(monkeypatch, caplog):
    for number in range(6):
        video(f"videos/c{number % 2}/{number}.avi", moving(number, 400 if number == 2 else 12))
    settings = [*SMALL["clips"][1], "data.path=videos", "data.val_fraction=0", "data.cache.budget=300KB"]
    first = datamods.load("clips", *settings, "data.cache.dir=cache")
    expected = next(first.train_batches())
    assert "5 of the 6 examples" in caplog.text
    monkeypatch.setattr(Video, "_index_of_frames", None)
    monkeypatch.setattr(datamods.Clips, "_training_mean", None)
    np.testing.assert_equal(next(datamods.load("clips", *settings, "data.cache.dir=cache").train_batches()), expected)


def test_the_message_gives_the_size_that_jpeg_would_need(caplog):
    for number in range(40):
        save(f"classes/c{number % 2}/{number}.png", smooth(number, 128, 128))
    common = {"path": "classes", "size": 128, "episode": None}
    datamods.FewShot(**common, cache={"dir": "small", "budget": "100KB"}).prepare()
    datamods.FewShot(**common, cache={"dir": "cache"}, store="jpeg").prepare()
    promised = float(caplog.text.partition("it would need about ")[2].partition(" KB")[0])
    assert "needs about 2.0 MB" in caplog.text
    assert promised == pytest.approx(folder_size(Path("cache")) / 1000, rel=0.2)


def test_a_long_fill_says_how_long_it_will_take(monkeypatch, caplog):
    class Slow(Bytes):
        def decode(self, index):
            deadline = time.monotonic() + 60
            while index == 19 and "to go" not in caplog.text and time.monotonic() < deadline:
                time.sleep(0.01)
            return super().decode(index)

    caplog.set_level("INFO")
    monkeypatch.setattr("datamods.pipeline.cache.fill._FIRST_REPORT_SECONDS", 0)
    write("files", 20)
    opened(kind=Slow)
    assert "of about 20" in caplog.text and "to go" in caplog.text


def test_the_budget_counts_other_caches():
    cache = Cache(dir="cache", budget="300KB")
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
    monkeypatch.setattr(segments.os, "fsync", full)
    with pytest.raises(CacheError, match=r"needs about 16\d.\d KB.*No space left.*data.cache.dir"):
        datamods.ObjectsRoom(path=rooms(), cache=Cache(dir="cache")).prepare()
    assert not list(Path("cache").rglob("*.bin"))


def test_a_disk_that_fills_midway_keeps_what_it_took_and_the_rest_comes_from_the_files(caplog):
    write("files", 40)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (95_000, limits[1]))
    try:
        served = values()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert served == [bytes([number]) * 10_000 for number in range(40)] and "cannot be written" in caplog.text
    assert values() == served and 0 < len(DECODED) < 38
    gc.collect()
    assert_no_litter(40)


def test_the_cache_command_removes_only_what_it_made(files, cli):
    theirs = Path("cache/mine-0123456789abcdef")
    theirs.mkdir()
    (theirs / ".about.json").write_text(json.dumps({}))
    datamods.ObjectsRoom(path=rooms(), cache=Cache(dir="cache")).prepare()
    Path("files/a").write_text("new!")
    listing = cli("cache", "data.cache.dir=cache").out
    assert "stale" in listing and "rooms.tfrecords" in listing and "mine" not in listing
    assert "Removed bytes-" in cli("cache", "--stale", "data.cache.dir=cache").out
    assert "no cache named" in cli("cache", "data.cache.dir=cache", "--remove", theirs.name, code=1).err
    assert "Removed scene-" in cli("cache", "--all", "data.cache.dir=cache").out
    assert [path for path in Path("cache").iterdir() if path.is_dir()] == [theirs]


def test_a_cache_larger_than_memory_gives_the_same_examples(files, monkeypatch):
    monkeypatch.setattr(columns, "spare_memory", lambda: 0)
    assert values() == [b"aaaa", b"bbbb"]
