"""Scoring one shard, which is the same here and on a cluster."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fasttext_app.io.batch import BATCH_BYTES, Batch, sized
from fasttext_app.io.formats import format_of
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.file import Arrays, Description, pack, unpack
from fasttext_app.model.predictor import Best, Predictor
from fasttext_app.native import arrow
from fasttext_app.scoring.delimited import DelimitedCodec
from fasttext_app.scoring.jsonl import JsonLinesCodec
from fasttext_app.scoring.lines import Lines
from fasttext_app.scoring.parquet import ParquetCodec
from fasttext_app.scoring.plan import InputShard, ScoreOptions
from fasttext_app.scoring.record import JobRecord, ScoreCounts
from fasttext_app.scoring.shards import BLOCKS_AT_ONCE, Rejection, Scores, ShardBatch, ShardCodec

_CODECS = {
    "jsonl": JsonLinesCodec,
    "parquet": ParquetCodec,
    "csv": DelimitedCodec,
    "tsv": DelimitedCodec,
}
ROWS_AT_ONCE = 2**14  # Each row needs a vector and scores, however short its text is.

Filter = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From scores and lines, which are kept.


def open_shard(
    shard: InputShard, options: ScoreOptions, report: Callable[[Rejection], None]
) -> ShardCodec:
    return _CODECS[format_of(shard.name)](shard, options, report)


class BatchScorer:
    """Gives each text the likeliest of the named labels, or of all, with its probability.

    A regression gives its value. A model that may give no label does so, unless labels are named
    or a threshold is given.
    """

    def __init__(self, classifier: Classifier, labels: Sequence[str]) -> None:
        self._classifier = classifier
        self._labels = labels
        self._predictor = Predictor(classifier, labels=labels)
        self._strings = arrow.strings(classifier.labels)

    def best(self, batch: Batch) -> Best:
        """Each value is the shortest decimal that tells 32-bit numbers apart, as it is written."""
        has_chars = any(self._classifier.encoder.settings.char_ngrams or ())  # Many ids a byte.
        is_light = not has_chars and batch.texts.nbytes < (BLOCKS_AT_ONCE + 1) * BATCH_BYTES
        parts = map(self._predictor.best, _few_rows([batch] if is_light else sized(batch)))
        best = Best(*map(np.concatenate, zip(*parts, strict=True)))
        shortest = arrow.from_numpy(best.values).cast(pa.string()).cast(pa.float64())
        return best._replace(values=arrow.to_numpy(shortest))

    def scores(self, batch: Batch, passes: Filter | None) -> Scores:
        best = self.best(batch)
        has_label = best.labels >= 0 if self._labels or passes else best.is_given
        answered = arrow.from_numpy(has_label)
        columns = self._classifier.task.best_columns(self._strings, best.labels, best.values)
        kept = passes(best.values, batch.lines) if passes else np.ones(len(batch), np.bool_)
        return Scores([arrow.only_where(column, answered) for column in columns], kept)

    def scores_by_line(self, batch: Batch, passes: Filter | None) -> Scores:
        """The threshold is for the lines. The scores are those of what is left of each text."""
        lines = Lines(batch)
        passed = [self.scores(part, passes).kept for part in lines.batches(ROWS_AT_ONCE)]
        texts, kept = lines.passing(np.concatenate(passed))
        scores = self.scores(replace(batch, texts=pc.coalesce(texts, batch.texts)), None)
        return scores._replace(kept=kept, texts=texts)

    def __reduce__(self) -> tuple[object, ...]:
        """It pickles with the whole model, for a machine that lacks the file."""
        model = self._classifier
        return _unpickle, (pack(model), model.encoder.cleaners, self._labels)


def _few_rows(batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        for start in range(0, max(len(batch), 1), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            yield Batch(batch.texts[rows], batch.labels[rows], batch.origin, batch.lines[rows])


def _unpickle(
    packed: tuple[Description, Arrays], cleaners: Sequence[str], labels: Sequence[str]
) -> BatchScorer:
    return BatchScorer(unpack(*packed).cleaning(cleaners), labels)


@dataclass(frozen=True)
class ScoringJob:
    scorer: BatchScorer
    record: JobRecord
    options: ScoreOptions

    def score(self, shard: InputShard, threads: int) -> ScoreCounts:
        """Write the shard's output, and record it as complete."""
        with self._drafted(shard, threads, lambda position: None) as counts:
            return counts

    def score_each(
        self, shards: list[InputShard], threads: int, progress: Callable[[int], None]
    ) -> Generator[tuple[InputShard, ScoreCounts], None, None]:
        """Each shard is flushed or uploaded, and recorded, while the next is scored."""
        with ThreadPoolExecutor(1) as pool:
            publishing = pool.submit(lambda: None)
            for shard in shards:
                with ExitStack() as stack:
                    counts = stack.enter_context(self._drafted(shard, threads, progress))
                    publishing.result()
                    publishing = pool.submit(stack.pop_all().close)
                yield shard, counts
            publishing.result()

    @contextmanager
    def _drafted(
        self, shard: InputShard, threads: int, progress: Callable[[int], None]
    ) -> Iterator[ScoreCounts]:
        """Entering this scores the shard. Leaving it makes the output appear."""
        counts = ScoreCounts()
        target = self.record.out / shard.name
        readers = self.record.readers
        cutoff = self.record.cutoff
        passes = partial(cutoff.passes, shard=shard.name) if cutoff else None
        rejects: BinaryIO | None = None

        def report(rejection: Rejection) -> None:
            nonlocal rejects
            counts.rejected += rejection.content is not None
            counts.damaged += rejection.content is None
            if rejects is None:
                rejects = stack.enter_context(self.record.rejects(shard).writing(readers))
            entry = json.dumps({"file": shard.source.origin, **rejection._asdict()})
            rejects.write(f"{entry}\n".encode())

        def scored(rows: ShardBatch) -> tuple[Any, np.ndarray, int]:
            judge = self.scorer.scores_by_line if self.options.by_line else self.scorer.scores
            scores = judge(rows.batch, passes)
            return codec.format(rows, scores), scores.kept, int(rows.batch.blank().sum())

        def parts() -> Iterator[Any]:
            results = stack.enter_context(closing(codec.map(scored, threads)))
            all_blank = 0
            for (part, kept, blank), position in results:
                counts.kept += int(kept.sum())
                counts.dropped += int((~kept).sum())
                all_blank += blank
                progress(position)
                yield part
            codec.check_has_texts(all_blank, counts.kept + counts.dropped)

        codec = open_shard(shard, self.options, report)
        with ExitStack() as stack, target.writing(readers) as file:
            codec.write(parts(), file)
            yield counts
            self.record.confirm()
        if counts.damaged and not counts.kept + counts.dropped:
            target.remove()  # With no rows, it would lack the other shards' columns.
        self.record.finish(shard, counts)
