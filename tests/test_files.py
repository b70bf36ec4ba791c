import errno
import shutil
from pathlib import Path

import pytest

from fasttext_app import UserError
from fasttext_app.storage.drafts import clear_drafts
from fasttext_app.storage.files import check_writable, replacing
from fasttext_app.storage.outputs import check_outputs
from tests.helpers import TEST, run, succeeds


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), UserError)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, seen):
    (tmp_path / "model").write_text("old")
    with pytest.raises(seen), replacing(tmp_path / "model") as draft:
        draft.write_text("half")
        raise failure
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with replacing(tmp_path / "link") as draft:
        draft.write_text("new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"


def test_impossible_targets_are_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="is a folder"):
        check_writable(tmp_path)
    with pytest.raises(UserError, match="not a writable folder"):
        check_writable(tmp_path / "file/model")
    with pytest.raises(UserError, match="also an input"):
        check_outputs([tmp_path / "file"], [tmp_path / "file"])


def test_only_a_targets_own_drafts_are_cleared_and_a_lost_one_is_put_back(tmp_path):
    others = [".m.1.old", ".m.x.0123abcd.partial"]
    for name in (".m.0123abcd.old", ".m.0123abcd.partial", *others):
        (tmp_path / name).write_text(name)
    clear_drafts(tmp_path / "m")
    assert sorted(path.name for path in tmp_path.iterdir()) == [*others, "m"]
    assert (tmp_path / "m").read_text() == ".m.0123abcd.old"


@pytest.mark.parametrize(
    "given", ["ds/a.txt", "ds/../ds/a.txt", "link", "ds", "x=ds/a.txt", "x=ds", "ds/*.txt"]
)
def test_an_output_may_not_be_an_input_however_it_is_named(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    Path("ds").mkdir()
    for name in ("ds/a.txt", "ds/README.md", "old.txt"):
        Path(name).touch()
    Path("link").symlink_to("ds/a.txt")
    with pytest.raises(UserError, match="also an input"):
        check_outputs([None, Path("ds/a.txt")], [None, 0.1, Path(given)])
    check_outputs(map(Path, ["ds/new.txt", "ds/README.md", "old.txt"]), [Path(given)])


@pytest.mark.parametrize(
    "command",
    [
        "train good=ds/good.txt bad=ds/bad.txt --out ds/good.txt",
        "train ds --out m --valid 0.1 --report ds/good.txt",
        "predict MODEL ds --out ds/good.txt",
        "evaluate MODEL good=ds/good.txt --report ds/good.txt",
    ],
)
def test_no_command_overwrites_its_input(tmp_path, model_file, command):
    (tmp_path / "ds").mkdir()
    for name in ("good", "bad"):
        (tmp_path / f"ds/{name}.txt").write_text(name)
    result = run(
        *(model_file if word == "MODEL" else word for word in command.split()), cwd=tmp_path
    )
    assert result.returncode and "ds/good.txt is also an input" in result.stderr
    assert (tmp_path / "ds/good.txt").read_text() == "good"


def test_training_may_replace_the_model_that_it_starts_from(tmp_path, model_file):
    model = shutil.copy(model_file, tmp_path / "m")
    succeeds("train", TEST, "--init", model, "--out", model)
    assert model.read_bytes() != model_file.read_bytes()
