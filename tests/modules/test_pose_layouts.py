"""Pose annotations as labelling tools export them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import datamods
from datamods import ConfigError, DataError
from datamods.modules.pose.skeletons import Skeleton, load_skeleton, skeleton_from_names
from datamods.tasks import PoseEstimation
from tests.listing.support import make, names, told, write
from tests.support import everything, people, pixels, save, take

NAN = float("nan")


def pose(path, **settings):
    return datamods.Pose(**{"path": path, "size": 32, "val_fraction": 0} | settings)


def joints(module, split="train"):
    """Returns the joints in the photo's pixels, with None for those that are not labelled."""
    rows = everything(module, split)
    pairs = zip(rows["source_keypoints"].astype(float).round(2).tolist(), rows["labelled"])
    return [[tuple(point) if known else None for point, known in zip(*pair)] for pair in pairs]


def coco(path, photos):
    kinds = [{"id": 0, "name": "all"}, {"id": 1, "name": "bird", "keypoints": ["beak", "tail"], "skeleton": [[1, 2]]}]
    entries = [{"id": n, "image_id": n, "category_id": 1, "keypoints": [2, 3, 2, 6, 5, 1]} for n in range(len(photos))]
    images = [{"id": n, "file_name": name} for n, name in enumerate(photos)]
    return write(path, json.dumps({"categories": kinds, "images": images, "annotations": entries}))


@pytest.mark.parametrize(
    ("joints", "pairs"),
    [
        (["left_ear", "right_ear", "LF_paw", "RF_paw", "LR_paw", "RR_paw"], [(0, 1), (2, 3), (4, 5)]),
        (["snout", "FL paw", "FR paw", "TailBase", "spine2", "upper_lip"], [(1, 2)]),
        (["lknee", "backleftpaw", "rknee", "backrightpaw", "mid_hip"], [(0, 2), (1, 3)]),
        (["nose", "tail_tip"], []),
        (["left_ear", "right_ear", "paw1", "paw2"], None),
        (["left_ear", "right_ear", "pata_izq", "pata_der"], None),
        (["left_ear", "right_ear", "front_paw"], None),
        (["nose", "shoulder"], None),
        (["nose", "mouth_1", "mouth_2"], None),
    ],
)
def test_flips_need_every_joint_to_be_paired_or_central(joints, pairs):
    assert skeleton_from_names(joints, []).flip_pairs == pairs


@pytest.mark.parametrize("asked", ["flip.p=0.5", "flip_vertical.p=0.2"])
def test_an_asked_flip_with_unknown_pairs_prints_a_file_that_works_once_filled_in(asked):
    settings = [f"data.path={people(names=('left ear', 'right ear', 'port', 'starboard'))}", "data.size=32"]
    assert "flip" not in datamods.load("pose", *settings).ops()
    with pytest.raises(ConfigError, match="which joints then swap is unknown") as refusal:
        datamods.load("pose", *settings, f"data.augment.{asked}")
    form = str(refusal.value).partition("\n\n")[2]
    with pytest.raises(ConfigError, match="not a skeleton"):
        load_skeleton(write("skeleton.yaml", form))
    write("skeleton.yaml", form.replace("FILL_IN]", "[2, 3]]"))
    module = datamods.load("pose", *settings, f"data.augment.{asked}", "data.skeleton=skeleton.yaml")
    assert module.layout.mirror == (1, 0, 3, 2) and module.ops()["flip"].p == 0.5 and take(module.train_dataset())


@pytest.mark.parametrize("box", [None, [], [0, 0, 0, 0], [9, 9, 0, 0], [NAN] * 4])
def test_an_empty_box_is_the_one_around_the_joints_or_the_whole_photo(box):
    def change(raw):
        raw["annotations"][0].update(bbox=box, keypoints=[10, 20, 2, 40, 30, 1, NAN, NAN, 0])
        raw["annotations"][1].update(bbox=box, keypoints=[-1, -1, -1, 50, 30, 2, -1, -1, 1])

    module = pose(people(count=1, change=change))
    assert joints(module) == [[(10.5, 20.5), (40.5, 30.5), None], [None, (50.5, 30.5), None]]
    assert (everything(module)["box_side"].tolist(), everything(module)["area"].tolist()) == ([30, 80], [300, 4800])


def test_string_ids_absent_boxes_and_a_second_skeleton_are_scored_by_cocos_rules(tmp_path):
    def change(raw):
        raw["categories"] = [raw["categories"][0] | {"id": "p", "name": "person"}, {"id": 2, "keypoints": ["tip"]}]
        for image in raw["images"]:
            image["id"] = ["a7f", "007"][image["id"]]
        for entry in raw["annotations"]:
            entry.update(id=f"n{entry['id']}", image_id=["a7f", "007"][entry["image_id"]], category_id="p", bbox=None)
        raw["annotations"][0]["keypoints"][:3] = [NAN, NAN, 0]
        raw["annotations"].append({"image_id": "007", "category_id": 2, "keypoints": [9, 9, 2]})

    path = people(count=2, names=load_skeleton("coco").names, change=change)
    with pytest.raises(DataError, match=r"data.category to one of: person \(17 joints\), 2 \(1 joints\)"):
        pose(path).prepare()
    assert joints(pose(path, category=2)) == [[(9.5, 9.5)]]
    module = pose(path, category="person", size=64)
    task, batch = PoseEstimation(module), everything(module)
    rows = {name: np.asarray(value) for name, value in task.score(batch, batch["heatmaps"]).items()}
    assert task.export("train", rows, tmp_path)["coco_ap"] == pytest.approx(1)
    results = json.loads(Path("keypoints_train_results.json").read_text())
    assert [(one["image_id"], one["category_id"]) for one in results[1:3]] == [("a7f", "p"), ("007", "p")]


@pytest.mark.parametrize(
    ("field", "factor", "message"),
    [("keypoints", 0.01, "not pixels"), ("bbox", 0.01, "not pixels"), ("keypoints", 40, "none of its joints lies in")],
)
def test_coordinates_that_are_not_this_photos_pixels_are_refused(field, factor, message):
    def change(raw):
        for entry in raw["annotations"]:
            entry[field] = [
                v if field == "keypoints" and at % 3 == 2 else v * factor for at, v in enumerate(entry[field])
            ]

    with pytest.raises(DataError, match=message):
        pose(people(change=change)).prepare()


@pytest.mark.parametrize(
    ("annotations", "folder"),
    [("{}/_annotations.coco.json", "{}"), ("annotations/person_keypoints_{}.json", "images/{}")],
    ids=["Roboflow", "CVAT"],
)
def test_the_top_folder_of_an_export(annotations, folder):
    expected = {}
    for split, name in {"train": "Train", "val": "valid", "test": "test"}.items():
        coco(f"d/{annotations.format(name)}", ["0.jpg", "1.jpg"])
        make(*expected.setdefault(split, [f"d/{folder.format(name)}/{n}.jpg" for n in range(2)]))
    make("d/README.txt", f"d/{folder.format('Train')}/nobody.jpg"), write("d/annotations/instances.json", "{}")
    module = pose("d")
    assert names(module) == expected and joints(module, "test")[1] == [(2.5, 3.5), (6.5, 5.5)]
    assert re.search(r"ignored files: (1 .\w+(, |\n)){3}", told(module))


def test_photos_in_split_folders_of_one_file_are_held_out():
    make("d/train/0.png", "d/test/1.png")
    assert names(pose(coco("d/all.json", ["train/0.png", "test\\1.png"]))) == {
        "train": ["d/train/0.png"],
        "test": ["d/test/1.png"],
    }


@pytest.mark.parametrize(
    ("shape", "line"), [(3, "0 .5 .5 .5 .8 .25 .2 2 0 0 0 .75 .5 1.000"), (2, "0 .5 .5 .5 .8 .25 .2 0 0 .75 .5")]
)
@pytest.mark.parametrize("roboflow", [False, True])
def test_yolo_pose(roboflow, shape, line):
    place = "d/{1}/{0}/{2}" if roboflow else "d/{0}/{1}/{2}"
    for split in ("train", "val"):
        save(place.format("images", split, "a.b.png"), pixels(len(split), 30, 40))
        write(place.format("labels", split, "a.b.txt"), f"{line}\n{line}\n")
    make(place.format("images", "train", "background.png"))
    folder = "../{}/images" if roboflow else "images/{}"
    stated = "".join(f"{split}: {folder.format(split)}\n" for split in ("train", "val", "test"))
    path = write("d/data.yaml", f"path: /home/them/d\n{stated}kpt_shape: [3, {shape}]\nflip_idx: [2, 1, 0]\n")
    for module in (pose(path), pose("d")):
        assert joints(module, "val") == [[(10, 6), None, (30, 15)]] * 2 and module.layout.mirror == (2, 1, 0)
        assert names(module)["train"][1] == place.format("images", "train", "a.b.png, line 2")
        assert "ignored files: 1 .png" in told(module) and everything(module)["box_side"].tolist() == [24, 24]
    with pytest.raises(DataError, match="Give data.path the data set's data.yaml"):
        pose(place.format("labels", "val", "a.b.txt")).prepare()


@pytest.mark.parametrize("photo", ["labeled-data/v1/i.png", "labeled-data\\v1\\i.png", "labeled-data,v1,i.png"])
def test_deeplabcut_with_several_animals(photo):
    make("p/labeled-data/v1/i.png", side=32)
    gap = "," * photo.count(",")
    lines = ["scorer" + gap + ",me" * 10, f"individuals{gap}" + ",a" * 4 + ",b" * 4 + ",single" * 2]
    lines += [f"bodyparts{gap}" + ",snout,snout,tail,tail" * 2 + ",cup,cup", f"coords{gap}" + ",x,y" * 5]
    text = "\n".join([*lines, f"{photo},10.5,20,4,5,,,7,8,1,1"])
    path = write("p/labeled-data/v1/CollectedData_me.csv", text)
    write("p/training-datasets/CollectedData_me.csv", text)
    european = write("p/saved.csv", text.replace(",", ";").replace("10.5", "10,5"))
    for module in map(pose, (path, "p", european)):
        assert joints(module) == [[(11, 20.5), (4.5, 5.5)], [None, (7.5, 8.5)]]
        assert module.layout.names == ["snout", "tail"]


def test_a_table_of_24_joints_is_not_a_hand():
    make("i.png", side=128)
    with pytest.raises(DataError, match="a table in none of the layouts"):
        pose(write("joints.csv", "i.png" + "".join(f",{9 + 4 * j},{12 + 3 * j}" for j in range(24)))).prepare()


@pytest.mark.parametrize(("key", "values"), [("subset", ("train", "val")), ("isValidation", (0.0, 1.0))])
def test_entries_that_say_they_are_held_out(key, values):
    def change(raw):
        for image, value in zip(raw["images"], values):
            image[key] = value

    found = names(pose(people(count=2, change=change)))
    assert found["val"] == ["people/1.png, annotation 102", "people/1.png, annotation 103"] and len(found["train"]) == 2


def test_a_joint_is_drawn_on_the_side_that_its_name_gives():
    names = ["RF_paw", "LF_paw", "lwrist", "rwrist", "Right Ear", "lip", "root", "3"]
    assert Skeleton(names=names).sides == ["right", "left", "left", "right", "right", "", "", ""]
