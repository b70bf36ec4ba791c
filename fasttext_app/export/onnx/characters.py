"""UTF-8 and the properties of characters, as operators."""

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Features
from fasttext_app.export.onnx.graph import Graph, Value
from fasttext_app.features import normalization as layout
from fasttext_app.native.characters import POINT_BITS, character_classes, unicode_tables

_POINTS = 0x110000
_CURLY_QUOTES = "‘’“”"  # The only characters in NFKC form that `normalize` changes.
_BYTES = np.arange(256)
STARTS_CHARACTER = _BYTES & 0xC0 != 0x80
_SIZES = np.digitize(_BYTES, [0, 0xC0, 0xE0, 0xF0]) - 1  # By a character's first byte, less one.

# Each has a row for each size of character, and a column for each of its bytes.
_PLACE_VALUES = np.array([[1, 0, 0, 0], [64, 1, 0, 0], [4096, 64, 1, 0], [2**18, 4096, 64, 1]])
_PAYLOADS = np.array([[first, 0x3F, 0x3F, 0x3F] for first in (0x7F, 0x1F, 0x0F, 0x07)])
_PREFIXES = np.array([[first, 0x80, 0x80, 0x80] for first in (0x00, 0xC0, 0xE0, 0xF0)])


class Characters:
    """Finds a code point's *kind*, and the kind's properties. Those of steps that are off are 0.

    The file lists runs of code points of one kind. A runtime expands them when it loads the graph.
    """

    def __init__(self, graph: Graph, settings: Features) -> None:
        self._graph = graph
        columns = _properties(settings)
        changes = np.any([np.diff(column) != 0 for column in columns.values()], axis=0)
        starts = np.append(0, np.flatnonzero(changes) + 1)
        runs = np.column_stack([column[starts] for column in columns.values()])
        distinct, kinds = np.unique(runs, axis=0, return_inverse=True)
        self._properties = dict(zip(columns, distinct.T, strict=True))
        self._last = int(starts[-1])

        places = graph.constant(np.diff(starts)).cumsum()
        ones = graph.full(places.op("Shape"), np.int32(1))
        marks = graph.full([self._last + 1], np.int32(0)).op("ScatterElements", places, ones)
        self._kinds = graph.constant(kinds.ravel().astype(np.int32))[marks.cumsum()]

    def kinds(self, points: Value) -> Value:
        return self._kinds[points.op("Min", self._last)]

    def get(self, name: str, kinds: Value) -> Value:
        """One of the columns of `_properties`."""
        return self._graph.constant(self._properties[name])[kinds]


def _properties(settings: Features) -> dict[str, NDArray[np.int64]]:
    """For each code point. `shift` is what cleaning adds to it, and `class` is the result's."""
    points = np.arange(_POINTS)
    rows = np.zeros(_POINTS, np.uint16)
    tables = unicode_tables()
    rows[tables["points"]] = tables["rows"]
    frozen = tables["properties"].reshape(-1, layout.PROPERTY_COUNT).astype(np.int64).T
    first_parts = tables["decompositions"][frozen[layout.START]]
    cleaned = points + (frozen[layout.TO_LOWER][rows] if settings.lowercase else 0)
    for quote in _CURLY_QUOTES:
        cleaned[ord(quote)] = ord(layout.normalize_one(quote, settings))
    strips = bool(settings.strip_invisible)
    composes = strips and settings.normalize
    combining = (first_parts >> POINT_BITS) * (frozen[layout.LENGTH] > 0)
    return {
        "shift": cleaned - points,
        "size": np.digitize(cleaned, [0x80, 0x800, 0x10000]),
        "class": character_classes("unicode")[cleaned].astype(np.int64),
        "invisible": strips * frozen[layout.INVISIBLE][rows],
        "keeps": strips * frozen[layout.KEEPS][rows],
        "attaches": composes * frozen[layout.ATTACHES][rows],
        "combining": composes * combining[rows],
    }


def decode(data: Value) -> Value:
    """The code points of all but the last three bytes, which must be ASCII."""
    graph = data.graph
    starts = graph.constant(STARTS_CHARACTER)[data[:-3]].nonzero()
    sizes = graph.constant(_SIZES)[data[starts]]
    payloads = data[starts.column() + np.arange(4)] & graph.constant(_PAYLOADS)[sizes]
    return (payloads * graph.constant(_PLACE_VALUES)[sizes]).op("ReduceSum", [1], keepdims=0)


def encode(points: Value, sizes: Value) -> tuple[Value, Value]:
    """Four bytes for each code point, and a vector that says which of those are used."""
    graph = points.graph
    shifted = points.column() / graph.constant(_PLACE_VALUES.clip(1))[sizes]
    data = (shifted & graph.constant(_PAYLOADS)[sizes]) + graph.constant(_PREFIXES)[sizes]
    return data, graph.constant(_PLACE_VALUES > 0)[sizes].reshape(-1)
