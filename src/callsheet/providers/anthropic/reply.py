"""Decodes a Messages response. A whole body is handled like a stream's first event."""

from collections import defaultdict

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import CLEAN, ProviderCall, Reply, Taint, ToolCall, Usage
from callsheet.providers.arguments import (
    argument_text,
    call_fragment,
    join_fragments,
    parse_call,
    sendable_json,
)
from callsheet.providers.backend import CallFragment
from callsheet.providers.codec import Delta
from callsheet.providers.repeats import check_announced, repeated, streamed_arguments
from callsheet.providers.stops import WITHOUT_CALLS, aborted, stop_for
from callsheet.text import JsonObject, clean_text

PROVIDER_CALLS = ("server_tool_use", "mcp_tool_use")
# A block that we append to `native` to remember the code container's id. It is never sent back.
CONTAINER = "container"

_UNTRUSTED = ("web_search_tool_result", "web_fetch_tool_result", "mcp_tool_result")


class AnthropicDecoder:
    def __init__(self) -> None:
        self.stopped = False
        self._model = ""
        self._reason: str | None = None
        self._container: str | None = None
        self._usage: JsonObject = {}
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._last_call: _Block | None = None
        self._call_count = 0
        self._announcing = True
        self._announced: list[ToolCall] = []
        self._call_ids: set[str] = set()
        self._message_id: str | None = None

    def feed(self, event: JsonObject) -> list[Delta]:
        match event.get("type"):
            case "content_block_delta":
                return self._by_index[event["index"]].extend(event["delta"])
            case "content_block_start":
                return self._start_block(event["index"], event["content_block"])
            case "content_block_stop":
                self._by_index[event["index"]].ended = True
            case "message_start":
                return self._start(event["message"])
            case "message":
                self.stopped = True
                return self._start(event)
            case "message_delta":
                self._read_metadata(event["delta"], event.get("usage"))
                self.stopped = self._reason is not None
            case "message_stop":
                self.stopped = True
        return []

    def finish(self, origin: str) -> Reply:
        # A gateway that loses its upstream may still close the stream in good order.
        if self._reason is None and (self._by_index or not self.stopped):
            raise aborted("it has no stop reason")
        stop = stop_for(self._reason) if self._reason else "end"
        uses = [block for block in self._blocks if block.is_call and stop not in WITHOUT_CALLS]
        sent = [use.call(cut_off=stop == "length" and use is uses[-1]) for use in uses]
        copies = {uses[position] for position in repeated(sent)} if self._by_index else set()
        calls = tuple(call for use, call in zip(uses, sent, strict=True) if use not in copies)
        if calls:
            check_announced(calls, self._announced)
        elif self._reason == "tool_use":
            stop = "invalid"
        native = [block.whole() for block in self._blocks if block not in copies]
        text = "".join(block["text"] for block in native if block["type"] == "text")
        ran = _provider_calls(native)
        taint = _taint(native, ran)
        if self._reason == "schema_enforcement_failed":
            text, native = "", []
        elif self._container:
            native.append({"type": CONTAINER, "id": clean_text(self._container)})
        usage = _usage(self._usage)
        return Reply(text, calls, stop, usage, self._model, origin, native, taint, ran)

    def _start(self, message: JsonObject) -> list[Delta]:
        if self._blocks and message.get("id") != self._message_id:
            raise aborted("another message began in the middle of it")
        self._message_id = message.get("id")
        self._model = clean_text(message.get("model") or "")
        self._read_metadata(message, message.get("usage"))
        blocks = [self._add(fields) for fields in message.get("content") or ()]
        self._announcing &= not any(block.is_call for block in blocks)
        return [delta for block in blocks for delta in block.begin(streams=False)]

    def _start_block(self, index: int, fields: JsonObject) -> list[Delta]:
        block = self._by_index.get(index)
        if block and block.is_call and not block.ended and block.fields == fields:
            return []  # some gateways repeat the start before each fragment
        block = self._by_index[index] = self._add(fields)
        return self._announce_before(block) + block.begin(streams=True)

    def _read_metadata(self, fields: JsonObject, usage: JsonObject | None) -> None:
        self._reason = fields.get("stop_reason") or self._reason
        self._container = (fields.get("container") or {}).get("id") or self._container
        self._usage |= {name: count for name, count in (usage or {}).items() if count}

    def _add(self, fields: JsonObject) -> "_Block":
        self._blocks.append(block := _Block(fields, self._call_count))
        self._call_count += block.is_call
        return block

    def _announce_before(self, block: "_Block") -> list[Delta]:
        """Announce the previous call when a new one begins.

        Calls must be announced in order, so none is announced after an incomplete one.
        """
        if not block.is_call:
            return []
        previous, self._last_call = self._last_call, block
        if call_id := block.fields.get("id"):
            self._announcing &= call_id not in self._call_ids  # it may be a copy
            self._call_ids.add(call_id)
        if previous is None or not self._announcing:
            return []
        call = previous.call() if previous.ended else None
        if call is None or call.fault:
            self._announcing = False
            return []
        self._announced.append(call)
        return [call]


class _Block:
    """A content block, and the fragments received for each of its fields."""

    def __init__(self, fields: JsonObject, calls_before: int) -> None:
        self.fields = fields
        self._position = calls_before
        self._first: CallFragment | None = None
        self.is_call = fields["type"] == "tool_use"
        self.ended = False
        self._fragments: defaultdict[str, list[str]] = defaultdict(list)
        self._citations: list[JsonObject] = []
        self._call: ToolCall | None = None

    def begin(self, *, streams: bool) -> list[Delta]:
        """What the block holds at its start. In a stream, an empty `input` is a placeholder."""
        if not self.is_call:
            return _deltas(self.fields)
        given = self.fields.get("input")
        text = "" if streams and not given else argument_text(given)
        call_id, name = self.fields.get("id") or "", self.fields.get("name") or ""
        self._first = call_fragment(self._position, call_id, name, text)
        return [self._first]

    def extend(self, delta: JsonObject) -> list[Delta]:
        for name, value in delta.items():
            if name == "citation":
                self._citations.append(value)
            elif name != "type" and isinstance(value, str):
                self._fragments[name].append(value)
        if (first := self._first) and (text := delta.get("partial_json")):
            self._call = None  # in case it was taken for complete
            return [CallFragment(first.position, first.id, first.name, clean_text(text))]
        return _deltas(delta)

    def call(self, *, cut_off: bool = False) -> ToolCall:
        if self._call is None:
            streamed = streamed_arguments(self._fragments.get("partial_json", ()))
            text = streamed or argument_text(self.fields.get("input"))
            call_id, name = self.fields.get("id") or "", self.fields.get("name") or ""
            self._call = parse_call(call_id, name, text, cut_off=cut_off)
        return self._call

    def whole(self) -> JsonObject:
        block = dict(self.fields)
        if self.is_call or "partial_json" in self._fragments:
            block["input"] = self.call().arguments
        for name, fragments in self._fragments.items():
            if name != "partial_json":
                block[name] = join_fragments((block.get(name) or "", *fragments))
        if self._citations:
            block["citations"] = [*(block.get("citations") or ()), *self._citations]
        cleaned: JsonObject = sendable_json(block)
        return cleaned


def _deltas(fields: JsonObject) -> list[Delta]:
    if text := fields.get("text"):
        return [TextDelta(clean_text(text))]
    if thinking := fields.get("thinking"):
        return [ReasoningDelta(clean_text(thinking))]
    return []


def _provider_calls(blocks: list[JsonObject]) -> tuple[ProviderCall, ...]:
    return tuple(
        ProviderCall(block["id"], block["name"], block.get("input") or {})
        for block in blocks
        if block["type"] in PROVIDER_CALLS
    )


def _taint(blocks: list[JsonObject], ran: tuple[ProviderCall, ...]) -> Taint:
    """Name the first provider tool that brought in untrusted content.

    After a pause, the result's call is in the previous reply, so the block's type names the tool.
    """
    for block in blocks:
        if block["type"] in _UNTRUSTED:
            names = (call.name for call in ran if call.id == block.get("tool_use_id"))
            return Taint(untrusted=next(names, block["type"].removesuffix("_tool_result")))
    return CLEAN


def _usage(counts: JsonObject) -> Usage:
    cached = int(counts.get("cache_read_input_tokens", 0))
    written = int(counts.get("cache_creation_input_tokens", 0))
    return Usage(
        input=int(counts.get("input_tokens", 0)) + cached + written,
        output=int(counts.get("output_tokens", 0)),
        cached=cached,
        cache_write=written,
        reasoning=int(counts.get("output_tokens_details", {}).get("thinking_tokens") or 0),
    )
