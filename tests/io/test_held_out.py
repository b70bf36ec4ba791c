"""An input that mixes training data with held-out data is refused, with commands that work."""

import shlex
import shutil

import pytest

from fasttext_app import UserError
from fasttext_app.errors import naming_flags
from fasttext_app.io.inputs import read_examples
from tests.io.rows import examples, pairs_of, texts, written

SHARDS = [f"data/{split}-0000{at}-of-00003.csv" for split in ("train", "test") for at in range(3)]


def data_set(folder, names):
    """Each file's one text is its name."""
    for name in names:
        written(folder / name, name if name.endswith(".txt") else f"text,label\n{name},x\n")
    return folder


def advice(path):
    """The inputs of the refusal's commands: to train on, to validate on, and to test on."""
    with naming_flags(), pytest.raises(UserError, match="has held-out data") as refusal:
        examples(path)
    commands = [shlex.split(line) for line in str(refusal.value).splitlines()[1:-1]]
    train, *valid = " ".join(commands[0][2:-2]).split(" --valid ")
    return train.split(), valid, commands[1][3:] if commands[1:] else []


def rows(inputs):
    return pairs_of(read_examples(inputs)) if inputs else []


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("train", "valid", "test"),
    [
        (["train.csv"], ["dev.csv"], ["test.csv"]),
        (SHARDS[:3], [], SHARDS[3:]),
        (["train/a.csv", "train/b.csv"], ["validation/a.csv"], []),
        (["TrainData.csv"], ["sms_dev.csv"], []),
        (["training.1600.csv"], [], ["testdata.manual.csv"]),
        (["all.csv"], [], ["test.csv"]),
        (["split=train/0.csv"], [], ["split=test/0.csv"]),
        (["train_data/train.csv"], [], ["train_data/test.csv"]),
        (["de/train.csv", "en/train.csv"], [], ["de/test.csv", "en/test.csv"]),
    ],
)
def test_the_advised_inputs_keep_the_splits_apart(tmp_path, train, valid, test, zipped):
    path = data_set(tmp_path / "ds", train + valid + test)
    if zipped:
        path = shutil.make_archive(path, "zip", tmp_path, "ds")
    assert [[text for text, _ in rows(inputs)] for inputs in advice(path)] == [train, valid, test]
    assert len(texts(path)) == len(train + valid + test)


def test_the_advised_folders_keep_their_labels(tmp_path):
    names = [f"{a}/{b}/{c}.txt" for a in ("train", "test") for b in ("neg", "pos") for c in "12"]
    train, _, test = advice(data_set(tmp_path / "ds", names))
    assert rows(train) + rows(test) == [(f"{name}\n", [name.split("/")[1]]) for name in names]


def test_a_glob_is_refused_too_but_files_that_are_named_are_read(tmp_path):
    folder = data_set(tmp_path, ["train.csv", "test.csv"])
    assert advice(folder / "*.csv")[0] == [str(folder / "train.csv")]
    assert len(examples(folder / "train.csv", folder / "test.csv")) == 2


@pytest.mark.parametrize(
    "names",
    [
        ["test-0.csv", "test-1.csv"],
        ["train.csv", "contest.csv", "latest.csv"],
        ["blood_test.csv", "scan.csv"],
        ["a/train_1.txt", "a/test_2.txt", "b/3.txt"],
    ],
)
def test_names_that_only_look_like_splits_pass(tmp_path, names):
    assert len(examples(data_set(tmp_path, names))) == len(names)
