"""Lists of files and labels, and arrays with theirs."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import datamods
from datamods import ConfigError, DataError, Episode
from tests.listing.support import clips, images, make, names, reading, told, vectors, write
from tests.support import class_counts, everything, video

FILES = ["v/hop/1.png", "v/run/2.png", "v/hop/3.png", "v/run/4.png"]
TRUTH = dict(zip(FILES, product(("train", "test"), ("hop", "run"))))


def table(header, row, name="list.csv"):
    make(*FILES)
    rows = [
        row.format(at=at, file=file, id=file[-5], split=split, label=label, held=split == "test")
        for at, (file, (split, label)) in enumerate(TRUTH.items())
    ]
    return write(name, "\n".join([header, *rows]))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",file_name,class_name,Usage", "{at},{file},{label},{split}"),
        ("split;stage;footage;Label;image", "{split};2;long;{label};{file}"),
        ("image_id,subset,category,label_source", "{id},{split},{label},crowd"),
        ("path,mask_path,target,is_valid,is_test", "{file},v/hop/1.png,{label},False,{held}"),
        ("path,duration,split", "{file},{at}.5,{split}"),
        ("", "{at}\t{file}\t{split}\t{label}"),
        ("My list of things", "{file} {label} {split}"),
        ("", "{label} {file} {split}"),
    ],
)
def test_each_column_is_used_for_what_it_says(header, row):
    assert reading(images(table(header, row), image_dir="v" if "{id}" in row else None)) == TRUTH


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        ("path,species,split", "{file},{label},{split}", "species"),
        ("Datei,Art,Teil", "{file},{label},{split}", 1),
        ("path,label,category,split", "{file},{label},x,{split}", "label"),
        ("path,camera,split", "{file},c{at},{split}", "folder"),
        ("", "{file} 3{at} {label} {split}", 2),
        ("", "{at},{file},{split}", "folder"),
    ],
)
def test_a_label_that_the_file_does_not_name_is_asked_for(header, row, column):
    with pytest.raises(DataError, match="Set data.columns.label"):
        images(table(header, row)).prepare()
    assert reading(images("list.csv", columns={"label": column})) == TRUTH


@pytest.mark.parametrize(
    "rest", [("hop", "hop run", "run", "run"), ("0", "1 4", "0", "1"), ("a b", "c d", "a b", "c d")]
)
def test_the_rest_of_a_line_is_not_a_label(rest):
    make(*FILES)
    with pytest.raises(DataError, match="data.columns.label"):
        images(write("list.txt", "\n".join(map(" ".join, zip(FILES, rest))))).prepare()


def test_values_of_a_split_column_that_are_not_usual_are_asked_for():
    path = table("path,label,split", "{file},{label},{held:d}")
    with pytest.raises(DataError, match="line 2: '0' in column 'split' is not the name of a split"):
        images(path).prepare()
    assert reading(images(path, splits={"train": 0, "test": 1})) == TRUTH
    with pytest.raises(ConfigError, match="data.columns.label=kind matches nothing"):
        images("v", columns={"label": "kind"}).prepare()


@pytest.mark.parametrize("odd", ["#REF!", "#N/A", "NaN", "?", "<NA>", "None", "1O", "0|1"])
@pytest.mark.parametrize("usual", [("0", "1"), ("0.0", "1.0")])
def test_one_dirty_label_is_an_error_that_names_its_row(usual, odd):
    make(*FILES)
    rows = [f"{label},{file}" for file, label in zip(FILES, (*usual, odd, usual[0]))]
    with pytest.raises(DataError, match="list.csv, line 4: the label"):
        images(write("list.csv", "\n".join(["label,path", *rows]))).prepare()


def test_a_class_may_look_like_a_placeholder_once_it_is_listed():
    make(*FILES)
    path = write("list.csv", "v/hop/1.png,none\nv/run/2.png,7\nv/hop/3.png,wave")
    assert [label for _, label in reading(images(path, classes=["wave", "none", "7"])).values()] == [
        "none",
        "7",
        "wave",
    ]


def test_numbers_and_names_do_not_mix_across_splits():
    make("d/hop/1.png", "d/run/2.png", "n/1/1.png", "n/2/2.png", "3.png")
    val = write("val.csv", "3.png,1")
    with pytest.raises(DataError, match="its label is a number, but the training labels are names"):
        images("d", val_path=val).prepare()
    assert reading(images("d", val_path=val, classes=["run", "hop"]))["3.png"] == ("val", "hop")
    assert reading(images("n", val_path=val))["3.png"] == ("val", "1")


def test_one_file_on_two_rows_is_an_error_however_it_is_spelt(tmp_path):
    make(*FILES)
    with pytest.raises(DataError, match="line 2: .* is already on line 1"):
        images(write("list.csv", f"v/hop/1.png,hop,train\n{tmp_path}/v/run/../hop/1,hop,test")).prepare()


def test_miniimagenet_by_its_folder_or_by_its_lists():
    for number, split in enumerate(("train", "val", "test")):
        rows = [(f"n0{c}0000{n}.jpg", f"n0{c}") for c, n in product((2 * number, 2 * number + 1), "12")]
        make(*(f"mini/images/{file}" for file, _ in rows))
        write(f"mini/{split}.csv", "\n".join(["filename,label", *map(",".join, rows)]))
    episode = Episode(ways=2, shots=1, queries=1)
    apart = images("mini/train.csv", val_path="mini/val.csv", test_path="mini/test.csv", episode=episode)
    assert names(images("mini", episode=episode)) == names(apart)
    assert class_counts(apart, "test") == {"n04": 2, "n05": 2}


def test_kinetics_with_class_folders_for_each_split():
    files = [
        "videos_train/air_drumming/-x_9QrsTaB3_000007_000017.mp4",
        "videos_val/sit_up/aaaaaaaaaaa_000000_000010.mp4",
    ]
    make(*files, "videos_train/sit_up/bbbbbbbbbbb_000120_000130.mp4")
    rows = [
        "air drumming,-x_9QrsTaB3,7,17,train,0",
        "sit up,bbbbbbbbbbb,120,130,train,0",
        "sit up,aaaaaaaaaaa,0,10,val,1",
    ]
    module = clips(write("annotations/all.csv", "\n".join(["label,youtube_id,time_start,time_end,split,is_cc", *rows])))
    assert [reading(module)[file] for file in files] == [("train", "air drumming"), ("val", "sit up")]
    assert "unused: column 'is_cc'" in told(module)


def test_mmaction2s_lists_of_videos_and_of_frames():
    make("videos/run/a.mp4", "videos/sit/b.mp4")
    make(
        *(
            f"rawframes/{v}/{kind}_{n:05}.jpg"
            for v in ("run/a", "sit up/b")
            for kind in ("img", "flow_x")
            for n in (1, 2)
        )
    )
    assert reading(clips(write("v.txt", "run/a.mp4 3\nsit/b.mp4 0")))["videos/run/a.mp4"] == ("train", "3")
    assert reading(clips(write("f.txt", "run/a 2 3\nsit up/b 2 0")))["rawframes/sit up/b"] == ("train", "0")


def test_hmdb51s_split_files():
    for label, number in product(("brush_hair", "sit"), (1, 2)):
        ids = dict(zip((f"Film{n}_{label}_u_nm_np1_fr_med_0.avi" for n in range(3)), np.roll([1, 2, 0], number - 1)))
        make(*(f"hmdb51_org/{label}/{name}" for name in ids))
        write(f"splits/{label}_test_split{number}.txt", "".join(f"{name} {mark} \n" for name, mark in ids.items()))
    with pytest.raises(DataError, match=r"'data.path=.*splits/\*_test_split1.txt'"):
        clips("splits").prepare()
    assert reading(clips("splits/*_test_split2.txt")) == {
        f"hmdb51_org/{label}/Film{n}_{label}_u_nm_np1_fr_med_0.avi": (split, label)
        for label, (n, split) in product(("brush_hair", "sit"), [(1, "train"), (2, "test")])
    }


def test_something_something_takes_templates_and_its_own_ids():
    for number in (7, 42):
        video(f"20bn-something-something-v2/{number}.webm", np.full((2, 16, 16, 3), number, np.uint8), "libvpx")
    rows = [("7", "spinning a pen", "Spinning [something]"), ("42", "holding tea", "Holding [something], then not")]
    write("labels/train.json", json.dumps([dict(zip(("id", "label", "template"), row)) for row in rows]))
    write(
        "labels/labels.json", json.dumps({"Holding something, then not": "2", "Other": "1", "Spinning something": "0"})
    )
    assert everything(clips("labels/train.json", eval_clips=1))["label"].tolist() == [0, 2]
    with pytest.raises(DataError, match="entry 0: the list gives no label"):
        clips(write("labels/test.json", '[{"id": "7"}]')).prepare()


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("start_frame,end_frame", "5,9", "30,50"),
        ("start_ms,end_ms", "200,360", "1200,2000"),
        ("start_time,stop_time", "0.2,0.36", "00:00:01.2,00:00:02.3"),
    ],
)
def test_segments_hold_their_own_frames_and_stay_with_their_video(header, first, second, cached):
    video("long.avi", np.arange(0, 250, 5, np.uint8)[:, None, None, None] * np.ones((16, 16, 3), np.uint8), g="10")
    make("other.avi")
    path = write("list.csv", f"video,{header},label\nlong.avi,{first},a\nlong.avi,{second},a\nother.avi,,,a")
    module = clips(path, eval_clips=2, cache={"enabled": cached})
    frames = np.rint(51 * everything(module)["clip"][:4, :, 0, 0, 0])
    assert frames.tolist() == [[5, 6], [7, 8], [30, 31], [48, 49]]
    assert sorted(map(len, module.replace(val_fraction=0.5).splits.values())) == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,start,end,label\na.avi,0,2,x", "start_frame and stop_frame"),
        ("video,onset,offset,label\na.avi,0,2,x", "start_frame and stop_frame"),
        ("video,start_frame,label\na.avi,0,x", "both ends"),
        ("video,start_frame,stop_frame,label\na.avi,2,1,x", "not a segment"),
        ("video,start_frame,stop_frame,label\na.avi,1,90,x", "does not lie in the video"),
    ],
)
def test_an_unclear_segment_is_refused(text, message):
    make("a.avi")
    with pytest.raises(DataError, match=message):
        clips(write("list.csv", text)).prepare()


def rows(start, count):
    """Embeddings whose first value is their number, and labels that follow from it."""
    numbers = np.arange(start, start + count)
    return np.column_stack([numbers, numbers]).astype(np.float32), numbers % 3


def members(module):
    found = {split: everything(module, split) for split in module.splits}
    assert all((part["label"] == part["embedding"][:, 0] % 3).all() for part in found.values())
    return {split: part["embedding"][:, 0].astype(int).tolist() for split, part in found.items()}


@pytest.mark.parametrize(
    ("labels", "given"),
    [("emb_{}_labels.npy", None), ("labels_{}.npy", None), ("l/{}.npy", "l/*.npy"), ("", "all.txt")],
)
def test_shards_in_natural_order_with_their_labels(labels, given):
    write("l/.keep", ""), write("all.txt", "\n".join(map(str, ["label", *rows(0, 9)[1]])))
    for at, number in enumerate((2, 9, 10)):
        np.save(f"emb_{number}.npy", rows(3 * at, 3)[0][::-1] if labels else rows(3 * at, 3)[0])
        np.save(labels.format(number) or "l/unused", rows(3 * at, 3)[1][::-1])
    module = vectors("emb_*.npy", labels_path=given)
    assert sorted(members(module)["train"]) == list(range(9)) and names(module)["train"][7] == "emb_10.npy, row 1"


@pytest.mark.parametrize(
    "marks",
    [
        {"split": ["train"] * 6 + ["test"] * 3},
        {"is_test": np.arange(9) > 5},
        {"train_mask": np.arange(9) < 6},
        {"train_idx": np.arange(6), "test_idx": [6, 7, 8]},
    ],
)
def test_an_array_that_marks_held_out_rows_is_obeyed(marks):
    np.savez("a.npz", features=rows(0, 9)[0], y=rows(0, 9)[1], **marks)
    assert members(vectors("a.npz")) == {"train": [0, 1, 2, 3, 4, 5], "test": [6, 7, 8]}


def test_arrays_for_each_split_by_their_names_or_by_settings():
    arrays = dict(zip(("X_train", "y_train", "X_test", "y_test"), (*rows(0, 6), *rows(6, 3))))
    np.savez("all.npz", **arrays)
    for name, values in arrays.items():
        np.save(name, values)
    np.save("both.npy", rows(0, 9)[0]), np.save("held.npy", arrays["y_test"])
    table = write(
        "rows.csv", "\n".join(["id,class,split", *(f"f{n},{n % 3},{'test' if n > 5 else 'train'}" for n in range(9))])
    )
    for module in (
        vectors("all.npz"),
        vectors("X_*.npy"),
        vectors("X_train.npy", test_path="X_test.npy", test_labels_path="held.npy"),
        vectors("both.npy", labels_path=table),
    ):
        assert members(module) == {"train": [0, 1, 2, 3, 4, 5], "test": [6, 7, 8]}


def test_a_spreadsheet_error_in_a_file_of_labels_is_no_comment():
    np.save("a.npy", rows(0, 3)[0])
    with pytest.raises(DataError, match="line 2: the label '#DIV/0!' stands for a missing value"):
        datamods.Embeddings(path="a.npy", labels_path=write("l.txt", "0\n#DIV/0!\n2")).prepare()


@pytest.mark.parametrize(
    ("header", "trained", "held"),
    [("Usage", "Training", "PrivateTest"), ("is_test", "N", "Y"), ("test", "", "x"), ("set", "", "test")],
)
def test_other_ways_to_mark_held_out_rows(header, trained, held):
    make(*FILES)
    lines = [f"{file},{label},{held if split == 'test' else trained}" for file, (split, label) in TRUTH.items()]
    assert reading(images(write("list.csv", "\n".join([f"file,label,{header}", *lines])))) == TRUTH


@pytest.mark.parametrize(("header", "cell"), [("fold", "{at}"), ("train_test", "{held:d}"), ("split_name", "s{at}")])
def test_a_column_that_may_hold_rows_out_is_never_just_unused(header, cell):
    path = table(f"file,label,{header}", "{file},{label}," + cell)
    write(path, Path(path).read_text().replace("run,3", "run,test"))
    with pytest.raises(DataError, match="is not the name of a split.*data.splits.train"):
        images(path).prepare()


@pytest.mark.parametrize("header", ["background", "test_result"])
def test_ordinary_flags_hold_nothing_out(header):
    assert list(images(table(f"file,label,{header}", "{file},{label},{held:d}")).splits) == ["train"]


def test_headers_in_comments_or_between_spaces_are_obeyed_and_doubtful_ones_are_asked_about():
    for header, row in [("# file,width", "{file},3{held:d}"), ("file width", "{file} 3{held:d}")]:
        assert images(table(header, row)).class_names == ["hop", "run"]
    for header in ("file,x,y,species", "file,x,age_class,species"):
        with pytest.raises(DataError, match="Set data.columns.label"):
            images(table(header, "{file},1,2,{label}")).prepare()
    assert images(write("l.csv", "\n".join(map(",".join, zip(FILES, ["train"] * 3 + ["car"]))))).num_classes == 2


def test_splits_beside_an_array_or_in_its_labels():
    values, labels = rows(0, 9)
    marks, expected = ["train"] * 6 + ["test"] * 3, {"train": [0, 1, 2, 3, 4, 5], "test": [6, 7, 8]}
    np.savez("a.npz", x=values, y=labels, set=marks, train_loss=np.ones(4), valid=np.ones(9, bool))
    for folder, (name, side) in enumerate([("is_test.npy", np.arange(9) > 5), ("test_idx.npy", [6, 7, 8])]):
        write(f"{folder}/e_labels.csv", "\n".join(["species", *map(str, labels)]))
        np.save(f"{folder}/e.npy", values), np.save(f"{folder}/{name}", side)
    np.save("b.npy", values), write("b_labels.txt", "\n".join(f"{label} {mark}" for label, mark in zip(labels, marks)))
    assert [members(vectors(path)) for path in ("a.npz", "0/e.npy", "1/e.npy", "b.npy")] == [expected] * 4


def test_labels_are_matched_to_shards_by_name_and_never_by_luck():
    for split, other, start, count in (("train", "train", 0, 4), ("dev", "val", 4, 4)):
        np.save(f"emb_{split}.npy", rows(start, count)[0]), np.save(f"lab_{other}.npy", rows(start, count)[1])
    assert members(vectors("emb_*.npy", labels_path="lab_*.npy")) == {"train": [0, 1, 2, 3], "val": [4, 5, 6, 7]}
    np.save("all.npy", rows(0, 8)[1])
    with pytest.raises(DataError, match="nothing tells which of its labels go with which"):
        vectors("emb_*.npy", labels_path="all.npy").prepare()


def test_a_test_set_without_labels_is_left_out_and_named():
    np.savez("a.npz", x_train=rows(0, 3)[0], y_train=rows(0, 3)[1], x_test=rows(3, 2)[0])
    assert "unused arrays: x_test" in told(vectors("a.npz"))
    make("k/train_images/a.png", "k/train_images/b.png", "k/test_images/c.png")
    write("k/train.csv", "id,label\na,0\nb,1"), write("k/test.csv", "id\nc")
    assert "left out, having no labels: test.csv" in told(images("k")) and len(reading(images("k"))) == 2
