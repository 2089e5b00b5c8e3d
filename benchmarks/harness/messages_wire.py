"""Replies in Anthropic's Messages protocol, whole and as server-sent events.

They are made from the same parts as those of Chat Completions, and cut into the same pieces.
"""

import json

from aiohttp import web

from harness.wire import PIECE, Json, cut

STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use"}
USAGE = {"input_tokens": 100, "output_tokens": 20}


def text_of(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(each["text"] for each in content)


def results_of(body: Json) -> list[str]:
    contents = (each["content"] for each in body["messages"])
    blocks = (block for each in contents if isinstance(each, list) for block in each)
    return [text_of(block["content"]) for block in blocks if block["type"] == "tool_result"]


def whole(message_id: str, text: str, calls: list[Json], finish: str) -> web.Response:
    content = [{"type": "text", "text": text}] if text else []
    content += [_tool_use(each, json.loads(each["function"]["arguments"])) for each in calls]
    return web.json_response(_message(message_id, content, STOP_REASONS[finish]))


def streamed(message_id: str, text: str, calls: list[Json], finish: str) -> list[bytes]:
    """The events of a reply, cut into parts between each call's name and its arguments."""
    parts = [_event("message_start", message=_message(message_id, [], None))]
    if text:
        empty = {"type": "text", "text": ""}
        parts[0] += _event("content_block_start", index=0, content_block=empty)
        parts[0] += _rest_of_block(0, "text_delta", "text", text)
    for index, each in enumerate(calls, start=1 if text else 0):
        parts[-1] += _event("content_block_start", index=index, content_block=_tool_use(each, {}))
        arguments = each["function"]["arguments"]
        parts.append(_rest_of_block(index, "input_json_delta", "partial_json", arguments))
    delta = {"stop_reason": STOP_REASONS[finish], "stop_sequence": None}
    parts[-1] += _event("message_delta", delta=delta, usage=USAGE) + _event("message_stop")
    return parts


def _message(message_id: str, content: list[Json], stop_reason: str | None) -> Json:
    return {
        "id": message_id,
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": USAGE,
    }


def _tool_use(call: Json, given: Json) -> Json:
    return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": given}


def _rest_of_block(index: int, kind: str, field: str, text: str) -> bytes:
    deltas = ({"type": kind, field: piece} for piece in cut(text, PIECE))
    events = [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
    return b"".join(events) + _event("content_block_stop", index=index)


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
