"""Sources of tools that are not known in advance."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from operator import is_
from typing import Any

from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.tools.catalog import Catalog, listed
from callsheet.tools.tool import Tool


class Toolset(Closing):
    """Stands among an agent's tools, and may be shared by agents, threads and event loops."""

    def tools(self) -> Sequence[Tool]:
        """The tools as they are now."""
        return block(self.atools())

    @abstractmethod
    async def atools(self) -> Sequence[Tool]:
        """Asked before every request. It gives the very same sequence while nothing has changed."""

    async def aclose(self) -> None:
        """By default there is nothing to release."""


class Inventory:
    """Tools and toolsets as one catalog: the `fixed` tools, then each toolset's in turn."""

    def __init__(self, sources: Iterable[Callable[..., Any] | Toolset]) -> None:
        sources = listed(sources)
        self.toolsets = [source for source in sources if isinstance(source, Toolset)]
        self.fixed = Catalog([source for source in sources if not isinstance(source, Toolset)])
        self._latest: tuple[Sequence[Sequence[Tool]], Catalog] = ((), self.fixed)

    async def catalog(self) -> Catalog:
        """The same object for as long as no toolset changes."""
        if not self.toolsets:
            return self.fixed
        lists = await asyncio.gather(*(toolset.atools() for toolset in self.toolsets))
        known, catalog = self._latest
        if not (known and all(map(is_, lists, known))):
            catalog = Catalog([*self.fixed.tools, *(tool for tools in lists for tool in tools)])
            self._latest = (lists, catalog)
        return catalog

    async def aclose(self) -> None:
        await asyncio.gather(*(toolset.aclose() for toolset in self.toolsets))
