"""What a list of runs shows of each, kept up to date without reading whole journals."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from callsheet.journal.records import (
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
        pending: How many of them wait for a decision.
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


@dataclass(slots=True)
class Tally:
    """The fold behind a `RunSummary`. It is stored, so fields are only added."""

    created: float
    updated: float = 0.0
    prompt: str = ""
    calls: int = 0
    pending: tuple[str, ...] = ()
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
    ended: Ended | None = None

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
                case Nested(record=Proposed() | Compacted() as inner):
                    self.add([inner])
                case Held():
                    self.pending = (*self._pending_but(record.call_id), record.call_id)
                case Decided() | Finished():
                    self.pending = self._pending_but(record.call_id)
                case Resumed():
                    self.ended = None
                case Ended():
                    self.ended = record

    def summary(self, run_id: str, *, is_running: bool) -> RunSummary:
        status, reason = standing(self.ended, is_running=is_running)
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

    def _pending_but(self, call_id: str) -> tuple[str, ...]:
        return tuple(other for other in self.pending if other != call_id)


def standing(ended: Ended | None, *, is_running: bool) -> tuple[Status, str | None]:
    """A run's status and the reason for it."""
    if ended:
        return ended.status, ended.reason
    return ("running", None) if is_running else ("stopped", "its process ended unexpectedly")


def _shortened(text: str) -> str:
    return text if len(text) <= _PROMPT_CHARS else text[: _PROMPT_CHARS - 1] + "…"
