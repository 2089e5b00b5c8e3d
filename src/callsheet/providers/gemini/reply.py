"""A generateContent response as a `Reply`. A whole body has the shape of a stream's event."""

from itertools import groupby

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import Reply, Stop, ToolCall, Usage
from callsheet.providers.arguments import argument_text, join_fragments, parse_call, sendable_json
from callsheet.providers.codec import Delta
from callsheet.providers.failures import failure_in_reply
from callsheet.providers.gemini.provider_tools import provider_calls, taint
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
_WITHOUT_CALLS = ("refusal", "invalid")

# Reasons that report a failure of the request, and the status that each amounts to.
_FAILURES = {
    "MISSING_THOUGHT_SIGNATURE": 400,
    "PUP_LIMITED_DISABLED": 403,
    "MALFORMED_RESPONSE": 500,
}


class GeminiDecoder:
    def __init__(self) -> None:
        self.stopped = False
        self._model = ""
        self._stop: Stop = "end"
        self._usage: JsonObject = {}
        self._sources: JsonObject = {}
        self._parts: list[JsonObject] = []
        self._calls: list[ToolCall] = []
        self._last_arguments = ""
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
        calls = [] if self._stop in _WITHOUT_CALLS else self._calls
        if calls and self._stop == "length":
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
            taint(native, sources),
            provider_calls(native, sources),
        )

    def _take_candidate(self, candidate: JsonObject) -> list[Delta]:
        reason = candidate.get("finishReason")
        if reason in _FAILURES:
            message = f"{reason}: {candidate.get('finishMessage') or 'Generation failed'}"
            raise failure_in_reply({"error": {"code": _FAILURES[reason], "message": message}})
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            self._stop, self.stopped = _STOPS.get(reason, "refusal"), True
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
        """Announces the call before. The first that is not whole ends the announcements."""
        previous = self._calls[-1] if self._calls else None
        if self.stopped or (previous and previous.fault):
            self._announcing = False
        sent = part["functionCall"]
        self._last_arguments = argument_text(sent.get("args"))
        call = parse_call(sent.get("id") or "", sent.get("name") or "", self._last_arguments)
        self._calls.append(call)
        self._parts.append(part | {"functionCall": sent | {"args": call.arguments}})
        return [previous] if previous and self._announcing else []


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
