"""A host as one request shows it, and what can be sent to it.

Before revision 2026-07-28, a host opens a connection on which the server may send requests and
notifications at any time. That is called *legacy* here, as in the SDK. A *modern* host sends each
request by itself, and hears of changes only on a stream that it opens for them.
"""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias, get_args

import anyio
from mcp import types
from mcp.server import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.subscriptions import ResourceUpdated, ServerEvent, event_to_notification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from callsheet.text import JsonObject

Request: TypeAlias = ServerRequestContext[Any, Any]

_KEPT_CONNECTIONS = 64  # nothing tells us when an HTTP session ends
_LOG_LEVELS: tuple[str, ...] = get_args(types.LoggingLevel)
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError)


@dataclass(slots=True)
class HostConnection:
    """What lasts for as long as a host stays connected.

    Attributes:
        allowed: The full names of the tools that its user need not be asked about again.
        subscriptions: The resources whose changes a legacy host wants to hear of.
        is_ready: Set when a legacy host has finished its handshake, and may be asked questions.
    """

    allowed: set[str] = field(default_factory=set)
    subscriptions: set[str] = field(default_factory=set)
    log_level: str = _LOG_LEVELS[0]
    is_ready: asyncio.Event = field(default_factory=asyncio.Event)


class Host:
    """The sender of one request.

    Attributes:
        name: What it calls itself, if it says.
        connection: Where its settings are kept. `Hosts.add` replaces it with the lasting one.
        is_connected: False for a modern host over HTTP, whose requests have nothing in common.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.is_modern = request.protocol_version in MODERN_PROTOCOL_VERSIONS
        self.is_connected = not (self.is_modern and request.request)
        self.connection = HostConnection()
        hello, capabilities = request.session.client_params, request.session.client_capabilities
        if request.method == "initialize":  # the session has these only once it is answered
            hello = types.InitializeRequestParams.model_validate(request.params, by_name=False)
            capabilities = hello.capabilities
        self.name = hello.client_info.name if hello else None
        self._capabilities = capabilities or types.ClientCapabilities()

    def capabilities(self) -> JsonObject:
        """The kinds of question that it can answer, as it declared them."""
        kinds = {"elicitation", "sampling", "roots"}
        return self._capabilities.model_dump(by_alias=True, exclude_none=True, include=kinds)

    def lacks(self, question: types.InputRequest) -> JsonObject | None:
        """The capability that it would need for the question, if it has not declared that."""
        needed: JsonObject
        match question:
            case types.ElicitRequest(params=params):
                needed = {"elicitation": {params.mode or "form": {}}}
            case types.CreateMessageRequest(params=params):
                needed = {"sampling": {"tools": {}} if params.tools else {}}
            case _:
                needed = {"roots": {}}
        capability = types.ClientCapabilities.model_validate(needed)
        return None if self.request.session.check_client_capability(capability) else needed

    async def ask(self, question: types.InputRequest, *, is_related: bool) -> Any:
        """A legacy host's answer. `is_related` says that its request is still open.

        Raises:
            MCPError: The host answered with an error, or has gone.
        """
        answer: type[types.Result] = types.ListRootsResult
        if isinstance(question, types.CreateMessageRequest):
            has_tools = question.params.tools is not None
            answer = types.CreateMessageResultWithTools if has_tools else types.CreateMessageResult
        elif isinstance(question, types.ElicitRequest):
            answer = types.ElicitResult
            if isinstance(page := question.params, types.ElicitRequestURLParams):
                page.elicitation_id = page.elicitation_id or secrets.token_hex(8)
        route = ServerMessageMetadata(related_request_id=self._related(is_related))
        try:
            return await self.request.session.send_request(question, answer, metadata=route)
        except ValueError:
            raise MCPError(types.INVALID_REQUEST, "The host's answer is not valid.") from None

    async def notify(self, notification: types.ServerNotification, *, is_related: bool) -> None:
        with suppress(*_GONE):
            await self.request.session.send_notification(notification, self._related(is_related))

    async def log(self, entry: types.LoggingMessageNotification, *, is_related: bool) -> None:
        """Pass on a server's log entry, if the host wants those of its level."""
        meta: Any = self.request.meta or {}
        least = meta.get(types.LOG_LEVEL_META_KEY) if self.is_modern else self.connection.log_level
        if least in _LOG_LEVELS[: _LOG_LEVELS.index(entry.params.level) + 1]:
            await self.notify(entry, is_related=is_related)

    def _related(self, is_related: bool) -> types.RequestId | None:
        return self.request.request_id if is_related else None


class Hosts:
    """The connections of one client.

    Attributes:
        latest: The sender of the client's latest request.
        listen: Answers `subscriptions/listen`, the stream on which a modern host hears of changes.
    """

    def __init__(self, first: Host) -> None:
        self.latest = first
        self._bus = InMemorySubscriptionBus()
        self.listen = ListenHandler(self._bus)
        self._connected: dict[tuple[bool, str | None], Host] = {}  # in order of use

    def add(self, host: Host) -> None:
        """Note a request, and give its host the connection that it came on."""
        self.latest = host
        if not host.is_connected:
            return
        http = host.request.request
        key = host.is_modern, http.headers.get("mcp-session-id") if http else None
        if (known := self._connected.pop(key, None)) and host.request.method != "initialize":
            host.connection = known.connection
        if host.request.method != "initialize":
            host.connection.is_ready.set()
        self._connected[key] = host
        if len(self._connected) > _KEPT_CONNECTIONS:
            del self._connected[next(iter(self._connected))]

    async def announce(self, change: ServerEvent) -> None:
        """Tell every connection that a list, or a resource that it follows, has changed."""
        await self._bus.publish(change)
        for host in self.legacy():
            followed = host.connection.subscriptions
            if not isinstance(change, ResourceUpdated) or change.uri in followed:
                await host.notify(event_to_notification(change, {}), is_related=False)

    def legacy(self) -> list[Host]:
        """The hosts that can be sent a notification outside any request."""
        hosts = self._connected.values()
        return [host for host in hosts if not host.is_modern and host.connection.is_ready.is_set()]

    async def ask(self, question: types.InputRequest) -> Any:
        """The answer to a question that no request has caused, such as for roots at start-up."""
        if not self.latest.is_modern:
            await self.latest.connection.is_ready.wait()
        if self.latest.is_modern or self.latest.lacks(question):
            raise MCPError(types.INVALID_REQUEST, "The host cannot be asked this now.")
        return await self.latest.ask(question, is_related=False)
