"""What `Agent.stream` yields before the final `Run`. Later versions may add kinds."""

from dataclasses import dataclass
from typing import TypeAlias

from callsheet.calls import Call
from callsheet.journal.run import Run
from callsheet.messages import ProviderCall, Reply


@dataclass(frozen=True, slots=True)
class RunStarted:
    """Always first. Keep `run` to load or resume a run whose stream is abandoned."""

    run: Run


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More of the model's answer."""

    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """More of the model's visible reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class CallDelta:
    """More of the JSON text of a call's arguments, as the model writes it. It is not validated."""

    call_id: str
    name: str
    text: str


@dataclass(frozen=True, slots=True)
class Retrying:
    """The request failed and is made again. Discard what was streamed of its reply."""

    reason: str
    attempt: int
    delay: float


@dataclass(frozen=True, slots=True)
class ProviderCalled:
    """The provider ran one of its own tools in this turn."""

    call: ProviderCall


@dataclass(frozen=True, slots=True)
class Replied:
    """The model's turn is complete."""

    reply: Reply
    duration: float


@dataclass(frozen=True, slots=True)
class CallStarted:
    """A tool begins to run. A call that is refused only finishes."""

    call: Call


@dataclass(frozen=True, slots=True)
class CallProgress:
    """A running tool called `Context.progress`. The model is not told."""

    call_id: str
    fraction: float | None
    message: str | None


@dataclass(frozen=True, slots=True)
class CallWaiting:
    """A call has begun to wait, as `call.waits_for` says. It can now be decided or settled."""

    call: Call


@dataclass(frozen=True, slots=True)
class CallFinished:
    """A call has its outcome."""

    call: Call


@dataclass(frozen=True, slots=True)
class PrefixChanged:
    """This request does not extend the last one, so the provider's prompt cache is lost."""

    cause: str


Event: TypeAlias = (
    RunStarted
    | TextDelta
    | ReasoningDelta
    | CallDelta
    | Retrying
    | ProviderCalled
    | Replied
    | CallStarted
    | CallProgress
    | CallWaiting
    | CallFinished
    | PrefixChanged
)
