import errno

import pytest

from fasttext_app import UserError
from fasttext_app.files import check_writable, replacing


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
        check_writable(tmp_path / "file", [tmp_path / "file"])
