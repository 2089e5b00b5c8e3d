"""What a proxy gets from a server, on both revisions of the protocol."""

import asyncio
import sys
from contextvars import ContextVar

import pytest
from mcp_client.stubs import HERE

from callsheet import ToolError
from callsheet.mcp.background_loop import on_this_loop
from callsheet.mcp.callbacks import Callbacks
from callsheet.mcp.client import remote_of

types = pytest.importorskip("mcp_types")
pytestmark = pytest.mark.slow

caller = ContextVar("caller")


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
async def test_everything_that_a_server_offers_arrives_whole(connect, revision):
    remote = remote_of(connect([sys.executable, HERE / "full_server.py", revision]))
    loop, changed, progress = asyncio.get_running_loop(), asyncio.Event(), asyncio.Queue()

    async def elicit(params):
        assert asyncio.get_running_loop() is loop
        return types.ElicitResult(action="accept", content={"seat": caller.get()})

    async def notify(notification):
        if notification.method == "notifications/prompts/list_changed":
            changed.set()

    async def report(*update):
        progress.put_nowait(update)

    remote.callbacks = Callbacks(elicit=on_this_loop(elicit), notify=on_this_loop(notify))
    assert (await remote.listing())[0]["title"] == "Book a seat"
    assert remote.instructions == "Look before you book."
    assert (await remote.capabilities()).completions is not None

    for name in ("Ada", "Bo"):
        caller.set(name)
        assert name in (await remote.call_tool("book", {})).content[0].text

    result = await remote.call_tool("announce", {}, on_this_loop(report))
    assert (result.content[0].type, result.structured_content) == ("audio", {"n": 1})
    assert result.is_error
    async with asyncio.timeout(30):
        assert await progress.get() == (1, 4, "begun")
        await changed.wait()

    assert [item.uri for item in await remote.list_all("resources")] == ["seat://map"]
    assert [item.name for item in await remote.list_all("resource_templates")] == ["row"]
    assert [item.name for item in await remote.list_all("prompts")] == ["greet"]
    read = await remote.request(lambda client: client.read_resource("seat://row/3"))
    assert read.contents[0].text == "row 3"
    prompt, begun = types.PromptReference(name="greet"), {"name": "name", "value": "A"}
    completed = await remote.request(lambda client: client.complete(prompt, begun))
    assert completed.completion.values == ["Ada"]
    with pytest.raises(ToolError) as raised:
        await remote.request(lambda client: client.read_resource("seat://nowhere"))
    assert "seat://nowhere" in raised.value.answer.message
