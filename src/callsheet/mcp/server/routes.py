"""The resources and prompts of several servers as one list, and whose each of them is."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal

from mcp import types
from mcp.shared.exceptions import MCPError

from callsheet.mcp.server.upstream import Upstream


class Routes:
    """A prompt's name gets its server's prefix. A URI stays as it is, since results quote it."""

    def __init__(self, upstreams: Sequence[Upstream]) -> None:
        self._upstreams = upstreams
        self._prompts: dict[str, tuple[Upstream, str]] = {}
        self._templates: dict[str, Upstream] = {}

    async def resources(self) -> list[types.Resource]:
        listed = await self._listed("resources")
        for upstream, resource in listed:
            upstream.links.add(resource.uri)
        return [resource for _, resource in listed]

    async def templates(self) -> list[types.ResourceTemplate]:
        listed = await self._listed("resource_templates")
        self._templates = {each.uri_template: upstream for upstream, each in reversed(listed)}
        return [template for _, template in listed]

    async def prompts(self) -> list[types.Prompt]:
        listed = await self._listed("prompts")
        self._prompts = {up.prefix + each.name: (up, each.name) for up, each in reversed(listed)}
        return [each.model_copy(update={"name": up.prefix + each.name}) for up, each in listed]

    async def of_prompt(self, name: str) -> tuple[Upstream, str]:
        """A prompt's server, and its name there."""
        if name not in self._prompts:
            await self.prompts()
        if name not in self._prompts:
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {name!r}.")
        return self._prompts[name]

    async def of_resource(self, uri: str) -> Upstream:
        """A resource's server. The others are not tried, since a URI can itself be private."""
        if not self._owner(uri):
            offering = [up for up in self._upstreams if await up.is_up() and up.offers.resources]
            if len(offering) == 1:
                return offering[0]
            await asyncio.gather(self.resources(), self.templates())
        if owner := self._owner(uri):
            return owner
        raise MCPError(types.INVALID_PARAMS, "No server has this resource.", {"uri": uri})

    def _owner(self, uri: str) -> Upstream | None:
        """The first server that has named the URI, or else the one whose template fits best."""
        for upstream in self._upstreams:
            if uri in upstream.links:
                return upstream
        stems = {text.partition("{")[0]: upstream for text, upstream in self._templates.items()}
        fitting = [stem for stem in stems if uri.startswith(stem)]
        return stems[max(fitting, key=len)] if fitting else None

    async def _listed(
        self, kind: Literal["resources", "resource_templates", "prompts"]
    ) -> list[tuple[Upstream, Any]]:
        lists = await asyncio.gather(*(upstream.listed(kind) for upstream in self._upstreams))
        pairs = zip(self._upstreams, lists, strict=True)
        return [(upstream, item) for upstream, items in pairs for item in items]
