import io
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from datamods import DataError, read_image
from datamods.formats.images import decode_image, resize
from tests.support import pixels, save, smooth


@pytest.mark.parametrize("number", range(1, 9))
def test_a_made_up_exif_orientation_is_applied_as_pillow_applies_it(number):
    exif = Image.Exif()
    exif[0x0112] = number
    save("turned.jpg", pixels(0, 9, 14), exif=exif)
    np.testing.assert_array_equal(read_image("turned.jpg"), ImageOps.exif_transpose(Image.open("turned.jpg")))


@pytest.mark.parametrize(("mode", "progressive"), [("CMYK", False), ("L", False), ("RGB", True)])
def test_made_up_unusual_jpegs(mode, progressive):
    picture = Image.fromarray(smooth(0, 40, 40)).convert(mode)
    picture.save("odd.jpg", quality=98, subsampling=0, progressive=progressive)
    assert np.abs(read_image("odd.jpg").astype(int) - picture.convert("RGB")).mean() < 2


@pytest.mark.parametrize(("mode", "bits"), [("1", 1), ("L", 8), ("LA", 8), ("P", 2), ("P", 4), ("P", 8), ("RGBA", 8)])
def test_made_up_pngs_of_each_kind_agree_with_tensorflow(mode, bits):
    picture, buffer = Image.fromarray(np.dstack([pixels(0, 9, 7), pixels(1, 9, 7)[..., 0]])), io.BytesIO()
    (picture.quantize(2**bits) if mode == "P" else picture.convert(mode)).save(buffer, "PNG", bits=bits)
    rgba = tf.io.decode_png(buffer.getvalue(), 4).numpy().astype(float)
    alpha = 1 if mode in ("1", "L") else rgba[..., 3:] / 255
    np.testing.assert_allclose(decode_image(buffer.getvalue()), alpha * rgba[..., :3] + (1 - alpha) * 128, atol=1)


def test_every_exif_orientation_comes_out_upright(shared):
    upright = read_image(shared / "images/exif/Landscape_2.jpg").astype(int)
    for number in range(1, 9):
        image = read_image(shared / f"images/exif/Landscape_{number}.jpg")
        assert image.shape == (450, 600, 3)
        assert np.abs(image - upright).mean() < (15 if number == 1 else 5)


@pytest.mark.parametrize(
    ("name", "means"),
    [("pil_sample_cmyk", [30.2, 5.4, 7.4]), ("hopper_gray", [84.7] * 3), ("progressive_cat", [137.5, 143.2, 128.0])],
)
def test_unusual_jpegs(shared, name, means):
    np.testing.assert_allclose(read_image(shared / f"images/{name}.jpg").mean(axis=(0, 1)), means, atol=0.5)


def test_all_of_pngsuite_agrees_with_tensorflow(shared):
    with zipfile.ZipFile(shared / "images/pngsuite_valid.zip") as suite:
        files = [suite.read(name) for name in suite.namelist() if name.endswith(".png")]
    assert len(files) == 161
    for data in files:
        rgba = tf.io.decode_png(data, 4).numpy().astype(float)
        alpha = rgba[..., 3:] / 255 if b"tRNS" in data or data[25] & 4 else 1  # TensorFlow's filler is not always 255.
        np.testing.assert_allclose(decode_image(data), alpha * rgba[..., :3] + (1 - alpha) * 128, atol=1)


@pytest.mark.parametrize(
    ("kind", "mode"), [("WEBP", "RGBA"), ("BMP", "P"), ("TIFF", "RGB"), ("PNG", "LA"), ("TIFF", "CMYK")]
)
def test_the_content_decides_the_format_whatever_the_suffix(kind, mode):
    image = Image.fromarray(pixels(0, 9, 7)).convert(mode)
    image.save("lies.JPG", kind, lossless=True)
    np.testing.assert_array_equal(read_image("lies.JPG"), image.convert("RGB"))


def test_sixteen_bit_grey_is_scaled_and_not_clipped():
    save("deep.tif", np.array([[0, 257 * 100, 65535]], np.uint16))
    assert read_image("deep.tif")[0, :, 1].tolist() == [0, 100, 255]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_truncated_image_is_an_error_that_names_the_file(kind):
    save("cut", pixels(0, 64, 64), format=kind)
    Path("cut").write_bytes(Path("cut").read_bytes()[:1500])
    with pytest.raises(DataError, match="cut: the image is damaged"):
        read_image("cut")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 100_000])
def test_an_image_past_the_limit_is_refused_from_its_header(side):
    buffer = io.BytesIO()
    Image.new("RGB", (1, 1)).save(buffer, "PNG")
    data = bytearray(buffer.getvalue())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(DataError, match="over the limit of 150 million pixels"):
        decode_image(bytes(data))


@pytest.mark.parametrize("size", [(84, 84), (9, 130)])
def test_the_aliased_resizes_are_those_of_tensorflow(size):
    image, legacy = pixels(0, 51, 97), tf.compat.v1.image.resize
    np.testing.assert_allclose(resize(image, size, "corners"), legacy(image, size, align_corners=True), atol=0.51)
    np.testing.assert_allclose(resize(image, size, "legacy"), legacy(image, size), atol=0.51)
    np.testing.assert_allclose(resize(image, size, "centres"), tf.image.resize(image, size), atol=0.51)
    np.testing.assert_array_equal(resize(image, size, "nearest"), tf.image.resize(image, size, "nearest"))


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif", "a.gif", "a.avif"])
def test_black_and_white_ink_both_show_on_a_transparent_ground(name):
    ink = np.zeros((16, 48, 4), np.uint8)
    ink[:, 16:, 3], ink[:, 32:] = 255, 255
    save(name, ink, lossless=True, quality=100)
    np.testing.assert_allclose(read_image(name)[8, 8::16], [[128] * 3, [0] * 3, [255] * 3], atol=2)


def test_pnm_of_8_and_16_bits():
    Path("a.pgm").write_bytes(b"P5 2 1 1023\n" + struct.pack(">2H", 1023, 341))
    Path("b.ppm").write_text("P3 1 1 255 10 20 30")
    assert (read_image("a.pgm")[0, :, 0].tolist(), read_image("b.ppm").tolist()) == ([255, 85], [[[10, 20, 30]]])


@pytest.mark.parametrize("values", [np.int32([[0, 200]]), np.int32([[0, 60000]]), np.float32([[0, 200]])])
def test_a_32_bit_picture_of_unstated_range_is_refused(values):
    save("deep.tif", values)
    with pytest.raises(DataError, match="deep.tif: .*does not say which is white"):
        read_image("deep.tif")


@pytest.mark.parametrize("exif", [b"junk", b"Exif\0\0MM\0*\0\0\0\x08\xff", b"II*\0\xff\xff\xff\x7f"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_malformed_exif_does_not_damage_a_png(exif):
    save("a.png", pixels(0, 5, 7), exif=exif)
    np.testing.assert_array_equal(read_image("a.png"), pixels(0, 5, 7))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_orientation_is_applied_once_as_pillow_applies_it(name, tag):
    exif = Image.Exif()
    exif[0x112] = tag
    save(name, pixels(0, 5, 7), exif=exif, lossless=True)
    np.testing.assert_array_equal(read_image(name), ImageOps.exif_transpose(Image.open(name)))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(("mode", "sampling"), [("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0)])
def test_jpegs_give_pillows_very_pixels_with_or_without_stray_bytes(mode, sampling, progressive):
    Image.fromarray(pixels(0, 37, 51)).convert(mode).save("a.jpg", subsampling=sampling, progressive=progressive)
    data, expected = Path("a.jpg").read_bytes(), np.asarray(Image.open("a.jpg").convert("RGB"))
    for variant in (data, data.replace(b"\xff\xda", b"stray\xff\xda", 1)):
        np.testing.assert_array_equal(decode_image(variant), expected)
    np.testing.assert_array_equal(read_image("a.jpg", keep_grey=True), expected[..., : len(mode)])
