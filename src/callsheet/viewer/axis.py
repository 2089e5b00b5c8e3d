"""The waterfall's time axis. Pauses can last days, so they are compressed to keep work visible."""

import math
from bisect import bisect_right
from collections.abc import Container, Sequence
from typing import NamedTuple

from callsheet.journal.records import (
    Decided,
    Deferred,
    Ended,
    Finished,
    Held,
    Nested,
    News,
    Proposed,
    Record,
    Resumed,
    Started,
)
from callsheet.text import JsonObject

# The most width that one pause, and all pauses together, may take, relative to the work's width.
_PAUSE_SHARE = 0.12
_ALL_PAUSES_SHARE = 0.5
_MAX_TICKS = 7
_MIN_WORK_SECONDS = 0.001


class Span(NamedTuple):
    """An interval between two Unix times."""

    began: float
    ended: float

    @property
    def seconds(self) -> float:
        """The length of the interval."""
        return self.ended - self.began


def find_pauses(
    records: Sequence[Record], parents: Container[str], end: float, *, crashed: bool
) -> list[Span]:
    """Find the spans in which no process ran the run, or it only waited for a person or a result.

    `parents` are the ids of script and sub-agent calls. They stay open while their nested calls
    wait, so they do not count as work.
    """
    pauses: list[Span] = []
    held: set[str] = set()
    running: set[str] = set()
    last, has_ended = records[0].at, False
    unattended = _unattended(records, crashed=crashed)
    for position, record in enumerate((*records, None)):
        at = max(last, record.at if record else end)  # the clocks of two machines may disagree
        only_waits = held and not running and not isinstance(record, Nested | Proposed)
        if at > last and (has_ended or only_waits or position in unattended):
            joins = pauses and pauses[-1].ended == last
            pauses.append(Span(pauses.pop().began if joins else last, at))
        last = at
        match record:
            case Ended() | Resumed():
                has_ended = isinstance(record, Ended)
                running.clear()
            case Held() | Deferred():
                held.add(record.call_id)
                running.discard(record.call_id)
            case Started() if record.call_id not in parents:
                running.add(record.call_id)
            case Decided() | Finished():
                held.discard(record.call_id)
                running.discard(record.call_id)
    return pauses


def _unattended(records: Sequence[Record], *, crashed: bool) -> set[int]:
    """The positions of the records that came while no process had the run.

    A crash leaves no `Ended`. It shows in that only news comes before the next `Resumed`, if any.
    """
    positions, is_unattended = set(), crashed
    for position, record in reversed(list(enumerate(records))):
        if not isinstance(record, News):
            is_unattended = isinstance(record, Resumed)
        if is_unattended:
            positions.add(position)
    return positions


def work_in(span: Span, pauses: Sequence[Span]) -> float:
    """Return the seconds of `span` that are outside any pause."""
    return span.seconds - sum(pause.seconds for pause in _within(span, pauses))


class Axis:
    """Maps the times in `window` to positions from 0 to 1.

    Ticks are labelled with the seconds of work since `origin`, not counting pauses.
    """

    def __init__(self, origin: float, window: Span, pauses: Sequence[Span]) -> None:
        self._pauses = _within(window, pauses)
        self._earlier_work = work_in(Span(origin, window.began), pauses)
        self._work = max(work_in(window, pauses), _MIN_WORK_SECONDS)
        pause_width = self._work * min(_PAUSE_SHARE, _ALL_PAUSES_SHARE / max(len(self._pauses), 1))
        # The points of a piecewise linear map. Its segments alternate between work and pause.
        self._times, self._positions = [window.began], [0.0]
        for pause in self._pauses:
            self._extend(pause.began)
            self._extend(pause.ended, at_most=pause_width)
        self._extend(window.ended)

    def extent(self, span: Span) -> JsonObject:
        """Return the positions at which a span starts and ends."""
        return {"from": self._position(span.began), "to": self._position(span.ended)}

    def pauses(self) -> list[JsonObject]:
        """Return each pause's extent on the axis, and its real length in seconds."""
        return [self.extent(pause) | {"seconds": pause.seconds} for pause in self._pauses]

    def ticks(self) -> list[JsonObject]:
        """Place ticks at round amounts of work: 1, 2 or 5 times a power of ten."""
        unit = 10 ** math.floor(math.log10(self._work / _MAX_TICKS))
        step = next(n * unit for n in (1, 2, 5, 10, 20) if n * unit * _MAX_TICKS >= self._work)
        ticks, done = [], self._earlier_work
        for began, ended in zip(self._times[::2], self._times[1::2], strict=True):
            for n in range(math.ceil(done / step), math.ceil((done + ended - began) / step)):
                ticks.append({"at": self._position(began + n * step - done), "seconds": n * step})
            done += ended - began
        return ticks

    def _extend(self, at: float, at_most: float = math.inf) -> None:
        self._positions.append(self._positions[-1] + min(at - self._times[-1], at_most))
        self._times.append(at)

    def _position(self, at: float) -> float:
        after = bisect_right(self._times, at)
        if not 0 < after < len(self._times):
            return 1 if after else 0
        (t0, t1), (p0, p1) = (
            self._times[after - 1 : after + 1],
            self._positions[after - 1 : after + 1],
        )
        return round((p0 + (p1 - p0) * (at - t0) / (t1 - t0)) / self._positions[-1], 5)


def _within(window: Span, pauses: Sequence[Span]) -> list[Span]:
    """Clip the pauses to `window`, dropping those outside it."""
    clipped = (Span(max(began, window.began), min(ended, window.ended)) for began, ended in pauses)
    return [pause for pause in clipped if pause.seconds > 0]
