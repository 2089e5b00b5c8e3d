"""A process that measures one setup: python -m harness.workloads WORKLOAD SETUP URL STARTED

It warms up and says so. Then, for each line of input, it runs the workload and prints the figures.
This runs in every contestant's environment, so it uses only the standard library.
"""

import asyncio
import importlib
import json
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

from contestants import Function, Run

from harness.script import ANSWER, FOUR_CALLS, FOUR_CALLS_SECONDS, TOOLS, Script, receipt
from harness.setups import SETUPS, Setup

Figures = dict[str, float]

SLICE_CPU_SECONDS = 0.15
ROWS = "".join(f"\nBin {row}: steel bolts, M8, counted on 2024-03-11" for row in range(50))


class Bench:
    """A contestant's agent, with tools that record their calls so that each run is checked."""

    def __init__(self, setup: Setup, url: str) -> None:
        module = importlib.import_module(f"contestants.{setup.contestant.replace('-', '_')}")
        self._build = partial(module.build, url, **setup.options)
        self._calls: list[tuple[object, ...]] = []
        self.result_chars = 0
        # What a tool awaits, given the number of its call
        self.work: Callable[[int], Awaitable[None]] | None = None

    def functions(self, count: int = TOOLS) -> list[Function]:
        return [self._function(depot) for depot in range(count)]

    def define(self, functions: list[Function] | None = None, **options: str) -> None:
        self.plain, self.streamed = self._build(functions or self.functions(), **options)

    async def time(
        self, run: Run, script: Script, *, times: int = 1, together: int = 1
    ) -> tuple[float, float]:
        """The CPU and wall seconds of some runs, which must make just the scripted calls."""
        self._calls.clear()
        prompt, answers = script.prompt, []
        cpu, wall = time.process_time(), time.perf_counter()
        for _ in range(times):
            answers += await asyncio.gather(*(run(prompt) for _ in range(together)))
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        calls = map(script.call, range(script.total_calls))
        expected = [(name, *arguments.values()) for name, arguments in calls] * len(answers)
        if set(answers) != {ANSWER} or Counter(self._calls) != Counter(expected):
            raise RuntimeError(
                f"The runs left the script: {len(self._calls)} calls for {len(expected)} "
                f"expected, and the answers {set(answers)}"
            )
        return cpu, wall

    async def warm(self, **options: str) -> None:
        self.define(**options)
        await self.time(self.plain, Script(turns=2))
        self.first_answer_at = time.time()
        await self.time(self.streamed, Script(turns=10))

    def _function(self, depot: int) -> Function:
        name, annex = f"check_stock_{depot}", f"annex_{depot}"

        # No two signatures are equal, so a cache of schemas cannot stand in for the work.
        async def function(sku: str, quantity: int, shelf: Literal["main", annex]) -> str:
            self._calls.append((name, sku, quantity, shelf))
            if self.work:
                await self.work(quantity)
            return receipt(quantity) + ROWS[: self.result_chars]

        function.__name__ = function.__qualname__ = name
        function.__doc__ = f"""Check the stock of an item at depot {depot}.

        Args:
            sku: The item's code.
            quantity: How many units are wanted.
            shelf: Where to look.
        """
        return function


async def ms_a_turn(bench: Bench, turns: int) -> tuple[float, float]:
    """CPU and wall time. Quick contestants repeat more often, so that all slices last as long."""
    runs: list[tuple[float, float]] = []
    while sum(cpu for cpu, _ in runs) < SLICE_CPU_SECONDS:
        runs.append(await bench.time(bench.streamed, Script(turns=turns)))
    cpu, wall = (sum(each) / len(runs) / turns * 1000 for each in zip(*runs, strict=True))
    return cpu, wall


async def turn(bench: Bench) -> Figures:
    cpu, wall = await ms_a_turn(bench, 10)
    return {"turn_ms": cpu, "turn_wall_ms": wall} | await cold(bench)


async def long(bench: Bench) -> Figures:
    bench.result_chars = 2000
    cpu, _ = await ms_a_turn(bench, 200)
    return {"long_turn_ms": cpu}


async def concurrent(bench: Bench) -> Figures:
    _, wall = await bench.time(bench.plain, Script(turns=3, latency=0.05), together=500)
    return {"concurrent_s": wall}


async def cold(bench: Bench) -> Figures:
    return {"cold_ms": (bench.first_answer_at - float(sys.argv[4])) * 1000}


async def overlap(bench: Bench) -> Figures:
    bench.work = lambda number: asyncio.sleep(FOUR_CALLS_SECONDS[number])
    _, wall = await bench.time(bench.streamed, FOUR_CALLS)
    return {"overlap_ms": wall * 1000}


async def define(bench: Bench) -> Figures:
    functions = bench.functions(1000)
    start = time.process_time()
    bench.define(functions)
    await bench.time(bench.plain, Script(turns=2))
    return {"define_ms": (time.process_time() - start) * 1000}


async def argument(bench: Bench) -> Figures:
    small, _ = await bench.time(bench.streamed, Script(turns=2, padding=200_000), times=5)
    large, _ = await bench.time(bench.streamed, Script(turns=2, padding=2_000_000))
    return {"small_argument_ns": small / 1e6 * 1e9, "large_argument_ns": large / 2e6 * 1e9}


async def memory(bench: Bench) -> Figures:
    from harness.probes import resident_kb

    runs, held = 500, []
    barrier = asyncio.Barrier(runs)

    async def wait_for_the_rest(number: int) -> None:
        if number == 1:
            if barrier.n_waiting == runs - 1:
                held.append(resident_kb())
            await barrier.wait()

    bench.work = wait_for_the_rest
    before = resident_kb()
    await bench.time(bench.plain, Script(turns=3), together=runs)
    return {"idle_kb": (held[0] - before) / runs}


async def syncs(bench: Bench) -> Figures:
    """Counted apart from any timing, which the trace would slow."""
    from harness.probes import log_synced_commits, sqlite_connections

    async def note_the_call(number: int) -> None:
        log.append("call")

    log: list[str] = []
    connections = sqlite_connections()
    await bench.warm(store="counted.db")
    for connection in connections:
        log_synced_commits(connection, log)
    bench.work = note_the_call
    await bench.time(bench.streamed, Script(turns=11))
    between = " ".join(log).count("sync call sync")
    return {"syncs": log.count("sync") / 10, "between_syncs": between / 10 * 100}


async def install(bench: Bench) -> Figures:
    from importlib.metadata import distributions

    # callsheet runs from the checkout, so it is not among the installed packages.
    names = {each.name for each in distributions()} | ({"callsheet"} & set(sys.modules))
    return {"packages": len(names)}


async def main(workload: str, setup: str, url: str) -> None:
    bench = Bench(SETUPS[setup], url)
    await bench.warm()
    print("warm", flush=True)
    # Reading blocks the event loop, so this process stands still while another is measured.
    for _ in sys.stdin:
        print(json.dumps(await globals()[workload](bench)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:4]))
