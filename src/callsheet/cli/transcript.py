"""Formats a run's journal for `callsheet show`."""

from collections.abc import Iterator, Sequence

from callsheet.cli.formatting import labels_text, one_line, scrubbed, scrubbed_json, timestamp
from callsheet.journal.records import (
    Answered,
    CallRecord,
    Compacted,
    Decided,
    Deferred,
    Ended,
    Finished,
    Held,
    Joined,
    Nested,
    Notified,
    Prompted,
    Proposed,
    Record,
    Resumed,
    Sent,
    Settled,
    Started,
    StopRequested,
    TaintCleared,
    Withdrawn,
)
from callsheet.journal.run import Run
from callsheet.journal.state import RunState
from callsheet.text import JsonObject

_LABEL_WIDTH = 9


def heading(run: Run) -> str:
    """Say where a run stands, and what labels it has."""
    state = "has crashed" if run.crashed else f"is {run.status}"
    because = f": {run.reason}" if run.reason else ""
    labels = f"\nLabels: {labels_text(run.labels)}" if run.labels else ""
    return one_line(f"Run {run.id} {state}{because}") + labels


def transcript(records: Sequence[Record]) -> Iterator[str]:
    """Yield timestamped entries. Continuation lines are indented, so none can imitate an entry."""
    state = RunState(records)
    for record in _effective(records):
        time = timestamp(record.at) + "  " * _depth(record, state)
        margin = "\n" + " " * (len(time) + _LABEL_WIDTH + 2)
        for label, text in _entries(record, state):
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
    """Yield the records, skipping decisions and results that arrived too late to take effect."""
    state = RunState()
    for record in records:
        state.apply(record)
        if isinstance(record, Decided | Settled):
            call = state.calls[record.call_id]
            if record is not call.decided and record is not call.settled:
                continue
        yield record


def _depth(record: Record, state: RunState) -> int:
    """Count the scripts and sub-agents that a record is nested in."""
    if not isinstance(record, CallRecord | Nested):
        return 0
    return isinstance(record, Nested) + len(list(state.ancestors(state.calls[record.call_id])))


def _entries(record: Record, state: RunState) -> Iterator[tuple[str, str]]:
    """Label a record. `state` is that of the whole journal."""
    match record:
        case Prompted(prompt, by_user):
            yield "user" if by_user else "callsheet", prompt.text
        case Sent() if record.message_id in state.inbox:  # or else it shows where it was read
            yield "unread", record.prompt.text
        case Notified():
            yield "callsheet", record.prompt.text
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
        case Deferred():
            data = "" if record.data is None else f": {scrubbed_json(record.data)}"
            yield "deferred", f"{record.call_id} waits for its result{data}"
        case Settled(call_id, result, by):
            yield "settled", f"{call_id} by {_who(by)}, as {result.outcome}: {result.text}"
        case Answered():
            for call_id in record.texts:
                if state.calls[call_id].is_detached:
                    yield "detached", f"{call_id} stays open while the conversation goes on"
        case Joined():
            yield "joined", f"{record.call_id} shares the outcome of {record.of}"
        case Withdrawn():
            yield "withdrawn", f"{record.call_id} by the model"
        case Finished():
            if record.was_unknown:
                yield "in doubt", f"{record.call_id}, so its tool's reconcile was asked"
            yield record.outcome, f"{record.call_id}: {record.text}"
        case Nested():
            yield from _entries(record.record, state)
        case Compacted(summary):
            yield "compacted", summary.text
        case Resumed():
            yield "resumed", ""
        case StopRequested():
            yield "stop", "was requested"
        case TaintCleared(by):
            yield "cleared", f"the taint, by {_who(by)}"
        case Ended(status, reason):
            yield status, reason or ""


def _who(by: str | None) -> str:
    return one_line(by or "someone unnamed")


def _decision(decided: Decided) -> str:
    text = f"{decided.call_id} by {_who(decided.by)}"
    if decided.arguments is not None:
        text += f", changed to {scrubbed_json(decided.arguments)}"
    return f"{text}: {decided.reason}" if decided.reason else text
