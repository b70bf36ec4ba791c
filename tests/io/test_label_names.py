import pytest

from fasttext_app import UserError
from fasttext_app.io.label_names import read_label_names

TWO = {"billing": "billing: money", "bug": "bug"}
DESCRIBED = {"late_parcel": "late parcel: slow, or lost", "billing": "billing: money"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "late_parcel\tslow, or lost\nbilling\tmoney\n", DESCRIBED),
        ("a.txt", "\ufefflate_parcel: slow, or lost\r\n\r\n billing - money\r\n", DESCRIBED),
        ("a.csv", 'Label,Description\nlate_parcel,"slow, or lost"\n,\nbilling,money', DESCRIBED),
        ("a.csv", "late_parcel;slow, or lost\nbilling;money", DESCRIBED),
        (
            "a.txt",
            "__label__SciTech\nfood, drink\n",
            {"SciTech": "Sci Tech", "food, drink": "food, drink"},
        ),
        ("a.csv", "My labels,\nid,Description,intent\n1,money,billing\n2,,bug", TWO),
        ("a.csv", "sep=;\nlabel;text\nbilling;money\nbug", TWO),
        ("a.txt", "# Ours\n- billing:\xa0money\n2. bug: ", TWO),
        ("a.csv", "late_parcel: slow, or lost\nbilling: money", DESCRIBED),
        ("a.txt", "name\nArts, Culture", {"name": "name", "Arts, Culture": "Arts, Culture"}),
        ("a.txt", "0: sport\nC++\n", {"0": "sport", "C++": "C++"}),
    ],
)
def test_names_are_read_however_they_were_saved(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    assert read_label_names(tmp_path / name, None) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb\na", "'a' twice"),
        (b"a\n", "at least two"),
        (b"0\n1", "Add a description"),
        (b"\xe9\nb", "`encoding`"),
    ],
)
def test_a_list_that_cannot_teach_is_refused(tmp_path, content, message):
    (tmp_path / "names.txt").write_bytes(content)
    with pytest.raises(UserError, match=f"names.txt.*{message}"):
        read_label_names(tmp_path / "names.txt", None)
