"""Generated trees and lists: each file is in one split with its own label, or is ignored, or the read is refused."""

import collections
import itertools
import os
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st

from datamods import DatamodsError
from tests.listing.support import clips, images, make, reading, write

SPLIT_NAMES = [
    {"train": "train", "val": "val", "test": "test"},
    {"train": "Training", "test": "Testing"},
    {"train": "videos_train", "val": "videos_val"},
    {"train": "meta-train", "val": "eval"},
    {"train": "base", "val": "valid", "test": "novel"},
]
CLASSES = ["cat", "high jump", "7", "train_station", "test tube", "Ünï", "mask", "normal", "base"]
OTHERS = ["README.md", "notes.txt", "checksums.md5", "LICENSE"]
UNCACHED = {"cache": {"enabled": False}}

kinds = st.sampled_from([(images, ".png"), (images, ".JPG"), (clips, ".avi"), (clips, "/0.png")])
class_sets = st.lists(st.sampled_from(CLASSES), min_size=2, max_size=3, unique=True)


def examples_under(data, layouts, numbered):
    """Draws the split and class of each example, and its path less the suffix."""
    folders = data.draw(st.sampled_from([{"train": ""}, *SPLIT_NAMES]))
    layout, found = data.draw(st.sampled_from(layouts)), {}
    for at, (split, label) in enumerate(itertools.product(folders, data.draw(class_sets))):
        for number in range(data.draw(st.integers(1, 2))):
            name = number if numbered else f"take{at}{'ab'[number]}"
            found[os.path.normpath(layout.format(split=folders[split], label=label, name=name))] = (split, label)
    return found, folders


def check(module, truth, others, outcomes):
    try:
        found = reading(module)
    except DatamodsError:
        outcomes["refused"] += 1
        return
    outcomes["read"] += 1
    assert found == truth and sum(map(len, module.splits.values())) == len(truth)
    assert sorted(map(os.path.relpath, module.data.tables[0].source.listing.ignored)) == sorted(others)


def test_generated_trees():
    outcomes = collections.Counter()

    @settings(max_examples=200)
    @given(st.data(), kinds, st.booleans(), st.lists(st.sampled_from(OTHERS), unique=True), st.booleans())
    def read_one(data, kind, numbered, others, masked):
        shutil.rmtree("d", ignore_errors=True)
        read, suffix = kind
        layouts = ["d/{split}/{label}/{name}", "d/set v2/{split}/{label}/{name}", "d/{label}/{split}/{name}"]
        layouts += ["d/images/{split}/{label}/{name}", "d/{split}/{label}/images/{name}"]
        stems, _ = examples_under(data, layouts, numbered)
        others = [f"d/{name}" for name in others]
        others += [stem.replace("images", "masks") + suffix for stem in stems if masked and "images" in stem]
        make(*(stem + suffix for stem in stems), *others)
        truth = {stem + suffix * (suffix[0] == "."): place for stem, place in stems.items()}
        check(read("d", **UNCACHED), truth, others, outcomes)

    read_one()
    assert outcomes["read"] > 9 * outcomes["refused"]


def test_generated_lists():
    outcomes = collections.Counter()
    headers = {
        "path": ["path", "File Name", "video_id"],
        "label": ["label", "Class", "action_name"],
        "split": ["split", "set"],
    }
    headers |= {"index": ["", "index"], "length": ["duration"], "who": ["annotator", "stage"]}

    @settings(max_examples=300)
    @given(st.data(), kinds, st.sampled_from(",;\t| "), st.booleans(), st.booleans())
    def read_one(data, kind, separator, headed, bare):
        shutil.rmtree("d", ignore_errors=True)
        read, suffix = kind
        stems, folders = examples_under(data, ["d/{name}", "d/{label}/{name}"], numbered=False)
        spare = data.draw(st.lists(st.sampled_from(["index", "length", "who"]), unique=True))
        columns = data.draw(st.permutations(["path", "label", *["split"] * (len(folders) > 1), *spare]))
        rows = [[data.draw(st.sampled_from(headers[column])) for column in columns]] * headed
        ending = suffix * (suffix[0] == ".")
        for at, (stem, (split, label)) in enumerate(stems.items()):
            cells = {"path": stem[2:] + ending * (not bare), "label": label, "split": folders[split], "index": at}
            rows.append([str((cells | {"length": 40 + at % 3, "who": "ab"[at % 2]})[column]) for column in columns])
        quoted = ([f'"{cell}"' if separator in cell or not cell else cell for cell in row] for row in rows)
        make(*(stem + suffix for stem in stems))
        path = write("d/list.csv", "\n".join(map(separator.join, quoted)))
        check(read(path, **UNCACHED), {stem + ending: place for stem, place in stems.items()}, [], outcomes)

    read_one()
    assert outcomes["read"] > 100 and outcomes["refused"] > 10
