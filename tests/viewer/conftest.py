"""The real command, over a store that real runs fill."""

import json
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from callsheet import Agent, Store, tool
from callsheet.testing import ScriptedModel, call


@tool
def pay(to: str, cents: int):
    return cents


@pytest.fixture(scope="session")
def viewer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    store, log = folder / "runs.db", folder / "stderr"
    with Agent(ScriptedModel("Hello."), store=store) as agent:
        agent.run("First")
    command = [sys.executable, "-m", "callsheet", "ui", "--store", store, "--by", "kim", "--json"]
    with (
        log.open("w") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as server,
    ):
        try:
            url = json.loads(server.stdout.readline())["url"]
            yield SimpleNamespace(url=url, token=url.partition("token=")[2], store=store, log=log)
        finally:
            server.terminate()


@pytest.fixture
def store(viewer):
    """Emptied after each test."""
    with Store(viewer.store) as store:
        yield store
        for run in store.runs(limit=1_000):
            store.delete(run.id)


@pytest.fixture
def ask(viewer):
    def ask(path, body=None, **headers):
        headers = {"Authorization": f"Bearer {viewer.token}"} | headers
        with closing(HTTPConnection(urlsplit(viewer.url).netloc)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        data = json.loads(text) if "json" in response.headers["Content-Type"] else text
        return SimpleNamespace(status=response.status, headers=response.headers, data=data)

    return ask


@pytest.fixture
def start(viewer, store):
    """Start a run that reads untrusted `text`, and so waits to pay each of `payees`."""

    def start(*payees, text="Pay up.", cents=5, run_id=None):
        fetch = tool(lambda: text, name="fetch", effect="read", untrusted=True)
        payments = [call("pay", to=to, cents=cents) for to in payees]
        model = ScriptedModel(call("fetch"), payments, "Paid.")
        agent = Agent(model, [fetch, pay], store=viewer.store)
        return agent, agent.run(text[:100], run_id=run_id)

    return start
