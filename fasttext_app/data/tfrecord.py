"""Our records: `tf.Example`s of four int64 lists, and a float list for soft targets or a value.

The writer packs its lists. The reader takes any valid encoding: packed or not, in any order, and
with other features, which it skips. It trusts no length that the file gives.
"""

import numpy as np

from fasttext_app.features.counted_ids import KINDS, listed
from fasttext_app.io.tfrecord import FOOTER, HEADER, Records
from fasttext_app.native.crc import masked_crc
from fasttext_app.native.jit import In, Out, inline, kernel
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.targets import Labels, Targets, Values
from fasttext_app.tasks.value_parser import MAX_VALUE

FEATURES = ("word_ids", "ngram_ids", "char_ids", "label")
PROBABILITIES = "label_probability"
VALUE = "value"

_LABEL = KINDS
_SOFT = KINDS + 1
_VALUE = KINDS + 2
_FLOAT_KEYS: dict[type, int] = {Labels: _SOFT, Values: _VALUE}  # The float list's, in `_KEYS`.
_KEYS = np.frombuffer("".join([*FEATURES, PROBABILITIES, VALUE]).encode(), np.uint8)
_KEY_OFFSETS = np.cumsum([0, *map(len, [*FEATURES, PROBABILITIES, VALUE])])
# The bits of the float32 1.0. Kernels compare a probability's bits with this.
_BITS_OF_ONE = 0x3F800000
_LARGEST = int(np.float32(MAX_VALUE).view(np.int32))
_RECORD_OVERHEAD_BYTES = 220  # A bound on a record's bytes other than its values.
_MALFORMED = 1
_OUT_OF_RANGE = 2
_IMPROBABLE = 3
_FAULTS = {
    _MALFORMED: "is not a tf.Example of int64 lists",
    _OUT_OF_RANGE: "has an id beyond the table, or a label that is not listed",
    _IMPROBABLE: "does not have one probability from 0 to 1 for each label, or its one value",
}


def encode(ids: Ragged, labels: Ragged, first_bucket: int, kind: type[Targets] = Labels) -> Ragged:
    """Each text's framed record, as a row of bytes. N-grams are stored as bucket numbers."""
    ids = listed(ids)
    data = np.empty(
        5 * len(ids.values) + 9 * len(labels.values) + _RECORD_OVERHEAD_BYTES * len(labels),
        np.uint8,
    )
    offsets = np.zeros(len(labels) + 1, np.int64)
    sizes = np.empty(len(FEATURES) + (labels.weights is not None), np.int64)
    targets = labels.values, weights_of(labels).view(np.int32), labels.offsets
    _encode(
        ids.values, ids.offsets, *targets, first_bucket, _FLOAT_KEYS[kind], sizes, data, offsets
    )
    data.resize(offsets[-1], refcheck=False)
    return Ragged(data, offsets)


def decode(
    records: Records, limits: tuple[int, int, int], kind: type[Targets] = Labels
) -> tuple[Ragged, Ragged]:
    """Ids and labels. `limits` counts the word ids, buckets and labels. Raises `ValueError`."""
    data, bounds, earlier = records
    ids, labels, bits = (np.empty(bounds[-1] - bounds[0], np.int32) for _ in range(3))
    offsets = np.zeros(KINDS * (len(bounds) - 1) + 1, np.int64)
    label_offsets = np.zeros(len(bounds), np.int64)
    spans = np.empty(2 * _SOFT + 2, np.int64)
    fault, record = _decode(
        data, bounds, *limits, _FLOAT_KEYS[kind], spans, ids, offsets, labels, bits, label_offsets
    )
    if fault:
        raise ValueError(f"record {earlier + record + 1} {_FAULTS[fault]}")
    ids.resize(offsets[-1], refcheck=False)
    labels.resize(label_offsets[-1], refcheck=False)
    bits = bits[: len(labels)]
    probabilities = None if (bits == _BITS_OF_ONE).all() else bits.view(np.float32).copy()
    return Ragged(ids, offsets), Ragged(labels, label_offsets, probabilities)


@inline
def _key_of(feature: int, float_key: int) -> int:
    return float_key if feature == _SOFT else feature


@inline
def _varint_size(value: int) -> int:
    return 1 + (value >= 2**7) + (value >= 2**14) + (value >= 2**21) + (value >= 2**28)


@inline
def _field_size(payload: int) -> int:
    return 1 + _varint_size(payload) + payload


@inline
def _entry_size(key: int, packed: int) -> int:
    return _field_size(_KEY_OFFSETS[key + 1] - _KEY_OFFSETS[key]) + _field_size(
        _field_size(_field_size(packed))
    )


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
    first_bucket: int,
    float_key: int,
    sizes: Out[np.int64],
    data: Out[np.uint8],
    offsets: Out[np.int64],
) -> None:
    def column(text: int, feature: int) -> tuple[In[np.int32], int]:
        if feature >= _LABEL:
            return (labels if feature == _LABEL else bits)[
                label_offsets[text] : label_offsets[text + 1]
            ], 0
        row = KINDS * text + feature
        return ids[id_offsets[row] : id_offsets[row + 1]], first_bucket if feature else 0

    for text in range(len(offsets) - 1):
        entries = 0
        for feature in range(len(sizes)):
            values, base = column(text, feature)
            packed = 0
            for value in values:
                packed += _varint_size(value - base)
            sizes[feature] = packed = 4 * len(values) if feature == _SOFT else packed
            entries += _field_size(_entry_size(_key_of(feature, float_key), packed))

        start = offsets[text]
        _put_fixed(data, start, _field_size(entries), 8)
        _put_fixed(data, start + 8, masked_crc(data, start, start + 8), 4)
        at = _open_field(data, start + HEADER, 1, entries)  # Example.features
        for feature in range(len(sizes)):
            key = _key_of(feature, float_key)
            packed = sizes[feature]
            at = _open_field(data, at, 1, _entry_size(key, packed))  # Features.feature
            at = _open_field(data, at, 1, _KEY_OFFSETS[key + 1] - _KEY_OFFSETS[key])
            for i in range(_KEY_OFFSETS[key], _KEY_OFFSETS[key + 1]):
                data[at] = _KEYS[i]
                at += 1
            at = _open_field(data, at, 2, _field_size(_field_size(packed)))  # The entry's value
            kind = 2 if feature == _SOFT else 3  # Feature.float_list or Feature.int64_list
            at = _open_field(data, at, kind, _field_size(packed))
            at = _open_field(data, at, 1, packed)  # The list's values
            values, base = column(text, feature)
            for value in values:
                if feature == _SOFT:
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
            at, end = end, end + length if 0 <= length <= stop else stop + 1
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
def _feature_named(data: In[np.uint8], start: int, stop: int, float_key: int) -> int:
    for feature in range(_SOFT + 1):
        key = _KEY_OFFSETS[_key_of(feature, float_key)]
        if stop - start != _KEY_OFFSETS[_key_of(feature, float_key) + 1] - key:
            continue
        same = True
        for i in range(stop - start):
            same &= data[start + i] == _KEYS[key + i]
        if same:
            return feature
    return -1


@inline
def _find_lists(
    data: In[np.uint8], at: int, stop: int, float_key: int, spans: Out[np.int64]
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
        feature = _feature_named(data, key, key_end, float_key)
        value, value_end = _last_field(data, entry, at, 2)
        if feature >= 0 and value < value_end:
            tag, spans[2 * feature], spans[2 * feature + 1] = _get_field(data, value, value_end)
            if tag != (0x12 if feature == _SOFT else 0x1A):
                return False
    return at >= 0


@inline
def _get_probabilities(
    data: In[np.uint8], at: int, stop: int, float_key: int, bits: Out[np.int32]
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
            fits = value & 0x7FFFFFFF <= _LARGEST if float_key == _VALUE else value <= _BITS_OF_ONE
            if not fits or count == len(bits):
                return False
            bits[count] = value
            count += 1
    return count == 0 or count == len(bits)


@kernel
def _decode(
    data: In[np.uint8],
    bounds: In[np.int64],
    first_bucket: int,
    buckets: int,
    label_count: int,
    float_key: int,
    spans: Out[np.int64],
    ids: Out[np.int32],
    id_offsets: Out[np.int64],
    labels: Out[np.int32],
    bits: Out[np.int32],
    label_offsets: Out[np.int64],
) -> tuple[int, int]:
    for record in range(len(bounds) - 1):
        start, stop = bounds[record] + HEADER, bounds[record + 1] - FOOTER
        if not _find_lists(data, start, stop, float_key, spans):
            return _MALFORMED, record
        for feature in range(len(FEATURES)):
            if feature == _LABEL:
                values = labels
                offsets = label_offsets
                row = record
                base = 0
                limit = label_count
            else:
                values = ids
                offsets = id_offsets
                row = KINDS * record + feature
                base, limit = (first_bucket, buckets) if feature else (0, first_bucket)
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
        if not _get_probabilities(data, spans[2 * _SOFT], spans[2 * _SOFT + 1], float_key, own):
            return _IMPROBABLE, record
    return 0, 0
