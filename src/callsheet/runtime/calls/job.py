"""One call on its way through the pipeline."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from callsheet.calls import Call
from callsheet.events import CallProgress
from callsheet.journal.calls import CallState
from callsheet.journal.records import Binding, CallRecord, Finished
from callsheet.messages import Taint
from callsheet.runtime.calls.gate import Facts, Withdrawal
from callsheet.runtime.calls.order import Schedule, Ticket
from callsheet.runtime.session import RunContext, Session
from callsheet.tools.arguments import Arguments
from callsheet.tools.tool import Tool


class Job:
    """What this process knows of a call that the journal does not. It lasts until the call parks.

    Attributes:
        confirmed: Set once the call's reply is recorded. Until then its records are kept back.
        is_edited: A reviewer chose some of `arguments`.
        news: How much news there was of the call and of those inside it when the job began.
        began: When the tool was first invoked, by the monotonic clock.
        is_invoking: The tool is running at this moment.
        thread: The thread of a plain function that outlasted its timeout or a cancellation.
        is_stopping: The run is being cancelled, so the tool is not to be tried again.
        is_cancelled: The run has cancelled the job's task. A task cannot tell: tools cancel too.
    """

    def __init__(
        self,
        session: Session,
        call: CallState,
        schedule: Schedule,
        ticket: Ticket,
        confirmed: asyncio.Event,
        withdrawal: Withdrawal | None,
    ) -> None:
        self.session = session
        self.call = call
        self.id = call.id
        self.schedule = schedule
        self.ticket = ticket
        self.confirmed = confirmed
        self.tool: Tool | None = session.catalog.find(call.tool_name)
        self.facts = Facts(self.tool, call.news, withdrawal=withdrawal)
        self.facts.lacks_deps = session.lacks_deps_for(call, self.tool)
        self.arguments: Arguments | None = None
        self.is_edited = False
        self.news = self._count_news()
        self.began: float | None = None
        self.is_invoking = False
        self.thread: Future[Any] | None = None
        self.is_stopping = False
        self.is_cancelled = False
        self.end: Finished | None = None
        self._kept_back: list[CallRecord] = []
        ticket.state, ticket.blocker = "queued", None
        ticket.writes = call.is_write or bool(self.tool and self.tool.options.effect != "read")

    @property
    def name(self) -> str:
        return self.tool.full_name if self.tool else self.call.tool_name

    @property
    def valid(self) -> tuple[Tool, Arguments]:
        """The tool and its arguments, for the stages after validation."""
        assert self.tool is not None and self.arguments is not None
        return self.tool, self.arguments

    @property
    def is_stale(self) -> bool:
        """Whether it is parked for a reason that may no longer hold."""
        if self.ticket.state != "parked":
            return False
        blocker = self.ticket.blocker
        if self.call.joins and self.call.joins.has_ended:
            return True
        return self._count_news() != self.news or bool(blocker and blocker.state != "parked")

    def record(self, record: CallRecord) -> None:
        if self.confirmed.is_set():
            self.session.record(record)
        else:
            self.call.apply(record)
            self._kept_back.append(record)

    def confirm(self) -> None:
        """Move over to the call as the journal now has it, with its reply's final taint."""
        self.call = self.session.state.calls[self.id]
        for record in self._kept_back:
            self.session.record(record)
        self._kept_back.clear()

    def binding(self) -> Binding:
        tool, arguments = self.valid
        given = None if arguments.given == arguments.json else arguments.given
        return Binding(tool.full_name, tool.options.version, arguments.json, given)

    def snapshot(self, **fields: Any) -> Call:
        """The call as hooks and checks see it, with its arguments as Python values."""
        values = self.arguments.values if self.arguments else self.call.arguments
        return Call(self.id, self.name, dict(values), parent=self.call.parent, **fields)

    def context(self) -> "CallContext":
        return CallContext(self)

    def _count_news(self) -> int:
        if not self.call.is_composite:
            return self.call.news
        return self.call.news + sum(inner.news for inner in self.session.state.inside(self.id))


class CallContext(RunContext):
    """The `Context` of one call."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.session)
        self.call_id = job.id
        self.idempotency_key = job.session.state.idempotency_key(job.call)
        self._job = job
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def seen(self) -> Sequence[Call]:
        return self._seen_by(self.session.state, self._job.call.turn)

    @property
    def taint(self) -> Taint:
        return self._job.call.taint

    def progress(self, fraction: float | None = None, message: str | None = None) -> None:
        session = self.session
        if self._job.end or not session.emit:
            return
        if threading.get_ident() != self._loop_thread:
            self._loop.call_soon_threadsafe(self.progress, fraction, message)
        else:
            text = message and session.scrubber.text(str(message))
            session.emit(CallProgress(self.call_id, fraction, text))
