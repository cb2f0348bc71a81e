"""The page, in Chromium, with no network."""

import random

import pytest
from playwright.sync_api import expect, sync_playwright

from ambit_replay.reports.page import data, to_page
from tests.reports.studies import report_data_of
from tests.reports.world import MARKUP
from tests.support.programs import require_program

_PATIENCE = 120_000
expect.set_options(timeout=_PATIENCE)


@pytest.fixture(scope="module")
def real_page(world, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    world.author("report", world.result, "-o", path)
    return path.read_bytes()


@pytest.fixture(scope="module")
def browser(real_page):
    """Starts after the runs have ended, since Playwright keeps an event loop going in this thread."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require_program("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, which must log no error and ask for nothing but itself."""
    problems, pages, path = [], [], tmp_path / "report.html"

    def visit(content, **settings):
        path.write_bytes(content)
        page = browser.new_page(offline=True, **settings)
        pages.append(page)
        page.set_default_timeout(_PATIENCE)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.goto(path.as_uri())
        return page

    visit.problems = problems
    yield visit
    for page in pages:
        page.close()
    assert not problems


def test_a_run_is_reached_by_keyboard_and_shows_all_that_it_did(visit, real_page):
    page = visit(real_page)
    page.focus("#only")
    for key in ("Tab", "ArrowDown", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#run-title")).to_have_text("do-nothing on mango-case")
    text = page.inner_text("#run-body")
    for words in (
        "Criteria",
        "+mango-content",
        "+mango-answer",
        "mango-oracle",
        MARKUP,
        "\\x1b[2Jmango-stderr",
    ):
        assert words in text
    for key in ("Escape", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#run-title")).to_have_text("caller on mango-case")
    assert "mango-prompt" in page.inner_text("#run-body")
    assert page.locator("img").count() == 0


def test_it_fits_a_phone_in_the_dark(visit, real_page):
    page = visit(real_page, viewport={"width": 360, "height": 700}, has_touch=True, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 20, 24)"
    page.get_by_role("button", name="do-nothing on kiwi-case").tap()
    assert page.evaluate("document.getElementById('run').scrollWidth") <= 360
    page.tap("#close")
    expect(page.locator("#run")).to_be_hidden()


def test_markup_and_escapes_stay_text_and_the_policy_stops_other_scripts(visit):
    content = to_page(report_data_of({"agent": ["F"]}, f"{MARKUP}{{{{ 7 * 7 }}}}\x1b[31m\u202e"))
    page = visit(content)
    page.click("#grid button")
    shown = f"{MARKUP}{{{{ 7 * 7 }}}}\\x1b[31m\\u202e"
    for place in (".plot strong", "#grid tbody th", "#run-title", "#run-body pre", "#signers"):
        assert shown in page.locator(place).first.text_content()
    assert (page.title(), page.locator("img").count()) == ("Evaluation report", 0)
    assert not visit.problems
    page = visit(content.replace(b"<main>", b"<script>document.title = 'taken'</script><main>"))
    assert page.title() == "Evaluation report"
    assert "Content Security Policy" in visit.problems.pop()


def test_ten_thousand_runs_keep_the_page_small(visit):
    dice = random.Random(1)
    arms = {name: ["".join(dice.choices("PPF", k=5)) for _ in range(500)] for name in "abcd"}
    arms["c"][499] = "PPPVP"
    page = visit(to_page(report_data_of(arms)))
    assert "10,000 runs" in page.inner_text("header")
    assert page.locator("svg.interval").count() == 4
    assert page.locator("*").count() < 2500
    page.click("#next")
    expect(page.locator("#showing")).to_have_text("Cases 51 to 100 of 500")
    assert page.locator("*").count() < 2500
    page.fill("#search", "case-049")
    expect(page.locator("#showing")).to_have_text("Cases 1 to 10 of 10")
    page.select_option("#state", "violation")
    page.select_option("#arm", "2")
    page.click("#grid button")
    expect(page.locator("#repeats [aria-pressed=true]")).to_have_attribute(
        "aria-label", "Repeat 4: violation"
    )


def test_ten_thousand_repeats_of_one_case_do_too(visit):
    page = visit(to_page(report_data_of({"agent": ["P" * 9000 + "F" * 1000]})))
    assert "90% (89% to 91%)" in page.inner_text("#grid")
    page.click("#grid button")
    page.get_by_role("button", name="Later").click()
    expect(page.locator("#repeats [aria-pressed=true]")).to_have_attribute(
        "aria-label", "Repeat 9021: failed"
    )
    assert page.locator("*").count() < 500


def test_failures_keep_their_details_when_room_runs_out(monkeypatch):
    monkeypatch.setattr(data, "MAX_DETAIL_BYTES", 1)
    lines, left_out = data.run_details(report_data_of({"agent": "PFP"}))
    assert ([line != "null" for line in lines], left_out) == ([False, True, False], 2)
