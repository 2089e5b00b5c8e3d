"""What happens in a run, in the order it happens. These are stored, so fields are only added."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from callsheet.calls import Call, Outcome
from callsheet.messages import CLEAN, Document, Image, Message, Prompt, Reply, Taint, ToolCall
from callsheet.text import JsonObject


@dataclass(slots=True)
class _Timed:
    at: float = field(default_factory=time.time, kw_only=True)


@dataclass(slots=True)
class Began(_Timed):
    """A run starts. `nonce` tells this run from any other that is given the same id."""

    nonce: str
    history: tuple[Message, ...] = ()
    tool_choice: str | tuple[str, ...] | None = None
    has_deps: bool = False
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Resumed(_Timed):
    """A caller took the run up again.

    Attributes:
        has_deps: It gave the run its first deps.
        keeps_limits: Nobody asked for more work, so what the run has used still counts.
    """

    has_deps: bool = False
    keeps_limits: bool = False


@dataclass(slots=True)
class Assigned(_Timed):
    """The run belongs to a fleet's `queue`, whose workers build its deps from the JSON `deps`."""

    queue: str
    deps: str = "null"


@dataclass(slots=True)
class Prompted(_Timed):
    """A message to the model, from the user or else from the runtime.

    `message_id` says that this is the `Sent` with that id, which the run has now read.
    """

    prompt: Prompt
    by_user: bool = True
    message_id: str | None = None


@dataclass(slots=True)
class Sent(_Timed):
    """The user sent a message, which the run is to read at its next turn."""

    message_id: str
    prompt: Prompt


@dataclass(slots=True)
class StopRequested(_Timed):
    """Someone asked the run's owner to stop. If it `is_urgent`, a slow write is interrupted."""

    is_urgent: bool = False


@dataclass(slots=True)
class Callee:
    """A tool as a script's author knew it. The script is replayed against this after a change."""

    tool: str
    version: int = 1
    parameters: tuple[str, ...] = ()


@dataclass(slots=True)
class Proposed(_Timed):
    """The model replied.

    Attributes:
        versions: By call id, each tool's version unless it was 1.
        refusals: By call id, why a call is not to run whatever its arguments.
        targets: By call id, the call that a `call_tool` stands for.
        callees: By the id of a script's call, the tools that it names, by their names in it.
        delivery: Identifies a response given to a `Toolbox`, so that a second copy is known.
        is_direct: The reply is one call from someone else's agent, and no step of a conversation.
    """

    reply: Reply
    duration: float = 0.0
    versions: dict[str, int] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    targets: dict[str, ToolCall] = field(default_factory=dict)
    callees: dict[str, dict[str, Callee]] = field(default_factory=dict)
    delivery: str | None = None
    is_direct: bool = False


@dataclass(slots=True)
class Binding:
    """Exactly what is approved or run. `given` is what validated to `arguments`, if different."""

    tool: str
    version: int
    arguments: JsonObject
    given: JsonObject | None = None


@dataclass(slots=True)
class Held(_Timed):
    """A call waits for approval.

    Attributes:
        repeats: The id of an identical call whose outcome is unknown.
        repeats_in: The run of that call, if it is another.
        is_edited: A reviewer changed these arguments in an earlier decision.
        sources: By path, where each argument's value was seen, if the call is held for taint.
        description: The tool's, and `parameters` its schema, for a reviewer who lacks the tool.
        live: The call with its Python values, in the process that held it. It is not stored.
    """

    call_id: str
    binding: Binding
    reason: str
    expires: float | None = None
    repeats: str | None = None
    repeats_in: str | None = None
    is_edited: bool = False
    sources: dict[str, str] = field(default_factory=dict)
    live: Call | None = None
    description: str = ""
    parameters: JsonObject | None = None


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
class Repeating(_Timed):
    """A call takes over the idempotency key of an earlier one that was once in doubt.

    `of` is the run and the id of that call. It may yet turn out to have taken effect.
    """

    call_id: str
    idempotency_key: str
    of: tuple[str, str] | None = None


@dataclass(slots=True)
class Joined(_Timed):
    """A call is identical to the waiting call `of`, and will share its outcome."""

    call_id: str
    of: str


@dataclass(slots=True)
class Queued(_Timed):
    """A direct call was handed back to wait behind another, and keeps its place in the order."""

    call_id: str


@dataclass(slots=True)
class Withdrawn(_Timed):
    """The model no longer wants a call of its own that waits."""

    call_id: str


@dataclass(slots=True)
class Started(_Timed):
    """A tool is about to be invoked. Unless it only reads, this is on disk before it is.

    Attributes:
        is_composite: The tool is a script or a sub-agent.
        taint: What its result will bring in. A process that settles it may not have the tool.
        reveal: What of its result is not to be masked, by such a process either.
    """

    call_id: str
    binding: Binding
    effect: Literal["read", "idempotent", "write"]
    is_composite: bool = False
    taint: Taint = CLEAN
    reveal: bool | tuple[str, ...] = False


@dataclass(slots=True)
class Deferred(_Timed):
    """The tool raised `Pending` with `data`. Its result is awaited until `expires`."""

    call_id: str
    data: Any = None
    expires: float | None = None


@dataclass(slots=True)
class Finished(_Timed):
    """A call's outcome, scrubbed and whole.

    Attributes:
        text: The result for the model.
        arguments: Those of a call that never started.
        value: The JSON of what the tool returned, unless that is simply `text`.
        note: What the model is told ahead of the result.
        failure: The kind of failure, for statistics.
        problems: Likewise, the parameter and the kind of each fault in invalid arguments.
        spoiled: Digests of the resources of a write that did not succeed.
        had_effect: The call failed only after it, or a call inside it, had changed something.
        has_data: `value` is a `Result`, of which only the content is for a model.
        vouched: The kinds and the values that the result vouches for.
        was_unknown: The outcome was in doubt until `reconcile` answered.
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
    vouched: tuple[tuple[str, str], ...] = ()
    was_unknown: bool = False
    live: Call | None = None
    documents: tuple[Document, ...] = ()
    problems: tuple[tuple[str, str], ...] = ()


@dataclass(slots=True)
class Settled(_Timed):
    """The outcome of a call that waited for its result, or was unknown, came from outside."""

    call_id: str
    result: Finished
    by: str | None = None


@dataclass(slots=True)
class Answered(_Timed):
    """The model is given a result for every call of a reply.

    A call that has not ended is now *detached*: it stays open while the conversation goes on.

    Attributes:
        texts: By call id, the results that were truncated or annotated before sending, and what
            stands in for those of the calls that are still open.
        overrules_final: A final answer in the reply does not end the run, as another call of the
            reply did not go as the model had expected.
    """

    texts: dict[str, str] = field(default_factory=dict)
    overrules_final: bool = False


@dataclass(slots=True)
class Notified(_Timed):
    """The model is told, in `prompt`, how calls ended that were detached or unknown."""

    call_ids: tuple[str, ...]
    prompt: Prompt


@dataclass(slots=True)
class Delivered(_Timed):
    """The caller of a direct call that had an effect was given its result.

    Without this, an identical call is taken for a retry by a caller who never heard back.
    """

    call_id: str


@dataclass(slots=True)
class TaintCleared(_Timed):
    """A person says that the run's caller no longer holds what the run had read."""

    by: str | None = None


@dataclass(slots=True)
class Ended(_Timed):
    """The run's owner let go of it. `pending` is how many calls it believed to be waiting."""

    status: Literal["done", "waiting", "stopped"]
    reason: str | None = None
    pending: int = 0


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
    Began
    | Resumed
    | Prompted
    | Offered
    | Loaded
    | Proposed
    | Answered
    | Notified
    | Compacted
    | Ended
)
CallRecord: TypeAlias = (
    Held
    | Decided
    | Repeating
    | Joined
    | Queued
    | Withdrawn
    | Started
    | Deferred
    | Settled
    | Finished
)

# The records that anyone may append, without holding the run.
News: TypeAlias = Decided | Settled | Sent | StopRequested | TaintCleared


@dataclass(slots=True)
class Nested(_Timed):
    """A step in the conversation of the script or sub-agent that runs as the call `call_id`.

    The records of its calls need no wrapper, as a call's id is unique in the whole run.
    """

    call_id: str
    record: TalkRecord


Record: TypeAlias = (
    TalkRecord | CallRecord | Delivered | Sent | StopRequested | TaintCleared | Assigned | Nested
)
