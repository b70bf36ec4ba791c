"""Numbers as C's `%g` prints them, which is how fastText writes vectors and probabilities."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.native import arrow
from fasttext_app.native.jit import In, Out, inline, kernel

_UNIT_POWER = 60  # The index of 10⁰ among the powers, which span every 32-bit float.
_POWERS = np.array([float(f"1e{power}") for power in range(-_UNIT_POWER, _UNIT_POWER)])
_NAN, _INFINITY = (np.frombuffer(name, np.uint8) for name in (b"nan", b"inf"))
_EXTRA_BYTES = 7  # The most other bytes that a number takes: `-0.000` and a space.


def format_rows(rows: NDArray[np.float32], digits: int) -> pa.LargeStringArray:
    """Each row's numbers to `digits` significant digits, with a space after every one."""
    text = np.empty(rows.size * (digits + _EXTRA_BYTES), np.uint8)
    offsets = np.zeros(len(rows) + 1, np.int64)
    _print(rows.reshape(-1), rows.shape[1], digits, text, offsets)
    return arrow.from_bytes(text, offsets)


@inline
def _put_digits(text: Out[np.uint8], at: int, number: int, count: int, whole: int) -> int:
    """Write `count` digits, with a point after `whole` of them if more follow. Return the end."""
    rest = np.uint32(number)
    for place in range(count - 1, -1, -1):
        text[at + place + (place >= whole)] = ord("0") + rest % np.uint32(10)
        rest = np.uint32(rest // np.uint32(10))
    if whole < count:
        text[at + whole] = ord(".")
    return at + count + (whole < count)


@inline
def _put_magnitude(text: Out[np.uint8], at: int, size: float, digits: int) -> int:
    """Write a number that is finite and above zero. Return the end."""
    power = 0
    while size >= _POWERS[_UNIT_POWER + power + 1]:
        power += 1
    while size < _POWERS[_UNIT_POWER + power]:
        power -= 1
    shift = digits - 1 - power
    scale = _POWERS[_UNIT_POWER + abs(shift)]
    number = int(np.rint(size * scale if shift >= 0 else size / scale))
    if number == _POWERS[_UNIT_POWER + digits]:
        number = number // 10
        power = power + 1

    plain = -4 <= power < digits
    whole = max(power, 0) + 1 if plain else 1
    count = digits - min(power, 0) if plain else digits
    while count > whole and number % 10 == 0:
        number = number // 10
        count = count - 1
    at = _put_digits(text, at, number, count, whole)
    if plain:
        return at
    text[at], text[at + 1] = ord("e"), ord("-") if power < 0 else ord("+")
    return _put_digits(text, at + 2, abs(power), 2, 2)


@kernel
def _print(
    values: In[np.float32], width: int, digits: int, text: Out[np.uint8], offsets: Out[np.int64]
) -> None:
    at = 0
    bits = values.view(np.int32)
    for row in range(len(offsets) - 1):
        for i in range(row * width, (row + 1) * width):
            size = abs(np.float64(values[i]))
            text[at] = ord("-")
            at += bits[i] < 0 and size == size
            if size == 0:
                at = _put_digits(text, at, 0, 1, 1)
            elif size < np.inf:
                at = _put_magnitude(text, at, size, digits)
            else:
                for j in range(3):
                    text[at + j] = _INFINITY[j] if size == np.inf else _NAN[j]
                at += 3
            text[at] = ord(" ")
            at += 1
        offsets[row + 1] = at
