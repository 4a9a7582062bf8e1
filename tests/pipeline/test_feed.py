import itertools
import mmap
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import datamods
from datamods.augment import Canvas, Field, Frame, picture_ops
from datamods.augment.augmenter import Augmenter
from datamods.pipeline.feed import Feed, Planned, ReplicaSlice
from datamods.tf_data.datasets import as_dataset
from datamods.views import Views
from tests.support import ROOT, SMALL, joined, photos, pixels, rooms, save, small, take


def test_a_subclass_reads_what_works_as_arrays_and_finishes_single_batches():
    class Centred(datamods.ObjectsRoom):
        def read(self, split, picks):
            examples = super().read(split, picks)
            return examples | {"image": np.where(examples["image"] == 7, 9, examples["image"])}

        def finish(self, batch):
            return {"image": batch["image"], "mean": tf.reduce_mean(batch["image"])}

    for batch in take(Centred(path=rooms(), batch_size=2, value_range=(0, 255)).train_dataset(), 3):
        assert 7 not in batch["image"] and batch["mean"] == pytest.approx(batch["image"].mean(), rel=1e-4)


def test_a_read_that_copies_is_asked_for_few_examples_at_a_time():
    counts = []

    class Copying(datamods.ObjectsRoom):
        def read(self, split, picks):
            counts.append(len(picks.index))
            examples = super().read(split, picks)
            return examples | {"image": np.asarray(examples["image"]).repeat(8, axis=1).repeat(8, axis=2)}

    next(Copying(path=rooms(), batch_size=2).train_batches())
    assert max(counts) * 512 * 512 * 3 <= 2**25


def test_arithmetic_in_finish_stays_float32_and_fields_that_a_batch_cannot_hold_are_named():
    def first(more):
        class Own(datamods.ObjectsRoom):
            def finish(self, batch):
                return batch | {"more": more(batch)}

        return next(Own(path=rooms(), batch_size=2).train_batches())["more"]

    assert first(lambda batch: batch["image"] - [0.4, 0.5, 0.6]).dtype == np.float32
    assert first(lambda batch: tf.cast(batch["image"], tf.float64)).dtype == np.float64
    for more in (lambda batch: np.flatnonzero(batch["image"] > 0.9), lambda batch: {"index": batch["index"]}):
        with pytest.raises(datamods.ConfigError, match="`finish` gives .*'more'"):
            first(more)


def test_a_cache_past_four_gigabytes_is_read_in_place_to_its_last_byte():
    size, picture = 5 * 2**30, pixels(0, 4, 4)
    with open("sparse.bin", "wb+") as file:
        file.seek(size - picture.nbytes)
        file.write(picture.tobytes())
        file.flush()
        values = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    views = Views(values, np.array([0, size - picture.nbytes]), np.array([picture.shape] * 2))
    augmenter = Augmenter({}, Canvas(fields={"image": Field("image"), "mask": Field("mask")}, frame=Frame(size=(4, 4))))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for field in augmenter.plan({"image": views, "mask": views}, None).render(0, 2).values():
        np.testing.assert_array_equal(field, [0 * picture, picture])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**20  # Kilobytes.


@settings(max_examples=25)
@given(
    size=st.sampled_from([1, 3, 40]),
    start=st.integers(0, 200),
    count=st.integers(1, 700),
    replicas=st.integers(1, 2),
    width=st.sampled_from([1, 2**10]),
    finishes=st.booleans(),
)
def test_batches_that_share_a_plan_or_a_chunk_come_one_by_one_and_in_order(
    size, start, count, replicas, width, finishes
):
    def plan(positions):
        return Planned(lambda first, stop: {"at": positions[first:stop], "ballast": np.empty((stop - first, width))}, 0)

    finish = (lambda batch: batch | {"at": batch["at"][::-1]}) if finishes else None
    ours = ReplicaSlice(replicas, replicas, 2 * replicas)
    feed = Feed(plan, finish, size=size, replicas=ours, steps=range(start, start + count))
    expected = (
        np.arange((start + count) * ours.total * size).reshape(-1, 2, replicas, size)[start:, 1].reshape(-1, size)
    )
    for batches in (feed, as_dataset(feed).as_numpy_iterator()):
        np.testing.assert_array_equal([batch["at"] for batch in batches], expected[:, ::-1] if finishes else expected)


@pytest.mark.parametrize("name", SMALL)
def test_numpy_batches_are_those_of_the_datasets_and_are_writable(name):
    module = datamods.load(name, *small(name), "data.augment.noise.p=0.5")
    ours = [*itertools.islice(module.train_batches(5), 3), *module.eval_batches("val")]
    theirs = [*take(module.train_dataset(5), 3), *module.eval_dataset("val").as_numpy_iterator()]
    np.testing.assert_equal(ours, theirs)
    assert all(type(value) is np.ndarray and value.flags.writeable for batch in ours for value in batch.values())
    assert all(spec.shape.is_fully_defined() for spec in module.train_dataset().element_spec.values())


@pytest.mark.parametrize("interface", ["train_batches", "train_dataset"])
def test_a_batch_that_is_still_held_is_never_overwritten_and_others_are_reused(interface, monkeypatch):
    monkeypatch.setattr("datamods.pipeline.feed._CHUNK", 1)
    batches = iter(getattr(datamods.load("objects_room", *small("objects_room")), interface)())
    held = [next(batches)["image"], np.asarray(memoryview(next(batches)["image"]))[1, 2:]]
    copies, places = [np.array(part) for part in held], set()
    for _ in range(300):
        places.add(np.asarray(memoryview(next(batches)["image"])).ctypes.data)
    np.testing.assert_equal([np.asarray(part) for part in held], copies)
    assert len(places) < 100


def test_batches_are_the_same_bit_for_bit_with_any_threads_and_chunks(monkeypatch):
    module = datamods.load("pose", *small("pose"), *(f"data.augment.{op}.p=0.5" for op in picture_ops()))
    usual, threads = list(itertools.islice(module.train_batches(), 40)), cv2.getNumThreads()
    for workers, chunk in ((1, 1), (5, 2**19)):
        monkeypatch.setattr("datamods.pipeline.feed.workers", lambda workers=workers: workers)
        monkeypatch.setattr("datamods.pipeline.feed._CHUNK", chunk)
        np.testing.assert_equal(list(itertools.islice(module.train_batches(), 40)), usual)
    assert cv2.getNumThreads() == threads


def test_batches_and_the_data_commands_never_load_tensorflow():
    script = f"""
import sys, cv2, datamods
from datamods.commands.main import main
cv2.setNumThreads(7)
for name, overrides in { {name: small(name) for name in SMALL} }.items():
    module = datamods.load(name, *overrides)
    assert next(module.train_batches()) and list(module.eval_batches("val"))
    for command in (["check"], ["stats"], *[["convert", "--out", name + "-records"]] * (name != "images"), ["cache"]):
        more = {{"pose": ["data.size=32"], "clips": ["data.record_shape=[2,8,8]"]}}.get(name, [])
        main([*command, "data=" + name, *overrides, *more])
assert not {{"tensorflow", "keras", "tensorboard"}} & set(sys.modules) and cv2.getNumThreads() == 7
main(["preview", "data=" + name, *overrides])
assert not {{"tensorflow", "keras"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_kernels_are_cached_for_a_package_in_which_nothing_can_be_written():
    shutil.copytree(ROOT / "datamods", "site/datamods", ignore=shutil.ignore_patterns("__pycache__"))
    Path("site/datamods/augment/kernels/__pycache__").touch()  # A folder's permissions would not stop root.
    script = """
import numpy as np
from datamods.augment.kernels import values
print(values.rounded(np.float32([1.5])), sum(values._round.stats.cache_hits.values()), "site" in values.__file__)
"""

    def run(home):
        env = os.environ | {"PYTHONPATH": "site", "XDG_CACHE_HOME": os.path.abspath(home), "NUMBA_CACHE_DIR": ""}
        return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True).stdout

    assert [run("home"), run("home"), run("site/datamods/py.typed")] == ["[2] 0 True\n", "[2] 1 True\n", "[2] 0 True\n"]


def test_a_batch_is_the_same_bit_for_bit_wherever_the_run_starts_with_every_op_on():
    module = datamods.load(
        "objects_room", *small("objects_room"), *(f"data.augment.{op}.p=0.8" for op in picture_ops())
    )
    straight, resumed = joined(take(module.train_dataset(), 70)[61:]), joined(take(module.train_dataset(61), 9))
    np.testing.assert_equal(straight, resumed)


def test_pictures_that_are_enlarged_and_pictures_in_the_cache_make_one_data_set():
    save(photos() / "small.png", pixels(0, 12, 20))
    module = datamods.SuperResolution(path="photos", crop=32, batch_size=1, val_fraction=0)
    np.testing.assert_equal(take(module.train_dataset(), 14), [module.sample(np.array([at])) for at in range(14)])


@pytest.mark.parametrize("interface", ["train_batches", "train_dataset"])
@pytest.mark.parametrize(("ending", "code"), [("kept = batches", 0), ("raise KeyError", 1)])
@pytest.mark.system
def test_a_program_may_end_quietly_while_a_slow_batch_is_being_read(interface, ending, code):
    script = f"""
import time, datamods, datamods.pipeline.feed

datamods.pipeline.feed._CHUNK = datamods.pipeline.feed._PLAN = 1

class Slow(datamods.ObjectsRoom):
    def read(self, split, picks):
        time.sleep(0.3)
        return super().read(split, picks)

def main():
    global kept
    batches = iter(Slow(path="{rooms()}", batch_size=2, val_fraction=0).{interface}())
    for _ in range(3):
        next(batches)
    {ending}

main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("Traceback")) == (code, code)


def test_the_eager_iterator_is_tensorflows_in_every_use():
    dataset = datamods.load("embeddings", *small("embeddings"), "data.episode=null").eval_dataset("train")
    expected = list(dataset.map(lambda batch: batch).as_numpy_iterator())
    np.testing.assert_equal(tf.nest.map_structure(np.asarray, list(dataset)), expected)
    batches = iter(dataset)
    assert isinstance(batches, tf.data.Iterator) and len(dataset) == len(expected) > 2
    ways = next, tf.function(lambda own: next(own)), lambda own: own.get_next_as_optional().get_value()
    np.testing.assert_equal([tf.nest.map_structure(np.asarray, way(batches)) for way in ways], expected[:3])
    assert tf.function(lambda: dataset.reduce(0, lambda count, _: count + 1))() == len(expected)
