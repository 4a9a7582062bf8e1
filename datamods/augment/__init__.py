"""Augmentation that labels always follow. `docs/augmentation.md` describes the ops and how to write one."""

from datamods.augment.colour import Brightness, Contrast, Hue, Saturation, colour_matrix
from datamods.augment.fields import Canvas, Field
from datamods.augment.geometric import (
    CropOrPad,
    Flip,
    FlipIfPaired,
    FlipVertical,
    Jitter,
    ResizedCrop,
    Rot90,
    Rotate,
    Shift,
    Zoom,
    affine,
)
from datamods.augment.mixing import Cutmix, Mixup
from datamods.augment.ops import ColourOp, Frame, GeometricOp, MixingOp, Op, PixelOp
from datamods.augment.pixels import Blur, Erase, Jpeg, Noise

__all__ = [
    "Blur", "Brightness", "Canvas", "ColourOp", "Contrast", "CropOrPad", "Cutmix", "Erase", "Field", "Flip",
    "FlipIfPaired", "FlipVertical", "Frame", "GeometricOp", "Hue", "Jitter", "Jpeg", "MixingOp", "Mixup", "Noise", "Op",
    "PixelOp", "ResizedCrop", "Rot90", "Rotate", "Saturation", "Shift", "Zoom", "affine", "colour_matrix",
    "picture_ops",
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
    "blur": Blur,
    "noise": Noise,
    "jpeg": Jpeg,
    "erase": Erase,
}


def picture_ops(**chosen: Op) -> dict[str, Op]:
    """Returns every op that suits any picture under its usual name, switched off unless it is among `chosen`."""
    return {name: op(p=0) for name, op in _PICTURE_OPS.items()} | chosen
