"""Real-ESRGAN's degradations in plain OpenCV and NumPy, on the same crops of 256 as ours, for `opencv.batches`."""

import cv2
import numpy as np
from scipy import special

_METHODS = (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC)


def _sinc(side, cutoff):
    radius = np.hypot(*(np.indices((side, side)) - side // 2)).clip(1e-6)
    return special.j1(cutoff * radius) / radius


def _filtered(image, kernel):
    return cv2.filter2D(image, -1, np.float32(kernel / kernel.sum()))


def _blurred(image, rng, most):
    side, family = 2 * int(rng.integers(3, 11)) + 1, rng.choice(6, p=[0.45, 0.25, 0.12, 0.03, 0.12, 0.03])
    if rng.random() < 0.1:
        return _filtered(image, _sinc(side, rng.uniform(np.pi / (3 if side < 13 else 5), np.pi)))
    first, second = rng.uniform(0.2, most, 2)
    if family == 0:
        return cv2.GaussianBlur(image, (side, side), first)
    (y, x), angle = np.indices((side, side)) - side // 2, rng.uniform(-np.pi, np.pi)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    q = (along / first) ** 2 + (across / (second if family % 2 else first)) ** 2
    beta = rng.uniform(*[(1, 1), [(0.5, 1), (1, 4)][rng.integers(2)], (1, 1 + rng.integers(2))][family // 2])
    return _filtered(image, 1 / (1 + q**beta) if family >= 4 else np.exp(-0.5 * q**beta))


def _resized(image, rng, side):
    return cv2.resize(image, (int(side),) * 2, interpolation=_METHODS[rng.integers(3)])


def _factor(rng, odds, low, high):
    return [rng.uniform(1, high), rng.uniform(low, 1), 1][rng.choice(3, p=odds)]


def _noisy(image, rng, std, scale):
    plain = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if (grey := rng.random() < 0.4) else image
    if rng.random() < 0.5:
        noise = rng.standard_normal(plain.shape, np.float32) * np.float32(rng.uniform(1, std))
    else:
        levels = _levels(plain)
        photons = 2 ** np.ceil(np.log2(np.count_nonzero(np.bincount(levels.ravel())))) / 255
        noise = np.float32(rng.poisson(levels * photons) / photons - levels) * np.float32(rng.uniform(0.05, scale))
    return (image + (cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB) if grey else noise)).clip(0, 255)


def _levels(image):
    return cv2.addWeighted(image, 1, image, 0, 0, dtype=cv2.CV_8U)


def _compressed(image, rng):
    data = cv2.imencode(".jpg", _levels(image), [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 96))])[1]
    return np.float32(cv2.imdecode(data, cv2.IMREAD_COLOR))


def recipe(rng, _):
    def make(example, out):
        y, x = rng.integers(np.array(example[0].shape[:2]) - 255)
        window = example[0][y : y + 256, x : x + 256]
        high = np.float32(cv2.flip(window, 1) if rng.random() < 0.5 else window)
        residual = high - cv2.GaussianBlur(high, (51, 51), 0)
        mask = cv2.GaussianBlur(np.float32(np.abs(residual) > 10), (51, 51), 0)
        high += mask * ((high + 0.5 * residual).clip(0, 255) - high)
        low = _resized(_blurred(high, rng, 3), rng, 256 * _factor(rng, [0.2, 0.7, 0.1], 0.15, 1.5))
        low = _compressed(_noisy(low, rng, 30, 3), rng)
        low = _blurred(low, rng, 1.5) if rng.random() < 0.8 else low
        low = _noisy(_resized(low, rng, 64 * _factor(rng, [0.3, 0.4, 0.3], 0.3, 1.2)), rng, 25, 2.5)
        low = _resized(_compressed(low, rng) if (early := rng.random() < 0.5) else low, rng, 64)
        if rng.random() < 0.8:
            low = _filtered(low, _sinc(2 * int(rng.integers(3, 11)) + 1, rng.uniform(np.pi / 3, np.pi)))
        np.multiply(_levels(low) if early else _compressed(low, rng), np.float32(1 / 255), out=out[0])
        np.multiply(high, np.float32(1 / 255), out=out[1])

    return make
