"""Decodes a Responses response. A whole body is handled like a stream's closing event.

Output items of unknown types are not interpreted, but are kept in `native` to be sent back.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import CLEAN, ProviderCall, Reply, Stop, Taint, ToolCall, Usage
from callsheet.providers.arguments import argument_text, call_fragment, parse_call, sendable_json
from callsheet.providers.backend import CallFragment
from callsheet.providers.codec import Delta
from callsheet.providers.errors import ProviderError, failure_in_reply
from callsheet.providers.repeats import is_placeholder, repeated, streamed_arguments
from callsheet.text import JsonObject, clean_text


class ResponsesDecoder:
    def __init__(self) -> None:
        self.stopped = False
        self._response: JsonObject = {}
        self._items = _ItemAssembler()
        self._streamed: set[type[Delta]] = set()

    def feed(self, event: JsonObject) -> list[Delta]:
        match event.get("type"):
            case "response.output_text.delta":
                return self._delta(TextDelta, event["delta"])
            case "response.function_call_arguments.delta":
                return self._items.extend(event["delta"], event.get("output_index"))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return self._delta(ReasoningDelta, event["delta"])
            case "response.reasoning_summary_part.added" if ReasoningDelta in self._streamed:
                return self._delta(ReasoningDelta, "\n\n")
            case "response.output_item.added":
                return self._items.begin(event["item"], event.get("output_index"))
            case "response.output_item.done":
                return self._items.end(event["item"], event.get("output_index"))
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                return self._close({"status": kind.removeprefix("response.")} | event["response"])
            case "error":
                raise failure_in_reply(event)
            case None if "output" in event:
                return self._close(event)
        return []

    def finish(self, origin: str) -> Reply:
        if not self.stopped:
            raise ValueError("the stream has no closing event")
        output = self._response["output"]
        stop = "refusal" if _refuses(output) else _stop(self._response)
        native = sendable_json(output)
        return Reply(
            text=_text_of(native),
            calls=() if stop == "refusal" else _calls(output, cut_off=stop == "length"),
            stop=stop,
            usage=_usage(self._response.get("usage") or {}),
            model=clean_text(self._response.get("model") or ""),
            origin=origin,
            native=native,
            taint=_taint(native),
            provider_calls=_provider_calls(native),
        )

    def _close(self, response: JsonObject) -> list[Delta]:
        """Returns the reasoning, the text and the calls' arguments, unless they came in deltas."""
        status = response.get("status") or "completed"
        if response.get("error") or status not in ("completed", "incomplete"):
            unexplained = {"message": f"The response's status is {status}"}
            raise failure_in_reply({"error": response.get("error") or unexplained})
        output = self._items.finish(response.get("output") or [])
        self._response, self.stopped = response | {"output": output}, True
        deltas: list[Delta] = []
        if ReasoningDelta not in self._streamed:
            deltas += self._delta(ReasoningDelta, _reasoning_of(output))
        if TextDelta not in self._streamed:
            deltas += self._delta(TextDelta, _text_of(output))
        return deltas + self._items.not_shown(output)

    def _delta(self, kind: type[TextDelta | ReasoningDelta], text: str) -> list[Delta]:
        if not text:
            return []
        self._streamed.add(kind)
        return [kind(clean_text(text))]


def _stop(response: JsonObject) -> Stop:
    reason = (response.get("incomplete_details") or {}).get("reason")
    if reason == "content_filter":
        return "refusal"
    if reason or response.get("status") == "incomplete":
        return "length"
    output = response["output"]
    if _ends_with_program(output):
        return "pause"
    messages = [item for item in output if item["type"] == "message"]
    if messages and not any(map(is_call, output)):
        if messages[-1].get("status") == "incomplete":
            return "length"
        if messages[-1].get("phase") == "commentary":  # it announces a call, and is not an answer
            return "invalid"
    return "end"


def _ends_with_program(output: list[JsonObject]) -> bool:
    """Whether the reply stopped at a program, whose output the model has yet to read."""
    if not output or any(map(is_call, output)):
        return False
    return output[-1]["type"] in ("program", "program_output")


def _calls(output: list[JsonObject], *, cut_off: bool) -> tuple[ToolCall, ...]:
    """Not every server marks the item that a limit cut off, so the last is never trusted."""
    return tuple(
        _call_of(item, cut_off=cut_off and item is output[-1]) for item in output if is_call(item)
    )


def _usage(counts: JsonObject) -> Usage:
    inputs = counts.get("input_tokens_details") or {}
    outputs = counts.get("output_tokens_details") or {}
    return Usage(
        input=int(counts.get("input_tokens") or 0),
        output=int(counts.get("output_tokens") or 0),
        cached=int(inputs.get("cached_tokens") or 0),
        cache_write=int(inputs.get("cache_write_tokens") or 0),
        reasoning=int(outputs.get("reasoning_tokens") or 0),
    )


@dataclass(slots=True, eq=False)
class _StreamedItem:
    """An output item, and how much of a call's arguments has been reported."""

    item: JsonObject
    index: int | None
    position: int  # among the calls
    first: CallFragment | None = None
    has_text: bool = False
    texts: list[str] = field(default_factory=list)

    def show(self, text: str) -> list[Delta]:
        """Report more of a call's arguments, once its name is known."""
        if first := self.first:
            self.has_text |= bool(text)
            return (
                [CallFragment(first.position, first.id, first.name, clean_text(text))]
                if text
                else []
            )
        if not (is_call(self.item) and (name := _name_of(self.item))):
            return []
        self.first = call_fragment(self.position, self.item.get("call_id") or "", name, text)
        self.has_text = bool(text)
        return [self.first]

    def completed(self, item: JsonObject) -> JsonObject:
        """The finished item, with the streamed arguments if the server left them out of it."""
        if self.texts and is_placeholder(argument_text(item.get("arguments"))):
            return item | {"arguments": streamed_arguments(self.texts)}
        return item

    def show_whole(self, item: JsonObject) -> list[Delta]:
        """Report the item's arguments, unless they were streamed."""
        return [] if self.has_text else self.show(argument_text(item.get("arguments")))


class _ItemAssembler:
    """Collects a stream's items in the order they began, even if the server gives no index."""

    def __init__(self) -> None:
        self._entries: list[_StreamedItem] = []
        self._calls: list[_StreamedItem] = []
        self._open: list[_StreamedItem] = []
        self._announced: list[ToolCall] = []
        self._announced_ids: set[str] = set()
        self._announcing = True

    def begin(self, item: JsonObject, index: int | None) -> list[Delta]:
        """Returns the calls that are now certain to be whole and any new text, as `end` does."""
        if item.get("call_id") and any(
            entry.item == item and entry.index == index for entry in self._open
        ):
            return []  # a gateway sent it again
        self._open.append(entry := self._add(item, index))
        return [*self._announce(), *entry.show("")]

    def extend(self, text: str, index: int | None) -> list[Delta]:
        """More of an open call's arguments. The item's end should have them all again."""
        for entry in reversed(self._open):
            if entry.first and (index is None or index == entry.index):
                entry.texts.append(text)
                return entry.show(text)
        return []

    def end(self, item: JsonObject, index: int | None) -> list[Delta]:
        alike = [entry for entry in self._open if entry.item["type"] == item["type"]]
        if alike:
            entry = next((entry for entry in alike if entry.index == index), alike[0])
            entry.item = entry.completed(item)
            self._open.remove(entry)
        else:
            entry = self._add(item, index)
        return [*entry.show_whole(item), *self._announce()]

    def not_shown(self, output: list[JsonObject]) -> list[Delta]:
        """The arguments of the calls that only the closing event holds."""
        deltas: list[Delta] = []
        for position, item in enumerate(filter(is_call, output)):
            began = position < len(self._calls)
            entry = self._calls[position] if began else _StreamedItem(item, None, position)
            deltas += entry.show_whole(item)
        return deltas

    def finish(self, output: list[JsonObject]) -> list[JsonObject]:
        """The final items: those streamed or, if some are missing, the closing event's `output`.

        The streamed ones are preferred because some servers send `output` empty, and others give
        its calls new ids.
        """
        if not self._open and len(self._entries) >= len(output):
            output = [entry.item for entry in self._entries]
        elif self._calls:
            streamed = {entry.item.get("call_id"): entry for entry in self._calls}
            output = [
                streamed[item["call_id"]].completed(item)
                if item.get("call_id") and item["call_id"] in streamed
                else item
                for item in output
            ]
        if len(self._calls) > 1:
            output = _without_copies(output)
        calls = [_call_of(item) for item in output if is_call(item)] if self._announced else []
        if (self._open and not output) or calls[: len(self._announced)] != self._announced:
            raise ProviderError(
                "The stream's end does not match its items", kind="bad_reply", retryable=True
            )
        return output

    def _add(self, item: JsonObject, index: int | None) -> _StreamedItem:
        self._entries.append(entry := _StreamedItem(item, index, len(self._calls)))
        if is_call(item):
            self._calls.append(entry)
        return entry

    def _announce(self) -> list[ToolCall]:
        start = len(self._announced)
        while self._announcing and len(self._announced) < len(self._calls) - 1:
            entry = self._calls[len(self._announced)]
            if entry in self._open:
                break
            call, following = _call_of(entry.item), self._calls[len(self._announced) + 1]
            may_repeat = call.id in self._announced_ids or call.id == following.item.get("call_id")
            if call.fault or (call.id and may_repeat):
                self._announcing = False
            else:
                self._announced.append(call)
                self._announced_ids.add(call.id)
        return self._announced[start:]


def _without_copies(output: list[JsonObject]) -> list[JsonObject]:
    places = [place for place, item in enumerate(output) if is_call(item)]
    copies = {places[n] for n in repeated([_call_of(output[place]) for place in places])}
    return [item for place, item in enumerate(output) if place not in copies]


def is_call(item: JsonObject) -> bool:
    """Whether the item is a call that the provider leaves to the application."""
    if item["type"] == "tool_search_call":
        return item.get("execution") == "client"
    return bool(item["type"] == "function_call")


def _call_of(item: JsonObject, *, cut_off: bool = False) -> ToolCall:
    """The item as a `ToolCall`. Results refer to its `call_id`, not to the item's `id`."""
    return parse_call(
        item.get("call_id") or "",
        _name_of(item),
        argument_text(item.get("arguments")),
        cut_off=cut_off or item.get("status") == "incomplete",
    )


def _name_of(item: JsonObject) -> str:
    return "tool_search" if item["type"] == "tool_search_call" else item.get("name") or ""


def _text_of(items: Iterable[JsonObject]) -> str:
    return "".join(part["text"] for part in _message_parts(items, "output_text"))


def _reasoning_of(items: Iterable[JsonObject]) -> str:
    return "\n\n".join(
        part["text"]
        for item in items
        if item["type"] == "reasoning"
        for part in (*(item.get("content") or ()), *(item.get("summary") or ()))
        if part.get("text")
    )


def _refuses(items: Iterable[JsonObject]) -> bool:
    return any(_message_parts(items, "refusal"))


def _provider_calls(items: Iterable[JsonObject]) -> tuple[ProviderCall, ...]:
    return tuple(call for item in items if (call := _provider_call(item)))


def _taint(items: Iterable[JsonObject]) -> Taint:
    """Whether the web or an MCP server was read. A search may show only as citations."""
    for item in items:
        if item["type"] == "mcp_call":
            return Taint(untrusted=item.get("name") or "mcp")
        if item["type"] == "web_search_call" or _cites_the_web(item):
            return Taint(untrusted="web_search")
    return CLEAN


def _provider_call(item: JsonObject) -> ProviderCall | None:
    match item["type"]:
        case "web_search_call":
            name, arguments = "web_search", item.get("action") or {}
        case "code_interpreter_call" | "program":
            name, arguments = "code_execution", {"code": item.get("code") or ""}
        case "file_search_call":
            name, arguments = "file_search", {"queries": item.get("queries") or []}
        case "tool_search_call" if not is_call(item):
            name, arguments = "tool_search", _call_of(item).arguments
        case "mcp_call":
            name, arguments = item.get("name") or "mcp", _call_of(item).arguments
        case _:
            return None
    return ProviderCall(item.get("id") or "", name, arguments)


def _cites_the_web(item: JsonObject) -> bool:
    return any(
        annotation.get("type") == "url_citation"
        for part in _message_parts([item], "output_text")
        for annotation in part.get("annotations") or ()
    )


def _message_parts(items: Iterable[JsonObject], kind: str) -> Iterator[JsonObject]:
    for item in items:
        if item["type"] == "message":
            yield from (part for part in item.get("content") or () if part["type"] == kind)
