"""The steps of top-down pose's published recipes."""

import contextlib
import io
import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import stats

import datamods
from datamods import ConfigError, DataError
from datamods.augment import HalfBody, Rotate, Shift, Widen, Zoom
from datamods.augment.ops import Stored
from datamods.draws import Draws
from datamods.modules.pose.detections import rescored, survivors
from datamods.modules.pose.skeletons import load_skeleton
from datamods.tasks import PoseEstimation
from datamods.training.options import Options
from datamods.training.steps import Scorer
from tests.support import everything, experiment, people, save

NAMES = load_skeleton("coco").names
SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000


def recipe(*overrides, name="coco_hrnet"):
    return experiment(name, "data.val_fraction=0", "data.batch_size=4", *overrides)


def draws(count=20_000):
    return Draws(np.arange(count, dtype=np.uint64))


def one_person(box, joints, side=240):
    def change(raw):
        raw["images"] = [{"id": 0, "file_name": "0.png"}]
        raw["annotations"] = [raw["annotations"][0] | {"bbox": box, "keypoints": np.ravel(joints).tolist()}]

    path = people(count=1, names=NAMES, change=change)
    save("people/0.png", np.full((side, side, 3), 255, np.uint8))
    return path


def scorer(module, model, **options):
    return Scorer(tf.distribute.OneDeviceStrategy("/cpu:0"), PoseEstimation(module, **options), model, Options())


def test_the_published_box_and_target():
    joints = np.zeros((17, 3))
    joints[:3] = [[41.0625, 101.0625, 2], [200, 100, 1], [30, 60, 1]]  # The first is at the centre of a cell.
    rows = everything(recipe(f"data.path={one_person([10, 20, 60, 160], joints)}"))
    (scale, origin), maps = rows["to_source"][0], rows["heatmaps"][0]
    np.testing.assert_allclose([origin + scale * (96, 128), scale * (192, 256)], [[40, 100], [150, 200]], rtol=1e-6)
    assert maps.shape == (64, 48, 17) and maps[32, 24:26, 0] == pytest.approx([1, 0.8825], abs=1e-4)
    assert rows["visible"][0].tolist() == maps.any(axis=(0, 1)).tolist() == [True, False, True] + [False] * 14


@pytest.mark.parametrize(("name", "scale", "degrees"), [("coco_simple_baseline", 0.3, 40), ("coco_hrnet", 0.35, 45)])
def test_the_papers_scale_and_rotation(name, scale, degrees):
    ops, normal = (
        recipe(f"data.path={people(names=NAMES)}", name=name).ops(),
        np.random.default_rng(0).normal(size=20_000),
    )
    assert {key: op.p for key, op in ops.items() if key != "half_body"} == {"rotate": 0.6, "flip": 0.5, "widen": 1}
    widths, turns = 1 / ops["widen"].matrix(draws(), (256, 192))[:, 0, 0], ops["rotate"].matrix(draws(), (256, 192))
    assert stats.ks_2samp(widths.round(6), (1 + scale * normal.clip(-1, 1)).round(6)).pvalue > 0.001
    assert np.isclose(np.abs(widths - 1), scale).mean() == pytest.approx(0.32, abs=0.01)
    angles = np.degrees(np.arctan2(turns[:, 1, 0], turns[:, 0, 0]))
    assert stats.ks_2samp(angles.round(6), (degrees * normal.clip(-2, 2)).round(6)).pvalue > 0.001


def test_mmposes_truncated_draws():
    size, spread = (25_600, 19_200), {"spread": "truncated"}
    shifts = Shift(fraction=0.16, **spread).matrix(draws(), size)[:, :2, 2] / size[::-1] / 0.16
    widths = (1 / Widen(fraction=0.5, **spread).matrix(draws(), size)[:, 0, 0] - 1) / 0.5
    angles = np.degrees(np.arcsin(Rotate(degrees=80, **spread).matrix(draws(), size)[:, 1, 0])) / 80
    assert all(
        stats.kstest(values, stats.truncnorm(-1, 1).cdf).pvalue > 0.001 for values in (*shifts.T, widths, angles)
    )


@pytest.mark.parametrize(
    ("labelled", "chances"),
    [(range(17), (0.7, 0.3)), (range(13), (1, 0)), (range(8), (0, 0)), ([0, *range(9, 17)], (0.7, 0.3))],
)
def test_half_body_frames_one_half(labelled, chances):
    points, known = np.random.default_rng(0).uniform(0, 200, (17, 2)), np.isin(np.arange(17), labelled)
    fields = {"keypoints": np.tile(points, (4000, 1, 1)), "visible": np.tile(known, (4000, 1))}
    stored = Stored(size=(256, 192), sides=None, boxes=np.zeros((4000, 4)), fields=fields)
    found = HalfBody(lower=load_skeleton("coco").lower_half).reframe(draws(4000), stored)
    for half, chance in zip((points[:11][known[:11]], points[11:][known[11:]]), chances):
        if len(half):
            height = 1.5 * max(np.ptp(half[:, 1]), np.ptp(half[:, 0]) * 4 / 3)
            box = np.tile(half.mean(axis=0), 2) + np.array([-3, -4, 3, 4]) * height / 8
            assert np.isclose(found, box).all(axis=1).mean() == pytest.approx(chance, abs=0.025)
    assert found.any() == any(chances)


def test_half_body_centres_the_half_in_the_batch_and_needs_to_know_it():
    module = datamods.Pose(path=people(names=NAMES), size=64, augment={"half": HalfBody(p=1, upper_chance=0)})
    np.testing.assert_allclose(module.sample(np.arange(8))["keypoints"][:, 11:].mean(axis=1), 32, atol=1e-3)
    with pytest.raises(ConfigError, match="needs `lower`"):
        module.replace(path=people("hands")).prepare()


def test_the_surroundings_grow_with_the_ops_and_evaluation_stays_the_same():
    path = one_person([380, 380, 40, 40], [[400, 400, 2]] * 17, side=800)
    wide = datamods.Pose(path=path, size=64, augment={"zoom": Zoom(scale=0.5), "rotate": Rotate(degrees=180)})
    assert (
        wide.sample(np.arange(64))["image"].min()
        > 0.99
        > wide.replace(context=1.3).sample(np.arange(64))["image"].mean()
    )
    usual = datamods.Pose(path=people("more"), size=16, padding=0.5, val_fraction=0)
    np.testing.assert_equal(everything(usual.replace(augment=wide.augment)), everything(usual))
    swept = (
        datamods.load("pose", f"data.path={path}", f"data.augment.rotate.degrees={angle}") for angle in (0, 15, 30)
    )
    assert {module.data.table().source.cropping.context for module in swept} == {1.3}


@pytest.mark.parametrize("background", [False, True])
def test_with_weights_an_ordinary_loss_ignores_unlabelled_joints(background):
    def unlabel(raw):
        for entry in raw["annotations"]:
            entry["keypoints"][5] = 0

    module = datamods.Pose(path=people(change=unlabel), size=32, batch_size=4, background=background, augment=None)
    maps = 3 + background
    head = keras.layers.Conv2D(maps, 4, 4, kernel_initializer="zeros", bias_initializer="ones")
    model = keras.Sequential([keras.Input((32, 32, 3)), head, keras.layers.Reshape((8, 8, maps, 1))])
    model.compile("sgd", "mse")
    model.fit(
        module.train_pairs(weights=True),
        steps_per_epoch=1,
        validation_data=module.eval_pairs(weights=True),
        verbose=0,
        shuffle=False,
    )
    assert (head.bias.numpy() != 1).tolist() == [True, False, True, False][:maps]


def blobs(symmetric):
    """Finds colours. If `symmetric`, a right joint's filter is the mirror image of the left one's."""
    layer = keras.layers.Conv2D(17, 4, 4, activation="sigmoid")
    model, filters = (
        keras.Sequential([keras.Input((64, 48, 3)), layer]),
        np.random.default_rng(0).normal(0, 0.1, (4, 4, 3, 17)),
    )
    if symmetric:
        filters[..., 0], filters[..., 2::2] = filters[..., 0] + filters[:, ::-1, :, 0], filters[:, ::-1, :, 1::2]
    layer.set_weights([filters, np.zeros(17)])
    return model


def test_the_flip_test_leaves_a_symmetric_model_as_it_is():
    module = recipe(f"data.path={people(names=NAMES)}", "data.size=[64,48]", "data.padding=0.5")
    for symmetric in (True, False):
        off, on = (scorer(module, blobs(symmetric), flip_test=flip).rows("train") for flip in (False, True))
        assert (np.abs(on["predicted"] - off["predicted"]).max() < 0.05) == symmetric
    with pytest.raises(ConfigError, match="which joints swap"):
        PoseEstimation(datamods.Pose(path=people("odd", names=("a", "b"))), flip_test=True)


def test_rescoring_and_suppression():
    assert rescored(np.array([0.9, 0.9]), np.array([[0.8, 0.6, 0.1], [0.1, 0.2, 0]])) == pytest.approx([0.63, 0])
    edge = np.sqrt(-np.log(0.9) * 8 * 0.05**2 * 150)  # Where the similarity is 0.9, for areas of 100 and 200.
    points = np.array([0, 0.99 * edge, -1.01 * edge, 0])[:, None, None] * [[1, 0]]
    kept = survivors(np.array([7, 7, 7, 8]), points, np.array([100, 200, 200, 100]), np.array([4, 3, 2, 1]), [0.05])
    assert kept.tolist() == [0, 2, 3]


class Knowing(keras.Model):
    """Gives prepared maps in the order of its calls."""

    def __init__(self, maps):
        super().__init__()
        self.batches = iter(np.resize(maps, (-(-len(maps) // 4), 4, *maps.shape[1:]))).__next__

    def call(self, images):
        return tf.ensure_shape(tf.numpy_function(lambda: self.batches(), [], tf.float32), [4, 64, 48, 17])


def test_average_precision_from_a_box_file_is_pycocotools(real):
    """The poses are made here, from the boxes alone. The last photo has nobody in it, and a confident false box."""
    source = next(real.glob("keypoints/coco/*.json")) if real else people(names=NAMES)
    raw, rng, boxes, poses = json.loads(source.read_text()), np.random.default_rng(0), [], []
    for entry in raw["annotations"]:
        entry |= {
            "iscrowd": 0,
            "area": entry.get("area", 1200),
            "num_keypoints": sum(map(bool, entry["keypoints"][2::3])),
        }
    raw["images"].append(raw["images"][0] | {"id": 10**7})
    Path("val.json").write_text(json.dumps(raw | {"info": {}}))
    labelled = sorted((e for e in raw["annotations"] if e["num_keypoints"]), key=lambda entry: entry["image_id"])
    for entry in [*labelled, labelled[0] | {"image_id": 10**7}]:
        for noise in (0.02, 0.021, 0.08):
            box = np.add(entry["bbox"], rng.uniform(0, 2, 4))
            boxes.append(
                {"image_id": entry["image_id"], "category_id": 1, "bbox": box.tolist(), "score": rng.uniform()}
            )
            errors = np.random.default_rng(entry["id"]).normal(0, noise * np.sqrt(entry["area"]), (17, 2))
            poses.append(np.clip(np.reshape(entry["keypoints"], (17, 3))[:, :2] + errors, box[:2], box[:2] + box[2:]))
    Path("boxes.json").write_text(json.dumps([*boxes, boxes[0] | {"category_id": 2}]))
    heights, maps, results = rng.uniform(0.1, 1, (len(boxes), 17)), [], []
    for box, pose, height in zip(boxes, poses, heights):
        cell = 1.25 * max(box["bbox"][3], box["bbox"][2] * 4 / 3) / 64
        x, y = ((pose + 0.5 - box["bbox"][:2] - np.divide(box["bbox"][2:], 2)) / cell + (23.5, 31.5)).T
        peaks = np.exp(-((np.arange(48)[:, None] - x) ** 2 + (np.arange(64)[:, None, None] - y) ** 2) / 8)
        maps.append(np.float32(height * peaks / peaks.max(axis=(0, 1))))
        score, area = box["score"] * height[height > 0.2].mean(), 64 * 48 * cell**2
        results.append(
            box | {"score": score, "area": area, "pose": pose, "keypoints": np.c_[pose, height].ravel().tolist()}
        )
    kept = []
    for one in sorted(results, key=lambda result: -result["score"]):
        rivals = (other for other in kept if other["image_id"] == one["image_id"])
        errors = (((one["pose"] - r["pose"]) ** 2).sum(axis=1) / (one["area"] + r["area"]) for r in rivals)
        if all(np.exp(-error / (2 * SIGMAS) ** 2).mean() <= 0.9 for error in errors):
            kept.append(one)
    with contextlib.redirect_stdout(io.StringIO()):
        plain = [{key: one[key] for key in ("image_id", "category_id", "score", "keypoints")} for one in kept]
        theirs = COCOeval(truth := COCO("val.json"), truth.loadRes(plain), "keypoints")
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()

    module = recipe("data.path=val.json", f"data.image_dir={source.parent}", "data.boxes_path=boxes.json")
    task = PoseEstimation(module).second_pass("train")
    second = Scorer(tf.distribute.OneDeviceStrategy("/cpu:0"), task, Knowing(np.array(maps)), Options())
    ours = second.exported("train", second.rows("train"), Path())
    assert len(json.loads(Path("keypoints_train_detector_results.json").read_text())) == len(kept) < len(boxes)
    assert list(ours.values()) == pytest.approx(theirs.stats[:3], abs=1e-6) and 0.1 < ours["detector_coco_ap"] < 0.95


def test_training_and_eval_score_a_box_file_and_refuse_a_wrong_one_at_the_start(cli):
    good = [{"image_id": image, "category_id": 1, "bbox": [5, 10, 30, 40], "score": 0.5} for image in range(6)]
    Path("boxes.json").write_text(json.dumps(good))
    settings = ["data=pose", f"data.path={people(names=NAMES)}", "data.size=32", "model.width=4", "model.stages=1"]
    cli("train", *settings, "data.boxes_path=boxes.json", "trainer.steps=1", "trainer.pictures=0", "hydra.run.dir=run")
    cli("eval", "run", "--out", "again")
    scored = [
        json.loads(Path(folder, "keypoints_val_detector_results.json").read_text()) for folder in ("run", "again")
    ]
    annotated = json.loads(Path("run/keypoints_val_results.json").read_text())
    assert scored[0] == scored[1] and {one["image_id"] for one in scored[0]} == {one["image_id"] for one in annotated}
    for wrong, message in (({"image_id": 99}, "not among the images"), ({"bbox": [1, 2]}, "box 1: 'bbox' holds 2")):
        Path("boxes.json").write_text(json.dumps([good[0], good[1] | wrong]))
        with pytest.raises(DataError, match=message):
            PoseEstimation(datamods.Pose(path="people/people.json", boxes_path="boxes.json"))
