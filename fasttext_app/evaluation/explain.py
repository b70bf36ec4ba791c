"""Why a model gives a label. It is linear, so a score is the sum of its words' contributions."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttext_app.errors import UserError, option
from fasttext_app.features.counted_ids import KINDS, counted
from fasttext_app.features.encoder import Encoder, encoded_cells
from fasttext_app.features.normalization import normalize, original_spans
from fasttext_app.features.tokens import END_OF_TEXT, END_OF_TEXT_HASH, Tokens, as_tokens, tokenize
from fasttext_app.frozen import frozen
from fasttext_app.io.batch import Batch
from fasttext_app.io.fields import TEXT, Field
from fasttext_app.io.memory import read_memory
from fasttext_app.io.options import ReadOptions
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import Floats
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, concatenate, weights_of
from fasttext_app.tasks.losses import TREE

LONGEST_EXPLAINED = 2**20  # Bytes. The answer has a Python object for each token.
_SCORES_AT_ONCE = 2**20
_WORD_START = "▁".encode()  # How SentencePiece writes a space.
_WORD = re.compile(rb"(?<![^\x00- ])(?!__label__)[^\x00- ]+")
_BYTE_PIECE = re.compile(rb"<0x([0-9A-F]{2})>")

Spans = NDArray[np.int64]  # A start and a stop in each row.


@frozen
class Token:
    text: str
    contribution: float
    start: int  # Its place among the text's characters. An added `</s>` has an empty one.
    stop: int
    field: str | None = None  # Its column, if the model has fields.


@frozen
class Explanation:
    """`score` is `bias` plus every token's contribution.

    For a row of several fields, `text` has each one's on a line of its own.
    """

    text: str
    label: str
    probability: float | None  # A regression has none: its `score` is the value.
    score: float
    bias: float
    tokens: list[Token]
    fields: dict[str, float] = dataclasses.field(default_factory=dict)  # Each one's total.

    def stretches(self) -> Iterator[tuple[str, float]]:
        """The whole text in order, with each part's strength from -1 to 1, to colour it by."""
        largest = max((abs(token.contribution) for token in self.tokens), default=0)
        at = 0
        for token in self.tokens:
            yield self.text[at : token.start], 0
            yield self.text[token.start : token.stop], token.contribution / (largest or 1)
            at = token.stop
        yield self.text[at:], 0


class _Part(NamedTuple):
    """One field of the example."""

    field: Field
    text: str
    ids: Ragged  # Its `KINDS` runs, listed.
    encoder: Encoder
    tokens: Tokens | None  # A category or a number is not split.
    spans: Spans


class _Shares(NamedTuple):
    """What each span of one field adds to the score."""

    field: Field
    text: str
    spans: Spans
    contributions: NDArray[np.float64]


def can_explain(model: Classifier) -> bool:
    return model.layers()[1].activation != TREE


def explain(model: Classifier, example: Any, label: str | None = None) -> Explanation:
    """Divide the score of `label`, or of the likeliest label, among the words of an example."""
    _check(model)
    parts = _parts(model, example)
    listed = concatenate([part.ids for part in parts]) if parts[1:] else parts[0].ids
    ids = counted(listed, model.encoder.stride, model.encoder.id_count, _SCORES_AT_ONCE)
    if label is None and model.nodes:
        number = int(model.nodes.descend(model.nodes.sums(model.probabilities(ids)))[0])
    elif label is None:
        number = int(model.rank(ids, 1, -np.inf).values[0])
    else:
        number = model.label_number(label)

    probability = float(model.probabilities(ids)[0, number])
    score = float(_scoring_all(model).scores(ids)[0, number])
    values = _contributions(model, listed, model.tfidf.transform(ids), number)
    own_values = np.split(values, listed.offsets[KINDS:-1:KINDS])
    shares = [
        _Shares(it.field, it.text, it.spans, _by_part(it, own))
        for it, own in zip(parts, own_values, strict=True)
    ]
    del parts, listed, ids, values, own_values  # The answer's objects take as much memory again.
    if fields := model.encoder.fields:
        shares.sort(key=lambda own: fields.index(own.field))
    text, tokens = _laid_out(shares, named=bool(fields))
    totals = {own.field.name: float(own.contributions.sum()) for own in shares if fields}
    return Explanation(
        text,
        model.labels[number],
        model.task.probability(probability),
        score,
        bias=float(model.head.bias[number]),
        tokens=tokens,
        fields=totals,
    )


def _parts(model: Classifier, example: Any) -> list[_Part]:
    """In the order of the example's runs of ids."""
    encoder = model.encoder
    reading = ReadOptions(model_columns=model.text_columns, model_fields=encoder.fields)
    *_, batch = [example] if isinstance(example, Batch) else read_memory([example], reading=reading)
    batch = replace(batch, texts=encoder.clean(batch.texts))
    if not len(batch) or batch.blank()[0]:
        raise UserError("The text is blank, so there is nothing to explain.")
    main, *others = encoded_cells(encoder.fields, batch.texts, encoder.clean_fields(batch.fields))
    parts = [_text_part(encoder.encoded_fields[0], replace(encoder, fields=()), main[0].as_py(), 0)]
    for block, cells in zip(encoder.blocks, others, strict=True):
        text = cells[0].as_py()
        if block.field.kind == TEXT:
            parts.append(_text_part(block.field, block.encoder, text, block.first_id))
        else:
            spans = np.array([[0, len(text)]] if text.strip() else [], np.int64).reshape(-1, 2)
            parts.append(_Part(block.field, text, block.encode(cells), block.encoder, None, spans))
    return parts


def _text_part(field: Field, encoder: Encoder, text: str, first_id: int) -> _Part:
    tokens, spans = locate(encoder, text)
    ids = encoder.encode_tokens(tokens)
    ids.values += np.int32(first_id)
    return _Part(field, text, ids, encoder, tokens, spans)


def _by_part(part: _Part, values: Floats) -> NDArray[np.float64]:
    if part.tokens is None:
        return np.full(len(part.spans), values.sum(dtype=np.float64))
    return _by_token(part.encoder, part.tokens, part.ids, values)


def _laid_out(shares: list[_Shares], named: bool) -> tuple[str, list[Token]]:
    """The fields' texts, a line each, and their tokens. A text that fills several stands once."""
    groups: dict[Any, list[_Shares]] = {}
    for own in shares:
        if len(own.spans) or not named:
            groups.setdefault(own.text if own.field.kind == TEXT else own.field, []).append(own)
    lines: list[str] = []
    tokens = []
    for group in groups.values():
        spans = np.concatenate([own.spans for own in group])
        contributions = np.concatenate([own.contributions for own in group])
        order = np.argsort(spans[:, 0], kind="stable")
        name = max(group, key=lambda own: own.field.main).field.name if named else None
        start = sum(len(line) + 1 for line in lines)
        tokens += _merged(group[0].text, spans[order], contributions[order], start, name)
        lines.append(group[0].text)
    return "\n".join(lines), tokens


def strongest_words(model: Classifier, label: str, count: int) -> list[tuple[str, float]]:
    """The words of the vocabulary that, alone in a text, add most to the label's score.

    Among others a common word weighs less than a rare one, so under TF-IDF it does here too.
    """
    _check(model)
    if count < 1:
        raise UserError(f"top must be 1 or more, not {count}.")
    number = model.label_number(label)
    words = model.encoder.vocabulary.words
    model = _scoring_all(model)
    step = max(1, _SCORES_AT_ONCE // max(*model.head.weight.shape, 64))
    scores = np.empty(len(words), np.float32)
    fields = model.encoder.fields
    for start in range(0, len(words), step):
        some = words[start : start + step]
        ids = model.encoder.encode_tokens(as_tokens(some), encoded_cells(fields, some, {})[1:])
        scores[start : start + step] = model.scores(ids)[:, number] - model.head.bias[number]
    if model.tfidf.settings.weighting == "tfidf":
        idf = np.append(model.tfidf.idf, model.tfidf.rare_idf)  # Row -1 is the last.
        scores *= idf[model.tfidf.rows_of(np.arange(len(words), dtype=np.int32))] / idf.max()
    best = [
        (words[at].as_buffer().to_pybytes().decode(errors="replace"), float(scores[at]))
        for at in np.argsort(-scores, kind="stable")[: count + 1].tolist()
    ]
    return [(word, score) for word, score in best if score > 0 and word != END_OF_TEXT][:count]


def locate(encoder: Encoder, text: str) -> tuple[Tokens, Spans]:
    """The tokens, and the characters of `text` that each came from.

    Spans may overlap, as the three tokens of `½` do. The `</s>` that is added has an empty one.
    """
    normal = normalize(arrow.strings([text]), encoder.settings)
    data = arrow.to_bytes(normal)[0].tobytes()
    if len(data) > LONGEST_EXPLAINED:
        raise UserError(
            f"The text is over the limit of {LONGEST_EXPLAINED >> 20} MB for explaining, once it "
            "is normalised. Explain a part of it."
        )
    spaced = encoder.pieces.split(normal) if encoder.pieces else normal
    tokens = tokenize(spaced, encoder.settings.tokenizer)
    spans = np.column_stack([tokens.starts, tokens.stops])
    if encoder.pieces:
        pieces = (tokens.data[start:stop].tobytes() for start, stop in spans)
        spans = np.fromiter(_align(pieces, data), np.dtype((np.int32, 2)))
    return tokens, original_spans(text, encoder.settings, spans)


def _align(pieces: Iterable[bytes], data: bytes) -> Iterator[tuple[int, int]]:
    """A piece that is not in the text, such as `<unk>` or a lone `▁`, goes with the next byte."""
    words = (word.span() for word in _WORD.finditer(data.replace(_WORD_START, b"   ")))
    at = end = 0
    for piece in pieces:
        if piece.startswith(_WORD_START) or at == end:
            at, end = next(words, (at, end))
        byte = _BYTE_PIECE.fullmatch(piece)
        spelling = bytes.fromhex(byte[1].decode()) if byte else piece.replace(_WORD_START, b"")
        if spelling and (found := data.find(spelling, at, end)) >= 0:
            start = at
            at = found + len(spelling)
            yield start, at
        else:
            start = max(0, min(at, end - 1))
            yield start, start + 1


def _scoring_all(model: Classifier) -> Classifier:
    """The model without its shortlist.

    Off a text's shortlist, a label would have its cluster's score and not its own.
    """
    if model.head.clusters is None:
        return model
    return replace(model, head=replace(model.head, clusters=None))


def _check(model: Classifier) -> None:
    if not can_explain(model):
        raise UserError(
            "This model has the hs loss, under which a label's score is not a sum over words, so "
            f"it cannot be explained. Train with {option(loss='softmax')} or ova."
        )


def _contributions(model: Classifier, ids: Ragged, bags: Sequence[Ragged], label: int) -> Floats:
    """What each of one text's ids adds to the score. Repeats share their row's part equally."""
    tfidf = model.tfidf
    id_rows = model.tfidf.rows_of(ids.values)
    rows, repeats = np.unique(id_rows, return_counts=True)
    totals = np.zeros(len(rows))
    column = 0
    tables = model.folded or model.tables
    for table, bag, first_row in zip(tables, bags, tfidf.row_bounds, strict=False):
        output = model.head.weight[label, column : column + table.shape[1]]
        step = max(1, _SCORES_AT_ONCE // table.shape[1])
        for span in (slice(at, at + step) for at in range(0, len(bag.values), step)):
            cells = table[bag.values[span]].astype(float)
            values = (cells[:, label] if model.folded else cells @ output) * weights_of(bag)[span]
            np.add.at(totals, np.searchsorted(rows, first_row + bag.values[span]), values)
        column += table.shape[1]
    shares = (totals / repeats).astype(np.float32)
    parts = np.array_split(id_rows, 1 + len(id_rows) // _SCORES_AT_ONCE)
    return np.concatenate([shares[np.searchsorted(rows, part)] for part in parts])


def _by_token(encoder: Encoder, tokens: Tokens, ids: Ragged, values: Floats) -> NDArray[np.float64]:
    """Each token's part of the ids' values. An n-gram's is shared equally among its units."""
    settings = encoder.settings
    count = len(tokens.keys)
    words, ngrams, characters = np.split(values, ids.offsets[1:-1])
    totals = _shared(ngrams, np.arange(count, 0, -1), range(2, settings.word_ngrams + 1))
    totals[(encoder.vocabulary.index.find(tokens.keys) >= 0) | bool(settings.oov_buckets)] += words
    if len(characters):
        shortest, longest = settings.char_ngrams or (0, 0)
        owners, remaining, is_mark = _marked_characters(tokens, settings.char_ngram_bytes)
        shares = _shared(characters, remaining, range(shortest, longest + 1), is_mark)
        totals += np.bincount(owners, shares, count)
    return totals


def _shared(
    values: Floats, remaining: np.ndarray, lengths: range, is_mark: np.ndarray | bool = False
) -> NDArray[np.float64]:
    """Each unit's part of the values of the n-grams, which are in order of start, then of length.

    `remaining` has the units from each to the end of its sequence. A mark alone is no n-gram.
    """
    exists = remaining[:, None] >= np.array(lengths, np.int32)
    if 1 in lengths:
        exists[:, 0] &= np.logical_not(is_mark)
    grid = np.zeros(exists.shape, np.float32)
    totals = np.zeros(len(remaining))
    grid[exists] = values
    for column, length in zip(grid.T, lengths, strict=True):
        for shift in range(min(length, len(totals))):
            totals[shift:] += column[: len(totals) - shift] / length
    return totals


def _marked_characters(
    tokens: Tokens, char_bytes: int | None
) -> tuple[np.ndarray, np.ndarray, NDArray[np.bool_]]:
    """The words' characters, each word between two marks. A word has several tokens in scripts
    without spaces. For each: its token, the characters from it to the word's end, and if it marks.
    """
    count = len(tokens.keys) - int(tokens.keys[-1] & 0xFFFFFFFF == END_OF_TEXT_HASH)
    if char_bytes:
        count = int(np.count_nonzero(tokens.stops[:count] - tokens.starts[0] <= char_bytes))
    before = arrow.offsets_of(tokens.data & 0xC0 != 0x80)
    opens = ~tokens.joined[:count]
    closes = np.append(opens[1:], True)
    sizes = before[tokens.stops[:count]] - before[tokens.starts[:count]] + opens + closes
    bounds = arrow.offsets_of(sizes).astype(np.int32)
    starts, stops = bounds[:-1][opens], bounds[1:][closes]
    is_mark = np.zeros(bounds[-1], np.bool_)
    is_mark[starts] = is_mark[stops - 1] = True
    remaining = stops.repeat(stops - starts) - np.arange(bounds[-1], dtype=np.int32)
    return np.arange(count, dtype=np.int32).repeat(sizes), remaining, is_mark


def _merged(
    text: str, spans: Spans, contributions: NDArray[np.float64], offset: int, field: str | None
) -> list[Token]:
    """Tokens that share a written character become one. `offset` is added to their places."""
    reached = np.maximum.accumulate(spans[:, 1])
    firsts = np.flatnonzero(spans[:, 0] >= np.append(0, reached[:-1]))
    starts, stops = spans[firsts, 0], np.maximum.reduceat(spans[:, 1], firsts)
    columns = (each.tolist() for each in (starts, stops, np.add.reduceat(contributions, firsts)))
    return [
        Token(text[start:stop] or END_OF_TEXT, contribution, offset + start, offset + stop, field)
        for start, stop, contribution in zip(*columns, strict=True)
    ]
