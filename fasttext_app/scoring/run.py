"""A scoring job from start to end."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np

from fasttext_app.errors import UserError, option, printable
from fasttext_app.io.batch import Batch
from fasttext_app.io.partitions import partitions_of
from fasttext_app.model.loading import load_classifier
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.scoring.cluster import RayCluster
from fasttext_app.scoring.job import ROWS_AT_ONCE, BatchScorer, ScoringJob, open_shard
from fasttext_app.scoring.jsonl import check_fields_exist
from fasttext_app.scoring.lines import Lines
from fasttext_app.scoring.plan import REJECTED, Cutoff, InputShard, ScoreOptions, plan_shards
from fasttext_app.scoring.record import JobRecord, ScoreCounts
from fasttext_app.scoring.shards import ShardBatch
from fasttext_app.storage.downloads import model_on_disk
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import readers_of
from fasttext_app.storage.places import Place

log = logging.getLogger(__name__)

SAMPLE_SHARDS = 32
SAMPLE_ROWS = 50_000
_REJECTED_TO_STOP = 100_000  # With fewer malformed rows, the later shards may still outweigh them.
_EXCESS = 1.1  # Ties are all kept, unless that gives more than this many times the share.
_LABELS_SHOWN = 10


def score_corpus(
    model: PathLike,
    inputs: Sequence[PathLike],
    out: PathLike,
    options: ScoreOptions,
    threads: int | None,
    progress: Callable[[int, int], None],
    part: tuple[int, int] | None,
    cluster: RayCluster | None,
    verify: bool,
) -> ScoreCounts:
    """`progress` is told the bytes that are done, and their total. A part counts only its share."""
    cores = thread_count(threads)
    folder = Place.of(out)
    shards = plan_shards([Place.of(name) for name in inputs], folder)
    with model_on_disk(model) as path:
        classifier = load_classifier(path, verify)
        options = replace(options, task=classifier.task)
        record = JobRecord(folder, path, shards, options, readers_of(inputs))
        scorer = BatchScorer(classifier.cleaning(options.clean), options.label)
    options = replace(
        options, model_columns=classifier.text_columns, clash_in_any_case=record.clash_in_any_case
    )
    if options.clash_in_any_case:
        for target in (folder / shard.name for shard in shards):
            if clash := options.clash(partitions_of(target.location), "partition"):
                raise UserError(f"{target}: {clash}")
    if not record.is_resumed:
        _check_label_is_chosen(options, classifier.labels)
        check_fields_exist(shards, options)
    record.start(lambda: top_cutoff(scorer, shards, options, cores))
    if options.keep_top and record.cutoff:
        threshold = record.cutoff.threshold
        log.info(f"The top {100 * options.keep_top:g}% have a threshold of {threshold}.")

    assigned = shards[part[0] :: part[1]] if part else shards
    record.clear_drafts(assigned)
    earlier = {shard: counts for shard in assigned if (counts := record.counts_of(shard))}
    if earlier:
        log.info(f"Carrying on: {len(earlier):,} of {len(assigned):,} shards are complete.")
    total = sum(earlier.values(), ScoreCounts())
    size = sum(shard.size for shard in assigned)
    done = sum(shard.size for shard in earlier)

    def advance(position: int) -> None:
        progress(done + position, size)

    job = ScoringJob(scorer, record, options)
    pending = [shard for shard in assigned if shard not in earlier]
    if cluster and pending:
        results = cluster.score(job, pending, threads)
    else:
        results = job.score_each(pending, cores, advance)
    with closing(results):
        for shard, counts in results:
            total += counts
            done += shard.size
            progress(done, size)
            if total.rejected >= _REJECTED_TO_STOP:
                _check_most_are_scored(total, folder)
    _check_most_are_scored(total, folder)
    if part:
        log.info(f"In all parts, {record.count_finished():,} of {len(shards):,} shards are done.")
    return total


def _check_label_is_chosen(options: ScoreOptions, labels: Sequence[str]) -> None:
    if not options.filters or options.label or options.any_label or len(labels) == 1:
        return
    rule = option("keep_top" if options.keep_top else "keep_above")
    shown = ", ".join([*labels[:_LABELS_SHOWN], "…"] if labels[_LABELS_SHOWN:] else labels)
    raise UserError(
        f"{rule} would keep the rows that the model is sure of, whichever label they have. Name "
        f"the wanted label with {option('label')}, from {printable(shown)}. To keep sure rows of "
        f"every label, pass {option(any_label=True)}."
    )


def _check_most_are_scored(total: ScoreCounts, out: Place) -> None:
    """`--on-error skip` is for stray rows, not for a text that is in another field."""
    rows = total.kept + total.dropped + total.rejected
    if 2 * total.rejected > rows:
        raise UserError(
            f"Most rows could not be scored: {total.rejected:,} of {rows:,}. {out / REJECTED} "
            f"says why. Mend them, or name the text's field with {option('text_column')} and a "
            f"new {option('out')}."
        )


def top_cutoff(
    scorer: BatchScorer, shards: list[InputShard], options: ScoreOptions, threads: int
) -> Cutoff:
    """The probability that `--keep-top` stands for, found by reservoir sampling.

    The sample depends only on the seed and the shards, so all tasks of an array agree on it.
    """
    log.info("Reading a sample, to find the threshold.")
    random = np.random.default_rng(options.seed)
    keys = np.empty(0)
    values = np.empty(0)
    largest_key = 1.0

    def judged(rows: ShardBatch) -> Iterable[Batch]:
        return Lines(rows.batch).batches(ROWS_AT_ONCE) if options.by_line else [rows.batch]

    def candidates() -> Iterator[tuple[np.ndarray, Batch]]:
        for shard in (shards[at] for at in random.permutation(len(shards))[:SAMPLE_SHARDS]):
            pieces = open_shard(shard, options, lambda rejection: None).map(judged, threads)
            for batch in chain.from_iterable(batches for batches, _ in pieces):
                drawn = random.random(len(batch))
                yield drawn[drawn <= largest_key], batch.select(drawn <= largest_key)

    def score(candidate: tuple[np.ndarray, Batch]) -> tuple[np.ndarray, np.ndarray]:
        return candidate[0], scorer.best(candidate[1]).values

    for drawn, found in ordered_map(score, candidates(), threads):
        keys, values = np.append(keys, drawn), np.append(values, found)
        if len(keys) > SAMPLE_ROWS:
            lowest = np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS]
            keys, values = keys[lowest], values[lowest]
            largest_key = keys.max()
    wanted = max(1, round(len(values) * (options.keep_top or 1)))
    values = values[np.isfinite(values)]  # A text with no answer counts, but is never kept.
    if not len(values):
        return Cutoff(0.0)
    wanted = min(wanted, len(values))
    threshold = float(np.sort(values)[-wanted])
    above = int((values > threshold).sum())
    tied = int((values == threshold).sum())
    if above + tied <= _EXCESS * wanted + 1:
        return Cutoff(threshold)
    return Cutoff(threshold, (wanted - above) / tied)
