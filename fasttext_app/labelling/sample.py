"""A random sample of distinct texts, from an input of any size, in one pass."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fasttext_app.data.splits import Keys
from fasttext_app.features.vocabulary import KeyIndex
from fasttext_app.io.batch import Batch
from fasttext_app.io.columns import TEXT_NAMES, is_usual
from fasttext_app.io.questions import TEXT
from fasttext_app.tasks.targets import Values
from fasttext_app.teaching.pool import copy_keys

MAX_CHARACTERS = 2**27  # In a sample's texts. Fewer texts are kept if they are long.

Answer = tuple[str, ...] | float  # A text's labels, of which there may be none, or its value.


class Item(NamedTuple):
    """One row of an input."""

    key: int  # Copies of a text share it.
    text: str
    columns: dict[str, Any]  # Among them is one that training will take for the text.
    answer: Answer | None


def sample_of(
    batches: Iterable[Batch], size: int, seed: int, excluded: Keys | None = None
) -> tuple[list[Item], int]:
    """At most `size` texts in a random order, and how many rows were not blank.

    A text's rank is a hash of its key and the seed, and the lowest ranks are kept. So a text with
    many copies is no likelier than another, and only its first copy can be kept.
    """
    left_out = KeyIndex()
    if excluded is not None:
        left_out.add(excluded.view(np.int64))
    items: dict[int, Item] = {}  # By rank.
    highest_first: list[int] = []  # A heap of the negated ranks.
    limit = 2**64 - 1  # No higher rank can be in the sample.
    rows = characters = 0
    for batch in filter(len, batches):
        keys = copy_keys(batch)
        ranks = _ranks(keys, seed)
        has_text = ~batch.blank()
        rows += int(has_text.sum())
        is_wanted = has_text & (ranks <= limit) & (left_out.find(keys.view(np.int64)) < 0)
        places = np.flatnonzero(is_wanted)
        for rank, item in zip(ranks[places].tolist(), _items(batch, keys, places), strict=True):
            if rank not in items:
                items[rank] = item
                characters += len(item.text)
                heapq.heappush(highest_first, -rank)
        while len(items) > size or characters > MAX_CHARACTERS:
            dropped = -heapq.heappop(highest_first)
            characters -= len(items.pop(dropped).text)
            limit = dropped - 1
    return [items[rank] for rank in sorted(items)], rows


def items_of(batches: Iterable[Batch]) -> Iterator[Item]:
    """Every row, in order."""
    for batch in filter(len, batches):
        yield from _items(batch, copy_keys(batch), np.arange(len(batch)))


def renamed(columns: dict[str, Any], is_taken: Callable[[str], bool]) -> dict[str, Any]:
    """The same columns, with `pool_` before each name that is needed for another."""
    result = {}
    for name, cells in columns.items():
        if is_taken(name):
            while name in columns or name in result:
                name = f"pool_{name}"
        result[name] = cells
    return result


def _ranks(keys: Keys, seed: int) -> Keys:
    """Each step can be undone, so two keys never share a rank."""
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    mixed = (keys ^ salt) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)


def _items(batch: Batch, keys: Keys, places: np.ndarray) -> Iterator[Item]:
    texts = _cells(batch.texts, places)
    columns = {name: _cells(cells, places) for name, cells in batch.kept.items()}
    if not _is_plainly_the_text(batch):
        columns = {TEXT: texts, **renamed(columns, lambda name: is_usual(name, [TEXT]))}
    for at, answer in enumerate(_answers(batch, places)):
        own = {name: cells[at] for name, cells in columns.items()}
        yield Item(int(keys[places[at]]), texts[at], own, answer)


def _is_plainly_the_text(batch: Batch) -> bool:
    """Whether a reader would find the text among the kept columns without being told.

    If `text` is one of several, it stays as it is, and the reader must be told of the others.
    """
    if TEXT in batch.text_columns and TEXT in batch.kept:
        return True
    likeliest = [name for name in batch.kept if is_usual(name, [TEXT])]
    usual = likeliest or [name for name in batch.kept if is_usual(name, TEXT_NAMES)]
    return len(usual) == 1 and usual == list(batch.text_columns)


def _answers(batch: Batch, places: np.ndarray) -> list[Answer | None]:
    if isinstance(batch.parsed, Values):
        return batch.parsed.numbers[places].tolist()
    says_none = np.zeros(len(batch), np.bool_) if batch.says_none is None else batch.says_none
    return [
        tuple(labels) if labels or says_none[place] else None
        for place, labels in zip(places, _cells(batch.labels, places), strict=True)
    ]


def _cells(column: Any, places: np.ndarray) -> list[Any]:
    """Arrow's `take` lacks some types, such as the string views of Polars."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return [column[place].as_py() for place in places.tolist()]
    return [column[place] for place in places.tolist()]
