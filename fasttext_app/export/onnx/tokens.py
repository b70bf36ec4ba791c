"""Cleaning a text and finding the edges of its tokens, as operators."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from fasttext_app.config import Features
from fasttext_app.export.onnx.characters import Characters, decode, encode
from fasttext_app.export.onnx.graph import Graph, Value
from fasttext_app.export.onnx.normalization import strip_invisible
from fasttext_app.features.tokens import END_OF_TEXT
from fasttext_app.native.characters import (
    LABEL_PREFIX,
    LETTER,
    SPACE,
    SYMBOL,
    UNSPACED,
    character_classes,
)

# A byte has its character's class. Two more are for the bytes after a character's first.
_IN_SYMBOL, _IN_UNSPACED, _CLASSES = range(4, 7)
_LATER = {LETTER: LETTER, SPACE: SPACE, SYMBOL: _IN_SYMBOL, UNSPACED: _IN_UNSPACED}
_BYTE_CLASSES = np.array([[first, *[_LATER[first]] * 3] for first in range(4)])


def _for_each_pair(rule: Callable[[int, int], object]) -> np.ndarray:
    return np.array([rule(*pair) for pair in product(range(_CLASSES), repeat=2)])


def _in_one_token(before: int, after: int) -> bool:
    return before == after == LETTER or after in (_IN_SYMBOL, _IN_UNSPACED)


def _in_one_word(before: int, after: int) -> bool:
    """In a script without spaces each character is a token, and a run of them is a word."""
    return _in_one_token(before, after) or (after == UNSPACED and before in (after, _IN_UNSPACED))


_STARTS_TOKEN = _for_each_pair(lambda a, b: b != SPACE and not _in_one_token(a, b))
_STOPS_TOKEN = _for_each_pair(lambda a, b: a != SPACE and not _in_one_token(a, b))
# Whether a word stops before a byte, whether one starts there, and whether the byte is in a word.
WORD_EDGES = _for_each_pair(
    lambda a, b: [
        a != SPACE and not _in_one_word(a, b),
        b != SPACE and not _in_one_word(a, b),
        b != SPACE,
    ]
)


class Tokens(NamedTuple):
    """Token `i` is `data[starts[i]:stops[i]]`."""

    data: Value
    starts: Value
    stops: Value
    pairs: Value  # For each byte, its class and that of the byte before, as a row of `WORD_EDGES`.


class Tokenizer:
    """Adds the steps from a text to its tokens to a graph.

    Make it outside any loop, since it adds the table of characters to the graph.
    """

    def __init__(self, graph: Graph, settings: Features) -> None:
        self._graph = graph
        self._settings = settings
        self._classic = settings.tokenizer == "fasttext"
        cleans = settings.normalize or settings.lowercase or settings.strip_invisible
        self._characters = Characters(graph, settings) if cleans or not self._classic else None

    def tokenize(self, text: Value) -> Tokens:
        """Under "fasttext" the last token is `</s>`, and there may be another before it."""
        graph = self._graph
        text = graph.concat(np.array([ord(" ")], np.uint8), text)
        ending = f" {END_OF_TEXT}    " if self._classic else "    "  # `decode` reads ahead.
        data = graph.concat(text[: text.nonzero()[-1:] + 1].cast(np.int64), list(ending.encode()))
        if self._characters:
            data, classes = self._cleaned(self._characters, data)
        if self._classic:
            classes = graph.constant(character_classes("fasttext").astype(np.int64))[data]
        classes = _without_labels(data, classes)
        pairs = classes[:-1] * _CLASSES + classes[1:]
        starts, stops = (
            graph.constant(at)[pairs].nonzero() for at in (_STARTS_TOKEN, _STOPS_TOKEN)
        )
        return Tokens(data[1:], starts, stops, pairs)

    def _cleaned(self, characters: Characters, data: Value) -> tuple[Value, Value]:
        """The cleaned text's bytes, and their classes under the "unicode" tokenizer."""
        points = decode(data)
        if self._settings.strip_invisible:
            points = strip_invisible(characters, points, self._settings.normalize)
        kinds = characters.kinds(points)
        data, used = encode(points + characters.get("shift", kinds), characters.get("size", kinds))
        classes = self._graph.constant(_BYTE_CLASSES)[characters.get("class", kinds)]
        return data.compress(used), classes.compress(used)


def first_bytes(tokens: Tokens, size: int) -> Tokens:
    """The text up to its last token that ends within `size` bytes of the first one's start."""
    graph = tokens.data.graph
    first = graph.concat(tokens.starts, [0])[:1]
    fits = tokens.stops < first + (size + 1)
    stops = tokens.stops.compress(fits)
    end = graph.concat([0], stops)[-1:]
    closing = (end > 0).where(LETTER * _CLASSES + SPACE, SPACE * _CLASSES + SPACE)
    data = graph.concat(tokens.data[:end], [ord(" ")])
    pairs = graph.concat(tokens.pairs[:end], closing)
    return Tokens(data, tokens.starts.compress(fits), stops, pairs)


def _without_labels(data: Value, classes: Value) -> Value:
    """The classes, with spaces from each `__label__` that follows a space up to the next space."""
    graph = data.graph
    prefix = np.array(list(LABEL_PREFIX.encode()))

    def blank(classes: Value) -> list[Value]:
        is_space = classes.equals(SPACE)
        places = is_space.nonzero() + np.arange(1, len(prefix) + 1)[:, None]
        matches = graph.concat(data, 0 * prefix)[places].equals(prefix[:, None]).cast(np.int64)
        is_label = matches.op("ReduceMin", [0], keepdims=0) > 0
        return [is_label[is_space.cast(np.int64).cumsum() - 1].where(SPACE, classes)]

    return graph.changed_if(data.equals(prefix[0]).cast(np.int64).max() > 0, blank, classes)[0]
