"""What happens in a run, in the order it happens. These are stored, so fields are only added."""

import time
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from callsheet.calls import Call, Outcome
from callsheet.messages import CLEAN, Image, Message, Prompt, Reply, Taint, ToolCall
from callsheet.text import JsonObject


@dataclass(slots=True)
class _Timed:
    at: float = field(default_factory=time.time, kw_only=True)


@dataclass(slots=True)
class Began(_Timed):
    """`nonce` tells this run from any other that is given the same id."""

    nonce: str
    history: tuple[Message, ...] = ()
    tool_choice: str | tuple[str, ...] | None = None
    has_deps: bool = False


@dataclass(slots=True)
class Resumed(_Timed):
    pass


@dataclass(slots=True)
class Prompted(_Timed):
    prompt: Prompt
    by_user: bool = True


@dataclass(slots=True)
class Proposed(_Timed):
    """The model replied.

    Attributes:
        versions: By call id, each tool's version unless it was 1.
        refusals: By call id, why a call is not to run whatever its arguments.
        targets: By call id, the call that a `call_tool` stands for.
    """

    reply: Reply
    duration: float = 0.0
    versions: dict[str, int] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    targets: dict[str, ToolCall] = field(default_factory=dict)


@dataclass(slots=True)
class Binding:
    """Exactly what is approved or run. `given` is what validated to `arguments`, if different."""

    tool: str
    version: int
    arguments: JsonObject
    given: JsonObject | None = None


@dataclass(slots=True)
class Held(_Timed):
    """A call waits for approval. `repeats` is the identical call whose outcome is unknown."""

    call_id: str
    binding: Binding
    reason: str
    expires: float | None = None
    repeats: str | None = None
    live: Call | None = None


@dataclass(slots=True)
class Decided(_Timed):
    """The answer to a call's `hold`-th request. `arguments`, if edited, are complete."""

    call_id: str
    hold: int
    approved: bool
    by: str | None = None
    reason: str | None = None
    arguments: JsonObject | None = None


@dataclass(slots=True)
class Started(_Timed):
    """Unless the tool only reads, this is on disk before it runs."""

    call_id: str
    binding: Binding
    effect: Literal["read", "idempotent", "write"]


@dataclass(slots=True)
class Finished(_Timed):
    """A call's outcome, scrubbed and whole.

    Attributes:
        text: The result for the model.
        arguments: Those of a call that never started.
        value: The JSON of what the tool returned, unless that is simply `text`.
        note: What the model is told ahead of the result.
        failure: The kind of failure, for statistics.
        spoiled: Digests of the resources of a write that did not succeed.
        had_effect: The call failed only after it, or a call inside it, had changed something.
        has_data: `value` is a `Result`, of which only the content is for a model.
        live: The call with its Python values, in the process that ran it. It is not stored.
    """

    call_id: str
    tool: str
    outcome: Outcome
    text: str
    images: tuple[Image, ...] = ()
    is_json: bool = False
    arguments: JsonObject | None = None
    value: str | None = None
    note: str | None = None
    failure: str | None = None
    duration: float | None = None
    repairs: tuple[str, ...] = ()
    spoiled: tuple[str, ...] = ()
    taint: Taint = CLEAN
    final: bool = False
    had_effect: bool = False
    has_data: bool = False
    live: Call | None = None


@dataclass(slots=True)
class Answered(_Timed):
    """Every call of a reply has its result. `texts` has those sent otherwise than they finished."""

    texts: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Ended(_Timed):
    status: Literal["done", "waiting", "stopped"]
    reason: str | None = None


@dataclass(slots=True)
class Offered(_Timed):
    """From here on, requests have the instructions and tools with this digest."""

    digest: str


@dataclass(slots=True)
class Loaded(_Timed):
    """The model was shown the definitions of these deferred tools."""

    tools: tuple[str, ...]


@dataclass(slots=True)
class Compacted(_Timed):
    """`summary` replaces all but the last `kept` messages. `cost` is the reply that wrote it."""

    summary: Prompt
    kept: int
    cost: Reply


TalkRecord: TypeAlias = (
    Began | Resumed | Prompted | Offered | Loaded | Proposed | Answered | Compacted | Ended
)
CallRecord: TypeAlias = Held | Decided | Started | Finished


@dataclass(slots=True)
class Nested(_Timed):
    """A step in the conversation of the script or sub-agent that runs as the call `call_id`.

    The records of its calls need no wrapper, as a call's id is unique in the whole run.
    """

    call_id: str
    record: TalkRecord


Record: TypeAlias = TalkRecord | CallRecord | Nested
