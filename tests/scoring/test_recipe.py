import csv
import json
import shutil
from collections import Counter

import pytest
from typer.testing import CliRunner

import fasttext_app
from fasttext_app import ScoreCounts, UserError
from fasttext_app.cli import app
from fasttext_app.io import streams
from fasttext_app.model.predictor import Predictor
from fasttext_app.scoring import survey
from tests.helpers import FIXTURES
from tests.scoring.corpus import NAMES, ROWS, TEXTS, contents, read, recipe_of, write

OTHER = FIXTURES / "classic-v1.safetensors"
LATE, BILL = "my parcel is late", "I was charged twice"


@pytest.fixture
def cook(score):
    return lambda *steps, **options: score(model=None, recipe=list(steps), **options)


def test_one_pass_writes_what_several_would(cook, score, model_file, out, tmp_path):
    first = {"model": model_file, "keep_above": 0.5, "any_label": True, "prefix": "topic_"}
    second = {"model": OTHER, "label": "delivery", "keep_top": 0.5}
    between = score(**first, out=tmp_path / "first")
    last = score(**second, inputs=tmp_path / "first", out=tmp_path / "second")
    counts = cook(first, second)
    assert all(read(out / name) == read(tmp_path / "second" / name) for name in NAMES)
    assert (out / NAMES[0]).read_bytes() == (tmp_path / "second" / NAMES[0]).read_bytes()
    assert [(step.name, step.kept, step.dropped) for step in counts.steps] == [
        ("topic", between.kept, between.dropped),
        ("classic-v1", last.kept, last.dropped),
    ]
    assert counts == ScoreCounts(last.kept, between.dropped + last.dropped) and last.dropped


def test_a_later_step_sees_only_the_rows_that_are_left(cook, model_file, monkeypatch):
    seen, best = Counter(), Predictor.best

    def counting(predictor, batch):
        seen[predictor.model.origin] += len(batch)
        return best(predictor, batch)

    monkeypatch.setattr(Predictor, "best", counting)
    first = {"model": model_file, "label": "bug", "keep_above": 0.5, "prefix": "a_"}
    counts = cook(first, {"model": OTHER}, threads=1)
    assert seen == {str(model_file): 4 * len(ROWS), str(OTHER): counts.kept} and counts.dropped


def test_steps_may_have_no_rows_left(cook, model_file, out):
    first = {"model": model_file, "label": "bug", "keep_below": 0, "prefix": "a_"}
    second = {"model": OTHER, "label": "bug", "keep_top": 0.5, "by": "a_label", "by_line": True}
    counts = cook(first, second | {"at_most": 1, "k": 2, "first_bytes": 9})
    assert counts == ScoreCounts(dropped=4 * len(ROWS)) and read(out / NAMES[-1]) == []


def test_each_step_has_its_own_text_and_sees_the_lines_that_are_left(
    cook, model_file, model, corpus, out, tmp_path
):
    rows = [{"title": BILL, "text": f"{LATE}\n{BILL}"}, {"title": LATE, "text": f"{BILL}\n{BILL}"}]
    for name in NAMES:
        write(corpus / name, rows)
    lines = {"label": "delivery", "keep_above": 0.5, "by_line": True, "prefix": "a_"}
    steps = lines, {"text_column": "title", "prefix": "b_"}, {"prefix": "c_"}
    cook(*({"model": model_file} | step for step in steps), dropped=tmp_path / "dropped")
    for name in NAMES:
        (row,) = read(out / name)
        assert (row["text"], row["b_label"]) == (LATE, "billing")
        assert row["c_probability"] == pytest.approx(model.predict(LATE).probabilities[0])
        assert [row["text"] for row in read(tmp_path / "dropped" / name)] == [rows[1]["text"]]


@pytest.mark.parametrize("others", [{}, {"*": 0.7}])
def test_each_label_has_its_own_threshold(score, model, out, others):
    table = {"bug": 0.9, "delivery": 0.3} | others
    counts = score(keep_above=table)
    best = [(n, p.labels[0], p.probabilities[0]) for n, p in enumerate(model.predict(TEXTS[:-1]))]
    expected = [(n, label) for n, label, p in best if p >= table.get(label, others.get("*", 2))]
    assert [(row["id"], row["label"]) for row in read(out / NAMES[0])] == expected
    groups = counts.steps[0].groups
    assert groups["bug"].kept == 4 * [label for _, label in expected].count("bug") > 0
    assert (groups["billing"].kept > 0) == bool(others) and groups[""].dropped == 4
    assert (groups["bug"].threshold, groups["billing"].threshold) == (0.9, others.get("*"))


def test_keep_below_keeps_the_others(score, model, out, tmp_path):
    values = model.probabilities(TEXTS[:-1])[:, model.labels.index("bug")]
    edge = float(str(sorted(values)[len(values) // 2]))  # It is a row's own score.
    above = score(label="bug", keep_above=edge, out=tmp_path / "above")
    below = score(label="bug", keep_below=edge)
    assert above.kept + below.kept == 4 * len(values)
    score(keep_below={"bug": edge}, out=tmp_path / "table")
    ids = [[row["id"] for row in read(each / NAMES[0])] for each in (out, tmp_path / "table")]
    assert ids[0] == ids[1] == [n for n, value in enumerate(values) if float(str(value)) < edge]


def test_any_label_of_a_multi_label_model_may_reach_its_threshold(score, tmp_path, out):
    path = FIXTURES / "calibrated-v2.safetensors"
    second = fasttext_app.load(path).predict("green car").labels[1]
    write(tmp_path / "a.jsonl", [{"text": "green car"}])
    assert score(model=path, inputs=tmp_path / "a.jsonl", keep_above={second: 0.3}).kept == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", "\ufeffbug = 0.9\r\n__label__delivery = 0.3"),
        ("a.json", '{"bug": 0.9, "delivery": 3e-1}'),
        ("a.csv", "Language;Threshold\r\nbug;0,9\r\n;\r\ndelivery;0,3\r\n"),
        ("a.csv", "Cutoffs,,\nthreshold,note,label\n0.9,,bug\n0.3,low,delivery\n"),
        ("a.csv", "name,,least,\nbug,,0.9,\ndelivery,,0.3,\n"),
        ("a.tsv", "bug\t0.9\ndelivery\t.3\n"),
    ],
)
def test_thresholds_come_from_a_file(score, tmp_path, out, name, content):
    (tmp_path / name).write_bytes(content.encode())
    score(keep_above=tmp_path / name)
    score(keep_above={"bug": 0.9, "delivery": 0.3}, out=tmp_path / "inline")
    assert contents(out) == contents(tmp_path / "inline")


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", "bug,0.5\ndelivery,65", r"a\.csv, line 2: the threshold of 'delivery' is 65"),
        ("a.csv", "bug,0.5\nbug,0.6", "line 2: 'bug' has two thresholds"),
        ("a.csv", "bug,\ndelivery,0.6", "line 1: the threshold of 'bug' is ''"),
        ("a.json", '{"bug": 0.5, "bug": 0.6}', "two thresholds"),
        ("a.json", '{"bug": 0.5, "__label__bug": 0.6}', "are one label"),
        ("a.json", '{"bugs": 0.5}', "no label 'bugs'"),
        ("a.csv", "bug,0.5,0.6", "does not have two columns"),
        ("a.json", "[0.5]", "must hold one object"),
        ("a.toml", "[labels]\nbug = 0.5", "holds a table"),
        ("a.toml", "", "has no thresholds"),
        ("a.txt", "bug 0.5", "is no threshold"),
    ],
)
def test_a_faulty_table_is_refused(score, tmp_path, out, name, content, problem):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=problem):
        score(keep_above=tmp_path / name)
    assert not out.exists()


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("by", ["meta.site", "site"])
def test_the_top_share_is_of_each_group(score, model, tmp_path, out, monkeypatch, name, by):
    """One group has all the high scores, and each is in a shard of its own."""
    monkeypatch.setattr(survey, "SAMPLE_SHARDS", 1)
    column = model.labels.index("bug")
    texts = sorted(set(TEXTS[:-1]), key=lambda text: model.probabilities([text])[0, column])
    for site, some in ((1, texts[:20]), (2, texts[-30:])):
        rows = [{"text": text, "meta": {"site": site}} for text in some]
        write(tmp_path / f"sites/site={site}/{name}", rows)
    (step,) = score(inputs=tmp_path / "sites", label="bug", keep_top=0.5, by=by).steps
    assert [row["text"] for row in read(out / f"site=1/{name}")] == texts[10:20]
    assert [(site, g.kept, g.dropped) for site, g in step.groups.items()] == [
        ("2", 15, 15),
        ("1", 10, 10),
    ]
    assert step.groups["1"].threshold == read(out / f"site=1/{name}")[0]["probability"]


def test_a_sample_goes_on_until_it_has_the_rows_that_are_left(
    cook, model_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(survey, "SAMPLE_SHARDS", 1)
    for number in range(8):
        texts = [f"{LATE} {n * 'again '}" for n in range(10)] if number == 7 else [BILL]
        write(tmp_path / f"some/{number}.jsonl", [{"text": text} for text in texts])
    first = {"model": model_file, "label": "delivery", "keep_above": 0.3, "prefix": "a_"}
    second = {"model": model_file, "label": "delivery", "keep_top": 0.5}
    step = cook(first, second, inputs=tmp_path / "some").steps[1]
    assert (step.kept, step.dropped) == (5, 5)


def test_a_cap_is_exact_and_even_over_the_shards(score, tmp_path, out, monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 2000)
    for shard in range(4):
        rows = [{"text": LATE if n else BILL, "n": n} for n in range(500)]
        write(tmp_path / f"many/{shard}.jsonl", rows)
    options = {"inputs": tmp_path / "many", "by": "label", "at_most": 400}
    groups = score(**options).steps[0].groups
    assert {name: each.kept for name, each in groups.items()} == {"delivery": 400, "billing": 4}
    for shard in range(4):
        numbers = [row["n"] for row in read(out / f"{shard}.jsonl")]
        assert 70 < len(numbers) < 130 and 200 < sum(numbers) / len(numbers) < 300
    score(**options, threads=1, out=tmp_path / "same")
    score(**options, seed=1, out=tmp_path / "other")
    assert contents(tmp_path / "same") == contents(out) != contents(tmp_path / "other")


def test_rows_without_a_group_are_one_and_a_misspelt_column_is_refused(score, tmp_path):
    sites = [{"site": "a"}, {"site": "a"}, {"site": None}, {"site": ""}, {}]
    write(tmp_path / "a.jsonl", [{"text": LATE, **site} for site in sites])
    with pytest.raises(UserError, match=r"the field 'sight'.*`by`"):
        score(inputs=tmp_path / "a.jsonl", by="sight", at_most=1)
    groups = score(inputs=tmp_path / "a.jsonl", by="site", at_most=1).steps[0].groups
    assert [(name, g.kept, g.dropped) for name, g in groups.items()] == [("", 1, 2), ("a", 1, 1)]


def test_dropped_rows_name_their_step(cook, model_file, corpus, out, tmp_path):
    with (corpus / "e.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("id", "text"), *enumerate(TEXTS)])
    counts = cook(*recipe_of(model_file), dropped=tmp_path / "dropped")
    steps = Counter()
    for name in NAMES:
        kept, dropped = read(out / name), read(tmp_path / "dropped" / name)
        assert sorted(row["id"] for row in kept + dropped) == list(range(len(ROWS)))
        assert all(list(row) == [*kept[0], "dropped_by"] for row in dropped)
        assert all((row["label"] is None) == (row["dropped_by"] == "topic") for row in dropped)
        steps.update(row["dropped_by"] for row in dropped)
    with (tmp_path / "dropped/e.csv").open(newline="") as stream:
        steps.update(row["dropped_by"] for row in csv.DictReader(stream))
    assert steps == {step.name: step.dropped for step in counts.steps} and len(steps) == 2


def test_dropped_rows_replace_nothing(score, corpus, out, tmp_path):
    for folder, problem in (
        (out / "dropped", "would be read as one corpus"),
        (corpus, "inside the input"),
        (shutil.copytree(corpus, tmp_path / "mine"), "not from this job. Name a new `dropped`"),
    ):
        with pytest.raises(UserError, match=problem):
            score(dropped=folder)
    score()
    with pytest.raises(UserError, match=r"had another `dropped` \(none\)\."):
        score(dropped=tmp_path / "dropped")


def test_parts_and_resuming_give_the_same_bytes(cook, model_file, out, tmp_path):
    steps, dropped = recipe_of(model_file), tmp_path / "dropped"
    whole = cook(*steps, out=tmp_path / "whole", dropped=tmp_path / "others", threads=1)
    parts = [cook(*steps, dropped=dropped, part=(at, 3)) for at in (2, 0, 1)]
    assert sum(parts, ScoreCounts()).to_dict() == whole.to_dict()
    (dropped / NAMES[0]).unlink()
    (dropped / NAMES[1]).write_bytes(b"")
    assert cook(*steps, dropped=dropped).to_dict() == whole.to_dict()
    assert contents(out) == contents(tmp_path / "whole")
    assert contents(dropped) == contents(tmp_path / "others")
    with pytest.raises(UserError, match=r"another `at_most` \(9\) in step 2"):
        cook(steps[0], steps[1] | {"at_most": 10}, dropped=dropped)
    with pytest.raises(UserError, match=r"another number of steps \(2\)"):
        cook(steps[0], dropped=dropped)


def test_several_labels_are_written_in_order(score, model, out):
    score(k=3, keep="id")
    names = [f"{kind}{rank}" for rank in ("", "_2", "_3") for kind in ("label", "probability")]
    for name in NAMES:
        *rows, blank = read(out / name)
        for row, best in zip(rows, model.predict(TEXTS[:-1], k=3), strict=True):
            assert [row[each] for each in names[::2]] == list(best.labels)
            assert [row[each] for each in names[1::2]] == pytest.approx(best.probabilities)
        assert blank == {"id": len(rows), **dict.fromkeys(names)}


@pytest.mark.parametrize("size", [9, 11, 13, 14])
def test_only_the_first_bytes_are_scored(score, model, tmp_path, out, size):
    texts = [f"my parcel 😀 {BILL}", "late", BILL]
    write(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    score(inputs=tmp_path / "a.jsonl", label="billing", first_bytes=size)
    starts = [text.encode()[:size].decode(errors="ignore") for text in texts]
    values = model.probabilities(starts)[:, model.labels.index("billing")]
    found = [(row["text"], row["probability"]) for row in read(out / "a.jsonl")]
    assert found == list(zip(texts, map(pytest.approx, values), strict=True))


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ('model = "m"\nkeep_abov = 0.5', r"step 2 \(line 4\): .*'keep_abov'\. Write keep_above"),
        ('model = "m"\nseed = 1', "seed is for the whole job"),
        ('label = "bug"', "has no model"),
        ('model = "m"\nprefix = "A_"', "an earlier step writes 'A_label' too"),
        ('model = "m"\nname = "a"', "called 'a' too"),
        ('model = "m"\nkeep_top = 0.5', "step 2 .*Name the wanted label with `label`"),
        ('model = "m"\nkeep_top = "half"', "keep_top must be a share"),
        ('model = "m"\nat_most = 0', "must be 1 or more"),
        ('model = "m"\nk = true', "k must be a whole number"),
        ('model = "absent"', "step 2 .*absent"),
        ("model = m", r"not valid TOML: .*line 5"),
        ('model = "m"\n[[steps]]', "'steps' outside a step"),
    ],
)
def test_a_faulty_recipe_is_refused(score, model_file, tmp_path, out, second, problem):
    shutil.copy(model_file, tmp_path / "m")
    (tmp_path / "r.toml").write_text(f'[[step]]\nmodel = "m"\nprefix = "a_"\n[[step]]\n{second}')
    with pytest.raises(UserError, match=problem):
        score(model=None, recipe=tmp_path / "r.toml")
    assert not out.exists()


def test_a_steps_option_is_refused_beside_a_recipe(cook, score, model_file):
    with pytest.raises(UserError, match="`keep_above` belongs to one step"):
        cook({"model": model_file}, keep_above=0)
    with pytest.raises(UserError, match="names its own models"):
        score(recipe=[{"model": model_file}])


def test_the_command(cook, model_file, corpus, out, tmp_path):
    folder = tmp_path / "recipes"
    folder.mkdir()
    shutil.copy(model_file, folder / "topics")
    shutil.copy(OTHER, folder)
    (folder / "least.toml").write_text('bug = 0.9\n"*" = 0.4')
    (folder / "steps.toml").write_text(
        '[[step]]\nmodel = "topics"\nkeep-above = "least.toml"\nprefix = "topic_"\nk = 2\n'
        f'[[step]]\nmodel = "{OTHER.name}"\nlabel = "bug"\nkeep_top = "80%"\nby = "topic_label"\n'
        "at_most = 9\nfirst_bytes = 30\nclean = 'openlid'"
    )

    def printed(*words):
        return CliRunner().invoke(app, ["score", *map(str, words)], catch_exceptions=False).stdout

    words = "--recipe", folder / "steps.toml", corpus, "--out", out
    counts = cook(*recipe_of(model_file), out=tmp_path / "python")
    lines = [line.split() for line in printed(*words).splitlines()]
    group = counts.steps[1].groups["delivery"]
    share = f"{9 / (9 + group.dropped):.1%}"
    assert ["delivery", "9", str(group.dropped), share, str(group.threshold)] in lines
    assert lines[-1] == ["kept", f"{counts.kept},", "dropped", str(counts.dropped)]
    assert json.loads(printed(*words, "--json")) == counts.to_dict()
    assert contents(out) == contents(tmp_path / "python")
    inline = "--keep-above", "bug=0.9,*=0.4", "--out", tmp_path / "inline", "--json"
    assert json.loads(printed(model_file, corpus, *inline))["kept"] == counts.steps[0].kept
