"""Each datamodule's way from a picture to its evaluation frame, in TensorFlow's own ops, for a served model.

This says again what the sources and `read` do with Pillow and NumPy, which a SavedModel cannot call. `serving`
compares the two before it writes anything. Pixels are [B, H, W, 3] in 0 to 255, and sizes (height, width).
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from datamods.augment.framing import FIVE_PLACES
from datamods.errors import ConfigError
from datamods.modules.clips.module import Clips
from datamods.modules.few_shot.embeddings import Embeddings
from datamods.modules.few_shot.images import FewShot
from datamods.modules.images.module import Images
from datamods.modules.pose.module import Pose
from datamods.modules.scenes.module import Scenes
from datamods.modules.sr.module import SuperResolution
from datamods.pipeline.feed import Batch
from datamods.pipeline.module import DataModule

MOST_FRAMES = 9000  # Of a served video: five minutes.

_KERNELS = {"bilinear": "triangle", "antialias": "triangle", "bicubic": "keyscubic"}


def _double(values: Any) -> tf.Tensor:
    return tf.cast(values, tf.float64) if tf.is_tensor(values) else tf.convert_to_tensor(values, tf.float64)


def _sides(pixels: tf.Tensor) -> tf.Tensor:
    return _double(tf.shape(pixels)[-3:-1])


def _resized(pixels: tf.Tensor, size: Any, method: str, start: Any = (0, 0), span: Any = None) -> tf.Tensor:
    """As `formats.images.resize`. Pillow's filters may take the part of some `span` from `start`, and round twice."""
    pixels, size = tf.cast(pixels, tf.float32), tf.cast(size, tf.int32)
    if method not in _KERNELS:
        ways = {"align_corners": method == "corners", "half_pixel_centers": method == "centres"}
        return tf.round(tf.raw_ops.ResizeBilinear(images=pixels, size=size, **ways))
    scale = _double(size) / (_sides(pixels) if span is None else span)
    scale, shift = tf.cast(scale, tf.float32), tf.cast(-_double(start) * scale, tf.float32)
    for moves in ([False, True], [True, False]):
        pixels = tf.raw_ops.ScaleAndTranslate(
            images=pixels,
            size=tf.where(moves, size, tf.shape(pixels)[1:3]),
            scale=tf.where(moves, scale, 1.0),
            translation=tf.where(moves, shift, 0.0),
            kernel_type=_KERNELS[method],
        )
        pixels = tf.floor(tf.clip_by_value(pixels, 0.0, 255.0) + 0.5)
    return pixels


def _covering(sides: tf.Tensor, size: Any) -> tf.Tensor:
    return tf.maximum(tf.round(sides * tf.reduce_max(_double(size) / sides)), _double(size))


@functools.singledispatch
def framed(module: DataModule, pixels: tf.Tensor) -> Batch:
    """Returns the fields of a batch, not yet normalised. Each input's views follow each other."""
    raise ConfigError(
        f"{type(module).__name__} prepares its pictures in Python, which a SavedModel cannot hold. Export "
        "`datamods.load_run(RUN).model` with Keras instead."
    )


@framed.register
def _(module: Embeddings, pixels: tf.Tensor) -> Batch:
    return {"embedding": pixels}


@framed.register
def _(module: SuperResolution, pixels: tf.Tensor) -> Batch:
    return {"low": pixels}


@framed.register
def _(module: FewShot, pixels: tf.Tensor) -> Batch:
    return {"image": tf.ensure_shape(_resized(pixels, module.size, module.method), [None, *module.size, 3])}


@framed.register
def _(module: Images, pixels: tf.Tensor) -> Batch:
    sides, frame = _sides(pixels), _double(module.size)
    factor = tf.maximum(module.short_side / tf.reduce_min(sides), tf.reduce_max(frame / sides))
    resized = tf.floor(sides * factor + 1e-9)
    each = sides / resized
    image = _resized(pixels, module.size, module.interpolation, tf.round((resized - frame) / 2) * each, frame * each)
    return {"image": tf.ensure_shape(image, [None, *module.size, 3])}


@framed.register
def _(module: Scenes, pixels: tf.Tensor) -> Batch:
    height, width, channels = module.layout.image[-3:]
    top, left, bottom, right = module.window or (0, 0, height, width)
    frames = tf.reshape(tf.ensure_shape(pixels, [None, *module.layout.image]), [-1, height, width, channels])
    frames = _resized(frames[:, top:bottom, left:right], module.image_shape[-3:-1], "centres")
    return {"image": tf.reshape(frames, [-1, *module.image_shape])}


def _crops(clips: tf.Tensor, size: tuple[int, int], count: int) -> list[tf.Tensor]:
    """As `clips.sampling.crop_boxes`."""
    sides = tf.shape(clips)[-3:-1]
    slack, wide = sides - size, sides[1] >= sides[0]
    corners = [slack // 2]
    if count == 3:
        corners = [(slack * tf.where([~wide, wide], number, 1) + 1) // 2 for number in range(3)]
    elif count > 3:
        corners = [slack // 4 * place[::-1].tolist() for place in FIVE_PLACES]
    crops = [clips[..., at[0] : at[0] + size[0], at[1] : at[1] + size[1], :] for at in corners]
    return crops + [crop[..., ::-1, :] for crop in crops if count == 10]


@framed.register
def _(module: Clips, pixels: tf.Tensor) -> Batch:
    """Takes whole videos [B, T, H, W, 3]. The frames of each clip are looked up by the video's length."""
    (frames, *size), stored, shape = module.clip_shape(training=False), module.stored_size(), tf.shape(pixels)
    lengths = np.arange(1, MOST_FRAMES + 1)
    times = [starts[:length] for starts in [np.arange(MOST_FRAMES) / (module.fps or 1)] for length in lengths]
    phases = np.linspace(0, 1, module.eval_clips) if module.eval_clips > 1 else [0.5]
    table = [module.frame_numbers(lengths, times, np.full(MOST_FRAMES, at), frames, len(phases)) for at in phases]
    tf.debugging.assert_less_equal(shape[1], MOST_FRAMES, "A served video is too long.")
    numbers = tf.cast(tf.gather(np.stack(table, axis=1).astype(np.int16), shape[1] - 1), tf.int32)
    used, places = tf.unique(tf.reshape(numbers, [-1]))
    flat = tf.reshape(tf.gather(pixels, used, axis=1), [-1, shape[2], shape[3], 3])
    target = stored["cover"] if module.squash else _covering(_sides(flat), stored["cover"])
    flat = _resized(flat, target, "legacy" if module.squash else "antialias")
    videos = tf.reshape(flat, tf.concat([[shape[0], -1], tf.shape(flat)[1:]], axis=0))
    crops = tf.stack(_crops(videos, (size[0], size[1]), module.eval_crops), axis=1)
    views = tf.gather(crops, tf.reshape(places, [-1, frames]), axis=2)
    return {"clip": tf.reshape(tf.transpose(views, [0, 2, 1, 3, 4, 5, 6]), [-1, frames, *size, 3])}


def in_boxes(module: Pose, pixels: tf.Tensor, box: tf.Tensor) -> Batch:
    """As `pose.sources.framed`, for the same box (x, y, width, height) in each picture."""
    frame, (corner, sides) = _double(module.frame), tf.unstack(tf.reshape(_double(box), [2, 2])[:, ::-1])
    scale = 1 / (tf.reduce_max(sides / frame) * module.padding)
    origin = corner + (sides - frame / scale) / 2
    low = tf.maximum(tf.math.ceil(-origin * scale - 1e-6), -frame)
    high = tf.minimum(tf.floor((_sides(pixels) - origin) * scale + 1e-6), 2 * frame)
    image = _resized(pixels, high - low, "bilinear", origin + low / scale, (high - low) / scale)
    for axis in (0, 1):
        places, last = tf.range(frame[axis]) - low[axis], high[axis] - low[axis] - 1
        mirrored = last - tf.abs(places % tf.maximum(2 * last, 1) - last)
        image = tf.gather(image, tf.cast(mirrored, tf.int32), axis=axis + 1)
        if module.border == "constant":
            inside = tf.reshape(tf.equal(places, mirrored), [-1, *[1] * (2 - axis)])
            image = tf.where(inside, image, module.canvas(training=False).fill)
    to_source = tf.cast(tf.stack([tf.stack([1 / scale] * 2), origin[::-1]]), tf.float32)
    image = tf.ensure_shape(image, [None, *module.frame, 3])
    return {"image": image, "to_source": tf.tile(to_source[None], [tf.shape(image)[0], 1, 1])}


@framed.register
def _(module: Pose, pixels: tf.Tensor) -> Batch:
    return in_boxes(module, pixels, tf.concat([tf.zeros(2, tf.float64), _sides(pixels)[::-1]], axis=0))
