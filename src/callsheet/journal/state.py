"""The state of a run: a fold over its records."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from callsheet.calls import Call
from callsheet.journal.records import (
    UNSERIALISABLE,
    Answered,
    Began,
    Binding,
    Decided,
    Ended,
    Finished,
    Held,
    Prompted,
    Proposed,
    Record,
    Resumed,
    Started,
)
from callsheet.messages import CLEAN, Message, Reply, Results, Taint, ToolCall, ToolResult, Usage
from callsheet.text import JsonObject


@dataclass(slots=True)
class CallState:
    """How far one call has come. `taint` is what its author had received when it made it."""

    proposal: ToolCall
    taint: Taint
    version: int = 1
    refusal: str | None = None
    holds: int = 0
    held: Held | None = None
    decided: Decided | None = None
    started: Started | None = None
    finished: Finished | None = None

    @property
    def binding(self) -> Binding | None:
        bound = self.started or self.held
        return bound.binding if bound else None

    @property
    def tool_name(self) -> str:
        return self.binding.tool if self.binding else self.proposal.name

    @property
    def is_spent(self) -> bool:
        """Whether the call has had its effect, or may have. A plain failure has not."""
        end = self.finished
        if end is None:
            return self.started is not None
        return end.outcome in ("ok", "unknown") or end.failure == UNSERIALISABLE

    @property
    def is_pending(self) -> bool:
        return self.held is not None and self.decided is None and self.finished is None

    @property
    def arguments(self) -> JsonObject:
        if self.finished and self.finished.arguments is not None:
            return self.finished.arguments
        return self.binding.arguments if self.binding else self.proposal.arguments

    def snapshot(self) -> Call:
        if end := self.finished:
            return end.live or Call(
                end.call_id,
                end.tool,
                self.arguments,
                end.outcome,
                stored_value(end),
                duration=end.duration,
                reason=None if end.outcome == "ok" else end.text,
            )
        if self.held and self.held.live:
            return self.held.live
        reason = self.held.reason if self.held else None
        return Call(self.proposal.id, self.tool_name, self.arguments, reason=reason)


def stored_value(end: Finished) -> object:
    """The scrubbed JSON of what a tool returned."""
    if end.outcome != "ok":
        return None
    if end.value is not None:
        return json.loads(end.value)
    return json.loads(end.text) if end.is_json else end.text


class RunState:
    """Everything that is known of a run.

    Attributes:
        replies: The model's turns in this run, so none of those in its `history`.
        batch: The calls of the last reply, until their results are in `messages`.
        recent: The calls answered since the user last spoke.
        fruitless: How many replies in a row have had no call.
        was_stopped: The run has stopped since the model last replied.
        unknown: The calls that may or may not have taken effect.
        final: The call whose value ends the run.
        ended: How the run last ended; `None` while it runs, and after a crash.
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.nonce = ""
        self.messages: list[Message] = []
        self.replies: list[Reply] = []
        self.calls: dict[str, CallState] = {}
        self.call_ids: set[str] = set()
        self.batch: list[CallState] = []
        self.recent: list[CallState] = []
        self.unknown: list[CallState] = []
        self.final: CallState | None = None
        self.tool_choice: str | tuple[str, ...] | None = None
        self.fruitless = 0
        self.has_previews = False
        self.was_stopped = False
        self.taint = CLEAN
        self.usage = Usage()
        self.ended: Ended | None = None
        for record in records:
            self.apply(record)

    @property
    def pending(self) -> list[CallState]:
        return [call for call in self.batch if call.is_pending]

    @property
    def is_paused(self) -> bool:
        last = self.messages[-1]
        return isinstance(last, Reply) and last.stop == "pause"

    def apply(self, record: Record) -> None:
        match record:
            case Started():
                self.calls[record.call_id].started = record
            case Finished():
                call = self.calls[record.call_id]
                call.finished = record
                if record.outcome == "unknown":
                    self.unknown.append(call)
            case Proposed():
                self._open_batch(record)
            case Answered():
                self._close_batch(record)
            case Prompted():
                if record.by_user:
                    self.final, self.recent, self.fruitless = None, [], 0
                self._add(record.prompt)
            case Held():
                call = self.calls[record.call_id]
                call.held, call.decided = record, None
                call.holds += 1
            case Decided():
                # Decisions are written beside a running owner, so one can come too late.
                call = self.calls[record.call_id]
                if call.is_pending and call.holds == record.hold:
                    call.decided = record
            case Began():
                self.nonce, self.tool_choice = record.nonce, record.tool_choice
                for message in record.history:
                    self._add(message)
            case Resumed():
                self.ended, self.fruitless = None, 0
            case Ended():
                self.ended, self.was_stopped = record, record.status == "stopped"

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.taint |= message.taint
        if isinstance(message, Reply):
            self.call_ids.update([call.id for call in message.calls])

    def _open_batch(self, record: Proposed) -> None:
        self._add(record.reply)
        self.replies.append(record.reply)
        self.usage += record.reply.usage
        self.was_stopped = False
        self.fruitless += 1
        self.batch = []
        for proposal in record.reply.calls:
            version, refusal = record.versions.get(proposal.id, 1), record.refusals.get(proposal.id)
            call = CallState(proposal, self.taint, version, refusal)
            self.calls[proposal.id] = call
            self.batch.append(call)

    def _close_batch(self, record: Answered) -> None:
        results, taint = [], CLEAN
        for call in self.batch:
            end = call.finished
            assert end is not None
            text = record.texts.get(end.call_id, end.text)
            failed = end.outcome != "ok"
            results.append(ToolResult(end.call_id, call.proposal.name, text, end.images, failed))
            taint |= end.taint
            if end.final and self.final is None:
                self.final = call
        self._add(Results(tuple(results), taint))
        self.has_previews |= bool(record.texts)
        self.fruitless = 0
        self.recent += self.batch
        self.batch = []
