"""Who advances a chat's runs. A request only adds to a journal, and then wakes its run."""

import asyncio
import contextvars
import logging
import math
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from callsheet.agent import Agent, runner_of
from callsheet.concurrency.callbacks import call_slow
from callsheet.errors import RunBusy, UsageError
from callsheet.journal.records import Resumed
from callsheet.journal.state import RunState
from callsheet.journal.summary import RunFilter
from callsheet.policy.scrub.scrubber import ScrubberChain
from callsheet.runtime.runner import should_continue
from callsheet.runtime.session import Session
from callsheet.text import printable
from callsheet.web.live import LiveRun
from callsheet.web.polling import Poller

Labels: TypeAlias = dict[str, str]

SWEEP_SECONDS = 1.0
SHUTDOWN_SECONDS = 10.0

_RETRY_SECONDS = 60.0
_SWEEP_BATCH = 100
_SHUTTING_DOWN = "its server was shutting down"


class Host(ABC):
    """Has the runs that carry `labels` advanced, whether or not any client is connected."""

    def __init__(self, agent: Agent, labels: Labels, deps: Callable[[Labels], Any] | None) -> None:
        self.agent = agent
        self.labels = labels
        self.runner = runner_of(agent)
        if self.runner.store is None:
            raise UsageError("A chat keeps its history in a store. Give the agent a `store=`.")
        self.store = self.runner.store
        self.poller = Poller(self.store)
        self._deps = deps
        self._live: WeakValueDictionary[str, LiveRun] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sweeper: asyncio.Task[None] | None = None
        self._skipped: dict[str, float] = {}  # the runs that sweeps leave alone, and until when
        self._listed: set[str] | None = None  # by the last sweep
        self._is_closing = False

    @abstractmethod
    async def retry(self, run_id: str, labels: Labels) -> None:
        """Have a stopped run go on with no new message."""

    @abstractmethod
    async def stop(self, run_id: str) -> None:
        """Have a run end as stopped."""

    @abstractmethod
    def is_due(self, state: RunState) -> bool:
        """Whether a run that no process holds has work to do."""

    @abstractmethod
    def wake_idle(self, run_id: str, state: RunState) -> None:
        """Wake a run that may have work to do, and that nobody was found to be advancing."""

    @abstractmethod
    async def _advance(self, run_id: str, labels: Labels, live: LiveRun) -> None:
        """Do that work, or have it done."""

    async def start(self) -> bool:
        """Begin to look for the runs that nobody woke. False means that this had begun already."""
        if not self._is_sweeping():
            await self.store.decided(0)  # this creates a store that is not there yet
        if self._is_sweeping():
            return False
        self._is_closing = False
        self._sweeper = _spawn(self._sweep_forever())
        return True

    async def aclose(self) -> None:
        """Give the runs a while to finish their turn, then leave them to the next process."""
        self._is_closing = True
        if self._sweeper:
            self._sweeper.cancel()
            await asyncio.wait([self._sweeper])
        if tasks := set(self._tasks):
            await asyncio.wait(tasks, timeout=SHUTDOWN_SECONDS)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def live(self, run_id: str) -> LiveRun:
        """The same object for all who have it at one time."""
        return self._live.setdefault(run_id, LiveRun())

    def wake(self, run_id: str, labels: Labels) -> None:
        """Have a run act on what is new in its journal. This does not wait for that."""
        live = self.live(run_id)
        live.has_news = True
        if not (live.is_advancing or self._is_closing):
            live.is_advancing = True
            self._tasks.add(task := _spawn(self._advance_until_idle(run_id, labels, live)))
            task.add_done_callback(self._tasks.discard)

    def log_failure(self, what: str, error: BaseException) -> None:
        """The traceback goes as text, since handlers would format an exception unscrubbed."""
        trace = "".join(traceback.format_exception(error)).rstrip()
        masked = ScrubberChain(self.runner.config.scrubbers).text(trace)
        logging.getLogger("callsheet").error("%s\n%s", printable(what), printable(masked))

    def _is_sweeping(self) -> bool:
        return self._sweeper is not None and not self._sweeper.done()

    def _skip(self, run_id: str, seconds: float = _RETRY_SECONDS) -> None:
        self._skipped[run_id] = time.monotonic() + seconds

    async def _deps_for(self, labels: Labels) -> Any:
        return await call_slow(self._deps, dict(labels)) if self._deps else None

    async def _advance_until_idle(self, run_id: str, labels: Labels, live: LiveRun) -> None:
        try:
            while live.has_news and not self._is_closing:
                live.has_news = False
                try:
                    await self._advance(run_id, labels, live)
                except RunBusy:
                    pass  # whoever has the run reads its news
                except Exception as error:
                    live.failures += 1
                    self._skip(run_id)
                    self.log_failure(f"Conversation {run_id} failed.", error)
        finally:
            live.is_advancing = False
            live.notify()

    async def _sweep_forever(self) -> None:
        is_failing = False
        while True:
            try:
                await self._sweep()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    self.log_failure("Conversations that need a process cannot be found.", error)
                is_failing = True
            await asyncio.sleep(SWEEP_SECONDS)

    async def _sweep(self) -> None:
        """Wake the runs whose process ended, and those with news that came by another way."""
        # Skipped runs stay listed. Asking for that many more sees past them.
        limit = len(self._skipped) + _SWEEP_BATCH
        listed = dict.fromkeys(await self._idle_runs(limit))
        now = time.monotonic()
        self._skipped = {run: t for run, t in self._skipped.items() if run in listed and t > now}
        # The server that stored some news is about to take its run, and only there can the reply
        # stream. So, except at the start, a run is left alone until two sweeps have listed it.
        earlier, self._listed = self._listed, set(listed)
        for run_id in listed:
            is_new = earlier is not None and run_id not in earlier
            if is_new or run_id in self._skipped or self.live(run_id).is_advancing:
                continue
            journal = await self.store.load(run_id)
            if journal and not journal.is_running:
                if self.labels.items() <= journal.state.labels.items():
                    self.wake_idle(run_id, journal.state)
                else:
                    self._skip(run_id, math.inf)  # it belongs to another agent

    async def _idle_runs(self, limit: int) -> list[str]:
        return await self.store.decided(limit, any_status=True)


class InProcess(Host):
    """Advances runs in tasks of the server's own process. Leases keep several servers apart."""

    async def retry(self, run_id: str, labels: Labels) -> None:
        view = self.runner.config.latest_view
        with suppress(RunBusy):
            async with self.runner.session(self.store, run_id, view) as session:
                _reopen(session)
        self.wake(run_id, labels)

    async def stop(self, run_id: str) -> None:
        await self.agent.astop(run_id)

    def is_due(self, state: RunState) -> bool:
        if state.ended is None or state.has_new_input:
            return True
        if should_continue(state, has_late_news=False):
            return True
        now = time.time()
        has_expired = any((call.deadline or now) < now for call in state.pending)
        return state.ended.status == "waiting" and (has_expired or not state.pending)

    def wake_idle(self, run_id: str, state: RunState) -> None:
        self.wake(run_id, state.labels)

    async def _advance(self, run_id: str, labels: Labels, live: LiveRun) -> None:
        view, deps = await self.runner.config.view(), await self._deps_for(labels)
        held = self.runner.session(self.store, run_id, view, deps, live.on_event)
        try:
            async with held as session:
                if session.state.labels != labels:
                    return  # it was deleted, and its id is now someone else's
                live.state = session.state
                await self._advance_held(session)
        finally:
            live.release()
        # Whoever sent news as the run was ending found it busy.
        await session.lease.poll()
        live.has_news |= bool(session.lease.take_news())

    async def _advance_held(self, session: Session) -> None:
        # Asked under the lease, or a wake that came late could undo a stop.
        ended, is_due = session.state.ended, self.is_due(session.state)
        if ended and ended.status != "waiting" and not is_due:
            session.record(replace(ended))  # any write marks the run's news as seen
            return
        try:
            await self.runner.advance(session, lambda: _SHUTTING_DOWN if self._is_closing else None)
        except asyncio.CancelledError:
            _reopen(session)
            raise
        if session.state.ended and session.state.ended.reason == _SHUTTING_DOWN:
            _reopen(session)

    async def _idle_runs(self, limit: int) -> list[str]:
        crashed = await self.store.runs(RunFilter(labels=self.labels, crashed=True), limit)
        return [*(run.id for run in crashed), *await super()._idle_runs(limit)]


def _reopen(session: Session) -> None:
    """Leave a stopped run as a crash would, so that any server takes it up."""
    if session.state.ended and session.state.ended.status == "stopped":
        session.record(Resumed())


def _spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    # The context variables of the request that happened to start it are not the run's.
    return asyncio.create_task(work, context=contextvars.Context())
