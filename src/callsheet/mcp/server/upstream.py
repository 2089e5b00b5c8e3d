"""One server behind the guard, as one client sees it.

Each client has its own connection, and so its own process of a stdio server, as it would without
the guard. A server's questions, roots and state thus never reach another client.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Literal

from mcp import Client, types
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ToolsListChanged,
    event_from_wire,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from callsheet.errors import CallsheetError, ToolError, UsageError
from callsheet.mcp.background_loop import on_this_loop
from callsheet.mcp.callbacks import Callbacks
from callsheet.mcp.client import MCP, declarations_of, remote_of
from callsheet.mcp.content import value_of
from callsheet.mcp.endpoint import log
from callsheet.mcp.faults import Fault, RequestFailed, error_of
from callsheet.mcp.remote import RETRY_SECONDS, STARTUP_WAIT_SECONDS, RemoteServer
from callsheet.mcp.server import wire
from callsheet.mcp.server.exchange import Exchange, current_exchange
from callsheet.mcp.server.hosts import Hosts
from callsheet.mcp.server.policy import ServerPolicy
from callsheet.text import JsonObject
from callsheet.tools.names import legal_name
from callsheet.tools.results import Result
from callsheet.tools.tool import Tool
from callsheet.tools.toolset import Toolset
from callsheet.tools.wording import suggestion

_MAX_ROUNDS = 100  # of questions, in one request
_POLL_SECONDS = 0.25  # before asking again a server that has no question and no result yet
_HOW_TO_ACCEPT = "To review it, run: callsheet policy FILE --policy POLICY"


class Upstream(Toolset):
    """A server's tools under its policy, and the way to everything else that it offers.

    Resources and prompts reach the model as results do, so they are fetched by two tools that no
    host is shown. That takes them through the gate, to be stored, masked and counted as taint.

    Attributes:
        namespace: What the names of its tools and prompts begin with, if anything.
        definitions: The tools on offer, and the server's own definition of each.
        held_back: By the name that a host would call, why a tool is not on offer.
        links: The URIs that it has listed or linked to.
        offers: Its capabilities. They are empty until it has answered.
    """

    def __init__(self, server: MCP, policy: ServerPolicy | None, hosts: Hosts, label: str) -> None:
        self.endpoint = remote_of(server).endpoint
        self.namespace = server.name if policy is None or policy.prefix else None
        self.definitions: dict[Tool, JsonObject] = {}
        self.held_back: dict[str, str] = {}
        self.links: set[str] = set()
        self.offers = types.ServerCapabilities()
        self._policy = policy
        self._hosts = hosts
        # Under a policy, what the person has accepted counts, and what the server says does not.
        self._declarations = declarations_of(server).anew(trusted=False if policy else None)
        self._declared: Sequence[Tool] = ()
        self._governed: dict[Tool, Tool | None] = {}
        self.read_resource = self._fetching(f"{label}.mcp:resources/read", self._read_resource)
        self.get_prompt = self._fetching(f"{label}.mcp:prompts/get", self._get_prompt)
        self._tools: Sequence[Tool] = (self.read_resource, self.get_prompt)
        self._remote = RemoteServer(self.endpoint)
        self._remote.callbacks = self._callbacks()
        self._in_flight: list[Exchange] = []
        self._followed: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._refreshing = asyncio.Lock()  # calls leave it in the order that they arrived
        self._awaited_until = time.monotonic() + STARTUP_WAIT_SECONDS
        self._was_tried = asyncio.Event()
        self._is_up = self._was_missed = False
        self._start(self._join())

    async def atools(self) -> Sequence[Tool]:
        """The tools as of the last `refresh`, so that no call waits for another server's list."""
        return self._tools

    async def refresh(self) -> None:
        """Bring the tools up to date. A server that is down keeps those that it had."""
        async with self._refreshing:
            if await self.is_up():
                self._adopt(await self._remote.listing())

    async def is_up(self) -> bool:
        """Whether it has ever answered. It is waited for only just after its start."""
        if not self._was_tried.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._awaited_until - time.monotonic()):
                    await self._was_tried.wait()
        self._was_missed |= not self._is_up
        return self._is_up

    def may_have(self, name: str) -> bool:
        """Whether a tool or a prompt of this name could be one of its own."""
        return name.startswith((self.prefix, f"{self.namespace}."))

    @property
    def prefix(self) -> str:
        return legal_name(f"{self.namespace}.") if self.namespace else ""

    def instructions(self) -> str | None:
        """What it says about using it, unless the policy has not accepted that."""
        text = self._remote.instructions
        if text and self._policy and not self._policy.accepts_instructions(text):
            self.endpoint.warn(f"has new instructions, which are held back. {_HOW_TO_ACCEPT}")
            return None
        if text and self.prefix:
            return f"On the tools whose names begin with {self.prefix}:\n{text}"
        return text

    async def listed(
        self, kind: Literal["resources", "resource_templates", "prompts"]
    ) -> list[Any]:
        """One of its lists. If it fails to give that, the other servers' are still worth having."""
        if await self.is_up() and (
            self.offers.prompts if kind == "prompts" else self.offers.resources
        ):
            try:
                return await self._remote.list_all(kind)
            except RequestFailed as error:
                if not (error.answer and error.answer.code == types.METHOD_NOT_FOUND):
                    self.endpoint.warn(f"did not list its {kind}. {error}")
        return []

    async def complete(self, params: types.CompleteRequestParams) -> types.CompleteResult:
        if not self.offers.completions:
            return types.CompleteResult(completion=types.Completion(values=[]))
        known = params.context.arguments if params.context else None
        return await self._remote.request(
            lambda client: client.complete(params.ref, params.argument.model_dump(), known)
        )

    async def follow(self, uri: str) -> None:
        """Have the server report a resource's changes, from now on, if it can."""
        if uri not in self._followed and self.offers.resources and self.offers.resources.subscribe:
            self._followed.add(uri)
            self._start(self._subscribe(uri, is_settled := asyncio.Event()))
            await is_settled.wait()

    async def roots_changed(self) -> None:
        async def tell(client: Client) -> None:
            if client.protocol_version not in MODERN_PROTOCOL_VERSIONS:  # a modern one asks anew
                await client.session.send_notification(types.RootsListChangedNotification())

        with suppress(RequestFailed):
            await self._remote.request(tell)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._remote.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, context=Context())  # it outlasts the present exchange
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _join(self) -> None:
        """Connect, however many attempts that takes, and tell the hosts that went on without it."""
        while not self._is_up:
            try:
                self._adopt(await self._remote.require_listing())
                self.offers = await self._remote.capabilities()
                self._is_up = True
            except CallsheetError as error:
                if not self._was_tried.is_set():
                    log.warning("%s", error)
                self._was_tried.set()
                await asyncio.sleep(RETRY_SECONDS)
        self._was_tried.set()
        if self._was_missed:
            for change in (ToolsListChanged(), PromptsListChanged(), ResourcesListChanged()):
                await self._hosts.announce(change)

    async def _subscribe(self, uri: str, is_settled: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()

        async def subscribe(client: Client) -> None:
            if client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                request = types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri))
                await client.session.send_request(request, types.EmptyResult)
                return
            async with client.listen(resource_subscriptions=[uri]) as updates:
                loop.call_soon_threadsafe(is_settled.set)
                async for _ in updates:
                    pass  # `_on_notification` gets each of them too

        try:
            await self._remote.request(subscribe)
        except RequestFailed as error:
            self.endpoint.warn(f"does not report changes of {uri}. {error}")
        finally:
            self._followed.discard(uri)
            is_settled.set()

    # Its tools, under the policy.

    def _adopt(self, listing: Sequence[Any]) -> None:
        declared = self._declarations.tools(listing, self._call)
        if declared is self._declared:
            return
        self._declared, known = declared, self._governed
        self._governed = {t: known[t] if t in known else self._govern(t) for t in declared}
        fetching = {tool.full_name: tool for tool in (self.read_resource, self.get_prompt)}
        self.definitions = {
            governed: self._declarations.definition(tool)
            for tool, governed in self._governed.items()
            if governed and governed.full_name not in fetching
        }
        self._tools = (*self.definitions, *fetching.values())
        self._warn_of_unmatched_denials()

    def _warn_of_unmatched_denials(self) -> None:
        """If the name is misspelt, the tool that was meant may still be on offer."""
        names = [self._declarations.definition(tool)["name"] for tool in self._declared]
        for name, terms in self._policy.tools.items() if self._policy else ():
            if terms.is_hidden and name not in names:
                hint = suggestion(name, names)
                self.endpoint.warn(f"has no tool {name!r} to deny ({terms.place}).{hint}")

    def _govern(self, tool: Tool) -> Tool | None:
        """The tool as the policy has it, or `None` if it is not to be offered."""
        if self._policy is None:
            return tool
        definition = self._declarations.definition(tool)
        terms = self._policy.tools.get(definition["name"])
        if terms is None:
            why = f"it is not in the policy. {_HOW_TO_ACCEPT}"
        elif terms.is_hidden:
            return None
        elif not terms.accepts(definition):
            why = f"its definition has changed since it was accepted. {_HOW_TO_ACCEPT}"
        else:
            try:
                return terms.applied(tool, self.namespace)
            except UsageError as error:
                why = f"its policy does not fit it. {terms.place}: {error}"
        name = terms.options.get("name", tool.name) if terms else tool.name
        self.held_back[legal_name(self.prefix + name)] = why
        self.endpoint.warn(f"has a tool {definition['name']!r} that is held back, as {why}")
        return None

    def _fetching(self, name: str, handler: Callable[..., Any]) -> Tool:
        policy = self._policy or ServerPolicy(untrusted=self._declarations.trusted is not True)
        return Tool.from_schema(
            name=name,
            parameters={"type": "object"},
            handler=handler,
            effect="read",
            untrusted=policy.untrusted,
            private=policy.private,
        )

    # Their handlers, which the pipeline calls.

    async def _call(self, name: str, arguments: JsonObject, _context: object) -> Any:
        exchange = current_exchange.get()

        async def report(progress: float, total: float | None, message: str | None) -> None:
            shown = message and wire.SCRUBBER.text(message)
            exchange.send(lambda host: host.request.session.report_progress(progress, total, shown))

        result = await self._request(
            lambda client: partial(
                client.session.call_tool, name, arguments, progress_callback=report
            )
        )
        for block in result.content:
            if isinstance(block, types.ResourceLink):
                self.links.add(block.uri)
            elif result.is_error and isinstance(block, types.TextContent):
                block.text = self.endpoint.redact(block.text)
        if result.is_error:
            raise error_of(result, self.endpoint)
        value = value_of(result)
        if not self._may_be_replayed(name):
            return value
        content = value.content if isinstance(value, Result) else value
        return Result(content, wire.without_server_info(result))

    def _may_be_replayed(self, name: str) -> bool:
        """Whether a later call could be answered from the journal, which then needs it whole."""
        options = (tool.options for tool, each in self.definitions.items() if each["name"] == name)
        return any(each.once or each.effect != "read" for each in options)

    async def _read_resource(self, arguments: JsonObject) -> list[str]:
        result = await self._request(
            lambda client: partial(client.session.read_resource, arguments["uri"])
        )
        return [getattr(part, "text", "[binary data]") for part in result.contents]

    async def _get_prompt(self, arguments: JsonObject) -> Any:
        result = await self._request(
            lambda client: partial(client.session.get_prompt, arguments["name"], arguments["given"])
        )
        return value_of(types.CallToolResult(content=[each.content for each in result.messages]))

    async def _request(self, method: Callable[[Client], Callable[..., Awaitable[Any]]]) -> Any:
        """A request's result. A modern server may first return questions, for the host."""
        exchange = current_exchange.get()
        exchange.original = None
        again: JsonObject = {"input_responses": exchange.volunteered}
        self._in_flight.append(exchange)
        try:
            for _ in range(_MAX_ROUNDS):
                result = await self._remote.request(
                    lambda client: method(client)(allow_input_required=True, **again)
                )
                if not isinstance(result, types.InputRequiredResult):
                    exchange.original = result
                    return result
                answers = await self._answers(exchange, result.input_requests)
                again.update(input_responses=answers, request_state=result.request_state)
        finally:
            self._in_flight.remove(exchange)
        raise ToolError(f"{self.endpoint} gave no result in {_MAX_ROUNDS} rounds.", unknown=True)

    async def _answers(
        self, exchange: Exchange, questions: types.InputRequests | None
    ) -> types.InputResponses | None:
        if not questions:
            await asyncio.sleep(_POLL_SECONDS)
            return None
        try:
            return await exchange.ask({key: self._attributed(q) for key, q in questions.items()})
        except MCPError as error:
            raise RequestFailed(error.message, Fault(error.message, answer=error.error)) from None

    # What the server sends unasked.

    def _callbacks(self) -> Callbacks:
        ask = on_this_loop(self._on_question)
        return Callbacks(
            elicit=lambda params: ask(types.ElicitRequest(params=params)),
            list_roots=lambda: ask(types.ListRootsRequest()),
            sample=lambda params: ask(types.CreateMessageRequest(params=params)),
            notify=on_this_loop(self._on_notification),
            capabilities=self._capabilities,
        )

    def _capabilities(self) -> JsonObject:
        exchange = current_exchange.get(None)
        return (exchange.host if exchange else self._hosts.latest).capabilities()

    async def _on_question(self, question: types.InputRequest) -> Any:
        """A legacy server's question, for the host whose request caused it, if any did."""
        exchange = current_exchange.get(None)
        if exchange not in self._in_flight:
            return await self._hosts.ask(self._attributed(question))
        assert exchange is not None
        return (await exchange.ask({"question": self._attributed(question)}))["question"]

    def _attributed(self, question: types.InputRequest) -> types.InputRequest:
        """The host takes every question to be the guard's, so its user is told whose it is."""
        if isinstance(question, types.ElicitRequest):
            question.params.message = f"{self.endpoint} asks: {question.params.message}"
        return question

    async def _on_notification(self, notification: types.ServerNotification) -> None:
        params = wire.dumped(notification).get("params")
        if change := event_from_wire(notification.method, params):
            await self._hosts.announce(change)
        elif isinstance(notification, types.LoggingMessageNotification):
            notification.params.data = wire.SCRUBBER.data(notification.params.data)
            if self._in_flight:
                self._in_flight[-1].send(lambda host: host.log(notification, is_related=True))
            for host in () if self._in_flight else self._hosts.legacy():
                await host.log(notification, is_related=False)
        elif isinstance(notification, types.ElicitCompleteNotification):
            for host in self._hosts.legacy():
                await host.notify(notification, is_related=False)
