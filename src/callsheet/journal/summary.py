"""What a list of runs shows of each, kept up to date without reading whole journals."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from callsheet.calls import Outcome
from callsheet.journal.records import (
    Began,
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
    Sent,
    Settled,
    Started,
)
from callsheet.messages import Usage
from callsheet.text import clean_text

Status: TypeAlias = Literal["done", "waiting", "stopped", "running"]

QUEUED = "queued for a worker"  # how the reason begins when a fleet has yet to take a run up

_PROMPT_CHARS = 200
_SEARCHED_CHARS = 10_000  # of each prompt, and of each reply's arguments

# Marks the run of a client of the MCP server, and gives its name.
CLIENT_LABEL = "guard.client"


@dataclass(frozen=True, slots=True)
class RunSummary:
    """One row of a list of runs.

    Attributes:
        prompt: The start of the first prompt.
        created: Seconds since the epoch, like `updated`.
        calls: How many calls the model has proposed.
        pending: How many of them wait for a decision or a result.
        crashed: It is `"stopped"` because its process ended, and can be resumed.
        outcomes: Those that its calls have had, each once.
        flagged: When it last came to need a person, by a call that waits or is unknown. A crash
            leaves no record, so its start and each resume count as well.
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
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    crashed: bool = False
    outcomes: tuple[str, ...] = ()
    flagged: float = 0.0


@dataclass(frozen=True, slots=True)
class RunFilter:
    """Which runs to list.

    Attributes:
        before: Only those older than the run with this id.
        outcome: Only those that have a call with this outcome.
        tool: Only those that have a call of the tool with this full name. With the outcome
            `"error"`, it is that tool's call that must have failed.
        labels: Only those that have all of these.
        text: Only those that have this in a prompt or in a call's arguments, in any case.
        since: Only those from this time or later. `until` is the other end.
        crashed: Only those whose process ended in the middle of them.
        has_pending: Only those with a call that waits.
        waits_for: Only those with a call that waits for this.
        has_label: Only those that have a label of this name, with any value.
        order: The time that sorts them, and that `before`, `since` and `until` go by.
    """

    status: Status | None = None
    before: str | None = None
    outcome: Outcome | None = None
    tool: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    text: str | None = None
    since: float | None = None
    until: float | None = None
    crashed: bool = False
    has_pending: bool = False
    waits_for: Literal["approval", "result"] | None = None
    has_label: str | None = None
    order: Literal["created", "flagged"] = "created"

    @property
    def tags(self) -> set[str]:
        """Those that a run must have to match."""
        return _tags(
            self.labels,
            outcome=[self.outcome],
            tool=[self.tool],
            failed=[self.tool] if self.outcome == "error" else [],
            waits=[self.waits_for, "any" if self.has_pending else None],
            labelled=[self.has_label],
        )


@dataclass(slots=True)
class Tally:
    """The fold behind a `RunSummary`. It is stored, so fields are only added.

    Attributes:
        pending: The ids of the calls that wait for a decision or a result.
        deferred: Those of them that wait for a result.
        writing: Those of the writes under way, which are unknown if no process has the run.
        unknown: Those of the calls that ended as unknown and have not been settled.
        settled: Those of the calls whose result has come, until the run takes it in.
        outcomes: The other outcomes that calls have had.
        tools: The tools that have been called, and `failed` those of them that had an error.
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
    tools: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    deferred: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    flagged: float = 0.0

    @property
    def tags(self) -> set[str]:
        """What a store indexes the run under. It may match a filter only if it has these."""
        waits = ["result" if each in self.deferred else "approval" for each in self.pending]
        return _tags(
            self.labels,
            outcome=[*self.outcomes, "unknown" if self.unknown or self.writing else None],
            tool=self.tools,
            failed=self.failed,
            waits=waits and [*waits, "any"],
            labelled=self.labels,
        )

    def matches(self, wanted: RunFilter, *, is_running: bool) -> bool:
        """Whether the run matches a filter, apart from its `text` and its `before`."""
        if wanted.status not in (None, status_of(self.ended, is_running=is_running)[0]):
            return False
        if wanted.crashed and (self.ended or is_running):
            return False
        if wanted.outcome == "unknown" and not self._has_unknown(is_running=is_running):
            return False
        at = getattr(self, wanted.order)
        is_early = wanted.since is not None and at < wanted.since
        is_late = wanted.until is not None and at >= wanted.until
        return wanted.tags <= self.tags and not (is_early or is_late)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self.updated = max(self.updated, record.at)
            if isinstance(record, Held | Started | Finished):
                self._note_tool(record)
            match record:
                case Began():
                    self.labels, self.flagged = record.labels, record.at
                case Prompted(by_user=True) | Sent():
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
                    self.flagged = record.at
                    self.pending = (*self.pending, record.call_id)
                    if isinstance(record, Deferred):
                        self.deferred = (*self.deferred, record.call_id)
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
                    self.ended, self.flagged = None, record.at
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
            dict(self.labels),
            crashed=self.ended is None and not is_running,
            outcomes=self.outcomes + ("unknown",) * self._has_unknown(is_running=is_running),
            flagged=self.flagged,
        )

    def _has_unknown(self, *, is_running: bool) -> bool:
        return bool(self.unknown or (self.writing and not is_running))

    def _note_tool(self, record: Held | Started | Finished) -> None:
        if isinstance(record, Finished) and record.failure == "unknown_tool":
            return  # a model can invent any number of names
        name = record.tool if isinstance(record, Finished) else record.binding.tool
        if name not in self.tools:
            self.tools = (*self.tools, name[:_PROMPT_CHARS])

    def _finish(self, end: Finished) -> None:
        self._drop(end.call_id)
        if end.outcome == "unknown":
            self.unknown, self.flagged = (*self.unknown, end.call_id), end.at
        elif end.outcome not in self.outcomes:
            self.outcomes = (*self.outcomes, end.outcome)
        if end.outcome == "error" and end.tool in self.tools and end.tool not in self.failed:
            self.failed = (*self.failed, end.tool)

    def _drop(self, call_id: str) -> None:
        self.pending = _without(self.pending, call_id)
        self.deferred = _without(self.deferred, call_id)
        self.writing = _without(self.writing, call_id)
        self.unknown = _without(self.unknown, call_id)


def searched_texts(records: Iterable[Record]) -> Iterator[str]:
    """What a search by text looks at in these records, in the form that `folded` gives."""
    for record in records:
        match record.record if isinstance(record, Nested) else record:
            case Prompted(prompt, by_user=True, message_id=None) | Sent(prompt=prompt):
                text = prompt.text
            case Proposed(reply):
                text = "\n".join(_values([call.arguments for call in reply.calls]))
            case Decided(arguments=edited):
                text = "\n".join(_values(edited))
            case _:
                continue
        if text:
            yield folded(text[:_SEARCHED_CHARS])


def folded(text: str) -> str:
    """Text as it is searched, so that case makes no difference in any script."""
    return clean_text(text).casefold()


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None:
        yield str(value)


def _tags(labels: Mapping[str, str], **by_kind: Iterable[str | None]) -> set[str]:
    return {
        *(f"label:{json.dumps(label, ensure_ascii=False)}" for label in labels.items()),
        *(f"{kind}:{clean_text(x)}" for kind, values in by_kind.items() for x in values if x),
    }


def status_of(ended: Ended | None, *, is_running: bool) -> tuple[Status, str | None]:
    """A run's status and the reason for it."""
    if ended:
        return ended.status, ended.reason
    return ("running", None) if is_running else ("stopped", "its process ended unexpectedly")


def _without(call_ids: tuple[str, ...], call_id: str) -> tuple[str, ...]:
    return tuple([other for other in call_ids if other != call_id]) if call_ids else ()


def _shortened(text: str) -> str:
    return text if len(text) <= _PROMPT_CHARS else text[: _PROMPT_CHARS - 1] + "…"
