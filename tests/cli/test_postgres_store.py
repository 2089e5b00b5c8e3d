"""The commands, with a URL for a store."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from wire import chat_reply

from callsheet import Store

PASSWORD = "hunter2"
COMMAND = [sys.executable, "-m", "callsheet"]


@pytest.fixture
def url(postgres_url):
    return postgres_url.replace("@", f":{PASSWORD}@")


def refund(order):
    return chat_reply(calls=[(f"call_{order}", "refund", {"order": order})])


@pytest.mark.parametrize("from_environment", [False, True])
def test_commands_work_on_a_url_and_never_print_its_password(
    cli, url, monkeypatch, tmp_path, from_environment
):
    store = [] if from_environment else ["--store", url]
    if from_environment:
        monkeypatch.setenv("CALLSHEET_STORE", url)
    cli.replies(refund("A"), refund("B"), chat_reply("Paid one."), refund("C"))

    first = cli("run", "Go", *store)
    approve, _deny, resume = map(shlex.split, re.findall(r"^  callsheet (.*)", first.stderr, re.M))
    run = approve[1]
    reads = [["runs"], ["show", run], ["show", run, "--export"], ["stats"], ["case", run]]
    commands = [approve, resume, ["deny", run, *store], resume]
    commands += [[*words, *store, *form] for words in reads for form in ([], ["--json"])]
    commands += [["copy", url, "copy"], ["delete", run, *store], ["copy", "copy", url]]
    rest = [cli.bare(*words) for words in commands]
    chat = cli("chat", *store, stdin="Again\n")

    assert [done.returncode for done in [*rest, chat]] == [0, 3, *[0] * 15, 3]
    assert cli.refunds == ["A 5"]
    assert "Copied: 1." in rest[-1].stdout
    assert not any(PASSWORD in done.stdout + done.stderr for done in [first, *rest, chat])
    assert not [*tmp_path.glob("postgres*"), *tmp_path.glob("*.db")]


def test_commands_name_a_server_that_is_down_without_its_password(cli):
    pytest.importorskip("psycopg")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{deaf.getsockname()[1]}/runs"
        url = f"postgresql://ada:{PASSWORD}@{place}"
        verbs = ["run", "resume", "show", "approve", "deny", "delete", "case"]
        commands = [["runs"], ["stats"], ["ui"], *([verb, "r"] for verb in verbs)]
        for words in [["copy", url, "copy"], *([*words, "--store", url] for words in commands)]:
            done = cli.bare(*words, "--json")
            assert done.returncode == 1, words
            assert f"postgresql://ada@{place}" in json.loads(done.stdout)["error"]["message"]
            assert PASSWORD not in done.stdout + done.stderr


def test_the_viewer_shows_and_decides_on_a_url(cli, url):
    cli.replies(refund("A"), chat_reply("Paid."))
    run = json.loads(cli("run", "Go", "--store", url, "--json").stdout)["id"]
    answers = []

    def ask(path, body=None):
        headers = {"Authorization": f"Bearer {address.partition('token=')[2]}"}
        with closing(HTTPConnection(urlsplit(address).netloc)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            answers.append(response.read().decode())
        assert response.status == 200, answers[-1]
        return json.loads(answers[-1])

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "ui", "--store", url], **streams) as viewer:
        try:
            address = viewer.stdout.readline().strip()
            assert [listed["id"] for listed in ask("/api/runs")["runs"]] == [run]
            assert ask(f"/api/run?id={run}")["run"]["status"]["badge"] == "waiting"
            (held,) = ask("/api/inbox")["cards"]
            answer = {"run": run, "call": held["call"], "key": held["key"], "yes": True}
            assert ask("/api/decide", answer)["stands"]
            assert cli("resume", run, "--store", url).returncode == 0
            assert len(ask("/api/tools")["tools"]) == 1
        finally:
            viewer.terminate()
        printed = viewer.communicate()
    assert cli.refunds == ["A 5"]
    assert PASSWORD not in "".join([address, *answers, *printed])


async def test_serve_keeps_its_calls_at_a_url(cli, url, tmp_path):
    mcp = pytest.importorskip("mcp")
    command, *words = [*COMMAND, "serve", "kit.py:crash", "--store", url]
    server = mcp.StdioServerParameters(command=command, args=words, env=dict(os.environ))
    with (tmp_path / "log").open("w") as log:
        async with mcp.Client(mcp.stdio_client(server, errlog=log)) as client:
            assert (await client.call_tool("crash", {"text": "A write."})).is_error
    assert PASSWORD not in (tmp_path / "log").read_text()
    async with Store(url) as store:
        assert [run.calls for run in await store.aruns()] == [1]
