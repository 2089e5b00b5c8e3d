"""Runs, search, tools and clients, in headless Chromium."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest
from console import PNG, export, hold

from callsheet import Agent, Image, Toolbox, ToolError, tool
from callsheet.concurrency.blocking import block
from callsheet.journal.opening import storage_behind
from callsheet.runtime.runner import create
from callsheet.testing import ScriptedModel, call

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=document.title='changed'><b>bold</b>"
SCREENS = ["inbox", "runs", "run?id=r1", "run?id=r1&view=conversation", "tools", "clients"]

# The lowest contrast of any badge, by the formula of WCAG 2. A canvas turns any colour into RGB.
CONTRAST = """badges => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return Math.min(...badges.map((badge) => getComputedStyle(badge)).map((style) => {
    const ratio = luminance(style.color) / luminance(style.backgroundColor);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@tool(effect="read")
def look_up(order: str, password: str = ""):
    if order.startswith("X"):
        raise ToolError(f"There is no order {order}.")
    return "Found."


def play(store, prompt, *steps, **options):
    return Agent(ScriptedModel(*steps, "Done."), [look_up], store=store).run(prompt, **options)


def add_client(store, name):
    block(create(storage_behind(store), f"client-{name}", {"guard.client": name}))
    toolbox = Toolbox([look_up.with_options(untrusted=True)], store=store)
    toolbox.call("look_up", {"order": "A-1"}, call_id="1", run_id=f"client-{name}")


def test_a_failed_call_is_found_by_search_and_the_filters_are_in_the_address(store, visit):
    play(store, "Wanted", call("look_up", order="X-17"), run_id="r1", labels={"tenant": "acme"})
    play(store, "Fine", call("look_up", order="AX-17"))
    for _ in range(50):
        play(store, "Newer")
    page = visit("runs")
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".title")).to_have_text(["Fine", "Wanted"])
    expect(page.locator("td .badge")).to_have_text(["done", "done", "error"])

    page.get_by_label("Text").fill("x-17")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"#runs\?text=x-17$"))
    expect(page.get_by_label("Text")).to_be_focused()
    page.get_by_label("Outcome").select_option("error")
    expect(page.locator(".title")).to_have_text(["Wanted"])
    page.reload()
    expect(page.get_by_label("Outcome")).to_have_value("error")
    expect(page.locator(".title")).to_have_text(["Wanted"])

    today, day = date.today(), timedelta(1)
    for search, found in {
        "label=tenant%3Dacme": 1,
        f"tool=look_up&to={today - 2 * day}": 0,
        f"tool=look_up&from={today - day}&to={today}": 2,
        f"from={today + day}": 0,
        "text=r1": 1,
        "status=crashed": 0,
    }.items():
        page.evaluate("search => { location.hash = `runs?${search}` }", search)
        expect(page.locator(".runs .empty")).to_have_count(int(not found))
        expect(page.locator(".title")).to_have_count(found)


def test_back_keeps_the_scroll_and_a_new_run_leaves_the_focus_alone(store, visit):
    for n in range(40):
        play(store, f"Prompt {n}")
    page = visit("runs")
    oldest = page.get_by_role("link", name="Prompt 0")
    oldest.focus()
    play(store, "Latest")
    page.get_by_role("link", name="Latest").wait_for()
    expect(oldest).to_be_focused()

    scroll = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    page.locator(".waterfall").wait_for()
    page.go_back()
    oldest.wait_for()
    assert page.evaluate("scrollY") == scroll > 0


def test_slow_reads_show_as_running_and_the_run_can_be_stopped(store, visit):
    started, over = threading.Event(), threading.Event()

    @tool(effect="read")
    async def slow(n: int):
        started.set()
        while not over.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.1)

    agent = Agent(ScriptedModel([call("slow", n=1), call("slow", n=2)]), [slow], store=store)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, "Read.", run_id="r1")
        try:
            started.wait(30)
            page = visit("run?id=r1")
            expect(page.locator(".call .badge", has_text="running")).to_have_count(2)
            expect(page.locator(".facts")).to_contain_text("2 calls")
            page.get_by_role("button", name="Stop the run").click()
            page.get_by_role("button", name="Confirm").click()
            expect(page.locator("h1 .badge").first).to_have_text("stopped")
        finally:
            over.set()
    assert running.result().status == "stopped"


def test_a_denial_shows_before_the_run_is_resumed(store, visit):
    _, run = hold(store, "ada")
    store.deny(run.id, run.pending[0].id, by="lee", reason="No.")
    page = visit(f"run?id={run.id}")
    expect(page.locator(".call .badge").last).to_have_text("denied")
    expect(page.locator(".call .note")).to_have_text(re.compile(r"Denied by lee: No\. \(.*\d:\d\d"))
    expect(page.locator("h1 .badge")).to_have_text(["ready"])
    assert "approval is needed" not in page.locator("main").inner_text()


def test_a_run_reads_as_a_conversation_with_its_secrets_masked(store, visit):
    earlier = play(store, "Earlier question").messages
    asking = ["Looking.", call("look_up", order="A-1", password="hunter2!")]
    play(store, ["Is this\nmine?", Image(PNG)], asking, run_id="r1", history=earlier)
    page = visit("run?id=r1")
    expect(page.locator(".call .label")).to_contain_text("[REDACTED]")
    page.get_by_role("link", name="Conversation").click()
    said = ["Earlier question", "Done.", "Is this\nmine?", "Looking.", "Done."]
    expect(page.locator(".said p")).to_have_text(said)
    expect(page.locator(".said img")).to_have_js_property("naturalWidth", 1)
    page.locator(".call .row").click()
    expect(page.locator(".values dd")).to_have_text(['"A-1"', '"[REDACTED]"'])
    assert "hunter2" not in page.content()


def test_the_tools_page_says_why_a_tool_fails_and_leads_to_the_runs(store, visit):
    for arguments in ({"order": "X-1"}, {"order": "X-2"}, {"order": "A-1"}, {"order": 5}):
        play(store, str(arguments["order"]), call("look_up", **arguments))
    page = visit(f"tools?to={date.today() - timedelta(2)}")
    expect(page.locator(".empty")).to_have_text("No calls in this period.")
    page.get_by_label("To", exact=True).fill("")
    page.get_by_label("Began").select_option("Last hour")
    expect(page.locator(".chart").first).to_have_text("4 · 75% failed")
    faults = ["2 \xd7 tool error", "2 \xd7 There is no order X-2.", "order: wrong type"]
    expect(page.locator(".faults li")).to_contain_text(faults)
    page.get_by_role("link", name="example 2").click()
    expect(page.locator("h1")).to_contain_text("X-1")
    page.go_back()
    page.get_by_role("link", name="Runs with errors").click()
    expect(page.locator(".title")).to_have_text(["5", "X-2", "X-1"])
    expect(page.get_by_label("Began")).to_have_value("hour")


def test_a_guards_client_shows_its_taint_which_can_be_cleared(store, visit):
    add_client(store, "desktop")
    play(store, "Not a client")
    page = visit("clients")
    expect(page.locator(".client")).to_contain_text(["untrusted content from look_up"])
    page.get_by_role("button", name="Clear its taint").click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("h2 .badge")).to_have_text(["clean"])
    page.get_by_role("link", name="1 call").click()
    expect(page.locator(".event .label")).to_have_text("Cleared by kim")


def test_markup_is_shown_as_text_on_every_screen(store, visit):
    def shows_as_text(selector):
        page.locator(selector).get_by_text(MARKUP).first.wait_for()
        assert (page.locator("img").count(), page.title()) == (0, "callsheet")

    add_client(store, MARKUP)
    play(store, "Fail", call("look_up", order=f"X{MARKUP}"))
    hold(store, MARKUP, text=MARKUP, run_id=f"{MARKUP}?#&", labels={MARKUP: "x"})
    page = visit("runs")
    shows_as_text(".runs")
    page.locator(".title").first.click()
    page.locator(".call .row").first.click()
    shows_as_text(".detail")
    for screen, selector in {
        "Conversation": ".said",
        "Inbox": ".request",
        "Tools": ".faults",
        "Clients": ".client",
    }.items():
        page.get_by_role("link", name=screen, exact=True).click()
        shows_as_text(selector)


def test_controls_are_spelled_out_and_emoji_are_not(store, visit):
    shown = "❤️ \\u001b[31m \\u202eexe.pdf"
    hold(store, "ada", text="❤️ \x1b[31m \u202eexe.pdf")
    page = visit("runs")
    assert page.locator(".title").inner_text() == shown
    page.locator(".title").click()
    page.locator(".call .row").first.click()
    for selector in (".prompt .label", ".detail dd:last-child", ".request dd:last-child"):
        assert page.locator(selector).inner_text() == shown


def test_a_tab_from_before_a_restart_says_what_to_do(viewer, visit):
    page = visit("inbox")
    page.goto(viewer.url.replace(viewer.token, "old"))
    expect(page.locator("#trouble")).to_contain_text("Open the address that `callsheet ui` printed")
    expect(page.get_by_role("link", name="Inbox")).to_be_visible()


def test_badges_are_explained_and_legible_in_light_and_in_dark(store, visit):
    hold(store, "ada")
    page = visit("inbox")
    expect(page.locator("h2 .badge")).to_have_attribute("title", re.compile("a person approves"))
    page.get_by_text("What the badges mean").click()
    expect(
        page.locator(".glossary").get_by_text("may or may not have taken effect")
    ).to_be_visible()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.locator(".badge").evaluate_all(CONTRAST) >= 4.5


def test_no_screen_scrolls_sideways(store, visit):
    add_client(store, "desktop" * 20)
    play(store, "Fail", call("look_up", order="X" * 150))
    Agent(ScriptedModel(call("export", table="t" * 150)), [export], store=store).run("Export.")
    hold(store, "ada" * 50, text="Pay up. " * 50, run_id="r1", labels={"user": "u" * 150})
    excess = "all => all.map(each => each.scrollWidth - each.clientWidth)"
    for screen in SCREENS:
        page = visit(screen)
        page.locator(".card").first.wait_for()
        for width in (360, 820, 1100):
            page.set_viewport_size({"width": width, "height": 700})
            assert set(page.locator("html, .card").evaluate_all(excess)) == {0}, (screen, width)
        page.close()
