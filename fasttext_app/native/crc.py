"""CRC32C, the checksum of TFRecord and of model files."""

import numpy as np

from fasttext_app.native import simd
from fasttext_app.native.jit import In, inline, kernel


def _byte_remainders() -> np.ndarray:
    """Each byte's remainder when it is followed by no zeros, then by one, and so on to seven."""
    remainders = np.arange(256, dtype=np.int64)
    tables = []
    for _ in range(8):
        for _ in range(8):
            remainders = (remainders >> 1) ^ ((remainders & 1) * 0x82F63B78)
        tables.append(remainders)
    return np.concatenate(tables)


_REMAINDERS = _byte_remainders()


@inline
def crc_of(data: In[np.uint8], start: int, stop: int, so_far: int) -> int:
    """The checksum of `data[start:stop]`, following bytes whose checksum is `so_far`."""
    crc = so_far ^ 0xFFFFFFFF
    while start + 8 <= stop:
        word = simd.read_uint64(data, start)
        start = start + 8
        if simd.has_crc32c():
            crc = simd.crc32c_step(crc, word)
        else:
            mixed = np.int64(word) ^ crc
            crc = 0
            for i in range(8):
                crc ^= _REMAINDERS[np.uint64(256 * (7 - i) + ((mixed >> (8 * i)) & 0xFF))]
    for i in range(start, stop):
        crc = _REMAINDERS[(crc ^ data[i]) & 0xFF] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


@inline
def masked_crc(data: In[np.uint8], start: int, stop: int) -> int:
    """The checksum of `data[start:stop]` as TFRecord stores it."""
    crc = crc_of(data, start, stop, 0)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def crc32c(data: In[np.uint8], so_far: int) -> int:
    """The checksum of `data`, following bytes whose checksum is `so_far`."""
    return crc_of(data, 0, len(data), so_far)
