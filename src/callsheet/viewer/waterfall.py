"""A journal as rows with bars on one time axis."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from callsheet.journal.calls import CallState
from callsheet.journal.records import Compacted, Nested, Prompted, Proposed, Record, Started
from callsheet.journal.state import RunState
from callsheet.journal.summary import Status
from callsheet.text import JsonObject
from callsheet.tools.wording import shorten
from callsheet.viewer.axis import Axis, Span, find_pauses, work_in
from callsheet.viewer.spelling import visible

_PAGE_ROWS = 300
_LABEL_CHARS = 120


@dataclass(slots=True)
class _Row:
    """`bars` are by kind. `label` is a text, or a call's arguments."""

    id: str
    depth: int
    kind: str
    name: str
    label: str | JsonObject
    bars: dict[str, Span]
    seconds: float | None = None
    badges: list[str] = field(default_factory=list)


def waterfall(records: Sequence[Record], state: RunState, status: Status, page: int) -> JsonObject:
    """One page of rows, on an axis that fits them."""
    last = max(record.at for record in records)
    end = max(last, time.time()) if status in ("running", "waiting") else last
    rows = list(_Rows(records, state, end).of(None, depth=0))
    if status == "running" and not state.pending:  # a reply is recorded only once it is whole
        rows.append(_Row("now", 0, "now", "Working…", "", {"open": Span(last, end)}))
    pages = max(math.ceil(len(rows) / _PAGE_ROWS), 1)
    page = min(max(page, 1), pages)
    rows = rows[(page - 1) * _PAGE_ROWS : page * _PAGE_ROWS]

    origin, pauses = records[0].at, find_pauses(records, state.scopes, end)
    times = [at for row in rows for bar in row.bars.values() for at in bar] or [origin]
    axis = Axis(origin, Span(origin if page == 1 else min(times), max(origin, *times)), pauses)
    return {
        "rows": [_drawn(row, axis) for row in rows],
        "pauses": axis.pauses(),
        "ticks": axis.ticks(),
        "seconds": work_in(Span(origin, end), pauses),
        "page": page,
        "pages": pages,
    }


class _Rows:
    """Each reply is followed by its calls, and each call by what happened inside it."""

    def __init__(self, records: Sequence[Record], state: RunState, end: float) -> None:
        self._calls, self._end = state.calls, end
        # A script or a sub-agent starts again after each pause. Its bar runs from the first time.
        self._starts = {r.call_id: r.at for r in reversed(records) if isinstance(r, Started)}
        self._steps: defaultdict[str | None, list[tuple[int, Record]]] = defaultdict(list)
        for position, record in enumerate(records):
            if isinstance(record, Nested):
                self._steps[record.call_id].append((position, record.record))
            else:
                self._steps[None].append((position, record))

    def of(self, scope: str | None, depth: int) -> Iterator[_Row]:
        for position, step in self._steps.get(scope, ()):
            if row := _step_row(step, f"record:{position}", depth):
                yield row
            for sent in step.reply.calls if isinstance(step, Proposed) else ():
                indent = depth + 1 if row else depth
                yield self._call_row(self._calls[sent.id], step.at, indent)
                yield from self.of(sent.id, indent + 1)

    def _call_row(self, call: CallState, proposed: float, depth: int) -> _Row:
        end, call_id = call.finished, call.proposal.id
        outcome = end.outcome if end else "waiting" if call.is_pending else "open"
        badges = {
            outcome: outcome not in ("ok", "open"),
            "approved": call.decided and call.decided.approved,
            "early": self._starts.get(call_id, proposed) < proposed,
            "untrusted": end and end.taint.untrusted,
        }
        return _Row(
            f"call:{call_id}",
            depth,
            "call",
            end.tool if end else call.tool_name,
            call.arguments,
            self._bars(call, outcome),
            end.duration if end else None,
            [badge for badge, applies in badges.items() if applies],
        )

    def _bars(self, call: CallState, outcome: str) -> dict[str, Span]:
        end, bars = call.finished, {}
        ended = end.at if end else self._end
        if call.held:
            bars["wait"] = Span(call.held.at, call.decided.at if call.decided else ended)
        if call.started:
            began = self._starts[call.proposal.id]
            # A read may be recorded well after it ended, as its reply was still streaming.
            if began == call.started.at and end and end.duration is not None:
                ended = began + end.duration
            bars[outcome] = Span(began, ended)
        elif end:
            bars[outcome] = Span(ended, ended)
        return bars


def _step_row(step: Record, row_id: str, depth: int) -> _Row | None:
    mark = {"mark": Span(step.at, step.at)}
    match step:
        case Prompted(by_user=True):
            return _Row(row_id, depth, "prompt", "Prompt", step.prompt.text, mark)
        case Compacted():
            label = f"A summary replaces all but {step.kept} messages"
            return _Row(row_id, depth, "compaction", "Compaction", label, mark)
        case Proposed(reply=reply) if step.duration or reply.model:  # a script's batch is no turn
            bars = {"model": Span(step.at - step.duration, step.at)}
            badges = ["untrusted"] if reply.taint.untrusted else []
            return _Row(row_id, depth, "turn", "Model", reply.text, bars, step.duration, badges)
    return None


def _drawn(row: _Row, axis: Axis) -> JsonObject:
    return {
        "id": row.id,
        "depth": row.depth,
        "kind": row.kind,
        "name": visible(_one_line(row.name)),
        "label": _one_line(row.label) if isinstance(row.label, str) else _listed(row.label),
        "bars": [axis.extent(span) | {"kind": kind} for kind, span in row.bars.items()],
        "seconds": row.seconds,
        "badges": row.badges,
    }


def _listed(arguments: JsonObject) -> str:
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return visible(_one_line(" ".join(pairs)))


def _one_line(text: str) -> str:
    return " ".join(shorten(text, _LABEL_CHARS).split())
