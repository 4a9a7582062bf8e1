"""The shipped recipes beside the libraries that can do their work: `python -m benchmarks.published [RECIPE ...]`.

Peers read examples that are already decoded in RAM, crop before they resize, and where they cannot do just the same do
less, as `libraries.py` says. Albumentations also runs with neither antialiasing nor heatmaps, which is less work.
"""

import functools
import sys

import albumentations as A  # noqa: N812
import cv2
import numpy as np
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug.rand_augment import rand_augment

from benchmarks import opencv, real_esrgan
from benchmarks.libraries import Torchvision
from benchmarks.recipes import check_alike
from benchmarks.timing import apart, fastest, figure, race, racing_flags, ratio, table
from benchmarks.videos import write_wide_videos
from benchmarks.workloads import Workload, write_jpeg_folders, write_people, write_photos
from datamods.pipeline.threads import cores

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# The share of the area, and the width to height, of each recipe's crops.
CROPS = {
    "imagenet": ((0.08, 1), (3 / 4, 4 / 3)),
    "imagenet_randaugment": ((0.08, 1), (3 / 4, 4 / 3)),
    "kinetics_tsn": ((0.33, 0.75), (0.86, 1.16)),
    "kinetics_slowfast": ((0.37, 0.58), (1, 1)),
}
LESS = "Albumentations, less work"
_PEAK = np.exp(-((np.indices((13, 13)) - 6) ** 2).sum(axis=0) / 8).astype(np.float32)
TURNS = {"coco_simple_baseline": (0.3, 80), "coco_hrnet": (0.35, 90)}


def _recipe(name, like, count, batch_size, write, fields, more="", **options):
    overrides = f"experiment={name.removesuffix('_randaugment')} {more}"
    return Workload(name, count, batch_size, write, fields, overrides, like=like, **options)


RECIPES = [
    _recipe("imagenet", "images", 2_000, 64, write_jpeg_folders, ("image",)),
    _recipe(
        "imagenet_randaugment", "images", 2_000, 64, write_jpeg_folders, ("image",), "data.augment.randaugment.p=1"
    ),
    *(_recipe(name, "pose", 1_000, 32, write_people, ("image", "heatmaps"), inner="people.json") for name in TURNS),
    _recipe("kinetics_tsn", "clips", 32, 32, write_wide_videos, ("clip",)),
    _recipe("kinetics_slowfast", "clips", 32, 2, write_wide_videos, ("clip",)),
    _recipe("edsr", "sr", 48, 16, write_photos, ("low", "high")),
    _recipe("real_esrgan", "sr", 48, 8, write_photos, ("low", "high")),
]


def _frames(name, video, rng):
    if name == "kinetics_tsn":
        return video[np.arange(3) * (len(video) // 3) + rng.integers(len(video) // 3, size=3)]
    return video[rng.integers(len(video) - 62) :: 2][:32] if name == "kinetics_slowfast" else video


def _window(example):
    image, _, (x, y) = example
    return image[y : y + 256, x : x + 192]


def _draw_peaks(joints, out):
    """As the recipes do it, by pasting a window of 13x13."""
    out[...] = 0
    for joint, (x, y) in enumerate(np.rint(joints / 4).astype(int).tolist()):
        if 0 <= x < 48 and 0 <= y < 64:
            part = out[max(y - 6, 0) : y + 7, max(x - 6, 0) : x + 7, joint]
            part[...] = _PEAK[max(6 - y, 0) :, max(6 - x, 0) :][: len(part), : part.shape[1]]


def albumentations(name, rng, _, less=False):
    seed, last = int(rng.integers(2**31)), [A.HorizontalFlip(), A.Normalize(MEAN, STD)]
    if name == "edsr":
        crop = A.Compose([A.RandomCrop(192, 192), A.SquareSymmetry(p=1)], seed=seed)
        reduce = A.Resize(48, 48, cv2.INTER_AREA)

        def make(example, out):
            out[1][...] = high = crop(image=example[0])["image"]
            out[0][...] = reduce(image=high)["image"]

        return make
    if name in TURNS:
        scale, degrees = TURNS[name]
        options = {"scale": (1 / (1 + scale), 1 / (1 - scale)), "keep_ratio": True, "fill": 128}
        warps = [A.Affine(rotate=(-degrees, degrees), p=0.6, **options), A.Affine(rotate=0, p=0.4, **options)]
        points = None if less else A.KeypointParams("xy", remove_invisible=False)
        compose = A.Compose([A.OneOf(warps, p=1), *last], keypoint_params=points, seed=seed)

        def person(example, out):
            moved = compose(image=_window(example), **({} if less else {"keypoints": example[1] - example[2]}))
            out[0][...] = moved["image"]
            if not less:
                _draw_peaks(moved["keypoints"], out[1])

        return person
    smooth = "image" if name == "imagenet" and not less else None  # The video recipes do not antialias.
    compose = A.Compose([A.RandomResizedCrop((224, 224), *CROPS[name], area_for_downscale=smooth), *last], seed=seed)
    key = "images" if "kinetics" in name else "image"
    return lambda example, out: np.copyto(out[0], compose(**{key: _frames(name, example[0], rng)})[key])


def torchvision(name, rng, _):
    own = Torchvision(rng)
    v2, flip = own.v2, own.v2.RandomHorizontalFlip()
    last = [v2.ToDtype(own.torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    if name == "edsr":
        crop = v2.Compose([v2.RandomCrop(192), flip, v2.RandomVerticalFlip()])
        reduce = v2.Resize(48, v2.InterpolationMode.BICUBIC)

        def make(example, out):
            high = crop(own.tensor(example[0]))
            high = high.transpose(1, 2) if rng.random() < 0.5 else high
            own.store((reduce(high).numpy(), high.numpy()), out)

        return make
    bilinear = v2.InterpolationMode.BILINEAR
    if name in TURNS:
        scale, degrees = TURNS[name]
        warp = v2.RandomAffine(degrees, scale=(1 / (1 + scale), 1 / (1 - scale)), interpolation=bilinear, fill=128)
        compose = v2.Compose([warp, flip, *last])
        return lambda example, out: own.store([compose(own.tensor(_window(example))).numpy()], out)
    policy = [v2.RandAugment(interpolation=bilinear, fill=128)] * name.endswith("randaugment")
    compose = v2.Compose([v2.RandomResizedCrop(224, *CROPS[name]), flip, *policy, *last])
    return lambda example, out: own.store([compose(own.tensor(_frames(name, example[0], rng))).numpy()], out)


def dali(work, examples):
    rng, name = np.random.default_rng(0), work.name

    def source():
        chosen = [examples[at] for at in rng.integers(len(examples), size=work.batch_size)]
        pictures = [np.ascontiguousarray(_frames(name, example[0], rng)) for example in chosen]
        return pictures, [np.float32(example[-1] if name in TURNS else [0, 0]) for example in chosen]

    @pipeline_def(batch_size=work.batch_size, num_threads=cores(), device_id=None, enable_conditionals=True)
    def pipeline():
        layout = "FHWC" if "kinetics" in name else "HWC"
        image, corner = fn.external_source(source, num_outputs=2, layout=[layout, ""], no_copy=True)
        if name == "edsr":
            places = {f"crop_pos_{axis}": fn.random.uniform(range=(0, 1)) for axis in "xy"}
            high = fn.crop(image, crop=(192, 192), **places)
            high = fn.flip(high, horizontal=fn.random.coin_flip(), vertical=fn.random.coin_flip())
            if fn.random.coin_flip(dtype=types.BOOL):
                high = fn.transpose(high, perm=[1, 0, 2], output_layout="HWC")
            low = fn.resize(high, size=(48, 48), interp_type=types.INTERP_CUBIC, antialias=True, dtype=types.FLOAT)
            return low, fn.cast(high, dtype=types.FLOAT)
        if name in TURNS:
            (scale, degrees), centre = TURNS[name], [96.0, 128.0]
            factor = 1 / fn.random.uniform(range=(1 - scale, 1 + scale))
            matrix = fn.transforms.scale(
                fn.transforms.translation(offset=-corner), scale=fn.stack(factor, factor), center=centre
            )
            angle = fn.random.uniform(range=(-degrees, degrees)) * fn.random.coin_flip(probability=0.6)
            matrix = fn.transforms.rotation(matrix, angle=angle, center=centre)
            image = fn.warp_affine(image, matrix, size=(256, 192), fill_value=128, inverse_map=False)
        else:
            image = fn.random_resized_crop(
                image, size=224, random_area=CROPS[name][0], random_aspect_ratio=CROPS[name][1]
            )
        if name.endswith("randaugment"):
            image = rand_augment(image, n=2, m=9, max_translate_abs=101)
        scales = {"mean": [255 * one for one in MEAN], "std": [255 * one for one in STD]}
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), output_layout=layout, **scales)

    pipe = pipeline()
    while True:
        yield {field: np.asarray(output.as_tensor()) for field, output in zip(work.fields, pipe.run())}


def first_batch(work):
    """It is made in another process, since one in which OpenCV has started threads cannot fork the peers."""
    batch = next(work.load().train_batches())
    return {name: batch[name] for name in work.fields}


def measure(work, like, flags):
    module = work.load()
    split = module.split("train")
    names = ["image", "keypoints", "corner"] if work.name in TURNS else work.fields[-1:]
    stored = split.table.read(split.index, names)
    examples = [tuple(map(np.array, example)) for example in zip(*(stored[name] for name in names))]
    recipes = {"Albumentations": albumentations, "torchvision": torchvision}
    recipes = {peer: functools.partial(recipe, work.name) for peer, recipe in recipes.items()}
    if work.name.endswith("randaugment"):
        del recipes["Albumentations"]
    if work.name in ("imagenet", *TURNS):
        recipes[LESS] = functools.partial(albumentations, work.name, less=True)
    if work.name == "real_esrgan":
        recipes = {"OpenCV": real_esrgan.recipe}
    peers = {peer: opencv.batches(recipe, work, examples, like) for peer, recipe in recipes.items()}
    peers |= {} if work.name == "real_esrgan" else {"DALI": dali(work, examples)}
    for peer, batches in peers.items():
        check_alike(work, peer, batches, like)
    contenders = peers | {"datamods": iter(module.train_dataset())}
    rates = race({name: (one, work.batch_size) for name, one in contenders.items()}, flags.repeats, flags.seconds)
    over = {"/ fastest": ratio(rates["datamods"], fastest(rates, peers.keys() - {LESS}))}
    over |= {"/ less work": ratio(rates["datamods"], rates[LESS])} if LESS in rates else {}
    return {"recipe": work.name} | {name: figure(values) for name, values in rates.items()} | over


def main():
    parser = racing_flags(__doc__, repeats=3, seconds=1.5)
    parser.add_argument("recipes", nargs="*", default=[work.name for work in RECIPES])
    flags = parser.parse_args()
    rows = []
    for work in (work for work in RECIPES if work.name in flags.recipes):
        rows.append(apart(measure, work, apart(first_batch, work), flags))
        print(rows[-1], file=sys.stderr)
    table("Examples a second", rows)


if __name__ == "__main__":
    main()
