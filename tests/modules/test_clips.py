import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import datamods
from datamods import Cache, DataError
from datamods.tasks import Classification
from tests.support import (
    class_counts,
    everything,
    example,
    joined,
    moving,
    pixels,
    result,
    save,
    smooth,
    take,
    video,
    videos,
    write_records,
)


def records(*clips, path="clips.tfrecords"):
    return write_records(path, (example(images=clip.tobytes(), label=label) for label, clip in enumerate(clips)))


def counting(folder, count):
    """Frames whose grey level is their number."""
    for number in range(count):
        save(f"{folder}/{number}.png", np.full((8, 8, 3), number, np.uint8))


def numbers(batch):
    return np.rint(255 * batch["clip"][:, :, 0, 0, 0]).astype(int)


def test_a_red_frame_in_a_bgr_record_comes_out_red():
    path = records(np.broadcast_to(np.uint8([0, 0, 255]), (4, 20, 30, 3)))
    module = datamods.Clips(path=path, record_shape=(4, 20, 30), frames=4, size=16, mean=None)
    assert (everything(module)["clip"] == [1, 0, 0]).all()
    assert (everything(module.replace(pixels="bgr255"))["clip"] == [0, 0, 255]).all()


def test_a_wrong_record_shape_suggests_the_right_one():
    with pytest.raises(
        DataError, match=r"record 0: 'images' holds 1,050,624 bytes.*Try data.record_shape=\[16,128,171\]"
    ):
        datamods.Clips(path=records(pixels(0, 16, 128, 171))).prepare()


def test_c3ds_own_preprocessing(real):
    np.save("crop_mean.npy", pixels(1, 16, 112, 112) / np.float32(2))
    bgr, mean = pixels(0, 16, 27, 48), real / "c3d/crop_mean.npy" if real else "crop_mean.npy"
    module = datamods.Clips(path=records(bgr), record_shape=(16, 27, 48), squash=True, pixels="bgr255", mean=mean)
    (ours,) = everything(module)["clip"]
    np.testing.assert_allclose(ours, tf.compat.v1.image.resize(bgr, [112, 112]) - np.load(mean), atol=0.51)
    np.testing.assert_allclose(255 * everything(module.replace(pixels="rgb"))["clip"][0], ours[..., ::-1], atol=1e-3)
    np.testing.assert_allclose(module.draw({"clip": ours}), (ours + np.load(mean))[..., ::-1], atol=0.01)
    with pytest.raises(DataError, match=r"shape \(16, 64, 64, 3\)"):
        module.replace(size=64).prepare()


def test_a_still_clip_stays_still_unless_colour_is_drawn_per_frame():
    module = datamods.Clips(
        path=records(np.stack([smooth(0, 30, 40)] * 4)), record_shape=(4, 30, 40), frames=4, size=24
    )
    clips = take(module.train_dataset())[0]["clip"]
    assert not np.ptp(clips, axis=1).any() and np.ptp(clips, axis=0).any()
    assert np.ptp(take(module.replace(colour_per_frame=True).train_dataset())[0]["clip"], axis=1).mean() > 0.02


def test_the_default_mean_is_of_the_training_split_alone():
    train, val = (
        records(pixels(0, 2, 8, 8) // 2, pixels(1, 2, 8, 8)),
        records(pixels(2, 2, 8, 8) | 128, path="v.tfrecords"),
    )
    module = datamods.Clips(path=train, val_path=val, record_shape=(2, 8, 8), frames=2, size=8, short_side=8)
    np.testing.assert_allclose(everything(module)["clip"].mean(axis=(0, 1, 2, 3)), 0, atol=1e-6)


def test_temporal_sampling_of_frame_folders():
    counting("frames/a/long", 21), counting("frames/b/short", 3)
    module = datamods.Clips(path="frames", frames=4, stride=2, size=4, mean=None, augment=None, eval_clips=3)
    assert numbers(everything(module)).tolist() == [[0, 2, 4, 6], [7, 9, 11, 13], [14, 16, 18, 20], *[[0, 2, 1, 0]] * 3]
    seen = joined(take(module.train_dataset(), 40))
    assert {tuple(clip) for clip in numbers(seen)[seen["label"] == 0]} == {
        tuple(range(at, at + 8, 2)) for at in range(15)
    }
    assert numbers(everything(module.replace(sampling="spread")))[:3].tolist() == [
        [0, 5, 10, 15],
        [2, 7, 13, 18],
        [5, 10, 15, 20],
    ]


def test_videos_give_the_same_batches_cached_or_not(real):
    module = datamods.Clips(
        path=real / "video" if real else videos(each=4), size=48, frames=8, stride=2, val_fraction=0, mean=None
    )
    assert len(module.split("train")) == 8
    cached, direct = (take(one.train_dataset(), 2) for one in (module, module.replace(cache=Cache(enabled=False))))
    np.testing.assert_array_equal(joined(cached)["clip"], joined(direct)["clip"])


def test_ucf101s_lists_give_its_class_ids_and_count_absent_videos(shared):
    lists = shared / "video/ucfTrainTestlist"
    module = datamods.Clips(path=lists / "trainlist01.txt", val_path=lists / "testlist01.txt", size=16, eval_clips=1)
    with pytest.raises(DataError, match=r"9535 examples .*line 1: .*v_ApplyEyeMakeup_g08_c01.avi is missing"):
        module.prepare()
    module = module.replace(skip_bad=True)
    assert [everything(module, split)["label"].tolist() for split in ("train", "val")] == [[83, 83], [0, 6]]
    assert module.num_classes == 101


def test_lists_like_ucf101s_give_their_class_ids_and_count_absent_videos():
    for name in ("Run/v_Run_g08_c01", "Sit/v_Sit_g09_c01", "Sit/v_Sit_g01_c01"):
        video(f"ucf/{name}.avi", moving(len(name) + int(name[-5]), 4))
    Path("lists").mkdir()
    Path("lists/classInd.txt").write_text("1 Sit\r\n2 Jump\r\n3 Run\r\n")
    Path("lists/train.txt").write_text(
        "Jump/v_Jump_g08_c01.avi 2\r\nRun/v_Run_g08_c01.avi 3\r\nSit/v_Sit_g09_c01.avi 1\r\n"
    )
    Path("lists/test.txt").write_text("Sit/v_Sit_g01_c01.avi\r\n")
    module = datamods.Clips(path="lists/train.txt", val_path="lists/test.txt", video_dir="ucf", size=16, eval_clips=1)
    with pytest.raises(DataError, match=r"line 1: .*v_Jump_g08_c01.avi is missing"):
        module.prepare()
    module = module.replace(skip_bad=True)
    assert [everything(module, split)["label"].tolist() for split in ("train", "val")] == [[2, 0], [0]]
    assert module.class_names == ["Sit", "Jump", "Run"]


def test_a_ucf101_group_never_straddles_the_split():
    for name, group, clip in itertools.product(("Run", "Sit"), range(1, 6), range(1, 4)):
        video(f"ucf/{name}/v_{name}_g{group:02}_c{clip:02}.avi", moving(ord(name[0]) * 100 + 10 * group + clip, 4))
    module = datamods.Clips(path="ucf", size=16, val_fraction=0.4)
    held = module.split("val").index
    assert len(held) == 12 and set(np.bincount(held // 3)) <= {0, 3}
    assert class_counts(module, "val") == {"Run": 6, "Sit": 6}


def test_class_ids_are_those_of_training_in_every_split():
    videos()
    Path("train.csv").write_text("label,path\nwalk,videos/c0/0.avi\nrun,videos/c1/0.avi\n")
    Path("val.csv").write_text("videos/c0/1.avi;walk\n")
    module = datamods.Clips(path="train.csv", val_path="val.csv", size=16, eval_clips=1)
    assert (module.class_names, everything(module, "val")["label"].tolist()) == (["run", "walk"], [1])
    Path("val.csv").write_text("videos/c0/1.avi,swim\n")
    with pytest.raises(DataError, match="its class 'swim' is out of range"):
        module.replace().prepare()


def test_video_accuracy_averages_the_clips_chances():
    task = Classification(datamods.Clips(path=videos(), size=16))
    chances = np.float32([[0.9, 0.1], [0.4, 0.6], [0.4, 0.6], [0.7, 0.3], [0.7, 0.3], [0.4, 0.6]])
    batch = {"label": tf.constant([0, 0, 0, 1, 1, 1], tf.int64), "clip_number": None}
    rows = {name: value.numpy() for name, value in task.score(batch, tf.math.log(chances)).items()}
    metrics = task.summarise("train", rows | {"index": np.repeat([3, 5], 3), "loss": np.zeros(6)})
    assert [metrics[name] for name in ("accuracy", "video_accuracy", "video_top5_accuracy")] == [1 / 3, 0.5, 1]


def test_nothing_is_held_out_of_records_and_their_scores_are_called_train(cli):
    path = write_records("a.tfrecords", (example(images=pixels(n, 2, 8, 8).tobytes(), label=n % 2) for n in range(20)))
    settings = ["data=clips", f"data.path={path}", "data.record_shape=[2,8,8]", "data.frames=2", "data.size=8"]
    assert "nothing is held out" in cli("train", *settings, "trainer.steps=1", "hydra.run.dir=run").out
    assert result("run")["examples"] == {"train": 20} and all(n.startswith("train/") for n in result("run")["metrics"])
    assert "records name no video" in cli("check", *settings, "data.val_fraction=0.1", code=1).err
