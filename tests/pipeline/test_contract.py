"""What a plugin's author can get wrong, and what they can reuse."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import datamods
from datamods import ConfigError, pictures
from datamods.augment import Canvas, Field, Flip, Frame, Shift
from datamods.tasks import Classification
from datamods.testing import check_datamodule
from tests.support import people, photos, save, smooth

IMAGE = {"image": Field("image", value_range=(0, 1))}


def plugin(fields, more=lambda image: {"mask": (image[..., :1] > 128).astype(np.uint8)}, last=None, **settings):
    class Source(datamods.Source):
        def decode(self, index):
            image = datamods.read_image(self.files[index])[:16, :24]
            return {"image": image, **more(image)}

    class Module(datamods.DataModule):
        def source(self, path):
            return Source(path, sorted(map(str, Path(path).iterdir())))

        def canvas(self, training):
            return Canvas(fields=IMAGE | fields, frame=Frame(size=(16, 24), value_range=(0, 1)))

        def finish(self, batch):
            return batch | last(self, batch) if last else batch

        def pair(self, batch):
            return batch["image"], batch["index"]

        def draw(self, example):
            return pictures.to_pixels(example["image"], (0, 1))

    return Module(**{"path": photos(), "batch_size": 4, "augment": {"flip": Flip()}} | settings)


def test_a_canvas_must_name_the_stored_fields():
    check_datamodule(plugin({"mask": Field("mask")}))
    with pytest.raises(ConfigError, match="has a field 'masks', but examples do not. Did you mean mask"):
        next(plugin({"masks": Field("mask")}).train_batches())
    with pytest.raises(ConfigError, match="'mask' has the height and width of 'image', but would not move"):
        next(plugin({}).train_batches())
    with pytest.raises(ConfigError, match="Did you mean mask"):
        plugin({"mask": Field("masks")}).prepare()
    check_datamodule(plugin({"mask": Field("fact"), "depth": Field("maps", optional=True)}))


def test_the_check_proves_that_labels_follow_even_with_every_op_off():
    def stale(module, batch):
        return {"mask": module.split("train").table.read(batch["index"].clip(0))["mask"][..., 0]}

    with pytest.raises(AssertionError, match="'mask' follows the picture"):
        check_datamodule(plugin({"mask": Field("mask")}, last=stale, augment=None))
    with pytest.raises(ConfigError, match="would not move"):
        check_datamodule(plugin({}, augment=None))
    with pytest.raises(AssertionError, match="'at' follows the picture"):
        swapped = lambda _, batch: {"at": batch["at"][..., ::-1]}  # noqa: E731
        check_datamodule(plugin({"at": Field("points")}, lambda _: {"at": np.float32([[3, 5]])}, swapped))


def test_points_and_boxes_that_are_not_declared_fail_the_check():
    for name, values in (("at", np.float32([[3, 5]])), ("box", np.float32([1, 2, 8, 9]))):
        with pytest.raises(AssertionError, match=f"'{name}', which is shaped like points or a box"):
            check_datamodule(plugin({}, lambda _, extra={name: values}: extra))


def test_a_range_that_is_stated_and_not_given_is_refused():
    class Unscaled(type(plugin({}))):
        finish = datamods.DataModule.finish

        def canvas(self, training):
            return Canvas(fields={"image": Field("image")}, frame=Frame(size=(16, 24), value_range=(0, 1)))

    with pytest.raises(ConfigError, match=r"Frame has value_range=\(0, 1\), but the Field 'image' gives"):
        Unscaled(path="photos").prepare()


def test_any_error_in_decoding_names_the_example():
    with pytest.raises(ZeroDivisionError, match="while decoding .*0.png"):
        plugin({}, lambda _: 1 / 0).prepare()


def test_two_fields_of_points_each_have_their_own_flags():
    def points(_):
        return {"body": np.float32([[1, 1], [22, 8]]), "visible": np.ones(2, bool), "hand": np.float32([[12, 8]] * 3)}

    with pytest.raises(ConfigError, match="'body' and 'hand' would share 'visible'"):
        plugin({"body": Field("points"), "hand": Field("points")}, points).prepare()
    fields = {"body": Field("points"), "hand": Field("points", visible="hand_visible")}
    batch = plugin(fields, points, augment={"shift": Shift(fraction=0.3)}).sample(np.arange(40))
    assert batch["hand_visible"].all() and not batch["visible"].all()
    np.testing.assert_array_equal(batch["visible"], ((batch["body"] >= 0) & (batch["body"] <= [24, 16])).all(axis=-1))


PLUGIN = """
import numpy as np, datamods, helpers
from datamods.pipeline.cache.opening import open_table

ADDED, TABLE, calls, count = 1, [10, 20], [], 0

class Own(datamods.Source):
    factor = 1

    def __init__(self, forgotten):
        super().__init__(".", ["photos/0.png"])
        self.forgotten = forgotten

    def decode(self, index):
        global count
        count += 1
        calls.append(index)
        return {"value": np.array(helpers.hundreds() + self.factor * ADDED + TABLE[0] + self.forgotten + 0)}

def finish(): return 1  # A comment.

for _ in range(2):
    value = open_table(datamods.Cache(), Own(0)).read(np.array([0]))["value"][0]
print(value, count)
"""


def test_editing_what_decodes_rebuilds_the_cache_and_editing_anything_else_does_not():
    photos(), Path("helpers.py").write_text("def hundreds():\n    return 100\n"), Path("own.py").write_text(PLUGIN)
    edits = [
        ("own.py", "", "", "111 1"),
        ("own.py", "return 1  # A comment.", "return 2\n\n", "111 0"),
        ("own.py", "+ 0)}", "+ 1000)}", "1111 1"),
        ("own.py", "count = 1,", "count = 2,", "1112 1"),
        ("own.py", "[10, 20]", "[30, 20]", "1132 1"),
        ("own.py", "factor = 1", "factor = 2", "1134 1"),
        ("own.py", "Own(0)", "Own(5)", "1139 1"),
        ("helpers.py", "100", "2 * 100", "1239 1"),
    ]
    for file, old, new, expected in edits:
        Path(file).write_text(Path(file).read_text().replace(old, new))
        done = subprocess.run([sys.executable, "-B", "own.py"], capture_output=True, text=True)
        assert done.stdout.strip() == expected, done.stderr


class Named(datamods.Source):
    """Files such as cat_3.png."""

    def example_labels(self):
        return [Path(file).stem.split("_")[0] for file in self.files]

    def decode(self, index):
        return {"image": datamods.read_image(self.files[index])}


def named(path):
    return Named(path, sorted(map(str, Path(path).iterdir())))


@pytest.fixture
def animals():
    for label, name in enumerate(("ant", "bee", "cat", "dog")):
        for number in range(5):
            save(f"animals/{name}_{number}.png", smooth(10 * label + number, 8, 8))
    save("more/dog_0.png", smooth(99, 8, 8))


def test_a_plugin_gives_few_shot_its_own_source(animals):
    module = Animals(path="animals", size=8, episode={"ways": 2, "shots": 1, "queries": 2, "count": 3})
    check_datamodule(module)
    batch = next(module.train_batches())
    np.testing.assert_array_equal(batch["query_class"], batch["query_index"] // 5)
    assert module.replace(episode=None).class_names == ["ant", "bee", "cat", "dog"]


def test_a_plugin_with_labels_fits_the_classification_task(animals):
    class Plain(type(plugin({}))):
        def source(self, path):
            return named(path)

        def canvas(self, training):
            return Canvas(fields=IMAGE | {"label": Field("label")}, frame=Frame(size=(8, 8)), classes=self.num_classes)

    module = Plain(path="animals", val_path="more", batch_size=4)
    assert Classification(module).spec.output_shape == (4,)
    assert next(module.eval_batches("val"))["label"][0] == 3
    assert module.caption({"index": 0, "label": np.int64(2)}) == "cat"


def test_splits_do_not_depend_on_which_is_opened_first():
    paths = {"path": people("one"), "val_path": people("two", count=2), "size": 32}
    usual, reversed_ = datamods.Pose(**paths), datamods.Pose(**paths)
    reversed_.data.table("val")
    np.testing.assert_equal(*(list(module.eval_batches("val")) for module in (usual, reversed_)))
    assert [table.source.path for table in reversed_.data.tables] == [str(paths["path"]), str(paths["val_path"])]


class Animals(datamods.FewShot):
    def source(self, path):
        return named(path)


def test_resume_and_eval_tell_of_an_edited_decoder(animals, cli, monkeypatch):
    settings = [f"data._target_={__name__}.Animals", "data.path=animals", "data.size=8", "data.episode=null"]
    cli("train", "data=few_shot", "model=linear_probe", *settings, "trainer.steps=0", "hydra.run.dir=run")
    assert "has changed" not in cli("eval", "run").out
    monkeypatch.setattr(Named, "decode", lambda self, index: {"image": 255 - datamods.read_image(self.files[index])})
    for command in (["eval", "run", "--out", "again"], ["train", "resume=run"]):
        assert "The code that decodes this data has changed" in cli(*command).out
