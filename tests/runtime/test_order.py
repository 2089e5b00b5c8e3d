import asyncio
import random
import threading

import pytest
from play import outcomes, play, told

from callsheet import Limits, ToolError, tool
from callsheet.testing import call


def test_writes_run_in_the_models_order_and_the_read_sees_both():
    notes = {"n": ""}

    @tool(resource="note:{name}")
    async def append_line(name: str, line: str):
        before = notes[name]
        await asyncio.sleep(0.02 if line == "x" else 0)
        notes[name] = before + line

    @tool(effect="read", resource="note:{name}")
    def read_note(name: str):
        return notes[name]

    batch = [call("append_line", name="n", line=line) for line in "xy"]
    run = play([append_line, read_note], [*batch, call("read_note", name="n")])
    assert told(run)[2] == "xy"


def test_reads_overlap_up_to_the_limit_and_results_keep_call_order():
    barrier, running, most = asyncio.Barrier(3), set(), []

    @tool(effect="read")
    async def look(n: int):
        running.add(n)
        most.append(len(running))
        await barrier.wait()
        running.remove(n)
        return n

    run = play([look], [call("look", n=n) for n in range(9)], limits=Limits(concurrency=3))
    assert max(most) == 3
    assert told(run) == [str(n) for n in range(9)]


def test_writes_to_different_resources_overlap():
    barrier = threading.Barrier(2, timeout=10)

    @tool(resource="order:{order}")
    def ship(order: str):
        barrier.wait()

    assert outcomes(play([ship], [call("ship", order=o) for o in "ab"])) == ["ok", "ok"]


@pytest.mark.parametrize("first", [{"order": "a", "fail": True}, {"order": "a", "fail": "?"}])
def test_a_failed_write_skips_later_writes_to_its_resource_only(first):
    @tool(resource="order:{order}")
    def ship(order: str, fail: bool = False):
        if fail:
            raise ToolError("No stock.")

    @tool(effect="read", resource="order:{order}")
    def status(order: str): ...

    @tool
    def announce(): ...

    later = [call("ship", order="a"), call("ship", order="b"), call("status", order="a")]
    run = play([ship, status, announce], [call("ship", **first), *later, call("announce")])
    assert outcomes(run) == ["error", "skipped", "ok", "ok", "ok"]
    assert run.calls[0].id in told(run)[1]


def test_a_failed_write_that_names_no_resource_skips_nothing():
    def send(fail: bool):
        assert not fail

    assert outcomes(play([send], [call("send", fail=f) for f in (True, False)])) == ["error", "ok"]


@pytest.mark.parametrize("seed", range(60))
def test_conflicting_calls_keep_their_order_and_each_gets_one_result(seed):
    rng, log = random.Random(seed), []

    async def act(n: int, on: list[str], ticks: int, fail: bool):
        log.append(("start", n))
        for _ in range(ticks):
            await asyncio.sleep(0)
        log.append(("end", n))
        if fail:
            raise ToolError("Failed.")

    tools = [
        tool(act, name=f"{effect}_{scope}", effect=effect, resource=resource)
        for effect in ("read", "idempotent", "write")
        for scope, resource in (("some", "{on}"), ("all", ()))
    ]
    batch = [
        call(
            rng.choice(tools).name,
            n=n,
            on=rng.sample("abcd", rng.randint(1, 2)),
            ticks=rng.randrange(12),
            fail=rng.random() < 0.15,
        )
        for n in range(rng.randint(1, 14))
    ]
    run = play(tools, batch, limits=Limits(concurrency=rng.randint(1, 6)))

    def writes(proposal):
        return not proposal.name.startswith("read")

    def share_a_name(a, b):
        named = a.name.endswith("some") and b.name.endswith("some")
        return named and bool(set(a.arguments["on"]) & set(b.arguments["on"]))

    assert [result.call_id for result in run.messages[2].results] == [c.id for c in run.calls]
    for j, later in enumerate(batch):
        spoiled = writes(later) and any(
            writes(earlier) and share_a_name(earlier, later) and run.calls[i].outcome != "ok"
            for i, earlier in enumerate(batch[:j])
        )
        assert (run.calls[j].outcome == "skipped") == spoiled
        assert log.count(("start", j)) == (0 if spoiled else 1)
        for i, earlier in enumerate(batch[:j]):
            overlap = share_a_name(earlier, later) or "all" in earlier.name + later.name
            both_ran = ("start", i) in log and not spoiled
            if both_ran and overlap and (writes(earlier) or writes(later)):
                assert log.index(("end", i)) < log.index(("start", j))
