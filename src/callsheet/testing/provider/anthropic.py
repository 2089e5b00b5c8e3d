"""The server's side of Anthropic's Messages."""

import json
from collections.abc import Iterator
from hashlib import sha256
from itertools import groupby, pairwise

from callsheet.testing.provider import schemas
from callsheet.testing.provider.protocol import (
    THOUGHT,
    Turn,
    check_declared,
    check_paired,
    check_pattern,
    check_results_first,
    check_unique,
    named_event,
    pieces,
    require,
)
from callsheet.text import JsonObject

_NAME = r"[a-zA-Z0-9_-]{1,128}"


class Anthropic:
    default_model = "claude-sonnet-5-6"
    base_path = ""
    route = r"/v1/messages"

    def __init__(self) -> None:
        self._signatures: dict[str, str] = {}  # by the id of each call that followed one

    def check(self, request: JsonObject) -> None:
        require(request["max_tokens"] > 0, "max_tokens must be above 0.")
        _check_tools(request)
        turns = _turns(request)
        _check_history(turns)
        for position, turn in enumerate(turns):
            self._check_thinking(turn["content"], request, turns[:position])

    def _check_thinking(
        self, blocks: list[JsonObject], request: JsonObject, before: list[JsonObject]
    ) -> None:
        seen = []
        for block in blocks:
            if block["type"] == "thinking":
                _check_signature(block, request, before)
                seen.append(block["signature"])
            elif issued := self._signatures.get(block.get("id", "")):
                require(issued in seen, f"Missing signature: the thinking before {block['id']!r}.")

    def reply(self, request: JsonObject, turn: Turn) -> JsonObject:
        content: list[JsonObject] = [{"type": "text", "text": turn.text}] if turn.text else []
        if turn.calls:
            signature = _sign(THOUGHT, request, _turns(request))
            self._signatures |= {call.id: signature for call in turn.calls}
            content.insert(0, {"type": "thinking", "thinking": THOUGHT, "signature": signature})
        content += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            for call in turn.calls
        ]
        return {
            "id": f"msg_{turn.number}",
            "type": "message",
            "role": "assistant",
            "model": turn.model,
            "content": content,
            "stop_reason": "tool_use" if turn.calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens},
        }

    def stream(self, reply: JsonObject) -> Iterator[str]:
        usage = reply["usage"] | {"output_tokens": 1}
        opening: JsonObject = reply | {"content": [], "stop_reason": None, "usage": usage}
        yield named_event("message_start", message=opening)
        for index, block in enumerate(reply["content"]):
            blank, deltas = _split(block)
            yield named_event("content_block_start", index=index, content_block=block | blank)
            for delta in deltas:
                yield named_event("content_block_delta", index=index, delta=delta)
            yield named_event("content_block_stop", index=index)
        stop = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        yield named_event("message_delta", delta=stop, usage=reply["usage"])
        yield named_event("message_stop")

    def error(self, message: str) -> JsonObject:
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def _check_tools(request: JsonObject) -> None:
    tools = request.get("tools", [])
    names = [tool["name"] for tool in tools if tool.get("type") != "mcp_toolset"]
    check_pattern(names, _NAME, "tool name")
    check_unique(names, "tool name")
    functions = [tool for tool in tools if tool.get("type") in (None, "custom")]
    for tool in functions:
        schemas.check_anthropic(tool["input_schema"], strict=bool(tool.get("strict")))
    schemas.check_anthropic_budget([t["input_schema"] for t in functions if t.get("strict")])
    choice = request.get("tool_choice", {})
    check_declared([choice["name"]] if "name" in choice else [], names)


def _check_history(turns: list[JsonObject]) -> None:
    require(turns, "messages cannot be empty.")
    for turn in turns:
        require(turn["content"], "A message cannot be empty.")
        require(all(text.strip() for text in _field([turn], "text", "text")), "Blank text block.")
        check_results_first([block["type"] == "tool_result" for block in turn["content"]])
    check_pattern(_field(turns, "tool_use", "name"), _NAME, "tool name")
    check_pattern(_field(turns, "tool_use", "id"), r"[a-zA-Z0-9_-]+", "call id")
    check_unique(_field(turns, "tool_use", "id"), "call id")
    sentinel: JsonObject = {"content": []}
    for turn, following in pairwise([sentinel, *turns, sentinel]):
        results = _field([following], "tool_result", "tool_use_id")
        check_paired(_field([turn], "tool_use", "id"), results)


def _field(turns: list[JsonObject], kind: str, name: str) -> list[str]:
    return [block[name] for turn in turns for block in turn["content"] if block["type"] == kind]


def _turns(request: JsonObject) -> list[JsonObject]:
    """The messages as the model sees them: consecutive ones with the same role are joined."""
    return [
        {"role": role, "content": [block for m in group for block in _blocks(m["content"])]}
        for role, group in groupby(request["messages"], lambda message: message["role"])
    ]


def _blocks(content: str | list[JsonObject]) -> list[JsonObject]:
    """Content in one form for comparison: a list of blocks, without cache breakpoints."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [{key: block[key] for key in block.keys() - {"cache_control"}} for block in content]


def _sign(thinking: str, request: JsonObject, before: list[JsonObject]) -> str:
    """A signature in two parts: a hash of the thinking, and a hash of all that came before it."""
    prefix = [_blocks(request.get("system", [])), _blocks(request.get("tools", [])), before]
    parts = (json.dumps(part, sort_keys=True) for part in (thinking, prefix))
    return ".".join(sha256(part.encode()).hexdigest() for part in parts)


def _check_signature(block: JsonObject, request: JsonObject, before: list[JsonObject]) -> None:
    of_text, _, of_prefix = block["signature"].partition(".")
    expected_text, expected_prefix = _sign(block["thinking"], request, before).split(".")
    require(of_text == expected_text, "Invalid signature: the thinking block was altered.")
    binding = request.get("thinking", {}).get("block_binding", {})
    require(
        of_prefix == expected_prefix or binding.get("prefix_mismatch_behavior") == "drop_block",
        "Invalid signature: the system prompt, the tools or an earlier message changed.",
    )


def _split(block: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    """The fields that are blank when a block starts, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(block["text"])]
    if block["type"] == "thinking":
        return {"thinking": "", "signature": ""}, [
            {"type": "thinking_delta", "thinking": block["thinking"]},
            {"type": "signature_delta", "signature": block["signature"]},
        ]
    fragments = pieces(json.dumps(block["input"]))
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in fragments]
