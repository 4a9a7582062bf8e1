"""Messy folders and damaged files, for every datamodule."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import datamods
from datamods import DataError
from tests.support import (
    SMALL,
    embedding,
    everything,
    example,
    gaussians,
    pixels,
    png,
    result,
    room,
    rooms,
    small,
    take,
    vectors,
    write_records,
)

# For each datamodule that reads records: a sound record, and the settings that read it.
RECORDS = {
    "objects_room": (lambda at: example(**room(at)), []),
    "clips": (
        lambda at: example(images=pixels(at, 2, 8, 8).tobytes(), label=at % 2),
        ["data.record_shape=[2,8,8]", "data.frames=2", "data.size=8"],
    ),
    "pose": (lambda at: example(image=pixels(at, 16, 16).tobytes(), heatmaps=gaussians([(at, 3)], 16)), []),
    "few_shot": (lambda at: example(image=png(pixels(at, 8, 8)), label=at % 2), ["data.episode=null", "data.size=8"]),
    "embeddings": (lambda at: embedding([at, 1.5], at % 2, early=True), ["data.episode=null"]),
}


def load_records(name, path, *more):
    return datamods.load(
        name, f"data.path={path}", "data.val_fraction=0", "data.batch_size=2", *RECORDS[name][1], *more
    )


def first_batch(name, path, *more):
    return take(datamods.load(name, f"data.path={path}", *SMALL[name][1], *more).train_dataset())[0]


@pytest.mark.parametrize("name", SMALL)
def test_a_messy_folder_gives_the_batches_of_a_clean_one(name, monkeypatch, tmp_path):
    clean, messy = Path("clean"), Path("my données [v2], a=b*")
    clean.mkdir()
    monkeypatch.chdir(clean)
    leaf = SMALL[name][0]().relative_to(tmp_path / clean)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(clean, messy)
    for folder in [path for path in messy.rglob("*") if path.is_dir()]:
        for stray in (
            ".DS_Store",
            "._0.png",
            "._0.avi",
            "Thumbs.db",
            "notes.md",
            "__MACOSX/0.png",
            ".ipynb_checkpoints/0.png",
        ):
            (folder / stray).parent.mkdir(exist_ok=True)
            (folder / stray).write_text("junk")
    if name in ("sr", "clips", "few_shot"):
        for file in list(messy.rglob("1.*")):
            file.rename(file.with_suffix(file.suffix.upper()))
        (messy / leaf / "loop").symlink_to(tmp_path / messy / leaf)
    for path in messy.rglob("*"):
        path.chmod(0o555)
    Path("link").symlink_to(messy)
    monkeypatch.setenv("HOME", str(tmp_path))
    before = sorted(messy.rglob("*"))
    expected = first_batch(name, clean / leaf, "data.val_fraction=0")
    for path in (messy / leaf, f"~/link/{leaf}"):
        for field, value in first_batch(name, path, "data.val_fraction=0").items():
            np.testing.assert_array_equal(value, expected[field])
    assert sorted(messy.rglob("*")) == before


@pytest.mark.parametrize("name", SMALL)
def test_a_wrong_path_or_an_empty_folder_is_an_error_and_never_demo_data(name):
    Path("empty").mkdir()
    for path, message in (("absent", "absent: no such file or folder"), ("empty", "empty: found no")):
        with pytest.raises(DataError, match=message):
            datamods.load(name, f"data.path={path}")


@pytest.mark.parametrize("name", RECORDS)
def test_shards_in_any_compression_with_extra_features_read_as_one_file(name):
    records = [RECORDS[name][0](at) for at in range(6)]
    expected = everything(load_records(name, write_records("one.tfrecords", records)))
    for shard, compression in enumerate(("GZIP", "", "ZLIB")):
        write_records(
            f"shards/a.tfrecords-{shard + 8}-of-11",
            [example(extra=1) + r for r in records[2 * shard :][:2]],
            compression,
        )
    for field, value in everything(load_records(name, "shards/a.*")).items():
        np.testing.assert_array_equal(value, expected[field])


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("name", RECORDS)
def test_damaged_records_stop_the_run_or_are_skipped(name, compression):
    import gzip

    records = [RECORDS[name][0](at) for at in range(6)]
    sound, end = write_records("a.tfrecords", records).read_bytes(), sum(len(record) + 16 for record in records[:4])
    flipped = sound[: end - 9] + bytes([sound[end - 9] ^ 1]) + sound[end - 8 :]
    faults = [
        (flipped, "record 3: the data fails its checksum", [0, 1, 2, 4, 5]),
        (sound[: end - 9], "record 3: .*truncated", [0, 1, 2]),
    ]
    for data, message, left in faults:
        Path("a.tfrecords").write_bytes(gzip.compress(data) if compression else data)
        with pytest.raises(DataError, match=f"a.tfrecords, {message}"):
            load_records(name, "a.tfrecords")
        assert load_records(name, "a.tfrecords", "data.skip_bad=true").split("train").index.tolist() == left
        with pytest.raises(DataError, match=message):  # Not even from the cache that skipping made.
            load_records(name, "a.tfrecords")


@pytest.mark.parametrize("name", RECORDS)
def test_an_empty_file_or_one_of_another_format_is_named(name):
    for data, message in ((b"", "the file is empty"), (b"<html>Not found</html>", "not a TFRecord file")):
        Path("a.tfrecords").write_bytes(data)
        with pytest.raises(DataError, match=f"a.tfrecords, record 0: {message}"):
            load_records(name, "a.tfrecords")
    with pytest.raises(DataError, match=r"a.tfrecords, record 0: no feature .*found: 'other'"):
        load_records(name, write_records("a.tfrecords", [example(other=1)]))


def test_a_cut_gzip_stream_is_an_error_even_between_records(cli):
    path = rooms(count=3)
    path.write_bytes(path.read_bytes()[:-4])
    outcome = cli("train", f"data.path={path}", code=1)
    assert outcome.err.count("\n") == 1 and "rooms.tfrecords, record 3" in outcome.err and "truncated" in outcome.err


@pytest.mark.parametrize(
    ("name", "file"),
    [("sr", "photos/3.png"), ("clips", "videos/c1/1.avi"), ("pose", "people/3.png"), ("few_shot", "classes/c1/2.png")],
)
def test_a_damaged_image_or_video_stops_the_run_or_is_skipped_cached_or_not(name, file):
    settings = small(name)
    os.truncate(file, 60)
    with pytest.raises(DataError, match=f"{file}.*data.skip_bad=true"):
        datamods.load(name, *settings)
    cached, direct = (
        datamods.load(name, *settings, "data.skip_bad=true", f"data.cache.enabled={on}") for on in (True, False)
    )
    assert cached.data.tables[0].skipped == direct.data.tables[0].skipped and file in cached.data.tables[0].skipped[0]
    for field, value in take(cached.train_dataset())[0].items():
        np.testing.assert_array_equal(take(direct.train_dataset())[0][field], value)


def test_uncached_damage_is_one_message_and_skipping_is_counted(cli):
    values = dict(np.load(vectors()))
    values["embeddings"][7, 2] = np.nan
    np.savez("vectors.npz", **values)
    settings = [
        "data=embeddings",
        "data.path=vectors.npz",
        "data.episode=null",
        "data.batch_size=2",
        "data.val_fraction=0",
    ]
    assert cli("train", *settings, "data.cache.enabled=false", code=1).err.splitlines() == [
        f"Error: {Path('vectors.npz').absolute()}, row 7: the embedding holds NaN or infinity. "
        "Write it again, or remove it."
    ]
    assert "row 7" in cli("train", *settings, "data.skip_bad=true", "trainer.steps=1", "hydra.run.dir=run").out
    assert result("run")["skipped"] == 1 and set(result("run")["metrics"]) == {
        "train/loss",
        "train/accuracy",
        "train/top5_accuracy",
    }


@pytest.mark.parametrize(("name", "folder"), [("clips", "videos"), ("few_shot", "classes")])
def test_an_empty_class_is_an_error(name, folder):
    settings = small(name)
    Path(folder, "c9").mkdir()
    with pytest.raises(DataError, match="c9: this class is empty"):
        datamods.load(name, *settings)


def test_an_empty_split_is_an_error():
    with pytest.raises(DataError, match="no 'val' split.*data.val_path"):
        datamods.ObjectsRoom(path=rooms(count=1)).eval_dataset("val")


def test_a_label_out_of_range_or_an_odd_shape_is_named():
    def load(*records, more=()):
        load_records("embeddings", write_records("a.tfrecords", records), *more)

    with pytest.raises(DataError, match="record 1: the label -1 is out of range"):
        load(embedding([1], 0, False), embedding([1], -1, False))
    with pytest.raises(DataError, match="record 1: its class '2' is out of range"):
        load(embedding([1], 0, False), embedding([1], 2, False), more=["data.classes=[a,b]"])
    with pytest.raises(DataError, match=r"record 1: 'embedding' is float32 \(2,\), but float32 \(1,\)"):
        load(embedding([1], 0, False), embedding([1, 2], 0, False))
