"""`MCP`: a server's tools as a toolset."""

import os
import weakref
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from callsheet.concurrency.blocking import block
from callsheet.errors import UsageError
from callsheet.mcp.callbacks import Callbacks
from callsheet.mcp.config import read_servers
from callsheet.mcp.declarations import Declarations, Trust
from callsheet.mcp.elicitation import ElicitCallback, Elicitor, asking_on_this_loop
from callsheet.mcp.endpoint import Endpoint
from callsheet.mcp.oauth_options import OAuthOptions
from callsheet.mcp.remote import RemoteServer
from callsheet.text import JsonObject
from callsheet.tools.context import Context
from callsheet.tools.options import ToolOptions
from callsheet.tools.tool import Tool
from callsheet.tools.toolset import Toolset


class MCP(Toolset):
    """The tools of one MCP server. It connects on first use, and again whenever it must.

    Args:
        command: The program to start and its arguments, for a stdio server.
        url: The address of a Streamable HTTP server.
        name: The namespace of the tools.
        trusted: `"hints"` believes which tools only read, and treats every result as untrusted.
            `True` believes all of the server's annotations. With `False`, every tool is an
            untrusted write.
        env: Variables for the program, which inherits only a few, such as `PATH` and `HOME`.
        cwd: The program's working directory.
        headers: Sent with every HTTP request.
        oauth: Sign in through the browser when the server asks. `True`, or a dict of options.
        include: Names or patterns, like `read_*`, of the only tools to offer.
        exclude: Names or patterns of tools to leave out.
        overrides: Tool options by name or pattern. They win over what the server says.
        elicit: A function, sync or async, that puts the server's `Elicitation` to the user.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        name: str | None = None,
        trusted: Trust = False,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        oauth: bool | OAuthOptions = False,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        overrides: Mapping[str, ToolOptions] | None = None,
        elicit: ElicitCallback | None = None,
    ) -> None:
        _require_the_extra()
        self.name = name
        self._endpoint = Endpoint(name, command, url, env, cwd, headers, oauth)
        self._declarations = Declarations(self._endpoint, trusted, include, exclude, overrides)
        self._remote = RemoteServer(self._endpoint)
        if elicit is not None:
            self._remote.callbacks = Callbacks(elicit=Elicitor(self._endpoint, elicit))
        # Each tool holds a reference to this object and `_remote` does not, so the server is
        # shut down only when this object and all of its tools have been collected.
        weakref.finalize(self, self._remote.close_soon)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> list[Self]:
        """One `MCP` for each enabled server in a configuration file, named by its key.

        A server that cannot be used is left out, with a warning that gives its line and the cause.

        Args:
            path: A file as Claude Code, Claude Desktop, Cursor, VS Code or Codex writes it.
                `${VARIABLE}` and `${VARIABLE:-default}` are filled in from the environment.

        Raises:
            UsageError: The file cannot be parsed, or none of its enabled servers can be used.
        """
        _require_the_extra()
        return read_servers(Path(path), cls)

    def tools(self) -> Sequence[Tool]:
        """The server's current tools. It connects if need be, and waits for the answer.

        Raises:
            CallsheetError: The server cannot be reached, or cannot list its tools.
        """
        return self._declared(block(self._remote.require_listing()))

    async def atools(self) -> Sequence[Tool]:
        """The server's current tools, as an agent asks for them before each request.

        Unlike `tools`, it does not raise when the server is down. It logs a warning and returns the
        tools last listed, so that one failed server does not end a run.
        """
        return self._declared(await self._remote.listing())

    async def aclose(self) -> None:
        """Disconnect, and end a stdio server's process. Using the tools again reconnects."""
        await self._remote.close()

    def __repr__(self) -> str:
        return f"<{self._endpoint}>"

    def _declared(self, listing: Sequence[Any]) -> Sequence[Tool]:
        return self._declarations.tools(listing, self._call, self._remote.instructions)

    async def _call(self, name: str, arguments: JsonObject, ctx: Context[Any]) -> Any:
        from callsheet.mcp.content import value_of  # the SDK takes a second to import
        from callsheet.mcp.faults import error_of

        async def report(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(progress / total if total else None, message)

        with asking_on_this_loop():
            result = await self._remote.call_tool(name, arguments, report)
        if result.is_error:
            raise error_of(result, self._endpoint)
        return value_of(result)


def _require_the_extra() -> None:
    if find_spec("mcp") is None:
        raise UsageError('MCP needs the mcp extra. In a clone, run: pip install ".[mcp]"')


def remote_of(server: MCP) -> RemoteServer:
    """The server in the protocol's own terms, for callsheet's proxy. It is not public."""
    return server._remote


def declarations_of(server: MCP) -> Declarations:
    """How the server's tools are chosen and declared, for callsheet's proxy. It is not public."""
    return server._declarations
