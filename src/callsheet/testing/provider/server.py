"""`LoopbackProvider`: an HTTP server that answers from a script, in each provider's protocol."""

import json
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Lock, Thread
from typing import Any, NamedTuple, Self, TypeAlias
from urllib.parse import urlsplit

from callsheet.errors import UsageError
from callsheet.messages import ToolCall
from callsheet.providers.model import Model
from callsheet.testing.provider.anthropic import Anthropic
from callsheet.testing.provider.chat import Chat
from callsheet.testing.provider.converse import Converse
from callsheet.testing.provider.gemini import Gemini
from callsheet.testing.provider.protocol import Rejected, Turn, WireProtocol, require
from callsheet.testing.provider.responses import Responses
from callsheet.text import JsonObject

_Part: TypeAlias = str | ToolCall

_CHARS_PER_TOKEN = 4
_EVENT_STREAM = "application/vnd.amazon.eventstream"
_POLL_SECONDS = 0.005  # how soon the server notices that it should stop


class LoopbackProvider:
    """A fake provider on 127.0.0.1, for tests that go through real HTTP.

    It runs inside a `with` block, and answers each request with its next step. A request that a
    real provider would refuse gets a 400 and uses no step. The block ends in `AssertionError` if
    steps are unused, or ran out.

    Args:
        *steps: One for each request: a text, a `call(...)`, or a list of those for one reply.
    """

    def __init__(self, *steps: _Part | Sequence[_Part]) -> None:
        self._responder = _Responder([_as_parts(step) for step in steps])
        self._server: _Server | None = None

    @property
    def requests(self) -> list[JsonObject]:
        """The body of every request so far, refused ones too, oldest first."""
        return self._responder.requests

    @property
    def url(self) -> str:
        """The server's address, like `http://127.0.0.1:PORT`. It exists only inside the block."""
        return f"http://127.0.0.1:{self._running().server_address[1]}"

    def base_url(self, protocol: str) -> str:
        """The `base_url` to give a vendor's SDK.

        Args:
            protocol: `"anthropic"`, `"openai"`, `"openai-chat"`, `"gemini"` or `"bedrock"`.
        """
        return self.url + self._wire_protocol(protocol).base_path

    def model(self, protocol: str, **options: Any) -> Model:
        """A `Model` that sends its requests to this server, with a dummy key.

        Args:
            protocol: As for `base_url`. Write `"PROTOCOL:NAME"` to choose the model's name.
            **options: Further arguments for `Model`.
        """
        protocol, _, name = protocol.partition(":")
        name = name or self._wire_protocol(protocol).default_model
        options = {"api_key": "loopback-key", **options}  # never the environment's real key
        return Model(f"{protocol}:{name}", base_url=self.base_url(protocol), **options)

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), partial(_Handler, self._responder))
        Thread(target=self._server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._running() as server:
            server.shutdown()
        self._server = None
        if exception[0] is None:
            self._responder.assert_finished()

    def _running(self) -> "_Server":
        if self._server is None:
            raise UsageError("The server is not running. Use it inside `with LoopbackProvider():`.")
        return self._server

    def _wire_protocol(self, protocol: str) -> WireProtocol | Converse:
        protocols = self._responder.protocols
        if protocol not in protocols:
            raise UsageError(f"{protocol!r} is not a protocol. Use one of {', '.join(protocols)}.")
        return protocols[protocol]


class _Response(NamedTuple):
    status: int
    content: str | bytes
    content_type: str = "application/json"


class _Responder:
    """Checks each request and answers it. All protocols take steps from one script."""

    def __init__(self, steps: Sequence[Sequence[_Part]]) -> None:
        self.requests: list[JsonObject] = []
        self.protocols: dict[str, WireProtocol | Converse] = {
            "anthropic": Anthropic(),
            "openai": Responses(),
            "openai-chat": Chat(),
            "gemini": Gemini(),
            "bedrock": Converse(),
        }
        self._steps = deque(steps)
        self._overrun: str | None = None
        self._lock = Lock()

    def assert_finished(self) -> None:
        if self._overrun:
            raise AssertionError(self._overrun)
        if unused := self._steps:
            raise AssertionError(f"The script has {len(unused)} unused step(s): {list(unused)}")

    def respond(self, path: str, body: bytes) -> _Response:
        for wire in self.protocols.values():
            if route := re.fullmatch(wire.route, path):
                try:
                    with self._lock:
                        return self._answer(wire, self._parse_and_check(wire, body, route))
                except Rejected as rejection:
                    return _Response(400, json.dumps(wire.error(str(rejection))))
        return _Response(404, json.dumps({"error": {"message": f"Nothing is served at {path}."}}))

    def _parse_and_check(
        self, wire: WireProtocol | Converse, body: bytes, route: re.Match[str]
    ) -> JsonObject:
        try:
            self.requests.append(json.loads(body))
            request: JsonObject = self.requests[-1] | route.groupdict()
            require(request["model"], "model cannot be empty.")
            wire.check(request)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Rejected(f"Malformed request: {type(error).__name__}: {error}") from error
        return request

    def _answer(self, wire: WireProtocol | Converse, request: JsonObject) -> _Response:
        number = len(self.requests)
        if not self._steps:
            self._overrun = f"The script has no step for request {number}."
            raise Rejected(self._overrun)
        reply = wire.reply(request, _turn(self._steps.popleft(), request, number))
        if not request.get("stream"):
            return _Response(200, json.dumps(reply))
        if isinstance(wire, Converse):
            return _Response(200, b"".join(wire.stream(reply)), _EVENT_STREAM)
        return _Response(200, "".join(wire.stream(reply)), "text/event-stream")


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, responder: _Responder, *connection: Any) -> None:
        self._responder = responder
        super().__init__(*connection)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self._responder.respond(urlsplit(self.path).path, body)
        content = response.content
        content = content.encode() if isinstance(content, str) else content
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: object) -> None:
        """Keep the tests' output clean."""


def _as_parts(step: _Part | Sequence[_Part]) -> Sequence[_Part]:
    parts: Sequence[Any] = step if isinstance(step, list | tuple) else [step]
    if not all(isinstance(part, str | ToolCall) for part in parts):
        raise UsageError(
            f"{step!r} is not a step. Give a text, a call(...) or a list of those. "
            "ScriptedModel also plays replies, exceptions and functions."
        )
    return parts


def _turn(parts: Sequence[_Part], request: JsonObject, number: int) -> Turn:
    calls = [part for part in parts if isinstance(part, ToolCall)]
    return Turn(
        number,
        request["model"],
        text="".join(part for part in parts if isinstance(part, str)),
        calls=tuple(replace(c, id=c.id or f"call_{number}_{n}") for n, c in enumerate(calls, 1)),
        input_tokens=len(repr(request)) // _CHARS_PER_TOKEN + 1,
        output_tokens=len(repr(parts)) // _CHARS_PER_TOKEN + 1,
    )
