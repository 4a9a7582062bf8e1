"""The kernels on awkward sizes, against NumPy and SciPy. Nothing here needs TensorFlow or a fixture."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats

from datamods import DataError
from datamods import augment as ops
from datamods.augment import Canvas, Field, Frame
from datamods.augment.augmenter import Augmenter
from datamods.augment.kernels import values as value_kernels
from datamods.augment.kernels.bicubic import Bicubic, cubic
from datamods.augment.kernels.labels import render_heatmaps, unpack_masks
from datamods.augment.kernels.nearest import nearest
from datamods.augment.kernels.noise import with_noise
from datamods.augment.kernels.paint import paint
from datamods.augment.kernels.stretch import stretch
from datamods.augment.kernels.warp import warp
from datamods.augment.kernels.writing import Target, Windows, read_only
from datamods.buffers import aligned_empty
from datamods.draws import Draws
from datamods.formats.filters import filtered
from datamods.views import Views

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
seeds, sides, channels = st.integers(0, 2**31), st.integers(1, 9) | st.integers(1, 150), st.sampled_from([1, 2, 3, 3])


def planned(examples, chosen, size, fields, **canvas):
    frame = Frame(size=size, channels=np.shape(examples["image"][0])[-1])
    augmenter = Augmenter(dict(zip("abcdefghijklmnopq", chosen)), Canvas(fields=fields, frame=frame, **canvas))
    return augmenter.plan(examples, Draws(np.arange(len(examples["image"]), dtype=np.uint64)))


@seeded
@given(seeds, st.integers(1, 3), st.integers(1, 5), sides, channels, st.booleans(), st.booleans())
def test_painting_writes_its_own_rows_and_no_other(seed, frames, height, width, depth, final, recoloured):
    rng = np.random.default_rng(seed)
    pictures = rng.integers(0, 256, (3, frames, height, width, depth), np.uint8)
    out, rows = aligned_empty((5, *pictures.shape[1:]), np.float32), rng.permutation(5)[:3]
    shift = rng.normal(size=(*((frames, height) if seed % 2 else (1, 1)), width * depth)).astype(np.float32)
    colours, mirrored = rng.normal(size=(3, frames, 3, 4)).astype(np.float32), rng.random(3) < 0.5
    out[...], expected = -7, np.full(out.shape, -7.0)
    paint(
        Windows.of(pictures),
        Target(out, rows, (shift, np.full(shift.shape[-1], 2, np.float32)), final),
        colours if recoloured else None,
        True,
        mirrored,
    )
    if recoloured:
        turned = np.where(mirrored[:, None, None, None, None], pictures[..., ::-1, :], pictures).astype(float)
        grey = turned * colours[:, :, None, None, :1, :3].sum(axis=-1) + colours[:, :, None, None, :1, 3]
        rgb = depth == 3 and np.einsum("ntij,nthwj->nthwi", colours[..., :3], turned) + colours[:, :, None, None, :, 3]
        pictures = (rgb if depth == 3 else grey).clip(0, 255)
    expected[rows] = 2 * (pictures + shift.reshape(*shift.shape[:2], width, depth))
    np.testing.assert_allclose(out, expected, atol=1e-3)


@seeded
@given(seeds, sides, sides, channels, st.sampled_from([np.uint8, np.int16, np.float32]), st.booleans(), st.booleans())
def test_masks_take_the_pixel_that_scipy_takes(seed, height, width, depth, dtype, reflect, whole):
    rng = np.random.default_rng(seed)
    mask, size = rng.integers(0, 100, (height, width, depth)).astype(dtype), rng.integers(1, 40, 2)
    linear = rng.permutation(np.eye(2)) * rng.choice([-1, 1], 2) if whole else rng.integers(-20, 21, (2, 2)) / 8
    inverse = np.column_stack([linear, rng.integers(-30, 180, 2) + (0 if whole else 1 / 64)])  # Never on an edge.
    out = np.empty((1, 1, *size, depth), dtype)
    nearest(
        Windows.of(mask[None, None]),
        out,
        np.zeros(1, int),
        np.array([[width, height]]),
        inverse[None],
        None if reflect else 101,
    )
    y, x = np.mgrid[: size[0], : size[1]] + 0.5
    places = np.floor(np.einsum("ij,jhw->ihw", inverse, [x, y, np.ones_like(x)]))[::-1]
    for channel in range(depth):
        mode = "mirror" if reflect else "grid-constant"
        expected = ndimage.map_coordinates(mask[..., channel], places, order=0, mode=mode, cval=101)
        np.testing.assert_array_equal(out[0, 0, ..., channel], expected)


@pytest.mark.parametrize("resample", [stretch, warp])
@seeded
@given(seeds, sides, sides, channels, st.sampled_from([np.uint8, np.float32]), st.booleans())
def test_resampling_is_three_taps_and_then_bilinear_interpolation(resample, seed, height, width, depth, dtype, reflect):
    rng = np.random.default_rng(seed)
    picture, size = rng.integers(0, 256, (height, width, depth)).astype(dtype), rng.integers(1, 40, 2)
    linear = rng.integers(-16, 17, (2, 2)) / 8 * (np.eye(2) if resample is stretch else 1)
    inverse = np.column_stack([linear, rng.integers(-40, 400, 2) / 8])
    spreads, out = np.float32(rng.choice([0, 0.1, 0.25], 2)), aligned_empty((1, 1, *size.tolist(), depth), np.float32)
    geometry = np.array([[width, height]]), inverse[None], None if reflect else 101, spreads[None]
    same = np.eye(3, 4, dtype=np.float32)[None, None] if seed % 2 else None
    resample(Windows.of(picture[None, None]), Target(out, np.zeros(1, int), final=True), same, False, *geometry)
    rounds = resample is warp and dtype is np.uint8 and spreads.any()  # It keeps its smoothed window as bytes.
    smooth, (y, x) = picture.astype(float), np.mgrid[: size[0], : size[1]] + 0.5
    for axis, side in zip((1, 0), spreads.tolist()):
        smooth = ndimage.correlate1d(smooth, [side, 1 - 2 * side, side], axis, mode="nearest")
    places = np.einsum("ij,jhw->ihw", inverse, [x, y, np.ones_like(x)])[::-1] - 0.5
    for channel in range(depth):
        mode = "mirror" if reflect else "grid-constant"
        expected = ndimage.map_coordinates(smooth[..., channel], places, order=1, mode=mode, cval=101)
        np.testing.assert_allclose(out[0, 0, ..., channel], expected, atol=0.53 if rounds else 2e-3)


@seeded
@given(seeds, sides, sides, sides, sides, st.booleans(), st.booleans())
def test_filtering_is_pillows_bit_for_bit(seed, height, width, rows, columns, bicubic, whole):
    """Each pass is asked for apart, since Pillow 13 goes down first where that saves much."""
    rng, kernel = np.random.default_rng(seed), Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    picture, corners = rng.integers(0, 256, (height, width, 3), np.uint8), np.sort(rng.random((2, 2)), axis=0)
    left, top, right, bottom = box = ((np.array([[0], [1]]) if whole else corners) * [width, height]).ravel().tolist()
    halfway = Image.fromarray(picture).resize((columns, height), kernel, (left, 0, right, height))
    expected = halfway.resize((columns, rows), kernel, (0, top, columns, bottom))
    np.testing.assert_array_equal(filtered(picture, (rows, columns), bicubic, box), expected)


@pytest.mark.parametrize("resample", [stretch, warp])
def test_nan_in_a_picture_is_not_turned_into_a_number(resample):
    picture, out = np.full((1, 1, 9, 9, 3), np.nan, np.float32), np.zeros((1, 1, 8, 8, 3), np.float32)
    geometry = np.array([[9, 9]]), np.eye(2, 3)[None] * 0.9, None, np.zeros((1, 2), np.float32)
    resample(Windows.of(picture), Target(out, np.zeros(1, int)), None, False, *geometry)
    assert np.isnan(out).all()


def test_noise_is_the_normal_quantile_of_a_hash():
    keys, count = np.uint32([[123456789, 987654321]]), 500_003
    bits = np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1) + keys[0, 0]
    bits = (bits ^ bits >> 16 ^ keys[0, 1]) * np.uint32(0x7FEB352D)
    expected = stats.norm.ppf((((bits ^ bits >> 15) * np.uint32(0x846CA68B) >> 16) + 0.5) / 65536)
    noise = with_noise(np.zeros((1, count), np.float32), keys, np.ones(1), (-np.inf, np.inf))
    np.testing.assert_allclose(noise[0], expected, atol=3e-4)


@seeded
@given(seeds, st.sampled_from([1, 2, 3, 4, 8]), st.integers(1, 12), st.integers(1, 40), channels, st.booleans())
def test_the_reduction_is_the_weighted_sum_that_matlab_defines(seed, scale, rows, columns, depth, antialias):
    pictures = np.random.default_rng(seed).integers(0, 256, (2, rows * scale, columns * scale, depth), np.uint8)

    def matrix(count):
        places = np.arange(-2 * scale, (count + 2) * scale)
        weights = cubic((places + 0.5 - (np.arange(count)[:, None] + 0.5) * scale) / (scale if antialias else 1))
        sources = np.eye(count * scale)[np.pad(np.arange(count * scale), 2 * scale, "symmetric")]
        return weights / weights.sum(axis=1, keepdims=True) @ sources

    expected = np.einsum("yh,bhwc,xw->byxc", matrix(rows), pictures, matrix(columns), optimize=True)
    np.testing.assert_allclose(Bicubic(scale, antialias)(pictures), expected, atol=1e-3)


@seeded
@given(seeds, st.integers(1, 30), st.integers(1, 30), st.integers(1, 18), st.floats(0.1, 20))
def test_heatmaps_are_gaussians_wherever_the_joints_lie(seed, height, width, joints, sigma):
    rng = np.random.default_rng(seed)
    points, visible = rng.uniform(-10, 40, (3, joints, 2)).astype(np.float32), rng.random((3, joints)) < 0.8
    points[0, 0], points[1, 0], visible[1, 0] = (1e30, -1e30), np.nan, False
    y, x = np.mgrid[:height, :width, :1][:2] + 0.5
    squares = (x - points[:, None, None, :, 0]) ** 2 + (y - points[:, None, None, :, 1]) ** 2
    maps = np.where(visible[:, None, None], np.exp(-squares / (2 * sigma**2)), 0)
    expected = np.concatenate([maps, 1 - maps.max(axis=-1, keepdims=True)], axis=-1)
    np.testing.assert_allclose(render_heatmaps(points, visible, (height, width), sigma), expected, atol=1e-6)


@seeded
@given(seeds, sides, sides, st.integers(1, 11))
def test_masks_are_the_bits(seed, height, width, count):
    masks = np.random.default_rng(seed).random((2, count, height, width, 1)) < 0.5
    packed = (masks << np.arange(count)[:, None, None, None]).sum(axis=1).astype(np.int16)
    np.testing.assert_array_equal(unpack_masks(packed, count), masks)


@seeded
@given(
    seeds,
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([1, 3]),
    st.booleans(),
    st.sampled_from([0.001, 0.3, 1, 500]),
)
def test_any_ops_on_pictures_of_any_sizes_give_the_same_alone_as_together(seed, height, width, depth, reflect, zoom):
    rng = np.random.default_rng(seed)
    shapes = np.column_stack([np.full(6, 2), rng.integers(1, 60, (6, 2)), np.full(6, depth)])
    flat = rng.integers(0, 256, shapes.prod(axis=1).sum(), np.uint8)
    images = Views(flat, np.cumsum(shapes.prod(axis=1)) - shapes.prod(axis=1), shapes)
    chosen = [op.replace(p=0.4) for op in ops.picture_ops(zoom=ops.Zoom(scale=zoom)).values()]
    chosen = [op for op in chosen if not op.objection(Frame(size=(1, 1), channels=depth))]
    fields, corner = {"image": Field("image"), "mask": Field("mask", fill=3)}, rng.integers(-20, 50, (6, 2))
    together, apart = (
        planned(
            {"image": stored, "mask": stored, "corner": corner},
            chosen,
            (height, width),
            fields,
            covered=False,
            reflect=reflect,
        )
        for stored in (images, list(images))
    )
    batch = together.render(0, 6)
    assert (
        batch["image"].shape == (6, 2, height, width, depth)
        and 0 <= batch["image"].min() <= batch["image"].max() <= 255
    )
    for row in range(6):
        np.testing.assert_equal(
            apart.render(row, row + 1), {name: value[row : row + 1] for name, value in batch.items()}
        )


@pytest.mark.parametrize(
    ("start", "stride", "row"),
    [(-1, 12, 0), (13, 12, 0), (0, 17, 0), (0, 11, 0), (0, -12, 0), (0, 2**62, 0), (0, 12, 1), (0, 12, -1)],
)
def test_a_window_that_leaves_its_array_is_refused(start, stride, row):
    windows = Windows(read_only(np.zeros(60, np.uint8)), np.array([[start]]), np.array([stride]))
    target, colours = Target(np.zeros((1, 1, 4, 4, 3), np.float32), np.array([row])), np.ones((1, 1, 3, 4), np.float32)
    geometry = np.array([[4, 4]]), np.eye(2, 3)[None], None
    spreads = np.zeros((1, 2), np.float32)
    for call in (
        lambda: paint(windows, target),
        lambda: paint(windows, target, colours),
        lambda: warp(windows, target, colours, True, *geometry, spreads),
        lambda: stretch(windows, target, colours, True, *geometry, spreads),
        lambda: nearest(windows, target.out.astype(np.uint8), target.rows, *geometry),
    ):
        with pytest.raises(ValueError, match="do not fit"):
            call()


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (Views(np.zeros(47, np.uint8), np.array([0]), np.array([[4, 4, 3]])), "do not fit its values"),
        (Views(np.zeros(48, np.uint8), np.array([-1]), np.array([[4, 4, 3]])), "do not fit its values"),
        (Views(np.zeros(48, np.uint8), np.array([0]), np.array([[2**32, 2**32, 3]])), "do not fit its values"),
        (Views(np.zeros(48, np.uint8), np.array([0]), np.array([[-4, -4, 3]])), r"should be \[H, W, C\]"),
        ([np.zeros((4, 4, 3), np.uint8), np.zeros((4, 4, 1), np.uint8)], r"alike but for H and W.*\(4, 4, 1\)"),
        ([np.zeros((4, 4, 3), np.uint8), np.zeros((2, 4, 4, 3), np.uint8)], r"should be \[H, W, C\]"),
        ([np.zeros((4, 4), np.uint8)], r"should be \[H, W, C\]"),
        ([np.zeros((0, 4, 3), np.uint8)], r"should be \[H, W, C\]"),
        (
            [np.zeros((4, 4, 3), np.uint8), np.zeros((3, 4, 3), np.uint8)],
            r"of \(3, 4\) cannot give a window of \(4, 4\)",
        ),
    ],
)
def test_pictures_that_are_not_what_they_claim_are_named(stored, message):
    with pytest.raises(DataError, match=message):
        Augmenter({}, Canvas(fields={"image": Field("image")}, frame=Frame(size=(4, 4)))).plan({"image": stored}, None)


def test_blending_keeps_to_the_picture_whatever_the_box():
    ours, theirs = np.zeros((3, 2, 4, 5, 3), np.float32), np.ones((2, 2, 4, 5, 3), np.float32)
    value_kernels.blend(
        ours, np.array([2, 0]), theirs, np.float32([0.25, 1]), np.array([[-5, 1, 90, 90], [4, 3, 2, 1]])
    )
    assert (ours[2, :, 1:] == 0.25).all() and ours.sum() == 0.25 * 2 * 3 * 5 * 3


def test_all_of_these_pass_with_bounds_checking(tmp_path):
    if os.environ.get("NUMBA_BOUNDSCHECK"):
        with pytest.raises(IndexError):  # This is that run, and the checking is on.
            value_kernels._round(np.zeros(3, np.float32), np.zeros(4, np.uint8))
        return
    checking = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "--noconftest", "-Wignore", "-qx", "-pno:cacheprovider", __file__]
    done = subprocess.run(command, env=os.environ | checking, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
