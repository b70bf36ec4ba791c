"""Scoring one shard, which is the same here and on a cluster.

A shard for an object store is written to disk, and then uploaded. Closing an open upload would
publish half a file.
"""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Any, BinaryIO

import numpy as np

from fasttext_app.frozen import frozen
from fasttext_app.io.formats import format_of
from fasttext_app.native import arrow
from fasttext_app.scoring.counts import ScoreCounts, StepCounts
from fasttext_app.scoring.jsonl import JsonLinesCodec
from fasttext_app.scoring.plan import DROPPED_BY, InputShard, ScoreOptions
from fasttext_app.scoring.record import JobRecord
from fasttext_app.scoring.rows import Output
from fasttext_app.scoring.shards import Processed, Rejection, ShardBatch, ShardCodec, process_shards
from fasttext_app.scoring.stages import Outcome, Stage, run_stages
from fasttext_app.storage.files import write_behind


def open_shard(shard: InputShard, options: ScoreOptions) -> ShardCodec:
    form = format_of(shard.name)
    if form == "jsonl":
        return JsonLinesCodec(shard, options)
    if form == "parquet":
        from fasttext_app.scoring.parquet import ParquetCodec

        return ParquetCodec(shard, options)
    from fasttext_app.scoring.delimited import DelimitedCodec

    return DelimitedCodec(shard, options)


@frozen
class ScoringJob:
    stages: Sequence[Stage]
    record: JobRecord
    options: ScoreOptions

    def score(self, shard: InputShard) -> ScoreCounts:
        """Write the shard's output on one thread, and record it as complete."""
        ((_, counts),) = self.score_each([shard], 1, lambda position: None)
        return counts

    def score_each(
        self, shards: list[InputShard], threads: int, progress: Callable[[int], None]
    ) -> Generator[tuple[InputShard, ScoreCounts], None, None]:
        """Each shard is flushed or uploaded, and recorded, while the next is scored."""
        codecs = (open_shard(shard, self.options) for shard in shards)
        with (
            ThreadPoolExecutor(1) as pool,
            closing(process_shards(codecs, self._scored, threads)) as coming,
        ):
            publishing = pool.submit(lambda: None)
            for codec, processed in coming:
                with ExitStack() as stack:
                    counts = stack.enter_context(self._drafted(codec, processed, progress))
                    publishing.result()
                    publishing = pool.submit(stack.pop_all().close)
                yield codec.shard, counts
            publishing.result()

    def _scored(self, codec: ShardCodec, batch: ShardBatch) -> tuple[list[Any], Outcome]:
        outcome = run_stages(self.stages, batch.rows)
        return [codec.format(batch, output) for output in self._outputs(outcome)], outcome

    @contextmanager
    def _drafted(
        self, codec: ShardCodec, processed: Iterator[Processed], progress: Callable[[int], None]
    ) -> Iterator[ScoreCounts]:
        """Entering this writes the shard's output. Leaving it makes that appear."""
        shard = codec.shard
        counts = ScoreCounts(steps=[StepCounts() for _ in self.stages])
        targets = self.record.outputs(shard)
        readers = self.record.readers
        rejects: BinaryIO | None = None

        def report(rejection: Rejection) -> None:
            nonlocal rejects
            counts.rejected += rejection.content is not None
            counts.damaged += rejection.content is None
            if rejects is None:
                rejects = stack.enter_context(self.record.rejects(shard).writing(readers))
            entry = json.dumps({"file": shard.source.origin, **rejection._asdict()})
            rejects.write(f"{entry}\n".encode())

        with ExitStack() as stack:
            files = [stack.enter_context(target.writing(readers)) for target in targets]
            blank = np.zeros(len(self.stages), np.int64)
            with ExitStack() as streams:
                writers = [
                    streams.enter_context(codec.write(file, output.columns))
                    for file, output in zip(files, self._outputs(self._no_rows()), strict=True)
                ]
                for (parts, outcome), position in codec.results(processed, report):
                    counts.add(outcome.counts)
                    blank += outcome.blank
                    progress(position)
                    for write, part in zip(writers, parts, strict=True):
                        write(part)
                    for file in files:
                        write_behind(file)
            for number, step in enumerate(counts.steps):
                codec.check_has_texts(number, blank[number], step.kept + step.dropped)
            yield counts
            self.record.confirm()
        if counts.damaged and not counts.kept + counts.dropped:
            for target in targets:
                target.remove()  # With no rows, it would lack the other shards' columns.
        self.record.finish(shard, counts)

    def _outputs(self, outcome: Outcome) -> list[Output]:
        """The kept rows and, if they are wanted, the dropped ones, with their texts unchanged."""
        kept = outcome.kept
        if not self.options.dropped:
            return [kept]
        names = arrow.strings([stage.step.name for stage in self.stages])
        dropped_by = names.take(arrow.from_numpy(outcome.last_steps))
        return [kept, Output(~kept.written, {**kept.columns, DROPPED_BY: dropped_by}, {})]

    def _no_rows(self) -> Outcome:
        """An output with no rows, which shows the new columns and their types."""
        columns: dict[str, Any] = {}
        for stage in self.stages:
            columns |= stage.scorer.columns()
        kept = Output(np.empty(0, np.bool_), columns, {})
        return Outcome(kept, np.empty(0, np.int32), ScoreCounts(), [])
