import logging

import numpy as np
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.training import defaults, finalize
from tests.helpers import ROOT, TEST, TRAIN, classifier_of, examples_of, unpacked

CONFIGS = sorted((ROOT / "configs").glob("*.toml"))


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_every_recipe_learns_and_survives_saving(config, engine, tmp_path):
    batches = {"batch_size": 8} if engine == "torch" else {}
    model = fasttext_app.train(TRAIN, config=config, engine=engine, **batches)
    model.save(tmp_path / "model")
    assert model.evaluate(TRAIN).precision_at_k > 0.9
    assert model.evaluate(TEST).precision_at_k > 0.25  # Twice what guessing gets.
    assert fasttext_app.load(tmp_path / "model").evaluate(TEST) == model.evaluate(TEST)


def test_two_tables_have_their_own_widths():
    facts = fasttext_app.train(TRAIN, config="two-tables").info()
    assert [width for _, width in facts["tables"]] == [32, 16]
    assert facts["settings"]["oov_buckets"] == 1_000_000


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_one_seed_gives_one_file(engine, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        fasttext_app.train(TRAIN, seed=seed, engine=engine).save(tmp_path / name)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


def test_several_labels_choose_one_vs_all():
    texts = ["red apple", "green apple", "red car", "green car"] * 10
    model = fasttext_app.train(texts, [text.split() for text in texts])
    assert model.info()["settings"]["loss"] == "ova"
    assert sorted(model.predict("green car", k=-1, threshold=0.5).labels) == ["car", "green"]


def test_real_data_sorted_by_label_reaches_the_expected_accuracy(tmp_path):
    train, test = (unpacked(f"banking77/{split}.txt", tmp_path) for split in ("train", "test"))
    train.write_bytes(b"".join(sorted(train.read_bytes().splitlines(keepends=True))))
    assert fasttext_app.train(train).evaluate(test).precision_at_k > 0.91


def test_progress_and_validation_are_reported(caplog):
    reports = []
    with caplog.at_level(logging.INFO, "fasttext_app"):
        model = fasttext_app.train(
            TRAIN, valid=examples_of(TEST), progress=reports.append, epochs=3
        )
    assert [report.epoch for report in reports] == [1, 2, 3]
    assert reports[-1].loss < reports[0].loss and reports[-1].rate == 0
    assert "Epoch 3: validation" in caplog.text
    kept = caplog.text.split("Keeping epoch ")[1][0]
    assert f"Epoch {kept}: validation P@1 {model.evaluate(TEST).precision_at_k:.4f}" in caplog.text


@pytest.mark.parametrize("loss", ["softmax", "ova"])
@pytest.mark.parametrize("runtime", [{}, {"engine": "torch", "optimizer": "sgd"}])
def test_divergence_ends_the_run_with_advice(loss, runtime):
    with pytest.raises(UserError, match="Lower `lr`"):
        fasttext_app.train(TRAIN, lr=1e25, loss=loss, **runtime)


def test_weights_too_large_for_16_bits_stay_in_32():
    model = fasttext_app.train(TRAIN, lr=1e7, output_lr_scale=0)
    assert np.isfinite(model.probabilities(examples_of(TEST)[0])).all()


def test_a_large_table_drops_rare_ids_first(monkeypatch):
    frequencies = np.array([0, 1, 5, 2, 1, 9])
    assert defaults.ids_with_rows(frequencies, 1, True).tolist() == [1, 2, 3, 4, 5]
    monkeypatch.setattr(defaults, "ALL_IDS_BYTES", 16)
    assert defaults.ids_with_rows(frequencies, 1, True).tolist() == [2, 3, 5]
    monkeypatch.setattr(defaults, "TABLE_BYTES", 8)
    assert defaults.ids_with_rows(frequencies, 1, True).tolist() == [2, 5]
    assert defaults.ids_with_rows(frequencies, 1, False).tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("settings", [{}, {"ngram_dim": 8, "ngram_combiner": "sqrtn"}])
def test_a_large_table_is_stored_with_its_best_rows(monkeypatch, settings):
    monkeypatch.setattr(finalize, "MAX_STORED_BYTES", 2000 * 16)
    pruned = fasttext_app.train(TRAIN, **settings)
    assert sum(rows for rows, _ in pruned.info()["tables"]) == 2000
    assert pruned.evaluate(TRAIN).precision_at_k > 0.95


def test_pruning_counts_only_the_columns_that_are_trained(monkeypatch, tmp_path):
    texts, labels = examples_of(TRAIN)
    two = [label == "billing" for label in labels]
    narrow = fasttext_app.train(texts, two)
    rows, width = classifier_of(narrow).tables[0].shape
    monkeypatch.setattr(defaults, "ALL_IDS_BYTES", 4 * width * rows)
    monkeypatch.setattr(finalize, "MAX_STORED_BYTES", 2 * width * rows)
    fasttext_app.train(texts, two, dim=1000).save(tmp_path / "m")
    wide = fasttext_app.load(tmp_path / "m")
    assert wide.info()["tables"] == [[rows, 1000]] and wide.embed("card").shape == (1000,)
    assert (tmp_path / "m").stat().st_size < 100 * rows
    np.testing.assert_allclose(wide.probabilities(texts), narrow.probabilities(texts), atol=1e-3)


def rate_for(counts, **settings):
    labels = [f"label{n}" for n, count in enumerate(counts) for _ in range(count)]
    model = fasttext_app.train(labels, labels, **settings)
    return classifier_of(model).training.lr


def test_uneven_class_weights_lower_only_an_open_rate_under_cross_entropy():
    skewed, balanced = [98, 1, 1], {"class_weights": "balanced"}
    assert rate_for(skewed, margin=False) == rate_for([40, 30, 30], **balanced, margin=False) == 1
    assert rate_for(skewed, **balanced, margin=False) == pytest.approx(0.254, abs=0.001)
    assert rate_for(skewed, **balanced, margin=True) == 1
    assert rate_for(skewed, **balanced, margin=False, lr=1) == 1


def test_a_uniform_start_gets_a_rate_that_suits_its_combiner():
    assert rate_for([5, 5], init="uniform") == 0.2
    assert rate_for([5, 5], init="uniform", combiner="mean") == 1
