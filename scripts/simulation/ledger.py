"""What really happened, as the tools, the model and the people saw it. No crash touches this."""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple


class Step(NamedTuple):
    """Where a call stands among those of its author. Each reply, and each script, has a `time`."""

    time: int
    batch: int
    position: int


@dataclass(frozen=True, slots=True)
class Proposal:
    """A call as it was asked for.

    Attributes:
        place: The steps of the scripts and sub-agents that it is inside, and then its own.
        is_tainted: Its author had read untrusted text.
    """

    place: tuple[Step, ...]
    amount: int
    is_tainted: bool


@dataclass(slots=True)
class Attempt:
    """One invocation of a tool that writes. Times come from `Ledger.tick`.

    Attributes:
        key: Its idempotency key.
        left: When the tool returned or raised, or its process died.
        took_effect: When the other system did the work, which gave it its `receipt`.
        has_returned: The tool gave its receipt to the runtime.
        is_deferred: The tool raised `Pending`. The job `is_open` until it is done or given up.
        was_called_absent: `reconcile` said that it had no effect, rightly or not.
    """

    run: str
    call: str
    tool: str
    item: str
    amount: int
    key: str
    proposal: Proposal
    process: int
    entered: int
    left: int | None = None
    took_effect: int | None = None
    has_returned: bool = False
    is_deferred: bool = False
    is_open: bool = False
    was_called_absent: bool = False

    @property
    def receipt(self) -> str:
        return f"receipt {self.entered}."

    def __str__(self) -> str:
        return f"{self.tool}({self.item}, {self.amount}) as {self.call} of {self.run}"


@dataclass(slots=True)
class Decision:
    """A reviewer's answer. It counts from when it is sent, unless the runtime refuses it.

    Attributes:
        amount: The one that was approved, or `None` for a denial.
        allows_repeat: The reviewer was warned that an earlier call may have taken effect.
        stored: When its sender was told that it is accepted.
    """

    run: str
    call: str
    amount: object
    allows_repeat: bool
    time: int
    is_accepted: bool | None = None
    stored: int | None = None


@dataclass(slots=True)
class Outcome:
    """A call's outcome, as the application was told it or as someone settled it."""

    run: str
    call: str
    outcome: str | None
    value: object
    time: int
    is_accepted: bool | None = None
    stored: int | None = None
    reason: str | None = None
    process: int | None = None


@dataclass(slots=True)
class UserMessage:
    """What a user sent. It is `stored` once `send` returns, and `heard` once a request has it."""

    run: str
    text: str
    time: int
    stored: int | None = None
    heard: int | None = None


@dataclass(slots=True)
class Visit:
    """One call of `run`, `resume` or `stop`.

    Attributes:
        has_prompt: It gave a prompt, which withdraws the calls that wait.
        went_well: It left the run done or waiting, or to another process that had it.
    """

    run: str
    process: int
    began: int
    has_prompt: bool = False
    ended: int | None = None
    went_well: bool = False


@dataclass(slots=True)
class Stop:
    """A request to stop a run.

    Attributes:
        process: The one that had the run from before the request until it was stored.
        stored: When `stop` returned.
    """

    run: str
    time: int
    process: int | None = None
    stored: int | None = None


@dataclass(slots=True)
class Ledger:
    """Everything that the audit goes by.

    Attributes:
        proposals: By call id or, inside a script, by its id, the tool and the item.
        withdrawals: By call id, when the model was told that it has withdrawn the call.
        model_has_withdrawn: It has asked to. A compaction may hide the answer from it.
        starts: By run and call, when the disk first had its start. `ends` is the same for its end.
    """

    proposals: dict[object, Proposal] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    announced: list[Outcome] = field(default_factory=list)
    settlements: list[Outcome] = field(default_factory=list)
    user_messages: dict[str, UserMessage] = field(default_factory=dict)
    visits: list[Visit] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    withdrawals: dict[str, int] = field(default_factory=dict)
    model_has_withdrawn: bool = False
    starts: dict[tuple[str, str], int] = field(default_factory=dict)
    ends: dict[tuple[str, str], int] = field(default_factory=dict)
    crashed: set[int] = field(default_factory=set)
    _ticks: "count[int]" = field(default_factory=count)

    def tick(self) -> int:
        """A time later than all before it."""
        return next(self._ticks) + 1

    def receipt_for(self, key: str) -> str | None:
        """What the other system has under an idempotency key."""
        return next((a.receipt for a in self.attempts if a.key == key and a.took_effect), None)
