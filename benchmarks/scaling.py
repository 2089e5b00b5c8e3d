"""CPU time and peak memory at a usual size and at ten times it. A ratio up to 10 is linear.

    python benchmarks/scaling.py [WORKLOAD ...]

Replies are streamed over loopback HTTP, from a server in another process whose work is not
counted. Time is the least of several rounds. Memory is Python's peak, from `tracemalloc`.
"""

import asyncio
import gc
import json
import sys
import time
import tracemalloc
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from obedient_server import serving

from callsheet import Agent, Limits, Model, Tool, Toolbox, tool

Work: TypeAlias = Callable[[str, int], Awaitable[None]]

ROUNDS = 5


@tool(effect="read")
async def look(n: int, text: str = "") -> int:
    return n


@tool(resource="row {n}")
async def save(n: int, text: str = "") -> int:
    return n


@tool(once=True)
async def pay(n: int, text: str = "") -> int:
    return n


@tool(effect="read")
async def rows(n: int, text: str = "", *, count: int) -> list[dict[str, Any]]:
    return [{"id": row, "title": f"Row {row} of the table"} for row in range(count)]


async def run(url: str, used: Tool, **order: Any) -> None:
    """One run, in which the server does as `order` says."""
    model = Model("openai-chat:test", base_url=url, api_key="key")
    async with Agent(model, [used], limits=Limits(turns=None)) as agent:
        ended = await agent.arun(json.dumps({"tool": used.name, **order}))
    assert ended.status == "done", ended.reason
    expected = order.get("turns", 1) * order.get("calls", 1)
    assert [call.outcome for call in ended.calls] == ["ok"] * expected


async def wide_schema(url: str, size: int) -> None:
    fields = {f"field_{n}": {"type": "string", "description": "A field."} for n in range(size)}
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, **fields}}
    await run(url, Tool.from_schema(name="wide", parameters=schema, handler=lambda _: "Done."))


async def toolbox(used: Tool, _: str, size: int, *, stored: bool = False) -> None:
    with TemporaryDirectory() as folder:
        async with Toolbox([used], store=Path(folder, "runs.db") if stored else None) as box:
            for n in range(size):
                use = {"type": "tool_use", "id": f"c{n}", "name": used.name, "input": {"n": n}}
                response = {"type": "message", "content": [use], "stop_reason": "tool_use"}
                _turn, answer = await box.aexecute("anthropic", response)
                assert answer["content"][0]["content"] == str(n)


WORKLOADS: dict[str, tuple[int, Work]] = {
    "reply characters": (20_000, lambda url, n: run(url, look, turns=0, text=n)),
    "argument characters": (20_000, lambda url, n: run(url, look, padding=n)),
    "schema properties": (100, wide_schema),
    "result rows": (1_000, lambda url, n: run(url, rows, arguments={"count": n})),
    "reads in a turn": (100, lambda url, n: run(url, look, calls=n)),
    "writes in a turn": (100, lambda url, n: run(url, save, calls=n)),
    "turns": (20, lambda url, n: run(url, look, turns=n)),
    "Toolbox calls": (100, partial(toolbox, look)),
    "Toolbox calls, SQLite": (100, partial(toolbox, look, stored=True)),
    "Toolbox calls, once": (100, partial(toolbox, pay)),
}


async def seconds(work: Work, url: str, size: int) -> float:
    gc.collect()
    began = time.process_time()
    await work(url, size)
    return time.process_time() - began


async def peak_bytes(work: Work, url: str, size: int) -> int:
    gc.collect()
    tracemalloc.start()
    await work(url, size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


async def main(url: str, names: list[str]) -> None:
    print("| Workload | Usual size | ms | At ten times | Peak KB | At ten times |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        usual, work = WORKLOADS[name]
        sizes = usual, 10 * usual
        rounds = [[await seconds(work, url, size) for size in sizes] for _ in range(ROUNDS)]
        short, long = map(min, zip(*rounds, strict=True))
        small, large = [await peak_bytes(work, url, size) for size in sizes]
        print(
            f"| {name} | {usual:,} | {short * 1000:.1f} | {long / short:.1f}x "
            f"| {small / 1000:,.0f} | {large / small:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    if set(sys.argv[1:]) - WORKLOADS.keys():
        sys.exit(f"Choose among: {', '.join(map(repr, WORKLOADS))}")
    with serving() as address:
        asyncio.run(main(address, sys.argv[1:] or list(WORKLOADS)))
