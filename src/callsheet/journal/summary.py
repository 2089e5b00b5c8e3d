"""What a list of runs shows of each, kept up to date without reading whole journals."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from callsheet.calls import Outcome
from callsheet.journal.records import (
    Compacted,
    Decided,
    Deferred,
    Ended,
    Finished,
    Held,
    Nested,
    Prompted,
    Proposed,
    Record,
    Resumed,
    Settled,
    Started,
)
from callsheet.messages import Usage

Status: TypeAlias = Literal["done", "waiting", "stopped", "running"]

_PROMPT_CHARS = 200


@dataclass(frozen=True, slots=True)
class RunSummary:
    """One row of a list of runs.

    Attributes:
        prompt: The start of the first prompt.
        created: Seconds since the epoch, like `updated`.
        calls: How many calls the model has proposed.
        pending: How many of them wait for a decision or a result.
    """

    id: str
    status: Status
    reason: str | None
    prompt: str
    created: float
    updated: float
    calls: int
    pending: int
    usage: Usage


@dataclass(frozen=True, slots=True)
class RunFilter:
    """Which runs to list.

    Attributes:
        before: Only those older than the run with this id.
        outcome: Only those that have a call with this outcome.
    """

    status: Status | None = None
    before: str | None = None
    outcome: Outcome | None = None


@dataclass(slots=True)
class Tally:
    """The fold behind a `RunSummary`. It is stored, so fields are only added.

    Attributes:
        pending: The ids of the calls that wait for a decision or a result.
        writing: Those of the writes under way, which are unknown if no process has the run.
        unknown: Those of the calls that ended as unknown and have not been settled.
        settled: Those of the calls whose result has come, until the run takes it in.
        outcomes: The other outcomes that calls have had.
    """

    created: float
    updated: float = 0.0
    prompt: str = ""
    calls: int = 0
    pending: tuple[str, ...] = ()
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
    ended: Ended | None = None
    writing: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    settled: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()

    @property
    def tags(self) -> set[str]:
        """What a store indexes the run under. It may match a filter only if it has these."""
        in_doubt = ["unknown"] if self.unknown or self.writing else []
        return {outcome_tag(outcome) for outcome in (*self.outcomes, *in_doubt)}

    def matches(self, wanted: RunFilter, *, is_running: bool) -> bool:
        """Whether the run has the status and the outcome that are wanted."""
        if wanted.status not in (None, status_of(self.ended, is_running=is_running)[0]):
            return False
        if wanted.outcome == "unknown":
            return bool(self.unknown or (self.writing and not is_running))
        return wanted.outcome in (None, *self.outcomes)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self.updated = max(self.updated, record.at)
            match record:
                case Prompted(by_user=True):
                    self.prompt = self.prompt or _shortened(record.prompt.text)
                case Proposed():
                    self.calls += len(record.reply.calls)
                    self.usage += record.reply.usage
                case Compacted():
                    self.usage += record.cost.usage
                case Nested():
                    # Format 1 does not say in `Started` that a call is a script or a sub-agent.
                    self.writing = _without(self.writing, record.call_id)
                    if isinstance(record.record, Proposed | Compacted):
                        self.add([record.record])
                case Started(effect="write", is_composite=False):
                    self.writing = (*self.writing, record.call_id)
                case Held() | Deferred():
                    self._drop(record.call_id)
                    self.pending = (*self.pending, record.call_id)
                case Decided():
                    self.pending = _without(self.pending, record.call_id)
                case Finished() if record.call_id in self.settled:
                    self.settled = _without(self.settled, record.call_id)
                case Finished():
                    self._finish(record)
                case Settled():
                    if record.call_id not in self.unknown:
                        self.settled = (*self.settled, record.call_id)
                    self._finish(record.result)
                case Resumed():
                    self.ended = None
                case Ended():
                    self.ended = record

    def summary(self, run_id: str, *, is_running: bool) -> RunSummary:
        status, reason = status_of(self.ended, is_running=is_running)
        return RunSummary(
            run_id,
            status,
            reason,
            self.prompt,
            self.created,
            self.updated,
            self.calls,
            len(self.pending),
            self.usage,
        )

    def _finish(self, end: Finished) -> None:
        self._drop(end.call_id)
        if end.outcome == "unknown":
            self.unknown = (*self.unknown, end.call_id)
        elif end.outcome not in self.outcomes:
            self.outcomes = (*self.outcomes, end.outcome)

    def _drop(self, call_id: str) -> None:
        self.pending = _without(self.pending, call_id)
        self.writing = _without(self.writing, call_id)
        self.unknown = _without(self.unknown, call_id)


def outcome_tag(outcome: str) -> str:
    """The tag of the runs that have a call with this outcome."""
    return f"outcome:{outcome}"


def status_of(ended: Ended | None, *, is_running: bool) -> tuple[Status, str | None]:
    """A run's status and the reason for it."""
    if ended:
        return ended.status, ended.reason
    return ("running", None) if is_running else ("stopped", "its process ended unexpectedly")


def _without(call_ids: tuple[str, ...], call_id: str) -> tuple[str, ...]:
    return tuple([other for other in call_ids if other != call_id]) if call_ids else ()


def _shortened(text: str) -> str:
    return text if len(text) <= _PROMPT_CHARS else text[: _PROMPT_CHARS - 1] + "…"
