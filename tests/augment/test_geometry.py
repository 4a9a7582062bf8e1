import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import datamods
from datamods import augment as ops
from datamods.augment import Canvas, Field, Frame, GeometricOp, affine
from datamods.augment.augmenter import Augmenter
from datamods.draws import Draws, mix, root_key
from tests.support import pixels

EXACT = [ops.Flip(p=0.7), ops.FlipVertical(p=0.7), ops.Rot90(), ops.Shift(fraction=0.2), ops.Jitter(pixels=5)]
RESAMPLING = [ops.Rotate(degrees=180), ops.Zoom(scale=(0.7, 1.6)), ops.CropOrPad(fraction=0.2), ops.ResizedCrop()]
SIZES = [(32, 48), (25, 25), (31, 40)]
FIELDS = {
    "image": Field("image"),
    "mask": Field("mask", fill=9),
    "keypoints": Field("points", mirror=(1, 0, 2)),
    "box": Field("box"),
}


class Fixed(GeometricOp):
    entries: tuple[float, ...]

    def matrix(self, draws, size):
        return affine(*self.entries)


def run(examples, chosen, size, seed=0, **canvas):
    fields = {name: field for name, field in FIELDS.items() if name in examples}
    augmenter = Augmenter(dict(zip("abcdefghijkl", chosen)), Canvas(fields=fields, frame=Frame(size=size), **canvas))
    count = len(examples["image"])
    return augmenter.plan(dict(examples), Draws(mix(root_key(seed, "test"), np.arange(count)))).render(0, count)


def centroids(images):
    y, x = np.mgrid[: images.shape[1], : images.shape[2]] + 0.5
    sums = [(images * place[..., None]).sum(axis=(1, 2)) for place in (x, y)]
    return np.stack(sums, axis=-1) / images.sum(axis=(1, 2))[..., None].clip(1e-9)


@pytest.mark.parametrize(
    "chosen",
    [[op] for op in EXACT + RESAMPLING] + [EXACT + RESAMPLING],
    ids=lambda c: type(c[0]).__name__ + str(len(c)),
)
@settings(max_examples=5)
@given(size=st.sampled_from(SIZES), seed=st.integers(0, 2**31))
def test_a_dot_painted_on_a_keypoint_lands_on_the_moved_keypoint(chosen, size, seed):
    points = np.random.default_rng(seed).uniform(0.3, 0.7, (16, 3, 2)) * size[::-1]
    y, x = np.mgrid[: size[0], : size[1]] + 0.5
    distances = (x[..., None] - points[:, None, None, :, 0]) ** 2 + (y[..., None] - points[:, None, None, :, 1]) ** 2
    dots = np.rint(255 * np.exp(-distances / 3)).astype(np.uint8)  # Joint k is painted in channel k.
    box = np.tile([0.0, 0, 1, 2], (16, 1))
    moved = run(
        {"image": dots, "keypoints": points, "visible": np.ones((16, 3), bool)},
        chosen,
        size,
        seed,
        reflect=False,
        fill=0,
    )
    triangle = np.tile([[1.0, 1], [2, 1], [1, 2]], (16, 1, 1))
    marks = run(
        {"image": dots, "keypoints": triangle, "visible": np.ones((16, 3), bool), "box": box}, chosen, size, seed
    )["keypoints"]
    assert (np.linalg.det(marks[:, 1:] - marks[:, :1]) > 0).all(), (
        "a mirror swaps two corners, which restores their turn"
    )
    edge = np.maximum(moved["image"][:, [0, -1]].max(axis=(1, 2)), moved["image"][:, :, [0, -1]].max(axis=(1, 2)))
    found, whole = centroids(moved["image"]), (edge < 1) & (moved["image"].max(axis=(1, 2)) > 100)
    straight, swapped = (
        np.where(whole[..., None], abs(found - moved["keypoints"][:, order]), 0).max(axis=(1, 2))
        for order in ([0, 1, 2], [1, 0, 2])
    )
    assert whole.any()
    assert np.minimum(straight, swapped).max() < 0.1


@pytest.mark.parametrize("op", EXACT + RESAMPLING, ids=lambda op: type(op).__name__)
@settings(max_examples=4)
@given(size=st.sampled_from(SIZES), reflect=st.booleans(), seed=st.integers(0, 2**31))
def test_masks_and_clips_follow_the_image(op, size, reflect, seed):
    labels = (
        np.random.default_rng(seed)
        .integers(1, 6, (8, 5, 5, 1), np.uint8)
        .repeat(10, 1)
        .repeat(10, 2)[:, : size[0], : size[1]]
    )
    still = run({"image": 40 * labels.repeat(3, -1), "mask": labels}, [op], size, seed, reflect=reflect, fill=360)
    assert set(np.unique(still["mask"])) <= {1, 2, 3, 4, 5, *([] if reflect else [9])}
    flat = (
        ndimage.maximum_filter(still["image"], (1, 3, 3, 1)) - ndimage.minimum_filter(still["image"], (1, 3, 3, 1))
        < 1e-2
    )
    assert flat.mean() > 0.2
    np.testing.assert_allclose(
        np.minimum(40.0 * still["mask"], 255)[flat[..., :1]],
        np.minimum(still["image"], 255)[..., :1][flat[..., :1]],
        atol=0.01,
    )
    clips = run(
        {"image": np.stack([40 * labels.repeat(3, -1)] * 2, axis=1)}, [op], size, seed, reflect=reflect, fill=360
    )
    np.testing.assert_allclose(clips["image"], np.stack([still["image"]] * 2, axis=1), atol=1e-3)


@pytest.mark.parametrize("reflect", [True, False])
@settings(max_examples=25)
@given(
    linear=st.tuples(
        st.floats(0.7, 2), st.floats(-0.3, 0.3), st.floats(-0.3, 0.3), st.floats(0.7, 2) | st.floats(-2, -0.7)
    ),
    shift=st.tuples(st.floats(-90, 90), st.floats(-90, 90)),
    corner=st.tuples(st.integers(-10, 60), st.integers(-10, 40)),
)
def test_the_warp_of_a_window_agrees_with_scipy_on_the_whole_picture(reflect, linear, shift, corner):
    picture, size = pixels(0, 57, 83), (20, 27)
    examples = {"image": [picture], "corner": np.array([corner])}
    ours = run(examples, [Fixed(entries=linear + shift)], size, reflect=reflect, covered=False)["image"][0]
    y, x = np.mgrid[: size[0], : size[1]] + 0.5
    centre = np.array([size[1], size[0]]) / 2
    places = (np.dstack([x, y]) - centre - shift) @ np.linalg.inv(np.reshape(linear, (2, 2))).T + centre + corner - 0.5
    shrinks, picture = np.hypot(*np.linalg.inv(np.reshape(linear, (2, 2))).T), picture.astype(float)
    if smoothed := shrinks.max() >= 1.02:
        for axis, edge in zip((1, 0), (shrinks.clip(1) ** 2 - 1) / 12):
            picture = ndimage.convolve1d(picture, [edge, 1 - 2 * edge, edge], axis, mode="reflect")
    for channel in range(3):
        mode = "mirror" if reflect else "grid-constant"
        expected = ndimage.map_coordinates(
            picture[..., channel], places.T[::-1].swapaxes(1, 2), order=1, mode=mode, cval=128
        )
        np.testing.assert_allclose(ours[..., channel], expected, atol=0.52 if smoothed else 0.02)  # It is 8 bits again.


@pytest.mark.parametrize("reflect", [True, False])
@pytest.mark.parametrize("shape", [(1, 1, 3), (5, 1, 3), (1, 6, 1), (2, 2, 3), (7, 5, 2)])
def test_the_warp_agrees_with_scipy_on_the_smallest_pictures(shape, reflect):
    pictures, shift = pixels(0, 2, *shape[:2])[..., : shape[2]], Fixed(entries=(1, 0, 0, 1, -0.25, 0.6))
    ours = run({"image": pictures}, [shift], shape[:2], reflect=reflect)["image"]
    mode = "mirror" if reflect else "grid-constant"
    expected = ndimage.shift(pictures.astype(float), (0, 0.6, -0.25, 0), order=1, mode=mode, cval=128)
    np.testing.assert_allclose(ours, expected, atol=1e-3)


@pytest.mark.parametrize("covered", [True, False], ids=["by mirrors", "by gathering"])
def test_flips_and_quarter_turns_are_exact_and_reach_all_eight_ways(covered):
    image = pixels(0, 9, 9)
    ways = {np.rot90(side, turns).tobytes() for side in (image, image[:, ::-1]) for turns in range(4)}
    moved = run({"image": np.stack([image] * 100)}, EXACT[:3], (9, 9), covered=covered)["image"]
    assert {one.tobytes() for one in moved} == {
        np.frombuffer(way, np.uint8).astype(np.float32).tobytes() for way in ways
    }


def test_jitter_is_a_crop_of_the_reflection():
    image = pixels(0, 9, 12)
    padded = np.pad(image, [[2, 2], [2, 2], [0, 0]], "reflect").astype(np.float32)
    moved = run({"image": np.stack([image] * 300)}, [ops.Jitter(pixels=2)], (9, 12))["image"]
    assert {one.tobytes() for one in moved} == {
        padded[y : y + 9, x : x + 12].tobytes() for y in range(5) for x in range(5)
    }


@pytest.mark.parametrize("stacked", [True, False])
def test_a_large_reduction_is_antialiased_and_stays_in_place(stacked):
    picture = np.zeros((120, 120, 3), np.uint8)
    picture[:, ::5, 0], picture[20:40, 70:100, 1] = 255, 255
    moved = run(
        {"image": picture[None] if stacked else [picture]}, [ops.Zoom(scale=0.2)], (120, 120), reflect=False, fill=0
    )["image"]
    np.testing.assert_allclose(moved[0, 52:68, 52:68, 0], 51, atol=3)
    np.testing.assert_allclose(centroids(moved)[0, 1], [60 + 25 * 0.2, 60 - 30 * 0.2], atol=0.05)


@pytest.mark.parametrize("side", [108, 90, 72, 60, 48, 24])
def test_any_reduction_leaves_as_little_fine_detail_as_pillows_does(side):
    picture, start = pixels(0, 120, 120), 60 - side // 2
    moved = run({"image": picture[None]}, [ops.Zoom(scale=side / 120)], (120, 120))["image"][0]
    ours = moved[start : start + side, start : start + side]
    theirs = np.asarray(Image.fromarray(picture).resize((side, side), Image.Resampling.BILINEAR)).astype(float)
    aliased = ndimage.zoom(picture.astype(float), (side / 120, side / 120, 1), order=1, grid_mode=True, mode="reflect")
    assert ours.std() == pytest.approx(theirs.std(), rel=0.2)
    assert (ours - theirs).std() < 0.8 * (aliased - theirs).std()


@pytest.mark.parametrize(("dtype", "level"), [(np.uint16, 60000), (np.float32, -0.5), (np.float64, 0.25)])
def test_geometry_keeps_the_range_of_pictures_that_are_not_8_bits(dtype, level):
    moved = run({"image": np.full((20, 8, 8, 3), level, dtype)}, [ops.Rotate(p=0.5), ops.Zoom(p=0.5)], (8, 8))
    np.testing.assert_allclose(moved["image"], level, rtol=1e-5)


@pytest.mark.parametrize("shape", [(), (3,), (1, 1, 3), (4, 5, 3), (4, 1, 1), (5, 1)])
def test_a_mean_is_anything_that_broadcasts(shape):
    images, mean = pixels(0, 2, 4, 5), np.random.default_rng(0).random(shape)
    canvas = Canvas(fields={"image": Field("image", value_range=(0, 1), mean=mean)}, frame=Frame(size=(4, 5)))
    batch = Augmenter({}, canvas).plan({"image": images}, None).render(0, 2)
    np.testing.assert_allclose(batch["image"], images / 255 - mean, atol=1e-6)


def test_what_derives_the_input_gets_float32_whatever_was_drawn():
    def halved(values):
        return (values[:, :, ::2] + values[:, :, 1::2]) / 2

    fields = {"high": Field("image"), "image": Field("image")}
    canvas = Canvas(fields=fields, frame=Frame(size=(8, 4)), size=(8, 8), derive=("high", halved))
    plan = Augmenter({"a": ops.Rotate(p=0.5)}, canvas).plan(
        {"high": np.full((20, 8, 8, 3), 200, np.uint8)}, Draws(np.arange(20, dtype=np.uint64))
    )
    np.testing.assert_allclose(plan.render(0, 20)["image"], 200, atol=1e-3)


def test_a_matrix_without_an_inverse_is_refused():
    with pytest.raises(datamods.ConfigError, match=r"geometric ops \(a\) drew a matrix that has no inverse"):
        run({"image": pixels(0, 1, 4, 4)}, [Fixed(entries=(1, 1, 1, 1))], (4, 4))


def test_a_users_own_image_points_and_box():
    corners = [[10, 5], [30, 5], [10, 20], [30, 20]]
    chosen = {"rotate": ops.Rotate(degrees=170), "zoom": ops.Zoom(scale=(2.5, 3)), "flip": ops.Flip(p=1)}
    moved = datamods.augment_image(pixels(0, 30, 50) / 255, chosen, seed=3, points=corners, box=[10, 5, 30, 20])
    low, high = moved["keypoints"].min(axis=0), moved["keypoints"].max(axis=0)
    np.testing.assert_allclose(moved["box"], [*(low + high) / 2, *(high - low)], atol=1e-4)
    assert (
        moved["visible"].tolist() == ((moved["keypoints"] >= 0) & (moved["keypoints"] <= [50, 30])).all(axis=1).tolist()
    )
    flipped = datamods.augment_image(
        pixels(0, 30, 50), {"flip": ops.Flip(p=1)}, seed=0, points=corners[:2], flip_pairs=[(0, 1)]
    )
    np.testing.assert_allclose(flipped["image"], pixels(0, 30, 50)[:, ::-1] / 255, atol=1e-6)
    assert flipped["keypoints"].tolist() == [[20, 5], [40, 5]]
