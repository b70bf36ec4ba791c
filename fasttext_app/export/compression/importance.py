"""Importance scores of a model's rows and principal directions, and what to keep in a size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.features.tokens import END_OF_TEXT
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.packing import row_bytes
from fasttext_app.model.tables import columns_by_table
from fasttext_app.native import arrow
from fasttext_app.tasks.losses import SOFTMAX

MEMORY_FACTOR = 3  # The loaded arrays may take about this many times the requested file size.
# The fewest and most bits for a cell. Cells load as 16 bits, so fewer than 5 would break the limit
# on memory.
_BITS = (5, 8)
_ROW_OVERHEAD_BYTES = 10  # The memory for looking up one row.
_WORD_OVERHEAD_BYTES = 56  # The memory for looking up one word.
_KEPT_IMPORTANCE = 0.99  # The share of the total importance to keep when no size is given.
_RANK_CAUTION = 4  # A weak direction may be all that tells two labels apart.
_WORD_PRESENCE = 2  # A bag has fewer words than n-grams, so each word weighs more.
_ROWS_AT_ONCE = 2**14


class Importance:
    """A row's importance is how far dropping it would move texts' scores, squared."""

    def __init__(self, model: Classifier) -> None:
        self.model = model
        output = model.head.weight.astype(np.float64)
        if (
            model.layers()[1].activation == SOFTMAX
        ):  # Adding the same to every score changes no probability.
            output -= output.mean(axis=0)
        self._axes, mixing = np.linalg.qr(output)
        self._mixings = [
            part.T for part in columns_by_table(mixing.astype(np.float32), model.tables)
        ]

        presence = _presence(model)
        parts = []
        spread = np.zeros((len(mixing), len(mixing)))
        for rows, scores in self._row_scores(np.arange(len(presence))):
            scores *= np.sqrt(presence[rows, None])
            parts.append(np.einsum("ij,ij->i", scores, scores))
            spread += scores.T @ scores
        if not np.isfinite(spread).all():
            raise UserError("A weight of the model is not a number. Copy or train it again.")
        energies, directions = np.linalg.eigh(spread)
        energies = energies[::-1].clip(1e-30)
        self._directions = directions[:, ::-1]
        # The share of the importance that the first 1, 2, 3 and more directions hold.
        self.shares = np.cumsum(energies) / energies.sum()

        values = np.concatenate([np.empty(0, np.float32), *parts])
        order = np.argsort(-values, kind="stable")
        end = model.encoder.vocabulary.place(END_OF_TEXT)
        is_end = model.tfidf.row_ids[order] == end  # fastText labels no text without a row.
        self.order = np.concatenate([order[is_end], order[~is_end]])
        self.scores = values[self.order].astype(np.float64)  # In `order`.

    def factors(self, rows: NDArray[np.int64], rank: int) -> tuple[np.ndarray, np.ndarray]:
        """A table of `rank` columns for these rising rows, and the output that goes with it.

        A random rotation evens out the columns, so that one scale suits all the cells of a row.
        """
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank)))[0]
        basis = (self._directions[:, :rank] @ rotation).astype(np.float32)
        parts = [scores @ basis for _, scores in self._row_scores(rows)]
        return np.concatenate([np.empty((0, rank), np.float32), *parts]), self._axes @ basis

    def _row_scores(self, rows: NDArray[np.int64]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the rows at a time, and what each adds to the scores, along `_axes`."""
        bounds = self.model.tfidf.row_bounds
        groups = np.split(rows, np.searchsorted(rows, bounds[1:-1]))
        for table, mixing, first, group in zip(
            self.model.tables, self._mixings, bounds, groups, strict=False
        ):
            for start in range(0, len(group), _ROWS_AT_ONCE):
                some = group[start : start + _ROWS_AT_ONCE]
                yield some, table[some - first].astype(np.float32) @ mixing


def frequencies(idf: NDArray[np.float32]) -> NDArray[np.float32]:
    """The share of the training texts that had each id."""
    return np.exp(1 - idf)


def _presence(model: Classifier) -> NDArray[np.float32]:
    """How often each row's id is in a text, which only idf tells.

    That is damped, because a rare id weighs more in the text that has it, and often decides it.
    """
    idf = model.tfidf.idf
    if not len(idf):
        return np.ones(len(model.tfidf.row_ids), np.float32)
    is_word = model.tfidf.row_ids < model.encoder.first_bucket
    return np.sqrt(frequencies(idf)) * np.where(is_word, np.float32(_WORD_PRESENCE), np.float32(1))


class Plan(NamedTuple):
    rows: int  # How many rows to keep, the most important first.
    rank: int
    bits: int


def cautious_plan(importance: Importance) -> Plan:
    """Drop only what hardly moves the scores."""
    held = np.cumsum(importance.scores)
    rows = np.searchsorted(held, _KEPT_IMPORTANCE * held.max(initial=0)) + 1
    return Plan(int(rows), _full_rank(importance), _BITS[0])


def best_plan(importance: Importance, disk: int, memory: int) -> Plan | None:
    """The plan that keeps the most importance within the size. `None` if no row fits."""
    model = importance.model
    lengths = np.diff(arrow.to_bytes(model.encoder.vocabulary.words)[1])
    ids = model.tfidf.row_ids[importance.order].clip(max=len(lengths))
    letters = np.cumsum(np.append(lengths + 1, 0)[ids])
    words = np.cumsum(ids < len(lengths))
    counts = np.arange(1, len(ids) + 1)
    held = np.cumsum(importance.scores)
    index = letters + _WORD_OVERHEAD_BYTES * words + _ROW_OVERHEAD_BYTES * counts

    best = None
    most = -np.inf
    for rank in np.unique(np.linspace(1, _full_rank(importance), 32).round().astype(int)).tolist():
        output = 4 * rank * len(model.labels) * len(model.tables)
        in_memory = np.searchsorted(index + 2 * rank * counts, memory - output, "right")
        for bits in _BITS:
            on_disk = letters + row_bytes(rank, bits) * counts
            if rows := int(min(in_memory, np.searchsorted(on_disk, disk - output, "right"))):
                rounding = 2 / 4**bits
                kept = (
                    held[rows - 1] * importance.shares[rank - 1] ** _RANK_CAUTION * (1 - rounding)
                )
                if kept > most:
                    best = Plan(rows, rank, bits)
                    most = kept
    return best


def _full_rank(importance: Importance) -> int:
    return int(np.searchsorted(importance.shares, 1 - 1e-6)) + 1
