"""Every key of the shipped configs is changed, and has an effect. A new key fails here until it has a case."""

import functools
import hashlib
import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import datamods
from datamods.commands.building import build_model, build_task
from datamods.commands.config import build, compose
from datamods.commands.overrides import flatten, key_of
from datamods.conf_dir import CONF
from datamods.labelled.meta_dataset import write_dataset
from datamods.modules.pose.skeletons import load_skeleton
from datamods.modules.scenes.demo import demo_scenes
from datamods.modules.scenes.records import layout_of
from tests.listing.support import make, write
from tests.support import (
    PROBE,
    ROOT,
    SMALL,
    embedding,
    example,
    people,
    pixels,
    rooms,
    vectors,
    weights,
    write_records,
)

# Keys whose effect shows in no batch, model or run folder, with the test that shows it or the reason.
ELSEWHERE = {
    "resume": "test_17_and_23_steps_in_a_new_process_equal_40_straight",
    "data.cache.dir": "test_only_settings_that_change_decoded_content_make_another_cache",
    "data.cache.budget": "test_data_over_the_budget_is_read_from_its_files_to_the_same_batches",
    "data.cache.enabled": "test_a_stream_that_does_not_fit_says_what_it_needs",
    "data.boxes_path": "test_average_precision_from_a_box_file_is_pycocotools",
    "model.task.flip_test": "test_the_flip_test_leaves_a_symmetric_model_as_it_is",
    "data.tile_above": "test_scores_in_tiles_equal_those_of_whole_images",
    "data.tile_margin": "test_scores_in_tiles_equal_those_of_whole_images",
    "strategy.cpu_devices": "test_jobs_are_isolated_and_a_failure_stops_no_other",  # Devices are set once a process.
    "strategy.kind": "test_determinism_and_the_average_work_on_two_replicas_with_loss_scaling",
    "trainer.deterministic": "test_determinism_and_the_average_work_on_two_replicas_with_loss_scaling",  # GPUs only.
    "data.augment.mixup.part": "Mixing needs plain batches, which refuse any other value.",
    "data.augment.cutmix.part": "The same.",
    "model.backbone": "test_other_heads_take_a_backbone",
    "trainer.freeze": "test_frozen_layers_and_their_statistics_stay_and_resume_is_exact",
    "trainer.rate_scales": "test_a_rate_scale_multiplies_the_step_and_the_decay_of_its_layers_alone",
    **dict.fromkeys(
        (f"model.task.{key}" for key in ("adversarial", "discriminator_rate", "discriminator.width")),
        "test_srgans_settings_weigh_its_parts",
    ),
    **dict.fromkeys(
        (f"model.task.features.{key}" for key in ("network", "layer", "divisor")),
        "test_the_feature_network_is_a_setting",
    ),
    "trainer.xla": "It changes speed, and by design no result.",
}

ROOMS, SR, CLIPS, POSE, FEW, VECTORS, IMAGES = (
    f"data={name} {' '.join(settings)}" for name, (_, settings) in SMALL.items()
)
ROOMS, SR, CLIPS = f"{ROOMS} data.path=rooms.tfrecords", f"{SR} data.path=photos", f"{CLIPS} data.path=videos"
POSE, FEW, VECTORS = f"{POSE} data.path=people", f"{FEW} data.path=classes", f"{VECTORS} data.path=vectors.npz"
IMAGES = f"{IMAGES} data.path=classes"
PLAIN, TABLE = f"{FEW} data.episode=null", "data=few_shot data.size=8 data.episode=null data.path=classes/table.csv"
FREE = f"{VECTORS} data.val_fraction=0 data.episode.ways=null data.episode.shots=null data.episode.queries=null"
RUN = " ".join([*PROBE, "trainer.steps=6 trainer.eval_every=2 trainer.pictures=0"])

# The settings to start from, and the overrides that each must change what comes of those.
DATA = {
    ROOMS: """seed=1 data.seed=1 data.path=more.tfrecords data.val_path=more.tfrecords data.test_path=more.tfrecords
        data.val_fraction=0.5 data.limit=5 data.batch_size=2 data.extra.six_objects=ten.tfrecords
        data.extra.identical_color=ten.tfrecords data.extra.empty_room=four.tfrecords data.records.train=[0,4]
        data.records.val=[0,4] data.records.test=[0,4] data.std=0.5
        data.window=[0,0,32,32] data.size=16 data.value_range=[-1,1]""",
    f"{ROOMS} data.store=raw": "data.store=jpeg",
    f"{ROOMS} data.store=jpeg": "data.store_quality=50",
    f"{ROOMS} data.path=ten.tfrecords": "data.variant=six_objects",
    f"{ROOMS} data.path=soft.tfrecords": "data.masks=argmax data.skip_bad=true",
    f"{ROOMS} data.augment.shift.p=1": "data.border=constant",
    "data=multi_dsprites data.path=sprites.tfrecords data.val_fraction=0": "data.max_objects=2",
    SR: """data.scale=2 data.crop=16 data.antialias=false data.low_range=[0,2] data.high_range=[0,2]
        data.group=(png)""",
    f"{SR} data.path=pairs/high": "data.low_path=pairs/low",
    f"{SR} data.extra.more=pairs/high": "data.extra_low_path.more=pairs/low",
    f"{SR} data.augment.blur.p=1": "data.degrade_eval=true",
    IMAGES: "data.eval_resize=24 data.interpolation=bicubic data.stored_side=10",
    f"{SR} data.path=pairs": "data.own_names=true",
    f"{SR} data.val_path=pairs/high": "data.val_low_path=pairs/low",
    f"{SR} data.test_path=pairs/high": "data.test_low_path=pairs/low",
    f"{SR} data.path=classes": "data.splits.train=c0 data.splits.val=c0 data.splits.test=c0",
    CLIPS: """data.classes=[c1,c0] data.frames=2 data.stride=2 data.sampling=spread data.eval_clips=2
        data.short_side=32 data.squash=true data.pixels=bgr255 data.mean=null data.colour_per_frame=true
        data.fps=10 data.eval_crops=3 data.eval_frames=2 data.eval_size=20 data.augment.multi_scale_crop.p=1""",
    f"{CLIPS} data.augment.multi_scale_crop.p=1": "data.augment.multi_scale_crop.scales=[0.5]",
    f"{CLIPS} data.augment.side_jitter.p=1": "data.augment.side_jitter.p=0 data.augment.side_jitter.short_side=40",
    f"{POSE} data.augment.widen.p=1": """data.augment.widen.p=0 data.augment.widen.fraction=0.1
        data.augment.widen.spread=clipped""",
    f"{POSE} data.augment.widen.p=1 data.augment.widen.spread=clipped": "data.augment.widen.sigmas=2",
    f"{POSE} data.path=bodies data.augment.half_body.p=1": " ".join(
        f"data.augment.half_body.{one}" for one in ("p=0", "least=17", "upper_chance=0", "padding=2", "lower=[0,1,2]")
    ),
    f"{POSE} data.path=bodies": "data.cover_joints=false",
    f"{CLIPS} data.path=far/away/videos.csv": "data.video_dir=videos",
    f"{CLIPS} data.path=clips.tfrecords": "data.record_shape=[4,8,8]",
    POSE: """data.skeleton=skeleton.yaml data.head_boxes=heads.json data.heatmap_size=16 data.sigma=1 data.padding=2
        data.context=0 data.original=true data.background=false""",
    f"{POSE} data.path=kinds": "data.category=2",
    FEW: "data.episode.ways=3 data.episode.shots=2 data.episode.queries=1 data.episode.count=2",
    f"{FEW} data.val_path=other": "data.episode.own_ids=true",
    f"{VECTORS} data.path=[vectors.npz,wide.npz] data.batch_size=16": "data.weights=[1,0]",
    FREE: """data.episode.min_ways=11 data.episode.max_ways=6 data.episode.max_queries=2 data.episode.max_support=60
        data.episode.max_contribution=2""",
    f"{FREE} data.path=graph data.episode.min_ways=2": """data.episode.ignore_hierarchy=1 data.episode.max_leaves=3
        data.episode.min_examples=5""",
    TABLE: "data.columns.path=twin data.columns.label=kind data.columns.group=kind data.image_dir=other",
    f"{TABLE} data.path=two.csv data.columns.label=1": "data.columns.split=2",
    "data=embeddings data.episode=null data.path=a.npy data.val_path=b.npy data.test_path=c.npy": """
        data.labels_path=l.npy data.val_labels_path=l.npy data.test_labels_path=l.npy""",
}
MODELS = {
    ROOMS: "model.width=8 model.slots=3",
    f"{ROOMS} model=slot_attention": "model.iterations=1",
    SR: "model.blocks=1",
    POSE: "model.stages=1",
    FEW: "model.features=3",
}
TRAINING = {
    RUN: """precision=mixed_bfloat16 optimizer.learning_rate=0.1 optimizer.weight_decay=0.5 schedule.peak=0.1
        schedule.warmup=3 schedule.length=4 trainer.steps=4 trainer.epochs=0.1 trainer.accumulate=2
        trainer.clip_norm=1e-9 trainer.ema=0.5 trainer.eval_every=3 trainer.log_every=1 trainer.checkpoint_every=5
        trainer.keep_checkpoints=1 trainer.monitor=loss trainer.pictures=1 trainer.profile=[1,2]
        model.task.label_smoothing=0.5""",
    f"{RUN} schedule.length=4": "schedule.final=0.9 schedule.drops=[2] schedule.unit=epochs",
    f"{RUN} schedule.drops=[2]": "schedule.drop=0.5",
    f"{RUN} optimizer.learning_rate=0": "trainer.patience=1",
    f"{RUN} optimizer.learning_rate=1e38 trainer.log_every=1 trainer.eval_every=99": "trainer.nan_patience=1",
}
OTHER_VALUES = {"p": 1, "part": "support", "clip": True, "value": 1, "pixels": 1, "quality": "[5,6]"}
OTHER_VALUES |= {"spread": "truncated", "whole": True, "grey": 1, "count": 5, "magnitude": 30}


def cases(table):
    return [pytest.param(base.split(), one, id=one) for base, changes in table.items() for one in changes.split()]


def op_cases():
    """Switches each op on, and then changes each of its parameters."""
    for name, op in compose(["data=few_shot"])["data"]["augment"].items():
        for key, value in ((key, value) for key, value in op.items() if key != "_target_"):
            if f"data.augment.{name}.{key}" in ELSEWHERE:
                continue
            other = OTHER_VALUES.get(key) or (value / 2 if isinstance(value, float) else f"[{value[0]},{value[0]}]")
            base = (FEW if key == "part" else PLAIN).split()
            base += [f"data.augment.{name}.spread=clipped"] * (key == "sigmas")
            yield pytest.param(
                [*base, f"data.augment.{name}.p={int(key != 'p')}"], f"data.augment.{name}.{key}={other}"
            )


def second_skeleton(raw):
    raw["categories"].append({"id": 2, "keypoints": ["tip"]})
    raw["annotations"][0].update(category_id=2, keypoints=[9, 19, 2])


def partly_boxed(raw):
    for entry in raw["annotations"]:
        entry["keypoints"][2], entry["bbox"][3] = 0, 10


def records(at, label):
    return [embedding([at, number], label, False) for number in range(4 + 2 * bool(at))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("keys"))
        for name in ("objects_room", "sr", "clips", "few_shot", "embeddings"):
            SMALL[name][0]()
        rooms("more.tfrecords", 2, first=20), rooms("ten.tfrecords", 2, 10), rooms("four.tfrecords", 2, 4)
        soft = [example(image=pixels(n, 64, 64), mask=np.full((7, 64, 64), n * 9, np.uint8)) for n in range(2)]
        write_records("soft.tfrecords", soft)
        sprites = layout_of("multi_dsprites", "colored_on_colored")
        datamods.write_scenes("sprites.tfrecords", demo_scenes(sprites, 8), sprites.variant, sprites.dataset)
        make("pairs/high/1.png", "pairs/high/2.png", side=32), make("pairs/low/1.png", "pairs/low/2.png")
        write("far/away/videos.csv", "c0/0.avi,a\nc1/0.avi,b")
        write_records("clips.tfrecords", [example(images=pixels(0, 4, 8, 8).tobytes(), label=0)])
        people(), write("heads.json", json.dumps([[0, 0, 5, 5]] * 12))
        write("skeleton.yaml", "names: [a, b, c]\nflip_pairs: [[0, 1]]")
        make(*(f"other/c{c}/{n}.png" for c in range(6) for n in range(6)))
        people("bodies", names=load_skeleton("coco").names, change=partly_boxed)
        people("kinds", change=second_skeleton)
        write_dataset(folder / "graph", "g", list("abcdefg"), ["train"] * 7, records, [[0, 1, 2], [3, 4, 5, 6]], True)
        rows = (f"c{n % 2}/{n // 2}.png,c{n % 2 + 2}/{n // 2}.png,k{n % 2},{'ab'[n < 6]}" for n in range(12))
        write("classes/table.csv", "\n".join(["path,twin,label,kind", *rows]))
        write("two.csv", "classes/c0/0.png,a,train,test\nclasses/c0/1.png,a,test,train")
        vectors("wide.npz", each=30), np.save("l.npy", [1, 0, 1])
        for at, name in enumerate("abc"):
            np.save(name, np.eye(3) + at), np.save(f"{name}_labels", [0, 1, 1])
    return folder


@pytest.fixture(autouse=True)
def _with_files(_in_a_scratch_folder, folder, monkeypatch):
    monkeypatch.chdir(folder)


def digest(*values):
    return hashlib.sha256(b"".join(np.asarray(value).tobytes() for value in tf.nest.flatten(values))).hexdigest()


@functools.cache
def batches(overrides):
    """Digests the splits and the first batches."""
    module = build(compose(overrides)["data"], "data").prepare()
    seen = [
        {name: [split.index, module.batcher.sampler.count(name)] for name, split in module.splits.items()},
        list(module.splits),
    ]
    for name in module.splits:
        training = name == "train"
        picks = (
            module.batcher.sampler.training(np.arange(2 * module.global_batch))
            if training
            else module.batcher.sampler.evaluation(name, np.arange(1))
        )
        seen.append(module.finish(module.batcher.plan(name, picks, training).render(0, len(picks.index))))
    return digest(seen)


def model(overrides):
    config = compose(overrides)
    task = build_task(config, build(config["data"], "data"))
    keras.utils.set_random_seed(0)
    network = build_model(config, task.spec)
    return network.count_params(), digest(network(np.ones([1, *(side or 8 for side in task.spec.input_shape)])))


@pytest.mark.parametrize(("base", "change"), [*cases(DATA), *op_cases()])
def test_a_data_key_changes_the_batches(base, change):
    """It may also be what lets the data be read at all."""
    try:
        before = batches(tuple(base))
    except datamods.DatamodsError:
        before = None
    assert batches((*base, change)) != before


@pytest.mark.parametrize(("base", "change"), cases(MODELS))
def test_a_model_key_changes_the_network(base, change):
    assert model(base) != model([*base, change])


@pytest.mark.parametrize(("base", "changes"), TRAINING.items(), ids=range(len(TRAINING)))
@pytest.mark.system
def test_each_training_key_changes_the_run(cli, tmp_path, base, changes):
    def run(number, *more):
        folder = tmp_path / str(number)
        done = cli("train", *base.split(), *more, f"hydra.run.dir={folder}", code=int("1e38" in base))
        files = sorted(re.sub(r"events.*|\d{4}_.*", "", str(file.relative_to(folder))) for file in folder.rglob("*"))
        events = [
            event.WhichOneof("what")
            for file in folder.glob("*/events*")
            for event in tf.compat.v1.train.summary_iterator(str(file))
        ]
        if done.err:
            return re.findall(r"step \d+", done.err)
        return (
            files,
            len(events),
            digest(weights(folder)),
            json.loads((folder / "result.json").read_text())["objective"],
        )

    usual = run(0)
    assert [change for at, change in enumerate(changes.split(), 1) if run(at, change) == usual] == []


def test_no_key_is_left_out():
    chosen = [
        [f"{group}={file.stem}"]
        for group in ("data", "model", "strategy", "experiment")
        for file in (CONF / group).glob("*.yaml")
        if "is a placeholder"
        not in file.read_text()  # The ops and optimizers that recipes add have tests of their own.
    ]
    keys = {
        key
        for overrides in chosen
        for key, value in flatten(compose(overrides))
        if not key.endswith(("_target_", "_partial_"))
    }
    changed = {key_of(case.values[1]) for case in [*cases(DATA), *op_cases(), *cases(MODELS), *cases(TRAINING)]}
    changed |= {key.rpartition(".")[0] for key in changed}  # A group of keys may be null or empty in a config.
    assert keys - changed - ELSEWHERE.keys() == set() and ELSEWHERE.keys() <= keys
    tests = "".join(file.read_text() for file in Path(ROOT, "tests").rglob("test_*.py"))
    assert all(f"def {reason}(" in tests for reason in ELSEWHERE.values() if reason.startswith("test_"))
