"""Split folders, class folders, and the files that only lie beside examples."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import datamods
from datamods import ConfigError, DataError
from datamods.pipeline.listing.table import Labels, Listing
from tests.listing.support import advice, clips, images, make, names, reading, sharp, told, write
from tests.support import everything, pixels, rooms, save

USUAL = [
    ("Training", "Validation", "Testing"),
    ("train", "dev", "test"),
    ("train", "valid", "eval"),
    ("meta_train", "meta_val", "meta_test"),
    ("base", "val", "novel"),
    ("seg_train", "seg_val", "seg_test"),
    ("TrainSet", "hold-out", "testset"),
    ("DIV2K_train_HR", "DIV2K_valid_HR", "Urban_test"),
    ("train2017", "val2017", "test2017"),
]


@pytest.mark.parametrize("folders", USUAL)
@pytest.mark.parametrize(("read", "suffix"), [(clips, "avi"), (images, "png"), (sharp, "png")])
def test_split_folders_are_obeyed_under_their_usual_names(read, suffix, folders):
    files = {
        s: [f"d/all/{f}/{c}/{c}{f[-1]}.{suffix}" for c in ("cat", "dog")]
        for s, f in zip(("train", "val", "test"), folders)
    }
    make(*(file for group in files.values() for file in group))
    module = read("d")
    assert names(module) == files and module.class_names in (None, ["cat", "dog"])


def test_split_folders_inside_the_classes_and_folders_called_images():
    make(*(f"d/{c}/{s}/images/1.png" for c, s in product(("ant", "bee"), ("train", "test"))))
    assert set(reading(images("d")).values()) == set(product(("train", "test"), ("ant", "bee")))
    make("flat/images/1.png", "flat/images/2.png")
    with pytest.raises(DataError, match="1.png is not in a class folder"):
        images("flat").prepare()
    assert images("flat", classes=["images"]).class_names == ["images"]


def test_records_in_split_folders():
    rooms("d/train/a.tfrecords", 3), rooms("d/eval/a.tfrecords", 2, first=3)
    assert names(datamods.ObjectsRoom(path="d"))["val"] == [f"d/eval/a.tfrecords, record {n}" for n in range(2)]


def test_a_plugins_source_gets_split_folders_and_columns_of_one_length():
    class Files(datamods.Source):
        def decode(self, index):
            return {"high": datamods.read_image(self.files[index])}

    class Plugin(datamods.SuperResolution):
        def source(self, path, low_path=None):
            return Files(path, sorted(map(str, Path(path).rglob("*.png"))))

    make("d/images/train/1.png", "d/images/val/2.png")
    assert names(Plugin(path="d")) == {"train": ["d/images/train/1.png"], "val": ["d/images/val/2.png"]}
    with pytest.raises(ValueError, match="one entry for each row"):
        Listing(root="d", files=["a", "b"], labels=Labels(np.zeros(1)))


def test_classes_may_be_called_train_and_test_tube_but_test_needs_saying():
    make(*(f"d/{name}/1.png" for name in ("train", "test_tube", "base", "novel", "bus")))
    assert len(images("d").class_names) == 5
    make("d/test/1.png")
    with pytest.raises(DataError, match="test may be held out") as refusal:
        images("d").prepare()
    assert "test" in datamods.load("few_shot", "data.path=d", "data.episode=null", *advice(refusal.value)).class_names


def test_other_names_are_asked_for_and_then_obeyed():
    make(*(f"d/{top}/{label}/1.avi" for top, label in product(("seen", "unseen", "spare"), ("hop", "run"))))
    with pytest.raises(DataError, match="either level could be the class.*data.splits"):
        clips("d").prepare()
    module = clips("d", splits={"train": "seen", "test": "Unseen"})
    assert reading(module)["d/unseen/run/1.avi"] == ("test", "run") and len(reading(module)) == 4
    assert "left out is spare" in told(module) and "ignored files: 2 .avi" in told(module)
    assert {label for _, label in reading(clips("d", classes=["hop", "run"])).values()} == {"hop", "run"}
    with pytest.raises(ConfigError, match="data.splits.val=tset matches nothing"):
        clips("d", splits={"train": "seen", "val": "tset"}).prepare()


def test_a_stray_among_split_folders_is_refused_with_advice_that_works():
    make("d/train/1.png", "d/test/2.png", "d/more of it/3.png", "d/teaser.png")
    with pytest.raises(DataError, match="more of it lies among split folders") as refusal:
        sharp("d").prepare()
    module = datamods.load("sr", "data.path=d", *advice(refusal.value))
    assert names(module) == {"train": ["d/train/1.png"], "test": ["d/test/2.png"]}


def test_a_lone_held_out_folder_is_held_out_and_a_doubtful_one_is_asked_about():
    make("d/1.png", "d/old/2.png", "d/test/3.png", "e/Flickr2K/1.png", "e/DIV2K_valid_HR/2.png")
    assert names(sharp("d")) == {"train": ["d/1.png", "d/old/2.png"], "test": ["d/test/3.png"]}
    with pytest.raises(DataError, match="may be held out") as refusal:
        sharp("e").prepare()
    sizes = [
        len(datamods.load("sr", "data.path=e", "data.val_fraction=0", one).splits) for one in advice(refusal.value)
    ]
    assert sizes == [2, 1]


def test_masks_beside_images_are_counted_and_are_no_examples():
    make(*(f"d/{top}/{c}/{n}.{s}" for (top, s), c, n in product([("images", "jpg"), ("outlines", "png")], "ab", "12")))
    make("d/images/a/1_mask.png", "d/README.md")
    module = images("d")
    assert reading(module) == {f"d/images/{c}/{n}.jpg": ("train", c) for c, n in product("ab", "12")}
    assert "ignored files: 5 .png, 1 .md" in told(module)


def test_mirrored_class_trees_are_refused_but_numbered_alphabets_are_not():
    make(*(f"d/{top}/{c}/{c}_7.png" for top, c in product(("colour", "contour"), ("finch", "wren"))))
    with pytest.raises(DataError, match="mirror each other's file names") as refusal:
        images("d").prepare()
    assert datamods.load("few_shot", "data.path=d", "data.episode=null", *advice(refusal.value)).num_classes == 4
    make(*(f"e/{top}/character{c}/{n}.png" for top, c, n in product(("Greek", "Latin"), "12", "12")))
    assert images("e").num_classes == 4


@pytest.mark.parametrize(("high", "low", "side"), [("sharp", "blurry", 16), ("B", "A", 8), ("r512", "r128", 4)])
def test_inputs_beside_targets_are_refused_with_the_settings_that_pair_them(high, low, side):
    make(*(f"d/{high}/{n}.png" for n in range(3)), side=16)
    make(*(f"d/{low}/{n}.png" for n in range(3)), side=side)
    with pytest.raises(DataError, match="holds both sharp images") as refusal:
        sharp("d").prepare()
    *pairing, own_names = advice(refusal.value)
    paired = datamods.load("sr", *pairing, "data.val_fraction=0", "data.batch_size=1")
    np.testing.assert_allclose(everything(paired)["low"][2] * 255, Image.open(f"d/{low}/2.png"), atol=1e-4)
    assert len(datamods.load("sr", "data.path=d", "data.val_fraction=0", own_names).split("train")) == 6


def test_a_series_of_folders_or_a_backup_is_no_mirror():
    make(*(f"d/seq{s}/{n}.png" for s, n in product("12", "12")), "e/all/1.png", "e/all/2.png")
    shutil.copytree("e/all", "e/backup")
    assert len(sharp("d").split("train")) == len(sharp("e").split("train")) == 4


@pytest.mark.parametrize(
    ("high", "low", "settings"),
    [
        ("H/0801.png", "L/0801x4d.png", {"low_path": "L"}),
        ("H/0801.png", "L/0801x4w.png", {"low_path": "L"}),
        ("H/P1_x4.png", "L/P1_x1.png", {"low_path": "L"}),
        ("H/box1.png", "L/X4/box1x4.png", {"low_path": "L"}),
        ("H/a_HR.png", "H/a_LR.png", {"low_path": "H"}),
        ("H/Nikon_7_HR.png", "H/Nikon_7_LR3.png", {"scale": 1}),
        ("H/Nikon_7_HR.png", "H/Nikon_7_LR3.png", {"scale": 1, "path": "H/*HR.png", "low_path": "H/*LR3.png"}),
    ],
)
def test_published_pair_names(high, low, settings):
    make(high, side=16), make(low, side=16 // settings.get("scale", 4))
    module = sharp(**{"path": "H"} | settings)
    assert names(module) == {"train": [high]}
    np.testing.assert_allclose(everything(module)["low"][0] * 255, Image.open(low), atol=1e-4)


def test_realsr_trains_with_the_settings_that_its_refusal_names(cli):
    for split, n, role in product(("Train", "Test"), range(2), ("HR", "LR4")):
        make(f"Canon/{split}/4/Canon_{len(split)}{n}_{role}.png", side=24)
    settings = advice(cli("check", "data=sr", "data.path=Canon", code=1).err)[:2]
    out = cli("train", "data=sr", "data.path=Canon", *settings, "data.crop=16", "trainer.steps=1").out
    assert "data.scale=1" in settings and "1 train, 1 val, 2 test" in out


def grey_levels(module):
    return np.rint(255 * everything(module.replace(eval_clips=1))["clip"][:, :, 0, 0, 0]).astype(int).tolist()


def test_other_series_in_a_frame_folder_are_ignored_or_refused():
    for n, (name, level) in product((1, 2), [("img_{}.png", 10), ("flow_x_{}.png", 90), ("depth/{}.png", 70)]):
        save(f"d/a/v/{name.format(n)}", np.full((8, 8, 3), level + n, np.uint8))
    make("d/a/v/cover.jpg")
    assert grey_levels(clips("d")) == [[11, 12]] and "ignored files: 4 .png, 1 .jpg" in told(clips("d"))
    for number, files in enumerate([("left_1.png", "right_1.png"), ("1.jpg", "1.png"), ("cam1_1.png", "cam2_1.png")]):
        make(*(f"e{number}/a/v/{file}" for file in files))
        with pytest.raises(DataError, match="a/v: .*series"):
            clips(f"e{number}").prepare()
    make("f/a/v/left/1.png", "f/a/v/right/1.png", "f/b/w/1.png")
    with pytest.raises(DataError, match="two series of one video"):
        clips("f").prepare()


def test_videos_frames_and_animations_side_by_side_are_all_examples():
    make("d/a/1.mp4", "d/a/1.jpg", "d/a/1/0.jpg", "d/a/2/0.jpg", "d/a/2/1.jpg", "d/b/3/0.png", "d/b/4.mkv")
    Image.fromarray(pixels(0, 8, 8)).save("d/b/5.gif", append_images=[Image.fromarray(pixels(1, 8, 8))])
    assert names(clips("d")) == {"train": ["d/a/1.mp4", "d/a/2", "d/b/3", "d/b/4.mkv", "d/b/5.gif"]}


@pytest.mark.parametrize(
    ("read", "good", "other"), [(images, "png", "HEIC"), (sharp, "png", "cr2"), (clips, "avi", "mxf")]
)
def test_a_format_that_is_not_read_stops_the_run_until_it_is_converted(read, good, other):
    make(f"d/a/1.{good}", f"d/b/2.{other}")
    with pytest.raises(DataError, match=f"2.{other} is a .* that we do not read"):
        read("d").prepare()
    assert len(read("d", skip_bad=True).split("train")) == 1
    make(f"d/b/2.{good}")
    assert len(read("d").split("train")) == 2 and f"ignored files: 1 .{other.lower()}" in told(read("d"))


@pytest.mark.parametrize("name", ["objects_room", "sr", "clips", "pose", "few_shot", "embeddings"])
@pytest.mark.parametrize(
    ("file", "kind"),
    [("a.h5", "an HDF5 file"), ("a.pth", "a PyTorch file"), ("a.7z", "an archive"), ("a.parquet", "a Parquet")],
)
def test_another_format_is_refused_as_what_it_is(name, file, kind):
    for path in (write(f"d/{file}", "content"), "d"):
        with pytest.raises(DataError, match=f"{file} is {kind}") as refusal:
            datamods.load(name, f"data.path={path}")
        assert "reads" in str(refusal.value) and "skip_bad" not in str(refusal.value)


def test_skipping_is_not_advised_where_nothing_would_be_left():
    with pytest.raises(DataError, match=r"data.variant=empty_room\.$"):
        datamods.ObjectsRoom(path=rooms(entities=4)).prepare()


@pytest.mark.parametrize("cached", [True, False])
def test_ranges_of_an_uncompressed_file_are_its_first_records(cached):
    path, ranges = rooms(count=30, compression=""), {"train": (0, 6), "test": (6, 9)}
    module = datamods.ObjectsRoom(path=path, records=ranges, cache={"enabled": cached})
    np.testing.assert_allclose(
        everything(module, "test")["image"] * 255, [pixels(n, 64, 64) for n in (6, 7, 8)], atol=1e-4
    )
    assert module.split("train").index.tolist() == list(range(6))


def test_check_and_a_run_say_how_the_data_was_read(cli):
    make(*(f"d/{s}/{c}/{n}.png" for s, c, n in product(("train", "valid"), ("cat", "dog"), "12")), "d/notes.txt")
    settings = ["data=few_shot", "data.path=d", "data.episode=null", "data.size=8"]
    for out in (cli("check", *settings).out, cli("train", *settings, "trainer.steps=0").out):
        for line in ("as class folders", "val is valid", "files: 1 .txt", "Classes: 2 (cat, dog)", "4 train, 4 val"):
            assert line in out


@pytest.mark.parametrize(
    ("high", "low"),
    [
        ("{}/HR/{}.png", "{}/LR/X4_sub/{}.png"),
        ("{}/scene/sharp/{}.png", "{}/scene/blur/{}.png"),
        ("{}/B/{}.png", "{}/A/{}.png"),
        ("DIV2K_{}_HR/{}.png", "DIV2K_{}_LR_bicubic/X4/{}x4.png"),
    ],
)
def test_the_advice_for_pairs_in_split_folders_keeps_the_splits(high, low):
    for split, n in product(("test", "train", "valid"), range(2)):
        make(f"d/{high.format(split, n)}", side=16), make(f"d/{low.format(split, n)}", side=4)
    with pytest.raises(DataError, match="holds both sharp images") as refusal:
        sharp("d").prepare()
    module = datamods.load("sr", *advice(refusal.value)[:-1])
    assert [files[1] for files in names(module).values()] == [
        f"d/{high.format(s, 1)}" for s in ("train", "valid", "test")
    ]
    np.testing.assert_allclose(
        everything(module, "test")["low"][0] * 255, Image.open(f"d/{low.format('test', 0)}"), atol=1e-4
    )


def test_inputs_and_masks_in_a_subfolder_of_their_pictures():
    make("d/a.png", "d/b.png", side=16), make("d/LR/a.png", "d/LR/b.png", side=4)
    with pytest.raises(DataError, match="holds both sharp images") as refusal:
        sharp("d").prepare()
    assert len(datamods.load("sr", *advice(refusal.value)[:-1], "data.val_fraction=0").split("train")) == 2
    make("e/cat/1.jpg", "e/cat/masks/1.png", "e/dog/2.jpg", "e/dog/2_gt.png", "e/dog/2_mask_1.png")
    assert list(reading(images("e"))) == ["e/cat/1.jpg", "e/dog/2.jpg"]


@pytest.mark.parametrize("classes", [("clean", "noisy"), ("img001", "img002"), ("mask", "no_mask")])
def test_classes_with_suggestive_names_are_classes(classes):
    make(*(f"d/{name}/{n}.png" for name, n in product(classes, range(3))))
    assert images("d").class_names == list(classes)


def test_split_folders_that_an_archive_doubled():
    make(*(f"d/seg_{s}/seg_{s}/{c}/1.png" for s, c in product(("train", "test"), ("cat", "dog"))))
    assert set(reading(images("d")).values()) == set(product(("train", "test"), ("cat", "dog")))


@pytest.mark.parametrize(("name", "text"), [("meta/test.txt", "cat/1"), ("metadata.csv", "file,split\ncat/1.png,test")])
def test_a_list_that_holds_out_examples_of_class_folders_is_not_passed_over(name, text):
    make("d/cat/1.png", "d/cat/2.png", "d/dog/3.png"), write(f"d/{name}", text)
    with pytest.raises(DataError, match=f"{name} holds out some of the examples") as refusal:
        images("d").prepare()
    assert len(datamods.load("few_shot", "data.path=d", "data.episode=null", *advice(refusal.value)).splits) == 2
    given = {"path": "d", "test_path": f"d/{name}"}
    assert names(images(**given)) == {"train": ["d/cat/2.png", "d/dog/3.png"], "test": ["d/cat/1.png"]}
