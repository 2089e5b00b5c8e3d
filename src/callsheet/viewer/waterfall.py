"""Lays out a run's journal as a waterfall chart, and gives the details of a clicked row."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Compacted, Nested, Prompted, Proposed, Record, Started
from callsheet.journal.state import RunState
from callsheet.journal.summary import Status
from callsheet.text import JsonObject
from callsheet.tools.wording import shorten
from callsheet.viewer.axis import Axis, Span, find_pauses, work_in
from callsheet.viewer.escaping import escape_invisible, escaped_json

_PAGE_ROWS = 300
_LABEL_CHARS = 120

_DETAIL_CHARS = 50_000


@dataclass(slots=True)
class _Row:
    """A row of the chart. `bars` maps a kind of bar to its span. `label` is text, or arguments."""

    id: str
    depth: int
    kind: str
    name: str
    label: str | JsonObject
    bars: dict[str, Span]
    seconds: float | None = None
    badges: list[str] = field(default_factory=list)


def waterfall(records: Sequence[Record], state: RunState, status: Status, page: int) -> JsonObject:
    """Build one page of rows, with a time axis scaled to that page."""
    last = max(record.at for record in records)
    end = max(last, time.time()) if status in ("running", "waiting") else last
    rows = list(_Rows(records, state, end).of(None, depth=0))
    if status == "running" and not state.pending:
        # A reply is recorded only when it is complete, so show a placeholder until then.
        rows.append(_Row("now", 0, "now", "Working…", "", {"open": Span(last, end)}))
    pages = max(math.ceil(len(rows) / _PAGE_ROWS), 1)
    page = min(max(page, 1), pages)
    rows = rows[(page - 1) * _PAGE_ROWS : page * _PAGE_ROWS]

    origin, pauses = records[0].at, find_pauses(records, state.scopes, end)
    times = [at for row in rows for bar in row.bars.values() for at in bar] or [origin]
    axis = Axis(origin, Span(origin if page == 1 else min(times), max(origin, *times)), pauses)
    return {
        "rows": [_row_json(row, axis) for row in rows],
        "pauses": axis.pauses(),
        "ticks": axis.ticks(),
        "seconds": work_in(Span(origin, end), pauses),
        "page": page,
        "pages": pages,
    }


class _Rows:
    """Orders the rows: each reply is followed by its calls, and each call by its nested steps."""

    def __init__(self, records: Sequence[Record], state: RunState, end: float) -> None:
        self._calls, self._end = state.calls, end
        # A script or sub-agent starts again after each pause. Reading in reverse keeps the first.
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
            # A read that started early is recorded only when its reply has finished streaming,
            # so its duration gives the real end.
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
        # A script's calls are also recorded as `Proposed`, but with no model behind them.
        case Proposed(reply=reply) if step.duration or reply.model:
            bars = {"model": Span(step.at - step.duration, step.at)}
            badges = ["untrusted"] if reply.taint.untrusted else []
            return _Row(row_id, depth, "turn", "Model", reply.text, bars, step.duration, badges)
    return None


def _row_json(row: _Row, axis: Axis) -> JsonObject:
    return {
        "id": row.id,
        "depth": row.depth,
        "kind": row.kind,
        "name": escape_invisible(_one_line(row.name)),
        "label": _one_line(row.label)
        if isinstance(row.label, str)
        else _arguments_label(row.label),
        "bars": [axis.extent(span) | {"kind": kind} for kind, span in row.bars.items()],
        "seconds": row.seconds,
        "badges": row.badges,
    }


def _arguments_label(arguments: JsonObject) -> str:
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return escape_invisible(_one_line(" ".join(pairs)))


def _one_line(text: str) -> str:
    return " ".join(shorten(text, _LABEL_CHARS).split())


def detail(records: Sequence[Record], row: str) -> JsonObject:
    """Return the titled sections shown for a row, whose id is `call:ID` or `record:POSITION`."""
    kind, _, name = row.partition(":")
    if kind == "call" and (call := RunState(records).calls.get(name)):
        parts = _call_detail(call)
    elif kind == "record" and name in map(str, range(len(records))):
        parts = _record_detail(records[int(name)])
    else:
        raise UsageError(f"The run has no row {row!r}.")
    return {"parts": [[title, _truncate(text)] for title, text in parts.items() if text]}


def _call_detail(call: CallState) -> dict[str, str | None]:
    asked = call.held.binding.arguments if call.held else call.arguments
    parts = {"Arguments": escaped_json(asked), "As sent": call.proposal.raw}
    if call.held:
        parts["Held because"] = call.held.reason
    if decided := call.decided:
        parts["Approved by" if decided.approved else "Denied by"] = decided.by or "someone"
        parts["Reason"] = decided.reason
        if decided.arguments is not None:
            parts["Edited to"] = escaped_json(decided.arguments)
    if end := call.finished:
        images = ", ".join(image.media_type for image in end.images)
        parts |= {"Failure": end.failure, "Note": end.note, "Result": end.text, "Images": images}
        parts["Documents"] = ", ".join(file.name or file.media_type for file in end.documents)
    return parts


def _record_detail(record: Record) -> dict[str, str | None]:
    match record:
        case Nested():
            return _record_detail(record.record)
        case Prompted():
            return {"Prompt": record.prompt.text}
        case Compacted():
            return {"Summary": record.summary.text}
        case Proposed(reply=reply):
            used = reply.usage
            tokens = f"{used.input:,} in ({used.cached:,} cached), {used.output:,} out"
            own = (f"{call.name} {escaped_json(call.arguments)}" for call in reply.provider_calls)
            return {
                "Text": reply.text,
                "Provider's calls": "\n".join(own),
                "Model": reply.model,
                "Stop": reply.stop,
                "Tokens": tokens,
            }
    return {}


def _truncate(text: str) -> str:
    more = len(text) - _DETAIL_CHARS
    return text if more <= 0 else f"{text[:_DETAIL_CHARS]}\n… and {more:,} more characters"
