"""What the runtime needs of the place where journals are kept."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

from callsheet.errors import RunBusy, StoreError, UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import News, Record
from callsheet.journal.state import RunState
from callsheet.journal.summary import RunFilter, RunSummary

_ID_CHARS = 200
_MOST_LABELS = 32


class NoSuchCall(UsageError):
    """The journal has no call with the id given, or not yet."""


class StoreDown(StoreError):
    """The store's server has answered before and contact was lost, as during a restart."""


@dataclass(frozen=True)
class Journal:
    """A run's records, and whether some process holds its lease.

    With a `checkpoint`, which is the state after the earlier records, it has only the later ones.
    """

    records: Sequence[Record]
    is_running: bool
    checkpoint: RunState | None = None
    start: int = 0  # the position of the first of `records`

    @cached_property
    def state(self) -> RunState:
        return state_of(self)

    @property
    def is_folded(self) -> bool:
        return "state" in vars(self)

    @property
    def end(self) -> int:
        return self.start + len(self.records)


# Looks at a journal and gives the record to add to it, if any. It is to read only `state`, in
# which large files are empty, and may be asked more than once.
Judge: TypeAlias = Callable[[Journal], News | None]


class Extent(NamedTuple):
    """How many records a run has, and whether some process holds its lease."""

    length: int
    is_running: bool


class Claim(NamedTuple):
    """The call that has a `once=` key. Its own journal says what became of it.

    Once that run is deleted `call_id` is empty, so that no later run with its id passes for it.
    """

    run_id: str
    call_id: str


class Lease(Protocol):
    """The sole right to advance one run.

    Attributes:
        checkpoint: The state after the first part of its journal, if the storage keeps one.
        records: The rest of its journal when the lease was taken, unless that `is_known`.
        is_known: Whether the journal was still as the caller knew it, and so was not read.
    """

    checkpoint: RunState | None
    records: Sequence[Record]
    is_known: bool

    @property
    def mark(self) -> object:
        """Stands for the journal as this lease has it. It is good once `release` succeeds."""
        ...

    def append(self, record: Record) -> None:
        """Add a record to the next commit."""
        ...

    async def commit(self, *, sync: bool = False) -> None:
        """Make what was appended outlast this process and, with `sync`, this machine's power."""
        ...

    async def poll(self) -> None:
        """Look for news, as a commit also does. This still works after `release`."""
        ...

    def take_news(self) -> Sequence[News]:
        """What others were found to have appended since this was last asked."""
        ...

    async def release(self) -> None:
        """Commit, and let go of the run even if that fails."""
        ...


class Storage(Protocol):
    """The journals of many runs, and the `once=` keys that their calls have claimed."""

    async def acquire(self, run_id: str, *, new: bool | None, known: object = None) -> Lease:
        """Take a run, or raise `run_busy`, `run_exists` or `no_such_run`. `None` allows both.

        `known` is the `mark` of an earlier lease, whose state the caller has kept.
        """
        ...

    async def read(self, run_id: str, start: int = 0) -> Journal | None:
        """The run's records from position `start` on, or `None` if there are none."""
        ...

    async def load(self, run_id: str) -> Journal | None:
        """Like `read`, but from the run's checkpoint on, if it has one."""
        ...

    async def extents(self, run_ids: Sequence[str]) -> dict[str, Extent]:
        """The extent of each of the runs that exists, without reading any record."""
        ...

    def watch(self, run_id: str, callback: Callable[[], None] | None) -> None:
        """Have `callback` called, on any thread, when a run that is held here may have news."""
        ...

    async def decide(self, run_id: str, judge: Judge) -> None:
        """Append what `judge` makes of the journal, atomically, even while the run is leased."""
        ...

    async def decided(self, limit: int, *, any_status: bool = False) -> list[str]:
        """The runs whose news no owner has taken, oldest first: waiting ones, or all not held."""
        ...

    async def runs(self, wanted: RunFilter, limit: int) -> list[RunSummary]:
        """The newest runs that match, newest first. A run exists from its first commit."""
        ...

    async def delete(self, run_id: str) -> None:
        """Remove a run and the claims that it did not use up, or raise `still_running`."""
        ...

    async def claimant(self, key: str) -> Claim | None: ...

    async def claim(self, key: str, claim: Claim, *, replacing: Claim | None) -> bool:
        """Give `key` to `claim` if `replacing` still has it."""
        ...

    async def aclose(self) -> None: ...


def state_of(source: Journal | Lease) -> RunState:
    """Bring the checkpoint up to date with the records after it. Do this only once."""
    state = source.checkpoint or RunState()
    for record in source.records:
        state.apply(record)
    return state


async def journal_of(storage: Storage, run_id: str) -> Journal:
    if journal := await storage.read(run_id):
        return journal
    raise no_such_run(run_id)


async def live_journal(storage: Storage, run_id: str) -> Journal:
    """For its `state`. This costs what is live, where `journal_of` costs the whole history."""
    if journal := await storage.load(run_id):
        return journal
    raise no_such_run(run_id)


def call_in(state: RunState, run_id: str, call_id: str) -> CallState:
    """The call that a caller names, or a `UsageError` that lists those it may have meant."""
    if not isinstance(call_id, str) or call_id not in state.calls:
        pending = ", ".join(call.id for call in state.pending) or "none"
        raise NoSuchCall(f"Run {run_id!r} has no call with the id {call_id!r}. Pending: {pending}.")
    return state.calls[call_id]


def spent_calls(records: Sequence[Record]) -> set[str]:
    """The ids of the calls whose claims outlive their run."""
    calls = RunState(records).calls.values()
    # A repeat that failed still holds the key for the unknown call before it.
    return {call.id for call in calls if call.is_spent or (call.held and call.held.repeats)}


def check_run_id(run_id: str, what: str = "run_id") -> str:
    """The id, if a store can hold it."""
    if not (isinstance(run_id, str) and 0 < len(run_id) <= _ID_CHARS and run_id.isprintable()):
        raise UsageError(f"{what} must be a string of 1 to {_ID_CHARS} printable characters.")
    return run_id


def check_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    """A copy of the labels, if a store can hold them."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping) or len(labels) > _MOST_LABELS:
        raise UsageError(f'labels takes a dict of at most {_MOST_LABELS}, like {{"user": "u1"}}.')
    return {
        check_run_id(key, "A label's name"): check_run_id(value, f"The label {key!r}")
        for key, value in labels.items()
    }


def still_running(run_id: str) -> RunBusy:
    return RunBusy(f"Run {run_id!r} is running. Delete it when it has ended.")


def taken_over(run_id: str) -> StoreError:
    return StoreError(
        f"Run {run_id!r} was taken over or deleted by another caller, so this one may record no "
        "more of it. Load the run to see where it stands."
    )


def run_busy(run_id: str) -> RunBusy:
    return RunBusy(f"Another caller is advancing run {run_id!r}. Resume it when that one ends.")


def run_exists(run_id: str) -> UsageError:
    return UsageError(
        f"Run {run_id!r} exists already. Continue it with `resume`, or choose another run_id."
    )


@contextmanager
def noting_damage(run_id: str, unreadable: dict[str, str]) -> Iterator[None]:
    """If the run cannot be read, put its error in `unreadable`, so that it hides no other run."""
    try:
        yield
    except StoreDown:
        raise
    except StoreError as error:
        unreadable[run_id] = str(error)


def no_such_run(run_id: str) -> UsageError:
    return UsageError(f"The store has no run {run_id!r}. Check the id and the store.")
