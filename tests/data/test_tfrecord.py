import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tfrecord import TFRecordWriter, example_pb2

from fasttext_app import Ragged
from fasttext_app.data import tfrecord
from fasttext_app.io.tfrecord import read_framed

FIRST_BUCKET = 2**29
LIMITS = (FIRST_BUCKET, 2**29, 2**29)
SCHEMA = tfrecord.Schema.of(LIMITS)
lists = st.lists(st.integers(0, 2**29 - 1) | st.integers(0, 200), max_size=40)
examples = st.lists(st.tuples(lists, lists, lists, lists), max_size=4)


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return length + TFRecordWriter.masked_crc(length) + payload + TFRecordWriter.masked_crc(payload)


def decoded(content, limits=LIMITS):
    blocks = [
        tfrecord.decode(records, tfrecord.Schema.of(limits))
        for records in read_framed(io.BytesIO(content))
    ]
    ids, labels = ([row for block in blocks for row in block[n].to_lists()] for n in (0, 1))
    buckets = [[value - limits[0] for value in row] for row in ids]
    return list(zip(ids[::3], buckets[1::3], buckets[2::3], labels, strict=True))


def by_the_package(example, **others):
    features = {
        name: (values, "int") for name, values in zip(tfrecord.FEATURES, example, strict=True)
    }
    return TFRecordWriter.serialize_tf_example(features | others)


def as_int32(rows):
    ragged = Ragged.from_lists(rows)
    return Ragged(ragged.values.astype(np.int32), ragged.offsets)


@given(examples)
def test_protobuf_reads_what_we_write(examples):
    ids = [
        [value + FIRST_BUCKET * bool(column) for value in example[column]]
        for example in examples
        for column in range(3)
    ]
    records = tfrecord.encode(as_int32(ids), as_int32([row[3] for row in examples]), SCHEMA)
    for record, example in zip(map(bytes, records.to_lists()), examples, strict=True):
        assert record == framed(record[12:-4])
        features = example_pb2.Example.FromString(record[12:-4]).features.feature
        assert tuple(list(features[name].int64_list.value) for name in tfrecord.FEATURES) == example
    assert decoded(records.values.tobytes()) == examples


@given(examples)
def test_we_read_what_protobuf_writes(examples):
    others = {"text": (b"skip me", "byte"), "score": ([0.5], "float")}
    assert decoded(b"".join(framed(by_the_package(row, **others)) for row in examples)) == examples


def probabilities_in(content):
    (records,) = read_framed(io.BytesIO(content))
    return tfrecord.decode(records, SCHEMA)[1].weights


@given(st.lists(st.floats(0, 1, width=32), max_size=40))
def test_probabilities_pass_between_us_and_protobuf(values):
    values, labels = [*values, 0.5], as_int32([[2**29 - 1] * (len(values) + 1)])
    soft = Ragged(labels.values, labels.offsets, values)
    ours = tfrecord.encode(as_int32([[]] * 3), soft, SCHEMA).values.tobytes()
    features = example_pb2.Example.FromString(ours[12:-4]).features.feature
    assert list(features["label_probability"].float_list.value) == values
    theirs = by_the_package(([], [], [], labels.to_lists()[0]), label_probability=(values, "float"))
    hard = framed(by_the_package(([], [], [], [4])))
    assert probabilities_in(ours + hard + framed(theirs)).tolist() == [*values, 1, *values]
    assert probabilities_in(hard) is None


def test_unpacked_probabilities():
    entry = b"\x0a\x11label_probability\x12\x07\x12\x05\x0d" + struct.pack("<f", 0.25)
    features = b"\x0a\x0d\x0a\x05label\x12\x04\x1a\x02\x08\x01" + b"\x0a\x1c" + entry
    assert probabilities_in(framed(b"\x0a\x2d" + features)).tolist() == [0.25]


@pytest.mark.parametrize("values", [[0.5], [0.5] * 3, [0, 1.001], [0, -0.1], [0, np.nan]], ids=str)
def test_wrong_probabilities_are_refused(values):
    record = by_the_package(([], [], [], [0, 1]), label_probability=(values, "float"))
    with pytest.raises(ValueError, match="record 1 does not have one probability from 0 to 1"):
        decoded(framed(record))


def test_unpacked_values_and_absent_features():
    entry = b"\x12\x07\x1a\x05\x08\x01\x08\xac\x02" + b"\x0a\x05label"
    assert decoded(framed(b"\x0a\x12\x0a\x10" + entry)) == [([], [], [], [1, 300])]


def test_any_flipped_bit_or_cut_is_noticed():
    record = framed(by_the_package(([1, 300], [2], [], [0])))
    for at in range(len(record)):
        with pytest.raises(ValueError, match="record 2 fails its checksum"):
            decoded(record + record[:at] + bytes([record[at] ^ 4]) + record[at + 1 :])
    for size in range(1, len(record)):
        with pytest.raises(ValueError, match="record 1 is cut short"):
            decoded(record[:size])


@pytest.mark.parametrize(
    "example", [([5], [], [], []), ([-1], [], [], []), ([], [], [6], []), ([], [], [], [2**32])]
)
def test_ids_beyond_the_table_are_refused(example):
    with pytest.raises(ValueError, match="beyond the table"):
        decoded(framed(by_the_package(example)), (5, 6, 7))


@given(st.lists(st.tuples(st.integers(0, 110), st.integers(0, 255)), max_size=3), st.integers(0, 9))
def test_nonsense_under_a_right_checksum_is_refused_or_in_range(changes, cut):
    soft = {"label_probability": ([0.5], "float")}
    payload = bytearray(by_the_package(([1, 300], [2], [3, 4], [0]), **soft))
    for at, byte in changes:
        payload[at % len(payload)] = byte
    try:
        (example,) = decoded(framed(bytes(payload[: len(payload) - cut])), (400, 400, 400))
    except ValueError as error:
        assert "record 1" in str(error)
    else:
        assert all(0 <= value < 400 for values in example for value in values)
