"""Lays out a run's steps as bars on a time axis."""

import time
from collections.abc import Iterator

from callsheet.journal.calls import CallState
from callsheet.journal.records import Deferred, Held, Proposed, Started
from callsheet.text import JsonObject
from callsheet.viewer.axis import Axis, Span, find_pauses, work_in
from callsheet.viewer.status import call_status
from callsheet.viewer.steps import Page, Step, describe
from callsheet.viewer.stored_runs import StoredRun

_Bar = tuple[str, Span]  # its kind, which decides its colour, and its extent


def waterfall(run: StoredRun, page: Page) -> JsonObject:
    """The rows of a page of steps, with a time axis scaled to that page."""
    summary = run.summary
    origin, last = summary.created, summary.updated
    end = max(last, time.time()) if summary.status in ("running", "waiting") else last
    rows = [describe(run, step) | {"seconds": _seconds(step)} for step in page.steps]
    bars = [list(_bars(run, step, end)) for step in page.steps]
    has_calls = run.state.batch or run.state.direct
    if summary.status == "running" and page.number == page.last and not has_calls:
        # A reply is recorded only when it is complete, so show a placeholder until then.
        working = Step("now", "now", "Working…", "", 0, run.records[0])
        rows.append(describe(run, working))
        bars.append([("running", Span(last, end))])

    pauses = find_pauses(run.records, run.state.scopes, end, crashed=summary.crashed)
    times = [at for row in bars for _, span in row for at in span] or [origin]
    window = Span(origin if page.number == 1 else min(times), max(origin, *times))
    axis = Axis(origin, window, pauses)
    return {
        "rows": [
            row | {"bars": [axis.extent(span) | {"kind": kind} for kind, span in own]}
            for row, own in zip(rows, bars, strict=True)
        ],
        "pauses": axis.pauses(),
        "ticks": axis.ticks(),
        "seconds": work_in(Span(origin, end), pauses),
    }


def _seconds(step: Step) -> float | None:
    if step.call:
        return step.call.finished.duration if step.call.finished else None
    return step.record.duration if isinstance(step.record, Proposed) else None


def _bars(run: StoredRun, step: Step, end: float) -> Iterator[_Bar]:
    at = step.record.at
    if step.call:
        yield from _call_bars(run, step.call, end)
    elif isinstance(step.record, Proposed):
        yield "model", Span(at - step.record.duration, at)
    else:
        yield "mark", Span(at, at)


def _call_bars(run: StoredRun, call: CallState, end: float) -> Iterator[_Bar]:
    history, badge = run.history[call.id], call_status(run, call).badge
    for record, until in zip(history, [*(later.at for later in history[1:]), end], strict=False):
        if isinstance(record, Held | Deferred):
            yield "wait", Span(record.at, until)
    # A script or a sub-agent starts again after each pause, and its bar covers all of that.
    start = next((record for record in history if isinstance(record, Started)), None)
    over = call.deferred or call.answered or call.settled
    if start is call.started and start and call.answered and call.answered.duration is not None:
        # A read that started early is recorded only when its reply has finished streaming, so its
        # duration gives the real end.
        yield badge, Span(start.at, start.at + call.answered.duration)
    elif start:
        yield badge, Span(start.at, over.at if over else end)
    elif over:
        yield badge, Span(over.at, over.at)
