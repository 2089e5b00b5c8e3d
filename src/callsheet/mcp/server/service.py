"""The answers to `tools/list` and `tools/call`."""

import asyncio
import math
import secrets
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, TypeAlias

from mcp import types
from mcp.server import Server, ServerRequestContext

from callsheet.concurrency.closing import Closing
from callsheet.errors import ToolError
from callsheet.events import CallProgress, Event
from callsheet.journal.opening import StoreSpec, storage_of
from callsheet.mcp.server import wire
from callsheet.messages import ToolCall
from callsheet.policy.scrub import Scrubber
from callsheet.runtime.config import RunConfig, ToolSource
from callsheet.runtime.direct import Answer, DirectRunner
from callsheet.text import clean_json, digest

_Request: TypeAlias = ServerRequestContext[Any, Any]


def make_server(tools: Iterable[ToolSource], store: StoreSpec) -> Server[Any]:
    """A server that closes its toolsets and its store when it stops."""
    service = _Service(tools, store)
    return Server(
        "callsheet",
        version=version("callsheet"),
        lifespan=lambda _: service,
        on_list_tools=service.list_tools,
        on_call_tool=service.call_tool,
    )


class _Service(Closing):
    def __init__(self, tools: Iterable[ToolSource], store: StoreSpec) -> None:
        self._scrubber = Scrubber()
        self._config = RunConfig(tools, scrub=self._scrubber, approver=_nobody)
        self._runner = DirectRunner(self._config, storage_of(store), is_independent=True)
        self._nonce = secrets.token_hex(16)
        self._calls: set[asyncio.Task[Answer]] = set()

    async def list_tools(self, _request: _Request, _page: object) -> types.ListToolsResult:
        catalog = (await self._config.view()).given
        tools = [await wire.published(tool, catalog) for tool in catalog.tools]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, request: _Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        catalog = (await self._config.view()).given
        tool = catalog.find(params.name)
        if tool is None:
            return wire.refusal(str(catalog.unknown(params.name, catalog.tools)))
        call = ToolCall("", params.name, clean_json(params.arguments or {}))
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        # The SDK cancels a handler at every await, which would cut short the pipeline's clean-up.
        run_id = f"mcp_{digest(self._nonce, _client(request))[:16]}"
        task = asyncio.create_task(self._runner.call(run_id, call, emit=events.put_nowait))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            await self._relay_progress(events, request)
        finally:
            task.cancel()
        answer = task.result()
        if answer.state.result is None:
            return wire.refusal(f"The call is still open: {answer.call.reason}.")
        return wire.result(answer.state.result)

    async def aclose(self) -> None:
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self._config.inventory.aclose()
        await self._runner.aclose()

    async def _relay_progress(self, events: asyncio.Queue[Event | None], request: _Request) -> None:
        progress = 0.0
        while event := await events.get():
            if isinstance(event, CallProgress):
                # The protocol wants each figure above the last, even where a tool gives none.
                progress = max(event.fraction or 0, math.nextafter(progress, math.inf))
                total = None if event.fraction is None else 1
                message = event.message and self._scrubber.text(event.message)
                await request.session.report_progress(progress, total, message)


def _nobody(_: object) -> None:
    raise ToolError("it needs a person's approval, and there is nobody to ask.")


def _client(request: _Request) -> str | None:
    """The HTTP session. Clients without one cannot be told apart, so they count as one."""
    return None if request.request is None else request.request.headers.get("mcp-session-id")
