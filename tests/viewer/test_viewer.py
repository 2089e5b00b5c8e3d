"""The real command, asked over HTTP and by headless Chromium."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from callsheet import Agent, Store, tool
from callsheet.testing import ScriptedModel, call

MARKUP = "<img src=x onerror=document.title='owned'><b>bold</b>"
BIG = 2**60 + 1


@tool(effect="read", untrusted=True)
def fetch():
    return MARKUP


@tool
def pay(to: str, cents: int):
    return cents


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("viewer") / "runs.db"
    Agent(ScriptedModel(call("pay"), "Hello."), [pay], store=path).run("First")
    return path


@pytest.fixture(scope="module")
def url(store):
    command = [sys.executable, "-m", "callsheet", "ui", "--store", str(store), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        yield json.loads(server.stdout.readline())["url"]
        server.terminate()


@pytest.fixture
def waiting(store, request):
    payments = [call("pay", to=to, cents=BIG) for to in ("ada", "b\u202eob", MARKUP)]
    agent = Agent(ScriptedModel(call("fetch"), payments, "Paid."), [fetch, pay], store=store)
    yield agent, agent.run(MARKUP, run_id=request.node.name)
    Store(store).delete(request.node.name)


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        page, errors = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def ask(url, path, body=None, **headers):
    address = urlsplit(url)
    headers = {"Authorization": f"Bearer {address.query.removeprefix('token=')}"} | headers
    with closing(HTTPConnection(address.netloc)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.mark.parametrize("path", ["/", "/api/runs"])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Host": "rebound.example:80"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
    ],
)
def test_only_the_page_with_its_token_is_answered(url, path, headers, status):
    assert urlsplit(url).hostname == "127.0.0.1"
    assert ask(url, path, **headers)[0] == status


@pytest.mark.parametrize("change", [{"hold": 2}, {"arguments": "{"}, {"approve": "yes"}])
def test_a_decision_that_is_stale_or_faulty_records_nothing(url, waiting, change):
    agent, run = waiting
    body = {"run": run.id, "call": run.pending[0].id, "hold": 1, "approve": True}
    assert ask(url, "/api/decision", body | change)[0] == 400
    assert len(agent.load(run).pending) == 3


def test_approve_edit_and_deny_in_a_browser_and_watch_the_run_go_on(url, waiting, page):
    agent, run = waiting
    page.goto(f"{url}#inbox")
    first, second, third = (page.locator(".request").nth(n) for n in range(3))
    assert "b\\u202eob" in second.get_by_label("Arguments").input_value()
    first.get_by_role("button", name="Approve").click()
    editor = second.get_by_label("Arguments")
    editor.fill(editor.input_value().replace("b\\u202eob", "bob"))
    second.get_by_role("button", name="Approve edit").click()
    third.get_by_label("Reason").fill("Not a name.")
    third.get_by_role("button", name="Deny").click()
    for card in (first, second, third):
        card.get_by_text("when the run resumes").wait_for()

    first.get_by_role("link").click()
    page.locator("h1 .waiting").wait_for()
    calls = agent.resume(run).calls[1:]
    assert [(c.arguments["to"], c.value) for c in calls[:2]] == [("ada", BIG), ("bob", BIG)]
    assert "Not a name." in calls[2].reason
    page.locator("h1 .done").wait_for()
    assert (
        page.locator(".row .denied.badge").count() == page.locator(".row .untrusted").count() == 1
    )


def test_markup_is_shown_as_text_in_every_view(url, waiting, page):
    page.goto(url)
    page.get_by_role("link", name=MARKUP).click()
    page.locator(".row.call").first.click()
    page.locator("dd").get_by_text(MARKUP).wait_for()
    assert (page.locator("main img").count(), page.title()) == (0, "callsheet")
    page.get_by_role("link", name="Tools").click()
    page.get_by_text("1, 100% errors").wait_for()
