"""One caller's hold on a run, and the only path by which the run's state changes."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any, TypeAlias

from callsheet.calls import Call
from callsheet.concurrency.callbacks import call_quick
from callsheet.concurrency.threads import in_thread
from callsheet.errors import CallsheetError, ToolError, UsageError
from callsheet.events import CallFinished, CallProgress, CallStarted, CallWaiting, Event
from callsheet.journal.calls import CallState
from callsheet.journal.records import CallRecord, Nested, Record, TalkRecord
from callsheet.journal.run import Run, snapshot
from callsheet.journal.state import RunState, origins_of
from callsheet.journal.storage import Lease, Storage, state_of
from callsheet.messages import Taint, Usage
from callsheet.policy.scrub.scrubber import ScrubberChain
from callsheet.runtime.config import Composite, RunConfig, ToolView, composite_of
from callsheet.runtime.limits import Budget, Limits
from callsheet.text import printable
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context
from callsheet.tools.tool import Tool

Emit: TypeAlias = Callable[[Event], None]

MAX_DEPTH = 5

log = logging.getLogger("callsheet")


class MissingDeps(UsageError):
    """A run that has had deps was taken up without them, and has come to need them."""

    def __init__(self, who: str, outcome: str = "The run is unchanged.") -> None:
        super().__init__(
            f"This run began with deps, and {who} may need them. They are never stored, so resume "
            f"it from your program with `deps=`. {outcome}"
        )


class Session:
    """What the steps of a run share while one caller advances it.

    A script or a sub-agent gets a `nested` session: its own conversation, under the same lease.

    Attributes:
        state: This session's conversation. `root` is the whole run's.
        emit: `None` unless someone listens to the run's events.
        slots: Bounds how many tools run at once.
        deadlines: The `Limits.seconds` of this session and of those around it.
        without_deps: The calls that were left open because the caller gave no deps.
        awaited: The ids of the direct calls that have a caller at this moment.
    """

    def __init__(
        self,
        config: RunConfig,
        view: ToolView,
        store: Storage,
        run_id: str,
        lease: Lease,
        deps: Any,
        emit: Emit | None = None,
        state: RunState | None = None,
    ) -> None:
        self.store = store
        self.run_id = run_id
        self.lease = lease
        self.deps = deps
        self.emit = emit
        self.state = self.root = state or state_of(lease)
        self.root_config = config
        self.budget = Budget(config.limits)
        self.deadlines: tuple[asyncio.Timeout, ...] = ()
        self.without_deps: list[CallState] = []
        self.awaited: list[str] = []
        self._depth = 0
        self._budgets: dict[str, Budget] = {}
        self._configure(config, view)

    @property
    def catalog(self) -> Catalog:
        return self.view.catalog

    @property
    def is_out_of_time(self) -> bool:
        return not self.root.is_stopping and any(each.expired() for each in self.deadlines)

    @property
    def lacks_deps(self) -> bool:
        """Whether the run has had deps, and this caller gave none."""
        return self.deps is None and self.root.has_deps

    @property
    def may_have_namesakes(self) -> bool:
        """Whether two different tools of this run could have the same name."""
        return any(map(composite_of, self.root_config.latest_view.given.tools))

    def for_caller(self, view: ToolView, deps: Any, emit: Emit | None) -> "Session":
        """A session for one of the callers who share this hold, and its limit on concurrency."""
        own = copy(self)
        own.deps, own.emit, own.without_deps = deps, emit, []
        own.budget, own._budgets = Budget(self.config.limits), {}
        own._configure(self.config, view)
        own.slots = self.slots
        return own

    def unanswered(self) -> list[CallState]:
        """The earlier calls that wait, or have ended, without the model having had a result."""
        unawaited = [call for call in self.state.direct.values() if call.id not in self.awaited]
        # One that a crash left before it had begun to wait is just forgotten.
        return self.state.detached + [
            call
            for call in unawaited
            if call.held or call.deferred or call.is_queued or call.is_composite or call.has_ended
        ]

    def nested(self, call_id: str, composite: Composite | None) -> "Session":
        """A session for the calls inside a call. With no `composite`, it has no tools."""
        if self._depth >= MAX_DEPTH:
            raise ToolError(f"Agents and scripts nest at most {MAX_DEPTH} deep. Do this directly.")
        config = composite.config if composite else RunConfig((), scrub=False)
        is_script = composite is not None and composite.callees is not None
        limits = self.config.limits if is_script else config.limits
        inner = copy(self)
        inner.state = self.root.scope(call_id)
        # A call that has waited begins again, but that must not renew its limits.
        if call_id not in self._budgets:
            self._budgets[call_id] = self._budget_so_far(call_id, limits)
            self._budgets[call_id].outer = self.budget
        inner.budget = self._budgets[call_id]
        inner.emit = self.emit and self._emit_if_about_a_call
        inner._depth = self._depth + 1
        inner._configure(config.within(self.config, limits), config.latest_view)
        return inner

    def provide(self, view: ToolView, deps: Any) -> None:
        """Give the session the tools and deps that could be had only once its run was read."""
        self.deps = deps
        self._configure(self.config, view)

    def restore_budget(self) -> None:
        """Count what the run had used before this caller took it up."""
        self.budget = self._budget_so_far(None, self.config.limits)
        self.budget.earlier_seconds = self.root.seconds

    def record(self, record: Record) -> None:
        """Append a record to the next commit, and apply it to the run's state."""
        if isinstance(record, CallRecord):
            self.root.calls[record.call_id].check(record)
        elif self.state.parent is not None and isinstance(record, TalkRecord):
            record = Nested(self.state.parent, record)
        self.lease.append(record)
        self.root.apply(record)

    async def commit(self, *, sync: bool = False) -> None:
        """Store what has been recorded, and take in any decision or result that has come."""
        await self.lease.commit(sync=sync)
        self._take_news()

    async def refresh(self) -> None:
        """Take in any decision or result that has come."""
        await self.lease.poll()
        self._take_news()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take in news as it comes, even in the middle of a long request or call."""
        loop = asyncio.get_running_loop()
        refreshing: set[asyncio.Task[None]] = set()
        is_watching = True

        async def refresh() -> None:
            with suppress(CallsheetError):  # the next commit reports a failing store
                await self.refresh()

        def start_refresh() -> None:
            if is_watching:
                refreshing.add(task := loop.create_task(refresh()))
                task.add_done_callback(refreshing.discard)

        def on_news() -> None:
            with suppress(RuntimeError):  # the loop has just been closed
                loop.call_soon_threadsafe(start_refresh)

        self.store.watch(self.run_id, on_news)
        try:
            yield
        finally:
            is_watching = False
            self.store.watch(self.run_id, None)
            for task in refreshing:
                task.cancel()

    def snapshot(self) -> Run:
        return snapshot(self.run_id, self.state, self.store, self.config.output, is_running=True)

    def context(self) -> "RunContext":
        return RunContext(self)

    def lacks_deps_for(self, call: CallState, tool: Tool | None) -> bool:
        """Whether the call has to stay open, as it would fail for good without the deps."""
        return self.lacks_deps and tool is not None and self.config.may_read_deps(call, tool)

    async def unavailable(self, tools: Iterable[Tool]) -> tuple[Tool, ...]:
        return tuple([tool for tool in tools if not await self.is_available(tool)])

    async def is_available(self, tool: Tool) -> bool:
        if tool.options.available is None:
            return True
        try:
            return bool(await call_quick(tool.options.available, self.context()))
        except Exception as error:
            self.log_failure(f"The `available` check of {tool.full_name} raised", error)
            return False

    async def search(self, query: str, limit: int) -> list[Tool]:
        """The deferred tools that are available and best match the query."""
        view = self.view
        left_out = {*await self.unavailable(view.gated), *(set(view.given.tools) - view.deferred)}
        ranked = await in_thread(lambda: view.index.search(query, limit + len(left_out)))
        return [match for match in ranked if match not in left_out][:limit]

    def log_failure(self, what: str, error: BaseException) -> None:
        """The traceback goes as text, since handlers would format an exception unscrubbed."""
        if log.isEnabledFor(logging.ERROR):
            trace = "".join(traceback.format_exception(error)).rstrip()
            log.error("%s\n%s", printable(what), printable(self.scrubber.text(trace)))

    def _budget_so_far(self, call_id: str | None, limits: Limits) -> Budget:
        """What the journal says has been used inside a call, or in the whole run."""
        budget, root = Budget(limits), self.root
        for expense in root.expenses:
            parent, reply, turns = expense.parent, expense.reply, expense.turns
            if parent == call_id:
                budget.spend(reply, turns=turns)
            elif parent and call_id in (None, *(c.id for c in root.ancestors(root.calls[parent]))):
                budget.spend(reply, turns=0)
        return budget

    def _configure(self, config: RunConfig, view: ToolView) -> None:
        self.config = config
        self.view = view
        self.slots = asyncio.Semaphore(config.limits.concurrency)
        self.result_chars = config.limits.result_chars
        self.scrubber = ScrubberChain(config.scrubbers, self.deps)

    def _take_news(self) -> None:
        for record in self.lease.take_news():
            self.root.apply(record)
            if self.root.is_stopping and self.deadlines and not self.deadlines[0].expired():
                # A stop interrupts the run just as the end of its time would.
                with suppress(RuntimeError):  # the run is ending already
                    self.deadlines[0].reschedule(0)

    def _emit_if_about_a_call(self, event: Event) -> None:
        if self.emit and isinstance(event, CallStarted | CallProgress | CallWaiting | CallFinished):
            self.emit(event)


class RunContext(Context[Any]):
    """The `Context` that a run gives out. Through it, our own tools reach the session."""

    def __init__(self, session: Session) -> None:
        super().__init__(session.deps, run_id=session.run_id, labels=session.root.labels)
        self.session = session

    @property
    def calls(self) -> Sequence[Call]:
        return self.session.root.snapshots()

    @property
    def seen(self) -> Sequence[Call]:
        return self._seen_by(self.session.state, len(self.session.state.transcript))

    @property
    def user_messages(self) -> Sequence[str]:
        transcript = list(self.session.root.transcript)
        return [text for message in transcript for text in origins_of(message).user_text]

    @property
    def taint(self) -> Taint:
        return self.session.state.taint

    def _seen_by(self, state: RunState, turn: int) -> list[Call]:
        """A script or a sub-agent acts on what its caller had seen, too."""
        own = [
            call.snapshot()
            for call in state.calls.whole().values()
            if call.parent == state.parent and call.told is not None and call.told < turn
        ]
        if state.parent is None:
            return own
        caller = state.calls[state.parent]
        outer = state.scopes[caller.parent] if caller.parent else self.session.root
        return self._seen_by(outer, caller.turn) + own

    @property
    def usage(self) -> Usage:
        return self.session.root.usage
