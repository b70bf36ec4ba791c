"""A scoring job from start to end."""

import difflib
import functools
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fasttext_app.errors import UserError
from fasttext_app.files import replacing
from fasttext_app.loading import load_classifier
from fasttext_app.model.classifier import Classifier
from fasttext_app.native import arrow
from fasttext_app.native.characters import LABEL_PREFIX
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.ragged import concatenate, weights_of
from fasttext_app.scoring.plan import REJECTED, Options, Shard, plan_shards
from fasttext_app.scoring.record import Counts, JobRecord
from fasttext_app.scoring.shards import Fatal, Fault, Piece, Scores, open_shard
from fasttext_app.sources.batch import Batch, sized

log = logging.getLogger(__name__)

SAMPLE_SHARDS, SAMPLE_ROWS = 32, 50_000  # What `keep_top` finds its threshold from.


class Scorer:
    """Gives each text its likeliest label, or one label throughout, with its probability."""

    def __init__(self, classifier: Classifier, label: str | None) -> None:
        self._classifier, self._names, self._label = classifier, classifier.labels, None
        if label is not None:
            name = label.removeprefix(LABEL_PREFIX)
            if name not in self._names:
                close = difflib.get_close_matches(name, self._names, 10, cutoff=0)
                raise UserError(f"The model has no label {name!r}. Try {', '.join(close)}.")
            self._label = self._names.index(name)
        self._strings = arrow.strings(self._names)

    def best(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Label numbers and probabilities, which are -1 where a text gets no label."""
        model, parts = self._classifier, list(sized(batch))
        if self._label is None:
            ranked = concatenate([model.predict(part, 1, 0.0) for part in parts])
            labels, values = np.full(len(batch), -1), np.full(len(batch), -1.0)
            answered = ranked.lengths() > 0
            labels[answered], values[answered] = ranked.values, weights_of(ranked)
        else:
            matrices = (model.probabilities(model.encoder.encode(part.texts)) for part in parts)
            values = np.concatenate([matrix[:, self._label].astype(float) for matrix in matrices])
            labels = np.full(len(batch), self._label)
        # The shortest decimals that tell the 32-bit probabilities apart.
        shortest = arrow.from_numpy(values.astype(np.float32)).cast(pa.string())
        return labels, arrow.to_numpy(shortest.cast(pa.float64()))

    def scores(self, batch: Batch, threshold: float | None) -> Scores:
        labels, values = self.best(batch)
        answered = arrow.from_numpy(labels >= 0)
        names = self._strings.take(arrow.from_numpy(labels.clip(0)))
        kept = values >= (-1 if threshold is None else threshold)
        columns = [pc.if_else(answered, each, None) for each in (names, arrow.from_numpy(values))]
        return Scores(columns[0], columns[1], kept)


def score_corpus(
    model: Path,
    inputs: Sequence[Path],
    out: Path,
    options: Options,
    threads: int | None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Counts:
    """`progress` is told the bytes of input that are done, and their total."""
    threads, shards = thread_count(threads), plan_shards(inputs, out)
    scorer = Scorer(load_classifier(model), options.label)
    record = JobRecord(out, model, shards, options)
    threshold = options.keep_above
    if options.keep_top and record.started:
        threshold = record.threshold
    elif options.keep_top:
        threshold = _top_threshold(scorer, shards, options, threads)
    record.start(threshold)
    if options.keep_top:
        log.info(f"The top {100 * options.keep_top:g}% have a threshold of {record.threshold}.")

    earlier = {shard: counts for shard in shards if (counts := record.counts_of(shard))}
    if earlier:
        log.info(f"Carrying on: {len(earlier):,} of {len(shards):,} shards are complete.")
    total, size = sum(earlier.values(), Counts()), sum(shard.size for shard in shards)
    done = sum(shard.size for shard in earlier)

    def advance(position: int) -> None:
        progress(done + position, size)

    for shard in (shard for shard in shards if shard not in earlier):
        counts = _score_shard(scorer, shard, out, options, record.threshold, threads, advance)
        record.finish(shard, counts)
        total, done = total + counts, done + shard.size
        progress(done, size)
    return total


def _score_shard(
    scorer: Scorer,
    shard: Shard,
    out: Path,
    options: Options,
    threshold: float | None,
    threads: int,
    progress: Callable[[int], None],
) -> Counts:
    counts, aside = Counts(), out / REJECTED / f"{shard.name}.jsonl"
    rejects: TextIO | None = None

    def report(fault: Fault) -> None:
        nonlocal rejects
        _stop_unless_skipping(shard, fault, options)
        counts.rejected += fault.content is not None
        counts.damaged += fault.content is None
        if not rejects:
            rejects = stack.enter_context(stack.enter_context(replacing(aside)).open("w"))
        print(json.dumps({"file": str(shard.source), **fault._asdict()}), file=rejects)

    def scored() -> Iterator[tuple[Piece, Scores]]:
        for piece, scores in ordered_map(
            lambda piece: (piece, scorer.scores(piece.batch, threshold)), codec.pieces(), threads
        ):
            counts.kept += int(scores.kept.sum())
            counts.dropped += int((~scores.kept).sum())
            progress(piece.position)
            yield piece, scores

    codec = open_shard(shard, options, report)
    with ExitStack() as stack, replacing(out / shard.name) as draft, draft.open("wb") as file:
        codec.write(scored(), file)
    if counts.damaged and not counts.kept + counts.dropped:
        (out / shard.name).unlink()  # With no rows, it would lack the other shards' columns.
    return counts


def _stop_unless_skipping(shard: Shard, fault: Fault, options: Options) -> None:
    if options.on_error == "stop":
        raise Fatal(
            f"{shard.source}, line {fault.line}: {fault.problem} Mend it, or pass --on-error skip "
            "to set it aside."
        )


def _top_threshold(scorer: Scorer, shards: list[Shard], options: Options, threads: int) -> float:
    """Each row draws a random key, and the rows with the lowest keys are the sample."""
    log.info("Reading a sample, to find the threshold.")
    random = np.random.default_rng(options.seed)
    keys, values, cut = np.empty(0), np.empty(0), 1.0

    def candidates() -> Iterator[tuple[np.ndarray, Batch]]:
        for shard in (shards[at] for at in random.permutation(len(shards))[:SAMPLE_SHARDS]):
            report = functools.partial(_stop_unless_skipping, shard, options=options)
            for piece in open_shard(shard, options, report).pieces():
                drawn = random.random(len(piece.batch))
                yield drawn[drawn <= cut], piece.batch.select(drawn <= cut)

    def score(candidate: tuple[np.ndarray, Batch]) -> tuple[np.ndarray, np.ndarray]:
        return candidate[0], scorer.best(candidate[1])[1]

    for drawn, found in ordered_map(score, candidates(), threads):
        keys, values = np.append(keys, drawn), np.append(values, found)
        if len(keys) > SAMPLE_ROWS:
            lowest = np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS]
            keys, values, cut = keys[lowest], values[lowest], keys[lowest].max()
    share = options.keep_top or 1
    if not len(values):
        return 0.0
    threshold = float(np.sort(values)[-max(1, round(len(values) * share))])
    if (actual := (values >= threshold).mean()) > 1.1 * share + 1 / len(values):
        log.warning(f"Many rows tie at the threshold, so about {actual:.0%} will be kept.")
    return threshold
