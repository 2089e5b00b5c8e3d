"""Chat Completions replies, whole and as server-sent events."""

import json
from typing import Any

from aiohttp import web

Json = dict[str, Any]

PIECE = 8  # Characters in an event
ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


def prompt_of(body: Json) -> str:
    """The last user message. A runtime may put its own ahead of the prompt."""
    return next(each["content"] for each in reversed(body["messages"]) if each["role"] == "user")


def call(call_id: str, name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def whole(text: str, calls: list[Json], finish: str) -> web.Response:
    message = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = calls
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return web.json_response(
        {**ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": USAGE}
    )


def streamed(text: str, calls: list[Json], finish: str, piece: int = PIECE) -> list[bytes]:
    """The events of a reply, cut into parts between each call's name and its arguments."""
    parts = [_delta({"role": "assistant", "content": ""})]
    parts[0] += b"".join(_delta({"content": each}) for each in cut(text, piece))
    for index, each in enumerate(calls):
        function = each["function"]
        parts[-1] += _call_delta(index, {**each, "function": {**function, "arguments": ""}})
        deltas = ({"function": {"arguments": part}} for part in cut(function["arguments"], piece))
        parts.append(b"".join(_call_delta(index, delta) for delta in deltas))
    parts[-1] += ending(finish)
    return parts


def ending(finish: str) -> bytes:
    return _delta({}, finish) + _event(choices=[], usage=USAGE) + b"data: [DONE]\n\n"


async def open_stream(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


def cut(text: str, piece: int) -> list[str]:
    return [text[start : start + piece] for start in range(0, len(text), piece)]


def _call_delta(index: int, fields: Json) -> bytes:
    return _delta({"tool_calls": [{"index": index, **fields}]})


def _delta(delta: Json, finish: str | None = None) -> bytes:
    return _event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


def _event(**fields: object) -> bytes:
    chunk = {**ENVELOPE, "object": "chat.completion.chunk", **fields}
    return f"data: {json.dumps(chunk)}\n\n".encode()
