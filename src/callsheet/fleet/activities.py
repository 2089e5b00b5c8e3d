"""What a worker does with a run: advance it, or stop it for good."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from inspect import isawaitable
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from callsheet.agent import Agent, runner_of
from callsheet.errors import RunBusy, StoreError, UsageError
from callsheet.fleet.queue import Queue
from callsheet.fleet.run_status import is_over, is_queued, progress, queued
from callsheet.fleet.workflow import ADVANCE, NO_DEPS, STOP, Order, Progress
from callsheet.journal.records import Assigned, Ended, Resumed
from callsheet.journal.summary import QUEUED
from callsheet.policy.doubt import is_transient
from callsheet.providers.errors import ProviderError
from callsheet.runtime.calls.arguments import NeedsNewerCode
from callsheet.runtime.calls.failures import reason_for
from callsheet.runtime.loop import STOPPED
from callsheet.runtime.session import Session

DepsFactory = Callable[[Any], Any]

# Temporal bills each heartbeat. At this share of the timeout, one of them can be lost.
_HEARTBEAT_SHARE = 0.4
_LONGEST_DEPLOY = timedelta(hours=1)  # how long a call may wait for a newer worker

log = logging.getLogger("callsheet")


class Activities:
    def __init__(self, agent: Agent, queue: Queue, make_deps: DepsFactory | None) -> None:
        self._runner = runner_of(agent)
        self._config = self._runner.config
        self._queue = queue
        self._make_deps = make_deps

    @activity.defn(name=ADVANCE)
    async def advance(self, order: Order) -> Progress:
        return await _with_heartbeat(self._advance(order))

    @activity.defn(name=STOP)
    async def stop(self, order: Order) -> Progress:
        return await _with_heartbeat(self._stop(order))

    async def _advance(self, order: Order) -> Progress:
        async with self._session(order) as session:
            state, assigned = session.state, self._assign(session, order)
            # The worker that was asked may have let go of the run before it heard.
            if is_queued(state) and state.stop_request and not state.spoke_since_stop:
                await self._runner.end(session, STOPPED)
            if not is_over(state):
                try:
                    await self._prepare(session, assigned)
                    await self._runner.advance(session, pause=_reason_to_hand_over)
                except Exception as error:
                    _record_failure(session, error)
                    raise
            return progress(state)

    async def _stop(self, order: Order) -> Progress:
        async with self._session(order) as session:
            state = session.state
            # The client also asks a live run to stop, which is quicker than cancelling it.
            has_stopped = state.ended is not None and state.ended.reason == STOPPED
            # A run that failed as it was taken up is over, but may still have calls to run.
            if has_stopped or any(state.open_calls()) or state.batch or not is_over(state):
                await self._runner.cancel(session)
            return progress(state)

    def _assign(self, session: Session, order: Order) -> Assigned:
        """Keep the queue and the deps in the journal, for a message that outlives the workflow."""
        last = session.state.assigned
        deps = last.deps if last and order.deps == NO_DEPS else order.deps
        if last is None or (last.queue, last.deps) != (self._queue.name, deps):
            session.record(last := Assigned(self._queue.name, deps))
        return last

    async def _prepare(self, session: Session, assigned: Assigned) -> None:
        try:
            deps = json.loads(assigned.deps)
            if self._make_deps:
                deps = await asyncio.to_thread(self._make_deps, deps)
                deps = await deps if isawaitable(deps) else deps
            session.provide(await self._config.view(), deps)
        except Exception as error:
            session.log_failure(f"Run {session.run_id} could not be prepared", error)
            raise

    @asynccontextmanager
    async def _session(self, order: Order) -> AsyncIterator[Session]:
        async with AsyncExitStack() as stack:
            held = self._runner.session(self._queue.store, order.run_id, self._config.latest_view)
            try:
                session = await stack.enter_async_context(held)
            except (StoreError, UsageError) as error:
                log.warning("Run %s could not be taken up: %s", order.run_id, error)
                raise
            try:
                yield session
            finally:
                await session.lease.commit(sync=True)  # on disk before Temporal hears of it


async def _with_heartbeat(work: Coroutine[Any, Any, Progress]) -> Progress:
    """Do `work` with a heartbeat, and interrupt it only if a client cancelled the run.

    Temporal also cancels an attempt that it has given up on. That one stops between turns.
    """
    task = asyncio.create_task(work)
    timeout = activity.info().heartbeat_timeout  # shorter in workflows that 0.1.0 scheduled
    assert timeout is not None
    while not task.done():
        try:
            await asyncio.wait([task], timeout=timeout.total_seconds() * _HEARTBEAT_SHARE)
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                task.cancel()
        if not task.done():
            activity.heartbeat()
    if error := task.exception():
        raise _without_text(error)
    return task.result()


def _reason_to_hand_over() -> str | None:
    return QUEUED if activity.is_worker_shutdown() or activity.is_cancelled() else None


def _is_retryable(error: BaseException) -> bool:
    if isinstance(error, ProviderError):
        return error.retryable
    if isinstance(error, NeedsNewerCode):
        return datetime.now(UTC) - activity.info().scheduled_time < _LONGEST_DEPLOY
    return isinstance(error, RunBusy | StoreError) or is_transient(error)


def _record_failure(session: Session, error: Exception) -> None:
    reason = session.scrubber.text(reason_for(error))
    if not _is_retryable(error):
        log.warning("Run %s stopped: %s", session.run_id, reason)
        session.record(Ended("stopped", reason))
    elif isinstance(error, NeedsNewerCode):
        log.warning("Run %s is left for a newer worker: %s", session.run_id, reason)
    else:
        log.warning("Run %s will be tried again: %s", session.run_id, reason)
        if session.state.has_new_input:  # which renews the limits, though the run did not get to it
            session.record(Resumed())
        session.record(queued(after=reason))


def _without_text(error: BaseException) -> ApplicationError:
    """An error's text may quote the transcript, so Temporal gets only its type."""
    delay = error.retry_after if isinstance(error, ProviderError) else None
    return ApplicationError(
        "See the run's reason in the store, or the worker's log.",
        type=type(error).__name__,
        non_retryable=not _is_retryable(error),
        next_retry_delay=timedelta(seconds=delay) if delay else None,
        category=ApplicationErrorCategory.BENIGN,  # or the SDK logs a traceback of its own
    )
