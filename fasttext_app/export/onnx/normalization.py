"""Dropping invisible characters from a text in NFKC form, as `features/normalization.py` does.

An invisible character may have kept a mark from its letter. The two are then composed.
"""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.export.onnx.characters import Characters
from fasttext_app.export.onnx.graph import Graph, Value
from fasttext_app.native.characters import POINT_BITS, unicode_tables

_MAX_MARKS = 3  # The most combining marks that one NFKC character decomposes into.
_COMBINING_CLASSES = 256
# Hangul is composed by arithmetic: a leading consonant, a vowel and perhaps a trailing consonant.
_SYLLABLE = 0xAC00
_LEADING = 0x1100
_VOWEL = 0x1161
_TRAILING = 0x11A7
_LEADINGS = 19
_VOWELS = 21
_TRAILINGS = 28
_SYLLABLES = _LEADINGS * _VOWELS * _TRAILINGS


def strip_invisible(characters: Characters, points: Value, nfkc: bool) -> Value:
    """Remove invisible characters.

    The text must start with a space.
    """
    graph = points.graph
    kinds = characters.kinds(points)
    invisible = characters.get("invisible", kinds)

    def strip(points: Value) -> list[Value]:
        visible = invisible.equals(0)
        keeps = characters.get("keeps", kinds.compress(visible))
        kept = (invisible & keeps[visible.cast(np.int64).cumsum() - 1]).equals(invisible)
        points = points.compress(kept)
        if not nfkc:
            return [points]
        attaches = characters.get("attaches", kinds.compress(kept))
        follows_gap = graph.concat([True], kept[:-1]).op("Not").compress(kept)
        rejoined = attaches * follows_gap.cast(np.int64)
        return graph.changed_if(
            rejoined.max() > 0,
            lambda points: [_recomposed(characters, points, attaches, rejoined)],
            points,
        )

    return graph.changed_if(invisible.max() > 0, strip, points)[0]


def _recomposed(characters: Characters, points: Value, attaches: Value, rejoined: Value) -> Value:
    """Normalise each segment that has a `rejoined` character. A segment is a letter and marks."""
    graph = points.graph
    pairs = _Pairs(points.graph)
    segments = (attaches ^ 1).cumsum() - 1
    marks = graph.full(points.op("Shape"), 0)
    marks = marks.op("ScatterElements", segments, rejoined, reduction="add")
    chosen = marks[segments] > 0
    others = marks[segments].equals(0)

    cells = pairs.decomposed(points.compress(chosen))
    used = (cells > -1).reshape(-1)
    owners = segments.compress(chosen).column().op("Expand", cells.op("Shape")).compress(used)
    parts = cells.compress(used)
    classes = characters.get("combining", characters.kinds(parts))
    order = _stable_order(classes.equals(0).cast(np.int64).cumsum() * _COMBINING_CLASSES + classes)
    parts, kept = _composed(pairs, parts[order], classes[order])

    order = _stable_order(graph.concat(segments.compress(others), owners.compress(kept)))
    return graph.concat(points.compress(others), parts.compress(kept))[order]


def _composed(pairs: "_Pairs", parts: Value, classes: Value) -> tuple[Value, Value]:
    """Canonical composition: the parts with each starter replaced, and which of them remain."""

    def step(starter: Value, blocking: Value, point: Value, combining: Value) -> list[Value]:
        composite = pairs.composite(starter, point) * (blocking < combining).cast(np.int64)
        joins = composite > 0
        starts = combining.equals(0)
        starter = joins.where(composite, starts.where(point, starter))
        return [starter, joins.where(blocking, starts.where(-1, combining)), starter, composite]

    starters, composites = parts.graph.scan(step, [0, -1], [parts, classes], rank=0)
    kept = composites.equals(0)
    firsts = kept.op("And", classes.equals(0)).nonzero()
    lasts = parts.graph.concat(firsts[1:], parts.op("Shape")) - 1
    return parts.op("ScatterElements", firsts, starters[lasts]), kept


def _stable_order(keys: Value) -> Value:
    return keys.graph.ops("TopK", 2, keys, keys.op("Shape"), largest=0)[1]


class _Pairs:
    """The pairs of characters that compose."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        firsts, seconds, composites = _composing_pairs()
        self._firsts = graph.constant(firsts)
        self._seconds = graph.constant(seconds)
        self._composites = graph.constant(np.diff(composites, prepend=0)).cumsum()
        self._count = len(composites)
        self._beyond = int(composites[-1]) + 1

    def decomposed(self, points: Value) -> Value:
        """A row for each code point: its letter, and then its marks or -1."""
        graph = self._graph
        marks = list[Value]()
        numbers = graph.range(graph.constant(self._count))
        pair_of = graph.full([self._beyond + 1], -1)
        pair_of = pair_of.op("ScatterElements", self._composites, numbers)
        for _ in range(_MAX_MARKS):
            pair = pair_of[points.op("Min", self._beyond)]
            points = (pair < 0).where(points, self._firsts[pair])
            marks.insert(0, (pair < 0).where(-1, self._seconds[pair]).column())
        return graph.concat(points.column(), *marks, axis=1)

    def composite(self, first: Value, second: Value) -> Value:
        """The character that two compose, or 0."""
        is_pair = self._firsts.equals(first).op("And", self._seconds.equals(second))
        listed = (is_pair.cast(np.int64) * self._composites).sum()
        leading = first - _LEADING
        vowel = second - _VOWEL
        opens = _within(leading, 0, _LEADINGS).op("And", _within(vowel, 0, _VOWELS))
        syllable = first - _SYLLABLE
        trailing = second - _TRAILING
        is_open = _within(syllable, 0, _SYLLABLES).op("And", (syllable % _TRAILINGS).equals(0))
        closes = is_open.op("And", _within(trailing, 1, _TRAILINGS))
        opened = (leading * _VOWELS + vowel) * _TRAILINGS + _SYLLABLE
        return opens.where(opened, closes.where(first + trailing, listed))


def _within(value: Value, start: int, stop: int) -> Value:
    return (value > start - 1).op("And", value < stop)


def _composing_pairs() -> NDArray[np.int64]:
    """The first characters, the second ones and their rising composites, without Hangul."""
    tables = unicode_tables()
    pairs = tables["compositions"] >> POINT_BITS * np.array([[2], [1], [0]])
    pairs &= 2**POINT_BITS - 1
    pairs = pairs[:, (pairs[2] < _SYLLABLE) | (pairs[2] >= _SYLLABLE + _SYLLABLES)]
    return pairs[:, np.argsort(pairs[2])]
