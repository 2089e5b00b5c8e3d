"""What a worker does with a run: advance it, or stop it for good."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from inspect import isawaitable
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from callsheet.agent import Agent, runner_of
from callsheet.errors import RunBusy, StoreError, UsageError
from callsheet.fleet.run_status import QUEUED, is_over, progress, queued
from callsheet.fleet.workflow import ADVANCE, HEARTBEAT_SECONDS, STOP, Order, Progress
from callsheet.journal.records import Ended
from callsheet.journal.storage import Storage
from callsheet.policy.doubt import is_transient
from callsheet.providers.errors import ProviderError
from callsheet.runtime.calls.failures import reason_for
from callsheet.runtime.config import ToolView
from callsheet.runtime.session import Session

DepsFactory = Callable[[Any], Any]

log = logging.getLogger("callsheet")


class Activities:
    def __init__(self, agent: Agent, store: Storage, make_deps: DepsFactory | None) -> None:
        self._runner = runner_of(agent)
        self._config = self._runner.config
        self._store = store
        self._make_deps = make_deps

    @activity.defn(name=ADVANCE)
    async def advance(self, order: Order) -> Progress:
        return await _attend(self._advance(order))

    @activity.defn(name=STOP)
    async def stop(self, order: Order) -> Progress:
        return await _attend(self._stop(order))

    async def _advance(self, order: Order) -> Progress:
        try:
            deps, view = await self._deps(order), await self._config.view()
        except Exception as error:
            async with self._session(order, self._config.latest_view) as session:
                session.log_failure(f"Run {order.run_id} could not be prepared", error)
                if not (_will_pass(error) or is_over(session.state)):
                    _record_failure(session, error)
            raise
        async with self._session(order, view, deps) as session:
            if not is_over(session.state):
                await self._resume(session)
            return progress(session.state)

    async def _resume(self, session: Session) -> None:
        try:
            await self._runner.advance(session, pause=_reason_to_hand_over)
        except Exception as error:
            _record_failure(session, error)
            raise

    async def _stop(self, order: Order) -> Progress:
        async with self._session(order, self._config.latest_view) as session:
            # A run that failed as it was taken up is over, but may still have calls to run.
            if session.state.batch or not is_over(session.state):
                await self._runner.end(session, "cancelled")
            return progress(session.state)

    async def _deps(self, order: Order) -> Any:
        value = json.loads(order.deps)
        if self._make_deps is None:
            return value
        deps = await asyncio.to_thread(self._make_deps, value)
        return await deps if isawaitable(deps) else deps

    @asynccontextmanager
    async def _session(
        self, order: Order, view: ToolView, deps: Any = None
    ) -> AsyncIterator[Session]:
        async with AsyncExitStack() as stack:
            held = self._runner.session(self._store, order.run_id, view, deps)
            try:
                session = await stack.enter_async_context(held)
            except (StoreError, UsageError) as error:
                log.warning("Run %s could not be taken up: %s", order.run_id, error)
                raise
            try:
                yield session
            finally:
                await session.lease.commit(sync=True)  # Temporal must not know more than the disk


async def _attend(work: Coroutine[Any, Any, Progress]) -> Progress:
    """Do `work` with a heartbeat, and interrupt it only if a client cancelled the run.

    Temporal also cancels an attempt that it has given up on. That one stops between turns.
    """
    task = asyncio.create_task(work)
    while not task.done():
        activity.heartbeat()
        try:
            await asyncio.wait([task], timeout=HEARTBEAT_SECONDS)
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                task.cancel()
    if error := task.exception():
        raise _without_text(error)
    return task.result()


def _reason_to_hand_over() -> str | None:
    return QUEUED if activity.is_worker_shutdown() or activity.is_cancelled() else None


def _will_pass(error: BaseException) -> bool:
    if isinstance(error, ProviderError):
        return error.retryable
    return isinstance(error, RunBusy | StoreError) or is_transient(error)


def _record_failure(session: Session, error: Exception) -> None:
    reason = session.scrubber.text(reason_for(error))
    log.warning("Run %s stopped: %s", session.run_id, reason)
    session.record(queued(after=reason) if _will_pass(error) else Ended("stopped", reason))


def _without_text(error: BaseException) -> ApplicationError:
    """An error's text may quote the transcript, so Temporal gets only its type."""
    delay = error.retry_after if isinstance(error, ProviderError) else None
    return ApplicationError(
        "See the run's reason in the store, or the worker's log.",
        type=type(error).__name__,
        non_retryable=not _will_pass(error),
        next_retry_delay=timedelta(seconds=delay) if delay else None,
        category=ApplicationErrorCategory.BENIGN,  # or the SDK logs a traceback of its own
    )
