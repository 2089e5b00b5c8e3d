"""Whether many runs in one process leave memory, threads or sockets behind.

    python benchmarks/leaks.py [RUNS]

The runs go over loopback HTTP and cycle through every mix of: async or blocking; an async or a
sync tool; SQLite or no store; and each of `ENDINGS`. What the process holds is counted after a
warm-up, half way, and at the end. It exits with 1 if any of it grew with the runs.
"""

import asyncio
import gc
import json
import logging
import sys
import threading
from contextlib import aclosing, closing, nullcontext, suppress
from itertools import cycle, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from obedient_server import serving

from callsheet import Agent, Model, ProviderError, Run, Tool, events, tool

ENDINGS: dict[str, dict[str, Any]] = {
    "done": {},
    "the tool raises": {"arguments": {"fail": True}},
    "the provider refuses": {"fault": "refuse"},
    "the connection drops": {"fault": "drop"},
    "cancelled in a reply": {"fault": "stall"},
    "cancelled in a tool": {"arguments": {"wait": True}},
}
SPARE_THREADS = 8  # idle threads stay for a while, so their number follows the busiest moment
SPARE_DESCRIPTORS = 4  # idle connections
SPARE_BLOCKS = 1_000  # bounded caches; a whole run that was kept would be hundreds


class Held(NamedTuple):
    blocks: int  # of Python's allocator
    threads: int
    descriptors: int  # files and sockets


@tool(effect="read")  # a write that is cancelled would first be given its grace period
async def on_loop(n: int, fail: bool = False, wait: bool = False) -> float:
    await asyncio.sleep(60 * wait)
    return 1 / (not fail)


@tool
def on_thread(n: int, fail: bool = False, wait: bool = False) -> float:
    threading.Event().wait(0.005 * wait)
    return 1 / (not fail)


def is_last(event: object, ending: str) -> bool:
    if ending == "cancelled in a tool":
        return isinstance(event, events.CallStarted)
    return isinstance(event, events.TextDelta if ending == "cancelled in a reply" else Run)


def run_blocking(agent: Agent, prompt: str, ending: str) -> None:
    with closing(agent.stream(prompt)) as stream:
        assert any(is_last(event, ending) for event in stream)


async def run_async(agent: Agent, prompt: str, ending: str) -> None:
    async with aclosing(agent.astream(prompt)) as stream:
        async for event in stream:
            if is_last(event, ending):
                return
    raise AssertionError(f"the run was not {ending}")


async def play(agent: Agent, is_blocking: bool, name: str, ending: str) -> None:
    prompt = json.dumps({"tool": name, **ENDINGS[ending]})
    must_fail = ENDINGS[ending].get("fault") in ("refuse", "drop")
    with suppress(ProviderError) if must_fail else nullcontext():
        if is_blocking:
            await asyncio.to_thread(run_blocking, agent, prompt, ending)
        else:
            await run_async(agent, prompt, ending)
        assert not must_fail


def count_held() -> Held:
    gc.collect()
    descriptors = len(list(Path("/dev/fd").iterdir()))
    return Held(sys.getallocatedblocks(), threading.active_count(), descriptors)


async def measure(url: str, store: Path, runs: int) -> list[Held]:
    """What is held after the warm-up, and after each half of `runs`."""
    model = Model("openai-chat:test", base_url=url, api_key="key", retries=0)
    tools: list[Tool] = [on_loop, on_thread]
    async with Agent(model, tools) as plain, Agent(model, tools, store=store) as stored:
        mixes = list(product((plain, stored), (False, True), ("on_loop", "on_thread"), ENDINGS))
        endless, counts = cycle(mixes), []
        for length in (2 * len(mixes), runs // 2, runs // 2):
            for mix in islice(endless, length):
                await play(*mix)
            await asyncio.sleep(0.1)  # for threads and sockets that are on their way out
            counts.append(count_held())
    return counts


def main(runs: int = 10_000) -> int:
    logging.getLogger("callsheet").addHandler(logging.NullHandler())
    with serving() as url, TemporaryDirectory() as folder:
        counts = asyncio.run(measure(url, Path(folder, "runs.db"), runs))
    for half, held in enumerate(counts):
        print(f"after {half * runs // 2:,} runs: {held}")
    spare = Held(SPARE_BLOCKS, SPARE_THREADS, SPARE_DESCRIPTORS)
    growth = zip(counts[0], counts[-1], spare, strict=True)
    return any(last - first > allowed for first, last, allowed in growth)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:2])))
