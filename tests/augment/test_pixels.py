import colorsys
import io

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage, stats

import datamods
from datamods import ConfigError, augment_image
from datamods import augment as ops
from datamods.augment.kernels.bicubic import Bicubic
from datamods.draws import Draws, mix, root_key
from tests.support import class_images, everything, joined, pixels, rooms, save, small, smooth, take

IMAGE = pixels(0, 12, 17) / 255
YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def applied(image, *chosen, seed=0):
    return augment_image(image, dict(zip("abcdef", chosen)), seed=seed)["image"]


def test_brightness_adds_a_share_of_the_range():
    deltas = [
        (applied(IMAGE / 4 + 0.4, ops.Brightness(delta=0.3), seed=seed) - (IMAGE / 4 + 0.4)) for seed in range(40)
    ]
    assert max(map(np.ptp, deltas)) < 1e-5
    assert -0.3 <= np.min(deltas) < -0.2 and 0.2 < np.max(deltas) <= 0.3


def test_contrast_and_saturation_in_one_pass_with_one_clip():
    contrasted = 0.5 + 1.7 * (IMAGE - 0.5)
    luma = (contrasted @ YIQ[0])[..., None]
    ours = applied(IMAGE, ops.Contrast(factor=1.7), ops.Saturation(factor=0.4))
    np.testing.assert_allclose(ours, (luma + 0.4 * (contrasted - luma)).clip(0, 1), atol=1e-5)
    grey = IMAGE[..., :1]
    np.testing.assert_allclose(applied(grey, ops.Contrast(factor=0.5)), 0.25 + grey / 2, atol=1e-5)


def test_hue_turns_the_chroma_by_a_share_of_the_wheel_and_keeps_luma():
    image, turns = IMAGE / 4 + 0.4, []
    for seed in range(30):
        before, after = image @ YIQ.T, (moved := applied(image, ops.Hue(delta=0.1), seed=seed)) @ YIQ.T
        factor = (after[..., 1] + 1j * after[..., 2]) / (before[..., 1] + 1j * before[..., 2])
        np.testing.assert_allclose(after[..., 0], before[..., 0], atol=1e-5)
        np.testing.assert_allclose(factor, np.exp(1j * np.angle(factor).mean()), atol=1e-3)
        turns.append(np.angle(factor).mean() / (2 * np.pi))
        assert abs((colorsys.rgb_to_hsv(*moved[0, 0])[0] - colorsys.rgb_to_hsv(*image[0, 0])[0] + 0.5) % 1 - 0.5) < 0.2
    assert 0.08 < np.abs(turns).max() <= 0.1


def test_padding_keeps_its_fill_under_colour_ops():
    moved = applied(IMAGE, ops.Contrast(factor=0.1), ops.Brightness(delta=1), ops.Zoom(scale=0.5))
    np.testing.assert_allclose(moved[0], 0.5, atol=1e-6)


def test_noise_is_gaussian_and_independent():
    first, second = (
        applied(np.full((100, 100, 3), 0.5), ops.Noise(std=0.1), seed=seed).ravel() - 0.5 for seed in (0, 1)
    )
    assert stats.kstest(first / 0.1, "norm").pvalue > 0.01
    assert (
        max(
            abs(np.corrcoef(first, other)[0, 1]) for other in (second, *(np.roll(first, lag) for lag in (1, 2, 3, 300)))
        )
        < 0.02
    )


def test_erase_covers_one_rectangle_of_the_stated_area():
    covered = applied(np.zeros((40, 60, 3)), ops.Erase(p=1, area=0.1, value=1))[..., 0] == 1
    assert covered.sum() == covered.any(axis=0).sum() * covered.any(axis=1).sum() == pytest.approx(240, abs=20)


def test_blur_agrees_with_scipy():
    expected = ndimage.gaussian_filter(IMAGE, (1, 1, 0), mode="reflect", truncate=3)
    np.testing.assert_allclose(applied(IMAGE, ops.Blur(sigma=1)), expected, atol=1e-5)


@pytest.mark.parametrize("quality", [15, 70])
@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_is_what_pillow_saves(quality, channels):
    image, buffer = (smooth(0, 37, 52) // 2 + pixels(0, 37, 52) // 4)[..., :channels], io.BytesIO()
    Image.fromarray(image.squeeze()).save(buffer, "JPEG", quality=quality)
    np.testing.assert_allclose(
        255 * applied(image, ops.Jpeg(quality=quality)), np.atleast_3d(Image.open(buffer)), atol=1e-3
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_blurring_8_bits_rounds_to_8_bits(channels):
    image = pixels(0, 12, 17)[..., :channels]
    expected = ndimage.gaussian_filter(image.astype(float), (1, 1, 0), mode="reflect", truncate=3)
    np.testing.assert_allclose(255 * applied(image, ops.Blur(sigma=1)), expected, atol=0.51)


def test_pixel_ops_run_in_the_order_written_and_may_repeat():
    grey, noise, blur = np.full((60, 60, 3), 0.5), ops.Noise(std=0.05), ops.Blur(sigma=2)
    assert applied(grey, blur, noise).std() == pytest.approx(0.05, rel=0.05)
    assert applied(grey, noise, blur).std() == pytest.approx(0.05 / (2 * np.sqrt(np.pi) * 2), rel=0.2)
    assert applied(grey, noise, noise).std() == pytest.approx(0.05 * np.sqrt(2), rel=0.05)


def test_in_super_resolution_a_leading_blur_comes_before_the_reduction_and_a_later_one_after():
    save("photos/0.png", pixels(0, 32, 32))

    def first(**augment):
        return datamods.SuperResolution(path="photos", crop=32, augment=augment, val_fraction=0).sample(np.arange(1))

    blur, plain = ops.Blur(sigma=1), first()
    early, late = first(blur=blur), first(noise=ops.Noise(std=0), blur=blur)
    blurred = ndimage.gaussian_filter((plain["high"] + 1) / 2, (0, 1, 1, 0), truncate=3)
    np.testing.assert_allclose(early["low"], Bicubic(4)(blurred), atol=1 / 255)
    np.testing.assert_allclose(late["low"], ndimage.gaussian_filter(plain["low"], (0, 1, 1, 0)), atol=1 / 255)
    np.testing.assert_equal([early["high"], late["high"]], [plain["high"]] * 2)


class Posterise(ops.PixelOp):
    dtype = np.uint8

    def apply(self, values, drawn, frame):
        assert (values.shape, values.dtype) == ((*frame.size, 3), np.uint8)
        return cv2.bitwise_and(values, np.full_like(values, 256 - 2 ** np.random.default_rng(drawn).integers(4, 8)))


def test_a_users_pixel_op_gets_one_frame_at_a_time_and_only_of_the_examples_that_drew_it():
    module = datamods.load("clips", *small("clips"), "data.mean=null")
    plain, batch = (
        module.replace(augment=ops_).sample(np.arange(40))["clip"] for ops_ in ({}, {"own": Posterise(p=0.5)})
    )
    steps = np.gcd.reduce(np.rint(255 * batch).astype(int).reshape(40, module.frames, -1), axis=-1)
    assert set(steps.max(axis=1)) >= {1, 16, 32, 64} and 10 < (steps[:, 0] > 1).sum() < 30
    levels, step = np.rint(255 * plain), steps.min(axis=1)[:, None, None, None, None].clip(1)
    np.testing.assert_allclose(255 * batch, levels // step * step, atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [lambda values: values[1:], lambda values: values / 255, lambda values: values + np.uint16(99), lambda _: None],
)
def test_a_pixel_op_that_returns_something_else_is_named(change):
    class Wrong(Posterise):
        def apply(self, values, drawn, frame):
            return change(values)

    with pytest.raises(ConfigError, match=r"data.augment.a was given uint8 \(12, 17, 3\), and returned"):
        applied(IMAGE, Wrong())


def test_an_op_in_tensorflow_for_whole_batches_works_once_it_says_so():
    class Dimmed(ops.PixelOp):
        stacked = True

        def draw(self, draws, frame):
            return np.full(len(draws), 0.5, np.float32)

        def apply(self, values, drawn, frame):
            return tf.reverse(values, [1]) * drawn[:, None, None, None]

    np.testing.assert_allclose(applied(IMAGE, Dimmed()), IMAGE[::-1] / 2, atol=1e-6)


def test_only_the_partners_of_mixed_examples_are_read(monkeypatch):
    module = datamods.load("embeddings", *small("embeddings"), "data.episode=null", "data.augment.mixup.p=0.1")
    read, counts = datamods.Embeddings.read, []
    monkeypatch.setattr(datamods.Embeddings, "read", lambda *given: counts.append(len(given[2].index)) or read(*given))
    mixed = module.sample(np.arange(1000))["label"].max(axis=1) < 1
    assert counts[0] == 1000 and mixed.sum() <= counts[1] == pytest.approx(100, abs=30)


@pytest.mark.parametrize("alpha", [0.05, 0.2, 1, 8])
def test_the_mixing_weight_is_beta_distributed(alpha):
    draws = Draws(mix(root_key(0, "test"), np.arange(20000))).beta(alpha)
    for level in (0.01, 0.3, 0.5, 0.9):
        assert (draws < level).mean() == pytest.approx(stats.beta(alpha, alpha).cdf(level), abs=0.012)


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_a_mixed_label_is_the_share_of_each_picture(name):
    settings = [f"data.path={class_images()}", "data.episode=null", "data.size=16", "data.val_fraction=0"]
    module = datamods.load("few_shot", *settings, f"data.augment.{name}.p=1", f"data.augment.{name}.alpha=2")
    stored, (batch,) = everything(module), take(module.train_dataset())
    ours, theirs = (stored["image"][batch[key]] for key in ("index", "partner_index"))
    rows = np.flatnonzero(stored["label"][batch["index"]] != stored["label"][batch["partner_index"]])
    weights = batch["label"][rows, stored["label"][batch["partner_index"]][rows]]
    np.testing.assert_allclose(batch["label"].sum(axis=1), 1, atol=1e-6)
    assert weights.std() > 0.1
    for row, weight in zip(rows, weights):
        if name == "mixup":
            np.testing.assert_allclose(batch["image"][row], (1 - weight) * ours[row] + weight * theirs[row], atol=1e-5)
        else:
            assert (batch["image"][row] == theirs[row]).all(axis=-1).mean() == pytest.approx(weight, abs=0.005)


def test_draws_follow_the_example_and_the_epoch_and_not_the_batch_or_other_ops():
    common = [f"data.path={rooms()}", "data.val_fraction=0", "data.augment.rotate.p=1"]

    def stream(size, *more):
        return joined(
            take(datamods.load("objects_room", *common, f"data.batch_size={size}", *more).train_dataset(), 20 // size)
        )

    fours, tens = stream(4, "data.augment.brightness.p=1"), stream(10)
    np.testing.assert_array_equal(fours["mask"], tens["mask"])
    first, second = (tens["mask"][epoch][np.argsort(tens["index"][epoch])] for epoch in (slice(10), slice(10, 20)))
    assert (first != second).any(axis=(1, 2, 3, 4)).all()
    assert (tens["mask"].sum(axis=1) == 1).all()


class Invert(ops.ColourOp):
    def matrix(self, draws):
        return ops.colour_matrix(-np.eye(3)[None], 1.0)


def test_a_users_op_is_named_by_target():
    module = datamods.load(
        "objects_room", *small("objects_room"), f"+data.augment.invert={{_target_:{__name__}.Invert}}"
    )
    stored, (batch,) = everything(module), take(module.train_dataset())
    np.testing.assert_allclose(
        batch["image"], 1 - stored["image"][np.searchsorted(stored["index"], batch["index"])], atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("sr", "data.augment.flip.p=2", r"data.augment.flip.p=2: .*less than or equal to 1"),
        ("sr", "data.augment.zoom.scale=[2,1]", "lower bound first"),
        ("sr", "data.augment.mixup.p=1", "not an op that suits this data"),
        ("sr", "data.augment.rotat.p=1", "Did you mean data.augment.rotate.p"),
        ("pose", "+data.augment.mixup={_target_:datamods.augment.Mixup}", "needs plain batches with class labels"),
        ("few_shot", "data.augment.cutmix.p=1", "needs plain batches with class labels"),
        ("embeddings", "+data.augment.flip={_target_:datamods.augment.Flip}", "needs pictures"),
        ("clips", "+data.augment.flip.part=query", "needs episodes"),
    ],
)
def test_an_op_that_makes_no_sense_is_refused_at_set_up(name, override, message):
    with pytest.raises(ConfigError, match=message):
        datamods.load(name, *small(name), override)
