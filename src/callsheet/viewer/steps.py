"""A run as a list of steps in reading order, which the waterfall and the conversation both show."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from callsheet.journal.calls import CallState
from callsheet.journal.records import (
    Compacted,
    Nested,
    Notified,
    Prompted,
    Proposed,
    Record,
    Sent,
    Started,
    StopRequested,
    TaintCleared,
)
from callsheet.text import JsonObject
from callsheet.viewer.display import arguments_line, escape_invisible, one_line
from callsheet.viewer.status import Status, call_status
from callsheet.viewer.stored_runs import StoredRun

_PAGE_STEPS = 300


class Step(NamedTuple):
    """A message, a reply, a call, or another event.

    Attributes:
        id: `call:ID`, or `record:POSITION`.
        depth: How far it is indented, under replies and inside scripts and sub-agents.
        record: Its own, or for a call, that of the reply that proposed it.
    """

    id: str
    kind: str
    name: str
    text: str
    depth: int
    record: Record
    call: CallState | None = None


class Page(NamedTuple):
    """Some of a run's steps."""

    steps: Sequence[Step]
    number: int
    last: int


def page_of(run: StoredRun, number: int) -> Page:
    """The page of steps with this number, or the nearest that there is."""
    by_scope: defaultdict[str | None, list[tuple[int, Record]]] = defaultdict(list)
    for position, record in enumerate(run.records):
        if isinstance(record, Nested):
            by_scope[record.call_id].append((position, record.record))
        else:
            by_scope[None].append((position, record))

    def steps_in(scope: str | None, depth: int) -> Iterator[Step]:
        for position, record in by_scope.get(scope, ()):
            if heading := _heading(run, record, is_inner=scope is not None):
                yield Step(f"record:{position}", *heading, depth, record)
            for sent in record.reply.calls if isinstance(record, Proposed) else ():
                call, indent = run.state.calls[sent.id], depth + 1 if heading else depth
                name = call.finished.tool if call.finished else call.tool_name
                yield Step(f"call:{call.id}", "call", name, "", indent, record, call)
                yield from steps_in(call.id, indent + 1)

    steps = list(steps_in(None, 0))
    last = max(math.ceil(len(steps) / _PAGE_STEPS), 1)
    number = min(max(number, 1), last)
    return Page(steps[(number - 1) * _PAGE_STEPS : number * _PAGE_STEPS], number, last)


def describe(run: StoredRun, step: Step) -> JsonObject:
    """What every view shows of a step."""
    call, status = step.call, Status("")
    if call:
        status = call_status(run, call)
        badges = _call_badges(run, step, call, status)
    else:
        is_tainted = isinstance(step.record, Proposed) and step.record.reply.taint.untrusted
        badges = ["untrusted"] if is_tainted else []
    return {
        "id": step.id,
        "kind": step.kind,
        "depth": step.depth,
        "name": escape_invisible(one_line(step.name)),
        "label": arguments_line(call.arguments) if call else one_line(step.text),
        "status": status._asdict(),
        "badges": badges,
    }


def _heading(run: StoredRun, record: Record, *, is_inner: bool) -> tuple[str, str, str] | None:
    """The kind, the name and the text of a record that is a step."""
    match record:
        case Prompted(prompt, by_user=True):
            return ("task", "Task", prompt.text) if is_inner else ("prompt", "User", prompt.text)
        case Sent(message_id, prompt) if message_id in run.state.inbox:
            return "prompt", "User, not yet read", prompt.text
        case Prompted(prompt=prompt) | Notified(prompt=prompt):
            return "notice", "callsheet", prompt.text
        case Compacted():
            return "compaction", "Compaction", f"A summary replaces all but {record.kept} messages"
        case StopRequested():
            return "event", "Stop", "Someone asked the run to stop"
        case TaintCleared(by):
            return "event", "Taint", f"Cleared by {by or 'someone'}"
        # A script's calls are also recorded as `Proposed`, but with no model behind them.
        case Proposed(reply) if record.duration or reply.model or reply.text:
            return "turn", "Model", reply.text
    return None


def _call_badges(run: StoredRun, step: Step, call: CallState, status: Status) -> list[str]:
    start = next((r for r in run.history[call.id] if isinstance(r, Started)), None)
    badges = {
        status.badge: status.badge != "ok",
        "approved": call.decided and call.decided.approved,
        "edited": call.was_edited,
        "settled": call.settled,
        "early": start and start.at < step.record.at,
        "untrusted": call.result and call.result.taint.untrusted,
    }
    return [badge for badge, applies in badges.items() if applies]
