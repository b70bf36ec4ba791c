"""scikit-learn's side of the benchmarks: `python -m benchmarks.svm_peer TRAIN TEST C...`"""

import json
import sys
import time
from pathlib import Path
from statistics import mean

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from benchmarks.texts import examples, precision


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


def main(train, test, *grid):
    """Print the best C, its P@1, and the seconds that went on scoring and on the other fits."""
    labels, texts = examples(Path(train))
    features = vectorizer(texts)
    known = features.fit_transform(texts)
    vectorized, trials = time.perf_counter(), []
    unknown = features.transform(examples(Path(test))[1])
    for c in map(float, grid):
        start = time.perf_counter()
        predict = fit(known, labels, c)
        seconds = time.perf_counter() - start
        answers = "".join(f"{label}\n" for label in predict(unknown))
        trials.append((precision(answers, Path(test)), c, seconds))
    score, c, seconds = max(trials, key=lambda trial: trial[0])
    print(json.dumps([c, score, time.perf_counter() - vectorized - seconds]))


if __name__ == "__main__":
    main(*sys.argv[1:])
