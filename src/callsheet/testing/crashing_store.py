"""A store whose process dies at a chosen step."""

import asyncio
from collections.abc import Callable, Sequence

from callsheet.journal.encoding import decode, encode
from callsheet.journal.memory import MemoryStorage
from callsheet.journal.records import Ended, Finished, News, Record, Started
from callsheet.journal.state import RunState
from callsheet.journal.storage import Claim, Lease


class CrashingStorage(MemoryStorage):
    """Counts the steps before and after each commit, and dies at `crash_step`, once.

    From then until `revive`, whoever would record something is cancelled instead. No tool starts
    and no hook runs without a record, so that stops them too.

    Attributes:
        death: Where it died, in words, once it has.
        on_crash: Stops the tasks that are not at a step.
    """

    def __init__(self, crash_step: int) -> None:
        super().__init__()
        self.death: str | None = None
        self.is_dead = False
        self.on_crash: Callable[[], object] = lambda: None
        self._steps_left = crash_step

    async def acquire(self, run_id: str, *, new: bool | None, known: object = None) -> Lease:
        self.check_alive()
        return _CrashingLease(self, await super().acquire(run_id, new=new))

    async def claim(self, key: str, claim: Claim, *, replacing: Claim | None) -> bool:
        self.step("before committing a once= key")
        is_claimed = await super().claim(key, claim, replacing=replacing)
        self.step("after committing a once= key")
        return is_claimed

    def step(self, where: str) -> None:
        self._steps_left -= 1
        if self._steps_left == 0:
            self.death, self.is_dead = where, True
            self.on_crash()
        self.check_alive()

    def check_alive(self) -> None:
        if self.is_dead:
            raise asyncio.CancelledError

    def revive(self) -> None:
        """Reset to what the next process would find: no locks, and only committed runs."""
        self._leased.clear()
        self._journals = {run: records for run, records in self._journals.items() if records}
        self.is_dead = False


class _CrashingLease:
    is_known = False  # the next process would know nothing
    mark = None
    checkpoint: RunState | None = None

    def __init__(self, store: CrashingStorage, kept: Lease) -> None:
        self.records: Sequence[Record] = kept.records
        self._store = store
        self._kept = kept
        self._uncommitted: list[Record] = []

    def append(self, record: Record) -> None:
        self._store.check_alive()
        self._uncommitted.append(decode(encode(record), Record))  # only what a file would hold

    async def commit(self, *, sync: bool = False) -> None:
        self._store.check_alive()
        records, self._uncommitted = self._uncommitted, []
        if not records:
            return
        what = _describe(records[-1])
        self._store.step(f"before committing {what}")
        for record in records:
            self._kept.append(record)
        self._store.step(f"after committing {what}")

    async def poll(self) -> None:
        self._store.check_alive()

    def take_news(self) -> Sequence[News]:
        return self._kept.take_news()

    async def release(self) -> None:
        await self.commit()
        await self._kept.release()


def _describe(record: Record) -> str:
    match record:
        case Started():
            return f"the start of {record.binding.tool}"
        case Finished():
            return f"the result of {record.tool}"
        case Ended():
            return f"that the run is {record.status}"
        case _:
            return "the conversation so far"
