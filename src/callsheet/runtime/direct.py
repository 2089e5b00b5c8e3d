"""The pipeline with no loop around it, for calls that were proposed elsewhere."""

import asyncio
import secrets
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

from callsheet.errors import RunBusy, ToolError, UsageError
from callsheet.journal.memory import MemoryStorage
from callsheet.journal.records import Began, Ended, Finished, Resumed
from callsheet.journal.state import RunState
from callsheet.journal.storage import Lease, Storage
from callsheet.messages import CLEAN, Reply, Results
from callsheet.providers.backend import Choice
from callsheet.runtime.batch import answer, give_up, settle, withdraw
from callsheet.runtime.rules import Rules
from callsheet.runtime.session import Emit, Session
from callsheet.runtime.turn import Turn

MAX_KEPT_RUNS = 1_000

_BUSY_SECONDS = 600
_POLL_SECONDS = 0.01


class _Kept(NamedTuple):
    state: RunState
    mark: object


class DirectRuns:
    """Runs that go on one reply at a time. Nothing is left waiting: give `rules` an approver.

    The states of those used last are kept, so that a reply costs the same however long its run
    is. With no `storage`, the journals of the others are dropped too.
    """

    def __init__(self, rules: Rules, storage: Storage | None = None) -> None:
        self.rules = rules
        self._memory = MemoryStorage()
        self._storage = storage or self._memory
        self._lock = threading.Lock()
        self._kept: dict[str, _Kept] = {}  # in order of use
        self._lost: set[str] = set()  # dropped, and not safe to begin again

    async def execute(
        self, run_id: str, reply: Reply, deps: Any, emit: Emit | None = None
    ) -> tuple[Results | None, list[Finished]]:
        """Run a reply's calls. Returns what the model is told, and how each call ended."""
        menu = await self.rules.menu()
        lease, state = await self._take_turn(run_id)
        session = Session(self.rules, menu, self._storage, run_id, lease, deps, emit, state)
        mark = None
        try:
            async with session:
                self._check_not_lost(run_id)
                outcome = await _run_reply(session, reply)
            mark = lease.mark
            return outcome
        finally:
            self._keep(run_id, _Kept(state, mark))

    async def aclose(self) -> None:
        await self._storage.aclose()

    async def _take_turn(self, run_id: str) -> tuple[Lease, RunState]:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            kept = self._kept.get(run_id)
            try:
                lease = await self._storage.acquire(run_id, new=None, known=kept and kept.mark)
                return lease, kept.state if kept and lease.is_known else RunState(lease.records)
            except RunBusy:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_POLL_SECONDS)

    def _check_not_lost(self, run_id: str) -> None:
        with self._lock:
            if run_id in self._lost:
                raise UsageError(
                    f"Run {run_id!r} cannot go on: with no store, only the {MAX_KEPT_RUNS:,} runs "
                    "used last are kept, and its writes or its taint are forgotten. Give a `store`."
                )

    def _keep(self, run_id: str, kept: _Kept) -> None:
        with self._lock:
            self._kept.pop(run_id, None)
            self._kept[run_id] = kept
            if len(self._kept) > MAX_KEPT_RUNS:
                self._drop(next(iter(self._kept)))

    def _drop(self, run_id: str) -> None:
        del self._kept[run_id]
        if self._storage is self._memory:
            with suppress(RunBusy, UsageError):  # in use again, or dropped already
                if not _is_harmless(RunState(self._memory.pop(run_id))):
                    self._lost.add(run_id)


def nobody(_: object) -> None:
    """The approver of a caller that has none, and cannot pause."""
    raise ToolError("it needs a person's approval, and there is nobody to ask.")


def _is_harmless(state: RunState) -> bool:
    """Whether to begin the run again could neither repeat a write nor shed a taint."""
    effects = {call.started.effect for call in state.calls.values() if call.started}
    return state.taint == CLEAN and effects <= {"read"}


async def _run_reply(session: Session, reply: Reply) -> tuple[Results | None, list[Finished]]:
    state = session.state
    session.record(Resumed() if state.nonce else Began(secrets.token_hex(16)))
    try:
        await withdraw(session)  # what a crash left open
        turn = Turn(session, Choice())
        turn.conclude(reply)
        calls = state.batch
        if calls and await settle(session, turn.batch):
            answer(session)
    finally:
        await give_up(session)
        session.record(Ended("done"))
    last = state.messages[-1]
    ends = [call.finished for call in calls if call.finished]
    return last if isinstance(last, Results) else None, ends
