import re
import subprocess

import fasttext
import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.compat.oracle import SMALL, TEXTS
from tests.helpers import APP, TEST, TRAIN, run, succeeds

LINES = [text for text in TEXTS if "</s>" not in text]
INPUT = "".join(f"{line}\n" for line in LINES)


@pytest.fixture(scope="module")
def path(their_files):
    return their_files / "softmax.bin"


@pytest.fixture(scope="module")
def oracle(path):
    return fasttext.load_model(str(path))


def numbers(output, skip=0):
    assert all(line.endswith(" ") for line in output.splitlines())
    return [list(map(float, line.split()[skip:])) for line in output.splitlines()]


def test_supervised_writes_fasttexts_files(tmp_path):
    flags = [word for name, value in SMALL.items() for word in (f"-{name}", value)]
    flags += ["-loss", "one-vs-all", "-thread", 2, "-saveOutput"]
    result = succeeds("classic", "supervised", "-input", TRAIN, "-output", tmp_path / "m", *flags)
    oracle = fasttext.load_model(str(tmp_path / "m.bin"))
    assert result.stdout == "" and oracle.test(str(TRAIN))[1] > 0.95
    matrices = {
        "vec": [oracle[word] for word in oracle.words],
        "output": oracle.get_output_matrix(),
    }
    for ending, expected in matrices.items():
        first, rest = (tmp_path / f"m.{ending}").read_text().split("\n", 1)
        assert first == f"{len(expected)} 18"
        np.testing.assert_allclose(numbers(rest, skip=1), expected, 1e-4, 1e-6)


def test_test_and_test_label(path, oracle):
    count, precision, recall = oracle.test(str(TEST), 2)
    expected = f"N\t{count}\nP@2\t{precision:.3g}\nR@2\t{recall:.3g}\n"
    assert succeeds("classic", "test", path, TEST, 2).stdout == expected
    lines = succeeds("classic", "test-label", path, TEST, 1, 2).stdout.splitlines()
    scores = "F1-Score : 0.000000  Precision : --------  Recall : 0.000000"
    assert lines == [*(f"{scores}   {x}" for x in oracle.labels), "N\t64", "P@1\tnan", "R@1\t0.000"]


@pytest.mark.parametrize("command", ["test", "test-label"])
def test_a_test_of_no_examples_is_an_error(path, oracle, command):
    result = run("classic", command, path, "-", input="__label__other my card\n")
    assert (result.returncode, result.stdout) == (1, "")
    assert "no line of standard input" in result.stderr and oracle.labels[0] in result.stderr


def test_a_flag_refuses_two_different_values(tmp_path):
    flags = "classic", "supervised", "-input", TRAIN, "-output", tmp_path / "m", "-dim", 4
    assert run(*flags, "-dim", 3).stderr.startswith("Error: -dim takes one value")
    assert succeeds(*flags, "-dim", 4, "-verbose", 0).stderr == ""
    assert fasttext.load_model(str(tmp_path / "m.bin")).get_dimension() == 4


def test_predict_and_predict_prob(path, oracle):
    expected = [oracle.predict(line, -1, 0.4) for line in LINES]
    found = succeeds("classic", "predict", path, "-", -1, 0.4, input=INPUT).stdout
    assert found == "".join(" ".join(labels) + "\n" for labels, _ in expected)
    found = succeeds("classic", "predict-prob", path, "-", 2, input=INPUT).stdout
    for line, text in zip(found.splitlines(), LINES, strict=True):
        (labels, probabilities), cells = oracle.predict(text, 2), line.split(" ")
        assert tuple(cells[::2]) == labels
        assert list(map(float, cells[1::2])) == pytest.approx(probabilities, rel=1e-4)


def test_a_line_from_a_pipe_is_answered_at_once(path, oracle):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*APP, "classic", "predict", path, "-"], **pipes) as process:
        for text in LINES[:2]:
            print(text, file=process.stdin, flush=True)
            assert process.stdout.readline().strip() == oracle.predict(text)[0][0]


@pytest.mark.parametrize("name", ["softmax.bin", "skipgram.bin"])
def test_printing_vectors(their_files, name):
    oracle, words = fasttext.load_model(str(their_files / name)), ["card", "né", "cards"]
    found = succeeds("classic", "print-sentence-vectors", their_files / name, input=INPUT).stdout
    np.testing.assert_allclose(
        numbers(found), list(map(oracle.get_sentence_vector, LINES)), 1e-4, 1e-6
    )
    found = succeeds(
        "classic", "print-word-vectors", their_files / name, input="card né\ncards"
    ).stdout
    assert re.findall(r"^\S+", found, re.MULTILINE) == words
    np.testing.assert_allclose(numbers(found, skip=1), [oracle[word] for word in words], 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("skipgram -input a -output b", "out of fasttext-app's scope"),
        ("supervised -input a", "needs -input FILE and -output PREFIX"),
        ("supervised -input a -output b -epochs 3", "-epochs is not a flag"),
        ("supervised -input a -output b -dim wide", "-dim must be a whole number"),
        ("test model.bin", "takes MODEL FILE"),
    ],
)
def test_a_mistake_exits_with_1(tmp_path, words, message):
    result = run("classic", *words.split(), cwd=tmp_path)
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr


def test_export_then_embed(their_files, tmp_path):
    oracle, model = (
        fasttext.load_model(str(their_files / "skipgram.bin")),
        tmp_path / "m.safetensors",
    )
    succeeds("export", their_files / "skipgram.bin", "--out", model)
    texts = [line for line in LINES if "__label__" not in line]
    for name in ("v.npy", "v.parquet"):
        succeeds("embed", model, "--out", tmp_path / name, input="\n".join(texts))
    expected = list(map(oracle.get_sentence_vector, texts))
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), expected, atol=1e-5)
    column = pq.read_table(tmp_path / "v.parquet")["embedding"]
    np.testing.assert_allclose(column.to_pylist(), expected, atol=1e-5)
