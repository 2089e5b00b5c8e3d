import asyncio
import gc
import os
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback
from mcp_client.stubs import eventually, names, use

from callsheet import Agent, CallsheetError, ToolError
from callsheet.mcp import MCP, remote
from callsheet.testing import ScriptedModel, call

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses sh, ps and named pipes")


async def test_closing_one_server_from_another_task_leaves_the_other(stub, connect):
    a, b = stub("ping"), stub("ping", name="b")
    first, second = connect(a.wrapped), connect(b.command)
    await first.atools()
    await second.atools()
    assert len(a.running()) == 2
    await asyncio.create_task(first.aclose())
    assert not a.running()
    assert await use(second, "ping") == "b:ping"
    assert len(b.noted("pid")) == 1


def test_a_lost_write_is_unknown_and_the_next_call_reconnects(stub, connect, caplog):
    a = stub("save")
    servers = [
        connect(a.wrapped, name="a", trusted=True),
        connect(["no-such-program"], name="gone"),
    ]
    model = ScriptedModel(call("a.save", die=True), call("a.save"), "done")
    run = Agent(model, tools=servers).run("Save.")
    assert [made.outcome for made in run.calls] == ["unknown", "ok"]
    assert a.noted("call") == ["save", "save"]
    assert caplog.text.count("MCP server 'gone' is not available") == 1


def test_a_lost_read_is_tried_again(stub, connect):
    server = connect(stub("die_once").command, overrides={"*": {"effect": "read"}})
    run = Agent(ScriptedModel(call("die_once"), "done"), tools=[server]).run("Read.")
    assert run.calls[0].value == "a:die_once"


async def test_a_failed_start_is_reported_once_without_secrets(stub, connect, caplog, capfd):
    a = stub(crash=True)
    server = connect(a.command, name="db", env={"TOKEN": "hunter2-hunter2"})
    assert [await server.atools() for _ in range(3)] == [()] * 3
    assert len(a.noted("pid")) == len(caplog.records) == 1
    with pytest.raises(CallsheetError, match=r"(?s)'db' is not available.*no database") as raised:
        server.tools()
    said = f"{raised.value} {caplog.messages} {server!r}"
    assert "starting with [redacted]" in said
    assert "hunter2" not in said and "\x1b" not in said
    assert capfd.readouterr().err == ""


def test_a_slow_server_is_waited_for_once_and_joins_later(
    stub, connect, caplog, monkeypatch, tmp_path
):
    monkeypatch.setattr(remote, "STARTUP_WAIT_SECONDS", 0.05)
    os.mkfifo(gate := tmp_path / "gate")
    server = connect(stub("ping", gate=str(gate)).command, name="slow")
    assert asyncio.run(server.atools()) == ()
    monkeypatch.setattr(remote, "STARTUP_WAIT_SECONDS", 1000)
    assert asyncio.run(server.atools()) == ()
    gate.write_text("go")
    eventually(lambda: asyncio.run(server.atools()))
    assert caplog.text.count("'slow' is not available: no answer") == 1


def test_a_server_that_hangs_at_start_is_ended(connect, monkeypatch):
    monkeypatch.setattr("callsheet.mcp.connection.START_SECONDS", 0.1)
    with pytest.raises(CallsheetError, match="'sh' is not available: no answer"):
        connect(["sh", "-c", "while read line; do :; done"]).tools()


def test_one_process_serves_every_loop_and_ends_with_its_last_tool(stub):
    a = stub("ping")
    server = MCP(a.command)
    assert [asyncio.run(use(server, "ping")) for _ in range(2)] == ["a:ping"] * 2
    agent = Agent(ScriptedModel(call("ping"), "done"), tools=server.tools())
    del server
    gc.collect()
    assert agent.run("Ping.").calls[0].value == "a:ping"
    assert len(a.noted("pid")) == 1
    del agent
    eventually(lambda: gc.collect() >= 0 and not a.running())


def test_nothing_is_left_at_an_exit_without_close(stub):
    a = stub("ping")
    script = (
        "import asyncio, sys; from callsheet.mcp import MCP\n"
        "server = MCP(sys.argv[1:]); print(len(asyncio.run(server.atools())))"
    )
    done = subprocess.run([sys.executable, "-c", script, *a.wrapped], capture_output=True)
    assert (done.stdout, done.stderr) == (b"1\n", b"")
    assert not a.running()


async def test_cancelling_a_call_tells_the_server(stub, connect):
    a = stub("hang", "ping")
    server, loop = connect(a.command), asyncio.get_running_loop()
    task = asyncio.create_task(
        use(server, "hang", lambda *_: loop.call_soon_threadsafe(task.cancel))
    )
    with pytest.raises(asyncio.CancelledError):
        await task
    eventually(lambda: "notifications/cancelled" in a.noted("notified"))
    assert await use(server, "ping") == "a:ping"
    assert len(a.noted("pid")) == 1


async def test_closing_ends_a_call_in_hand_as_unknown(stub, connect):
    server, loop, begun = connect(stub("hang").command), asyncio.get_running_loop(), asyncio.Event()
    task = asyncio.create_task(use(server, "hang", lambda *_: loop.call_soon_threadsafe(begun.set)))
    await begun.wait()
    await server.aclose()
    with pytest.raises(ToolError) as raised:
        await task
    assert raised.value.unknown


async def test_a_reconnect_keeps_the_very_same_sorted_tools(stub, connect):
    server = connect(stub("b", "c", "a").command)
    before = await server.atools()
    stub("c", "a", "b")
    with pytest.raises(ToolError):
        await use(server, "a", die=True)
    assert await server.atools() is before
    assert names(before) == ["a", "b", "c"]


async def test_headers_are_sent_and_a_refusal_does_not_repeat_them(connect, caplog):
    seen = []

    async def refuse(request):
        seen.append(request.headers["Authorization"])
        return web.Response(status=401, text=seen[-1])

    app = web.Application()
    app.router.add_post("/mcp", refuse)
    async with Loopback(app) as site:
        url = f"{site.make_url('/mcp')}?key=hunter2"
        server = connect(url=url, headers={"Authorization": "Bearer hunter2\n"})
        assert await server.atools() == ()
    assert seen == ["Bearer hunter2"]
    assert "HTTP 401" in caplog.text
    assert "hunter2" not in caplog.text + repr(server)
