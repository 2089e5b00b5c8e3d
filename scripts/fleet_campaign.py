"""Three workers finish runs with writes and approvals while they and their servers fail.

    python scripts/fleet_campaign.py --runs 500 --kills 10 --seed 1

Workers are killed, one is drained, one is frozen until others have finished its runs, and Temporal
and PostgreSQL each crash once. Every fault waits until a write is under way; the other runs are
wherever they happen to be. The seed fixes the plans and the order of faults, but not the timing.
Prints a JSON report, and exits with 1 if the audit finds a problem.
"""

# ruff: noqa: ASYNC110 (other processes can only be polled)

import argparse
import asyncio
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fleet_audit import problems
from fleet_rig import Entry, Rig, rigged
from temporalio.runtime import Runtime, TelemetryConfig

from callsheet import CallsheetError

WORKERS = 3
RUNS_A_WORKER = ("--runs", "25")
OTHER_FAULTS = 4


class Campaign:
    def __init__(self, rig: Rig, runs: int, kills: int, seed: int) -> None:
        self.rig = rig
        self.plans: dict[str, list[str]] = {}
        self.hits: list[tuple[str, Entry]] = []
        self.taken_over: set[str] = set()
        self._runs, self._kills = runs, kills
        self._random = random.Random(seed)
        self._one_fault = asyncio.Lock()
        self._tasks = asyncio.TaskGroup()

    async def play(self) -> None:
        await asyncio.gather(*(self.rig.start_worker(*RUNS_A_WORKER) for _ in range(WORKERS)))
        async with self._tasks:
            approving = self._tasks.create_task(self._approve())
            thawing = await self._freeze()
            faults = [self._restart_temporal, self._drain, *[self._kill] * self._kills]
            self._random.shuffle(faults)
            for fault in faults:
                await fault()
            await thawing  # first, since a restart would free the frozen worker's runs for it
            await self._restart_postgres()
            self._submit(self._runs - len(self.plans))
            await self._until_done(set(self.plans))
            approving.cancel()

    async def _kill(self) -> None:
        async with self._write_under_way("kill") as write:
            self.rig.workers[write.pid].kill()
            self.rig.workers[write.pid].wait()
        await self.rig.start_worker(*RUNS_A_WORKER)

    async def _drain(self) -> None:
        async with self._write_under_way("drain") as write:
            self.rig.workers[write.pid].terminate()
            await self.rig.until_logged(write.pid, "Draining")
        await self.rig.start_worker(*RUNS_A_WORKER)
        await asyncio.to_thread(self.rig.workers[write.pid].wait)

    async def _freeze(self) -> asyncio.Task[None]:
        async with self._write_under_way("freeze") as write:
            os.kill(write.pid, signal.SIGSTOP)
            os.waitpid(write.pid, os.WUNTRACED)  # noqa: ASYNC222
        return self._tasks.create_task(self._thaw(write))

    async def _thaw(self, write: Entry) -> None:
        touched = {entry.run for entry in self.rig.ledger.entries() if entry.pid == write.pid}
        self.taken_over = touched - await self.rig.done()
        await self._until_done(touched)
        async with self._one_fault:
            os.kill(write.pid, signal.SIGCONT)
            await self.rig.until_logged(write.pid, f"has lost run {write.run!r}")

    async def _restart_temporal(self) -> None:
        async with self._write_under_way("temporal") as write:
            await asyncio.to_thread(self.rig.temporal.restart)
        # Or the next fault could cut off the same write.
        while not (await self.rig.store.aload(write.run)).calls[write.step].outcome:
            await asyncio.sleep(0.1)

    async def _restart_postgres(self) -> None:
        async with self._write_under_way("postgres"):
            await asyncio.to_thread(self.rig.postgres.restart)

    @asynccontextmanager
    async def _write_under_way(self, fault: str) -> AsyncIterator[Entry]:
        """Submit more runs and, when half have begun, keep a write open throughout the block."""
        async with self._one_fault:
            share, earlier = self._runs // (self._kills + OTHER_FAULTS + 1), set(self.plans)
            self._submit(share - 1)
            while len({entry.run for entry in self.rig.ledger.entries()} - earlier) < share // 2:
                await asyncio.sleep(0.1)
            (self.rig.folder / "trap").touch()
            self._submit(1)  # in case the others have made all their writes
            while len(trapped := self._trapped()) == len(self.hits):
                await asyncio.sleep(0.1)
            self.hits.append((fault, trapped[-1]))
            try:
                yield trapped[-1]
            finally:
                (self.rig.folder / "sprung").unlink()

    def _trapped(self) -> list[Entry]:
        return [entry for entry in self.rig.ledger.entries() if entry.what == "trapped"]

    def _submit(self, count: int) -> None:
        for _ in range(count):
            run = f"run-{len(self.plans)}"
            tools = self.plans[run] = ["write", *self._random.sample(["read", "write", "pay"], 3)]
            self._tasks.create_task(self.rig.submit(run, tools, self._random.uniform(0, 0.1)))

    async def _approve(self) -> None:
        """Through the store alone, as a program that knows nothing of Temporal."""
        store = self.rig.store
        while True:
            with suppress(CallsheetError):
                for summary in await store.aruns("waiting", limit=sys.maxsize):
                    for held in (await store.aload(summary.id)).pending if summary.pending else ():
                        self.rig.ledger.add("approved", summary.id, held.arguments["step"])
                        await store.aapprove(summary.id, held.id)
            await asyncio.sleep(0.2)

    async def _until_done(self, runs: set[str]) -> None:
        while True:
            with suppress(CallsheetError):
                if runs <= await self.rig.done():
                    return
            await asyncio.sleep(0.3)


async def conduct(options: argparse.Namespace) -> dict[str, object]:
    async with rigged(is_pooled=options.pooler) as rig:
        campaign = Campaign(rig, options.runs, options.kills, options.seed)
        began, found = time.monotonic(), []
        try:
            await asyncio.wait_for(campaign.play(), options.patience)
        except TimeoutError:
            found.append(f"unfinished: after {options.patience:g} seconds")
        seconds = time.monotonic() - began
        exits = Counter(worker.poll() for worker in rig.workers.values())
        if exits != Counter({None: WORKERS, 0: 1, -signal.SIGKILL: options.kills}):
            found.append(f"unexpected exit codes of workers: {dict(exits)}")
        stored = await rig.store.aruns(limit=sys.maxsize)
        runs = {summary.id: await rig.store.aload(summary.id) for summary in stored}
        entries = rig.ledger.entries()
        return {
            "runs": len(campaign.plans),
            "done": sum(run.status == "done" for run in runs.values()),
            "writes": sum(entry.what == "wrote" for entry in entries),
            "approvals": len({entry.run for entry in entries if entry.what == "approved"}),
            "faults_inside_a_write": Counter(fault for fault, _ in campaign.hits),
            "taken_from_the_frozen": len(campaign.taken_over),
            "outcomes": Counter(call.outcome for run in runs.values() for call in run.calls),
            "seconds": round(seconds),
            "problems": [*found, *problems(campaign.plans, campaign.hits, runs, entries)],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patience", type=float, default=1800, help="seconds until it gives up")
    parser.add_argument("--pooler", action="store_true", help="connect through PgBouncer")
    parser.add_argument("--unsafe", action="store_true", help="misdeclare writes; it must fail")
    options = parser.parse_args()
    os.environ["FLEET_EFFECT"] = "idempotent" if options.unsafe else "write"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to stop the servers and workers
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))  # it logs to stdout
    report = asyncio.run(conduct(options))
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["problems"]))


if __name__ == "__main__":
    main()
