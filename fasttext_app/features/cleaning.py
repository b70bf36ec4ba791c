"""Cleaning texts as a published model's training texts were, since its file does not say how.

`pieces` and `ultra-fineweb` run Hugging Face's `tokenizers`, which is much slower than a model. It
uses every core, unless `RAYON_NUM_THREADS` says otherwise.
"""

import functools
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.errors import UserError, first_line, require
from fasttext_app.features.normalization import normalize
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.native.characters import POINT_BITS, code_point_at
from fasttext_app.native.jit import In, Out, kernel
from fasttext_app.storage.downloads import model_on_disk, shown

PLAIN_CLEANERS = ("lowercase", "links", "openlid")
TOKENIZING_CLEANERS = ("pieces", "ultra-fineweb")  # Each is followed by `=` and a tokenizer.

# A link stops at a script that is written without spaces, and before closing punctuation.
_LETTER = r"\w\x{C0}-\x{DFF}\x{1E00}-\x{1FFF}"
_PATH = rf"(?:[.,:;!?']*(?:[{_LETTER}#$%&*+/=@\\^|~-]|\([{_LETTER}%,.-]*\)|\[\w*\]))*"
_NAME = rf"[{_LETTER}.+%-]*[{_LETTER}]"
_HOST_END = rf"@{_NAME}\.[{_LETTER}]+|\.[a-z]{{2,}}/|\.(?:com|org|net|edu|gov)\b"
_LINK = rf"(?:[a-z][a-z0-9+]*://|mailto:|\bwww\d?\.[{_LETTER}]|{_NAME}(?:{_HOST_END})){_PATH}"
_LINKS = rf"(?i)\({_LINK}\)|\[{_LINK}\]|<{_LINK}>|{_LINK}"

_CASED = r"\p{Lu}\p{Ll}\p{Lt}"
_CASELESS = r"\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}'.:\x{B7}\x{2018}\x{2019}"  # They do not end a word.
_FINAL_SIGMA = rf"([{_CASED}][{_CASELESS}]*)\x{{3A3}}([{_CASELESS}]*(?:[^{_CASED}{_CASELESS}]|$))"

# OpenLID keeps spaces, and Unicode's word characters other than digits.
_JOINERS = r"\x{200C}\x{200D}"
_ENCLOSED_LETTERS = r"\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189}"
_NOT_IN_OPENLID = rf"[^\p{{L}}\p{{M}}\p{{Nl}}\p{{Pc}}\p{{Zs}}{_JOINERS}{_ENCLOSED_LETTERS}]"
_ASSIGNED_POINTS = ((0, 0xD800), (0xE000, 0x40000), (0xE0000, 0xE0200))


class Tokenizing(str):
    """The name of a cleaner such as `pieces=tokenizer.json`, which also holds that file's text.

    So a model that is pickled, or sent to a worker, does not need the file.
    """

    kind: str
    source: str

    @classmethod
    def read(cls, name: str) -> "Tokenizing":
        kind, _, location = name.partition("=")
        cleaner = cls(f"{kind}={shown(location)}")
        cleaner.kind = kind
        with model_on_disk(location) as path:
            file = path / "tokenizer.json" if path.is_dir() else path
            try:
                cleaner.source = file.read_text("utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise UserError(
                    f"Cannot read the tokenizer {file} ({first_line(error)}). Give a "
                    "tokenizer.json: its path, its folder, or hf://OWNER/REPO/tokenizer.json."
                ) from None
        try:
            _tokenizer(cleaner.source)
        except UserError:
            raise
        except Exception as error:  # The library has no class for its errors.
            raise UserError(
                f"{shown(location)} is not a Hugging Face tokenizer ({first_line(error)}). Give "
                "its tokenizer.json."
            ) from None
        return cleaner


def cleaners_named(names: Iterable[str]) -> tuple[str, ...]:
    """Check the names that a user gave, and read any tokenizer."""
    cleaners: list[str] = []
    for name in dict.fromkeys(names):
        kind, _, location = name.partition("=")
        if name in PLAIN_CLEANERS or isinstance(name, Tokenizing):
            cleaners.append(name)
        elif kind in TOKENIZING_CLEANERS and location:
            cleaners.append(Tokenizing.read(name))
        else:
            raise UserError(
                "clean must be lowercase, links, openlid, pieces=TOKENIZER or "
                f"ultra-fineweb=TOKENIZER, not {name!r}."
            )
    if sum(isinstance(cleaner, Tokenizing) for cleaner in cleaners) > 1:
        raise UserError("clean names two tokenizers. Give one of them.")
    return tuple(cleaners)


def clean(texts: pa.LargeStringArray, cleaners: Sequence[str]) -> pa.LargeStringArray:
    """Apply what `cleaners_named` gave. Their order does not matter."""
    if "links" in cleaners:
        texts = pc.replace_substring_regex(texts, _LINKS, " ")
    if "openlid" in cleaners:
        texts = _as_openlid(texts)
    if "lowercase" in cleaners:
        texts = _lower(texts)
    for cleaner in cleaners:
        if isinstance(cleaner, Tokenizing):
            split = _pieces if cleaner.kind == "pieces" else _as_ultra_fineweb
            texts = split(texts, cleaner.source)
    return texts


def _as_openlid(texts: pa.Array) -> pa.Array:
    """Lower case, with no digits, punctuation or symbols. Tabs go too, and leave no space."""
    texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "\n", " ")
    texts = _without(_lower_as_python(texts), _NOT_IN_OPENLID)
    return pc.replace_substring_regex(texts, r"\p{Zs}{2,}", " ")


def _as_ultra_fineweb(texts: pa.Array, tokenizer: str) -> pa.Array:
    """The pieces of the text in lower case and without accents. Line breaks are spelled out."""
    texts = _lower_as_python(pc.replace_substring_regex(texts, r"\n{3,}", "\n\n"))
    texts = _pieces(_without(pc.utf8_normalize(texts, "NFKD"), r"\p{Mn}"), tokenizer)
    for character, spelling in (("\n", r"\n"), ("\r", r"\r"), ("\t", r"\t")):
        texts = pc.replace_substring(texts, character, spelling)
    return pc.utf8_trim_whitespace(texts)


def _pieces(texts: pa.Array, source: str) -> pa.Array:
    """Each token as it decodes alone, with spaces between them."""
    tokenizer, pieces = _tokenizer(source)
    encodings = tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)
    offsets = arrow.offsets_of([len(each) for each in encodings])
    ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int64, offsets[-1])
    lists = arrow.lists(pieces.take(arrow.from_numpy(ids)), offsets)
    return pc.binary_join(lists, arrow.string(" "))


@functools.lru_cache(maxsize=8)
def _tokenizer(source: str) -> tuple[Any, pa.Array]:
    """The tokenizer, and the text of each of its ids."""
    tokenizer = require("tokenizers", "Cleaning with a tokenizer").Tokenizer.from_str(source)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    ids = [[number] for number in range(max(tokenizer.get_vocab().values()) + 1)]
    return tokenizer, arrow.strings(tokenizer.decode_batch(ids, skip_special_tokens=False))


def _lower(texts: pa.Array) -> pa.Array:
    return normalize(texts, Features(normalize=False, lowercase=True))


def _lower_as_python(texts: pa.Array) -> pa.Array:
    """`str.lower` keeps the dot of a dotted capital I, and gives a Greek word a final sigma."""
    data = arrow.to_bytes(texts)[0]
    if data.max(initial=0) >= 0x80:
        texts = pc.replace_substring(texts, "\u0130", "i\u0307")
        if pc.any(pc.match_substring(texts, "\u03a3")).as_py():
            texts = pc.replace_substring_regex(texts, _FINAL_SIGMA, "\\1\u03c2\\2")
    return _lower(texts)


def _without(texts: pa.Array, characters: str) -> pa.Array:
    """Remove the characters that a regular expression matches, far faster than it would itself."""
    data, offsets = arrow.to_bytes(texts)
    out = np.empty_like(data)
    new_offsets = np.zeros_like(offsets)
    _copy_others(data, offsets, _matching(characters), out, new_offsets)
    return arrow.from_bytes(out, new_offsets)


@functools.cache
def _matching(characters: str) -> NDArray[np.bool_]:
    """For each code point, whether the regular expression matches it."""
    points = np.concatenate([np.arange(*span, dtype="<u4") for span in _ASSIGNED_POINTS])
    sizes = np.digitize(points, [0, 0x80, 0x800, 0x10000])
    each = arrow.from_bytes(points.tobytes().decode("utf-32-le").encode(), arrow.offsets_of(sizes))
    matches = arrow.to_numpy(pc.match_substring_regex(each, characters))
    table = np.full(2**POINT_BITS, matches[-1])  # The last of the points is unassigned.
    table[points] = matches
    return table


@kernel
def _copy_others(
    data: In[np.uint8],
    offsets: In[np.int64],
    is_removed: In[np.bool_],
    out: Out[np.uint8],
    new_offsets: Out[np.int64],
) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        at = 0
        while at < len(text):
            point, stop = code_point_at(text, at)
            if not is_removed[np.uint64(point)]:
                for i in range(at, stop):
                    out[np.uint64(size)] = text[np.uint64(i)]
                    size += 1
            at = stop
        new_offsets[row + 1] = size
