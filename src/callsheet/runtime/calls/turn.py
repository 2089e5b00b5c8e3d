"""One reply as it arrives, and the batch that its calls become."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from callsheet.events import CallDelta, ProviderCalled, Replied, Retrying, TextDelta
from callsheet.journal.calls import CallState
from callsheet.journal.history import with_free_id
from callsheet.journal.records import Proposed
from callsheet.messages import Reply, Taint, ToolCall
from callsheet.providers.backend import CallFragment, Choice, ReplyEvent
from callsheet.providers.errors import ProviderError
from callsheet.runtime.builtins import call_tool, target_of
from callsheet.runtime.calls.batch import Batch
from callsheet.runtime.config import composite_of
from callsheet.runtime.session import Session
from callsheet.runtime.tool_choice import objection
from callsheet.text import clean_text

MAX_CALLS_PER_TURN = 1_000
MAX_CALLS_ANSWERED = 10_000  # a skipped call still costs a task, a record and a result


class _Streaming(NamedTuple):
    """A call whose arguments have begun to arrive, as a listener knows it."""

    id_as_sent: str
    id: str
    name: str


class Turn:
    """Starts calls as soon as they are whole, and records the reply once it is.

    `versions` has, by name, the version of each tool that the reply's author knew, if it is older.
    `previous` is the last batch, whose detached calls are ahead of this one's.
    """

    def __init__(
        self,
        session: Session,
        choice: Choice,
        versions: Mapping[str, int] | None = None,
        previous: Batch | None = None,
    ) -> None:
        self._previous = previous
        self._known_versions = versions or {}
        self._session = session
        self._choice = choice
        self._discarded: list[Batch] = []
        self._begin()

    def on_event(self, event: ReplyEvent) -> None:
        """Take in the next part of the streaming reply."""
        if isinstance(event, ToolCall):
            _check_count(len(self._calls) + 1)
            # What a provider's own tools bring in is known only at the end, and may taint the call.
            if not self._session.config.provider_tools:
                self._propose(event, self._session.state.taint)
            return
        if isinstance(event, TextDelta):
            self._text.append(event.text)
        elif isinstance(event, Retrying):
            self._start_over()
        if self._session.emit:
            self._session.emit(self._delta(event) if isinstance(event, CallFragment) else event)

    def keep_text(self) -> None:
        """Record what the user has seen of a reply that is being cut off. Its calls never run."""
        state = self._session.state
        if (text := "".join(self._text)).strip() and not state.is_paused:
            self._session.record(Proposed(Reply(clean_text(text))))

    def conclude(self, reply: Reply, duration: float = 0.0, delivery: str | None = None) -> None:
        """Record the whole reply, which lets its writes start."""
        session = self._session
        _check_count(len(reply.calls))
        if self._calls and not reply.calls:
            self._start_over()
        for call in reply.calls[len(self._calls) :]:
            self._propose(call, session.state.taint | reply.taint)
        if self._has_new_ids:
            reply = replace(reply, calls=tuple(self._calls))
        proposed = self._proposed
        proposed.reply, proposed.duration, proposed.delivery = reply, duration, delivery
        proposed.at = time.time()
        session.record(proposed)
        session.budget.spend(reply)
        self.batch.confirm()
        if session.emit:
            for provided in reply.provider_calls:
                session.emit(ProviderCalled(provided))
            session.emit(Replied(reply, duration))

    async def close(self) -> None:
        """Stop whatever still runs, of this attempt at the reply and of earlier ones."""
        for batch in (*self._discarded, self.batch):
            await batch.abort()

    def _begin(self) -> None:
        self.batch = Batch(self._session, previous=self._previous)
        self._text: list[str] = []
        self._streaming: dict[int, _Streaming] = {}  # by position
        self._calls: list[ToolCall] = []
        self._proposed = Proposed(Reply())  # all but the reply, until that is whole
        self._has_new_ids = False

    def _start_over(self) -> None:
        self.batch.cancel()
        self._session.state.call_ids -= {call.id for call in self._calls}
        self._session.state.call_ids -= {call.id for call in self._streaming.values()}
        self._discarded.append(self.batch)
        self._begin()

    def _delta(self, fragment: CallFragment) -> CallDelta:
        """A call gets its id with its first fragment, so that a listener can match the two up."""
        if not (streaming := self._streaming.get(fragment.position)):
            session = self._session
            call = with_free_id(ToolCall(fragment.id, fragment.name, {}), session.state.call_ids)
            tool = session.catalog.find(fragment.name)
            streaming = _Streaming(fragment.id, call.id, tool.full_name if tool else fragment.name)
            self._streaming[fragment.position] = streaming
        return CallDelta(streaming.id, streaming.name, fragment.text)

    def _propose(self, proposal: ToolCall, taint: Taint) -> None:
        streaming = self._streaming.get(len(self._calls))
        if streaming and streaming.id_as_sent == proposal.id:
            call = proposal if streaming.id == proposal.id else replace(proposal, id=streaming.id)
        else:
            call = with_free_id(proposal, self._session.state.call_ids)
        self._has_new_ids |= call.id != proposal.id
        self._calls.append(call)
        call, name, version = _resolve(self._session, call, self._proposed, self._known_versions)
        if refusal := self._refusal(name, position=len(self._calls)):
            self._proposed.refusals[call.id] = refusal
        state = self._session.state
        turn = len(state.transcript)
        self.batch.submit(CallState(call, taint, version, refusal, state.parent, turn=turn))

    def _refusal(self, name: str, position: int) -> str | None:
        if position > MAX_CALLS_PER_TURN:
            return f"one reply may make at most {MAX_CALLS_PER_TURN} calls"
        if limit := self._session.budget.too_many(calls=position):
            return f"the run {limit}"
        return objection(self._choice, name, position)


def direct_proposal(session: Session, call: ToolCall) -> Proposed:
    """The record of a call that comes alone."""
    proposed = Proposed(Reply(calls=(call,)), is_direct=True)
    _resolve(session, call, proposed, {})
    return proposed


def _resolve(
    session: Session, call: ToolCall, proposed: Proposed, known_versions: Mapping[str, int]
) -> tuple[ToolCall, str, int]:
    """The call that is meant, and its tool's name and version. It notes them in `proposed`."""
    catalog = session.catalog
    if catalog.find(call.name) is call_tool and (target := target_of(call)):
        call = proposed.targets[call.id] = target
    tool = catalog.find(call.name)
    name, version = (catalog.wire_name(tool), tool.options.version) if tool else (call.name, 1)
    version = known_versions.get(call.name, version)
    composite = composite_of(tool)
    if composite and composite.callees:
        proposed.callees[call.id] = composite.callees(call.arguments)
    if version != 1:
        proposed.versions[call.id] = version
    return call, name, version


def _check_count(calls: int) -> None:
    if calls > MAX_CALLS_ANSWERED:
        raise ProviderError(
            f"The reply is over the limit of {MAX_CALLS_ANSWERED:,} calls: set max_tokens",
            kind="bad_reply",
        )
