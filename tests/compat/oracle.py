"""Texts in several scripts, and comparisons with real fastText."""

import ctypes

import fasttext
import numpy as np

from tests.helpers import TEST, examples_of

M_PERTURB = -6
LOSSES = ["softmax", "ova", "hs", "ns"]
SMALL = {"dim": 18, "bucket": 700, "wordNgrams": 2, "minn": 2, "maxn": 4, "epoch": 30, "lr": 0.8}
ODD_TEXTS = [
    "",
    " \t ",
    "Où est mon colis ? 我的包裹在哪里 Где моя посылка 😀 أين طردي",
    "late\u00a0parcel\vcard\0refund\rnow\fplease",
    "__label__delivery my __label__unknown card __label__",
    "my card </s> late parcel",
    "x" * 300,
]
TEXTS = examples_of(TEST)[0] + ODD_TEXTS


def fit(path, train=fasttext.train_supervised, **settings):
    """Only one thread is repeatable, but with under ten fastText leaves its table uninitialised.

    Where the C library can be told to hand out zeros, that does no harm.
    """
    tune = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    threads = 1 if tune(M_PERTURB, 255) else 12
    try:
        return train(str(path), thread=threads, verbose=0, **SMALL | settings)
    finally:
        tune(M_PERTURB, 0)


def as_matrix(predictions, labels):
    """Texts × labels, from `predict`'s lists. A label that is left out has 0."""
    matrix, places = (
        np.zeros((len(predictions[0]), len(labels))),
        {x: n for n, x in enumerate(labels)},
    )
    for row, names, values in zip(matrix, *predictions, strict=True):
        row[[places[name] for name in names]] = values
    return matrix


def their_probabilities(oracle, texts):
    # Some builds repeat a text's first probability throughout the answer for a list.
    answers = [oracle.predict(text, k=-1) for text in texts]
    return as_matrix(list(zip(*answers, strict=True)), oracle.labels)


def assert_same_probabilities(found, expected, loss):
    errors = abs(found - expected)
    if loss in ("ova", "ns"):  # A score at the edge of a step in fastText's table may cross it.
        assert errors.max() < 0.008 and (errors < 1e-4).mean() >= 0.999
    else:
        assert errors.max() < 1e-4
