"""Builders of generateContent responses."""

import json

from wire import Response, whole

_USAGE = {"promptTokenCount": 10, "candidatesTokenCount": 5}


def gemini_reply(text="", calls=(), *, stop=None, stream=True):
    """A call is `(id, name, arguments)`, the last a dict or raw text. The first is signed."""
    size = 8 if stream else len(text) or 1
    words = [{"text": text[start : start + size]} for start in range(0, len(text), size)]
    parts = [gemini_call(*call) for call in calls]
    if parts:
        parts[0]["thoughtSignature"] = "c2lnbmVk"
    return gemini_parts(*words, *parts, stop=stop or "STOP", stream=stream)


def gemini_parts(*parts, stop="STOP", stream=True, **metadata):
    """Streamed, each part is an event, and a last one has the reason and the `metadata`."""
    if not stream:
        return whole(gemini_event(*parts, finishReason=stop, **metadata))
    last = gemini_event({"text": ""}, finishReason=stop, **metadata)
    return gemini_stream(*map(gemini_event, parts), last)


def gemini_stream(*events):
    return Response([f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events])


def gemini_event(*parts, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "index": 0, **fields}
    return {"candidates": [candidate], "usageMetadata": _USAGE, "modelVersion": "test"}


def gemini_call(call_id, name, arguments):
    """Whatever is `None` is left out."""
    fields = {"id": call_id, "name": name, "args": arguments}
    return {"functionCall": {key: value for key, value in fields.items() if value is not None}}
