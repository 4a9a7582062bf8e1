"""Photos at 224 from JPEG files of 500x375, beside three loaders of the same files: `python -m benchmarks.photos`.

Every contender decodes, resizes the whole photo bilinearly with no antialiasing, flips, and gives float32 in [-1, 1].
"""

import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from nvidia.dali import fn, pipeline_def, types

from benchmarks.opencv import shared_batches
from benchmarks.timing import fastest, figure, race, racing_flags, ratio, table
from benchmarks.workloads import SCRATCH, Workload, write_jpeg_folders
from datamods.pipeline.cache.folder import folder_size
from datamods.pipeline.threads import cores

SIZE, BATCH = 224, 64
PHOTOS = Workload(
    "photos", 4_000, BATCH, write_jpeg_folders, ("image",),
    f"data.episode=null data.size={SIZE} data.augment.flip.p=0.5", like="few_shot",
)  # fmt: skip


def with_tf_data(files):
    def load(file):
        image = tf.io.decode_jpeg(tf.io.read_file(file), 3, fancy_upscaling=False, dct_method="INTEGER_FAST")
        return tf.image.resize(image, (SIZE, SIZE))

    names = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)).repeat()
    images = names.map(lambda file: tf.image.random_flip_left_right(load(file)) / 127.5 - 1, tf.data.AUTOTUNE, False)
    return iter(images.batch(BATCH, True).map(lambda image: {"image": image}).prefetch(2))


def with_dali(files):
    @pipeline_def(batch_size=BATCH, num_threads=cores(), device_id=None)
    def pipeline():
        images = fn.decoders.image(fn.readers.file(files=files, shuffle_after_epoch=True)[0], use_fast_idct=True)
        images = fn.resize(images, size=(SIZE, SIZE), antialias=False)
        options = {"mean": 127.5, "std": 127.5, "dtype": types.FLOAT, "output_layout": "HWC"}
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **options)

    pipe = pipeline()
    while True:
        yield {"image": np.asarray(pipe.run()[0].as_tensor())}


def _with_torchvision(files, slots, free, full, seed):
    """It keeps its own layout, with channels first."""
    import torch
    from torchvision import io
    from torchvision.transforms.v2 import functional

    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    for (images,) in itertools.cycle(slots):
        free.acquire()
        for out, file in zip(torch.from_numpy(images).view(BATCH, 3, SIZE, SIZE), rng.choice(len(files), BATCH)):
            image = functional.resize(io.decode_jpeg(io.read_file(files[file])), [SIZE, SIZE], antialias=False)
            out.copy_(functional.horizontal_flip(image) if rng.random() < 0.5 else image).div_(127.5).sub_(1)
        full.release()


def main():
    parser = racing_flags(__doc__, seconds=2)
    parser.add_argument("--photos", type=Path, help="class folders of JPEGs, in place of made-up ones")
    flags = parser.parse_args()
    work = PHOTOS.replace(own_path=flags.photos or SCRATCH / "photos")
    files, like = (
        sorted(map(str, work.path.rglob("*.jpg"))),
        next(work.load("data.cache.enabled=false").train_batches()),
    )
    peers = {
        "torchvision": shared_batches({"image": like["image"]}, functools.partial(_with_torchvision, files)),
        "tf.data": with_tf_data(files),
        "DALI": with_dali(files),
    }
    for name, batches in peers.items():
        if abs(np.std(next(batches)["image"]) / like["image"].std() - 1) > 0.2:
            raise AssertionError(f"{name}'s pictures are unlike ours")
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        caches, raw = Path(scratch), len(files) * SIZE * SIZE * 3
        modules = {
            "no cache": work.load("data.cache.enabled=false"),
            "jpeg": work.load("data.store=jpeg", cache=caches / "jpeg"),
        }
        for share in (25, 50, 75):
            modules[f"{share}% cached"] = work.load(
                f"data.cache.budget={raw * share // 100}", cache=caches / str(share)
            )
        modules["all cached"] = work.load(cache=caches / "raw")
        contenders = peers | {name: iter(module.train_dataset()) for name, module in modules.items()}
        rates = race({name: (batches, BATCH) for name, batches in contenders.items()}, flags.repeats, flags.seconds)
        title = f"Photos a second. The JPEG cache is 1/{raw / folder_size(caches / 'jpeg'):.1f} of the raw one"
    rows = [
        {"loader": n, "rate": figure(r), "/ fastest peer": ratio(r, fastest(rates, peers))} for n, r in rates.items()
    ]
    table(title, rows)


if __name__ == "__main__":
    main()
