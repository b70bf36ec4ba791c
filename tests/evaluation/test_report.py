import json
import random
import re
from collections import Counter
from itertools import pairwise

import pytest

import fasttext_app
from tests.browsers import CHARACTERS, DESKTOP, FITS, PHONE, chromium, resize
from tests.helpers import FIXTURES, TEST, TRAIN

MARKUP = '"\'><img src=x onerror="document.title=1"></script><!--<b>$labels &amp;'
LONG = "balance_not_updated_after_cheque_or_cash_deposit"


@pytest.fixture(scope="module")
def tab():
    with chromium() as page:
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        yield page


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    """A report on 250 labels, and its scores. Its texts and labels are full of markup."""
    texts, labels = [f"Word{n} {MARKUP}" for n in range(250)], [f"{n}{MARKUP}" for n in range(250)]
    model = fasttext_app.train(texts * 3, labels * 3)
    path = tmp_path_factory.mktemp("report") / "report.html"
    # Label 200 is among the most confused, but in none of the commonest confusions.
    texts = texts * 2 + texts[:1] * 10 + texts[210:220]
    labels = labels + labels[::-1] + labels[1:2] * 10 + labels[200:201] * 10
    return path, model.evaluate(texts, labels, report=path)


def opened(tab, path, width=DESKTOP):
    resize(tab, width)
    tab.goto("about:blank")
    tab.requested.clear()
    tab.goto(path.as_uri())
    return tab


@pytest.fixture
def page(tab, marked_up):
    """It is loaded again only if a test has changed it."""
    if tab.url != marked_up[0].as_uri() or tab.locator("[aria-sort][data-key=f1]").count() == 0:
        opened(tab, marked_up[0])
    return tab


def rows_of(page, title):
    rows = page.get_by_role("region", name=title).locator("tbody tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def chosen(page):
    return page.locator(".chosen h3").text_content().removesuffix(MARKUP)


def test_texts_and_labels_stay_text(page):
    assert page.title() == "Evaluation report" and page.requested == [page.url]
    assert page.locator("img, b").count() == 0 and page.locator("script").count() == 3
    parts = ".mistakes .text", ".mistakes a", ".chooser bdi", ".chosen .text", ".chosen a"
    for shown in (*parts, "td.name", ".matrix bdi"):
        assert page.locator(shown).first.text_content().endswith(MARKUP)
    assert page.locator(".matrix td[title]").first.get_attribute("title").endswith(MARKUP)
    assert page.locator(".text mark").first.text_content().startswith("Word")


def test_labels_sort_by_number(page):
    table = page.locator(".chooser")
    for descending in (False, True):
        table.get_by_role("button", name="texts").click()
        assert table.locator("tbody tr").count() == 200
        table.get_by_role("button", name="Show more").click()
        counts = list(map(int, table.locator("td:last-child").all_text_contents()))
        assert counts == sorted([2] * 248 + [12, 12], reverse=descending)


def test_the_table_has_the_evaluations_scores(page, marked_up):
    shown = page.locator(".chooser tbody td").all_text_contents()
    scores = [score for _, score in marked_up[1].weakest()[:200]]
    wanted = [n for each in scores for n in (each.f1, each.precision, each.recall, each.support)]
    assert shown == [f"{n:.1%}" if isinstance(n, float) else str(n) for n in wanted]


def test_any_label_shows_its_errors_both_ways_by_keyboard(page):
    page.get_by_label("Find a label").fill("123")
    page.keyboard.press("Enter")
    assert chosen(page) == "123" and page.locator(".chooser tbody tr").count() == 1
    ways = [f"1 text taken for 126{MARKUP}", f"1 text labelled 126{MARKUP}"]
    assert page.locator(".chosen summary").all_text_contents() == ways
    examples = page.locator(".chosen .text").all_text_contents()
    assert examples == [f"Word126 {MARKUP}", f"Word123 {MARKUP}"]
    page.get_by_label("Find a label").fill("")
    page.locator(".chooser tbody input").first.press("ArrowDown")
    assert chosen(page) + MARKUP == page.locator(".chooser bdi").nth(1).text_content()
    for _ in range(2):  # The table is one stop, and "Show more" is the other.
        page.keyboard.press("Tab")
    assert page.locator(".chosen summary:focus").count() == 1


def test_a_link_chooses_its_label_and_back_returns(page):
    page.locator(".matrix a").first.click()
    page.wait_for_selector(".chosen:focus")
    assert chosen(page) == "1"
    page.locator(".chosen a").first.click()
    page.wait_for_selector('.chosen h3 bdi:text-matches("^0")')
    page.go_back()
    page.wait_for_selector('.chosen h3 bdi:text-matches("^1")')


def test_back_from_the_first_link_returns_to_the_weakest_label(tab, marked_up):
    page = opened(tab, marked_up[0])
    weakest = chosen(page)
    page.locator(".chosen a").filter(has_not_text=re.compile(f"^{weakest}")).first.click()
    page.wait_for_selector(".chosen:focus")
    assert chosen(page) != weakest
    page.go_back()
    page.locator(".chosen h3").get_by_text(weakest + MARKUP, exact=True).wait_for()


def test_on_a_phone_a_search_shows_its_label(tab, marked_up):
    page = opened(tab, marked_up[0], PHONE)
    page.locator("#search").fill("2")
    page.locator("#search").press("Enter")
    assert abs(page.locator(".chosen").bounding_box()["y"]) < 50


def test_on_a_phone_the_tables_of_flags_need_no_scrolling(tab, tmp_path):
    texts = [f"{a} {b}" for a in ("red", "blue", "plain") for b in range(40)]
    labels = [[text.split()[0]] if n % 7 and n < 80 else [] for n, text in enumerate(texts)]
    model = fasttext_app.train(texts, labels)
    model.evaluate(texts, labels, report=tmp_path / "r.html")
    boxes = opened(tab, tmp_path / "r.html", PHONE).locator(".scroll:has(code)")
    hidden = boxes.evaluate_all("(boxes) => boxes.map((box) => box.scrollWidth - box.clientWidth)")
    assert hidden and not any(hidden)


def test_the_matrix_has_the_most_confused_labels_and_fits_the_window(page, marked_up):
    totals = Counter()
    for each in marked_up[1].to_dict()["confusions"]:
        totals.update({each["true"]: each["count"], each["predicted"]: each["count"]})
    shown = page.locator(".matrix tbody th").all_text_contents()
    assert len(shown) == 30 and f"200{MARKUP}" in shown
    assert min(map(totals.get, shown)) >= max(totals[name] for name in totals.keys() - shown)
    assert page.locator(".matrix td[title]").first.text_content() == "10"
    assert page.evaluate(FITS)


def test_the_matrix_and_the_marks_can_be_read_without_colour(page):
    def style(selector, name):
        return page.locator(selector).first.evaluate(f"(each) => getComputedStyle(each).{name}")

    for place in (".matrix", ".legend"):
        assert style(f"{place} .right", "outlineStyle") != style(f"{place} .wrong", "outlineStyle")
    assert style(".for", "textDecorationStyle") != style(".against", "textDecorationStyle")


def test_on_a_phone_names_are_whole_upright_and_stay_in_view(tab, tmp_path):
    texts, labels = [f"word{n}" for n in range(20)], [f"{LONG}_{n}" for n in range(19)] + ["上下"]
    model = fasttext_app.train(texts * 3, labels * 3)
    model.evaluate(texts * 2, labels + labels[::-1], report=tmp_path / "r.html")
    page = opened(tab, tmp_path / "r.html", PHONE)
    assert page.evaluate(FITS)
    for name in page.evaluate(CHARACTERS, "tbody bdi, tbody .number"):
        breaks = [one[0] for one, after in pairwise(name) if after[2] > one[2]]
        assert set(breaks) <= {"_"}
    headings = page.evaluate(CHARACTERS, ".matrix thead bdi")
    upper, lower = next(each for each in headings if each[0][0] == "上")
    assert upper[2] < lower[2] and upper[1] == lower[1]

    box, name = page.get_by_role("region", name="matrix"), page.locator(".matrix tbody th").first
    before = name.bounding_box()["x"]
    assert box.evaluate("(box) => { box.scrollLeft = 200; return box.scrollLeft }") == 200
    assert name.bounding_box()["x"] == before

    page.get_by_label("Find a label").fill("Cash deposit 7")
    page.locator(".chooser tbody label").click()
    page.wait_for_selector(f'.chosen h3:has-text("{LONG}_7")')


def test_a_model_that_may_give_no_label_is_shown_as_predict_answers(tab, tmp_path):
    texts, labels = ["hello", "red", "blue", "red blue"], [[], ["red"], ["blue"], ["red", "blue"]]
    model = fasttext_app.train(texts * 30, labels * 30, calibrate=False)
    model.evaluate([*texts, "hello", "red"], [*labels, ["red"], []], report=tmp_path / "r.html")
    page = opened(tab, tmp_path / "r.html", PHONE)
    assert rows_of(page, "Flagged or not") == [
        ["has a label", "3 (75.0%)", "1 (25.0%)"],
        ["has none", "1 (50.0%)", "1 (50.0%)"],
    ]
    assert page.locator(".chooser td:nth-child(2)").all_text_contents() == ["66.7%", "100.0%"]
    errors = page.locator(".chosen summary").all_text_contents()
    assert errors == ["1 text given no label", "1 text with no label"]
    assert "at the model's fitted thresholds" in page.content() and page.evaluate(FITS)


@pytest.mark.parametrize("scale", [1e-4, -3000])
def test_a_regression_is_shown_by_its_values(tab, tmp_path, scale):
    texts, values = ["awful", "fair", "superb"] * 20, [scale * n for n in (1, 3, 5)] * 20
    model = fasttext_app.train(texts, values, loss="regression")
    model.evaluate(texts, values, report=tmp_path / "r.html")
    page = opened(tab, tmp_path / "r.html", PHONE)
    ranges = [(float(row[0]), row[1]) for row in rows_of(page, "Errors by true value")]
    assert ranges == [(pytest.approx(value), "20") for value in sorted(values[:3])]
    predicted = [each.value for each in model.predict(texts)]
    cuts = rows_of(page, "With a threshold")
    assert cuts
    for kept, flag, _ in cuts:
        cut = float(re.fullmatch(r"--keep-above (\S+)", flag)[1])
        assert kept == f"{sum(value >= cut for value in predicted) / 60:.1%}"
    assert page.locator(".matrix, .chooser").count() == 0 and page.evaluate(FITS)


def test_reports_that_cannot_highlight_say_why(model, prepared, tmp_path):
    path, tree = tmp_path / "r.html", fasttext_app.load(FIXTURES / "pruned-hs-v2.safetensors")
    tree.evaluate(TEST, report=path)
    assert "Under the hs loss" in path.read_text()
    fasttext_app.prepare(TEST, out=tmp_path / "test", like=prepared)
    fasttext_app.train(prepared, valid=tmp_path / "test", report=path)
    assert "no texts to show" in path.read_text()


def test_training_reports_on_its_held_out_share(tmp_path):
    fasttext_app.train(TRAIN, valid=0.25, report=tmp_path / "r.html")
    assert "train.txt, line" in (tmp_path / "r.html").read_text()


def test_every_tap_on_a_found_label_shows_its_own_errors(tab, marked_up):
    size = {"width": PHONE, "height": 800}
    with tab.context.browser.new_context(viewport=size, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        page.goto(marked_up[0].as_uri())
        # A real finger's click follows its lifting by some time, and nothing may move until then.
        name = page.locator(".chooser tbody label").first
        name.scroll_into_view_if_needed()
        before = page.evaluate("scrollY")
        name.dispatch_event("pointerup")
        assert page.evaluate("new Promise((done) => setTimeout(() => done(scrollY), 20))") == before
        for number in range(100, 250, 25):
            page.locator("#search").fill(str(number))
            name.tap()
            page.wait_for_function(
                "() => document.querySelector('.chosen').getBoundingClientRect().y < 50"
            )
            assert chosen(page) == str(number)


def test_choosing_another_label_shows_the_top_of_its_errors(tab, marked_up):
    page = opened(tab, marked_up[0])
    page.locator(".chosen").evaluate("(panel) => panel.lastChild.style.height = '3000px'")
    page.locator(".chosen").evaluate(
        "(panel) => scrollBy(0, panel.getBoundingClientRect().y + 1500)"
    )
    page.locator(".chooser tbody label").nth(2).click()
    assert 0 <= page.locator(".chosen h3").bounding_box()["y"] < 100


def test_against_an_old_model_every_worse_label_shows_the_texts_that_broke(tab, tmp_path):
    texts, labels = [f"word{n}" for n in range(24)], [f"{n}{MARKUP}" for n in range(24)]
    for name, taught in (("old", labels), ("new", labels[1:20] + labels[:1] + labels[20:])):
        fasttext_app.train(texts * 3, taught * 3, out=tmp_path / f"{name}.safetensors")
    new, old = fasttext_app.load(tmp_path / "new.safetensors"), tmp_path / "old.safetensors"
    scores = new.evaluate(texts, labels, against=old, report=tmp_path / "r.html")
    change = next(it for it in scores.to_dict()["against"]["worse"] if it["label"] == labels[3])
    broke = [(it["text"], it["old"], it["new"], it["line"]) for it in change["broken_texts"]]
    assert broke == [("word2", [labels[2]], [labels[3]], 3), ("word3", [labels[3]], [labels[4]], 4)]

    page = opened(tab, tmp_path / "r.html", PHONE)
    subject = page.inner_text(".subject")
    assert "Model: new.safetensors" in subject and "Old model: old.safetensors" in subject
    worse = rows_of(page, "Labels with a worse F1: 20")
    assert len(worse) == 20 and worse[0][1:] == ["100.0%", "0.0%", "-100.0%", "1", "0", "2"]
    box = page.get_by_role("region", name="Labels with a worse F1")
    for width in (DESKTOP, PHONE):
        resize(page, width)
        assert box.evaluate("(box) => box.scrollWidth - box.clientWidth") == 0
    page.locator(".changes").get_by_role("link", name=labels[3], exact=True).click()
    page.wait_for_selector(".chosen:focus")
    assert page.inner_text(".since h4") == "Its F1 was 100.0% with the old model: 0 fixed, 2 broken"
    assert page.locator(".since .text").all_text_contents() == ["word2", "word3"]
    assert (
        f"was given {labels[3]} · now {labels[4]}"
        in page.locator(".since .note").last.text_content()
    )
    assert page.locator("img, b").count() == 0 and page.evaluate(FITS)


def test_any_precision_can_be_typed_and_no_advice_is_worse_than_no_flag(tab, tmp_path):
    def rows(seed):
        chance = random.Random(seed)
        labels = chance.choices("abcde", k=500)
        cues = ([*own * chance.randrange(6), *chance.choices("abcde", k=2)] for own in labels)
        return [" ".join(f"{cue}{chance.randrange(9)}" for cue in own) for own in cues], labels

    taught, names = rows(0)
    texts, labels = rows(1)
    model = fasttext_app.train(taught, [["a", "b"], *([name] for name in names[1:])], loss="ova")
    plain = model.evaluate(texts, labels, report=tmp_path / "r.html").predicted.precision
    page = opened(tab, tmp_path / "r.html", PHONE)
    for _, flag, coverage, precision, *_ in rows_of(page, "With a threshold"):
        assert flag == "none needed" or not coverage or float(precision[:-1]) > 100 * plain

    page.get_by_label("Find the flag for a precision of").fill("97")
    for title in ("With a threshold", "With the model's calibration"):
        aim, flag, coverage, precision, *_ = rows_of(page, title)[0]
        flags = {name: json.loads(value) for name, value in re.findall(r"--(\w+) (\S+)", flag)}
        answers = [each.label for each in model.predict(texts, **flags)]
        right = [given == true for given, true in zip(answers, labels, strict=True) if given]
        assert (aim, coverage) == ("97%", f"{len(right) / 500:.1%}")
        assert precision == f"{sum(right) / len(right):.1%}"
        assert flags == {"precision": 0.97} or sum(right) / len(right) >= 0.97
    assert page.evaluate(FITS)


@pytest.mark.parametrize(
    ("files", "inputs", "places"),
    [
        (["bug/37.txt", "bug/38.txt"], ["bug={}/bug"], ["bug/37.txt", "bug/38.txt"]),
        (
            ["a/x.txt", "b/x.txt"],
            ["bug={}/a/x.txt", "bug={}/b/x.txt"],
            ["a/x.txt, line 1", "b/x.txt, line 1"],
        ),
    ],
)
def test_each_example_names_its_file(tab, model, tmp_path, files, inputs, places):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("my parcel is late\n")
    model.evaluate([each.format(tmp_path) for each in inputs], report=tmp_path / "r.html")
    page = opened(tab, tmp_path / "r.html")
    for part in (".mistakes", ".chosen li"):
        assert page.locator(f"{part} .note > bdi").all_text_contents() == places
    assert tmp_path.name not in page.content()
