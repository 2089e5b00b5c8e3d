"""The page in headless Chromium."""

import shutil

import pytest

from callsheet import Agent
from callsheet.testing import ScriptedModel, call

MARKUP = "<img src=x onerror=document.title='changed'><b>bold</b>"
BIG = 2**60 + 1  # JavaScript would round it


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, viewer):
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request))
    yield page
    page.close()
    assert errors == []
    for request in requests:
        assert request.url.startswith(viewer.url.partition("?")[0])
        assert not request.headers.get("referer")


def test_approve_edit_and_deny_and_watch_the_run_go_on(viewer, start, page):
    agent, run = start("ada", "b\u202eob", "eve", cents=BIG)
    page.goto(f"{viewer.url}#inbox")
    first, second, third = (page.locator(".request").nth(n) for n in range(3))
    first.get_by_text("You decide as kim").wait_for()
    first.get_by_role("button", name="Approve").click()

    editor = second.get_by_label("Arguments")
    edited = editor.input_value().replace("b\\u202eob", "bob")
    editor.fill("{")
    second.get_by_role("button", name="Approve edit").click()
    second.get_by_text("must be JSON").wait_for()
    editor.fill(edited)
    second.get_by_role("button", name="Approve edit").click()

    third.get_by_label("Reason").fill("Not her.")
    third.get_by_role("button", name="Deny").click()
    for card in (first, second, third):
        card.get_by_text("when the run resumes").wait_for()

    first.get_by_role("link").click()
    page.locator(".call .row").nth(1).click()
    page.locator("dd").get_by_text("kim").wait_for()
    calls = agent.resume(run).calls[1:]
    assert [(c.arguments["to"], c.value) for c in calls[:2]] == [("ada", BIG), ("bob", BIG)]
    assert "Not her." in calls[2].reason
    page.locator("h1 .done").wait_for()
    page.locator("dt").get_by_text("Result").wait_for()  # the open row has kept up
    badges = page.locator(".row .badge").all_inner_texts()
    assert badges == ["untrusted", "approved", "approved", "denied"]


def test_markup_is_shown_as_text_in_every_view(viewer, start, page):
    def shows_as_text(selector):
        page.locator(selector).get_by_text(MARKUP).first.wait_for()
        assert (page.locator("img").count(), page.title()) == (0, "callsheet")

    start(MARKUP, text=MARKUP, run_id=f"{MARKUP}?#&")
    page.goto(viewer.url)
    shows_as_text(".runs")
    page.get_by_role("link", name=MARKUP).click()
    page.locator(".call .row").first.click()
    shows_as_text("dd")
    page.get_by_role("link", name="Approvals").click()
    shows_as_text(".request")
    assert MARKUP in page.get_by_label("Arguments").input_value()
    page.get_by_role("link", name="Tools").click()
    page.locator(".tools").get_by_text("fetch").wait_for()


def test_runs_are_filtered_and_paged(viewer, start, page):
    start("ada", text="The oldest")
    with Agent(ScriptedModel(call("lost"), *["Hello."] * 50), store=viewer.store) as agent:
        for _ in range(50):
            agent.run("Newer")
    page.goto(viewer.url)
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="The oldest").wait_for()
    page.get_by_role("link", name="done").click()
    page.get_by_role("link", name="Newer").first.wait_for()
    assert page.locator("td .badge").all_inner_texts() == ["done"] * 50
    page.get_by_role("link", name="Tools").click()
    page.get_by_text("1 · 1 failed").wait_for()


def test_controls_are_spelled_out_and_emoji_are_not(viewer, start, page):
    shown = "❤️ \\u001b[31m \\u202eexe.pdf"
    start("ada", text="❤️ \x1b[31m \u202eexe.pdf")
    page.goto(viewer.url)
    assert page.locator("td a").inner_text() == shown
    page.locator("td a").click()
    page.locator(".call .row").first.click()
    for selector in (".prompt .label", "dd:last-child", ".request a"):
        assert page.locator(selector).inner_text() == shown


def test_the_tools_page_lists_failures_and_mistakes(viewer, start, page):
    start("ada", "bob", cents="many")
    page.goto(f"{viewer.url}#tools")
    page.locator(".mistake").wait_for()
    faults = ["2 \xd7 invalid arguments", "2 \xd7 cents: wrong type"]
    assert page.locator(".faults li").all_inner_texts() == faults


@pytest.mark.parametrize("width", [360, 820, 1100])
@pytest.mark.parametrize("view", ["runs", "run?id=r1", "inbox", "tools"])
def test_no_view_scrolls_sideways(viewer, start, page, view, width):
    start("ada" * 50, text="Pay up. " * 50, run_id="r1")
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"{viewer.url}#{view}")
    page.locator(".facts, td").first.wait_for()
    excess = "all => all.map(each => each.scrollWidth - each.clientWidth)"
    assert set(page.locator("html, .card").evaluate_all(excess)) == {0}
