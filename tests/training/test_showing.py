"""What a run and a sweep show: curves, cards and the closing table."""

import io
import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import datamods
from datamods import cards, pictures
from datamods.commands import ranking
from datamods.commands.building import build_task
from datamods.commands.config import build, compose
from datamods.pipeline.splits import TRAIN_SAMPLE
from datamods.tasks import confusion
from tests.support import PROBE, curves, events, settings_shown, small


def test_a_run_in_parts_shows_what_an_unbroken_one_does(cli):
    settings = [*PROBE, "trainer.eval_every=30", "trainer.pictures=1", "schedule.warmup=50"]
    cli("train", *settings, "trainer.steps=47", "hydra.run.dir=straight")
    cli("train", *settings, "trainer.steps=17", "hydra.run.dir=parts")
    assert [step for step, _ in curves("parts")["", "train/loss"]] == [1, 17]
    for steps in (30, 47):
        cli("train", "resume=parts", f"trainer.steps={steps}")
    shown = curves("parts")
    assert shown == curves("straight")
    assert [step for step, _ in shown["", "0_overview/loss"]] == [1, 20, 40, 47]
    assert shown["val", "0_overview/accuracy"] == shown["", "val/accuracy"] and len(shown["", "val/accuracy"]) == 2
    assert [step for step, _ in shown["", "0_overview/accuracy"]] == [30, 47]
    steps, rates = np.transpose(shown["", "train/learning_rate"])
    np.testing.assert_allclose(rates, 0.002 * (1 + (steps - 1)) / 51, rtol=1e-4)  # That of each step's own update.
    assert settings_shown("parts/tensorboard").items() >= {"trainer.steps": 47, "status": "done"}.items()
    read = EventAccumulator("parts/tensorboard").Reload()
    assert all(read.SummaryMetadata(tag).summary_description for tag in read.PluginTagToContent("images"))
    assert "a sample of" in Path("parts/tensorboard/projector_config.pbtxt").read_text()


def test_the_training_curve_of_the_monitored_metric_is_of_a_sample_without_augmentation(cli):
    settings = [*small("images"), "data.val_fraction=0.5"]
    cli("train", "data=images", *settings, "trainer.steps=30", "trainer.pictures=0", "hydra.run.dir=run")
    module, trained = datamods.load("images", *settings), datamods.load_run("run")
    names = module.example_names(TRAIN_SAMPLE)
    assert set(names) < set(module.example_names("train")) and len(names) == -(-len(module.split("val")) // 4)
    right = [
        trained.class_names[row.argmax()] == Path(name).parent.name for name, row in zip(names, trained.predict(names))
    ]
    assert curves("run")["", "0_overview/accuracy"] == [(30, pytest.approx(np.mean(right)))]


def test_every_job_and_step_shows_the_same_validation_examples(cli):
    for seed in range(2):
        cli("train", *PROBE, f"seed={seed}", "trainer.steps=2", "trainer.eval_every=1", f"hydra.run.dir={seed}")
    shown = [one[2:] for seed in range(2) for one in events(seed, "val/predictions")]
    tops = np.array([[np.asarray(Image.open(io.BytesIO(png)))[:340] for png in one] for one in shown])
    assert tops.shape[:2] == (4, 4) and (tops == tops[0]).all() and (tops[0, 0] != tops[0, 1]).any()


@pytest.mark.parametrize(
    ("name", "panels"),
    [
        ("objects_room", ["input", "truth", "prediction"]),
        ("sr", ["input", "truth", "prediction"]),
        ("pose", ["truth", "prediction", "its heatmaps"]),
        ("clips", ["input"]),
        ("images", ["input"]),
    ],
)
def test_panels_have_names_in_one_order_and_fill_a_card(name, panels):
    config = compose([f"data={name}", *small(name)])
    task = build_task(config, build(config["data"], "data"))
    example = {field: values[0] for field, values in next(task.module.train_batches()).items()}
    output = np.zeros(
        [side or 32 for side in task.spec.output_shape[:-1]] + [task.spec.output_shape[-1] or 3], np.float32
    )
    drawn = task.draw(example, output)
    assert list(drawn.parts) == panels and not pictures.Panels.of(drawn[..., ::-1]).notes
    assert cards.captioned({"": drawn}, "a caption", True).shape[-3:] == (
        (215, 350, 3) if name == "clips" else (430, 700, 3)
    )


def test_names_are_whole_and_have_their_own_letters():
    long = "0.62 PlayingFieldHockeyPenaltyShotOnGoal + 0.38 " + "x" * 60
    lines = cards._lines(long, 300, cards.TEXT)
    assert "".join(lines) == long and max(cards.font().getlength(line.rstrip()) for line in lines) <= 300
    drawn = [cards.text(letter, 40).tobytes() for letter in "éèőЖЩ猫狗あ한\U0010fffd"]  # No font has the last.
    assert len(set(drawn)) == len(drawn)


def test_each_query_of_an_episode_is_marked_and_what_is_left_out_is_counted():
    module = datamods.load("few_shot", *small("few_shot"), "data.episode.queries=5")
    example = {field: values[0] for field, values in next(module.train_batches()).items()}
    right = example["query_label"] == 0
    drawn, all_right = (module.draw(example | {"right": marks}) for marks in (right, right | True))
    red, green = ((np.asarray(drawn) == colour).all(axis=-1).nonzero()[0] for colour in ((225, 0, 0), (0, 150, 60)))
    assert green.max() < red.min() and not (np.asarray(all_right) == (225, 0, 0)).all(axis=-1).any()
    assert drawn.notes == ["2 classes, 2 support, 10 queries", "5 of all 10 right; wrong is red"]
    module = datamods.Embeddings(episode=datamods.Episode(ways=8))
    example = {field: values[0] for field, values in next(module.train_batches()).items()}
    assert module.draw(example).notes == ["5 of 8 classes, 10 of 40 support, 20 of 120 queries"]


def test_the_confusion_matrix_counts_as_scikit_learn_does(monkeypatch):
    from sklearn.metrics import confusion_matrix

    truth, predicted = np.random.default_rng(0).integers(0, 9, (2, 500))
    predicted[truth < 3], seen, draw = truth[truth < 3], [], confusion._matrix
    monkeypatch.setattr(confusion, "_matrix", lambda counts, *rest: seen.append(counts) or draw(counts, *rest))
    figures, expected = (
        confusion.confusion_figures(truth, predicted, list("abcdefghi")),
        confusion_matrix(truth, predicted),
    )
    np.testing.assert_array_equal(seen[0], np.column_stack([expected[3:, 3:], expected[3:, :3].sum(axis=1)]))
    np.testing.assert_array_equal(seen[1], expected)
    assert figures["confusion"].notes == ["The 6 of 9 classes with most errors"]


@pytest.mark.parametrize("sizes", [(2, 2), (2, 5), (3, 3), (10, 4)])
def test_the_noise_is_where_welchs_test_gives_one_in_twenty(sizes):
    for spread in (0.01, 1, 3):
        one, other = (np.random.default_rng(size).normal(size=size) for size in sizes)
        one, other = one - one.mean(), (other - other.mean()) * spread
        gap = ranking.noise(one.tolist(), other.tolist())
        assert stats.ttest_ind(one + gap, other, equal_var=False).pvalue == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize(
    ("metric", "groups", "first", "verdict"),
    [
        ("psnr", {"a": [30, 30.2, 30.1], "b": [31, 31.2, 31.1]}, "b 3,4,5 31.1 ± 0.1 32.1 ± 0.1", "Winner: rate=b."),
        ("loss", {"a": [1, 2], "b": [1.5, 2.5]}, "a 0,1 1.5 ± 0.71 2.5 ± 0.71", "No winner"),
        ("psnr", {"a": [np.nan], "b": [1], "c": [2]}, "c 2 2 3", "one seed"),
    ],
)
def test_the_closing_table_groups_seeds_and_names_only_a_clear_winner(caplog, metric, groups, first, verdict):
    jobs = [
        ({"data": "sr", "rate": rate, "seed": at}, last) for rate, own in groups.items() for at, last in enumerate(own)
    ]
    with caplog.at_level(logging.INFO):
        ranking.report(
            [ranking.Score(str(at), labels, metric, last, last + 1) for at, (labels, last) in enumerate(jobs)]
        )
    assert " ".join(caplog.messages[1].split()) == first and verdict in caplog.messages[-1]
    assert len(caplog.messages) == len(groups) + 2
