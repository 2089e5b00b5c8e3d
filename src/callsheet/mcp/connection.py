"""One connection to a server, opened and closed by one task of its own."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import mcp_types as types
from mcp import Client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPError

from callsheet.errors import ToolError
from callsheet.mcp import home, listing
from callsheet.mcp.content import error_text, value_of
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


class Connection:
    """Starts opening when it is made, on the home loop. Every failure is a `ToolError`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._stderr = Stderr()
        self._client: Client | None = None
        self._failure = f"no answer in {START_SECONDS:g} s."  # unless another cause comes first
        self._settled = asyncio.Event()  # open, or never to be
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._is_retired = False
        self._requests = 0
        self._changes = 0
        self._listed = (-1, 0.0)  # after how many changes, and good until when
        self._owner = home.own(self._live(), self._stop)

    @property
    def is_alive(self) -> bool:
        return home.is_alive(self._owner)

    @property
    def is_usable(self) -> bool:
        return self.is_alive and not self._is_retired

    @property
    def is_listed(self) -> bool:
        """Whether what `list_tools` last gave still holds."""
        changes, expiry = self._listed
        return self.is_usable and changes == self._changes and time.monotonic() < expiry

    async def list_tools(self) -> list[Any]:
        async with self._request(is_call=False) as client, asyncio.timeout(START_SECONDS):
            changes = self._changes
            tools, lifetime = await listing.read(client, self._endpoint)
        self._listed = (changes, time.monotonic() + lifetime)
        return tools

    async def call(
        self, name: str, arguments: JsonObject, notify: Callable[[float | None, str | None], None]
    ) -> Any:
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
            await asyncio.wait([self._owner])

    def abandon(self) -> None:
        if self.is_alive:
            self._owner.get_loop().call_soon_threadsafe(self._stop)

    def explain(self, failure: str) -> str:
        """That the server is out of reach and why, with the last that it wrote."""
        text = f"{self._endpoint} is not available: {self._endpoint.redact(failure)}"
        tail = self._endpoint.redact(self._stderr.text())[-_STDERR_CHARS:].strip()
        return f"{text}\nIts stderr ends:\n{tail}" if tail else text

    @asynccontextmanager
    async def _request(self, *, is_call: bool) -> AsyncIterator[Client]:
        await self._settled.wait()
        if self._client is None:
            raise ToolError(self.explain(self._failure))
        self._requests += 1
        try:
            yield self._client
        except Exception as error:
            fault = diagnose(error)
            self._is_retired |= fault.ends_connection
            raise (
                self._failed(fault) if is_call else ToolError(self.explain(fault.text))
            ) from None
        finally:
            self._requests -= 1
            if self._is_retired and not self._requests:  # the others may yet be answered
                self._stop()

    def _failed(self, fault: Fault) -> ToolError:
        return ToolError(
            f"The call to {self._endpoint} failed: {self._endpoint.redact(fault.text)}",
            unknown=fault.leaves_doubt,
            retry_after=fault.retry_after,
        )

    def _stop(self) -> None:
        self._failure = "it was closed."
        self._is_retired = True
        self._scope.cancel()

    def _on_exit(self) -> None:
        """The process is gone. Requests in hand are about to hear of it from the SDK."""
        self._is_retired = True
        if self._client is not None and not self._requests:
            self._stop()

    async def _live(self) -> None:
        try:
            with self._scope:
                await self._serve()
        except Exception as error:
            self._failure = diagnose(error).text
        finally:
            self._is_retired = True
            self._settled.set()

    async def _serve(self) -> None:
        endpoint = self._endpoint
        async with Client(
            over_http(endpoint.url, endpoint.headers)
            if endpoint.url
            else over_stdio(endpoint, self._stderr, self._on_exit),
            message_handler=self._on_message,
            middleware=[listing.keep_verbatim],
            cache=None,
            validate_tool_results=False,  # a write that ran must not be reported as failed
        ) as client:
            tools = client.server_capabilities.tools
            if tools and tools.list_changed:
                await self._follow_changes(client)
            self._open(client)
            await anyio.sleep_forever()

    async def _follow_changes(self, client: Client) -> None:
        """Subscribe, for good. Servers from before 2026 send changes without being asked."""
        with suppress(ListenNotSupportedError):
            while True:
                with suppress(MCPError, SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._open(client)
                        async for _ in changes:
                            self._changes += 1
                self._open(client)
                await anyio.sleep(_RELISTEN_SECONDS)
                self._changes += 1  # one may have been missed

    def _open(self, client: Client) -> None:
        self._scope.deadline = math.inf
        self._client = client
        self._settled.set()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changes += 1
