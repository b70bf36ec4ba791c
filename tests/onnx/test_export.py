import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import fasttext_app
from fasttext_app import Model, UserError
from fasttext_app.model.tree import paths_of
from tests.compat.oracle import assert_same_probabilities, fit
from tests.helpers import FIXTURES, TEST, TRAIN, classifier_of, examples_of, shared, succeeds
from tests.onnx.runtime import TEXTS, metadata_of, outputs_of, padded, session_of
from tests.test_fields import COLUMNS, rows_of

EXAMPLES = texts, labels = examples_of(TRAIN)
STORED = sorted([*FIXTURES.glob("*.safetensors"), *FIXTURES.glob("*/model*.safetensors")])
FOREIGN = ["Где моя посылка?!", "我的包裹在哪里。", "parcles", "zq", "... !"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def exported(model, path):
    model.export(path)
    return session_of(path)


def assert_same(model, path):
    session = exported(model, path)
    np.testing.assert_allclose(outputs_of(session, TEXTS), model.probabilities(TEXTS), atol=2e-5)
    assert metadata_of(session)["labels"] == model.labels
    if classifier_of(model).familiarity:
        answered = [bool(each.labels) for each in model.predict(TEXTS + FOREIGN, threshold=0)]
        assert outputs_of(session, TEXTS + FOREIGN, 1).tolist() == answered
    return session


def operators_in(graph):
    for node in graph.node:
        yield node.domain, node.op_type
        for attribute in node.attribute:
            yield from operators_in(attribute.g)


def test_the_command_writes_a_valid_graph_of_standard_operators(model, model_file, path):
    succeeds("export", model_file, "--out", path)
    onnx.checker.check_model(path, full_check=True)
    assert all(onnx.defs.has(name, domain) for domain, name in operators_in(onnx.load(path).graph))
    session = session_of(path)
    ports = [(p.name, p.type, p.shape) for p in (*session.get_inputs(), *session.get_outputs())]
    assert ports == [
        ("text", "tensor(uint8)", ["texts", "bytes"]),
        ("probabilities", "tensor(float)", ["texts", len(model.labels)]),
        ("known", "tensor(bool)", ["texts"]),
    ]
    assert metadata_of(session) == {
        "labels": model.labels,
        "normalize": True,
        "task": "single_label",
    }
    written = path.read_bytes()
    fasttext_app.load(model_file).export(path)
    assert path.read_bytes() == written


def test_a_text_gets_the_same_alone_as_in_a_batch(model, path):
    session = assert_same(model, path)
    alone = np.concatenate([outputs_of(session, [text]) for text in TEXTS])
    np.testing.assert_allclose(alone, outputs_of(session, TEXTS), atol=1e-6)
    assert outputs_of(session, []).shape == (0, len(model.labels))
    long = [" ".join(texts) * 3]
    np.testing.assert_allclose(outputs_of(session, long), model.probabilities(long), atol=2e-5)


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: str(stored.relative_to(FIXTURES)))
def test_stored_models_export(stored, path):
    assert_same(fasttext_app.load(stored), path)


@pytest.mark.parametrize(
    "settings",
    [
        {"config": "two-tables", "char_ngrams": "2-3"},
        {"config": "two-tables", "word_ngrams": 1, "char_ngrams": 0},
        {"config": "fasttext", "buckets": 500, "dim": 4},
        {"ngram_dim": 4, "dim": 6, "ngram_combiner": "sqrtn", "loss": "hs"},
        {"separate_chars": False, "buckets": 3000, "combiner": "mean", "loss": "ns"},
        {"weighting": "count", "max_words": 20, "normalize": False, "precision": "float32"},
    ],
    ids=str,
)
def test_every_layout_exports_whole_and_compressed(settings, path):
    model = fasttext_app.train(*EXAMPLES, calibrate=False, **settings)
    assert_same(model, path)
    assert_same(model.compress(), path)


def test_a_compressed_model_stays_small(model, path):
    small = model.compress("40KB")
    small.save(stored := path.with_suffix(".safetensors"))
    assert_same(fasttext_app.load(stored), path)
    assert path.stat().st_size <= 3 * stored.stat().st_size


def test_a_taught_model_knows_its_teachers_words(path, monkeypatch):
    monkeypatch.setenv("FASTTEXT_APP_CACHE", str(path.parent))
    teacher = path.with_suffix(".vec")
    teacher.write_text("4 2\ndog 1 0\npuppy 1 0.1\ncar 0 1\nlorry 0.1 1\n")
    model = fasttext_app.train(["dog", "car"] * 3, ["animal", "vehicle"] * 3, teacher=teacher)
    found = outputs_of(assert_same(model, path), ["puppy", "lorry"])
    assert [model.labels[best] for best in found.argmax(axis=1)] == ["animal", "vehicle"]


def test_a_label_free_model_keeps_its_calibration_and_thresholds(path):
    trained = fasttext_app.train(texts, [[name] * (name != labels[0]) for name in labels])
    head = replace(classifier_of(trained).head, bend=(-1.0, 0.7))
    model = Model(replace(classifier_of(trained), head=head))
    assert abs(model.probabilities(TEXTS) - trained.probabilities(TEXTS)).max() > 0.01
    session, tested = assert_same(model, path), examples_of(TEST)[0]
    metadata = metadata_of(session)
    found = outputs_of(session, tested)
    passing = (found >= metadata["thresholds"]) & (found == found.max(axis=1, keepdims=True))
    given = [sorted(np.array(metadata["labels"])[row]) for row in passing]
    assert given == [sorted(each.labels) for each in model.predict(tested)]
    assert metadata["task"] == "optional_label" and [] in given and any(given)


def test_a_model_of_many_labels_scores_the_same_shortlist(path):
    model = fasttext_app.load(FIXTURES / "shortlist-v4/model.safetensors")
    stored = classifier_of(model)
    tested = [*stored.encoder.vocabulary.words.to_pylist(), *TEXTS]
    found = outputs_of(exported(model, path), tested)
    np.testing.assert_allclose(found, model.probabilities(tested), rtol=1e-3)
    dense = Model(replace(stored, head=replace(stored.head, clusters=None)))
    assert not np.allclose(found, dense.probabilities(tested), rtol=1e-2, atol=0)


def test_a_regression_gives_a_value_for_each_text(path):
    model = fasttext_app.train(texts, [float(len(text)) for text in texts], loss="regression")
    session, tested = exported(model, path), [text for text in TEXTS if text.strip()]
    assert [each.name for each in session.get_outputs()] == ["value"]
    expected = [each.value for each in model.predict(tested)]
    np.testing.assert_allclose(outputs_of(session, tested), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "shrinking"),
    [
        ("softmax", {}),
        ("ova", {"qnorm": True, "dsub": 4}),
        ("hs", {"cutoff": 400, "qnorm": True}),
        ("ns", {"cutoff": 300}),
    ],
)
def test_fasttexts_files_export(loss, shrinking, path):
    theirs = fit(TRAIN, loss=loss, epoch=8)
    theirs.save_model(str(path.with_suffix(".bin")))
    theirs.quantize(**shrinking)
    theirs.save_model(str(path.with_suffix(".ftz")))
    for suffix in (".bin", ".ftz"):
        model = fasttext_app.load(path.with_suffix(suffix))
        found = outputs_of(exported(model, path), TEXTS)
        assert_same_probabilities(found, model.probabilities(TEXTS), loss)
    assert path.stat().st_size <= 3 * path.with_suffix(".ftz").stat().st_size


def test_a_tree_of_one_label_exports(path):
    lines = path.with_suffix(".txt")
    lines.write_text("".join(f"__label__a {text}\n" for text in texts))
    fit(lines, loss="hs", epoch=1).save_model(str(path.with_suffix(".bin")))
    assert_same(fasttext_app.load(path.with_suffix(".bin")), path)


def test_the_language_identifier_exports_small_and_may_lower_the_case(path):
    stored = shared("models/lid.176.ftz")
    model = fasttext_app.load(stored)
    assert not metadata_of(assert_same(model, path))["normalize"]
    assert path.stat().st_size <= 1.1 * stored.stat().st_size
    assert_same(fasttext_app.load(stored, clean="lowercase"), path)
    assert_same(model.compress("100KB", max_loss=100), path)


@pytest.mark.parametrize("count", [2, 3, 4, 6, 18])
def test_a_tree_of_any_depth_is_descended(count, path):
    names = [str(n % count) for n in range(len(texts))]
    trained = classifier_of(fasttext_app.train(texts, names, loss="hs", calibrate=False, epochs=1))
    counts = 3 ** np.arange(count)[::-1]
    assert paths_of(counts).lengths().max() == count - 1
    assert_same(Model(replace(trained, head=replace(trained.head, label_counts=counts))), path)


def test_what_no_graph_can_express_is_refused_with_the_reason(model, model_file, path):
    pieces = fasttext_app.train(*EXAMPLES, tokenizer="sentencepiece", vocab_size=400, epochs=1)
    refusals = {
        "SentencePiece": pieces,
        "remove links": fasttext_app.load(model_file, clean="links"),
        "NFKC": fasttext_app.load(model_file, clean="lowercase"),
        "unsupervised": Model(replace(classifier_of(model), labels=[])),
    }
    for reason, refused in refusals.items():
        with pytest.raises(UserError, match=f"cannot be an ONNX file.*{reason}"):
            refused.export(path)
    assert not path.exists()


def test_a_graph_over_the_formats_limit_is_refused(model, path, monkeypatch):
    model.export(path)
    written = path.read_bytes()
    for limit in (len(written) - 1, 1000):  # The whole graph is over it, or the weights alone.
        monkeypatch.setattr("fasttext_app.export.onnx.graph.MAX_BYTES", limit)
        with pytest.raises(UserError, match=r"2 GB.*compress"):
            model.export(path)
    assert path.read_bytes() == written


def test_without_the_extra_the_error_names_it(model, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UserError, match=r"pip install .*\[onnx\]"):
        model.export(path)


@pytest.mark.parametrize("tokenizer", ["unicode", "fasttext"])
@pytest.mark.parametrize("size", [1, 9, 30])
def test_character_ngrams_come_from_the_start(path, size, tokenizer):
    settings = {"char_ngrams": "1-4", "char_ngram_bytes": size, "tokenizer": tokenizer}
    chinese = ["我的包裹在哪里", "包裹我的哪里在"], labels[:1] * 2
    data = texts + chinese[0], labels + chinese[1]
    assert_same(fasttext_app.train(*data, **settings, calibrate=False), path)


@pytest.mark.parametrize(
    "settings", [COLUMNS, {"category_column": "country"}, COLUMNS | {"config": "fasttext"}]
)
def test_each_field_is_an_input_that_may_be_left_out(path, settings):
    model = fasttext_app.train(rows_of(200), **settings, calibrate=False)
    session = assert_same(model, path)  # Plain strings.
    onnx.checker.check_model(path, full_check=True)
    rows = rows_of(6, seed=1)
    rows[0] |= {"title": " ", "country": "", "price": None}
    rows[1] |= {"body": "Где моя посылка", "country": " PERU ", "price": -1e30}
    rows[2] |= {"country": "united kingdom, the"}
    rows[3] |= {"country": "Peru.0 "}
    rows[4] |= {"country": ".0"}
    rows[5] |= {"country": "0"}
    inputs = {}
    for field in metadata_of(session)["fields"]:
        cells = [row.get(field["name"], f"{row['title']} {row['body']}") for row in rows]
        is_number = field["kind"] == "number"
        encoded = np.array(cells, float) if is_number else padded([*map(str.encode, cells)])
        inputs[field["input"]] = encoded
    found, *known = session.run(None, inputs)
    np.testing.assert_allclose(found, model.probabilities(rows), atol=2e-5)
    assert all(each.all() for each in known)
