"""One scenario's machine: its processes, its disk, and the dice that decide every fault."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from callsheet.journal.records import News, Record
from callsheet.journal.storage import Claim

from .clock import Clock
from .ledger import Ledger

current: ContextVar["Process"] = ContextVar("process")


@dataclass(slots=True)
class StoredRun:
    """A run on the disk. `epoch` changes whenever it is taken, or loses records."""

    records: list[Record] = field(default_factory=list)
    news: list[News] = field(default_factory=list)
    owner: "Process | None" = None
    epoch: object = None

    @property
    def is_held(self) -> bool:
        return self.owner is not None and not self.owner.is_dead


class World:
    """All that one scenario's processes share.

    Attributes:
        release: Which version of the application is deployed.
        is_calm: No more faults are injected, and the model makes no more calls.
        unsynced: For each commit since the last sync, its run and that run's length before it.
        messages: All that was sent to the runs, and may be delivered again.
    """

    def __init__(self, seed: int) -> None:
        self.rng = rng = random.Random(seed)
        self.clock = Clock()
        self.ledger = Ledger()
        self.faults = Counter[str]()
        self.findings: list[str] = []
        self.trace: list[str] = []
        self.processes: list[Process] = []
        self.messages: list[tuple[str, Callable[[], Awaitable[None]]]] = []
        self.requests = 0
        self.release = 1
        self.is_calm = False

        self.runs: dict[str, StoredRun] = {}
        self.claims: dict[str, Claim] = {}
        self.unsynced: list[tuple[StoredRun, int]] = []

        # Scenarios differ in kind too, so that some stay on a few tools and some get far unharmed.
        self.run_ids = [f"run{n}" for n in range(rng.choice((1, 2, 2, 3)))]
        self.items = "ab"[: rng.choice((1, 2, 2))]
        self.tools: list[str] = []
        self.has_approver = rng.random() < 0.15
        self.has_sandbox = False
        self.crash_rate = rng.choice((0.005, 0.02, 0.05))

    def chance(self, probability: float) -> bool:
        """Whether to inject a fault now."""
        return not self.is_calm and self.rng.random() < probability

    def count(self, fault: str) -> None:
        """Count a fault that has really been injected."""
        self.faults[fault] += 1
        self.log(f"FAULT {fault}")

    def log(self, event: str) -> None:
        process = current.get(None)
        self.trace.append(f"{self.clock.now:10.4f} p{process.id if process else '-'} {event}")

    def spawn(self, work: Callable[["World"], Awaitable[None]]) -> "Process":
        """Start a process."""

        async def main() -> None:
            self.log(getattr(work, "__name__", "begins"))
            await work(self)

        process = Process(self, len(self.processes))
        self.processes.append(process)
        context = copy_context()
        context.run(current.set, process)
        context.run(asyncio.create_task, main())
        return process

    def live(self) -> list["Process"]:
        return [process for process in self.processes if process.is_live]

    def lose_power(self) -> None:
        """Every process dies, and the disk keeps only some first part of what was not synced."""
        for process in self.live():
            process.crash()
        for run, length in reversed(self.unsynced[self.rng.randint(0, len(self.unsynced)) :]):
            del run.records[length:]
            run.epoch = object()
        self.unsynced.clear()


class Process:
    """The tasks of one action.

    Python cannot drop a task, so those of a dead process are cancelled. They unwind unseen, as
    the store, the model and the tools all turn them away.
    """

    def __init__(self, world: World, number: int) -> None:
        self.world = world
        self.id = number
        self.tasks: list[asyncio.Task[Any]] = []
        self.is_dead = False
        self.has_raced = False
        self.on_news: Callable[[], None] | None = None

    @property
    def is_live(self) -> bool:
        return not (self.is_dead or self.tasks[0].done())

    def crash(self) -> None:
        ledger = self.world.ledger
        self.is_dead = True
        ledger.crashed.add(self.id)
        for attempt in ledger.attempts:
            if attempt.process == self.id and attempt.left is None:
                attempt.left = ledger.tick()
        for task in self.tasks:
            task.cancel()


def here() -> World:
    """The world of the running process, unless that is dead."""
    process = current.get()
    if process.is_dead:
        raise asyncio.CancelledError
    return process.world


async def pause(seconds: float) -> None:
    """Let up to this much time pass."""
    await asyncio.sleep(here().rng.uniform(0, seconds))
    here()


def new_task(
    loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, Any], **options: Any
) -> asyncio.Task[Any]:
    """A task factory that gives each task to the process that made it."""
    task = asyncio.Task(coroutine, loop=loop, **options)
    if process := current.get(None):
        process.tasks.append(task)
    return task
