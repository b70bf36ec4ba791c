"""Labelling one short text in one call, to a kernel that runs the bulk path's kernels in turn.

A batch costs a fixed time in Arrow and NumPy that is many times what one sentence needs.
"""

from typing import NamedTuple

import numpy as np

from fasttext_app.features.bags import Plan
from fasttext_app.features.char_ngrams import scratch_cells
from fasttext_app.features.encoder import KINDS, Encoder, Hashing, write_ids
from fasttext_app.features.normalization import normalize_one
from fasttext_app.features.repeats import Tally
from fasttext_app.features.row_index import RowIndex
from fasttext_app.features.tfidf import TfidfTransform, write_weights
from fasttext_app.features.tokens import END_OF_TEXT, Tokens, find_tokens, find_words, hash_tokens
from fasttext_app.features.vocabulary import find_keys
from fasttext_app.io.fields import TEXT
from fasttext_app.model.familiarity import NO_EVIDENCE, Evidence, Familiarity, mark_known
from fasttext_app.model.head import Head, classify, complete, insert_best
from fasttext_app.native.characters import character_classes
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, ending_with, inline, kernel, nested
from fasttext_app.native.linear import add_bags
from fasttext_app.tasks.losses import STEPPED_SIGMOID

_LONGEST_TEXT = 2**14  # Characters. Beside a longer text, a batch's overhead is small.
_LARGEST_K = 256  # Beyond this, ranking by insertion costs more than a batch does.
_TOKEN_CELLS = 6  # For each byte: starts, stops, word ids, joins and two for keys.
_FIXED_CHAR_CELLS = scratch_cells(0, 0)
_CHAR_CELLS = scratch_cells(1, 1) - scratch_cells(0, 0)
_CELLS_PER_BYTE = _TOKEN_CELLS + _CHAR_CELLS
_CELLS_PER_ID = 15  # For its ids, rows and weights, four of a tally, and up to eight slots.

_find_tokens = nested(find_tokens)
_find_keys = nested(find_keys)
_write_ids = nested(write_ids)
_find_words = nested(find_words)
_hash_tokens = nested(hash_tokens)
_write_weights = nested(write_weights)
_classify = nested(classify)
_complete = nested(complete)
_insert_best = nested(insert_best)
_mark_known = nested(mark_known)


class _Words(NamedTuple):
    """How a text is split, and where its words are looked up."""

    unicode: bool
    classic: bool
    classes: In[np.uint8]
    slots: In[np.int32]
    keys: In[np.int64]


class _OtherFields(NamedTuple):
    """The fields after the main one. The text fills each text field, and leaves the rest empty."""

    hashing: Hashing  # All the text fields have the same.
    first_ids: In[np.int64]  # -1 for a field that is not text.


class _Table(NamedTuple):
    cells: In[np.uint8]
    half: bool
    width: int
    first_column: int  # Of the text's vector.
    plan: Plan


class _Head(NamedTuple):
    width: int
    panels: In[np.float32]
    bias: In[np.float32]
    activation: int
    knee: float
    slope: float
    children: In[np.int32]


class SingleText:
    """A model as `_predict`'s arguments. Each call has its own scratch, so threads may share it."""

    def __init__(
        self,
        encoder: Encoder,
        tfidf: TfidfTransform,
        tables: tuple[np.ndarray, ...],
        head: Head,
        familiarity: Familiarity | None,
    ) -> None:
        classic = encoder.settings.tokenizer == "fasttext"
        self._encoder = encoder
        self._ending = f" {END_OF_TEXT}" if classic else ""
        texts = [block for block in encoder.blocks if block.field.kind == TEXT]
        first_ids = [block.first_id if block.field.kind == TEXT else -1 for block in encoder.blocks]
        hashing = (texts[0].encoder if texts else encoder).hashing
        self._splits_alike = not texts or encoder.settings.tokenizer == "unicode"
        self._ids_per_byte = encoder.most_ids(1, 1) * (1 + len(texts))
        folded = not head.weight.size
        width = len(head.bias) if folded else head.weight.shape[1]
        self._fixed_cells = width + 5 * len(head.bias) + _FIXED_CHAR_CELLS + 5 * WIDTH + 256
        self._fixed_cells += 2 * encoder.stride
        self._can_abstain = familiarity is not None

        parts = []
        column = 0
        for table, plan in zip(tables, tfidf.plans, strict=True):
            cells = table.reshape(-1).view(np.uint8)
            parts.append(_Table(cells, table.dtype == np.float16, table.shape[1], column, plan))
            column += 0 if folded else table.shape[1]
        # A kernel cannot take a list, so a lone table is paired with one of no width.
        first, second = parts if len(parts) > 1 else (parts[0], parts[0]._replace(width=0))
        tokenizer = encoder.settings.tokenizer
        index = encoder.vocabulary.index
        classes = character_classes(tokenizer)
        self._predict = ending_with(
            _predict,
            _Words(tokenizer == "unicode", classic, classes, index.slots, index.keys),
            encoder.hashing,
            _OtherFields(hashing, np.array(first_ids, np.int64)),
            familiarity.fields[0] if familiarity else NO_EVIDENCE,
            tfidf.index,
            first,
            second,
            _Head(width, head.panels, head.bias, head.activation, *head.bend, head.children),
        )

    def predict(
        self, text: str, k: int, threshold: float, keeps_best: bool, abstains: bool
    ) -> tuple[list[int], list[float]] | None:
        """As `Classifier.rank`, with `k` at least 1. `None` leaves the text to the bulk path."""
        encoder = self._encoder
        if len(text) > _LONGEST_TEXT or k > _LARGEST_K:
            return None
        if encoder.pieces or encoder.cleaners or not self._splits_alike:
            return None
        if not text or text.isspace():
            return [], []
        try:
            data = (normalize_one(text, encoder.settings) + self._ending).encode()
        except UnicodeEncodeError:
            return None
        most_ids = self._ids_per_byte * len(data)
        cells = self._fixed_cells + _CELLS_PER_BYTE * len(data) + _CELLS_PER_ID * most_ids
        scratch = np.empty(cells, np.int32)
        text_bytes = np.frombuffer(data, np.uint8)
        abstains = abstains and self._can_abstain
        count = self._predict(text_bytes, k, threshold, keeps_best, abstains, most_ids, scratch)
        if count < 0:
            return None
        return scratch[:count].tolist(), scratch[k : k + count].view(np.float32).tolist()


@inline
def _carve(scratch: Out[np.int32], cells: int) -> tuple[Out[np.int32], Out[np.int32]]:
    """Split the scratch into its first cells and the rest, which stays 64-bit aligned."""
    return scratch[:cells], scratch[cells + cells % 2 :]


@inline
def _write_other_ids(
    tokens: Tokens,
    word_ids: Out[np.int32],
    others: _OtherFields,
    scratch: Out[np.uint32],
    ids: Out[np.int32],
    offsets: Out[np.int64],
) -> None:
    """Append them to the main field's. They have no vocabulary, so this clears `word_ids`."""
    for number, first_id in enumerate(others.first_ids):
        own = offsets[KINDS * (number + 1) :]
        start = own[0]
        for kind in range(KINDS):
            own[kind + 1] = 0
        if first_id >= 0:
            for i in range(tokens.offsets[1]):
                word_ids[i] = -1
            _write_ids(tokens, word_ids, others.hashing, scratch, ids[start:], own)
            for i in range(start, start + own[KINDS]):
                ids[i] += first_id
        for kind in range(KINDS):
            own[kind + 1] += start


@kernel
def _predict(
    data: In[np.uint8],
    k: int,
    threshold: float,
    keeps_best: bool,
    abstains: bool,
    most_ids: int,
    scratch: Out[np.int32],
    words: _Words,
    hashing: Hashing,
    others: _OtherFields,
    evidence: Evidence,
    index: RowIndex,
    first_table: _Table,
    second_table: _Table,
    head: _Head,
) -> int:
    """Return the number of labels, which start `scratch`. Their probabilities start at `k`.

    Return -1 to leave the text to the bulk path: if the scores are not numbers, or if only another
    field could know it.
    """
    width = head.width
    bias = head.bias
    activation = head.activation
    answer, scratch = _carve(scratch, 2 * k)
    stride = first_table.plan.stride
    cells, scratch = _carve(scratch, 2 * (stride + 5))
    bounds = cells.view(np.int64)
    text_ends, ends, id_offsets = bounds[:2], bounds[2:4], bounds[4:]
    text_ends[0], text_ends[1] = 0, len(data)
    ends[0] = 0
    id_offsets[0] = 0

    starts, scratch = _carve(scratch, len(data))
    stops, scratch = _carve(scratch, len(data))
    word_ids, scratch = _carve(scratch, len(data))
    joins, scratch = _carve(scratch, len(data))
    cells, scratch = _carve(scratch, 2 * len(data))
    ids, scratch = _carve(scratch, most_ids + WIDTH)
    characters, scratch = _carve(scratch, _FIXED_CHAR_CELLS + _CHAR_CELLS * len(data))
    keys = cells.view(np.int64)
    joined = joins.view(np.bool_)
    for i in range(len(data)):
        joined[i] = False
    if words.unicode:
        _find_tokens(data, text_ends, words.classes, False, starts, stops, joined, ends)
    else:
        _find_words(data, text_ends, words.classic, False, starts, stops, ends)
    _hash_tokens(data, starts, stops, keys[: ends[1]])
    _find_keys(words.slots, words.keys, keys[: ends[1]], word_ids)
    tokens = Tokens(data, starts, stops, keys, joined, ends)
    _write_ids(tokens, word_ids, hashing, characters.view(np.uint32), ids, id_offsets)
    _write_other_ids(tokens, word_ids, others, characters.view(np.uint32), ids, id_offsets)

    count = id_offsets[stride]
    slot_count = 16
    while slot_count < 4 * count:
        slot_count *= 2
    slots, scratch = _carve(scratch, slot_count)
    if abstains:
        known = joined[:1]
        known[0] = False
        _mark_known(ids, id_offsets, evidence, index, slots, known)
        if not known[0]:
            return -1 if len(others.first_ids) else 0
    distinct, scratch = _carve(scratch, count + WIDTH)
    counts, scratch = _carve(scratch, count + WIDTH)
    repeated, scratch = _carve(scratch, count + WIDTH)
    waiting, scratch = _carve(scratch, count + WIDTH)
    rows, scratch = _carve(scratch, count)
    floats = scratch.view(np.float32)
    weights = floats[:count]
    hidden = floats[count : count + width]
    floats = floats[count + width :]
    for j in range(width):
        hidden[j] = 0
    tally = Tally(slots, distinct, counts, repeated, waiting)
    for table in (first_table, second_table):
        if table.width:
            _write_weights(ids, id_offsets, table.plan, index, tally, rows, weights, ends)
            sums = hidden[table.first_column :]
            add_bags(sums, table.cells, table.half, table.width, rows, weights, ends)

    probabilities, reach = floats[: len(bias)], floats[len(bias) : 3 * len(bias)]
    _classify(hidden, head.panels, bias, activation, head.knee, head.slope, probabilities)
    _complete(activation, head.children, reach, probabilities)
    labels = answer[:k]
    values = answer[k:].view(np.float32)
    last_wins = activation == STEPPED_SIGMOID
    _insert_best(
        probabilities, len(bias), k, threshold, keeps_best, last_wins, labels, values, ends
    )
    return ends[1] if ends[1] or probabilities[0] >= 0 else -1
