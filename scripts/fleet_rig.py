"""A fleet on this machine: both servers, worker processes for fleet_agent.py, and a client."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from servers import PgBouncer, Postgres, Temporal

from callsheet import Agent, CallsheetError
from callsheet.fleet import Fleet
from callsheet.store import Store
from callsheet.testing import ScriptedModel

AGENT = f"{Path(__file__).with_name('fleet_agent.py')}:agent"


class Entry(NamedTuple):
    what: str
    run: str
    step: int
    pid: int


class Ledger:
    """What really happened, in a file that is only appended to and that no store knows of."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "ledger"
        self._path.touch()

    def add(self, what: str, run: str, step: int) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps([what, run, step, os.getpid()]).encode() + b"\n")

    def entries(self) -> list[Entry]:
        *lines, _unfinished = self._path.read_bytes().split(b"\n")
        return [Entry(*json.loads(line)) for line in lines]


class Rig:
    def __init__(self, folder: Path, postgres: Postgres, temporal: Temporal, url: str) -> None:
        self.folder, self.postgres, self.temporal = folder, postgres, temporal
        self.ledger = Ledger(folder)
        self.url, self.store = url, Store(url)
        self.fleet = Fleet(Agent(ScriptedModel(), store=self.store), temporal=temporal.address)
        self.workers: dict[int, subprocess.Popen[bytes]] = {}
        self._logs: dict[int, Path] = {}

    async def start_worker(self, *flags: str) -> None:
        log = self.folder / f"worker-{len(self.workers)}.log"
        command = [sys.executable, "-m", "callsheet", "worker", AGENT, *flags]
        settings = {"FLEET_STORE": self.url, "FLEET_FOLDER": str(self.folder)}
        with log.open("wb") as output:
            worker = subprocess.Popen(  # noqa: ASYNC220
                [*command, "--temporal", self.temporal.address],
                env=os.environ | settings,
                stdout=output,
                stderr=output,
            )
        self.workers[worker.pid], self._logs[worker.pid] = worker, log
        await self.until_logged(worker.pid, "Working on")

    async def until_logged(self, pid: int, text: str) -> None:
        while text not in (log := self._logs[pid].read_text()):
            if self.workers[pid].poll() is not None:
                raise RuntimeError(f"A worker ended without saying {text!r}:\n{log}")
            await asyncio.sleep(0.05)

    async def submit(self, run: str, tools: list[str], seconds: float = 0) -> None:
        """Try until both servers have it, as an application would."""
        plan = json.dumps({"run": run, "tools": tools, "seconds": seconds})
        while True:
            with suppress(CallsheetError):
                await self.fleet.asubmit(plan, run_id=run)
                return
            await asyncio.sleep(0.2)

    async def done(self) -> set[str]:
        return {run.id for run in await self.store.aruns("done", limit=sys.maxsize)}

    def kill_workers(self) -> None:
        for worker in self.workers.values():
            worker.kill()
            worker.wait()


@asynccontextmanager
async def rigged(*, is_pooled: bool = False) -> AsyncIterator[Rig]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="callsheet-fleet-")))
        postgres = stack.enter_context(Postgres())
        url = postgres.url
        if is_pooled:
            url = stack.enter_context(PgBouncer(postgres)).in_front_of(url)
        rig = Rig(folder, postgres, stack.enter_context(Temporal()), url)
        stack.callback(rig.kill_workers)
        async with rig.store:
            yield rig
