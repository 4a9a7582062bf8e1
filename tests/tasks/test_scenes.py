import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import datamods
import datamods.models
from datamods.tasks import Decomposition, Segmentation
from datamods.tasks.scenes import adjusted_rand_index
from tests.support import everything, rooms


def table(truth, predicted):
    counts = np.zeros((1, 4, 4))
    np.add.at(counts[0], (truth, predicted), 1)
    return counts


def test_the_check_values():
    counts = table([0, 0, 0, 1, 1, 1, 2, 2], [0, 0, 1, 1, 1, 1, 2, 0])
    assert adjusted_rand_index(counts).numpy() == pytest.approx(0.30435, abs=1e-5)
    assert adjusted_rand_index(counts[:, 1:]).numpy() == pytest.approx(0.78261, abs=1e-5)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30), st.integers(1, 4))
def test_ari_agrees_with_scikit_learn_in_degenerate_cases_too(pairs, kinds):
    truth, predicted = np.transpose(pairs) % kinds
    assert adjusted_rand_index(table(truth, predicted)).numpy() == pytest.approx(adjusted_rand_score(truth, predicted))


def test_foreground_leaves_out_four_masks_and_counts_scenes_without_any():
    module = datamods.ObjectsRoom(path=rooms(count=2), extra={"empty_room": rooms("e.tfrecords", 3, 4)}, val_fraction=0)
    task = Segmentation(module)

    def metrics(split):
        batch = tf.nest.map_structure(tf.constant, everything(module, split))
        logits = tf.one_hot(tf.maximum(module.pair(batch)[1], 4), 12) * 20  # The background is lumped with an object.
        rows = task.score(batch, logits) | {"loss": task.loss(batch, logits)}
        return task.summarise(split, {name: value.numpy() for name, value in rows.items()})

    assert metrics("train")["foreground_ari"] == 1 > metrics("train")["ari"]
    assert metrics("empty_room")["scenes_without_foreground"] == 3 and "foreground_ari" not in metrics("empty_room")


def test_slot_attention_learns_without_masks():
    module = datamods.Tetrominoes(limit=16, batch_size=8, size=16)
    task, images = Decomposition(module), {"image": next(iter(module.train_dataset()))["image"]}
    tf.keras.utils.set_random_seed(0)
    model, optimizer = (
        datamods.models.slot_attention(task.spec, width=16, slots=3, iterations=1),
        tf.keras.optimizers.Adam(2e-3),
    )

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(task.loss(images, task.predict(model, images, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    losses = [step() for _ in range(40)]
    assert losses[-1] < losses[0] / 3
