"""Predictions by fastText's rules, which differ a little from a `Classifier`'s own."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.compat.meter import Meter
from fasttext_app.compat.reading import Dictionary, ParsedLines, read_blocks, tokens_of
from fasttext_app.errors import UserError
from fasttext_app.features.encoder import WORDS
from fasttext_app.features.tokens import END_OF_TEXT, tokenize
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.io.batch import Batch, no_labels, sized
from fasttext_app.io.table import ROWS_AT_ONCE, joined_text
from fasttext_app.model.classic import departures
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import NUDGE
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import Ragged, emptied, take, weights_of
from fasttext_app.storage.files import PathLike
from fasttext_app.tasks.classification import check_ranking
from fasttext_app.tasks.task import Rule

_FEW_TEXTS = 32  # Up to this many are quicker one at a time than as a batch.

Result = TypeVar("Result")


class LinePredictor:
    """Predicts the labels of lines of text by fastText's rules.

    As in fastText, an empty text gets labels, and a text with no table row gets none.

    fastText also adds 1e-5 to each probability. Those of hierarchical softmax already include it,
    so for that loss it is added to the threshold instead.
    """

    def __init__(self, model: Classifier, labels: pa.LargeStringArray, prefix: str) -> None:
        self.model = model
        self.dictionary = Dictionary(model.encoder.vocabulary, Vocabulary(labels), prefix.encode())
        self._epsilon = 0.0 if model.training.loss == "hs" else NUDGE
        # Appending the end token changes no ids, and keeps an empty text from counting as blank.
        classic = model.encoder.settings.tokenizer == "fasttext"
        self._ending = f" {END_OF_TEXT}" if classic else ""
        end = model.encoder.vocabulary.place(END_OF_TEXT)
        end_has_row = end >= 0 and model.tfidf.rows_of(np.array([end]))[0] >= 0
        default_prefix = prefix == model.label_prefix == LABEL_PREFIX
        self._tokenizes_like_model = not classic or (end_has_row and default_prefix)

    def predict_one(
        self, text: str, k: int, threshold: float
    ) -> tuple[list[int], NDArray[np.float64]]:
        if not self._tokenizes_like_model:
            ranked = self._rank_batch(k, threshold, next(_batches([text])))
            return ranked.values.tolist(), weights_of(ranked).astype(np.float64)
        check_ranking(k, 0)
        epsilon = self._epsilon
        rule = Rule(k, threshold + NUDGE - epsilon)
        labels, values = self.model.predict_one(text + self._ending, rule)
        return labels, np.array([value + epsilon for value in values])

    def predict_many(
        self, texts: list[str], k: int, threshold: float, names: Sequence[str]
    ) -> tuple[list[list[str]], list[NDArray[np.float32]]]:
        """Each text's labels, by these names, and each text's probabilities."""
        labels: list[list[str]] = []
        probabilities: list[NDArray[np.float32]] = []
        if not texts or (self._tokenizes_like_model and len(texts) <= _FEW_TEXTS):
            for text in texts:
                numbers, values = self.predict_one(single_line(text), k, threshold)
                labels.append([names[number] for number in numbers])
                probabilities.append(values.astype(np.float32))
            return labels, probabilities

        named = np.array(names, object)
        rank = partial(self._rank_batch, k, threshold)
        for ranked in ordered_map(rank, _batches(texts), thread_count(None)):
            found = named[ranked.values]
            weights = weights_of(ranked)
            lengths = ranked.lengths()
            if lengths.min() == lengths.max():  # As is usual. NumPy then makes the rows faster.
                shape = len(lengths), lengths[0]
                labels += found.reshape(shape).tolist()
                probabilities += list(weights.reshape(shape))
            else:
                rows = list(starmap(slice, pairwise(ranked.offsets.tolist())))
                labels += map(found.tolist().__getitem__, rows)
                probabilities += map(weights.__getitem__, rows)
        return labels, probabilities

    def _rank_batch(self, k: int, threshold: float, batch: Batch) -> Ragged:
        if departures(self.model) or not self._tokenizes_like_model:
            return self.rank(self.parse(batch.texts), k, threshold)[0]
        check_ranking(k, 0)
        ranked = self.model.predict_cleaned(batch, Rule(k, threshold + NUDGE - self._epsilon))
        return Ragged(ranked.values, ranked.offsets, weights_of(ranked) + self._epsilon)

    def parse(self, texts: pa.LargeStringArray) -> ParsedLines:
        return self.dictionary.examples(tokenize(texts, "fasttext", keep_labels=True))

    def rank(
        self, examples: ParsedLines, k: int, threshold: float
    ) -> tuple[Ragged, NDArray[np.bool_]]:
        """The predictions, and for each line whether it has a table row."""
        check_ranking(k, 0)
        ids = examples.ids(self.model.encoder)
        has_rows = ids.lengths()[WORDS :: self.model.encoder.stride] > 0
        if not has_rows.all():
            has_rows |= sum(bags.lengths() for bags in self.model.tfidf.transform(ids)) > 0
        ranked = emptied(self.model.rank(ids, k, threshold + NUDGE - self._epsilon), ~has_rows)
        return Ragged(ranked.values, ranked.offsets, weights_of(ranked) + self._epsilon), has_rows

    def map_file(self, path: PathLike, job: Callable[[ParsedLines], Result]) -> Iterator[Result]:
        return ordered_map(
            lambda block: job(self.dictionary.examples(tokens_of(block.data))),
            read_blocks(path),
            thread_count(None),
            operator.attrgetter("from_pipe"),
        )

    def test(self, path: PathLike, k: int, threshold: float, keep_scores: bool = False) -> Meter:
        """Count the predictions for a file's lines against their labels.

        Lines with no known label, or no table row, are left out.
        """

        def compare(examples: ParsedLines) -> tuple[Ragged, Ragged]:
            ranked, has_rows = self.rank(examples, k, threshold)
            counted = np.flatnonzero(has_rows & (examples.labels.lengths() > 0))
            return take(ranked, counted), take(examples.labels, counted)

        meter = Meter(self.dictionary.labels, keep_scores)
        for predicted, true in self.map_file(path, compare):
            meter.add(predicted, true)
        return meter


def _batches(texts: list[str]) -> Iterator[Batch]:
    """Yield the texts in batches, lazily, so that threads can start on the first ones."""
    for start in range(0, len(texts), ROWS_AT_ONCE):
        some = list(map(single_line, texts[start : start + ROWS_AT_ONCE]))
        lines = np.arange(len(some)) + start + 1
        yield from sized(
            Batch(joined_text([some], "texts", lines), no_labels(len(some)), "texts", lines)
        )


def single_line(text: str) -> str:
    if "\n" in text:
        raise UserError("predict processes one line at a time (remove '\\n')")
    return text
