"""Frozen layers, rates by layer, label smoothing, and a task's own networks and update."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import datamods
from datamods.commands.building import build_stepper, build_task
from datamods.commands.config import build, compose
from datamods.models.srgan import features
from datamods.tasks import Classification, Prototypes, Spec
from tests.support import PROBE, assert_same_weights, events, result, small, smooth, train, weights

OWN = """
import keras
from keras import layers
from datamods.tasks import Classification

def network(spec):
    inner = keras.Sequential([layers.Dense(6, name="first"), layers.BatchNormalization(name="a_bn")], name="body")
    return keras.Sequential([keras.Input(spec.input_shape), inner, layers.Dense(spec.output_shape[-1], name="top")])

class Mean(Classification):
    def loss(self, batch, outputs):
        return keras.ops.mean(super().loss(batch, outputs))

class InTurn(Classification):
    def networks(self):
        return {"critic": keras.Sequential([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")])}

    def optimizer(self, name, usual):
        return keras.optimizers.SGD(0.25)

    def update(self, networks, descend):
        for _ in range(2):
            descend(lambda batch: {"critic": (networks["critic"](0 * batch["embedding"][:, :1])[:, 0] - 1) ** 2})
        super().update(networks, descend)
"""
QUICK = [*PROBE, "trainer.pictures=0", "model._target_=own_tuning.network"]
SRGAN = [
    *("data=sr", "model=srgan", "data.crop=16", "data.scale=2", "data.batch_size=4", "model.width=4", "model.blocks=1"),
    *("model.task.discriminator.width=2", "trainer.pictures=0", "optimizer.learning_rate=0.001"),
]


@pytest.fixture(autouse=True)
def _own_code(_in_a_scratch_folder, monkeypatch):
    Path("own_tuning.py").write_text(OWN)
    monkeypatch.syspath_prepend(".")


def moved(cli, name, *settings, steps=1):
    """Returns how far each weight moves: first's two, the batch norm's four, and top's two."""
    if not Path("start").exists():
        cli("train", *QUICK, "trainer.steps=0", "hydra.run.dir=start")
    cli("train", *QUICK, *settings, f"trainer.steps={steps}", f"hydra.run.dir={name}")
    return [new - old for new, old in zip(weights(name), weights("start"), strict=True)]


@pytest.mark.optimised
def test_frozen_layers_and_their_statistics_stay_and_resume_is_exact(cli):
    settings = [
        "trainer.freeze=['*_bn']",
        "trainer.rate_scales.first=0.1",
        "trainer.ema=0.5",
        "optimizer.weight_decay=1",
    ]
    changes = moved(cli, "straight", *settings, steps=7)
    assert [bool(change.any()) for change in changes] == [True] * 2 + [False] * 4 + [True] * 2
    moved(cli, "parts", *settings, steps=3)
    assert "trainer.freeze was" in cli("train", "resume=parts", "trainer.freeze=body", code=1).err
    cli("train", "resume=parts", "trainer.steps=7")
    assert_same_weights("straight", "parts")


@pytest.mark.parametrize("more", [["precision=mixed_float16", "trainer.clip_norm=0.1"], ["schedule=null"]])
def test_a_rate_scale_multiplies_the_step_and_the_decay_of_its_layers_alone(cli, more):
    more = [
        *more,
        "optimizer._target_=keras.optimizers.SGD",
        "optimizer.learning_rate=0.5",
        "optimizer.weight_decay=0.1",
    ]
    plain, scaled = moved(cli, "plain", *more), moved(cli, "scaled", *more, "trainer.rate_scales={body:0.25,first:3}")
    for factor, ours, theirs in zip([3, 3, 0.25, 0.25, 1, 1, 1, 1], scaled, plain):
        np.testing.assert_allclose(ours, factor * theirs, atol=1e-6)
    assert plain[0].any() and events("scaled", "train/learning_rate")[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("trainer.freeze=bodi", "Did you mean body?"),
        ("trainer.freeze=[body,top]", "nothing to train"),
        ("trainer.freeze=body trainer.rate_scales.first=2", "which is frozen"),
        ("model.task._target_=own_tuning.Mean", "one value for each example"),
        ("model.task.label_smoothing=1", "from 0 to under 1"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(cli, setting, words):
    assert words in cli("train", *QUICK, *setting.split(), code=1).err


def test_label_smoothing_is_keras_own_over_the_classes_that_are_there():
    logits, labels = np.float32(np.random.default_rng(0).normal(size=(5, 12))), np.arange(5) % 3
    expected = keras.losses.categorical_crossentropy(np.eye(12)[labels], logits, True, 0.2)
    task = Classification(datamods.Embeddings(path="vectors.npz", episode=None), label_smoothing=0.2)
    np.testing.assert_allclose(task.loss({"label": tf.constant(labels)}, logits), expected, rtol=1e-5)
    padded = np.hstack([logits, np.full((5, 2), -1e30, np.float32)])[None]
    batch = {"query_label": labels[None], "query_valid": np.ones((1, 5), bool)}
    loss = Prototypes(datamods.Embeddings(), label_smoothing=0.2).loss(batch, padded)
    assert float(loss[0]) == pytest.approx(np.mean(expected), rel=1e-5)


@pytest.mark.optimised
def test_a_task_descends_in_turn_with_an_optimizer_of_its_own(cli):
    """Each descent halves the critic's distance from 1, and the second must see what the first did."""
    cli("train", *QUICK, "model.task._target_=own_tuning.InTurn", "trainer.steps=2", "hydra.run.dir=run")
    assert np.load("run/checkpoints/step-0000000002.npz")["network_critic/1"] == 1 - 0.5**4
    assert events("run", "train/critic_loss")[0] == 0.25


def everything_saved(run):
    with np.load(max(Path(run, "checkpoints").glob("step-*.npz"))) as file:
        return {name: file[name] for name in file if name != "state"}


@pytest.mark.system
@pytest.mark.optimised
def test_srgan_resumes_exactly(cli):
    keras.applications.VGG19(include_top=False, weights=None).save_weights("vgg.weights.h5")
    own = ["model.task.features.network=vgg.weights.h5", "model.task.features.layer=block1_conv2"]
    settings = [*SRGAN, small("sr")[0], *own, "model.task.features.divisor=100"]
    cli("train", *settings, "trainer.steps=40", "hydra.run.dir=straight")
    cli("train", *settings, "trainer.steps=17", "hydra.run.dir=parts")
    cli("train", "resume=parts", "trainer.steps=40")
    np.testing.assert_equal(saved := everything_saved("straight"), everything_saved("parts"))
    assert "network_discriminator/0" in saved
    parts = [events("straight", f"train/{name}_loss") for name in ("pixel", "content", "adversarial")]
    np.testing.assert_allclose(np.sum(parts, axis=0), events("straight", "train/loss"), rtol=1e-5)
    assert np.min(parts) > 0 and parts[0][-1] < parts[0][0]
    judged = events("straight", "train/discriminator_loss")
    assert judged[-1] < judged[0]


def test_srgans_settings_weigh_its_parts():
    changes = ["adversarial=0.5", "discriminator_rate=3", "features=null"]
    config = compose([*SRGAN, small("sr")[0], *(f"model.task.{change}" for change in changes)])
    task = build_task(config, build(config["data"], "data"))
    stepper = build_stepper(config, tf.distribute.OneDeviceStrategy("CPU"), task, build(config["trainer"], "trainer"))
    assert [float(group.optimizer.learning_rate) for group in stepper.groups] == pytest.approx([0.001, 0.003])
    batch, losses, judge = next(task.module.train_batches()), {}, stepper.networks["discriminator"]
    task.update(stepper.networks, lambda losses_of: losses.update(losses_of(batch)))
    made, entropy = stepper.model(batch["low"], training=True), keras.losses.BinaryCrossentropy(from_logits=True)
    real, fake = (judge(one, training=True) for one in (batch["high"], made))
    expected = np.mean((made - batch["high"]) ** 2) + 0.5 * entropy(np.ones(fake.shape), fake)
    assert np.mean(losses["model"]) == pytest.approx(float(expected), rel=1e-4) and judge.layers[2].filters == 2
    expected = entropy(np.ones(real.shape), real) + entropy(np.zeros(fake.shape), fake)
    assert np.mean(losses["discriminator"]) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.system
def test_the_feature_network_is_a_setting(resnet):
    vgg, sharp = keras.applications.VGG19(include_top=False, weights=None), np.float32(smooth(0, 32, 32)[None])
    vgg.save_weights("vgg.weights.h5")
    spec = Spec((32, 32, 3), (None,), input_range=(-1, 1), input_bounds=(-1, 1))
    inner = keras.Model(vgg.inputs[0], vgg.get_layer("block5_conv4").output)
    expected = inner(keras.applications.vgg19.preprocess_input(sharp.copy())) / 12.75
    np.testing.assert_allclose(features(spec, "vgg.weights.h5")(sharp / 127.5 - 1), expected, atol=1e-6, rtol=1e-3)
    halved, whole = (features(spec, str(resnet), "conv1_conv", divisor)(sharp / 127.5 - 1) for divisor in (2, 1))
    assert whole.shape == (1, 16, 16, 64) and np.array_equal(halved * 2, whole)


@pytest.mark.system
def test_srgan_on_two_replicas_agrees_with_one(cli):
    """Adam would blow up the rounding in the gradients of biases that a batch norm cancels."""
    settings = [*SRGAN, small("sr")[0], "model.task.features=null", "optimizer._target_=keras.optimizers.SGD"]
    settings += ["trainer.steps=3", "optimizer.learning_rate=0.01", "model.task.adversarial=0.1"]
    cli("train", *settings, "hydra.run.dir=one")
    train(*settings, "strategy.cpu_devices=2", "hydra.run.dir=two")
    for (name, one), two in zip(everything_saved("one").items(), everything_saved("two").values(), strict=True):
        np.testing.assert_allclose(one, two, atol=2e-4, err_msg=name)
    assert result("two")["replicas"] == 2
