"""The protocol's methods. Each finds out whose request it has, and hands it to that client."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any, TypeAlias

from mcp import types
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.exceptions import MCPError

from callsheet.concurrency.closing import Closing
from callsheet.errors import CallsheetError
from callsheet.journal.opening import StoreSpec, storage_of
from callsheet.mcp.client import MCP, remote_of
from callsheet.mcp.endpoint import log
from callsheet.mcp.faults import RequestFailed
from callsheet.mcp.server import wire
from callsheet.mcp.server.clients import Client, Offering
from callsheet.mcp.server.hosts import Host, Request
from callsheet.mcp.server.policy import ServerPolicy
from callsheet.runtime.config import RunConfig, ToolSource
from callsheet.text import JsonObject, exact_json

MAX_CLIENTS = 100
_NAME_CHARS = 100

_Answer: TypeAlias = JsonObject | types.InputRequiredResult


def make_server(
    tools: Iterable[ToolSource],
    store: StoreSpec,
    *,
    policy: Mapping[str, ServerPolicy] | None = None,
    client: str | None = None,
    store_option: Sequence[str] = (),
) -> Server[Any]:
    """A server that closes its toolsets and its store when it stops.

    Args:
        tools: It publishes these, and guards each `MCP` among them.
        store: Where each client's run is kept.
        policy: By server, what a person has accepted. A server that it lacks is not started.
        client: The name of every client that does not give one in its URL.
        store_option: The words that name the store on a command line.
    """
    tools = list(tools)
    own = [tool for tool in tools if not isinstance(tool, MCP)]
    servers = _with_policies([tool for tool in tools if isinstance(tool, MCP)], policy)
    service = _Service(Offering(own, servers, storage_of(store), store_option), client)
    server = Server(
        "callsheet",
        version=version("callsheet"),
        lifespan=lambda _: service,
        get_tool_input_schema=service.input_schema,
    )
    server.middleware.append(service.greet)
    service.register(server)
    return server


def _with_policies(
    servers: Sequence[MCP], policy: Mapping[str, ServerPolicy] | None
) -> dict[MCP, ServerPolicy | None]:
    if policy is None:
        return dict.fromkeys(servers)
    names = {remote_of(server).endpoint.label: server for server in servers}
    for name in names.keys() - policy.keys():
        log.warning("MCP server %r is held back, as it is not in the policy.", name)
    for name in policy.keys() - names.keys():
        log.warning("The policy has a server %r, which is not among those to serve.", name)
    return {server: policy[name] for name, server in names.items() if name in policy}


class _Service(Closing):
    def __init__(self, offering: Offering, client_name: str | None) -> None:
        self._offering = offering
        self._shared = RunConfig(offering.tools).inventory  # which checks them before any request
        self._client_name = client_name
        self._clients: dict[str, Client] = {}

    def register(self, server: Server[Any]) -> None:
        page = types.PaginatedRequestParams
        requests: list[tuple[str, Any, Any]] = [
            ("tools/list", page, self._list_tools),
            ("tools/call", types.CallToolRequestParams, self._call_tool),
            ("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen),
        ]
        notifications: list[tuple[str, Any]] = [("notifications/initialized", self._initialized)]
        # These are declared whatever the servers have, since one may start after the greeting.
        if self._offering.servers:
            requests += [
                ("resources/list", page, self._list_resources),
                ("resources/templates/list", page, self._list_templates),
                ("resources/read", types.ReadResourceRequestParams, self._read_resource),
                ("resources/subscribe", types.SubscribeRequestParams, self._subscribe),
                ("resources/unsubscribe", types.UnsubscribeRequestParams, self._unsubscribe),
                ("prompts/list", page, self._list_prompts),
                ("prompts/get", types.GetPromptRequestParams, self._get_prompt),
                ("completion/complete", types.CompleteRequestParams, self._complete),
                ("logging/setLevel", types.SetLevelRequestParams, self._set_log_level),
            ]
            notifications.append(("notifications/roots/list_changed", self._roots_changed))
        for method, params, handler in requests:
            server.add_request_handler(method, params, partial(self._dispatch, handler))
        for method, handler in notifications:
            handler = partial(self._dispatch, handler)
            server.add_notification_handler(method, types.NotificationParams, handler)

    async def greet(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        """Middleware that starts a client's servers, and adds their instructions to the hello."""
        hello = await call_next(ctx)
        if ctx.method not in ("initialize", "server/discover"):
            return hello
        assert isinstance(hello, dict)
        upstreams = self._client_of(Host(ctx)).upstreams
        texts = [up.instructions() for up in upstreams if await up.is_up()]
        if any(texts):
            hello["instructions"] = "\n\n".join(filter(None, texts))
        for kind in hello["capabilities"].keys() & {"tools", "prompts", "resources"}:
            hello["capabilities"][kind]["listChanged"] = bool(upstreams)
        return hello

    def input_schema(self, name: str) -> JsonObject | None:
        """For the SDK, which would otherwise list every server's tools before each HTTP call."""
        catalogs = (client.config.latest_view.given for client in self._clients.values())
        tool = next(
            filter(None, (each.find(name) for each in (self._shared.fixed, *catalogs))), None
        )
        return tool.parameters if tool else None

    async def aclose(self) -> None:
        clients, self._clients = self._clients, {}
        await asyncio.gather(*(client.aclose() for client in clients.values()))
        await self._shared.aclose()
        await self._offering.store.aclose()

    async def _dispatch(self, handler: Any, request: Request, params: Any) -> Any:
        host = Host(request)
        try:
            return await handler(self._client_of(host), host, params)
        except RequestFailed as failure:
            raise wire.error(failure) from None
        except CallsheetError as error:  # such as a full store. The SDK would hide the cause.
            log.error("%s", error)
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None

    def _client_of(self, host: Host) -> Client:
        http = host.request.request
        in_url = http.query_params.get("client") if http else None
        given = in_url or self._client_name or host.name or "unnamed"
        name = (given if given.isprintable() else exact_json(given))[:_NAME_CHARS]
        if name not in self._clients:
            if len(self._clients) >= MAX_CLIENTS:
                refusal = f"This server already has {MAX_CLIENTS} clients. Start another."
                raise MCPError(types.INVALID_REQUEST, refusal)
            self._clients[name] = Client(name, host, self._offering)
        self._clients[name].hosts.add(host)
        return self._clients[name]

    async def _initialized(self, client: Client, host: Host, _: object) -> None:
        """Having been dispatched, it has marked the connection as ready."""

    async def _list_tools(self, client: Client, host: Host, _: object) -> JsonObject:
        return wire.dumped(types.ListToolsResult(tools=[])) | {
            "tools": await client.list_tools(host)
        }

    async def _call_tool(
        self, client: Client, host: Host, params: types.CallToolRequestParams
    ) -> _Answer:
        work = partial(client.call_tool, params.name, params.arguments or {})
        return await client.exchanges.answer(host, params, work)

    async def _list_resources(self, client: Client, *_: object) -> types.Result:
        return types.ListResourcesResult(resources=await client.routes.resources())

    async def _list_templates(self, client: Client, *_: object) -> types.Result:
        return types.ListResourceTemplatesResult(resource_templates=await client.routes.templates())

    async def _read_resource(
        self, client: Client, host: Host, params: types.ReadResourceRequestParams
    ) -> _Answer:
        work = partial(client.read_resource, params.uri)
        return await client.exchanges.answer(host, params, work)

    async def _list_prompts(self, client: Client, *_: object) -> types.Result:
        return types.ListPromptsResult(prompts=await client.routes.prompts())

    async def _get_prompt(
        self, client: Client, host: Host, params: types.GetPromptRequestParams
    ) -> _Answer:
        work = partial(client.get_prompt, params.name, params.arguments)
        return await client.exchanges.answer(host, params, work)

    async def _complete(
        self, client: Client, _: Host, params: types.CompleteRequestParams
    ) -> types.Result:
        if isinstance(params.ref, types.PromptReference):
            upstream, params.ref.name = await client.routes.of_prompt(params.ref.name)
        else:
            upstream = await client.routes.of_resource(params.ref.uri)
        return await upstream.complete(params)

    async def _listen(
        self, client: Client, host: Host, params: types.SubscriptionsListenRequestParams
    ) -> types.Result:
        for uri in params.notifications.resource_subscriptions or ():
            with suppress(MCPError):  # no server has it, and the stream is still good for the rest
                await (await client.routes.of_resource(uri)).follow(uri)
        return await client.hosts.listen(host.request, params)

    async def _subscribe(
        self, client: Client, host: Host, params: types.SubscribeRequestParams
    ) -> types.Result:
        upstream = await client.routes.of_resource(params.uri)
        host.connection.subscriptions.add(params.uri)
        await upstream.follow(params.uri)
        return types.EmptyResult()

    async def _unsubscribe(
        self, _: Client, host: Host, params: types.UnsubscribeRequestParams
    ) -> types.Result:
        host.connection.subscriptions.discard(params.uri)
        return types.EmptyResult()

    async def _set_log_level(
        self, _: Client, host: Host, params: types.SetLevelRequestParams
    ) -> types.Result:
        host.connection.log_level = params.level
        return types.EmptyResult()

    async def _roots_changed(self, client: Client, *_: object) -> None:
        await asyncio.gather(*(upstream.roots_changed() for upstream in client.upstreams))
