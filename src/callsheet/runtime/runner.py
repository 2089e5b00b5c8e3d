"""The one way into the runtime, for `Agent`, `Store`, `Toolbox`, the fleet and the MCP server.

`Runner` starts and resumes runs that have a model; `direct.py` has those whose model is someone
else's. `decide`, `settle`, `send` and `stop` act on a run from outside, whoever holds it.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, Final

from callsheet.errors import RunBusy, StoreError, ToolError, UsageError
from callsheet.events import RunStarted
from callsheet.journal.history import History, repair_history
from callsheet.journal.memory import MemoryStorage
from callsheet.journal.records import (
    Began,
    CallRecord,
    Ended,
    News,
    Resumed,
    Sent,
    StopRequested,
    TaintCleared,
)
from callsheet.journal.run import Run
from callsheet.journal.state import RunState
from callsheet.journal.storage import (
    Journal,
    NoSuchCall,
    Storage,
    call_in,
    check_labels,
    check_run_id,
    live_journal,
)
from callsheet.messages import CLEAN, Prompt, Taint
from callsheet.policy.approval import decision
from callsheet.policy.scrub.scrubber import ScrubberChain
from callsheet.runtime import loop
from callsheet.runtime.calls import outcomes
from callsheet.runtime.calls.arguments import check_resumable, restore_edit
from callsheet.runtime.calls.batch import Batch
from callsheet.runtime.calls.failures import Failure
from callsheet.runtime.config import RunConfig, ToolView
from callsheet.runtime.request import RequestPlanner
from callsheet.runtime.session import Emit, MissingDeps, Session
from callsheet.runtime.tool_choice import ToolChoice, read_tool_choice
from callsheet.tools.tool import Tool

_SETTLE_SECONDS = 2.0
_POLL_SECONDS = 0.01


class _NotGiven:
    def __repr__(self) -> str:
        return "NOT_GIVEN"


NOT_GIVEN: Final[Any] = _NotGiven()
"""The default of an argument for which `None` is a value."""


class Runner:
    """Advances an agent's runs. With no `store`, each run gets one of its own, in memory."""

    def __init__(self, config: RunConfig, planner: RequestPlanner, store: Storage | None) -> None:
        self.config = config
        self.planner = planner
        self.store = store

    async def start(
        self,
        prompt: Prompt,
        deps: Any,
        run_id: str | None,
        history: History,
        tool_choice: ToolChoice | None,
        labels: Mapping[str, str] | None,
        emit: Emit | None,
    ) -> Run:
        """Begin a run, and advance it until it ends or has to wait."""
        view = await self.config.view()
        choice = None if tool_choice is None else read_tool_choice(tool_choice, view.catalog)
        earlier = repair_history(history or (), partial(_declared_taint, view))
        began = Began(
            secrets.token_hex(16), earlier, choice, deps is not None, check_labels(labels)
        )
        store = self.store or MemoryStorage()
        run_id = f"run_{began.nonce[:16]}" if run_id is None else check_run_id(run_id)
        async with self.session(store, run_id, view, deps, emit, new=True) as session:
            session.record(began)
            _announce(session)
            run = await loop.Loop(session, self.planner).advance(prompt)
        return await self._catch_up(session, run)

    async def resume(
        self, store: Storage, run_id: str, prompt: Prompt | None, deps: Any, emit: Emit | None
    ) -> Run:
        """Go on from the end of a run's journal."""
        async with self.session(store, run_id, await self.config.view(), deps, emit) as session:
            await self.take_up(session, prompt)
            _announce(session)
            run = await loop.Loop(session, self.planner).advance(prompt)
        return await self._catch_up(session, run)

    @asynccontextmanager
    async def session(
        self,
        store: Storage,
        run_id: str,
        view: ToolView,
        deps: Any = None,
        emit: Emit | None = None,
        *,
        new: bool = False,
        last: Session | None = None,
    ) -> AsyncIterator[Session]:
        """Hold a run. The state of a `last` session is kept if nobody has written since."""
        with noting_run_id(run_id):
            lease = await store.acquire(run_id, new=new, known=last and last.lease.mark)
            try:
                state = last.state if last and lease.is_known else None
                yield Session(self.config, view, store, run_id, lease, deps, emit, state)
            finally:
                await lease.release()

    async def take_up(
        self, session: Session, prompt: Prompt | None = None, *, keep_limits: bool = False
    ) -> None:
        """Record that a run goes on. If it cannot as it was meant to, raise and record nothing."""
        state = session.state
        is_over = state.ended and state.ended.status == "done" and not _has_news(state)
        if session.lacks_deps and self.planner.may_read_deps() and (prompt or not is_over):
            raise MissingDeps("the functions that shape its requests")
        await check_resumable(session, is_withdrawing=prompt is not None)
        if prompt and state.is_stopping:  # that request was about what came before this prompt
            await self.end(session, loop.STOPPED)
        session.record(Resumed(session.deps is not None and not state.has_deps, keep_limits))
        if keep_limits:
            session.restore_budget()

    async def advance(self, session: Session, pause: Callable[[], str | None]) -> None:
        """Resume a held run for a fleet. Between turns, `pause` may give a reason to stop.

        A worker takes runs up by itself, so only new input makes their limits start afresh.
        """
        await self.take_up(session, keep_limits=not session.state.has_new_input)
        await loop.Loop(session, self.planner, pause).advance(None)

    async def end(self, session: Session, reason: str) -> None:
        """End a held run's open calls without running any, and record that it has stopped."""
        await loop.end_run(session, Ended("stopped", reason))

    async def cancel(self, session: Session) -> None:
        """Like `end`, but the calls of earlier turns that still wait are withdrawn too."""
        await Batch.reopen(session, "stop", with_detached=True).wait()
        await self.end(session, "cancelled")

    async def _catch_up(self, last: Session, run: Run) -> Run:
        """Act on news that came as the run was ending. Its sender found the run busy."""
        while True:
            with noting_run_id(run.id):
                await last.lease.poll()
            late = last.lease.take_news()
            for record in late:
                if isinstance(record, CallRecord) and record.call_id not in last.state.calls:
                    return run  # someone else has had the run since, and has seen the rest
                last.state.apply(record)
            if not should_continue(last.state, has_late_news=bool(late)):
                return run
            held = self.session(last.store, run.id, last.view, last.deps, last.emit, last=last)
            try:
                async with held as session:
                    if not should_continue(session.state, has_late_news=True):
                        return session.snapshot()
                    await self.take_up(session, keep_limits=True)
                    last, run = session, await loop.Loop(session, self.planner).advance(None)
            except RunBusy:  # someone else is acting on it
                return run


def _has_news(state: RunState) -> bool:
    return bool(state.inbox or state.unreported)


def should_continue(state: RunState, *, has_late_news: bool) -> bool:
    """Whether a run that has just ended should go on. One that a limit has stopped should not."""
    if state.ended is None:
        return False
    if state.ended.status == "stopped":
        return state.ended.reason == loop.STOPPED and bool(state.inbox) and state.spoke_since_stop
    return bool(state.inbox) or (state.ended.status == "waiting" and has_late_news)


async def decide(
    store: Storage,
    run_id: str,
    call_id: str,
    approved: bool,
    *,
    by: str | None,
    reason: str | None = None,
    edits: Mapping[str, Any] | None = None,
    config: RunConfig | None = None,
    hold: int | None = None,
) -> None:
    """Record a person's decision about a call: with `hold`, only on that request for approval.

    With the agent's `config`, an invalid edit is refused now. Without, the call waits again when
    the run is resumed.
    """

    def judge(journal: Journal) -> News | None:
        call = call_in(journal.state, run_id, call_id)
        if hold not in (None, call.holds):
            raise UsageError(f"Call {call_id!r} has changed since it was shown. Look at it again.")
        decided = decision(call, approved=approved, by=by, reason=reason, edits=edits)
        if tool and call.binding and decided and decided.arguments is not None:
            try:
                with suppress(UsageError):  # a version that it cannot take is reported on resuming
                    restore_edit(tool, call.binding, decided.arguments)
            except ToolError as error:
                raise UsageError(
                    f"The edit is not valid, so the call still waits. {error}"
                ) from None
        return decided

    with noting_run_id(run_id):
        tool = await _tool_of(config, store, run_id, call_id) if config and edits else None
        await store.decide(run_id, judge)


async def settle(
    store: Storage,
    run_id: str,
    call_id: str,
    value: Any,
    error: str | None,
    by: str | None,
    config: RunConfig | None = None,
) -> None:
    """Record the outcome of a call that waits for its result, or is unknown."""
    if (value is NOT_GIVEN) == (error is None):
        raise UsageError(
            "Give either `value=`, what the call returned, or `error=`, why it failed."
        )
    if error is not None and not (isinstance(error, str) and error.strip()):
        raise UsageError("error takes a message for the model, such as 'The bank refused.'")
    if isinstance(value, BaseException):
        raise UsageError("`value=` says that the call succeeded. For a failure, give `error=`.")
    outcome = value if error is None else Failure("error", "tool_error", error)
    scrubber = ScrubberChain(config.scrubbers) if config else None
    # A webhook can be quicker than the commit which says that the call waits for it.
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        try:
            with noting_run_id(run_id):
                return await outcomes.settle(store, run_id, call_id, outcome, by, scrubber)
        except (RunBusy, NoSuchCall) as refusal:
            is_early = (
                isinstance(refusal, RunBusy) or (await live_journal(store, run_id)).is_running
            )
            if not is_early or time.monotonic() > deadline:
                raise
        await asyncio.sleep(5 * _POLL_SECONDS)


async def create(store: Storage, run_id: str, labels: Mapping[str, str] | None) -> None:
    """Record a run that has no message yet, for `send`. It raises if the id is taken."""
    began = Began(secrets.token_hex(16), labels=check_labels(labels))
    with noting_run_id(run_id):
        lease = await store.acquire(run_id, new=True)
        try:
            lease.append(began)
            lease.append(Ended("stopped", loop.NO_MESSAGE))
        finally:
            await lease.release()


def new_message_id() -> str:
    return f"msg_{secrets.token_hex(8)}"


async def send(store: Storage, run_id: str, prompt: Prompt, message_id: str | None) -> None:
    """Store a user's message for the run's next turn, unless one with its id is there already."""
    message_id = new_message_id() if message_id is None else check_run_id(message_id, "id")

    def judge(journal: Journal) -> News | None:
        return None if message_id in journal.state.message_ids else Sent(message_id, prompt)

    with noting_run_id(run_id):
        await store.decide(run_id, judge)


async def stop(store: Storage, run_id: str, config: RunConfig | None = None) -> None:
    """Stop a run, or ask the process that has it to. No tool runs, so `config` may be left out."""
    config = config or RunConfig(())
    with noting_run_id(run_id):
        if not await _stop_if_free(store, run_id, config):
            await request_stop(store, run_id)
            await _stop_if_free(store, run_id, config)  # its owner may just have let go


async def _stop_if_free(store: Storage, run_id: str, config: RunConfig) -> bool:
    try:
        lease = await store.acquire(run_id, new=False)
    except RunBusy:
        return False
    try:
        session = Session(config, config.latest_view, store, run_id, lease, None)
        state, ended = session.state, session.state.ended
        is_over = ended and (ended.status == "done" or ended.reason == loop.STOPPED)
        if state.inbox:  # so that these messages are known to be older than the stop
            session.record(StopRequested())
        if state.inbox or not is_over:
            await loop.end_run(session, Ended("stopped", loop.STOPPED))
            await session.commit(sync=True)
    finally:
        await lease.release()
    return True


async def clear_taint(store: Storage, run_id: str, by: str | None) -> None:
    """Record that, according to a person, a run's caller no longer has what the run had read."""

    def judge(journal: Journal) -> News | None:
        state = journal.state
        if state.task is not None:
            raise UsageError(
                f"Run {run_id!r} is an agent's, whose model still has all that it read. Start a "
                "new run instead."
            )
        return None if state.taint == CLEAN else TaintCleared(by)

    with noting_run_id(run_id):
        await store.decide(run_id, judge)


async def request_stop(store: Storage, run_id: str, *, is_urgent: bool = False) -> None:
    """Ask the process that has a run, if any has, to stop it."""

    def judge(journal: Journal) -> News | None:
        return StopRequested(is_urgent) if journal.is_running else None

    with noting_run_id(run_id):
        await store.decide(run_id, judge)


@contextmanager
def noting_run_id(run_id: str) -> Iterator[None]:
    """Have a `StoreError` say which run it concerns, which the caller may not know."""
    try:
        yield
    except StoreError as error:
        error.run_id = error.run_id or run_id
        raise


def _declared_taint(view: ToolView, name: str) -> Taint | None:
    tool = view.catalog.find(name)
    return None if tool is None else outcomes.taint_of(tool)


def _announce(session: Session) -> None:
    if session.emit:
        session.emit(RunStarted(session.snapshot()))


async def _tool_of(config: RunConfig, store: Storage, run_id: str, call_id: str) -> Tool | None:
    state = (await live_journal(store, run_id)).state
    call = call_in(state, run_id, call_id)
    with suppress(Exception):  # a server that is down must not keep a reviewer from deciding
        return await config.tool_of(state, call)
    return None
