"""What each character is to the kernels that read text.

The tables are frozen in a file, so that a model makes the same tokens whatever version of Unicode
the installed libraries have. `tools/unicode_tables.py` wrote it.
"""

import functools
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fasttext_app.native import simd
from fasttext_app.native.jit import In, Out, inline

# The classes of character. The tokenizer tests their bits, so the values must not change.
LETTER, SPACE, SYMBOL, UNSPACED = range(4)
LABEL_PREFIX = "__label__"
TABLES = Path(__file__).with_name("unicode.safetensors")
POINT_BITS = 21  # Any four bytes decode to a number that fits, whether they are UTF-8 or not.

_LABEL_START = int.from_bytes(LABEL_PREFIX[:8].encode(), "little")
_BYTES = 256


@functools.cache
def unicode_tables() -> dict[str, np.ndarray]:
    return safetensors.numpy.load_file(TABLES)


@functools.cache
def character_classes(tokenizer: str) -> NDArray[np.uint8]:
    """A class for each code point or, where only ASCII spaces matter, for each byte."""
    if tokenizer != "unicode":
        return np.array(
            [SPACE if b in b"\0\t\n\v\f\r " else LETTER for b in range(_BYTES)], np.uint8
        )
    classes = np.zeros(2**POINT_BITS, np.uint8)
    for start, stop, kind in unicode_tables()["class_ranges"].tolist():
        classes[start:stop] = kind
    return classes


def character_start(data: NDArray[np.uint8], at: int) -> int:
    """Where the character that holds `data[at]` starts."""
    while at > 0 and data[at] & 0xC0 == 0x80:
        at -= 1
    return at


@inline
def code_point_at(data: In[np.uint8], at: int) -> tuple[int, int]:
    """The code point whose UTF-8 starts at `data[at]`, and where it stops."""
    point = np.int64(data[np.uint64(at)])  # An unsigned index costs no test of its sign.
    if point < 0x80:
        return int(point), at + 1
    size = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
    point &= 0x7F >> size
    for i in range(at + 1, min(at + size, len(data))):
        point = (point << 6) | (data[np.uint64(i)] & 0x3F)
    return int(point), min(at + size, len(data))


@inline
def wide_point_at(data: In[np.uint8], at: int) -> int:
    """`code_point_at` for a character that is not ASCII, with no branch on its size."""
    if at + 4 > len(data):
        return code_point_at(data, at)[0]
    word = np.int64(simd.read_uint32(data, at))
    lead = word & 0xFF
    later = (word >> 2 & 0xFC0 | word >> 16 & 0x3F) << 6 | word >> 24 & 0x3F
    unused = int(lead < 0xF0) + int(lead < 0xE0)  # Of the four bytes.
    return int(((lead & ~(-8 << unused)) << 18 | later) >> 6 * unused)


@inline
def write_utf8(out: Out[np.uint8], at: int, point: int) -> int:
    """Write a code point as UTF-8 at `out[at]`, and return where it stops."""
    size = 1 if point < 0x80 else 2 if point < 0x800 else 3 if point < 0x10000 else 4
    for i in range(3, 0, -1):  # Fixed bounds let the compiler unroll it.
        if i < size:
            out[np.uint64(at + i)] = 0x80 | point & 0x3F
            point = point >> 6
    out[np.uint64(at)] = point if size == 1 else 0xF00 >> size | point
    return at + size


@inline
def character_at(data: In[np.uint8], at: int, classes: In[np.uint8]) -> tuple[int, int]:
    """The class of the character that starts at `data[at]`, and where it stops."""
    byte = data[np.uint64(at)]
    if byte < 0x80 or len(classes) == _BYTES:
        return classes[byte], at + 1
    point, stop = code_point_at(data, at)
    return classes[point], stop


@inline
def is_label(data: In[np.uint8], at: int, stop: int) -> bool:
    """Whether `data[at:stop]` starts with `__label__`."""
    return (
        data[np.uint64(at)] == ord("_")
        and at + 9 <= stop
        and np.int64(simd.read_uint64(data, at)) == _LABEL_START
        and data[at + 8] == ord("_")
    )


@inline
def next_space(data: In[np.uint8], at: int, stop: int, classes: In[np.uint8]) -> int:
    """Where the first space in `data[at:stop]` is, or `stop`."""
    while at < stop:
        kind, after = character_at(data, at, classes)
        if kind == SPACE:
            break
        at = after
    return at
