"""Columns as fields: several texts, categories and numbers, in every way of using a model."""

import json
import logging
import pickle
import random
import re
from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import fasttext_app
from fasttext_app import UserError
from tests.helpers import classifier_of

WORDS = ["parcel", "invoice", "login", "screen", "refund", "order", "cable", "router", "letter"]
COLUMNS = {
    "text_column": ["title", "body"],
    "category_column": "country",
    "number_column": "price",
}
QUICK = {"calibrate": False, "threads": 1}


def phrase(chance, length):
    return " ".join(chance.choices(WORDS, k=length))


def rows_of(count, seed=0):
    """Each label shows in one field. Joined, the two texts would not tell `top` from `low`."""
    chance = random.Random(seed)
    rows = []
    for _ in range(count):
        label = chance.choice(["top", "low", "abroad", "dear"])
        title, body = phrase(chance, 3), phrase(chance, 12)
        rows.append(
            {
                "title": f"{title} urgent {phrase(chance, 1)}" if label == "top" else title,
                "body": f"{phrase(chance, 1)} urgent {body}" if label == "low" else body,
                "country": "Peru" if label == "abroad" else chance.choice(["uk", "ie"]),
                "price": round(chance.uniform(*(900, 990) if label == "dear" else (1, 500)), 2),
                "label": label,
            }
        )
    return rows


TRAIN, TEST = rows_of(600), rows_of(100, seed=1)


def written(rows, path):
    table = pa.Table.from_pylist(rows)
    if path.suffix == ".jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        pyarrow.parquet.write_table(table, path)
    return path


def without(row, *names):
    return {name: cell for name, cell in row.items() if name not in names}


def fields_of(model):
    return [(field["name"], field["kind"]) for field in model.info()["fields"]]


@pytest.fixture(scope="module")
def model():
    return fasttext_app.train(TRAIN, **COLUMNS, **QUICK)


@pytest.fixture(scope="module")
def titled():
    rows = [without(row, "country", "price") for row in TRAIN]
    return fasttext_app.train(rows, **QUICK)


def test_every_field_is_learned(model):
    assert fields_of(model) == [
        ("title", "text"),
        ("body", "text"),
        ("country", "category"),
        ("price", "number"),
    ]
    assert model.evaluate(TEST).headline()["P@1"] >= 0.95


def test_joined_columns_cannot_tell_where_a_word_is():
    rows = [row for row in TRAIN if row["label"] in ("top", "low")]
    joined = fasttext_app.train(rows, text_column=["title", "body"], separate_fields=False, **QUICK)
    assert fields_of(joined) == []
    whole = [f"{row['title']} {row['body']}" for row in TEST]
    np.testing.assert_array_equal(joined.probabilities(TEST), joined.probabilities(whole))


def test_every_form_of_a_table_gives_the_same_answers(model, tmp_path):
    expected = model.probabilities(TEST)
    table = pa.Table.from_pylist(TEST)
    for form in (table, table.to_pandas(), table.to_pydict()):
        np.testing.assert_array_equal(model.probabilities(form), expected)
    np.testing.assert_allclose(model.probabilities(TEST[0]), expected[0], atol=1e-6)
    assert model.predict(TEST[0]).label == model.predict(TEST)[0].label
    assert model.embed(TEST[0]).ndim == 1

    renamed = table.rename_columns(["a", "b", "c", "d", "e"])
    names = {"text_column": ["a", "b"], "category_column": "c", "number_column": "d"}
    np.testing.assert_array_equal(model.probabilities(renamed, **names), expected)
    swapped = model.probabilities(table, text_column=["body", "title"])
    np.testing.assert_array_equal(swapped, expected)

    model.save(tmp_path / "m.safetensors")
    for copy in (fasttext_app.load(tmp_path / "m.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.probabilities(TEST), expected)


def test_a_plain_string_fills_every_text_field(model):
    text = "urgent parcel"
    row = {"title": text, "body": text}
    np.testing.assert_array_equal(model.probabilities(text), model.probabilities(row))
    assert model.predict(row) == model.predict([text])[0]
    texts = [text, "жщъ", "urgnet", "?", *(row["body"] for row in TEST[:9])]
    for each, expected in zip(texts, model.predict(texts, threshold=0), strict=True):
        alone = model.predict(each, threshold=0)  # One string has a path of its own.
        assert alone.labels == expected.labels
        assert alone.probabilities == pytest.approx(expected.probabilities, abs=1e-6)


@pytest.mark.parametrize(
    "cells",
    [{"country": "Narnia"}, {"country": None}, {"country": " "}, {"price": "N/A"}, {"price": ""}],
)
def test_an_unseen_or_missing_value_adds_nothing(model, cells):
    row = without(TEST[0], "country", "price")
    np.testing.assert_array_equal(model.probabilities(row | cells), model.probabilities(row))


def test_a_category_is_normalised_and_a_number_beyond_the_data_takes_the_last_bin(model):
    row = without(TEST[0], "country", "price")
    for first, second in (
        ({"country": "Peru"}, {"country": " PERU "}),
        ({"price": 989}, {"price": "1e9"}),
    ):
        assert model.predict(row | first) == model.predict(row | second) != model.predict(row)


def test_a_code_matches_when_pandas_writes_it_as_a_float(tmp_path):
    codes = {"Peru": 10, "uk": 1, "ie": 0}
    train, test = ([r | {"country": codes[r["country"]]} for r in rows] for rows in (TRAIN, TEST))
    model = fasttext_app.train(train, **COLUMNS, **QUICK)
    floats = [row | {"country": f"{row['country']}.0"} for row in test]
    np.testing.assert_array_equal(model.probabilities(floats), model.probabilities(test))
    assert model.predict(test[0] | {"country": "1.0"}) != model.predict(test[0] | {"country": 10})


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_an_older_model_is_compared_on_its_own_columns(model, titled, tmp_path, name):
    joined = fasttext_app.train(TRAIN, **COLUMNS, separate_fields=False, **QUICK)
    models = model, titled, joined, fasttext_app.train(TRAIN, text_column="title", **QUICK)
    path = written(TEST, tmp_path / name)
    for new, old in permutations(models, 2):
        found = new.evaluate(path, against=old, by="country")
        assert found.against.old.headline() == old.evaluate(path).headline()
        assert set(found.groups) == {"Peru", "uk", "ie"}


def test_what_does_not_fit_is_refused(model, titled, tmp_path):
    with pytest.raises(UserError, match=r"line 2: 'price' holds '\$5', which is not a number"):
        model.predict([TEST[0], TEST[1] | {"price": "$5"}])
    with pytest.raises(UserError, match="has no 'title'"):
        model.predict(without(TEST[0], "title"))
    with pytest.raises(UserError, match="category columns, which are none"):
        titled.predict(TEST, category_column="country")
    with pytest.raises(UserError, match="'label' in two roles"):
        fasttext_app.train(TRAIN, category_column="label")
    with pytest.raises(UserError, match="fields"):
        model.export(tmp_path / "m.bin")


def test_a_title_is_used_with_no_flags_and_may_be_absent(titled, caplog):
    assert fields_of(titled) == [("title", "text"), ("body", "text")]
    body = TEST[0]["body"]
    for row in ({"body": body}, {"body": body, "title": ""}, {"text": body, "id": 1}):
        np.testing.assert_array_equal(titled.probabilities(row), titled.probabilities(body))
    assert titled.predict({"title": "urgent parcel", "body": ""}).label == "top"
    with caplog.at_level(logging.INFO):
        fasttext_app.train(TRAIN[:50], **QUICK)
    notice = "text from 'title' and 'body', labels from 'label'. Not used: 'country', 'price'."
    assert notice in caplog.text


@pytest.mark.parametrize(
    "form", ["About {label}", "{label}_{number}.txt", "About {label} {number}"]
)
def test_a_title_that_may_give_the_label_away_is_not_used(form):
    rows = [row | {"title": form.format(number=n, **row)} for n, row in enumerate(TRAIN[:100])]
    assert fields_of(fasttext_app.train(rows, **QUICK)) == []


def test_a_title_that_names_one_of_many_labels_is_not_used():
    chance = random.Random(0)
    names = [f"{first} {second}" for first in WORDS for second in WORDS] * 2
    rows = [
        {"subject": name, "text": phrase(chance, 5), "label": name.replace(" ", "")}
        for name in names
    ]
    assert fields_of(fasttext_app.train(rows, **QUICK)) == []
    free = [row | {"subject": phrase(chance, 4)} for row in rows]
    assert fields_of(fasttext_app.train(free, **QUICK)) == [("subject", "text"), ("text", "text")]


def test_fasttexts_recipe_keeps_one_text():
    for columns in ({}, {"text_column": ["title", "body"]}):
        assert fields_of(fasttext_app.train(TRAIN, config="fasttext", **columns, **QUICK)) == []


def test_a_column_that_tells_nothing_does_not_drown_the_text():
    chance = random.Random(0)
    rows = [row | {"noise": chance.choice("abc"), "more": chance.choice("xy")} for row in TRAIN]
    names = {"text_column": ["title", "body", "more"], "category_column": ["country", "noise"]}
    encoder = classifier_of(fasttext_app.train(rows, **names, **QUICK)).encoder
    weights = {field.name: field.weight for field in encoder.fields}
    assert max(weights["noise"], weights["more"]) < 0.15 < 0.6 < weights["country"]


def test_no_file_spells_a_rare_value(tmp_path):
    secret = {"title": "zqtitle word", "country": "zq@example.org", "price": 123456.78}
    rows = [*TRAIN, TRAIN[0] | secret]
    fasttext_app.train(rows, **COLUMNS, **QUICK).save(tmp_path / "m.safetensors")
    fasttext_app.prepare(rows, out=tmp_path / "folder", **COLUMNS)
    for path in (tmp_path / "m.safetensors", *(tmp_path / "folder").iterdir()):
        assert not re.search(rb"zqtitle|zq@|123456", path.read_bytes())


def test_a_prepared_folder_holds_the_fields(model, tmp_path):
    fasttext_app.prepare(TRAIN, out=tmp_path / "train", **COLUMNS)
    fasttext_app.prepare(TEST, out=tmp_path / "test", like=tmp_path / "train")
    trained = fasttext_app.train(tmp_path / "train", **QUICK)
    assert trained.info()["fields"] == model.info()["fields"]
    assert trained.evaluate(tmp_path / "test") == trained.evaluate(TEST)
    assert trained.evaluate(TEST).headline()["P@1"] >= 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"valid": 0.2, "refit": True, "calibrate": True},
        {"valid": TEST},
        {"calibrate": True},
        {"memory": "1MB"},
        {"ngram_dim": 8, "ngram_combiner": "sqrtn"},
        {"engine": "torch", "batch_size": 16},
        {"loss": "sampled"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_every_way_of_training_learns_the_fields(options):
    trained = fasttext_app.train(TRAIN, **COLUMNS, **QUICK | options)
    assert trained.evaluate(TEST).headline()["P@1"] >= 0.9


def test_a_continued_model_keeps_its_fields(model, tmp_path):
    model.save(tmp_path / "m.safetensors")
    rows = [row | {"body": f"{row['body']} newword"} for row in rows_of(100, seed=2)]
    continued = fasttext_app.train(rows, init=tmp_path / "m.safetensors", **QUICK)
    assert continued.info()["fields"] == model.info()["fields"]
    assert continued.evaluate(TEST).headline()["P@1"] >= 0.95


def test_a_compressed_model_keeps_its_fields(model):
    small = model.compress("20KB", valid=TEST)
    assert small.evaluate(TEST).headline()["P@1"] >= 0.93
    assert model.compress().evaluate(TEST).headline()["P@1"] >= 0.93


def test_an_explanation_divides_the_score_by_field(model):
    row = {"title": "urgent parcel", "body": "the parcel", "country": "uk", "price": 7}
    found = model.explain(row)
    assert found.text == "urgent parcel\nthe parcel\nuk\n7"
    assert [token.field for token in found.tokens] == [
        *["title"] * 2,
        *["body"] * 2,
        "country",
        "price",
    ]
    assert all(found.text[token.start : token.stop] == token.text for token in found.tokens)
    assert max(found.tokens, key=lambda token: token.contribution).text == "urgent"
    plain = model.explain("urgent parcel")
    assert (plain.text, len(plain.tokens)) == ("urgent parcel", 2)
    for each in (found, plain):
        shares = sum(token.contribution for token in each.tokens)
        assert shares == pytest.approx(sum(each.fields.values()), abs=1e-5)
        assert each.bias + shares == pytest.approx(each.score, abs=1e-2)


def test_the_report_highlights_a_mistakes_fields(model, tmp_path):
    row = {"title": "order", "body": "cable", "country": "Peru", "price": 7, "label": "top"}
    model.evaluate([*TEST, row], report=tmp_path / "report.html")
    assert re.search(r'<mark class="for[^>]*>Peru</mark>', (tmp_path / "report.html").read_text())


def test_a_text_is_known_if_any_of_its_fields_is(model):
    foreign = "жщъ ыэю"
    assert model.predict({"title": foreign, "body": foreign, "country": "uk"}).label is None
    assert model.predict({"title": "urgent parcel", "body": foreign}).label == "top"


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv", "rows.parquet"])
def test_files_are_labelled_and_scored_as_in_python(model, tmp_path, name):
    rows = [without(row, "label") for row in TEST]
    rows[1] = rows[1] | {"country": None, "price": None}
    path = written(rows, tmp_path / name)
    expected = model.predict(rows, k=1)
    model.predict_file(path, out=tmp_path / "labels.jsonl")
    lines = (tmp_path / "labels.jsonl").read_text().splitlines()
    assert [json.loads(line)["labels"] for line in lines] == [it.labels for it in expected]

    model.save(tmp_path / "m.safetensors")
    fasttext_app.score(tmp_path / "m.safetensors", path, tmp_path / "out")
    readers = {".csv": pyarrow.csv.read_csv, ".parquet": pyarrow.parquet.read_table}
    scored = tmp_path / "out" / name
    if scored.suffix == ".jsonl":
        found = [json.loads(line) for line in scored.read_text().splitlines()]
    else:
        found = readers[scored.suffix](scored).to_pylist()
    probabilities = [row["probability"] for row in found]
    assert probabilities == pytest.approx([it.probability for it in expected], abs=1e-5)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv", "rows.parquet"])
def test_score_takes_renamed_fields_and_sets_a_wrong_number_aside(model, tmp_path, name):
    rows = [
        {"title": it["title"], "body": it["body"], "land": it["country"], "cost": str(it["price"])}
        for it in TEST[:20]
    ]
    path = written([*rows[:3], rows[0] | {"cost": "ask us"}, *rows[3:]], tmp_path / name)
    model.save(saved := tmp_path / "m.safetensors")
    names = {"category_column": "land", "number_column": "cost"}
    with pytest.raises(UserError, match=r"line [45]: 'cost' holds 'ask us'.*skip"):
        fasttext_app.score(saved, path, tmp_path / "out", **names)
    counts = fasttext_app.score(saved, path, tmp_path / "out", **names, on_error="skip")
    assert (counts.kept, counts.rejected, counts.damaged) == (20, 1, 0)
    (rejected,) = (tmp_path / "out" / "_rejected").iterdir()
    assert rows[0]["body"] in json.loads(rejected.read_text())["content"]
    scored = tmp_path / "out" / name  # Each row has its own label, which the model agrees with.
    found = model.evaluate(scored, **names, label_column="label")
    assert (found.examples, found.precision_at_k) == (20, 1)


def test_a_row_of_a_data_frame_is_one_example(model):
    frame = pa.Table.from_pylist(TEST[:3]).to_pandas()
    assert frame.apply(model.predict, axis=1).tolist() == list(map(model.predict, TEST[:3]))
    assert model.probabilities(frame.iloc[0]).ndim == model.embed(frame.iloc[0]).ndim == 1
    assert model.explain(frame.iloc[0]) == model.explain(TEST[0])
    assert len(model.predict(frame.set_index("country").body)) == 3


def test_raw_validation_data_is_read_by_a_prepared_folders_columns(tmp_path):
    train, test = (
        [without(row, "label") | {"kind": row["label"]} for row in rows] for rows in (TRAIN, TEST)
    )
    fasttext_app.prepare(train, out=tmp_path / "train", **COLUMNS, label_column="kind")
    trained = fasttext_app.train(tmp_path / "train", valid=test, threads=1)
    assert trained.info()["card"]["held_out"]["value"] >= 0.95


def test_a_blended_models_settings_can_continue_it():
    first = fasttext_app.train(TRAIN[:100], **COLUMNS, threads=1)
    second = fasttext_app.train(TEST, config=first, init=first, **QUICK)
    assert [it.info()["settings"]["solver"] for it in (first, second)] == ["blend", "sgd"]


def test_a_huge_field_gets_the_weights_of_a_listed_one(model):
    row = TEST[0] | {"title": "urgent parcel " * 30_000}
    first, second = model.probabilities([row, TEST[1]])
    assert model.labels[first.argmax()] == model.explain(row).label
    np.testing.assert_allclose(first.max(), model.explain(row).probability, atol=1e-4)
    np.testing.assert_allclose(second, model.probabilities(TEST[1]), atol=1e-6)


def test_a_long_text_takes_character_ngrams_from_its_start():
    chance = random.Random(0)
    labels = ["refunding", "delivering"] * 30
    texts = [f"{label} {phrase(chance, 200)}" for label in labels]
    trained = fasttext_app.train(texts, labels, **QUICK)
    settings = trained.info()["settings"]
    assert (settings["char_ngrams"], settings["char_ngram_bytes"]) == ((2, 5), 1000)
    assert [trained.predict(word, k=1).label for word in ("refunded", "delivery")] == labels[:2]
    late = [trained.explain(f"{'x ' * 500}{word}") for word in ("refunded", "delivery")]
    assert [found.tokens[-1].contribution for found in late] == [0, 0]


def test_the_estimators_read_a_data_frame_by_its_types_or_by_name():
    from sklearn.base import clone

    from fasttext_app.sklearn import FastTextClassifier, FastTextRegressor

    train, test = (pa.Table.from_pylist(rows).to_pandas() for rows in (TRAIN, TEST))
    features = train.drop(columns="label").astype({"country": "category"})
    by_type = FastTextClassifier(**QUICK).fit(features, train.label)
    by_name = clone(FastTextClassifier(**COLUMNS, **QUICK)).fit(train, train.label)
    for estimator in (by_type, by_name):
        assert [kind for _, kind in fields_of(estimator.model_)] == [
            *["text"] * 2,
            "category",
            "number",
        ]
        assert estimator.score(test, test.label) >= 0.95
        assert len(estimator.predict_proba(["urgent parcel"])) == 1
    unnamed, new = (frame[["title", "body"]].set_axis([0, 1], axis=1) for frame in (train, test))
    regressor = FastTextRegressor(threads=1).fit(unnamed, train.label == "top")
    assert regressor.score(new, test.label == "top") > 0.8
    with pytest.raises(UserError, match="raw texts"):
        FastTextClassifier().fit(train[["price"]].assign(more=1), train.label)


def test_a_teachers_pool_has_the_fields_too(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(len(WORDS) + 1, 4))
    lines = [
        f"{word} {' '.join(map(str, row))}"
        for word, row in zip([*WORDS, "urgent"], vectors, strict=True)
    ]
    (tmp_path / "words.vec").write_text("\n".join([f"{len(lines)} 4", *lines, ""]))
    pool = [without(row, "label", "price") for row in rows_of(60, seed=3)]
    taught = {"teacher": tmp_path / "words.vec", "unlabelled": pool, "threads": 1}
    student = fasttext_app.train(TRAIN, **COLUMNS, **taught)
    assert len(fields_of(student)) == 4
    assert student.evaluate(TEST).headline()["P@1"] >= 0.9
    named = fasttext_app.train(label_names=["parcel", "invoice"], **taught)
    assert fields_of(named) == [("title", "text"), ("body", "text")]


def test_tune_check_and_tables_of_predictions_use_the_fields(model):
    assert (
        fasttext_app.tune(TRAIN, seconds=0.01, **COLUMNS, threads=1)
        .evaluate(TEST)
        .headline()["P@1"]
        >= 0.95
    )
    assert fasttext_app.check(TRAIN[:200], test=TRAIN[:3], **COLUMNS, threads=1).overlap_count == 3
    labels = model.predict_table(pa.Table.from_pylist(TEST).drop_columns("label"))["label"]
    assert labels.to_pylist() == [each.label for each in model.predict(TEST)]
