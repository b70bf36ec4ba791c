"""Text as fastText reads it: any bytes, split at ASCII spaces, with labels anywhere in a line."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.errors import UserError
from fasttext_app.features.encoder import Encoder
from fasttext_app.features.tokens import END_OF_TEXT, Tokens, keys_of, tokenize
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.io.batch import BATCH_BYTES
from fasttext_app.native import arrow
from fasttext_app.native import compute as pc
from fasttext_app.ragged import Ragged
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.places import STDIN

_MAX_LINE_BYTES = 2**28
_LINE_END = f" {END_OF_TEXT} ".encode()


class RawLines(NamedTuple):
    data: bytes  # Whole lines.
    from_pipe: bool  # If so, the writer may be waiting for the predictions.


class ParsedLines(NamedTuple):
    words: Tokens
    labels: Ragged  # The indices of the known labels, with repeats.

    def ids(self, encoder: Encoder) -> Ragged:
        settings = encoder.settings
        changed = settings.normalize or settings.lowercase or settings.strip_invisible
        if settings.tokenizer == "fasttext" and not changed:
            return encoder.encode_tokens(self.words)
        words = self.words.only(np.flatnonzero(~is_end(self.words)))
        lines = pc.binary_join(as_lists(words), arrow.string(" ")).view(pa.large_binary())
        texts = [line.decode(errors="replace") for line in lines.to_pylist()]
        return encoder.encode(arrow.strings(texts))


class Dictionary(NamedTuple):
    """A model's words and labels. A token that is neither is a label if it has the prefix."""

    words: Vocabulary
    labels: Vocabulary
    prefix: bytes

    def examples(self, tokens: Tokens) -> ParsedLines:
        numbers = self.labels.index.find(tokens.keys)
        marked = with_prefix(tokens, self.prefix)
        is_label = numbers >= 0
        known = np.flatnonzero(is_label)
        is_label[marked] |= self.words.index.find(tokens.keys[marked]) < 0
        labels = Ragged(numbers[known], np.searchsorted(known, tokens.offsets))
        return ParsedLines(
            tokens.only(np.flatnonzero(~is_label)) if is_label.any() else tokens, labels
        )


def read_blocks(path: PathLike) -> Iterator[RawLines]:
    """Yield blocks of whole lines from a file, or from standard input for `-`."""
    try:
        if path == STDIN:
            yield from _blocks(sys.stdin.buffer, "Standard input")  # type: ignore[arg-type]
        else:
            with Path(path).open("rb") as stream:
                yield from _blocks(stream, path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error


def _blocks(stream: io.BufferedReader, origin: PathLike) -> Iterator[RawLines]:
    is_pipe = not stream.seekable()
    while data := (stream.read1 if is_pipe else stream.read)(BATCH_BYTES):
        if not data.endswith(b"\n"):
            data += stream.readline(_MAX_LINE_BYTES)
        if len(data) > _MAX_LINE_BYTES:
            raise UserError(f"{origin} has a line of over {_MAX_LINE_BYTES >> 20} MB. Split it.")
        yield RawLines(data, is_pipe)


def tokens_of(data: bytes) -> Tokens:
    """Split lines into tokens, as fastText does.

    A line feed becomes the word `</s>`. That word ends an example, also where it was typed.
    """
    data = data.replace(b"\n", _LINE_END)
    tokens = tokenize(arrow.raw_strings([data]), "spaces", keep_labels=True)
    ends = np.flatnonzero(is_end(tokens))
    unfinished = len(data) > (tokens.stops[ends[-1]] + 1 if len(ends) else 0)
    offsets = np.concatenate([[0], ends + 1, tokens.offsets[1:] if unfinished else ends[:0]])
    return tokens._replace(offsets=offsets)


def with_prefix(tokens: Tokens, prefix: bytes) -> NDArray[np.int64]:
    """The indices of the tokens that start with `prefix`."""
    indices = np.flatnonzero(tokens.stops - tokens.starts >= len(prefix))
    for at, byte in enumerate(prefix):
        indices = indices[tokens.data[tokens.starts[indices] + at] == byte]
    return indices


def as_lists(tokens: Tokens) -> pa.LargeListArray:
    return arrow.lists(tokens.strings(np.arange(len(tokens.keys))), tokens.offsets)


def is_end(tokens: Tokens) -> NDArray[np.bool_]:
    return tokens.keys == keys_of(arrow.strings([END_OF_TEXT]))
