"""The four recipes in Albumentations' `Compose` and in torchvision's v2 transforms, for `opencv.batches` to run.

Both follow their own advice for speed: pictures stay uint8 until the end, crops come first, and each process has one
thread. Neither draws heatmaps, so for `people` they make the image and move the joints. torchvision keeps its own
layout, with channels first. Albumentations has no antialiased bicubic resize, so it reduces by the cheaper box filter.
"""

import albumentations as A  # noqa: N812
import cv2
import numpy as np

from benchmarks.parameters import SIGMA

_CROP = {"scale": (0.5, 1), "ratio": (0.75, 1.33)}
_JITTER = {"brightness": 0.2, "contrast": 0.2, "hue": 0.05}


def _seed(rng):
    return int(rng.integers(2**31))


def _unit(low):
    return A.Normalize(mean=-low / (1 - low), std=1 / (1 - low))


def _stored(values, out):
    for value, field in zip(values, out):
        field[...] = value


class Albumentations:
    @staticmethod
    def images(rng, _):
        ops = [
            A.RandomResizedCrop((224, 224), **_CROP),
            A.HorizontalFlip(),
            A.ColorJitter(**_JITTER, saturation=0.3, p=1),
        ]
        compose = A.Compose([*ops, A.GaussianBlur(sigma_limit=SIGMA), _unit(-1)], seed=_seed(rng))
        return lambda example, out: _stored((compose(image=example[0])["image"], example[1]), out)

    @staticmethod
    def video(rng, _):
        ops = [A.RandomCrop(112, 112), A.RandomResizedCrop((112, 112), **_CROP), A.HorizontalFlip()]
        compose = A.Compose([*ops, A.ColorJitter(**_JITTER, saturation=0, p=1), A.Normalize(0.4, 1)], seed=_seed(rng))
        return lambda example, out: _stored((compose(images=example[0])["images"], example[1]), out)

    @staticmethod
    def people(rng, _):
        """It cannot warp into a smaller frame, so it warps the frame's own window, which is less work."""
        warp = A.Affine(
            scale=(0.77, 1), translate_percent=(-0.05, 0.05), rotate=(-30, 30), keep_ratio=True, fill=128, p=1
        )
        ops = [warp, A.HorizontalFlip(), A.ColorJitter(**_JITTER, saturation=0.5, p=1), _unit(0)]
        compose = A.Compose(ops, keypoint_params=A.KeypointParams("xy", remove_invisible=False), seed=_seed(rng))

        def make(example, out):
            image, joints, (x, y) = example
            out[0][...] = compose(image=image[y : y + 256, x : x + 192], keypoints=joints - (x, y))["image"]

        return make

    @staticmethod
    def blind_sr(rng, _):
        crop, high = A.Compose([A.RandomCrop(384, 384)], seed=_seed(rng)), A.Compose([_unit(-1)])
        ops = [A.GaussianBlur(sigma_limit=SIGMA), A.Resize(96, 96, cv2.INTER_AREA), A.GaussNoise((0.05, 0.05))]
        low = A.Compose([*ops, A.ImageCompression(quality_range=(30, 95)), _unit(0)], seed=_seed(rng))

        def make(example, out):
            window = crop(image=example[0])["image"]
            _stored((low(image=window)["image"], high(image=window)["image"]), out)

        return make


class Torchvision:
    """Each recipe is built in its worker, so that PyTorch and TensorFlow never run in one process."""

    def __init__(self, rng):
        import torch
        from torchvision import tv_tensors
        from torchvision.transforms import v2

        torch.set_num_threads(1)
        torch.manual_seed(_seed(rng))
        self.torch, self.v2, self.kinds = torch, v2, tv_tensors

    def tensor(self, pixels):
        return self.torch.from_numpy(np.asarray(pixels)).movedim(-1, -3)

    def to_range(self, low):
        scale = self.v2.ToDtype(self.torch.float32, scale=True)
        return [scale, self.v2.Normalize([-low / (1 - low)], [1 / (1 - low)], inplace=True)] if low else [scale]

    def blur(self):
        return self.v2.RandomApply([self.v2.GaussianBlur(7, SIGMA)])  # The mean width of the others' kernels.

    def store(self, values, out):
        for value, field in zip(values, out):
            field.reshape(np.shape(value))[...] = value

    @classmethod
    def images(cls, rng, _):
        self = cls(rng)
        v2 = self.v2
        ops = [v2.RandomResizedCrop(224, **_CROP), v2.RandomHorizontalFlip(), v2.ColorJitter(**_JITTER, saturation=0.3)]
        compose = v2.Compose([*ops, self.blur(), *self.to_range(-1)])
        return lambda example, out: self.store((compose(self.tensor(example[0])).numpy(), example[1]), out)

    @classmethod
    def video(cls, rng, _):
        self = cls(rng)
        v2 = self.v2
        ops = [v2.RandomCrop(112), v2.RandomResizedCrop(112, **_CROP), v2.RandomHorizontalFlip()]
        compose = v2.Compose([*ops, v2.ColorJitter(**_JITTER), *self.to_range(0), v2.Normalize([0.4], [1], True)])
        return lambda example, out: self.store((compose(self.tensor(example[0])).numpy(), example[1]), out)

    @classmethod
    def people(cls, rng, _):
        self = cls(rng)
        v2, bilinear = self.v2, self.v2.InterpolationMode.BILINEAR
        warp = v2.RandomAffine(30, (0.05, 0.05), (0.77, 1), interpolation=bilinear, fill=128)
        compose = v2.Compose(
            [warp, v2.RandomHorizontalFlip(), v2.ColorJitter(**_JITTER, saturation=0.5), *self.to_range(0)]
        )

        def make(example, out):
            image, joints, (x, y) = example
            points = self.kinds.KeyPoints(np.float32(joints - (x, y)), canvas_size=(256, 192))
            self.store([compose(self.tensor(image[y : y + 256, x : x + 192]), points)[0].numpy()], out)

        return make

    @classmethod
    def blind_sr(cls, rng, _):
        self = cls(rng)
        v2 = self.v2
        crop, high = v2.RandomCrop(384), v2.Compose(self.to_range(-1))
        spoils = [v2.RandomApply([op]) for op in (v2.GaussianNoise(sigma=0.05), v2.JPEG((30, 95)))]
        low = v2.Compose([self.blur(), v2.Resize(96, v2.InterpolationMode.BICUBIC), *spoils, *self.to_range(0)])

        def make(example, out):
            window = crop(self.tensor(example[0]))
            self.store((low(window).numpy(), high(window).numpy()), out)

        return make
