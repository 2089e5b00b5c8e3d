"""A scripted HTTP server on loopback, builders for its replies, and the codecs without a server.

with Server(chat_reply(calls=[("c1", "ping", {})]), chat_reply("Done.")) as server:
    model = server.model("openai-chat")
    ...
    assert server.bodies[1]["messages"][-1]["role"] == "tool"
"""

import json
import socket
import ssl
import threading
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from email.message import Message
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from callsheet.providers.backend import Choice
from callsheet.providers.codec import Settings
from callsheet.providers.model import Model
from callsheet.providers.presets import PRESETS
from callsheet.providers.reader import ReplyReader
from callsheet.providers.writer import RequestWriter, encode_opening

KEY = "sk-test-0123456789"
DROP = object()  # among chunks: cut the connection
STALL = object()  # among chunks: fall silent until the server closes


@dataclass(frozen=True)
class Response:
    """A chunk is bytes, `DROP`, `STALL`, or a function to call before going on, like a wait."""

    chunks: list
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)

    @property
    def body(self):
        return b"".join(self.chunks)

    def until(self, marker, *then):
        """The chunks before the first that holds `marker`, followed by `then`."""
        return replace(self, chunks=[*self.chunks[: self._find(marker)], *then])

    def pausing(self, marker, wait):
        """The same response, calling `wait` before the first chunk that holds `marker`."""
        at = self._find(marker)
        return replace(self, chunks=[*self.chunks[:at], wait, *self.chunks[at:]])

    def _find(self, marker):
        return [isinstance(chunk, bytes) and marker in chunk for chunk in self.chunks].index(True)


@dataclass(frozen=True)
class Request:
    path: str
    headers: Message
    raw: bytes
    client_port: int


class Server(ThreadingTCPServer):
    """Answers each request with the next response of its script, or with 400 past the end."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script = deque(script)
        self.requests = []
        self.closing = threading.Event()
        self.hangups = threading.Semaphore(0)  # released as each connection ends
        self._connections = []

    @property
    def bodies(self):
        return [json.loads(request.raw) for request in self.requests]

    def model(self, protocol, **options):
        return Model(f"{protocol}:test", **{"base_url": self.url, "api_key": KEY, **options})

    @contextmanager
    def with_tls(self):
        """Serve HTTPS. Gives the server, and the PEM file of its private authority."""
        import trustme

        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = self.url.replace("http", "https")
        with self, authority.cert_pem.tempfile() as pem:
            yield self, pem

    def process_request(self, request, client_address):
        self._connections.append(request)
        super().process_request(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()
        self.server.hangups.release()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(Request(self.path, self.headers, raw, self.client_address[1]))
        script = self.server.script
        response = script.popleft() if script else error(400, "The script has no more replies")
        self.send_response(response.status)
        headers = {"Content-Type": response.content_type, "Transfer-Encoding": "chunked"}
        for name, value in (headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in [*filter(None, response.chunks), b""]:
            if chunk is STALL:
                self.server.closing.wait()
            if chunk is STALL or chunk is DROP:
                self.close_connection = True
                return
            if callable(chunk):
                chunk()
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    do_GET = do_POST

    def log_message(self, *_):
        pass


def whole(body, status=200, headers=None):
    return Response([json.dumps(body).encode()], status, "application/json", headers or {})


def sse(*events):
    """One chunk for each event, which is a JSON value or the text of its data."""
    return Response([f"data: {_text(event)}\n\n".encode() for event in events])


def error(status, message="It failed", headers=None, **details):
    return whole({"error": {"message": message, **details}}, status, headers)


def anthropic_reply(text="", calls=(), *, stop=None, blocks=(), stream=True):
    """A call is `(id, name, arguments)`, the last a dict or raw text. `blocks` come first."""
    content = [*blocks, *([{"type": "text", "text": text}] if text else [])]
    content += [{"type": "tool_use", "id": i, "name": name, "input": a} for i, name, a in calls]
    stop = stop or ("tool_use" if calls else "end_turn")
    usage = {"input_tokens": 10, "output_tokens": 5}
    message = {"type": "message", "role": "assistant", "model": "test", "usage": usage}
    if not stream:
        return whole(message | {"content": content, "stop_reason": stop})
    return sse(
        {"type": "message_start", "message": message | {"content": []}},
        *(event for index, block in enumerate(content) for event in _block_events(index, block)),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    )


def chat_reply(text="", calls=(), *, stop=None, stream=True):
    """A call is `(id, name, arguments)`, the last a dict or raw text."""
    stop = stop or ("tool_calls" if calls else "stop")
    if not stream:
        message = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [chat_call(None, *call)["tool_calls"][0] for call in calls]
        return whole(_chat_event({"message": message, "finish_reason": stop}) | _CHAT_USAGE)
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text))]
    for index, (call_id, name, arguments) in enumerate(calls):
        deltas.append(chat_call(index, call_id, name, ""))
        deltas += [chat_call(index, arguments=piece) for piece in _pieces(_text(arguments))]
    return chat_stream(*deltas, stop=stop)


def chat_stream(*deltas, stop="tool_calls"):
    return sse(
        *(_chat_event({"delta": delta}) for delta in deltas),
        _chat_event({"delta": {}, "finish_reason": stop}),
        {"choices": [], **_CHAT_USAGE},
        "[DONE]",
    )


def chat_call(index=None, call_id=None, name=None, arguments=None):
    """A delta with one fragment of a call. Whatever is `None` is left out."""
    function = _given(name=name, arguments=None if arguments is None else _text(arguments))
    kind = "function" if name else None
    return {"tool_calls": [_given(index=index, id=call_id, type=kind, function=function)]}


def decode(protocol, response, rng=None):
    """The reply in a response and the deltas before it, read whole or in random chunks."""
    reader = ReplyReader(PRESETS[protocol].codec(Settings("test")), protocol, response.content_type)
    body, deltas, start = response.body, [], 0
    while start < len(body):
        end = start + (rng.choice([1, 2, 3, 17, 90, 700]) if rng else len(body))
        deltas += reader.feed(body[start:end])
        start = end
    last, reply = reader.finish()
    return reply, deltas + last


def encode(protocol, messages, *, tools=(), choice=None, instructions=None):
    """The body of the request that carries these messages."""
    codec = PRESETS[protocol].codec(Settings("test"))
    opening = encode_opening(codec, instructions, codec.tools(tools, ()))
    writer = RequestWriter(codec, protocol, opening, has_tools=bool(tools))
    return json.loads(writer.body(messages, choice or Choice()).decode())


REPLIES = {"anthropic": anthropic_reply, "openai-chat": chat_reply}

_CHAT_USAGE = {"usage": {"prompt_tokens": 10, "completion_tokens": 5}}
_ANTHROPIC_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "signature": ("signature_delta", "signature"),
    "input": ("input_json_delta", "partial_json"),
}


def _block_events(index, block):
    streamed = [name for name in _ANTHROPIC_DELTAS if name in block]
    start = block | {name: {} if name == "input" else "" for name in streamed}
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for name in streamed:
        kind, key = _ANTHROPIC_DELTAS[name]
        for piece in _pieces(_text(block[name])):
            delta = {"type": kind, key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def _chat_event(choice):
    return {"model": "test", "choices": [{"index": 0, **choice}]}


def _pieces(text, size=8):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _given(**fields):
    return {name: value for name, value in fields.items() if value is not None}
