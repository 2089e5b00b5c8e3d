"""A Chat Completions server on loopback that does what each conversation's prompt orders.

The prompt is a JSON object with the fields of `Order`. The server keeps no state, and has a
process of its own so that its time, memory and sockets are not the client's.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from aiohttp import web

_PIECE_CHARS = 16


@dataclass(frozen=True)
class Order:
    """`turns` replies of `calls` calls each, then `text` characters, or else the `fault`.

    A call has the `arguments`, a serial number `n`, and a `text` of `padding` characters.
    """

    tool: str
    turns: int = 1
    calls: int = 1
    arguments: dict[str, Any] = field(default_factory=dict)
    padding: int = 0
    text: int = 20
    fault: Literal["refuse", "drop", "stall"] | None = None


@contextmanager
def serving() -> Iterator[str]:
    """The base URL of a new server."""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, text=True) as server:
        assert server.stdout is not None
        yield server.stdout.readline().strip()


async def _answer(request: web.Request) -> web.StreamResponse:
    messages = (await request.json())["messages"]
    order = Order(**json.loads(messages[0]["content"]))
    turn = sum(message["role"] == "assistant" for message in messages)
    fault = order.fault if turn == order.turns else None
    if fault == "refuse":
        return web.json_response({"error": {"message": "Refused."}}, status=400)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionResetError):  # the run was cancelled
        await response.prepare(request)
        await response.write("".join(_event({"delta": d}) for d in _deltas(order, turn)).encode())
        if fault == "stall":
            await asyncio.Event().wait()
        if fault == "drop" and request.transport:
            request.transport.close()
        else:
            await response.write(_event({"finish_reason": "stop"}).encode())
    return response


def _deltas(order: Order, turn: int) -> Iterator[dict[str, Any]]:
    if turn == order.turns:
        yield from ({"content": piece} for piece in _pieces(_words(order.text)))
        return
    for index in range(order.calls):
        n = turn * order.calls + index
        yield {"tool_calls": [{"index": index, "id": f"c{n}", "function": {"name": order.tool}}]}
        padding = {"text": _words(order.padding)} if order.padding else {}
        for piece in _pieces(json.dumps({"n": n, **padding, **order.arguments})):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _event(choice: dict[str, Any]) -> str:
    return f"data: {json.dumps({'choices': [choice]})}\n\n"


def _words(chars: int) -> str:
    return "word " * (chars // 5)


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE_CHARS] for start in range(0, len(text), _PIECE_CHARS)]


async def _serve() -> None:
    app = web.Application(client_max_size=2**30)
    app.router.add_post("/chat/completions", _answer)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # which ends when the parent does


if __name__ == "__main__":
    asyncio.run(_serve())
