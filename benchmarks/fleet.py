"""Runs a second through one and two workers, and what a turn costs each part. Linux only.

    python benchmarks/fleet.py

A run is five turns: two reads of a kilobyte, two writes and an answer. The model and the tools
take no time. The clock runs from the first submission until the store lists every run as done.
Prints the table of docs/evidence.md.
"""

import argparse
import asyncio
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

sys.path.append(str(Path(__file__).parents[1] / "scripts"))

from fleet_rig import Rig, rigged

TOOLS = ["read", "write", "read", "write"]
TURNS = len(TOOLS) + 1
WARM_UP_RUNS = 20
SUBMITTERS = 16

TARGET_TURNS_A_SECOND = 10_000

# Each transaction that writes takes the next id, so this counts those on holds as well.
STORED = """
    SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
        (SELECT sum(octet_length(body)) FROM callsheet.records),
        pg_total_relation_size('callsheet.records') + pg_total_relation_size('callsheet.runs'),
        pg_current_wal_insert_lsn() - '0/0'
"""
DONE = "SELECT count(*) FROM callsheet.runs WHERE status = 'done'"

# In the order of `totals`: each cost, and its rate's unit with how many a second make one.
COSTS = [
    ("Commits", "a second", 1),
    ("Bytes of records", "MB/s", 1e6),
    ("Bytes of tables and indexes", "MB/s", 1e6),
    ("Bytes of PostgreSQL's log", "MB/s", 1e6),
    ("CPU ms in workers", "cores", 1e3),
    ("CPU ms in PostgreSQL", "cores", 1e3),
    ("CPU ms in Temporal", "cores", 1e3),
    ("CPU ms in the client", "cores", 1e3),
]


class Measurement(NamedTuple):
    runs_a_second: float
    costs_a_turn: list[float]


def cpu_ms(*pids: int) -> float:
    """Of these processes and their children, living or not."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if int(path.parent.name) in pids or int(fields[1]) in pids:
                ticks += sum(map(int, fields[11:15]))
    return 1000 * ticks / os.sysconf("SC_CLK_TCK")


def totals(rig: Rig, db: psycopg.Connection[Any]) -> list[float]:
    (stored,) = db.execute(STORED).fetchall()
    cpu = [cpu_ms(*rig.workers), cpu_ms(rig.postgres.pid), cpu_ms(rig.temporal.pid)]
    return [*map(float, stored), *cpu, 1000 * time.process_time()]


async def finish(rig: Rig, db: psycopg.Connection[Any], numbers: range) -> None:
    left = iter(numbers)

    async def submit() -> None:
        for number in left:
            await rig.submit(f"run-{number}", TOOLS)

    await asyncio.gather(*(submit() for _ in range(SUBMITTERS)))
    while db.execute(DONE).fetchone() != (numbers.stop,):  # noqa: ASYNC110
        await asyncio.sleep(0.1)


async def measure(workers: int, runs: int) -> Measurement:
    async with rigged() as rig:
        await asyncio.gather(*(rig.start_worker() for _ in range(workers)))
        with psycopg.connect(rig.postgres.url, autocommit=True) as db:
            await finish(rig, db, range(WARM_UP_RUNS))
            before, began = totals(rig, db), time.monotonic()
            await finish(rig, db, range(WARM_UP_RUNS, WARM_UP_RUNS + runs))
            seconds, after = time.monotonic() - began, totals(rig, db)
    costs = [(end - start) / (runs * TURNS) for start, end in zip(before, after, strict=True)]
    return Measurement(runs / seconds, costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=500)
    runs = parser.parse_args().runs
    print(f"Load average before: {os.getloadavg()[0]:.1f}", file=sys.stderr)
    one, two = (asyncio.run(measure(workers, runs)) for workers in (1, 2))
    print(f"| | One worker | Two workers | At {TARGET_TURNS_A_SECOND:,} turns a second, on paper |")
    print("|---|--:|--:|--:|")
    rates = f"{one.runs_a_second:.1f} | {two.runs_a_second:.1f}"
    print(f"| Runs a second | {rates} | {TARGET_TURNS_A_SECOND / TURNS:,.0f} |")
    for (name, unit, size), *both in zip(COSTS, one.costs_a_turn, two.costs_a_turn, strict=True):
        cells = " | ".join(f"{cost:,.{int(cost < 100)}f}" for cost in both)
        needed = float(f"{both[1] * TARGET_TURNS_A_SECOND / size:.2g}")
        print(f"| {name}, a turn | {cells} | {needed:,g} {unit} |")


if __name__ == "__main__":
    main()
