"""RandAugment and TrivialAugmentWide, against Pillow and torchvision's table of magnitudes."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats

import datamods
from datamods import ConfigError, augment_image, read_image
from datamods.augment import RandAugment, TrivialAugment
from datamods.augment.policies import MEMBERS, MOVES
from datamods.draws import Draws
from tests.support import photos, pixels, smooth, video


def _affine(*entries):
    return lambda image, amount: image.transform(
        image.size, Image.Transform.AFFINE, [amount if e is None else e for e in entries], Image.Resampling.BILINEAR
    )


PILLOW = {
    "identity": lambda image, _: image,
    "shear_x": _affine(1, None, 0, 0, 1, 0),
    "shear_y": _affine(1, 0, 0, None, 1, 0),
    "translate_x": lambda image, amount: _affine(1, 0, None, 0, 1, 0)(image, -amount),
    "translate_y": lambda image, amount: _affine(1, 0, 0, 0, 1, None)(image, -amount),
    "rotate": lambda image, amount: image.rotate(amount, Image.Resampling.BILINEAR),
    "brightness": lambda image, amount: ImageEnhance.Brightness(image).enhance(1 + amount),
    "colour": lambda image, amount: ImageEnhance.Color(image).enhance(1 + amount),
    "contrast": lambda image, amount: ImageEnhance.Contrast(image).enhance(1 + amount),
    "sharpness": lambda image, amount: ImageEnhance.Sharpness(image).enhance(1 + amount),
    "posterize": lambda image, amount: ImageOps.posterize(image, int(amount)),
    "solarize": ImageOps.solarize,
    "auto_contrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
}
AMOUNTS = {
    "shear": (0.09, -0.09),
    "translate": (30, -7),
    "rotate": (9, -135),
    "posterize": (7, 2),
    "solarize": (178.5, 0),
}


def only(name, amount):
    class One(RandAugment):
        def members(self, draws, size):
            return np.full((len(draws), 1), MEMBERS.index(name)), np.full((len(draws), 1), float(amount))

    return {"one": One()}


def drawn(op, count=20_000, size=(224, 224)):
    return op.members(Draws(np.arange(count, dtype=np.uint64)), size)


@pytest.mark.parametrize("name", MEMBERS)
def test_each_member_agrees_with_pillow(name, real):
    colour = (
        read_image(real / "keypoints/coco/000000000785.jpg")
        if real
        else smooth(0, 90, 131) // 2 + pixels(0, 90, 131) // 8
    )
    for image in (colour, colour[..., :1].copy()):
        for amount in AMOUNTS.get(name.partition("_")[0], (0.27, -0.9)):
            ours = 255 * augment_image(image, only(name, amount), seed=0, fill=0)["image"]
            theirs = np.atleast_3d(PILLOW[name](Image.fromarray(image.squeeze()), amount))
            gaps = np.abs(ours - theirs)
            assert gaps.mean() < 1 if name in MOVES else gaps.max() < 1.01 and gaps.mean() < 0.2


def test_magnitudes_are_torchvisions():
    def sizes(op):
        kinds, amounts = drawn(op)
        return {name: np.unique(np.abs(amounts[kinds == at]).round(6)) for at, name in enumerate(MEMBERS)}

    names = ("shear_x", "translate_y", "rotate", "colour", "posterize", "solarize")
    at_9, at_30, wide = sizes(RandAugment()), sizes(RandAugment(magnitude=30)), sizes(TrivialAugment())
    assert [at_9[name].item() for name in names] == [0.09, 30, 9, 0.27, 7, 178.5]
    assert [at_30[name].item() for name in names] == [0.3, 101, 30, 0.9, 4, 0]
    assert [wide[name][[0, -1]].tolist() for name in names] == [
        [0, 0.99],
        [0, 32],
        [0, 135],
        [0, 0.99],
        [2, 8],
        [0, 255],
    ]


def test_members_bins_and_signs_are_drawn_evenly():
    kinds, _ = drawn(RandAugment())
    assert stats.chisquare(np.bincount(kinds @ [14, 1], minlength=196)).pvalue > 0.001
    kinds, amounts = drawn(TrivialAugment(), 100_000)
    bins = np.rint(amounts[kinds == MEMBERS.index("rotate")] / 4.5).astype(int)
    assert stats.chisquare(np.bincount(np.abs(bins))).pvalue > 0.001 and abs(np.sign(bins).mean()) < 0.04


@pytest.mark.parametrize("op", [RandAugment(count=3, magnitude=15), TrivialAugment()])
def test_a_point_follows_and_both_halves_use_one_draw(op):
    """Whatever it recolours, the picture differs from a blank one only around the dot."""
    blank, moved = np.full((61, 83, 3), 60, np.uint8), 0
    dotted = blank.copy()
    dotted[28:33, 48:53] = 200
    for seed in range(60):
        out = augment_image(dotted, {"op": op}, seed=seed, points=[[50.5, 30.5]], fill=None)
        unusual = np.abs(out["image"] - np.median(out["image"], axis=(0, 1))).sum(axis=2)
        x, y = out["keypoints"][0].astype(int)
        if out["visible"][0] and unusual.max() > 0.1:
            assert unusual[max(y - 3, 0) : y + 4, max(x - 3, 0) : x + 4].max() > 0.5 * unusual.max()
            moved += (x, y) != (50, 30)
    assert moved > 5


def test_a_clip_takes_one_draw():
    video("videos/a/0.avi", np.repeat(smooth(0, 32, 48)[None], 4, axis=0), "ffv1")
    module = datamods.Clips(path="videos", frames=4, size=24, val_fraction=0, augment={"r": RandAugment()})
    clips = module.sample(np.arange(40))["clip"]
    assert (clips == clips[:, :1]).all() and len(np.unique(clips.reshape(40, -1), axis=0)) > 30


def test_super_resolutions_target_changes_with_its_input():
    module = datamods.SuperResolution(path=photos(), crop=32, high_range=(0, 1), augment=only("solarize", 0))
    plain, inverted = (module.sample(np.arange(4), augmented) for augmented in (False, True))
    for name in ("low", "high"):
        np.testing.assert_allclose(inverted[name], 1 - plain[name], atol=1.01 / 255)
    with pytest.raises(ConfigError, match="ready-made inputs"):
        module.replace(low_path="photos")
