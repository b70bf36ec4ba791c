"""Scoring one shard, which is the same here and on a cluster."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import BinaryIO

from fasttext_app.native.threads import ordered_map
from fasttext_app.scoring.plan import Options, Shard
from fasttext_app.scoring.record import Counts, JobRecord
from fasttext_app.scoring.scorer import Scorer
from fasttext_app.scoring.shards import Fault, Piece, Scores, open_shard, stop_unless_skipping


@dataclass(frozen=True)
class Job:
    scorer: Scorer
    record: JobRecord
    options: Options

    def score(
        self, shard: Shard, threads: int, progress: Callable[[int], None] = lambda position: None
    ) -> Counts:
        """Write the shard's output, and record it as complete."""
        counts, target = Counts(), self.record.out / shard.name
        rejects: BinaryIO | None = None

        def report(fault: Fault) -> None:
            nonlocal rejects
            stop_unless_skipping(shard, self.options, fault)
            counts.rejected += fault.content is not None
            counts.damaged += fault.content is None
            if rejects is None:
                rejects = stack.enter_context(self.record.rejects(shard).writing())
            entry = json.dumps({"file": str(shard.source), **fault._asdict()})
            rejects.write(f"{entry}\n".encode())

        def with_scores(piece: Piece) -> tuple[Piece, Scores]:
            return piece, self.scorer.scores(piece.batch, self.record.threshold)

        def scored() -> Iterator[tuple[Piece, Scores]]:
            for piece, scores in ordered_map(with_scores, codec.pieces(), threads):
                counts.kept += int(scores.kept.sum())
                counts.dropped += int((~scores.kept).sum())
                progress(piece.position)
                yield piece, scores

        codec = open_shard(shard, self.options, report)
        with ExitStack() as stack, target.writing() as file:
            codec.write(scored(), file)
            self.record.confirm()
        if counts.damaged and not counts.kept + counts.dropped:
            target.remove()  # With no rows, it would lack the other shards' columns.
        self.record.finish(shard, counts)
        return counts
