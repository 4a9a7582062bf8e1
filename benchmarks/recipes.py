"""Runs four of today's recipes side by side: `python -m benchmarks.recipes [RECIPE ...] [--released CHECKOUT]`."""

import numpy as np
import tensorflow as tf

from benchmarks import dali, libraries, opencv, tuned
from benchmarks.released import Released
from benchmarks.timing import apart, fastest, figure, race, racing_flags, ratio, table
from benchmarks.workloads import RECIPES

LIBRARIES = ("tf.data", "DALI", "Albumentations", "torchvision")
_STORED = {"images": ("image", "label"), "video": ("clip", "label"), "people": ("image", "keypoints", "corner")}


def _examples(work, module):
    """The cache's examples, copied into RAM."""
    split, names = module.split("train"), _STORED.get(work.name, ("high",))
    stored = split.table.read(split.index, [name for name in names if name != "label"])
    stored |= {"label": split.column("label")} if "label" in names else {}
    return [tuple(map(np.array, example)) for example in zip(*(stored[name] for name in names))]


def check_alike(work, peer, batches, like):
    """The peers' colour ops and draws are their own, so only sizes, types and the spread of values can be compared."""
    name = work.fields[0]
    ours, theirs = like[name], np.stack([np.array(next(batches)[name]) for _ in range(8)])
    alike = theirs[0].shape == ours.shape and theirs.dtype == ours.dtype
    if not alike or abs(theirs.mean() - ours.mean()) > 0.5 * ours.std() or not 0.6 < theirs.std() / ours.std() < 1.6:
        raise AssertionError(f"{work.name}: {peer}'s {name} is unlike ours")


def measure(work, flags):
    module = work.load()
    examples, like = _examples(work, module), {name: next(module.train_batches())[name] for name in work.fields}
    recipes = {
        "Albumentations": getattr(libraries.Albumentations, work.name),
        "torchvision": getattr(libraries.Torchvision, work.name),
        "OpenCV": getattr(opencv, work.name),
        **({"OpenCV, box filter": opencv.blind_sr_by_box} if work.name == "blind_sr" else {}),
    }
    contenders = {name: opencv.batches(recipe, work, examples, like) for name, recipe in recipes.items()}
    specs = tuple(map(tuned.spec_of, zip(*examples)))
    work = work.replace(examples=tf.data.Dataset.from_generator(examples.__iter__, output_signature=specs).cache())
    contenders |= {"tf.data": tuned.batches_of(getattr(tuned, work.name)(work)), "DALI": dali.batches(work, examples)}
    for peer, batches in contenders.items():
        check_alike(work, peer, batches, like)
    contenders |= {"released": Released(flags.released, work)} if flags.released else {}
    contenders |= {"datamods": iter(module.train_dataset()), "datamods, NumPy": module.train_batches()}
    rates = race({name: (one, work.batch_size) for name, one in contenders.items()}, flags.repeats, flags.seconds)
    others = rates | {"fastest library": fastest(rates, LIBRARIES)}
    compared = (name for name in ("released", "fastest library", "OpenCV", "OpenCV, box filter") if name in others)
    ratios = {f"/ {name}": ratio(rates["datamods"], others[name]) for name in compared}
    return {"recipe": work.name} | {name: figure(values) for name, values in rates.items()} | ratios


def main():
    parser = racing_flags(__doc__)
    parser.add_argument("recipes", nargs="*", default=list(RECIPES))
    flags = parser.parse_args()
    table("Recipes, examples a second", [apart(measure, RECIPES[name], flags) for name in flags.recipes])


if __name__ == "__main__":
    main()
