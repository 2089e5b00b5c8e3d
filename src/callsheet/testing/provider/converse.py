"""The server's side of Bedrock's Converse."""

import json
import struct
from collections.abc import Iterator
from hashlib import sha256
from itertools import pairwise
from typing import Any
from urllib.parse import unquote
from zlib import crc32

from callsheet.testing.provider import schemas
from callsheet.testing.provider.protocol import (
    THOUGHT,
    Turn,
    check_declared,
    check_paired,
    check_pattern,
    check_results_first,
    check_unique,
    pieces,
    require,
)
from callsheet.text import JsonObject

_NAME = r"[a-zA-Z0-9_-]{1,64}"
_DOCUMENT_NAME = r"(?!.*\s\s)[a-zA-Z0-9\s()\[\]-]{1,200}"
_TEXT_HEADER = 7


class Converse:
    default_model = "us.anthropic.claude-sonnet-5-6"
    base_path = ""
    route = r"/model/(?P<model>[^/]+)/converse(?P<stream>-stream)?"

    def __init__(self) -> None:
        self._signatures: dict[tuple[str, str], str] = {}  # by the model and the call that followed

    def check(self, request: JsonObject) -> None:
        model, messages = unquote(request["model"]), request["messages"]
        _check_tools(request, model)
        _check_roles(messages)
        _check_blocks(messages, model)
        uses = _all(messages, "toolUse")
        require("toolConfig" in request or not uses, "A history with calls needs toolConfig.")
        for message in messages:
            self._check_reasoning(message, model)

    def _check_reasoning(self, message: JsonObject, model: str) -> None:
        parts = [part.get("reasoningText") for part in _all([message], "reasoningContent")]
        signed = {part["signature"]: part["text"] for part in parts if part and "signature" in part}
        for signature, text in signed.items():
            require(signature == _sign(text, model), "Invalid signature: altered, or another's.")
        for use in _all([message], "toolUse"):
            issued = self._signatures.get((model, use["toolUseId"]))
            require(not issued or issued in signed, "Missing signature before a call.")

    def reply(self, request: JsonObject, turn: Turn) -> JsonObject:
        model = unquote(turn.model)
        content: list[JsonObject] = [{"text": turn.text}] if turn.text else []
        if turn.calls and "claude" in model:
            reasoning = {"text": THOUGHT, "signature": _sign(THOUGHT, model)}
            self._signatures |= {(model, call.id): reasoning["signature"] for call in turn.calls}
            content.insert(0, {"reasoningContent": {"reasoningText": reasoning}})
        content += [
            {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}}
            for call in turn.calls
        ]
        usage = {"inputTokens": turn.input_tokens, "outputTokens": turn.output_tokens}
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if turn.calls else "end_turn",
            "usage": usage | {"totalTokens": sum(usage.values())},
            "metrics": {"latencyMs": 1},
        }

    def stream(self, reply: JsonObject) -> Iterator[bytes]:
        yield _event("messageStart", role="assistant")
        for index, block in enumerate(reply["output"]["message"]["content"]):
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                yield _event("contentBlockStart", contentBlockIndex=index, start=start)
            for delta in _deltas(block):
                yield _event("contentBlockDelta", contentBlockIndex=index, delta=delta)
            yield _event("contentBlockStop", contentBlockIndex=index)
        yield _event("messageStop", stopReason=reply["stopReason"])
        yield _event("metadata", usage=reply["usage"], metrics=reply["metrics"])

    def error(self, message: str) -> JsonObject:
        return {"__type": "ValidationException", "message": message}


def _check_tools(request: JsonObject, model: str) -> None:
    require("toolChoice" not in request, "toolChoice belongs in toolConfig.")
    if "toolConfig" not in request:
        return
    config = request["toolConfig"]
    require(config["tools"], "toolConfig.tools cannot be empty.")
    tools = [tool["toolSpec"] for tool in config["tools"] if "toolSpec" in tool]
    names = [tool["name"] for tool in tools]
    check_pattern(names, _NAME, "tool name")
    check_unique(names, "tool name")
    for tool in tools:
        require(tool.get("description") != "", "A description cannot be empty.")
        if "claude" in model:
            schemas.check_anthropic(tool["inputSchema"]["json"], strict=bool(tool.get("strict")))
        else:
            schemas.check_schema(tool["inputSchema"]["json"])
    schemas.check_anthropic_budget([t["inputSchema"]["json"] for t in tools if t.get("strict")])
    choice = config.get("toolChoice", {"auto": {}})
    require(list(choice) in (["auto"], ["any"], ["tool"]), "toolChoice is auto, any or tool.")
    check_declared([choice["tool"]["name"]] if "tool" in choice else [], names)


def _check_roles(messages: list[JsonObject]) -> None:
    roles = [message["role"] for message in messages]
    require(roles[:1] == ["user"], "A conversation must start with a user message.")
    require(all(a != b for a, b in pairwise(roles)), "The roles must alternate.")
    sentinel: JsonObject = {"role": "user", "content": []}
    for message, following in pairwise([sentinel, *messages, sentinel]):
        calls = [use["toolUseId"] for use in _all([message], "toolUse") if "type" not in use]
        results = _all([following] if following["role"] == "user" else [], "toolResult")
        check_paired(calls, [result["toolUseId"] for result in results])


def _check_blocks(messages: list[JsonObject], model: str) -> None:
    for message in messages:
        require(message["content"], "A message cannot be empty.")
        kinds = [kind for block in message["content"] for kind in block]
        require(len(kinds) == len(message["content"]), "A block has exactly one field.")
        require("document" not in kinds or "text" in kinds, "A document needs text beside it.")
        if message["role"] == "user" and "toolResult" in kinds:
            check_results_first([kind == "toolResult" for kind in kinds])
            alone = set(kinds) == {"toolResult"} or not ("llama" in model or "mistral" in model)
            require(alone, "This model takes nothing else in a message with results.")
    within = [*messages, *_all(messages, "toolResult")]
    require(all(text.strip() for text in _all(within, "text")), "Blank text block.")
    documents = [document["name"] for document in _all(within, "document")]
    check_pattern(documents, _DOCUMENT_NAME, "document name")
    check_unique(documents, "document name")
    uses = _all(messages, "toolUse")
    check_pattern((use["name"] for use in uses), _NAME, "tool name")
    check_pattern((use["toolUseId"] for use in uses), r"[a-zA-Z0-9_.:-]{1,64}", "call id")
    check_unique((use["toolUseId"] for use in uses), "call id")
    require(all(isinstance(use["input"], dict) for use in uses), "A call's input is an object.")


def _all(holders: list[JsonObject], kind: str) -> list[Any]:
    """The blocks of one kind in these messages or results."""
    return [block[kind] for holder in holders for block in holder["content"] if kind in block]


def _sign(text: str, model: str) -> str:
    return sha256(json.dumps([text, model]).encode()).hexdigest()


def _deltas(block: JsonObject) -> list[JsonObject]:
    if "text" in block:
        return [{"text": piece} for piece in pieces(block["text"])]
    if "toolUse" in block:
        return [{"toolUse": {"input": p}} for p in pieces(json.dumps(block["toolUse"]["input"]))]
    parts = block["reasoningContent"]["reasoningText"].items()
    return [{"reasoningContent": {name: value}} for name, value in parts]


def _event(name: str, **fields: object) -> bytes:
    return frame({":message-type": "event", ":event-type": name}, json.dumps(fields).encode())


def frame(headers: dict[str, str], payload: bytes) -> bytes:
    """One message of AWS's event stream: lengths, a checksum, headers, payload, a checksum."""
    encoded = b"".join(
        struct.pack(">B", len(name)) + name + struct.pack(">BH", _TEXT_HEADER, len(value)) + value
        for name, value in ((name.encode(), value.encode()) for name, value in headers.items())
    )
    lengths = struct.pack(">II", 16 + len(encoded) + len(payload), len(encoded))
    message = lengths + struct.pack(">I", crc32(lengths)) + encoded + payload
    return message + struct.pack(">I", crc32(message))
