import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from datamods import DataError
from datamods.formats import tfrecord
from datamods.formats.example import Features, serialize
from datamods.labelled.meta_dataset import record_embedding
from tests.mutation import mutations
from tests.support import example, write_records

RECORDS = [b"first", b"", bytes(range(256)) * 3]
VALUES = {"a": np.array([10, 1, 0, 255], np.uint8), "f": np.float32([1.5, -2]), "i": 7, "b": b"\x0a\x01blob"}


def read(path):
    return [bytes(tfrecord.verified(body)) for body, _ in tfrecord.read_bodies(path)]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow_and_we_read_each_others_records(compression):
    assert read(write_records("theirs", RECORDS, compression)) == RECORDS
    tfrecord.write_records("ours", RECORDS, compression)
    assert list(tf.data.TFRecordDataset("ours", compression).as_numpy_iterator()) == RECORDS


def test_gzip_members_that_were_joined_are_all_read():
    Path("joined").write_bytes(2 * gzip.compress(write_records("plain", RECORDS).read_bytes()))
    assert read("joined") == 2 * RECORDS


def test_a_record_past_the_limit_is_refused_from_its_header():
    length = struct.pack("<Q", 2**40)
    Path("huge").write_bytes(length + tfrecord._checksum(length))
    with pytest.raises(DataError, match="huge, record 0.*over the limit of 512 MiB"):
        read("huge")


@pytest.mark.parametrize("compression", ["", "GZIP"])
@settings(max_examples=150)
@given(data=st.data())
def test_a_mutated_file_reads_as_in_tensorflow_or_is_our_error(compression, data):
    Path("mutated").write_bytes(data.draw(mutations(write_records("sound", RECORDS, compression).read_bytes())))
    try:
        ours = read("mutated")
    except DataError:
        return
    assert ours == list(tf.data.TFRecordDataset("mutated", compression).as_numpy_iterator())


def test_tensorflow_parses_what_we_serialise():
    assert tf.train.Example.FromString(serialize(VALUES)) == tf.train.Example.FromString(example(**VALUES))


def test_features_may_come_in_any_order_and_with_extra_ones():
    parts = [example(**{name: value}) for name, value in {"extra": 3, **VALUES}.items()]
    for features in (Features(b"".join(parts)), Features(b"".join(reversed(parts)))):
        assert (features.octets("a").tolist(), features.floats("f").tolist()) == ([10, 1, 0, 255], [1.5, -2])
        assert (features.integer("i"), bytes(features.blob("b"))) == (7, b"\x0a\x01blob")


def test_strings_of_mixed_lengths_are_not_taken_for_one_byte_each():
    strings = [b"", b"ab", b"c"]  # Nine bytes on the wire, as three one-byte strings would be.
    record = tf.train.Example(features={"feature": {"a": {"bytes_list": {"value": strings}}}}).SerializeToString()
    with pytest.raises(DataError, match="one byte to a string"):
        Features(record).octets("a")


@settings(max_examples=1500)
@given(record=mutations(serialize(VALUES)), name=st.sampled_from(sorted(VALUES)))
def test_a_mutated_example_parses_as_in_tensorflow_or_is_our_error(record, name):
    try:
        features = Features(record)
        ours = {"a": features.octets, "f": features.floats, "i": features.integer, "b": features.blob}[name](name)
    except DataError:
        return
    try:
        feature = tf.train.Example.FromString(record).features.feature[name]
    except Exception:  # Damage in a feature that we do not read cannot make ours wrong.
        assert bytes(ours) == bytes(VALUES[name]) if name != "i" else ours == 7
        return
    if name == "f":
        np.testing.assert_array_equal(ours, np.float32(feature.float_list.value))
    else:
        assert [ours] == feature.int64_list.value if name == "i" else bytes(ours) == b"".join(feature.bytes_list.value)


@settings(max_examples=500)
@given(tensor=mutations(tf.make_tensor_proto(np.float32([[1, 2, 3], [4, 5, 6]])).SerializeToString()))
def test_a_mutated_tensor_parses_as_in_tensorflow_or_is_our_error(tensor):
    try:
        ours = record_embedding(Features(example(image__embedding=tensor)))
    except DataError:
        return
    np.testing.assert_array_equal(ours, tf.io.parse_tensor(tensor, tf.float32), strict=True)
