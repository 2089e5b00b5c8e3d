"""One reply as it arrives, and the batch that its calls become."""

from dataclasses import replace

from callsheet.events import ReasoningDelta, Replied, Retrying, TextDelta
from callsheet.journal.history import CallIds
from callsheet.journal.records import Proposed
from callsheet.journal.state import CallState
from callsheet.messages import Reply, ToolCall
from callsheet.runtime.batch import Batch
from callsheet.runtime.failures import Failure, not_started
from callsheet.runtime.session import Session

MAX_CALLS_PER_TURN = 1_000


class Turn:
    """Starts calls as soon as they are whole, and records the reply once it is."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._discarded: list[Batch] = []
        self._begin()

    def hear(self, event: TextDelta | ReasoningDelta | Retrying | ToolCall) -> None:
        if isinstance(event, ToolCall):
            self._propose(event)
            return
        if isinstance(event, Retrying):
            self._start_over()
        if self._session.emit:
            self._session.emit(event)

    def conclude(self, reply: Reply, duration: float = 0.0) -> None:
        session = self._session
        if self._calls and not reply.calls:
            self._start_over()
        for call in reply.calls[len(self._calls) :]:
            self._propose(call)
        if self._was_mended:
            reply = replace(reply, calls=tuple(self._calls))
        session.record(Proposed(reply, duration))
        session.budget.spend(reply)
        self.batch.confirm()
        if session.emit:
            session.emit(Replied(reply, duration))

    async def close(self) -> None:
        for batch in (*self._discarded, self.batch):
            await batch.abort()

    def _begin(self) -> None:
        self.batch = Batch(self._session)
        self._ids = CallIds(self._session.state.call_ids)
        self._calls: list[ToolCall] = []
        self._was_mended = False

    def _start_over(self) -> None:
        self.batch.cancel()
        self._discarded.append(self.batch)
        self._begin()

    def _propose(self, proposal: ToolCall) -> None:
        call = self._ids.mend(proposal)
        self._was_mended |= call is not proposal
        self._calls.append(call)
        self.batch.submit(CallState(call, self._session.state.taint), self._refusal())

    def _refusal(self) -> Failure | None:
        budget, position = self._session.budget, len(self._calls)
        if position > MAX_CALLS_PER_TURN:
            return not_started(f"one reply may make at most {MAX_CALLS_PER_TURN} calls")
        if budget.limits.calls is not None and budget.calls + position > budget.limits.calls:
            return not_started(f"the run reached its limit of {budget.limits.calls} calls")
        return None
