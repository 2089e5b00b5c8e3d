"""The state of a run: a fold over its records."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from callsheet.calls import Call
from callsheet.journal.calls import CallState
from callsheet.journal.records import (
    Answered,
    Began,
    Compacted,
    Decided,
    Ended,
    Finished,
    Held,
    Loaded,
    Nested,
    Offered,
    Prompted,
    Proposed,
    Record,
    Resumed,
    Started,
)
from callsheet.messages import CLEAN, Message, Prompt, Reply, Results, ToolResult, Usage

_COUNTS = attrgetter(*Usage.__slots__)
_FRAME_CHARS = 100  # what a protocol puts around a call or a result
_IMAGE_CHARS = 5_000  # as costly in tokens as an image


class RunState:
    """Everything that is known of a run, or of one script or sub-agent in it."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        # Shared by a run and its scopes.
        self.nonce = ""
        self.calls: dict[str, CallState] = {}
        self.call_ids: set[str] = set()  # those of its `history` and of replies under way too
        self.unknown: list[CallState] = []  # the calls that may or may not have taken effect
        self.scopes: dict[str, RunState] = {}
        self.billed: list[Reply] = []

        # The conversation.
        self.parent: str | None = None
        self.messages: list[Message] = []
        self.replies: list[Reply] = []  # its own, so none of its `history`
        self.batch: list[CallState] = []  # the last reply's calls, until they are answered
        self.taint = CLEAN
        self.tool_choice: str | tuple[str, ...] | None = None
        self.has_deps = False
        self.offered: str | None = None
        self.loaded: dict[str, None] = {}  # a set, in the order of loading
        self.has_previews = False
        self.chars = 0
        self.counted: tuple[int, int] | None = None  # a provider's token count, and `chars` then
        self.ended: Ended | None = None  # also `None` after a crash
        self.was_stopped = False  # since the model last replied

        # Since the user last spoke.
        self.task: Prompt | None = None
        self.recent: list[CallState] = []
        self.fruitless = 0  # replies in a row with no call
        self.final: CallState | None = None  # the call whose value ends the run

        for record in records:
            self.apply(record)

    @property
    def pending(self) -> list[CallState]:
        return [call for call in self._open_calls() if call.is_pending]

    @property
    def usage(self) -> Usage:
        counts = [_COUNTS(reply.usage) for reply in self.billed]
        return Usage(*map(sum, zip(*counts, strict=True)))

    @property
    def is_paused(self) -> bool:
        last = self.messages[-1]
        return isinstance(last, Reply) and last.stop == "pause"

    def snapshots(self) -> list[Call]:
        # Copied first, as a tool may ask from its own thread.
        return [call.snapshot() for call in list(self.calls.values())]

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
            scope.nonce, scope.calls, scope.call_ids = self.nonce, self.calls, self.call_ids
            scope.unknown, scope.scopes, scope.billed = self.unknown, self.scopes, self.billed
            scope.parent, scope.taint = call_id, self.calls[call_id].taint
        return self.scopes[call_id]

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
                    self.task, self.recent, self.fruitless, self.final = record.prompt, [], 0, None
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
                self.has_deps = record.has_deps
                for message in record.history:
                    self._add(message)
            case Resumed():
                self.ended, self.fruitless = None, 0
            case Ended():
                self.ended, self.was_stopped = record, record.status == "stopped"
            case Offered():
                self.offered = record.digest
            case Loaded():
                self.loaded |= dict.fromkeys(record.tools)
            case Compacted():
                self._compact(record)
            case Nested():
                self.scope(record.call_id).apply(record.record)

    def _open_calls(self) -> Iterator[CallState]:
        for call in self.batch:
            if not call.finished:
                yield call
                if scope := self.scopes.get(call.proposal.id):
                    yield from scope._open_calls()

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.taint |= message.taint
        self.chars += chars_of(message)
        if isinstance(message, Reply):
            self.call_ids.update([call.id for call in message.calls])

    def _open_batch(self, record: Proposed) -> None:
        reply = record.reply
        self._add(reply)
        self.replies.append(reply)
        if reply.usage.total:
            self.billed.append(reply)
            self.counted = (reply.usage.total, self.chars)
        self.was_stopped = False
        self.fruitless += 1
        self.batch = []
        for sent in reply.calls:
            proposal = record.targets.get(sent.id, sent)
            version, refusal = record.versions.get(sent.id, 1), record.refusals.get(sent.id)
            self.calls[sent.id] = CallState(proposal, self.taint, version, refusal, self.parent)
            self.batch.append(self.calls[sent.id])

    def _close_batch(self, record: Answered) -> None:
        results, taint = [], CLEAN
        for call, sent in zip(self.batch, self.replies[-1].calls, strict=True):
            end = call.finished
            assert end is not None
            text = record.texts.get(sent.id, end.text)
            results.append(ToolResult(sent.id, sent.name, text, end.images, end.outcome != "ok"))
            taint |= end.taint
            if end.final and self.final is None:
                self.final = call
        self._add(Results(tuple(results), taint))
        self.has_previews |= bool(record.texts)
        self.fruitless = 0
        self.recent += self.batch
        self.batch = []

    def _compact(self, record: Compacted) -> None:
        self.messages = [record.summary, *self.messages[len(self.messages) - record.kept :]]
        self.chars, self.counted = sum(map(chars_of, self.messages)), None
        self.has_previews, self.loaded = True, {}
        self.billed.append(record.cost)


def chars_of(message: Message) -> int:
    """About how much of a request a message makes up."""
    if isinstance(message, Prompt):
        return len(message.text) + _IMAGE_CHARS * len(message.images)
    if isinstance(message, Reply):
        calls = [len(str(call.arguments)) + _FRAME_CHARS for call in message.calls]
        return len(message.text) + sum(calls)
    return sum([len(r.text) + _FRAME_CHARS + _IMAGE_CHARS * len(r.images) for r in message.results])
