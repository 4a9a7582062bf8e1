"""NVIDIA DALI on the CPU, fed without a copy from examples that are already decoded in RAM.

It has no op that draws heatmaps, so for `pose` and `people` it makes the image alone.
"""

import itertools

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from benchmarks import parameters
from benchmarks.workloads import MEAN
from datamods.pipeline.threads import cores


def _unit(images, offset=0.0, scale=255.0, **crop):
    return fn.crop_mirror_normalize(images, mean=offset, std=scale, dtype=types.FLOAT, output_layout="", **crop)


def _uniform(bounds, random, otherwise):
    return fn.random.uniform(range=bounds) if random and bounds[0] < bounds[1] else float(otherwise)


def _twisted(images, ranges, random, dtype):
    brightness, contrast, hue, saturation = (_uniform(*pair) for pair in zip(ranges, [random] * 4, (0, 1, 0, 1)))
    return fn.color_twist(
        images, brightness=1 + brightness, contrast=contrast, hue=360 * hue, saturation=saturation, dtype=dtype
    )


def _place(random):
    return {"crop_pos_x": _uniform((0, 1), random, 0.5), "crop_pos_y": _uniform((0, 1), random, 0.5)}


def objects_room(random, image, mask):
    return _unit(image), mask


def sr(random, image):
    high = fn.crop(image, crop=(384, 384), rounding="truncate", **_place(random))
    low = fn.resize(high, size=(96, 96), interp_type=types.INTERP_CUBIC, antialias=True)
    return _unit(low), _unit(high, 127.5, 127.5)


def clips(random, clip, label):
    clip = fn.crop(clip, crop=(112, 112), rounding="truncate", **_place(random))
    clip = _twisted(clip, parameters.CLIP_COLOUR, random, types.UINT8)
    mean = types.Constant(np.ascontiguousarray(np.load(MEAN)[..., ::-1] / np.float32(255)), layout="FHWC")
    return _unit(clip, mirror=fn.random.coin_flip(probability=0.5 * random)) - mean, label


def pose(random, image, joints):
    rng = np.random.default_rng(0)
    # DALI counts from a pixel's corner, so the matrices move by half a pixel.
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    table = [
        (half @ parameters.pose_matrix(rng, random=random) @ np.linalg.inv(half))[:2].astype(np.float32)
        for _ in range(4096)
    ]
    matrix = fn.external_source(table, batch=False, cycle=True)
    image = _twisted(image, parameters.POSE_COLOUR, random, types.UINT8)
    return (_unit(fn.warp_affine(image, matrix, size=(256, 256), fill_value=128, inverse_map=False)),)


def few_shot(random, image, label):
    """Its examples come with their reflected border already added."""
    image = _unit(image, 127.5, 127.5, crop=(84, 84), **_place(random))
    return fn.noise.gaussian(image, stddev=0.1 * random), label


def embeddings(random, values, label):
    return values, label


_CROP = {"random_area": (0.5, 1), "random_aspect_ratio": (0.75, 1.33)}


def _chance():
    return fn.random.coin_flip(dtype=types.BOOL)


def images(random, image, label):
    image = _twisted(fn.random_resized_crop(image, size=224, **_CROP), parameters.IMAGE_COLOUR, random, types.UINT8)
    if _chance():
        image = fn.gaussian_blur(image, sigma=fn.random.uniform(range=parameters.SIGMA))
    return _unit(image, 127.5, 127.5, mirror=fn.random.coin_flip()), label


def video(random, clip, label):
    clip = fn.random_resized_crop(fn.crop(clip, crop=(112, 112), **_place(random)), size=112, **_CROP)
    return _unit(
        _twisted(clip, parameters.CLIP_COLOUR, random, types.UINT8), 102.0, mirror=fn.random.coin_flip()
    ), label


def people(random, image, joints, corner):
    rng = np.random.default_rng(0)
    table = [parameters.person_matrix(rng)[:2].astype(np.float32) for _ in range(4096)]
    start = fn.transforms.translation(offset=-fn.cast(corner, dtype=types.FLOAT))
    matrix = fn.transforms.combine(start, fn.external_source(table, batch=False, cycle=True))
    image = fn.warp_affine(image, matrix, size=(256, 192), fill_value=128, inverse_map=False)
    return (_unit(_twisted(image, parameters.POSE_COLOUR, random, types.UINT8)),)


def blind_sr(random, image):
    low = high = fn.crop(image, crop=(384, 384), **_place(random))
    if _chance():
        low = fn.gaussian_blur(high, sigma=fn.random.uniform(range=parameters.SIGMA))
    low = fn.resize(low, size=(96, 96), interp_type=types.INTERP_CUBIC, antialias=True)
    if _chance():
        low = fn.noise.gaussian(low, stddev=12.75)
    if _chance():
        low = fn.jpeg_compression_distortion(low, quality=fn.random.uniform(range=(30, 95), dtype=types.INT32))
    return _unit(low), _unit(high, 127.5, 127.5)


def batches(work, examples, random=True):
    rng = np.random.default_rng(0)
    if work.name == "few_shot":
        examples = [(np.pad(image, [(8, 8), (8, 8), (0, 0)], "reflect"), label) for image, label in examples]
    examples = [[np.asarray(field) for field in example] for example in examples]
    orders = ((rng.permutation if random else np.arange)(len(examples)).tolist() for _ in itertools.count())
    order = itertools.chain.from_iterable(orders)

    def source():
        return tuple(map(list, zip(*(examples[at] for at in itertools.islice(order, work.batch_size)))))

    @pipeline_def(
        batch_size=work.batch_size,
        num_threads=cores(),
        device_id=None,
        enable_conditionals=work.name in ("images", "blind_sr"),
    )
    def pipeline():
        layouts = ["FHWC" if work.data == "clips" else "HWC"[: 3 * (examples[0][0].ndim == 3)], "", ""][
            : len(examples[0])
        ]
        inputs = fn.external_source(source, num_outputs=len(layouts), layout=layouts, no_copy=True)
        return globals()[work.name](random, *inputs)

    pipe = pipeline()
    while True:
        yield {name: np.asarray(output.as_tensor()) for name, output in zip(work.fields, pipe.run())}
