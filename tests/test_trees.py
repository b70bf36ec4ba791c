"""Trees of labels: reading, deciding, training, and every way of using such a model."""

import io
import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.tasks.nodes import Nodes, path_of

QUICK = {"threads": 1, "char_ngrams": 0, "buckets": 5000}
LEAVES = {"billing": ["refund", "invoice", "other"], "delivery": ["late", "other"], "spam": [""]}
LEVELS = {"parent_column": "queue", "label_column": "topic"}
VAGUE = "billing1 billing2 billing3"  # Plainly of one queue, but of no topic.


def tickets(count, seed):
    """Each queue and each topic has its own words. Some texts lack their topic's."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        queue = rng.choice(list(LEAVES))
        topic = rng.choice(LEAVES[queue])
        words = [f"{queue}{rng.randrange(6)}" for _ in range(2)]
        words += [f"filler{rng.randrange(40)}" for _ in range(4)]
        if topic and rng.random() < 0.7:
            words.append(f"{topic}{rng.randrange(3)}")
        rows.append({"text": " ".join(words), "queue": queue, "topic": topic})
    return pa.Table.from_pylist(rows)


def paths_in(table, separator=" > "):
    pairs = zip(table["queue"].to_pylist(), table["topic"].to_pylist(), strict=True)
    return [separator.join(filter(None, pair)) for pair in pairs]


TRAIN, TEST = tickets(400, 0), tickets(150, 1)
TEXTS = TEST["text"].to_pylist()


@pytest.fixture(scope="module")
def model():
    return fasttext_app.train(TRAIN, **LEVELS, **QUICK)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "tree.safetensors")
    pyarrow.csv.write_csv(TEST, tmp_path / "test.csv")
    return tmp_path / "tree.safetensors"


def reference(labels, probabilities, threshold):
    """The names and the probabilities of one text's path, in plain Python."""
    paths = [tuple(label.split("/")) for label in labels]

    def total(start, exact=False):
        pairs = zip(paths, probabilities, strict=True)
        return sum(p for path, p in pairs if (path if exact else path[: len(start)]) == start)

    at = ()
    while True:
        children = {path[: len(at) + 1] for path in paths if path[: len(at)] == at != path}
        best = max(children, key=total, default=None)
        if best is None or total(at, exact=True) > total(best) or total(best) < threshold:
            return at, [total(at[: length + 1]) for length in range(len(at))]
        at = best


@pytest.mark.parametrize("seed", range(8))
def test_random_trees_decide_as_the_reference_does(seed):
    rng = np.random.default_rng(seed)
    labels = sorted({"/".join(rng.choice([*"abc"], rng.integers(1, 5))) for _ in range(12)})
    nodes = Nodes(labels, "/")
    probabilities = rng.dirichlet(np.full(len(labels), 0.3), 30).astype(np.float32)
    true = rng.integers(len(labels), size=30)
    thresholds = np.array([0, 0.3, 0.6, 0.9])
    counts = nodes.counts_by_threshold(probabilities, np.eye(len(labels))[true] > 0, thresholds)
    for threshold, answered, right in zip(thresholds, *counts, strict=True):
        steps = nodes.rank(probabilities, 1, threshold, None).steps
        wanted = [reference(labels, row, threshold) for row in probabilities]
        names = [path[:length] for path, _ in wanted for length in range(1, len(path) + 1)]
        assert [nodes.paths[node] for node in steps.values] == names
        assert steps.weights == pytest.approx([p for _, own in wanted for p in own], abs=1e-5)
        given = [(path, nodes.paths[at]) for (path, _), at in zip(wanted, true) if path]  # noqa: B905
        assert answered == len(given)
        assert right == sum(whole[: len(path)] == path for path, whole in given)


def test_a_path_keeps_its_spelling_and_drops_blank_names():
    assert path_of("/Arts / Music", "/") == ("Arts", "Music")
    assert Nodes(["/Arts / Music", "/News"], "/").names == ["/Arts / Music", "/News", "/Arts"]


def test_a_node_is_its_whole_path(model):
    assert set(model.labels) == set(paths_in(TRAIN))
    found = model.predict("delivery1 delivery2 other1")
    assert (found.label, found.path) == ("delivery > other", ["delivery", "other"])
    assert model.predict("billing1 billing2 other1").path == ["billing", "other"]
    assert model.predict("spam1 spam2").path == ["spam"]
    assert model.predict(["", "qqq"])[0].path == model.predict("qqq").path == []


def test_a_level_has_the_sum_of_the_probabilities_under_it(model):
    for found, row in zip(model.predict(TEXTS), model.probabilities(TEXTS), strict=True):
        under = [label.startswith(found.path[0]) for label in model.labels]
        assert found.path_probabilities[0] == pytest.approx(row[under].sum(), abs=1e-5)
        assert (
            found.probability
            == found.path_probabilities[-1]
            == row[model.labels.index(found.label)]
        )


def test_an_unsure_leaf_falls_back_to_its_ancestor(model):
    assert len(model.predict(VAGUE).path) == 2
    for rule in ({"threshold": 0.8}, {"precision": 0.97}):
        found = model.predict(VAGUE, **rule)
        assert (found.labels, found.path) == (["billing"], ["billing"])
        assert model.predict_table([VAGUE], **rule)["label"].to_pylist() == ["billing"]
    answers = model.predict(TEXTS, precision=0.97)
    pairs = zip(answers, paths_in(TEST), strict=True)
    assert np.mean([true.startswith(found.label) for found, true in pairs]) >= 0.95


def test_ranks_and_chosen_nodes(model):
    ranked = model.predict(VAGUE, k=-1)
    assert ranked.label == model.predict(VAGUE).label
    assert sorted(ranked.labels) == sorted(model.labels)
    assert model.predict(VAGUE, k=2).labels == ranked.labels[:2]
    chosen = model.predict(VAGUE, label=["delivery", "billing"])
    assert chosen.path == ["billing"]
    assert chosen.probability == ranked.path_probabilities[0]
    assert model.explain(VAGUE).label == ranked.label


def test_parents_are_learned_where_each_label_has_one_example():
    table = tickets(240, 2)
    # One queue has two common labels, and each row of the others has a label of its own.
    queues = table["queue"].to_pylist()
    topics = [str(row % 2 if queue == "spam" else row) for row, queue in enumerate(queues)]
    table = table.set_column(2, "topic", pa.array(topics))
    scores = fasttext_app.train(table, **LEVELS, **QUICK).evaluate(TEST)
    assert scores.precision_at_k == 0  # No test label is known, but its parent is.
    assert scores.tree.levels[0].precision > 0.97


def test_a_tree_is_the_product_of_its_levels():
    settings = {"calibrate": False, "solver": "dual", **QUICK}
    tree = fasttext_app.train(TRAIN, **LEVELS, **settings)
    leaves = fasttext_app.train(TRAIN["text"], paths_in(TRAIN), **settings)
    parents = fasttext_app.train(TRAIN, label_column="queue", **settings)
    queues = [label.split(" > ")[0] for label in tree.labels]
    counts = [TRAIN["queue"].to_pylist().count(queue) for queue in queues]
    evidence = parents.probabilities(TEXTS)[:, list(map(parents.labels.index, queues))] / counts
    product = leaves.probabilities(TEXTS) * evidence
    wanted = product / product.sum(axis=1, keepdims=True)
    assert tree.probabilities(TEXTS) == pytest.approx(wanted, abs=2e-3)


def test_levels_that_were_pruned_apart_still_add_up(monkeypatch):
    monkeypatch.setattr("fasttext_app.training.finalize.stored_rows", lambda *_: 60)
    model = fasttext_app.train(TRAIN, **LEVELS, **QUICK, calibrate=False)
    assert model.info()["tables"][0][0] == 60
    assert model.evaluate(TEST).tree.levels[0].precision > 0.97


def test_labels_are_split_only_on_request():
    texts, labels = TRAIN["text"].to_pylist(), paths_in(TRAIN, "/")
    assert fasttext_app.train(texts, labels, **QUICK).predict(VAGUE).path is None
    tree = fasttext_app.train(
        texts, [f"all/{name}" for name in labels], tree_separator="/", **QUICK
    )
    assert tree.predict(VAGUE, threshold=0.8).label == "all/billing"


@pytest.mark.parametrize(
    "settings",
    [
        {"calibrate": False},
        {"valid": 0.2, "refit": True},
        {"valid": TEST},
        {"loss": "sampled"},
        {"ngram_dim": 8},
        {"class_weights": "balanced", "solver": "dual"},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_other_ways_of_training(settings):
    model = pickle.loads(pickle.dumps(fasttext_app.train(TRAIN, **LEVELS, **QUICK, **settings)))
    scores = model.evaluate(TEST)
    assert scores.tree.levels[0].precision > 0.97
    if settings.get("valid") is TEST:
        settings = {"valid": (TEXTS, paths_in(TEST))}
    flat = fasttext_app.train(TRAIN["text"], paths_in(TRAIN), **QUICK, **settings)
    assert scores.precision_at_k > flat.evaluate(TEXTS, paths_in(TEST)).precision_at_k - 0.03


def test_evaluate_and_the_report_score_each_level(saved, tmp_path):
    model = fasttext_app.load(saved)
    scores = model.evaluate(tmp_path / "test.csv", threshold=0.8, report=tmp_path / "page.html")
    true = [label.split(" > ") for label in paths_in(TEST)]
    given = [found.path for found in model.predict(TEXTS, threshold=0.8)]
    for depth, level in enumerate(scores.tree.levels, 1):
        right = [
            a[:depth] == b[:depth] for a, b in zip(given, true, strict=True) if len(a) >= depth
        ]
        assert level.examples == sum(len(path) >= depth for path in true)
        assert level.precision == pytest.approx(np.mean(right))
        assert level.recall == pytest.approx(sum(right) / level.examples)
    assert scores.tree.answered == pytest.approx(np.mean(list(map(bool, given))))
    assert "answered at some level" in (tmp_path / "page.html").read_text("utf-8")
    assert model.evaluate(TEXTS, paths_in(TEST), threshold=0.8).tree == scores.tree


def test_files_of_predictions(model, tmp_path):
    texts = [VAGUE, "billing1 refund1", ""]
    wanted = [found.path for found in model.predict(texts, threshold=0.8)]
    for _ in range(2):  # The second time, each replaces its own kind.
        for name in ("out.jsonl", "out.parquet"):
            model.predict_file(text=texts, out=tmp_path / name, threshold=0.8)
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [row["path"] for row in rows] == wanted == [["billing"], ["billing", "refund"], []]
    assert rows == pq.read_table(tmp_path / "out.parquet").to_pylist()
    model.predict_file(text=texts, out=(stream := io.BytesIO()), threshold=0.8)
    cells = [line.partition("\t")[0] for line in stream.getvalue().decode().splitlines()]
    assert cells == ["billing", "billing > refund", ""]


@pytest.mark.parametrize("options", [{}, {"threshold": 0.8}, {"k": 2}, {"label": "billing"}])
def test_a_table_of_predictions_has_the_paths(model, options):
    texts = [VAGUE, "billing1 refund1", ""]
    table = model.predict_table(texts, **options)
    first = ["labels", "probabilities"] if "k" in options else ["label", "probability"]
    assert table.column_names == [*first, "path", "path_probabilities"]
    for row, found in zip(table.to_pylist(), model.predict(texts, **options), strict=True):
        assert row == {name: getattr(found, name) for name in row}
    assert model.predict_table([], **options).schema == table.schema


def test_an_interrupted_tree_resumes_to_the_same_model(tmp_path):
    def interrupt(progress):
        if progress.epoch > 2:
            raise KeyboardInterrupt

    settings = {**LEVELS, **QUICK, "epochs": 4}
    whole = fasttext_app.train(TRAIN, **settings)
    settings |= {"checkpoint": tmp_path, "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        fasttext_app.train(TRAIN, **settings, progress=interrupt)
    epochs = []
    resumed = fasttext_app.train(TRAIN, **settings, progress=lambda at: epochs.append(at.epoch))
    assert min(epochs) > 1
    assert resumed.predict(TEXTS, precision=0.95) == whole.predict(TEXTS, precision=0.95)


def test_the_server_gives_paths(model):
    pytest.importorskip("pydantic")
    from fasttext_app.serving.handler import Handler
    from fasttext_app.serving.schemas import PredictRequest

    body = b"".join(Handler(model).predict(PredictRequest(texts=[VAGUE], threshold=0.8)))
    assert json.loads(body)["predictions"] == [vars(model.predict(VAGUE, threshold=0.8))]


def test_score_gives_paths_and_keeps_a_branch(model, saved, tmp_path):
    def scored(name, **options):
        fasttext_app.score(saved, tmp_path / "test.csv", out=tmp_path / name, **options)
        return pyarrow.csv.read_csv(tmp_path / name / "test.csv")

    answers = model.predict(TEXTS, k=2)
    both = scored("all", k=2)
    assert both["label"].to_pylist() == [found.labels[0] for found in answers]
    assert both["label_2"].to_pylist() == [found.labels[1] for found in answers]
    with pytest.raises(UserError, match=r"is a branch .* also pass `label`"):
        scored("table", keep_above={"billing": 0.5})
    kept = scored("billing", label="billing", keep_above=0.5)
    assert scored("table", label="billing", keep_above={"billing": 0.5}) == kept
    assert kept["text"].to_pylist() == [
        text for text, found in zip(TEXTS, answers, strict=True) if found.path[0] == "billing"
    ]


@pytest.mark.parametrize("valid", [None, TEST], ids=["alone", "valid"])
def test_a_compressed_tree_is_a_tree(model, valid):
    small = pickle.loads(pickle.dumps(model.compress(valid=valid)))
    assert small.predict(VAGUE, precision=0.95).path == ["billing"]


def test_onnx_gives_the_same_paths(model, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model.export(tmp_path / "tree.onnx")
    session = runtime.InferenceSession(tmp_path / "tree.onnx")
    names = json.loads(session.get_modelmeta().custom_metadata_map["nodes"])
    rows = np.array([text.encode() for text in TEXTS])
    inputs = {"text": rows.view(np.uint8).reshape(len(rows), -1)}
    paths, probabilities = session.run(["path", "path_probabilities"], inputs)
    for found, path, along in zip(model.predict(TEXTS), paths, probabilities, strict=True):
        assert names[path[path >= 0][-1]] == found.label
        assert along == pytest.approx([*found.path_probabilities, 0][:2], abs=1e-3)


def test_a_prepared_folder_remembers_its_tree(tmp_path):
    fasttext_app.prepare(TRAIN, out=tmp_path / "train", **LEVELS, **QUICK)
    fasttext_app.prepare(TEST, out=tmp_path / "test", like=tmp_path / "train", label_column="topic")
    model = fasttext_app.train(tmp_path / "train", threads=1)
    assert model.predict(VAGUE, threshold=0.8).path == ["billing"]
    assert model.evaluate(tmp_path / "test").tree == model.evaluate(TEST, label_column="topic").tree


def with_row(queue, topic):
    row = pa.table({"text": ["one more"], "queue": [queue], "topic": [topic]})
    return pa.concat_tables([TRAIN, row])


def test_a_name_at_any_level_can_be_skipped():
    model = fasttext_app.train(
        with_row("billing", "nan"), **LEVELS, skip_label=["nan", "delivery"], **QUICK
    )
    assert set(model.labels) == {path for path in paths_in(TRAIN) if "delivery" not in path}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (with_row("", "late"), LEVELS, "line 401: 'late' stands under a blank level"),
        (with_row("a > b", "late"), LEVELS, "line 401: .* two ways"),
        (with_row("billing", "['a', 'b']"), LEVELS, "line 401: a cell has several"),
        (with_row("billing", "nan"), LEVELS, "may stand for a missing value"),
        (TRAIN, {"parent_column": "queue", "label_column": "queue"}, "column"),
        (TRAIN, {"label_column": "queue", "tree_separator": "/"}, "No label, such as"),
        (TRAIN, {**LEVELS, "loss": "ova"}, "needs a softmax"),
        (TRAIN, {**LEVELS, "loss": "regression"}, "A regression has no tree"),
        (TRAIN, {**LEVELS, "distributed": True}, "cannot be trained with torchrun"),
        (TEXTS, {"labels": [["a/b", "c/d"], ["a/b"]] * 75, "tree_separator": "/"}, "one path"),
        (TEXTS, {"labels": paths_in(TEST), "parent_column": "queue"}, "a table's column"),
    ],
)
def test_what_cannot_be_a_tree_is_refused(data, options, message):
    with pytest.raises(UserError, match=message):
        fasttext_app.train(data, **options, **QUICK)


def test_a_tree_is_not_written_as_one_of_fasttexts_files(tmp_path):
    model = fasttext_app.train(TRAIN, **LEVELS, config="fasttext", **QUICK)
    with pytest.raises(UserError, match="fastText has no trees"):
        model.export(tmp_path / "tree.bin")


def test_what_a_tree_cannot_do_is_refused(model):
    with pytest.raises(UserError, match="not the model's parent 'queue'"):
        model.evaluate(TEST.filter(TEST["topic"].to_numpy() != "").drop_columns("queue"))
    with pytest.raises(UserError, match="not trained on such a tree"):
        model.evaluate(TEST, tree_separator="/")
    with pytest.raises(UserError, match=r"is a branch .* such as 'billing > "):
        model.explain(VAGUE, "billing")
    with pytest.raises(UserError, match="Evaluate each model alone"):
        model.evaluate(TEST, against=fasttext_app.train(TRAIN, label_column="queue", **QUICK))
    with pytest.raises(UserError, match="cannot be trained with `init`"):
        fasttext_app.train(TRAIN, init=model, label_column="topic")
    with pytest.raises(UserError, match="tune does not learn a tree"):
        fasttext_app.tune(TRAIN, **LEVELS)
