"""`MCP`: a server's tools as a toolset, and the reconnecting that keeps them available."""

import asyncio
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from callsheet.concurrency.blocking import block
from callsheet.errors import CallsheetError, ToolError, UsageError
from callsheet.mcp.background_loop import in_background
from callsheet.mcp.config import read_servers
from callsheet.mcp.declarations import Declarations
from callsheet.mcp.endpoint import Endpoint, log
from callsheet.text import JsonObject
from callsheet.tools.context import Context
from callsheet.tools.options import ToolOptions
from callsheet.tools.tool import Tool
from callsheet.tools.toolset import Toolset

if TYPE_CHECKING:
    from callsheet.mcp.connection import Connection

STARTUP_WAIT_SECONDS = 15.0  # a run waits this long, then goes on while the server starts
RETRY_SECONDS = 60.0  # between attempts to reach a server that failed


class MCP(Toolset):
    """The tools of one MCP server. It connects on first use, and again whenever it must.

    Args:
        command: The program to start and its arguments, for a stdio server.
        url: The address of a Streamable HTTP server.
        name: The namespace of the tools.
        trusted: Believe the server's annotations. Otherwise every tool is an untrusted write.
        env: Variables for the program, which inherits only a few, such as `PATH` and `HOME`.
        cwd: The program's working directory.
        headers: Sent with every HTTP request.
        include: Names or patterns, like `read_*`, of the only tools to offer.
        exclude: Names or patterns of tools to leave out.
        overrides: Tool options by name or pattern. They win over what the server says.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        name: str | None = None,
        trusted: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        overrides: Mapping[str, ToolOptions] | None = None,
    ) -> None:
        if find_spec("mcp") is None:
            raise UsageError('MCP needs the mcp extra. In a clone, run: pip install ".[mcp]"')
        self.name = name
        self._endpoint = Endpoint(name, command, url, env, cwd, headers)
        self._declarations = Declarations(self._endpoint, trusted, include, exclude, overrides)
        self._manager = _ConnectionManager(self._endpoint)
        # Each tool holds a reference to this object and the manager does not, so the server is
        # shut down only when this object and all of its tools have been collected.
        weakref.finalize(self, self._manager.close_soon)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> list[Self]:
        """One `MCP` for each enabled server in a configuration file, named by its key.

        Args:
            path: A JSON file with an `mcpServers` or `servers` object, as editors write.
                `${VARIABLE}` and `${VARIABLE:-default}` are filled in from the environment.

        Raises:
            UsageError: The file is invalid. The message gives the line.
        """
        return read_servers(Path(path), cls)

    def tools(self) -> Sequence[Tool]:
        """The server's current tools. It connects if need be, and waits for the answer.

        Raises:
            CallsheetError: The server cannot be reached, or cannot list its tools.
        """
        return self._declarations.tools(
            block(in_background(self._manager.require_listing())), self._call
        )

    async def atools(self) -> Sequence[Tool]:
        """The server's current tools, as an agent asks for them before each request.

        Unlike `tools`, it does not raise when the server is down. It logs a warning and returns the
        tools last listed, so that one failed server does not end a run.
        """
        if not self._manager.is_current:
            await in_background(self._manager.refresh())
        return self._declarations.tools(self._manager.listing, self._call)

    async def aclose(self) -> None:
        """Disconnect, and end a stdio server's process. Using the tools again reconnects."""
        await in_background(self._manager.close())

    def __repr__(self) -> str:
        return f"<{self._endpoint}>"

    async def _call(self, name: str, arguments: JsonObject, ctx: Context[Any]) -> Any:
        return await in_background(self._manager.call(name, arguments, ctx.progress))


class _ConnectionManager:
    """Keeps one server connected, and its list of tools up to date.

    A `Connection` that fails is replaced on the next request. `listing` holds the entries that the
    server last listed. All coroutines must run on the background loop.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.listing: Sequence[Any] = ()
        self._endpoint = endpoint
        self._connections: list[Connection] = []  # the last is in use; the others are closing
        self._attempt: asyncio.Task[str | None] | None = None
        self._retry_at: float | None = None  # set from a failure until the next success

    @property
    def is_current(self) -> bool:
        """Whether `refresh` has nothing to do. Safe to read from any thread."""
        if self._retry_at is not None:
            return time.monotonic() < self._retry_at
        return any(connection.is_listed for connection in self._connections[-1:])

    async def refresh(self) -> None:
        """Update the listing, waiting at most `STARTUP_WAIT_SECONDS`.

        A server that has already failed is retried in the background and not waited for, so it
        delays only the first run that needs it.
        """
        attempt = self._listing_attempt()
        if self._retry_at is not None:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return
        await asyncio.wait([attempt], timeout=STARTUP_WAIT_SECONDS)
        if not attempt.done():
            no_answer = f"no answer in {STARTUP_WAIT_SECONDS:g} s. Its tools join when it answers."
            self._note_failure(self._connections[-1].explain(no_answer))
        elif failure := attempt.result():
            self._note_failure(failure)

    async def require_listing(self) -> Sequence[Any]:
        """An up-to-date listing, however long that takes. Raises if the server fails."""
        is_needed = self._retry_at is not None or not self.is_current
        if is_needed and (failure := await asyncio.shield(self._listing_attempt())):
            raise CallsheetError(failure)
        return self.listing

    async def call(
        self, name: str, arguments: JsonObject, progress: Callable[[float | None, str | None], None]
    ) -> Any:
        return await self._usable_connection().call(name, arguments, progress)

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections))
        self._retry_at = None

    def close_soon(self) -> None:
        """Close without waiting or taking a lock, so that the garbage collector can call it."""
        for connection in self._connections:
            connection.close_soon()

    def _usable_connection(self) -> "Connection":
        from callsheet.mcp.connection import Connection  # the SDK takes a second to import

        if not (self._connections and self._connections[-1].is_usable):
            closing = [connection for connection in self._connections if connection.is_alive]
            self._connections = [*closing, Connection(self._endpoint)]
        return self._connections[-1]

    def _listing_attempt(self) -> asyncio.Task[str | None]:
        """The task that is fetching the listing. Concurrent callers share one."""
        if self._attempt is None or self._attempt.done() or not self._connections[-1].is_usable:
            self._attempt = asyncio.create_task(self._fetch_listing(self._usable_connection()))
        return self._attempt

    async def _fetch_listing(self, connection: "Connection") -> str | None:
        """Update `listing`. Returns the error message if that fails."""
        try:
            self.listing = await connection.list_tools()
        except ToolError as error:
            return str(error)
        self._retry_at = None
        return None

    def _note_failure(self, failure: str) -> None:
        """Put off the next attempt. Only the first of a series of failures is logged."""
        if self._retry_at is None:
            log.warning("%s", failure)
        self._retry_at = time.monotonic() + RETRY_SECONDS
