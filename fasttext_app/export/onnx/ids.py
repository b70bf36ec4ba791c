"""A text's ids, as operators: those of `features/encoder.py`, in any order.

The hashes rely on 64-bit multiplication wrapping around.
"""

import numpy as np

from fasttext_app.export.onnx.characters import STARTS_CHARACTER
from fasttext_app.export.onnx.graph import Value
from fasttext_app.export.onnx.tokens import WORD_EDGES, Tokenizer, Tokens, first_bytes
from fasttext_app.features.categories import POINT_ZERO
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.tokens import END_OF_TEXT, FNV_START, keys_of
from fasttext_app.native import arrow

_KEY_MULTIPLIER = 0x5851F42D_01000193  # Its low half is FNV's prime.
_NGRAM_MULTIPLIER = 116049371
_LOW_HALF = 2**32 - 1
_CHARACTER_BYTES = 4
_ROUND_TO_MEAN_RATIO = 4  # One round hashes at most this many times the mean token's bytes.
# The `<` and `>` around a word, unlike any that it holds.
_OPENS = 256
_CLOSES = 257


def text_ids(tokenizer: Tokenizer, encoder: Encoder, text: Value) -> list[Value | None]:
    """The ids of the words, word n-grams and character n-grams. `None` is a kind that is off."""
    settings = encoder.settings
    tokens = tokenizer.tokenize(text)
    keys = _keys(tokens)
    if settings.tokenizer == "fasttext":
        (end_key,) = keys_of(arrow.strings([END_OF_TEXT]))
        end = keys.equals(end_key).nonzero()[:1]
        keys = keys[: end + 1]
        size = tokens.starts[end]
        data = tokens.data[:size]
        pairs = tokens.pairs[:size]
        tokens = Tokens(data, tokens.starts[:end], tokens.stops[:end], pairs)
    if settings.char_ngram_bytes:
        tokens = first_bytes(tokens, settings.char_ngram_bytes)
    return [
        _words(encoder, keys),
        _word_ngrams(encoder, keys) if settings.word_ngrams > 1 else None,
        _char_ngrams(encoder, tokens) if any(settings.char_ngrams or ()) else None,
    ]


def category_id(tokenizer: Tokenizer, cell: Value, buckets: int) -> Value:
    """As `features/categories.py`: a vector of one id, or of none for a blank cell."""
    tokens = tokenizer.tokenize(cell)
    start = tokens.starts[:1]
    stop = tokens.stops[-1:]
    point, zero = POINT_ZERO
    has_ending = tokens.data[stop - 2].equals(point).op("And", tokens.data[stop - 1].equals(zero))
    stop = has_ending.op("And", stop - start > 2).where(stop - 2, stop)
    whole = tokens._replace(starts=start, stops=stop)
    return (_keys(whole) & _LOW_HALF) % buckets


def _sign_extended(data: Value) -> Value:
    """Extend the sign of each byte.

    fastText hashes signed bytes, as 32 bits.
    """
    return data + (data & 0x80) * (0xFFFFFF00 // 0x80)


def _prefix_keys(signed: Value, starts: Value, keys: Value, width: Value) -> Value:
    """FNV-1a from every start at once. Row `i` has the keys after `i + 1` bytes."""

    def step(keys: Value, byte: Value) -> list[Value]:
        return [(keys ^ byte) * _KEY_MULTIPLIER] * 2

    graph = signed.graph
    padded = graph.concat(signed, graph.full(width.reshape(1), 0))
    return graph.scan(step, [keys], [padded[graph.range(width).column() + starts]], rank=1)[0]


def _keys(tokens: Tokens) -> Value:
    """Hash in rounds, each for the unfinished tokens, so that a long one does not slow the rest."""
    graph = tokens.data.graph
    signed = _sign_extended(tokens.data)
    sizes = tokens.stops - tokens.starts

    def hash_more(keys: Value, done: Value) -> list[Value]:
        active = (sizes > done).nonzero()
        left = sizes[active] - done
        longest = left.max()
        width = longest.op("Min", left.sum() * _ROUND_TO_MEAN_RATIO / left.size())
        prefixes = _prefix_keys(signed, tokens.starts[active] + done, keys[active], width)
        reached = prefixes.op("GatherElements", (left.op("Min", width) - 1).reshape(1, -1))
        keys = keys.op("ScatterElements", active, reached.reshape(-1))
        return [longest > width, keys, done + width]

    return graph.repeat(sizes.size() > 0, hash_more, sizes * 0 + FNV_START, 0)[0]


def _words(encoder: Encoder, keys: Value) -> Value:
    count = len(encoder.vocabulary)
    buckets = encoder.settings.oov_buckets
    ids = keys.mapped(keys_of(encoder.vocabulary.words), np.arange(count))
    if not buckets:
        return ids.compress(ids > -1)
    return (ids < 0).where((keys & _LOW_HALF) % buckets + count, ids)


def _word_ngrams(encoder: Encoder, keys: Value) -> Value:
    state = signed = (keys & _LOW_HALF ^ 2**31) - 2**31
    states = []
    for following in range(1, encoder.settings.word_ngrams):
        states.append(state := state[:-1] * _NGRAM_MULTIPLIER + signed[following:])
    buckets = keys.graph.concat(*states).cast(np.uint64) % np.uint64(encoder.settings.buckets)
    return buckets.cast(np.int64) + encoder.first_bucket


def _char_ngrams(encoder: Encoder, tokens: Tokens) -> Value:
    """As `features/char_ngrams.py`: hash from every character, and keep what ends in its word."""
    graph = tokens.data.graph
    (shortest, longest) = encoder.settings.char_ngrams or (0, 0)
    cells = tokens.data.column() * [0, 0, 1] + [_CLOSES, _OPENS, 0]
    marked = cells.compress(graph.constant(WORD_EDGES)[tokens.pairs].reshape(-1))
    marked = graph.concat(marked, [_OPENS] * (longest + 1))  # Empty words, to read ahead into.
    edges = graph.constant(np.append(STARTS_CHARACTER, [True, True]))[marked].nonzero()
    firsts = marked[edges]
    starts = edges[:-longest]
    words = firsts.equals(_OPENS).cast(np.int64).cumsum()

    lengths = np.arange(shortest, longest + 1)[:, None]
    lasts = graph.range(starts.size()) + (lengths - 1)
    kept = words[lasts].equals(words[:-longest])
    if shortest == 1:  # A lone `<` or `>` is no n-gram.
        kept = kept.op("And", (firsts[:-longest] < _OPENS).op("Or", lengths > 1))
    last_bytes = (edges[1:][lasts] - (starts + 1)).op("Min", _CHARACTER_BYTES * longest - 1)

    signed = _sign_extended(graph.constant([*range(256), *b"<>"]))[marked]
    prefixes = _prefix_keys(signed, starts, starts * 0 + FNV_START, last_bytes.max() + 1)
    keys = prefixes.op("GatherElements", last_bytes).compress(kept.reshape(-1))
    return (keys & _LOW_HALF) % encoder.settings.buckets + encoder.first_bucket
