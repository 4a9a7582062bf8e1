import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datamods
from datamods import Cache, DataError
from datamods.formats import tfrecord
from datamods.modules.scenes.sources import SceneSource
from tests.cache.support import DECODED, Bytes, assert_no_litter, counted, opened, values, write
from tests.support import everything, pixels, rooms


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
