import re
import shlex
import shutil
import struct
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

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
    np.testing.assert_array_equal(list(ours), expected)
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


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"x264-params": "keyint=25:bframes=3:b-adapt=0:scenecut=0"}),
        ("a.mp4", "libx264", {"x264-params": "keyint=20:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
        ("a.mkv", "libx264", {"x264-params": "keyint=20:intra-refresh=1:bframes=0"}),
        ("a.mp4", "libx264", {"g": "1"}),
        ("a.mp4", "libx265", {"x265-params": "keyint=20:temporal-layers=3:log-level=none"}),
        ("a.webm", "libvpx-vp9", {"g": "20", "auto-alt-ref": "1"}),
    ],
)
def test_todays_codecs_are_indexed_by_their_packets_and_seek_to_the_very_frames(name, codec, options):
    video(name, moving(0, 70, 64, 64), codec, **options)
    ours, expected = Video(name, AS_STORED), plainly(name)
    assert ours.index["timed"] and assert_seeks_right(name) == 70
    for first in range(0, 58, 3):
        np.testing.assert_array_equal(ours[first : first + 13 : 4], expected[first : first + 13 : 4])


@pytest.mark.parametrize(("kept", "stamp"), [(0, "in order"), (0, "before zero"), (7, "as they are")])
def test_a_remuxed_video_equals_a_sequential_decode(kept, stamp):
    """Muxers make up timestamps, hide the first frames behind an edit list, and cut between key frames."""
    video("a.mp4", moving(0, 60), "libx264", **{"x264-params": "keyint=20:bframes=2:b-adapt=0:scenecut=0"})
    with av.open("a.mp4") as given, av.open("b.mp4", "w") as out:
        stream = out.add_stream_from_template(given.streams.video[0])
        for packet in [packet for packet in given.demux() if packet.size][kept:]:
            if stamp == "in order":
                packet.pts = packet.dts = packet.dts + 2 * packet.duration
            elif stamp == "before zero":
                packet.pts, packet.dts = packet.pts - 5 * packet.duration, packet.dts - 5 * packet.duration
            packet.stream = stream
            out.mux(packet)
    assert assert_seeks_right("b.mp4") >= 40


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


def encode(path, frames, codec, source_format="rgb24", **stated):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25)
        stream.cctx.height, stream.cctx.width = (frames[0][0] if source_format == "pal8" else frames[0]).shape[:2]
        for name, value in stated.items():
            setattr(stream.cctx, name, value)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, source_format)))
        container.mux(stream.encode())


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mpg", "mpeg1video"), ("a.vob", "mpeg2video"), ("a.m2v", "mpeg2video"), ("a.ts", "libx264"),
     ("a.m2ts", "mpeg2video"), ("a.flv", "flv"), ("a.3gp", "mpeg4"), ("a.wmv", "wmv2")],
)  # fmt: skip
def test_the_older_containers_equal_a_sequential_decode(name, codec):
    video(name, moving(0, 60), codec, g="12")
    assert assert_seeks_right(name) == 60


@pytest.mark.parametrize(
    "matrix", [(1, 0, 0, 1), (-1, 0, 0, 1), (1, 0, 0, -1), (-1, 0, 0, -1), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, -1, 0),
               (0, -1, -1, 0), (0.866, 0.5, -0.5, 0.866), (-0.866, 0.5, 0.5, 0.866)],
)  # fmt: skip
def test_a_dot_lands_where_the_display_matrix_sends_it(matrix):
    frames = np.zeros((2, 48, 64, 3), np.uint8)
    frames[:, 16:20, 44:48] = 255  # 14 right of the centre, and 6 above it.
    video("a.mp4", frames)
    data, (a, b, c, d) = bytearray(Path("a.mp4").read_bytes()), (round(65536 * entry) for entry in matrix)
    at = data.rindex(b"tkhd") + 44
    data[at : at + 36] = struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 1 << 30)
    Path("a.mp4").write_bytes(data)
    frame = Video("a.mp4", AS_STORED)[:][0, ..., 0]
    place = np.argwhere(frame > 128).mean(axis=0) + 0.5 - np.divide(frame.shape, 2)
    np.testing.assert_allclose(place[::-1], np.array([14, -6]) @ np.reshape(matrix, (2, 2)), atol=0.6)


@pytest.mark.parametrize(("aspect", "width"), [(Fraction(4, 3), 64), (Fraction(2, 3), 32)])
def test_pixels_that_are_not_square_are_stretched(aspect, width):
    encode("a.mkv", moving(0, 3)[..., [0, 0, 0]], "mpeg4", sample_aspect_ratio=aspect)
    ours = Video("a.mkv", AS_STORED)[:]
    expected = Image.fromarray(plainly("a.mkv")[1]).resize((width, 32), Image.Resampling.BILINEAR)
    assert ours.shape == (3, 32, width, 3) and np.abs(ours[1] - np.int16(expected)).mean() < 2


def test_a_palette_video_keeps_its_colours_when_seeking():
    palette = np.column_stack([np.full(256, 255), pixels(0, 256)]).astype(np.uint8)
    encode("a.avi", [(np.full((16, 16), n, np.uint8), palette) for n in range(60)], "rawvideo", "pal8", pix_fmt="pal8")
    np.testing.assert_array_equal(Video("a.avi", AS_STORED)[np.array([3, 55])][:, 0, 0], palette[[3, 55], 1:])


@pytest.mark.parametrize(
    ("name", "codec", "stored"), [("a.mov", "qtrle", "argb"), ("a.webm", "libvpx-vp9", "yuva420p")]
)
def test_a_transparent_video_lies_over_grey(name, codec, stored):
    encode(name, np.zeros((2, 16, 16, 4), np.uint8), codec, "rgba", pix_fmt=stored)
    assert np.abs(Video(name, AS_STORED)[:] - 128.0).max() <= 1


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_refused_with_a_command_that_converts_it(transfer, name):
    stated = {"pix_fmt": "yuv420p10le", "color_trc": transfer, "color_primaries": 9, "colorspace": 9}
    encode("it's hdr.mkv", moving(0, 3), "ffv1", **stated)
    with pytest.raises(DataError, match=f"HDR \\({name}") as refusal:
        Video("it's hdr.mkv", AS_STORED)
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    command = shlex.split(re.search("`(.*)`", str(refusal.value))[1])
    subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    assert Video(command[-1], AS_STORED).shape == (3, 32, 48, 3)


def test_a_title_that_is_not_utf_8_is_no_fault():
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("mpeg4", 25)
        stream.cctx.height, stream.cctx.width = 32, 48
        container.metadata["title"] = stream.metadata["title"] = "cafXX"
        for frame in [*(av.VideoFrame.from_ndarray(array, "rgb24") for array in moving(0)), None]:
            container.mux(stream.encode(frame))
    Path("a.mkv").write_bytes(Path("a.mkv").read_bytes().replace(b"cafXX", b"caf\xe9\xff"))
    assert Video("a.mkv", Scaling(lambda shape: shape))[:].shape == (12, 32, 48, 3)
