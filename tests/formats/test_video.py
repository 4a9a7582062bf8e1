from pathlib import Path

import av
import numpy as np
import pytest

from datamods import DataError
from datamods.formats import video as videos
from datamods.formats.video import Scaling, Video
from tests.support import moving, pixels, video

AS_STORED = Scaling(lambda shape: shape[:2])
KINDS = [("a.avi", "mpeg4"), ("a.mp4", "libx264"), ("a.mov", "libx264"), ("a.mkv", "mpeg4"), ("a.webm", "libvpx")]


def plainly(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def assert_seeks_right(path):
    expected, ours = plainly(path), Video(str(path), AS_STORED, keep=2**30)
    np.testing.assert_array_equal(ours.frames, expected)
    count = len(expected)
    for numbers in (
        np.arange(count)[-5:],
        np.arange(count)[count // 2 :][:7],
        np.arange(0, count, 37),
        np.array([2, 0, 2]),
    ):
        np.testing.assert_array_equal(ours[numbers], expected[numbers])
    return count


def test_every_real_video_equals_a_sequential_decode_with_and_without_seeking(shared):
    files = [file for file in (shared / "video").rglob("*") if file.suffix in (".avi", ".mp4")]
    assert sorted(map(assert_seeks_right, files)) == [5, 72, 107, 164, 240, 251, 303, 332]


@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_every_container_with_b_frames_and_uneven_timestamps(name, codec):
    times = np.cumsum(np.random.default_rng(0).integers(1, 4, 60)).tolist()
    video(name, moving(0, 60), codec, times=times, g="12", bf="2")
    assert assert_seeks_right(name) == 60


def test_a_rotation_tag_is_applied():
    video("turned.mp4", moving(0), "libx264", rotation=90)
    ours = Video("turned.mp4", AS_STORED)
    assert ours.shape == (12, 48, 32, 3)
    np.testing.assert_array_equal(ours[:], np.rot90(plainly("turned.mp4"), axes=(1, 2)))


@pytest.mark.parametrize("kept", [0.02, 0.6])
@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_a_truncated_video_is_an_error(name, codec, kept):
    video(name, pixels(0, 50, 32, 48), codec)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(DataError, match=name):
        Video(name, AS_STORED)


def test_a_playlist_with_a_videos_name_is_not_followed():
    video("other.avi", moving(0))
    Path("list.avi").write_text("ffconcat version 1.0\nfile other.avi\n")
    with pytest.raises(DataError, match="cannot be decoded"):
        Video("list.avi", AS_STORED)


def test_a_video_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(videos, "MAX_FRAMES", 10)
    for name in ("counted.mp4", "uncounted.mkv"):
        video(name, moving(0))
        with pytest.raises(DataError, match="over the limit"):
            Video(name, AS_STORED)
