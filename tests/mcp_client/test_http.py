"""Lists, failures and sign-in over HTTP, against a server on loopback."""

import asyncio
import os
import stat
from base64 import b64encode
from urllib.request import urlopen

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback
from mcp_client.stubs import entries, names, use
from yarl import URL

from callsheet import Agent, ToolError
from callsheet.testing import ScriptedModel, call

FRESH = {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "private"}


class Site:
    """A server on the newest revision, with its authorization server. Tests set its attributes."""

    def __init__(self):
        self.capabilities = {"tools": {}}
        self.list_tools = lambda cursor: {"tools": entries("save")}
        self.call_tool = lambda: {"content": []}
        self.needs_token, self.token, self.issuer_path, self.consents = False, None, "", True
        self.heard, self.grants, self.sign_in_seconds = [], [], 0
        self.refresh = {"refresh_token": "again"}
        self.app = web.Application()
        self.app.router.add_post("/mcp", self.mcp)
        self.app.router.add_get("/.well-known/oauth-protected-resource/mcp", self.resource)
        self.app.router.add_get("/.well-known/oauth-authorization-server{_:.*}", self.metadata)
        self.app.router.add_post("/register", self.register)
        self.app.router.add_get("/authorize", self.authorize)
        self.app.router.add_post("/token", self.grant)

    async def mcp(self, request):
        if self.needs_token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        message = await request.json()
        self.heard.append(method := message["method"])
        if method == "server/discover":
            answer = {"supportedVersions": ["2026-07-28"], "capabilities": self.capabilities}
        elif method == "tools/list":
            answer = self.list_tools(message["params"].get("cursor"))
        else:
            answer = self.call_tool() if method == "tools/call" else -32601
        if isinstance(answer, web.Response):
            return answer
        is_error = isinstance(answer, int)
        reply = (
            {"error": {"code": answer, "message": "No."}}
            if is_error
            else {"result": FRESH | answer}
        )
        return web.json_response({"jsonrpc": "2.0", "id": message.get("id"), **reply})

    async def resource(self, _):
        issuers = [self.origin + self.issuer_path]
        return web.json_response({"resource": self.url, "authorization_servers": issuers})

    async def metadata(self, _):
        return web.json_response(
            {
                "issuer": self.origin + self.issuer_path,
                "authorization_endpoint": f"{self.origin}/authorize",
                "token_endpoint": f"{self.origin}/token",
                "registration_endpoint": f"{self.origin}/register",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
        )

    async def register(self, request):
        return web.json_response(await request.json() | {"client_id": "new"}, status=201)

    async def authorize(self, request):
        await asyncio.sleep(self.sign_in_seconds)
        verdict = {"code": "granted"} if self.consents else {"error": "access_denied"}
        back = URL(request.query["redirect_uri"]).with_query(
            state=request.query["state"], **verdict
        )
        raise web.HTTPFound(back)

    async def grant(self, request):
        self.grants.append({**await request.post(), "login": request.headers.get("Authorization")})
        self.token = f"token-{len(self.grants)}"
        tokens = {"access_token": self.token, "token_type": "Bearer", **self.refresh}
        return web.json_response(tokens)


@pytest.fixture
async def site():
    site = Site()
    async with Loopback(site.app) as running:
        site.url = str(running.make_url("/mcp"))
        site.origin = site.url.removesuffix("/mcp")
        yield site


@pytest.fixture
def oauth(site, tmp_path):
    site.needs_token = True
    return {"folder": tmp_path / "tokens", "open_url": lambda url: urlopen(url, timeout=30).close()}


@pytest.mark.parametrize(
    ("lifetime", "announces", "listings"), [(60_000, False, 1), (0, False, 3), (0, True, 1)]
)
async def test_a_list_is_kept_as_long_as_the_server_allows(
    site, connect, lifetime, announces, listings
):
    site.capabilities = {"tools": {"listChanged": announces}}
    site.list_tools = lambda cursor: {"tools": entries("save"), "ttlMs": lifetime}
    server = connect(url=site.url)
    first, _, third = [await server.atools() for _ in range(3)]
    assert first is third
    assert site.heard.count("tools/list") == listings


async def test_the_page_that_expires_first_decides(site, connect):
    first = {"tools": entries("a"), "nextCursor": "more", "ttlMs": 0}
    site.list_tools = lambda cursor: {"tools": entries("b")} if cursor else first
    server = connect(url=site.url)
    await server.atools()
    first["tools"] = entries("c")
    assert names(await server.atools()) == ["b", "c"]


@pytest.mark.parametrize(
    ("second", "expected"),
    [({"tools": entries("b")}, ["a", "b"]), (-32602, ["a"]), (None, ["a"])],
    ids=["a page", "refused", "starts over"],
)
async def test_an_empty_cursor_is_followed(site, connect, caplog, second, expected):
    first = {"tools": entries("a"), "nextCursor": ""}
    site.list_tools = lambda cursor: first if cursor is None else second or first
    assert names(await connect(url=site.url).atools()) == expected
    assert not caplog.text


async def test_an_expired_cursor_starts_the_list_again(site, connect):
    answers = iter([{"tools": entries("a"), "nextCursor": "1"}, -32602, {"tools": entries("b")}])
    site.list_tools = lambda cursor: next(answers)
    assert names(await connect(url=site.url).atools()) == ["b"]


async def test_a_server_may_have_no_tools(site, connect, caplog):
    site.capabilities, site.list_tools = {"prompts": {}}, lambda cursor: -32601
    assert await connect(url=site.url).atools() == ()
    assert not caplog.text


async def test_a_tool_with_an_invalid_header_is_set_aside(site, connect, caplog):
    tools = [
        {"name": name, "inputSchema": {"properties": {"a": {"type": "string", "x-mcp-header": h}}}}
        for name, h in {"good": "Region", "bad": "A space"}.items()
    ]
    site.list_tools = lambda cursor: {"tools": tools}
    assert names(await connect(url=site.url).atools()) == ["good"]
    assert 'has a tool "bad", set aside' in caplog.text


def failed(text):
    return {"content": [{"type": "text", "text": text}], "isError": True}


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (lambda: -32001, "unknown"),
        (lambda: -32603, "unknown"),
        (lambda: -32602, "error"),
        (lambda: failed("Upstream: MCP error -32001: Request timed out"), "unknown"),
        (lambda: failed("MCP error -32602: Output validation error"), "unknown"),
        (lambda: failed("MCP error -32602: Input validation error"), "error"),
        (lambda: web.Response(status=401), "error"),
        (lambda: web.Response(status=413), "error"),
        (lambda: web.Response(status=408), "unknown"),
        (lambda: web.Response(status=504), "unknown"),
        (lambda: web.Response(status=503), "unknown"),
        (lambda: web.Response(status=503, headers={"Retry-After": "1"}), "error"),
    ],
)
async def test_a_failed_write_is_unknown_unless_it_was_refused(site, connect, answer, outcome):
    site.call_tool = answer
    run = await Agent(ScriptedModel(call("save"), "done"), [connect(url=site.url)]).arun("Save.")
    assert run.calls[0].outcome == outcome
    assert site.heard.count("tools/call") == 1


async def test_a_write_that_times_out_is_unknown(stub, connect):
    server = connect(stub("hang").command, overrides={"hang": {"timeout": 0.05}})
    run = await Agent(ScriptedModel(call("hang"), "done"), [server]).arun("Go.")
    assert run.calls[0].outcome == "unknown"


async def test_one_sign_in_is_kept_privately_and_refreshed(site, connect, oauth):
    assert names(await connect(url=site.url, oauth=oauth).atools()) == ["save"]
    [file] = oauth["folder"].iterdir()
    assert os.name != "posix" or stat.S_IMODE(file.stat().st_mode) == 0o600
    later = connect(url=site.url, oauth=oauth)
    await later.atools()
    assert len(site.grants) == 1
    site.token = "expired"
    await use(later, "save")
    assert [grant["grant_type"] for grant in site.grants] == ["authorization_code", "refresh_token"]
    assert site.heard.count("tools/call") == 1


async def test_no_token_file_is_made_for_a_server_that_asks_for_none(site, connect, oauth):
    site.needs_token = False
    assert names(await connect(url=site.url, oauth=oauth).atools()) == ["save"]
    assert not oauth["folder"].exists()


async def test_a_declined_sign_in_is_a_refusal(site, connect, oauth):
    site.needs_token = site.consents = False
    server = connect(url=site.url, oauth=oauth)
    await server.atools()
    site.needs_token = True
    with pytest.raises(ToolError, match="signing in failed") as raised:
        await use(server, "save")
    assert not raised.value.unknown


@pytest.mark.slow
async def test_the_time_that_a_sign_in_takes_does_not_count(site, connect, oauth, monkeypatch):
    monkeypatch.setattr("callsheet.mcp.connection.START_SECONDS", 2)
    monkeypatch.setattr("callsheet.mcp.remote.STARTUP_WAIT_SECONDS", 2)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    site.sign_in_seconds = 3
    assert names(await connect(url=site.url, oauth=oauth).atools()) == ["save"]


async def test_a_secret_goes_only_to_the_first_authorization_server(site, connect, oauth, caplog):
    site.refresh = {}
    oauth |= {"client_id": "ours", "client_secret": "hunter2"}
    await connect(url=site.url, oauth=oauth).atools()
    assert site.grants[0]["login"] == f"Basic {b64encode(b'ours:hunter2').decode()}"
    site.issuer_path, site.token = "/other", "expired"
    assert await connect(url=site.url, oauth=oauth).atools() == ()
    assert 'name it as the "issuer"' in caplog.text
    assert len(site.grants) == 1
