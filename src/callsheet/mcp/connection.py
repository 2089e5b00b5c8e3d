"""One connection to an MCP server, through the official SDK.

The SDK's client must be entered and exited by the same task, so each connection has a task of its
own that holds it open.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import replace
from typing import Any, TypeVar

import anyio
import mcp_types as types
from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPError

from callsheet.mcp.background_loop import is_running, start_task
from callsheet.mcp.callbacks import Callbacks
from callsheet.mcp.endpoint import Endpoint
from callsheet.mcp.faults import RequestFailed, diagnose
from callsheet.mcp.http import over_http
from callsheet.mcp.listing import keep_verbatim, list_tools
from callsheet.mcp.oauth import SIGN_IN_SECONDS, user_auth
from callsheet.mcp.stdio import Stderr, over_stdio
from callsheet.text import JsonObject

T = TypeVar("T")

START_SECONDS = 60.0  # also the limit for listing the tools
_RELISTEN_SECONDS = 5.0
_STDERR_CHARS = 1000

# We report each failure ourselves. An application that sets up logging still gets the SDK's.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())

_in_request = ContextVar("in_request", default=False)


class Connection:
    """Starts to connect when it is made, which must be on the background loop.

    Every failure of a request is raised as `RequestFailed`. A closed connection never reopens.
    """

    def __init__(self, endpoint: Endpoint, callbacks: Callbacks) -> None:
        self.instructions: str | None = None
        self.is_signing_in = False
        self._endpoint = endpoint
        self._callbacks = callbacks
        self._stderr = Stderr()
        self._client: Client | None = None
        self._failure = f"no answer in {START_SECONDS:g} s."  # unless another cause comes first
        self._ready = asyncio.Event()  # set once it has opened, or has failed to
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._listing_limit = anyio.CancelScope()
        self._is_closing = False  # takes no new requests; those in flight may finish
        self._requests: list[Context] = []  # the context of each request in flight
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
        async with self._request(is_call=False) as client:
            changes, began = self._changes, time.monotonic()
            with anyio.fail_after(START_SECONDS) as self._listing_limit:
                tools, lifetime = await list_tools(client, self._endpoint)
        self._listed = (changes, began + lifetime)
        return tools

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        async with self._request(is_call=True) as client:
            return await send(client)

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
            raise RequestFailed(self.explain(self._failure))
        _in_request.set(True)
        self._requests.append(context := copy_context())
        try:
            yield self._client
        except Exception as error:
            fault = diagnose(error)
            self._is_closing |= fault.ends_connection
            if not is_call:
                raise RequestFailed(self.explain(fault.text)) from None
            raise RequestFailed(
                f"The call to {self._endpoint} failed: {self._endpoint.redact(fault.text)}",
                fault,
            ) from None
        finally:
            self._requests = [other for other in self._requests if other is not context]
            if self._is_closing and not self._requests:  # until then, others may still be answered
                self._stop()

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
        callbacks = self._callbacks
        async with Client(
            self._transport(),
            elicitation_callback=self._answering(callbacks.elicit),
            list_roots_callback=self._answering(callbacks.list_roots),
            sampling_callback=self._answering(callbacks.sample),
            log_level="debug" if callbacks.notify else None,
            message_handler=self._on_message,
            middleware=[keep_verbatim, self._declare],
            cache=None,
            validate_tool_results=False,  # a write that ran must not be reported as failed
        ) as client:
            self.instructions = client.instructions
            await self._follow_changes(client)
            self._mark_open(client)
            await anyio.sleep_forever()

    async def _declare(self, message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
        """Middleware that puts the callbacks' `capabilities` where each revision has them."""
        if declared := self._callbacks.capabilities:
            if message.method == "initialize":
                message = replace(message, params={**message.params, "capabilities": declared()})
            elif types.CLIENT_CAPABILITIES_META_KEY in message.meta:
                message = message.with_meta({types.CLIENT_CAPABILITIES_META_KEY: declared()})
        return await call_next(message)

    def _transport(self) -> Any:
        endpoint, auth = self._endpoint, None
        if endpoint.url is None:
            return over_stdio(endpoint, self._stderr, self._on_exit)
        if endpoint.oauth is not None:
            auth = user_auth(endpoint.url, endpoint.oauth, self._signing_in)
        return over_http(endpoint.url, endpoint.headers, auth)

    @contextmanager
    def _signing_in(self) -> Iterator[None]:
        """The time that a person takes does not count against the server."""
        self._scope.deadline += SIGN_IN_SECONDS
        self._listing_limit.deadline += SIGN_IN_SECONDS
        self.is_signing_in = True
        try:
            yield
        finally:
            self.is_signing_in = False

    async def _follow_changes(self, client: Client) -> None:
        """Subscribe to changes of the server's lists, and again whenever the subscription drops.

        It returns at once for a server from before 2026, which sends changes without being asked.
        """
        kinds = ("tools", "prompts", "resources") if self._callbacks.notify else ("tools",)
        wanted: dict[str, Any] = {
            f"{kind}_list_changed": True
            for kind in kinds
            if (offered := getattr(client.server_capabilities, kind)) and offered.list_changed
        }
        with suppress(ListenNotSupportedError):
            while wanted:
                with suppress(MCPError, SubscriptionLost):
                    async with client.listen(**wanted) as changes:
                        self._mark_open(client)
                        async for _ in changes:
                            pass  # `_on_message` gets each of them too
                self._mark_open(client)
                await anyio.sleep(_RELISTEN_SECONDS)
                self._changes += 1  # one may have been missed

    def _mark_open(self, client: Client) -> None:
        self._scope.deadline = math.inf
        self._client = client
        self._ready.set()

    async def _on_message(self, message: types.ServerNotification | Exception) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changes += 1
        if self._callbacks.notify and not isinstance(message, Exception):
            await self._callbacks.notify(message)

    def _answering(self, callback: Callable[..., Awaitable[Any]] | None) -> Any:
        """A callback in the SDK's form, which runs in the context of the request it belongs to."""
        if callback is None:
            return None

        async def answer(_: object, *params: object) -> Any:
            if _in_request.get() or not self._requests:
                return await callback(*params)
            return await self._requests[-1].run(asyncio.ensure_future, callback(*params))

        return answer
