"""Formats a run's journal for `callsheet show`."""

from collections.abc import Iterator, Sequence

from callsheet.cli.formatting import one_line, scrubbed, scrubbed_json, timestamp
from callsheet.journal.records import (
    CallRecord,
    Compacted,
    Decided,
    Ended,
    Finished,
    Held,
    Nested,
    Prompted,
    Proposed,
    Record,
    Resumed,
    Started,
)
from callsheet.journal.state import RunState
from callsheet.text import JsonObject

_LABEL_WIDTH = 9


def transcript(records: Sequence[Record]) -> Iterator[str]:
    """Yield timestamped entries. Continuation lines are indented, so none can imitate an entry."""
    state = RunState(records)
    for record in _effective(records):
        time = timestamp(record.at) + "  " * _depth(record, state)
        margin = "\n" + " " * (len(time) + _LABEL_WIDTH + 2)
        for label, text in _entries(record):
            yield f"{time} {label:<{_LABEL_WIDTH}} {margin.join(text.splitlines())}".rstrip()


def decisions(records: Sequence[Record]) -> list[JsonObject]:
    """List the decisions that took effect, for `--json`."""
    return [
        {
            "call": record.call_id,
            "approved": record.approved,
            "by": record.by,
            "at": timestamp(record.at),
            "reason": record.reason,
            "arguments": scrubbed(record.arguments),
        }
        for record in _effective(records)
        if isinstance(record, Decided)
    ]


def _effective(records: Sequence[Record]) -> Iterator[Record]:
    """Yield the records, skipping decisions that arrived too late to take effect."""
    state = RunState()
    for record in records:
        state.apply(record)
        if not isinstance(record, Decided) or state.calls[record.call_id].decided is record:
            yield record


def _depth(record: Record, state: RunState) -> int:
    """Count the scripts and sub-agents that a record is nested in."""
    if not isinstance(record, CallRecord | Nested):
        return 0
    depth, call = int(isinstance(record, Nested)), state.calls[record.call_id]
    while call.parent:
        depth, call = depth + 1, state.calls[call.parent]
    return depth


def _entries(record: Record) -> Iterator[tuple[str, str]]:
    match record:
        case Prompted(prompt, by_user):
            yield "user" if by_user else "callsheet", prompt.text
        case Proposed(reply):
            if reply.text:
                yield "model", reply.text
            for call in reply.calls:
                yield "call", f"{call.id} {call.name} {scrubbed_json(call.arguments)}"
        case Held():
            yield "held", f"{record.call_id}: {record.reason}"
        case Decided():
            yield "approved" if record.approved else "denied", _decision(record)
        case Started() if record.effect != "read":
            yield "started", record.call_id
        case Finished():
            yield record.outcome, f"{record.call_id}: {record.text}"
        case Nested():
            yield from _entries(record.record)
        case Compacted(summary):
            yield "compacted", summary.text
        case Resumed():
            yield "resumed", ""
        case Ended(status, reason):
            yield status, reason or ""


def _decision(decided: Decided) -> str:
    text = f"{decided.call_id} by {one_line(decided.by or 'someone unnamed')}"
    if decided.arguments is not None:
        text += f", changed to {scrubbed_json(decided.arguments)}"
    return f"{text}: {decided.reason}" if decided.reason else text
