"""The docs' figures are those that the benchmarks stored."""

import pytest

from benchmarks import render, store
from benchmarks.render.markdown import filled

PAGE = "A\n<!-- benchmarks: one -->\nold\n<!-- /benchmarks -->\nB\n"


def part(figures, **changes):
    origin = {"machine": "A processor", "version": "1.0", "date": "2020-01-02"}
    return origin | changes | {"figures": figures}


def compression(after):
    return {"compression": part({"a set": {"mb": [9, 1], "p1": [90, after]}})}


def speed(seconds):
    lap = {"train": seconds, "predict": 1, "p1": 90}
    workload = {"data": "a set", "dim": 8, "epochs": 1, "word_ngrams": 2, "maxn": 0}
    return {"speed": part({name: {"workload": workload, "ours": lap} for name in "AB"})}


@pytest.fixture
def root(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    for name in render.PAGES:
        (tmp_path / name).write_text(PAGE.replace("one", "compressed"))
    monkeypatch.setattr(store, "FIGURES", tmp_path / "figures.json")
    return tmp_path


def test_the_pages_and_plots_are_current():
    stored = store.read(store.FIGURES)
    stale = [*render.stale_pages(stored), *render.stale_plots(stored)]
    assert not stale, "Run `python -m benchmarks.render`."


def test_new_figures_make_a_page_and_a_plot_stale(root):
    stored = compression(89) | speed(2)
    for name, own in stored.items():
        store.update(store.FIGURES, name, own)
    render.write_docs(root)
    assert "| a set | 9.0 to 1.0 | 90.0 to 89.0 |" in (root / "README.md").read_text("utf-8")
    assert not render.stale_pages(stored, root) and not render.stale_plots(stored, root)
    assert len(render.stale_pages(compression(88), root)) == len(render.PAGES)
    assert render.stale_plots(speed(3), root) == [root / "docs/speed.svg"]


@pytest.mark.parametrize("change", [{"machine": "Another"}, {"version": "1.1"}])
def test_mixed_figures_are_refused(root, change):
    store.update(store.FIGURES, "compression", compression(89)["compression"])
    store.update(store.FIGURES, "startup", part({}, **change))
    with pytest.raises(ValueError, match=r"mixed.*compression.*startup"):
        render.write_docs(root)
    assert "\nold\n" in (root / "README.md").read_text("utf-8")


def test_only_the_blocks_are_rewritten():
    page = PAGE + PAGE.replace("one", "two")
    expected = page.replace("old", "\nONE\n", 1).replace("old", "\nTWO\n")
    assert filled(page, str.upper) == filled(expected, str.upper) == expected


def test_a_block_with_no_closing_does_not_swallow_the_text_after_it():
    with pytest.raises(ValueError, match="needs a line"):
        filled(PAGE.replace("<!-- /benchmarks -->", "") + PAGE, str.upper)
