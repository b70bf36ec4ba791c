"""A scoring job from start to end."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from fasttext_app.errors import UserError
from fasttext_app.io.batch import Batch
from fasttext_app.io.partitions import partitions_of
from fasttext_app.loading import load_classifier
from fasttext_app.native.threads import ordered_map, thread_count
from fasttext_app.scoring.cluster import RayCluster
from fasttext_app.scoring.job import BatchScorer, ScoringJob, open_shard
from fasttext_app.scoring.lines import Lines
from fasttext_app.scoring.plan import InputShard, ScoreOptions, plan_shards
from fasttext_app.scoring.record import JobRecord, ScoreCounts
from fasttext_app.scoring.shards import ShardBatch
from fasttext_app.storage.downloads import model_on_disk
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.places import Place

log = logging.getLogger(__name__)

SAMPLE_SHARDS, SAMPLE_ROWS = 32, 50_000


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
    cores, folder = thread_count(threads), Place.of(out)
    shards = plan_shards([Place.of(name) for name in inputs], folder)
    with model_on_disk(model) as path:
        classifier = load_classifier(path, verify)
        options = replace(options, numeric=classifier.task.numeric)
        record = JobRecord(folder, path, shards, options)
        scorer = BatchScorer(classifier.cleaning(options.clean), record.labels)
    options = replace(
        options, model_columns=classifier.text_columns, clash_in_any_case=record.version > 1
    )
    if options.clash_in_any_case:
        for target in (folder / shard.name for shard in shards):
            if clash := options.clash(partitions_of(target.location), "partition"):
                raise UserError(f"{target}: {clash}")
    if options.keep_top and not (options.label or options.numeric):
        log.warning(
            "--keep-top keeps the rows that the model is surest of, whatever their label. "
            "To keep those likeliest to have one label, name it with --label."
        )
    record.start(lambda: top_threshold(scorer, shards, options, cores))
    if options.keep_top:
        log.info(f"The top {100 * options.keep_top:g}% have a threshold of {record.threshold}.")

    assigned = shards[part[0] :: part[1]] if part else shards
    record.clear_drafts(assigned)
    earlier = {shard: counts for shard in assigned if (counts := record.counts_of(shard))}
    if earlier:
        log.info(f"Carrying on: {len(earlier):,} of {len(assigned):,} shards are complete.")
    total, size = sum(earlier.values(), ScoreCounts()), sum(shard.size for shard in assigned)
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
            total, done = total + counts, done + shard.size
            progress(done, size)
    if part:
        log.info(f"In all parts, {record.count_finished():,} of {len(shards):,} shards are done.")
    return total


def top_threshold(
    scorer: BatchScorer, shards: list[InputShard], options: ScoreOptions, threads: int
) -> float:
    """The probability that `--keep-top` stands for, found by reservoir sampling.

    The sample depends only on the seed and the shards, so all tasks of an array agree on it.
    """
    log.info("Reading a sample, to find the threshold.")
    random = np.random.default_rng(options.seed)
    keys, values, cutoff = np.empty(0), np.empty(0), 1.0

    def judged(rows: ShardBatch) -> Batch:
        return Lines(rows.batch).batch if options.by_line else rows.batch

    def candidates() -> Iterator[tuple[np.ndarray, Batch]]:
        for shard in (shards[at] for at in random.permutation(len(shards))[:SAMPLE_SHARDS]):
            for batch, _ in open_shard(shard, options, lambda rejection: None).map(judged, threads):
                drawn = random.random(len(batch))
                yield drawn[drawn <= cutoff], batch.select(drawn <= cutoff)

    def score(candidate: tuple[np.ndarray, Batch]) -> tuple[np.ndarray, np.ndarray]:
        return candidate[0], scorer.best(candidate[1])[1]

    for drawn, found in ordered_map(score, candidates(), threads):
        keys, values = np.append(keys, drawn), np.append(values, found)
        if len(keys) > SAMPLE_ROWS:
            lowest = np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS]
            keys, values, cutoff = keys[lowest], values[lowest], keys[lowest].max()
    share = options.keep_top or 1
    if not len(values):
        return 0.0
    threshold = float(np.sort(values)[-max(1, round(len(values) * share))])
    if (actual := (values >= threshold).mean()) > 1.1 * share + 1 / len(values):
        unit = "lines" if options.by_line else "rows"
        log.warning(f"Many {unit} tie at the threshold, so about {actual:.0%} will be kept.")
    return threshold
