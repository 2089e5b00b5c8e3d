"""A server on stdio, or on Streamable HTTP."""

import hmac
import socket
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any, TextIO

import anyio
import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from callsheet.errors import UsageError

_GRACE_SECONDS = 5


async def serve_stdio(server: Server[Any], stdout: TextIO) -> None:
    """Serve until stdin closes. Nothing else may write to `stdout`."""
    async with stdio_server(stdout=anyio.wrap_file(stdout)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def serve_http(
    server: Server[Any], host: str, port: int, token: str, announce: Callable[[str], None]
) -> None:
    """Serve until a signal comes. `announce` is given the URL once it can be connected to."""
    app = http_app(server, host, token)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS)
    with _listen(host, port) as listener:
        announce(f"http://{_in_url(host)}:{listener.getsockname()[1]}/mcp")
        await uvicorn.Server(config).serve([listener])


def http_app(server: Server[Any], host: str, token: str) -> ASGIApp:
    is_local = _is_loopback(host)
    if not (is_local or token):
        raise UsageError(
            f"On {host!r}, other machines could call these tools. Set CALLSHEET_TOKEN to a long "
            "random secret, or leave out --host."
        )
    names = [f"{name}:*" for name in ("localhost", "127.0.0.1", "[::1]", _in_url(host))]
    security = TransportSecuritySettings(
        validate_host=is_local,  # elsewhere we cannot know our names, and the token stands guard
        allowed_hosts=names,
        allowed_origins=[f"http://{name}" for name in names] if is_local else [],
    )
    app = server.streamable_http_app(transport_security=security)
    return _requiring(token, app) if token else app


def _requiring(token: str, app: ASGIApp) -> ASGIApp:
    refuse = PlainTextResponse(
        "Send the server's token as: Authorization: Bearer TOKEN",
        status_code=401,
        headers={"WWW-Authenticate": "Bearer"},
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_allowed = scope["type"] == "lifespan" or _bears(token, scope)
        await (app if is_allowed else refuse)(scope, receive, send)

    return guarded


def _bears(token: str, scope: Scope) -> bool:
    scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given, token.encode())


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(f"Cannot listen: {error.strerror}. Change --host or --port.") from error


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host
