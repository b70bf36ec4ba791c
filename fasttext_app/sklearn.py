"""scikit-learn estimators whose samples are texts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fasttext_app import api
from fasttext_app.api.inputs import Data
from fasttext_app.api.jobs import train
from fasttext_app.api.keywords import Auto, ClassWeights, Lengths, Solver
from fasttext_app.api.teaching import LabelNames
from fasttext_app.errors import UserError, checked, listed, require
from fasttext_app.io.fields import CATEGORY, FIELD_KINDS, NUMBER, TEXT
from fasttext_app.io.memory import is_frame
from fasttext_app.model.predictor import Predictor
from fasttext_app.ragged import concatenate, row_numbers
from fasttext_app.storage.files import PathLike
from fasttext_app.tasks.classification import MULTI_LABEL

require("sklearn", "FastTextClassifier", extra="sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d  # noqa: E402

__all__ = ["FastTextClassifier", "FastTextRegressor"]

ColumnNames = str | int | Sequence[str | int] | None

_LABEL = "fasttext_app.label"
_WEIGHT = "fasttext_app.weight"
_NOT_TEXTS = (
    "X must be one column of raw texts, or a data frame that has one. Put no vectorizer before "
    "this step."
)
_TINY = np.finfo(np.float64).tiny


class FastTextClassifier(ClassifierMixin, BaseEstimator):
    """A linear classifier of raw texts. It needs no vectorizer before it.

    Args:
        dim, epochs, lr, loss, margin, word_ngrams, char_ngrams, buckets, class_weights, threads,
            seed, calibrate, solver: The settings of `fasttext_app.train`. `None` is the default.
        valid: The share of the texts to hold out for early stopping and calibration, such as 0.1.
        teacher, unlabelled, label_names: As for `fasttext_app.train`. `label_names` is a list of
            classes, or a dictionary of classes and their descriptions.
        config: A TOML file of any settings, or the name of a recipe such as "langid".
        text_column, category_column, number_column: Which columns of a data frame to read as what.
            Without `text_column` every column is read, and those not named go by their types.

    Attributes:
        classes_: The sorted classes, or the column indices of a multi-label `y`.
        model_: The `Model`. Its labels are the classes as strings. For a multi-label `y` they are
            the names of a data frame's columns, or else their indices.

    Example:
        >>> texts, classes = ["late parcel", "charged twice"], ["delivery", "billing"]
        >>> FastTextClassifier(epochs=10).fit(texts, classes).predict(["my parcel"]).tolist()
        ['delivery']
    """

    # For those pickled by earlier releases.
    teacher = unlabelled = label_names = calibrate = solver = None
    text_column = category_column = number_column = None

    def __init__(
        self,
        *,
        dim: int | Auto = None,
        epochs: int | Auto = None,
        lr: float | Auto = None,
        loss: str | None = None,
        margin: bool | Auto = None,
        word_ngrams: int | None = None,
        char_ngrams: Lengths = None,
        buckets: int | None = None,
        class_weights: ClassWeights = None,
        valid: float | None = None,
        config: PathLike | None = None,
        threads: int | None = None,
        seed: int | None = None,
        teacher: PathLike | None = None,
        unlabelled: Data | None = None,
        label_names: LabelNames | None = None,
        calibrate: bool | Auto = None,
        solver: Solver = None,
        text_column: ColumnNames = None,
        category_column: ColumnNames = None,
        number_column: ColumnNames = None,
    ) -> None:
        self.dim = dim
        self.epochs = epochs
        self.lr = lr
        self.loss = loss
        self.margin = margin
        self.word_ngrams = word_ngrams
        self.char_ngrams = char_ngrams
        self.buckets = buckets
        self.class_weights = class_weights
        self.valid = valid
        self.config = config
        self.threads = threads
        self.seed = seed
        self.calibrate = calibrate
        self.solver = solver
        self.teacher = teacher
        self.unlabelled = unlabelled
        self.label_names = label_names
        self.text_column = text_column
        self.category_column = category_column
        self.number_column = number_column

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "FastTextClassifier":
        """Train, and return the estimator.

        Args:
            X: The texts, as a list or a series, or a data frame with a column for each field.
            y: A class for each text, or a matrix of 0 and 1 with a column for each label.
                Without it, the teacher labels `X`, by `label_names` or by its own labels.
            sample_weight: How much each text counts. By default 1.
        """
        if y is None and self.teacher:
            return self._fit_unlabelled(X)
        if self.label_names is not None:
            raise UserError("label_names takes the place of y. Give one of the two.")
        check_classification_targets(y)
        settings = self.get_params()
        self.multilabel_ = type_of_target(y) == "multilabel-indicator"
        if self.multilabel_:
            matrix = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
            self.classes_ = np.arange(matrix.shape[1])
            labels = [[f"#{at}" for at in np.flatnonzero(row)] for row in matrix]
            settings["loss"] = self.loss or MULTI_LABEL.default_loss
        else:
            self.classes_, indices = np.unique(column_or_1d(y), return_inverse=True)
            labels = [[f"#{index}"] for index in indices]
        names = getattr(y, "columns", self.classes_) if self.multilabel_ else self.classes_
        settings["labels_as_written"] = True
        self._keep(_trained(X, labels, sample_weight, settings), names)
        return self

    def _keep(self, model: api.Model, names: Iterable[Any]) -> None:
        """Name the labels of a model that learned `#0`, `#1` and so on.

        Earlier releases gave a text with no class the label `#-1`, which keeps its name.
        """
        self._columns = np.array([int(label.removeprefix("#")) for label in model.labels])
        written = [str(name) for name in names]
        if len(set(written)) < len(written):
            raise UserError("Two columns of y have the same name. Rename one.")
        labels = [written[column] if column >= 0 else "#-1" for column in self._columns]
        self.model_ = api.Model(replace(model._classifier, labels=labels))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state and "_columns" not in state:  # Pickled by an earlier release.
            self._keep(self.model_, self.classes_)

    def _fit_unlabelled(self, X: Any) -> "FastTextClassifier":
        if self.unlabelled is not None:
            raise UserError("Without y, X is the unlabelled text. Leave out unlabelled.")
        pool, settings = _as_table(X, self.get_params())
        settings["unlabelled"] = pool
        model = train(**settings)
        named = (
            {str(name): name for name in self.label_names}
            if isinstance(self.label_names, dict)
            else {}
        )
        classes = [named.get(label, label) for label in model.labels]
        self.classes_, self._columns = np.unique(classes, return_inverse=True)
        self.model_ = model
        self.multilabel_ = model._classifier.task.has_thresholds
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A row of probabilities for each text in `X`, in the order of `classes_`."""
        check_is_fitted(self)
        probabilities = self.model_.probabilities(_examples(X), threads=self.threads)
        result = np.zeros((len(probabilities), len(self.classes_)))
        is_class = self._columns >= 0
        result[:, self._columns[is_class]] = probabilities[:, is_class]
        return result if self.multilabel_ else result / result.sum(axis=1, keepdims=True)

    # scikit-learn's scorers would take two columns of probabilities for those of two classes.
    @available_if(lambda self: getattr(self, "multilabel_", False))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """After fitting a multi-label `y`, the log-odds of each label for each text in `X`."""
        probabilities = self.predict_proba(X)
        return np.log(probabilities.clip(_TINY)) - np.log((1 - probabilities).clip(_TINY))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each text in `X`, or for multi-label data a row of 0 and 1.

        A row has the labels that `model_.predict` gives. If a multi-label model has no fitted
        thresholds, they are those that reach 0.5.
        """
        check_is_fitted(self)
        model = self.model_._classifier
        if not self.multilabel_:
            classes = [
                name for name, at in zip(model.labels, self._columns, strict=True) if at >= 0
            ]
            among = classes if len(classes) < len(model.labels) else ()
            best = _answers(self.model_, Predictor(model, k=1, labels=among), X, self.threads)
            return self.classes_[self._columns[best.values]]
        lacks_thresholds = model.task.has_thresholds and model.thresholds is None
        predictor = Predictor(model, threshold=0.5 if lacks_thresholds else None)
        given = concatenate(
            list(self.model_._map(predictor.predict, _examples(X), self.threads, {}))
        )
        rows = row_numbers(given)
        columns = self._columns[given.values]
        result = np.zeros((len(given), len(self.classes_)), int)
        result[rows[columns >= 0], columns[columns >= 0]] = 1
        return result

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags


class FastTextRegressor(RegressorMixin, BaseEstimator):
    """A linear regression on raw texts. Its arguments are those of `FastTextClassifier`.

    Attributes:
        model_: The `Model`.

    Example:
        >>> texts, stars = ["great film", "dull film", "great cast", "dull cast"], [5, 1, 4, 2]
        >>> great, dull = FastTextRegressor().fit(texts, stars).predict(["great", "dull"])
        >>> bool(great > dull)
        True
    """

    text_column = category_column = number_column = None  # For those pickled by earlier releases.

    def __init__(
        self,
        *,
        epochs: int | Auto = None,
        lr: float | Auto = None,
        word_ngrams: int | None = None,
        char_ngrams: Lengths = None,
        buckets: int | None = None,
        valid: float | None = None,
        config: PathLike | None = None,
        threads: int | None = None,
        seed: int | None = None,
        teacher: PathLike | None = None,
        unlabelled: Data | None = None,
        text_column: ColumnNames = None,
        category_column: ColumnNames = None,
        number_column: ColumnNames = None,
    ) -> None:
        self.epochs = epochs
        self.lr = lr
        self.valid = valid
        self.config = config
        self.word_ngrams = word_ngrams
        self.char_ngrams = char_ngrams
        self.buckets = buckets
        self.threads = threads
        self.seed = seed
        self.teacher = teacher
        self.unlabelled = unlabelled
        self.text_column = text_column
        self.category_column = category_column
        self.number_column = number_column

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "FastTextRegressor":
        """Train on the texts `X` and a number for each, and return the estimator."""
        values = column_or_1d(y, dtype=np.float64, warn=True)
        settings = self.get_params() | {"loss": "regression"}
        self.model_ = _trained(X, values, sample_weight, settings)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """A number for each text in `X`. A blank one gets that of a text with no known word."""
        check_is_fitted(self)
        predictor = Predictor(self.model_._classifier)
        return _answers(self.model_, predictor, X, self.threads).numbers.astype(np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags


def _answers(model: api.Model, predictor: Predictor, X: Any, threads: int | None) -> Any:
    """scikit-learn needs an answer for every text, so a blank one gets that of no words."""
    encoder = predictor.model.encoder
    parts = model._map(
        lambda batch: predictor.rank(encoder.encode_batch(batch)), _examples(X), threads, {}
    )
    return predictor.model.task.targets.concatenate(list(parts))


def _trained(X: Any, labels: Any, sample_weight: Any, settings: dict[str, Any]) -> api.Model:
    table, settings = _as_table(X, settings)
    weights = np.asarray([1] * len(labels) if sample_weight is None else sample_weight, float)
    if {len(labels), len(weights)} != set(map(len, table.values())):
        raise UserError("X, y and sample_weight must have the same length.")
    table |= {_LABEL: pa.array(labels), _WEIGHT: pa.array(weights)}
    weight_column = None if sample_weight is None else _WEIGHT
    return train(table, label_column=_LABEL, weight_column=weight_column, **settings)


def _as_table(X: Any, settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its columns, and the settings with the role of each."""
    examples = _examples(X)
    roles: dict[str, list[str]] = {f"{kind}_column": [] for kind in FIELD_KINDS}
    if not isinstance(examples, dict):
        return {"text": examples}, settings | dict.fromkeys(roles)
    for role, names in roles.items():
        names += map(_name, listed(role, settings[role], str | Integral, "a column's name"))
    if not roles["text_column"]:
        named = [name for names in roles.values() for name in names]
        for name, column in examples.items():
            if name not in named:
                roles[f"{_kind_of(column)}_column"].append(name)
    if not roles["text_column"]:
        raise UserError(_NOT_TEXTS)
    return examples, settings | roles


def _examples(X: Any) -> list[str] | dict[str, Any]:
    """The texts, or the columns of a data frame that has several."""
    checked("X", X, Iterable | pa.Table, "a list of texts")
    is_wide = np.prod(getattr(X, "shape", ())[1:]) > 1
    if is_wide and is_frame(X):
        names = X.column_names if hasattr(X, "column_names") else X.columns
        return {_name(name): X[name] for name in names}
    if is_wide or isinstance(X, str | bytes):
        raise UserError(_NOT_TEXTS)
    return list(np.asarray(X, object).ravel() if hasattr(X, "shape") else X)


def _name(column: Any) -> str:
    """A number would be taken for a position, which a model does not remember."""
    return f"x{column}" if str(column).isdecimal() else str(column)


def _kind_of(column: Any) -> str:
    try:
        kind = pa.chunked_array(column).type
    except (pa.ArrowException, TypeError):  # Its values are of several types.
        return TEXT
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return NUMBER
    is_category = pa.types.is_dictionary(kind) or pa.types.is_boolean(kind)
    return CATEGORY if is_category or pa.types.is_temporal(kind) else TEXT
