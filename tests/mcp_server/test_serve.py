"""The official client against our server."""

import asyncio
import os
import runpy
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

pytest.importorskip("mcp")

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from callsheet import Agent, Code, Store, UsageError, tool
from callsheet.journal.memory import MemoryStorage
from callsheet.mcp.server.service import make_server
from callsheet.mcp.server.transports import http_app
from callsheet.testing import ScriptedModel
from callsheet.tools.tool import Tool

TOOLS = str(Path(__file__).with_name("published.py"))
SERVE = ["-m", "callsheet", "serve", TOOLS]
BEARER = {"Authorization": "Bearer sesame"}


def connect():
    tools = [value for value in runpy.run_path(TOOLS).values() if isinstance(value, Tool)]
    return Client(make_server(tools, MemoryStorage()))


async def ledger(client):
    return (await client.call_tool("entries")).structured_content["entries"]


async def cancel_a_write(client):
    started = asyncio.Event()

    async def on_progress(*_):
        started.set()

    call = asyncio.create_task(client.call_tool("hang", progress_callback=on_progress))
    await started.wait()
    call.cancel()
    await asyncio.wait([call])


async def check_a_transport(client):
    assert (await client.call_tool("noisy")).content[0].text == "naïve 日本"
    await cancel_a_write(client)
    repeat = await client.call_tool("hang")
    assert repeat.is_error and "approval" in repeat.content[0].text


async def test_annotations_follow_declarations_and_nothing_is_deferred():
    async with connect() as client:
        tools = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
    hints = {
        name: (a.read_only_hint, a.destructive_hint, a.idempotent_hint, a.open_world_hint)
        for name, a in tools.items()
    }
    assert len(hints) == 8
    assert hints["entries"] == (True, False, True, False)
    assert hints["fetch"] == (True, False, True, True)
    assert hints["noisy"] == (False, True, True, False)
    assert hints["append"] == (False, True, False, False)


@pytest.mark.parametrize("effect", ["read", "idempotent", "write"])
@pytest.mark.parametrize("untrusted", [False, True])
async def test_a_script_or_sub_agent_is_annotated_by_what_it_can_call(effect, untrusted):
    pytest.importorskip("pydantic_monty")
    inner = tool(lambda: None, name="inner", effect=effect, untrusted=untrusted)
    clerk = Agent(ScriptedModel(), [inner]).as_tool("clerk", "Does errands.")
    async with Client(make_server([clerk, Code([clerk])], MemoryStorage())) as client:
        hints = [listed.annotations for listed in (await client.list_tools()).tools]
    expected = (effect == "read", untrusted)
    assert [(hint.idempotent_hint, hint.open_world_hint) for hint in hints] == [expected] * 2


async def test_an_unknown_tool_is_a_protocol_error():
    async with connect() as client:
        with pytest.raises(MCPError, match="no tool") as raised:
            await client.call_tool("call_tool")
    assert raised.value.code == -32602


@pytest.mark.parametrize(("name", "cause"), [("append", "entry"), ("refund", "approval")])
async def test_a_refused_call_is_an_error_result_and_does_not_run(name, cause):
    async with connect() as client:
        result = await client.call_tool(name)
        assert result.is_error and cause in result.content[0].text
        assert await ledger(client) == []


async def test_writes_keep_their_order_happen_once_and_precede_a_later_read():
    async with connect() as client:
        writes = [{"entry": "a", "pause": 0.05}, {"entry": "b"}, {"entry": "a"}]
        calls = [client.call_tool("append", arguments) for arguments in writes]
        *_, read = await asyncio.gather(*calls, client.call_tool("entries"))
    assert read.structured_content["entries"] == ["a", "b"]
    assert "correct-horse" not in read.model_dump_json()


async def test_untrusted_content_holds_back_later_writes():
    async with connect() as client:
        await client.call_tool("fetch")
        assert (await client.call_tool("append", {"entry": "a"})).is_error
        assert await ledger(client) == []


async def test_plain_reads_overlap():
    async with connect() as client, asyncio.timeout(30):
        results = await asyncio.gather(client.call_tool("meet"), client.call_tool("meet"))
    assert not any(result.is_error for result in results)


async def test_progress_images_and_a_large_result_arrive():
    seen = []

    async def on_progress(*report):
        seen.append(report)

    async with connect() as client:
        result = await client.call_tool("chart", {"size": 100_000}, progress_callback=on_progress)
    text, image = result.content
    assert "x" * 100_000 in text.text
    assert (image.data, image.mime_type) == ("cGl4ZWxz", "image/png")
    assert seen[0] == (0.5, 1, "half")
    assert seen[1][0] > 0.5 and seen[1][1:] == (None, "nearly")


async def test_stdio_survives_printing_and_cancellation(tmp_path, caplog):
    store, log = tmp_path / "runs.db", tmp_path / "stderr"
    program = StdioServerParameters(command=sys.executable, args=[*SERVE, "--store", str(store)])
    with log.open("w") as errlog:
        async with Client(stdio_client(program, errlog)) as client:
            await check_a_transport(client)
    assert all(text in log.read_text() for text in ["on import", "from print", "from a child"])
    assert not caplog.records
    async with Store(store) as opened:
        (run,) = await opened.aruns()
        calls = (await opened.aload(run.id)).calls
    assert [call.outcome for call in calls] == ["ok", "unknown", None]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    store = tmp_path_factory.mktemp("store") / "runs.db"
    command = [sys.executable, *SERVE, "--http", "--port", "0", "--store", store]
    env = os.environ | {"CALLSHEET_TOKEN": "sesame", "NO_COLOR": "1"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[-1] for line in process.stderr if "Serving at" in line)
        finally:
            process.kill()


@asynccontextmanager
async def over_http(url, mode):
    async with (
        httpx2.AsyncClient(headers=BEARER, trust_env=False, timeout=30) as http,
        Client(
            streamable_http_client(f"{url}?client={mode}", http_client=http), mode=mode
        ) as client,
    ):
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_http_serves_old_and_new_clients_each_in_its_own_run(url, mode):
    assert url.startswith("http://127.0.0.1:")
    async with over_http(url, mode) as client:
        await check_a_transport(client)
        await client.call_tool("fetch")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer sesam"}, 401),
        ({"Authorization": "Bearer sésame".encode()}, 401),
        (BEARER | {"Origin": "https://elsewhere.example"}, 403),
        (BEARER | {"Host": "elsewhere.example"}, 421),
    ],
)
def test_http_checks_token_origin_and_host(url, headers, status):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert httpx2.post(url, json=ping, headers=headers, trust_env=False).status_code == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.example"])
def test_no_app_is_made_for_another_host_without_a_token(host):
    with pytest.raises(UsageError, match="CALLSHEET_TOKEN"):
        http_app(make_server([], MemoryStorage()), host, token="")


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_mask_from_a_plain_read_is_announced_and_not_sent_back(effect):
    sent = []
    read = tool(lambda: "PASSWORD=devpass123", name="read", effect="read")
    send = tool(lambda text: sent.append(text), name="send", effect=effect)
    async with Client(make_server([read, send], MemoryStorage())) as client:
        await client.call_tool("send", {"text": "[REDACTED] by the user"})
        note, masked = (await client.call_tool("read")).content
        refusal = await client.call_tool("send", {"text": masked.text})
    assert "masked" in note.text
    assert refusal.is_error and "Leave that part out" in refusal.content[0].text
    assert sent == ["[REDACTED] by the user"]
