"""Other shapes, real files, cores, a profile and commands: `python -m benchmarks.width [PART ...] [--real FOLDER]`."""

import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

import datamods
from benchmarks import tuned
from benchmarks.released import Released
from benchmarks.timing import figure, race, racing_flags, ratio, seconds_for, table
from benchmarks.workloads import RECIPES, SCRATCH, WORKLOADS, write_jpeg_folders
from datamods.augment import picture_ops
from datamods.commands.bench import batches_a_second

# Our overrides, and the same change to the tf.data pipeline.
_ODD = {
    "sr": (["data.crop=100"], {"size": 100}),
    "clips": (["data.size=[97,123]", "data.short_side=128", "data.mean=[0.4,0.4,0.4]"], {"size": (97, 123)}),
    "pose": (["data.size=201", "data.heatmap_size=201"], {"size": 201}),
}


def _versus(flags, case, work, theirs, *overrides, evaluation=False, together=True):
    """Pipelines of batches that take gigabytes are timed one after the other, not `together` in turns."""

    def ours():
        module = work.load(*overrides)
        return tuned.batches_of(module.eval_dataset("train").repeat()) if evaluation else iter(module.train_dataset())

    makers = {"datamods": ours} | ({} if theirs is None else {"tf.data": lambda: tuned.batches_of(theirs)})
    if flags.released:
        makers["released"] = lambda: Released(flags.released, work, *overrides, evaluation=evaluation)
    rates, seconds = {}, flags.seconds * (1 if together else 4)
    for names in [makers] if together else [[name] for name in makers]:
        rates |= race({name: (makers[name](), work.batch_size) for name in names}, flags.repeats, seconds)
    row = {"workload": work.name, "case": case, **{name: figure(values) for name, values in rates.items()}}
    return row | {f"/ {name}": ratio(rates["datamods"], rates[name]) for name in rates if name != "datamods"}


def _cases(flags, work):
    name, peer = work.name, getattr(tuned, work.name)
    one, many = work.replace(batch_size=1), work.replace(batch_size=512)
    yield _versus(flags, "batch 1", one, peer(one))
    yield _versus(flags, "batch 512", many, peer(many), together=name not in _ODD)
    if name in _ODD:
        yield _versus(flags, "odd size", work, peer(work, **_ODD[name][1]), *_ODD[name][0])
    evaluated, theirs = (one, tuned.whole_images(work)) if name == "sr" else (work, peer(work, random=False))
    yield _versus(flags, "evaluation", evaluated, theirs, evaluation=True)
    if name != "embeddings":
        every = (f"data.augment.{op}.p=1" for op in picture_ops())
        yield _versus(flags, "every op on", work, tuned.every_op(work) if name == "few_shot" else None, *every)


def shapes(flags):
    table("Other shapes, examples a second", [row for work in flags.works for row in _cases(flags, work)])


def chances(flags):
    """What an op adds to the time of a plain 224x224 image, when every example draws it and when one in ten does."""
    work, rows = RECIPES["images"].replace(overrides="data.episode=null data.size=224"), []
    for op in ("rotate", "hue", "blur", "noise", "jpeg", "mixup"):
        contenders = {p: (iter(work.load(f"data.augment.{op}.p={p}").train_dataset()), 64) for p in (0, 0.1, 1)}
        times = {p: 1e6 / statistics.median(rates) for p, rates in race(contenders, flags.repeats, 1).items()}
        some, every = times[0.1] - times[0], times[1] - times[0]
        rows.append({"op": op, "p=1": f"{every:.1f}", "p=0.1": f"{some:.1f}", "share": f"{some / every:.2f}"})
    table("Microseconds that an op adds to an example", rows)


def _decoded(module):
    """The examples of real files, as the tf.data pipeline of their workload takes them."""
    split = module.split("train")
    if isinstance(module, datamods.SuperResolution):
        return zip(split.table.read(split.index)["high"])
    if isinstance(module, datamods.Clips):
        return zip(split.table.read(split.index)["clip"], split.column("label"))
    other = {datamods.Pose: "keypoints", datamods.FewShot: "label"}.get(type(module), "mask")
    low, high = module.value_range
    rows = (row for row in module.eval_dataset("train").unbatch().as_numpy_iterator() if row["valid"])
    return ((np.rint((row["image"] - low) * 255 / (high - low)).astype(np.uint8), row[other]) for row in rows)


def real(flags):
    """`--real` names the folder of sample files that the tests use."""
    zipfile.ZipFile(flags.real / "omniglot/images_background_small1.zip").extractall(SCRATCH / "omniglot")
    files = {
        "objects_room": (
            "Tetrominoes",
            "multi_object/tetrominoes_mini.tfrecords",
            "data._target_=datamods.Tetrominoes",
        ),
        "sr": ("Set14, crop 96", "sr/Set14/HR", "data.crop=96"),
        "clips": ("UCF101", "video/ucf101", ""),
        "pose": ("AI Challenger", "keypoints/aic/test_aic.json", "data.size=256"),
        "few_shot": ("Omniglot", SCRATCH / "omniglot/images_background_small1", ""),
    }
    rows = []
    for work in (work for work in flags.works if work.name in files):
        case, path, more = files[work.name]
        work = work.replace(own_path=flags.real / path, overrides=f"{work.overrides} {more}")
        module = work.load()
        examples = list(_decoded(module))
        specs = tuple(map(tuned.spec_of, zip(*examples)))
        decoded = tf.data.Dataset.from_generator(examples.__iter__, output_signature=specs).cache()
        work = work.replace(examples=decoded, count=len(examples))
        theirs = getattr(tuned, work.name)(work, **({"size": 96} if work.name == "sr" else {}))
        rows.append(_versus(flags, case, work, theirs))
    table("Real files, examples a second", rows)


def _run_for(name, seconds):
    work = WORKLOADS[name]
    batches = iter(work.load().train_dataset())
    next(batches)
    print("ready", flush=True)
    print(work.batch_size * batches_a_second(batches, seconds), flush=True)


def _child(name, seconds, cores):
    command = [sys.executable, "-c", f"from benchmarks.width import _run_for; _run_for({name!r}, {seconds})"]
    child = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    child.stdout.readline()
    return child


def cores(flags):
    """The share of time that Python's lock is held comes from py-spy, sampling 100 times a second."""
    rows, available = [], sorted(os.sched_getaffinity(0))
    for name in (work.name for work in flags.works):
        one, two = (float(_child(name, 2, available[:count]).communicate()[0]) for count in (1, 2))
        with _child(name, 4, available[:2]) as child, tempfile.NamedTemporaryFile("r") as samples:
            spy = ["py-spy", "record", "--gil", "--nonblocking", "-d3", "-fraw", f"-o{samples.name}", f"-p{child.pid}"]
            report = subprocess.run(spy, capture_output=True, text=True, check=True).stdout
            child.communicate()
            stacks = [line.rsplit(" ", 1) for line in samples]
        taking = sum(int(count) for stack, count in stacks if "_run_for" in stack) / 300
        held = sum(map(int, re.search(r"Samples: (\d+) Errors: (\d+)", report).groups())) / 300
        rates = {"1 core": f"{one:,.0f}", "2 cores": f"{two:,.0f}", "gain": f"{two / one:.2f}"}
        rows.append({"workload": name, **rates, "lock held": f"{held:.0%}", "by the consumer": f"{taking:.0%}"})
    table("Cores, examples a second", rows)


def profile(flags):
    """Where the processor's time goes, from Linux's `perf`."""
    kinds = {"kernels": r"\[JIT\]", "TensorFlow": "tensorflow|pywrap", "system": "kallsyms", "Python": "python"}
    rows = []
    for name in (work.name for work in flags.works):
        with _child(name, 4, sorted(os.sched_getaffinity(0))) as child, tempfile.NamedTemporaryFile() as samples:
            record = ["perf", "record", "-o", samples.name, "-p", str(child.pid), "sleep", "3"]
            subprocess.run(record, capture_output=True, check=True)
            child.communicate()
            report = subprocess.check_output(["perf", "report", "-i", samples.name, "--sort", "dso"], text=True)
        lines = re.findall(r"^ +([\d.]+)% +(.*)", report, re.MULTILINE)
        shares = {kind: sum(float(n) for n, place in lines if re.search(word, place)) for kind, word in kinds.items()}
        shares["other"] = 100 - sum(shares.values())
        rows.append({"workload": name, **{kind: f"{share:.0f}%" for kind, share in shares.items()}})
    table("Shares of the processor's time", rows)


def _command(command, work):
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        out = ["--out", "out"] * (command == "convert")
        line = [sys.executable, "-m", "datamods", command, f"data={work.name}", *work.settings(), *out]
        return f"{seconds_for(lambda: subprocess.run(line, cwd=folder, capture_output=True, check=True)):.1f}"


def _reduced_and_saved(file, folder):
    with Image.open(file) as image:
        image.save(folder / file.name, compress_level=1)
        image.resize((image.width // 4, image.height // 4)).save(folder / f"x4_{file.name}", compress_level=1)


def _pillows_convert(work):
    """What a user would write in place of `convert` for `sr`."""
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        save = functools.partial(_reduced_and_saved, folder=Path(folder))
        return f"{seconds_for(lambda: list(pool.map(save, work.path.iterdir()))):.1f}"


def commands(flags):
    rows = []
    for work in flags.works:
        if work.name == "few_shot":  # Records cannot be converted, so these are the same images in class folders.
            work = work.replace(write=write_jpeg_folders, own_path=SCRATCH / "few_shot-folders")
        work.load()
        times = {command: _command(command, work) for command in ("check", "stats", "preview", "convert")}
        times |= {"Pillow's convert": _pillows_convert(work)} if work.name == "sr" else {}
        rows.append({"workload": work.name, "examples": f"{work.count:,}", **times})
    table("Commands on a warm cache, seconds with start-up", rows)


def main():
    parser = racing_flags(__doc__, repeats=3, seconds=0.5)
    parser.add_argument("parts", nargs="*", default=["shapes", "chances", "cores", "profile", "commands"])
    parser.add_argument("--real", type=lambda folder: Path(folder).absolute())
    parser.add_argument("--workloads", dest="works", nargs="+", type=WORKLOADS.get, default=WORKLOADS.values())
    flags = parser.parse_args()
    for part in dict.fromkeys(flags.parts + ["real"] * bool(flags.real)):
        globals()[part](flags)


if __name__ == "__main__":
    main()
