"""The inbox and its cards, in headless Chromium."""

import re
import sqlite3
from contextlib import closing

import pytest
from console import export, hold, kill_a_run, pay

from callsheet import Agent, Code, tool
from callsheet.testing import ScriptedModel, call

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

BIG = 2**60 + 1  # JavaScript would round it


def press(where, name):
    where.get_by_role("button", name=name, exact=True).click()


def freeze(page):
    """Keep a tab from hearing of what others do, until it acts itself."""
    page.locator(".request").first.wait_for()
    page.route("**/api/inbox?*", lambda route: route.abort())
    expect(page.locator("#trouble")).to_contain_text("does not answer")


def test_approve_edit_and_deny_and_watch_the_run_go_on(store, visit):
    agent, run = hold(store, "ada", "b\u202eob", "eve", cents=BIG)
    page = visit("inbox")
    first, second, third = (page.locator(".request").nth(n) for n in range(3))
    expect(first).to_contain_text("You answer as kim")
    place = second.bounding_box()
    press(first, "Approve")
    expect(first.locator(".verdict")).to_have_text(re.compile("^Approved by kim"))
    assert second.bounding_box()["y"] + page.evaluate("scrollY") >= place["y"] - 1

    expect(second.get_by_label("to", exact=True)).to_have_value('"b\\u202eob"')
    second.get_by_label("to", exact=True).fill('"bob"')
    press(second, "Approve edit")
    third.get_by_label("Reason").fill("Not her.")
    press(third, "Deny")
    expect(page.locator(".request.closed")).to_have_count(3)

    first.get_by_role("link", name="Run").click()
    page.locator(".call .row").nth(1).click()
    expect(page.locator(".detail").nth(4)).to_contain_text("Approved by kim")
    calls = agent.resume(run).calls[1:]
    assert [(c.arguments["to"], c.value) for c in calls[:2]] == [("ada", BIG), ("bob", BIG)]
    assert "Not her." in calls[2].reason
    expect(page.locator("h1 .badge")).to_have_text(["done", "denied"])
    expect(page.locator(".detail").nth(4)).to_contain_text("Result")  # the open row has kept up
    badges = ["untrusted", "approved", "approved", "edited", "denied"]
    expect(page.locator(".row .badge")).to_have_text(badges)


def test_an_edit_that_breaks_the_schema_is_explained_and_the_request_stays_open(store, visit):
    agent, run = hold(store, "ada")
    page = visit("inbox")
    for text in ("79.99", '"eighty"', "eighty", "true"):
        page.get_by_label("cents").fill(text)
        press(page, "Approve edit")
        expect(page.locator(".field .problem").last).to_contain_text("must be a whole number")
        expect(page.locator(".message")).to_contain_text("still open")
        expect(page.get_by_label("cents")).to_be_focused()
        assert len(agent.load(run).pending) == 1
    page.get_by_label("cents").fill("80")
    press(page, "Approve edit")
    expect(page.locator(".verdict")).to_contain_text("Approved by kim with changes")
    assert agent.resume(run).calls[1].value == 80


@pytest.mark.parametrize("act", [None, "Approve edit", "Deny"])
def test_a_second_reviewer_is_shown_what_the_first_approved(store, visit, act):
    _, run = hold(store, "ada")
    page = visit("inbox")
    page.get_by_label("cents").fill("999")
    if act:
        freeze(page)
    store.approve(run.id, run.pending[0].id, by="lee", arguments={"cents": 42})
    if act:
        press(page, act)
    expect(page.locator(".verdict")).to_contain_text("Already approved by lee with changes")
    expect(page.locator(".verdict")).to_contain_text("What you entered was not recorded")
    expect(page.locator(".values dd")).to_have_text(['"ada"', "42"])
    expect(page.locator("textarea")).to_have_count(0)


def test_of_two_denials_the_loser_is_told(store, visit):
    agent, run = hold(store, "ada")
    loser = visit("inbox")
    freeze(loser)
    winner = visit("inbox")
    for page, reason in ((winner, "Too much."), (loser, "Wrong person.")):
        page.get_by_label("Reason").fill(reason)
        press(page, "Deny")
        page.locator(".verdict").wait_for()
    expect(winner.locator(".verdict")).to_have_text(re.compile("^Denied by kim: Too much"))
    expect(loser.locator(".verdict")).to_have_text(re.compile("^Already.*Too much.*not recorded"))
    assert "Too much." in agent.resume(run).calls[1].reason


@pytest.mark.parametrize("arrives", [True, False])
def test_when_no_reply_comes_the_page_finds_out_what_was_recorded(store, visit, arrives):
    def lose(route):
        if arrives:
            route.fetch()
        route.abort()

    agent, run = hold(store, "ada")
    page = visit("inbox")
    page.route("**/api/decide", lose, times=1)
    press(page, "Approve")
    if not arrives:
        expect(page.locator(".message")).to_contain_text("has not been recorded")
        press(page, "Approve")
    expect(page.locator(".verdict")).to_have_text(re.compile("^Approved by kim.*next goes on.$"))
    expect(page.locator(".message")).to_be_empty()
    assert agent.resume(run).status == "done"


def test_a_killed_run_shows_its_unknown_write_and_its_request(store, folder, visit):
    kill_a_run(folder / "runs.db")
    row = visit("run?id=killed").locator(".call", has_text="charge")
    expect(row.locator(".badge")).to_have_text("unknown")
    expect(row).to_contain_text("Unknown: it may have taken effect")
    expect(visit("tools").locator(".faults")).to_contain_text("1 \xd7 interrupted")

    page = visit("inbox")
    expect(page.locator("h2 .badge")).to_have_text(["needs approval", "unknown", "crashed"])
    page.get_by_label("What happened").fill("The bank has no such charge.")
    press(page, "It had no effect")
    expect(page.locator(".verdict")).to_contain_text("Settled by kim")
    press(page, "Stop the run")
    press(page, "Confirm")
    expect(page.locator(".request.closed")).to_have_count(3)
    run = store.load("killed")
    assert ([c.outcome for c in run.calls], run.crashed) == (["skipped", "error"], False)
    expect(visit("inbox").locator(".empty")).to_have_text("Nothing needs you.")


def test_an_awaited_result_is_given_on_its_card(store, visit):
    agent = Agent(ScriptedModel(call("export", table="t"), "Done."), [export], store=store)
    run = agent.run("Export it.")
    hold(store, "ada")
    page = visit("inbox")
    page.get_by_role("link", name="Awaited results").click()
    expect(page.locator("h2 .badge")).to_have_text(["awaits result"])
    expect(page.locator(".request")).to_contain_text('"job": 7')
    page.get_by_label("What happened").fill("3 rows")
    press(page, "It succeeded")
    expect(page.locator(".verdict")).to_have_text(re.compile("^Settled by kim"))
    assert agent.resume(run).calls[0].value == "3 rows"


def test_a_card_shows_what_led_to_its_call(store, visit):
    script = 'cents = await balance()\nawait pay("ada", cents)'
    balance = tool(lambda: 4_321, name="balance", effect="read", untrusted=True)
    clerk = Agent(ScriptedModel(call("run_code", code=script)), [Code([balance, pay])])
    model = ScriptedModel("Hello.", call("clerk", task="See to it."), "It waits.")
    with Agent(model, [clerk.as_tool("clerk", "Pays.")], store=store) as agent:
        run = agent.run("Good morning", labels={"tenant": "acme"})
        agent.resume(run, "Now refund ada")
        agent.send(run, "Is it done?")
        agent.resume(run)
    card = visit("inbox").locator(".request")
    shown = card.locator(".context > dd")
    expect(shown).to_contain_text(
        ["untrusted", "Send money.", "Now refund ada", "See to it.", "await"]
    )
    expect(card).not_to_contain_text("To be asked less")  # that is for whoever wrote the tool
    assert script in shown.last.inner_text()
    expect(card.get_by_role("link", name="tenant=acme")).to_be_visible()
    expect(card.locator(".source")).to_contain_text(["from the user", "the result of balance"])


def test_over_fifty_runs_can_be_reached_and_an_edit_outlasts_them(store, visit):
    agent, run = hold(store, "first")
    page = visit("inbox")
    page.get_by_label("cents").fill("7")
    for n in range(52):
        hold(store, "ada", run_id=f"r{n}")
    expect(page.get_by_role("link", name="Run r51")).to_be_visible()
    expect(page.get_by_label("cents").first).to_be_focused()
    press(page, "Approve edit")
    page.locator(".verdict").wait_for()
    assert agent.resume(run).calls[1].value == 7

    page = visit("inbox")
    for newest in (51, 26):
        expect(page.locator(".request").first).to_contain_text(f"Run r{newest}")
        expect(page.locator(".request")).to_have_count(25)
        page.get_by_role("link", name="Older").click()
    expect(page.locator(".request")).to_contain_text(["Run r1", "Run r0"])


def test_an_expired_request_says_so_and_can_be_dismissed(store, visit):
    agent, run = hold(store, "ada", approval_expiry=0.3)
    page = visit("inbox")
    expect(page.locator(".note")).to_contain_text("The request has expired")
    expect(page.get_by_role("button")).to_have_text(["Dismiss"])
    press(page, "Dismiss")
    page.locator(".verdict").wait_for()
    assert agent.load(run).pending == []


def test_a_run_that_cannot_be_read_is_named_and_hides_no_other(store, folder, visit):
    hold(store, "ada", run_id="damaged", labels={"guard.client": "editor"})
    hold(store, "eve")
    change = "UPDATE records SET body = replace(body, ?, ?) WHERE run_id = 'damaged'"
    with closing(sqlite3.connect(folder / "runs.db", isolation_level=None)) as db:
        db.execute(change, ('"Held"', '"FromTheFuture"'))
        page = visit("inbox")
        expect(page.get_by_text("Run damaged needs you, but cannot be read.")).to_be_visible()
        expect(page.get_by_label("to", exact=True)).to_have_value("eve")
        tools = visit("tools")
        expect(tools.get_by_text("Run damaged cannot be read, so it is not")).to_be_visible()
        expect(tools.get_by_role("link", name="fetch")).to_be_visible()
        expect(visit("clients").get_by_text("Run damaged is a client's, but")).to_be_visible()
        db.execute(change, ('"FromTheFuture"', '"Held"'))
    expect(page.locator(".request")).to_have_count(2)


def test_an_edit_outlasts_following_a_link(store, visit):
    hold(store, "ada")
    page = visit("inbox")
    page.get_by_label("cents").fill("7")
    page.locator(".request").get_by_role("link", name="Run").click()
    page.locator(".waterfall").wait_for()
    expect(page.get_by_label("cents")).to_have_value("7")
    card, chart = (page.locator(each).bounding_box() for each in (".request", ".waterfall"))
    assert card["y"] < chart["y"]
    page.go_back()
    expect(page.locator(".waterfall")).to_have_count(0)
    expect(page.get_by_label("cents")).to_have_value("7")
