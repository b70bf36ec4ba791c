"""Write `fasttext_app/native/unicode.safetensors`: `python -m tools.unicode_tables`.

Stored models depend on these tables, so their contents must never change. NFKC and lower case are
read from pyarrow 27, as `constraints.txt` pins it. The tokenizer's classes are from Unicode 14,
with room for later emoji and Han characters.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy

from fasttext_app.features import normalization as layout
from fasttext_app.native.characters import SPACE, SYMBOL, TABLES, UNSPACED

CHARACTERS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)
STRAIGHT_QUOTES = {"’": "'", "‘": "'", "“": '"', "”": '"'}

# Controls, separators, the zero-width space and the byte-order mark.
SPACES = "0-20 7F-A0 1680 2000-200B 2028-2029 202F 205F 3000 FEFF"

# Thai, Lao, Myanmar, Khmer, kana, Yi and Han, which are written without spaces between words.
UNSPACED_SCRIPTS = """
    E00-EFF 1000-109F 1780-17FF 3005-3007 3040-30FF 31F0-31FF 3400-4DBF 4E00-A48F F900-FAFF
    FF66-FF9F 20000-3FFFF
"""

# The general categories P (punctuation) and S (symbols).
SYMBOLS = """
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

# Arabic, Syriac, N'Ko, Mongolian, the Brahmic scripts and others whose spelling uses joiners.
JOINING_SCRIPTS = """
    600-DFF F00-109F 1700-1CFF A800-A82F A840-A8FF A930-A95F A980-AAFF ABC0-ABFF FB50-FDFF
    FE70-FEFC 10A00-10FFF 11000-11FFF 1E900-1E95F
"""
EMOJI = "2190-2BFF 1F000-1FAFF"

# Invisible characters, and the characters after which they are kept.
INVISIBLE = [
    # The soft hyphen, grapheme and word joiners, bidi controls, invisible operators, variation
    # selectors, the byte-order mark, musical formatting and the language tag.
    ("AD 34F 61C 200E-200F 202A-202E 2060-206F FE00-FE0F FEFF 1D173-1D17A E0001 E0100-E01EF", ""),
    # The zero-width space ends a word in Thai, Lao, Tibetan, Myanmar, Khmer, Tai and Javanese.
    ("200B", "E00-109F 1780-17FF 1950-19FF 1A20-1AAF 1B00-1B7F A980-A9FF AA60-AADF"),
    ("200C", JOINING_SCRIPTS),  # The zero-width non-joiner.
    ("200D", f"{JOINING_SCRIPTS} {EMOJI}"),  # The zero-width joiner.
    ("180B-180F", "1800-18AF"),  # Mongolian's variation selectors and vowel separator.
    ("E0020-E007F", "1F3F4"),  # Tags, which make a black flag a region's flag.
]


def parse_ranges(ranges: str) -> Iterator[tuple[int, int]]:
    for span in ranges.split():
        first, _, last = span.partition("-")
        yield int(first, 16), int(last or first, 16) + 1


def normalized(form: str, texts: Sequence[str]) -> list[str]:
    return pc.utf8_normalize(pa.array(texts), form).to_pylist()


def combining_classes() -> dict[str, int]:
    """Each combining mark's class, as a rank from 1, found from how NFD reorders marks."""
    whole = [
        c for c, nfd in zip(CHARACTERS, normalized("NFD", CHARACTERS), strict=True) if c == nfd
    ]
    probes = [f"\u0345{c}\u0334" for c in whole]  # The highest class, and the lowest.
    reordered = normalized("NFD", probes)
    marks = [probe[1] for probe, nfd in zip(probes, reordered, strict=True) if probe != nfd]
    (in_order,) = normalized("NFD", ["".join(marks)])
    swapped = [second + first for first, second in pairwise(in_order)]
    rises = [pair != nfd for pair, nfd in zip(swapped, normalized("NFD", swapped), strict=True)]
    return dict(zip(in_order, np.cumsum([1, *rises]).tolist(), strict=True))


def compositions() -> list[tuple[str, str, str]]:
    """Each pair of characters that composes, and the character that it becomes."""
    forms = zip(CHARACTERS, *(normalized(f, CHARACTERS) for f in ("NFC", "NFD")), strict=True)
    composites = {c: nfd for c, nfc, nfd in forms if c == nfc != nfd}
    firsts = normalized("NFC", [nfd[:-1] for nfd in composites.values()])
    return [(first, nfd[-1], c) for first, (c, nfd) in zip(firsts, composites.items(), strict=True)]


def build() -> dict[str, np.ndarray]:
    classes, pairs = combining_classes(), compositions()
    attaching = {second for _, second, _ in pairs} | set(classes)
    properties, decompositions = np.zeros((0x110000, layout.PROPERTY_COUNT), np.int32), []
    lowered = pc.utf8_lower(pa.array(CHARACTERS)).to_pylist()
    for c, nfkd, lower in zip(CHARACTERS, normalized("NFKD", CHARACTERS), lowered, strict=True):
        if ord(c) in HANGUL_SYLLABLES:  # They would only be composed again.
            continue
        row, parts = properties[ord(c)], [STRAIGHT_QUOTES.get(part, part) for part in nfkd]
        row[layout.TO_LOWER], row[layout.ATTACHES] = ord(lower) - ord(c), nfkd[0] in attaching
        if parts != [c] or c in classes:
            row[layout.START], row[layout.LENGTH] = len(decompositions), len(parts)
            decompositions += [classes.get(p, 0) << layout.POINT_BITS | ord(p) for p in parts]
        # The kernel's scratch space is sized by these two limits.
        assert len(parts) <= (len(c.encode()) if row[layout.ATTACHES] else layout.MAX_PARTS)
    for bit, (invisible, kept_after) in enumerate(INVISIBLE):
        for column, ranges in (layout.INVISIBLE, invisible), (layout.KEEPS, kept_after):
            for start, stop in parse_ranges(ranges):
                properties[start:stop, column] |= 1 << bit
    forms = zip(CHARACTERS, normalized("NFKC", CHARACTERS), strict=True)
    changed = [ord(c) for c, nfkc in forms if c != nfkc or c in STRAIGHT_QUOTES]
    properties[:, layout.UNSTABLE] = properties[:, [layout.ATTACHES, layout.INVISIBLE]].any(axis=1)
    properties[changed, layout.UNSTABLE] = True

    points = np.flatnonzero(properties.any(axis=1))
    distinct, rows = np.unique(properties[points], axis=0, return_inverse=True)
    keys = [
        (ord(a) << layout.POINT_BITS | ord(b)) << layout.POINT_BITS | ord(c) for a, b, c in pairs
    ]
    layers = {UNSPACED: UNSPACED_SCRIPTS, SYMBOL: SYMBOLS, SPACE: SPACES}  # Later ones win.
    ranges = [(*span, kind) for kind, spans in layers.items() for span in parse_ranges(spans)]
    return {
        "class_ranges": np.array(ranges, np.int32),
        "points": points.astype(np.int32),
        "rows": (rows.reshape(-1) + 1).astype(np.uint16),  # Row 0 is for all other code points.
        "properties": np.concatenate([np.zeros_like(distinct[:1]), distinct]).reshape(-1),
        "decompositions": np.array(decompositions, np.int32),
        "compositions": np.sort(np.array(keys, np.int64)),
    }


if __name__ == "__main__":
    TABLES.write_bytes(safetensors.numpy.save(build()))
