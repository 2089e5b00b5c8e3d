"""A run as the application sees it."""

from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from callsheet.calls import Call
from callsheet.errors import RunNotDone, ToolError
from callsheet.journal.state import RunState
from callsheet.journal.storage import Storage, journal_of
from callsheet.journal.summary import Status, status_of
from callsheet.messages import Message, Reply, Usage

Output_co = TypeVar("Output_co", covariant=True, default=Any)

_REMEDIES = {
    "waiting": "Approve, deny or settle each call in `run.pending`, then resume the run.",
    "stopped": "Resume the run to go on, or read `run.text` and `run.calls`.",
    "running": "Load the run again when it has ended.",
}


@dataclass(frozen=True, slots=True)
class Run(Generic[Output_co]):
    """A snapshot of a run.

    Attributes:
        reason: Why the run is not done.
        text: The model's last text.
        calls: Every call, in the order proposed.
        pending: The calls that wait for a decision or for a result. See `Call.waits_for`.
        messages: The conversation as the model has it, which another run can take as `history`.
        transcript: Every message, including those that a compaction has replaced in `messages`.
        labels: What the run was given as `labels`.
        crashed: It is `"stopped"` because its process ended, and can be resumed.
    """

    id: str
    status: Status
    reason: str | None
    text: str
    calls: list[Call] = field(repr=False)
    pending: list[Call] = field(repr=False)
    messages: list[Message] = field(repr=False)
    usage: Usage
    transcript: list[Message] = field(repr=False)
    labels: dict[str, str] = field(repr=False)
    crashed: bool = field(repr=False)
    _output: Output_co = field(repr=False)
    _replies: list[Reply] = field(repr=False)
    _store: Storage = field(repr=False, compare=False)

    @property
    def output(self) -> Output_co:
        """The model's answer, or the value of the final tool that ended the run."""
        if self.status != "done":
            because = f": {self.reason}" if self.reason else ""
            raise RunNotDone(f"Run {self.id} is {self.status}{because}. {_REMEDIES[self.status]}")
        return self._output

    @property
    def cost(self) -> Decimal | None:
        """An estimate in US dollars, or `None` for an unknown model. Needs the `prices` extra."""
        from callsheet.prices import cost

        return cost(self._replies)


class OutputReader(Protocol):
    """Turns a finished run's answer into the application's output type."""

    def of(self, state: RunState, text: str) -> Any: ...


def origin_of(run: Run) -> Storage:
    """The storage that a snapshot was taken from."""
    return run._store


async def load_run(store: Storage, run_id: str, output: OutputReader | None) -> Run:
    records, is_running = await journal_of(store, run_id)
    return snapshot(run_id, RunState(records), store, output, is_running=is_running)


def snapshot(
    run_id: str, state: RunState, store: Storage, output: OutputReader | None, *, is_running: bool
) -> Run:
    status, reason = status_of(state.ended, is_running=is_running)
    texts = (reply.text for reply in reversed(state.replies))
    answer = next(texts, "")
    return Run(
        run_id,
        status,
        reason,
        text=answer or next(filter(None, texts), ""),
        calls=state.snapshots(is_live=is_running),
        pending=[call.snapshot() for call in state.pending],
        messages=list(state.messages),
        usage=state.usage,
        transcript=list(state.transcript),
        labels=dict(state.labels),
        crashed=state.ended is None and not is_running,
        _output=_output(state, answer, output) if status == "done" else None,
        _replies=list(state.billed),
        _store=store,
    )


def _output(state: RunState, answer: str, output: OutputReader | None) -> Any:
    if output:
        with suppress(ToolError):  # the run was made by an agent with another type
            return output.of(state, answer)
    return state.final.snapshot().value if state.final else answer
