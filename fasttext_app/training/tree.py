"""Training a tree: a flat model for each level, added up into one model of the labels.

    score(label) = its flat score
        + sum over upper levels of weight × (its ancestor's flat score - log(its ancestor's share))

So each level's evidence multiplies the odds of the labels under it. The labels' model alone would
not do: with few examples of each label, its sums are poor guesses at the parents.

The stored model is a plain one. On validation folds, one softmax over all nodes was less accurate.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.sources import DataSource
from fasttext_app.evaluation.metrics import MIN_EXAMPLES
from fasttext_app.features.tfidf import TfidfTransform
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.head import Floats
from fasttext_app.model.tables import columns_by_table
from fasttext_app.tasks.losses import loss_named
from fasttext_app.tasks.nodes import Nodes
from fasttext_app.tasks.task import Task
from fasttext_app.training.calibration.fit import (
    HeldOutScores,
    fit_calibration,
    held_out_batches,
    held_out_scores,
)
from fasttext_app.training.calibration.folds import Folds, plan_folds
from fasttext_app.training.calibration.scaling import fit_temperature
from fasttext_app.training.fit import Fitted, fit
from fasttext_app.training.job import TrainingJob
from fasttext_app.training.validation import Validation, split

log = logging.getLogger(__name__)

_BISECTIONS = 6
_MAX_WEIGHED_SCORES = 2**20  # Texts × labels, to choose the levels' weights by.


class _HeldOut(NamedTuple):
    """What the levels' models gave on examples that they had not seen."""

    labels: HeldOutScores
    evidence: list[Floats]  # For each upper level, texts × its groups of labels.


def fit_tree(
    data: DataSource | EncodedDataset,
    job: TrainingJob,
    valid: DataSource | float | None,
    tree: Task,
) -> Fitted:
    """`fit`, for labels that are paths. A checkpoint holds the labels' own model."""
    job = replace(
        job, config=replace(job.config, runtime=replace(job.config.runtime, shortlist=False))
    )
    dataset = data if isinstance(data, EncodedDataset) else job.read(data)
    loss = loss_named(job.initializer.settings(job.settings, dataset).loss)
    tree.check_trainable(dataset.stats.targets, dataset.label_names, loss)
    nodes = Nodes(dataset.label_names, tree.separator)
    validation = None
    if valid is not None:
        dataset, validation = split(dataset, valid, job)

    # A level that all the labels share has nothing to learn.
    levels = [level for level in range(nodes.depth - 1) if nodes.groups[level].any()]
    lowest = fit(dataset, job, validation)
    uppers = []
    for level in levels:
        if not job.quiet:
            log.info(f"Training level {level + 1}, of {nodes.groups[level].max() + 1:,} nodes.")
        held = validation and Validation(_cut(validation.dataset, tree, level))
        uppers.append(fit(_cut(dataset, tree, level), job.in_background(), held))
    models = [replace(lowest.model, task=tree), *(each.model for each in uppers)]
    if lowest.calibration is None:
        return lowest._replace(model=_added(models, nodes.groups[levels], np.ones(len(levels))))

    folds = None
    if validation and len(validation.dataset) >= MIN_EXAMPLES:
        held_out = [_scored(models, validation.dataset)]
    else:
        folds = plan_folds(dataset, job)
        held_out = list(_cross_validate(folds, [lowest, *uppers], levels, tree, job))
    weights = _weights(held_out, nodes, levels)
    model = _added(models, nodes.groups[levels], weights)
    scores = [_summed(part, nodes.groups[levels], weights) for part in held_out]
    calibration = fit_calibration(
        model, scores, keeps_scores=bool(folds) and dataset.stats.soft, aims=job.aims
    )
    if folds:
        calibration = calibration.after_training_on(folds.trained_share)
    return lowest._replace(model=calibration.applied_to(model), calibration=calibration)


def _cut(dataset: EncodedDataset, tree: Task, level: int) -> EncodedDataset:
    """With each label's path cut after this level. The labels are numbered as `Nodes.groups`."""
    found: dict[tuple[str, ...], int] = {}
    paths = (tree.levels(name)[: level + 1] for name in dataset.label_names)
    numbers = np.array([found.setdefault(path, len(found)) for path in paths], np.int32)
    return replace(
        dataset.map(lambda batch: batch.renumbered(numbers)),
        label_names=list(map(tree.separator.join, found)),
        stats=dataset.stats.renumbered(numbers, len(found)),
        texts=None,
    )


def _cross_validate(
    folds: Folds, fitted: Sequence[Fitted], levels: list[int], tree: Task, job: TrainingJob
) -> Iterator[_HeldOut]:
    """Every level leaves out the same examples. `fitted` has the lowest level first."""
    for held in folds.hold_outs(job.settings.training.seed):
        training, examples = folds.sample.split(held.marks, job.threads)
        datasets = [training, *(_cut(training, tree, level) for level in levels)]
        models = []
        for dataset, whole in zip(datasets, fitted, strict=True):
            own = folds.job_like(job, whole.model.training, whole.runtime, whole.epochs)
            own = replace(own, dual_share=whole.dual_share)
            model = fit(dataset, own.uncalibrated()).model
            models.append(whole.calibration.applied_to(model) if whole.calibration else model)
        yield _scored([replace(models[0], task=tree), *models[1:]], examples)


def _scored(models: Sequence[Classifier], examples: EncodedDataset) -> _HeldOut:
    lowest, *uppers = models
    evidence = []
    for model in uppers:
        batches = held_out_batches(examples, len(lowest.labels))
        scores = np.concatenate([model.scores(batch.ids) for batch in batches])
        evidence.append(scores - _log_shares(model))
    return _HeldOut(held_out_scores(lowest, examples), evidence)


def _log_shares(model: Classifier) -> Floats:
    """The labels' model knows how common each parent is, so that must not count again."""
    counts = model.head.label_counts
    assert counts is not None
    if model.training.class_weights == "balanced":
        return np.zeros(len(counts), np.float32)
    return np.log(counts.clip(1) / counts.sum(), dtype=np.float32)


def _summed(held_out: _HeldOut, groups: np.ndarray, weights: np.ndarray) -> HeldOutScores:
    """What the model of `_added` would give."""
    scores = held_out.labels.outputs.copy()
    for evidence, own, weight in zip(held_out.evidence, groups, weights.tolist(), strict=True):
        scores += weight * evidence[:, own]
    return held_out.labels._replace(outputs=scores)


def _weights(parts: Sequence[_HeldOut], nodes: Nodes, levels: list[int]) -> np.ndarray:
    """Each upper level's weight is 1, or lower if it would then be clearly surer than it is right.

    With many examples, the labels' model has learned most of what the level's own would add.
    """
    weights = np.ones(len(levels))
    if sum(part.labels.texts for part in parts) < MIN_EXAMPLES:
        return weights
    truth = np.concatenate([part.labels.truth for part in parts])
    rows = slice(None, None, 1 + truth.size // _MAX_WEIGHED_SCORES)
    truth = truth[rows]
    is_known = truth.any(axis=1)  # Of a label that the model lacks, the parent is not known here.
    truth = truth[is_known]
    true_groups = nodes.sums(truth.astype(np.float32))

    def is_too_sure(level: int) -> bool:
        summed = [_summed(part, nodes.groups[levels], weights).outputs for part in parts]
        scores = np.concatenate(summed)[rows][is_known]
        gaps = scores - scores.max(axis=1, keepdims=True)
        powers = np.exp(gaps * fit_temperature(scores, truth).scale)
        sums = nodes.sums(powers / powers.sum(axis=1, keepdims=True))[level]
        best = np.arange(len(sums)), sums.argmax(axis=1)
        excess = sums[best] - true_groups[level][best]
        return bool(excess.sum() > np.linalg.norm(excess))  # By over a standard error.

    for place, level in enumerate(levels):
        if is_too_sure(level):
            weights[place] = 0.5
            for step in range(2, _BISECTIONS):
                weights[place] += -(0.5**step) if is_too_sure(level) else 0.5**step
    return weights


def _added(models: Sequence[Classifier], groups: np.ndarray, weights: np.ndarray) -> Classifier:
    """The first model, with the others' tables as further columns of its own."""
    lowest, *uppers = models
    tables = [[table] for table in lowest.tables]
    outputs = [[output] for output in columns_by_table(lowest.head.weight, lowest.tables)]
    bias = lowest.head.bias.copy()
    for model, own, weight in zip(uppers, groups, weights.tolist(), strict=True):
        bias += weight * (model.head.bias - _log_shares(model))[own]
        parts = columns_by_table(weight * model.head.weight[own], model.tables)
        for number, output in enumerate(parts):
            tables[number].append(_with_rows_of(lowest, model, number))
            outputs[number].append(output)
    wide = tuple(np.hstack(parts) for parts in tables)
    output = np.hstack([part for parts in outputs for part in parts])
    tfidf = lowest.tfidf
    if len(wide) > 1:
        bags = replace(tfidf.settings, ngram_dim=wide[1].shape[1])
        tfidf = TfidfTransform(bags, tfidf.row_ids, tfidf.idf, tfidf.rare_idf, lowest.encoder)
    return replace(
        lowest,
        tfidf=tfidf,
        training=replace(lowest.training, dim=wide[0].shape[1]),
        tables=wide,
        head=replace(lowest.head, weight=output, bias=bias),
        folded=(),
    )


def _with_rows_of(wanted: Classifier, model: Classifier, number: int) -> np.ndarray:
    """One of `model`'s tables, with a row for each id of `wanted`'s. Pruning may have differed."""
    table = model.tables[number]
    ids, own = (
        np.split(m.tfidf.row_ids, m.tfidf.row_bounds[1:-1])[number] for m in (wanted, model)
    )
    if np.array_equal(ids, own):
        return table
    _, places, rows = np.intersect1d(ids, own, assume_unique=True, return_indices=True)
    result = np.zeros((len(ids), table.shape[1]), table.dtype)
    result[places] = table[rows]
    return result
