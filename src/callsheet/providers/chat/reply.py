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
from callsheet.providers.stops import PROMISES_CALLS, STOPS, WITHOUT_CALLS, aborted, stop_for
from callsheet.text import JsonObject, clean_text

_NO_REASON = ("null", "none")  # as some servers spell it in each unfinished chunk
_STREAMED_TEXT = ("content", "reasoning_content", "reasoning", "refusal")


class ChatDecoder:
    def __init__(self) -> None:
        self.stopped = False
        self._model = ""
        self._stop: Stop = "end"
        self._promises_calls = False
        self._thoughts: list[str] = []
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
        if not (choices := event.get("choices")):
            _check_for_failure(event)
            return []
        if (choice := choices[0]).get("index"):
            return []
        if choice.get("error"):
            raise failure_in_reply(choice)
        if (delta := choice.get("delta")) or self._streamed or not choice.get("message"):
            deltas = self._take_delta(delta or {})
        else:
            deltas = self._take_message(choice["message"])
        if (reason := choice.get("finish_reason")) and reason.lower() not in _NO_REASON:
            self._take_reason(reason.lower(), str(choice.get("native_finish_reason")).lower())
            deltas += self._calls.show_last()
        return deltas

    def finish(self, origin: str) -> Reply:
        message = self._message()
        stop = "refusal" if message.get("refusal") else self._stop
        # Some servers never give a reason. Their usage, which comes last, shows that they finished.
        has_finished = self.stopped or bool(self._usage)
        finished = self._calls.finish(cut_off=stop == "length", has_finished=has_finished)
        if finished:
            message["tool_calls"] = [sent for _, sent in finished]
        calls = () if stop in WITHOUT_CALLS else tuple(call for call, _ in finished)
        if stop == "end" and self._promises_calls and not calls:
            stop = "invalid"
        native = sendable_json(message)
        text, model = native["content"] or "", clean_text(self._model)
        if self._thoughts and (text or calls):
            native["content"] = _with_thinking(clean_text(join_fragments(self._thoughts)), text)
        ran = _provider_calls(native["executed_tools"]) if "executed_tools" in native else ()
        searched = self._cites_sources or _has_citations(native)
        source = "web_search" if searched else next((call.name for call in ran), None)
        taint = Taint(untrusted=source) if source else CLEAN
        return Reply(text, calls, stop, _usage(self._usage), model, origin, native, taint, ran)

    def _message(self) -> JsonObject:
        """The message as it would have come unstreamed, without its calls."""
        message = self._fields | self._lists
        message |= {name: join_fragments(parts) for name, parts in self._fragments.items()}
        if self._streamed and "reasoning_details" in message:
            message["reasoning_details"] = _join_details(message["reasoning_details"])
        if self._streamed and "thinking_blocks" in message:
            message["thinking_blocks"] = _join_thinking_blocks(message["thinking_blocks"])
            if isinstance(copies := message.get("provider_specific_fields"), dict):
                copies.pop("thinking_blocks", None)  # only the last fragment
        return message

    def _take_reason(self, reason: str, upstream: str) -> None:
        """A gateway may report a plain stop where the `upstream` provider gave a worse reason."""
        self.stopped = True
        self._promises_calls |= reason in PROMISES_CALLS
        if "error" in upstream or "abort" in upstream:
            raise aborted(f"its finish reason is {upstream!r}")
        for stop in (stop_for(reason), STOPS.get(upstream, "end")):
            if self._stop == "end":  # a closing chunk's "stop" does not undo an earlier reason
                self._stop = stop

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
        deltas: list[Delta] = []
        if isinstance(chunks := fields.get("content"), list):
            fields = fields | {"content": _text_of(chunks)}
            if thinking := _thinking_of(chunks):
                self._thoughts.append(thinking)
                deltas.append(ReasoningDelta(clean_text(thinking)))
        if (older := fields.get("function_call")) and older.get("name"):
            self._promises_calls = True  # in the API's retired form, to which no result can refer
        for name, value in fields.items():
            if value is None or name == "tool_calls":
                continue
            if name in _STREAMED_TEXT and isinstance(value, str):
                self._fragments[name].append(value)
            elif isinstance(value, list):
                self._lists[name] += value
            else:
                self._fields[name] = value
        thought = fields.get("reasoning_content") or fields.get("reasoning")
        if thought and isinstance(thought, str):
            deltas.append(ReasoningDelta(clean_text(thought)))
        if text := fields.get("content"):
            deltas.append(TextDelta(clean_text(text)))
        return deltas


def _text_of(parts: list[JsonObject]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def _thinking_of(chunks: list[JsonObject]) -> str:
    """Mistral's reasoning, which comes as chunks of the content."""
    thoughts = (chunk["thinking"] for chunk in chunks if chunk.get("type") == "thinking")
    return "".join(each if isinstance(each, str) else _text_of(each) for each in thoughts)


def _with_thinking(thinking: str, text: str) -> list[JsonObject]:
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
    return [thought, {"type": "text", "text": text}] if text else [thought]


def _check_for_failure(event: JsonObject) -> None:
    """Raise the failures that some servers report with no `error` field."""
    if (status := event.get("base_resp")) and status.get("status_code"):
        raise failure_in_reply({"message": status.get("status_msg")})
    is_failure = event.get("type") == "error" or event.get("code") not in (None, 0, 200, "0", "200")
    if is_failure and "message" in event:
        raise failure_in_reply(event)


def _join_thinking_blocks(fragments: list[JsonObject]) -> list[JsonObject]:
    """Join the pieces of LiteLLM's thinking blocks. A signature ends the block that it covers."""
    blocks: list[JsonObject] = []
    pieces: list[str] = []
    for fragment in fragments:
        if fragment.get("type", "thinking") != "thinking":
            blocks.append(fragment)
            continue
        text = fragment.get("thinking") or ""
        if not fragment.get("signature"):
            pieces.append(text)
            continue
        if text != join_fragments(pieces):  # some versions repeat it all beside the signature
            text = join_fragments([*pieces, text])
        blocks.append(fragment | {"thinking": text})
        pieces = []
    if unsigned := join_fragments(pieces):
        blocks.append({"type": "thinking", "thinking": unsigned})
    return blocks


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
