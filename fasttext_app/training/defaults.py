"""The rules for settings that the user leaves open. They look at sizes, never at content."""

import math

import numpy as np
from numpy.typing import NDArray

from fasttext_app.config import Bags, Config, Features, Training, filled
from fasttext_app.data.batch import DatasetStats
from fasttext_app.native.simd import LANES
from fasttext_app.tasks.choice import task_of_loss
from fasttext_app.tasks.losses import Rates, loss_named

EPOCHS = 5
MANY_LABELS = 2000  # With more, a sampled softmax scores fewer labels than there are.
SAMPLED_VISITS = 200_000  # Examples × epochs. Adagrad's batches learn too little in fewer.
SHORTLIST_LABELS = 5000  # With more, a shortlist is about half of them or less.
MAX_CLASS_WEIGHT = 50  # A heavier example would undo all that was learned before it.
MAX_CLASS_WEIGHT_RMS = 1.2  # Class weights that are less even overshoot under cross-entropy.
# With relevance and a margin, larger data lowers the rate to sqrt(this / examples), but by half at
# most.
FULL_RATE_EXAMPLES = 2500
MAX_RELEVANCE_WORK = 4e9  # Ids × labels. Beyond it, counting adds a third to a run's time.
MAX_RELEVANCE_EXAMPLES = 1_000_000  # It takes a pass on one thread, before the first step.
MIN_BATCH = 256
MAX_BATCH = 4096
STEPS_PER_EPOCH = 200  # A larger batch is quicker, but with too few steps a model learns less.
ALL_IDS_BYTES = 2**28  # A table that would be larger drops the ids that only one text has.
TABLE_BYTES = 2**31  # One that is still larger keeps the commonest ids that fit.
ONE_TEXT_BYTES = 2**26  # The ids that only one very long text has get no rows if they need more.


def full_rank_dim(label_count: int) -> int:
    """A column for each label, rounded up to whole vectors. A linear model has no use for more."""
    return -(-label_count // LANES) * LANES


def loss_for(settings: Training, stats: DatasetStats) -> str:
    """The default loss.

    A sampled softmax is for many labels, unless a setting asks for another way of learning.

    A softmax cannot learn that a text has no label, or several with a probability each.
    """
    if settings.loss:
        return settings.loss
    task = task_of_loss(None).for_data(stats.targets)
    usual = settings.optimizer != "sgd" and settings.init == "zeros" and not settings.margin
    learnable = task.min_labels > 0 and not (stats.soft and task.max_labels > 1)
    sampled = usual and learnable and len(stats.label_counts) > MANY_LABELS
    return "sampled" if sampled else task.default_loss


def suits_shortlist(settings: Training, label_count: int) -> bool:
    return loss_named(settings.loss).batched and label_count > SHORTLIST_LABELS


def for_data(config: Config, features: Features, stats: DatasetStats) -> Training:
    settings = filled(config.training, loss=loss_for(config.training, stats), solver="sgd")
    loss = loss_named(settings.loss)
    label_count = len(stats.label_counts)
    enough = min(max(round(SAMPLED_VISITS / max(stats.examples, 1)), EPOCHS - 1), 2 * EPOCHS)
    settings = filled(settings, epochs=enough if loss.batched else EPOCHS)
    if settings.solver != "sgd" and label_count > loss.max_default_dim:
        settings = filled(settings, dim=full_rank_dim(label_count))
    settings = filled(settings, dim=min(full_rank_dim(label_count), loss.max_default_dim))
    if loss.rates:
        return _at_rates(loss.rates, config.bags, features, settings, stats)
    if settings.init == "uniform":  # The output starts at zero, so it has everything to learn.
        lr = 1.0 if config.bags.combiner == "mean" else 0.2  # A mean is a much shorter vector.
        return filled(settings, margin=False, relevance=False, output_lr_scale=1.0, lr=lr)
    if loss.batched:
        return filled(settings, margin=False, relevance=False, output_lr_scale=0.025, lr=1.5)
    # Only cross-entropy reproduces the probabilities of soft targets.
    settings = filled(settings, margin=loss.suits_margin(label_count) and not stats.soft)
    settings = filled(settings, relevance=_suits_relevance(config.bags, settings, stats))
    # A step moves a text's scores by the rate for each of its bags of unit length.
    bags = config.bags
    has_chars = any(features.char_ngrams or ())
    lr = 1.0
    if bags.combiner == "sqrtn" and not bags.ngram_dim and not has_chars:
        lr = 2.0
    elif settings.margin:
        task = task_of_loss(loss.name).for_data(stats.targets)
        if task.max_labels > 1:
            lr = 0.5  # Annotators leave out labels that would fit. Small steps average that out.
        if settings.relevance:  # Its steps are longer where they count, and overfit sooner.
            lr = min(lr, max(lr / 2, round(math.sqrt(FULL_RATE_EXAMPLES / stats.examples), 2)))
        if not task.min_labels:  # Fewer examples of each label, and more that annotators missed.
            lr = round(0.6 * lr, 2)
    if stats.targets.output_weights.any() and not settings.margin:
        squares = class_weights(settings, stats) ** 2
        lr *= min(
            1,
            MAX_CLASS_WEIGHT_RMS
            / math.sqrt(np.average(squares, weights=stats.targets.output_weights)),
        )
    # Under cross-entropy a learning output lets labels share what they have in common. With a
    # margin, a fixed one overfits less.
    output_lr_scale = 0.0 if settings.margin else 0.03 if settings.relevance else 0.01
    return filled(settings, output_lr_scale=output_lr_scale, lr=lr)


def _at_rates(
    rates: Rates, bags: Bags, features: Features, settings: Training, stats: DatasetStats
) -> Training:
    """For a loss that has its own rates, and no margin."""
    if settings.init == "uniform":
        return filled(
            settings, margin=False, relevance=False, output_lr_scale=1.0, lr=rates.uniform_init
        )
    settings = filled(settings, margin=False, relevance=_suits_relevance(bags, settings, stats))
    lr = rates.two_bags if any(features.char_ngrams or ()) or bags.ngram_dim else rates.one_bag
    return filled(settings, output_lr_scale=0.0, lr=lr)


def _suits_relevance(bags: Bags, settings: Training, stats: DatasetStats) -> bool:
    """Whether `relevance` is worth its time and memory.

    Its counts, which are freed before the table is made, may be twice the size of that.
    """
    assert settings.dim
    usual_bags = bags.weighting == "tfidf" and bags.combiner == "sqrtn" and not bags.ngram_dim
    small = len(stats.label_counts) <= 2 * settings.dim and stats.examples <= MAX_RELEVANCE_EXAMPLES
    quick = stats.ids * len(stats.label_counts) <= MAX_RELEVANCE_WORK
    return usual_bags and small and quick and not loss_named(settings.loss).sampler


def class_weights(settings: Training, stats: DatasetStats) -> np.ndarray:
    """For each label, what its examples are multiplied by. Over the data they average 1."""
    totals = stats.targets.output_weights
    if settings.class_weights != "balanced" or not totals.any():
        return np.ones(len(totals))
    shares = (totals[totals > 0].mean() / totals.clip(1e-30)).clip(max=MAX_CLASS_WEIGHT)
    return shares / np.average(shares, weights=totals)


def scale_and_shift(settings: Training, stats: DatasetStats) -> tuple[float, float]:
    """The scale and shift that turn an engine's scores into the model's.

    A margin holds scores near ±2, which give fair probabilities once they are stretched. Engines
    train on standardised targets.
    """
    scale, shift = stats.targets.scale_and_shift()
    margin = loss_named(settings.loss).margin
    if margin and settings.margin:
        scale *= margin.score_scale(len(stats.label_counts))
    return scale, shift


def for_engine(settings: Training, engine: str | None, example_count: int) -> Training:
    if engine == "numba" and loss_named(settings.loss).batched:
        return filled(settings, optimizer="adagrad", batch_size=MIN_BATCH)
    settings = filled(settings, optimizer="sgd" if engine == "numba" else "adagrad")
    batch_size = MIN_BATCH
    while batch_size < MAX_BATCH and example_count >= 2 * batch_size * STEPS_PER_EPOCH:
        batch_size *= 2
    return filled(settings, batch_size=1 if settings.optimizer == "sgd" else batch_size)


def ids_with_rows(frequencies: NDArray[np.int64], width: int, prune: bool) -> NDArray[np.int32]:
    """The ids that get a table row, in rising order."""
    has_row = frequencies > 0
    if prune and 4 * width * np.count_nonzero(has_row) > ALL_IDS_BYTES:
        is_shared = frequencies > 1
        has_row = is_shared if is_shared.any() else has_row
    ids = np.flatnonzero(has_row)
    if prune and 4 * width * len(ids) > TABLE_BYTES:
        commonest = np.argsort(-frequencies[ids], kind="stable")[: TABLE_BYTES // (4 * width)]
        ids = ids[np.sort(commonest)]
    return ids.astype(np.int32)
