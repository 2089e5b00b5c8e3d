"""An MCP server's tools, as a toolset."""

import os
import weakref
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from callsheet.concurrency.blocking import block
from callsheet.errors import UsageError
from callsheet.mcp import home
from callsheet.mcp.config import read_servers
from callsheet.mcp.declarations import Declarations
from callsheet.mcp.endpoint import Endpoint
from callsheet.mcp.link import Link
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
        self._link = Link(self._endpoint)
        # The tools refer to this object and the link does not, so it lasts as long as any of them.
        weakref.finalize(self, self._link.abandon)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> list[Self]:
        """The enabled servers of an `mcpServers` JSON file, each named by its key."""
        return read_servers(Path(path), cls)

    def tools(self) -> Sequence[Tool]:
        """The tools as they are now. Raises `CallsheetError` if the server cannot list them."""
        return self._declarations.tools(block(home.run(self._link.insist())), self._call)

    async def atools(self) -> Sequence[Tool]:
        """The tools for an agent: a server that fails is a warning, and keeps those it had."""
        if not self._link.is_current:
            await home.run(self._link.refresh())
        return self._declarations.tools(self._link.listing, self._call)

    async def aclose(self) -> None:
        await home.run(self._link.close())

    def __repr__(self) -> str:
        return f"<{self._endpoint}>"

    async def _call(self, name: str, arguments: JsonObject, ctx: Context[Any]) -> Any:
        return await home.run(self._link.call(name, arguments, ctx.progress))
