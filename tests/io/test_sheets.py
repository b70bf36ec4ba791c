import openpyxl
import pytest
import python_calamine

from tests.io.rows import examples, texts

needs_merged_cells = pytest.mark.skipif(
    not hasattr(python_calamine.CalamineSheet, "merged_cell_ranges"),
    reason="This python-calamine does not report merged cells.",
)


def workbook(path, rows, merged=(), hidden=None):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in rows:
        sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    if hidden:
        old = book.create_sheet("Old", 0)
        old.append(["text", "label"])
        old.append(["stale", "z"])
        old.sheet_state, book.active = hidden, 1
    book.save(path / "a.xlsx")
    return path / "a.xlsx"


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
@pytest.mark.parametrize("header", [["text", "label"], ["sms", "kind"]])
def test_a_hidden_sheet_is_not_chosen_over_a_visible_one(tmp_path, header, state):
    path = workbook(tmp_path, [header, ["new", "a"]], hidden=state)
    assert examples(path, text_column=1, label_column=2) == [("new", ["a"])]
    assert examples(path, sheet="old") == examples(path, sheet=1) == [("stale", ["z"])]


def test_a_hidden_sheet_is_read_if_no_other_is_in_use(tmp_path):
    assert examples(workbook(tmp_path, [], hidden="hidden")) == [("stale", ["z"])]


@needs_merged_cells
@pytest.mark.parametrize("margin", [0, 2])
def test_a_merged_label_counts_for_every_row_that_it_spans(tmp_path, margin):
    rows = [
        ["label", "text"],
        ["a", "1"],
        [None, "2"],
        [None, "3"],
        [None, "4"],
        ["b", "5"],
        [None, "6"],
    ]
    rows = [[]] * margin + [[None] * margin + row for row in rows]
    merged = ["C4:C6", "C8:C20", "H5:H6"] if margin else ["A2:A4", "A6:A20"]
    path = workbook(tmp_path, rows, merged)
    found = examples(path, skip_empty=True)
    assert found == [("1", ["a"]), ("2", ["a"]), ("3", ["a"]), ("5", ["b"]), ("6", ["b"])]
    assert texts(path) == list("123456")


@needs_merged_cells
def test_with_no_header_the_first_row_may_be_merged(tmp_path):
    path = workbook(tmp_path, [["a", "x"], [None, "y"]], ["A1:A2"])
    found = examples(path, no_header=True, text_column=2, label_column=1)
    assert found == [("x", ["a"]), ("y", ["a"])]


def test_merged_titles_headers_and_whole_rows_add_no_examples(tmp_path):
    rows = [
        ["Text"],
        ["text", "label", "when"],
        [None, None, "year"],
        ["one", "a"],
        [],
        ["two", "b"],
    ]
    path = workbook(tmp_path, rows, ["A1:C1", "A2:A3", "B2:B3", "A4:A5", "B4:B5"])
    assert examples(path) == [("one", ["a"]), ("two", ["b"])]
