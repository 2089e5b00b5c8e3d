"""Decodes a Chat Completions response. A whole message is handled like one large delta."""

from collections import defaultdict
from itertools import groupby
from typing import Any

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import CLEAN, ProviderCall, Reply, Stop, Taint, Usage
from callsheet.providers.arguments import argument_text, join_fragments, parse_call, sendable_json
from callsheet.providers.chat.calls import CallAssembler
from callsheet.providers.codec import Delta
from callsheet.providers.errors import failure_in_reply
from callsheet.text import JsonObject, clean_text

_STOPS: dict[str | None, Stop] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_STREAMED_TEXT = ("content", "reasoning_content", "reasoning", "refusal")


class ChatDecoder:
    def __init__(self) -> None:
        self.stopped = False
        self._model = ""
        self._reason: str | None = None
        self._usage: JsonObject = {}
        self._fields: JsonObject = {"role": "assistant", "content": None}
        self._fragments: defaultdict[str, list[str]] = defaultdict(list)
        self._lists: defaultdict[str, list[Any]] = defaultdict(list)
        self._calls = CallAssembler()
        self._streamed = False
        self._cites_sources = False

    def feed(self, event: JsonObject) -> list[Delta]:
        self._model = event.get("model") or self._model
        self._usage = event.get("usage") or self._usage
        if event.get("citations") or event.get("search_results"):
            self._cites_sources = True
        if not (choices := event.get("choices")) or (choice := choices[0]).get("index"):
            return []
        if reason := choice.get("finish_reason"):
            if reason == "error":
                raise failure_in_reply(choice.get("error") or {"message": "Generation failed"})
            self._reason, self.stopped = reason, True
        if (delta := choice.get("delta")) or self._streamed or not choice.get("message"):
            return self._take_delta(delta or {})
        return self._take_message(choice["message"])

    def finish(self, origin: str) -> Reply:
        message = self._fields | self._lists
        message |= {name: join_fragments(parts) for name, parts in self._fragments.items()}
        if self._streamed and "reasoning_details" in message:
            message["reasoning_details"] = _join_details(message["reasoning_details"])
        stop = "refusal" if message.get("refusal") else _STOPS.get(self._reason, "end")
        if sent := self._calls.native():
            message["tool_calls"] = sent
        calls = () if stop == "refusal" else self._calls.finish(cut_off=stop == "length")
        if stop == "end" and self._reason == "tool_calls" and not calls:
            stop = "invalid"
        native = sendable_json(message)
        text, model = native["content"] or "", clean_text(self._model)
        ran = _provider_calls(native["executed_tools"]) if "executed_tools" in native else ()
        searched = self._cites_sources or _has_citations(native)
        source = "web_search" if searched else next((call.name for call in ran), None)
        taint = Taint(untrusted=source) if source else CLEAN
        return Reply(text, calls, stop, _usage(self._usage), model, origin, native, taint, ran)

    def _take_message(self, message: JsonObject) -> list[Delta]:
        self.stopped = True
        deltas = self._merge(message)
        for call in message.get("tool_calls") or ():
            deltas += self._calls.add_whole(call)
        return deltas

    def _take_delta(self, delta: JsonObject) -> list[Delta]:
        self._streamed = True
        fragments = delta.get("tool_calls") or ()
        deltas = [] if fragments and len(delta) == 1 else self._merge(delta)
        for fragment in fragments:
            deltas += self._calls.add_fragment(fragment)
        return deltas

    def _merge(self, fields: JsonObject) -> list[Delta]:
        if isinstance(fields.get("content"), list):
            fields = fields | {"content": _text_of(fields["content"])}
        for name, value in fields.items():
            if value is None or name == "tool_calls":
                continue
            if name in _STREAMED_TEXT and isinstance(value, str):
                self._fragments[name].append(value)
            elif isinstance(value, list):
                self._lists[name] += value
            else:
                self._fields[name] = value
        deltas: list[Delta] = []
        thought = fields.get("reasoning_content") or fields.get("reasoning")
        if thought and isinstance(thought, str):
            deltas.append(ReasoningDelta(clean_text(thought)))
        if text := fields.get("content"):
            deltas.append(TextDelta(clean_text(text)))
        return deltas


def _text_of(parts: list[JsonObject]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def _join_details(fragments: list[JsonObject]) -> list[JsonObject]:
    """Join the streamed pieces of signed reasoning, whose signature covers the whole."""
    details = []
    for (kind, _), group in groupby(fragments, lambda part: (part.get("type"), part.get("index"))):
        parts = list(group)
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(kind))
        if field is None:
            details += parts
            continue
        merged = parts[0] | {name: v for part in parts for name, v in part.items() if v}
        details.append(merged | {field: join_fragments(part.get(field) or "" for part in parts)})
    return details


def _provider_calls(executed: list[JsonObject]) -> tuple[ProviderCall, ...]:
    """The calls of Groq's own tools. A stream reports each twice, so the last is kept."""
    calls = {
        tool.get("index"): parse_call(
            str(tool.get("index")), tool["type"], argument_text(tool.get("arguments"))
        )
        for tool in executed
    }
    return tuple(ProviderCall(call.id, call.name, call.arguments) for call in calls.values())


def _has_citations(message: JsonObject) -> bool:
    return any(note.get("type") == "url_citation" for note in message.get("annotations", ()))


def _usage(counts: JsonObject) -> Usage:
    prompt = counts.get("prompt_tokens_details") or {}
    completion = counts.get("completion_tokens_details") or {}
    return Usage(
        input=int(counts.get("prompt_tokens") or 0),
        output=int(counts.get("completion_tokens") or 0),
        cached=int(prompt.get("cached_tokens") or 0),
        cache_write=int(prompt.get("cache_write_tokens") or 0),
        reasoning=int(completion.get("reasoning_tokens") or 0),
    )
