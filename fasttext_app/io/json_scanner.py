"""Kernels that check JSON Lines, find the values of some keys, and copy out strings.

They accept only what Python's `json` accepts, and read it alike. A block ends with a line feed,
which ends every loop over a line, so only the vector loads need to test for the end of the data.
"""

from typing import NamedTuple

import numpy as np

from fasttext_app.native import simd
from fasttext_app.native.characters import write_utf8
from fasttext_app.native.jit import In, Out, inline, kernel

MAX_DEPTH = 100  # Deeper rows are left to `json`, which has a limit of its own.
PADDING = 32  # `unescape` may write this many bytes past its strings.
_MAX_NUMBER_BYTES = 500  # `json` has a limit for numbers too.
_UNWANTED = -1  # In place of a key's number.
_ARRAY = -2  # On the stack, where an object has the number of its key.
_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_LINE_FEED = ord("\n")
_REPLACEMENT = 0xFFFD
_WORDS = np.frombuffer(b"true\0false\0null\0NaN\0Infinity\0-Infinity\0", np.uint8)


def _byte_table(members: bytes, values: bytes, default: int) -> np.ndarray:
    table = np.full(256, default, np.int8)
    table[list(members)] = list(values)
    return table


_ESCAPED = _byte_table(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', 0)
_HEX = _byte_table(b"0123456789abcdefABCDEF", bytes([*range(16), *range(10, 16)]), -1)


class Keys(NamedTuple):
    """The wanted keys. Key 0 is the row itself, and each other is a member of its parent."""

    parents: In[np.int64]
    names: In[np.uint8]
    offsets: In[np.int64]
    barred_names: In[np.uint8]  # A row may not have these, in any letter case.
    barred_offsets: In[np.int64]


@inline
def _at(data: In[np.uint8], at: int) -> int:
    return int(np.int64(data[np.uint64(at)]))


@inline
def _after_spaces(data: In[np.uint8], at: int) -> int:
    while _at(data, at) in (32, 9, 13):
        at += 1
    return at


@inline
def _after_digits(data: In[np.uint8], at: int) -> int:
    while ord("0") <= _at(data, at) <= ord("9"):
        at += 1
    return at


@inline
def _hex_at(data: In[np.uint8], at: int) -> int:
    """The number that four hex digits spell, or -1."""
    value = 0
    for i in range(4):
        digit = _HEX[data[np.uint64(at + i)]]
        if digit < 0:
            return -1
        value = 16 * value + digit
    return value


@inline
def _after_string(data: In[np.uint8], at: int) -> int:
    """Where the string that opens at `at` stops, or -1."""
    at += 1
    while True:
        if _at(data, at) != _BACKSLASH and at + 64 <= len(data):
            marks = simd.bytes_between(data, at, 0, 31)
            marks |= simd.bytes_between(data, at, _QUOTE, _QUOTE)
            marks |= simd.bytes_between(data, at, _BACKSLASH, _BACKSLASH)
            if not marks:
                at += 64
                continue
            at += simd.trailing_zeros(marks)
        byte = _at(data, at)
        if byte == _QUOTE:
            return at + 1
        if byte < 32:
            return -1
        if byte != _BACKSLASH:
            at += 1
        elif _ESCAPED[_at(data, at + 1)]:
            at += 2
        elif _at(data, at + 1) == ord("u") and _hex_at(data, at + 2) >= 0:
            at += 6
        else:
            return -1


@inline
def _after_number(data: In[np.uint8], start: int) -> int:
    """Where the number that starts here stops, or -1."""
    first = start + (_at(data, start) == ord("-"))
    at = first + 1 if _at(data, first) == ord("0") else _after_digits(data, first)
    if at > first and _at(data, at) == ord("."):
        first = at + 1
        at = _after_digits(data, first)
    if at > first and _at(data, at) | 32 == ord("e"):
        first = at + 1 + (_at(data, at + 1) in (ord("+"), ord("-")))
        at = _after_digits(data, first)
    return at if first < at <= start + _MAX_NUMBER_BYTES else -1


@inline
def _after_word(data: In[np.uint8], start: int) -> int:
    """Where one of `_WORDS` that starts here stops, or -1."""
    at = start
    for letter in _WORDS:
        if not letter and at >= 0:
            return at
        if not letter:
            at = start
        elif at >= 0:
            at = at + 1 if _at(data, at) == letter else -1
    return -1


@inline
def _after_scalar(data: In[np.uint8], at: int) -> int:
    if _at(data, at) == _QUOTE:
        return _after_string(data, at)
    stop = _after_number(data, at)
    return stop if stop >= 0 else _after_word(data, at)


@inline
def _escape_at(data: In[np.uint8], at: int) -> tuple[int, int]:
    """A valid escape's code point, and where it stops. A lone surrogate gives U+FFFD."""
    if _at(data, at + 1) != ord("u"):
        return int(np.int64(_ESCAPED[_at(data, at + 1)])), at + 2
    point = _hex_at(data, at + 2)
    if point >> 11 != 0xD800 >> 11:
        return point, at + 6
    if point < 0xDC00 and _at(data, at + 6) == _BACKSLASH and _at(data, at + 7) == ord("u"):
        low = _hex_at(data, at + 8)
        if low >> 10 == 0xDC00 >> 10:
            return 0x10000 + ((point & 0x3FF) << 10 | low & 0x3FF), at + 12
    return _REPLACEMENT, at + 6


@inline
def _may_differ_in_case(first: int, second: int) -> bool:
    """Any two bytes beyond ASCII may."""
    return first | 32 == second | 32 or first & second >= 0x80


@inline
def _spells(
    data: In[np.uint8], at: int, name: In[np.uint8], any_case: bool, scratch: Out[np.uint8]
) -> bool:
    """Whether the valid string that opens at `at` is `name`, or may be in `any_case`."""
    at += 1
    done = 0
    while _at(data, at) != _QUOTE:
        size = 1
        if _at(data, at) == _BACKSLASH:
            point, at = _escape_at(data, at)
            size = write_utf8(scratch, 0, point)
        else:
            scratch[0] = data[np.uint64(at)]
            at += 1
        for i in range(size):
            if done == len(name):
                return False
            wanted, found = _at(name, done), _at(scratch, i)
            if not (_may_differ_in_case(wanted, found) if any_case else wanted == found):
                return False
            done += 1
    return done == len(name)


@inline
def _member_at(
    data: In[np.uint8], at: int, parent: int, keys: Keys, scratch: Out[np.uint8]
) -> tuple[int, int]:
    """The number of the key that starts here, and where its value starts or else -1."""
    stop = _after_string(data, at) if _at(data, at) == _QUOTE else -1
    if stop < 0:
        return _UNWANTED, -1
    colon = _after_spaces(data, stop)
    if _at(data, colon) != ord(":"):
        return _UNWANTED, -1
    value = _after_spaces(data, colon + 1)
    for key in range(len(keys.barred_offsets) - 1 if parent == 0 else 0):
        name = keys.barred_names[keys.barred_offsets[key] : keys.barred_offsets[key + 1]]
        if _spells(data, at, name, True, scratch):
            return _UNWANTED, -1
    for key in range(1, len(keys.parents)):
        name = keys.names[keys.offsets[key] : keys.offsets[key + 1]]
        if keys.parents[key] == parent and _spells(data, at, name, False, scratch):
            return key, value
    return _UNWANTED, value


@inline
def _scan_row(
    data: In[np.uint8],
    at: int,
    keys: Keys,
    stack: Out[np.int64],
    scratch: Out[np.uint8],
    starts: Out[np.int64],
    stops: Out[np.int64],
) -> bool:
    """Note where each key's value starts, and where a scalar stops."""
    depth = 0
    key = 0
    while True:  # `at` is the start of a value.
        if key >= 0:
            if starts[key] >= 0:  # The key is repeated.
                return False
            starts[key] = at
        byte = _at(data, at)
        needs_comma = True
        if byte in (ord("{"), ord("[")):
            if depth == MAX_DEPTH:
                return False
            stack[depth] = key if byte == ord("{") else _ARRAY
            depth += 1
            at += 1
            needs_comma = False
        else:
            at = _after_scalar(data, at)
            if at < 0:
                return False
            if key >= 0:
                stops[key] = at

        at = _after_spaces(data, at)
        while depth and _at(data, at) == (ord("]") if stack[depth - 1] == _ARRAY else ord("}")):
            depth -= 1
            at = _after_spaces(data, at + 1)
            needs_comma = True
        if not depth:
            return _at(data, at) == _LINE_FEED

        if needs_comma:
            if _at(data, at) != ord(","):
                return False
            at = _after_spaces(data, at + 1)
        key = _UNWANTED
        if stack[depth - 1] != _ARRAY:
            key, at = _member_at(data, at, stack[depth - 1], keys, scratch)
            if at < 0:
                return False


@kernel
def find_lines(
    data: In[np.uint8], starts: Out[np.int64], stops: Out[np.int64], numbers: Out[np.int64]
) -> int:
    """List the lines that are not blank, without the spaces at their ends. Return their count.

    The outputs have a cell for each line feed. Lines are numbered from 0.
    """
    count = 0
    at = 0
    for number in range(len(numbers)):
        start = at
        while at + 64 <= len(data) and not simd.bytes_between(data, at, _LINE_FEED, _LINE_FEED):
            at += 64
        if at + 64 <= len(data):
            at += simd.trailing_zeros(simd.bytes_between(data, at, _LINE_FEED, _LINE_FEED))
        while at < len(data) and _at(data, at) != _LINE_FEED:
            at += 1
        if at == len(data):
            break
        stop = at
        while stop > start and (_at(data, stop - 1) == 32 or 9 <= _at(data, stop - 1) <= 13):
            stop -= 1
        starts[count] = start
        stops[count] = stop
        numbers[count] = number
        count += stop > start
        at += 1
    return count


@kernel
def find_values(
    data: In[np.uint8],
    lines: In[np.int64],
    keys: Keys,
    stack: Out[np.int64],
    scratch: Out[np.uint8],
    starts: Out[np.int64],
    stops: Out[np.int64],
) -> bool:
    """Whether each line is one JSON value, which has no barred key and repeats no wanted one.

    `starts` and `stops` are lines × keys, and -1 at first. `stack` has `MAX_DEPTH` cells, and
    `scratch` holds a character.
    """
    count = len(keys.parents)
    for line, at in enumerate(lines):
        own = starts[line * count :], stops[line * count :]
        if not _scan_row(data, at, keys, stack, scratch, *own):
            return False
    return True


@kernel
def find_items(
    data: In[np.uint8], arrays: In[np.int64], items: Out[np.int64], offsets: Out[np.int64]
) -> bool:
    """List where the items of valid arrays start, if they are all strings."""
    count = 0
    for number, at in enumerate(arrays):
        while _at(data, at) != ord("]"):
            at = _after_spaces(data, at + 1)
            if _at(data, at) == _QUOTE:
                items[count] = at
                count += 1
                at = _after_spaces(data, _after_string(data, at))
            elif _at(data, at) != ord("]"):
                return False
        offsets[number + 1] = count
    return True


@kernel
def unescape(
    data: In[np.uint8], starts: In[np.int64], out: Out[np.uint8], offsets: Out[np.int64]
) -> None:
    """Copy the valid strings that open at these places."""
    size = 0
    for number, start in enumerate(starts):
        at = start + 1
        while _at(data, at) != _QUOTE:
            if _at(data, at) == _BACKSLASH:
                point, at = _escape_at(data, at)
                size = write_utf8(out, size, point)
            elif at + PADDING > len(data):
                out[np.uint64(size)] = data[np.uint64(at)]
                at += 1
                size += 1
            else:
                plain = PADDING
                while plain == PADDING and at + PADDING <= len(data):
                    simd.store(out, size, simd.load(data, at))
                    plain = simd.bytes_before(data, at, _QUOTE, _BACKSLASH)
                    at += PADDING
                    size += PADDING
                at -= PADDING - plain
                size -= PADDING - plain
        offsets[number + 1] = size
