"""fastText's format: an example a line, with `__label__` before each of its labels."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fasttext_app.errors import UserError
from fasttext_app.io.batch import Batch
from fasttext_app.io.streams import Block
from fasttext_app.native import arrow, simd
from fasttext_app.native import compute as pc
from fasttext_app.native.characters import (
    LABEL_PREFIX,
    SPACE,
    character_at,
    character_classes,
    is_label,
    next_space,
)
from fasttext_app.native.jit import In, Out, inline, kernel

_PREFIX_BYTES = len(LABEL_PREFIX)
_VECTOR_BYTES = 4 * simd.LANES
_RETURN_THEN_LABEL = f"\r{LABEL_PREFIX}".encode()
_JOINERS = ",;\uff0c"  # What people put after a label. The last is the full-width comma.
_LABEL_FAULTS = {
    "^$": f"{LABEL_PREFIX} has no name after it. Remove the space between them",
    LABEL_PREFIX: "two labels are run together. Separate them with a space",
    f"[^{_JOINERS}|][{_JOINERS}|]+$": "a label ends in punctuation. Put only a space after it",
}


def read_lines(blocks: Iterator[Block], origin: str, labelled: bool) -> Iterator[Batch]:
    """One row for each line. A fault that spoils only a label counts only if `labelled`."""
    extra = 0
    for block in blocks:
        block = block._replace(first_line=block.first_line + extra)
        # In a file with mixed line endings, a carriage return before a label ends a line.
        if b"\r" in block.data and (more := block.data.count(_RETURN_THEN_LABEL)):
            data = block.data.replace(_RETURN_THEN_LABEL, b"\n" + _RETURN_THEN_LABEL[1:])
            block = block._replace(data=data, line_count=block.line_count + more)
            extra += more
        batch = _parse(block, origin, labelled)
        for rows, fault in _faults(batch, labelled):
            if len(rows):
                row = rows[0].as_py()
                line = block.data.split(b"\n")[row].decode().strip()[:80]
                raise UserError(f"{origin}, line {batch.lines[row]}: {fault}. It reads {line!r}.")
        yield batch


def _parse(block: Block, origin: str, labelled: bool) -> Batch:
    data = np.frombuffer(block.data, np.uint8)
    text = np.empty_like(data)
    names = np.empty_like(data)
    text_offsets, label_offsets = np.zeros((2, block.line_count + 1), np.int64)
    name_offsets = np.empty(len(data) // _PREFIX_BYTES + 1, np.int64)
    classes = character_classes("unicode")
    _split(data, classes, text, text_offsets, names, name_offsets, label_offsets)
    name_offsets = name_offsets[: label_offsets[-1] + 1]
    return Batch(
        arrow.from_bytes(text, text_offsets),
        arrow.lists(arrow.from_bytes(names, name_offsets), label_offsets),
        origin,
        np.arange(block.line_count) + block.first_line,
        block.awaited,
        from_lines=labelled,
    )


def _faults(batch: Batch, labelled: bool) -> Iterator[tuple[pa.Array, str]]:
    """The rows that have each fault, and its description."""
    texts = batch.texts
    names = batch.labels.values

    def rows_with(labels: pa.Array) -> pa.Array:
        return pc.list_parent_indices(batch.labels).filter(labels)

    # A glance at the bytes rules out most faults, and is quicker than a look at each string.
    name_bytes, name_offsets = arrow.to_bytes(names)
    spelled = name_bytes.tobytes()
    has_joiner = any(mark.encode() in spelled for mark in _JOINERS)
    quoted = "a quote is joined to a label, as a CSV writer leaves it. Remove the quotes"
    data, offsets = arrow.to_bytes(texts)
    if len(data) and (data.take(offsets[:-1] + 1, mode="clip") == ord("_")).any():
        for quote in "\"'":
            yield pc.indices_nonzero(pc.starts_with(texts, quote + LABEL_PREFIX)), quoted
    if has_joiner and (joined := _joined_to_text(names)):
        fault = "the text is joined to its label. Put a space after a label, and no , or ; in it"
        yield rows_with(pc.is_in(names, arrow.strings(joined))), fault
    if not labelled:
        return
    has_empty = not np.diff(name_offsets).all()
    if has_joiner or has_empty or b"|" in spelled or LABEL_PREFIX.encode() in spelled:
        for pattern, fault in _LABEL_FAULTS.items():
            yield rows_with(pc.match_substring_regex(names, pattern)), fault
    if b'"' in spelled:
        rows = rows_with(pc.ends_with(names, '"'))
        yield rows.filter(pc.starts_with(texts.take(rows), '"')), quoted
    if batch.label_counts().all():
        return
    rows = arrow.from_numpy(np.flatnonzero(batch.label_counts() == 0))
    hidden = pc.match_substring_regex(texts.take(rows), rf'([,;|"]|\x1b\[[\d;]*m){LABEL_PREFIX}')
    yield rows.filter(hidden), "the label is joined to what precedes it. Put a space before it"


def _joined_to_text(names: pa.Array) -> list[str]:
    """Names such as `billing,I` and `billing,my`, if most are so or `billing` is a label too."""
    distinct = set(names.unique().to_pylist())
    pattern = re.compile(f"(.+?)[{_JOINERS}][^_-]")
    stems = {name: found[1] for name in distinct if (found := pattern.match(name))}
    endings = Counter(stems.values())
    most = len(stems) > 0.8 * len(distinct)
    return [
        name for name, stem in stems.items() if endings[stem] > 1 and (most or stem in distinct)
    ]


@inline
def _follows_space(data: In[np.uint8], at: int, classes: In[np.uint8]) -> bool:
    before = at - 1
    while before > 0 and data[before] & 0xC0 == 0x80:
        before -= 1
    return at == 0 or character_at(data, before, classes)[0] == SPACE


@kernel
def _split(
    data: In[np.uint8],
    classes: In[np.uint8],
    text: Out[np.uint8],
    text_offsets: Out[np.int64],
    names: Out[np.uint8],
    name_offsets: Out[np.int64],
    label_offsets: Out[np.int64],
) -> None:
    """Copy each label's name to `names`, and the rest of each line to `text`."""
    at = used = name_bytes = labels = name_offsets[0] = 0
    for line in range(1, len(text_offsets)):
        while data[at] != ord("\n"):
            if is_label(data, at, len(data)) and _follows_space(data, at, classes):
                stop = next_space(data, at, len(data), classes)
                for i in range(at + _PREFIX_BYTES, stop):
                    names[name_bytes] = data[i]
                    name_bytes += 1
                labels += 1
                name_offsets[labels] = name_bytes
                at = stop + (data[stop] == ord(" "))
            else:
                text[used] = data[at]
                run = 1
                if at + _VECTOR_BYTES <= len(
                    data
                ):  # Copy a vector, and keep it up to a line feed or `_`.
                    simd.store(text, used, simd.load(data, at))
                    run = max(1, simd.bytes_before(data, at, ord("\n"), ord("_")))
                used = used + run
                at = at + run
        if used > text_offsets[line - 1] and text[used - 1] == ord("\r"):
            used -= 1
        text_offsets[line] = used
        label_offsets[line] = labels
        at += 1
