import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import datamods
from datamods import Cache
from datamods.pipeline.cache import leases
from tests.cache.support import age, assert_no_litter, counted, opened, sources, write
from tests.support import rooms, take, wait_for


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
