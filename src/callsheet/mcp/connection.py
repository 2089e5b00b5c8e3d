"""One connection to an MCP server, through the official SDK.

The SDK's client must be entered and exited by the same task, so each connection has a task of its
own that holds it open.
"""

import asyncio
import json
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import mcp_types as types
from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPError

from callsheet.errors import ToolError
from callsheet.mcp.background_loop import is_running, start_task
from callsheet.mcp.content import error_text, value_of
from callsheet.mcp.declarations import flaw_in
from callsheet.mcp.endpoint import Endpoint
from callsheet.mcp.faults import Fault, diagnose
from callsheet.mcp.http import over_http
from callsheet.mcp.stdio import Stderr, over_stdio
from callsheet.text import JsonObject

START_SECONDS = 60.0  # also the limit for listing the tools
_RELISTEN_SECONDS = 5.0
_STDERR_CHARS = 1000

# We report each failure ourselves. An application that sets up logging still gets the SDK's.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())

MAX_PAGES = 1000
_VERBATIM = "callsheet/tools"


class Connection:
    """Starts to connect when it is made, which must be on the background loop.

    Every failure of a request is raised as a `ToolError`. A closed connection never reopens.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._stderr = Stderr()
        self._client: Client | None = None
        self._failure = f"no answer in {START_SECONDS:g} s."  # unless another cause comes first
        self._ready = asyncio.Event()  # set once it has opened, or has failed to
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._is_closing = False  # takes no new requests; those in flight may finish
        self._requests = 0
        self._changes = 0  # how often the server has said that its tools changed
        self._listed = (-1, 0.0)  # `_changes` at the last listing, and when that listing expires
        self._task = start_task(self._run(), self._stop)

    @property
    def is_alive(self) -> bool:
        """Whether its task is still running, even if only to close."""
        return is_running(self._task)

    @property
    def is_usable(self) -> bool:
        """Whether it takes new requests."""
        return self.is_alive and not self._is_closing

    @property
    def is_listed(self) -> bool:
        """Whether the last result of `list_tools` is still up to date."""
        changes, expiry = self._listed
        return self.is_usable and changes == self._changes and time.monotonic() < expiry

    async def list_tools(self) -> list[Any]:
        async with self._request(is_call=False) as client, asyncio.timeout(START_SECONDS):
            changes = self._changes
            tools, lifetime = await _list_all_pages(client, self._endpoint)
        self._listed = (changes, time.monotonic() + lifetime)
        return tools

    async def call(
        self, name: str, arguments: JsonObject, notify: Callable[[float | None, str | None], None]
    ) -> Any:
        """Call a tool and return its value. `notify` gets each progress fraction and message."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            notify(progress / total if total else None, message)

        async with self._request(is_call=True) as client:
            result = await client.call_tool(name, arguments, progress_callback=report)
            if not result.is_error:
                return value_of(result)
        raise ToolError(self._endpoint.redact(error_text(result)))

    async def close(self) -> None:
        if self.is_alive:
            self._stop()
            await asyncio.wait([self._task])

    def close_soon(self) -> None:
        """Begin to close, from any thread, without waiting."""
        if self.is_alive:
            self._task.get_loop().call_soon_threadsafe(self._stop)

    def explain(self, failure: str) -> str:
        """A message that says why the server is unavailable, with the end of its stderr."""
        text = f"{self._endpoint} is not available: {self._endpoint.redact(failure)}"
        tail = self._endpoint.redact(self._stderr.text())[-_STDERR_CHARS:].strip()
        return f"{text}\nIts stderr ends:\n{tail}" if tail else text

    @asynccontextmanager
    async def _request(self, *, is_call: bool) -> AsyncIterator[Client]:
        await self._ready.wait()
        if self._client is None:
            raise ToolError(self.explain(self._failure))
        self._requests += 1
        try:
            yield self._client
        except Exception as error:
            fault = diagnose(error)
            self._is_closing |= fault.ends_connection
            raise (
                self._failed(fault) if is_call else ToolError(self.explain(fault.text))
            ) from None
        finally:
            self._requests -= 1
            if self._is_closing and not self._requests:  # until then, others may still be answered
                self._stop()

    def _failed(self, fault: Fault) -> ToolError:
        return ToolError(
            f"The call to {self._endpoint} failed: {self._endpoint.redact(fault.text)}",
            unknown=fault.leaves_doubt,
            retry_after=fault.retry_after,
        )

    def _stop(self) -> None:
        self._failure = "it was closed."
        self._is_closing = True
        self._scope.cancel()

    def _on_exit(self) -> None:
        """The server's process has exited. The SDK fails the requests that are in flight."""
        self._is_closing = True
        if self._client is not None and not self._requests:
            self._stop()

    async def _run(self) -> None:
        try:
            with self._scope:
                await self._serve()
        except Exception as error:
            self._failure = diagnose(error).text
        finally:
            self._is_closing = True
            self._ready.set()

    async def _serve(self) -> None:
        endpoint = self._endpoint
        async with Client(
            over_http(endpoint.url, endpoint.headers)
            if endpoint.url
            else over_stdio(endpoint, self._stderr, self._on_exit),
            message_handler=self._on_message,
            middleware=[_keep_verbatim],
            cache=None,
            validate_tool_results=False,  # a write that ran must not be reported as failed
        ) as client:
            tools = client.server_capabilities.tools
            if tools and tools.list_changed:
                await self._follow_changes(client)
            self._mark_open(client)
            await anyio.sleep_forever()

    async def _follow_changes(self, client: Client) -> None:
        """Count changes to the tool list, and subscribe again whenever the subscription drops.

        It returns at once for a server from before 2026, which sends changes without being asked.
        """
        with suppress(ListenNotSupportedError):
            while True:
                with suppress(MCPError, SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._mark_open(client)
                        async for _ in changes:
                            self._changes += 1
                self._mark_open(client)
                await anyio.sleep(_RELISTEN_SECONDS)
                self._changes += 1  # one may have been missed

    def _mark_open(self, client: Client) -> None:
        self._scope.deadline = math.inf
        self._client = client
        self._ready.set()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changes += 1


async def _list_all_pages(client: Client, endpoint: Endpoint) -> tuple[list[Any], float]:
    """Every entry of the tool list, valid or not, and the seconds until the list expires."""
    entries: list[Any] = []
    cursor: str | None = None
    seen: set[str] = set()
    while True:
        page = await client.list_tools(cursor=cursor)
        entries += (page.meta or {})[_VERBATIM]
        if not (cursor := page.next_cursor):
            break
        if cursor in seen or len(seen) + 1 == MAX_PAGES:
            why = "repeated a cursor" if cursor in seen else f"has over {MAX_PAGES} pages"
            endpoint.warn(f"{why} in its list of tools, so the list may be incomplete.")
            break
        seen.add(cursor)
    # A TTL of zero is only the default of servers that set none, so it is read as no expiry.
    return entries, page.ttl_ms / 1000 if page.ttl_ms else math.inf


async def _keep_verbatim(message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
    """Middleware that moves a page's entries into `_meta`, where the SDK does not validate them.

    The SDK would refuse the whole page for one invalid entry. We set aside only that tool.
    """
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(entries := result.get("tools"), list):
        return result
    # The SDK must still see the tools whose arguments it has to copy into HTTP headers.
    for_sdk = [e for e in entries if not flaw_in(e) and '"x-mcp-header"' in json.dumps(e)]
    return {**result, "tools": for_sdk, "_meta": {_VERBATIM: entries}}
