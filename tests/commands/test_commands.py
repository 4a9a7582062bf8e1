import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import datamods
from datamods.commands.config import build, compose
from datamods.commands.console import override
from datamods.commands.write_configs import rendered
from datamods.conf_dir import CONF
from datamods.labelled.meta_dataset import read_spec
from datamods.training.summaries import Summaries
from tests.support import (
    SMALL,
    class_counts,
    events,
    everything,
    photos,
    pixels,
    result,
    room,
    rooms,
    save,
    small,
    take,
)


def advised(outcome):
    return shlex.split(outcome.out.splitlines()[-1])


def first_record(pattern, compression="", **features):
    record = next(iter(tf.data.TFRecordDataset(str(min(Path().glob(pattern))), compression)))
    return tf.io.parse_single_example(record, {name: tf.io.FixedLenFeature(*kind) for name, kind in features.items()})


@pytest.mark.parametrize("command", ["", "train", "preview", "cache"])
def test_help_does_not_import_tensorflow(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "datamods", *command.split(), "--help"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "usage: datamods" in done.stdout and "tensorflow" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "data=objects_rom"], "Did you mean objects_room?"),
        (["train", "data=pose", "data.bach_size=2"], "Did you mean data.batch_size?"),
        (["train", "-m", "steps=1,2"], "Did you mean trainer.steps?"),
        (["check", "data=sr", "data.scale=5"], "data.scale=5: input should be 1, 2, 3, 4 or 8"),
        (["check", "data=sr", "data.crop=50"], "Try 52"),
        (["preview", "+data.cache.budgt=1"], "Did you mean budget?"),
        (["train", "precision=fp16"], "precision=fp16 is unknown"),
        (["stats", "pose"], "should have the form key=value"),
        (["eval", "nowhere"], "not a run folder"),
    ],
)
def test_a_mistake_gets_one_line_of_advice(cli, arguments, message):
    error = cli(*arguments, code=1).err
    assert message in error and error.count("\n") == 1


@pytest.mark.parametrize("path", ["/a/b", "/2024_01", "/a b/é=[1],~x", "/it's", '/say "a"'])
def test_a_path_works_as_typed_and_as_printed(path):
    for argument in (f"data.path={path}", *shlex.split(override("data.path", path))):
        assert compose([argument])["data"]["path"] == path
    assert compose(["data.path=2024_01"])["data"]["path"] == os.path.abspath("2024_01")


def test_the_yaml_is_what_the_classes_say():
    for name, text in rendered().items():
        assert (CONF / name).read_text() == text, "Run: python -m datamods.commands.write_configs"
    for file in (CONF / "data").glob("*.yaml"):
        module = build(compose([f"data={file.stem}"])["data"], "data")
        assert module == type(module)()


@pytest.mark.parametrize("name", sorted(file.stem for file in (CONF / "experiment").glob("*.yaml")))
def test_every_experiment_composes_to_valid_settings(name):
    config = compose([f"experiment={name}"])
    assert isinstance(build(config["data"], "data"), datamods.DataModule) and build(config["trainer"], "trainer").steps


@pytest.mark.parametrize("name", SMALL)
def test_check_preview_stats_and_bench_work_for_every_datamodule(cli, name):
    settings = [f"data={name}", *small(name)]
    assert "fit to train on" in cli("check", *settings).out
    cli("preview", *settings, "--out", "look", "--examples", "2", "--draws", "1")
    picture = Image.open("look/preview.png")
    assert picture.n_frames == (4 if name == "clips" else 1) and np.asarray(picture).std() > 20
    assert int(events("look", "preview")[0][0]) == picture.width
    assert "already exists" in cli("preview", *settings, "--out", "look", code=1).err
    assert re.search(
        r"cold.*\d.*whole pipeline.*The limit is", cli("bench", *settings, "--seconds", "0.02").out, re.DOTALL
    )
    module = datamods.load(name, *settings[1:], *["data.mean=null"] * (name == "clips"))
    inputs = (
        module.inputs(module.split("train")) if module.episodic else (x.numpy() for x, _ in module.eval_pairs("train"))
    )
    values = np.concatenate([part.reshape(-1, part.shape[-1]) for part in inputs], dtype=float)
    printed = re.findall(r"(?:mean|std): (\[.*\])", cli("stats", *settings).out)
    np.testing.assert_allclose(list(map(json.loads, printed)), [values.mean(axis=0), values.std(axis=0)], rtol=1e-4)


def test_check_lists_every_bad_file_and_every_leak(cli):
    photos("train"), photos("val", 2, first=10)
    for name in ("1", "4"):
        os.truncate(f"train/{name}.png", 50)
    Image.open("train/2.png").save("val/copy.bmp")
    error = cli("check", "data=sr", "data.path=train", "data.val_path=val", code=1).err
    assert "train/1.png" in error and "train/4.png" in error
    assert re.search(r"copy.bmp \(val\) is identical to .*train/2.png \(train\)", error)
    assert "3 of 'c0', 3 of 'c1'" in cli("check", "data=clips", *small("clips"), "data.val_fraction=0").out


def test_check_says_once_what_is_wrong_with_a_run_of_records(cli):
    error = cli("check", f"data.path={rooms(entities=4)}", code=1).err
    assert error.count("data.variant=empty_room") == 1 and "records 0 to 9" in error


def test_the_mean_clip_is_in_the_originals_form_and_centres_the_data(cli):
    cli("stats", "data=clips", *(settings := small("clips")), "--out", "mean.npy")
    mean = np.load("mean.npy")
    assert (mean.shape, mean.dtype) == ((4, 24, 24, 3), np.float32)
    raw = everything(datamods.load("clips", *settings, "data.mean=null"))["clip"]
    np.testing.assert_allclose(mean, 255 * raw.mean(axis=0)[..., ::-1], atol=1e-3)
    np.testing.assert_allclose(
        everything(datamods.load("clips", *settings, "data.mean=mean.npy"))["clip"].mean(axis=0), 0, atol=1e-5
    )


def test_convert_scenes_in_shards(cli):
    for seed in range(5):
        save(f"mine/images/{seed}.png", room(seed)["image"])
        save(f"mine/masks/{seed}.png", room(seed)["mask"][..., 0].argmax(axis=0).astype(np.uint8))
    settings = advised(cli("convert", "data.path=mine", "--out", "out", "--shards", "2"))
    parsed = first_record("out/*-00001-of-00002*", "GZIP", mask=([7, 64, 64], tf.string))
    np.testing.assert_array_equal(tf.io.decode_raw(parsed["mask"], tf.uint8), room(2)["mask"])
    assert len(everything(datamods.load("objects_room", *settings, "data.val_fraction=0"))["index"]) == 5
    assert "already exists" in cli("convert", "data.path=mine", "--out", "out", code=1).err
    os.truncate("mine/masks/4.png", 10)
    assert "4.png" in cli("convert", "data.path=mine", "--out", "again", "--shards", "2", code=1).err
    assert sorted(os.listdir()) == ["mine", "out"]


def test_convert_clips_and_pose_keep_their_splits(cli):
    settings = advised(cli("convert", "data=clips", *small("clips"), "data.record_shape=[4,32,48]", "--out", "clips"))
    source = datamods.Clips(
        path="videos", frames=4, size=(32, 48), squash=True, mean=None, pixels="bgr255", eval_clips=3
    )
    parsed = first_record("clips/val/*", images=([], tf.string), label=([], tf.int64))
    np.testing.assert_array_equal(
        tf.io.decode_raw(parsed["images"], tf.uint8), everything(source, "val")["clip"][0].ravel()
    )
    assert [len(split) for split in datamods.load("clips", *settings).splits.values()] == [15, 3]

    source = datamods.load("pose", *(own := small("pose")))
    converted = datamods.load("pose", *advised(cli("convert", "data=pose", *own, "--out", "pose")))
    assert first_record("pose/train/*", heatmaps=([32, 32, 4], tf.float32))["heatmaps"].numpy().max() == 1
    for field in ("keypoints", "image", "heatmaps"):
        np.testing.assert_allclose(everything(converted, "val")[field], everything(source, "val")[field], atol=1e-3)
    assert converted.layout == source.layout


@pytest.mark.parametrize("name", ["few_shot", "embeddings", "sr"])
def test_converted_classes_and_pairs_give_the_same_examples(cli, name):
    source = datamods.load(name, *(own := small(name)))
    converted = datamods.load(name, *own, *advised(cli("convert", f"data={name}", *own, "--out", "out")))
    if name == "sr":
        np.testing.assert_array_equal(
            *(take(module.replace(val_fraction=0).eval_dataset("train"), 3)[2]["low"] for module in (source, converted))
        )
        return
    assert class_counts(converted, "val") == class_counts(source, "val")
    np.testing.assert_array_equal(*(next(module.inputs(module.split("val"))) for module in (source, converted)))
    assert (
        first_record(
            "out/1.tfrecords", **{"label" if name == "few_shot" else "image/class/label": ([], tf.int64)}
        ).popitem()[1]
        == 1
    )


@pytest.mark.parametrize("pretraining", [False, True])
def test_exported_embeddings_are_the_models_and_keep_the_class_split(cli, pretraining):
    import keras

    cli("convert", "data=few_shot", *(own := small("few_shot")), "--out", "set")
    settings = [*own[1:], "data.path=set", *["data.episode=null"] * pretraining]
    cli("train", "data=few_shot", *settings, "trainer.steps=1", "hydra.run.dir=run")
    cli("export", "run", "--out", "vectors")
    assert read_spec("vectors/dataset_spec.json") == read_spec("set/dataset_spec.json")
    images, exported = (
        datamods.load("few_shot", *own, "data.path=set"),
        datamods.load("embeddings", *own[2:], "data.path=vectors"),
    )
    model = keras.models.load_model("run/model.keras")
    expected = keras.Model(model.inputs[0], model.get_layer("embedding").output)(
        next(images.inputs(images.split("val")))
    )
    np.testing.assert_allclose(next(exported.inputs(exported.split("val"))), expected, atol=1e-5)


def test_eval_repeats_the_runs_scores_and_keeps_its_classes_and_mean_on_other_data(cli):
    cli("train", "data=clips", *small("clips"), "trainer.steps=2", "data.val_fraction=0.4", "hydra.run.dir=run")
    cli("eval", "run", "--out", "again")
    assert result("again")["metrics"] == result("run")["metrics"]
    held = datamods.load("clips", *SMALL["clips"][1], "data.path=videos", "data.val_fraction=0.4")
    files = [held.data.tables[0].source.where(index) for index in held.split("val").index]
    for label, file in enumerate(files):
        Path(f"other{label}/c{label}").mkdir(parents=True)
        shutil.copy(file, f"other{label}/c{label}")
    shutil.rmtree("videos")
    for label in range(2):
        cli("eval", "run", f"data.path=other{label}", "--out", f"scored{label}")
    assert result("scored0")["split"] == "all"
    assert np.mean([result(f"scored{label}")["metrics"]["loss"] for label in range(2)]) == pytest.approx(
        result("run")["metrics"]["loss"]
    )


def test_names_stay_plain_text_in_tensorboard(tmp_path):
    from tensorboard.plugin_util import markdown_to_safe_html

    summaries = Summaries(tmp_path / "run/tensorboard")
    summaries.note("run", "![a](b)\n<b>bold</b>\n```\n# c")
    summaries.projection(np.eye(2), ["tab\there", "new\nline"])
    summaries.close()
    assert set(re.findall(r"<(\w+)", markdown_to_safe_html(events("run", "run")[0].item()))) == {"pre", "code"}
    assert Path("run/tensorboard/labels.tsv").read_text() == "tab here\nnew line\n"


def test_a_grey_photo_is_converted_to_the_same_grey_photo(cli):
    save("photos/0.png", grey := pixels(0, 24, 32)[..., 0])
    cli("convert", "data=sr", "data.path=photos", "data.crop=8", "--out", "out")
    np.testing.assert_array_equal(Image.open("out/HR/0001.png"), grey)
    assert Image.open("out/LR_bicubic/X4/0001x4.png").size == (8, 6)
