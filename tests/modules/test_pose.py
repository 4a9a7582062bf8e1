import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.io import savemat

import datamods
from datamods import Cache, DataError
from datamods.modules.pose.annotations import read_annotations
from datamods.modules.pose.skeletons import load_skeleton
from datamods.pipeline.account import account
from datamods.pipeline.cache.folder import folder_size
from datamods.tasks import PoseEstimation
from datamods.tasks.peaks import decode_heatmaps
from datamods.tasks.pose import coco_results, oks
from tests.support import everything, example, gaussians, joined, people, pixels, save, take, write_records

GEOMETRY = [f"data.augment.{op}.p=0.6" for op in ("flip_vertical", "rot90", "shift", "jitter", "resized_crop")]


def records(*all_maps):
    side = len(all_maps[0])
    return write_records(
        "pose.tfrecords", (example(image=pixels(0, side, side).tobytes(), heatmaps=maps) for maps in all_maps)
    )


def scored(module, change=lambda heatmaps: heatmaps):
    task, rows = PoseEstimation(module), everything(module)
    heatmaps = tf.constant(change(rows["heatmaps"]))
    rows = {name: np.asarray(value) for name, value in task.score(rows, heatmaps).items()} | {
        "loss": task.loss(rows, heatmaps).numpy()
    }
    return task, rows, task.summarise("train", rows)


@pytest.fixture
def coco(real):
    """A file of 12 people with COCO's joints."""
    if real:
        return real / "keypoints/coco/test_coco.json"

    def complete(raw):
        for person in raw["annotations"]:
            person |= {"area": 1200, "num_keypoints": 17, "iscrowd": 0}

    return people(names=load_skeleton("coco").names, change=complete)


def test_a_dot_on_a_joint_the_keypoint_and_the_peak_agree_under_every_op(coco):
    raw = json.loads(coco.read_text())
    wrists = [person for person in raw["annotations"] if person["keypoints"][3 * 9 + 2]]  # The left wrist is joint 9.
    photos = {image["id"]: image for image in raw["images"]}
    for person in wrists:  # Each gets a copy of the photo, whose red channel holds the dot alone.
        image = np.array(Image.open(coco.parent / photos[person["image_id"]]["file_name"]))
        y, x = np.mgrid[: image.shape[0], : image.shape[1]] - np.reshape(person["keypoints"][28:26:-1], (2, 1, 1))
        image[..., 0] = np.rint(255 * np.exp(-(x**2 + y**2) / (2 * max(max(person["bbox"][2:]) / 70, 1) ** 2)))
        save(f"{person['id']}.png", image, compress_level=0)
        person |= {"image_id": person["id"], "keypoints": [0] * 27 + person["keypoints"][27:30] + [0] * 21}
    images = [{"id": person["id"], "file_name": f"{person['id']}.png"} for person in wrists]
    Path("dots.json").write_text(json.dumps(raw | {"images": images, "annotations": wrists}))
    no_mixing = ["data.augment.hue.p=0", "data.augment.saturation.p=0"]
    module = datamods.load(
        "pose", "data.path=dots.json", "data.size=[128,96]", "data.val_fraction=0", *GEOMETRY, *no_mixing
    )
    batch = joined(take(module.train_dataset(), 8))
    peaks = 4 * decode_heatmaps(batch["heatmaps"][..., :-1])[0].numpy()
    seen = np.argwhere(batch["visible"] & (np.abs(batch["keypoints"] - [48, 64]) < [38, 54]).all(axis=-1))
    compared = []
    for row, joint in seen:
        point = batch["keypoints"][row, joint]
        left, top = point.astype(int) - 5
        patch = batch["image"][row, top : top + 11, left : left + 11, 0]
        if np.ptp([*patch[[0, -1]].ravel(), *patch[:, [0, -1]].ravel()]) > 0.15:
            continue  # Grey padding reaches into the patch, or the dot is zoomed past it.
        compared.append(joint)
        weights, places = (patch - (patch.max() + patch.min()) / 2).clip(0), np.arange(11) + 0.5
        dot = [left + weights.sum(axis=0) @ places / weights.sum(), top + weights.sum(axis=1) @ places / weights.sum()]
        np.testing.assert_allclose(dot, point, atol=0.5)
        np.testing.assert_allclose(peaks[row, joint], point, atol=0.01)
    assert len(compared) > 50 and set(compared) == {9, 10}
    assert not batch["heatmaps"][..., :-1].max(axis=(1, 2))[~batch["visible"]].any()


@pytest.mark.parametrize(
    ("name", "count", "labelled", "first"),
    [("coco", 12, 181, (367, 81)), ("aic", 9, 101, (313, 201)), ("mpii", 5, 76, (803, 710)),
     ("onehand10k", 4, 63, (-0.5, -0.5)), ("freihand", 8, 168, (75.09, 114.79))],
)  # fmt: skip
def test_true_heatmaps_of_the_real_files_score_perfectly(shared, name, count, labelled, first):
    module = datamods.Pose(path=shared / f"keypoints/{name}/test_{name}.json", val_fraction=0)
    _, rows, metrics = scored(module)
    assert (len(rows["loss"]), rows["labelled"].sum()) == (count, labelled)
    np.testing.assert_allclose(rows["source_keypoints"][0, 0] - 0.5, first, atol=0.001)
    assert (metrics["pck@0.05"], metrics["loss"], metrics.get("oks", 1)) == (1, 0, pytest.approx(1, abs=1e-4))
    assert module.layout.mirror and (name == "mpii") == (module.layout.sigmas is None)


@pytest.mark.parametrize("name", ["coco", "aic", "mpii", "hand"])
def test_true_heatmaps_of_made_up_files_score_perfectly(name):
    path = people(names=load_skeleton(name).names)
    _, rows, metrics = scored(datamods.Pose(path=path, val_fraction=0, skeleton=name))
    written = np.array([person["keypoints"] for person in json.loads(path.read_text())["annotations"]])
    np.testing.assert_array_equal(rows["source_keypoints"] - 0.5, written.reshape(12, -1, 3)[..., :2])
    assert (metrics["pck@0.05"], metrics["loss"], metrics.get("oks", 1)) == (1, 0, pytest.approx(1, abs=1e-4))


def test_pycocotools_accepts_the_export_and_agrees_on_oks(coco, tmp_path):
    module = datamods.Pose(path=coco, val_fraction=0)
    task, rows, metrics = scored(module)
    assert metrics["pck@0.05"] == 1 and task.export("train", rows, tmp_path)["coco_ap"] == 1
    task, rows, metrics = scored(module, lambda heatmaps: np.roll(heatmaps, 1, axis=2))
    task.export("train", rows, tmp_path)
    truth = COCO(coco)
    scorer = COCOeval(truth, truth.loadRes("keypoints_train_results.json"), "keypoints")
    scorer.evaluate()
    theirs = np.concatenate(
        [table[:, [p["num_keypoints"] > 0 for p in scorer._gts[key]]].max(axis=0) for key, table in scorer.ious.items()]
    )
    np.testing.assert_allclose(np.sort(oks(rows, module.layout.sigmas)), np.sort(theirs), atol=1e-3)
    assert 0.2 < metrics["oks"] < 0.95 and len(coco_results(rows)) == 12


def test_pckh_with_mpiis_head_boxes(real):
    path = real / "keypoints/mpii" if real else people(count=3, names=load_skeleton("mpii").names)
    sides = np.array([1000, 1000, 1000, 1, 1, *[1] * (not real)])
    savemat("gt_valid.mat", {"headboxes_src": np.array([[0 * sides] * 2, [sides] * 2])})
    module = datamods.Pose(path=path, val_fraction=0, head_boxes="gt_valid.mat")
    _, rows, metrics = scored(module, lambda heatmaps: np.roll(heatmaps, 1, axis=2))
    counted = np.delete(rows["labelled"], [6, 7], axis=1).sum(axis=1)
    assert metrics["pckh@0.5"] == pytest.approx(counted[:3].sum() / counted.sum())


def test_ai_challengers_own_json_has_its_own_flags():
    save("images/a.jpg", pixels(0, 50, 50))
    joints = [10, 20, 1, 11, 21, 2] + [0, 0, 3] * 12
    entry = {
        "image_id": "a",
        "human_annotations": {"human1": [5, 5, 25, 45]},
        "keypoint_annotations": {"human1": joints},
    }
    Path("aic.json").write_text(json.dumps([entry]))
    rows = everything(datamods.Pose(path="aic.json"))
    assert (rows["visible"][0, :3].tolist(), rows["scored"][0, :3].tolist()) == (
        [True, True, False],
        [True, False, False],
    )
    assert rows["area"] == 801
    np.testing.assert_allclose(rows["box"][0], [64, 64, 128 / 1.25 / 2, 128 / 1.25], rtol=1e-6)


def test_rotation_shows_the_real_photo_and_original_shows_the_crop_before_it():
    path = people(
        count=1,
        change=lambda raw: raw.update(
            annotations=[raw["annotations"][0] | {"bbox": [32, 22, 16, 16], "keypoints": [40, 30, 2] * 3}]
        ),
    )
    save("people/0.png", pixels(0, 60, 80) // 8)
    module = datamods.Pose(path=path, size=32, original=True, augment={"rotate": datamods.augment.Rotate(degrees=90)})
    (batch,) = take(module.train_dataset())
    assert batch["image"].max() < 0.13
    np.testing.assert_array_equal(batch["original"], everything(module)["image"].repeat(16, axis=0))


def test_people_of_one_photo_stay_in_one_split_and_crowds_are_counted():
    def change(raw):
        raw["annotations"] += [raw["annotations"][0] | {"iscrowd": 1}, raw["annotations"][0] | {"keypoints": [0] * 9}]

    module = datamods.Pose(path=people(change=change), val_fraction=0.5)
    held = module.split("val").index
    assert len(held) == 6 and (held[::2] + 1 == held[1::2]).all() and not (held[::2] % 2).any()
    assert "12 people; left out 1 crowd and 1 unlabelled" in "".join(account(module))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda raw: Path("people/1.png").unlink(), r"annotation 102: its image .*1.png is missing"),
        (
            lambda raw: raw["annotations"][3]["keypoints"].extend([1, 1, 1]),
            "annotation 103: it has 4 joints, but the skeleton has 3",
        ),
        (
            lambda raw: raw["annotations"][4]["keypoints"].__setitem__(0, float("nan")),
            "annotation 104: .*not a finite coordinate",
        ),
        (lambda raw: raw["images"][0].update(height=80, width=60), "annotation 100: .*joints would be misplaced"),
    ],
)
def test_a_bad_annotation_is_named(change, message):
    with pytest.raises(DataError, match=message):
        datamods.Pose(path=people(change=change)).prepare()


def test_records_give_sub_pixel_joints_and_the_same_maps_from_a_small_cache():
    joints = [(10.3, 20.75), (0.2, 31.1), None, (-1.5, 7)] + [(5 + at, 9.5) for at in range(10)]
    maps = [gaussians(joints, 32, sigma) for sigma in (2, 1)]
    path = records(*maps * 10)
    rows = everything(datamods.Pose(path=path, heatmap_size=32, val_fraction=0, cache=Cache(dir="cache")))
    np.testing.assert_allclose(
        rows["keypoints"][:2, [0, 1, 3]] - 0.5, [[joints[0], joints[1], joints[3]]] * 2, atol=1e-3
    )
    assert rows["visible"][0, :4].tolist() == [True, True, False, False]
    np.testing.assert_allclose(rows["heatmaps"][0], gaussians([*joints[:3], None, *joints[4:]], 32), atol=1e-4)
    np.testing.assert_allclose(rows["image"][0], pixels(0, 32, 32)[..., ::-1] / 255, atol=1e-7)
    assert folder_size(Path("cache")) < path.stat().st_size / 10


def test_records_are_mirrored_only_when_their_layout_is_known(caplog):
    module = datamods.Pose(
        path=records(gaussians([(at, 5) for at in range(14)], 32)), augment={"flip": datamods.augment.FlipIfPaired()}
    )
    np.testing.assert_allclose(take(module.train_dataset())[0]["keypoints"][:, 0], [[0.5, 5.5]] * 16, atol=1e-3)
    assert "flip is off" in caplog.text
    module = module.replace(augment={"flip": datamods.augment.Flip(p=1)})
    np.testing.assert_allclose(
        take(module.replace(skeleton="aic").train_dataset())[0]["keypoints"][0, 0], [28.5, 5.5], atol=1e-3
    )
    with pytest.raises(DataError, match="record 0: it has 14 joints, but the skeleton has 17"):
        module.replace(skeleton="coco").prepare()


def test_maps_that_are_not_one_gaussian_are_warped_as_maps():
    two = np.maximum(gaussians([(8, 8), (20, 4), None], 32), gaussians([(20, 25), (20, 4), None], 32))
    two[10:14, 3:20, 2] = -0.7
    two[..., -1] = 1 - two[..., :-1].max(axis=-1)
    skeleton = datamods.Skeleton(names=list("abc"), flip_pairs=[(0, 1)])
    module = datamods.Pose(
        path=records(gaussians([(1, 1)] * 3, 32), two), heatmap_size=32, val_fraction=0, skeleton=skeleton
    )
    assert everything(module)["visible"][1].tolist() == [False, True, False] and "flip" not in module.ops()
    with pytest.raises(datamods.ConfigError, match="directions, which would not turn"):
        module.train_dataset()
    (batch,) = take(module.replace(augment={"flip": datamods.augment.Flip(p=1)}).train_dataset())
    np.testing.assert_allclose(batch["heatmaps"][batch["index"] == 1][0], two[:, ::-1][..., [1, 0, 2, 3]], atol=1e-6)
    (batch,) = take(module.replace(augment={"zoom": datamods.augment.Zoom(scale=0.4)}).train_dataset())
    assert (batch["heatmaps"][:, 0, 0] == [0, 0, 0, 1]).all()


def test_a_joint_without_a_label_has_no_loss():
    module = datamods.Pose(
        path=people(count=1, change=lambda raw: raw["annotations"][0]["keypoints"].__setitem__(2, 0))
    )
    _, rows, _ = scored(module, lambda heatmaps: heatmaps + np.float32([1, 0, 0, 0]))
    assert rows["loss"][0] == 0 < rows["loss"][1]


def test_annotations_are_parsed_once_and_again_when_they_or_their_cache_change(monkeypatch, cli):
    path, read, parses = people(change=lambda raw: raw["annotations"][3].pop("image_id")), read_annotations, []
    monkeypatch.setattr("datamods.modules.pose.listing.read_annotations", lambda *a: parses.append(1) or read(*a))

    def joints(**cache):
        module = datamods.Pose(path=path, size=32, val_fraction=0, skip_bad=True, cache={"dir": "cache", **cache})
        assert "annotation 103: the entry 'image_id' is missing" in module.split("train").table.skipped[0]
        return everything(module)["source_keypoints"].tolist()

    def typed():
        entries = json.loads(path.read_text())["annotations"]
        return [(np.reshape(e["keypoints"], (-1, 3))[:, :2] + 0.5).tolist() for e in entries if "image_id" in e]

    assert (joints(), joints(), len(parses)) == (typed(), typed(), 1)
    before, status = typed(), path.stat()
    path.write_text(path.read_text().replace('"keypoints": [2', '"keypoints": [1'))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cli("cache", "data.cache.dir=cache").out.count("stale") == 2
    assert before != typed() == joints() and len(parses) == 2
    os.truncate(next(Path("cache").glob("parsed-*/*/field-0.bin")), 200)
    assert (joints(), joints(), len(parses)) == (typed(), typed(), 3)
    assert joints(dir="small", budget=10) == joints(dir="unused", enabled=False) == typed()
    assert not list(Path("small").rglob("field-*")) and not Path("unused").exists()
