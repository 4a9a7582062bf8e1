"""Records decoded inside a `tf.data` pipeline of the user's own, without the cache."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from datamods.errors import located
from datamods.formats import tfrecord
from datamods.formats.example import Features
from datamods.formats.files import PathLike, find_files
from datamods.formats.images import decode_image, resize
from datamods.formats.kinds import RECORDS, kind_of
from datamods.labelled.meta_dataset import record_embedding, record_image
from datamods.modules.scenes.records import decode_scene, layout_of


def _in_graph(decode: Callable[[Features], np.ndarray], record: tf.Tensor) -> tf.Tensor:
    return tf.numpy_function(
        lambda data: decode(Features(np.asarray(data, object).item())), [record], tf.float32, stateful=False
    )


def decode_image_record(record: tf.Tensor, size: int = 84) -> tf.Tensor:
    """For `Dataset.map`: one serialised example to float32 [size, size, 3] in [-1, 1], by Meta-Dataset's resize."""

    def decode(features: Features) -> np.ndarray:
        image = decode_image(record_image(features))
        return (resize(image, (size, size), "corners") / np.float32(127.5) - 1).astype(np.float32)

    return tf.ensure_shape(_in_graph(decode, record), [size, size, 3])


def decode_embedding_record(record: tf.Tensor, shape: Sequence[int] | None = None) -> tf.Tensor:
    """For `Dataset.map`: one serialised example, in either form, to its float32 embedding."""
    embedding = _in_graph(record_embedding, record)
    return embedding if shape is None else tf.reshape(embedding, shape)


def read_scenes(
    path: PathLike,
    variant: str = "train",
    read_buffer_size: int | None = None,
    map_parallel_calls: int | None = None,
    dataset: str = "objects_room",
) -> tf.data.Dataset:
    """Streams unbatched scenes in file order, with no cache: uint8 `image`, 0/255 `mask` and the factors."""
    layout = layout_of(dataset, variant)
    _, files = find_files(path, lambda file: kind_of(file) == RECORDS, "record files")
    first, _ = next(tfrecord.read_bodies(files[0]))
    with located(f"{files[0]}, record 0"):
        sample = decode_scene(Features(tfrecord.verified(first)), layout)

    def decode(record: bytes, file: bytes, number: int) -> list[np.ndarray]:
        with located(f"{file.decode()}, record {number}"):
            return list(decode_scene(Features(record), layout).values())

    def parse(file: tf.Tensor, number: tf.Tensor, record: tf.Tensor) -> dict[str, tf.Tensor]:
        values = tf.numpy_function(decode, [record, file, number], [v.dtype for v in sample.values()], stateful=False)
        return {name: tf.ensure_shape(value, sample[name].shape) for name, value in zip(sample, values)}

    def records(file: tf.Tensor, compression: tf.Tensor) -> tf.data.Dataset:
        numbered = tf.data.TFRecordDataset(file, compression, read_buffer_size).enumerate()
        return numbered.map(lambda number, record: (file, number, record))

    sources = tf.data.Dataset.from_tensor_slices((files, [tfrecord.compression_of(file) for file in files]))
    return sources.flat_map(records).map(parse, num_parallel_calls=map_parallel_calls)
