"""The labelling page in Chromium, against the real command."""

import csv
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.browsers import FITS, PHONE, chromium
from tests.helpers import APP

MARKUP = "<img src=x><b>&amp;"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def page():
    with chromium() as page:
        yield page


@pytest.fixture
def start():
    rows = [f"On <b>{word},{MARKUP} {word}\n" for word in "abcdefghijkl"]
    Path("pool.csv").write_text("".join(["subject,text\n", *rows]))
    names = [f"topic_{one}{other}" for one in "abcdefghijklmno" for other in "abcdefghijklmnopqrst"]
    Path("names.txt").write_text("\n".join(["billing: refunds and invoices", *names]))
    with ExitStack() as stack:

        def started(port=0):
            flags = ["--out", "labels.csv", "--label-names", "names.txt", "--port", str(port)]
            process = subprocess.Popen([*APP, "label", "pool.csv", *flags], stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process, process.stdout.readline().decode().split()[-1]

        yield started


def saved():
    with Path("labels.csv").open(newline="") as file:
        return {row["text"]: row["label"] for row in csv.DictReader(file)}


def answered(page, act):
    """The label on disk at the moment when the next text shows."""
    text = page.locator("#text")
    expect(text).to_contain_text(MARKUP)
    before = text.text_content()
    act()
    expect(text).not_to_have_text(before)
    return saved().get(before)


def test_it_works_by_keyboard_and_outlives_a_kill(page, start):
    def keys(*names):
        def act():
            for name in names:
                page.keyboard.press(name) if name[0].isupper() else page.keyboard.type(name)

        return answered(page, act)

    def option(number):
        return page.get_by_role("option").nth(number).locator("bdi").first.text_content()

    process, url = start()
    page.goto(url)
    assert option(0) == keys("Enter")
    assert option(2) == keys("3")
    assert option(1) == keys("ArrowDown", "Enter")
    assert keys("topic gk", "Enter") == "topic_gk"
    assert keys("invoice", "Enter") == "billing"
    assert keys(MARKUP, "Enter") == MARKUP and page.locator("img, b").count() == 0
    assert keys("bill", "Shift+Enter", "_ot", "Enter") == '["billing", "topic_ot"]'
    assert keys("/") == "[]"
    skipped = page.locator("#text").text_content()
    assert keys("ArrowRight") == ""
    assert keys("ArrowLeft") is None and skipped not in saved()
    page.reload()
    expect(page.locator("#title")).to_have_text(f"On <b>{skipped[-1]}")
    expect(page.locator("#text")).to_have_text(skipped)
    assert httpx.get(url, headers={"host": "other.example"}).status_code == 400

    process.kill()
    process.wait()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    start(url.rpartition(":")[2])
    assert keys("billing", "Enter") == "billing" and len(saved()) == 9
    expect(page.locator("#progress")).to_have_text("9 saved in labels.csv")


def test_a_duplicated_tab_gets_another_text(page, start):
    page.goto(start()[1])
    expect(page.locator("#text")).to_contain_text(MARKUP)
    with page.expect_popup() as opened:  # It gets a copy of the first tab's storage.
        page.evaluate("() => { open(location.href) }")
    for tab in (opened.value, page):
        assert answered(tab, tab.locator("#none").click) == "[]"
    opened.value.close()
    assert len(saved()) == 2


def test_it_works_by_touch_on_a_phone(page, start):
    screen = {"viewport": {"width": PHONE, "height": 800}, "has_touch": True, "is_mobile": True}
    with page.context.browser.new_context(**screen) as context:
        phone = context.new_page()
        phone.goto(start()[1])
        options = phone.get_by_role("option")
        names = [options.nth(at).locator("bdi").first.text_content() for at in range(2)]
        expect(phone.get_by_role("combobox")).not_to_be_focused()  # No keyboard covers the text.
        assert options.first.bounding_box()["height"] >= 44 and phone.evaluate(FITS)

        def pick_two():
            options.nth(0).locator(".pick").tap()
            options.nth(1).tap()
            phone.get_by_role("button", name="Save these").tap()

        def search():
            phone.get_by_role("combobox").fill("a new one")
            options.last.tap()

        assert answered(phone, pick_two) == f'["{names[0]}", "{names[1]}"]'
        assert answered(phone, search) == "a new one"
        for name, label in (("No label", "[]"), ("Skip", ""), ("Undo", None)):
            assert answered(phone, phone.get_by_role("button", name=name).tap) == label
        assert len(saved()) == 3
        expect(phone.locator("#counts li", has_text="a new one")).to_have_text("a new one1")
