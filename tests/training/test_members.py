"""A run knows its examples by what they are: in `eval`, and when it is resumed."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import datamods
from datamods.commands import ledger
from datamods.pipeline import hashes
from tests.listing.support import images, make
from tests.support import (
    PROBE,
    assert_same_weights,
    everything,
    example,
    photos,
    result,
    room,
    save,
    small,
    smooth,
    take,
    write_records,
)

QUICK = ["trainer.steps=2", "trainer.pictures=0", "hydra.run.dir=run"]
PLAIN = ["data=few_shot", "data.episode=null", "data.size=8", "data.batch_size=2", "model.width=2", "data.path=d"]
UNCACHED = "data.cache.enabled=false"


def scored(cli, *arguments):
    shutil.rmtree("scored", ignore_errors=True)
    cli("eval", "run", "--out", "scored", *arguments)
    return result("scored")


def rewrite(file):
    """Changes a byte near the end, and keeps the size and the modification time."""
    status, data = os.stat(file), bytearray(Path(file).read_bytes())
    data[-3] ^= 1
    Path(file).write_bytes(data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def bitmaps():
    files = [f"d/{label}/{number}.bmp" for label in "ab" for number in range(10)]
    make(*files)
    return files


@pytest.fixture
def nothing_is_small(monkeypatch):
    monkeypatch.setattr(ledger, "SMALL", 0)
    monkeypatch.setattr(hashes, "SMALL", 0)


@pytest.mark.parametrize("cache", ["data.cache.enabled=true", UNCACHED])
def test_eval_finds_the_runs_own_rows_after_they_have_moved_and_been_shuffled(cli, cache):
    cli("train", *PROBE, cache, *QUICK)
    own, values = result("run")["metrics"], dict(np.load("vectors.npz"))
    order = np.random.default_rng(0).permutation(300)
    grown = {name: np.concatenate([array[:40] + (name != "labels"), array[order]]) for name, array in values.items()}
    np.savez("vectors.npz", **grown)
    assert scored(cli)["metrics"] == pytest.approx(own)
    assert "cannot apply" in cli("eval", "run", "data.val_fraction=0.5", code=1).err
    os.rename("vectors.npz", "moved.npz")
    for more in ([], ["--split", "val"]):
        found = scored(cli, "data.path=moved.npz", *more)
        assert (found["split"], found["examples"], found["metrics"]) == ("val", 30, pytest.approx(own))
    assert scored(cli, "data.path=moved.npz", "--split", "all")["examples"] == 340


@pytest.mark.parametrize("name", ["sr", "clips", "pose", "few_shot", "objects_room"])
def test_eval_repeats_the_runs_scores_on_a_copy_of_its_data(cli, name):
    os.mkdir("here")
    path, *settings = small(name, f"here/{'a.tfrecords' if name == 'objects_room' else 'd'}")
    settings += {"pose": ["model.stages=1"], "sr": ["model.blocks=0"]}.get(name, [])
    cli("train", f"data={name}", path, *settings, "model.width=2", "data.val_fraction=0.3", *QUICK)
    shutil.move("here", "there")
    if name in ("sr", "few_shot"):
        save("there/d/c0/new.png", smooth(99, 40, 40))
    found = scored(cli, path.replace("/here/", "/there/"), "--split", "val")
    assert found["metrics"] == pytest.approx(result("run")["metrics"], rel=1e-5)


def test_eval_never_reports_a_trained_example_and_says_when_its_own_are_gone(cli, bitmaps):
    cli("train", *PLAIN, *QUICK)
    shutil.copytree("d", "copy"), make("copy/a/new.bmp")
    found = scored(cli, "data.test_path=copy")
    assert (found["split"], found["examples"], found["left_out_as_trained"]) == ("test", 3, 18)
    trained = ledger.Ledger.load(Path("run")).entries[0].splits == 0
    os.remove(bitmaps[trained.argmin()])
    assert "1 of the run's 2 val examples are gone" in cli("eval", "run", code=1).err
    assert scored(cli, "data.skip_bad=true")["examples"] == 1
    os.makedirs("seen/a"), shutil.copy(bitmaps[trained.argmax()], "seen/a/renamed.bmp")
    assert "trained on all of these" in cli("eval", "run", "data.val_path=seen", code=1).err


def test_copies_of_held_out_examples_are_not_trained_on_and_val_is_never_train_itself(cli, bitmaps):
    shutil.copytree("d/a", "val/a")
    cli("train", *PLAIN, "data.val_path=val", *QUICK)
    assert result("run")["examples"] == {"train": 10, "val": 10}
    assert "is the training data itself" in cli("check", *PLAIN, "data.val_path=d", code=1).err


def test_ready_made_inputs_give_way_to_bicubic_ones_only_on_request(cli):
    make(*(f"high/{n}.png" for n in range(3)), side=32), make(*(f"low/{n}.png" for n in range(3))), photos("other", 2)
    settings = ["data=sr", "data.path=high", "data.low_path=low", "data.crop=16", "model.blocks=0", *QUICK]
    assert "data.val_low_path=bicubic" in cli("train", *settings, "data.val_path=other", code=1).err
    cli("train", *settings)
    for start in ("", "test_"):
        assert f"data.{start}low_path=null" in cli("eval", "run", f"data.{start}path=other", code=1).err
        assert scored(cli, f"data.{start}path=other", f"data.{start}low_path=null")["examples"] == 2


@pytest.mark.parametrize("cache", ["data.cache.enabled=true", UNCACHED])
def test_resume_notices_a_same_size_edit_of_any_file_but_not_a_copy(cli, bitmaps, cache):
    cli("train", *PLAIN, cache, *QUICK)
    for file in bitmaps[::6]:
        rewrite(file)
        assert f"{file} differs" in cli("train", "resume=run", code=1).err
        rewrite(file)
    shutil.copytree("d", "copy")
    cli("train", "resume=run", "data.path=copy", "trainer.steps=3")


def test_resume_notices_an_edited_record_label_file_or_file_that_a_setting_names(cli):
    np.save("e.npy", np.load("vectors.npz")["embeddings"]), np.save("e_labels.npy", np.arange(300, dtype="u1") % 2)
    np.save("start.npy", np.eye(8, 2))
    Path("nets.py").write_text(
        "import keras, numpy\n"
        "def net(spec, start):\n"
        "    model = keras.Sequential([keras.Input([8]), keras.layers.Dense(2, use_bias=False)])\n"
        "    model.set_weights([numpy.load(start)])\n"
        "    return model\n"
    )
    cli("train", *PROBE, "data.path=e.npy", "model._target_=nets.net", "+model.start=start.npy", *QUICK)
    for file, message in (
        ("e.npy", "row 299 differs"),
        ("e_labels.npy", "differs"),
        ("start.npy", "model.start names"),
    ):
        rewrite(file)
        assert message in cli("train", "resume=run", code=1).err
        rewrite(file)
    os.rename("start.npy", "renamed.npy")
    cli("train", "resume=run", "model.start=renamed.npy", "trainer.steps=3")


def test_large_data_is_hashed_once_as_it_is_read_and_checked_as_it_is_read_again(cli, nothing_is_small, monkeypatch):
    make(*(f"d/{label}/{number}.bmp" for label in "ab" for number in range(400)))
    hashed, plain = [], hashes.hash_file
    monkeypatch.setattr(hashes, "hash_file", lambda path: hashed.append(path) or plain(path))
    cli("train", *PLAIN, UNCACHED, "data.val_fraction=0.01", *QUICK, "trainer.steps=0")
    held = set(hashed)
    assert 8 <= len(held) <= 12  # Validation, and the few that show the shapes.
    cli("train", "resume=run", "trainer.steps=2")
    first = set(hashed) - held
    hashed.clear()
    cli("train", "resume=run", "trainer.steps=3")
    assert first and not (first | held) & set(hashed)
    for file in first:
        rewrite(file)
    assert "has changed since this run began" in cli("train", "resume=run", "trainer.steps=900", code=1).err


def test_a_file_that_changes_under_an_uncached_reader_is_an_error(bitmaps):

    module = images("d", cache={"enabled": False})
    everything(module)
    os.chmod(bitmaps[3], 0o600)
    everything(module)
    rewrite(bitmaps[3])
    with pytest.raises(Exception, match="3.bmp has changed since this run began"):
        everything(module)


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("remedy", ["restore", "skip"])
def test_a_run_that_a_damaged_file_stopped_is_saved_and_carries_on(cli, remedy, size, request):
    if size == "large":
        request.getfixturevalue("nothing_is_small")
    make(*(f"d/{label}/{number}.bmp" for label in "ab" for number in range(100)))
    settings = [*PLAIN, UNCACHED, "trainer.steps=100", "trainer.pictures=0", "trainer.eval_every=1000"]
    module = datamods.load("few_shot", *settings[1:-3])
    late = module.data.tables[0].source.files[take(module.train_dataset(70))[0]["index"][0]]
    sound = Path(late).read_bytes()
    os.truncate(late, 20)
    outcome = cli("train", *settings, "hydra.run.dir=run", code=1)
    step = int(max(Path("run/checkpoints").glob("step-*")).stem[5:])
    assert late in outcome.err and f"Stopped at step {step}, which is saved" in outcome.out and 0 < step <= 70
    if remedy == "skip":
        cli("train", "resume=run", "data.skip_bad=true")
        assert (result("run")["examples"], result("run")["skipped"]) == ({"train": 179, "val": 20}, 1)
        assert scored(cli)["metrics"] == result("run")["metrics"]
        return
    Path(late).write_bytes(sound)
    cli("train", "resume=run")
    cli("train", *settings, "hydra.run.dir=straight")
    assert_same_weights("run", "straight")


def test_a_run_that_was_stopped_while_its_cache_filled_can_be_resumed(cli, monkeypatch):
    write_records("a.tfrecords", (example(**room(seed)) for seed in range(4)))
    with monkeypatch.context() as patch:
        patch.setattr("datamods.pipeline.cache.fill.Fill._follow", lambda *_: signal.raise_signal(signal.SIGINT))
        cli("train", "data.path=a.tfrecords", "data.batch_size=2", "model.width=2", *QUICK, code=130)
    assert "no checkpoint yet" in cli("eval", "run", code=1).err
    cli("train", "resume=run")
    assert result("run")["step"] == 2


def test_what_cannot_be_scored_is_found_by_check_and_before_the_first_step(cli):
    photos("train"), photos("val", 2, first=20), make("val/icon.png", side=19)
    settings = ["data=sr", "data.path=train", "data.val_path=val", "data.crop=16", "model.blocks=0"]
    assert "icon.png is under 20 pixels" in cli("check", *settings, code=1).err
    outcome = cli("train", *settings, *QUICK, code=1)
    assert "icon.png" in outcome.err and "Training for" not in outcome.out
    os.truncate("val/1.png", 100), os.remove("val/icon.png")
    outcome = cli("train", *settings, UNCACHED, *QUICK, code=1)
    assert "1.png" in outcome.err and "Training for" not in outcome.out
    make("val/icon.png", side=19)
    cli("train", *settings, "data.skip_bad=true", *QUICK)
    assert (result("run")["examples"]["val"], result("run")["skipped"]) == (1, 2)


@pytest.mark.parametrize("cache", ["data.cache.enabled=true", UNCACHED])
def test_an_example_that_was_skipped_for_a_while_keeps_its_split(cli, bitmaps, cache):
    cli("train", *PLAIN, cache, *QUICK)
    splits = ledger.Ledger.load(Path("run")).entries[0].splits
    shutil.copytree("d", "copy")
    for file in (bitmaps[splits.argmin()], bitmaps[splits.argmax()]):
        Path(file).write_bytes(b"BM")
    cli("train", "resume=run", "trainer.steps=3", "data.skip_bad=true")
    assert result("run")["examples"] == {"train": 17, "val": 1}
    assert scored(cli, "data.test_path=copy")["left_out_as_trained"] == 18
    shutil.copytree("copy", "d", dirs_exist_ok=True)
    cli("train", "resume=run", "trainer.steps=4")
    assert result("run")["examples"] == {"train": 18, "val": 2}


def test_a_trained_person_with_a_corrected_joint_is_still_trained(cli):
    path, *settings = small("pose", "d")
    cli("train", "data=pose", path, *settings, "model.width=2", "model.stages=1", "data.val_fraction=0.3", *QUICK)
    file = Path(path.partition("=")[2])
    content = json.loads(file.read_text())
    for person in content["annotations"]:
        person["keypoints"][0] += 0.25
    file.with_name("corrected.json").write_text(json.dumps(content))
    found = scored(cli, f"data.test_path={file.with_name('corrected.json')}")
    assert {"train": found["left_out_as_trained"], "val": found["examples"]} == result("run")["examples"]


def test_eval_notices_other_inputs_in_the_place_of_the_ready_made_ones(cli):
    make(*(f"high/{n}.png" for n in range(3)), side=32), make(*(f"low/{n}.png" for n in range(3)))
    cli("train", "data=sr", "data.path=high", "data.low_path=low", "data.crop=16", "model.blocks=0", *QUICK)
    for number in range(3):
        save(f"low/{number}.png", smooth(number, 8, 8))
    assert "is not the input that the run had" in cli("eval", "run", code=1).err
    assert scored(cli, "data.low_path=low")["split"] == "val"


def test_episodes_on_new_examples_of_trained_classes_are_not_called_val(cli):
    episode = ["data.episode.ways=2", "data.episode.shots=1", "data.episode.queries=1", "data.episode.count=2"]
    make(*(f"d/{split}/{split}{label}/{n}.png" for split in ("train", "val") for label in "ab" for n in range(2)))
    cli("train", "data=few_shot", "data.path=d", "data.size=8", "model.width=2", *episode, *QUICK)
    make(*(f"e/{folder}/{n}.png" for folder in ("train/x", "train/y", "val/traina", "val/z") for n in range(2)))
    assert "such as 'traina'" in cli("eval", "run", "data.path=e", code=1).err
    assert scored(cli, "data.path=e", "data.episode.own_ids=true")["split"] == "val"


def test_a_run_with_a_limit_finds_its_examples_in_grown_data(cli):
    cli("train", *PROBE, "data.limit=100", *QUICK)
    values = np.load("vectors.npz")
    np.savez("vectors.npz", **{key: np.concatenate([rows + (key != "labels"), rows]) for key, rows in values.items()})
    for more in ([], ["data.val_path=null"], ["data.test_path=null"]):
        assert scored(cli, *more)["metrics"] == pytest.approx(result("run")["metrics"])
