"""The state of a run: a fold over its records."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

from callsheet.calls import Call
from callsheet.journal.calls import CallState
from callsheet.journal.lazy import Ids, LazyDict, LazyList
from callsheet.journal.records import (
    Answered,
    Assigned,
    Began,
    CallRecord,
    Compacted,
    Deferred,
    Delivered,
    Ended,
    Finished,
    Held,
    Joined,
    Loaded,
    Nested,
    News,
    Notified,
    Offered,
    Prompted,
    Proposed,
    Record,
    Resumed,
    Sent,
    Settled,
    Started,
    StopRequested,
    TaintCleared,
)
from callsheet.messages import (
    CLEAN,
    Message,
    Origins,
    Prompt,
    Reply,
    Results,
    ToolCall,
    ToolResult,
    Usage,
)
from callsheet.text import digest

# The attributes that a run has in common with its scopes.
SHARED = (
    *("nonce", "calls", "call_ids", "started", "last_writes", "doubted", "unreported"),
    *("scopes", "billed", "archived_usage", "expenses"),
)

_LAST_WRITES = 20
_COUNTS = attrgetter(*Usage.__slots__)
_NOTHING = Origins()
_FRAME_CHARS = 100  # what a protocol puts around a call or a result
_IMAGE_CHARS = 5_000  # as costly in tokens as an image
_PAGE = re.compile(rb"/Type\s*/Page\b")


@dataclass(frozen=True, slots=True)
class Expense:
    """A reply that counts towards the limits. `parent` is the call inside which it was made."""

    parent: str | None
    reply: Reply
    turns: int


class RunState:
    """Everything that is known of a run, or of one script or sub-agent in it."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        # Shared by a run and its scopes.
        self.nonce = ""
        self.calls = LazyDict[str, CallState]()
        self.call_ids = Ids()  # those of its `history` and of replies under way too
        self.started = LazyList[CallState]()  # in the order of their first start
        self.last_writes: list[CallState] = []  # the latest of those that may have had an effect
        self.doubted: dict[str, CallState] = {}  # those whose outcome is unknown, or once was
        self.unreported: dict[str, CallState] = {}  # ended, but the model has yet to hear
        self.scopes = LazyDict[str, RunState]()
        self.billed = LazyList[Reply]()
        self.archived_usage = Usage()  # that of the older part of `billed`
        self.expenses = LazyList[Expense]()  # since the run's limits last started afresh

        # The conversation.
        self.parent: str | None = None
        self.labels: dict[str, str] = {}
        self.messages: list[Message] = []  # what the model is sent
        self.transcript = LazyList[Message]()  # the same, but never compacted
        self.inbox: dict[str, Prompt] = {}  # by id, the messages that were sent and not yet read
        self.prompt_ids = LazyDict[int, str]()  # of those read, by position in `transcript`
        self.message_ids = Ids()  # of all that were sent
        self.replies = LazyList[Reply]()  # its own, so none of its `history`
        self.last_text = ""  # of the last of those that had any
        self.summary: Prompt | None = None  # the first of `messages`, after a compaction
        self.batch: list[CallState] = []  # the last reply's calls, until they are answered
        self.detached: list[CallState] = []  # earlier replies' calls, until their end is reported
        self.has_detached = False
        # The direct calls that are open, or whose effect their caller has yet to hear of.
        self.direct: dict[str, CallState] = {}
        self.taint = CLEAN
        self.tool_choice: str | tuple[str, ...] | None = None
        self.has_deps = False
        self.offered: str | None = None
        self.loaded: dict[str, None] = {}  # a set, in the order of loading
        self.deliveries: dict[str, int] = {}  # where in `messages` a `Toolbox` has each response
        self.has_previews = False
        self.events = 0  # how many a follower is given for the records so far
        self.chars = 0
        self.counted: tuple[int, int] | None = None  # a provider's token count, and `chars` then
        self.ended: Ended | None = None  # also `None` after a crash
        self.was_stopped = False  # since the model last replied
        self.is_stopping = False  # a stop was requested, and has not been carried out
        self.spoke_since_stop = False

        # For a fleet, which has to tell from the journal alone whether and how the run goes on.
        self.assigned: Assigned | None = None
        self.has_new_input = False  # a decision, a result or a message came too late for its end
        self.stop_request: StopRequested | None = None  # since it was last taken up
        self.seconds = 0.0  # for which it has been advanced, over the same span as `expenses`
        self._clock = 0.0

        # Since the user last spoke.
        self.task: Prompt | None = None
        self.called: dict[str, None] = {}  # a set: the tools of the calls that were not refused
        self.fruitless = 0  # replies in a row with no call
        self.final: CallState | None = None  # the call whose value ends the run

        for record in records:
            self.apply(record)

    @property
    def pending(self) -> list[CallState]:
        return [call for call in self.open_calls() if call.is_pending]

    @property
    def usage(self) -> Usage:
        counts = [_COUNTS(self.archived_usage)]
        counts += [_COUNTS(reply.usage) for reply in self.billed.recent]
        return Usage(*map(sum, zip(*counts, strict=True)))

    @property
    def is_paused(self) -> bool:
        last = self.messages[-1] if self.messages else None
        return isinstance(last, Reply) and last.stop == "pause"

    def snapshots(self, *, is_live: bool = True) -> list[Call]:
        """Every call of the run. `is_live` says that a process has the run."""
        return [call.snapshot(is_live=is_live) for call in self.calls.whole().values()]

    def idempotency_key(self, call: CallState) -> str:
        """The same on every attempt at the call, and for a repeat of one that was in doubt."""
        if call.repeating:
            return call.repeating.idempotency_key
        if call.held and call.held.repeats and not call.held.repeats_in:
            # Format 1 has no `Repeating`: there, the hold names the call whose key is kept.
            return self.idempotency_key(self.calls[call.held.repeats])
        return digest(self.nonce, call.id)

    def open_calls(self) -> Iterator[CallState]:
        """The calls that have not ended, each followed by those inside it."""
        for call in (*self.direct.values(), *self.detached, *self.batch):
            if not call.has_ended:
                yield call
                if scope := self.scopes.get(call.id):
                    yield from scope.open_calls()

    def ancestors(self, call: CallState) -> Iterator[CallState]:
        """The scripts and sub-agents that a call is inside, innermost first."""
        while call.parent is not None:
            call = self.calls[call.parent]
            yield call

    def inside(self, call_id: str) -> Iterator[CallState]:
        """The calls that a call has made, at any depth."""
        for reply in self.scopes[call_id].replies if call_id in self.scopes else ():
            for sent in reply.calls:
                yield self.calls[sent.id]
                yield from self.inside(sent.id)

    def scope(self, call_id: str) -> "RunState":
        """The conversation inside a call. It starts with the taint of that call's author."""
        if call_id not in self.scopes:
            scope = self.scopes[call_id] = RunState()
            vars(scope).update({name: getattr(self, name) for name in SHARED})
            self.calls[call_id].is_composite = True  # format 1 does not say so in `Started`
            scope.parent, scope.taint = call_id, self.calls[call_id].taint
        return self.scopes[call_id]

    def apply(self, record: Record) -> None:
        """Take in the journal's next record."""
        if self.ended and isinstance(record, News) and not isinstance(record, StopRequested):
            self.has_new_input = True
        if isinstance(record, CallRecord):
            self._advance(self.calls[record.call_id], record)
            return
        match record:
            case Proposed(reply):
                self.events += bool(reply.text) + len(reply.provider_calls) + 1
                (self._open_direct if record.is_direct else self._open_batch)(record)
            case Answered():
                self._close_batch(record)
            case Prompted():
                if record.message_id:
                    self.inbox.pop(record.message_id, None)
                    self.prompt_ids[len(self.transcript)] = record.message_id
                # A sub-agent's task is the words of the model that called it.
                is_users = record.by_user and self.parent is None
                prompt = record.prompt if is_users else _not_the_users(record.prompt)
                if record.by_user:
                    self.task, self.called, self.fruitless, self.final = prompt, {}, 0, None
                self._add(prompt)
            case Notified():
                for call_id in record.call_ids:
                    self.unreported.pop(call_id, None)
                    self.calls[call_id].told = len(self.transcript)
                self.detached = [call for call in self.detached if call.id not in record.call_ids]
                self.final = None
                self._add(_not_the_users(record.prompt))
            case Delivered():
                self.direct.pop(record.call_id, None)
            case TaintCleared():  # the masks that the model has seen are still masks
                self.taint = replace(CLEAN, masked=self.taint.masked)
            case Sent():
                self.inbox[record.message_id] = record.prompt
                self.message_ids.add(record.message_id)
                self.spoke_since_stop = True
            case StopRequested():
                self.is_stopping, self.spoke_since_stop = not self._has_nothing_to_stop(), False
                self.stop_request = record
            case Began():
                self.nonce, self.tool_choice = record.nonce, record.tool_choice
                self.has_deps, self.labels = record.has_deps, record.labels
                self._clock = record.at
                for message in record.history:
                    self._add(message)
            case Resumed():
                self._resume(record)
            case Assigned():
                self.assigned = record
            case Ended():
                self._count_time(record.at)
                # A decision or a result can be stored just before this, unseen by the run's owner.
                self.has_new_input = record.pending > 0 and len(self.pending) < record.pending
                self.ended, self.was_stopped = record, record.status == "stopped"
                self.is_stopping &= not (self.was_stopped or self._has_nothing_to_stop())
            case Offered():
                self.offered = record.digest
            case Loaded():
                self.loaded |= dict.fromkeys(record.tools)
            case Compacted():
                self._compact(record)
            case Nested():
                self.scope(record.call_id).apply(record.record)

    def _resume(self, record: Resumed) -> None:
        self.ended, self.fruitless, self._clock = None, 0, record.at
        self.has_new_input, self.stop_request = False, None
        self.has_deps |= record.has_deps
        if self.parent is None and not record.keeps_limits:
            self.expenses.clear()
            self.seconds = 0.0

    def _count_time(self, now: float) -> None:
        if self.ended is None:
            self.seconds += max(now - self._clock, 0)
            self._clock = now

    def _has_nothing_to_stop(self) -> bool:
        return self.ended is not None and self.ended.status != "waiting" and not self.inbox

    def _advance(self, call: CallState, record: CallRecord) -> None:
        if isinstance(record, Started) and call.started is None:
            self.started.append(call)
            if record.effect != "read":
                spent = [other for other in self.last_writes if other.is_spent]
                self.last_writes[:] = [*spent, call][-_LAST_WRITES:]
        was_settled_late, finished = call.was_settled_late, call.finished
        call.apply(record)
        is_late_result = isinstance(record, Settled) and call.was_settled_late
        self.events += is_late_result or isinstance(record, Held | Started | Deferred | Finished)
        if isinstance(record, Joined):
            call.joins = self.calls[record.of]
        if call.was_unknown:
            self.doubted[call.id] = call
        has_just_ended = call.is_detached and record is call.answered
        if call.is_direct:
            if call.finished and call.finished is not finished:
                self._close_direct(call, call.finished)
        elif has_just_ended or (call.was_settled_late and not was_settled_late):
            self.unreported[call.id] = call

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.transcript.append(message)
        self.taint |= message.taint
        self.chars += chars_of(message)
        if isinstance(message, Reply):
            self.call_ids.update([call.id for call in message.calls])

    def _open_batch(self, record: Proposed) -> None:
        reply = record.reply
        self._add(reply)
        self.replies.append(reply)
        self.expenses.append(Expense(self.parent, reply, turns=1))
        self._count_time(record.at)
        self.last_text = reply.text or self.last_text
        if reply.usage.total:
            self.billed.append(reply)
            self.counted = (reply.usage.total, self.chars)
        if record.delivery:
            self.deliveries[record.delivery] = len(self.messages) - 1
        self.was_stopped = False
        self.fruitless += 1
        self.batch = [self._new_call(record, sent) for sent in reply.calls]

    def _new_call(self, record: Proposed, sent: ToolCall) -> CallState:
        call = self.calls[sent.id] = CallState(
            record.targets.get(sent.id, sent),
            self.taint,
            record.versions.get(sent.id, 1),
            record.refusals.get(sent.id),
            self.parent,
            record.callees.get(sent.id, {}),
            len(self.transcript) - 1,
        )
        return call

    def _open_direct(self, record: Proposed) -> None:
        """No model is ever sent a direct call, so it is only in the transcript."""
        self.transcript.append(record.reply)
        for sent in record.reply.calls:
            self.call_ids.add(sent.id)
            call = self.direct[sent.id] = self._new_call(record, sent)
            call.is_direct = True

    def _close_direct(self, call: CallState, end: Finished) -> None:
        """Its result counts as read from now on, as we cannot see when its model reads it."""
        is_error = end.outcome != "ok"
        result = ToolResult(call.id, end.tool, end.text, end.images, is_error, end.documents)
        origins = Origins(vouched=end.vouched) if end.vouched else None
        call.told = len(self.transcript)
        self.transcript.append(Results((result,), end.taint, origins=origins))
        self.taint |= end.taint
        is_write = call.started is not None and call.started.effect != "read"
        if not (is_write and call.is_spent and end.outcome != "unknown"):
            self.direct.pop(call.id, None)
        for other in self.direct.values() if end.spoiled else ():
            if other.turn > call.turn:
                other.failed_ahead.append(call)

    def _close_batch(self, record: Answered) -> None:
        results, taint = [], CLEAN
        for call, sent in zip(self.batch, self.replies[-1].calls, strict=True):
            end = call.answered
            if end is None:
                call.is_detached = self.has_detached = True
                self.detached.append(call)
                results.append(ToolResult(sent.id, sent.name, record.texts[sent.id]))
                continue
            call.told = len(self.transcript)
            text = record.texts.get(sent.id, end.text)
            is_error = end.outcome != "ok"
            results.append(
                ToolResult(sent.id, sent.name, text, end.images, is_error, end.documents)
            )
            taint |= end.taint
            if end.final and self.final is None and not record.overrules_final:
                self.final = call
        vouched = [pair for c in self.batch if c.answered for pair in c.answered.vouched]
        origins = Origins(vouched=tuple(vouched)) if vouched else None
        self._add(Results(tuple(results), taint, origins=origins))
        self.has_previews |= bool(record.texts)
        self.fruitless = 0
        for call in self.batch:
            if call.refusal is None:
                self.called[call.finished.tool if call.finished else call.tool_name] = None
        self.batch = []

    def _compact(self, record: Compacted) -> None:
        self.summary = _not_the_users(record.summary)
        self.messages = [self.summary, *self.messages[len(self.messages) - record.kept :]]
        self.chars, self.counted = sum(map(chars_of, self.messages)), None
        self.has_previews, self.loaded = True, {}
        self.billed.append(record.cost)
        self.expenses.append(Expense(self.parent, record.cost, turns=0))


def origins_of(message: Message) -> Origins:
    """What a message makes known to the tools that declare `origin`."""
    if isinstance(message, Reply):
        return _NOTHING
    if isinstance(message, Results) or message.origins:
        return message.origins or _NOTHING
    # Only a document taints the user's own prompt. Otherwise this is a summary from format 1.
    is_summary = message.taint.untrusted and not message.documents
    return _NOTHING if is_summary else Origins((message.text,))


def _not_the_users(prompt: Prompt) -> Prompt:
    return prompt if prompt.origins else replace(prompt, origins=_NOTHING)


def chars_of(message: Message) -> int:
    """About how much of a request a message makes up."""
    if isinstance(message, Prompt):
        return _content_chars(message)
    if isinstance(message, Reply):
        calls = [len(str(call.arguments)) + _FRAME_CHARS for call in message.calls]
        return len(message.text) + sum(calls)
    return sum([_content_chars(result) + _FRAME_CHARS for result in message.results])


def _content_chars(content: Prompt | ToolResult) -> int:
    chars = len(content.text) + _IMAGE_CHARS * len(content.images)
    for document in content.documents:
        # Providers read a PDF's pages as images.
        chars += len(document.text or "") or _IMAGE_CHARS * (len(_PAGE.findall(document.data)) or 1)
    return chars
