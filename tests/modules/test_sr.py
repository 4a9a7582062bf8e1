import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import datamods
from datamods import ConfigError, DataError
from datamods.models import upscaler
from datamods.tasks.sr import Upscaling, ssim
from datamods.training.options import Options
from datamods.training.steps import Scorer
from tests.support import photos, pixels, result, save, smooth, take


def matlab_reduction(image, scale):
    """The benchmark protocol's resize, written out from its definition."""
    for _ in range(2):
        side, weights = len(image), np.zeros((len(image) // scale, len(image)))
        for row in range(side // scale):
            for column in range(-2 * scale, side + 2 * scale):
                x = abs(column - ((row + 0.5) * scale - 0.5)) / scale
                weight = 1.5 * x**3 - 2.5 * x**2 + 1 if x <= 1 else -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2 if x < 2 else 0
                weights[row, -1 - column if column < 0 else min(column, 2 * side - 1 - column)] += weight
        image = np.einsum("ij,jkc->kic", weights / weights.sum(axis=1, keepdims=True), image)
    return image.clip(0, 255)


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_low_is_the_benchmarks_reduction_of_an_exact_crop(scale):
    save("a/noise.png", pixels(0, 49, 50))
    (batch,) = take(datamods.SuperResolution(path="a", scale=scale, crop=48, batch_size=4).train_dataset())
    crops = [pixels(0, 49, 50)[y : y + 48, x : x + 48] for y in range(2) for x in range(3)]
    ways = {np.rot90(side, turns).tobytes() for crop in crops for side in (crop, crop[::-1]) for turns in range(4)}
    for low, high in zip(batch["low"] * 255, np.rint((batch["high"] + 1) * 127.5)):
        assert high.astype(np.uint8).tobytes() in ways
        np.testing.assert_allclose(low, matlab_reduction(high, scale), atol=0.501)
        np.testing.assert_allclose(low, np.rint(low), atol=1e-4)
    assert (batch["high"].min(), batch["high"].max()) == (-1, 1)


def test_the_originals_aliased_reduction_and_other_ranges():
    save("a/noise.png", pixels(0, 32, 32))
    module = datamods.SuperResolution(path="a", crop=32, antialias=False, low_range=(0, 255), high_range=(0, 255))
    (batch,) = take(module.train_dataset())
    np.testing.assert_allclose(
        batch["low"], tf.image.resize(batch["high"], [8, 8], "bicubic").numpy().clip(0, 255), atol=0.51
    )


def test_a_small_image_is_enlarged_without_distortion():
    y, x = np.mgrid[:10, :20]
    save("a/ramps.png", np.dstack([8 * x, 8 * y, 0 * x]).astype(np.uint8) + 20)
    module = datamods.SuperResolution(path="a", crop=40, augment=None, high_range=(0, 255))
    high = take(module.train_dataset())[0]["high"][0]
    np.testing.assert_allclose([high[20, 30, 0] - high[20, 10, 0], high[30, 20, 1] - high[10, 20, 1]], 40, atol=1)
    assert take(module.eval_dataset("train"))[0]["high"].shape == (1, 8, 20, 3)


def test_blind_degradations_spoil_low_and_leave_high():
    common = [f"data.path={photos()}", "data.crop=32"]
    (clean,) = take(datamods.load("sr", *common).train_dataset())
    (blind,) = take(
        datamods.load("sr", *common, *(f"data.augment.{op}.p=1" for op in ("blur", "noise", "jpeg"))).train_dataset()
    )
    np.testing.assert_array_equal(blind["high"], clean["high"])
    assert (
        0.01 < np.abs(blind["low"] - clean["low"]).mean() < 0.11 and 0 <= blind["low"].min() <= blind["low"].max() <= 1
    )


@pytest.fixture
def div2k():
    for number in range(1, 4):
        low = pixels(number, 6 + 4 * number, 15)
        save(f"HR/{number:04}.png", np.pad(low.repeat(3, 0).repeat(3, 1), [(0, 1), (0, 2), (0, 0)]))
        save(f"LR/X3/{number:04}x3.png", low)
        save(f"LR/X2/{number:04}x2.png", low)
    return {"path": "HR", "low_path": "LR", "scale": 3, "crop": 24, "high_range": (0, 1)}


def test_paired_crops_stay_aligned_under_flips_and_turns(div2k):
    (batch,) = take(datamods.SuperResolution(**div2k).train_dataset())
    np.testing.assert_array_equal(batch["high"], batch["low"].repeat(3, 1).repeat(3, 2))
    with pytest.raises(ConfigError, match="would no longer match"):
        datamods.SuperResolution(**div2k, augment={"rotate": datamods.augment.Rotate()})


def test_an_unpaired_or_wrongly_sized_file_is_an_error(div2k):
    save("LR/X3/0002x3.png", pixels(0, 9, 9))
    with pytest.raises(DataError, match=r"0002x3.png is 9x9.*needs 14x15"):
        datamods.SuperResolution(**div2k).prepare()
    shutil.move("LR/X3/0002x3.png", "LR/X3/0009x3.png")
    with pytest.raises(DataError, match=r"0002.png has no partner"):
        datamods.SuperResolution(**div2k).prepare()


@pytest.mark.parametrize(
    ("name", "scale", "low", "expected"),
    [("Set5", 4, False, 28.42), ("Set5", 3, True, 30.39), ("Set14", 4, True, 25.99)],
)
def test_bicubic_scores_are_the_published_ones(shared, cli, name, scale, low, expected):
    inputs = [f"data.val_low_path={shared}/sr/{name}/LR_bicubic"] * low
    settings = [f"data.path={photos()}", f"data.val_path={shared}/sr/{name}/HR", f"data.scale={scale}", *inputs]
    cli("train", "data=sr", *settings, "trainer.steps=0", "model.blocks=0", "hydra.run.dir=run")
    metrics = result("run")["metrics"]
    assert metrics["bicubic_psnr"] == pytest.approx(expected, abs=0.01)
    assert scale == 3 or name == "Set14" or metrics["bicubic_ssim"] == pytest.approx(0.8102, abs=2e-4)


def test_our_reduction_matches_the_published_inputs(shared):
    low = take(datamods.SuperResolution(path=shared / "sr/Set5/HR/woman.png").eval_dataset("train"))[0]["low"][0]
    assert np.abs(255 * low - np.asarray(Image.open(shared / "sr/Set5/LR_bicubic/X4/womanx4.png"))).max() < 2.01


@pytest.mark.parametrize("scale", [3, 4])
def test_the_reduction_and_the_bicubic_score_are_pillows_away_from_the_edge(scale):
    """Pillow's kernel is MATLAB's too, but it renormalises at the edge, which is flat here."""
    high = np.pad(smooth(0, 24, 36) // 2 + pixels(0, 24, 36) // 4, [(24, 24), (24, 24), (0, 0)], constant_values=90)
    save("one/a.png", high)
    module = datamods.SuperResolution(path="one", scale=scale)
    batch, picture = next(iter(module.eval_dataset("train"))), Image.fromarray(high)
    low = picture.resize((84 // scale, 72 // scale), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(255 * batch["low"][0], low, atol=1.01)
    truth, enlarged = (
        np.rint(rgb2ycbcr(np.asarray(one))[scale:-scale, scale:-scale, 0])
        for one in (picture, low.resize(picture.size, Image.Resampling.BICUBIC))
    )
    ours = Upscaling(module).score(batch, batch["high"])["bicubic_psnr"][0]
    assert ours.numpy() == pytest.approx(peak_signal_noise_ratio(truth, enlarged, data_range=255), abs=0.03)


def test_ssim_agrees_with_scikit_image():
    a = smooth(0, 30, 41)[..., 0].astype(float)
    b = a + pixels(0, 30, 41)[..., 0] / 8
    expected = structural_similarity(a, b, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    assert ssim(tf.constant(a[None]), tf.constant(b[None])).numpy() == pytest.approx(expected)


def test_a_benchmarks_top_folder_is_not_taken_for_sharp_images(div2k):
    with pytest.raises(DataError, match=r"holds both sharp images .* and reduced ones"):
        datamods.SuperResolution(path=".").prepare()


@pytest.mark.parametrize(("scale", "more"), [(1, {}), (3, {"cache": {"enabled": False}}), (4, {"low_path": "low"})])
def test_scores_in_tiles_equal_those_of_whole_images(scale, more):
    for name, size in (("a", (421, 530)), ("b", (40, 60)), ("c", (30, 1200))):
        save(f"high/{name}.png", smooth(0, *size) // 2 + pixels(1, *size) // 8)
        save(f"low/{name}.png", smooth(0, size[0] // 4, size[1] // 4) // 2)
    common = {"path": "high", "scale": scale, "crop": 24, "val_fraction": 0, "tile_margin": 24, **more}
    whole, tiled = (Upscaling(datamods.SuperResolution(**common, tile_above=most)) for most in (None, 30_000))
    model, rng = upscaler(whole.spec, width=4), np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.1, weight.shape) for weight in model.get_weights()])
    expected, ours = (
        Scorer(tf.distribute.OneDeviceStrategy("/cpu:0"), task, model, Options()).rows("train")
        for task in (whole, tiled)
    )
    assert tiled.batcher("train").sampler.count("train") > 20 and ours.keys() == expected.keys()
    for name, values in expected.items():
        # A convolution of another size sums in another order, so the odd pixel of the model's rounds the other way.
        np.testing.assert_allclose(ours[name], values, rtol=1e-12 if "bicubic" in name else 1e-4, err_msg=name)


def test_an_uncached_batch_holds_one_whole_image_at_a_time(monkeypatch):
    module, counts = datamods.SuperResolution(path=photos(), crop=32, cache={"enabled": False}).prepare(), []
    table = module.data.table()
    monkeypatch.setattr(table, "read", lambda index, read=table.read, **more: counts.append(len(index)) or read(index))
    assert len(next(module.train_batches())["high"]) == 16 and set(counts) == {1}
