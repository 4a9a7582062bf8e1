"""The trainer's settings do what they say, and a name that means nothing is refused."""

import json
import os
import resource
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest

import datamods
from datamods.commands.building import build_task
from datamods.commands.config import compose
from datamods.training.loop import Loop
from tests.support import PROBE, TRAIN, assert_same_weights, result, small, take, train, weights

QUICK = [*PROBE, "trainer.pictures=0"]


@pytest.mark.parametrize(
    ("overrides", "chance"),
    [
        (["data.augment.rotate.degrees=30"], 0.5),
        (["data.augment.rotate={degrees:30}"], 0.5),
        (["data.augment.rotate.p=0", "data.augment.rotate.degrees=30"], 0),
        (["data.augment.rotate.degrees=30", "data.augment.rotate.p=0.2"], 0.2),
        (["data=pose", "data.augment.rotate.degrees=5"], 1),
        (["data.augment.zoom.scale=[1,2]"], 0),
    ],
)
def test_a_parameter_switches_its_op_on_unless_p_is_given(overrides, chance):
    assert compose(overrides)["data"]["augment"]["rotate"]["p"] == chance


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,1"]])
@pytest.mark.parametrize(
    ("typo", "nearest"),
    [
        ("+data.augment.nois.p=1", "noise"),
        ("+data.augment.noise.sdt=1", "std"),
        ("+shedule.warmup=5", "schedule"),
        ("+trainer.step=5", "steps"),
        ("+data.cache.budgt=1", "budget"),
        ("+model.widht=8", "width"),
        ("+model.task.smoothing=1", "label_smoothing"),
        ("+optimizer.beta1=0.5", "beta_1"),
        ("+schedule.lenght=9", "length"),
    ],
)
def test_an_unknown_name_is_one_message_before_any_job(cli, typo, nearest, sweep):
    error = cli("train", *sweep, "data=few_shot", typo, "hydra.sweep.dir=sweep", code=1).err
    assert error.count("\n") == 1 and typo[1:].split("=")[0].split(".")[0] in error and not Path("sweep").exists()
    assert f"Did you mean {nearest}?" in error if nearest else "It has none" in error


def test_a_key_of_ones_own_that_others_refer_to_is_no_mistake():
    assert compose(["+rate=0.5", "optimizer.learning_rate=${rate}"])["schedule"]["peak"] == 0.5


def test_steps_and_epochs_replace_each_other_on_resuming(cli):
    cli("train", *QUICK, "trainer.epochs=0.1", "hydra.run.dir=run")
    for length, step in (("trainer.steps=9", 9), ("trainer.epochs=1", 34)):
        cli("train", "resume=run", length)
        assert result("run")["step"] == step


@pytest.mark.parametrize("setting", [["trainer.ema=0.8"], ["+optimizer.use_ema=true", "+optimizer.ema_momentum=0.8"]])
def test_the_moving_average_is_what_is_scored_and_saved_and_resume_stays_exact(cli, setting):
    cli(
        "train",
        *QUICK,
        "trainer.steps=6",
        "trainer.checkpoint_every=1",
        "trainer.keep_checkpoints=6",
        "hydra.run.dir=own",
    )
    steps = [np.load(file)["model/0"] for file in sorted(Path("own/checkpoints").glob("step-*"))]
    average = steps[0]
    for kernel in steps[1:]:
        average = 0.8 * average + 0.2 * kernel
    cli("train", *QUICK, *setting, "trainer.steps=3", "trainer.eval_every=2", "hydra.run.dir=run")
    cli("train", "resume=run", "trainer.steps=6")
    cli("train", *QUICK, *setting, "trainer.steps=6", "hydra.run.dir=straight")
    assert_same_weights("run", "straight")
    for kernel in (weights("run")[0], keras.models.load_model("run/model.keras").get_weights()[0]):
        np.testing.assert_allclose(kernel, average, atol=1e-6)
    cli("eval", "run", "--out", "scored")
    assert result("scored")["metrics"] == result("run")["metrics"] != result("own")["metrics"]


@pytest.mark.optimised
def test_determinism_and_the_average_work_on_two_replicas_with_loss_scaling(cli):
    settings = [*QUICK, "trainer.steps=4", "trainer.ema=0.5", "precision=mixed_float16"]
    train(*settings, "trainer.deterministic=true", "strategy.cpu_devices=2", "hydra.run.dir=two")
    cli("train", *settings, "hydra.run.dir=one")
    assert_same_weights("one", "two", atol=1e-4)


def test_a_model_with_its_own_train_step_is_refused(cli):
    Path("own_step.py").write_text(
        "import keras\n"
        "class Net(keras.Sequential):\n"
        "    def train_step(self, data): ...\n"
        "def net(): return Net([keras.layers.Dense(12)])\n"
    )
    assert "train_step of its own" in cli("train", *QUICK, "model._target_=own_step.net", code=1).err


@pytest.mark.parametrize(
    ("name", "more", "bounds"),
    [
        ("few_shot", [], (-1, 1)),
        ("few_shot", ["data.episode=null", "data.value_range=[0,255]"], (0, 255)),
        ("clips", ["data.pixels=bgr255", "data.mean=null"], (0, 255)),
        ("clips", ["data.pixels=bgr255", "data.mean=[90,98,102]"], (-102, 165)),
    ],
)
def test_the_spec_gives_the_true_range_of_the_input(name, more, bounds):
    overrides = [*small(name), *more]
    assert build_task(compose([f"data={name}", *overrides]), datamods.load(name, *overrides)).spec.input_range == bounds


def test_with_mixing_both_kinds_of_pairs_have_rows_of_class_weights():
    module = datamods.load("embeddings", *PROBE[2:4], "data.episode=null", "data.augment.mixup.p=1")
    (_, mixed), (_, plain) = take(module.train_pairs())[0], take(module.eval_pairs())[0]
    labels = take(module.eval_dataset())[0]["label"]
    assert mixed.shape == plain.shape == (8, 12) and (plain == np.eye(12)[labels]).all()


def test_work_is_saved_before_validating_and_the_validation_is_made_up(cli, monkeypatch):
    settings = [*QUICK, "trainer.steps=6", "trainer.eval_every=3"]
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Loop, "validate", lambda _: (_ for _ in ()).throw(MemoryError))
        cli("train", *settings, "hydra.run.dir=run")
    out = cli("train", "resume=run").out
    assert "Resuming at step 3 " in out and "Step 3 on val" in out
    cli("train", *settings, "hydra.run.dir=straight")
    states = [json.loads(np.load(max(Path(run).glob("*/step-*")))["state"].item()) for run in ("run", "straight")]
    assert states[0] | {"events": None} == states[1] | {"events": None}  # Those name the files of each.


@pytest.mark.system
def test_a_disk_that_fills_gives_one_message(cli):
    """A limit on the size of files fails a write as a full disk does, and needs no mount."""
    cli("check", *PROBE)
    arguments = [
        *QUICK,
        "trainer.steps=9000",
        "trainer.log_every=1",
        "trainer.checkpoint_every=50",
        "hydra.run.dir=run",
    ]
    done = subprocess.run(
        [*TRAIN, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"WARM_START": ""},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
    )
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "Free some space" in done.stderr, done.stderr
    assert "Resuming at step" in cli("train", "resume=run", "trainer.steps=1000", "trainer.log_every=50").out


@pytest.mark.parametrize(
    ("name", "idle"),
    [
        ("clips", ["data.video_dir=videos"]),
        ("clips", ["data.squash=true", "data.short_side=128"]),
        ("embeddings", ["data.episode=null", "data.weights=[1]"]),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(name, idle):
    with pytest.raises(datamods.ConfigError, match="Unset it"):
        datamods.load(name, small(name)[0], *idle)


def test_a_mistyped_monitor_is_found_before_step_1_and_can_be_corrected(cli):
    quick = ["trainer.steps=2", "trainer.pictures=0", "hydra.run.dir=run"]
    assert "Did you mean accuracy?" in cli("train", *PROBE, *quick, "trainer.monitor=acuracy", code=1).err
    assert "Training for 2 steps" in cli("train", "resume=run", "trainer.monitor=accuracy").out


def test_a_longer_run_keeps_the_best_weights_of_the_shorter_one(cli):
    noise = np.random.default_rng(0)
    np.savez("vectors.npz", embeddings=noise.normal(size=(200, 256)).astype("f4"), labels=np.arange(200) % 10)
    settings = ["optimizer.learning_rate=0.05", "trainer.monitor=loss", "trainer.eval_every=50", "trainer.pictures=0"]
    cli("train", *PROBE, *settings, "trainer.steps=1", "hydra.run.dir=run")
    best = result("run")["best"]
    cli("train", "resume=run", "trainer.steps=60")
    assert result("run")["best"] == best and result("run")["metrics"]["loss"] > best["value"]
