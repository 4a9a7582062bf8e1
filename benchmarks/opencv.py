"""Hand-written OpenCV calls in one process for each core, on examples that are already decoded in RAM.

Workers write straight into shared batches, so nothing is pickled or copied. OpenCV has no antialiased bicubic
resize, so `sr` makes one of matrix products; `sr_by_box` uses OpenCV's own box filter, which is less work.
"""

import contextlib
import itertools
import math
import mmap
import multiprocessing

import albumentations as A  # noqa: N812
import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import parameters
from benchmarks.workloads import MEAN
from datamods.pipeline.threads import cores

_SLOTS = 2  # Batches that each worker may be ahead.


def _crop(side, random):
    return (A.RandomCrop if random else A.CenterCrop)(side, side)


def _scaled(pixels, out, scale, offset=0.0):
    cv2.addWeighted(pixels, scale, pixels, 0, offset, dst=out, dtype=cv2.CV_32F)


def objects_room(rng, random):
    def make(example, out):
        _scaled(example[0], out[0], 1 / 255)
        out[1][...] = example[1]

    return make


def _bicubic():
    """Returns a function from float32 [384, 384, 3] to [96, 96, 3]."""
    places = np.abs(np.arange(-7.5, 8) / 4)
    taps = np.where(places < 1, np.polyval([1.5, -2.5, 0, 1], places), np.polyval([-0.5, 2.5, -4, 2], places)) / 4
    matrix = np.zeros((96, 384), np.float32)
    np.add.at(matrix, (np.arange(96)[:, None], sliding_window_view(np.pad(range(384), 6, "symmetric"), 16)[::4]), taps)
    bands = [(slice(row, row + 4), slice(max(4 * row - 6, 0), 4 * row + 22)) for row in range(0, 96, 4)]
    bands = [(rows, reach, matrix[rows, reach].copy()) for rows, reach in bands]
    halfway, low = np.empty((96, 384, 3), np.float32), np.empty((96, 96, 3), np.float32)

    def reduced_and_turned(image, out):
        for rows, reach, weights in bands:
            np.dot(weights, image.reshape(384, -1)[reach], out=out.reshape(96, -1)[rows])
        return cv2.transpose(out)

    return lambda image: reduced_and_turned(reduced_and_turned(image, halfway), low)


def sr(rng, random):
    crop, reduced = _crop(384, random), _bicubic()

    def make(example, out):
        _scaled(crop(image=example[0])["image"], out[1], 1 / 127.5, -1)
        small = reduced(out[1])
        _scaled(cv2.addWeighted(small, 127.5, small, 0, 127.5, dtype=cv2.CV_8U), out[0], 1 / 255)

    return make


def sr_by_box(rng, random):
    crop = _crop(384, random)

    def make(example, out):
        high = crop(image=example[0])["image"]
        _scaled(cv2.resize(high, (96, 96), interpolation=cv2.INTER_AREA), out[0], 1 / 255)
        _scaled(high, out[1], 1 / 127.5, -1)

    return make


def clips(rng, random):
    crop, mean = (
        _crop(112, random),
        np.ascontiguousarray(np.load(MEAN)[..., ::-1] / np.float32(255)).reshape(-1, 112, 3),
    )

    def make(example, out):
        tall = np.ascontiguousarray(crop(images=example[0])["images"]).reshape(-1, 112, 3)
        tall = cv2.transform(
            cv2.flip(tall, 1) if rng.random() < 0.5 * random else tall,
            parameters.colour(rng, parameters.CLIP_COLOUR, random),
        )
        cv2.addWeighted(tall, 1 / 255, mean, -1, 0, dst=out[0].reshape(tall.shape), dtype=cv2.CV_32F)
        out[1][...] = example[1]

    return make


def pose(rng, random):
    def make(example, out):
        matrix = parameters.pose_matrix(rng, random=random)[:2]
        image = cv2.transform(example[0], parameters.colour(rng, parameters.POSE_COLOUR, random))
        _scaled(cv2.warpAffine(image, matrix, (256, 256), borderValue=(128,) * 3), out[0], 1 / 255)
        joints = example[1] @ matrix[:, :2].T + matrix[:, 2]
        joints = joints[parameters.AIC_MIRROR] if np.linalg.det(matrix[:, :2]) < 0 else joints
        _draw_peaks(joints, out[1])

    return make


def _draw_peaks(joints, maps):
    maps[...] = 0
    maps[..., -1] = 1
    across, down = np.exp(-((np.arange(len(maps)) - joints.T[..., None]) ** 2) / 8)
    for joint, (x, y) in enumerate(joints.astype(int).tolist()):  # Each peak is drawn only where it is not 0.
        rows = slice(max(y - 10, 0), max(y + 11, 0))
        columns = slice(max(x - 10, 0), min(max(x + 11, 0), maps.shape[1]))
        maps[rows, columns, joint] = peak = np.outer(down[joint, rows], across[joint, columns])
        np.minimum(maps[rows, columns, -1], 1 - peak, out=maps[rows, columns, -1])


def few_shot(rng, random):
    crop, noise = _crop(84, random), np.empty((84, 84 * 3), np.float32)

    def make(example, out):
        image = crop(image=cv2.copyMakeBorder(example[0], 8, 8, 8, 8, cv2.BORDER_REFLECT_101))["image"]
        cv2.randn(noise, 0, 0.1 * random)
        cv2.addWeighted(image, 1 / 127.5, noise.reshape(84, 84, 3), 1, -1, dst=out[0], dtype=cv2.CV_32F)
        out[1][...] = example[1]

    return make


def _box(rng, side):
    top, left, bottom, right = (round(side * share) for share in parameters.resized_crop(rng))
    return slice(top, bottom), slice(left, right)


def _blurred(rng, image):
    if rng.random() < 0.5:
        return image
    sigma = rng.uniform(*parameters.SIGMA)
    taps = cv2.getGaussianKernel(2 * math.ceil(3 * sigma) + 1, sigma, cv2.CV_32F)
    return cv2.sepFilter2D(image, -1, taps, taps)  # On uint8 it is faster than GaussianBlur.


def images(rng, _):
    def make(example, out):
        image = cv2.resize(example[0][_box(rng, 224)], (224, 224))
        image = cv2.flip(image, 1) if rng.random() < 0.5 else image
        _scaled(
            _blurred(rng, cv2.transform(image, parameters.colour(rng, parameters.IMAGE_COLOUR))), out[0], 1 / 127.5, -1
        )
        out[1][...] = example[1]

    return make


def video(rng, _):
    frames = np.empty((16, 112, 112, 3), np.uint8)

    def make(example, out):
        box, y, x = _box(rng, 112), rng.integers(17), rng.integers(60)
        for frame, resized in zip(example[0][:, y : y + 112, x : x + 112], frames):
            cv2.resize(frame[box], (112, 112), resized)
        tall = frames.reshape(-1, 112, 3)
        tall = cv2.flip(tall, 1) if rng.random() < 0.5 else tall
        tall = cv2.transform(tall, parameters.colour(rng, parameters.CLIP_COLOUR))
        _scaled(tall, out[0].reshape(tall.shape), 1 / 255, -0.4)
        out[1][...] = example[1]

    return make


def people(rng, _):
    def make(example, out):
        image, joints, corner = example
        matrix = parameters.person_matrix(rng)[:2]
        matrix[:, 2] -= matrix[:, :2] @ corner
        image = cv2.warpAffine(image, matrix, (192, 256), borderValue=(128,) * 3)
        _scaled(cv2.transform(image, parameters.colour(rng, parameters.POSE_COLOUR)), out[0], 1 / 255)
        joints = (joints @ matrix[:, :2].T + matrix[:, 2]) / 4
        _draw_peaks(joints[parameters.COCO_MIRROR] if np.linalg.det(matrix[:, :2]) < 0 else joints, out[1])

    return make


def _blind_sr(rng, reduced):
    crop, noise = _crop(384, True), np.empty((96, 96 * 3), np.float32)

    def make(example, out):
        high = crop(image=example[0])["image"]
        _scaled(high, out[1], 1 / 127.5, -1)
        low = reduced(_blurred(rng, high))
        if rng.random() < 0.5:
            low = cv2.add(low, cv2.randn(noise, 0, 12.75).reshape(low.shape), dtype=cv2.CV_8U)
        if rng.random() < 0.5:
            quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 96))]
            low = cv2.imdecode(
                cv2.imencode(".jpg", cv2.cvtColor(low, cv2.COLOR_RGB2BGR), quality)[1], cv2.IMREAD_COLOR_RGB
            )
        _scaled(low, out[0], 1 / 255)

    return make


def blind_sr(rng, _):
    reduced, floats = _bicubic(), np.empty((384, 384, 3), np.float32)

    def to_levels(image):
        _scaled(image, floats, 1)
        small = reduced(floats)
        return cv2.addWeighted(small, 1, small, 0, 0, dtype=cv2.CV_8U)

    return _blind_sr(rng, to_levels)


def blind_sr_by_box(rng, _):
    return _blind_sr(rng, lambda image: cv2.resize(image, (96, 96), interpolation=cv2.INTER_AREA))


def _work(recipe, work, examples, random, slots, free, full, seed):
    cv2.setNumThreads(1)
    rng = np.random.default_rng(seed)
    make = recipe(rng, random)
    order = itertools.chain.from_iterable(
        (rng.permutation if random else np.arange)(len(examples)) for _ in itertools.count()
    )
    for slot in itertools.cycle(slots):
        free.acquire()
        for row in range(work.batch_size):
            make(examples[next(order)], [field[row, ...] for field in slot])
        full.release()


def shared_batches(like, target):
    """Yields endless batches shaped as `like`, which `target(slots, free, full, seed)` fills in each process."""
    context, workers = multiprocessing.get_context("fork"), []
    with contextlib.ExitStack() as stack:
        for seed in range(cores()):
            slots = [
                [np.ndarray(v.shape, v.dtype, mmap.mmap(-1, v.nbytes)) for v in like.values()] for _ in range(_SLOTS)
            ]
            free, full = context.Semaphore(_SLOTS), context.Semaphore(0)
            process = context.Process(target=target, args=(slots, free, full, seed), daemon=True)
            process.start()
            stack.callback(process.kill)
            workers.append((itertools.cycle(slots), free, full))
        for slots, free, full in itertools.cycle(workers):
            if not full.acquire(timeout=60):
                raise RuntimeError("A worker has stopped.")
            yield dict(zip(like, next(slots)))
            free.release()


def batches(recipe, work, examples, like, random=True):
    return shared_batches(like, lambda *shared: _work(recipe, work, examples, random, *shared))
