"""An agent's tools at one moment, with ours added, and what a model is shown of them."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from callsheet.runtime.bounds import read_result
from callsheet.runtime.deferral import call_tool, search_tools
from callsheet.runtime.output import Output
from callsheet.tools.catalog import Catalog
from callsheet.tools.definition import Definition
from callsheet.tools.tool import Tool

if TYPE_CHECKING:
    from callsheet.tools.search import Index

_MOST_UNDEFERRED = 30


class Menu:
    """`given` has the application's tools, and `catalog` those and ours."""

    def __init__(self, given: Catalog, output: Output | None = None, embeddings: bool = False):
        is_large = len(given.tools) > _MOST_UNDEFERRED
        self.given = given
        self.deferred = {
            tool
            for tool in given.tools
            if (is_large if tool.options.defer is None else tool.options.defer)
        }
        self.gated = [tool for tool in given.tools if tool.options.available]
        ours: list[Tool] = [search_tools, call_tool] if self.deferred else []
        # `read_result` is there from the start: adding it on demand would change the prefix.
        ours += [read_result] if given.tools else []
        self.catalog = Catalog([*given.tools, *ours, *([output.tool] if output else [])])
        self._embeddings = embeddings

    @cached_property
    def index(self) -> "Index":
        from callsheet.tools.search import Index

        return Index(self.given.tools, embeddings=self._embeddings)

    def definitions(
        self,
        hidden: Collection[Tool] = (),
        pinned: Collection[Tool] = (),
        *,
        natively: bool = False,
    ) -> list[Definition]:
        """`pinned` tools are not deferred; `natively` leaves deferring to the provider."""
        deferred = self.deferred.difference(pinned)
        left_out = {*hidden, *((search_tools, call_tool) if natively else deferred)}
        return [
            self._definition(tool, tool in deferred)
            for tool in self.catalog.tools
            if tool not in left_out
        ]

    def _definition(self, tool: Tool, deferred: bool) -> Definition:
        definition = self.catalog.definition(tool)
        if deferred or tool is read_result:
            return replace(definition, deferred=deferred, standby=tool is read_result)
        return definition
