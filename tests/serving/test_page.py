import re
import signal
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import fasttext_app
from fasttext_app.api import Model
from tests.browsers import CHARACTERS, DESKTOP, FITS, PHONE, chromium, resize
from tests.helpers import FIXTURES, classifier_of
from tests.test_fields import rows_of

MARKUP = "<img src=x><b>&amp;"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    with chromium() as page:
        yield page


@pytest.fixture(scope="module")
def server(start, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "model.safetensors"
    fasttext_app.train(["late parcel 慢", "app crash 坏"] * 9, [MARKUP, "bug"] * 9).save(path)
    return start(path)


@pytest.fixture
def page(tab, server):
    resize(tab, DESKTOP)
    tab.goto(server[1])
    yield tab
    tab.unroute_all()


def answer_with(page, client):
    """Another model's app answers the page's requests, which is quicker than a second server."""

    def answer(route):
        request = route.request
        response = client.request(request.method, request.url, content=request.post_data)
        route.fulfill(status=response.status_code, json=response.json())

    page.route(re.compile("/(predict|explain|page.json)$"), answer)


def answered(page, text):
    page.get_by_role("textbox").fill(text)
    expect(page.locator("#words")).to_have_text(text)


def test_texts_and_labels_stay_text_and_words_are_marked_in_place(page):
    text = f"😀𝒳 late\n{MARKUP} 👍🏽 parcel"
    page.get_by_role("textbox").fill(text)
    expect(page.locator("#words .for", has_text="parcel")).to_have_text("parcel")
    assert page.locator("#words").text_content() == text and page.locator("img, b").count() == 0
    assert page.locator("#labels bdi").all_text_contents() == [MARKUP, "bug"]
    fetched = page.evaluate("performance.getEntriesByType('resource').map((each) => each.name)")
    assert set(fetched) <= {page.url + route for route in ("predict", "explain", "page.json")}


def test_it_works_by_keyboard(page):
    expect(page.get_by_role("textbox")).to_be_focused()
    page.keyboard.insert_text("crash")
    expect(page.locator("#words .for")).to_have_text("crash")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#words .against")).to_have_text("crash")
    for key in ("Shift+Tab", "Control+A", "Delete"):
        page.keyboard.press(key)
    expect(page.locator("#words mark, bdi").filter(visible=True)).to_have_count(0)


def test_a_slow_answer_is_abandoned_for_a_newer_one(page):
    page.route("**/predict", lambda _: None, times=1)
    with page.expect_request("**/predict"):
        page.get_by_role("textbox").fill("late parcel")
    with page.expect_event("requestfailed"):
        page.get_by_role("textbox").fill("crash")
    expect(page.locator("#words")).to_have_text("crash")
    expect(page.get_by_role("status")).to_be_empty()


def test_effects_can_be_read_without_colour(page):
    answered(page, "late parcel crash")
    style = "(mark) => getComputedStyle(mark).textDecorationStyle"
    for kind, line in (("for", "solid"), ("against", "dotted")):
        for place in ("#words", ".note"):
            assert page.locator(f"{place} .{kind}").first.evaluate(style) == line
    signs = dict(each.split() for each in page.locator("#strongest li").all_text_contents())
    assert float(signs["parcel"]) > 0 > float(signs["crash"])


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="it suspends the server")
def test_the_old_answer_goes_when_the_server_is_suspended(page, server):
    answered(page, "late parcel")
    server[0].send_signal(signal.SIGSTOP)
    try:
        for text in ("", "crash"):
            page.get_by_role("textbox").fill(text)
            assert page.locator("#answer, #labels, #words").all_text_contents() == [""] * 3
        expect(page.get_by_role("status")).to_contain_text("Waiting for the server")
    finally:
        server[0].send_signal(signal.SIGCONT)
    expect(page.locator("#answer")).to_have_text("Label: bug")
    expect(page.get_by_role("status")).to_be_empty()


def test_it_recovers_by_itself(page):
    answered(page, "late")
    for fail, message in (
        (lambda route: route.abort(), "did not answer"),
        (lambda route: route.fulfill(status=503, json={"detail": ""}), "is busy"),
    ):
        page.route("**/predict", fail)
        page.get_by_role("textbox").fill("crash")
        expect(page.get_by_role("status")).to_contain_text(message)
        expect(page.locator("#labels bdi")).to_have_count(0)
    page.unroute_all()
    expect(page.locator("#words")).to_have_text("crash")
    expect(page.get_by_role("status")).to_be_empty()


def test_a_refusal_is_shown_as_text(page):
    page.route("**/explain", lambda route: route.fulfill(status=422, json={"detail": MARKUP}))
    page.get_by_role("textbox").fill("crash")
    expect(page.get_by_role("status")).to_have_text(MARKUP)
    expect(page.locator("#labels bdi")).to_have_count(2)


def test_each_line_has_its_own_direction(page):
    answered(page, "late parcel\nمرحبا crash شكرا")
    left = {character: x for character, x, _ in page.evaluate(CHARACTERS, "#words")[0]}
    assert left["t"] < left["p"] < left["ش"] < left["s"] < left["م"]


def test_long_texts_are_marked_a_part_at_a_time_up_to_a_stated_limit(page):
    page.get_by_role("textbox").fill("慢坏。" * 33_000)
    expect(page.locator("#words mark")).to_have_count(1000)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#words mark")).to_have_count(2000)
    page.get_by_role("textbox").fill("慢坏。" * 50_000)
    expect(page.get_by_role("status")).to_have_text(
        "Words are highlighted only in texts of up to 100,000 characters, and this one has 150,000."
    )
    expect(page.locator("#labels bdi")).to_have_count(2)


def test_going_back_shows_the_text_and_its_answer(page):
    answered(page, "late parcel")
    page.get_by_role("radio", name="bug").check()
    page.route("**/docs", lambda route: route.fulfill(body="The real one loads from a CDN."))
    page.get_by_role("link").click()
    page.wait_for_url("**/docs")
    page.go_back()
    expect(page.locator("#words .against").first).to_have_text("late")
    expect(page.get_by_role("radio", name="bug")).to_be_checked()


def test_every_given_label_is_marked_and_none_is_an_answer(page, client_for, tagger):
    answer_with(page, client_for(tagger))
    resize(page, PHONE)
    answered(page, text := "red blue green yellow purple black")
    assert page.locator(".given bdi").all_text_contents() == tagger.predict(text).labels
    assert page.locator(".tag").count() == 6 and page.get_by_role("radio").count() == 8
    assert page.evaluate(FITS)
    answered(page, "hello")
    assert page.locator("#answer").text_content().startswith("No label")
    assert page.locator(".tag").count() == 0 and page.get_by_role("radio").count() == 4


def test_a_regression_shows_its_value(page, client_for, rater):
    answer_with(page, client_for(rater))
    answered(page, "superb")
    shown, value = page.locator("#answer data"), rater.predict("superb").value
    assert float(shown.get_attribute("value")) == value
    assert float(shown.text_content()) == round(value, 3)
    expect(page.locator("section .note")).to_contain_text("the value")
    expect(page.locator("fieldset")).to_be_hidden()
    start, added, made = map(float, re.findall(r"[-+]?\d[\d.]*\d", page.inner_text("#sum")))
    assert start == pytest.approx(rater.explain("superb").bias, abs=1e-3)
    assert start + added == pytest.approx(made, abs=0.01) and made == round(value, 3)


def test_a_model_of_several_labels_says_when_it_lacks_thresholds(page, client_for):
    data = ["red blue", "red", "blue"] * 9, [["r", "b"], ["r"], ["b"]] * 9
    for calibrate, text in ((False, "red"), (True, "blue")):
        answer_with(page, client_for(fasttext_app.train(*data, calibrate=calibrate)))
        answered(page, text)
        assert ("no thresholds" in page.inner_text("#remark")) != calibrate


def test_on_a_phone_choosing_a_label_changes_the_words_in_place(page):
    page.set_viewport_size({"width": PHONE, "height": 400})
    answered(page, "late parcel " * 60)
    page.locator("#labels").evaluate("(labels) => labels.scrollIntoView()")
    before = page.evaluate("scrollY")
    page.get_by_role("radio", name="bug").check()
    expect(page.locator("#words .against").first).to_have_text("late")
    assert page.evaluate("scrollY") == before > 100


@pytest.mark.parametrize("labels", [["bug", "other"], ["new", "other"]])
def test_after_a_restart_with_another_model_the_whole_answer_is_new(page, client_for, labels):
    answered(page, "late parcel")
    other = fasttext_app.train(["late parcel", "app crash"] * 9, labels * 9)
    answer_with(page, client_for(other))
    page.get_by_role("radio", name="bug").click()
    expect(page.locator("#answer")).to_have_text(f"Label: {labels[0]}")
    expect(page.locator("#words .for").first).to_have_text("late")
    assert page.locator("#labels bdi").all_text_contents() == labels
    expect(page.get_by_role("status")).to_be_empty()


def test_each_label_says_how_it_stands_to_its_threshold(page, client_for):
    data = ["red blue", "red", "blue", "green"] * 9, [["r", "b"], ["r"], ["b"], ["g"]] * 9
    model = classifier_of(fasttext_app.train(*data))
    thresholds = [{"r": 1.0, "b": 1.0, "g": 0.0}[label] for label in model.labels]
    model = replace(model, calibration=replace(model.calibration, thresholds=thresholds))
    answer_with(page, client_for(Model(model)))
    answered(page, "red")
    assert page.locator(".reason").all_text_contents() == [
        "Under its threshold of 100.0%, but the likeliest label is always given",
        "Reaches its threshold of 0.0%",
        "Under its threshold of 100.0%",
    ]


def test_a_model_that_cannot_be_explained_invites_no_choice(page, client_for):
    answer_with(page, client_for(fasttext_app.load(FIXTURES / "pruned-hs-v2.safetensors")))
    page.get_by_role("textbox").fill("my parcel is late")
    expect(page.locator("legend")).to_have_text("Probabilities")
    assert page.locator("#labels data").count() > 1 and page.get_by_role("radio").count() == 0
    assert page.locator("#status, #remark, #words").all_text_contents() == [""] * 3


def test_characters_stay_whole_and_a_word_has_one_entry(page, client_for):
    family, flag = "👨\u200d👩\u200d👧", "🇸🇪"
    model = fasttext_app.train([f"card {family} {flag}", "crash"] * 9, ["a", "b"] * 9)
    answer_with(page, client_for(model))
    answered(page, f"Card card {family} {flag}")
    assert page.locator("#words mark").all_text_contents() == ["Card", "card", family, flag]
    assert sorted(page.locator("#strongest bdi").all_text_contents()) == ["Card", flag, family]


def test_each_field_has_a_box(tab, start, tmp_path):
    rows = [row | {MARKUP: row["country"]} for row in rows_of(200)]
    model = fasttext_app.train(rows, category_column=MARKUP, calibrate=False)
    model.save(tmp_path / "model.safetensors")
    tab.goto(start(tmp_path / "model.safetensors")[1])
    tab.get_by_label("body").fill("the parcel")
    expect(tab.locator("#words")).to_have_text("the parcel")
    tab.get_by_label("title").fill("order")
    tab.get_by_label(MARKUP).fill("Peru")
    expect(tab.locator("#words")).to_have_text("order the parcel Peru")
    expect(tab.locator("#answer")).to_contain_text("abroad")
    assert tab.locator("img, b").count() == 0
