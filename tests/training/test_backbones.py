"""Pretrained backbones, with the real weights of ResNet-18."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import datamods
from datamods.commands.building import build_model, build_task
from datamods.commands.config import build, compose
from tests.support import REPOSITORY, result, small, smooth, weights

pytestmark = pytest.mark.system


def documented(resnet, image):
    """timm's evaluation, as the preset's config.json states it."""
    stated = json.loads((resnet / "config.json").read_text())["pretrained_cfg"]
    side, short = stated["input_size"][1], int(stated["input_size"][1] / stated["crop_pct"])
    size = [int(short * length / min(image.size)) for length in image.size]
    image, (left, top) = image.resize(size, Image.Resampling[stated["interpolation"].upper()]), size
    left, top = round((left - side) / 2), round((top - side) / 2)
    return (np.asarray(image.crop((left, top, left + side, top + side))) / 255 - stated["mean"]) / stated["std"]


def test_our_evaluation_input_gives_the_classes_that_its_own_preprocessing_does(resnet, shared):
    import keras_hub

    files = sorted([*shared.glob("keypoints/coco/*.jpg"), *shared.glob("keypoints/[am]*/*.jpg")])
    files += [shared / "images/progressive_cat.jpg", *sorted(shared.glob("sr/Set5/**/*.png"))[:5]]
    Path("list.csv").write_text("path,label\n" + "".join(f"{file},c{at % 2}\n" for at, file in enumerate(files)))
    settings = ["data.path=list.csv", "data.val_fraction=0", "data.eval_resize=235", "data.interpolation=bicubic"]
    config = compose(["data=images", *settings, f"model.backbone=hf://{REPOSITORY}", "data.mean=0.5", "data.std=0.1"])
    task = build_task(config, build(config["data"], "data"))
    batch, names = next(task.module.eval_batches("train")), task.module.example_names("train")
    ours = task.embedder(build_model(config, task.spec))(batch["image"][batch["valid"]])
    classifier = keras_hub.models.ImageClassifier.from_preset(str(resnet), preprocessor=None)
    theirs = classifier(np.float32([documented(resnet, Image.open(name).convert("RGB")) for name in names])).numpy()
    ours = classifier.output_dense(ours).numpy()
    assert len(names) > 12 and (ours.argmax(axis=1) == theirs.argmax(axis=1)).all()
    assert np.abs(ours - theirs).mean() < 0.05 and 281 <= ours[names.index(str(files[-6]))].argmax() <= 285  # Cats.


def test_a_short_fine_tune_beats_the_same_network_from_scratch(cli, resnet, shared):
    """On the 24 Greek letters of Omniglot."""
    with zipfile.ZipFile(shared / "omniglot/images_background_small1.zip") as archive:
        archive.extractall(members=[name for name in archive.namelist() if "/Greek/" in name])
    Path("blank.py").write_text(
        "import datamods.models, keras\n"
        "def network(spec, backbone):\n"
        "    return keras.models.clone_model(datamods.models.convnet(spec, backbone=backbone), recursive=True)\n"
    )
    settings = [
        "data=images",
        "data.path=images_background_small1",
        "data.size=48",
        "data.eval_resize=48",
        "data.batch_size=16",
    ]
    settings += ["data.augment=null", "data.val_fraction=0.3", f"model.backbone={resnet}", "schedule.warmup=3"]
    settings += ["trainer.pictures=0", "optimizer.learning_rate=0.002", "trainer.steps=30"]
    cli("train", *settings, "hydra.run.dir=tuned")
    cli("train", *settings, "model._target_=blank.network", "hydra.run.dir=scratch")
    scores = [result(run)["metrics"]["accuracy"] for run in ("tuned", "scratch")]
    assert scores[0] > scores[1] + 0.2, scores


def test_a_frozen_backbone_stays_as_it_came_through_a_resume(cli, resnet):
    settings = ["data=clips", *small("clips"), f"model.backbone={resnet}", "trainer.freeze=backbone"]
    settings += ["data.eval_frames=2", "data.eval_clips=1", "trainer.pictures=0", "data.pixels=bgr255"]
    cli("train", *settings, "trainer.steps=1", "hydra.run.dir=run")
    before = weights("run")
    cli("train", "resume=run", "trainer.steps=2")
    assert [bool((a != b).any()) for a, b in zip(before, weights("run"))] == [False] * (len(before) - 2) + [True] * 2
    frames = np.stack([smooth(seed, 27, 27) for seed in range(2)])
    inputs = (frames[:, 1:25, 1:25] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    run = datamods.load_run("run", embeddings=True)
    expected = np.mean(run.model.get_layer("frames").layer(np.float32(inputs)), axis=(0, 1, 2))
    np.testing.assert_allclose(run.predict(frames)[0], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["few_shot", "pose"])
def test_other_heads_take_a_backbone(resnet, name):
    config = compose([f"data={name}", *small(name), f"model.backbone={resnet}"])
    task = build_task(config, build(config["data"], "data"))
    model, batch = build_model(config, task.spec), next(iter(task.module.train_dataset()))
    assert np.isfinite(task.loss(batch, task.predict(model, batch, training=True))).all()
    assert model.get_layer("backbone").count_params() > 11e6


def test_what_cannot_apply_is_refused(cli):
    settings = ["train", "data=images", *small("images"), "model.backbone=no/such/folder"]
    assert "model.width sizes the network" in cli(*settings, "model.width=8", code=1).err
    assert "model.backbone" in cli(*settings, code=1).err
