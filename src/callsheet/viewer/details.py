"""What a click on a row of the waterfall shows."""

from collections.abc import Sequence

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Compacted, Nested, Prompted, Proposed, Record
from callsheet.journal.state import RunState
from callsheet.text import JsonObject
from callsheet.viewer.spelling import visible_json

_SHOWN_CHARS = 50_000


def detail(records: Sequence[Record], row: str) -> JsonObject:
    """Titled texts for a row, which is named `call:ID` or `record:POSITION`."""
    kind, _, name = row.partition(":")
    if kind == "call" and (call := RunState(records).calls.get(name)):
        parts = _of_call(call)
    elif kind == "record" and name in map(str, range(len(records))):
        parts = _of_record(records[int(name)])
    else:
        raise UsageError(f"The run has no row {row!r}.")
    return {"parts": [[title, _cut(text)] for title, text in parts.items() if text]}


def _of_call(call: CallState) -> dict[str, str | None]:
    asked = call.held.binding.arguments if call.held else call.arguments
    parts = {"Arguments": visible_json(asked), "As sent": call.proposal.raw}
    if call.held:
        parts["Held because"] = call.held.reason
    if decided := call.decided:
        parts["Approved by" if decided.approved else "Denied by"] = decided.by or "someone"
        parts["Reason"] = decided.reason
        if decided.arguments is not None:
            parts["Edited to"] = visible_json(decided.arguments)
    if end := call.finished:
        images = ", ".join(image.media_type for image in end.images)
        parts |= {"Failure": end.failure, "Note": end.note, "Result": end.text, "Images": images}
    return parts


def _of_record(record: Record) -> dict[str, str | None]:
    match record:
        case Nested():
            return _of_record(record.record)
        case Prompted():
            return {"Prompt": record.prompt.text}
        case Compacted():
            return {"Summary": record.summary.text}
        case Proposed(reply=reply):
            used = reply.usage
            tokens = f"{used.input:,} in ({used.cached:,} cached), {used.output:,} out"
            own = (f"{call.name} {visible_json(call.arguments)}" for call in reply.provider_calls)
            return {
                "Text": reply.text,
                "Provider's calls": "\n".join(own),
                "Model": reply.model,
                "Stop": reply.stop,
                "Tokens": tokens,
            }
    return {}


def _cut(text: str) -> str:
    more = len(text) - _SHOWN_CHARS
    return text if more <= 0 else f"{text[:_SHOWN_CHARS]}\n… and {more:,} more characters"
