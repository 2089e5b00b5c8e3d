"""A run as the application sees it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from callsheet.calls import Call
from callsheet.errors import RunNotDone, ToolError
from callsheet.journal.state import RunState, origins_of
from callsheet.journal.storage import Storage, journal_of
from callsheet.journal.summary import Status, status_of
from callsheet.messages import Message, Origins, Usage

Output_co = TypeVar("Output_co", covariant=True, default=Any)

_REMEDIES = {
    "waiting": "Approve, deny or settle each call in `run.pending`, then resume the run.",
    "stopped": "Resume the run to go on, or read `run.text` and `run.calls`.",
    "running": "Load the run again when it has ended.",
}


class _History:
    """The parts of a snapshot that grow with the run. What is archived is read when asked for."""

    def __init__(self, state: RunState, *, is_live: bool) -> None:
        self._recent = {id_: call.snapshot(is_live=is_live) for id_, call in state.calls.items()}
        self._older_calls = state.calls.older
        self._transcript = state.transcript.copy()
        self._messages, self._summary = list(state.messages), state.summary
        self.billed = state.billed.copy()

    @cached_property
    def calls(self) -> list[Call]:
        older = {id_: call.snapshot() for id_, call in self._older_calls().items()}
        return list((older | self._recent).values())

    @cached_property
    def transcript(self) -> list[Message]:
        return list(self._transcript)

    @cached_property
    def messages(self) -> list[Message]:
        if self._summary is None:
            return self._messages
        # The summary carries these on, for a run that takes `messages` as its history.
        origins = [origins_of(message) for message in self._transcript]
        user_text = dict.fromkeys(text for each in origins for text in each.user_text)
        vouched = dict.fromkeys(pair for each in origins for pair in each.vouched)
        carried = Origins(tuple(user_text), tuple(vouched))
        return [replace(self._summary, origins=carried), *self._messages[1:]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _History) and (
            (self.calls, self.transcript, self.messages)
            == (other.calls, other.transcript, other.messages)
        )

    __hash__ = None  # type: ignore[assignment]


@dataclass(frozen=True, slots=True)
class Run(Generic[Output_co]):
    """A snapshot of a run.

    Attributes:
        reason: Why the run is not done.
        text: The model's last text.
        pending: The calls that wait for a decision or for a result. See `Call.waits_for`.
        labels: What the run was given as `labels`.
        crashed: It is `"stopped"` because its process ended, and can be resumed.
    """

    id: str
    status: Status
    reason: str | None
    text: str
    pending: list[Call] = field(repr=False)
    usage: Usage
    labels: dict[str, str] = field(repr=False)
    crashed: bool = field(repr=False)
    _output: Output_co = field(repr=False)
    _history: _History = field(repr=False)
    _store: Storage = field(repr=False, compare=False)

    @property
    def calls(self) -> list[Call]:
        """Every call, in the order proposed."""
        return self._history.calls

    @property
    def messages(self) -> list[Message]:
        """The conversation as the model has it, which another run can take as `history`."""
        return self._history.messages

    @property
    def transcript(self) -> list[Message]:
        """Every message, including those that a compaction has replaced in `messages`."""
        return self._history.transcript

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

        return cost(self._history.billed)


class OutputReader(Protocol):
    """Turns a finished run's answer into the application's output type."""

    def of(self, state: RunState, text: str) -> Any: ...


def store_of(run: Run) -> Storage:
    """The storage that a snapshot was taken from."""
    return run._store


async def load_run(store: Storage, run_id: str, output: OutputReader | None) -> Run:
    journal = await journal_of(store, run_id)
    return snapshot(run_id, journal.state, store, output, is_running=journal.is_running)


def snapshot(
    run_id: str, state: RunState, store: Storage, output: OutputReader | None, *, is_running: bool
) -> Run:
    status, reason = status_of(state.ended, is_running=is_running)
    answer = state.replies[-1].text if state.replies else ""
    return Run(
        run_id,
        status,
        reason,
        text=state.last_text,
        pending=[call.snapshot() for call in state.pending],
        usage=state.usage,
        labels=dict(state.labels),
        crashed=state.ended is None and not is_running,
        _output=_output(state, answer, output) if status == "done" else None,
        _history=_History(state, is_live=is_running),
        _store=store,
    )


def _output(state: RunState, answer: str, output: OutputReader | None) -> Any:
    if output:
        with suppress(ToolError):  # the run was made by an agent with another type
            return output.of(state, answer)
    return state.final.snapshot().value if state.final else answer
