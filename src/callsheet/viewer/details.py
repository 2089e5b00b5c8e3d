"""What a click on a row of the waterfall shows."""

import json
from collections.abc import Sequence
from typing import Any

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Compacted, Nested, Prompted, Proposed, Record
from callsheet.journal.state import RunState
from callsheet.text import JsonObject

_SHOWN_CHARS = 50_000


def detail(records: Sequence[Record], row: str) -> JsonObject:
    """Titled texts for a row, which is named `call:ID` or `record:POSITION`."""
    kind, _, name = row.partition(":")
    if kind == "call" and (call := RunState(records).calls.get(name)):
        parts = _of_call(call)
    elif kind == "record" and name.isdecimal() and int(name) < len(records):
        parts = _of_record(records[int(name)])
    else:
        raise UsageError(f"The run has no row {row!r}.")
    return {"parts": [[title, _cut(text)] for title, text in parts.items() if text]}


def exact_json(value: Any) -> str:
    """JSON in which nothing is invisible or reorders its neighbours.

    It is sent as text, since JavaScript would round a large integer.
    """
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def _of_call(call: CallState) -> dict[str, str | None]:
    parts: dict[str, str | None] = {"Arguments": exact_json(call.arguments)}
    if call.held:
        parts["Held because"] = call.held.reason
    if decided := call.decided:
        verdict = "Approved" if decided.approved else "Denied"
        parts[f"{verdict} by"] = ": ".join(filter(None, [decided.by or "someone", decided.reason]))
    if call.finished:
        parts["Result"] = call.finished.text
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
            return {"Text": reply.text, "Model": reply.model, "Tokens": tokens}
    return {}


def _cut(text: str) -> str:
    more = len(text) - _SHOWN_CHARS
    return text if more <= 0 else f"{text[:_SHOWN_CHARS]}\n… and {more:,} more characters"
