"""Each test has a process of its own, since neither a monkey patch nor a fork can be undone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORT = "from callsheet import Agent, tool; from callsheet.testing import ScriptedModel, call\n"
WARM_UP = "Agent(ScriptedModel(call('dir'), 'Hi.'), [tool(lambda: 1, name='dir')]).run('Hi.')\n"
REQUESTS = """
import sys, django, gevent, gevent.event
from django.conf import settings
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": database})
django.setup()
from django.db import connection

def query():
    return connection.cursor().execute("select 7").fetchone()[0]

arrived, everyone = [], gevent.event.Event()

def meet():  # returns only if the three runs overlap
    arrived.append(1)
    if len(arrived) == 3:
        everyone.set()
    assert everyone.wait(10)
    return query()

def nested():
    return Agent(ScriptedModel(call("query"), "Done."), [query]).run("Go.").calls[0].value

def request():
    model = ScriptedModel(call("meet"), call("nested"), call("query"), "Done.")
    agent = Agent(model, [meet, nested, tool(query, inline=True)], store=sys.argv[1])
    return [made.value for made in agent.run("Go.").calls]

print([job.get() for job in [gevent.spawn(request) for _ in range(3)]], gevent.spawn(query).get())
"""
WITH_MCP = """
import asyncio, sys, gevent
from callsheet.mcp import MCP

async def seven():
    return 7

with MCP([sys.executable, sys.argv[1]], trusted=True) as server:
    (made,) = Agent(ScriptedModel(call("grow"), "Done."), [server]).run("Go.").calls
    print(made.outcome, gevent.spawn(asyncio.run, seven()).get())
"""
FORKED = """
import os
from callsheet import Code

def attempt():
    agent = Agent(ScriptedModel(call("run_code", code="6 * 7"), "Done."), [Code([])])
    (made,) = agent.run("Go.").calls
    print(made.value or made.reason.splitlines()[0], flush=True)

def in_child():
    if not (pid := os.fork()):
        import signal; signal.alarm(20)
        attempt()
        os._exit(0)
    os.waitpid(pid, 0)

in_child(), attempt(), in_child(), attempt()
"""


def output_of(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, text=True, timeout=40).strip()


@pytest.mark.parametrize(
    "start",
    [PATCH + IMPORT, IMPORT + PATCH, IMPORT + WARM_UP + PATCH],
    ids=["patched first", "imported first", "used first"],
)
def test_under_gevent_runs_overlap_and_django_sees_no_event_loop(start, tmp_path):
    assert output_of(start + REQUESTS, tmp_path / "runs.db") == f"{[[7, 7, 7]] * 3} 7"


def test_under_gevent_no_greenlet_sees_the_loop_of_an_mcp_connection():
    pytest.importorskip("mcp")
    server = Path(__file__).parents[1] / "mcp_client" / "sdk_server.py"
    assert output_of(PATCH + IMPORT + WITH_MCP, server) == "ok 7"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_script_in_a_forked_child_runs_or_fails_at_once_with_the_remedy():
    early_child, parent, late_child, parent_again = output_of(IMPORT + FORKED).splitlines()
    assert early_child == parent == parent_again == "42"
    assert '"spawn"' in late_child
