"""NVIDIA DALI on the CPU, fed without a copy from examples that are already decoded in RAM.

It has no op that draws heatmaps, so for pose it makes the image alone.
"""

import itertools

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from benchmarks import recipes
from benchmarks.workloads import MEAN
from datamods.pipeline.source import cores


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
    clip = _twisted(clip, recipes.CLIP_COLOUR, random, types.UINT8)
    mean = types.Constant(np.ascontiguousarray(np.load(MEAN)[..., ::-1] / np.float32(255)), layout="FHWC")
    return _unit(clip, mirror=fn.random.coin_flip(probability=0.5 * random)) - mean, label


def pose(random, image, joints):
    rng = np.random.default_rng(0)
    # DALI counts from a pixel's corner, so the matrices move by half a pixel.
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    table = [
        (half @ recipes.pose_matrix(rng, random=random) @ np.linalg.inv(half))[:2].astype(np.float32)
        for _ in range(4096)
    ]
    matrix = fn.external_source(table, batch=False, cycle=True)
    image = _twisted(image, recipes.POSE_COLOUR, random, types.UINT8)
    return (_unit(fn.warp_affine(image, matrix, size=(256, 256), fill_value=128, inverse_map=False)),)


def few_shot(random, image, label):
    """Its examples come with their reflected border already added."""
    image = _unit(image, 127.5, 127.5, crop=(84, 84), **_place(random))
    return fn.noise.gaussian(image, stddev=0.1 * random), label


def embeddings(random, values, label):
    return values, label


def batches(work, examples, random=True):
    rng = np.random.default_rng(0)
    if work.name == "few_shot":
        examples = [(np.pad(image, [(8, 8), (8, 8), (0, 0)], "reflect"), label) for image, label in examples]
    examples = [[np.asarray(field) for field in example] for example in examples]
    orders = ((rng.permutation if random else np.arange)(len(examples)).tolist() for _ in itertools.count())
    order = itertools.chain.from_iterable(orders)

    def source():
        return tuple(map(list, zip(*(examples[at] for at in itertools.islice(order, work.batch_size)))))

    @pipeline_def(batch_size=work.batch_size, num_threads=cores(), device_id=None)
    def pipeline():
        layouts = ["FHWC" if work.name == "clips" else "HWC"[: 3 * (examples[0][0].ndim == 3)], ""][: len(examples[0])]
        inputs = fn.external_source(source, num_outputs=len(layouts), layout=layouts, no_copy=True)
        return globals()[work.name](random, *inputs)

    pipe = pipeline()
    while True:
        yield {name: np.asarray(output.as_tensor()) for name, output in zip(work.fields, pipe.run())}
