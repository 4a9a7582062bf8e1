"""The automatic hold-out keeps the parts and copies of one original together."""

import os
import re
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import datamods
from datamods import ConfigError, Episode
from datamods.pipeline import fingerprint
from datamods.pipeline.groups import merged
from datamods.pipeline.splits import held_out
from tests.listing.support import clips, images, make, names, sharp, write


def originals(module):
    """Returns the numbers after `orig` in each split's names."""
    found = {split: {re.search(r"orig(\d+)", name)[1] for name in files} for split, files in names(module).items()}
    assert found["val"] and found["train"]
    return found["train"], found["val"]


@pytest.mark.parametrize(
    ("read", "name", "settings"),
    [
        (sharp, "d/orig{0}_s00{1}.png", {}),
        (images, "d/a/orig{0}_jpeg.rf.{0}{1}0123456789abcdef0123456789abcd.jpg", {}),
        (clips, "d/{2}/The_orig{0}_{2}_h_cm_np2_le_goo_{1}.avi", {}),
        (clips, "d/a/orig{0}-x_9Qr_0000{1}0_0000{1}9.mp4", {}),
        (sharp, "d/day{1}/orig{0}_scan{1}.png", {"group": r"^(orig\d+)_"}),
        (images, "d/{2}/orig{0}-{1}.png", {"group": r"/(\w+)-"}),
    ],
)
def test_parts_of_one_original_stay_together(read, name, settings):
    make(*(name.format(whole, part, ("sit", "ride_bike")[part % 2]) for whole, part in product(range(6), range(4))))
    train, val = originals(read("d", val_fraction=0.34, **settings))
    assert (len(train), len(val)) == (4, 2) and not train & val


@pytest.mark.parametrize("cached", [True, False])
def test_identical_files_stay_together_and_only_those_of_equal_size_are_read(cached, monkeypatch):
    make(*(f"d/orig{n}.bmp" for n in range(8)), side=48), make("d/orig9.bmp", side=9)
    for n, copy in product(range(8), "ab"):
        shutil.copy(f"d/orig{n}.bmp", f"d/{copy} of orig{n}.bmp")
    hashed, plain = [], fingerprint._hashed
    monkeypatch.setattr(fingerprint, "_hashed", lambda files, *most: hashed.extend(files) or plain(files, *most))
    module = sharp("d", val_fraction=0.4, cache={"enabled": cached})
    train, val = originals(module)
    assert not train & val and len(val) == 4 and len(set(hashed)) == 24
    hashed.clear()
    assert originals(module.replace()) == (train, val) and bool(hashed) != cached


def test_a_group_column_and_a_pattern_that_reaches_into_the_datas_own_splits():
    files = [f"d/orig{n // 3}-{n}.png" for n in range(18)]
    make(*files)
    path = write("list.csv", "\n".join(["path,label,who", *(f"{file},a,p{n // 3}" for n, file in enumerate(files))]))
    train, val = originals(images(path, val_fraction=0.5, columns={"group": "who"}))
    assert len(val) == 3 and not train & val
    make("e/orig0-99.png")
    assert originals(sharp("d", val_path="e", group=r"(orig\d)")) == (set("12345"), {"0"})
    with pytest.raises(ConfigError, match="matches no example's name, such as 'orig0-0.png'"):
        datamods.load("sr", "data.path=d", r"data.group=(patient\d+)_")


def test_held_out_classes_keep_their_groups_and_leave_no_copy_in_training():
    make(*(f"d/orig{c // 2}{'ab'[c % 2]}/{n}.png" for c, n in product(range(8), range(3))))
    module = images("d", val_fraction=0.25, group=r"(orig\d)", episode=Episode(ways=2, shots=1, queries=1))
    train, val = originals(module)
    assert (len(train), len(val)) == (3, 1)
    shutil.copy(names(module)["val"][0], copy := names(module)["train"][0].replace("0.png", "copy.png"))
    assert names(module.replace()) == names(module) and os.path.exists(copy)


def test_a_photo_in_a_new_subfolder_moves_hardly_any_other():
    make(*(f"d/2025/{n}.png" for n in range(60)))
    before = set(names(sharp("d", val_fraction=0.2))["val"])
    make("d/2026/new.png")
    Path("d").rename("moved")
    assert len(before - {name.replace("moved", "d") for name in names(sharp("moved", val_fraction=0.2))["val"]}) <= 1


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(-1, 8), st.integers(-1, 8)), min_size=1, max_size=30))
def test_merged_groups_are_the_connected_components(rows):
    groups, *ties = np.array(rows).T
    touching = sum((keys[:, None] == keys) & (keys >= 0) for keys in (groups, *ties))
    theirs, ours = connected_components(touching)[1], merged(groups, ties)
    np.testing.assert_array_equal(ours[:, None] == ours, theirs[:, None] == theirs)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4)), min_size=1, max_size=40), st.floats(0.01, 0.95))
def test_groups_that_span_classes_never_take_a_class_out_of_training(rows, fraction):
    groups, labels = np.array(rows).T
    held = held_out(groups, labels, fraction)
    assert set(labels[~held]) == set(labels) and not set(groups[held]) & set(groups[~held])


def test_classes_that_are_all_copies_of_each_other_are_refused_as_that():
    make("d/0/a.png", "d/0/b.png")
    for label in range(1, 4):
        shutil.copytree("d/0", f"d/{label}")
    with pytest.raises(datamods.DataError, match="every training example is a copy"):
        datamods.load(
            "few_shot", "data.path=d", "data.episode.ways=2", "data.episode.queries=1", "data.episode.shots=1"
        )
