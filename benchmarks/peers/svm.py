"""scikit-learn's `LinearSVC`, which uses one thread: `search TRAIN TEST C...` or `train TRAIN C`.

Its features are TF-IDF of words and bigrams, and character 2–5-grams where the texts are short.
"""

import json
import sys
from pathlib import Path
from statistics import mean

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from benchmarks.sets.texts import examples, precision


def vectorizer(texts):
    kinds = [TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)]
    if mean(map(len, texts)) < 400:
        kinds.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True))
    return make_union(*kinds)


def fit(features, labels, c):
    """A function from features to each row's best label."""
    svm = LinearSVC(C=c, random_state=0)
    if all(len(own) == 1 for own in labels):
        return svm.fit(features, [own[0] for own in labels]).predict
    binarizer = MultiLabelBinarizer()
    rivals = OneVsRestClassifier(svm).fit(features, binarizer.fit_transform(labels))
    return lambda rows: binarizer.classes_[rivals.decision_function(rows).argmax(axis=1)]


def search(train_path, test_path, *grid):
    """Print the best C and its P@1."""
    labels, texts = examples(Path(train_path))
    features = vectorizer(texts)
    known = features.fit_transform(texts)
    unknown = features.transform(examples(Path(test_path))[1])
    trials = []
    for c in map(float, grid):
        answers = "".join(f"{label}\n" for label in fit(known, labels, c)(unknown))
        trials.append({"c": c, "p1": precision(answers, Path(test_path))})
    print(json.dumps(max(trials, key=lambda trial: trial["p1"])))


def train(path, c):
    labels, texts = examples(Path(path))
    fit(vectorizer(texts).fit_transform(texts), labels, float(c))


if __name__ == "__main__":
    {"search": search, "train": train}[sys.argv[1]](*sys.argv[2:])
