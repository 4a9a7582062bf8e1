from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import datamods
from datamods import ConfigError, DataError
from datamods.modules.scenes.demo import demo_scenes
from datamods.modules.scenes.records import LAYOUTS, layout_of
from tests.support import everything, example, room, rooms, take, tetrominoes, write_records

SUMS = [63600, 95400, 79500, 79500, 63600, 63600, 79500, 63600, 79500, 79500]


def test_a_made_up_tetrominoes_file():
    path, written = tetrominoes()
    scenes = everything(datamods.load("tetrominoes", f"data.path={path}", "data.val_fraction=0"))
    for name in written[0]:
        scale = 255 if name in ("image", "mask") else 1
        np.testing.assert_allclose(scale * scenes[name], [scene[name] for scene in written], atol=1e-4)
    np.testing.assert_equal(take(datamods.read_scenes(path, dataset="tetrominoes"), 99), written)


def test_the_real_tetrominoes_file(shared):
    path = shared / "multi_object/tetrominoes_mini.tfrecords"
    scenes = everything(datamods.load("tetrominoes", f"data.path={path}", "data.val_fraction=0"))
    assert np.rint(255 * scenes["image"]).sum(axis=(1, 2, 3)).tolist() == SUMS
    assert (scenes["mask"].sum(axis=(2, 3, 4)) == [925, 100, 100, 100]).all()
    assert [scenes[name][0].tolist() for name in ("x", "y", "shape")] == [
        [0, 22, 11, 24],
        [0, 0, 19, 20],
        [0, 6, 5, 15],
    ]
    streamed = take(datamods.read_scenes(path, dataset="tetrominoes", read_buffer_size=100, map_parallel_calls=2), 99)
    assert [scene["image"].sum() for scene in streamed] == SUMS
    np.testing.assert_array_equal([scene["mask"] for scene in streamed], scenes["mask"] * np.uint8(255), strict=True)


def parsed_as_the_original(path, layout):
    stored = dict(layout.shapes)
    if layout.dataset == "multi_dsprites":
        stored["mask"] = (64, 64, layout.entities, 1)
    if layout.dataset == "cater":
        stored |= {"image": (), "mask": (), "object_positions": (11, 33, 3)}
    spec = {
        name: tf.io.FixedLenFeature(shape, tf.float32 if name in layout.floats else tf.string)
        for name, shape in stored.items()
    }
    record = next(iter(tf.data.TFRecordDataset(path, "ZLIB" if layout.dataset == "cater" else "GZIP")))
    scene = {
        n: v if n in layout.floats else tf.io.decode_raw(v, tf.uint8)
        for n, v in tf.io.parse_single_example(record, spec).items()
    }
    if layout.dataset == "multi_dsprites":
        scene["mask"] = tf.transpose(scene["mask"][..., 0], [2, 0, 1, 3])
    if layout.dataset == "cater":
        scene["object_positions"] = tf.transpose(scene["object_positions"], [1, 0, 2])
    return {name: value.numpy().reshape(layout.shapes[name]) for name, value in scene.items()}


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: f"{layout.dataset}-{layout.variant}")
def test_every_variant_is_written_for_plain_tensorflow_and_read_back(layout):
    rng = np.random.default_rng(0)
    scene = next(demo_scenes(layout)) | {name: rng.random(shape, np.float32) for name, shape in layout.floats.items()}
    datamods.write_scenes("a.tfrecords", [scene], layout.variant, layout.dataset)
    theirs = parsed_as_the_original("a.tfrecords", layout)
    ours = everything(
        datamods.load(layout.dataset, "data.path=a.tfrecords", f"data.variant={layout.variant}", "data.batch_size=1")
    )
    for name, value in scene.items():
        np.testing.assert_array_equal(theirs[name], value * 255 if name == "mask" else value)
        np.testing.assert_allclose(ours[name][0], value / 255 if name == "image" else value, atol=1e-7)


def test_a_wrong_variant_names_the_right_one():
    with pytest.raises(DataError, match=r"record 0: 'mask' holds 4 entities.*Try data.variant=empty_room\."):
        datamods.load("objects_room", f"data.path={rooms(entities=4)}")
    with pytest.raises(DataError, match="Try data=objects_room data.variant=train"):
        datamods.read_scenes(rooms(), dataset="tetrominoes")
    with pytest.raises(ConfigError, match="Did you mean six_objects"):
        datamods.load("objects_room", "data.variant=six_object")


def test_masks_that_overlap_or_leave_gaps_are_kept_and_soft_ones_are_refused():
    scene = room(0)
    scene["mask"][:, :5], scene["mask"][:, -5:] = 255, 0
    module = datamods.ObjectsRoom(path=write_records("a.tfrecords", [example(**scene)]))
    np.testing.assert_array_equal(everything(module)["mask"][0], scene["mask"] == 255)
    scene["mask"][:, -1, 0, 0] = [0, 9, 0, 200, 0, 0, 0]
    with pytest.raises(DataError, match="holds the value 9.*data.masks=argmax"):
        datamods.ObjectsRoom(path=write_records("b.tfrecords", [example(**scene)])).prepare()
    assert everything(datamods.ObjectsRoom(path="b.tfrecords", masks="argmax"))["mask"][0, :, -1, 0, 0].argmax() == 3


def test_a_limit_reads_no_further_into_a_stream():
    path = rooms(count=40)
    path.write_bytes(path.read_bytes()[:200_000])
    assert everything(datamods.ObjectsRoom(path=path, limit=5, val_fraction=0))["index"].tolist() == list(range(5))


def test_the_papers_splits_crop_and_filter():
    layout = layout_of("clevr", "train")
    scenes = [scene | {"pixel_coords": np.full((11, 3), 100.0)} for scene in demo_scenes(layout, 8)]
    datamods.write_scenes("clevr.tfrecords", scenes, dataset="clevr")
    settings = ["experiment=clevr6", "data.path=clevr.tfrecords", "data.records.train=[0,6]", "data.records.test=[6,8]"]
    module = datamods.load("clevr", *settings, "data.max_objects=4", "data.batch_size=2")
    kept = [number for number, scene in enumerate(scenes[:6]) if scene["visibility"].sum() <= 5]
    ours, scene = everything(module), scenes[kept[0]]
    assert ours["index"].tolist() == kept and 0 < len(kept) < 6 and "val" not in module.splits
    np.testing.assert_allclose(
        ours["image"][0], tf.image.resize(scene["image"][29:221, 64:256], [128, 128]) / 127.5 - 1, atol=0.004
    )
    np.testing.assert_array_equal(
        ours["mask"][0], tf.image.resize(scene["mask"][:, 29:221, 64:256] * 1, [128, 128], "nearest")
    )
    np.testing.assert_allclose(ours["pixel_coords"][0, 0], [24, 71 / 1.5, 100], rtol=1e-6)
    with pytest.raises(ConfigError, match="share none with another split"):
        datamods.load("clevr", *settings, "data.records.val=[5,7]")


@pytest.mark.parametrize(
    ("op", "left"),
    [("flip", {"color", "visibility"}), ("shift", {"color"}), ("hue", {"x", "y", "shape", "visibility"})],
)
def test_factors_that_an_op_makes_untrue_are_left_out(op, left):
    datamods.write_scenes("t.tfrecords", demo_scenes(layout_of("tetrominoes", "train"), 3), dataset="tetrominoes")
    module = datamods.load("tetrominoes", "data.path=t.tfrecords", f"data.augment.{op}.p=0.5")
    assert set(module.train_dataset().element_spec) == {"index", "image", "mask", *left}
    assert {"x", "color", "visibility"} < set(module.eval_dataset().element_spec)


def test_a_folder_of_training_and_test_files_is_not_trained_on_whole():
    rooms("all/rooms_train.tfrecords", 2), rooms("all/rooms_test.tfrecords", 2)
    with pytest.raises(DataError, match="holds both training files"):
        datamods.ObjectsRoom(path=Path("all")).prepare()
