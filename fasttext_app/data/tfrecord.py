"""Our records: `tf.Example`s of int64 lists, and a float list for soft targets or a value.

Each field has a list for each kind of id, and one more list has the labels.

The writer packs its lists. The reader takes any valid encoding: packed or not, in any order, and
with other features, which it skips. It trusts no length that the file gives.

Kernels code the records, because the `tfrecord` package checks no CRC and makes Python objects for
each one. That package is the tests' oracle.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fasttext_app.features.counted_ids import listed
from fasttext_app.features.encoder import Encoder
from fasttext_app.io.tfrecord import FOOTER, HEADER, Records
from fasttext_app.native import arrow
from fasttext_app.native.crc import masked_crc
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.targets import Labels, Targets, Values
from fasttext_app.tasks.value_parser import MAX_VALUE

FEATURES = ("word_ids", "ngram_ids", "char_ids", "label")
PROBABILITIES = "label_probability"
VALUE = "value"

# The bits of the float32 1.0. Kernels compare a probability's bits with this.
_BITS_OF_ONE = 0x3F800000
_LARGEST = int(np.float32(MAX_VALUE).view(np.int32))
_LIST_OVERHEAD_BYTES = 50  # A bound on a record's bytes other than its values, for each list.
_MALFORMED = 1
_OUT_OF_RANGE = 2
_IMPROBABLE = 3
_FAULTS = {
    _MALFORMED: "is not a tf.Example of int64 lists",
    _OUT_OF_RANGE: "has an id beyond the table, or a label that is not listed",
    _IMPROBABLE: "does not have one probability from 0 to 1 for each label, or its one value",
}


class Schema(NamedTuple):
    """A record's lists: an example's runs of ids, then its labels, then their floats."""

    keys: In[np.uint8]
    key_offsets: In[np.int64]
    bases: In[np.int64]  # For each int64 list, what was taken from its values,
    limits: In[np.int64]  # and the first stored value that is too high.
    has_values: bool  # The floats are a regression's values, not probabilities.

    @classmethod
    def of(
        cls, limits: tuple[int, int, int], kind: type[Targets] = Labels, blocks: Sequence[int] = ()
    ) -> "Schema":
        """`limits` counts the word ids, buckets and labels, and `blocks` each other field's ids.

        N-grams are stored as bucket numbers, and another field's ids count from its first.
        """
        words, buckets, labels = limits
        *kinds, label = FEATURES
        lists = list(zip(kinds, (0, words, words), (words, buckets, buckets), strict=True))
        first_id = words + buckets
        for number, size in enumerate(blocks, 1):
            lists += [(f"{name}.{number}", first_id, size) for name in kinds]
            first_id += size
        names, bases, sizes = zip(*lists, (label, 0, labels), strict=True)
        keys = arrow.to_bytes(arrow.strings([*names, VALUE if kind is Values else PROBABILITIES]))
        return cls(*keys, np.array(bases, np.int64), np.array(sizes, np.int64), kind is Values)

    @classmethod
    def for_encoder(cls, encoder: Encoder, labels: int, kind: type[Targets]) -> "Schema":
        limits = encoder.first_bucket, encoder.settings.buckets, labels
        return cls.of(limits, kind, [block.size for block in encoder.blocks])


class _Lists(NamedTuple):
    """The content of some records."""

    ids: Out[np.int32]
    id_offsets: Out[np.int64]
    labels: Out[np.int32]
    bits: Out[np.int32]  # Of each label's float.
    label_offsets: Out[np.int64]


def encode(ids: Ragged, labels: Ragged, schema: Schema) -> Ragged:
    """Each text's framed record, as a row of bytes."""
    ids = listed(ids)
    sizes = np.empty(len(schema.bases) + (labels.weights is not None), np.int64)
    overhead = _LIST_OVERHEAD_BYTES * (len(sizes) + 1) * len(labels)
    data = np.empty(5 * len(ids.values) + 9 * len(labels.values) + overhead, np.uint8)
    offsets = np.zeros(len(labels) + 1, np.int64)
    targets = labels.values, weights_of(labels).view(np.int32), labels.offsets
    _encode(ids.values, ids.offsets, *targets, schema, sizes, data, offsets)
    data.resize(offsets[-1], refcheck=False)
    return Ragged(data, offsets)


def decode(records: Records, schema: Schema) -> tuple[Ragged, Ragged]:
    """Ids and labels. Raises `ValueError`."""
    data, bounds, earlier = records
    stride = len(schema.bases) - 1
    ids, labels, bits = (np.empty(bounds[-1] - bounds[0], np.int32) for _ in range(3))
    offsets = np.zeros(stride * (len(bounds) - 1) + 1, np.int64)
    label_offsets = np.zeros(len(bounds), np.int64)
    spans = np.empty(2 * (stride + 2), np.int64)
    lists = _Lists(ids, offsets, labels, bits, label_offsets)
    fault, record = _decode(data, bounds, schema, spans, lists)
    if fault:
        raise ValueError(f"record {earlier + record + 1} {_FAULTS[fault]}")
    ids.resize(offsets[-1], refcheck=False)
    labels.resize(label_offsets[-1], refcheck=False)
    bits = bits[: len(labels)]
    probabilities = None if (bits == _BITS_OF_ONE).all() else bits.view(np.float32).copy()
    return Ragged(ids, offsets), Ragged(labels, label_offsets, probabilities)


@inline
def _varint_size(value: int) -> int:
    return 1 + (value >= 2**7) + (value >= 2**14) + (value >= 2**21) + (value >= 2**28)


@inline
def _field_size(payload: int) -> int:
    return 1 + _varint_size(payload) + payload


@inline
def _entry_size(schema: Schema, feature: int, packed: int) -> int:
    key_size = schema.key_offsets[feature + 1] - schema.key_offsets[feature]
    return _field_size(key_size) + _field_size(_field_size(_field_size(packed)))


@inline
def _put_varint(data: Out[np.uint8], at: int, value: int) -> int:
    while value >= 0x80:
        data[at] = value | 0x80
        at = at + 1
        value = value >> 7
    data[at] = value
    return at + 1


@inline
def _open_field(data: Out[np.uint8], at: int, number: int, payload: int) -> int:
    data[at] = number << 3 | 2
    return _put_varint(data, at + 1, payload)


@inline
def _put_fixed(data: Out[np.uint8], at: int, value: int, size: int) -> None:
    for i in range(size):
        data[at + i] = value >> (8 * i)


@kernel
def _encode(
    ids: In[np.int32],
    id_offsets: In[np.int64],
    labels: In[np.int32],
    bits: In[np.int32],
    label_offsets: In[np.int64],
    schema: Schema,
    sizes: Out[np.int64],
    data: Out[np.uint8],
    offsets: Out[np.int64],
) -> None:
    stride = len(schema.bases) - 1
    floats = stride + 1

    def column(text: int, feature: int) -> tuple[In[np.int32], int]:
        if feature >= stride:
            values = labels if feature == stride else bits
            return values[label_offsets[text] : label_offsets[text + 1]], 0
        run = stride * text + feature
        return ids[id_offsets[run] : id_offsets[run + 1]], schema.bases[feature]

    for text in range(len(offsets) - 1):
        entries = 0
        for feature in range(len(sizes)):
            values, base = column(text, feature)
            packed = 0
            for value in values:
                packed += _varint_size(value - base)
            sizes[feature] = packed = 4 * len(values) if feature == floats else packed
            entries += _field_size(_entry_size(schema, feature, packed))

        start = offsets[text]
        _put_fixed(data, start, _field_size(entries), 8)
        _put_fixed(data, start + 8, masked_crc(data, start, start + 8), 4)
        at = _open_field(data, start + HEADER, 1, entries)  # Example.features
        for feature in range(len(sizes)):
            packed = sizes[feature]
            key = schema.keys[schema.key_offsets[feature] : schema.key_offsets[feature + 1]]
            at = _open_field(data, at, 1, _entry_size(schema, feature, packed))  # Features.feature
            at = _open_field(data, at, 1, len(key))
            for letter in key:
                data[at] = letter
                at += 1
            at = _open_field(data, at, 2, _field_size(_field_size(packed)))  # The entry's value
            kind = 2 if feature == floats else 3  # Feature.float_list or Feature.int64_list
            at = _open_field(data, at, kind, _field_size(packed))
            at = _open_field(data, at, 1, packed)  # The list's values
            values, base = column(text, feature)
            for value in values:
                if feature == floats:
                    _put_fixed(data, at, value, 4)
                    at += 4
                else:
                    at = _put_varint(data, at, value - base)
        _put_fixed(data, at, masked_crc(data, start + HEADER, at), FOOTER)
        offsets[text + 1] = at + FOOTER


@inline
def _get_varint(data: In[np.uint8], at: int, stop: int) -> tuple[int, int]:
    """The value and where it ends, which is past `stop` if it is broken."""
    value = shift = 0
    while at < stop and shift < 64:
        value |= (data[at] & 0x7F) << shift
        at = at + 1
        shift = shift + 7
        if data[at - 1] < 0x80:
            return value, at
    return 0, stop + 1


@inline
def _get_field(data: In[np.uint8], at: int, stop: int) -> tuple[int, int, int]:
    """A field's tag, and where its payload starts and ends. The tag is 0 if it is broken."""
    tag, at = _get_varint(data, at, stop)
    end = stop + 1
    if tag & 7 == 0 or tag & 7 == 2:
        length, end = _get_varint(data, at, stop)
        if tag & 7 == 2:
            at = end
            end = at + length if 0 <= length <= stop else stop + 1
    elif tag & 7 == 1 or tag & 7 == 5:
        end = at + (8 if tag & 7 == 1 else 4)
    return (tag, at, end) if end <= stop else (0, stop, stop)


@inline
def _last_field(data: In[np.uint8], at: int, stop: int, number: int) -> tuple[int, int]:
    """The payload of a message's field: empty if it is absent, (-1, -1) if anything is broken."""
    found = (stop, stop)
    while at < stop:
        tag, start, at = _get_field(data, at, stop)
        if tag == 0:
            return -1, -1
        if tag == number << 3 | 2:
            found = (start, at)
    return found


@inline
def _feature_named(data: In[np.uint8], start: int, stop: int, schema: Schema) -> int:
    for feature in range(len(schema.key_offsets) - 1):
        key = schema.key_offsets[feature]
        if stop - start != schema.key_offsets[feature + 1] - key:
            continue
        same = True
        for i in range(stop - start):
            same &= data[start + i] == schema.keys[key + i]
        if same:
            return feature
    return -1


@inline
def _find_lists(
    data: In[np.uint8], at: int, stop: int, schema: Schema, spans: Out[np.int64]
) -> bool:
    """Put where each feature's list starts and stops in `spans`, or return False."""
    for i in range(len(spans)):
        spans[i] = 0
    at, stop = _last_field(data, at, stop, 1)
    while 0 <= at < stop:
        tag, entry, at = _get_field(data, at, stop)
        key, key_end = _last_field(data, entry, at, 1)
        if tag != 0x0A or key < 0:
            return False
        feature = _feature_named(data, key, key_end, schema)
        value, value_end = _last_field(data, entry, at, 2)
        if feature >= 0 and value < value_end:
            tag, spans[2 * feature], spans[2 * feature + 1] = _get_field(data, value, value_end)
            if tag != (0x12 if feature == len(schema.bases) else 0x1A):
                return False
    return at >= 0


@inline
def _get_probabilities(
    data: In[np.uint8], at: int, stop: int, are_values: bool, bits: Out[np.int32]
) -> bool:
    """Fill `bits` from a FloatList, or with ones if it is empty. Say whether it is valid."""
    for i in range(len(bits)):
        bits[i] = _BITS_OF_ONE
    count = 0
    while at < stop:
        tag, start, at = _get_field(data, at, stop)
        if (tag != 0x0A and tag != 0x0D) or (at - start) % 4:
            return False
        for first in range(start, at, 4):
            value = 0
            for i in range(4):
                value |= (data[first + i] & 0xFF) << (8 * i)
            fits = value & 0x7FFFFFFF <= _LARGEST if are_values else value <= _BITS_OF_ONE
            if not fits or count == len(bits):
                return False
            bits[count] = value
            count += 1
    return count == 0 or count == len(bits)


@kernel
def _decode(
    data: In[np.uint8],
    bounds: In[np.int64],
    schema: Schema,
    spans: Out[np.int64],
    lists: _Lists,
) -> tuple[int, int]:
    ids, id_offsets, labels, bits, label_offsets = lists
    stride = len(schema.bases) - 1
    for record in range(len(bounds) - 1):
        start, stop = bounds[record] + HEADER, bounds[record + 1] - FOOTER
        if not _find_lists(data, start, stop, schema, spans):
            return _MALFORMED, record
        for feature in range(stride + 1):
            if feature == stride:
                values = labels
                offsets = label_offsets
                row = record
            else:
                values = ids
                offsets = id_offsets
                row = stride * record + feature
            base = schema.bases[feature]
            limit = schema.limits[feature]
            count = offsets[row]
            at = spans[2 * feature]
            stop = spans[2 * feature + 1]
            while at < stop:
                tag, start, at = _get_field(data, at, stop)
                while start < at:
                    value, start = _get_varint(data, start, at)
                    if not 0 <= value < limit:
                        return _OUT_OF_RANGE, record
                    values[count] = base + value
                    count += 1
                if start > at or (tag != 0x0A and tag != 0x08):
                    return _MALFORMED, record
            offsets[row + 1] = count
        own = bits[label_offsets[record] : label_offsets[record + 1]]
        if not _get_probabilities(data, spans[-2], spans[-1], schema.has_values, own):
            return _IMPROBABLE, record
    return 0, 0
