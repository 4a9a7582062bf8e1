"""Runs that release 0.1.0 wrote open, are scored, and carry on as that release would have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import datamods
from datamods.commands import runs
from datamods.commands.config import compose
from datamods.commands.ledger import Ledger
from tests.support import ROOT, photos, result

SOUND = ["objects_room", "sr", "clips", "clips_records", "pose", "few_shot", "embeddings"]


def unpacked(name):
    """Copies a stored run and its data here, and returns what the release gave."""
    shutil.copytree(ROOT / "tests/stored/format-1" / name, ".", dirs_exist_ok=True)
    record = Path("run/run.json")
    record.write_text(record.read_text().replace(f"/format-1/{name}", str(Path.cwd())))
    return json.loads(Path("expected.json").read_text()) if name != "demo" else {}


def assert_scores_as_it_did(cli, *more):
    cli("eval", "run", "--out", "scored", *more)
    assert result("scored")["metrics"] == pytest.approx(result("run")["metrics"], rel=1e-4)


@pytest.mark.parametrize("name", SOUND)
def test_a_run_is_scored_and_resumed_on_the_splits_that_it_had(cli, name):
    expected = unpacked(name)
    assert_scores_as_it_did(cli)
    said = cli("train", "resume=run", "trainer.steps=4").out
    assert "Resuming at step 3 " in said and ("other pixels than it did: all shrinking" in said) == (name == "pose")
    assert "other pixels" not in cli("train", "resume=run", "trainer.steps=5").out
    assert result("run")["metrics"] == pytest.approx(expected["metrics_at_step_5"], rel=1e-4)
    ledger = Ledger.load(Path("run"))
    found = {split: np.flatnonzero(ledger.entries[0].splits == at).tolist() for at, split in enumerate(ledger.names)}
    assert found == expected["splits"] and json.loads(Path("run/run.json").read_text())["format"] == 2


@pytest.mark.parametrize("name", ["clips", "few_shot", "embeddings", "pose", "sr"])
def test_a_run_predicts_and_is_the_experiment_that_its_command_gives_today(name):
    unpacked(name)
    path = {"embeddings": "data/vectors.npz"}.get(name, "data")
    trained = datamods.load_run("run")
    assert len(trained.predict(path)) == len(trained.names(path)) > 3
    saved = runs.read_run("run")["config"]
    assert saved["model"].keys() == (today := compose([f"data={name}"])["model"]).keys()
    assert saved["model"]["task"].keys() == today["task"].keys()


def test_resuming_names_the_ops_whose_pixels_have_changed(cli):
    unpacked("objects_room")
    record = json.loads(Path("run/run.json").read_text())
    ops = record["config"]["data"]["augment"]
    ops["jpeg"]["p"], ops["late"] = 0.5, ops["blur"] | {"p": 0.5}
    Path("run/run.json").write_text(json.dumps(record))
    said = cli("train", "resume=run", "trainer.steps=4").out
    assert "than it did: jpeg is real JPEG; the pixel ops run as they are written (jpeg, late)." in said


def test_a_run_on_demo_data(cli):
    unpacked("demo")
    assert_scores_as_it_did(cli)
    assert "Resuming at step 5 " in cli("train", "resume=run", "trainer.steps=6").out


def test_a_run_whose_data_has_moved_is_scored_and_exported(cli):
    unpacked("few_shot")
    shutil.move("data", "moved")
    assert_scores_as_it_did(cli, "data.path=moved")
    assert "Wrote 15 embeddings" in cli("export", "run", "data.path=moved", "--out", "vectors").out


@pytest.mark.parametrize(
    ("name", "reason"), [("sr_test_folder", "which the data marks as test"), ("pose_unpaired_paws", "wrong side")]
)
def test_a_run_that_misread_its_data_is_scored_but_not_trained_further(cli, name, reason):
    unpacked(name)
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert reason in cli("train", "resume=run", "trainer.steps=5", code=1).err
    assert before == {path: path.read_bytes() for path in before}
    assert_scores_as_it_did(cli)


def test_a_run_whose_data_has_changed_still_scores_other_data(cli):
    unpacked("sr")
    Path("data/2026/0.png").unlink()
    assert "cannot be rebuilt" in cli("train", "resume=run", code=1).err
    assert "cannot be rebuilt" in cli("eval", "run", code=1).err
    assert "on 6 examples" in cli("eval", "run", f"data.path={photos()}").out
    assert "(all)" in cli("eval", "run", f"data.test_path={photos()}").out
    Path("data/2026/0.png").write_bytes(b"damaged")
    assert "skip_bad" not in cli("train", "resume=run", code=1).err
