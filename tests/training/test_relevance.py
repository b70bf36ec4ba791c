import numpy as np
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.config import Config
from fasttext_app.data.sources import open_source, training_dataset
from fasttext_app.io.options import ReadOptions
from fasttext_app.model import file
from fasttext_app.ragged import Ragged
from fasttext_app.training import defaults
from fasttext_app.training.distributed import ProcessGroup
from fasttext_app.training.initialization import Initializer
from fasttext_app.training.loader import Collator, make_loader
from fasttext_app.training.relevance import RowScales
from tests.helpers import TEST, TRAIN, classifier_of, examples_of

TEXTS = examples_of(TEST)[0]


def scales_of(path, budget=2**40, reading=None, **settings):
    config, start = Config.load(**settings), Initializer()
    dataset = training_dataset(open_source([path], reading or ReadOptions()), config, budget)
    chosen = start.settings(config, dataset)
    tfidf = start.tfidf(dataset, config.bags, start.row_ids(dataset, config.bags, chosen))
    scales = RowScales(dataset, tfidf, chosen)
    make_loader(
        dataset,
        list(dataset.segments),
        Collator(tfidf, dataset.stats, chosen, scales),
        ProcessGroup(),
        budget,
        2,
        False,
    )
    rows = np.arange(len(tfidf.row_ids), dtype=np.int32)
    return (
        scales.scale((Ragged(rows, [0, len(rows)], np.ones(len(rows))),))[0].weights,
        dataset,
        tfidf,
    )


def test_the_scales_follow_their_formula(tmp_path):
    rows = ["a,good good film,1", "a,good plot,2", "b,bad film,1", "c,film,0.5", "c,bad,0"]
    (path := tmp_path / "rows.csv").write_text("\n".join(["label,text,w", *rows]))
    reading = ReadOptions(weight_column="w")
    scales, dataset, tfidf = scales_of(
        path, reading=reading, word_ngrams=1, char_ngrams=0, hide_rare_words=False
    )
    by_word = {"good": [3, 0, 0], "film": [1, 1, 0.5], "plot": [2, 0, 0], "bad": [0, 1, 0]}
    words = dataset.encoder.vocabulary.words.to_pylist()
    counts = np.array([by_word[words[identity]] for identity in tfidf.row_ids])
    prior = counts.sum(axis=0) / counts.sum()
    shares = (counts + 2 * prior) / (counts.sum(axis=1, keepdims=True) + 2)
    steps = np.sqrt((shares * np.log(shares / prior)).sum(axis=1))
    steps /= np.average(steps, weights=dataset.frequencies[tfidf.row_ids] * tfidf.idf**2)
    np.testing.assert_allclose(scales**2, steps, rtol=1e-4)


def test_data_on_disk_gives_the_same_scales():
    streamed, dataset, _ = scales_of(TRAIN, budget=10_000)
    assert dataset.on_disk
    np.testing.assert_allclose(streamed, scales_of(TRAIN)[0], rtol=1e-5)


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_it_finds_the_few_words_that_matter_among_many(engine):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=2400)
    texts = [
        " ".join([f"sign{label}x{random.integers(8)}", *map(str, random.integers(300, size=60))])
        for label in labels
    ]
    names, settings = [f"l{label}" for label in labels], {"char_ngrams": 0, "word_ngrams": 1}
    plain, scaled = (
        fasttext_app.train(texts[:300], names[:300], relevance=on, engine=engine, **settings)
        .evaluate(texts[300:], names[300:])
        .precision_at_k
        for on in (False, None)
    )
    assert scaled > plain + 0.03


@pytest.mark.parametrize("recipe", ["default", "two-tables"])
def test_a_warm_start_with_it_begins_at_the_models_scores(recipe, tmp_path):
    first = fasttext_app.train(TRAIN, config=recipe, calibrate=False)
    first.save(path := tmp_path / "first")
    second = fasttext_app.train(TRAIN, init=path, relevance=True, lr=1e-9, calibrate=False)
    assert second.info()["settings"]["relevance"]
    np.testing.assert_allclose(second.probabilities(TEXTS), first.probabilities(TEXTS), atol=5e-3)
    assert not fasttext_app.train(TRAIN, init=path).info()["settings"]["relevance"]


def test_validation_leaves_the_tables_that_are_training_alone():
    reports = [], []
    for valid, own in zip((None, TEST), reports, strict=True):
        fasttext_app.train(TRAIN, valid=valid, patience=5, threads=1, progress=own.append)
    assert reports[0] == reports[1]


def chosen(label_count, examples=100, **settings):
    labels = [f"label{n % label_count}" for n in range(examples)]
    return classifier_of(fasttext_app.train(labels, labels, **settings)).training


@pytest.mark.parametrize(
    "settings",
    [{"loss": "hs"}, {"init": "uniform"}, {"weighting": "count"}, {"ngram_dim": 8}, {"dim": 4}],
)
def test_it_is_the_default_only_for_the_usual_model(settings):
    assert chosen(9).relevance and not chosen(9, **settings).relevance


def test_it_is_not_the_default_for_a_very_large_set(monkeypatch):
    monkeypatch.setattr(defaults, "MAX_RELEVANCE_EXAMPLES", 100)
    assert chosen(3, 100).relevance and not chosen(3, 101).relevance
    monkeypatch.setattr(defaults, "MAX_RELEVANCE_WORK", 0)
    assert not chosen(3, 100).relevance


def test_a_margin_is_the_default_up_to_twenty_labels():
    assert chosen(20).margin and not chosen(21).margin


def test_the_rate_falls_to_half_as_the_examples_grow():
    assert [chosen(3, count).lr for count in (2500, 4900, 20_000)] == [1, 0.71, 0.5]
    assert chosen(3, 20_000, relevance=False).lr == 1


def test_a_model_stores_whether_it_had_it():
    for on in (False, True):
        model = fasttext_app.train(
            TRAIN, relevance=on, strip_invisible=False, dim=8, calibrate=False
        )
        description, arrays = file.pack(classifier_of(model))
        assert description["training"]["relevance"] is on
        assert file.unpack(description, arrays).training.relevance is on


def test_counts_beyond_the_machines_memory_are_refused(monkeypatch):
    monkeypatch.setattr("fasttext_app.native.memory.machine_bytes", lambda: 1000)
    with pytest.raises(UserError, match="Set relevance = false"):
        fasttext_app.train(TRAIN)
