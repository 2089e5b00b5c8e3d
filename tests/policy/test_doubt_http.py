"""The exceptions of real HTTP clients and vendors' SDKs, from a server on loopback."""

import asyncio
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import aiohttp
import anthropic
import botocore.config
import botocore.session
import httpx
import httpx2
import openai
import pytest
import requests
import stripe
import tenacity
import urllib3
from play import outcomes

from callsheet import Agent, ToolError, tool
from callsheet.mcp import MCP
from callsheet.policy.doubt import is_transient, leaves_doubt, says_no
from callsheet.testing import ScriptedModel, call

PATIENT, HASTY = 30, 0.05
RETRY_AFTER = {"Retry-After": "0"}
# Answers that are not whole HTTP responses.
DROP = b""
GARBAGE = b"no HTTP here\r\n\r\n"
CUT_SHORT = b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.answer_to(body)
        if isinstance(answer, bytes):
            self.wfile.write(answer)
        else:
            self.respond(*(answer if isinstance(answer, tuple) else [answer]))

    do_GET = do_POST

    def respond(self, status, headers=(), body=None):
        body = body or {"error": {"message": "Failed."}}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (usual | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Server(HTTPServer):
    """Gives its answers in turn, and refuses connections from the last one on."""

    def __init__(self, answers):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers = list(answers)
        self.requests = 0
        self.thread = threading.Thread(target=self.serve)
        if not answers:
            self.server_close()
        self.thread.start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # without the look-up of our own name
        self.server_port = self.socket.getsockname()[1]

    def serve(self):
        while self.answers:
            connection, address = self.socket.accept()
            with connection, suppress(OSError):
                Handler(connection, address, self)

    def answer_to(self, body):
        self.requests += 1
        if len(self.answers) == 1:
            self.server_close()
        return self.answers.pop(0) if self.answers else DROP

    def stop(self):
        if self.answers:
            self.answers = []
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", self.server_port)).close()
        self.thread.join()
        self.server_close()


class McpServer(Server):
    """Has one tool, `pay`, and gives its answers to the calls of it."""

    def answer_to(self, body):
        request = json.loads(body or "{}")
        reply = {"jsonrpc": "2.0", "id": request.get("id")}
        match request:
            case {"method": "tools/call"}:
                answer = super().answer_to(body)
                return (200, {}, reply | {"error": answer}) if isinstance(answer, dict) else answer
            case {"method": "initialize", "params": {"protocolVersion": version}}:
                result = {
                    "protocolVersion": version,
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "proxy", "version": "1"},
                }
            case {"method": "tools/list"}:
                hints = {"openWorldHint": False}
                pay = {"name": "pay", "inputSchema": {"type": "object"}, "annotations": hints}
                result = {"tools": [pay]}
            case {"id": _}:
                return 200, {}, reply | {"error": {"code": -32601, "message": "No such method."}}
            case _:
                return 202
        return 200, {}, reply | {"result": result}


@pytest.fixture(autouse=True)
def only_loopback_and_no_backoff(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


@pytest.fixture
def serve():
    servers = []

    def serve(*answers, kind=Server):
        servers.append(kind(answers))
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()


def with_urllib(url, timeout=PATIENT):
    try:
        with urllib.request.urlopen(url, b"{}", timeout) as response:
            response.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise


def with_http_client(url, timeout=PATIENT):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=timeout)) as link:
        link.request("POST", "/")
        with link.getresponse() as response:
            response.read()


def with_requests(url, timeout=PATIENT, retries=0, **retry):
    with requests.Session() as session:
        if retries:
            retry = urllib3.Retry(retries, allowed_methods=None, **retry)
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        response = session.post(url, timeout=timeout)
        response.raise_for_status()
        response.json()


def with_httpx(url, timeout=PATIENT, package=httpx):
    response = package.post(url, timeout=timeout, verify=False, follow_redirects=True)
    response.raise_for_status().json()


def with_httpx2(url, timeout=PATIENT):
    with_httpx(url, timeout, httpx2)


def with_async_httpx(url, timeout=PATIENT, connect=PATIENT):
    async def post():
        limits = httpx.Timeout(PATIENT, read=timeout, connect=connect)
        async with httpx.AsyncClient(timeout=limits, verify=False) as client:
            (await client.post(url, follow_redirects=True)).raise_for_status().json()

    asyncio.run(post())


def with_aiohttp(url, timeout=PATIENT, connect=PATIENT):
    async def post():
        limits = aiohttp.ClientTimeout(sock_connect=connect, sock_read=timeout)
        async with aiohttp.request("POST", url, timeout=limits, raise_for_status=True) as response:
            await response.json()

    asyncio.run(post())


def with_stripe(url, timeout=PATIENT, retries=0):
    with requests.Session() as session:
        stripe.StripeClient(
            "sk_test_dummy",
            base_addresses={"api": url},
            max_network_retries=retries,
            http_client=stripe.RequestsClient(timeout=timeout, session=session),
        ).v1.refunds.create({"charge": "ch_1"})


def with_openai(url, timeout=PATIENT, retries=0, sdk=openai.OpenAI):
    options = {"base_url": url, "api_key": "dummy", "timeout": timeout, "max_retries": retries}
    with sdk(**options, http_client=httpx2.Client(verify=False)) as client:
        client.post("/batches", body={}, cast_to=object)


def with_anthropic(url, timeout=PATIENT, retries=0):
    with_openai(url, timeout, retries, anthropic.Anthropic)


aws_session = cache(botocore.session.Session)


def with_botocore(url, timeout=PATIENT, retries=0):
    config = botocore.config.Config(
        connect_timeout=timeout,
        read_timeout=timeout,
        retries={"mode": "standard", "max_attempts": retries},
    )
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = aws_session().create_client(
        "sqs", "us-east-1", endpoint_url=url, config=config, **keys
    )
    with closing(client):
        client.send_message(QueueUrl=f"{url}/queue", MessageBody="Pay.")


def with_curl(url, timeout=PATIENT, options=()):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    command = ["curl", "-q", "-fsS", "-m", str(timeout), "-d", "{}", *options, url]
    subprocess.run(command, check=True, capture_output=True)


def with_tenacity(url, retries):
    attempts = tenacity.stop_after_attempt(retries + 1)
    tenacity.Retrying(stop=attempts, reraise=True)(with_requests, url)


LIBRARIES = [with_urllib, with_requests, with_httpx, with_httpx2, with_async_httpx, with_aiohttp]
SDKS = [with_stripe, with_openai, with_anthropic, with_botocore]
EVERY_CLIENT = [*LIBRARIES, *SDKS, with_curl, with_http_client]


def twice(request, tools):
    return Agent(ScriptedModel(request, request, "Done."), [tools]).run("Go.")


def failure(send, server, **options):
    with pytest.raises(Exception) as raised:
        send(server.url, **options)
    assert not server.answers, f"the client did not make every request: {raised.value!r}"
    return raised.value


@pytest.mark.parametrize("send", [*LIBRARIES, *SDKS, with_curl])
def test_only_a_status_that_is_a_refusal_leaves_no_doubt(serve, send):
    expected = {400: False, 404: False, 429: False, 501: False}
    expected |= {408: True, 500: True, 503: True, 504: True, 524: True}
    assert {status: leaves_doubt(failure(send, serve(status))) for status in expected} == expected


@pytest.mark.parametrize("send", [*LIBRARIES, *SDKS])
def test_a_server_that_says_when_to_return_has_refused(serve, send):
    error = failure(send, serve((503, RETRY_AFTER)))
    assert not leaves_doubt(error)
    assert is_transient(error)


@pytest.mark.parametrize("send", EVERY_CLIENT)
def test_a_refused_connection_leaves_no_doubt(serve, send):
    assert not leaves_doubt(failure(send, serve()))


@pytest.mark.parametrize("send", EVERY_CLIENT)
def test_an_answer_that_is_lost_late_or_broken_leaves_doubt(serve, send):
    for answer in (DROP, GARBAGE, CUT_SHORT):
        assert leaves_doubt(failure(send, serve(answer))), answer
    # The kernel takes the request, and no one ever reads it.
    with socket.create_server(("127.0.0.1", 0)) as deaf, pytest.raises(Exception) as raised:
        send(f"http://127.0.0.1:{deaf.getsockname()[1]}", timeout=HASTY)
    assert leaves_doubt(raised.value)


@pytest.mark.parametrize("send", [with_requests, with_httpx, with_aiohttp, with_stripe])
def test_a_success_that_cannot_be_parsed_leaves_doubt(serve, send):
    assert leaves_doubt(failure(send, serve((200, {}, b"<html>"))))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a full backlog to ignore connections")
@pytest.mark.parametrize("send", [*LIBRARIES, *SDKS, with_http_client])
def test_a_timeout_while_connecting_leaves_no_doubt(send):
    limit = "connect" if send in (with_async_httpx, with_aiohttp) else "timeout"
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        address = full.getsockname()
        with socket.create_connection(address), pytest.raises(Exception) as raised:
            send(f"http://127.0.0.1:{address[1]}", **{limit: HASTY})
    assert not leaves_doubt(raised.value)
    assert is_transient(raised.value)


@pytest.mark.parametrize("send", [*LIBRARIES, with_curl])
def test_a_failed_tls_handshake_leaves_no_doubt(send):
    def answer_in_plain_text():
        with plain.accept()[0] as connection:
            connection.recv(9999)
            connection.sendall(GARBAGE)

    with socket.create_server(("127.0.0.1", 0)) as plain:
        threading.Thread(target=answer_in_plain_text, daemon=True).start()
        with pytest.raises(Exception) as raised:
            send(f"https://127.0.0.1:{plain.getsockname()[1]}")
    assert not leaves_doubt(raised.value)


@pytest.mark.parametrize("send", LIBRARIES)
def test_a_url_that_cannot_be_used_leaves_no_doubt(send):
    with pytest.raises(Exception) as raised:
        send("nothing://127.0.0.1")
    assert not leaves_doubt(raised.value)


@pytest.mark.parametrize("send", [with_requests, with_tenacity, *SDKS])
def test_a_refused_retry_does_not_speak_for_the_first_attempt(serve, send):
    assert leaves_doubt(failure(send, serve(DROP), retries=1))
    in_use = (409, {}, {"error": {"code": "idempotency_key_in_use"}})
    assert leaves_doubt(failure(send, serve(DROP, in_use), retries=1))
    assert not leaves_doubt(failure(send, serve(400), retries=0))


@pytest.mark.parametrize(
    ("answers", "doubt"),
    [
        ([], False),
        ([429, 429, 429], False),
        ([429, 400], False),
        ([429], False),
        ([500, 500, 500], True),
        ([500, 429, 429], True),
        ([500, 400], True),
        ([500], True),
    ],
)
def test_each_attempt_that_urllib3_made_is_judged(serve, answers, doubt):
    error = failure(with_requests, serve(*answers), retries=2, status_forcelist=[429, 500])
    assert leaves_doubt(error) is doubt


@pytest.mark.parametrize("send", [*LIBRARIES, partial(with_curl, options=["-L"])])
def test_a_refusal_after_see_other_is_not_a_refusal_of_the_write(serve, send):
    see_other = (303, {"Location": "/receipt"})
    assert leaves_doubt(failure(send, serve(see_other, 404)))
    assert leaves_doubt(failure(send, serve(see_other)))


@pytest.mark.parametrize("send", [with_requests, with_httpx, with_aiohttp])
def test_a_refusal_at_the_address_that_a_request_was_moved_to_is_one(serve, send):
    assert not leaves_doubt(failure(send, serve((307, {"Location": "/new"}), 404)))


def test_curl_proves_nothing_when_it_sends_two_requests(serve):
    server = serve(200)
    assert leaves_doubt(failure(with_curl, server, options=[server.url]))


@pytest.mark.parametrize("send", [with_urllib, with_requests, with_httpx, with_aiohttp])
def test_a_fallback_and_the_request_before_it_are_both_judged(serve, send):
    def doubt(first, second):
        def with_fallback(url):
            try:
                send(url)
            except Exception:
                send(serve(*second).url)

        return leaves_doubt(failure(with_fallback, serve(*first)))

    assert doubt([DROP], []) and doubt([], [DROP]) and doubt([500], [400])
    assert not doubt([], [400])


@pytest.mark.parametrize("send", [with_urllib, with_requests, with_aiohttp, with_stripe])
def test_of_failed_look_ups_only_not_found_says_no(serve, send):
    def verdict(*answers):
        error = ToolError("There is no such refund.")
        error.__cause__ = failure(send, serve(*answers))
        return says_no(error)

    assert verdict(404)
    assert not any([verdict(), verdict(DROP), verdict(401), verdict(429), verdict(500)])


@pytest.mark.parametrize(
    ("send", "answer", "expected", "sent"),
    [
        (with_stripe, 504, ["unknown"], 1),
        (with_curl, DROP, ["unknown"], 1),
        (with_stripe, 402, ["error", "ok"], 2),
    ],
)
def test_a_once_write_is_sent_again_only_after_a_refusal(serve, send, answer, expected, sent):
    server = serve(answer, 200)

    @tool(once="{order}")
    def refund(order: str):
        try:
            send(server.url)
        except Exception:
            raise ToolError("The refund failed.") from None

    run = twice(call("refund", order="A"), refund)
    assert (outcomes(run)[: len(expected)], server.requests) == (expected, sent)


def rpc_error(code, message="Failed."):
    return {"code": code, "message": message}


@pytest.mark.parametrize(
    ("answer", "doubt"),
    [
        (rpc_error(-32001, "Request timed out"), True),
        (rpc_error(-32603), True),
        (rpc_error(-32602, "Invalid tools/call result: no content"), True),
        (500, True),
        (503, True),
        (504, True),
        (524, True),
        (202, True),
        ((200, {"Content-Type": "text/html"}), True),
        (rpc_error(-32602), False),
        (rpc_error(-32601), False),
        (401, False),
        (429, False),
    ],
    ids=str,
)
def test_an_mcp_write_is_sent_again_only_after_a_refusal(serve, answer, doubt):
    server = serve(answer, answer, DROP, kind=McpServer)
    with MCP(url=server.url, trusted=True) as proxy:
        run = twice(call("pay"), proxy)
    expected = (["unknown", None], 1) if doubt else (["error", "error"], 2)
    assert (outcomes(run), server.requests) == expected
