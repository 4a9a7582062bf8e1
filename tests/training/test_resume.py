import os
import signal
import subprocess
from pathlib import Path

import keras
import pytest

from tests.support import PROBE, TRAIN, assert_same_weights, curves, result, small, train, vectors, wait_for


@pytest.mark.optimised
@pytest.mark.system
def test_17_and_23_steps_in_a_new_process_equal_40_straight(cli, monkeypatch):
    settings = [
        "data=pose",
        *small("pose"),
        "model.width=8",
        "schedule.length=30",
        "schedule.warmup=5",
        "trainer.pictures=0",
    ]
    cli("train", *settings, "trainer.steps=40", "hydra.run.dir=straight")
    cli("train", *settings, "trainer.steps=17", "hydra.run.dir=in parts, é")
    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        train("resume=../in parts, é", "trainer.steps=40")
    assert_same_weights("straight", "in parts, é")
    assert result("straight")["metrics"] == result("in parts, é")["metrics"] and not os.listdir("elsewhere")


@pytest.mark.optimised
@pytest.mark.system
def test_layers_that_the_process_made_before_do_not_change_the_weights(cli):
    """Two of the pose network's summed gradients would then come from conv2d_97 and conv2d_103, which sort wrongly."""
    settings = ["data=pose", *small("pose"), "model.width=8", "trainer.steps=12", "trainer.pictures=0"]
    for earlier in (0, 95):
        keras.utils.clear_session()
        for _ in range(earlier):
            keras.layers.Conv2D(1, 1)
        cli("train", *settings, f"hydra.run.dir=after{earlier}")
    assert_same_weights("after0", "after95")


def test_resume_refuses_another_experiment_and_a_new_run_never_overwrites(cli):
    cli("train", *PROBE, "trainer.steps=2", "hydra.run.dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file() and path.name != "train.log"}
    assert "already holds a run" in cli("train", *PROBE, "seed=1", "hydra.run.dir=run", code=1).err
    for change in ("seed=1", "data.batch_size=4", "optimizer.learning_rate=1", "precision=mixed_bfloat16"):
        assert change.split("=")[0] in cli("train", "resume=run", change, code=1).err
    assert "past the 1 asked for" in cli("train", "resume=run", "trainer.steps=1", code=1).err
    Path("vectors.npz").rename("moved.npz")
    vectors(each=24)
    assert "the train data has changed" in cli("train", "resume=run", code=1).err
    assert before == {path: path.read_bytes() for path in before}
    cli("train", "resume=run", "data.path=moved.npz", "trainer.steps=3", "strategy=one_device")
    cli("train", *PROBE, "data.path=moved.npz", "resume=run", "trainer.steps=4")
    assert result("run")["step"] == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.optimised
def test_a_stopped_run_carries_on_to_the_same_weights(cli, number):
    every = f"trainer.checkpoint_every={1 if number == signal.SIGKILL else 50}"
    process = subprocess.Popen(
        [*TRAIN, *PROBE, "trainer.steps=1000000", every, "hydra.run.dir=run"], stdout=subprocess.PIPE, text=True
    )
    wait_for("run/checkpoints/step-*")
    process.send_signal(number)
    out = process.communicate(timeout=60)[0]
    step = int(max(Path("run/checkpoints").glob("step-*")).stem[5:])
    assert number == signal.SIGKILL or (process.returncode == 128 + number and f"Stopped at step {step}," in out)
    assert f"Resuming at step {step} " in cli("train", "resume=run", f"trainer.steps={step + 5}").out
    cli("train", *PROBE, f"trainer.steps={step + 5}", "hydra.run.dir=straight")
    assert_same_weights("run", "straight")
    assert curves("run") == curves("straight")
    assert not list(Path("run").rglob(".partial*"))


def test_a_damaged_checkpoint_gives_way_to_the_one_before(cli):
    cli("train", *PROBE, "trainer.steps=4", "trainer.checkpoint_every=2", "hydra.run.dir=run")
    os.truncate(max(Path("run/checkpoints").glob("step-*")), 100)
    assert "Resuming at step 2 " in cli("train", "resume=run").out
