import pytest

from benchmarks.tables import rewrite, table

PAGE = "A\n<!-- one -->\nold\n<!-- /one -->\nB\n<!-- one_more -->\nkept\n<!-- /one_more -->\n"


def test_a_part_rewrites_only_its_own_table(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    for figure in (1, 2):
        rewrite(page, "one", table(["set", "P@1"], [["imdb ×10", figure]]))
    expected = PAGE.replace("old", "\n| set | P@1 |\n|---|---|\n| imdb ×10 | 2 |\n")
    assert page.read_text("utf-8") == expected


@pytest.mark.parametrize("marker", ["<!-- one -->", "<!-- /one -->"])
def test_a_page_without_a_marker_is_left_alone(tmp_path, marker):
    page, text = tmp_path / "page.md", PAGE.replace(marker, "")
    page.write_text(text)
    with pytest.raises(ValueError, match="needs the line"):
        rewrite(page, "one", "new")
    assert page.read_text() == text
