"""Decodes a Converse response.

Converse streams indexed blocks just as Messages does. So each event is renamed and handed to that
protocol's decoder, and the rules for when a call is whole and may run exist only once.
"""

import re
from base64 import b64decode, b64encode
from dataclasses import replace

from callsheet.messages import Reply, Taint
from callsheet.providers.anthropic.reply import AnthropicDecoder
from callsheet.providers.arguments import sendable_json
from callsheet.providers.codec import Delta
from callsheet.text import JsonObject

_REASONS = {
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
    "malformed_model_output": "schema_enforcement_failed",
    "malformed_tool_use": "schema_enforcement_failed",
}
_COUNTS = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheWriteInputTokens": "cache_creation_input_tokens",
}
_KEPT = "kept"  # the type of a block that Messages has no form for, and that is kept as it came
_WEB_SEARCH = "nova_grounding"
# Bedrock moves reasoning into blocks of its own, and can leave the tag before a finished answer.
_STRAY_TAG = re.compile(r"\s*<think>\s*")


class ConverseDecoder:
    """`model` is the name that was asked for, since a response has none."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._inner = AnthropicDecoder()
        self._blocks: dict[int, JsonObject] = {}  # by index, as each began
        self._reason: str | None = None

    @property
    def stopped(self) -> bool:
        return self._reason is not None

    def feed(self, event: JsonObject) -> list[Delta]:
        return [delta for renamed in self._renamed(event) for delta in self._inner.feed(renamed)]

    def finish(self, origin: str) -> Reply:
        reply = self._inner.finish(origin)
        native = [_as_converse(block) for block in reply.native]
        searched = any(call.name == _WEB_SEARCH for call in reply.provider_calls)
        taint = Taint(untrusted="web_search") if searched else reply.taint
        text = reply.text
        if reply.stop == "end" and "</think>" not in text and (stray := _STRAY_TAG.match(text)):
            text = text[stray.end() :]
        return replace(reply, text=text, model=self._model, native=native, taint=taint)

    def _renamed(self, event: JsonObject) -> list[JsonObject]:
        match event:
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}:
                return self._delta(index, delta)
            case {"contentBlockStart": {"contentBlockIndex": index, "start": start}} if start:
                return [self._start(index, _as_messages(start))]
            case {"contentBlockStop": {"contentBlockIndex": index}} if index in self._blocks:
                return [{"type": "content_block_stop", "index": index}]
            case {"messageStop": stop}:
                return [{"type": "message_delta", "delta": self._stop(stop)}]
            case {"metadata": {"usage": usage}}:
                return [{"type": "message_delta", "delta": {}, "usage": _usage(usage)}]
            case {"output": output}:
                content = [_as_messages(block) for block in output["message"]["content"]]
                usage = _usage(event.get("usage") or {})
                return [{"type": "message", "content": content, "usage": usage} | self._stop(event)]
        return []

    def _stop(self, fields: JsonObject) -> JsonObject:
        self._reason = reason = fields["stopReason"]
        return {"stop_reason": _REASONS.get(reason, reason)}

    def _start(self, index: int, block: JsonObject) -> JsonObject:
        self._blocks[index] = block
        return {"type": "content_block_start", "index": index, "content_block": block}

    def _delta(self, index: int, delta: JsonObject) -> list[JsonObject]:
        """Text and reasoning have no event for their start, so their first delta makes one."""
        match delta:
            case {"text": text}:
                blank, fields = {"type": "text", "text": ""}, {"text": text}
            case {"reasoningContent": {"redactedContent": data}}:
                blank, fields = {"type": "redacted_thinking", "data": ""}, {"data": data}
            case {"reasoningContent": part}:
                blank = {"type": "thinking", "thinking": ""}
                fields = {"thinking": part.get("text"), "signature": part.get("signature")}
            case {"toolUse": {"input": text}}:
                blank, fields = self._blocks[index], {"partial_json": text}
            case {"toolResult": list(content)}:
                self._blocks[index]["block"]["toolResult"]["content"] += sendable_json(content)
                return []
            case _:
                return []
        is_open = self._blocks.get(index, {}).get("type") == blank["type"]
        start = [] if is_open else [self._start(index, blank)]
        return [*start, {"type": "content_block_delta", "index": index, "delta": fields}]


def _as_messages(block: JsonObject) -> JsonObject:
    match block:
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"citationsContent": cited}:
            parts = cited.get("content") or ()
            return {"type": "text", "text": "".join(part.get("text", "") for part in parts)}
        case {"toolUse": use}:
            kind = "server_tool_use" if use.get("type") == "server_tool_use" else "tool_use"
            fields = {"id": use.get("toolUseId"), "name": use.get("name")}
            return {"type": kind, **fields, "input": use.get("input", {})}
        case {"reasoningContent": {"redactedContent": data}}:
            return {"type": "redacted_thinking", "data": data}
        case {"reasoningContent": {"reasoningText": part}}:
            signature = part.get("signature")
            return {"type": "thinking", "thinking": part.get("text") or "", "signature": signature}
        case {"toolResult": result}:
            return {"type": _KEPT, "block": {"toolResult": {"content": [], **result}}}
    return {"type": _KEPT, "block": {**block}}


def _as_converse(block: JsonObject) -> JsonObject:
    match block["type"]:
        case "text":
            return {"text": block["text"]}
        case "tool_use" | "server_tool_use" as kind:
            use = {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}
            return {"toolUse": use if kind == "tool_use" else use | {"type": kind}}
        case "redacted_thinking":
            return {"reasoningContent": {"redactedContent": _joined_base64(block["data"])}}
        case "thinking":
            signed = {"signature": block["signature"]} if block.get("signature") else {}
            return {"reasoningContent": {"reasoningText": {"text": block["thinking"], **signed}}}
    kept: JsonObject = block["block"]
    return kept


def _joined_base64(text: str) -> str:
    """Each delta is encoded by itself, so joining them can leave padding in the middle."""
    if "=" not in text.rstrip("="):
        return text
    return b64encode(b"".join(b64decode(f"{part}==") for part in text.split("="))).decode()


def _usage(counts: JsonObject) -> JsonObject:
    return {ours: counts.get(theirs) for theirs, ours in _COUNTS.items()}
