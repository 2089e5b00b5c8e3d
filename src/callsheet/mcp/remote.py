"""A server in the protocol's own terms, and the reconnecting that keeps it available.

`MCP` turns this into tools. A proxy uses it directly, since it must pass on what tools leave out.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from callsheet.errors import CallsheetError, ToolError
from callsheet.mcp.background_loop import in_background
from callsheet.mcp.callbacks import Callbacks
from callsheet.mcp.endpoint import Endpoint, log
from callsheet.text import JsonObject

if TYPE_CHECKING:
    import mcp_types as types
    from mcp import Client
    from mcp.shared.dispatcher import ProgressFnT

    from callsheet.mcp.connection import Connection

T = TypeVar("T")

STARTUP_WAIT_SECONDS = 15.0  # a run waits this long, then goes on while the server starts
RETRY_SECONDS = 60.0  # between attempts to reach a server that failed


class RemoteServer:
    """Keeps one server connected, and its list of tools up to date.

    A `Connection` that fails is replaced on the next request. The public methods may be awaited on
    any event loop, and the private ones run on the background loop. A request that fails raises
    `RequestFailed`.

    Attributes:
        endpoint: Where the server is.
        callbacks: What answers the server. Set it before the first request, since a client declares
            what it can answer when it connects.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.callbacks = Callbacks()
        self._listing: Sequence[Any] = ()
        self._instructions: str | None = None
        self._connections: list[Connection] = []  # the last is in use; the others are closing
        self._attempt: asyncio.Task[str | None] | None = None
        self._retry_at: float | None = None  # set from a failure until the next success

    async def listing(self) -> Sequence[Any]:
        """The entries of the tool list exactly as the server sent them, valid or not.

        If the server is down, it logs a warning and returns the entries last listed.
        """
        if not self._is_current:
            await in_background(self._refresh())
        return self._listing

    async def require_listing(self) -> Sequence[Any]:
        """An up-to-date `listing`, however long that takes. Raises if the server fails."""
        return await in_background(self._require_listing())

    async def request(self, send: Callable[["Client"], Awaitable[T]]) -> T:
        """Run `send` with the SDK's client, as in `request(lambda client: client.get_prompt(n))`.

        This is the way to read a resource, get a prompt, complete an argument or subscribe.
        """
        return await in_background(self._send(send))

    async def call_tool(
        self, name: str, arguments: JsonObject, progress: "ProgressFnT | None" = None
    ) -> "types.CallToolResult":
        """Call a tool and return its whole result, even one that has `isError` set."""
        return await self.request(
            lambda client: client.call_tool(name, arguments, progress_callback=progress)
        )

    async def capabilities(self) -> "types.ServerCapabilities":
        """What the server declared when it connected."""

        async def read(client: "Client") -> "types.ServerCapabilities":
            return client.server_capabilities

        return await self.request(read)

    @property
    def instructions(self) -> str | None:
        """What the server said about using it, as of the latest `listing`."""
        return self._instructions

    async def list_all(
        self, kind: Literal["resources", "resource_templates", "prompts"]
    ) -> list[Any]:
        """Every page of one of the server's other lists, as the SDK's types."""
        from callsheet.mcp.listing import all_pages  # the SDK takes a second to import

        pages = await self.request(
            lambda client: all_pages(getattr(client, f"list_{kind}"), kind, self.endpoint)
        )
        return [item for page in pages for item in getattr(page, kind)]

    async def close(self) -> None:
        """Disconnect, and end a stdio server's process. The next request reconnects."""
        await in_background(self._close())

    def close_soon(self) -> None:
        """Close without waiting or taking a lock, so that the garbage collector can call it."""
        for connection in self._connections:
            connection.close_soon()

    @property
    def _is_current(self) -> bool:
        """Whether `_refresh` has nothing to do. Safe to read from any thread."""
        if self._retry_at is not None:
            return time.monotonic() < self._retry_at
        return any(connection.is_listed for connection in self._connections[-1:])

    async def _refresh(self) -> None:
        """Update the listing, waiting at most `STARTUP_WAIT_SECONDS`.

        A server that has already failed is retried in the background and not waited for, so it
        delays only the first run that needs it.
        """
        attempt = self._listing_attempt()
        if self._retry_at is not None:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return
        await asyncio.wait([attempt], timeout=STARTUP_WAIT_SECONDS)
        if self._connections[-1].is_signing_in and sys.stderr and sys.stderr.isatty():
            await asyncio.wait([attempt])  # someone is there, and wants this run to have the tools
        if not attempt.done():
            no_answer = f"no answer in {STARTUP_WAIT_SECONDS:g} s. Its tools join when it answers."
            self._note_failure(self._connections[-1].explain(no_answer))
        elif failure := attempt.result():
            self._note_failure(failure)

    async def _require_listing(self) -> Sequence[Any]:
        is_needed = self._retry_at is not None or not self._is_current
        if is_needed and (failure := await asyncio.shield(self._listing_attempt())):
            raise CallsheetError(failure)
        return self._listing

    async def _close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))
        self._retry_at = None

    async def _send(self, send: Callable[["Client"], Awaitable[T]]) -> T:
        return await self._usable_connection().request(send)

    def _usable_connection(self) -> "Connection":
        from callsheet.mcp.connection import Connection  # the SDK takes a second to import

        if not (self._connections and self._connections[-1].is_usable):
            closing = [connection for connection in self._connections if connection.is_alive]
            self._connections = [*closing, Connection(self.endpoint, self.callbacks)]
        return self._connections[-1]

    def _listing_attempt(self) -> asyncio.Task[str | None]:
        """The task that is fetching the listing. Concurrent callers share one."""
        if self._attempt is None or self._attempt.done() or not self._connections[-1].is_usable:
            self._attempt = asyncio.create_task(self._fetch_listing(self._usable_connection()))
        return self._attempt

    async def _fetch_listing(self, connection: "Connection") -> str | None:
        """Update the listing. Returns the error message if that fails."""
        try:
            listing = await connection.list_tools()
        except ToolError as error:
            return str(error)
        # Callers compare listings by identity, and some servers must be asked again on each turn.
        if (listing, connection.instructions) != (self._listing, self._instructions):
            self._instructions, self._listing = connection.instructions, listing
        self._retry_at = None
        return None

    def _note_failure(self, failure: str) -> None:
        """Put off the next attempt. Only the first of a series of failures is logged."""
        if self._retry_at is None:
            log.warning("%s", failure)
        self._retry_at = time.monotonic() + RETRY_SECONDS
