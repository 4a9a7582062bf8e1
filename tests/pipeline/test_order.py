import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from hydra.core.global_hydra import GlobalHydra
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import datamods
import datamods.augment
from datamods.pipeline.sampling import Order
from datamods.pipeline.splits import held_out, spread
from datamods.testing import check_datamodule
from tests.support import SMALL, everything, joined, photos, rooms, small, take, vectors

EVERY_OP = [f"data.augment.{name}.p=0.6" for name in datamods.augment.picture_ops()]


@given(size=st.integers(1, 200_000), epoch=st.integers(0, 10**6), seed=st.integers(0, 2**32 - 1))
def test_every_epoch_is_a_permutation(size, epoch, seed):
    assert np.array_equal(np.sort(Order(size, seed).at(epoch * size + np.arange(size))), np.arange(size))


def test_the_shuffle_is_uniform_and_changes_with_the_seed():
    epochs = Order(4, 0).at(np.arange(4 * 24_000)).reshape(-1, 4)
    counts = np.unique(epochs, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 0.01
    assert abs(stats.spearmanr(*(Order(5000, seed).at(np.arange(5000)) for seed in (0, 1))).statistic) < 0.05


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200), st.floats(0.01, 0.9), st.randoms())
def test_holding_out_keeps_groups_whole_and_every_class_in_training(groups, fraction, random):
    groups = np.array(groups)
    held = held_out(groups, groups % 3, fraction)
    assert not set(groups[held]) & set(groups[~held])
    assert set(groups[~held] % 3) == set(groups % 3)
    order = np.array(random.sample(range(len(groups)), len(groups)))
    assert np.array_equal(held_out(groups[order], groups[order] % 3, fraction), held[order])


def test_a_limit_is_spread_over_the_classes():
    labels = np.repeat([0, 1, 2], [100, 10, 2])
    assert np.bincount(labels[spread({"origin": labels, "label": labels}, 12)]).tolist() == [5, 5, 2]


@pytest.mark.parametrize("name", SMALL)
def test_our_datamodules_keep_the_contract(name):
    more = {
        "embeddings": ["data.augment.noise.p=1"],
        "few_shot": EVERY_OP[:9],
        "sr": EVERY_OP,
        "clips": ["data.augment.mixup.p=0.5"],
    }
    check_datamodule(datamods.load(name, *small(name), *more.get(name, ["data.augment.shift.p=1"])))


def test_the_contract_check_catches_hidden_randomness():
    class Restless(datamods.Embeddings):
        def read(self, split, picks):
            examples = super().read(split, picks)
            return examples | {"embedding": examples["embedding"] + np.float32(np.random.default_rng().random())}

    with pytest.raises(AssertionError, match="same settings give the same batches"):
        check_datamodule(Restless(path=vectors(), episode=None))


@pytest.mark.system
def test_batches_are_the_same_bit_for_bit_in_another_process_with_other_threads():
    settings = {name: [*small(name), *EVERY_OP] for name in ("objects_room", "pose")}
    script = f"""
import os, numpy as np, tensorflow as tf, datamods
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
tf.config.threading.set_intra_op_parallelism_threads(7)
for name, overrides in {settings!r}.items():
    np.savez(name, **next(datamods.load(name, *overrides).train_dataset(start_step=5).as_numpy_iterator()))
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONHASHSEED": "1"}, capture_output=True
    )
    for name, overrides in settings.items():
        for field, value in take(datamods.load(name, *overrides).train_dataset(), 6)[5].items():
            np.testing.assert_array_equal(np.load(f"{name}.npz")[field], value)


def test_a_far_step_is_reached_without_replay_and_replicas_get_exact_slices():
    module = datamods.Embeddings(path=vectors(), episode=None, batch_size=12)
    whole = joined(take(module.train_dataset(10**12), 2))["index"].reshape(2, 2, 2, 3)  # Step, worker, replica.
    for worker in range(2):
        ours = take(module.train_dataset(10**12, tf.distribute.InputContext(2, worker, 4)), 4)
        np.testing.assert_array_equal(joined(ours)["index"], whole[:, worker].ravel())
    with pytest.raises(datamods.ConfigError, match="does not divide among 5 replicas. Try 15"):
        module.train_dataset(0, tf.distribute.InputContext(1, 0, 5))


def test_evaluation_is_padded_and_counts_each_example_once_over_all_workers():
    module = datamods.Embeddings(path=vectors(), episode=None, batch_size=8)
    shards = [joined(take(module.eval_dataset("val", tf.distribute.InputContext(3, at, 3)), 99)) for at in range(3)]
    rows = joined(shards)
    assert len({len(shard["index"]) for shard in shards}) == 1
    assert sorted(rows["index"][rows["valid"]]) == everything(module, "val")["index"].tolist()
    assert set(rows["index"][~rows["valid"]]) == {-1} and rows["valid"].sum() == 30


def test_held_out_examples_never_train_and_do_not_move_with_the_seed_or_the_folder():
    def held(folder, seed):
        module = datamods.SuperResolution(path=folder, seed=seed, crop=32, val_fraction=0.3)
        index = module.split("val").index.tolist()
        assert set(joined(take(module.train_dataset(), 2))["index"]) == set(range(10)) - set(index)
        return index

    assert held(photos("here", 10), 0) == held(photos("some/where else", 10), 5)


def test_validation_files_inside_the_training_folder_do_not_train():
    photos("all/a", 3), photos("all/b", 2, first=3)
    module = datamods.SuperResolution(path="all", val_path="all/b")
    assert (len(module.split("train")), len(module.split("val"))) == (3, 2)


def test_a_datamodule_feeds_keras_fit_without_hydra():
    module = datamods.Embeddings(path=vectors(), episode=None, batch_size=16)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(module.num_classes)])
    model.compile(
        keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    model.fit(module.train_pairs(), steps_per_epoch=module.steps_per_epoch, epochs=3, verbose=0)
    rows = everything(module, "val")
    accuracy = (model(rows["embedding"]).numpy().argmax(axis=1) == rows["label"]).mean()
    assert model.evaluate(module.eval_pairs(), verbose=0)[1] == pytest.approx(accuracy) and accuracy > 0.5


def test_load_leaves_no_global_state():
    datamods.load("objects_room", f"data.path={rooms()}")
    assert not GlobalHydra.instance().is_initialized()
    assert sorted(os.listdir()) == ["rooms.tfrecords"]
