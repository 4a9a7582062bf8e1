import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamods import DataError
from datamods.formats.arrays import read_array
from datamods.formats.kinds import is_video
from datamods.formats.text import read_json
from datamods.labelled.meta_dataset import read_spec, write_dataset
from datamods.modules.clips.lists import VideoList, read_class_index
from datamods.modules.pose.annotations import read_annotations
from datamods.modules.pose.skeletons import skeleton_from_names
from datamods.modules.pose.subjects import Person
from datamods.pipeline.labels import read_labels
from datamods.pipeline.listing.finder import Finder
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.lists import Lists
from datamods.pipeline.listing.scan import Scan
from tests.mutation import json_mutations, mutations
from tests.support import people

LISTED = [("a/x 1.avi", "run"), ("b/é.MP4", "high jump")]
LABEL_LINE = "hand 1.jpg 10 20 90 100 0 0 " + " ".join(f"{joint}.5 {50 + joint}" for joint in range(21))
AIC = [
    {
        "image_id": "a",
        "human_annotations": {"human1": [1, 2, 30, 40]},
        "keypoint_annotations": {"human1": [5, 6, 1] * 14},
    }
]
MPII = [{"image": "a.jpg", "joints": [[5, 6]] * 16, "joints_vis": [1] * 16, "center": [9, 9], "scale": 0.1}]


def rows_of(path):
    scan = Scan(path, "")
    return Lists(scan, [VideoList(scan.path, Hints(), Finder(is_video, "video_dir"))], Hints(), nested=False).rows


def listed(data):
    Path("list.csv").write_bytes(data)
    return [(os.path.relpath(row.file), row.label) for row in rows_of("list.csv")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "a/x 1.avi,run\nb/é.MP4,high jump",
        "path,label\r\na/x 1.avi,run\r\n\r\n,\r\nb/é.MP4,high jump\r\n",
        'My videos;;\n\nLabel;Notes;File\n"run";fine;a\\x 1.avi\n high jump ;;"b/é.MP4"\n',
        "# exported\n\tVIDEO\tClass\n0\ta/x 1.avi\trun\n1\tb/é.MP4\thigh jump\n",
        "a/x 1.avi  run\rb/é.MP4 high jump\r",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(text, encoding):
    assert listed(text.encode(encoding)) == LISTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.avi,1,2\nb.avi,3,4", "which column holds the label"),
        ("a.avi,run\nb.avi,\n", "line 2: expected a file and a label"),
        ("path,label\nv/a.avi,\nv/b.avi,", "line 2: expected a file and a label"),
        ("a.avi,run\n./a.avi,walk\n", "line 2.*already on line 1"),
        ("a.avi,run\né.avi,run", "line 2: the text is not UTF-8"),
    ],
)
def test_an_ambiguous_list_is_an_error_that_names_the_line(text, message):
    with pytest.raises(DataError, match=message):
        listed(text.encode("latin-1"))


def test_a_class_index_keeps_its_own_order():
    Path("classInd.txt").write_text("1 Hammering\r\n2 HammerThrow\r\n3 Archery\r\n")
    assert read_class_index("classInd.txt") == ["Hammering", "HammerThrow", "Archery"]


def test_made_up_specs_of_all_three_kinds():
    def node(name, *children):
        return {"wn_id": name, "children_ids": list(children)}

    common = {"name": "n", "class_names": dict(enumerate("abcd")), "images_per_class": dict(enumerate([5, 6, 7, 8]))}
    graphs = {"TRAIN": [node("top", "a", "b"), node("a"), node("b")], "VALID": [node("c")], "TEST": [node("d")]}
    kinds = {
        "": {"classes_per_split": {"TRAIN": 2, "VALID": 1, "TEST": 1}},
        "BiLevel": {
            "superclasses_per_split": dict.fromkeys(graphs, 1),
            "classes_per_superclass": dict(enumerate([2, 1, 1])),
        },
        "Hierarchical": {
            "split_subgraphs": graphs,
            "images_per_class": {"TRAIN": {"a": 5, "b": 6, "top": 11}, "VALID": {"c": 7}, "TEST": {"d": 8}},
        },
    }
    for (kind, entries), families in zip(kinds.items(), ([], [[0, 1], [2], [3]], [[0, 1]])):
        Path("spec.json").write_text(json.dumps(common | entries | {"__class__": f"{kind}DatasetSpecification"}))
        spec = read_spec("spec.json")
        assert (spec.splits, spec.counts, spec.families) == ([0, 0, 1, 2], [5, 6, 7, 8], families)


def test_ucf101s_own_lists(shared):
    folder = shared / "video/ucfTrainTestlist"
    names = read_class_index(folder / "classInd.txt")
    assert (len(names), names[6], names[83]) == (101, "BaseballPitch", "SoccerJuggling")
    assert names.index("Hammering") < names.index("HammerThrow")
    assert [len(rows_of(folder / f"{name}list01.txt")) for name in ("train", "test")] == [9537, 3783]


@pytest.mark.parametrize(
    "text",
    [LABEL_LINE, f"Hands\r\n\r\n{LABEL_LINE}\r\n", LABEL_LINE.replace(" ", ",").replace(",", " ", 1),
     "hand 1.jpg" + LABEL_LINE[10:].replace(" ", ";").replace(".", ",")],
)  # fmt: skip
def test_labels_txt_puts_the_wrist_last(text):
    Path("labels.txt").write_text(text)
    ((_, person),) = read_annotations("labels.txt").people
    assert (person.image, person.box.tolist()) == ("hand 1.jpg", [10, 20, 90, 100])
    assert person.points[[20, 0, 19]].tolist() == [[1, 50.5], [2, 51.5], [21, 70.5]]


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (["nose", "L_Eye", "RightEar", "r eye", "leftear"], [(1, 3), (2, 4)]),
        (["LShoulder", "RShoulder"], [(0, 1)]),
        (["kp1", "kp2"], None),
        (["left paw", "right paw", "left ear"], None),
    ],
)
def test_flip_pairs_follow_from_names_only_when_that_is_certain(names, pairs):
    assert skeleton_from_names(names, []).flip_pairs == pairs


@pytest.mark.parametrize(
    ("name", "classes", "images"),
    [
        ("aircraft", [70, 15, 15], 10000), ("cu_birds", [140, 30, 30], 11788), ("dtd", [33, 7, 7], 5640),
        ("mscoco", [0, 40, 40], 860001), ("quickdraw", [241, 52, 52], 50426266), ("traffic_sign", [0, 0, 43], 39209),
        ("vgg_flower", [71, 15, 16], 8189),
        ("omniglot", [883, 81, 659], 32460), ("ilsvrc_2012", [712, 158, 130], 1280764),
    ],
)  # fmt: skip
def test_all_nine_real_specs(shared, name, classes, images):
    spec = read_spec(shared / f"meta_dataset_specs/{name}_dataset_spec.json")
    assert (np.bincount(spec.splits).tolist(), sum(spec.counts)) == (classes, images)
    assert len(spec.families) == {"omniglot": 50, "ilsvrc_2012": 1011 + 200 + 180 - 1000}.get(name, 0)


def written_spec(folder, families=(), graph=False):
    write_dataset(folder, "n", list("abcd"), ["train", "train", "val", "val"], lambda *_: [b""], families, graph)
    return read_json(folder / "dataset_spec.json")


@pytest.mark.parametrize("pattern", ["../{}.tfrecords", "/etc/{}", "{0.__class__}", "{}_{}.tfrecords"])
def test_a_spec_cannot_point_outside_its_folder(pattern, tmp_path):
    Path("spec.json").write_text(json.dumps(written_spec(tmp_path / "set") | {"file_pattern": pattern}))
    with pytest.raises(DataError, match="plain file name"):
        read_spec("spec.json")


def test_pickles_are_never_loaded():
    np.save("objects.npy", np.array([{"a": 1}], object))
    with pytest.raises(DataError, match="objects.npy: cannot be loaded"):
        read_array("objects.npy")


def test_an_annotation_file_past_the_limit_is_refused_unread():
    with open("huge.json", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(DataError, match="over the limit of 1 GiB"):
        read_annotations("huge.json")


def assert_sane_or_our_error(path):
    try:
        found = read_annotations(path).people
    except DataError:
        return
    for person in (person for _, person in found if isinstance(person, Person)):
        assert np.isfinite([*person.points.ravel(), *person.box, person.head]).all()
        assert person.points.shape == (len(person.labelled), 2)


@settings(max_examples=600)
@given(data=st.data())
def test_mutated_annotations_are_sane_or_our_error(data):
    coco = json.loads((Path("people/people.json") if Path("people").exists() else people(count=1)).read_text())
    Path("a.json").write_text(json.dumps(data.draw(st.sampled_from([coco, AIC, MPII]).flatmap(json_mutations))))
    assert_sane_or_our_error("a.json")
    Path("labels.txt").write_bytes(data.draw(mutations(LABEL_LINE.encode())))
    assert_sane_or_our_error("labels.txt")


@pytest.mark.parametrize(("families", "graph"), [((), False), ([[0, 1], [2, 3]], False), ([[0, 1], [2, 3]], True)])
@settings(max_examples=200)
@given(data=st.data())
def test_a_mutated_spec_is_consistent_or_our_error(families, graph, tmp_path, data):
    sound = (
        read_json("set/dataset_spec.json") if Path("set").exists() else written_spec(tmp_path / "set", families, graph)
    )
    Path("spec.json").write_text(json.dumps(data.draw(json_mutations(sound))))
    try:
        spec = read_spec("spec.json")
    except DataError:
        return
    assert len(spec.names) == len(spec.counts) == 4
    assert spec.splits == [0, 0, 1, 1]


@settings(max_examples=400)
@given(text=mutations(b"path,label\na/x.avi,run\nb/y.avi,walk\nc/z.avi,sit\n"), index=mutations(b"1 A\n2 B\n3 C\n"))
def test_a_mutated_list_keeps_its_untouched_rows_or_is_our_error(text, index):
    Path("classInd.txt").write_bytes(index)
    try:
        rows, names = listed(text), read_class_index("classInd.txt")
    except DataError:
        return
    assert all(
        row in rows for row in [("b/y.avi", "walk"), ("c/z.avi", "sit")] if "\n{},{}\n".format(*row).encode() in text
    )
    assert len(set(names)) == len(names)


def test_numbered_labels_read_the_same_as_spreadsheets_write_them():
    assert read_labels(["12", "12.0", "12,0", "1.2E+1", " 12\0", 12], str).ids.tolist() == [12] * 6


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["1", "n/a"], "missing value"), (["1", "2.5"], "out of range"), (["run", "Run."], "may be one class")],
)
def test_labels_that_could_be_misread_are_refused(labels, message):
    with pytest.raises(DataError, match=message):
        read_labels(labels, str)
