"""What the steps of a run share while one caller advances it."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, Self, TypeAlias

from callsheet.concurrency.callbacks import call_quick
from callsheet.errors import ToolError
from callsheet.events import CallFinished, CallProgress, CallStarted, Event
from callsheet.journal.records import CallRecord, Decided, Nested, Record
from callsheet.journal.run import Run, snapshot
from callsheet.journal.state import RunState
from callsheet.journal.storage import Lease, Storage, journal_of
from callsheet.policy.scrub.scrubber import with_secrets_of
from callsheet.runtime.limits import Budget
from callsheet.runtime.menu import Menu
from callsheet.runtime.rules import Rules
from callsheet.text import clean_text, printable
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context
from callsheet.tools.results import JsonValue
from callsheet.tools.tool import Tool

Emit: TypeAlias = Callable[[Event], None]

MAX_DEPTH = 5

log = logging.getLogger("callsheet")


class Session:
    """One caller's hold on a run. `emit` is `None` unless someone listens to its events."""

    def __init__(
        self,
        rules: Rules,
        menu: Menu,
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
        self.state = self._root = state or RunState(lease.records)
        self.budget = Budget(rules.limits)
        self.context: Context[Any] = Context(deps, run_id=run_id, _calls=self._root.snapshots)
        self._scope: str | None = None
        self._depth = 0
        self._budgets: dict[str, Budget] = {}
        self._follow(rules, menu)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.lease.release()

    @property
    def catalog(self) -> Catalog:
        return self.menu.catalog

    def nested(self, call_id: str, rules: Rules, menu: Menu) -> "Session":
        """A session for what one call does: its own conversation, in the same journal."""
        if self._depth >= MAX_DEPTH:
            raise ToolError(f"Agents and scripts nest at most {MAX_DEPTH} deep. Do this directly.")
        inner = copy(self)
        inner.state = self._root.scope(call_id)
        # An approver's pause makes the call begin again, but must not renew its limits.
        inner.budget = self._budgets.setdefault(call_id, Budget(rules.limits, outer=self.budget))
        inner.emit = self.emit and self._emit_if_about_a_call
        inner._scope, inner._depth = call_id, self._depth + 1
        inner._follow(rules.within(self.rules), menu)
        return inner

    def record(self, record: Record) -> None:
        """A run's state changes only by a record."""
        if self._scope and not isinstance(record, CallRecord | Nested):
            record = Nested(self._scope, record)
        self.lease.append(record)
        self._root.apply(record)

    async def record_decision(self, decided: Decided) -> None:
        """A reviewer elsewhere may have decided meanwhile. The first in the journal stands."""
        self.lease.append(decided)
        await self.lease.commit()
        for record in (await journal_of(self.store, self.run_id)).records:
            if isinstance(record, Decided) and record.call_id == decided.call_id:
                self._root.apply(record)

    def snapshot(self) -> Run:
        return snapshot(self.run_id, self.state, self.store, self.rules.output, is_running=True)

    async def unavailable(self, tools: Iterable[Tool]) -> tuple[Tool, ...]:
        return tuple([tool for tool in tools if not await self.is_available(tool)])

    async def is_available(self, tool: Tool) -> bool:
        if tool.options.available is None:
            return True
        try:
            return bool(await call_quick(tool.options.available, self.context))
        except Exception as error:
            self.log_failure(f"The `available` check of {tool.full_name} raised", error)
            return False

    def scrub_text(self, text: str) -> str:
        text = clean_text(text)
        for scrubber in self._scrubbers:
            text = scrubber.text(text)
        return text

    def scrub_data(self, value: JsonValue) -> JsonValue:
        for scrubber in self._scrubbers:
            value = scrubber.data(value)
        return value

    def log_failure(self, what: str, error: BaseException) -> None:
        """The traceback goes as text, since handlers would format an exception unscrubbed."""
        if log.isEnabledFor(logging.ERROR):
            trace = "".join(traceback.format_exception(error)).rstrip()
            log.error("%s\n%s", printable(what), printable(self.scrub_text(trace)))

    def _follow(self, rules: Rules, menu: Menu) -> None:
        self.rules = rules
        self.menu = menu
        self.slots = asyncio.Semaphore(rules.limits.concurrency)
        self.result_chars = rules.limits.result_chars
        self._scrubbers = [with_secrets_of(scrubber, self.deps) for scrubber in rules.scrubbers]

    def _emit_if_about_a_call(self, event: Event) -> None:
        if self.emit and isinstance(event, CallStarted | CallProgress | CallFinished):
            self.emit(event)
