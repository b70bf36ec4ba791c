"""A graph's inputs, one for each field, and the ids of a whole example.

`text` is the only input that must be given. It fills any other text field that is left out.
"""

from typing import Any

import numpy as np

from fasttext_app.export.onnx.graph import Graph, Value
from fasttext_app.export.onnx.ids import category_id, text_ids
from fasttext_app.export.onnx.tokens import Tokenizer
from fasttext_app.features.categories import window
from fasttext_app.features.encoder import Block, Encoder
from fasttext_app.io.fields import CATEGORY, NUMBER, TEXT, Field

_BYTES = ["texts", "bytes"]


class Inputs:
    """Make it outside any loop."""

    def __init__(self, graph: Graph, encoder: Encoder) -> None:
        self._graph = graph
        self._encoder = encoder
        self.texts = graph.input("text", np.uint8, _BYTES)
        self._tokenizer = self._other_tokenizer = Tokenizer(graph, encoder.settings)
        if encoder.blocks and encoder.settings.tokenizer != "unicode":
            self._other_tokenizer = Tokenizer(graph, encoder.blocks[0].encoder.settings)
        self._cells = {
            field: self.texts if name == "text" else self._optional(field, name)
            for field, name in input_names(encoder).items()
        }

    def ids(self, row: Value) -> list[Value | None]:
        """Each of one example's runs of ids. `None` is a run that is always empty."""
        encoder = self._encoder
        runs = text_ids(self._tokenizer, encoder, self._cell(encoder.encoded_fields[0], row))
        for block in encoder.blocks:
            own = self._block_ids(block, self._cell(block.field, row))
            runs += [None if ids is None else ids + block.first_id for ids in own]
        return runs

    def _optional(self, field: Field, name: str) -> Value:
        graph = self._graph
        if field.kind == NUMBER:
            missing = graph.full(self.texts.op("Shape")[:1], np.nan).cast(np.float64)
            return graph.optional_input(name, np.float64, ["texts"], missing)
        absent = self.texts if field.kind == TEXT else self.texts.op("Slice", [0], [0], [1])
        return graph.optional_input(name, np.uint8, ["texts", f"{name}.bytes"], absent)

    def _cell(self, field: Field, row: Value) -> Value:
        cell = self._cells[field][row]
        if not field.optional:
            return cell
        is_blank = self._graph.concat(cell.cast(np.int64), [0]).max() < ord(" ") + 1
        return self._graph.changed_if(is_blank, lambda _: [self.texts[row]], cell)[0]

    def _block_ids(self, block: Block, cell: Value) -> list[Value | None]:
        if block.field.kind == CATEGORY:
            return [category_id(self._other_tokenizer, cell, block.size), None, None]
        if block.field.kind == NUMBER:
            return [_number_ids(block.field, cell), None, None]
        return text_ids(self._other_tokenizer, block.encoder, cell)


def input_names(encoder: Encoder) -> dict[Field, str]:
    """`text` is the main field, unless that is a title which may be absent."""
    fields = encoder.encoded_fields
    text = next((it for it in fields if it.kind == TEXT and not it.optional), fields[0])
    return {it: "text" if it == text else f"field.{it.name}" for it in encoder.fields or fields}


def described(encoder: Encoder) -> list[dict[str, Any]]:
    """For the file's metadata."""
    names = input_names(encoder)
    return [{"name": it.name, "kind": it.kind, "input": names[it]} for it in encoder.fields]


def _number_ids(field: Field, number: Value) -> Value:
    """As `features/categories.py`."""
    graph = number.graph
    edges = graph.weights(np.array([*field.edges, np.inf]))
    ids = number.op("GreaterOrEqual", edges).cast(np.int64).sum() + np.arange(window(field))
    is_finite = number.op("Abs") < edges[-1:]
    return ids.compress(is_finite.op("Expand", [window(field)]))
