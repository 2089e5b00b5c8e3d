"""The whole stack, against a loopback server."""

import subprocess
import sys
import threading

import pytest
from play import outcomes, told
from wire import DROP, REPLIES, Server

from callsheet import Agent, events, tool


@pytest.fixture(params=REPLIES)
def protocol(request):
    return request.param


def test_a_read_starts_while_the_reply_streams_and_a_write_does_not(protocol):
    has_read, log = threading.Event(), []

    @tool(resource="b")
    async def write():
        log.append("write")

    @tool(effect="read", resource="a")
    async def read(note: str = ""):
        has_read.set()

    def hold_the_stream():
        log.append("read early" if has_read.wait(10) else "read late")

    reply = REPLIES[protocol]
    calls = [("c1", "write", {}), ("c2", "read", {}), ("c3", "read", {"note": "x" * 20 + "@"})]
    with Server(reply(calls=calls).pausing(b"@", hold_the_stream), reply("Done.")) as server:
        run = Agent(server.model(protocol), [write, read]).run("Go.")
    assert (outcomes(run), log) == (["ok"] * 3, ["read early", "write"])


def test_a_dropped_connection_is_retried_and_its_half_reply_leaves_no_trace(protocol):
    written = []

    def write(text: str):
        written.append(text)

    @tool(effect="read")
    def read(): ...

    reply = REPLIES[protocol]
    lost = [
        ("c0", "read", {}),
        ("c1", "write", {"text": "a"}),
        ("c2", "write", {"text": "b" * 20 + "@"}),
    ]
    script = reply(calls=lost).until(b"@", DROP), reply(calls=lost[1:2]), reply("Done.")
    with Server(*script) as server:
        *stream, run = Agent(server.model(protocol), [read, write]).stream("Go.")
    assert (written, [call.id for call in run.calls]) == (["a"], ["c1"])
    assert sum(isinstance(event, events.Retrying) for event in stream) == 1


def test_at_a_token_limit_whole_calls_run_and_the_cut_one_does_not(protocol):
    def keep(files: list[str]): ...

    reply = REPLIES[protocol]
    calls = [("c1", "keep", {"files": ["a"]}), ("c2", "keep", '{"files":["a.txt","b.txt"')]
    stop = {"anthropic": "max_tokens", "openai-chat": "length"}[protocol]
    with Server(reply(calls=calls, stop=stop), reply("Done.")) as server:
        run = Agent(server.model(protocol), [keep]).run("Go.")
    assert outcomes(run) == ["ok", "error"]
    assert "cut off" in told(run)[1]


@pytest.mark.parametrize("start", ["agent.run('Go.')", "asyncio.run(agent.arun('Go.'))"])
def test_a_script_that_closes_nothing_exits_cleanly(protocol, start):
    with Server(REPLIES[protocol]("Done.")) as server:
        script = (
            "import asyncio; from callsheet import Agent, Model\n"
            f"agent = Agent(Model('{protocol}:test', base_url='{server.url}', api_key='key'))\n"
            f"print({start}.output)"
        )
        ended = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True)
    assert (ended.stdout.strip(), ended.stderr) == (b"Done.", b"")
