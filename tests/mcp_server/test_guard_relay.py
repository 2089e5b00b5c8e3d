"""What passes through the guard, between hosts and servers of either revision."""

import asyncio
import base64
import json
import random
import sys
from pathlib import Path

import pytest

pytest.importorskip("mcp")

from mcp import Client, types
from mcp.shared.exceptions import MCPError

from callsheet.journal.memory import MemoryStorage
from callsheet.mcp import MCP
from callsheet.mcp.server import service, upstream

FULL = Path(__file__).parents[1] / "mcp_client" / "full_server.py"
BINARY = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
EVERY_KIND = {
    "content": [
        {"type": "text", "text": "naïve\n日本", "annotations": {"priority": 0.5}},
        {"type": "image", "data": BINARY, "mimeType": "image/png"},
        {"type": "audio", "data": BINARY, "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "other://linked", "name": "linked"},
        {"type": "resource", "resource": {"uri": "a://blob", "blob": BINARY}},
    ],
    "structuredContent": {"nothing": None},
}


class Listener:
    """Keeps a host's notifications."""

    def __init__(self):
        self._heard = asyncio.Queue()

    async def __call__(self, message):
        self._heard.put_nowait(message)

    async def hears(self, kind):
        async with asyncio.timeout(30):
            while not isinstance(message := await self._heard.get(), kind):
                pass
        return message


def as_json(message):
    return message.model_dump(by_alias=True, exclude_none=True)


@pytest.mark.slow
@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
async def test_a_server_on_the_sdk_loses_nothing(revision, mode, user, monkeypatch):
    monkeypatch.setattr(upstream, "STARTUP_WAIT_SECONDS", 60)  # for a busy machine
    guarded = MCP([sys.executable, FULL, revision], name="trips", trusted=True)
    server, listener, progress = service.make_server([guarded], MemoryStorage()), Listener(), []
    user.content = {"seat": "1A"}

    async def on_progress(*report):
        progress.append(report)

    async with Client(
        server, mode=mode, elicitation_callback=user, message_handler=listener
    ) as host:
        assert "Look before you book." in host.instructions
        book = next(tool for tool in (await host.list_tools()).tools if tool.name == "trips_book")
        assert book.title == "Book a seat" and book.output_schema
        assert "accept {'seat': '1A'}" in (await host.call_tool("trips_book")).content[0].text
        assert [each.message for each in user.asked] == ["MCP server 'trips' asks: Which seat?"]

        assert [each.uri for each in (await host.list_resources()).resources] == ["seat://map"]
        (template,) = (await host.list_resource_templates()).resource_templates
        assert template.uri_template == "seat://row/{number}"
        assert (await host.read_resource("seat://row/7")).contents[0].text == "row 7"
        assert [each.name for each in (await host.list_prompts()).prompts] == ["trips_greet"]
        greeting = await host.get_prompt("trips_greet", {"name": "Ada"})
        assert greeting.messages[0].content.text == "Greet Ada."
        reference = types.PromptReference(name="trips_greet")
        completed = await host.complete(reference, {"name": "name", "value": "A"})
        assert completed.completion.values == ["Ada"]

        async def announce():
            failed = await host.call_tool("trips_announce", progress_callback=on_progress)
            assert failed.is_error and failed.content[0].type == "audio"
            await listener.hears(types.PromptListChangedNotification)

        if mode == "legacy":
            await announce()
        else:
            async with host.listen(prompts_list_changed=True):
                await announce()
    assert progress == [(1, 4, "begun")]


@pytest.mark.parametrize("is_error", [False, True])
async def test_every_kind_of_content_arrives_as_it_was_sent(guard, mode, is_error):
    sent = EVERY_KIND | {"isError": is_error}
    async with guard.host(mode=mode) as host:
        got = as_json(await host.call_tool("b_look", {"result": sent}))
        assert {key: got[key] for key in sent} == sent
        assert "From b" in (await host.read_resource("other://linked")).contents[0].text


async def test_a_repeat_is_answered_from_the_journal_and_fits_the_output_schema(guard):
    guard.terms("pay")["once"] = "{to}"
    for _ in range(2):
        async with guard.host() as host:
            result = await host.call_tool("a_pay", {"to": "ann"})
    note, text = result.content
    assert "done before" in note.text and text.text == "Paid."
    assert result.structured_content == {"paid": "ann"} and guard.ledger() == ["a ann"]


async def test_secrets_are_masked_in_results_errors_and_resources(guard):
    leak = {"content": [{"type": "text", "text": "PASSWORD=devpass123"}]}
    async with guard.host() as host:
        answers = [
            await host.call_tool("a_look", {"result": leak | {"structuredContent": leak}}),
            await host.call_tool("a_look", {"result": leak | {"isError": True}}),
            await host.read_resource("a://page"),
        ]
        with pytest.raises(MCPError) as raised:
            error = {"code": -32602, "message": "PASSWORD=devpass123", "data": leak}
            await host.call_tool("a_look", {"result": error})
    assert raised.value.code == -32602
    for text in (each.model_dump_json() for each in (*answers, raised.value.error)):
        assert "[REDACTED]" in text and "devpass" not in text and "aB3x" not in text


async def test_a_resource_is_asked_only_of_its_own_server(guard):
    async with guard.host() as host:
        assert "From b" in (await host.read_resource("b://page")).contents[0].text
        with pytest.raises(MCPError, match="No server has"):
            await host.read_resource("c://page")
        with pytest.raises(MCPError, match="no tool"):
            await host.call_tool("a.mcp:resources/read", {"uri": "a://page"})


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
async def test_roots_and_subscriptions_reach_the_server(guard):
    listener, folder = Listener(), "file:///first"

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=folder)])

    async def seen():
        return json.loads((await host.call_tool("a_roots")).content[0].text)

    async with guard.host(
        mode="legacy", list_roots_callback=roots, message_handler=listener
    ) as host:
        assert await seen() == [{"roots": {"listChanged": True}}, {"roots": [{"uri": folder}]}]
        folder = "file:///second"
        await host.send_roots_list_changed()
        assert (await seen())[1] == {"roots": [{"uri": folder}]}
        await host.subscribe_resource("b://page")
        for name in ("a_change", "b_change"):
            await host.call_tool(name)
        assert (await listener.hears(types.ResourceUpdatedNotification)).params.uri == "b://page"


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
async def test_logs_arrive_masked_from_the_level_that_the_host_wants(guard, mode):
    listener = Listener()
    async with guard.host(mode=mode, message_handler=listener, log_level="warning") as host:
        if mode == "legacy":
            await host.set_logging_level("warning")
        await host.call_tool("a_payees")
        entry = (await listener.hears(types.LoggingMessageNotification)).params
    assert (entry.level, entry.data) == ("error", "[REDACTED]")


async def test_a_modern_host_hears_of_a_resource_that_it_follows(guard):
    async with (
        guard.host() as host,
        host.listen(resource_subscriptions=["c://x", "b://page"]) as news,
    ):
        await host.call_tool("b_change")
        assert (await anext(aiter(news))).uri == "b://page"


async def test_a_store_that_cannot_be_used_is_named_and_nothing_runs(guard):
    guard.store.write_text("Not a database. " * 100)
    async with guard.host() as host:
        with pytest.raises(MCPError, match=r"runs\.db"):
            await host.call_tool("a_pay", {"to": "ann"})
    assert guard.ledger() == []


async def test_a_server_that_starts_late_holds_up_no_other_and_is_announced(guard, monkeypatch):
    monkeypatch.setattr(upstream, "STARTUP_WAIT_SECONDS", 0)
    (asleep := guard.folder / "asleep-b").touch()
    listener = Listener()
    async with guard.host(mode="legacy", message_handler=listener) as host:
        assert host.server_capabilities.tools.list_changed
        await listener.hears(types.ToolListChangedNotification)
        assert not (await host.call_tool("a_pay", {"to": "ann"})).is_error
        asleep.unlink()
        await listener.hears(types.ToolListChangedNotification)
        assert "b_pay" in [tool.name for tool in (await host.list_tools()).tools]


async def test_a_server_that_cannot_start_is_a_warning(guard, caplog):
    servers = [*MCP.from_config(guard.config), MCP(["no-such-program"], name="c")]
    async with Client(service.make_server(servers, MemoryStorage())) as host:
        assert len((await host.list_tools()).tools) == 14
    assert caplog.text.count("'c' is not available") == 1


async def test_servers_with_no_names_do_not_collide(guard):
    shop = [sys.executable, "-S", Path(__file__).with_name("shop_server.py"), guard.folder]
    servers = [MCP([*shop, "a"], include=["pay"]), MCP([*shop, "b"], include=["look"])]
    async with Client(service.make_server(servers, MemoryStorage())) as host:
        assert [tool.name for tool in (await host.list_tools()).tools] == ["pay", "look"]


async def test_past_the_limit_a_new_client_is_refused(guard, monkeypatch):
    monkeypatch.setattr(service, "MAX_CLIENTS", 1)
    async with guard.host() as first:
        with pytest.raises(ExceptionGroup) as raised:
            async with Client(first.server, mode="legacy"):
                pass
    assert raised.group_contains(MCPError, match="already has 1 clients")
