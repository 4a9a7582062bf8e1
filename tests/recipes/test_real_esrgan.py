"""Real-ESRGAN's degradations, against their formulas in SciPy, and EDSR's patches."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, special, stats

import datamods
from datamods import ConfigError, augment_image, read_image
from datamods.augment import Frame, Jpeg, KernelBlur, Noise, PixelOp, Poisson, Resize, Sharpen
from datamods.draws import Draws
from datamods.modules.sr.tiles import Tiles
from datamods.pipeline.batcher import Batcher
from tests.support import experiment, photos, pixels, save, smooth

FRAME = Frame(size=(64, 64), value_range=(0, 1))


def recipe(*overrides, name="real_esrgan"):
    return experiment(name, "data.path=photos", "data.val_fraction=0", *overrides)


def drawn(op, count=40_000):
    return op.draw(Draws(np.arange(count, dtype=np.uint64)), FRAME)


def is_uniform(values, low, high):
    return stats.kstest(values, "uniform", (low, high - low)).pvalue > 0.001


def test_kernels_follow_their_formulas_and_are_applied_with_mirrored_borders():
    image, op = np.float32(pixels(0, 40, 50)), KernelBlur(families=(1,) * 6, sinc=0.2)
    rows = drawn(op, 60)
    assert set(rows[:, 1]) == set(range(-1, 6))
    for row in rows:
        side, family, first, second, angle, beta, cutoff = row
        places = np.dstack(np.meshgrid(*[np.arange(side) - side // 2] * 2))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        q = (places @ np.linalg.inv(turn @ np.diag([first**2, second**2]) @ turn.T) * places).sum(axis=2)
        r = np.linalg.norm(places, axis=2)
        sinc = np.where(r, cutoff * special.j1(cutoff * r) / (2 * np.pi * r.clip(1)), cutoff**2 / (4 * np.pi))
        kernel = [np.exp(-q / 2), np.exp(-0.5 * q**beta), 1 / (1 + q**beta), sinc][int(family // 2)]
        np.testing.assert_allclose(op.kernel(row), kernel / kernel.sum(), atol=1e-9)
        expected = ndimage.correlate(image, (kernel / kernel.sum())[..., None], mode="mirror")
        np.testing.assert_allclose(op.apply(image.copy(), row, FRAME), expected, atol=0.05)


def test_kernels_are_drawn_as_published():
    side, family, first, second, angle, beta, cutoff = drawn(KernelBlur()).T
    shares = np.bincount(family.astype(int) + 1) / len(family)
    np.testing.assert_allclose(shares, [0.1, *0.9 * np.array([0.45, 0.25, 0.12, 0.03, 0.12, 0.03])], atol=0.007)
    assert set(side) == set(range(7, 22, 2)) and ((first == second) == (family % 2 == 0)).all()
    assert is_uniform(first, 0.2, 3) and is_uniform(angle, -np.pi, np.pi)
    assert is_uniform(cutoff[side < 13], np.pi / 3, np.pi) and is_uniform(cutoff[side >= 13], np.pi / 5, np.pi)
    general, plateau = beta[family // 2 == 1], beta[family // 2 == 2]
    assert is_uniform(general[general < 1], 0.5, 1) and is_uniform(general[general > 1], 1, 4)
    assert is_uniform(plateau[plateau > 1], 1, 2)
    assert [(general < 1).mean(), (plateau == 1).mean()] == pytest.approx([0.5, 0.5], abs=0.02)


def test_the_recipe_draws_as_published():
    photos()
    module = recipe("data.crop=32")
    ops = {
        one.name: one
        for one in module.batcher.augmenter(True, True)._pixel_ops(Draws(np.arange(40_000, dtype=np.uint64)))
    }
    halves = dict.fromkeys(("gaussian_1", "poisson_1", "gaussian_2", "poisson_2", "jpeg_early", "jpeg_late"), 0.5)
    chances = dict.fromkeys(ops, 1) | halves | {"blur_2": 0.8, "sinc": 0.8}
    assert {name: one.chosen.mean() for name, one in ops.items()} == pytest.approx(chances, abs=0.01)
    assert (ops["jpeg_early"].chosen != ops["jpeg_late"].chosen).all()
    for number, odds, low, high, std, scale in ((1, [0.2, 0.7], 0.15, 1.5, 30, 3), (2, [0.3, 0.4], 0.3, 1.2, 25, 2.5)):
        (factor, method), gaussian, poisson = (
            ops[f"resize_{number}"].parameters.T,
            ops[f"gaussian_{number}"],
            ops[f"poisson_{number}"],
        )
        assert [(factor > 1).mean(), (factor < 1).mean()] == pytest.approx(odds, abs=0.01)
        assert (
            is_uniform(factor[factor > 1], 1, high)
            and is_uniform(factor[factor < 1], low, 1)
            and set(method) == {0, 1, 2}
        )
        assert is_uniform(255 * gaussian.parameters[:, 2], 1, std) and is_uniform(poisson.parameters[:, 0], 0.05, scale)
        assert [gaussian.parameters[:, 3].mean(), poisson.parameters[:, 1].mean()] == pytest.approx(
            [0.4, 0.4], abs=0.01
        )
        assert (gaussian.chosen != poisson.chosen).all()
    assert set(ops["jpeg_1"].parameters) == set(range(30, 96)) and is_uniform(
        ops["sinc"].parameters[:, 6], np.pi / 3, np.pi
    )


@pytest.mark.parametrize(("levels", "photons"), [(3, 4), (100, 128), (200, 256)])
def test_shot_noise_is_poissons(levels, photons):
    image = np.full((200, 200, 3), 60, np.uint8)
    image[0, : levels - 1] = (
        np.arange(1, levels)[:, None] + 60 if levels < 190 else np.delete(np.arange(levels), 60)[:, None]
    )
    noisy = augment_image(image, {"shot": Poisson(scale=0.5)}, seed=0)["image"][1:]
    counts = (2 * noisy.ravel() - 60 / 255) * photons
    np.testing.assert_allclose(counts[noisy.ravel() < 1], counts[noisy.ravel() < 1].round(), atol=1e-3)
    steps = np.arange(photons)
    np.testing.assert_allclose(
        [(counts < n + 0.5).mean() for n in steps], stats.poisson(photons * 60 / 255).cdf(steps), atol=0.005
    )
    assert abs(np.corrcoef(counts[:-1], counts[1:])[0, 1]) < 0.01


@pytest.mark.parametrize("op", [Poisson(scale=1, grey=1), Noise(std=(0.02, 0.04), grey=1)])
def test_grey_noise_is_the_same_in_every_channel(op):
    image = smooth(0, 50, 60) // 4 + 90
    noise = augment_image(image, {"noise": op}, seed=0)["image"] - image / 255
    assert np.ptp(noise, axis=2).max() < 1e-6 and 0.019 < noise.std() < 0.1


def test_the_sharpened_target_is_an_unsharp_mask_and_the_input_comes_from_it(real):
    image = (
        read_image(real / "sr/Set5/HR/butterfly.png")[:96, :96]
        if real
        else smooth(0, 96, 96) // 2 + pixels(0, 96, 96) // 6
    )
    save("photos/0.png", image)

    def blurred(values):
        return ndimage.gaussian_filter(values, (8, 8, 0), mode="mirror", radius=(25, 25, 0))

    residual = (plain := image / 255) - blurred(plain)
    mask = blurred(1.0 * (np.abs(residual) > 10 / 255))
    module = datamods.SuperResolution(path="photos", high_range=(0, 1), augment={"sharpen": Sharpen()})
    batch = module.sample(np.arange(1))
    np.testing.assert_allclose(
        batch["high"][0], mask * (plain + residual / 2).clip(0, 1) + (1 - mask) * plain, atol=1e-3
    )
    assert batch["low"].std() > 1.01 * module.sample(np.arange(1), augmented=False)["low"].std()


def test_resizes_run_in_the_written_order_and_replace_the_reduction():
    sizes = []

    class Note(PixelOp):
        def apply(self, values, drawn, frame):
            sizes.append(values.shape[0])
            return values

    steps = [Note(), Resize(factor=0.7), Note(), Resize(of="input", factor=1.5), Note(), Resize(of="input"), Note()]
    module = datamods.SuperResolution(path=photos(), crop=32, high_range=(0, 1), augment=dict(zip("abcdefg", steps)))
    batch = module.sample(np.arange(1))
    assert sizes == [32, 22, 12, 8]
    assert np.abs(batch["low"] - batch["high"].reshape(1, 8, 4, 8, 4, 3).mean(axis=(2, 4))).mean() < 0.02
    for wrong, message in (({"a": Resize(factor=0.25)}, "last op that resizes"), ({"a": Jpeg(unless="b")}, "earlier")):
        with pytest.raises(ConfigError, match=message):
            module.replace(augment=wrong).prepare()


def test_degraded_validation_inputs_depend_on_the_image_alone():
    def inputs(*more):
        return [batch["low"] for batch in recipe(*more).eval_batches("train")]

    photos()
    first = inputs()
    assert all(np.abs(a - b).mean() > 0.005 for a, b in zip(first, inputs("data.degrade_eval=false")))
    shutil.move("photos", "moved")
    Path("moved/0.png").unlink()
    np.testing.assert_equal(inputs("seed=5", "data.path=moved", "data.cache.enabled=false", "data.crop=16"), first[1:])


def test_tiles_are_cut_from_the_degraded_whole():
    save("photos/0.png", smooth(0, 64, 640))
    module = recipe()
    (whole,), tiles = (
        module.eval_batches("train"),
        list(Batcher(module, Tiles(module.data, 4, 10_000, 16)).evaluation("train")),
    )
    for tile in tiles:
        top, left, bottom, right = tile["tile"][0] // 4
        np.testing.assert_array_equal(tile["low"], whole["low"][:, top:bottom, left:right])
    assert len(tiles) > 3


def test_edsrs_patches_come_all_eight_ways_up_equally():
    save("photos/0.png", pixels(0, 192, 192))
    batch = recipe(name="edsr").sample(np.arange(400))
    assert batch["low"].shape[1:] == (48, 48, 3) and batch["high"].max() == 255
    counts = np.unique(batch["high"][:, :2, :2].reshape(400, -1), axis=0, return_counts=True)[1]
    assert len(counts) == 8 and stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("op", [KernelBlur(), KernelBlur(sinc=1), Poisson(grey=1), Sharpen(), Resize(of="input")])
def test_one_channel_goes_as_three_equal_ones_do(op):
    grey = pixels(0, 30, 40)[..., :1] // 2
    ops = {"smaller": Resize(factor=0.6)} if op.resizes else {}
    one, three = (augment_image(image, ops | {"op": op}, seed=1)["image"] for image in (grey, grey.repeat(3, axis=2)))
    np.testing.assert_allclose(one, three[..., :1], atol=1e-4)
    assert np.abs(one - grey / 255).mean() > 0.001
