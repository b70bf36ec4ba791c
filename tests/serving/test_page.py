import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import fasttext_app

MARKUP = "<img src=x><b>&amp;"


@pytest.fixture(scope="module")
def tab(start, tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    path = tmp_path_factory.mktemp("page") / "model.safetensors"
    fasttext_app.train(["late parcel", "app crash"] * 9, [MARKUP, "bug"] * 9).save(path)
    with sync_playwright() as driver:
        flags = ["--disable-background-networking"]
        browser = driver.chromium.launch(executable_path=chromium, args=flags)
        yield browser.new_page(base_url=start(path)[1])


@pytest.fixture
def page(tab):
    tab.goto("/")
    yield tab
    tab.unroute_all()


def test_texts_and_labels_stay_text_and_words_are_marked_in_place(page):
    text = f"😀𝒳 late\n{MARKUP} 👍🏽 parcel"
    page.get_by_role("textbox").fill(text)
    expect(page.locator("#words .for", has_text="parcel")).to_have_text("parcel")
    assert page.locator("#words").text_content() == text and page.locator("img, b").count() == 0
    assert page.locator("bdi").all_text_contents() == [MARKUP, "bug"]
    fetched = page.evaluate("performance.getEntriesByType('resource').map((each) => each.name)")
    assert set(fetched) <= {f"{page.url}predict", f"{page.url}explain"}


def test_it_works_by_keyboard(page):
    expect(page.get_by_role("textbox")).to_be_focused()
    page.keyboard.insert_text("crash")
    expect(page.locator("#words .for")).to_have_text("crash")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#words .against")).to_have_text("crash")
    for key in ("Shift+Tab", "Control+A", "Delete"):
        page.keyboard.press(key)
    expect(page.locator("#words mark, bdi")).to_have_count(0)


def test_a_slow_answer_is_abandoned_for_a_newer_one(page):
    page.route("**/predict", lambda _: None, times=1)
    with page.expect_request("**/predict"):
        page.get_by_role("textbox").fill("late parcel")
    with page.expect_event("requestfailed"):
        page.get_by_role("textbox").fill("crash")
    expect(page.locator("#words")).to_have_text("crash")
    expect(page.get_by_role("status")).to_be_empty()


def test_failures_are_shown(page):
    page.get_by_role("textbox").fill("crash " * 17_000)
    expect(page.get_by_role("status")).to_contain_text("at most 100000 characters")
    expect(page.locator("bdi")).to_have_count(2)
    page.route("**/predict", lambda route: route.abort())
    page.get_by_role("textbox").fill("crash")
    expect(page.get_by_role("status")).to_contain_text("did not answer")
    expect(page.locator("bdi")).to_have_count(0)
