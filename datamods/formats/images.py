"""The product's one image decoder, and the resizing that happens before the cache."""

import io
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, BinaryIO, Literal

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from datamods.errors import DataError, located
from datamods.formats.bilinear import bilinear
from datamods.formats.files import find_files, unreadable
from datamods.formats.filters import filtered
from datamods.formats.kinds import is_image

MAX_PIXELS = 150_000_000
IMAGE_FORMATS = "JPEG, PNG, WebP, AVIF, GIF, BMP, TIFF or PNM"

Method = Literal["antialias", "bicubic", "corners", "centres", "legacy", "nearest"]

_HUGE, _ONE_AT_A_TIME = 64_000_000, threading.Lock()  # Decoding a picture of more pixels takes up to a gigabyte.
_MOST_READ_WHOLE = 2**26
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"the image is over the limit of {MAX_PIXELS // 10**6} million pixels. Cut it into tiles."


def find_images(path: str) -> tuple[str, list[str]]:
    return find_files(path, is_image, f"images ({IMAGE_FORMATS})")


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise DataError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise DataError(f"not a {IMAGE_FORMATS} image. Replace or remove it.") from None
    except DataError:
        raise
    except Exception as error:  # Pillow's plugins raise many types on damaged files.
        raise DataError(f"the image is damaged ({error}). Replace or remove it.") from None


def orientation(image: Image.Image) -> Any:
    """Returns the EXIF orientation. A viewer shows a picture with malformed EXIF as it is stored, and so do we."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Pillow's parser raises many types.
        return None


@contextmanager
def _file(path: str) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file, located(path):
            yield file
    except OSError as error:
        raise unreadable(path, error) from None


def _header(file: BinaryIO) -> ImageFile.ImageFile:
    with _decoding():
        image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise DataError(_TOO_LARGE)
    return image


def _upright(image: ImageFile.ImageFile) -> Image.Image:
    with _decoding():
        depth = image.tile[0].args if image.format == "PNG" else None
        if depth in ("L;2", "L;4") and image.info.get("transparency", 16) < 16:
            # Pillow scales such pixels to 8 bits, but before 13.1 not this key.
            image.info["transparency"] *= 17 if depth == "L;4" else 85
        image.load()
        if image.format == "PPM" and image.mode == "I":  # Pillow widens PNM's 16 bits, whose range is not in doubt.
            return image.convert("I;16")
        return as_shown(image)


def as_shown(image: Image.Image) -> Image.Image:
    """Applies the EXIF orientation that an image still has, as a viewer does."""
    if (turn := _TURNS.get(orientation(image))) is None:
        return image
    upright = image.transpose(turn)
    upright.info.pop("exif", None)
    return upright


def stored_size(path: str) -> tuple[int, int]:
    """Returns a picture's height and width from its header, or zeros if it cannot be read."""
    try:
        with _decoding(), Image.open(path, formats=_FORMATS) as image:
            return image.height, image.width
    except DataError:
        return 0, 0


def is_animated(path: str) -> bool:
    """Returns whether a picture file holds several frames. One that cannot be read is left for its decoder to name."""
    try:
        with _decoding(), Image.open(path, formats=_FORMATS) as image:
            return bool(getattr(image, "is_animated", False))
    except DataError:
        return False


def open_image(path: str) -> Image.Image:
    """Decodes a file by its content and applies its EXIF orientation, keeping its mode: for masks, say."""
    with _file(path) as file:
        return _upright(_header(file))


def over_grey(image: Image.Image) -> Image.Image:
    """Lays a picture with transparency over mid-grey, on which neither black nor white ink vanishes. Returns RGB."""
    ground = Image.new("RGBA", image.size, (128, 128, 128, 255))
    return Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scales 16-bit and floating-point grey, which Pillow's own conversion would clip to white."""
    values, top = np.asarray(image), 1 if image.mode == "F" else 65535
    if image.mode == "I" or not (values.min() >= 0 and values.max() <= top):
        raise DataError(
            f"its values, {values.min()} to {values.max()}, are signed or of 32 bits, so the file does not say which "
            "is white. Save it with 8 or 16 unsigned bits a channel, or as floats from 0 to 1."
        )
    levels = np.rint(values * np.float32(255 / top)).astype(np.uint8)
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:  # A TIFF in which 0 is white.
        levels = 255 - levels
    if "transparency" in image.info:
        levels[values == image.info["transparency"]] = 128
    return Image.fromarray(levels)


def pixels_of(image: Image.Image, keep_grey: bool) -> np.ndarray:
    """Returns uint8 RGB, [H, W, 3], or with `keep_grey` a grey image's [H, W, 1]."""
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    mode = "L" if keep_grey and image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = over_grey(image)
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _turn(pixels: int) -> AbstractContextManager[Any]:
    return _ONE_AT_A_TIME if pixels > _HUGE else nullcontext()


def _plain_jpeg(data: bytes, keep_grey: bool) -> np.ndarray | None:
    """Gives Pillow's very pixels a fifth sooner, through simplejpeg, which frees Python's lock."""
    with suppress(ValueError):  # It refuses every oddity, and Pillow knows which of them are damage.
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours in ("YCbCr", "RGB", "Gray") and height * width <= MAX_PIXELS:
            with _turn(height * width):
                return simplejpeg.decode_jpeg(data, "GRAY" if keep_grey and colours == "Gray" else "RGB")
    return None


def _pixels(file: BinaryIO, keep_grey: bool) -> np.ndarray:
    """A JPEG that cannot have an orientation is spared Pillow's parsing, which is a third of a thumbnail's time."""
    data = file.read(2)
    data = data + file.read(_MOST_READ_WHOLE) if data == b"\xff\xd8" else b""
    image = _header(file) if not data or b"Exif" in data or b"Orientation" in data else None
    upright = data and not (image and orientation(image) in _TURNS)
    if upright and (pixels := _plain_jpeg(data, keep_grey)) is not None:
        return pixels
    image = image or _header(file)
    with _turn(image.width * image.height):
        return pixels_of(_upright(image), keep_grey)


def decode_image(data: bytes | memoryview) -> np.ndarray:
    """Returns upright uint8 RGB, [H, W, 3]. Transparent pixels are laid over mid-grey."""
    return _pixels(io.BytesIO(data), keep_grey=False)


def read_image(path: str, keep_grey: bool = False) -> np.ndarray:
    """As `decode_image`, from a file. With `keep_grey`, an image stored as grey comes as [H, W, 1]."""
    with _file(path) as file:
        return _pixels(file, keep_grey)


def resize(image: np.ndarray, size: tuple[int, int], method: Method = "antialias") -> np.ndarray:
    """Resizes [..., H, W, C] to `size` = (height, width), keeping the type.

    `antialias` (a triangle filter) and `bicubic` widen their kernels when shrinking. The other three bilinear
    methods do not, and reproduce published pipelines: `centres` is `tf.image.resize`, `legacy` is TensorFlow 1's
    default, and `corners` is that with `align_corners`.
    """
    height, width, channels = image.shape[-3:]
    if (height, width) == tuple(size):
        return image
    if method == "nearest":
        rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip((height, width), size))
        return image.take(rows, -3).take(columns, -2)
    if image.ndim > 3:
        return np.stack([resize(frame, size, method) for frame in image])
    if method in ("antialias", "bicubic"):
        if channels == 3 and image.dtype == np.uint8:
            return filtered(image, size, method == "bicubic")
        kernel = Image.Resampling.BICUBIC if method == "bicubic" else Image.Resampling.BILINEAR
        planes = np.moveaxis(image, -1, 0)
        return np.dstack([np.asarray(Image.fromarray(plane).resize(size[::-1], kernel)) for plane in planes])
    return bilinear(image, size, method)


def resized_part(image: np.ndarray, box: np.ndarray, size: tuple[int, int], kernel: str = "bilinear") -> np.ndarray:
    """Resizes the part (x0, y0, x1, y1) of uint8 RGB, with one of Pillow's filters, which reach beyond the part."""
    part = box.clip(0, np.tile(image.shape[1::-1], 2)).tolist()
    return filtered(image, size, kernel == "bicubic", part)


def swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    swapped = pixels.copy()  # Two strided copies are several times faster than one with a reversed last axis.
    swapped[..., 0], swapped[..., 2] = pixels[..., 2], pixels[..., 0]
    return swapped


def covering(shape: tuple[int, ...], size: tuple[int, int]) -> tuple[int, int]:
    """Returns the smallest (height, width) with the aspect ratio of `shape` that covers `size`."""
    factor = max(size[0] / shape[0], size[1] / shape[1])
    return max(round(shape[0] * factor), size[0]), max(round(shape[1] * factor), size[1])
