"""What the report counts, against plain counting and against what `predict` gives."""

import json
import random
import re
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fasttext_app
from fasttext_app.evaluation import label_errors, tables
from fasttext_app.evaluation.evaluate import evaluate
from fasttext_app.evaluation.label_errors import NO_LABEL, RIGHT_LABELS, ErrorCounts
from fasttext_app.evaluation.report import label_view, thresholds
from fasttext_app.io.memory import read_memory
from fasttext_app.ragged import Ragged
from tests.helpers import classifier_of

LABELS = st.lists(st.integers(0, 5), max_size=3, unique=True)
ROWS = st.lists(st.tuples(LABELS, LABELS, st.integers(1, 8)), min_size=1, max_size=40)


def errors_of(rows, step):
    """A row has its true labels, the given ones, and their probability in eighths."""
    counts = ErrorCounts()
    for at in range(0, len(rows), step):
        true, given, eighths = zip(*rows[at : at + step], strict=True)
        weights = [[n / 8] * len(own) for own, n in zip(given, eighths, strict=True)]
        batch = next(read_memory([f"row {at + n}" for n in range(len(true))]))
        counts.add(batch, Ragged.from_lists(given, weights), Ragged.from_lists(true))
    return counts.errors([""] * 100)


@settings(max_examples=40)
@given(ROWS, st.integers(1, 20))
def test_pairs_and_examples_match_plain_counting(rows, step):
    pairs, all_missed, all_wrong = defaultdict(list), Counter(), Counter()
    for row, (true, answer, eighths) in enumerate(rows):
        missed, wrong = {*true} - {*answer}, {*answer} - {*true}
        all_missed.update(missed)
        all_wrong.update(wrong)
        for one in missed or [RIGHT_LABELS if true else NO_LABEL]:
            for other in wrong or [RIGHT_LABELS if answer else NO_LABEL]:
                if missed or wrong:
                    pairs[one, other].append((-eighths if wrong else 0, row))
    found = errors_of(rows, step)
    assert {each[:2]: (each.texts, each.examples) for each in found.pairs} == {
        pair: (len(own), [row for _, row in sorted(own)[:5]]) for pair, own in pairs.items()
    }
    assert found.missed == [all_missed[n] for n in range(100)]
    assert found.wrong == [all_wrong[n] for n in range(100)]
    for row, example in found.examples.items():
        assert example[:3] == (f"row {row}", *rows[row][:2])


def test_at_the_limits_every_label_keeps_its_commonest_errors_and_an_example(monkeypatch):
    monkeypatch.setattr(label_errors, "MAX_PAIRS", 150)
    monkeypatch.setattr(label_errors, "MAX_TEXTS", 120)
    chance = random.Random(0)
    rows = [([n], [chance.randrange(100)], 8) for n in range(100) for _ in range(15)]
    rows += [([n], [(n + 1) % 100], 1) for n in range(100) for _ in range(6)]
    found = errors_of(rows, 300)
    assert (len(found.pairs), len(found.examples)) == (150, 120)
    assert {each[:2] for each in found.pairs[:100]} == {(n, (n + 1) % 100) for n in range(100)}
    assert all(each.examples for each in found.pairs[:100])


def test_examples_share_a_number_of_characters(model, tmp_path, monkeypatch):
    monkeypatch.setattr(label_view, "MAX_CHARACTERS", 100)
    model.evaluate(["late parcel " * 1000] * 9, ["bug"] * 9, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    data = json.loads(re.search('id="label-data">(.*?)</script>', page)[1])
    assert [each[0] for each in data["examples"]] == ["late parcel late par…"] * 5


def noisy(count, seed, sizes):
    chance, names = random.Random(seed), list("abcde")
    labels = [chance.sample(names, chance.choice(sizes)) for _ in range(count)]
    cues = ([*own * chance.randrange(6), *chance.choices(names, k=2)] for own in labels)
    return [" ".join(f"{cue}{chance.randrange(9)}" for cue in own) for own in cues], labels


@pytest.mark.parametrize("sizes", [[1], [0, 1, 2]])
def test_each_flag_gives_the_figures_beside_it(sizes):
    model, (texts, labels) = fasttext_app.train(*noisy(600, 0, sizes)), noisy(600, 1, sizes)
    details = evaluate(classifier_of(model), read_memory(texts, labels), 1, for_report=True).details
    for make in (thresholds.by_threshold, thresholds.by_calibration):
        table = make(classifier_of(model), details)
        rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
        rows = [row for row in rows if row["coverage"]]
        assert len(rows) >= 2
        for row in rows:
            flags = re.findall(r"--(\w+) (\S+)", row["flag to type"])
            answers = model.predict(texts, **{name: json.loads(value) for name, value in flags})
            made = np.array([len(each.labels) for each in answers])
            right = sum(len({*a.labels} & {*b}) for a, b in zip(answers, labels, strict=True))
            assert row["coverage"] == f"{(made > 0).mean():.1%}"
            assert row["precision"] == f"{right / made.sum():.1%}"
            if make is thresholds.by_threshold:
                assert right / made.sum() >= int(row["aim"][:-1]) / 100
            if make is thresholds.by_threshold and 0 in sizes:
                flagged = made[[not own for own in labels]] > 0
                assert row["recall"] == f"{right / sum(map(len, labels)):.1%}"
                assert row["label-free flagged"] == f"{flagged.mean():.1%}"


def test_a_threshold_that_is_tried_leads_the_scores():
    model, (texts, labels) = fasttext_app.train(*noisy(300, 0, [0, 0, 1])), noisy(300, 1, [0, 0, 1])
    scores = model.evaluate(texts, labels, k=-1, threshold=0.7)
    clean = [text for text, own in zip(texts, labels, strict=True) if not own]
    flagged = np.mean([bool(each.labels) for each in model.predict(clean, -1, 0.7)])
    headline = scores.headline()
    assert headline["label-free flagged"] == flagged < scores.predicted.flagged
    assert headline["micro F1"] == scores.micro_f1 != scores.predicted.micro_f1
    assert "with no flags" in tables.fitted(scores).title
    coverages = [row[0] for row in tables.coverage(scores).rows]
    assert min(coverages) < 1 - len(clean) / len(texts) < max(coverages)
