"""A journal as rows with bars on one time axis."""

import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from callsheet.journal.calls import CallState
from callsheet.journal.records import (
    Compacted,
    Ended,
    Nested,
    Prompted,
    Proposed,
    Record,
    Resumed,
    Started,
)
from callsheet.journal.state import RunState
from callsheet.text import JsonObject
from callsheet.tools.results import as_text
from callsheet.tools.wording import shorten

_LABEL_CHARS = 120
_PAUSE_SHARE = 0.08


def waterfall(records: Sequence[Record], state: RunState, *, is_running: bool) -> JsonObject:
    end = time.time() if is_running else max(record.at for record in records)
    axis = _Axis(records, end)
    # A script or a sub-agent starts again after each pause. Its bar runs from the first time.
    starts = {r.call_id: r.at for r in reversed(records) if isinstance(r, Started)}
    steps: dict[str | None, list[tuple[int, Record]]] = {}
    for position, record in enumerate(records):
        scope, step = (
            (record.call_id, record.record) if isinstance(record, Nested) else (None, record)
        )
        steps.setdefault(scope, []).append((position, step))

    def rows(scope: str | None, depth: int) -> Iterator[JsonObject]:
        for position, step in steps.get(scope, ()):
            if row := _step_row(step, axis):
                yield row | {"id": f"record:{position}", "depth": depth}
            for sent in step.reply.calls if isinstance(step, Proposed) else ():
                row = _call_row(state.calls[sent.id], starts.get(sent.id), axis)
                yield row | {"id": f"call:{sent.id}", "depth": depth + 1}
                yield from rows(sent.id, depth + 1)

    return {"rows": list(rows(None, 0)), "pauses": axis.pauses(), "seconds": axis.active}


class _Axis:
    """Maps a time to 0..1. A pause between resumes, which may last days, is folded."""

    def __init__(self, records: Sequence[Record], end: float) -> None:
        self.end = end
        self._gaps, paused = [], None
        last = records[0].at
        for record in records:
            if isinstance(record, Resumed):
                self._gaps.append((paused or last, record.at))
            if isinstance(record, Ended | Resumed):
                paused = record.at if isinstance(record, Ended) else None
            last = max(last, record.at)
        if paused and end > paused:
            self._gaps.append((paused, end))
        self.active = max(end - records[0].at - sum(b - a for a, b in self._gaps), 0)
        self._times, self._places = [records[0].at], [0.0]
        for began, ended in self._gaps:
            self._mark(began, began - self._times[-1])
            self._mark(ended, min(ended - began, self.active * _PAUSE_SHARE))
        self._mark(end, end - self._times[-1])

    def bar(self, kind: str, began: float, ended: float) -> JsonObject:
        return {"kind": kind, "from": self._place(began), "to": self._place(ended)}

    def pauses(self) -> list[JsonObject]:
        return [self.bar("pause", a, b) | {"seconds": b - a} for a, b in self._gaps]

    def _mark(self, at: float, width: float) -> None:
        if at > self._times[-1]:  # the clocks of two machines may disagree
            self._times.append(at)
            self._places.append(self._places[-1] + max(width, 0))

    def _place(self, at: float) -> float:
        after = bisect_right(self._times, at)
        if not 0 < after < len(self._times) or not self._places[-1]:
            return 1 if after else 0
        (t0, t1), (p0, p1) = self._times[after - 1 : after + 1], self._places[after - 1 : after + 1]
        return round((p0 + (p1 - p0) * (at - t0) / (t1 - t0)) / self._places[-1], 5)


def _step_row(step: Record, axis: _Axis) -> JsonObject | None:
    match step:
        case Prompted(by_user=True):
            return _row("prompt", "Prompt", step.prompt.text, [axis.bar("mark", step.at, step.at)])
        case Compacted():
            return _row("prompt", "Compaction", "", [axis.bar("mark", step.at, step.at)])
        case Proposed() if step.duration:  # a script's batches take no time, and are no turns
            bars = [axis.bar("model", step.at - step.duration, step.at)]
            row = _row("model", "Model", step.reply.text, bars)
            return row | {"seconds": step.duration, "taint": bool(step.reply.taint.untrusted)}
    return None


def _call_row(call: CallState, started: float | None, axis: _Axis) -> JsonObject:
    end, bars = call.finished, []
    outcome = end.outcome if end else "waiting" if call.is_pending else "open"
    seconds = end.duration if end else None
    if call.held:
        answered = call.decided or end
        bars.append(axis.bar("wait", call.held.at, answered.at if answered else axis.end))
    if started is not None:
        # A read may be recorded well after it ended, as its reply was still streaming.
        ran_once = call.started and call.started.at == started and seconds is not None
        ended = started + (seconds or 0) if ran_once else end.at if end else axis.end
        bars.append(axis.bar(outcome, started, ended))
    elif end:
        bars.append(axis.bar(outcome, end.at, end.at))
    row = _row("call", end.tool if end else call.tool_name, as_text(call.arguments), bars)
    return row | {
        "outcome": outcome,
        "seconds": seconds,
        "taint": bool(end and end.taint.untrusted),
    }


def _row(kind: str, name: str, text: str, bars: list[JsonObject]) -> JsonObject:
    label = shorten(text, _LABEL_CHARS)
    return {"kind": kind, "name": shorten(name, _LABEL_CHARS), "label": label, "bars": bars}
