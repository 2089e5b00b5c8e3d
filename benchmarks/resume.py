"""The CPU time of a resume, a decision and a reconnect, as a stored conversation grows.

    python benchmarks/resume.py [STORE]

The model is scripted, and refuses a request of over 40 messages as too long, so that the
conversation is compacted as a real one would be. Each tenth turn returns a photo of 100 KB. Every
measurement opens the store anew, as another process would, and the least of ten is reported.
"""

import gc
import random
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from callsheet import Agent, Image, Limits, ProviderError, Reply, Store, tool
from callsheet.testing import ScriptedModel, call

SIZES = 100, 1_000, 10_000
ROUNDS = 10
RUN = f"resume-{time.time_ns()}"


@tool(effect="read")
async def look(n: int) -> Image | str:
    return f"Row {n}." if n % 10 else Image(b"\x89PNG\r\n\x1a\n" + random.randbytes(100_000))


@tool(approval=True)
async def refund(n: int) -> str:
    return "Refunded."


def agent_on(store: Store | str, *steps: object) -> Agent:
    return Agent(ScriptedModel(*steps), [look, refund], store=store, limits=Limits(turns=None))


def grow(store: str, first: int, last: int) -> None:
    """Add turns, and end just after a compaction, so that each size has as much that is live."""
    turns = count(first)
    too_long = ProviderError("Too long.", kind="context_length")

    def reply(request):
        if not request.tools:
            return "A summary."
        if len(request.messages) > 40:
            return too_long
        return call("look", n=n) if (n := next(turns)) < last else "Done."

    with agent_on(store, *[reply] * (2 * last)) as agent:
        assert agent.resume(RUN, "Go on.").output == "Done."
    looks = [call("look", n=n) for n in range(1, 10)]
    with agent_on(store, *looks, too_long, "A summary.", "Done.") as agent:
        assert agent.resume(RUN, "Go on.").output == "Done."


def milliseconds(store: str, work: Callable[[Agent], object], *steps: Reply | str) -> float:
    with Store(store) as opened, agent_on(opened, *steps) as agent:
        opened.runs(limit=1)  # connecting is not what is measured
        gc.collect()
        began = time.process_time()
        work(agent)
        return (time.process_time() - began) * 1000


def measure(store: str) -> list[float]:
    events, waiting = [], []

    def ask(agent: Agent) -> None:
        waiting[:] = agent.resume(RUN, "Refund it.").pending

    def catch_up(agent: Agent) -> None:
        events.extend(list(agent.follow(RUN, after=len(events)))[:-1])

    milliseconds(store, catch_up)
    rounds = []
    for n in range(ROUNDS):
        resume = milliseconds(store, ask, call("refund", n=n))
        decide = milliseconds(store, lambda agent: agent.approve(RUN, waiting[0].id))
        milliseconds(store, lambda agent: agent.resume(RUN), "Done.")
        rounds.append((resume, decide, milliseconds(store, catch_up)))
    return [min(times) for times in zip(*rounds, strict=True)]


def main(store: str) -> None:
    with agent_on(store, "Hello.") as agent:
        agent.run("Hello.", run_id=RUN)
    print("| Turns | Resume | Decide | Follow |\n|--:|--:|--:|--:|")
    base: list[float] = []
    for first, last in zip((0, *SIZES), SIZES, strict=False):
        grow(store, first, last)
        times = measure(store)
        base = base or times
        cells = [f"{ms:.1f} ms ({ms / small:.1f}x)" for ms, small in zip(times, base, strict=True)]
        print(f"| {last:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else str(Path(folder, "runs.db")))
