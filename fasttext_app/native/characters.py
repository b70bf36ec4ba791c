"""What each character is to the kernels that read text.

The ranges are frozen here, from Unicode 14 with room for later emoji and Han characters, so that a
model makes the same tokens under every version of Python.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from fasttext_app.native import simd
from fasttext_app.native.jit import In, inline

LETTER, SPACE, SYMBOL, UNSPACED = range(4)  # The tokenizer tests both bits of two at once.
LABEL_PREFIX = "__label__"

_LABEL_START = int.from_bytes(LABEL_PREFIX[:8].encode(), "little")
_BYTES = 256
_FASTTEXT_SPACES = "0 9-D 20"

# Controls, separators, the zero-width space and the byte-order mark.
_SPACES = "0-20 7F-A0 1680 2000-200B 2028-2029 202F 205F 3000 FEFF"

# Thai, Lao, Myanmar, Khmer, kana, Yi and Han, which are written without spaces between words.
_UNSPACED = """
    E00-EFF 1000-109F 1780-17FF 3005-3007 3040-30FF 31F0-31FF 3400-4DBF 4E00-A48F F900-FAFF
    FF66-FF9F 20000-3FFFF
"""

# The general categories P (punctuation) and S (symbols).
_SYMBOLS = """
    21-2F 3A-40 5B-60 7B-7E A1-A9 AB-AC AE-B1 B4 B6-B8 BB BF D7 F7 2C2-2C5 2D2-2DF 2E5-2EB 2ED
    2EF-2FF 375 37E 384-385 387 3F6 482 55A-55F 589-58F 5BE 5C0 5C3 5C6 5F3-5F4 606-60F 61B
    61D-61F 66A-66D 6D4 6DE 6E9 6FD-6FE 700-70D 7F6-7F9 7FE-7FF 830-83E 85E 888 964-965 970
    9F2-9F3 9FA-9FB 9FD A76 AF0-AF1 B70 BF3-BFA C77 C7F C84 D4F D79 DF4 E3F E4F E5A-E5B F01-F17
    F1A-F1F F34 F36 F38 F3A-F3D F85 FBE-FC5 FC7-FDA 104A-104F 109E-109F 10FB 1360-1368 1390-1399
    1400 166D-166E 169B-169C 16EB-16ED 1735-1736 17D4-17D6 17D8-17DB 1800-180A 1940-1945 19DE-19FF
    1A1E-1A1F 1AA0-1AA6 1AA8-1AAD 1B5A-1B6A 1B74-1B7E 1BFC-1BFF 1C3B-1C3F 1C7E-1C7F 1CC0-1CC7 1CD3
    1FBD 1FBF-1FC1 1FCD-1FCF 1FDD-1FDF 1FED-1FEF 1FFD-1FFE 2010-2027 2030-205E 207A-207E 208A-208E
    20A0-20C0 2100-2101 2103-2106 2108-2109 2114 2116-2118 211E-2123 2125 2127 2129 212E 213A-213B
    2140-2144 214A-214D 214F 218A-244A 249C-24E9 2500-2775 2794-2BFF 2CE5-2CEA 2CF9-2CFC 2CFE-2CFF
    2D70 2E00-2E2E 2E30-2FFB 3001-3004 3008-3020 3030 3036-3037 303D-303F 309B-309C 30A0 30FB
    3190-3191 3196-319F 31C0-31E3 3200-321E 322A-3247 3250 3260-327F 328A-32B0 32C0-33FF 4DC0-4DFF
    A490-A4C6 A4FE-A4FF A60D-A60F A673 A67E A6F2-A716 A720-A721 A789-A78A A828-A82B A836-A839
    A874-A877 A8CE-A8CF A8F8-A8FA A8FC A92E-A92F A95F A9C1-A9CD A9DE-A9DF AA5C-AA5F AA77-AA79
    AADE-AADF AAF0-AAF1 AB5B AB6A-AB6B ABEB FB29 FBB2-FBC2 FD3E-FD4F FDCF FDFC-FDFF FE10-FE19
    FE30-FE6B FF01-FF0F FF1A-FF20 FF3B-FF40 FF5B-FF65 FFE0-FFEE FFFC-FFFD 10100-10102 10137-1013F
    10179-10189 1018C-101FC 1039F 103D0 1056F 10857 10877-10878 1091F 1093F 10A50-10A58 10A7F
    10AC8 10AF0-10AF6 10B39-10B3F 10B99-10B9C 10EAD 10F55-10F59 10F86-10F89 11047-1104D
    110BB-110BC 110BE-110C1 11140-11143 11174-11175 111C5-111C8 111CD 111DB 111DD-111DF
    11238-1123D 112A9 1144B-1144F 1145A-1145D 114C6 115C1-115D7 11641-11643 11660-1166C 116B9
    1173C-1173F 1183B 11944-11946 119E2 11A3F-11A46 11A9A-11A9C 11A9E-11AA2 11C41-11C45
    11C70-11C71 11EF7-11EF8 11FD5-11FFF 12470-12474 12FF1-12FF2 16A6E-16A6F 16AF5 16B37-16B3F
    16B44-16B45 16E97-16E9A 16FE2 1BC9C 1BC9F 1CF50-1D164 1D16A-1D16C 1D183-1D184 1D18C-1D1A9
    1D1AE-1D241 1D245 1D300-1D356 1D6C1 1D6DB 1D6FB 1D715 1D735 1D74F 1D76F 1D789 1D7A9 1D7C3
    1D800-1D9FF 1DA37-1DA3A 1DA6D-1DA74 1DA76-1DA83 1DA85-1DA8B 1E14F 1E2FF 1E95E-1E95F 1ECAC
    1ECB0 1ED2E 1EEF0-1FBCA
"""


@functools.cache
def character_classes(tokenizer: str) -> NDArray[np.uint8]:
    """A class for each code point or, where only ASCII spaces matter, for each byte."""
    if tokenizer != "unicode":
        size, layers = _BYTES, {SPACE: _FASTTEXT_SPACES}
    else:
        size, layers = 2**21, {UNSPACED: _UNSPACED, SYMBOL: _SYMBOLS, SPACE: _SPACES}
    classes = np.zeros(size, np.uint8)
    for kind, ranges in layers.items():
        for span in ranges.split():
            first, _, last = span.partition("-")
            classes[int(first, 16) : int(last or first, 16) + 1] = kind
    return classes


@inline
def character_at(data: In[np.uint8], at: int, classes: In[np.uint8]) -> tuple[int, int]:
    """The class of the character that starts at `data[at]`, and where it stops."""
    point = np.int64(data[np.uint64(at)])  # An unsigned index costs no test of its sign.
    if point < 0x80 or len(classes) == _BYTES:
        return classes[point], at + 1
    size = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
    point &= 0x7F >> size
    for i in range(at + 1, min(at + size, len(data))):
        point = (point << 6) | (data[np.uint64(i)] & 0x3F)
    return classes[point], min(at + size, len(data))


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
