import json
from dataclasses import replace

import numpy as np
import pytest

import fasttext_app
from fasttext_app.model import file
from fasttext_app.model.head import Head
from fasttext_app.model.shortlist import PROBES
from fasttext_app.tasks.losses import SOFTMAX
from tests.helpers import FIXTURES

STORED = FIXTURES / "shortlist-v4"


def head_and_texts(labels, width, texts=40, noise=0.4):
    """Rows lie around some topics, and each text's vector near one row."""
    random = np.random.default_rng(0)
    topics = random.normal(size=(labels // 20, width))
    weight = random.normal(topics[random.integers(len(topics), size=labels)], noise)
    weight /= np.linalg.norm(weight, axis=1, keepdims=True)
    hidden = random.normal(10 * weight[random.integers(labels, size=2 * texts)], noise)
    weight, bias, hidden = (np.float32(a) for a in (weight, random.random(labels) / 9, hidden))
    head = Head(weight, bias, SOFTMAX, random.integers(1, 1000, labels))
    return head.with_shortlist(hidden[texts:], 2), hidden[:texts]


def plain_scores(head, hidden):
    exact = hidden.astype(float) @ head.weight.T + head.bias
    count = head.clusters.max() + 1
    centres = np.stack([exact[:, head.clusters == n].mean(axis=1) for n in range(count)], axis=1)
    chosen = centres >= np.sort(centres[:, 1:])[:, [-PROBES]]
    chosen[:, 0] = True
    return np.where(chosen[:, head.clusters], exact, centres[:, head.clusters])


@pytest.mark.parametrize(("labels", "width"), [(400, 5), (1500, 16), (2500, 21)])
def test_every_way_of_scoring_follows_the_plain_reference(labels, width):
    head, hidden = head_and_texts(labels, width)
    scores = plain_scores(head, hidden)
    expected = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(head.scores(hidden), scores, atol=1e-4)
    np.testing.assert_allclose(head.probabilities(hidden), expected, rtol=1e-3)
    some = np.arange(0, labels, 7, dtype=np.int32)
    for k, among in ((1, None), (PROBES, None), (PROBES + 1, None), (3, some)):
        best = head.top_k(hidden, k, 0, among)
        falling = -np.sort(-expected[:, slice(None) if among is None else among])[:, :k]
        np.testing.assert_allclose(best.weights.reshape(-1, k), falling, rtol=1e-3)
        named = np.take_along_axis(expected, best.values.reshape(-1, k), axis=1)
        np.testing.assert_allclose(named, falling, rtol=1e-3)
    above = head.top_k(hidden, PROBES, 0.05, None)
    assert above.lengths().tolist() == (expected >= 0.05).sum(axis=1).tolist()
    assert not len(head.top_k(hidden[:0], 1, 0, None)) and not len(head.scores(hidden[:0]))


def test_a_texts_answer_does_not_depend_on_its_batch():
    head, hidden = head_and_texts(1500, 16)
    alone = [head.top_k(vector[None], 2, 0, None).weights for vector in hidden]
    np.testing.assert_array_equal(np.concatenate(alone), head.top_k(hidden, 2, 0, None).weights)


def test_it_finds_the_best_label_with_work_that_grows_as_the_root():
    lengths = []
    for labels in (6400, 57_600):
        head, hidden = head_and_texts(labels, 32, 200)
        exact = replace(head, clusters=None).scores(hidden).argmax(axis=1)
        assert (head.top_k(hidden, 1, 0, None).values == exact).mean() > 0.95
        lengths.append(head.shortlist.probabilities(hidden).lengths().mean())
        assert (head.clusters[head.label_counts > 990] == 0).all()
    assert lengths[1] < 3.5 * lengths[0]


def test_there_is_none_if_rows_are_all_alike_or_it_would_miss_many_best_labels():
    head = Head(np.zeros((900, 8), "f4"), np.zeros(900, "f4"), SOFTMAX, np.ones(900, np.int64))
    assert head.with_shortlist(np.ones((5, 8), "f4"), 1).clusters is None
    assert head_and_texts(10_000, 64, 200, noise=9)[0].clusters is None


def test_a_stored_model_gives_its_stored_scores():
    expected = json.loads((STORED / "expected.json").read_text("utf-8"))
    model = fasttext_app.load(STORED / "model.safetensors", verify=True)
    found = model.probabilities(expected["texts"])
    np.testing.assert_allclose(found, expected["probabilities"], rtol=1e-3)
    assert [each.labels for each in model.predict(expected["texts"])] == expected["labels"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda clusters: clusters - 1,
        lambda clusters: clusters * 2,
        lambda clusters: clusters % PROBES,
        lambda clusters: clusters[1:],
        lambda clusters: clusters.astype(np.int64),
    ],
)
def test_damaged_clusters_are_refused(damage):
    description, arrays = file.pack(file.load(STORED / "model.safetensors"))
    arrays["label_clusters"] = damage(arrays["label_clusters"])
    with pytest.raises(ValueError, match="clusters"):
        file.unpack(description, arrays)


@pytest.mark.parametrize("odds", [[0, 1], [1, -1], [99, 1], [1, float("nan")], [1], "ab"])
def test_damaged_odds_are_refused(odds):
    description, arrays = file.pack(file.load(STORED / "model.safetensors"))
    with pytest.raises(ValueError):
        file.unpack(description | {"odds": odds}, arrays)
