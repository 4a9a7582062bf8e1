"""Runs the six workloads side by side: `python -m benchmarks.peers [WORKLOAD ...]`."""

import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from benchmarks import dali, opencv, originals, tuned
from benchmarks.released import Released
from benchmarks.timing import apart, drain, fastest, figure, race, racing_flags, ratio, seconds_for, table
from benchmarks.workloads import SCRATCH, WORKLOADS
from datamods.augment.kernels.bicubic import Bicubic
from datamods.pipeline.threads import cores

PEERS = ("tf.data", "DALI", "OpenCV")
_CHEAPER = "OpenCV, box filter"
# Mean absolute difference allowed, in output units. JPEG decoders and the edges of resizes differ a little.
_TOLERANCE = {"low": 0.004, "image": 0.008}


def peers(work, examples, like, random):
    found = {
        "tf.data": tuned.batches_of(getattr(tuned, work.name)(work, random)),
        "DALI": dali.batches(work, examples, random),
    }
    if work.name != "embeddings":  # There is no picture to work on.
        found["OpenCV"] = opencv.batches(getattr(opencv, work.name), work, examples, like, random)
    if work.name == "sr":
        found[_CHEAPER] = opencv.batches(opencv.sr_by_box, work, examples, like, random)
    return found


def expected(work, module):
    """Our first examples with nothing drawn. Evaluation gives whole images for `sr`, so their centres are cut out."""
    batches = [
        {name: batch[name] for name in work.fields}
        for batch in module.eval_dataset("train").take(work.batch_size if work.name == "sr" else 1).as_numpy_iterator()
    ]
    if work.name != "sr":
        return batches[0]
    high = np.concatenate([batch["high"][:, 486:870, 828:1212] for batch in batches])
    return {"low": ((Bicubic(4)(high) + 1) / 2).clip(0, 1), "high": high}


def check_agreement(work, module, examples):
    """Raises unless every peer gives our values when nothing is drawn. Returns the batch that they agree on."""
    ours = expected(work, module)
    for peer, batches in peers(work, examples, ours, random=False).items():
        for name, value in next(batches).items():
            theirs = np.asarray(value)
            if (theirs.shape, theirs.dtype) != (ours[name].shape, ours[name].dtype):
                raise AssertionError(f"{work.name}: {peer} gives {name} as {theirs.dtype} {theirs.shape}")
            allowed = _TOLERANCE.get(name, 0) * (work.name in ("sr", "few_shot")) + 1e-5
            if (gap := np.abs(theirs.astype(float) - ours[name]).mean()) > allowed:
                raise AssertionError(f"{work.name}: {peer}'s {name} differs from ours by {gap:.5f} on average")
    return ours


def writing_rate(like, seconds):
    """Batches a second that all cores can write, filling buffers that are already mapped and doing nothing else."""
    size = sum(value.nbytes for value in like.values())

    def fill(_):
        buffers, count, start = [np.ones(size, np.uint8) for _ in range(2)], 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            buffers[count % 2].fill(count % 255)
            count += 1
        return count / (time.perf_counter() - start)

    with ThreadPoolExecutor(cores()) as pool:
        return sum(pool.map(fill, range(cores())))


def warm(work, flags):
    module, examples = work.load(), list(tuned.decoded(work.name, work.path).as_numpy_iterator())
    like = check_agreement(work, module, examples)
    contenders = {
        "original": iter(getattr(originals, work.name)(work).repeat()),
        **peers(work, examples, like, random=True),
        "datamods": iter(module.train_dataset()),
        "datamods, NumPy": module.train_batches(),
        **({"released": Released(flags.released, work)} if flags.released else {}),
        "idle": tuned.batches_of(tf.data.Dataset.from_tensors(like).repeat()),
    }
    original = contenders.pop("original")
    rates = race(
        {name: (batches, work.batch_size) for name, batches in contenders.items()}, flags.repeats, flags.seconds
    )
    # Its shuffle buffer drains at the end of each epoch and fills at the start, so only whole epochs time it fairly.
    steps = -(-work.count // work.batch_size)
    rates["original"] = [work.count / seconds_for(lambda: drain(itertools.islice(original, steps))) for _ in range(3)][
        1:
    ]
    rates["limit"] = [min(idle, work.batch_size * writing_rate(like, 0.2)) for idle in rates["idle"]]
    columns = ("original", *PEERS, _CHEAPER, "released", "datamods", "datamods, NumPy", "limit")
    others = rates | {"fastest peer": fastest(rates, PEERS)}
    ratios = {
        f"/ {name}": ratio(rates["datamods"], others[name])
        for name in ("original", "tf.data", "fastest peer", _CHEAPER, "released", "limit")
        if name in others
    }
    shown = {name: figure(rates[name]) for name in columns if name in rates}
    return shown, ratios


def cold(work, flags):
    def ours():
        with tempfile.TemporaryDirectory(dir=SCRATCH) as cache:
            return seconds_for(
                lambda: drain((module := work.load(cache=cache)).train_dataset().take(module.steps_per_epoch))
            )

    work.path.stat()  # Its files are written on first use, which must not be timed.
    times = {"original": [], "datamods": []}
    for _ in range(min(flags.repeats, 3)):
        times["original"].append(seconds_for(lambda: drain(getattr(originals, work.name)(work))))
        times["datamods"].append(ours())
    return {name: figure(values) for name, values in times.items()} | {
        "speed-up": ratio(times["original"], times["datamods"])
    }


def episodes(work, flags):
    support_only = ["data.augment.jitter.part=support", "data.augment.noise.part=support"] * (work.name == "few_shot")
    work = work.replace(overrides=work.overrides.replace("data.episode=null", ""), batch_size=2)
    contenders = {
        "original": (iter(originals.episodes(work)), 1),
        "tf.data": (tuned.batches_of(tuned.episodes(work)), 2),
        "datamods": (iter(work.load(*support_only).train_dataset()), 2),
        **({"released": (Released(flags.released, work, *support_only), 2)} if flags.released else {}),
    }
    rates = race(contenders, flags.repeats, flags.seconds)
    ratios = {f"/ {name}": ratio(rates["datamods"], rates[name]) for name in rates if name != "datamods"}
    return {name: figure(values) for name, values in rates.items()} | ratios


def main():
    parser = racing_flags(__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--only", choices=("warm", "cold", "episodes"))
    flags = parser.parse_args()
    works = [WORKLOADS[name] for name in flags.workloads]
    if flags.only in (None, "warm"):
        results = {work.name: apart(warm, work, flags) for work in works}
        table("Warm, examples a second", [{"workload": name, **rates} for name, (rates, _) in results.items()])
        table("Warm, datamods over each", [{"workload": name, **ratios} for name, (_, ratios) in results.items()])
    if flags.only in (None, "cold"):
        table(
            "The first epoch, seconds",
            [{"workload": work.name, "examples": work.count, **cold(work, flags)} for work in works],
        )
    if flags.only in (None, "episodes"):
        rows = [
            {"workload": work.name, **apart(episodes, work, flags)}
            for work in works
            if work.name in ("few_shot", "embeddings")
        ]
        table("Episodes a second (5 ways, 5 shots, 15 queries)", rows)


if __name__ == "__main__":
    main()
