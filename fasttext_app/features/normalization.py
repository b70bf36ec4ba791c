"""Normalising texts: NFKC with straight quotes, lower case, and dropping invisible characters.

A kernel does all three from frozen tables, so that ids depend on no library's version of Unicode.
It works on one *segment* at a time: a character, and the marks and invisible characters after it.
"""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from fasttext_app.config import Features
from fasttext_app.native import arrow, simd
from fasttext_app.native.characters import POINT_BITS, code_point_at, unicode_tables, write_utf8
from fasttext_app.native.jit import In, Out, ending_with, inline, kernel, nested

# A code point's properties:
PROPERTY_COUNT = 7
START = 0  # Where its decomposition starts. Each part is `combining class, code point`.
LENGTH = 1  # The number of parts in its decomposition.
TO_LOWER = 2  # What to add to it for lower case.
ATTACHES = 3  # Whether it may be composed or reordered with what precedes it.
INVISIBLE = 4  # If it is invisible, a bit for its kind.
KEEPS = 5  # The kinds of invisible character that are kept after it.
UNSTABLE = 6  # Whether it attaches, is invisible, or is changed by NFKC.
MAX_PARTS = 18  # The longest decomposition, that of U+FDFA, in characters.
_MAX_GROWTH = 11  # The most that normalising multiplies a text's bytes by, also for U+FDFA.

_POINT_MASK = 2**POINT_BITS - 1
_NO_CLASS = 255
_A = ord("A")
_HIGH_BITS = np.uint64(0x8080808080808080)
_NO_ORIGINS = np.empty(0, np.int64)


def normalize(texts: pa.LargeStringArray, settings: Features) -> pa.LargeStringArray:
    """Apply `normalize`, `lowercase` and `strip_invisible`, as far as the settings ask."""
    if not any(steps := _steps(settings)):
        return texts
    data, offsets = arrow.to_bytes(texts)
    scratch = _scratch(np.diff(offsets).max(initial=0))
    new_offsets = np.zeros_like(offsets)
    for growth in (2, _MAX_GROWTH):
        out = np.empty(growth * len(data) + 4, np.uint8)
        if _normalize_all(
            data, offsets, out, new_offsets, scratch, _NO_ORIGINS, *steps, *_tables()
        ):
            break
    out.resize(new_offsets[-1], refcheck=False)
    return arrow.from_bytes(out, new_offsets)


def normalize_one(text: str, settings: Features) -> str:
    """`normalize` for one text, without the fixed cost of a batch."""
    if text.isascii():
        return text.lower() if settings.lowercase else text
    if not any(steps := _steps(settings)):
        return text
    data = np.frombuffer(text.encode(), np.uint8)
    out = np.empty(_MAX_GROWTH * len(data) + 4, np.uint8)
    size = _text_kernel(steps)(data, out, _scratch(len(data)))
    return out[:size].tobytes().decode()


def original_spans(text: str, settings: Features, spans: ArrayLike) -> NDArray[np.int64]:
    """For each span of the normalised text's bytes, the characters of `text` that it came from.

    A span is a start and a stop. Spans grow to whole segments, so they may overlap. One past the
    end becomes empty.
    """
    data = np.frombuffer(text.encode(), np.uint8)
    out = np.empty(_MAX_GROWTH * len(data) + 4, np.uint8)
    origins = np.empty(len(out), np.int64)
    size = _normalize_text(data, out, _scratch(len(data)), origins, *_steps(settings), *_tables())
    character_starts = np.flatnonzero(data & 0xC0 != 0x80)
    origins = np.searchsorted(character_starts, np.append(origins[:size], len(data)))
    starts, stops = np.array(spans, np.int64).reshape(-1, 2).T
    next_segments = np.searchsorted(origins, origins[(stops - 1).clip(0, size)], "right")
    starts, stops = origins[starts.clip(max=size)], origins[next_segments.clip(max=size)]
    return np.column_stack([starts, stops])


def _steps(settings: Features) -> tuple[bool, bool, bool]:
    return settings.normalize, settings.lowercase, bool(settings.strip_invisible)


def _scratch(text_bytes: int) -> NDArray[np.int32]:
    """Room for a text's longest possible segment, both decomposed and composed."""
    return np.empty(2 * (text_bytes + MAX_PARTS), np.int32)


@functools.cache
def _tables() -> tuple[np.ndarray, ...]:
    rows = np.zeros(2**POINT_BITS, np.uint16)
    tables = unicode_tables()
    rows[tables["points"]] = tables["rows"]
    return rows, tables["properties"], tables["decompositions"], tables["compositions"]


@functools.cache
def _text_kernel(steps: tuple[bool, bool, bool]) -> Callable[..., int]:
    return ending_with(_normalize_text, _NO_ORIGINS, *steps, *_tables())


@kernel
def _normalize_text(
    data: In[np.uint8],
    out: Out[np.uint8],
    scratch: Out[np.int32],
    origins: Out[np.int64],
    nfkc: bool,
    lowercase: bool,
    strip_invisible: bool,
    rows: In[np.uint16],
    properties: In[np.int32],
    decompositions: In[np.int32],
    compositions: In[np.int64],
) -> int:
    """Write one normalised text to `out`.

    Return how many bytes were written, or -1 if `out` is too small.

    Unless `origins` is empty, it gets the offset in `data` of each written byte's segment.
    """
    parts, composed = scratch[: len(scratch) // 2], scratch[len(scratch) // 2 :]
    at = size = keeps = 0
    while at < len(data):
        if not len(origins):
            at, size = _copy_stable(data, at, out, size, lowercase, rows, properties)
        start = at
        count = 0
        while at < len(data):
            point, stop = code_point_at(data, at)
            row = properties[PROPERTY_COUNT * rows[point] :]
            if not strip_invisible or not row[INVISIBLE] & ~keeps:
                if count and not row[ATTACHES]:
                    break
                keeps = keeps if row[INVISIBLE] else row[KEEPS]
                if nfkc and row[LENGTH]:
                    for i in range(row[LENGTH]):
                        parts[count + i] = decompositions[row[START] + i]
                    count += row[LENGTH]
                else:
                    parts[count] = point
                    count += 1
            at = stop

        segment = parts[:count]
        if nfkc and count > 1:
            segment = composed[: _compose(segment, compositions, composed)]
        for part in segment:
            point = part & _POINT_MASK
            if lowercase:
                point += properties[PROPERTY_COUNT * rows[point] + TO_LOWER]
            if size + 4 > len(out):
                return -1
            stop = write_utf8(out, size, point)
            if len(origins):
                for i in range(size, stop):
                    origins[i] = start
            size = stop
    return size


_nested_normalize_text = nested(_normalize_text)


@kernel
def _normalize_all(
    data: In[np.uint8],
    offsets: In[np.int64],
    out: Out[np.uint8],
    new_offsets: Out[np.int64],
    scratch: Out[np.int32],
    origins: Out[np.int64],
    nfkc: bool,
    lowercase: bool,
    strip_invisible: bool,
    rows: In[np.uint16],
    properties: In[np.int32],
    decompositions: In[np.int32],
    compositions: In[np.int64],
) -> bool:
    """Write each normalised text to `out`.

    Return whether `out` was large enough.
    """
    settings = nfkc, lowercase, strip_invisible, rows, properties, decompositions, compositions
    for i in range(len(offsets) - 1):
        text = data[offsets[i] : offsets[i + 1]]
        room = out[new_offsets[i] :]
        size = _nested_normalize_text(text, room, scratch, origins, *settings)
        if size < 0:
            return False
        new_offsets[i + 1] = new_offsets[i] + size
    return True


@inline
def _copy_stable(
    data: In[np.uint8],
    at: int,
    out: Out[np.uint8],
    size: int,
    lowercase: bool,
    rows: In[np.uint16],
    properties: In[np.int32],
) -> tuple[int, int]:
    """The fast path, for characters that at most change case. Return the new `at` and `size`.

    Unless the text ends, the last of them is left to the caller, since a mark may follow it.
    """
    last = at, size
    while at < len(data):
        if data[np.uint64(at)] < 0x80:
            length = _ascii_length(data, at)
            if size + length > len(out):
                return last
            for i in range(length):
                byte = data[np.uint64(at + i)]
                out[np.uint64(size + i)] = byte + 32 * (lowercase & (np.uint8(byte - _A) < 26))
            at = at + length
            size = size + length
            last = at - 1, size - 1
            continue
        point, stop = code_point_at(data, at)
        row = PROPERTY_COUNT * rows[point]
        if properties[row + UNSTABLE] or size + 4 > len(out):
            return last
        last = at, size
        at = stop
        size = write_utf8(out, size, point + lowercase * properties[row + TO_LOWER])
    return at, size


@inline
def _ascii_length(data: In[np.uint8], start: int) -> int:
    at = start
    while at + 8 <= len(data) and not simd.read_uint64(data, at) & _HIGH_BITS:
        at += 8
    while at < len(data) and data[np.uint64(at)] < 0x80:
        at += 1
    return at - start


@inline
def _compose(parts: In[np.int32], compositions: In[np.int64], out: Out[np.int32]) -> int:
    """Unicode's canonical ordering and composition. Return how many characters are left.

    A run of marks is read once for each combining class in it, so the time is linear.
    """
    count = 0
    starter = -1
    start = 0
    while start < len(parts):
        stop = start + 1
        while stop < len(parts) and parts[stop] >> POINT_BITS:
            stop += 1
        current = 0
        while current != _NO_CLASS:
            following = _NO_CLASS
            for part in parts[start:stop]:
                if part >> POINT_BITS > current:
                    following = min(following, part >> POINT_BITS)
                if part >> POINT_BITS != current:
                    continue
                if starter >= 0 and (
                    starter == count - 1 or out[count - 1] >> POINT_BITS < current
                ):
                    pair = np.int64(out[starter]) << POINT_BITS | part & _POINT_MASK
                    found = np.searchsorted(compositions, pair << POINT_BITS)
                    if found < len(compositions) and compositions[found] >> POINT_BITS == pair:
                        out[starter] = compositions[found] & _POINT_MASK
                        continue
                starter = starter if current else count
                out[count] = part
                count += 1
            current = following
        start = stop
    return count
