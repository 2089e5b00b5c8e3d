"""One server across its connections: starting, waiting, listing, and starting again."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from callsheet.errors import CallsheetError, ToolError
from callsheet.mcp.endpoint import Endpoint, log
from callsheet.text import JsonObject

if TYPE_CHECKING:
    from callsheet.mcp.connection import Connection

PATIENCE_SECONDS = 15.0  # a run waits this long, then goes on while the server starts
REST_SECONDS = 60.0  # between tries at a server that failed


class Link:
    """Its coroutines run on the home loop. `listing` is the latest that the server gave."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.listing: Sequence[Any] = ()
        self._endpoint = endpoint
        self._connections: list[Connection] = []  # the last is in use; the others are ending
        self._attempt: asyncio.Task[str | None] | None = None
        self._rest_until: float | None = None  # set from a failure until the next success

    @property
    def is_current(self) -> bool:
        """Whether `refresh` has nothing to do. Any thread may ask."""
        if self._rest_until is not None:
            return time.monotonic() < self._rest_until
        return any(connection.is_listed for connection in self._connections[-1:])

    async def refresh(self) -> None:
        """Bring the listing up to date if that is quick. Nobody waits twice for a failed server."""
        attempt = self._listing_attempt()
        if self._rest_until is not None:
            self._rest_until = time.monotonic() + REST_SECONDS
            return
        await asyncio.wait([attempt], timeout=PATIENCE_SECONDS)
        if not attempt.done():
            silence = f"no answer in {PATIENCE_SECONDS:g} s. Its tools join when it answers."
            self._report(self._connections[-1].explain(silence))
        elif failure := attempt.result():
            self._report(failure)

    async def insist(self) -> Sequence[Any]:
        """The listing, however long it takes, or an error."""
        is_needed = self._rest_until is not None or not self.is_current
        if is_needed and (failure := await asyncio.shield(self._listing_attempt())):
            raise CallsheetError(failure)
        return self.listing

    async def call(
        self, name: str, arguments: JsonObject, progress: Callable[[float | None, str | None], None]
    ) -> Any:
        return await self._connection().call(name, arguments, progress)

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))
        self._rest_until = None

    def abandon(self) -> None:
        """Close without waiting or locking, as the garbage collector needs."""
        for connection in self._connections:
            connection.abandon()

    def _connection(self) -> "Connection":
        from callsheet.mcp.connection import Connection  # the SDK takes a second to import

        if not (self._connections and self._connections[-1].is_usable):
            ending = [connection for connection in self._connections if connection.is_alive]
            self._connections = [*ending, Connection(self._endpoint)]
        return self._connections[-1]

    def _listing_attempt(self) -> asyncio.Task[str | None]:
        """One attempt serves everyone who asks while it lasts."""
        if self._attempt is None or self._attempt.done() or not self._connections[-1].is_usable:
            self._attempt = asyncio.create_task(self._list(self._connection()))
        return self._attempt

    async def _list(self, connection: "Connection") -> str | None:
        """Gives the failure, if there is one."""
        try:
            self.listing = await connection.list_tools()
        except ToolError as error:
            return str(error)
        self._rest_until = None
        return None

    def _report(self, failure: str) -> None:
        if self._rest_until is None:
            log.warning("%s", failure)
        self._rest_until = time.monotonic() + REST_SECONDS
