"""Augmentation that labels always follow. `docs/augmentation.md` describes the ops and how to write one."""

from datamods.augment.colour import Brightness, Contrast, Hue, Saturation, colour_matrix
from datamods.augment.degradations import KernelBlur, Poisson, Resize, Sharpen
from datamods.augment.fields import Canvas, Field, normalised
from datamods.augment.framing import HalfBody, MultiScaleCrop, ResizedCrop, SideJitter
from datamods.augment.geometric import (
    CropOrPad,
    Flip,
    FlipIfPaired,
    FlipVertical,
    Jitter,
    Rot90,
    Rotate,
    Shift,
    Widen,
    Zoom,
    affine,
)
from datamods.augment.mixing import Cutmix, Mixup
from datamods.augment.ops import ColourOp, Frame, GeometricOp, MixingOp, Op, PixelOp
from datamods.augment.pixels import Blur, Erase, Jpeg, Noise
from datamods.augment.policies import RandAugment, TrivialAugment

__all__ = [
    "Blur", "Brightness", "Canvas", "ColourOp", "Contrast", "CropOrPad", "Cutmix", "Erase", "Field", "Flip",
    "FlipIfPaired", "FlipVertical", "Frame", "GeometricOp", "HalfBody", "Hue", "Jitter", "Jpeg", "KernelBlur",
    "MixingOp", "Mixup", "MultiScaleCrop", "Noise", "Op", "PixelOp", "Poisson", "RandAugment", "Resize", "ResizedCrop",
    "Rot90", "Rotate", "Saturation", "Sharpen", "Shift", "SideJitter", "TrivialAugment", "Widen", "Zoom", "affine",
    "colour_matrix", "normalised", "picture_ops",
]  # fmt: skip

_PICTURE_OPS: dict[str, type[Op]] = {
    "crop": CropOrPad,
    "resized_crop": ResizedCrop,
    "rotate": Rotate,
    "rot90": Rot90,
    "flip": Flip,
    "flip_vertical": FlipVertical,
    "zoom": Zoom,
    "shift": Shift,
    "jitter": Jitter,
    "brightness": Brightness,
    "contrast": Contrast,
    "hue": Hue,
    "saturation": Saturation,
    "randaugment": RandAugment,
    "trivial_augment": TrivialAugment,
    "blur": Blur,
    "noise": Noise,
    "jpeg": Jpeg,
    "erase": Erase,
}


def picture_ops(**chosen: Op) -> dict[str, Op]:
    """Returns every op that suits any picture under its usual name, switched off unless it is among `chosen`."""
    return {name: op(p=0) for name, op in _PICTURE_OPS.items()} | chosen
