"""When two spellings are one label, and when they only look alike."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np

_LONGEST_NORMALIZED = 1000
_FLOAT32_DIGITS = 9  # A float32 that is printed with more precision than it has shows this many.
_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(\.[0-9]+)?([eE][+-][0-9]+)?")
_INVISIBLE = "[\u00ad\u200b-\u200f\u2060\ufeff]"
_WORD_GAP = r"[\s_-](?<=[^\W\d_].)[\s_-]*(?=[^\W\d_])"  # `1-2` is not `12`.
_OPENING = " '\"[{"  # Not a full stop: `.NET` is not `NET`.
_CLOSING = " '\"]}.,;"


def normalized(form: Literal["NFC", "NFKC"], name: str) -> str:
    """The name in Unicode normal form.

    Python takes quadratic time to order combining marks, so a very long name stays as it is.
    """
    return unicodedata.normalize(form, name) if len(name) <= _LONGEST_NORMALIZED else name


def match_key(name: str) -> str:
    """The same string for all the ways in which tools save one label.

    `1`, `1.0` and `1.0e+00` match, as do `TRUE` and `True`, and `0.1` and its float32 value.
    `007` and `1.10` may be codes, so they do not match `7` and `1.1`.
    """
    if name.lower() in ("true", "false"):
        return name.lower()
    if not (parts := _NUMBER.fullmatch(name)):
        return normalized("NFC", name)
    whole, fraction, exponent = parts.groups("")
    if not exponent and not fraction.strip(".0"):
        return "0" if whole == "-0" else whole
    value = float(name)
    digits = len((whole + fraction).replace(".", "").lstrip("-0"))
    if (not exponent and digits < _FLOAT32_DIGITS) or abs(value) >= 2**53:
        return name
    single = np.float32(value)
    is_single = digits >= _FLOAT32_DIGITS and float(f"{float(single):.{digits}g}") == value
    return np.format_float_positional(single if is_single and value % 1 else value, trim="-")


def folded(names: Sequence[str]) -> list[str]:
    """For each label, a string that it shares with those that a person would take it for.

    It ignores case, width, invisible characters, what joins words, and outer punctuation.

    Example:
        >>> folded(["Card_Arrival.", "card arrival"])
        ['cardarrival', 'cardarrival']
    """
    plain = (name if name.isascii() else normalized("NFKC", name) for name in names)
    # There may be 100,000 labels, so they are changed as one string.
    joined = "\0".join(name.replace("\0", "") for name in plain).casefold()
    joined = re.sub(_WORD_GAP, "", re.sub(_INVISIBLE, "", joined))
    parts = joined.split("\0") if names else []
    return [part.lstrip(_OPENING).rstrip(_CLOSING) or part for part in parts]
