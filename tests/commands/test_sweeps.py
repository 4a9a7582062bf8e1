import csv
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from datamods.formats.text import inert
from tests.support import PROBE, TRAIN, result, settings_shown, train, vectors, wait_for, weights

QUICK = [*PROBE, "trainer.steps=5", "trainer.pictures=0"]


@pytest.fixture(autouse=True)
def _data(_in_a_scratch_folder):
    vectors()


def table(folder):
    with open(f"{folder}/results.csv", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.system
def test_jobs_are_isolated_and_a_failure_stops_no_other(cli):
    grid = [
        "strategy.cpu_devices=2,3",
        "precision=mixed_float16,float32",
        "strategy=mirrored",
    ]  # A batch of 8 does not divide by 3.
    outcome = train("-m", *QUICK, *grid[::-1], "hydra.sweep.dir=sweep", code=1)
    assert [row["status"] for row in table("sweep")] == ["done", "failed", "done", "failed"]
    assert outcome.err.count("does not divide") == 2 and "does not divide" in Path("sweep/3/train.log").read_text()
    assert [result(f"sweep/{job}")["precision"] for job in (0, 2)] == ["mixed_float16", "float32"]
    assert float(table("sweep")[2]["accuracy"]) == result("sweep/2")["metrics"]["accuracy"]
    assert [settings_shown(next(Path(f"sweep/{job}").glob("precision=*")))["status"] for job in (0, 1)] == [
        "done",
        "failed",
    ]
    cli("train", *QUICK, "hydra.run.dir=alone")
    np.testing.assert_allclose(weights("sweep/2")[0], weights("alone")[0], atol=1e-6)
    assert settings_shown("sweep/2/precision=float32,cpu_devices=2")["strategy.cpu_devices"] == 2


@pytest.mark.system
def test_an_interrupted_sweep_goes_on_without_redoing_finished_jobs():
    arguments = ["-m", *PROBE, "trainer.steps=5,3000", "trainer.checkpoint_every=100", "hydra.sweep.dir=my sweep"]
    process = subprocess.Popen([*TRAIN, *arguments], stdout=subprocess.PIPE, text=True)
    wait_for("my sweep/1/checkpoints/step-*")
    process.send_signal(signal.SIGTERM)
    advice = [shlex.split(line) for line in process.communicate(timeout=60)[0].splitlines() if "resume=" in line][-1]
    assert process.returncode == 143
    finished = Path("my sweep/0/train.log").read_text()
    assert "Resuming at step" in train(*advice[2:]).out
    assert Path("my sweep/0/train.log").read_text() == finished
    assert [(row["status"], row["step"]) for row in table("my sweep")] == [("done", "5"), ("done", "3000")]


@pytest.mark.system
def test_added_values_run_only_the_new_jobs_and_changed_data_stops_them_all():
    train("-m", *QUICK, "optimizer.learning_rate=0.1,0.01", "hydra.sweep.dir=sweep")
    before, logs = table("sweep"), [Path(f"sweep/{job}/train.log").read_text() for job in range(2)]
    train("resume=sweep", "optimizer.learning_rate=0.5,0.01")
    assert table("sweep")[:2] == before and [row["optimizer.learning_rate"] for row in table("sweep")[2:]] == ["0.5"]
    assert [Path(f"sweep/{job}/train.log").read_text() for job in range(2)] == logs
    before = table("sweep")
    vectors(size=9)
    assert "data has changed" in train("resume=sweep", "seed=0,1", code=1).err
    assert table("sweep") == before


@pytest.mark.parametrize(
    "launch",
    [
        ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "seed=0,1"],
        ["hydra/launcher=submitit_local", "seed=0,1"],
        [
            "hydra/sweeper=optuna",
            "hydra.sweeper.n_trials=2",
            "hydra.sweeper.direction=maximize",
            "optimizer.learning_rate=interval(0.01,0.1)",
        ],
    ],
    ids=["joblib", "submitit", "optuna"],
)
@pytest.mark.system
def test_hydras_own_launchers_and_sweepers(launch):
    train("-m", *QUICK, *launch, "hydra.sweep.dir=sweep")
    rows = table("sweep")
    assert [row["status"] for row in rows] == ["done"] * 2 and rows[0]["loss"] != rows[1]["loss"]
    if "optuna" in launch[0]:
        assert (
            f"best_value: {max(float(row['accuracy']) for row in rows)}"
            in Path("sweep/optimization_results.yaml").read_text()
        )


def test_text_in_the_table_is_not_a_formula():
    assert [inert(cell) for cell in ("=cmd()", "@a", "-x", "plain", -1.5)] == ["'=cmd()", "'@a", "'-x", "plain", -1.5]
