"""Builders for replies in the Responses protocol, and its codec without a server."""

import json

from wire import sse, whole

from callsheet.providers.backend import Choice
from callsheet.providers.codec import Settings
from callsheet.providers.reader import ReplyReader
from callsheet.providers.responses.request import ResponsesCodec
from callsheet.providers.writer import RequestWriter, encode_opening

USAGE = {"input_tokens": 10, "output_tokens": 5}


def responses_reply(text="", calls=(), *, stop=None, stream=True):
    """A call is `(id, name, arguments)`, the last a dict or raw text.

    `stop` is the reason for which the response is incomplete, such as `"max_output_tokens"`.
    """
    output = [*([message(text)] if text else []), *(function_call(*call) for call in calls)]
    return responses_output(*output, stop=stop, stream=stream)


def responses_output(*output, stop=None, stream=True):
    if not stream:
        return whole(response(output, stop))
    return sse(*responses_events(*output, stop=stop))


def responses_events(*output, stop=None):
    final = response(output, stop)
    return [
        {"type": "response.created", "response": response([]) | {"status": "in_progress"}},
        *(
            event | {"output_index": index}
            for index, item in enumerate(output)
            for event in _item_events(item)
        ),
        {"type": f"response.{final['status']}", "response": final},
    ]


def response(output, stop=None):
    return {
        "object": "response",
        "model": "test",
        "status": "incomplete" if stop else "completed",
        "incomplete_details": {"reason": stop} if stop else None,
        "error": None,
        "output": list(output),
        "usage": USAGE,
    }


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return item | {"content": content, **fields}


def function_call(call_id, name, arguments, **fields):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    item = {"type": "function_call", "id": f"fc_{call_id}", "status": "completed"}
    return item | {"call_id": call_id, "name": name, "arguments": text, **fields}


def reasoning(secret, *summaries):
    summary = [{"type": "summary_text", "text": text} for text in summaries]
    item = {"type": "reasoning", "id": f"rs_{secret}", "summary": summary}
    return item | {"encrypted_content": secret}


def codec(**settings):
    return ResponsesCodec(Settings("test", **settings))


def reader(content_type="text/event-stream"):
    return ReplyReader(codec(), "here", content_type)


def read(answer):
    """The reply and its deltas, fed in the answer's own chunks."""
    reading = reader(answer.content_type)
    deltas = [delta for chunk in answer.chunks for delta in reading.feed(chunk)]
    last, reply = reading.finish()
    return reply, deltas + last


def request(*messages, tools=(), provided=(), choice=None, instructions=None, **settings):
    writing = codec(**settings)
    opening = encode_opening(writing, instructions, writing.tools(tools, provided))
    writer = RequestWriter(writing, "here", opening, has_tools=bool(tools))
    return json.loads(writer.body(messages, choice or Choice()))


def replay(*messages, **settings):
    return request(*messages, **settings)["input"]


def _item_events(item):
    unwritten = {"arguments": "", "content": [], "summary": [], "encrypted_content": ""}
    start = item | {name: blank for name, blank in unwritten.items() if name in item}
    yield {"type": "response.output_item.added", "item": start | {"status": "in_progress"}}
    for part in item.get("summary", ()):
        yield {"type": "response.reasoning_summary_part.added"}
        yield from _deltas("reasoning_summary_text", part["text"])
    for part in item.get("content", ()):
        yield from _deltas(part["type"], part.get("text") or part.get("refusal", ""))
    if item["type"] == "function_call":
        yield from _deltas("function_call_arguments", item["arguments"] or "")
    yield {"type": "response.output_item.done", "item": item}


def _deltas(kind, text, size=8):
    for start in range(0, len(text), size):
        yield {"type": f"response.{kind}.delta", "delta": text[start : start + size]}
