"""Runs whose model is someone else's: those of a `Toolbox` and of the MCP server.

Such a run is held only while it has work. `execute` takes a whole reply, and holds the run alone.
`call` takes one *direct* call. Those that overlap share one hold, and are ordered by arrival.
"""

import asyncio
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

from callsheet.calls import Call
from callsheet.concurrency.cancellation import uninterrupted
from callsheet.errors import RunBusy, ToolError, UsageError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.history import with_free_id
from callsheet.journal.memory import MemoryStorage
from callsheet.journal.records import Began, Delivered, Ended, Queued, Resumed
from callsheet.journal.state import RunState
from callsheet.journal.storage import Lease, Storage, state_of
from callsheet.messages import CLEAN, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.runtime import loop
from callsheet.runtime.builtins import previews
from callsheet.runtime.calls.batch import Batch, answer, withdraw
from callsheet.runtime.calls.gate import Withdrawal
from callsheet.runtime.calls.order import Schedule, Ticket
from callsheet.runtime.calls.turn import Turn, direct_proposal
from callsheet.runtime.config import RunConfig
from callsheet.runtime.runner import noting_run_id
from callsheet.runtime.session import Emit, MissingDeps, Session
from callsheet.tools.arguments import canonical_text

MAX_KEPT_RUNS = 1_000

_MOST_KEPT_CALLS = 1_000
_BUSY_SECONDS = 600
_POLL_SECONDS = 0.01


class Answer(NamedTuple):
    """Where a direct call stands when it is handed back.

    Attributes:
        call: Its snapshot, which has a `result` if it has ended.
        state: All that the journal has of it.
        pending: If it is open, the calls that it waits on: itself, those inside it, an identical
            one that it has joined, or a conflicting one ahead.
    """

    call: Call
    state: CallState
    pending: list[CallState]


class _Kept(NamedTuple):
    state: RunState
    mark: object


class DirectRunner:
    """Runs calls that were proposed elsewhere.

    The states of the runs used last are kept, so that a call costs the same however long its run
    is. With no `store`, the journals of the others are dropped too.

    Args:
        config: How calls are handled.
        store: Where the runs are kept, if not in memory.
        is_independent: Each call is a request of its own, as on MCP, and not a step of a reply
            that will be taken up again. So one that waits or fails holds up no other.
    """

    def __init__(
        self, config: RunConfig, store: Storage | None = None, *, is_independent: bool = False
    ) -> None:
        self.config = config
        self._memory = MemoryStorage()
        self.store = store or self._memory
        self._is_independent = is_independent
        self._unattended = copy(config)  # a whole reply cannot be left waiting
        self._unattended.approver = config.approver or _deny_all
        self._lock = threading.Lock()
        self._kept: dict[str, _Kept] = {}  # in order of use
        self._lost: set[str] = set()  # dropped, and not safe to begin again
        self._shared: dict[tuple[asyncio.AbstractEventLoop, str], _SharedRun] = {}

    async def execute(
        self, run_id: str, reply: Reply, deps: Any, delivery: str | None = None
    ) -> Results | None:
        """Run a reply's calls, and return what the model is told.

        A reply with the same `delivery` as an earlier one is that reply again, and adds no calls.
        """
        with noting_run_id(run_id):
            async with self._held(run_id, self._unattended, deps) as session:
                position = await _run_reply(session, reply, delivery)
                sent, *rest = session.state.messages[position : position + 2]
        is_answered = isinstance(sent, Reply) and rest
        return rest[0] if is_answered and isinstance(rest[0], Results) else None

    async def call(
        self,
        run_id: str,
        proposal: ToolCall,
        deps: Any = None,
        emit: Emit | None = None,
        labels: Mapping[str, str] | None = None,
        group: object = None,
    ) -> Answer:
        """Take one call as far as it goes. `labels` are for the run, if this begins it.

        A call with the id of an earlier one is that call again. So is one with no id, if an
        identical call waits. It waits for calls of another `group` only if they share a resource.
        """
        async with self._sharing(run_id, labels) as shared:
            async with self._entering(shared, run_id, deps, emit) as session:
                call = await shared.take_up(session, proposal, group)
            return await shared.advance_for_caller(session, call)

    async def calls(self, run_id: str, proposals: Sequence[ToolCall], deps: Any) -> list[Answer]:
        """Like `call` for each, but all are recorded, in order, before any of them runs."""
        async with self._sharing(run_id) as shared:
            async with self._entering(shared, run_id, deps) as session:
                calls = [await shared.take_up(session, proposal) for proposal in proposals]
            work = [asyncio.create_task(shared.advance_for_caller(session, call)) for call in calls]
            # One that comes back waiting for its turn is still wanted, so none may overtake it.
            session.awaited.extend(call.id for call in calls)
            try:
                await asyncio.gather(*work, return_exceptions=True)  # the hold outlasts them all
            finally:
                for call in calls:
                    session.awaited.remove(call.id)
            return [task.result() for task in work]

    async def propose(self, run_id: str, proposals: Sequence[ToolCall], deps: Any) -> None:
        """Record one reply's calls in order, for a caller that will then make them one by one."""
        async with self._sharing(run_id) as shared, self._entering(shared, run_id, deps) as session:
            for proposal in proposals:
                session.awaited.remove((await shared.take_up(session, proposal)).id)

    async def withdraw(self, run_id: str, call_id: str) -> None:
        """End a call without running it, as its model has been given another answer."""
        async with self._sharing(run_id) as shared:
            async with self._entering(shared, run_id) as session:
                call = await shared.take_up(session, as_sent(session.state, call_id))
            await shared.withdraw(session, call)

    async def state(self, run_id: str) -> RunState:
        """The run as it stands, to be read at once and not changed."""
        async with self._sharing(run_id) as shared, self._entering(shared, run_id) as session:
            return session.state

    async def aclose(self) -> None:
        await self.store.aclose()

    @asynccontextmanager
    async def _sharing(
        self, run_id: str, labels: Mapping[str, str] | None = None
    ) -> AsyncIterator["_SharedRun"]:
        """Count as one of the run's callers. The last to leave lets go of it."""
        key = asyncio.get_running_loop(), run_id
        shared = self._shared.get(key) or _SharedRun(labels, is_independent=self._is_independent)
        self._shared[key] = shared
        shared.callers += 1
        with noting_run_id(run_id):
            try:
                yield shared
            finally:
                await uninterrupted(self._leave(key, shared))

    @asynccontextmanager
    async def _entering(
        self, shared: "_SharedRun", run_id: str, deps: Any = None, emit: Emit | None = None
    ) -> AsyncIterator[Session]:
        """Give a caller its session. No other caller enters until the block ends."""
        async with shared.entry:
            if shared.session is None:
                held = self._held(run_id, self.config, None)
                shared.session = await shared.hold.enter_async_context(held)
            else:
                await shared.session.refresh()
            yield shared.session.for_caller(await self.config.view(), deps, emit)

    async def _leave(self, key: tuple[asyncio.AbstractEventLoop, str], run: "_SharedRun") -> None:
        run.callers -= 1
        if run.callers:
            if run.session:
                await run.session.commit()
            return
        # Whoever comes now finds the run busy until it has been let go.
        del self._shared[key]
        async with run.hold:
            run.end()

    @asynccontextmanager
    async def _held(self, run_id: str, config: RunConfig, deps: Any) -> AsyncIterator[Session]:
        view = await config.view()
        lease, state = await self._acquire(run_id)
        mark = None
        try:
            try:
                self._check_not_lost(run_id)
                yield Session(config, view, self.store, run_id, lease, deps, None, state)
            finally:
                await lease.release()
            # A long run is read again from its checkpoint, so that its results leave memory.
            is_long = len(state.calls) > _MOST_KEPT_CALLS and not state.messages
            mark = None if is_long and self.store is not self._memory else lease.mark
        finally:
            self._keep(run_id, _Kept(state, mark))

    async def _acquire(self, run_id: str) -> tuple[Lease, RunState]:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            kept = self._kept.get(run_id)
            try:
                lease = await self.store.acquire(run_id, new=None, known=kept and kept.mark)
                return lease, kept.state if kept and lease.is_known else state_of(lease)
            except RunBusy:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_POLL_SECONDS)

    def _check_not_lost(self, run_id: str) -> None:
        with self._lock:
            if run_id in self._lost:
                raise UsageError(
                    f"Run {run_id!r} cannot go on: with no store, only the {MAX_KEPT_RUNS:,} runs "
                    "used last are kept, and its writes or its taint are forgotten. Give a `store`."
                )

    def _keep(self, run_id: str, kept: _Kept) -> None:
        with self._lock:
            self._kept.pop(run_id, None)
            self._kept[run_id] = kept
            if len(self._kept) > MAX_KEPT_RUNS:
                self._drop(next(iter(self._kept)))

    def _drop(self, run_id: str) -> None:
        del self._kept[run_id]
        if self.store is self._memory:
            with suppress(RunBusy, UsageError):  # in use again, or dropped already
                if not _is_safe_to_forget(RunState(self._memory.pop(run_id))):
                    self._lost.add(run_id)


class _SharedRun:
    """One hold on a run, for as long as any of its direct calls has a caller.

    Attributes:
        entry: Callers pass through it one at a time, which fixes the order of their calls.
        hold: Closing it lets go of the run.
    """

    def __init__(self, labels: Mapping[str, str] | None, *, is_independent: bool) -> None:
        self.callers = 0
        self.entry = asyncio.Lock()
        self.hold = AsyncExitStack()
        self.session: Session | None = None
        self._labels = dict(labels or {})
        self._is_independent = is_independent
        self._is_begun = False
        self._schedule = Schedule()
        self._tickets: dict[str, Ticket] = {}
        self._advancing = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def take_up(
        self, session: Session, proposal: ToolCall, group: object = None
    ) -> CallState:
        """The call that a proposal stands for, which is recorded if it is new."""
        state = session.state
        call = _earlier(session, proposal)
        if call is None or call.id in state.direct:  # or else the journal has the answer
            await self._begin(session)
        if call is None:
            proposal = with_free_id(proposal, state.call_ids)
            session.record(direct_proposal(session, proposal))
            call = state.calls[proposal.id]
        self._ticket(session, call).group = group
        session.awaited.append(call.id)
        return call

    async def advance_for_caller(self, session: Session, call: CallState) -> Answer:
        """Advance a call for its caller, and note that the caller has had its result."""
        state = session.state
        work = asyncio.create_task(self._advance(session, call))
        try:
            waits_on = await asyncio.shield(work)
        finally:
            # At once, so that a retry which comes during the grace period finds it has no caller.
            session.awaited.remove(call.id)
            if work.cancel():
                await uninterrupted(asyncio.gather(work, return_exceptions=True))
        if not call.has_ended and session.without_deps:
            who = f"its call {call.id} of {call.tool_name}"
            raise MissingDeps(who, "That call is still open.")
        if call.phase is Phase.PROPOSED and not (call.joins or call.is_queued):
            session.record(Queued(call.id))
        for each in (call, call.joins):
            if each and each.has_ended and each.id in state.direct:
                session.record(Delivered(each.id))
        return _answer(session, call, waits_on)

    async def withdraw(self, session: Session, call: CallState) -> None:
        session.awaited.remove(call.id)
        async with self._advancing[call.id]:
            if not call.has_ended:
                await self._run(session, call, "stop")

    def end(self) -> None:
        if self.session and self._is_begun:
            self.session.record(_ending(self.session.state))

    async def _begin(self, session: Session) -> None:
        state = session.state
        has_first_deps = session.deps is not None and not state.has_deps
        if not state.nonce:
            session.record(Began(secrets.token_hex(16), (), None, has_first_deps, self._labels))
        elif has_first_deps or not self._is_begun:
            session.record(Resumed(has_first_deps))
        self._is_begun = True
        # A write that a crash cut off must be in doubt before a repeat of it is judged.
        for call in list(state.direct.values()):
            if call.is_mid_write and call.id not in self._tickets:
                await self._run(session, call)

    async def _advance(self, session: Session, call: CallState) -> CallState:
        """Take a call as far as it goes, and those that it waits on, which may have had news.

        Returns the last in that chain.
        """
        async with self._advancing[call.id]:
            tried: dict[str, CallState] = {}
            while not call.has_ended:
                ahead = await self._run(session, call)
                if session.state.is_stopping and not (call.has_ended or call.is_pending):
                    await self._run(session, call, "stop")
                elif ahead is None or call.is_pending:
                    break
                elif ahead.id in tried:
                    return tried[ahead.id]
                else:
                    tried[ahead.id] = await self._advance(session, ahead)
        if call.has_ended:
            self._advancing.pop(call.id, None)
        return call

    async def _run(
        self, session: Session, call: CallState, withdrawal: Withdrawal | None = None
    ) -> CallState | None:
        """One pass through the pipeline. Returns the call that this one then waits behind."""
        ticket = self._ticket(session, call)
        ticket.follows = [self._ticket(session, ahead) for ahead in self._ahead(session, call)]
        batch = Batch(session, withdrawal, schedule=self._schedule)
        batch.confirm()
        batch.submit(call, ticket)
        try:
            await batch.run()
        finally:
            if not call.has_ended:
                ticket.leave("parked")
            self._schedule.remove(ticket)
            ticket.follows = ()
        if call.has_ended:
            del self._tickets[call.id]
            return None
        blocker = session.state.calls[ticket.blocker.call.id] if ticket.blocker else None
        return call.joins or blocker

    def _ticket(self, session: Session, call: CallState) -> Ticket:
        """Until the call has been through the pipeline, it is taken to conflict with all."""
        nonce = session.state.nonce
        if end := call.answered:
            return Ticket(nonce, call.proposal, state="done", spoiled=end.spoiled)
        parked = Ticket(nonce, call.proposal, call.turn, writes=True, state="parked")
        return self._tickets.setdefault(call.id, parked)

    def _ahead(self, session: Session, call: CallState) -> list[CallState]:
        """The earlier calls whose wait, or whose failure, holds this one up."""
        if self._is_independent:
            return []
        # One that was only proposed, and has no caller, may never be wanted again.
        return call.failed_ahead + [
            other
            for other in session.state.direct.values()
            if other.turn < call.turn and not (other.has_ended or other.joins)
            if other.phase is not Phase.PROPOSED or other.is_queued or other.id in session.awaited
        ]


def _earlier(session: Session, proposal: ToolCall) -> CallState | None:
    """The call that a proposal continues, if it is not a new one."""
    state = session.state
    if not proposal.id:
        for call in state.direct.values():
            is_free = call.id not in session.awaited and not (call.has_ended or call.is_mid_write)
            if is_free and _is_same(session, call, proposal):
                return call
        return None
    known = state.calls.get(proposal.id)
    if known and not (known.is_direct and _is_same(session, known, proposal)):
        raise UsageError(
            f"Run {session.run_id!r} already has another call with the id {proposal.id!r}. Give "
            "each call an id of its own. To change a waiting call, approve it with `arguments=`."
        )
    return known


def as_sent(state: RunState, call_id: str) -> ToolCall:
    """A direct call as its caller made it, which for a deferred tool is through `call_tool`."""
    reply = state.transcript[state.calls[call_id].turn]
    assert isinstance(reply, Reply)
    return reply.calls[0]


def _is_same(session: Session, call: CallState, proposal: ToolCall) -> bool:
    meant = direct_proposal(session, proposal).targets.get(proposal.id, proposal)
    # As JSON, in which true is not 1.
    sent, again = ([each.name, each.arguments, each.raw] for each in (call.proposal, meant))
    return canonical_text(sent) == canonical_text(again)


def _answer(session: Session, call: CallState, waits_on: CallState) -> Answer:
    snapshot = call.snapshot()
    if end := call.result:
        text = previews([end], session.result_chars).get(call.id, end.text)
        text = f"{end.note}\n{text}" if end.note else text
        name, is_error = call.proposal.name, end.outcome != "ok"
        result = ToolResult(call.id, name, text, end.images, is_error, end.documents)
        return Answer(replace(snapshot, result=result), call, [])
    pending = [each for each in (waits_on, *session.state.inside(waits_on.id)) if each.is_pending]
    if pending and pending[0] is not call:
        first = pending[0].snapshot()
        reason = f"it waits for call {first.id} of {first.name}: {first.reason}"
        snapshot = replace(snapshot, waits_for=first.waits_for, reason=reason)
    return Answer(snapshot, call, pending)


def _ending(state: RunState) -> Ended:
    if state.is_stopping:
        return Ended("stopped", loop.STOPPED)
    return loop.waiting_for(state) if state.pending else Ended("done")


async def _run_reply(session: Session, reply: Reply, delivery: str | None) -> int:
    """Run the reply's calls, and return its position in the conversation."""
    state = session.state
    position = state.deliveries.get(delivery or "")
    if position is not None and not (state.batch and position == len(state.messages) - 1):
        return position
    session.record(Resumed() if state.nonce else Began(secrets.token_hex(16)))
    ending = _ending(state) if state.direct else Ended("done")
    try:
        if position is None:
            await withdraw(session, "follow_up")  # what a crash left open
            turn, position = Turn(session, Choice()), len(state.messages)
            turn.conclude(reply, delivery=delivery)
            batch = turn.batch
        else:
            batch = Batch.reopen(session)  # its first delivery was cut off by a crash
        if state.batch and await batch.run():
            answer(session)
    finally:
        await loop.end_run(session, ending)
    return position


def _deny_all(*_: object) -> None:
    """The approver of a caller that has none, and cannot pause."""
    raise ToolError("it needs a person's approval, and there is nobody to ask.")


def _is_safe_to_forget(state: RunState) -> bool:
    """Whether the run could begin again without repeating a write or losing taint or a call."""
    effects = {call.started.effect for call in state.started if call.started}
    return state.taint == CLEAN and effects <= {"read"} and not state.direct
