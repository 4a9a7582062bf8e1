import itertools
import json
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import datamods
from datamods import ConfigError, DataError, FromIndexable
from datamods.formats.video import Scaling, Video
from datamods.testing import check_datamodule
from tests.support import class_images, everything, people, photos, pixels, result, room, rooms, vectors, videos

PLAIN = {"size": 16, "episode": None, "val_fraction": 0}
IMAGES, LABELS = pixels(0, 12, 16, 16), np.arange(12) % 3


def assert_like(files, items):
    """Items give the batches of the files that they were read from."""
    ours, theirs = (module.replace(val_fraction=0) for module in (files.replace(path=FromIndexable(items)), files))
    np.testing.assert_equal(*(list(itertools.islice(module.train_batches(), 3)) for module in (ours, theirs)))
    check_datamodule(files.replace(path=FromIndexable(items, version=type(files).__name__)))


def test_pictures():
    files = sorted(class_images(classes=12).glob("*/*.png"), key=lambda file: (int(file.parent.name[1:]), file.name))
    items = [(Image.open(file), file.parent.name) for file in files]
    assert_like(
        datamods.FewShot(path="classes", size=16, episode={"ways": 2, "queries": 2, "shots": 1, "count": 3}), items
    )


def test_embeddings():
    with np.load(vectors()) as arrays:
        columns = {"embedding": arrays["embeddings"], "label": arrays["labels"]}
    assert_like(datamods.Embeddings(path="vectors.npz", episode=None), columns)


def test_super_resolution():
    items = [file.read_bytes() for file in sorted(photos().iterdir())]
    assert_like(datamods.SuperResolution(path="photos", crop=32, batch_size=4), items)


def test_clips():
    files = sorted(videos().glob("*/*.avi"))
    items = [{"clip": Video(str(file), Scaling(lambda shape: shape))[:], "label": file.parent.name} for file in files]
    assert_like(datamods.Clips(path="videos", frames=4, size=32, short_side=32, batch_size=4), items)


def test_scenes():
    assert_like(datamods.ObjectsRoom(path=rooms(), batch_size=4), [room(seed) for seed in range(10)])


def test_people_and_those_of_one_photo_stay_together():
    items = [
        {
            "image": np.asarray(Image.open(f"people/{entry['image_id']}.png")),
            "keypoints": np.reshape(entry["keypoints"], (-1, 3))[:, :2] + 0.5,
            "box": np.reshape(entry["bbox"], (2, 2)).cumsum(axis=0).ravel(),
        }
        for entry in json.loads(people().read_text())["annotations"]
    ]
    skeleton = datamods.Skeleton(names=["head", "left hand", "right hand"], flip_pairs=[(1, 2)])
    assert_like(files := datamods.Pose(path="people", size=32, batch_size=4, skeleton=skeleton), items)
    held = files.replace(path=FromIndexable(items), val_fraction=0.5).split("val").index
    assert len(held) == 6 and (held[1::2] == held[::2] + 1).all()


def hugging_face():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(img=datasets.Image(), fine=datasets.ClassLabel(names=["z", "y", "x"]))
    rows = datasets.Dataset.from_dict({"img": list(map(Image.fromarray, IMAGES)), "fine": LABELS}, features)
    return FromIndexable(rows, rows["fine"], fields={"image": "img"}, thread_safe=True)


def hdf5():
    with h5py.File("set.h5", "w") as file:
        file["x"], file["y"] = IMAGES, LABELS
    return FromIndexable(h5py.File("set.h5"), fields={"image": "x", "label": "y"})


class OneBuffer:
    """Neither safe in threads, nor giving arrays of their own."""

    def __init__(self):
        self.buffer = np.empty_like(IMAGES[0])

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.buffer[:] = IMAGES[index]
        time.sleep(0.001)
        return LABELS[index], self.buffer


@pytest.mark.parametrize(
    "make",
    [
        hugging_face,
        hdf5,
        lambda: FromIndexable(IMAGES, LABELS),
        lambda: FromIndexable(list(zip(IMAGES, LABELS[:, None]))),
        lambda: FromIndexable(OneBuffer(), fields={"label": 0, "image": 1}),
    ],
)
def test_each_kind_of_object_gives_its_items(make):
    rows = everything(datamods.FewShot(path=make(), value_range=(0, 255), batch_size=2, **PLAIN))
    np.testing.assert_array_equal(rows["image"], IMAGES)
    np.testing.assert_array_equal(rows["label"], LABELS)


def test_classes_name_numbers_in_every_split():
    train, val = FromIndexable(IMAGES, LABELS, classes="zyx"), FromIndexable(255 - IMAGES[:2], ["x", "z"])
    module = datamods.FewShot(path=train, val_path=val, **PLAIN)
    assert module.class_names == ["z", "y", "x"] and everything(module, "val")["label"].tolist() == [2, 0]


def test_groups_stay_in_one_split():
    module = datamods.FewShot(
        path=FromIndexable(IMAGES, LABELS, groups=np.arange(12) // 3), **PLAIN | {"val_fraction": 0.5}
    )
    assert (
        np.bincount(module.split("val").index // 3, minlength=4).tolist().count(3) == 2 == len(module.split("val")) / 3
    )


def test_items_are_cached_only_under_a_version_and_never_served_stale_without_one():
    def first(images, labels=LABELS, **options):
        items = FromIndexable(images, labels, **options)
        module = datamods.FewShot(path=items, value_range=(0, 255), cache={"dir": "cache"}, **PLAIN)
        rows = everything(module)
        return module.data.table().cached, (rows["image"] == images).all() and (rows["label"] == labels).all()

    edited = IMAGES.copy()
    edited[5] = 0
    assert first(IMAGES) == first(edited) == (False, True) and not Path("cache").exists()
    assert first(IMAGES, version="1") == first(edited, version="2") == (True, True)
    assert first(IMAGES[::-1], version="1") == first(IMAGES, LABELS[::-1], version="1") == (True, True)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (lambda: FromIndexable(IMAGES / 255, LABELS), "item 0: 'image' should be uint8"),
        (lambda: FromIndexable(IMAGES.transpose(0, 3, 1, 2), LABELS), r"shaped \[H, W, 3 or 1\]"),
        (lambda: FromIndexable(IMAGES), "item 0: it has no 'label'"),
        (lambda: FromIndexable(IMAGES, LABELS[1:]), "different lengths"),
        (lambda: FromIndexable(IMAGES, np.eye(3)[LABELS]), "each item has one class"),
        (lambda: FromIndexable(IMAGES, LABELS - 1), "item 0: the label '-1' is out of range"),
        (lambda: FromIndexable(IMAGES, LABELS, classes="ab"), "numbers below 2"),
        (lambda: FromIndexable([{"img": IMAGES[0], "label": 0}]), r"no 'image', only \['img', 'label'\]"),
        (lambda: FromIndexable(IMAGES, LABELS, fields={"picture": 0}), "but this data has"),
        (lambda: FromIndexable([]), "has no items"),
        (lambda: FromIndexable(iter(IMAGES)), "needs an object with len"),
    ],
)
def test_items_that_could_be_misread_are_refused(items, message):
    with pytest.raises((DataError, ConfigError), match=message):
        next(datamods.FewShot(path=items(), **PLAIN).train_batches())


def test_the_training_items_cannot_validate():
    with pytest.raises(ConfigError, match="the training data itself"):
        datamods.FewShot(path=(items := FromIndexable(IMAGES, LABELS)), val_path=items, **PLAIN).prepare()


def test_a_run_takes_items_from_a_function_and_resumes_and_scores(cli):
    Path("my_items.py").write_text(
        "import datamods, numpy as np\n"
        "def load():\n"
        "    return datamods.FromIndexable(np.load('x.npy'), np.arange(30) % 3)\n"
    )
    np.save("x.npy", np.random.default_rng(0).normal(size=(30, 4)))
    start = ["data=embeddings", "model=linear_probe", "+data.path={_target_:my_items.load}", "data.batch_size=4"]
    cli("train", *start, "trainer.steps=2", "hydra.run.dir=run")
    cli("train", "resume=run", "trainer.steps=4")
    cli("eval", "run", "--out", "scored")
    assert result("scored")["metrics"]["loss"] == pytest.approx(result("run")["metrics"]["loss"])
    np.save("x.npy", np.random.default_rng(1).normal(size=(30, 4)))
    assert "has changed" in cli("train", "resume=run", "trainer.steps=6", code=1).err
