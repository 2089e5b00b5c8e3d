"""A response as a `Reply`. A whole body is read as a stream's closing event would be."""

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import Reply, Stop, ToolCall, Usage
from callsheet.providers.arguments import sendable_json
from callsheet.providers.codec import Delta
from callsheet.providers.failures import failure_in_reply
from callsheet.providers.responses import items
from callsheet.providers.responses.stream import ItemAssembler
from callsheet.text import JsonObject, clean_text


class ResponsesDecoder:
    def __init__(self) -> None:
        self.stopped = False
        self._response: JsonObject = {}
        self._items = ItemAssembler()
        self._streamed: set[type[Delta]] = set()

    def feed(self, event: JsonObject) -> list[Delta]:
        match event.get("type"):
            case "response.output_text.delta":
                return self._tell(TextDelta, event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return self._tell(ReasoningDelta, event["delta"])
            case "response.reasoning_summary_part.added" if ReasoningDelta in self._streamed:
                return self._tell(ReasoningDelta, "\n\n")
            case "response.output_item.added":
                return [*self._items.begin(event["item"], event.get("output_index"))]
            case "response.output_item.done":
                return [*self._items.end(event["item"], event.get("output_index"))]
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
        stop = "refusal" if items.refuses(output) else _stop(self._response)
        native = sendable_json(output)
        return Reply(
            text=items.text_of(native),
            calls=() if stop == "refusal" else _calls(output, cut_off=stop == "length"),
            stop=stop,
            usage=_usage(self._response.get("usage") or {}),
            model=clean_text(self._response.get("model") or ""),
            origin=origin,
            native=native,
            taint=items.taint_of(native),
            provider_calls=items.provider_calls_of(native),
        )

    def _close(self, response: JsonObject) -> list[Delta]:
        """Returns the reasoning and the text, unless they came in deltas."""
        status = response.get("status") or "completed"
        if response.get("error") or status not in ("completed", "incomplete"):
            unexplained = {"message": f"The response's status is {status}"}
            raise failure_in_reply({"error": response.get("error") or unexplained})
        output = self._items.finish(response.get("output") or [])
        self._response, self.stopped = response | {"output": output}, True
        deltas: list[Delta] = []
        if ReasoningDelta not in self._streamed:
            deltas += self._tell(ReasoningDelta, items.reasoning_of(output))
        if TextDelta not in self._streamed:
            deltas += self._tell(TextDelta, items.text_of(output))
        return deltas

    def _tell(self, kind: type[TextDelta | ReasoningDelta], text: str) -> list[Delta]:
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
    return "pause" if _ends_with_program(response["output"]) else "end"


def _ends_with_program(output: list[JsonObject]) -> bool:
    """Then the model has yet to read what its program gave."""
    if not output or any(map(items.is_call, output)):
        return False
    return output[-1]["type"] in ("program", "program_output")


def _calls(output: list[JsonObject], *, cut_off: bool) -> tuple[ToolCall, ...]:
    """Not every server marks the item that a limit cut off, so the last is never trusted."""
    return tuple(
        items.call_of(item, cut_off=cut_off and item is output[-1])
        for item in output
        if items.is_call(item)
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
