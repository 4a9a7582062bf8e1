"""For every task: `predict` gives the run's own metric without its data, and a served model gives the same answers."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from sklearn.metrics import adjusted_rand_score

import datamods
from tests.support import (
    class_images,
    moving,
    people,
    photos,
    pixels,
    result,
    room,
    rooms,
    save,
    small,
    smooth,
    vectors,
    video,
)

SERVE = """
import sys
import numpy as np
import tensorflow as tf

model, given = tf.saved_model.load("served"), np.load("given.npz")
answers = [model.serve(given[name]) for name in given if name != "boxes"]
answers += [model.serve_boxes(given["arr_0"][0], given["boxes"])] if "boxes" in given else []
np.savez("answers.npz", *answers)
(only,) = model.signatures["serving_default"](inputs=given["arr_0"]).values()
assert np.array_equal(only, answers[0]) and "datamods" not in sys.modules
"""


def trained(cli, *settings, steps=6):
    """Trains, and returns the metrics. The training data is then gone."""
    quick = [f"trainer.steps={steps}", "trainer.pictures=0", "schedule.warmup=0", "hydra.run.dir=run"]
    cli("train", *settings, *quick)
    for setting in (setting for setting in settings if setting.startswith("data.path=")):
        path = Path(setting.partition("=")[2])
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return result("run")["metrics"]


def served(cli, *batches, options=(), **more):
    cli("export", "run", "--format", "saved_model", "--out", "served", *options)
    np.savez("given.npz", *batches, **more)
    Path("serve.py").write_text(SERVE)
    done = subprocess.run([sys.executable, "serve.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return list(np.load("answers.npz").values())


def table(folder):
    with open(f"{folder}/predictions.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def textured(seed, height, width):
    return smooth(seed, height, width) // 2 + pixels(seed, height, width) // 2


@pytest.mark.parametrize(
    "settings",
    [
        "data=images data.size=[16,20] data.mean=[0.5,0.4,0.3] data.std=0.2 data.interpolation=bicubic",
        "data=few_shot data.size=16 data.episode=null data.store=jpeg",
    ],
)
def test_classes(cli, settings):
    for number in range(18):
        save(f"val/c{number % 3}/{number}.jpg", textured(number % 3, 20 + 7 * number, 130 - 6 * number))
    metrics = trained(cli, *settings.split(), f"data.path={class_images(classes=3)}", "data.val_path=val")
    assert "18 inputs" in cli("predict", "run", "val", "--out", "out").out
    rows, run = table("out"), datamods.load_run("run")
    assert np.mean([row["label"] == Path(row["path"]).parent.name for row in rows]) == metrics["accuracy"]
    chances, labels = run.predict("val"), [run.class_names.index(Path(row["path"]).parent.name) for row in rows]
    assert -np.log(chances[np.arange(18), labels]).mean() == pytest.approx(metrics["loss"], rel=1e-5)
    assert [float(row["probability"]) for row in rows] == pytest.approx(chances.max(axis=1), rel=1e-5)
    arrays = [np.asarray(Image.open(row["path"])) for row in rows]
    np.testing.assert_array_equal(run.predict(arrays), chances)
    np.testing.assert_allclose(run.predict(arrays[3]), chances[3:4], atol=1e-6)
    batches = [np.stack([textured(seed, *size) for seed in range(2)]) for size in [(16, 20), (201, 90), (9, 33)]]
    exact = datamods.load_run("run", "data.store=raw")
    for batch, answer in zip(batches, served(cli, *batches), strict=True):
        np.testing.assert_allclose(answer, exact.predict(batch), atol=2e-3)
    assert json.loads(Path("served/class_names.json").read_text()) == run.class_names == ["c0", "c1", "c2"]


@pytest.mark.parametrize(
    "views", ["data.eval_crops=3 data.stride=2", "data.sampling=segments data.eval_crops=10 data.pixels=bgr255"]
)
def test_clips(cli, views):
    for number in range(6):
        video(f"val/c{number % 2}/{number}.avi", moving(number, frames=7 + number))
    metrics = trained(cli, "data=clips", *small("clips"), *views.split(), "data.val_path=val", "model.width=4")
    cli("predict", "run", "val", "--out", "out")
    assert np.mean([row["label"] == Path(row["path"]).parent.name for row in table("out")]) == metrics["video_accuracy"]
    run = datamods.load_run("run")
    module = datamods.load("clips", "data.path=val", "data.val_fraction=0", *small("clips")[1:], *views.split())
    module = module.replace(mean=json.loads(Path("run/run.json").read_text())["fitted"]["mean"])
    logits = np.concatenate([run.model(batch["clip"])[batch["valid"]] for batch in module.eval_batches("train")])
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(run.predict("val"), chances.reshape(6, -1, 2).mean(axis=1), atol=1e-5)
    batches = [np.stack([moving(seed, *shape) for seed in range(2)]) for shape in [(3, 40, 31), (21, 30, 50)]]
    for batch, answer in zip(batches, served(cli, *batches), strict=True):
        np.testing.assert_allclose(answer, run.predict(batch), atol=2e-3)


@pytest.mark.short
def test_super_resolution(cli):
    for seed, (height, width) in enumerate([(48, 40), (200, 280)]):
        save(f"high/{seed}.png", high := textured(seed, height, width))
        save(f"low/{seed}.png", np.asarray(Image.fromarray(high).reduce(2)))
    settings = ["data.scale=2", "data.val_path=high", "data.val_low_path=low", "data.tile_above=9000", "data.std=0.5"]
    metrics = trained(cli, "data=sr", *small("sr"), *settings, "model.blocks=1", "model.width=8")
    cli("predict", "run", "low", "--out", "out")

    def luma(file):
        return np.floor(np.asarray(Image.open(file)) @ [65.481, 128.553, 24.966] / 255 + 16.5)[2:-2, 2:-2]

    scores = [peak_signal_noise_ratio(luma(f"high/{n}.png"), luma(f"out/{n}.png"), data_range=255) for n in range(2)]
    assert np.mean(scores) == pytest.approx(metrics["psnr"], abs=1e-3)
    low = np.asarray(Image.open("low/1.png"))
    np.testing.assert_array_equal(datamods.load_run("run").predict(low)[0], Image.open("out/1.png"))
    assert np.abs(served(cli, low[None])[0][0].astype(int) - Image.open("out/1.png")).max() <= 1
    assert "Wrote 6 embeddings" in cli("export", "run", f"data.path={photos('more')}", "--out", "vectors").out
    assert np.load("vectors/embeddings.npz")["embeddings"].shape == (6, 8)


@pytest.mark.parametrize("settings", ["model.width=8", "model=slot_attention model.width=8 model.iterations=1"])
def test_scenes(cli, settings):
    rooms("val.tfrecords", 5, first=30)
    metrics = trained(cli, *small("objects_room"), "data.val_path=val.tfrecords", *settings.split(), steps=2)
    for number in range(5):
        save(f"pictures/{number}.png", room(30 + number)["image"])
    cli("predict", "run", "val.tfrecords", "--out", "of_records")
    cli("predict", "run", "pictures", "--out", "out")
    masks = np.stack([Image.open(f"out/{number}.png") for number in range(5)])
    np.testing.assert_array_equal(masks, [Image.open(file) for file in sorted(Path("of_records").iterdir())])
    scores = [adjusted_rand_score(room(30 + n)["mask"].argmax(0).ravel(), masks[n].ravel()) for n in range(5)]
    assert np.mean(scores) == pytest.approx(metrics["ari"], abs=1e-6) and len(np.unique(masks)) > 1
    assert (served(cli, np.stack([room(30 + n)["image"] for n in range(5)]))[0] == masks).mean() > 0.999
    save("odd/0.png", pixels(0, 30, 64))
    assert "0.png is uint8 30x64" in cli("predict", "run", "odd", code=1).err


@pytest.mark.optimised
def test_pose(cli):
    val = people("val", 3)
    raw = json.loads(val.read_text())
    skeleton = {"names": raw["categories"][0]["keypoints"], "flip_pairs": [[1, 2]], "sigmas": [1.0] * 3}
    Path("skeleton.yaml").write_text(json.dumps(skeleton))
    boxes = [{key: one[key] for key in ("image_id", "category_id", "bbox")} for one in raw["annotations"]]
    Path("boxes.json").write_text(json.dumps([one | {"score": score} for one in boxes for score in (0.9, 0.5)]))
    settings = ["data.skeleton=skeleton.yaml", f"data.val_path={val}", "data.boxes_path=boxes.json", "data.sigma=1"]
    model = ["model.width=8", "model.stages=1", "model.task.flip_test=true", "data.size=[32,24]"]
    trained(cli, "data=pose", *small("pose"), *settings, *model, "optimizer.learning_rate=0.02", steps=30)
    Path("skeleton.yaml").unlink()

    def assert_same(ours, theirs):
        ours, theirs = (json.loads(Path(file).read_text()) for file in (f"{ours}/keypoints_results.json", theirs))
        key = lambda one: (one["image_id"], one["keypoints"][0])  # noqa: E731
        for one, other in zip(sorted(ours, key=key), sorted(theirs, key=key), strict=True):
            assert (one["image_id"], one["category_id"]) == (other["image_id"], other["category_id"])
            assert [*one["keypoints"], one["score"]] == pytest.approx([*other["keypoints"], other["score"]], abs=2e-3)

    cli("predict", "run", val, "--out", "annotated")
    assert_same("annotated", "run/keypoints_val_results.json")
    cli("predict", "run", "val", "--boxes", val, "--out", "boxed")
    assert_same("boxed", "run/keypoints_val_results.json")
    cli("predict", "run", "val", "data.boxes_path=boxes.json", "--out", "detected", "--draw")
    assert_same("detected", "run/keypoints_val_detector_results.json")
    assert [Image.open(f"detected/drawn/{number}.png").size for number in range(3)] == [(80, 60)] * 3
    Path("mixed.json").write_text(
        json.dumps([one | {"score": 1, "category_id": 1 + at % 2} for at, one in enumerate(boxes)])
    )
    assert "data.category=ID" in cli("predict", "run", "val", "--boxes", "mixed.json", code=1).err
    assert len(datamods.load_run("run", "data.category=2").names("val", "mixed.json")) == 3
    with pytest.raises(datamods.DataError, match="not in pixels"):
        datamods.load_run("run").predict(["val/0.png"], boxes=[[0.4, 0.1, 0.3, 0.8]])
    run, picture, boxes = datamods.load_run("run"), smooth(0, 60, 80), np.float32([[5, 10, 30, 40], [60, -5, 30, 22]])
    whole, boxed = served(cli, picture[None], boxes=boxes)
    np.testing.assert_allclose(whole, run.predict("val/0.png"), atol=0.05)
    np.testing.assert_allclose(boxed, run.predict([picture], boxes=[boxes]), atol=0.05)
    assert json.loads(Path("served/joint_names.json").read_text()) == skeleton["names"]


@pytest.mark.parametrize("name", ["few_shot", "embeddings"])
def test_encoders_and_episodes(cli, name):
    val = class_images("val", 8, 4) if name == "few_shot" else vectors("val.npz", 11, 22)
    if name == "embeddings":  # Else they would be copies of the training data.
        np.savez(val, embeddings=np.load(val)["embeddings"] + np.float32(0.5), labels=np.load(val)["labels"])
    for label in range(6) if name == "few_shot" else ():
        shutil.rmtree(f"val/c{label}")
    settings = [f"data={name}", *small(name), f"data.val_path={val}", "data.episode.own_ids=true"]
    episodes = list(datamods.load(name, *settings[1:]).eval_batches())
    metrics = trained(cli, *settings)
    cli("predict", "run", val, "--out", "out")
    module = datamods.load("embeddings", "data.path=out/embeddings.npz", "data.episode=null", "data.val_fraction=0")
    assert module.num_classes == (2 if name == "few_shot" else 11)
    found, right = np.load("out/embeddings.npz")["embeddings"], []
    for batch in episodes:
        for row in np.flatnonzero(batch["valid"]):
            support, queries, labels = (batch[key][row] for key in ("support_index", "query_index", "support_label"))
            means = np.stack([found[support[labels == way]].mean(axis=0) for way in range(labels.max() + 1)])
            nearest = np.linalg.norm(found[queries, None] - means, axis=-1).argmin(axis=1)
            right.append(np.mean(nearest == batch["query_label"][row]))
    assert np.mean(right) == pytest.approx(metrics["accuracy"])
    cli("predict", "run", val, "--support", val, "--out", "labelled")
    labels = np.load("out/embeddings.npz")["labels"]
    names = list(dict.fromkeys(labels))
    means = np.stack([found[labels == name].mean(axis=0) for name in names])
    nearest = np.linalg.norm(found[:, None] - means, axis=-1).argmin(axis=1)
    assert [row["label"] for row in table("labelled")] == [names[at] for at in nearest]
    batch = np.stack([textured(0, 20, 24)]) if name == "few_shot" else np.float32(np.load(val)["embeddings"][:3])
    expected = datamods.load_run("run", support=val).predict(batch)
    np.testing.assert_allclose(served(cli, batch, options=["--support", val])[0], expected, atol=5e-3)
