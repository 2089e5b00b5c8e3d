"""What must hold for any input to the stream decoders and the schema dialects.

A target takes bytes. They choose a sound sample and steer edits to its JSON, since edits to raw
bytes seldom get past the parser. `fuzz.py` searches for bytes on which a target raises.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cache, partial, reduce
from operator import getitem
from typing import Any

from callsheet import ProviderError, Tool, ToolError
from callsheet.journal.encoding import decode, encode
from callsheet.journal.records import Proposed
from callsheet.messages import Message, Prompt, ProviderCall, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.providers.codec import Codec, Settings
from callsheet.providers.dialects import DIALECTS, adapt
from callsheet.providers.presets import PRESETS
from callsheet.providers.reader import ReplyReader
from callsheet.providers.writer import RequestWriter, encode_opening
from callsheet.testing.provider import anthropic, chat, gemini, responses
from callsheet.testing.provider.protocol import Turn, WireProtocol
from callsheet.tools.definition import Definition

SPEAKERS: dict[str, Callable[[], WireProtocol]] = {
    "anthropic": anthropic.Anthropic,
    "openai": responses.Responses,
    "openai-chat": chat.Chat,
    "gemini": gemini.Gemini,
}
# Where a whole reply has the work of the provider's own tools, and some of it.
PROVIDER_PARTS: dict[str, tuple[list[Any], list[Any]]] = {
    "anthropic": (
        ["content"],
        [
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"q": "a"}},
            {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        ],
    ),
    "openai": (
        ["output"],
        [
            {"type": "mcp_call", "id": "m", "name": "find", "arguments": "{}"},
            {"type": "web_search_call", "id": "s", "action": {"q": "a"}},
        ],
    ),
    "openai-chat": (
        ["choices", 0, "message", "executed_tools"],
        [{"type": "search", "index": 0, "arguments": "{}"}],
    ),
    "gemini": (
        ["candidates", 0, "content", "parts"],
        [
            {"toolCall": {"id": "s", "toolType": "URL_CONTEXT", "args": {"q": "a"}}},
            {"toolResponse": {"id": "s", "toolType": "URL_CONTEXT"}},
        ],
    ),
}
ODD_VALUES = json.loads(
    r"""[null, true, false, 0, 1, -1, 1.5, 1e999, NaN, 100000000000000000000, "", "x", "{", "{}",
    "\ud800", "\u0000", [], {}, [null], ["x"], [[]], [{}], {"x": 1}, {"type": "x"}]"""
)
REPLY_WORDS = """type id index name text content role model usage error delta message status
    function arguments tool_calls refusal reasoning reasoning_content reasoning_details annotations
    executed_tools length content_filter tool_use server_tool_use web_search_tool_result thinking
    redacted_thinking citations citations_delta citation caller container pause_turn max_tokens
    function_call web_search_call response.incomplete response.failed incomplete_details output
    functionCall executableCode codeExecutionResult groundingMetadata promptFeedback blockReason
    thought MAX_TOKENS SAFETY MALFORMED_FUNCTION_CALL"""
SCHEMA_WORDS = """type properties required additionalProperties patternProperties items prefixItems
    anyOf oneOf allOf not if then enum const default examples format pattern minimum maxItems title
    exclusiveMinimum description nullable contains $ref $defs $id $schema object array string null
    integer # #/$defs/node #/$defs/id #/properties/when #/properties #/required ( é"""
SCHEMA = {
    "type": "object",
    "properties": {
        "tree": {"$ref": "#/$defs/node"},
        "when": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
        "a b": {"allOf": [{"$ref": "#/$defs/id"}, {"maximum": 9}], "description": "An id."},
        "pair": {"type": "array", "items": [{"enum": ["a", 1]}, {"const": True}]},
    },
    "required": ["when"],
    "oneOf": [{"required": ["tree"]}, {"properties": {"pair": {"minItems": 1}}}],
    "$defs": {
        "id": {"type": "integer", "minimum": 0},
        "node": {"properties": {"next": {"$ref": "#/$defs/node"}, "id": {"$ref": "#/$defs/id"}}},
    },
}
ARGUMENTS = {"tree": {"next": {"id": "1"}}, "when": None, "a b": 3, "pair": '["a", true]'}


def read(protocol: str, body: bytes, content_type: str, chunk_size: int = 2**16) -> Reply:
    """A reply that is accepted can be stored, loaded, and sent back to any provider."""
    reader = ReplyReader(_codec(protocol), protocol, content_type)
    for start in range(0, len(body), chunk_size):
        reader.feed(body[start : start + chunk_size])
    _, reply = reader.finish()
    assert all(isinstance(text, str) for text in (reply.text, reply.model))
    assert all(0 <= count < 2**63 for count in astuple(reply.usage))
    assert isinstance(reply.taint.untrusted, str | None)
    calls: list[ToolCall | ProviderCall] = [*reply.calls, *reply.provider_calls]
    for call in calls:
        assert (type(call.id), type(call.name), type(call.arguments)) == (str, str, dict)
    assert decode(encode(Proposed(reply, 0.0)), Proposed).reply.calls == reply.calls
    results = Results(tuple(ToolResult(call.id, call.name, "ok") for call in reply.calls))
    messages: list[Message] = [Prompt("Go."), reply, results if reply.calls else Prompt("Go on.")]
    for other in SPEAKERS:
        opening = encode_opening(_codec(other), None, [])
        writer = RequestWriter(_codec(other), other, opening, has_tools=True)
        json.loads(writer.body(messages, Choice()), parse_constant=_not_json)
    return reply


def offer(schema: Any) -> None:
    """No schema makes a request fail, and a call is either accepted or refused in words."""
    for dialect in DIALECTS.values():
        adapted = adapt([Definition("t", "", schema)], dialect)
        for definition in adapted.definitions:
            json.dumps(definition.parameters, allow_nan=False)
        adapted.restore("t", ARGUMENTS)
    with suppress(ToolError):
        Tool.from_schema(name="t", parameters=schema, handler=lambda _: None).validate(ARGUMENTS)


def reply_target(protocol: str, data: bytes) -> None:
    form, chunk_size, *edits = data.ljust(2, b"\0")
    whole, stream = _samples(protocol)
    if form % 4:
        events = edited(stream, edits, REPLY_WORDS.split())
        body, kind = "".join(f"data: {json.dumps(e)}\n\n" for e in events), "text/event-stream"
    else:
        body, kind = json.dumps(edited(whole, edits, REPLY_WORDS.split())), "application/json"
    if form >= 240:  # the framing too
        body = body[: chunk_size * 8] + bytes(edits).decode("latin-1") + body[chunk_size * 8 :]
    with suppress(ProviderError):
        read(protocol, body.encode(), kind, 1 + chunk_size * 16)


def schema_target(data: bytes) -> None:
    offer(edited(SCHEMA, data, SCHEMA_WORDS.split()))


def edited(sample: Any, edits: Sequence[int], words: Sequence[str]) -> Any:
    """A copy of `sample` with one change for each five bytes."""
    value = _copy(sample)
    for high, low, action, pick, word in zip(*[iter(edits)] * 5, strict=False):
        if not 0 < len(places := list(_places(value))) < 1000:
            break
        parent, key = places[(high * 256 + low) % len(places)]
        source, source_key = places[(pick * 256 + word) % len(places)]
        choices = (ODD_VALUES[pick % len(ODD_VALUES)], words[pick % len(words)], source[source_key])
        new = _copy(choices[action % 3])
        match action // 3 % 4:
            case 0:
                del parent[key]
            case 1 if isinstance(parent, list):
                parent.insert(key, new)
            case 1:
                parent[words[word % len(words)]] = new
            case _:
                parent[key] = new
    return value


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _copy(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _not_json(constant: str) -> None:
    raise AssertionError(f"a request holds {constant}")


@cache
def _codec(protocol: str) -> Codec:
    return PRESETS[protocol].codec(Settings("model"))


@cache
def _samples(protocol: str) -> tuple[Any, list[Any]]:
    """A sound reply, whole and as the events of a stream."""
    speaker = SPEAKERS[protocol]()
    calls = ToolCall("c1", "find", {"q": "é"}), ToolCall("c2", "list", {})
    request = {
        "model": speaker.default_model,
        "messages": [],
        "contents": [],
        "stream_options": {"include_usage": True},
    }
    whole = speaker.reply(request, Turn(1, speaker.default_model, "Looking.", calls, 9, 9))
    lines = "".join(speaker.stream(whole)).splitlines()
    stream = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
    whole = _copy(whole)
    (*path, field), parts = PROVIDER_PARTS[protocol]
    reduce(getitem, path, whole).setdefault(field, []).extend(parts)
    return whole, stream


TARGETS = {name: partial(reply_target, name) for name in SPEAKERS} | {"schemas": schema_target}
