"""The viewer's HTTP server and its access checks."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from callsheet.errors import CallsheetError, UsageError
from callsheet.store import Store
from callsheet.text import JsonObject
from callsheet.viewer.api import Api
from callsheet.viewer.fields import InvalidEdit

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_MAX_BODY_BYTES = 16 * 2**20
_TYPES = {".css": "text/css", ".js": "text/javascript", ".html": "text/html"}


async def serve(store: Store, port: int, by: str | None, announce: Callable[[str], None]) -> None:
    """Serve on loopback until cancelled. `announce` gets the page's address, with its token."""
    await store.aruns(limit=1)  # fail at start-up if the store cannot be read
    token = secrets.token_urlsafe(24)
    # The access log is off because the page's address contains the token.
    runner = web.AppRunner(_application(Api(store, by), token), access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise UsageError(
                f"Cannot listen on port {port}. Choose another with --port."
            ) from error
        announce(f"http://127.0.0.1:{runner.addresses[0][1]}/?token={token}")
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _application(api: Api, token: str) -> web.Application:
    app = web.Application(middlewares=[_guard(token)], client_max_size=_MAX_BODY_BYTES)
    for read in (api.inbox, api.card, api.runs, api.run, api.detail, api.clients, api.tools):
        app.router.add_get(f"/api/{read.__name__}", _as_json(read))
    for action in (api.decide, api.settle, api.stop, api.clear_taint):
        app.router.add_post(f"/api/{action.__name__}", _as_json(action))
    for file in _STATIC.iterdir():
        app.router.add_get("/" if file.suffix == ".html" else f"/static/{file.name}", _asset(file))
    return app


def _as_json(endpoint: Callable[[web.Request], Awaitable[JsonObject]]) -> Handler:
    async def send(request: web.Request) -> web.Response:
        return web.json_response(await endpoint(request))

    return send


def _asset(file: Path) -> Handler:
    text = file.read_text("utf-8")

    async def send(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=_TYPES[file.suffix])

    return send


def _guard(token: str) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            refusal = _refusal(request, token)
            response = await handler(request) if refusal is None else refusal
        except InvalidEdit as error:
            body = {"error": str(error), "problems": error.problems}
            response = web.json_response(body, status=400)
        except CallsheetError as error:
            status = 400 if isinstance(error, UsageError) else 503
            response = web.json_response({"error": str(error)}, status=status)
        except web.HTTPClientError as error:
            response = web.json_response({"error": error.text}, status=error.status)
        response.headers.update(_HEADERS)
        return response

    return guard


def _refusal(request: web.Request, token: str) -> web.Response | None:
    """Return an error response unless the request comes from our own page, with the token."""
    # Listening on loopback is not enough: another site can point its name there (DNS rebinding).
    host = request.headers.get("Host", "")
    is_local = host.partition(":")[0] in ("127.0.0.1", "localhost")
    if not is_local or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        return web.json_response({"error": "Only this page may ask."}, status=403)
    # The page's own files hold no data. Without the token it loads, and says what is wrong.
    if request.path == "/" or request.path.startswith("/static/"):
        return None
    # The token is not kept in a cookie, since a browser sends those to every port of a host.
    sent = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if not secrets.compare_digest(sent.encode(errors="replace"), token.encode()):
        remedy = (
            "This tab's address has no valid token, as each start of the viewer makes a new one. "
            "Open the address that `callsheet ui` printed last."
        )
        return web.json_response({"error": remedy}, status=401)
    return None
