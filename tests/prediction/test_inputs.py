"""What `predict` and `export` make of awkward inputs."""

import csv
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import datamods
from tests.support import PROBE, class_images, photos, pixels, save, vectors

QUICK = ["trainer.steps=1", "trainer.pictures=0", "hydra.run.dir=run"]

OWN = """
import datamods

class Inverted(datamods.Images):
    def finish(self, batch):
        return batch | {"image": 1 - batch["image"]}

class OwnSource(datamods.Images):
    def source(self, path):
        return super().source(path)
"""


def classifier(cli, *more):
    class_images(classes=2)
    os.rename("classes/c0", "classes/=1+1")
    os.rename("classes/c1", "classes/@é")
    cli(
        "train", "data=images", "data.path=classes", "data.size=16", "data.batch_size=4", "model.width=2", *QUICK, *more
    )


def test_bad_files_are_named_nothing_is_overwritten_and_no_text_is_a_formula(cli):
    classifier(cli)
    photos("new", 3)
    Path("new/1.png").write_bytes(Path("new/1.png").read_bytes()[:90])
    Path("new/notes.txt").write_text("not a picture")
    said = cli("predict", "run", "new", "--out", "out", code=1).err
    assert "new/1.png" in said and "data.skip_bad=true" in said and said.count("\n") == 1
    assert sorted(os.listdir()) == ["classes", "new", "run"]
    assert "new/1.png" in cli("predict", "run", "new", "--out", "out", "data.skip_bad=true").out
    before = Path("out/predictions.csv").read_text(encoding="utf-8")
    head, *rows = csv.reader(before.splitlines())
    assert head == ["path", "label", "probability"] and [Path(row[0]).name for row in rows] == ["0.png", "2.png"]
    assert {row[1] for row in rows} <= {"'=1+1", "'@é"}
    for taken in ("out", "new"):
        assert "already exists" in cli("predict", "run", "new", "--out", taken, code=1).err
    assert Path("out/predictions.csv").read_text(encoding="utf-8") == before
    Path("phone").mkdir(), Path("phone/a.heic").touch(), Path("empty").mkdir()
    for arguments, words in [
        (["phone"], "a.heic"),
        (["empty"], "It is empty"),
        (["nowhere"], "no such file"),
        (["new", "--draw"], "for pose"),
        (["new", "--boxes", "new/notes.txt"], "for pose"),
        (["new", "trainer.steps=3"], "setting of training"),
        (["new", "--support", "new/0.png"], "class"),
    ]:
        assert words in cli("predict", "run", *arguments, code=1).err


def test_python_takes_paths_arrays_and_images_and_leaves_keras_as_it_was(cli):
    classifier(cli, "precision=mixed_bfloat16")
    shutil.rmtree("classes")
    run, files = datamods.load_run("run"), sorted(photos("new", 2).iterdir())
    assert run.model.layers[1].compute_dtype == "bfloat16" and keras.mixed_precision.global_policy().name == "float32"
    expected = run.predict("new")
    assert run.names("new") == list(map(str, files)) and expected.shape == (2, 2) and len(run.predict([])) == 0
    for given in (files, "new/*.png", [Image.open(files[0]), np.asarray(Image.open(files[1]))]):
        np.testing.assert_array_equal(run.predict(given), expected)
    picture, turned = pixels(0, 20, 30), Image.Exif()
    turned[274] = 6
    save("turned.png", picture, exif=turned)
    for given, same in [
        (Image.open("turned.png"), "turned.png"),
        (tf.constant(picture), picture),
        (picture[..., 0], picture[..., :1]),
    ]:
        np.testing.assert_array_equal(run.predict(given), run.predict(same))
    with pytest.raises(datamods.DataError, match="input 1.*uint8"):
        run.predict([pixels(0, 9, 9), np.zeros((9, 9, 3))])


def test_a_classifier_gives_embeddings_of_classes_that_it_has_not_seen(cli):
    classifier(cli)
    class_images("novel/train", 3, 2), class_images("novel/test", 3, 1)
    cli("predict", "run", "novel", "--embeddings", "--out", "array")
    arrays = np.load("array/embeddings.npz")
    assert arrays["labels"].tolist() == ["c0", "c1", "c2", "c0", "c0", "c1", "c1", "c2", "c2"]
    assert arrays["split"].tolist() == ["test"] * 3 + ["train"] * 6
    assert "Wrote 9 embeddings" in cli("export", "run", "data.path=novel", "--out", "records").out
    module = datamods.load("embeddings", "data.path=records", "data.episode=null", "data.val_fraction=0")
    batch = next(module.eval_batches("train"))
    by_class = arrays["embeddings"][arrays["labels"].argsort(kind="stable")]
    np.testing.assert_allclose(batch["embedding"][:9], by_class, atol=1e-5)
    assert "label is 'all'" in cli("predict", "run", photos(), "--embeddings", "--out", "flat").out


def test_arrays_need_no_labels_but_must_fit(cli):
    vectors()
    cli("train", *PROBE, *QUICK)
    np.save("new.npy", values := np.load("vectors.npz")["embeddings"][:5])
    run = datamods.load_run("run")
    np.testing.assert_array_equal(run.predict("new.npy"), run.predict(values))
    with pytest.raises(datamods.DataError, match=r"input 0 is \(7,\), but the model takes \(8,\)"):
        run.predict(values[:, :7])


def test_pictures_whose_names_differ_only_in_suffix_both_get_a_file(cli):
    cli("train", "data=sr", f"data.path={photos()}", "data.crop=16", "model.blocks=0", "model.width=2", *QUICK)
    for name in ("a.png", "a.jpg", "deep/b.c.JPG"):
        save(f"new/{name}", pixels(0, 1, 5), format="PNG")
    cli("predict", "run", "new", "--out", "out")
    written = {str(file.relative_to("out")): Image.open(file).size for file in Path("out").rglob("*.png")}
    assert written == dict.fromkeys(["a.png.png", "a.jpg.png", "deep/b.c.png"], (20, 4))


def test_a_subclass_that_prepares_pictures_its_own_way_is_never_given_ours(cli, monkeypatch):
    Path("own_images.py").write_text(OWN)
    monkeypatch.syspath_prepend(".")
    classifier(cli, "data._target_=own_images.Inverted")
    run, picture = datamods.load_run("run", "data.eval_resize=16"), pixels(0, 16, 16)
    np.testing.assert_allclose(run.predict(picture), keras.ops.softmax(run.model(1 - picture[None] / 255)), atol=1e-6)
    assert "way of its own" in cli("export", "run", "--format", "saved_model", "--out", "served", code=1).err
    run = datamods.load_run("run", "data._target_=own_images.OwnSource")
    assert len(run.predict("classes")) == 12 and not Path("served").exists()
    with pytest.raises(datamods.ConfigError, match="source_of_inputs"):
        run.predict(picture)
