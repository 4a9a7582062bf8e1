"""tf.data as an expert would write it: compact examples in a RAM `.cache()`, parallel maps and batched ops.

`decoded` gives the cached examples, which the other peers start from too. With `random=False` a pipeline keeps
the order and draws nothing, so that its output can be compared with ours.
"""

import functools

import numpy as np
import tensorflow as tf

from benchmarks import originals, parameters
from benchmarks.workloads import CLASSES, MEAN
from datamods.tf_data.iterator import FlatDataset

AUTOTUNE = tf.data.AUTOTUNE
_DRAWN = 4096  # Small parameters are drawn beforehand and looked up, which is cheaper than drawing them in the graph.


def batches_of(dataset):
    """Our quicker `next` is made of TensorFlow's own calls, so this peer has it too."""
    return iter(FlatDataset(dataset))


def _room(record):
    scene = originals.parse_room(record)
    return scene["image"], scene["mask"] > 0


def _clip(record):
    clip, label = originals.parse_clip(record)
    return clip[..., ::-1], label


def _pose(record):
    image, maps = originals.parse_pose(record)
    places, maps = tf.range(256.0)[:, None], maps[..., :14]
    joints = [tf.reduce_sum(tf.reduce_sum(maps, axis) * places, 0) / tf.reduce_sum(maps, [0, 1]) for axis in (0, 1)]
    return image[..., ::-1], tf.stack(joints, axis=-1)


def _image(record):
    image, label = originals.parse_image(record)
    return tf.cast(tf.round(image), tf.uint8), label


@functools.lru_cache(1)
def decoded(name, path):
    if name == "sr":
        files = tf.data.Dataset.from_tensor_slices(sorted(map(str, path.iterdir())))
        data = files.map(lambda file: (tf.io.decode_png(tf.io.read_file(file), 3),), AUTOTUNE)
    else:
        files = [str(path / f"{label}.tfrecords") for label in range(CLASSES)] if path.is_dir() else str(path)
        parse = {"objects_room": _room, "clips": _clip, "pose": _pose, "few_shot": _image}.get(
            name, originals.parse_embedding
        )
        data = tf.data.TFRecordDataset(files, "GZIP" if name == "objects_room" else "").map(parse, AUTOTUNE)
    data = data.cache()
    data.reduce(0, lambda count, _: count + 1)
    return data


def _batches(work, random, each=None):
    data = decoded(work.name, work.path) if work.examples is None else work.examples
    data = (data.shuffle(work.count) if random else data).repeat()
    return (data.map(each, AUTOTUNE) if each else data).batch(work.batch_size, True, num_parallel_calls=AUTOTUNE)


def _finished(batches, finish):
    return batches.map(finish, AUTOTUNE).prefetch(AUTOTUNE)


def _window(image, size, random):
    if random:
        return tf.image.random_crop(image, size)
    return tf.slice(image, (tf.shape(image) - size) // 2, size)


def _lookup(make, count):
    rng = np.random.default_rng(0)
    table = tf.constant(np.stack([make(rng) for _ in range(_DRAWN)]), tf.float32)
    return lambda: tf.gather(table, tf.random.uniform([count], 0, _DRAWN, tf.int32))


def _recoloured(pixels, matrices):
    flat = tf.matmul(tf.reshape(pixels, [pixels.shape[0], -1, 3]), matrices[..., :3], transpose_b=True)
    return tf.reshape(tf.clip_by_value(flat + matrices[:, :1, 3:], 0, 255), pixels.shape)


def objects_room(work, random=True):
    return _finished(
        _batches(work, random), lambda image, mask: {"image": tf.cast(image, tf.float32) * (1 / 255), "mask": mask}
    )


def _reduced(high):
    low = tf.image.resize(high, tf.shape(high)[1:3] // 4, "bicubic", antialias=True)
    return {"low": tf.round(tf.clip_by_value(low, 0, 255)) / 255, "high": tf.cast(high, tf.float32) * (1 / 127.5) - 1}


def sr(work, random=True, size=384):
    return _finished(_batches(work, random, lambda image: _window(image, [size, size, 3], random)), _reduced)


def whole_images(work):
    return _finished(decoded(work.name, work.path).repeat().batch(1), _reduced)


def clips(work, random=True, size=(112, 112)):
    mean = np.load(MEAN)[..., ::-1] / np.float32(255) if size == (112, 112) else 0.4
    colours = _lookup(lambda rng: parameters.colour(rng, parameters.CLIP_COLOUR, random), work.batch_size)

    def crop(clip, label):
        clip = _window(clip, [16, *size, 3], random)
        return tf.cond(tf.random.uniform([]) < 0.5 * random, lambda: tf.reverse(clip, [2]), lambda: clip), label

    def finish(clip, label):
        return {"clip": _recoloured(tf.cast(clip, tf.float32), colours()) * (1 / 255) - mean, "label": label}

    return _finished(_batches(work, random, crop), finish)


def pose(work, random=True, size=256):
    colours = _lookup(lambda rng: parameters.colour(rng, parameters.POSE_COLOUR, random), work.batch_size)
    matrices = _lookup(lambda rng: parameters.pose_matrix(rng, size, random), work.batch_size)

    def finish(image, joints):
        matrix = matrices()
        image = tf.raw_ops.ImageProjectiveTransformV3(
            images=_recoloured(tf.cast(image, tf.float32), colours()),
            transforms=tf.reshape(tf.linalg.inv(matrix), [-1, 9])[:, :8],
            output_shape=[size, size],
            fill_value=128.0,
            interpolation="BILINEAR",
        )
        joints = tf.matmul(joints, matrix[:, :2, :2], transpose_b=True) + matrix[:, None, :2, 2]
        joints = tf.where(
            tf.linalg.det(matrix)[:, None, None] < 0, tf.gather(joints, parameters.AIC_MIRROR, axis=1), joints
        )
        across, down = (
            tf.exp(-((tf.range(float(size))[:, None] - joints[:, None, :, axis]) ** 2) / 8) for axis in (0, 1)
        )
        maps = down[:, :, None] * across[:, None]
        return {"image": image * (1 / 255), "heatmaps": tf.concat([maps, 1 - tf.reduce_max(maps, -1, True)], axis=-1)}

    return _finished(_batches(work, random), finish)


def few_shot(work, random=True):
    def jitter(image, label):
        return _window(tf.pad(image, [[8, 8], [8, 8], [0, 0]], "REFLECT"), [84, 84, 3], random), label

    def finish(image, label):
        return {
            "image": tf.cast(image, tf.float32) * (1 / 127.5) + tf.random.normal(image.shape, -1, 0.1 * random),
            "label": label,
        }

    return _finished(_batches(work, random, jitter), finish)


def embeddings(work, random=True):
    return _batches(work, random).map(lambda values, label: {"embedding": values, "label": label}).prefetch(AUTOTUNE)


def spec_of(arrays):
    shape = [sides[0] if len(set(sides)) == 1 else None for sides in zip(*(array.shape for array in arrays))]
    return tf.TensorSpec(shape, arrays[0].dtype)


def _sometimes(change, image):
    return tf.cond(tf.random.uniform([]) < 0.5, lambda: change(image), lambda: image)


def _blurred(image):
    sigma = tf.random.uniform([], *parameters.SIGMA)
    taps = tf.nn.softmax(-0.5 * (tf.range(-tf.math.ceil(3 * sigma), tf.math.ceil(3 * sigma) + 1) / sigma) ** 2)
    for shape in ([-1, 1, 1, 1], [1, -1, 1, 1]):
        image = tf.nn.depthwise_conv2d(image[None], tf.tile(tf.reshape(taps, shape), [1, 1, 3, 1]), [1] * 4, "SAME")[0]
    return image


def _cropped_and_recoloured(ranges, side):
    """Returns a function of uint8 [T, side, side, 3]. A box whose sides are swapped flips at no cost."""
    boxes = _lookup(lambda rng: np.take(parameters.resized_crop(rng), rng.choice([[0, 1, 2, 3], [0, 3, 2, 1]])), 1)
    colours = _lookup(lambda rng: parameters.colour(rng, ranges), 1)

    def change(frames):
        count = frames.shape[0]
        frames = tf.image.crop_and_resize(frames, tf.tile(boxes(), [count, 1]), tf.range(count), [side, side])
        return _recoloured(frames[None], colours())[0]

    return change


def images(work):
    change = _cropped_and_recoloured(parameters.IMAGE_COLOUR, 224)

    def each(image, label):
        return {"image": _sometimes(_blurred, change(image[None])[0]) * (1 / 127.5) - 1, "label": label}

    return _batches(work, True, each).prefetch(AUTOTUNE)


def video(work):
    change = _cropped_and_recoloured(parameters.CLIP_COLOUR, 112)

    def each(clip, label):
        return {"clip": change(_window(clip, [16, 112, 112, 3], True)) * (1 / 255) - 0.4, "label": label}

    return _batches(work, True, each).prefetch(AUTOTUNE)


def people(work):
    colours = _lookup(lambda rng: parameters.colour(rng, parameters.POSE_COLOUR), 1)
    matrices = _lookup(lambda rng: [matrix := parameters.person_matrix(rng), np.linalg.inv(matrix)], 1)

    def each(image, joints, corner):
        (matrix, inverse), corner = tf.unstack(matrices()[0]), tf.cast(corner, tf.float32)
        image = tf.raw_ops.ImageProjectiveTransformV3(
            images=image[None],
            transforms=tf.reshape(inverse + tf.pad(corner[:, None], [[0, 1], [2, 0]]), [1, 9])[:, :8],
            output_shape=[256, 192],
            fill_value=128.0,
            interpolation="BILINEAR",
        )
        joints = (tf.matmul(tf.cast(joints, tf.float32) - corner, matrix[:2, :2], transpose_b=True) + matrix[:2, 2]) / 4
        joints = tf.where(tf.linalg.det(matrix) < 0, tf.gather(joints, parameters.COCO_MIRROR), joints)
        across, down = (
            tf.exp(-((tf.range(side)[:, None] - joints[:, axis]) ** 2) / 8) for axis, side in enumerate((48.0, 64.0))
        )
        maps = down[:, None] * across
        image = _recoloured(tf.cast(image, tf.float32), colours())[0] * (1 / 255)
        return {"image": image, "heatmaps": tf.concat([maps, 1 - tf.reduce_max(maps, -1, True)], axis=-1)}

    return _batches(work, True, each).prefetch(AUTOTUNE)


def blind_sr(work):
    def each(image):
        high = tf.cast(_window(image, [384, 384, 3], True), tf.float32)
        low = tf.image.resize(_sometimes(_blurred, high), [96, 96], "bicubic", antialias=True)
        low = tf.saturate_cast(
            _sometimes(lambda low: low + tf.random.normal([96, 96, 3], 0, 12.75), low) + 0.5, tf.uint8
        )
        low = tf.ensure_shape(_sometimes(lambda low: tf.image.random_jpeg_quality(low, 30, 96), low), [96, 96, 3])
        return {"low": tf.cast(low, tf.float32) * (1 / 255), "high": high * (1 / 127.5) - 1}

    return _batches(work, True, each).prefetch(AUTOTUNE)


def every_op(work):
    """For `few_shot`: one warp, one colour matrix, blur, noise, JPEG and erasing."""
    size, places = work.batch_size, tf.range(84.0)
    colours = _lookup(lambda rng: parameters.colour(rng, parameters.POSE_COLOUR), size)
    matrices = _lookup(
        lambda rng: np.linalg.inv(parameters.pose_matrix(rng)).ravel()[:8] / [1, 1, 3, 1, 1, 3, 1, 1], size
    )

    def finish(image, label):
        image = tf.raw_ops.ImageProjectiveTransformV3(
            images=_recoloured(tf.cast(image, tf.float32), colours()),
            transforms=matrices(),
            output_shape=[84, 84],
            fill_value=0.0,
            fill_mode="REFLECT",
            interpolation="BILINEAR",
        )
        blur = tf.nn.softmax(-0.5 * ((places[:, None] - places) / tf.random.uniform([size, 1, 1], 0.2, 2)) ** 2)
        image = tf.einsum("bxw,bywc->byxc", blur, tf.einsum("byh,bhwc->bywc", blur, image))
        image = tf.saturate_cast(image + tf.random.normal(image.shape, 0, 12.75), tf.uint8)
        image = tf.map_fn(lambda one: tf.ensure_shape(tf.image.random_jpeg_quality(one, 30, 95), one.shape), image)
        down, across = (abs(places - tf.random.uniform([size, 1], 0, 84)) < 14 for _ in range(2))
        image = tf.where((down[:, :, None] & across[:, None])[..., None], 0.0, tf.cast(image, tf.float32) / 127.5 - 1)
        return {"image": image, "label": label}

    return _finished(_batches(work, True), finish)


def episodes(work, ways=5, shots=5, queries=15):
    """Draws from one tensor of all the examples. As for the original, only support images are augmented."""
    values, _ = next(iter(decoded(work.name, work.path).batch(work.count)))
    each, count = work.count // CLASSES, work.batch_size

    def jitter(image):
        return _window(tf.pad(image, [[8, 8], [8, 8], [0, 0]], "REFLECT"), [84, 84, 3], True)

    def draw(_):
        classes = tf.math.top_k(tf.random.uniform([count, CLASSES]), ways).indices
        rows = (
            classes[..., None] * each + tf.math.top_k(tf.random.uniform([count, ways, each]), shots + queries).indices
        )
        batch = {}
        for half, chosen in zip(("support", "query"), tf.split(rows, [shots, queries], axis=-1)):
            drawn = tf.gather(values, tf.reshape(chosen, [-1]))
            if work.name == "few_shot":
                noisy = half == "support"
                drawn = tf.cast(tf.map_fn(jitter, drawn) if noisy else drawn, tf.float32) * (1 / 127.5)
                drawn += tf.random.normal(drawn.shape, -1, 0.1) if noisy else -1
            batch[half] = tf.reshape(drawn, [count, -1, *drawn.shape[1:]])
            batch[f"{half}_label"] = np.tile(np.arange(ways).repeat(chosen.shape[-1]), (count, 1))
        return batch

    return _finished(tf.data.Dataset.range(2**48), draw)
