"""Decodes a generateContent response. A whole body has the same shape as a stream's event.

A search or fetch that Gemini ran has parts of its own only if the request asked for them. Otherwise
it shows only in the reply's grounding and URL metadata, here called `sources`.
"""

from dataclasses import replace
from itertools import groupby

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import CLEAN, ProviderCall, Reply, Stop, Taint, ToolCall, Usage
from callsheet.providers.arguments import (
    argument_text,
    call_fragment,
    join_fragments,
    parse_call,
    sendable_json,
)
from callsheet.providers.codec import Delta
from callsheet.providers.errors import failure_in_reply
from callsheet.providers.stops import WITHOUT_CALLS, aborted
from callsheet.text import JsonObject, clean_text

# Any other reason is one of the many filters, to which the API keeps adding.
_STOPS: dict[str, Stop] = {
    "STOP": "end",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    "TOO_MANY_TOOL_CALLS": "length",
    "MALFORMED_FUNCTION_CALL": "invalid",
    "UNEXPECTED_TOOL_CALL": "invalid",
}

# Reasons that report a failure of the request, and the status that each amounts to.
_FAILURES = {
    "MISSING_THOUGHT_SIGNATURE": 400,
    "PUP_LIMITED_DISABLED": 403,
    "MALFORMED_RESPONSE": 500,
}

_PROVIDER_TOOL_NAMES = {
    "GOOGLE_SEARCH_WEB": "web_search",
    "GOOGLE_SEARCH_IMAGE": "web_search",
    "URL_CONTEXT": "web_fetch",
}


class GeminiDecoder:
    def __init__(self) -> None:
        self.stopped = False
        self.resume_with: JsonObject = {}
        self._model = ""
        self._stop: Stop = "end"
        self._usage: JsonObject = {}
        self._sources: JsonObject = {}
        self._parts: list[JsonObject] = []
        self._calls: list[ToolCall] = []
        self._last_arguments = ""
        self._seen: set[tuple[str, str, str]] = set()
        self._announcing = True

    def feed(self, event: JsonObject) -> list[Delta]:
        self._model = event.get("modelVersion") or self._model
        self._usage |= event.get("usageMetadata") or {}
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self._stop, self.stopped = "refusal", True
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):
                return self._take_candidate(candidate)
        return []

    def finish(self, origin: str) -> Reply:
        if not self.stopped:
            raise aborted("it has no finish reason")
        calls = [] if self._stop in WITHOUT_CALLS else self._calls
        if calls and self._stop == "length" and not self.resume_with:
            last = calls[-1]
            calls[-1] = parse_call(last.id, last.name, self._last_arguments, cut_off=True)
        native = sendable_json(_join_text(self._parts))
        text = join_fragments(p.get("text") or "" for p in self._parts if not p.get("thought"))
        sources = sendable_json(self._sources)
        return Reply(
            clean_text(text),
            tuple(calls),
            self._stop,
            _usage(self._usage),
            clean_text(self._model),
            origin,
            native,
            _taint(native, sources),
            _provider_calls(native, sources),
        )

    def _take_candidate(self, candidate: JsonObject) -> list[Delta]:
        reason = candidate.get("finishReason")
        if reason in _FAILURES:
            message = f"{reason}: {candidate.get('finishMessage') or 'Generation failed'}"
            raise failure_in_reply({"error": {"code": _FAILURES[reason], "message": message}})
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            self._stop, self.stopped = _STOPS.get(reason, "refusal"), True
        if reason == "CONTINUATION" and (token := candidate.get("continuationToken")):
            self.resume_with = {"continuationToken": clean_text(token)}
        for name in ("groundingMetadata", "urlContextMetadata"):
            self._sources |= {k: found for k, found in (candidate.get(name) or {}).items() if found}
        parts = (candidate.get("content") or {}).get("parts") or ()
        return [delta for part in parts for delta in self._take_part(part)]

    def _take_part(self, part: JsonObject) -> list[Delta]:
        if "functionCall" in part:
            return self._take_call(part)
        self._parts.append(part)
        if text := part.get("text"):
            return [(ReasoningDelta if part.get("thought") else TextDelta)(clean_text(text))]
        return []

    def _take_call(self, part: JsonObject) -> list[Delta]:
        """Add a call, and announce the previous one. None is announced after a faulty one."""
        previous = self._calls[-1] if self._calls else None
        if self.stopped or (previous and previous.fault):
            self._announcing = False
        sent = part["functionCall"]
        self._last_arguments = argument_text(sent.get("args"))
        call = parse_call(sent.get("id") or "", sent.get("name") or "", self._last_arguments)
        if call.id and (call.id, call.name, self._last_arguments) in self._seen:
            return []  # a gateway sent it again
        self._seen.add((call.id, call.name, self._last_arguments))
        if sent.get("willContinue") or sent.get("partialArgs"):  # a form that we never ask for
            call = replace(call, arguments={}, fault="malformed", raw=argument_text(sent))
        self._calls.append(call)
        self._parts.append(part | {"functionCall": sent | {"args": call.arguments}})
        fragment = call_fragment(len(self._calls) - 1, call.id, call.name, self._last_arguments)
        return [previous, fragment] if previous and self._announcing else [fragment]


def _join_text(parts: list[JsonObject]) -> list[JsonObject]:
    """Streamed pieces of text as whole parts. One with a signature is never joined or dropped."""
    joined: list[JsonObject] = []
    for (plain, _), group in groupby(parts, lambda part: (_is_plain(part), part.get("thought"))):
        pieces = list(group)
        if not plain:
            joined += pieces
        elif text := join_fragments(piece.get("text") or "" for piece in pieces):
            joined.append(pieces[0] | {"text": text})
    return joined


def _is_plain(part: JsonObject) -> bool:
    return part.keys() <= {"text", "thought"}


def _usage(counts: JsonObject) -> Usage:
    def count(kind: str) -> int:
        return int(counts.get(f"{kind}TokenCount") or 0)

    return Usage(
        input=count("prompt") + count("toolUsePrompt"),
        output=count("candidates") + count("thoughts"),
        cached=count("cachedContent"),
        reasoning=count("thoughts"),
    )


def _provider_calls(parts: list[JsonObject], sources: JsonObject) -> tuple[ProviderCall, ...]:
    calls = [call for part in parts if (call := _call_in(part))]
    shown = {call.name for call in calls}
    return (*calls, *(call for call in _calls_in_sources(sources) if call.name not in shown))


def _taint(parts: list[JsonObject], sources: JsonObject) -> Taint:
    """Content from any provider tool other than code execution is untrusted."""
    names = [_tool_name(part["toolResponse"]) for part in parts if "toolResponse" in part]
    names += [call.name for call in _calls_in_sources(sources)]
    if sources.get("groundingChunks"):
        names.append("web_search")
    return Taint(untrusted=names[0]) if names else CLEAN


def _call_in(part: JsonObject) -> ProviderCall | None:
    if call := part.get("toolCall"):
        return ProviderCall(call.get("id") or "", _tool_name(call), call.get("args") or {})
    if code := part.get("executableCode"):
        arguments = {name: value for name, value in code.items() if name != "id"}
        return ProviderCall(code.get("id") or "", "code_execution", arguments)
    return None


def _calls_in_sources(sources: JsonObject) -> list[ProviderCall]:
    calls = []
    if queries := sources.get("webSearchQueries"):
        calls.append(ProviderCall("", "web_search", {"queries": queries}))
    if pages := sources.get("urlMetadata"):
        urls = [page.get("retrievedUrl") for page in pages]
        calls.append(ProviderCall("", "web_fetch", {"urls": urls}))
    return calls


def _tool_name(invocation: JsonObject) -> str:
    kind: str = invocation.get("toolType") or "provider_tool"
    return _PROVIDER_TOOL_NAMES.get(kind, kind.lower())
