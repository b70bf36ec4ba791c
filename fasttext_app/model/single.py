"""Labelling one short text in one call, to a kernel that runs the bulk path's kernels in turn.

A batch costs a fixed time in Arrow and NumPy that is many times what one sentence needs.
"""

import numpy as np

from fasttext_app.features.char_ngrams import scratch_cells
from fasttext_app.features.encoder import COLUMNS, Encoder, write_ids
from fasttext_app.features.normalization import normalize_one
from fasttext_app.features.tfidf import TfidfTransform, write_weights
from fasttext_app.features.tokens import END_OF_TEXT, split_at_spaces, write_tokens
from fasttext_app.features.vocabulary import find_keys
from fasttext_app.model.familiarity import Familiarity, mark_known
from fasttext_app.model.head import Head, classify, complete, insert_best
from fasttext_app.native import arrow
from fasttext_app.native.characters import character_classes
from fasttext_app.native.integers import WIDTH
from fasttext_app.native.jit import In, Out, ending_with, inline, kernel, nested
from fasttext_app.native.linear import add_rows
from fasttext_app.tasks.losses import STEPPED_SIGMOID

_LONGEST_TEXT = 2**14  # Characters. Beside a longer text, a batch's overhead is small.
_LARGEST_K = 256  # Beyond this, ranking by insertion costs more than a batch does.
_TOKEN_CELLS = 6  # For each byte: starts, stops, word ids, joins and two for keys.
_FIXED_CHAR_CELLS, _CHAR_CELLS = scratch_cells(0, 0), scratch_cells(1, 1) - scratch_cells(0, 0)
_CELLS_A_BYTE = _TOKEN_CELLS + _CHAR_CELLS
_CELLS_AN_ID = 13  # For its ids, rows, weights, distinct ids and counts, and up to eight slots.
_LAYOUT_A_TABLE = 6

_tokenize, _find_keys, _write_ids = nested(write_tokens), nested(find_keys), nested(write_ids)
_split_at_spaces, _write_weights = nested(split_at_spaces), nested(write_weights)
_classify, _complete, _insert_best = nested(classify), nested(complete), nested(insert_best)
_mark_known = nested(mark_known)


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
        self._ids_a_byte = encoder.most_ids(1, 1)
        folded = not head.weight.size
        width = len(head.bias) if folded else head.weight.shape[1]
        self._fixed_cells = width + 5 * len(head.bias) + _FIXED_CHAR_CELLS + WIDTH + 256

        layout, bounds = [], arrow.offsets_of([len(plan) for plan in tfidf.plans])
        for n, table in enumerate(tables):
            to = 0 if folded else n * tables[0].shape[1]
            half, first_row = table.dtype == np.float16, tfidf.row_bounds[n]
            layout += [half, table.shape[1], to, first_row, *bounds[n : n + 2]]
        uses_idf = tfidf.settings.weighting == "tfidf"
        tokenizing = encoder.settings.tokenizer == "unicode", classic
        finding = uses_idf, tfidf.shift, tfidf.ids_are_rows
        shared = *encoder.shape, *tokenizing, *finding, width, head.activation
        self._predict = ending_with(
            _predict,
            np.array([*shared, *layout], np.int64),
            character_classes(encoder.settings.tokenizer),
            encoder.vocabulary.index.slots,
            encoder.vocabulary.index.keys,
            np.concatenate(tfidf.plans),
            tfidf.entries,
            tfidf.marks,
            tfidf.rare_idf,
            tables[0].reshape(-1).view(np.uint8),
            tables[-1].reshape(-1).view(np.uint8),
            head.weight.reshape(-1),
            head.bias,
            *head.bend,
            head.children,
            familiarity.punctuation if familiarity else np.empty(0, np.int32),
            familiarity.limits if familiarity else np.empty(0, np.float32),
        )

    def predict(
        self, text: str, k: int, threshold: float, keeps_best: bool, abstains: bool
    ) -> tuple[list[int], list[float]] | None:
        """As `Classifier.rank`, with `k` at least 1. `None` leaves the text to the bulk path."""
        encoder = self._encoder
        if len(text) > _LONGEST_TEXT or k > _LARGEST_K or encoder.pieces or encoder.cleaners:
            return None
        if not text or text.isspace():
            return [], []
        try:
            data = (normalize_one(text, encoder.settings) + self._ending).encode()
        except UnicodeEncodeError:
            return None
        most_ids = self._ids_a_byte * len(data)
        cells = self._fixed_cells + _CELLS_A_BYTE * len(data) + _CELLS_AN_ID * most_ids
        scratch = np.empty(cells, np.int32)
        text_bytes = np.frombuffer(data, np.uint8)
        count = self._predict(text_bytes, k, threshold, keeps_best, abstains, most_ids, scratch)
        if count < 0:
            return None
        return scratch[:count].tolist(), scratch[k : k + count].view(np.float32).tolist()


@inline
def _carve(scratch: Out[np.int32], cells: int) -> tuple[Out[np.int32], Out[np.int32]]:
    """So many cells, and the rest, which stays aligned for 64-bit numbers."""
    return scratch[:cells], scratch[cells + cells % 2 :]


@kernel
def _predict(
    data: In[np.uint8],
    k: int,
    threshold: float,
    keeps_best: bool,
    abstains: bool,
    most_ids: int,
    scratch: Out[np.int32],
    layout: In[np.int64],
    classes: In[np.uint8],
    word_slots: In[np.int32],
    word_keys: In[np.int64],
    plans: In[np.int64],
    entries: In[np.int32],
    marks: In[np.uint32],
    rare_idf: float,
    table: In[np.uint8],
    table2: In[np.uint8],
    output: In[np.float32],
    bias: In[np.float32],
    knee: float,
    slope: float,
    children: In[np.int32],
    punctuation: In[np.int32],
    limits: In[np.float32],
) -> int:
    """Return the number of labels, which start `scratch`. Their probabilities start at `k`.

    Return -1 if the scores are not numbers, which the bulk path reports.
    """
    words, oov_buckets, word_ngrams, shortest, longest, buckets = layout[:6]
    unicode, classic, tfidf, shift, ids_are_rows, width, activation = layout[6:13]
    answer, scratch = _carve(scratch, 2 * k)
    cells, scratch = _carve(scratch, 2 * (COLUMNS + 5))
    bounds = cells.view(np.int64)
    text_ends, ends, id_offsets = bounds[:2], bounds[2:4], bounds[4:]
    text_ends[0], text_ends[1], ends[0], id_offsets[0] = 0, len(data), 0, 0

    starts, scratch = _carve(scratch, len(data))
    stops, scratch = _carve(scratch, len(data))
    word_ids, scratch = _carve(scratch, len(data))
    joins, scratch = _carve(scratch, len(data))
    cells, scratch = _carve(scratch, 2 * len(data))
    ids, scratch = _carve(scratch, most_ids + WIDTH)
    characters, scratch = _carve(scratch, _FIXED_CHAR_CELLS + _CHAR_CELLS * len(data))
    keys, joined = cells.view(np.int64), joins.view(np.bool_)
    if unicode:
        _tokenize(data, text_ends, classes, False, starts, stops, keys, joined, ends)
    else:
        _split_at_spaces(data, text_ends, classic != 0, False, starts, stops, keys, joined, ends)
    _find_keys(word_slots, word_keys, keys[: ends[1]], word_ids)
    tokens = data, starts, stops, keys, joined, ends, word_ids
    shape = words, oov_buckets, word_ngrams, shortest, longest, buckets
    _write_ids(*tokens, *shape, characters.view(np.uint32), ids, id_offsets)

    count, slot_count = id_offsets[COLUMNS], 16
    while slot_count < 4 * count:
        slot_count *= 2
    slots, scratch = _carve(scratch, slot_count)
    if abstains and len(limits):
        model = words, words + oov_buckets, entries, shift, tfidf != 0, punctuation, limits
        known = joined[:1]
        _mark_known(ids, id_offsets, *model, slots, known)
        if not known[0]:
            return 0
    distinct, scratch = _carve(scratch, count)
    counts, scratch = _carve(scratch, count)
    rows, scratch = _carve(scratch, count)
    floats = scratch.view(np.float32)
    weights, hidden, floats = floats[:count], floats[count : count + width], floats[count + width :]
    for j in range(width):
        hidden[j] = 0
    for at in range(13, len(layout), _LAYOUT_A_TABLE):
        half, size, to, first_row, plan_start, plan_stop = layout[at : at + _LAYOUT_A_TABLE]
        finding = entries, shift, marks, ids_are_rows != 0, first_row
        weighting = plans[plan_start:plan_stop], *finding, tfidf != 0, rare_idf
        _write_weights(ids, id_offsets, *weighting, slots, distinct, counts, rows, weights, ends)
        table_bytes = table2 if plan_start else table
        add_rows(hidden, to, table_bytes, half != 0, size, rows, weights, 0, ends[1])

    probabilities, reach = floats[: len(bias)], floats[len(bias) : 3 * len(bias)]
    _classify(hidden, output, bias, activation, knee, slope, probabilities)
    _complete(activation, children, reach, probabilities)
    labels, values = answer[:k], answer[k:].view(np.float32)
    last_wins = activation == STEPPED_SIGMOID
    _insert_best(
        probabilities, len(bias), k, threshold, keeps_best, last_wins, labels, values, ends
    )
    return ends[1] if ends[1] or probabilities[0] >= 0 else -1
