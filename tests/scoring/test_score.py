import json
import shutil
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import fasttext_app
from fasttext_app import ScoreCounts, UserError
from fasttext_app.io import streams
from fasttext_app.io.batch import MAX_TEXT_BYTES
from fasttext_app.model import file
from fasttext_app.scoring import survey
from tests.helpers import FIXTURES, TRAIN, classifier_of, examples_of, succeeds
from tests.scoring.corpus import NAMES, ROWS, TEXTS, read, write


def test_each_shard_keeps_its_format_place_and_fields(score, out, model):
    assert score() == ScoreCounts(kept=4 * len(ROWS))
    for name in NAMES:
        for found, row, best in zip(read(out / name), ROWS, model.predict(TEXTS), strict=True):
            probability = pytest.approx(best.probabilities[0], abs=1e-7) if best.labels else None
            assert found == {
                **row,
                "label": next(iter(best.labels), None),
                "probability": probability,
            }


def test_one_labels_probability_filters_and_chosen_fields(score, out, model):
    values = model.probabilities(TEXTS)[:, model.labels.index("bug")]
    counts = score(label="__label__bug", keep_above=0.3, keep=["meta.url"], prefix="q_")
    assert (counts.kept, counts.dropped) == (4 * sum(values >= 0.3), 4 * sum(values < 0.3))
    expected = [
        {"meta.url": f"é{n}", "q_label": "bug", "q_probability": pytest.approx(value, abs=1e-7)}
        for n, value in enumerate(values)
        if value >= 0.3
    ]
    assert expected and all(read(out / name) == expected for name in NAMES)


def test_chosen_fields_keep_their_spelling(score, tmp_path, out):
    fields = r'{"price": 1.10, "id": 1e400, "name": "\u00e9"'
    (tmp_path / "rows.jsonl").write_text(f'{fields}, "text": "my parcel is late"}}\n')
    score(inputs=[tmp_path / "rows.jsonl"], keep=["price", "id", "name"])
    assert (out / "rows.jsonl").read_text().startswith(f'{fields}, "label": ')


def test_a_shard_with_nothing_kept_is_still_valid(score, out):
    assert score(label="bug", keep_above=1).kept == 0 and all(
        read(out / name) == [] for name in NAMES
    )


def test_the_top_share_comes_from_a_sample_of_whole_shards(score, corpus, model, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 3000)
    texts = sorted(examples_of(TRAIN)[0], key=lambda text: model.probabilities(text)[0])
    write(corpus / "a.jsonl", [{"text": text} for text in texts for _ in range(100)])
    counts = score(inputs=[corpus / "a.jsonl"], label=model.labels[0], keep_top=0.25)
    assert counts.kept / (counts.kept + counts.dropped) == pytest.approx(0.25, abs=0.03)


def test_a_killed_job_carries_on(score, corpus, out, tmp_path):
    top = {"keep_top": 0.5, "any_label": True}

    def die_in_the_third_shard(done, total):
        if done > sum((corpus / name).stat().st_size for name in NAMES[:2]):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        score(**top, progress=die_in_the_third_shard)
    assert (out / NAMES[1]).exists() and not (out / NAMES[2]).exists()
    (out / "deep/.c.jsonl.zst.0123abcd.partial").touch()
    first = (out / NAMES[0]).stat().st_ino
    assert score(**top) == score(**top, out=tmp_path / "unbroken")
    assert all(read(out / name) == read(tmp_path / "unbroken" / name) for name in NAMES)
    assert (out / NAMES[0]).stat().st_ino == first and not list(out.rglob("*.partial"))


def test_another_job_in_the_same_folder_is_refused(score, corpus, tmp_path):
    score()
    with pytest.raises(UserError, match="another `keep_above`"):
        score(keep_above=0.5)
    fasttext_app.train(TRAIN, epochs=1).save(tmp_path / "other")
    with pytest.raises(UserError, match="another model"):
        score(model=tmp_path / "other")
    write(corpus / "a.jsonl", ROWS[1:])
    with pytest.raises(UserError, match=r"a\.jsonl was added, removed or changed"):
        score()


def test_nothing_is_overwritten(score, corpus, out):
    with pytest.raises(UserError, match="inside the input"):
        score(out=corpus / "scored")
    with pytest.raises(UserError, match="is an input"):
        score(inputs=[corpus / "a.jsonl"], out=corpus)
    for name in (NAMES[0], NAMES[-1]):
        write(corpus / name, [{"text": "x", "label": "mine"}])
        with pytest.raises(UserError, match=r"field 'label' already.*`prefix`"):
            score(inputs=[corpus / name], on_error="skip")
    shutil.copy(corpus / "a.jsonl", out)
    with pytest.raises(UserError, match="exists, and is not from this job"):
        score(prefix="p_")


@pytest.mark.parametrize(
    "bad", [b'{"text": "cut', b'{"id": 1}', b'{"text": "\xff"}', b'{"text": {}}']
)
def test_a_malformed_row_stops_the_job_or_is_set_aside(score, corpus, out, bad):
    (corpus / "a.jsonl").write_bytes(b'{"text": "a"}\r\n\n' + bad + b'\n{"text": "b"}')
    with pytest.raises(UserError, match=r'a\.jsonl, line 3: .*on_error="skip"') as stop:
        score()
    assert str(stop.value).count('on_error="skip"') == 1
    assert not (out / "a.jsonl").exists()
    assert score(on_error="skip").rejected == 1
    assert [row["text"] for row in read(out / "a.jsonl")] == ["a", "b"]
    (aside,) = read(out / "_rejected/a.jsonl.jsonl")
    assert (aside["line"], aside["content"].encode(errors="surrogateescape")) == (3, bad)


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_cut_shard_stops_the_job_or_is_set_aside(score, corpus, out, name):
    (corpus / name).write_bytes((corpus / name).read_bytes()[:-30])
    with pytest.raises(UserError, match=rf"{name}, line \d+: the file is cut short"):
        score()
    counts, (aside,) = score(on_error="skip"), read(out / f"_rejected/{name}.jsonl")
    assert counts == ScoreCounts(kept=3 * len(ROWS) + aside["line"] - 1, damaged=1)
    assert (aside["line"] > 50) == (out / name).exists() == name.endswith(".gz")


def test_an_unfinished_shard_may_be_mended(score, corpus):
    write(corpus / NAMES[1], [{"text": "a"}, {"error": "timeout"}])
    with pytest.raises(UserError, match="line 2: the row has no 'text'"):
        score()
    write(corpus / NAMES[1], ROWS)
    assert score() == score() == ScoreCounts(kept=4 * len(ROWS))


def test_a_mended_shard_loses_its_rejected_rows(score, corpus, out):
    (corpus / NAMES[-1]).write_bytes(b"not Parquet")
    assert score(on_error="skip").damaged == 1
    write(corpus / NAMES[-1], ROWS)
    assert score() == ScoreCounts(kept=4 * len(ROWS))
    assert not (out / f"_rejected/{NAMES[-1]}.jsonl").exists()


@pytest.mark.parametrize("name", [NAMES[0], NAMES[-1]])
def test_too_long_a_text_is_damage(score, corpus, out, name):
    write(corpus / name, [{"text": text} for text in ("a", "b" * (MAX_TEXT_BYTES + 1), "c")])
    with pytest.raises(UserError, match=rf"{name}, line 2: the text is over the limit"):
        score()
    assert score(on_error="skip") == ScoreCounts(kept=3 * len(ROWS) + 1, damaged=1)
    assert [row["text"] for row in read(out / name)] == ["a"]
    assert read(out / f"_rejected/{name}.jsonl")[0]["line"] == 2


def test_damage_is_named_by_its_own_line_alone(score, corpus):
    pq.write_table(pa.table({"text": [b"a", b"\xff"]}), corpus / "v.parquet")
    with pytest.raises(UserError, match=r"v\.parquet, line 2: the text is not valid"):
        score(inputs=[corpus / "v.parquet"])


def test_an_interrupted_job_with_nothing_finished_may_be_corrected(score, corpus):
    def interrupt(done, total):
        raise KeyboardInterrupt

    write(corpus / NAMES[0], [{"text": "a"}, {"error": "timeout"}])
    with pytest.raises(KeyboardInterrupt):
        score(on_error="skip", progress=interrupt)
    assert score(on_error="skip", label="bug").rejected == 1


def test_a_damaged_record_gets_advice_that_works(score, out):
    counts, done, job = score(), out / ".score/done/a.jsonl.json", out / ".score/job.json"
    done.write_text("{")
    with pytest.raises(UserError, match="Delete it"):
        score()
    done.unlink()
    assert score() == counts
    job.write_text("{")
    with pytest.raises(UserError, match=r"is damaged\. Name a new `out`"):
        score()
    job.unlink()
    with pytest.raises(UserError, match=r"job\.json is missing\. Name a new `out`"):
        score()


def test_a_label_is_found_as_explain_finds_it(score, model, tmp_path, out):
    labels = [*model.labels[:-1], "caf\xe9"]
    file.save(replace(classifier_of(model), labels=labels, label_prefix="#"), tmp_path / "model")
    score(model=tmp_path / "model", label="#cafe\u0301")
    assert read(out / NAMES[0])[0]["label"] == labels[-1]


def test_a_shard_without_texts_is_not_scored_by_another_field(score, corpus):
    write(corpus / NAMES[1], [{"error": "timeout"}])
    with pytest.raises(UserError, match="no column that is plainly the text"):
        score()
    assert score(on_error="skip").rejected == 1


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="needs pyarrow 21")
def test_parquet_string_views(score, corpus, out):
    pq.write_table(pa.table({"text": pa.array(TEXTS, pa.string_view())}), corpus / "v.parquet")
    counts = score(inputs=[corpus / "v.parquet"], keep_above=0.5, any_label=True)
    assert 0 < len(read(out / "v.parquet")) == counts.kept < len(TEXTS)


def test_the_command(model_file, corpus, out):
    result = succeeds(
        "score", model_file, corpus, "--out", out, "--label", "bug", "--keep-top", "20%"
    )
    assert result.stdout == "kept 52, dropped 208\n"
    assert "threshold of 0." in result.stderr and "100%" in result.stderr


def test_the_command_takes_several_labels_and_cleans(model_file, corpus, out):
    flags = ["--label", "delivery", "--label", "bug", "--clean", "links"]
    succeeds("score", model_file, corpus / "a.jsonl", "--out", out, *flags)
    assert {row["label"] for row in read(out / "a.jsonl") if row["text"]} == {"bug", "delivery"}
    assert json.loads((out / ".score/job.json").read_text())["steps"][0]["clean"] == ["links"]


def test_a_row_gets_the_likeliest_of_the_named_labels(score, out, model):
    named = ["delivery", "bug"]
    values = model.probabilities(TEXTS)[:, [model.labels.index(name) for name in named]]
    expected = [
        {"id": n, "label": named[row.argmax()], "probability": pytest.approx(row.max(), abs=1e-7)}
        for n, row in enumerate(values)
        if row.max() >= 0.1 and TEXTS[n]
    ]
    counts = score(label=named, keep_above=0.1, keep="id")
    assert all(read(out / name) == expected for name in NAMES) and len(expected) < len(TEXTS)
    assert score(label=named[::-1], keep_above=0.1, keep="id") == counts
    with pytest.raises(UserError, match=r"another `label` \(.*bug.*delivery"):
        score(label="bug", keep_above=0.1, keep="id")


@pytest.mark.parametrize("label", ["1.0", 1])
def test_a_label_may_be_spelled_another_way(score, model, tmp_path, out, label):
    names = list(map(str, range(len(model.labels))))
    file.save(replace(classifier_of(model), labels=names), tmp_path / "numbered")
    score(model=tmp_path / "numbered", label=label)
    assert {row["label"] for row in read(out / "a.jsonl") if row["text"]} == {"1"}


@pytest.mark.parametrize("rule", [{"keep_top": 0.5}, {"keep_above": 0.5}])
def test_a_filter_needs_a_label(score, out, rule):
    with pytest.raises(UserError, match=r"`label`, from account, billing.*any_label=True"):
        score(**rule)
    assert not out.exists()
    with pytest.raises(UserError, match="not both"):
        score(**rule, label="bug", any_label=True)
    assert score(**rule, any_label=True).dropped > 0
    assert len({row["label"] for row in read(out / NAMES[0])}) > 1


def test_rows_that_tie_do_not_swell_the_top_share(score, tmp_path, out):
    for name in "ab":
        write(tmp_path / f"same/{name}.jsonl", [{"text": "my parcel is late"}] * 500)
    options = {"inputs": tmp_path / "same", "label": "delivery", "keep_top": 0.1}
    score(**options, part=(0, 2))
    assert score(**options).kept == pytest.approx(100, abs=4)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_text_that_is_blank_in_most_rows_is_refused(score, tmp_path, out, name):
    rows = [{"text": "late", "body": None}] + [{"text": None, "body": "late"}] * 19
    write(tmp_path / name, rows)
    with pytest.raises(UserError, match=r"'text' is blank in 19 of its 20 rows.*`text_column`"):
        score(inputs=tmp_path / name)
    assert not (out / name).exists()
    score(inputs=tmp_path / name, text_column=["text", "body"])
    assert all(row["label"] for row in read(out / name))


def test_skipping_most_rows_is_refused(score, tmp_path):
    write(tmp_path / "a.jsonl", [{"text": "late"}] + [{"body": "late"}] * 19)
    for _ in range(2):
        with pytest.raises(UserError, match="Most rows could not be scored: 19 of 20"):
            score(inputs=tmp_path / "a.jsonl", on_error="skip")


def test_a_misspelt_field_is_refused_but_a_rare_one_is_kept(score, tmp_path, out):
    write(tmp_path / "rare/a.jsonl", [{"text": "late"}])
    write(tmp_path / "rare/b.jsonl", [{"text": "late", "url": "u"}])
    for wrong in ({"keep": "uri"}, {"text_column": "uri", "on_error": "skip"}):
        with pytest.raises(UserError, match=r"the field 'uri'\. Their fields are text, url"):
            score(inputs=tmp_path / "rare", **wrong)
    score(inputs=tmp_path / "rare", keep="url")
    assert [read(out / name)[0]["url"] for name in ("a.jsonl", "b.jsonl")] == [None, "u"]


def test_the_output_is_as_private_as_the_input(score, corpus, out):
    (corpus / NAMES[0]).chmod(0o600)
    score()
    assert {path.stat().st_mode & 0o077 for path in out.rglob("*") if path.is_file()} == {0}


def test_cleaning_changes_the_scores_but_not_the_rows(score, tmp_path, out):
    path, texts = FIXTURES / "classic-v1.safetensors", ["MY PARCEL http://a.b/c", "my parcel"]
    write(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    options = {"model": path, "inputs": tmp_path / "a.jsonl"}
    score(**options, out=tmp_path / "raw")
    assert len({row["probability"] for row in read(tmp_path / "raw/a.jsonl")}) == 2
    score(**options, clean=["lowercase", "links"])
    shouted, plain = read(out / "a.jsonl")
    assert shouted == {**plain, "text": texts[0]}
    with pytest.raises(UserError, match="another `clean`"):
        score(**options)
    with pytest.raises(UserError, match="lowercase"):
        score(**options, clean="upper", out=tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_zstd_with_a_long_window_is_not_damage(score, tmp_path):
    settings = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=True)
    compressor = zstandard.ZstdCompressor(compression_params=settings)
    with zstandard.open(tmp_path / "a.jsonl.zst", "wb", compressor) as stream:
        stream.write(b'{"text": "late"}\n')
    assert score(inputs=tmp_path / "a.jsonl.zst", on_error="skip") == ScoreCounts(kept=1)


@pytest.mark.parametrize(
    "wrong",
    [
        {"model": None},
        {"inputs": b"in"},
        {"out": 1},
        {"label": [b"bug"]},
        {"keep_top": "10%"},
        {"part": "0/8"},
        {"part": (0, 8, 1)},
        {"threads": "2"},
    ],
)
def test_an_argument_of_a_wrong_type_is_named(score, wrong):
    with pytest.raises(TypeError, match=f"^{next(iter(wrong))} must be"):
        score(**wrong)


@pytest.mark.parametrize("on_error", ["stop", "skip"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_text_is_in_the_models_columns(score, model, tmp_path, out, name, on_error):
    file.save(replace(classifier_of(model), text_columns=("subject", "body")), tmp_path / "model")
    write(tmp_path / "mail" / name, [{"body": "hello", "subject": "my parcel is late"}])
    options = {"model": tmp_path / "model", "on_error": on_error}
    score(**options, inputs=tmp_path / "mail")
    expected = model.predict("my parcel is late hello").probabilities[0]
    assert read(out / name)[0]["probability"] == pytest.approx(expected, abs=1e-6)
    write(tmp_path / "renamed" / name, [{"body": "hello", "title": "my parcel is late"}])
    with pytest.raises(UserError, match="has no 'subject', but the model was trained on"):
        score(**options, inputs=tmp_path / "renamed", out=tmp_path / "never")


def test_rows_keep_their_bytes_and_any_kind_of_text_is_read(score, model, corpus, out):
    cells = ['"a\\u0020b\\ud83d"', '["a", 7.0, null]', "12", "true", "null"]
    texts = ["a b\ufffd", "a 7", "12", "True", ""]
    lines = [f' {{"n":1.50,"text" : "other", "te\\u0078t":{cell}\t' for cell in cells]
    (corpus / "a.jsonl").write_text("".join(f"{line}}} \r\n\n" for line in lines))
    score(inputs=corpus / "a.jsonl", label="bug")
    values = model.probabilities(texts[:-1])[:, model.labels.index("bug")]
    answers = [*(('"bug"', float(str(value))) for value in values), ("null", "null")]
    assert (out / "a.jsonl").read_text() == "".join(
        f'{line}, "label": {label}, "probability": {value}}}\n'
        for line, (label, value) in zip(lines, answers, strict=True)
    )


def test_faults_in_many_blocks_are_reported_in_order(score, corpus, out, monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 100)
    rows = [{"id": n, "text" if n % 7 else "other": "late"} for n in range(1, 200)]
    write(corpus / "a.jsonl", rows)
    with pytest.raises(UserError, match="line 7: the row has no 'text'"):
        score(inputs=corpus / "a.jsonl", threads=4)
    score(inputs=corpus / "a.jsonl", threads=4, on_error="skip")
    assert [row["line"] for row in read(out / "_rejected/a.jsonl.jsonl")] == [*range(7, 200, 7)]
    assert [row["id"] for row in read(out / "a.jsonl")] == [n for n in range(200) if n % 7]
    write(corpus / "a.jsonl", [*rows[:6] * 20, {"text": "late", "Label": 1}])
    with pytest.raises(UserError, match="line 121: there is a field 'Label'"):
        score(inputs=corpus / "a.jsonl", out=out.with_name("clash"))


def test_a_row_with_no_fields_is_still_an_object(score, tmp_path, out):
    write(tmp_path / "parts/topic=late/a.jsonl", [{}, {"id": 1}])
    score(inputs=tmp_path / "parts", text_column="topic")
    bare, other = read(out / "topic=late/a.jsonl")
    assert other == {"id": 1, **bare} and bare["label"]
