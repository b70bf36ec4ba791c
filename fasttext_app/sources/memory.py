"""Texts and labels that are already Python objects."""

import numbers
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError
from fasttext_app.native import arrow
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.sources.batch import BATCH_BYTES, MAX_TEXT_BYTES, Batch, too_long

ORIGIN = "texts"


def read_memory(texts: Iterable[str], labels: Iterable[Any] | None = None) -> Iterator[Batch]:
    """Each label is a string, a whole number, a list of them, or `None` for no label."""
    strings = _strings(texts)
    if labels is None:
        names = arrow.lists(arrow.strings([]), np.zeros(len(strings) + 1, np.int64))
    else:
        rows = [_names(row) for row in labels]
        offsets = arrow.offsets_of([len(row) for row in rows])
        names = arrow.lists(_strings(chain.from_iterable(rows)), offsets)
    if len(names) != len(strings):
        raise UserError(f"There are {len(strings):,} texts but {len(names):,} labels.")

    offsets = arrow.to_bytes(strings)[1]
    lengths = np.diff(offsets)
    if lengths.max(initial=0) > MAX_TEXT_BYTES:
        raise too_long(ORIGIN, int(lengths.argmax()) + 1)
    start = 0
    while True:
        stop = min(int(np.searchsorted(offsets, offsets[start] + BATCH_BYTES)), len(strings))
        yield Batch(strings[start:stop], names[start:stop], ORIGIN, np.arange(start, stop) + 1)
        if (start := stop) == len(strings):
            return


def _strings(items: Iterable[str]) -> pa.LargeStringArray:
    items = list(items)
    try:
        return arrow.strings(items)
    except AttributeError:
        number, item = next((n, item) for n, item in enumerate(items) if not isinstance(item, str))
        raise UserError(f"texts[{number}] is {type(item).__name__}. Give strings.") from None
    except UnicodeEncodeError as error:
        raise UserError(f"{error.object[:40]!a} is not valid Unicode. Save it as UTF-8.") from None


def _names(row: Any) -> list[str]:
    if row is None:
        return []
    if isinstance(row, str | numbers.Integral | np.bool_):
        name = str(row).removeprefix(LABEL_PREFIX)
        return [name] if name.strip() else []
    if isinstance(row, list | tuple | set | frozenset | np.ndarray):
        return [name for item in row for name in _names(item)]
    raise UserError(f"The label {row!r} is not a string, a whole number or a list of them.")
