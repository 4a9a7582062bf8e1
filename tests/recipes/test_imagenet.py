"""`data=images`, and what every picture datamodule has for recipes: a mean, a deviation and more evaluation sets."""

import itertools
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import datamods
from datamods import ConfigError, read_image
from datamods.augment import ResizedCrop
from datamods.augment.ops import Stored
from datamods.draws import Draws
from datamods.testing import check_datamodule
from datamods.training.schedules import warmup_cosine
from tests.support import (
    SMALL,
    class_images,
    everything,
    example,
    experiment,
    photos,
    pixels,
    png,
    result,
    save,
    small,
    smooth,
    video,
    write_records,
)

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CROP = ResizedCrop(area=(0.08, 1), ratio=(3 / 4, 4 / 3), whole=True)


def crops(width, height, count):
    stored = Stored(size=(224, 224), sides=np.tile([width, height], (count, 1)), boxes=None, fields={})
    return CROP.reframe(Draws(np.arange(count, dtype=np.uint64)), stored)


@pytest.mark.parametrize(
    ("more", "resized", "corner", "kernel"),
    [
        ([], (341, 256), (58, 16), Image.Resampling.BILINEAR),
        (["data.eval_resize=235", "data.interpolation=bicubic"], (313, 235), (44, 6), Image.Resampling.BICUBIC),
    ],
)
def test_the_published_sizes_and_corners_of_evaluation(more, resized, corner, kernel):
    save("d/a/0.png", image := pixels(0, 375, 500))
    ours = everything(experiment("imagenet", "data.path=d", "data.batch_size=1", *more))["image"][0]
    theirs = np.asarray(Image.fromarray(image).resize(resized, kernel))[corner[1] :, corner[0] :][:224, :224]
    assert (gaps := np.abs(255 * (ours * STD + MEAN) - theirs)).max() < 1.01 and gaps.mean() < 0.01


def test_evaluation_agrees_with_pillow_on_photos_of_any_size(real):
    Path("d/a").mkdir(parents=True)
    for number, size in enumerate([(900, 1300), (100, 70), (700, 256)]):
        save(f"d/a/{number}.png", smooth(number, *size) // 2 + pixels(number, *size) // 4)
    for file in [*real.glob("keypoints/*/*.jpg"), *real.glob("images/**/*.jpg")] if real else ():
        shutil.copy(file, "d/a")
    module = experiment("imagenet", "data.path=d", "data.val_fraction=0", "data.batch_size=8")
    for name, ours in zip(module.example_names("train"), everything(module)["image"], strict=True):
        photo = Image.fromarray(read_image(name))
        width, height = (int(256 * side / min(photo.size)) for side in photo.size)
        left, top = round((width - 224) / 2), round((height - 224) / 2)
        theirs = photo.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
        assert np.abs(255 * (ours * STD + MEAN) - theirs).mean() < 0.01, name


def test_a_crop_that_never_fits_is_the_largest_central_one():
    assert (crops(2000, 100, 50) == [933, 0, 1066, 100]).all() and (crops(100, 2000, 50) == [0, 933, 100, 1066]).all()


def test_crops_have_torchvisions_distribution():
    rng, theirs = np.random.default_rng(0), []
    while len(theirs) < 5000:
        area, ratio = 500 * 375 * rng.uniform(0.08, 1), math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        if (width := round(math.sqrt(area * ratio))) <= 500 and (height := round(math.sqrt(area / ratio))) <= 375:
            theirs.append([x := rng.integers(501 - width), y := rng.integers(376 - height), x + width, y + height])
    for mixture in (*np.eye(4), [-1, 0, 1, 0], [0, -1, 0, 1], [-1, 1, 1, -1]):
        assert stats.ks_2samp(crops(500, 375, 5000) @ mixture, np.array(theirs) @ mixture).pvalue > 0.001


def test_a_training_crop_is_that_part_of_the_photo():
    save("d/a/0.png", image := smooth(0, 375, 500))
    module = datamods.Images(path="d", augment={"crop": CROP})
    draws = module.batcher.sampler.training(np.arange(8)).draws.named("crop")
    draws.chance(1)
    boxes = CROP.reframe(draws, Stored(size=(224, 224), sides=np.tile([500, 375], (8, 1)), boxes=None, fields={}))
    for ours, box in zip(module.sample(np.arange(8))["image"], boxes):
        assert np.abs(255 * ours - Image.fromarray(image).crop(box.tolist()).resize((224, 224))).mean() < 0.6


@pytest.mark.parametrize(("whole", "columns"), [("false", 56), ("true", 128)])
def test_a_clips_resized_crop_can_see_the_whole_frame(whole, columns):
    video("v/a/0.avi", np.tile(np.arange(0, 256, 2, np.uint8)[:, None], (2, 64, 1, 3)), "ffv1")
    crop = [f"data.augment.resized_crop.{key}" for key in ("p=1", "area=[1,1]", "ratio=[2,2]", f"whole={whole}")]
    off = [f"data.augment.{op}.p=0" for op in ("flip", "brightness", "contrast", "hue")]
    module = datamods.load("clips", "data.path=v", "data.size=56", "data.frames=1", "data.mean=null", *crop, *off)
    assert np.ptp(module.sample(np.arange(1))["clip"]) * 127.5 == pytest.approx(columns, abs=4)


def test_folders_lists_and_records_give_the_same_examples():
    images = [pixels(seed, 20 + seed, 30 - seed) for seed in range(6)]
    for number, image in enumerate(images):
        save(f"d/{number // 3}/{number}.png", image)
    Path("list.csv").write_text("".join(f"d/{number // 3}/{number}.png,{number // 3}\n" for number in range(6)))
    write_records("a.tfrecords", [example(image=png(image), label=at // 3) for at, image in enumerate(images)])
    paths = ("d", "list.csv", "a.tfrecords", datamods.FromIndexable(images, np.arange(6) // 3))
    modules = [datamods.Images(path=path, size=(12, 20), val_fraction=0, batch_size=4) for path in paths]
    for module in modules[1:]:
        np.testing.assert_equal(everything(module), everything(modules[0]))
    check_datamodule(modules[0])


@pytest.mark.parametrize("name", sorted(SMALL.keys() - {"embeddings"}))
def test_mean_and_deviation_change_the_input_and_nothing_else(name):
    settings = [*small(name), "data.augment.noise.p=0.5", "data.augment.rotate.p=0.5"]
    plain = datamods.load(name, *settings, "data.mean=null")
    scaled = datamods.load(name, *settings, f"data.mean={MEAN.tolist()}", f"data.std={STD.tolist()}")
    for before, after in (
        [next(one.train_batches()) for one in (plain, scaled)],
        [next(one.eval_batches()) for one in (plain, scaled)],
    ):
        for field, values in before.items():
            is_input = field.endswith(("image", "low")) or field == "clip"
            np.testing.assert_allclose(after[field], (values - MEAN) / STD if is_input else values, atol=1e-5)
        shown = [
            one.draw({key: rows[0] for key, rows in batch.items()}) for one, batch in ((plain, before), (scaled, after))
        ]
        assert np.abs(shown[0].astype(int) - shown[1]).max() <= 1
    np.testing.assert_allclose(scaled.input_range[1], (1 - MEAN[2]) / STD[2], rtol=1e-6)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("mean=[124,116,104]", "units"),
        ("std=[58,57,57]", "units"),
        ("mean=[0.5,0.5]", "2 values"),
        ("std=0", "greater"),
    ],
)
def test_a_mean_in_other_units_is_refused(wrong, message):
    with pytest.raises(ConfigError, match=message):
        datamods.load("images", *small("images"), f"data.{wrong}")


def test_super_resolutions_baseline_does_not_depend_on_the_mean(cli):
    settings = ["data=sr", *small("sr"), "trainer.steps=0", "trainer.pictures=0", "model.blocks=0"]
    cli("train", *settings, "hydra.run.dir=a")
    cli("train", *settings, f"data.mean={MEAN.tolist()}", f"data.std={STD.tolist()}", "hydra.run.dir=b")
    assert result("b")["metrics"] == pytest.approx(result("a")["metrics"], rel=1e-3)


@pytest.mark.parametrize("name", SMALL)
def test_any_datamodule_takes_more_evaluation_sets(name):
    settings = [*small(name), *["data.episode.own_ids=true"] * (name in ("few_shot", "embeddings"))]
    more = SMALL[name][0]({"objects_room": "more.tfrecords", "embeddings": "more.npz"}.get(name, "more"))
    named, usual = (datamods.load(name, *settings, f"data.{key}={more}") for key in ("extra.hard-1", "test_path"))
    assert list(named.splits) == ["train", "val", "hard-1"] and named.example_names("hard-1") == usual.example_names(
        "test"
    )
    if not named.episodic:
        np.testing.assert_equal(next(named.eval_batches("hard-1")), next(usual.eval_batches("test")))
    with pytest.raises(ConfigError, match="'val' cannot name a set"):
        datamods.load(name, *settings, f"data.extra.val={more}")


def test_extra_sets_are_scored_by_training_and_by_eval(cli):
    for label, folder in itertools.product((1, 4), ("night", "fog")):
        save(f"{folder}/c{label}/0.png", pixels(label + len(folder), 20, 20))
    settings = ["data=images", f"data.path={class_images()}", "data.size=16", "trainer.steps=1", "trainer.pictures=0"]
    cli("train", *settings, "data.extra.night=night", "hydra.run.dir=run")
    cli("eval", "run", "--split", "night", "--out", "a")
    assert result("a")["metrics"]["loss"] == pytest.approx(result("run")["metrics"]["night/loss"])
    cli("eval", "run", "data.extra.fog=fog", "--out", "b")
    assert (result("b")["split"], result("b")["examples"]) == ("fog", 2)


def test_extra_sets_of_paired_super_resolution_say_what_their_inputs_are():
    for number in range(2):
        save(f"high/{number}.png", smooth(number, 32, 32)), save(f"low/{number}.png", smooth(number, 8, 8))
    settings = ["data.path=high", "data.low_path=low", "data.crop=16", f"data.extra.set5={photos()}"]
    with pytest.raises(ConfigError, match="data.extra_low_path.set5=bicubic"):
        datamods.load("sr", *settings)
    assert next(datamods.load("sr", *settings, "data.extra_low_path.set5=bicubic").eval_batches("set5"))["low"].size


def test_the_rate_drops_at_epochs():
    rate = warmup_cosine(0.1, 0, None, 0.02, [30, 60], unit="epochs", steps_per_epoch=5005)
    steps = (1, 150_149, 150_150, 300_299, 300_300)
    np.testing.assert_allclose([rate(step) for step in steps], [0.1, 0.1, 0.01, 0.01, 0.001], rtol=1e-5)
    rate = warmup_cosine(0.1, 34, 196, 0, unit="epochs", steps_per_epoch=10)
    np.testing.assert_allclose([rate(step) for step in (340, 1150, 1960)], [0.1, 0.05, 0], atol=1e-7)


SMALLER = {
    "imagenet": ("images", "data.size=16"),
    "coco_hrnet": (
        "pose",
        "data.size=32 data.augment.half_body.lower=[2] data.augment.half_body.least=3 model.stages=1",
    ),
    "kinetics_tsn": ("clips", "data.size=16 data.short_side=20 trainer.accumulate=1"),
    "kinetics_slowfast": ("clips", "data.size=16 data.short_side=20 data.eval_size=20 trainer.accumulate=2"),
    "edsr": ("sr", "data.crop=32 model.blocks=0"),
    "real_esrgan": ("sr", "data.crop=32 model.blocks=0"),
}


@pytest.mark.parametrize("name", SMALLER)
def test_each_recipe_trains(cli, name):
    data, more = SMALLER[name]
    quick = ["trainer.steps=2", "data.batch_size=4", "model.width=4", "trainer.pictures=1", "hydra.run.dir=run"]
    cli("train", f"experiment={name}", f"data.path={SMALL[data][0]()}", *more.split(), *quick)
    assert result("run")["step"] == 2 and result("run")["metrics"]["loss"] > 0
