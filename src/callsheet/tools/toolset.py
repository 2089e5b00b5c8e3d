"""Sources of tools that are discovered at run time, such as MCP servers."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from operator import is_
from typing import Any, Self

from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.tools.catalog import Catalog, listed
from callsheet.tools.tool import Tool


class ToolList(tuple[Tool, ...]):
    """What `Toolset.atools` returns when a model needs more than the tools' definitions.

    Attributes:
        instructions: Added to the system prompt.
        sent_whole: The tools whose results are instructions, which must not be truncated.
    """

    instructions: str | None
    sent_whole: Sequence[Tool]

    def __new__(
        cls,
        tools: Iterable[Tool] = (),
        *,
        instructions: str | None = None,
        sent_whole: Sequence[Tool] = (),
    ) -> Self:
        made = super().__new__(cls, tools)
        made.instructions, made.sent_whole = instructions, sent_whole
        return made


class Toolset(Closing):
    """A source of tools that can change, such as an MCP server. List it in `tools=`.

    One toolset may be shared by several agents, threads and event loops.
    """

    def tools(self) -> Sequence[Tool]:
        """Return the current tools, first connecting to their source if need be."""
        return block(self.atools())

    @abstractmethod
    async def atools(self) -> Sequence[Tool]:
        """The async form of `tools`. An agent calls it before every model request.

        While nothing has changed it returns the same sequence object, so that callers can cache.
        """

    async def aclose(self) -> None:
        """The async form of `close`. Override it if the toolset holds connections or processes."""


class Inventory:
    """Combines what was passed as `tools=` into one catalog.

    Attributes:
        fixed: The tools that were listed directly. They come first in the catalog.
        toolsets: The toolsets, in the order given.
    """

    def __init__(self, sources: Iterable[Callable[..., Any] | Toolset]) -> None:
        sources = listed(sources)
        self.toolsets = [source for source in sources if isinstance(source, Toolset)]
        self.fixed = Catalog([source for source in sources if not isinstance(source, Toolset)])
        self._latest: tuple[Sequence[Sequence[Tool]], Catalog] = ((), self.fixed)

    async def catalog(self) -> Catalog:
        """All current tools. It is the same object for as long as no toolset changes."""
        if not self.toolsets:
            return self.fixed
        lists = await asyncio.gather(*(toolset.atools() for toolset in self.toolsets))
        known, catalog = self._latest
        if not (known and all(map(is_, lists, known))):
            detailed = [tools for tools in lists if isinstance(tools, ToolList)]
            catalog = Catalog(
                [*self.fixed.tools, *(tool for tools in lists for tool in tools)],
                instructions=[tools.instructions for tools in detailed if tools.instructions],
                sent_whole=[tool for tools in detailed for tool in tools.sent_whole],
            )
            self._latest = (lists, catalog)
        return catalog

    async def aclose(self) -> None:
        """Close every toolset."""
        await asyncio.gather(*(toolset.aclose() for toolset in self.toolsets))
