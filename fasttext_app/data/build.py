"""Text to a data set in two passes. The first finds the labels and words, and keeps the texts."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fasttext_app.config import Config, Features, filled
from fasttext_app.data.batch import EncodedBatch, training_bytes
from fasttext_app.data.dataset import DatasetWriter, EncodedDataset
from fasttext_app.data.fields import FieldSample, fields_of
from fasttext_app.data.shuffle import Shuffler, Texts
from fasttext_app.errors import UserError, option
from fasttext_app.features.bags import FULL_CHAR_BYTES
from fasttext_app.features.counted_ids import KINDS
from fasttext_app.features.encoder import Encoder, encoded_cells
from fasttext_app.features.labels import LabelIndex
from fasttext_app.features.long_texts import tokens_in_parts
from fasttext_app.features.normalization import normalize
from fasttext_app.features.sentencepiece import SentencePieceTokenizer
from fasttext_app.features.token_counts import Counts, NumberedTokens, counted
from fasttext_app.features.tokens import Spans
from fasttext_app.features.vocabulary import TokenCounter, Vocabulary
from fasttext_app.io.batch import BATCH_BYTES, Batch, empty_batch
from fasttext_app.io.fields import Field
from fasttext_app.native import arrow
from fasttext_app.native.arena import Arena, prefer_huge_pages
from fasttext_app.native.memory import release_memory
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import weights_of
from fasttext_app.tasks.statistics import padded_sum

SHORT_TEXT_BYTES = 400  # If the median text is longer, character n-grams come from its start.
_ALL_CHAR_BYTES = 2_000_000  # The limit for all long texts together. More would add over a second.
_FEWEST_CHAR_BYTES = 250  # A shorter start gains nothing.
TEXT_SHARE = 4  # If the texts take over budget / this, their ids would not fit in memory.
_TOKEN_SHARE = 4  # Tokens are kept for the second pass until they take budget / this.

Result = TypeVar("Result")


class _Counted(NamedTuple):
    """The first pass's work on a batch."""

    texts: pa.LargeStringArray
    counts: Iterable[Counts]
    tokens: NumberedTokens | None  # If they are kept.


class DatasetBuilder:
    """Turns raw examples into an encoded data set, in two passes.

    `fit` or `reuse` reads the texts. Then `build` or `encode` gives their ids, once.

    Texts beyond what `budget` bytes allow wait on disk, in `folder`.
    """

    encoder: Encoder
    label_names: list[str]
    label_counts: np.ndarray

    def __init__(self, config: Config, budget: int, folder: Path | None = None) -> None:
        self._config = config
        self._budget = budget
        self._threads = thread_count(config.runtime.threads)
        seed = config.training.seed
        self._shuffler = lambda: Shuffler(max(1, budget // TEXT_SHARE), seed, folder)
        self._texts = self._shuffler()
        self._numbers = np.empty(0, np.int32)
        self._numbered: deque[NumberedTokens | None] = deque()  # For the first batches.
        self._numbered_bytes = 0
        self._arena = Arena()
        self._origins: dict[str, None] = {}
        self._columns: set[tuple[str, ...]] = set()
        self.examples = 0
        self._short_texts = 0
        self._bytes = 0
        self._tokens = 0
        self._other_bytes = 0  # Of the fields besides the main one.
        self.probabilities = 0  # How many labels have one other than 1.

    def fit(
        self,
        batches: Iterable[Batch],
        earlier: Encoder | None = None,
        public: pa.LargeStringArray | None = None,
        earlier_labels: Sequence[str] = (),
    ) -> "DatasetBuilder":
        """Find the vocabulary, the labels, and any SentencePiece model that is not given.

        `earlier` is the encoder of a model that this is more text for. It fixes the settings, and
        any of its words that occurs is in the vocabulary, however rare it is here. `public` words,
        such as a teacher's, do not come from these texts, so they are never hidden. If that
        model has `earlier_labels`, every row may be an example of none of them.
        """
        settings = self._config.features
        pieces = None
        known: list[Vocabulary] = []
        if earlier:
            # New rare words are hidden even if the earlier model spells its own.
            settings = replace(earlier.settings, hide_rare_words=settings.hide_rare_words)
            pieces = earlier.pieces
            known.append(earlier.vocabulary)
        elif self._config.tokenizer_model:
            pieces = SentencePieceTokenizer.read(self._config.tokenizer_model)
        settings = filled(
            settings,
            strip_invisible=settings.normalize,
            hide_rare_words=settings.hides_rare_words,
            separate_fields=settings.separates_fields,
        )
        first, batches = _with_first(batches)
        _use_huge_pages_if_full(first)
        fields = earlier.fields if earlier else fields_of(first, settings)
        counter = TokenCounter(settings.max_words)
        needs_pieces = settings.tokenizer == "sentencepiece"
        index = LabelIndex(earlier_labels)
        sample = self._read(batches, settings, fields, index, None if needs_pieces else counter)
        if not self.label_names:
            raise UserError(
                f"No text in {self.origin} has a label. Check {option('label_column')}, or add "
                "labelled rows."
            )
        settings = _with_char_ngrams(settings, self.examples, self._short_texts)
        if needs_pieces:
            pieces = pieces or SentencePieceTokenizer.train(self._texts.sample(), settings)
            self._split(pieces, counter)
        elif public is not None and settings.hide_rare_words:
            known.append(Vocabulary.of_texts(public, settings))
        fields = fields if earlier else sample.fitted()
        self.encoder = Encoder(settings, counter.vocabulary(settings, known), pieces, fields=fields)

        names = self.label_names
        counts = self.label_counts
        order = sorted(range(len(names)), key=lambda number: (-counts[number], names[number]))
        self.label_names = [names[number] for number in order]
        self.label_counts = counts[order]
        self._numbers = np.argsort(order).astype(np.int32)
        return self

    def reuse(self, batches: Iterable[Batch], encoder: Encoder, label_names: list[str]) -> None:
        """Keep existing features. New labels follow the existing ones."""
        self._read(batches, encoder.settings, encoder.fields, LabelIndex(label_names), None)
        if encoder.pieces:
            self._split(encoder.pieces, None)
        self.encoder = encoder
        self._numbers = np.arange(len(self.label_names), dtype=np.int32)

    @property
    def origin(self) -> str:
        """What to call the inputs."""
        return ", ".join([*self._origins][:5])

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The names of the columns that the texts came from, if all named columns agree."""
        named = self._columns - {()}
        return named.pop() if len(named) == 1 else ()

    def build(self) -> EncodedDataset:
        """Make the data set: in memory if the ids fit in the budget, or else shuffled on disk."""
        # A token has fewer character n-grams than its size allows, and the spaces have none.
        letters = max(0, self._bytes - 2 * self._tokens)
        ids = self.encoder.most_ids(self._tokens, letters, self.examples)
        ids += self.encoder.most_ids(self._other_bytes // 4, self._other_bytes, self.examples)
        ids += (self.encoder.stride - KINDS) * self.examples
        ids += self.probabilities
        on_disk = self._texts.spilled or training_bytes(self.examples, ids) > self._budget
        release_memory(ids)
        writer = DatasetWriter(self.encoder, on_disk)
        dataset = writer.dataset(self.encode(writer.add, shuffle=on_disk), self.label_names)
        return replace(dataset, text_columns=self.text_columns)

    def encode(self, then: Callable[[EncodedBatch], Result], shuffle: bool) -> Iterator[Result]:
        """Encode each batch and give it to `then`, on many threads."""

        def encode(pair: tuple[Texts | Callable[[], Texts], NumberedTokens | None]) -> Result:
            item, tokens = pair
            encoder = self.encoder
            strings, targets, weights, others = item if isinstance(item, Texts) else item()
            suffice = tokens and (tokens.spans or not any(encoder.settings.char_ngrams or ()))
            if tokens and suffice and not encoder.are_long(strings).any():
                ids = encoder.encode_numbered(tokens, others)
            else:
                ids = encoder.encode_normalized(strings, others)
            return then(EncodedBatch(ids, targets, weights).renumbered(self._numbers))

        self._arena = Arena()  # The last block can then be freed.
        if shuffle or self._texts.spilled:
            self._numbered.clear()
        items = self._texts.shuffled() if shuffle else self._texts.in_order()
        pairs = ((item, self._numbered.popleft() if self._numbered else None) for item in items)
        return ordered_map(encode, pairs, self._threads)

    def _read(
        self,
        batches: Iterable[Batch],
        settings: Features,
        fields: Sequence[Field],
        index: LabelIndex,
        counter: TokenCounter | None,
    ) -> FieldSample:
        def tokenized(batch: Batch) -> tuple[Batch, _Counted, list[pa.LargeStringArray]]:
            _use_huge_pages_if_full(batch)
            main, *others = encoded_cells(fields, batch.texts, batch.fields)
            strings = normalize(main, settings)
            return batch, self._count(strings, settings.tokenizer, counter), others

        counts = np.zeros(len(index.names))
        sample = FieldSample(fields)
        for batch, main, others in ordered_map(tokenized, batches, self._threads):
            targets = index.targets_of(batch)
            counts = padded_sum(
                counts, targets.stats(np.ones(len(batch), np.float32)).output_weights
            )
            self.probabilities += int(np.count_nonzero(weights_of(targets.dense()) != 1))
            self._origins[batch.origin] = None
            self._columns.add(batch.text_columns)
            self.examples += len(batch)
            self._short_texts += _short_count(main.texts)
            self._bytes += len(arrow.to_bytes(main.texts)[0])
            self._other_bytes += sum(len(arrow.to_bytes(cells)[0]) for cells in others)
            sample.add(others, targets)
            self._keep(Texts(main.texts, targets, batch.weights, tuple(others)), main, counter)
        self.label_names = index.names
        self.label_counts = counts
        return sample

    def _split(self, pieces: SentencePieceTokenizer, counter: TokenCounter | None) -> None:
        def tokenized(texts: Texts) -> tuple[Texts, _Counted]:
            return texts, self._count(pieces.split(texts.strings), "sentencepiece", counter)

        unsplit = self._texts
        self._texts = self._shuffler()
        self._numbered.clear()
        for texts, main in ordered_map(tokenized, unsplit.in_order(), self._threads):
            self._keep(texts._replace(strings=main.texts), main, counter)

    def _count(
        self, texts: pa.LargeStringArray, tokenizer: str, counter: TokenCounter | None
    ) -> _Counted:
        """Count a batch's tokens, on any thread.

        A batch with long texts has several parts. Only the first is counted now, to save memory.
        """
        if not counter or not len(texts):
            return _Counted(texts, (), None)
        keeps = self._numbered_bytes < self._budget // _TOKEN_SHARE and not self._texts.spilled
        keep = self._arena.keep
        if keeps:
            data, offsets = arrow.to_bytes(texts)
            texts = arrow.from_bytes(keep(data), offsets)
        parts = tokens_in_parts(texts, tokenizer)
        spans, _ = next(parts)
        first = counted(spans)
        counts = chain([first], _later_counts(parts, first))
        if not keeps:
            return _Counted(texts, counts, None)
        kept = None
        if not self._may_do_without_chars(texts):
            places = keep(spans.starts), keep(spans.stops), keep(spans.joined)
            kept = Spans(spans.data, *places, spans.offsets)
        tokens = NumberedTokens(keep(first.distinct.keys), keep(first.numbers), spans.offsets, kept)
        return _Counted(texts, counts, tokens)

    def _keep(self, texts: Texts, main: _Counted, counter: TokenCounter | None) -> None:
        self._texts.add(texts)
        tokens = main.tokens
        for number, part in enumerate(main.counts):
            assert counter
            counter.add(part.distinct, part.times, part.witnesses)
            self._tokens += len(part.numbers)
            if number:  # The kept tokens are only those of the first part.
                tokens = None
        if self._texts.spilled:
            self._numbered.clear()
            return
        self._numbered.append(tokens)
        self._numbered_bytes += tokens.size() if tokens else 0

    def _may_do_without_chars(self, texts: pa.LargeStringArray) -> bool:
        """Whether a model of such texts may have no character n-grams."""
        if (lengths := self._config.features.char_ngrams) is not None:
            return not any(lengths)
        return 2 * _short_count(texts) <= len(texts)


def _with_char_ngrams(settings: Features, examples: int, short_texts: int) -> Features:
    """With the character n-grams that were left open."""
    if settings.char_ngrams is not None or 2 * short_texts > examples:
        return filled(settings, char_ngrams=(2, 5), char_ngram_bytes=0)
    start = settings.char_ngram_bytes
    if start is None:
        start = min(FULL_CHAR_BYTES, _ALL_CHAR_BYTES // max(1, examples) // 50 * 50)
        if start < _FEWEST_CHAR_BYTES or settings.tokenizer == "fasttext":  # fastText has no start.
            return filled(settings, char_ngrams=(0, 0), char_ngram_bytes=0)
    return filled(settings, char_ngrams=(2, 5), char_ngram_bytes=start)


def _with_first(batches: Iterable[Batch]) -> tuple[Batch, Iterator[Batch]]:
    """The first batch that has rows, and all the batches."""
    rest = iter(batches)
    read = []
    for batch in rest:
        read.append(batch)
        if len(batch):
            break
    return read[-1] if read else empty_batch(""), chain(read, rest)


def _use_huge_pages_if_full(batch: Batch) -> None:
    """Huge pages would only add to the memory of a job that does not fill a batch."""
    if batch.texts.nbytes > 0.8 * BATCH_BYTES:
        prefer_huge_pages()


def _short_count(texts: pa.LargeStringArray) -> int:
    return int(np.count_nonzero(np.diff(arrow.to_bytes(texts)[1]) < SHORT_TEXT_BYTES))


def _later_counts(parts: Iterable[tuple[Spans, bool]], latest: Counts) -> Iterator[Counts]:
    for spans, continues in parts:
        latest = counted(spans, latest.text_hashes if continues else None)
        yield latest
