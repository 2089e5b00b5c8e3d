"""One call on its way through the pipeline."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from callsheet.calls import Call
from callsheet.events import CallProgress
from callsheet.journal.calls import CallState
from callsheet.journal.records import Binding, Finished, Record
from callsheet.runtime.failures import Failure, not_started
from callsheet.runtime.scheduler import Ticket
from callsheet.text import JsonObject, digest
from callsheet.tools.arguments import Arguments
from callsheet.tools.context import Context
from callsheet.tools.tool import Tool

if TYPE_CHECKING:  # a session's rules hold our own tools, which import this
    from callsheet.runtime.session import Session


class Job:
    """What the stages have learned of a call so far.

    Attributes:
        history: What the journal had of the call when this job began.
        refusal: Why the call is not to run, if that is settled before it is looked at.
        given: The JSON that validated to `arguments`.
        is_approved: Whether a recorded approval covers `arguments`.
        began: When the tool was first invoked, by the monotonic clock.
        is_cancelled: The run has cancelled it. Its task cannot tell: tools cancel tasks too.
    """

    def __init__(
        self,
        session: "Session",
        history: CallState,
        record: Callable[[Record], None],
        refusal: Failure | None = None,
    ) -> None:
        self.session = session
        self.history = history.copy()
        self.record = record
        self.refusal = not_started(history.refusal) if history.refusal else refusal
        self.id = history.proposal.id
        self.ticket = Ticket(session.state.nonce, history.proposal)
        self.tool: Tool | None = session.catalog.find(history.tool_name)
        self.ticket.writes = self.tool is not None and self.tool.options.effect != "read"
        self.given: JsonObject = history.proposal.arguments
        self.arguments: Arguments | None = None
        self.is_approved = False
        self.began: float | None = None
        self.is_cancelled = False
        self.end: Finished | None = None

    @property
    def name(self) -> str:
        return self.tool.full_name if self.tool else self.history.tool_name

    @property
    def has_started(self) -> bool:
        """Whether the tool was invoked, by this job or before a crash."""
        return self.began is not None or self.history.started is not None

    @property
    def valid(self) -> tuple[Tool, Arguments]:
        """The tool and its arguments, for the stages after validation."""
        assert self.tool is not None and self.arguments is not None
        return self.tool, self.arguments

    def binding(self) -> Binding:
        tool, arguments = self.valid
        given = None if self.given == arguments.json else self.given
        return Binding(tool.full_name, tool.options.version, arguments.json, given)

    def call(self, **ending: Any) -> Call:
        values = self.arguments.values if self.arguments else self.history.arguments
        return Call(self.id, self.name, dict(values), parent=self.history.parent, **ending)

    @cached_property
    def context(self) -> "JobContext":
        return JobContext(self)


class JobContext(Context[Any]):
    """A `Context` through which our own tools reach the run."""

    def __init__(self, job: Job) -> None:
        session, held = job.session, job.history.held
        # An approved repeat keeps the first call's key, so the other system can tell it is one.
        first = job.id
        while held and held.repeats:
            first = held.repeats
            held = session.state.calls[first].held
        super().__init__(
            session.deps,
            run_id=session.run_id,
            call_id=job.id,
            idempotency_key=digest(session.state.nonce, first),
            _calls=session.state.snapshots,
            _on_progress=_reporter(job) if session.emit else None,
        )
        self._job = weakref.ref(job)  # a job holds its context, and no cycle should outlive it


def job_of(context: Context[Any]) -> Job:
    """The job of a running tool."""
    job = context._job() if isinstance(context, JobContext) else None
    assert job is not None
    return job


def _reporter(job: Job) -> Callable[[float | None, str | None], None]:
    loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()

    def report(fraction: float | None, message: str | None) -> None:
        if job.end:
            return
        if threading.get_ident() != loop_thread:
            loop.call_soon_threadsafe(report, fraction, message)
        elif job.session.emit:
            job.session.emit(
                CallProgress(job.id, fraction, message and job.session.scrub_text(str(message)))
            )

    return report
