"""One client's calls, on their way through the gate."""

import asyncio
import math
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mcp import types
from mcp.shared.exceptions import MCPError

from callsheet.events import CallProgress, Event
from callsheet.journal.calls import Phase
from callsheet.journal.storage import Storage
from callsheet.journal.summary import CLIENT_LABEL
from callsheet.mcp.client import MCP, remote_of
from callsheet.mcp.faults import RequestFailed
from callsheet.mcp.server import wire
from callsheet.mcp.server.approvals import reason_of, review
from callsheet.mcp.server.exchange import Exchange, Exchanges
from callsheet.mcp.server.hosts import Host, Hosts
from callsheet.mcp.server.policy import ServerPolicy
from callsheet.mcp.server.routes import Routes
from callsheet.mcp.server.upstream import Upstream
from callsheet.messages import ToolCall
from callsheet.runtime.config import RunConfig, ToolSource
from callsheet.runtime.direct import Answer, DirectRunner
from callsheet.text import JsonObject, clean_json, digest
from callsheet.tools.tool import Tool
from callsheet.tools.wording import quote


@dataclass(frozen=True, slots=True)
class Offering:
    """What every client is given.

    Attributes:
        tools: Those written in Python, which the clients share.
        servers: Those to stand in front of, each with its policy if there is one.
        store_option: How to name the store on a command line, unless it is the default one.
    """

    tools: Sequence[ToolSource]
    servers: Mapping[MCP, ServerPolicy | None]
    store: Storage
    store_option: Sequence[str] = ()


class Client:
    """A host under one name. Its run has its taint and its doubts, and outlasts this process."""

    def __init__(self, name: str, first: Host, offering: Offering) -> None:
        self.hosts = Hosts(first)
        self.upstreams: list[Upstream] = []
        seen = Counter[str]()
        for server, policy in offering.servers.items():
            label = remote_of(server).endpoint.label  # "npx", for every such server with no name
            seen[label] += 1
            distinct = label if seen[label] == 1 else f"{label}#{seen[label]}"
            self.upstreams.append(Upstream(server, policy, self.hosts, distinct))
        self.routes = Routes(self.upstreams)
        self.exchanges = Exchanges()
        self.config = RunConfig([*offering.tools, *self.upstreams])
        self._offering = offering
        self._run_id = run_id_of(name)
        self._labels = {CLIENT_LABEL: name}
        self._runner = DirectRunner(self.config, offering.store, is_independent=True)

    async def list_tools(self, host: Host) -> list[JsonObject]:
        await asyncio.gather(*(upstream.refresh() for upstream in self.upstreams))
        catalog, listed = (await self.config.view()).given, []
        for tool in self._offered(catalog.tools):
            entry = await wire.published(tool, catalog)
            if upstream := self._upstream_of(tool):
                entry = wire.republished(entry, upstream.definitions[tool], host.is_modern)
            listed.append(entry)
        return listed

    async def call_tool(self, name: str, arguments: JsonObject, exchange: Exchange) -> JsonObject:
        tool = await self._find(name)
        answer = await self._through_gate(tool, arguments, self._upstream_of(tool), exchange)
        if answer.state.result is None:
            return wire.refusal(self._still_open(answer))
        _raise_server_error(answer)
        result = wire.result(answer.state, exchange.original, self._upstream_of(tool) is not None)
        return result if exchange.host.is_modern else wire.for_legacy_host(result)

    async def read_resource(self, uri: str, exchange: Exchange) -> JsonObject:
        upstream = await self.routes.of_resource(uri)
        return await self._fetch(upstream.read_resource, {"uri": uri}, upstream, exchange)

    async def get_prompt(
        self, name: str, given: Mapping[str, str] | None, exchange: Exchange
    ) -> JsonObject:
        upstream, own_name = await self.routes.of_prompt(name)
        arguments = {"name": own_name, "given": given or {}}
        return await self._fetch(upstream.get_prompt, arguments, upstream, exchange)

    async def aclose(self) -> None:
        await self.exchanges.aclose()
        await asyncio.gather(*(upstream.aclose() for upstream in self.upstreams))

    async def _through_gate(
        self, tool: Tool, arguments: JsonObject, upstream: Upstream | None, exchange: Exchange
    ) -> Answer:
        """Take a call as far as it goes, asking the host's user whenever it waits for approval."""
        # With no id, it continues an identical call that waits. That is how a retry finds it.
        proposal = ToolCall("", tool.full_name, clean_json(arguments))
        emit = None if upstream else _Progress(exchange)  # a server's own figures are passed on
        call = partial(self._runner.call, emit=emit, labels=self._labels, group=upstream)
        while True:
            answer = await call(self._run_id, proposal)
            held = [each for each in answer.pending if each.phase is Phase.AWAITING_APPROVAL]
            if not (held and await review(held[0], exchange, self._offering.store, self._run_id)):
                return answer
            proposal = replace(proposal, id=answer.call.id)

    async def _fetch(
        self, tool: Tool, arguments: JsonObject, upstream: Upstream, exchange: Exchange
    ) -> JsonObject:
        """A resource or a prompt. Unlike a tool's result, it has no way to hold a failure."""
        answer = await self._through_gate(tool, arguments, upstream, exchange)
        if (end := answer.state.result) is None:
            raise MCPError(types.INVALID_REQUEST, self._still_open(answer))
        _raise_server_error(answer)
        if end.outcome != "ok" or exchange.original is None:
            raise MCPError(types.INTERNAL_ERROR, end.text)
        return wire.masked(exchange.original)

    async def _find(self, name: str) -> Tool:
        """The tool as its server defines it now, so that a changed one is held back in time."""
        upstreams = [upstream for upstream in self.upstreams if upstream.may_have(name)]
        for upstream in upstreams:
            await upstream.refresh()
        catalog = (await self.config.view()).given
        if (tool := catalog.find(name)) and self._offered([tool]):
            return tool
        why = next(filter(None, (upstream.held_back.get(name) for upstream in upstreams)), None)
        unknown = str(catalog.unknown(name, self._offered(catalog.tools)))
        message = f"The tool {quote(name)} is held back, as {why}" if why else unknown
        raise MCPError(types.INVALID_PARAMS, message)

    def _offered(self, tools: Sequence[Tool]) -> list[Tool]:
        ours = {tool for each in self.upstreams for tool in (each.read_resource, each.get_prompt)}
        return [tool for tool in tools if tool not in ours]

    def _upstream_of(self, tool: Tool) -> Upstream | None:
        return next((each for each in self.upstreams if tool in each.definitions), None)

    def _still_open(self, answer: Answer) -> str:
        """What the model is told of a call that has no result yet."""
        for call in answer.pending:
            if call.phase is Phase.AWAITING_APPROVAL:
                approve = self._command("approve", self._run_id, call.id)
                return (
                    f"This call waits for the user's approval, because {reason_of(call)}.\n"
                    f"Tell the user. They can approve it in `{self._command('ui')}`, or with: "
                    f"{approve}\nOnce they have, make exactly the same call again."
                )
        return (
            f"This call is still open: {answer.call.reason}.\n"
            "Make exactly the same call later to get its result. It will not run twice."
        )

    def _command(self, *words: str) -> str:
        return shlex.join(["callsheet", *words, *self._offering.store_option])


def run_id_of(client: str) -> str:
    """The id of a client's run, which is the same in every process and is easy to type."""
    word = re.sub(r"[^\w.-]+", "-", client, flags=re.ASCII)
    return f"mcp_{word}" if word == client else f"mcp_{word}_{digest(client)[:8]}"


def _raise_server_error(answer: Answer) -> None:
    """Pass on a server's JSON-RPC error, unless the model has to hear that it leaves doubt."""
    failure = answer.call.exception
    if isinstance(failure, RequestFailed) and failure.answer and answer.call.outcome == "error":
        raise wire.error(failure)


class _Progress:
    """Sends a Python tool's progress. The protocol wants each figure above the last."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._last = 0.0

    def __call__(self, event: Event) -> None:
        if isinstance(event, CallProgress):
            done = self._last = max(event.fraction or 0, math.nextafter(self._last, math.inf))
            total = None if event.fraction is None else 1
            self._exchange.send(
                lambda host: host.request.session.report_progress(done, total, event.message)
            )
