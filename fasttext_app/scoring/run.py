"""A scoring job from start to end."""

import logging
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from typing import Any

from fasttext_app.errors import UserError, option, printable
from fasttext_app.io.partitions import partitions_of
from fasttext_app.model.loading import load_classifier
from fasttext_app.native.threads import thread_count
from fasttext_app.scoring.cluster import RayCluster
from fasttext_app.scoring.counts import ScoreCounts, StepCounts
from fasttext_app.scoring.job import ScoringJob
from fasttext_app.scoring.jsonl import check_fields_exist
from fasttext_app.scoring.plan import REJECTED, InputShard, ScoreOptions, StepColumns, plan_shards
from fasttext_app.scoring.recipe import Step, blaming
from fasttext_app.scoring.record import JobRecord, checksum_of, described
from fasttext_app.scoring.rows import NO_GROUP
from fasttext_app.scoring.scorer import BatchScorer
from fasttext_app.scoring.stages import Stage
from fasttext_app.scoring.survey import find_limits
from fasttext_app.storage.downloads import model_on_disk
from fasttext_app.storage.files import PathLike
from fasttext_app.storage.outputs import readers_of
from fasttext_app.storage.places import Place

log = logging.getLogger(__name__)

_REJECTED_TO_STOP = 100_000  # With fewer malformed rows, the later shards may still outweigh them.
_LABELS_SHOWN = 10


def score_corpus(
    steps: Sequence[Step],
    inputs: Sequence[PathLike],
    out: PathLike,
    options: ScoreOptions,
    threads: int | None,
    progress: Callable[[int, int], None],
    part: tuple[int, int] | None,
    cluster: RayCluster | None,
    verify: bool,
) -> ScoreCounts:
    """Score every shard that is not yet complete.

    `progress` is told the bytes that are done, and their total. A part counts only its share.
    """
    cores = thread_count(threads)
    folder = Place.of(out)
    shards = plan_shards([Place.of(name) for name in inputs], folder, options.dropped)
    stages, descriptions = _open_models(steps, options, verify)
    record = JobRecord(folder, descriptions, shards, options, readers_of(inputs))
    options = replace(
        options,
        steps=_step_columns(stages),
        score_fields=_score_fields(stages),
        clash_in_any_case=record.clash_in_any_case,
    )
    if options.clash_in_any_case:
        for target in (output for shard in shards for output in record.outputs(shard)):
            if clash := options.clash(partitions_of(target.location), "partition"):
                raise UserError(f"{target}: {clash}")
    if not record.is_resumed:
        for stage in stages:
            with blaming(stage.step.origin):
                _check_label_is_chosen(stage)
        check_fields_exist(shards, options)

    with ExitStack() as stack:

        @cache
        def connected() -> RayCluster:
            """Connect to the cluster at its first use, and stay connected for all the passes."""
            assert cluster
            stack.enter_context(cluster.connected())
            return cluster

        def distribute(work: Any, some: list[InputShard], *shared: Place) -> Generator:
            return connected().map(work, some, threads, shared)

        on_cluster = distribute if cluster else None
        record.start(lambda: find_limits(stages, shards, options, cores, on_cluster))
        pairs = zip(stages, record.limits, strict=True)
        stages = [replace(stage, limits=limits) for stage, limits in pairs]
        total = ScoreCounts(steps=list(map(_no_counts, stages)))
        _log_thresholds(steps, total)

        assigned = shards[part[0] :: part[1]] if part else shards
        record.clear_drafts(assigned)
        pending = []
        for shard in assigned:
            if counts := record.counts_of(shard):
                total.add(counts)
            else:
                pending.append(shard)
        if complete := len(assigned) - len(pending):
            log.info(f"Carrying on: {complete:,} of {len(assigned):,} shards are complete.")
        size = sum(shard.size for shard in assigned)
        done = size - sum(shard.size for shard in pending)

        job = ScoringJob(stages, record, options)
        if cluster and pending:
            results = distribute(job.score, pending, record.file)
        else:
            results = job.score_each(pending, cores, lambda read: progress(done + read, size))
        for shard, counts in stack.enter_context(closing(results)):
            total.add(counts)
            done += shard.size
            progress(done, size)
            if total.rejected >= _REJECTED_TO_STOP:
                _check_most_are_scored(total, folder)
    _check_most_are_scored(total, folder)
    if part:
        log.info(f"In all parts, {record.count_finished():,} of {len(shards):,} shards are done.")
    for stage, step in zip(stages, total.steps, strict=True):
        _finish_groups(step, stage)
    return total


def _open_models(
    steps: Sequence[Step], options: ScoreOptions, verify: bool
) -> tuple[list[Stage], list[dict[str, Any]]]:
    """Each step with its model, and as the job's record describes it."""
    stages = []
    descriptions = []
    for number, step in enumerate(steps):
        with blaming(step.origin), model_on_disk(step.model) as path, ThreadPoolExecutor(1) as pool:
            checksum = pool.submit(checksum_of, path)
            classifier = load_classifier(path, verify).cleaning(step.clean)
            cleaners = classifier.encoder.cleaners
            descriptions.append(
                described(step, checksum.result(), cleaners, is_named=bool(options.dropped))
            )
            stages.append(Stage(step, number, BatchScorer(classifier, step), options.seed))
    return stages, descriptions


def _step_columns(stages: Sequence[Stage]) -> list[StepColumns]:
    """`by` names the step's own label or an earlier one's, or else a column of the shards."""
    columns = []
    labels = set()
    for stage in stages:
        step = stage.step
        labels.add(stage.scorer.label_field)
        trained_on = stage.scorer.classifier.text_columns
        by = None if step.by in labels else step.by
        fields = () if step.by_line else stage.scorer.classifier.encoder.fields  # A line is plain.
        values = step.category_column, step.number_column
        columns.append(StepColumns(step.text_column, trained_on, by, step.by_line, fields, *values))
    return columns


def _score_fields(stages: Sequence[Stage]) -> list[str]:
    """The fields that the steps add. No two steps may share a field or a name."""
    fields: dict[str, str] = {}
    names = set()
    for stage in stages:
        with blaming(stage.step.origin):
            for name in stage.scorer.columns():
                if name.lower() in fields:
                    raise UserError(
                        f"an earlier step writes {name!r} too. Give each step a prefix of its "
                        'own, such as prefix = "quality_".'
                    )
                fields[name.lower()] = name
            if stage.step.name in names:
                raise UserError(
                    f"an earlier step is called {stage.step.name!r} too. Give this one a name, "
                    'such as name = "quality".'
                )
            names.add(stage.step.name)
    return list(fields.values())


def _no_counts(stage: Stage) -> StepCounts:
    cutoff = None if stage.step.by else (stage.limits.cutoffs or {}).get(NO_GROUP)
    threshold = cutoff.threshold if cutoff else None
    return StepCounts(stage.step.name, threshold=threshold, by=stage.counted_by)


def _log_thresholds(steps: Sequence[Step], total: ScoreCounts) -> None:
    for step, counts in zip(steps, total.steps, strict=True):
        if step.keep_top and counts.threshold is not None:
            whose = f" of step {printable(step.name)}" if len(steps) > 1 else ""
            share = f"{100 * step.keep_top:g}%"
            log.info(f"The top {share}{whose} have a threshold of {counts.threshold}.")


def _finish_groups(counts: StepCounts, stage: Stage) -> None:
    """Put the largest first, and give each its threshold."""
    sizes = {name: group.kept + group.dropped for name, group in counts.groups.items()}
    names = sorted(sizes, key=lambda name: (-sizes[name], name))
    counts.groups = {name: counts.groups[name] for name in names}
    thresholds = {name: each.threshold for name, each in (stage.limits.cutoffs or {}).items()}
    if counts.by == stage.scorer.label_field:
        thresholds |= stage.scorer.table()
    for name, group in counts.groups.items():
        group.threshold = thresholds.get(name)


def _check_label_is_chosen(stage: Stage) -> None:
    """A table names its labels, and groups of the step's own label treat each alike."""
    step = stage.step
    labels = stage.scorer.classifier.labels
    if not step.filters or step.label or step.any_label or len(labels) == 1:
        return
    if step.has_table or (step.keep_top and step.by == stage.scorer.label_field):
        return
    rule = step.filters[0]
    sure = "unsure" if rule == "keep_below" else "sure"
    shown = ", ".join([*labels[:_LABELS_SHOWN], "…"] if labels[_LABELS_SHOWN:] else labels)
    raise UserError(
        f"{option(rule)} would keep the rows that the model is {sure} of, whichever label they "
        f"have. Name the wanted label with {option('label')}, from {printable(shown)}. To keep "
        f"{sure} rows of every label, pass {option(any_label=True)}."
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
