import json
import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import datamods
from datamods import DataError, Episode
from datamods.tasks import Prototypes
from tests.support import (
    class_counts,
    class_images,
    embedding,
    everything,
    example,
    joined,
    pixels,
    png,
    save,
    take,
    vectors,
    write_records,
)

TWO_WAY = Episode(ways=2, shots=1, queries=2, count=20)


def meta_dataset(folder="set", splits=(4, 2, 2), each=6, early=False):
    """Embeddings are (class, number, 0), and the labels in the records are wrong, since the file decides."""
    labels = range(sum(splits))
    for label in labels:
        write_records(
            f"{folder}/{label}.tfrecords", (embedding([label, number, 0], 99, early) for number in range(each))
        )
    spec = {
        "__class__": "DatasetSpecification",
        "name": folder,
        "classes_per_split": dict(zip(("TRAIN", "VALID", "TEST"), splits)),
        "images_per_class": dict.fromkeys(labels, each),
        "class_names": {label: f"{folder} {label}" for label in labels},
        "file_pattern": "{}.tfrecords",
        "path": "/elsewhere",
    }
    Path(folder, "dataset_spec.json").write_text(json.dumps(spec))
    return folder


def test_images_are_resized_as_the_original_does_in_batches_and_in_a_users_map():
    images = [pixels(0, 105, 130), pixels(1, 30, 50)]
    path = write_records("a.tfrecords", (example(image=png(image), label=3 * at) for at, image in enumerate(images)))
    expected = [2 * (tf.compat.v1.image.resize(image, [84, 84], align_corners=True) / 255 - 0.5) for image in images]
    rows = everything(datamods.FewShot(path=path, episode=None))
    np.testing.assert_allclose(rows["image"], expected, atol=1.01 / 255)
    np.testing.assert_allclose(
        take(tf.data.TFRecordDataset(path).map(datamods.decode_image_record), 2), expected, atol=1.01 / 255
    )
    assert rows["label"].tolist() == [0, 3]
    with pytest.raises(DataError, match="Use data=few_shot"):
        datamods.Embeddings(path=path).prepare()


@pytest.mark.parametrize(("shape", "early"), [((5,), False), ((5,), True), ((2, 3, 4), True)])
@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_embedding_records_of_both_forms(shape, early, compression):
    values = np.random.default_rng(0).normal(size=(9, *shape)).astype(np.float32)
    path = write_records("a.tfrecords", (embedding(row, at // 6, early) for at, row in enumerate(values)), compression)
    rows = everything(datamods.Embeddings(path=path, episode=None, val_fraction=0))
    np.testing.assert_array_equal(rows["embedding"], values)
    assert rows["label"].tolist() == [0] * 6 + [1] * 3
    np.testing.assert_array_equal(
        take(tf.data.TFRecordDataset(path, compression).map(datamods.decode_embedding_record), 9), values
    )


def test_records_of_one_length_but_another_layout_are_not_sliced_blindly():
    def record(at):
        parts = [example(image__embedding=np.float32([at, 1, 2])), example(image__class__label=1)]
        return b"".join(parts[::-1] if at % 3 == 2 else parts)

    rows = everything(
        datamods.Embeddings(path=write_records("a.tfrecords", map(record, range(9))), episode=None, val_fraction=0)
    )
    assert rows["embedding"].tolist() == [[at, 1, 2] for at in range(9)]


def test_npy_with_names_in_a_text_file():
    np.save("features.npy", np.arange(12.0).reshape(3, 2, 2))
    Path("labels.txt").write_text("dog\r\ncat\r\n\r\ndog\r\n")
    module = datamods.Embeddings(path="features.npy", episode=None, val_fraction=0)
    assert (module.class_names, everything(module)["label"].tolist()) == (["cat", "dog"], [1, 0, 1])
    Path("labels.txt").write_text("dog\ncat\n")
    with pytest.raises(DataError, match="holds 3 embeddings, but .* holds 2 labels"):
        module.replace().prepare()


@pytest.mark.parametrize("early", [False, True])
def test_episodes_keep_to_the_specs_splits_and_their_labels_are_true(early):
    module = datamods.Embeddings(path=meta_dataset(early=early), episode=TWO_WAY)
    drawn = {
        "train": joined(take(module.train_dataset(), 20)),
        "val": everything(module, "val"),
        "test": everything(module, "test"),
    }
    for rows, classes in zip(drawn.values(), ({0, 1, 2, 3}, {4, 5}, {6, 7})):
        assert set(rows["query_class"].ravel()) == classes
        for half in ("support", "query"):
            np.testing.assert_array_equal(rows[f"{half}_embedding"] @ [6, 1, 0], rows[f"{half}_index"])
            np.testing.assert_array_equal(
                np.take_along_axis(rows["support_class"], rows[f"{half}_label"], 1), rows[f"{half}_index"] // 6
            )


def test_plain_batches_come_from_training_classes_only():
    module = datamods.Embeddings(path=meta_dataset(), episode=None, val_fraction=0.2)
    assert (module.num_classes, list(module.splits)) == (4, ["train", "val"])
    for split in module.splits:
        rows = everything(module, split)
        assert set(rows["label"]) == {0, 1, 2, 3} and (rows["embedding"][:, 0] == rows["label"]).all()


def test_several_data_sets_by_weight_with_results_for_each():
    paths = [meta_dataset("birds"), meta_dataset("signs", (0, 0, 3)), meta_dataset("cars", (2, 0, 2), each=4)]
    module = datamods.Embeddings(path=paths, weights=[3, 5, 1], episode=TWO_WAY, batch_size=400)
    (batch,) = take(module.train_dataset())
    assert batch["dataset"].mean() == pytest.approx(0.25, abs=0.06)
    assert ((batch["query_index"] >= 48) == batch["dataset"][:, None]).all()
    rows = everything(module, "test")
    np.testing.assert_array_equal(rows["query_embedding"][..., 0], rows["query_class"])
    scores = np.where(rows["dataset"] == 1, np.arange(60) % 2, 1.0)
    metrics = Prototypes(module).summarise("test", {"loss": scores, "accuracy": scores, "dataset": rows["dataset"]})
    assert (metrics["birds/accuracy"], metrics["signs/accuracy"]) == (1, 0.5)
    assert metrics["signs/accuracy_ci95"] == pytest.approx(1.96 * 0.5 / 20**0.5)


def test_variable_episodes_are_padded_and_padding_does_not_change_the_prediction():
    module = datamods.Embeddings(path=vectors(), episode=Episode(ways=None, shots=None, queries=None), batch_size=1)
    (batch,) = take(module.train_dataset())
    assert batch["support_embedding"].shape == batch["query_embedding"].shape == (1, 500, 8)
    support, labels, queries = (
        batch[name][batch[f"{name.split('_')[0]}_valid"]]
        for name in ("support_embedding", "support_label", "query_embedding")
    )
    assert (batch["support_index"][~batch["support_valid"]] == -1).all() and 5 <= len(support) < 500
    means = np.stack([support[labels == way].mean(axis=0) for way in range(labels.max() + 1)])
    logits = Prototypes(module).predict(
        lambda inputs, training: inputs, tf.nest.map_structure(tf.constant, batch), False
    )
    expected = tf.nn.softmax(-((queries[:, None] - means) ** 2).sum(axis=-1))
    np.testing.assert_allclose(tf.nn.softmax(logits)[0, : len(queries), : len(means)], expected, atol=1e-4)


def test_noise_for_the_support_set_alone_has_its_std_on_the_output_scale():
    module = datamods.FewShot(path=class_images(), episode=TWO_WAY, size=32)
    noisy = module.replace(augment={"noise": datamods.augment.Noise(std=0.3, clip=False, part="support")})
    (plain,), (batch,) = take(module.train_dataset()), take(noisy.train_dataset())
    np.testing.assert_array_equal(batch["query_image"], plain["query_image"])
    assert (batch["support_image"] - plain["support_image"]).std() == pytest.approx(0.3, rel=0.03)


def test_nested_class_folders_hold_out_whole_superclasses():
    for alphabet, letter, number in np.ndindex(4, 5, 2):
        save(
            f"letters/alphabet{alphabet}/letter{letter}/{number}.png",
            pixels(100 * alphabet + 10 * letter + number, 4, 4),
        )
    module = datamods.FewShot(path="letters", size=4, episode={"shots": 1, "queries": 1})
    alphabets = [{Path(name).parts[-3] for name in module.example_names(split)} for split in ("train", "val")]
    assert (len(alphabets[0]), len(alphabets[1])) == (3, 1) and not alphabets[0] & alphabets[1]


def test_omniglot_holds_out_whole_alphabets(shared):
    with zipfile.ZipFile(shared / "omniglot/images_background_small1.zip") as archive:
        archive.extractall("omniglot")
    module = datamods.FewShot(path="omniglot", size=105)
    alphabets = [{name.split("/")[0] for name in class_counts(module, split)} for split in ("train", "val")]
    assert (len(alphabets[0]), len(alphabets[1])) == (4, 1) and not alphabets[0] & alphabets[1]
    assert (
        sum((images[..., 0] == -1).sum() for split in module.splits.values() for images in module.inputs(split))
        == 2286596
    )


def test_split_folders_split_classes_and_shared_classes_are_refused():
    class_images("mini/train", 2), class_images("mini/val", 2)
    with pytest.raises(DataError, match="shares 2 classes with the train split"):
        datamods.FewShot(path="mini/train", val_path="mini/val", episode=TWO_WAY).prepare()
    with pytest.raises(DataError, match="more than one split folder"):
        datamods.FewShot(path="mini", episode=TWO_WAY).prepare()
    assert class_counts(datamods.FewShot(path="mini", episode=None), "val") == {"c0": 6, "c1": 6}
    for label in range(2):
        Path(f"mini/val/c{label}").rename(f"mini/val/new{label}")
    assert list(class_counts(datamods.FewShot(path="mini", episode=TWO_WAY), "val")) == ["new0", "new1"]


def test_a_class_file_that_lost_whole_records_is_noticed():
    write_records(f"{meta_dataset()}/3.tfrecords", [embedding([3, 0, 0], 3, False)] * 4)
    with pytest.raises(DataError, match="3.tfrecords holds 4 records, but the spec says 6"):
        datamods.Embeddings(path="set", episode=TWO_WAY).prepare()


def test_more_class_files_than_may_be_open():
    module, limits = (
        datamods.Embeddings(path=meta_dataset(splits=(600, 0, 0), each=3), episode=TWO_WAY),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert take(module.train_dataset())[0]["query_valid"].all()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_stray_folder_among_split_folders_or_labels_of_unclear_owner_are_errors():
    class_images("mini/train", 2), class_images("mini/test", 2), class_images("mini/samples", 1)
    with pytest.raises(DataError, match="samples lies among split folders"):
        datamods.FewShot(path="mini").prepare()
    for name in ("train", "val", "labels"):
        np.save(name, np.zeros((3, 1)))
    with pytest.raises(DataError, match="val.npy has no labels"):
        datamods.Embeddings(path="val.npy").prepare()
