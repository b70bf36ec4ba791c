import json
import logging
import re
import shutil
import sys

import numpy as np
import pyarrow as pa
import pytest

import fasttext_app
from fasttext_app import UserError
from fasttext_app.sklearn import FastTextClassifier
from fasttext_app.tasks.targets import Labels
from fasttext_app.teaching import cache, folders, teachers
from tests.helpers import TEST, TRAIN, examples_of, python, run, succeeds

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS, LABELS = examples_of(TRAIN)
FEW = [n for n, label in enumerate(LABELS) if LABELS[:n].count(label) < 3]
FEW_ROWS = [TEXTS[n] for n in FEW], [LABELS[n] for n in FEW]
REVIEWS = [
    f"{subject} was {word}"
    for subject in ("the film", "this book", "our room", "the food")
    for word in ("wonderful", "great", "superb", "awful", "boring", "terrible")
]


def accuracy(model):
    return model.evaluate(TEST).precision_at_k


def texts_read(monkeypatch):
    """The texts that reach the transformer itself."""
    from sentence_transformers import SentenceTransformer

    seen, usual = [], SentenceTransformer.encode

    def encode(self, texts, **options):
        seen.extend(texts)
        return usual(self, texts, **options)

    monkeypatch.setattr(SentenceTransformer, "encode", encode)
    return seen


@pytest.fixture
def vec(tmp_path):
    """Vectors in which animals point one way and vehicles another."""
    groups = ["Dog cat horse zebra", "car bus train tram", "the a saw"]
    rows = [
        f"{word} {' '.join(map(str, np.eye(3)[axis]))}"
        for axis, words in enumerate(groups)
        for word in words.split()
    ]
    (path := tmp_path / "words.vec").write_text(f"{len(rows)} 3\n" + "\n".join(rows))
    return path


def test_a_pool_makes_a_better_ordinary_model(tmp_path):
    student = fasttext_app.train(*FEW_ROWS, teacher=MINILM, unlabelled=TRAIN)
    assert accuracy(student) > accuracy(fasttext_app.train(*FEW_ROWS)) + 0.15
    student.save(tmp_path / "m")
    code = """
import sys, fasttext_app
model = fasttext_app.load(sys.argv[1])
print(model.compress("300KB").predict("my parcel is late").label, model.explain("parcel").label)
assert not {"torch", "transformers"} & set(sys.modules)
"""
    assert python(code, tmp_path / "m").stdout.split() == ["delivery", "delivery"]


def test_word_vectors_reach_words_that_training_never_saw():
    texts = ["the dog", "a horse", "my cat", "the car", "a train", "my bus"]
    model = fasttext_app.train(texts, ["animal"] * 3 + ["vehicle"] * 3, teacher=MINILM)
    assert [each.label for each in model.predict(["birds", "ship"])] == ["animal", "vehicle"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"engine": "torch"},
        {"memory": "1MB"},
        {"ngram_dim": 8},
        {"loss": "hs"},
        {"unlabelled": ["a zebra", "the tram"]},
    ],
    ids=str,
)
def test_static_vectors_teach_on_every_path(vec, settings):
    texts, labels = ["saw a dog", "the cat", "saw a car", "the bus"] * 200, [*"aavv"] * 200
    model = fasttext_app.train(texts, labels, teacher=vec, **settings)
    found = model.predict(["horse", "zebra", "train", "tram"])
    assert [each.label for each in found] == [*"aavv"]


def test_folding_the_vectors_changes_no_score(vec):
    from fasttext_app.config import Config
    from fasttext_app.engines.interface import State
    from fasttext_app.io.memory import read_memory
    from fasttext_app.model.lookup import sum_rows
    from fasttext_app.teaching.vectors import TeacherVectors
    from fasttext_app.training.job import TrainingJob
    from fasttext_app.training.problem import Problem
    from fasttext_app.training.word_vectors import VectorFeatures

    config = Config.load()
    vectors = TeacherVectors(teachers.open_teacher(str(vec), config.runtime), None)
    job = TrainingJob(config, word_vectors=vectors)
    dataset = job.read(read_memory(["saw a dog", "the odd bus bus"], ["a", "v"]))
    problem = Problem(dataset, job)
    (bags,) = problem.tfidf.transform(
        dataset.encoder.encode(pa.array(["zebra dog x", ""], "large_string"))
    )
    table = np.random.default_rng(0).random((len(problem.tfidf.row_ids) + 3, 8), np.float32)
    features = VectorFeatures(dataset, problem.tfidf, vectors)
    folded = features.folded(State((table,), table, table[0])).tables[0]
    expected = sum_rows(table, features.append_to(bags))
    np.testing.assert_allclose(sum_rows(folded, bags), expected, atol=1e-5)
    assert not np.allclose(sum_rows(table, bags), expected)


def test_model2vec_and_fasttext_files_teach_without_torch(tmp_path, vec):
    from model2vec import StaticModel
    from tokenizers import Tokenizer, models, pre_tokenizers

    rows = [line.lower().split() for line in vec.read_text().splitlines()[1:]]
    words = {word: n for n, word in enumerate(["[UNK]", *(row[0] for row in rows)])}
    tokenizer = Tokenizer(models.WordPiece(words, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    cells = np.float32([[0, 0, 0], *(row[1:] for row in rows)])
    StaticModel(cells, tokenizer).save_pretrained(tmp_path / "static")
    (lines := tmp_path / "lines.txt").write_text("__label__a cat\n__label__v car\n")
    flags = "-input", lines, "-output", tmp_path / "theirs", "-pretrainedVectors", vec, "-dim", 3
    succeeds("classic", "supervised", *flags)
    code = """
import sys, fasttext_app
for teacher in sys.argv[1:]:
    model = fasttext_app.train(["dog", "car"], ["a", "v"], teacher=teacher, unlabelled=["a cat"])
    print(*(each.label for each in model.predict(["zebra", "tram"])))
assert "torch" not in sys.modules
"""
    assert python(code, tmp_path / "static", tmp_path / "theirs.bin").stdout == "a v\na v\n"


def test_a_classifier_needs_no_labelled_row(tmp_path):
    (pool := tmp_path / "pool.jsonl").write_text(
        "\n".join(json.dumps({"text": t}) for t in REVIEWS)
    )
    done = succeeds("train", "--teacher", SST2, "--unlabelled", pool, "--out", tmp_path / "m")
    assert "accuracy is unknown" in done.stderr
    found = fasttext_app.load(tmp_path / "m").predict(["superb", "boring"])
    assert [each.label for each in found] == ["POSITIVE", "NEGATIVE"]


@pytest.mark.parametrize("names", [("positive", "negative"), ("good", "bad")])
def test_a_classifier_takes_the_labelled_rows_names(names):
    texts = ["I loved it", "so lovely", "I hated it", "so dull"]
    labels = np.repeat(names, 2)
    model = fasttext_app.train(texts, labels, teacher=SST2, unlabelled=REVIEWS)
    assert [each.label for each in model.predict(["superb", "boring"])] == [*names]


def test_a_classifier_that_may_know_the_rows_gives_a_score_only_on_other_rows():
    def rows(subject):
        words = {"wonderful": "good", "superb": "good", "awful": "bad", "boring": "bad"}
        pairs = [(f"{subject}{n} {word}", words[word]) for n in "abcdefghij" for word in words]
        return tuple(map(list, zip(*pairs, strict=True)))

    how = {"teacher": SST2, "unlabelled": REVIEWS}
    assert fasttext_app.train(*rows("film"), **how).info()["card"]["held_out"] is None
    assert fasttext_app.train(*rows("film"), valid=rows("play"), **how).info()["card"]["held_out"]


def test_names_alone_teach_and_say_that_the_accuracy_is_unknown(caplog):
    model = fasttext_app.train(teacher=MINILM, unlabelled=TRAIN, label_names=sorted({*LABELS}))
    assert accuracy(model) > 0.6 and "accuracy is unknown" in caplog.text


def test_validation_is_kept_from_the_teachers_head_and_the_pool(caplog, monkeypatch):
    from fasttext_app.teaching.labellers import HEADS, LinearHead

    fitted = []
    monkeypatch.setitem(
        HEADS, Labels, lambda rows, *rest: fitted.append(rows) or LinearHead(rows, *rest)
    )
    pool = [text.upper() for text in TEXTS] + examples_of(TEST)[0]
    with caplog.at_level(logging.INFO, "fasttext_app"):
        model = fasttext_app.train(TRAIN, teacher=MINILM, unlabelled=pool, valid=0.25)
    assert sum(map(len, fitted)) == 192 and "without 256 copies" in caplog.text
    figure = r"(0\.\d{4}|1\.0000)"
    assert re.search(f"The teacher's validation P@1 is {figure}", caplog.text)
    assert re.search(f"without the teacher {figure}, the student {figure}", caplog.text)
    assert model.info()["calibrated"] and "Keeping the student" in caplog.text


@pytest.mark.parametrize("how", [{"valid": 0.3}, {}, {"valid": 0.3, "refit": True}])
def test_a_teacher_that_does_harm_is_left_out(how, caplog):
    texts = [f"{text} {word}" for word in ("today", "again", "too", "then") for text in REVIEWS]
    irony = ["NEGATIVE" if n % 6 < 3 else "POSITIVE" for n in range(len(texts))]
    pool = [f"{text} {a} {b}" for text in REVIEWS for a in "abcd" for b in "wxyz"]
    with caplog.at_level(logging.INFO, "fasttext_app"):
        model = fasttext_app.train(texts, irony, teacher=SST2, unlabelled=pool, **how)
    assert "Keeping the model without the teacher" in caplog.text
    assert model.evaluate(REVIEWS, irony[: len(REVIEWS)]).precision_at_k > 0.8


def test_a_student_of_a_pool_is_calibrated_on_held_out_labelled_rows(vec, caplog):
    def rows(count, seed):
        """A quarter of the labels are wrong, which the pool's sure labels do not show."""
        random = np.random.default_rng(seed)
        kinds = random.integers(0, 2, count)
        words = [random.choice(["dog", "cat"] if kind else ["car", "bus"]) for kind in kinds]
        texts = [f"{word} {''.join(random.choice([*'abcdefghij'], 6))}" for word in words]
        return texts, ["av"[kind ^ (random.random() < 0.25)] for kind in kinds]

    with caplog.at_level(logging.INFO, "fasttext_app"):
        model = fasttext_app.train(*rows(400, 0), teacher=vec, unlabelled=rows(2000, 1)[0])
    assert "Calibrated on 400 held-out examples" in caplog.text
    assert model.evaluate(*rows(2000, 2)).expected_calibration_error < 0.06


@pytest.mark.parametrize("valid", [None, (["dog x", "bus y"], ["cat", "car"])])
def test_a_student_with_no_labelled_rows_is_less_sure_and_promises_no_precision(vec, valid):
    pool = [f"{word} w{n}" for n in range(100) for word in ("dog", "cat", "car", "bus")]
    how = {"teacher": vec, "unlabelled": pool, "label_names": ["cat", "car"], "valid": valid}
    raw, model = fasttext_app.train(calibrate=False, **how), fasttext_app.train(**how)
    assert model.predict("dog").label == "cat"
    assert model.predict("dog").probability < raw.predict("dog").probability
    with pytest.raises(UserError, match="not calibrated"):
        model.predict("dog", precision=0.9)


def test_multi_label_rows_give_a_multi_label_student():
    labels = [
        [label, "question"] if "?" in text else [label]
        for text, label in zip(TEXTS, LABELS, strict=True)
    ]
    model = fasttext_app.train(TEXTS[:100], labels[:100], teacher=MINILM, unlabelled=TEXTS[100:])
    found = model.predict("Where is my parcel?", k=-1, threshold=0.5)
    assert sorted(found.labels) == ["delivery", "question"]


def test_an_interrupted_run_does_not_repeat_the_teachers_work(monkeypatch, tmp_path):
    fasttext_app.train(*FEW_ROWS, teacher=MINILM)
    monkeypatch.setattr(cache, "_TEXTS_AT_ONCE", 20)
    pool, seen = [f"{text} (again)" for text in TEXTS[:60]], texts_read(monkeypatch)

    def interrupt(progress):
        if progress.total == 60 and progress.done >= 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fasttext_app.train(*FEW_ROWS, teacher=MINILM, unlabelled=pool, progress=interrupt)
    for name in "ab":
        how = {"teacher": MINILM, "unlabelled": pool, "checkpoint": tmp_path / "saved"}
        fasttext_app.train(*FEW_ROWS, **how).save(tmp_path / name)
    assert sorted(text for text in seen if "(again)" in text) == sorted(pool)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_pool_on_disk_is_labelled_whole(vec, monkeypatch, caplog):
    monkeypatch.setattr("fasttext_app.teaching.pool.RUN_BYTES", 2000)
    monkeypatch.setattr("fasttext_app.teaching.pool.SAMPLE_TEXTS", 150)
    monkeypatch.setattr("fasttext_app.data.sources._REPLAY_BYTES", 0)
    pool = [
        f"{word} {mark}{n % 7} {n}"
        for n in range(200)
        for word, mark in (("cat", "p"), ("bus", "q"))
    ]
    with caplog.at_level(logging.INFO, "fasttext_app"):
        model = fasttext_app.train(
            ["dog", "car"], ["a", "v"], teacher=vec, unlabelled=pool, memory="1MB"
        )
    assert "402 examples" in caplog.text and "Streaming" in caplog.text
    assert [each.label for each in model.predict(["p3", "q3"])] == ["a", "v"]


def test_rows_that_weigh_nothing_teach_nothing(vec):
    rows = {
        "text": ["dog", "car", *["a cat"] * 9],
        "label": [*"av", *"v" * 9],
        "w": [1, 1, *[0] * 9],
    }
    pool = [f"horse {n}" for n in range(20)] + [f"bus {n}" for n in range(20)]
    model = fasttext_app.train(pa.table(rows), weight_column="w", teacher=vec, unlabelled=pool)
    assert model.predict("horse").label == "a"


def test_the_teachers_figure_is_its_own_and_no_validation_text_helps_it(vec, caplog):
    texts, labels = [f"{word} {n}" for n in range(20) for word in ("xx", "yy")], ["a", "v"] * 20
    with caplog.at_level(logging.INFO, "fasttext_app"):
        fasttext_app.train(texts, labels, teacher=vec, valid=(["xx", "yy"], ["a", "v"]))
        assert "The teacher's validation P@1 is 0.5000" in caplog.text
        copies = ["dog", "car"], ["a", "v"]
        fasttext_app.train(texts + copies[0], labels + copies[1], teacher=vec, valid=copies)
        assert "The teacher's validation P@1 is 1.0000" not in caplog.text


def test_names_take_the_validation_datas_spelling_or_are_refused(vec):
    how = {
        "teacher": vec,
        "unlabelled": ["a cat", "a tram"],
        "valid": (["zebra", "bus"], ["dog", "car"]),
    }
    assert sorted(fasttext_app.train(label_names=["Dog", "Car"], **how).labels) == ["car", "dog"]
    assert (
        fasttext_app.train(["horse"], ["dog"], label_names=["dog", "car"], **how)
        .predict("train")
        .label
        == "car"
    )
    with pytest.raises(UserError, match="none of the labels of `label_names`"):
        fasttext_app.train(label_names=["cat", "bus"], **how)
    with pytest.raises(UserError, match="knows no word of the label 'xyz'"):
        fasttext_app.train(label_names=["dog", "xyz"], **how)


def test_tune_and_the_estimator_take_a_teacher(vec):
    texts, labels = [f"{word} {n}" for n in range(20) for word in ("dog", "car")], ["a", "v"] * 20
    model = fasttext_app.tune(texts, labels, teacher=vec, unlabelled=["a cat", "a bus"], seconds=1)
    assert model.predict("zebra").label == "a"
    assert FastTextClassifier(teacher=vec).fit(texts, labels).predict(["tram"]).tolist() == ["v"]
    named = FastTextClassifier(teacher=vec, label_names={7: "horse", 3: "bus"}).fit(texts)
    assert named.predict(["zebra", "tram"]).tolist() == [7, 3]


def test_mistakes_are_refused_before_the_teacher_reads_anything(prepared, tmp_path, monkeypatch):
    seen = texts_read(monkeypatch)
    (empty := tmp_path / "empty.txt").write_text("\n \n")
    for message, data, how in [
        ("holds no text", prepared, {}),
        ("has no texts", TRAIN, {"unlabelled": prepared}),
        ("empty.txt, has no texts", TRAIN, {"unlabelled": empty}),
        ("typo.txt", TRAIN, {"unlabelled": [str(TEST), "typo.txt"]}),
        ("is not a teacher", TRAIN, {"teacher": empty}),
        ("only copies", TRAIN, {"unlabelled": TRAIN}),
        ("Give labelled rows as `data`, or `label_names`", None, {"unlabelled": TRAIN}),
        ("needs texts to label", None, {"label_names": ["a", "b"]}),
        ("need `teacher`", TRAIN, {"teacher": None, "unlabelled": TEST}),
        ("does not exist", TRAIN, {"teacher": "./nowhere"}),
        ("not a model", TRAIN, {"teacher": tmp_path}),
        ("Give it texts to label", TRAIN, {"teacher": SST2}),
    ]:
        with pytest.raises(UserError, match=message):
            fasttext_app.train(data, **{"teacher": MINILM} | how)
    assert not seen


def test_no_network_and_no_extra_are_named(tmp_path, monkeypatch):
    command = "train", TRAIN, "--teacher", "nobody/nothing", "--out", tmp_path / "m"
    failed = run(*command, env={"HF_HUB_OFFLINE": "1"})
    assert "Check the name and the network" in failed.stderr and "Traceback" not in failed.stderr
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UserError, match=r"\[teacher\]"):
        fasttext_app.train(TRAIN, teacher=MINILM)


def test_a_models_own_code_is_never_run(tmp_path):
    folder = tmp_path / "teacher"
    shutil.copytree(
        folders.downloaded(MINILM), folder, ignore=shutil.ignore_patterns("*.safetensors")
    )
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    modules = json.loads((folder / "modules.json").read_text())
    modules[0]["type"] = "custom.Encoder"
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(UserError, match="never run"):
        fasttext_app.train(TRAIN, teacher=folder)
    assert not (tmp_path / "ran").exists()
