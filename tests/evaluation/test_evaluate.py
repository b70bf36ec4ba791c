import json
from collections import Counter

import numpy as np
import pytest

import fasttext_app
from fasttext_app.data.sources import open_source
from fasttext_app.evaluation.evaluate import MAX_MISTAKES, evaluate
from fasttext_app.io.memory import read_memory
from fasttext_app.io.options import ReadOptions
from tests.helpers import TEST, TRAIN, classifier_of, examples_of, run, succeeds

TEXTS, LABELS = examples_of(TEST)


def batches(texts=TEXTS, labels=LABELS):
    for at in range(0, len(texts), 10):
        yield from read_memory(texts[at : at + 10], labels[at : at + 10])


def best_of(model):
    probabilities = model.probabilities(TEXTS)
    best = np.array(model.labels)[probabilities.argmax(axis=1)]
    return best, probabilities.max(axis=1), best == np.array(LABELS)


@pytest.mark.parametrize(("k", "threshold"), [(1, 0.0), (3, 0.0), (-1, 0.6)])
def test_findings_match_plain_counting(model, k, threshold):
    analysis = evaluate(classifier_of(model), batches(), 2, k, threshold)
    found = analysis.evaluation
    best, tops, right = best_of(model)
    assert found == model.evaluate(TEST, k=k, threshold=threshold)

    bins = np.digitize(tops, np.linspace(0, 1, 16)[1:-1])
    error = sum(abs((right - tops)[bins == each].sum()) for each in range(15)) / len(tops)
    assert found.expected_calibration_error == pytest.approx(error, abs=1e-6)
    assert found.precision_coverage[-1].coverage == 1 and len(found.precision_coverage) > 30
    for point in found.precision_coverage:
        answered = tops >= np.float32(point.threshold)
        assert (point.coverage, point.precision) == (answered.mean(), right[answered].mean())

    wrong = Counter(pair for pair in zip(LABELS, best, strict=True) if pair[0] != pair[1])
    assert {(each.true, each.predicted): each.count for each in found.confusions} == wrong
    assert found.confusions[0].count == max(wrong.values())
    surest = [TEXTS[row] for row in np.argsort(-tops, kind="stable") if not right[row]]
    assert [mistake.text for mistake in analysis.mistakes] == surest[:MAX_MISTAKES]


def test_an_old_model_may_have_other_features_and_labels(model):
    texts, labels = examples_of(TRAIN)
    labels = [label.replace("delivery", "post") for label in labels]
    old = fasttext_app.train(texts[::-2], labels[::-2], char_ngrams=0)
    against = evaluate(
        classifier_of(model), batches(), 2, against=classifier_of(old)
    ).evaluation.against
    now, before = best_of(model)[2], best_of(old)[2]
    assert (against.fixed, against.broken) == ((now & ~before).sum(), (before & ~now).sum())
    assert against.old == old.evaluate(TEST)
    assert ("delivery", 0) in [(change.label, change.old) for change in against.better]


def test_a_prepared_folder_gives_the_same_findings_without_texts(model, model_file, tmp_path):
    fasttext_app.prepare(TEST, out=tmp_path / "test", like=model_file)
    folder = evaluate(classifier_of(model), open_source([tmp_path / "test"], ReadOptions()), 2)
    raw = evaluate(classifier_of(model), batches(), 2)
    assert (folder.evaluation, folder.mistakes) == (raw.evaluation, [])
    assert folder.evaluation.confusions == raw.evaluation.confusions


def test_fitted_thresholds_are_scored_as_predict_uses_them():
    texts, labels = examples_of(TRAIN)
    texts = [f"{one} {other}" for one, other in zip(texts, texts[3:], strict=False)]
    labels = [sorted({*pair}) for pair in zip(labels, labels[3:], strict=False)]
    model = fasttext_app.train(texts, labels, valid=0.3)
    found = evaluate(classifier_of(model), batches(texts, labels), 1).evaluation
    given = [answer.labels for answer in model.predict(texts)]
    hits = sum(len({*own} & {*due}) for own, due in zip(given, labels, strict=True))
    fitted = found.fitted_thresholds
    assert fitted["recall"] == hits / sum(map(len, labels)) > found.recall_at_k
    assert fitted["precision"] == hits / sum(map(len, given))
    missed = [due for own, due in zip(given, labels, strict=True) if own[0] not in due]
    assert sum(each.count for each in found.confusions) == sum(map(len, missed))


def test_the_command_does_everything_from_one_read_of_a_pipe(model_file, tmp_path):
    rows = [*zip(TEXTS, LABELS, strict=True), *[("late parcel", "odd\x1b[2J")] * 9]
    lines = "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
    command = "evaluate", model_file, "-", "--input-format", "jsonl", "--against", model_file
    shown = succeeds(*command, "--report", tmp_path / "r.html", input=lines)
    for part in ("Weakest labels", "odd\\x1b[2J", "against coverage", "0 fixed, 0 broken"):
        assert part in shown.stdout
    assert "\x1b" not in shown.stdout + shown.stderr
    assert "0 fixed, 0 broken" in (tmp_path / "r.html").read_text()
    summary = json.loads(succeeds(*command, "--json", input=lines).stdout)
    assert summary["confusions"][0] == {"true": "odd\x1b[2J", "predicted": "delivery", "count": 9}
    assert {"expected_calibration_error", "precision_coverage", "macro_f1"} < set(summary)


def test_a_report_never_replaces_an_input(model_file):
    assert "also an input" in run("evaluate", model_file, TEST, "--report", model_file).stderr
