"""A warm start from a trained model. New words, ids and labels are added after its own.

The model's earlier examples are not at hand, so nothing would undo a step that harms them. Two
rules protect them. A row's steps are short if the model learned it from many texts, so a correction
is stored in the ids that are particular to it. And the output layer, which every text uses, stays
fixed unless the new data is much larger than the earlier data.
"""

import logging
import math
from dataclasses import asdict, replace
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app.config import Bags, Config, Training, filled
from fasttext_app.data.batch import DatasetStats, EncodedBatch
from fasttext_app.data.dataset import EncodedDataset
from fasttext_app.data.prepared import PreparedFolder
from fasttext_app.data.sources import DataSource, check_features, read_dataset
from fasttext_app.engines.interface import State
from fasttext_app.errors import UserError, option
from fasttext_app.evaluation.metrics import is_correct
from fasttext_app.features.labels import LabelIndex
from fasttext_app.features.tfidf import TfidfTransform, inverse_frequency
from fasttext_app.features.tokens import keys_of
from fasttext_app.features.vocabulary import Vocabulary
from fasttext_app.model import file
from fasttext_app.model.classifier import Classifier
from fasttext_app.model.tables import columns_by_table
from fasttext_app.model.tree import with_rarer_labels
from fasttext_app.native import arrow
from fasttext_app.ragged import Ragged, weights_of
from fasttext_app.tasks.choice import task_of_loss
from fasttext_app.tasks.losses import NEGATIVES, SOFTMAX, TREE, loss_named
from fasttext_app.tasks.targets import Labels, Values, true_labels
from fasttext_app.tasks.task import Task
from fasttext_app.training import defaults
from fasttext_app.training.calibration.fit import Fit
from fasttext_app.training.calibration.scaling import Scaling
from fasttext_app.training.example_weights import screened
from fasttext_app.training.initialization import Initializer
from fasttext_app.training.relevance import RowScales

log = logging.getLogger(__name__)

_INHERITED = ("bias", "init", "negatives", "prune", "precision")
_OF_THE_LOSS = ("loss", "margin", "output_lr_scale")
_ROWS_AT_ONCE = 2**16
_SCORES_AT_ONCE = 2**22
_SAMPLE = 5000  # The examples that show how the model does on the new data.
# The new data's size, as a multiple of the earlier data's.
_FIXED_OUTPUT_BELOW = 1.5
_ADDITION_BELOW = 0.75  # Smaller data cannot speak for the earlier texts, so it is weaker evidence.
_ADDITION_VISITS = 8000  # Examples × epochs. A sure mistake takes many short steps to correct.
_MAX_EPOCHS = 40
# Data is taken for the model's mistakes if its accuracy is under this share of the usual one.
_MISTAKES_ACCURACY_RATIO = 0.2
# The assumed accuracy of a model that may give no label, since it stores none.
_ASSUMED_ACCURACY = 0.6
_FEW_CORRECTIONS = 100  # The mistakes that any model can learn with no other rows.
_CORRECTIONS_SHARE = 0.05  # A larger model can learn this share of its earlier texts.
_ONE_SIDED_SHARE = 0.01  # The same, for rows that all have a label or all have none.
_ABSENT_BELOW_SHARE = (
    0.02  # A kind of row is absent if it has under this part of its earlier share.
)
_MOSTLY_NEW = 0.1  # If the model has seen under this share of as many rows, it cannot know most.
_FEW_TO_CALIBRATE = 0.25  # As a share of the examples that the model was calibrated on.
_UNUSUAL_STANDARD_ERRORS = (
    3  # An accuracy this many standard errors above the model's usual one is no accident.
)
_SEEN_GAIN = 0.4  # On rows that it has seen, a model avoids at least this share of its errors.
_MAX_NS_LABELS = 20  # With more, a step's few negatives miss the labels that compete.
_OTHER_SCALE = 3  # Values are on another scale if a straight line cuts the error by this factor.
_LARGEST_MISTAKE = 10  # In deviations of the model's values. A few rows within it are corrections.
_MIN_LINE_POINTS = 10  # A line through fewer points fits them by chance.


class WarmStart(Initializer):
    def __init__(self, model: Classifier, path: str) -> None:
        model.check_weights()
        self._model = model
        self._path = path
        self.label_prefix = model.label_prefix
        self._keeps_loss = True
        self._are_corrections = False  # Whether the data may be mostly the model's mistakes.
        self._line = 1.0, 0.0  # The slope and intercept from a regression's values to the data's.
        self._level = 0.0  # What to take from every score.
        self._keeps_tree = bool(model.labels) and model.head.activation == TREE
        used = model.head.weight[:, : model.tables[0].shape[1]].any(axis=0)
        self.min_width = int(np.flatnonzero(used).max(initial=-1)) + 1

    def configured(self, config: Config) -> Config:
        """With the model's settings wherever the user has given none."""
        model = self._model
        old = self._model.training
        check_features(config, model.encoder, self._path)
        config.check_fixed(model.tfidf.settings, self._path)
        loss = config.training.loss
        dim = config.training.dim
        if dim and old.dim and dim < old.dim:
            raise UserError(
                f"{self._path} has dim {old.dim}, which cannot shrink. Leave out {option('dim')}."
            )
        if model.labels and loss and (loss_named(loss).activation == TREE) != self._keeps_tree:
            raise UserError(
                f"{self._path} has the {old.loss} loss, which cannot become {loss}: under hs the "
                f"output belongs to a tree. Leave out {option('loss')}."
            )
        if model.labels and loss and task_of_loss(loss).targets is not model.task.targets:
            raise UserError(
                f"{self._path} has the {old.loss} loss, which cannot become {loss}: one gives "
                f"labels and the other a number. Leave out {option('loss')}, or {option('init')}."
            )
        is_new_loss = loss and loss != old.loss
        if is_new_loss and loss_named(loss).sampler == NEGATIVES and self._known > _MAX_NS_LABELS:
            raise UserError(
                f"{self._path} has the {old.loss} loss. With {self._known:,} labels, {loss} would "
                f"undo some of what it has learned. Leave out {option('loss')}, or pass "
                f"{option(loss='ova')}."
            )
        self._keeps_loss = bool(model.labels) and loss in (None, old.loss)
        names = _INHERITED + (_OF_THE_LOSS if self._keeps_loss else ())
        values = config.values()
        kept = {n: getattr(old, n) for n in names if n not in config.given or values[n] is None}
        kept["relevance"] = bool(config.training.relevance)  # The new data alone would decide it.
        return config.changed(**kept, **asdict(model.tfidf.settings))

    def read(
        self,
        data: DataSource,
        config: Config,
        budget: int,
        public: pa.LargeStringArray | None = None,
    ) -> EncodedDataset:
        if isinstance(data, PreparedFolder):
            self._check_folder(data)
        model = self._model
        optional = [] if model.task.min_labels else model.labels

        origin = ""

        def read(source: DataSource) -> EncodedDataset:
            nonlocal origin
            dataset, origin = read_dataset(source, config, budget, model.encoder, public, optional)
            dataset = self._renumbered(dataset)
            dataset.stats.targets.check_trainable(origin, dataset.label_names, self._known)
            return dataset

        task = task_of_loss(config.training.loss)
        dataset = screened(data, read, task)
        compare = {Labels: self._check_labels, Values: self._fit_to_scale}[task.targets]
        compare(dataset, origin)
        was_softmax = self._model.head.activation == SOFTMAX
        loss = config.training.loss
        if self._known and was_softmax and loss and loss_named(loss).multi_label:
            self._level = self._softmax_level(dataset)
        return dataset

    def settings(self, config: Config, dataset: EncodedDataset) -> Training:
        may_overfit = config.training.loss and not loss_named(config.training.loss).is_bounded
        if self._fixes_output(dataset) and not may_overfit:
            epochs = min(max(_ADDITION_VISITS // len(dataset), defaults.EPOCHS), _MAX_EPOCHS)
            config = replace(config, training=filled(config.training, epochs=epochs))
        old = self._model.training
        settings = super().settings(config, dataset)
        assert old.dim and settings.dim
        grows = settings.init == "zeros" and len(dataset.label_names) > self._known
        dim = filled(config.training, dim=max(old.dim, settings.dim) if grows else old.dim).dim
        return replace(settings, dim=dim)

    def task(self, stats: DatasetStats, settings: Training) -> Task:
        """The earlier model's task, if it allows more answers than the new data needs."""
        return super().task(stats, settings).continuing(self._model.task, loss_named(settings.loss))

    def engine_settings(self, dataset: EncodedDataset, own: Training) -> Training:
        old = self._model.training
        is_alike = (own.loss, own.output_lr_scale) == (old.loss, old.output_lr_scale)
        if is_alike and self._fixes_output(dataset):
            return replace(own, output_lr_scale=0.0, bias=False)
        return own

    def inherited_ids(self, dataset: EncodedDataset) -> NDArray[np.int32]:
        """The ids that have a row in the earlier model, as the data set numbers them.

        New words move the buckets' ids up.
        """
        ids = self._model.tfidf.row_ids
        old = self._model.encoder
        added_words = np.int32(dataset.encoder.id_count - old.id_count)
        return np.where(ids >= len(old.vocabulary), ids + added_words, ids)

    def tfidf(self, dataset: EncodedDataset, bags: Bags, row_ids: np.ndarray) -> TfidfTransform:
        """The model's ids keep their idf, so that it starts with the scores that it had."""
        old = self._model.tfidf
        idf = self._model.tfidf.idf
        if bags.weighting == "tfidf":
            texts = len(dataset) + self._earlier_texts()
            idf = inverse_frequency(dataset.frequencies[row_ids], texts)
            encoder = dataset.encoder
            if encoder.settings.hide_rare_words:  # Their buckets stand for every unknown word too.
                is_hidden = (row_ids >= len(encoder.vocabulary)) & (row_ids < encoder.first_bucket)
                idf[is_hidden] = old.rare_idf
            idf[np.searchsorted(row_ids, self.inherited_ids(dataset))] = old.idf
        return TfidfTransform(bags, row_ids, idf, old.rare_idf, dataset.encoder)

    def weights(self, dataset: EncodedDataset, tfidf: TfidfTransform, settings: Training) -> State:
        model = self._model.rescaled(*self._line)
        state = super().weights(dataset, tfidf, settings)
        outputs = columns_by_table(model.head.weight, model.tables)

        # The scores from before calibration, with output rows of the length that the rates assume.
        count = len(state.bias)
        length = 1.0
        scale, shift = defaults.scale_and_shift(settings, dataset.stats)
        scale = scale * model.head.rescaling[0]
        shift = shift + model.head.rescaling[1]
        shift += self._level
        if settings.init == "zeros" and model.head.weight.any():
            length = float(np.linalg.norm(model.head.weight, axis=1).mean())
        known = np.arange(self._known) + (count - self._known) * self._keeps_tree
        state.output[known] = 0
        state.bias[known] = (model.head.bias - shift) / scale
        rows = tfidf.rows_of(self.inherited_ids(dataset))
        first_column = 0
        for n, (table, old) in enumerate(zip(state.tables, model.tables, strict=True)):
            new_rows = rows[slice(*model.tfidf.row_bounds[n : n + 2])] - tfidf.row_bounds[n]
            width = min(table.shape[1], old.shape[1])
            for at in range(0, len(new_rows), _ROWS_AT_ONCE):
                span = slice(at, at + _ROWS_AT_ONCE)
                table[new_rows[span], :width] = old[span, :width] * np.float32(length / scale)
            state.output[known, first_column : first_column + width] = (
                outputs[n][:, :width] / length
            )
            first_column += table.shape[1]
        if settings.init == "zeros" and self._known < count <= state.output.shape[1]:
            _orthogonalize(state.output, known)
        if self._known < count and self._fixes_output(dataset):
            if settings.init != "zeros":  # These rows would start at zero, and stay there.
                _start_apart(state.output, known, settings.seed)
            # A new label's share of the new data says nothing of how common it is.
            state.bias[self._known :] = state.bias[known].min()
        return state

    def row_scales(
        self, dataset: EncodedDataset, tfidf: TfidfTransform, settings: Training
    ) -> RowScales:
        """`step = evidence / (evidence + the earlier texts that had the row's id)`

        The evidence grows with the new texts that have the id. Mistakes were picked for being
        unusual, so what they share is no evidence about other texts.
        """
        scales = super().row_scales(dataset, tfidf, settings)
        if scales.wanted or not self._known:
            return scales
        new = dataset.frequencies[tfidf.row_ids]
        evidence = new.clip(1).astype(np.float64)
        # With no margin a softmax stops once a new label wins, so it takes longer steps safely.
        is_plain_softmax = self._model.head.activation == SOFTMAX and not settings.margin
        adds_labels = len(dataset.label_names) > self._known
        keeps_evidence = adds_labels and is_plain_softmax and len(tfidf.idf) > 0
        is_addition = len(dataset) < _ADDITION_BELOW * self._earlier_texts()
        if is_addition and self._fixes_output(dataset) and not keeps_evidence:
            evidence = np.ones(len(new)) if self._are_corrections else np.sqrt(evidence)
        steps = evidence / (evidence + self._earlier_frequencies(dataset)[tfidf.row_ids])
        squared_weights = new * tfidf.idf**2 if len(tfidf.idf) else new
        if squared_weights.any():  # A text's scores then move as far in a step as they usually do.
            steps /= np.average(steps, weights=squared_weights)
        scales.set_steps(steps.astype(np.float32))
        return scales

    def label_counts(self, stats: DatasetStats) -> NDArray[np.int64]:
        old = self._model.head.label_counts
        counts = stats.label_counts
        if old is None:
            return counts
        added = len(counts) - len(old)
        return (
            with_rarer_labels(old, added) if self._keeps_tree else counts + np.pad(old, (0, added))
        )

    def frequencies(self, dataset: EncodedDataset) -> NDArray[np.int64]:
        return dataset.frequencies + self._earlier_frequencies(dataset)

    def calibration_obstacle(self, dataset: EncodedDataset) -> str | None:
        """A model that was trained on these rows does better on them than it usually does."""
        if 0 < self._earlier_texts() <= _MOSTLY_NEW * len(dataset):
            return None
        counts = dataset.stats.label_counts
        earlier = (self.label_counts(dataset.stats) - counts).clip(1)
        if earlier[counts > 0].sum() <= earlier.sum() / 2:
            return f"the data lacks the labels of most of {self._path}'s examples"
        model, sample = self._sample(dataset)
        if not len(sample):
            return None
        if self._are_corrections:
            return f"these rows are mostly {self._path}'s mistakes"
        if not (calibration := model.calibration) or not calibration.precisions:
            return f"{self._path} may have been trained on these rows"
        if self._keeps_loss and len(dataset) < _FEW_TO_CALIBRATE * calibration.examples:
            return f"{self._path} was calibrated on many more rows"
        usual = calibration.precisions[-1]
        noise = math.sqrt(usual * (1 - usual) * (1 / len(sample) + 1 / calibration.examples))
        seen = _accuracy(model, sample) > usual + max(
            _UNUSUAL_STANDARD_ERRORS * noise, _SEEN_GAIN * (1 - usual)
        )
        return f"{self._path} seems to have been trained on these rows" if seen else None

    def earlier_calibration(self, settings: Training) -> Fit | None:
        """The model's own, since training began from the scores that it was fitted to."""
        model = self._model
        is_alike = (settings.loss, settings.margin) == (model.training.loss, model.training.margin)
        if not model.calibration or not is_alike:
            return None
        scaling = Scaling(*model.head.rescaling, *model.head.bend)
        return Fit(scaling, model.calibration, model.labels, model.head.odds)

    def checksum(self) -> int | None:
        return file.fingerprint(self._model)

    @property
    def _known(self) -> int:
        return len(self._model.labels)

    def _earlier_texts(self) -> int:
        """How many texts the model has learned from."""
        tfidf = self._model.tfidf
        counts = self._model.head.label_counts
        if not len(tfidf.idf):
            return 0 if counts is None else int(counts.sum())
        # `rare_idf` is the idf of an id that one text has.
        return max(0, round(2 * np.exp(min(tfidf.rare_idf, 40) - 1)) - 1)

    def _earlier_frequencies(self, dataset: EncodedDataset) -> NDArray[np.int64]:
        """For each id, how many of the earlier texts had it."""
        tfidf = self._model.tfidf
        texts = self._earlier_texts()
        if len(tfidf.idf):
            earlier = np.exp(1 - tfidf.idf) * (1 + texts) - 1
        else:  # By Zipf's law, since the commonest words come first.
            is_word = tfidf.row_ids < len(self._model.encoder.vocabulary)
            earlier = np.where(is_word, texts / (1 + tfidf.row_ids), 1)
        frequencies = np.zeros(dataset.encoder.id_count, np.int64)
        frequencies[self.inherited_ids(dataset)] = np.rint(earlier).clip(1)
        return frequencies

    def _sample(self, dataset: EncodedDataset) -> tuple[Classifier, EncodedBatch]:
        """The model with the data set's ids, and some examples whose label it knows."""
        sample = dataset.sample(_SAMPLE)
        old = self._model.tfidf
        targets = sample.targets.strata()
        row_ids = self.inherited_ids(dataset)
        tfidf = TfidfTransform(old.settings, row_ids, old.idf, old.rare_idf, dataset.encoder)
        model = replace(self._model, encoder=dataset.encoder, tfidf=tfidf)
        return model, sample.select(targets.values[targets.offsets[:-1]] < self._known)

    def _softmax_level(self, dataset: EncodedDataset) -> float:
        """The score that a sigmoid should take for zero. A softmax's scores may be at any level."""
        model, sample = self._sample(dataset)
        if not len(sample):
            return 0.0
        scores = model.scores(sample.slice(0, max(1, _SCORES_AT_ONCE // self._known)).ids)
        return float(np.logaddexp.reduce(scores, axis=1).mean())

    def _fixes_output(self, dataset: EncodedDataset) -> bool:
        grows_tree = self._keeps_tree and len(dataset.label_names) > self._known
        is_small = len(dataset) < _FIXED_OUTPUT_BELOW * self._earlier_texts()
        return bool(self._known) and is_small and not grows_tree

    def _check_labels(self, dataset: EncodedDataset, origin: str) -> None:
        self._check_both_sides(dataset, origin)
        self._check_corrections(dataset, origin)

    def _check_both_sides(self, dataset: EncodedDataset, origin: str) -> None:
        """Many rows that all have a label, or all have none, would move every text their way."""
        counts = self._model.head.label_counts
        texts = self._earlier_texts()
        if self._model.task.min_labels or counts is None or len(dataset.label_names) > self._known:
            return
        if len(dataset) <= max(_FEW_CORRECTIONS, _ONE_SIDED_SHARE * texts):
            return
        earlier_labelled = min(1.0, counts.sum() / max(texts, 1))
        label_free = dataset.stats.targets.label_free / len(dataset)
        if 1 - label_free < _ABSENT_BELOW_SHARE * earlier_labelled:
            kind = "no label"
            harm = "miss labels"
        elif earlier_labelled < 0.5 and label_free < _ABSENT_BELOW_SHARE:
            kind = "a label"
            harm = "give too many labels"
        else:
            return
        raise UserError(
            f"All or nearly all of the {len(dataset):,} rows in {origin} have {kind}, so "
            f"{self._path} would learn to {harm}. Train on the earlier data and these rows "
            "together."
        )

    def _check_corrections(self, dataset: EncodedDataset, origin: str) -> None:
        """Note whether the rows are mostly mistakes. Refuse those that would harm the model."""
        model, sample = self._sample(dataset)
        if model.task.min_labels:
            sample = sample.select(true_labels(sample.labels).lengths() > 0)
        if not len(sample):
            return
        if model.task.min_labels:
            precisions = model.calibration.precisions if model.calibration else []
            usual = precisions[-1] if precisions else 1.0
            right = _accuracy(model, sample)
        else:
            usual = _ASSUMED_ACCURACY
            right = _accuracy_with_none(model, sample)
        self._are_corrections = right < usual / 2

        adds_labels = len(dataset.label_names) > self._known
        old_words = dataset.frequencies[: len(self._model.encoder.vocabulary)].sum()
        has_other_words = 2 * old_words < dataset.frequencies[: dataset.encoder.first_bucket].sum()
        if right > _MISTAKES_ACCURACY_RATIO * usual or adds_labels or has_other_words:
            return
        features = self._model.encoder.settings
        has_ngrams = features.word_ngrams > 1 or any(features.char_ngrams or ())
        if not has_ngrams or not len(self._model.tfidf.idf):
            reason = "Only a model with n-grams and TF-IDF can learn mistakes alone"
        elif len(dataset) > max(_FEW_CORRECTIONS, _CORRECTIONS_SHARE * self._earlier_texts()):
            reason = "It cannot learn so many mistakes alone"
        else:
            return
        raise UserError(
            f"{self._path} gets {1 - right:.0%} of the rows in {origin} wrong. {reason} without "
            "getting worse on other texts. Train on the earlier data and these rows together."
        )

    def _fit_to_scale(self, dataset: EncodedDataset, origin: str) -> None:
        """A regression whose values are far from the data's starts from the best straight line."""
        model, sample = self._sample(dataset)
        self._are_corrections = True  # No error tells picked rows from usual ones.
        given = model.scores(sample.ids)[:, 0].astype(float)
        true = cast(Values, sample.targets).numbers
        covariance = np.mean((given - given.mean()) * true)
        slope = float(covariance / given.var()) if covariance and given.var() else 1.0
        deviation = float(true.std(dtype=float))
        error = np.sqrt(np.mean((given - true) ** 2))
        residual = (true - slope * given).std() if len(true) >= _MIN_LINE_POINTS else deviation
        if not deviation or error <= max(deviation, _OTHER_SCALE * residual):
            return
        is_few = len(dataset) <= _CORRECTIONS_SHARE * self._earlier_texts()
        if is_few and error < _LARGEST_MISTAKE * given.std():
            return
        self._line = slope, float(true.mean(dtype=float) - slope * given.mean())
        log.info(
            f"{self._path} gives these texts about {given.mean():.3g}, but their values are about "
            f"{true.mean():.3g}. The new model is on their scale."
        )

    def _check_folder(self, data: PreparedFolder) -> None:
        if not data.encoder.hashes_like(self._model.encoder):
            raise UserError(
                f"{data.path} was prepared with other features than {self._path} has. Give the "
                f"raw text, or prepare it with {option(init=str(self._path))}."
            )

    def _renumbered(self, dataset: EncodedDataset) -> EncodedDataset:
        """The same examples, with the model's numbers for its words and its labels."""
        old = self._model.encoder
        words = dataset.encoder.vocabulary.words
        numbers = old.word_ids(keys_of(words))
        is_hashed = numbers >= len(old.vocabulary)
        # A hidden word that has a row stays in its bucket, which holds what was learned of it.
        stays_hashed = is_hashed & np.isin(numbers, self._model.tfidf.row_ids)
        stays_hashed &= bool(old.settings.hide_rare_words)
        new = (numbers < 0) | (is_hashed & ~stays_hashed)
        numbers[new] = len(old.vocabulary) + np.arange(new.sum())
        numbers[stays_hashed] += new.sum()
        joined = pa.concat_arrays([old.vocabulary.words, words.filter(arrow.from_numpy(new))])
        features = replace(old.settings, hide_rare_words=dataset.encoder.settings.hide_rare_words)
        encoder = replace(old, settings=features, vocabulary=Vocabulary(joined))
        moved = np.append(numbers, np.arange(len(joined), encoder.id_count, dtype=np.int32))
        frequencies = np.zeros(encoder.id_count, np.int64)
        np.add.at(frequencies, moved, dataset.frequencies)
        index = LabelIndex(self._model.labels)
        labels = index.number(dataset.label_names)
        log.info(
            f"Starting from {self._path}, with {new.sum():,} new words and "
            f"{len(index.names) - self._known:,} new labels."
        )

        def change(batch: EncodedBatch) -> EncodedBatch:
            ids = Ragged(moved[batch.ids.values], batch.ids.offsets, batch.ids.weights)
            return replace(batch.renumbered(labels), ids=ids)

        return replace(
            dataset.map(change),
            encoder=encoder,
            label_names=index.names,
            frequencies=frequencies,
            stats=dataset.stats.renumbered(labels, len(index.names)),
            text_columns=dataset.text_columns or self._model.text_columns,
        )


def _accuracy(model: Classifier, examples: EncodedBatch) -> float:
    best = model.rank(examples.ids, 1, 0.0)
    return float(is_correct(best, true_labels(examples.labels)).mean())


def _accuracy_with_none(model: Classifier, examples: EncodedBatch) -> float:
    """The best label counts only if it passes its threshold. Otherwise the answer is no label."""
    best = model.rank(examples.ids, 1, 0.0)
    truth = true_labels(examples.labels)
    thresholds = model.calibration.thresholds if model.calibration else []
    passes = weights_of(best) >= (np.take(thresholds, best.values) if thresholds else 0.5)
    return float(np.where(passes, is_correct(best, truth), truth.lengths() == 0).mean())


def _start_apart(output: NDArray[np.float32], known: np.ndarray, seed: int) -> None:
    """Give each new label a row of usual length, as far from the `known` ones as there is room."""
    new = np.setdiff1d(np.arange(len(output)), known)
    least_used = np.linalg.eigh(output[known].T @ output[known])[1][:, : len(new)].T
    rows = np.random.default_rng(seed).standard_normal((len(new), output.shape[1]))
    rows[: len(least_used)] = least_used
    length = np.linalg.norm(output[known], axis=1).mean()
    output[new] = rows * length / np.linalg.norm(rows, axis=1, keepdims=True)


def _orthogonalize(output: NDArray[np.float32], known: np.ndarray) -> None:
    """Gram-Schmidt on the new labels' rows against the `known` ones, so that they score zero."""
    new = np.setdiff1d(np.arange(len(output)), known)
    output[new] = np.linalg.qr(output[[*known, *new]].T)[0].T[len(known) :]
