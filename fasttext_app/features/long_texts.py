"""Tokenizing and encoding a very long text in parts, so that memory does not follow its length.

Its ids are exactly those of the whole text, in the form that `counted_ids.py` describes.

Each thread may hold such a text at once. Some things still grow with it:

- NFKC can make a text 11 times as long, and the result is held whole.
- Counting its ids takes up to 12 bytes for each bucket.
- A prepared folder lists every id, so its record takes about 40 bytes for each byte of text.
- SentencePiece cuts it at spaces. Where a part has none, the pieces at the cut may differ.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import MAX_CHAR_NGRAM, Features
from fasttext_app.features.counted_ids import CHARS, KINDS, IdCounter, spans
from fasttext_app.features.tokens import (
    END_OF_TEXT,
    Spans,
    Tokens,
    as_tokens,
    keys_of,
    split,
    tokenize,
)
from fasttext_app.native import arrow
from fasttext_app.native.characters import LABEL_PREFIX, character_start
from fasttext_app.ragged import Ragged

PART_BYTES = 2**17
LONGEST_TOKEN = 2**12  # The character n-grams of a longer one are counted in parts too.
# The most bytes tokenized at once. A token takes 17 bytes of memory, and may be 1 byte of text.
LONGEST_TOKENIZED = 2**21
_CONTEXT = MAX_CHAR_NGRAM + 2  # No n-gram spans so many tokens or characters.
_CHARACTER_BYTES = 4

Bytes = NDArray[np.uint8]
Encode = Callable[[Tokens], Ragged]


def tokens_in_parts(texts: pa.LargeStringArray, tokenizer: str) -> Iterator[tuple[Spans, bool]]:
    """Every token of a batch, in order. A part is marked true if it continues a long text."""
    for run, long in text_runs(texts, np.diff(arrow.to_bytes(texts)[1]) > LONGEST_TOKENIZED):
        if not long:
            yield split(run, tokenizer), False
            continue
        for number, tokens in enumerate(_parts(arrow.to_bytes(run)[0], tokenizer)):
            yield tokens.spans(), number > 0


def text_runs(
    texts: pa.LargeStringArray, long: NDArray[np.bool_]
) -> Iterator[tuple[pa.LargeStringArray, bool]]:
    """Each long text alone, and the others between them together."""
    return ((texts[start:stop], bool(long[start])) for start, stop in spans(long))


def _text(data: Bytes) -> pa.LargeStringArray:
    return arrow.from_bytes(data, np.array([0, len(data)], np.int64))


def _parts(data: Bytes, tokenizer: str) -> Iterator[Tokens]:
    """One text's tokens, a part at a time. All the parts have the same `data`."""
    if tokenizer != "fasttext":
        yield from _split(data, tokenizer)
        return
    (end,) = keys_of(arrow.strings([END_OF_TEXT]))
    for tokens in _split(
        np.append(data, np.frombuffer(f" {END_OF_TEXT}".encode(), "u1")), "spaces"
    ):
        if len(ends := np.flatnonzero(tokens.keys == end)):
            yield tokens.only(np.arange(ends[0] + 1))
            return
        yield tokens


def _split(data: Bytes, tokenizer: str) -> Iterator[Tokens]:
    """Tokenize a long text in parts.

    A part's last token may be cut short, so the next part starts with it.
    """
    at = 0
    size = PART_BYTES
    joined = False
    prefix = LABEL_PREFIX.encode()
    while at < len(data):
        tokens = tokenize(_text(data[at : at + size]), tokenizer)
        count = len(tokens.keys)
        following = len(data)
        if at + size < len(data):
            sure, usual = np.searchsorted(tokens.starts, [size - len(prefix), PART_BYTES])
            count = min(sure - 1, usual + 2)
            # After a symbol the prefix is text. At the start of a part it would be a label.
            if count > 0 and data[at + tokens.starts[count] :][: len(prefix)].tobytes() == prefix:
                count -= 1
            if count <= 0:
                size *= 2
                continue
            following = at + int(tokens.starts[count])
        tokens.joined[:1] = joined
        joined = bool(tokens.joined[count : count + 1].any())
        tokens = tokens.only(np.arange(count))
        yield tokens._replace(data=data, starts=tokens.starts + at, stops=tokens.stops + at)
        at = following
        size = PART_BYTES


def count_ids(data: Bytes, settings: Features, encode: Encode, id_count: int) -> Ragged:
    """The counted ids of one text.

    An n-gram may span two parts. So each part is encoded after the end of the one before, and
    the ids of that end alone are subtracted. What either cut adds is in both, and cancels.
    """
    counter = IdCounter(id_count)
    char_bytes = settings.char_ngram_bytes
    kinds = range(CHARS if char_bytes else KINDS)
    earlier = None
    for tokens in _parts(data, settings.tokenizer):
        if not char_bytes:
            for token in np.flatnonzero(tokens.stops - tokens.starts > LONGEST_TOKEN):
                word = tokens.data[tokens.starts[token] : tokens.stops[token]]
                tokens.stops[token] = tokens.starts[token] + _count_tail(encode, word, counter)
        if earlier is not None:
            counter.add(encode(_trimmed(earlier)), -1, kinds)
            tokens = _joined(earlier, tokens)
        counter.add(encode(_trimmed(tokens)), 1, kinds)
        earlier = tokens.only(np.arange(len(tokens.keys))[-_CONTEXT:])
    if char_bytes and (start := _first_tokens(data, settings.tokenizer, char_bytes)):
        counter.add(encode(_trimmed(start)), 1, range(CHARS, KINDS))
    return counter.total()


def _first_tokens(data: Bytes, tokenizer: str, size: int) -> Tokens | None:
    """Enough parts to cover `size` bytes from the first token."""
    found = None
    for tokens in _parts(data, tokenizer):
        found = tokens if found is None else _joined(found, tokens)
        if len(found.keys) and found.stops[-1] - found.starts[0] > size:
            break
    return found


def _trimmed(tokens: Tokens) -> Tokens:
    """Without the text before and after them, for which the encoder would reserve room."""
    start, stop = (tokens.starts[0], tokens.stops[-1]) if len(tokens.keys) else (0, 0)
    data = tokens.data[start:stop]
    starts = tokens.starts - start
    stops = tokens.stops - start
    return tokens._replace(data=data, starts=starts, stops=stops)


def _joined(first: Tokens, second: Tokens) -> Tokens:
    names = "starts", "stops", "keys", "joined"
    columns = {name: np.append(getattr(first, name), getattr(second, name)) for name in names}
    return Tokens(first.data, offsets=first.offsets + second.offsets, **columns)


def _count_tail(encode: Encode, word: Bytes, counter: IdCounter) -> int:
    """Count the character n-grams that the word has beyond its start. Return the start's size."""
    starts = range(LONGEST_TOKEN, len(word), PART_BYTES)
    cuts = [*(character_start(word, at) for at in starts), len(word)]
    for cut, stop in pairwise(cuts):
        start = character_start(word, max(0, cut - _CHARACTER_BYTES * _CONTEXT))
        for end, sign in ((stop, 1), (cut, -1)):
            ids = encode(as_tokens(_text(word[start:end])))
            counter.add(ids, sign, range(CHARS, KINDS))
    return cuts[0]
