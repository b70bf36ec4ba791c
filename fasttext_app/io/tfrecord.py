"""Reading TFRecord: each record's length, then its content, each followed by a checksum."""

import gzip
import io
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError, require
from fasttext_app.io.options import ReadOptions
from fasttext_app.io.table import Rows, Table
from fasttext_app.native import simd
from fasttext_app.native.crc import masked_crc
from fasttext_app.native.jit import In, Out, kernel

HEADER = 12
FOOTER = 4
MAX_RECORD_BYTES = 2**31  # Protobuf's own limit.
_BLOCK_BYTES = 2**21
_GZIP_START = b"\x1f\x8b\x08"


class Records(NamedTuple):
    """Record `i`, with its framing, is `data[bounds[i]:bounds[i + 1]]`."""

    data: NDArray[np.uint8]
    bounds: NDArray[np.int64]
    earlier: int  # The records before these in the file.


def read_framed(stream: BinaryIO) -> Iterator[Records]:
    """Blocks of whole records, with every checksum checked. Raises `ValueError` on damage."""
    pending = b""
    earlier = 0
    while more := stream.read(max(_BLOCK_BYTES, len(pending))):
        data = np.frombuffer(pending + more, np.uint8)
        bounds = np.empty(len(data) // (HEADER + FOOTER) + 1, np.int64)
        valid, count = _find_records(data, bounds)
        if not valid:
            raise ValueError(f"record {earlier + count + 1} fails its checksum")
        if count:
            yield Records(data, bounds[: count + 1], earlier)
        pending = data[bounds[count] :].tobytes()
        earlier = earlier + count
    if pending:
        raise ValueError(f"record {earlier + 1} is cut short")


@kernel
def _find_records(data: In[np.uint8], bounds: Out[np.int64]) -> tuple[bool, int]:
    count = at = bounds[0] = 0
    while at + HEADER <= len(data):
        length = int(np.int64(simd.read_uint64(data, at)))
        valid = simd.read_uint32(data, at + 8) == masked_crc(data, at, at + 8)
        if not valid or not 0 <= length <= MAX_RECORD_BYTES:
            return False, count
        stop = at + HEADER + length
        if stop + FOOTER > len(data):
            break
        if simd.read_uint32(data, stop) != masked_crc(data, at + HEADER, stop):
            return False, count
        count += 1
        at = bounds[count] = stop + FOOTER
    return True, count


def read_tfrecord(stream: io.BufferedReader, origin: str, reading: ReadOptions) -> Table:
    """Read a TFRecord file as a table.

    TensorFlow's gzipped files often have no `.gz`, and a plain one can start as they do.
    """
    from fasttext_app.io.jsonl import object_table  # Training needs only this module's framing.

    start = stream.peek(HEADER)[:HEADER]
    valid, _ = _find_records(np.frombuffer(start, np.uint8), np.empty(1, np.int64))
    gzipped = start.startswith(_GZIP_START) and not valid
    return object_table(_batches(gzip.open(stream) if gzipped else stream, origin), origin)


def _batches(stream: Any, origin: str) -> Iterator[Rows]:
    # An Example is a SequenceExample with only a context, so one parser tells them apart.
    parse = require("tfrecord", "Reading TFRecord").example_pb2.SequenceExample.FromString
    from google.protobuf.message import DecodeError

    try:
        for data, bounds, earlier in read_framed(stream):
            spans = pairwise(bounds.tolist())
            examples = [
                parse(data[start + HEADER : stop - FOOTER].tobytes()) for start, stop in spans
            ]
            if any(example.feature_lists.feature_list for example in examples):
                raise ValueError("it holds SequenceExamples")
            rows = [_values(example.context.feature) for example in examples]
            yield Rows(rows, list(range(earlier + 1, earlier + len(rows) + 1)))
    except (ValueError, DecodeError) as error:
        raise UserError(
            f"Cannot read {origin}: {error}. Give a whole TFRecord file of tf.Example records, "
            "plain or gzipped."
        ) from error


def _values(features: Any) -> dict[str, Any]:
    values = {}
    for name in sorted(features):
        kind = features[name].WhichOneof("kind")
        items = list(getattr(features[name], kind).value) if kind else []
        values[name] = items[0] if len(items) == 1 else items or None
    return values
