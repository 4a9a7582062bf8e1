"""`data.store=jpeg`."""

import io

import numpy as np
import pytest
from PIL import Image

import datamods
from datamods import ConfigError
from tests.support import class_images, everything, photos, pixels, room, rooms, save, small, smooth


def through_pillow(picture, quality=90):
    Image.fromarray(picture).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


@pytest.mark.parametrize("quality", [30, 90])
def test_pictures_are_real_jpegs_and_masks_are_untouched(quality):
    scenes = everything(datamods.ObjectsRoom(path=rooms(), val_fraction=0, store="jpeg", store_quality=quality))
    expected = [through_pillow(pixels(seed, 64, 64), quality) for seed in range(10)]
    assert np.abs(255 * scenes["image"] - expected).mean() < 0.5
    np.testing.assert_array_equal(scenes["mask"], [room(seed)["mask"] > 0 for seed in range(10)])


def test_each_frame_is_a_jpeg_at_its_stored_size():
    raw, packed = (datamods.load("clips", *small("clips"), f"data.store={s}").data.table() for s in ("raw", "jpeg"))
    frames, numbers = raw.read(np.array([4]))["clip"][0], np.array([7, 0, 7, 11])
    ours = packed.read(np.array([4]))["clip"][0][numbers]
    assert np.abs(np.int16(ours) - [through_pillow(frames[at]) for at in numbers]).mean() < 0.5


def test_only_the_ready_made_inputs_of_super_resolution_are_compressed():
    high, low = smooth(0, 64, 64), pixels(0, 16, 16)
    save("high/a.png", high), save("low/a.png", low)
    module = datamods.SuperResolution(path="high", low_path="low", val_fraction=0, store="jpeg", high_range=(0, 255))
    pair = everything(module)
    np.testing.assert_array_equal(pair["high"][0], high)
    assert np.abs(255 * pair["low"][0] - through_pillow(low)).mean() < 0.5


def test_it_is_refused_where_it_would_do_nothing():
    for module in (datamods.SuperResolution(path=photos(), store="jpeg"), datamods.Embeddings(store="jpeg")):
        with pytest.raises(ConfigError, match="nothing to compress"):
            module.prepare()
    with pytest.raises(ConfigError, match="store_quality=50 needs data.store=jpeg"):
        datamods.FewShot(path=class_images(), store_quality=50).prepare()


def test_a_run_cannot_change_it(cli):
    cli("train", "data=objects_room", *small("objects_room"), "data.store=jpeg", "trainer.steps=1", "hydra.run.dir=run")
    for change in ("data.store=raw", "data.store_quality=80"):
        assert "another experiment" in cli("train", "resume=run", change, "trainer.steps=2", code=1).err
