import errno
import gc
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datamods
from datamods import Cache, CacheError, DataError, Source
from datamods.formats import tfrecord
from datamods.formats.video import Video
from datamods.modules.scenes.sources import SceneSource
from datamods.pipeline.cache import columns, leases, segments
from datamods.pipeline.cache.folder import folder_size
from datamods.pipeline.cache.opening import open_table
from tests.support import SMALL, everything, moving, pixels, rooms, save, small, smooth, take, video, wait_for

# A source of numbered files that records each decode, and can kill its process at one of them. Its rows differ in
# size from one process to the next, so writers that shared a file would garble it.
COUNTED = """
import contextlib, fcntl, os, signal, sys, time
import numpy as np
from datamods import Cache, Source
from datamods.pipeline.cache import fill, leases
from datamods.pipeline.cache.opening import open_table

class Counted(Source):
    ragged = frozenset({"value"})

    def decode(self, index):
        with open("decoded", "a") as log:
            print(index, file=log)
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


@pytest.fixture
def files():
    Path("files").mkdir()
    for name in "ab":
        Path("files", name).write_text(name * 4)
    assert values() == [b"aaaa", b"bbbb"]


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


def test_a_warm_cache_decodes_nothing(files):
    assert values() == [b"aaaa", b"bbbb"] and DECODED == []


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


@pytest.mark.parametrize("name", ["field-0.bin", "field-0.shapes", "rows.bin", "state.json", "listing.npz"])
def test_a_truncated_cache_is_rebuilt(files, name):
    os.truncate(next(Path("cache").rglob(name)), 5)
    assert values() == [b"aaaa", b"bbbb"]


def test_only_the_owner_can_read_a_cache(files):
    assert [path.stat().st_mode & 0o077 for path in (Path("cache"), *Cache(dir="cache").entries())] == [0, 0]


def test_a_killed_fill_keeps_its_work_and_leaves_no_litter():
    assert counted(kill_at=300).wait() == -signal.SIGKILL
    Path("decoded").unlink()
    assert counted().wait() == 0
    assert 100 <= len(Path("decoded").read_text().split()) < 400
    assert_no_litter(400)


def test_a_stream_keeps_what_came_before_a_bad_file_and_reads_no_finished_file_again(monkeypatch):
    for number in range(3):
        rooms(f"rooms/{number}.tfrecords", count=20, first=20 * number)
    last, read = Path("rooms/2.tfrecords"), []
    sound = last.read_bytes()
    last.write_bytes(sound[: len(sound) // 2])
    with pytest.raises(DataError, match="2.tfrecords"):
        datamods.ObjectsRoom(path="rooms").prepare()
    last.write_bytes(sound)
    monkeypatch.setattr(
        tfrecord, "read_bodies", lambda file, real=tfrecord.read_bodies: read.append(file) or real(file)
    )
    images = everything(datamods.ObjectsRoom(path="rooms", val_fraction=0))["image"]
    assert read == [str(last.absolute())]
    np.testing.assert_array_equal(np.rint(255 * images), [pixels(seed, 64, 64) for seed in range(60)])


def test_a_stream_carries_on_from_a_smaller_limit(monkeypatch):
    path, decode, calls = rooms(count=40), SceneSource.decode_record, []
    monkeypatch.setattr(SceneSource, "decode_record", lambda *given: calls.append(1) or decode(*given))
    for limit, decoded in ((25, 25), (10, 25), (None, 40), (None, 40)):
        images = everything(datamods.ObjectsRoom(path=path, val_fraction=0, limit=limit))["image"]
        np.testing.assert_array_equal(np.rint(255 * images), [pixels(seed, 64, 64) for seed in range(limit or 40)])
        assert len(calls) == decoded


def test_a_bad_last_file_costs_only_itself():
    write("files", 20)
    Path("files/019").write_text("bad")
    with pytest.raises(DataError, match="019 is bad"):
        values()
    Path("files/019").write_text("good")
    assert values()[-2:] == [bytes([18]) * 10_000, b"good"] and set(DECODED) <= {"018", "019"}
    Path("files/000a").write_text("new")
    table = opened()
    assert set(DECODED) == {"000a"} and table.source.hashes.files.all() and table.source.hashes.examples.all()


def test_a_source_that_is_not_independent_is_decoded_afresh_when_any_file_changes():
    class Offset(Bytes):
        independent = False

        def decode(self, index):
            return {"value": super().decode(index)["value"] + np.fromfile(self.files[0], np.uint8)[0]}

    write("files", 3, 1)
    assert values(kind=Offset) == [b"\0", b"\1", b"\2"]
    Path("files/000").write_bytes(b"\5")
    assert values(kind=Offset) == [b"\12", b"\6", b"\7"]


def test_examples_are_judged_beside_the_first_one_whatever_was_cached():
    class Fixed(Bytes):
        ragged = frozenset()

    write("files", 4, 2)
    Path("files/000").write_text("odd")
    assert values(kind=Fixed, skip_bad=True) == [b"odd"]
    Path("files/000").unlink()
    assert values(kind=Fixed, skip_bad=True) == [b"\1\1", b"\2\2", b"\3\3"]
    Path("files/000").write_text("odd")
    assert values(kind=Fixed, skip_bad=True) == [b"odd"]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.integers(0, 11), st.sampled_from([None, b"bad", b"", b"x" * 900, b"y" * 30_000])),
            st.sampled_from([None, 0, 20_000, 70_000]),
            st.sampled_from([None, 3]),
        ),
        max_size=5,
    )
)
def test_any_history_of_edits_budgets_and_limits_serves_the_files_as_they_are(history):
    for folder in ("files", "cache"):
        shutil.rmtree(folder, ignore_errors=True)
    write("files", 1)
    for edits, budget, limit in history:
        for number, content in edits.items():
            file = Path(f"files/1{number:02}")
            file.unlink(missing_ok=True) if content is None else file.write_bytes(content + bytes([number]))
        if all(file.read_bytes()[:3] == b"bad" for file in Path("files").iterdir() if file.name != "000"):
            limit = None
        try:
            table = opened(budget=budget, limit=limit, skip_bad=True)
        except DataError as error:
            assert limit and "no usable examples" in str(error)
            continue
        typed = [Path(file).read_bytes() for file in table.source.files]
        assert all(typed[at][:3] == b"bad" for at in table.bad)
        assert len(table.index) + len(table.bad) == min(limit or 99, len(typed))
        read = table.read(table.index[::-1])
        assert [bytes(row) for row in read["value"]] == [
            typed[at] for at in table.index[::-1] if typed[at][:3] != b"bad"
        ]
        assert read["size"].tolist() == list(map(len, read["value"]))


def test_four_processes_build_one_cold_cache_once():
    """The script makes `flock` do nothing, as on some shared disks."""
    assert [process.wait() for process in [counted() for _ in range(4)]] == [0] * 4
    assert sorted(map(int, Path("decoded").read_text().split())) == list(range(400))


def test_processes_that_cannot_take_turns_at_all_serve_no_wrong_example_and_leave_no_litter():
    racers = [counted(-1, "unlocked"), counted(-1, "unlocked"), counted(150, "unlocked")]
    assert [process.wait() for process in racers[:2]] == [0, 0]
    racers[2].wait()
    assert counted().wait() == 0
    assert_no_litter(400)


def test_nothing_is_removed_under_a_reader_until_it_has_gone(cli):
    reader = counted(-1, "reader")
    wait_for("reading")
    mapped = {path: path.stat().st_size for path in Path("cache").rglob("field-*")}
    Path("other").write_text("changed")
    assert counted().wait() == 0
    assert "another process is using" in "".join(cli("cache", "--all", "data.cache.dir=cache"))
    assert mapped and {path: path.stat().st_size for path in mapped} == mapped
    reader.communicate()
    assert (reader.returncode, counted().wait()) == (0, 0)
    assert_no_litter(400)


def test_a_reader_that_comes_just_as_parts_are_removed_gets_them_back(monkeypatch):
    write("entry", 2)
    answers = [True, False]
    monkeypatch.setattr(leases, "in_use", lambda _: answers.pop())
    assert not leases.discard(Path("entry"), list(Path("entry").iterdir()))
    assert sorted(os.listdir("entry")) == ["000", "001"]


def test_room_is_made_from_caches_whose_files_are_gone_and_then_from_those_unused_for_a_day():
    for name in ("old", "gone", "recent", "leased", "new1", "new2", "new3"):
        write(name, 10)
    entries = {name: opened(name).source.notes.folder for name in ("old", "gone", "recent", "leased")}
    download, theirs = Path("cache/download-0123456789abcdef"), Path("cache/mine-0123456789abcdef")
    for folder in (download, theirs):
        write(folder, 1, 100)
    leases.marker_of(download).touch()
    for folder in (download, theirs, entries["old"], entries["leased"]):
        age(folder, 3)
    shutil.rmtree("gone"), shutil.rmtree("leased")
    held = leases._lease(entries["leased"] / ".lease-0123456789abcdef")
    with held.acquire():
        assert opened("new1", "440KB").cached and sources() == ["leased", "new1", "old", "recent"]
        assert opened("new2", "440KB").cached and sources() == ["leased", "new1", "new2", "recent"]
        assert not opened("new3", "440KB").cached and len(sources()) == 5
    assert (download / "000").exists() and (theirs / "000").exists()


def test_a_lease_from_another_machine_holds_for_a_day():
    lease = Path("entry/.lease-0123456789abcdef")
    lease.parent.mkdir()
    script = f"""
import os, socket, pathlib
socket.gethostname = lambda: "elsewhere"
from datamods.pipeline.cache import leases
held = leases._lease(pathlib.Path("{lease}"))
held.acquire()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert leases.in_use(lease.parent)
    age(lease.parent)
    assert not leases.in_use(lease.parent)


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
