"""What the steps of a run share while one caller advances it."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

from callsheet.calls import Call
from callsheet.events import Event
from callsheet.journal.records import Record
from callsheet.journal.state import RunState
from callsheet.journal.storage import Lease, Storage
from callsheet.policy.scrub import Scrubber
from callsheet.runtime.limits import Budget
from callsheet.runtime.rules import Rules
from callsheet.runtime.run import Run, snapshot
from callsheet.tools.context import Context

log = logging.getLogger("callsheet")


class Session:
    """One caller's hold on a run. `emit` is `None` unless someone listens to its events."""

    def __init__(
        self,
        rules: Rules,
        store: Storage,
        run_id: str,
        lease: Lease,
        deps: Any,
        emit: Callable[[Event], None] | None = None,
    ) -> None:
        self.rules = rules
        self.store = store
        self.run_id = run_id
        self.lease = lease
        self.deps = deps
        self.emit = emit
        self.state = RunState(lease.records)
        self.budget = Budget(rules.limits)
        self.slots = asyncio.Semaphore(rules.limits.concurrency)
        self.context: Context[Any] = Context(deps, run_id=run_id, calls=self.calls)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.lease.release()

    def record(self, record: Record) -> None:
        """The only way in which a run's state changes."""
        self.lease.append(record)
        self.state.apply(record)

    @cached_property
    def scrubber(self) -> Scrubber:
        return self.rules.scrubber.knowing(self.deps)

    def log_failure(self, what: str, error: BaseException) -> None:
        """The traceback goes as text, since handlers would format an exception unscrubbed."""
        if log.isEnabledFor(logging.ERROR):
            trace = "".join(traceback.format_exception(error)).rstrip()
            log.error("%s\n%s", what, self.scrubber.text(trace))

    def calls(self) -> Sequence[Call]:
        # Copied first, as a tool may ask from its own thread.
        return [call.snapshot() for call in list(self.state.calls.values())]

    def snapshot(self) -> Run:
        return snapshot(self.run_id, self.state, self.store, self.rules.output, is_running=True)
