import doctest
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fasttext_app.sklearn
from fasttext_app.sklearn import FastTextClassifier
from tests.helpers import FIXTURES, TRAIN, examples_of

TEXTS, LABELS = examples_of(TRAIN)


def test_pipelines_searches_and_cross_validation():
    assert cross_val_score(FastTextClassifier(), TEXTS, LABELS, cv=3).mean() > 0.5
    frame = pd.DataFrame({"message": TEXTS})
    pipeline = make_pipeline(FunctionTransformer(), FastTextClassifier(solver="sgd"))
    grid = {"fasttextclassifier__lr": np.array([1e-6, 1.0])}
    best = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(frame, LABELS)
    assert best.best_params_ == {"fasttextclassifier__lr": 1.0}
    assert pickle.loads(pickle.dumps(best)).predict(["late parcel"]).tolist() == ["delivery"]


def test_classes_keep_their_type_and_order():
    with pytest.raises(NotFittedError):
        FastTextClassifier().predict(["a"])
    fitted = FastTextClassifier().fit(["red", "blue", "blue"], [2, 10, 10], sample_weight=[2, 1, 1])
    assert fitted.predict(["red", "blue"]).tolist() == fitted.classes_.tolist() == [2, 10]
    assert fitted.predict_proba(["red"])[0, 0] > 0.5


def test_the_docstring_names_every_parameter_and_its_example_runs():
    for name in FastTextClassifier().get_params():
        assert f" {name}," in inspect.getdoc(FastTextClassifier).replace(":", ",")
    failed, attempted = doctest.testmod(fasttext_app.sklearn)
    assert attempted and not failed


def test_several_labels():
    texts, matrix = (
        ["red car", "red", "car", "tea"] * 5,
        [[1, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]] * 5,
    )
    assert FastTextClassifier().fit(texts, matrix).predict(texts).tolist() == matrix


def test_the_saved_model_has_the_class_names(tmp_path):
    fitted = FastTextClassifier().fit(TEXTS, LABELS)
    fitted.model_.save(tmp_path / "m")
    assert fasttext_app.load(tmp_path / "m").predict("late parcel").label == "delivery"
    assert fitted.predict(["Где моя посылка"])[0] in LABELS
    stored = pickle.loads((FIXTURES / "estimator-v2.pickle").read_bytes())
    assert sorted(stored.model_.labels) == sorted(map(str, stored.classes_))


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
def test_scorers_take_two_label_columns(scoring):
    texts = ["red car", "red", "car", "tea"] * 10
    frame = pd.DataFrame([[1, 1], [1, 0], [0, 1], [0, 0]] * 10, columns=["colour", "thing"])
    fitted = FastTextClassifier().fit(texts, frame)
    assert get_scorer(scoring)(fitted, texts, frame) == 1
    assert fitted.model_.predict("car").labels == ["thing"]
    assert fitted.predict(["Где моя посылка", "car"]).tolist() == [[0, 0], [0, 1]]
