"""The real `callsheet ui` over a store, and the agents whose runs the viewer's tests look at."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

from callsheet import Agent, Pending, tool
from callsheet.testing import ScriptedModel, call

PNG = bytes.fromhex(  # one grey pixel
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55"
    "0000000a49444154789c636800000082008177cd72b60000000049454e44ae426082"
)

_KILLED = """
import os, signal, sys
from callsheet import Agent, tool
from callsheet.testing import ScriptedModel, call

def charge(order: str):
    os.kill(os.getpid(), signal.SIGKILL)

tools = [tool(lambda: "", name="refund", approval=True, resource="a"), tool(charge, resource="b")]
model = ScriptedModel([call("refund"), call("charge", order="A-17")])
Agent(model, tools, store=sys.argv[1]).run("Charge it.", run_id="killed")
"""


@tool
def pay(to: str, cents: int):
    """Send money."""
    return cents


@tool
def export(table: str):
    raise Pending({"job": 7})


def kill_a_run(store):
    """The run "killed" dies inside the write `charge`, while `refund` waits for approval."""
    assert subprocess.run([sys.executable, "-c", _KILLED, store]).returncode == -9


def hold(store, *payees, text="Pay up.", cents=5, run_id=None, labels=None, **options):
    """Start a run that reads untrusted `text`, and so waits to pay each of `payees`."""
    fetch = tool(lambda: text, name="fetch", effect="read", untrusted=True)
    model = ScriptedModel(
        call("fetch"), [call("pay", to=to, cents=cents) for to in payees], "Paid."
    )
    agent = Agent(model, [fetch, pay], store=store, **options)
    return agent, agent.run(text[:100], run_id=run_id, labels=labels)


class Console:
    """A client of a viewer that records under the name "kim"."""

    def __init__(self, url):
        self.url, self.token = url, url.partition("token=")[2]

    def ask(self, path, body=None, **headers):
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        with closing(HTTPConnection(urlsplit(self.url).netloc)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        data = json.loads(text) if "json" in response.headers["Content-Type"] else text
        return SimpleNamespace(status=response.status, headers=response.headers, data=data)

    def get(self, endpoint, **query):
        return self.ask(f"/api/{endpoint}?{urlencode(query)}").data

    def cards(self, **query):
        return self.get("inbox", **query)["cards"]

    def answer(self, card, yes=True, **more):
        endpoint = "decide" if card["need"] == "approval" else "settle"
        named = {name: card[name] for name in ("run", "call", "key")}
        return self.ask(f"/api/{endpoint}", named | {"yes": yes} | more).data

    def rows(self, run_id, **query):
        return self.get("run", id=run_id, **query)["steps"]["rows"]


@contextmanager
def console_of(store, stderr=None):
    command = [sys.executable, "-m", "callsheet", "ui", "--store", store, "--by", "kim", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr) as server:
        try:
            yield Console(json.loads(server.stdout.readline())["url"])
        finally:
            server.terminate()
