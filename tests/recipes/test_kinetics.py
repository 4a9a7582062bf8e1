"""Which frames and crops the video recipes take."""

import collections
from pathlib import Path

import av
import numpy as np
import pytest
from scipy import stats

import datamods
from datamods import ConfigError
from datamods.augment import MultiScaleCrop, SideJitter
from datamods.augment.ops import Stored
from datamods.draws import Draws
from datamods.tasks import Classification
from tests.support import everything, save, smooth


def write(frames, rate=30, times=None, path="v/a/0.mov"):
    """Writes a video whose pixels survive exactly."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("qtrle", rate)
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *frames.shape[1:3], "rgb24"
        for stamp, array in zip(times or range(len(frames)), frames):
            frame = av.VideoFrame.from_ndarray(array, "rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def numbered(count, **options):
    write(np.tile(np.uint8([[n % 256, n // 256, 0] for n in range(count)])[:, None, None], (1, 8, 8, 1)), **options)


def clips(**settings):
    common = {"path": "v", "size": 8, "short_side": 8, "mean": None, "val_fraction": 0, "augment": {}}
    return datamods.Clips(**common | settings)


def numbers(batch):
    return np.rint(255 * batch["clip"][:, :, 0, 0] @ [1, 256, 0]).astype(int)


def boxes(op, count=20_000):
    stored = Stored(size=(224, 224), sides=np.tile([340, 256], (count, 1)), boxes=None, fields={})
    return op.reframe(Draws(np.arange(count, dtype=np.uint64)), stored)


@pytest.mark.parametrize(("count", "expected"), [(100, [6, 18, 31, 43, 56, 68, 81, 93]), (5, [0, 0, 1, 2, 2, 3, 4, 4])])
def test_tsns_test_frames(count, expected):
    numbered(count)
    module = clips(sampling="segments", frames=3, eval_frames=8, eval_clips=1)
    assert numbers(everything(module)).tolist() == [expected] and module.input_shape == (None, 8, 8, 3)


def test_each_segment_has_a_draw_of_its_own():
    numbered(100)
    offsets = numbers(clips(sampling="segments", frames=8).sample(np.arange(3000))) - 12 * np.arange(8)
    assert (offsets.min(), offsets.max()) == (0, 11)
    assert stats.chisquare(np.bincount(offsets[:, [0, 7]] @ [12, 1], minlength=144)).pvalue > 0.001
    numbered(5)
    assert numbers(clips(sampling="segments", frames=8).sample(np.arange(1))).tolist() == [[0, 1, 1, 2, 2, 3, 4, 4]]


@pytest.mark.parametrize("cached", [True, False])
def test_slowfasts_windows_reach_the_end_at_any_frame_rate(cached):
    def windows(count, **options):
        numbered(count, **options)
        return numbers(everything(clips(frames=32, stride=2, fps=30, cache={"enabled": cached})))

    usual = windows(300)
    assert usual[:, 0].tolist() == [0, 26, 53, 79, 105, 132, 158, 184, 211, 237] and (np.diff(usual) == 2).all()
    fast = windows(600, rate=60)
    assert (np.diff(fast) == 4).all() and (fast[0, 0], fast[-1, -1]) == (0, 599)
    np.testing.assert_allclose(windows(250, rate=25)[0], np.arange(32) * 2 * 25 / 30, atol=0.5)
    assert (windows(20) == np.minimum(2 * np.arange(32), 19)).all()
    slowing = [*range(20), *range(20, 100, 2)]
    assert windows(60, times=slowing)[0].tolist() == [*range(0, 20, 2), *range(20, 42)]


def test_training_windows_start_anywhere():
    numbered(70)
    starts = numbers(clips(frames=32, stride=2, fps=30).sample(np.arange(800)))[:, 0]
    assert starts.max() == 7 and stats.chisquare(np.bincount(starts)).pvalue > 0.001


def test_settings_that_cannot_apply_are_refused():
    save("v/a/0/1.png", smooth(0, 8, 8)), save("v/a/0/2.png", smooth(1, 8, 8))
    for wrong in ({"fps": 30}, {"fps": 30, "sampling": "spread"}, {"stride": 2, "sampling": "segments"}):
        with pytest.raises(ConfigError, match="fps"):
            clips(**wrong).prepare()


@pytest.mark.parametrize(("width", "expected"), [(340, [0, 42, 84]), (341, [0, 43, 85])])
@pytest.mark.parametrize("upright", [False, True])
def test_three_crops_run_along_the_long_side(width, expected, upright):
    frame = smooth(0, 256, width)
    write((frame.swapaxes(0, 1) if upright else frame)[None].copy())
    rows = everything(clips(frames=1, size=224, short_side=256, eval_size=256, eval_clips=1, eval_crops=3))
    views = np.rint(255 * rows["clip"][:, 0])
    np.testing.assert_array_equal(views.swapaxes(1, 2) if upright else views, [frame[:, x : x + 256] for x in expected])


def test_ten_crops_are_the_corners_the_centre_and_their_mirror_images():
    write((frame := smooth(0, 256, 340))[None].copy())
    views = everything(clips(frames=1, size=224, short_side=256, eval_clips=1, eval_crops=10))["clip"][:, 0]
    five = [frame[y : y + 224, x : x + 224] for x, y in ((0, 0), (116, 0), (0, 32), (116, 32), (58, 16))]
    np.testing.assert_array_equal(np.rint(255 * views), [*five, *(view[:, ::-1] for view in five)])


def test_a_videos_views_are_averaged():
    numbered(4), numbered(5, path="v/b/0.mov")
    module = clips(frames=2, eval_clips=2, eval_crops=3)
    rows = everything(module)
    assert rows["index"].tolist() == [0] * 6 + [1] * 6 and rows["crop_number"].tolist() == [0, 1, 2] * 4
    first = np.array(
        [0.45] * 5 + [1.0] + [0.4] * 5 + [0.3]
    )  # Most views of the first video are wrong, and their mean is right.
    scores = {"chances": np.column_stack([first, 1 - first]), "loss": first, "rank": first}
    assert Classification(module).summarise("train", rows | scores)["video_accuracy"] == 1


def test_the_short_side_is_jittered_evenly():
    found = boxes(SideJitter())
    sides = np.rint(224 * 256 / (found[:, 3] - found[:, 1])).astype(int)
    assert (sides.min(), sides.max()) == (256, 320) and stats.chisquare(np.bincount(sides)[257:320]).pvalue > 0.001
    np.testing.assert_allclose([found.min(axis=0)[:2], found.max(axis=0)[2:]], [[0, 0], [340, 256]])
    np.testing.assert_allclose(found[:, 2] - found[:, 0], found[:, 3] - found[:, 1], rtol=0.004)


def test_tsns_crops_are_ten_shapes_at_five_places():
    found, sides = boxes(MultiScaleCrop()), (256, 224, 192, 168)
    shapes = collections.Counter(map(tuple, (found[:, 2:] - found[:, :2]).tolist()))
    assert shapes.keys() == {(sides[a], sides[b]) for a in range(4) for b in range(4) if abs(a - b) <= 1}
    assert stats.chisquare(list(shapes.values())).pvalue > 0.001
    places = {tuple(box[:2]) for box in found.tolist() if (box[2] - box[0], box[3] - box[1]) == (224, 192)}
    assert places == {(0, 0), (116, 0), (0, 64), (116, 64), (58, 32)}
