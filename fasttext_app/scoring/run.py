"""A scoring job from start to end."""

import logging
from collections.abc import Callable, Sequence

from fasttext_app.files import PathLike
from fasttext_app.loading import load_classifier
from fasttext_app.native.threads import thread_count
from fasttext_app.scoring.cluster import Cluster
from fasttext_app.scoring.job import Job
from fasttext_app.scoring.places import place_of
from fasttext_app.scoring.plan import Options, Part, plan_shards
from fasttext_app.scoring.record import Counts, JobRecord
from fasttext_app.scoring.scorer import Scorer
from fasttext_app.scoring.threshold import top_threshold

log = logging.getLogger(__name__)


def score_corpus(
    model: PathLike,
    inputs: Sequence[PathLike],
    out: PathLike,
    options: Options,
    threads: int | None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    part: Part | None = None,
    cluster: Cluster | None = None,
) -> Counts:
    """`progress` is told the bytes that are done, and their total. A part counts only its own."""
    cores, folder = thread_count(threads), place_of(out)
    shards = plan_shards([place_of(name) for name in inputs], folder)
    with place_of(model).on_disk() as path:
        scorer = Scorer(load_classifier(path), options.label)
        record = JobRecord(folder, path, shards, options)
    record.start(lambda: top_threshold(scorer, shards, options, cores))
    if options.keep_top:
        log.info(f"The top {100 * options.keep_top:g}% have a threshold of {record.threshold}.")

    own = part.of(shards) if part else shards
    record.clear_drafts(own)
    earlier = {shard: counts for shard in own if (counts := record.counts_of(shard))}
    if earlier:
        log.info(f"Carrying on: {len(earlier):,} of {len(own):,} shards are complete.")
    total, size = sum(earlier.values(), Counts()), sum(shard.size for shard in own)
    done = sum(shard.size for shard in earlier)

    def advance(position: int) -> None:
        progress(done + position, size)

    job, pending = Job(scorer, record, options), [shard for shard in own if shard not in earlier]
    if cluster and pending:
        results = cluster.score(job, pending, threads)
    else:
        results = ((shard, job.score(shard, cores, advance)) for shard in pending)
    for shard, counts in results:
        total, done = total + counts, done + shard.size
        progress(done, size)
    if part:
        log.info(f"In all parts, {record.count_finished():,} of {len(shards):,} shards are done.")
    return total
