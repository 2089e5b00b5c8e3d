import asyncio
import threading
import time

import pytest
from play import forever, outcomes, play, told
from pydantic import BaseModel

from callsheet import Context, ToolError, tool
from callsheet.runtime.calls import execution
from callsheet.testing import call


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(execution, "_FIRST_DELAY", 0)


@pytest.mark.parametrize(
    ("effect", "error", "attempts", "outcome"),
    [
        ("read", ConnectionResetError(), 3, "error"),
        ("read", ToolError("Busy.", retry_after=0), 3, "error"),
        ("read", ValueError(), 1, "error"),
        ("idempotent", TimeoutError(), 3, "unknown"),
        ("write", ToolError("Busy.", retry_after=0), 1, "error"),
        ("write", ConnectionResetError(), 1, "unknown"),
        ("write", ConnectionRefusedError(), 1, "error"),
        ("write", ToolError("Lost.", unknown=True), 1, "unknown"),
    ],
)
def test_the_effect_decides_what_is_retried(effect, error, attempts, outcome):
    keys = []

    @tool(effect=effect)
    def act(ctx: Context[None]):
        keys.append(ctx.idempotency_key)
        raise error

    assert outcomes(play([act], call("act"))) == [outcome]
    assert keys == keys[:1] * attempts


def test_a_retry_that_succeeds_is_a_success():
    errors = [ConnectionResetError()]

    @tool(effect="read")
    def flaky():
        if errors:
            raise errors.pop()
        return "fine"

    assert told(play([flaky], call("flaky"))) == ["fine"]


@pytest.mark.parametrize(("effect", "outcome"), [("read", "error"), ("write", "unknown")])
def test_an_async_tool_is_cancelled_at_its_timeout(effect, outcome):
    run = play([tool(forever, effect=effect, timeout=0.01)], call("forever"))
    assert outcomes(run) == [outcome]
    assert "timed out after 0.01 s" in told(run)[0]


def test_a_timed_out_thread_holds_its_resource_across_turns():
    release, log = threading.Event(), []

    @tool(resource="card:{card}", timeout=0.02)
    def charge(card: str):
        release.wait(10)
        log.append("charged")

    @tool(resource="card:{card}")
    async def close(card: str):
        log.append(f"closed {card}")
        await asyncio.sleep(0.02)
        release.set()

    run = play([charge, close], call("charge", card="a"), [call("close", card=c) for c in "ab"])
    assert outcomes(run) == ["ok", "ok", "ok"]  # the first returned late
    assert "may still complete" in told(run)[0]
    assert log == ["closed b", "charged", "closed a"]


def test_a_call_behind_a_stuck_thread_gives_up_at_its_own_timeout():
    release = threading.Event()

    @tool(timeout=0.01)
    def stick(n: int):
        release.wait(10)

    run = play([stick], call("stick", n=1), call("stick", n=2))
    release.set()
    assert outcomes(run) == ["unknown", "skipped"]
    assert "still running" in told(run)[1]


def test_a_rate_is_shared_by_runs(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock, starts, sleep = Clock(), [], asyncio.sleep

    async def skip_ahead(seconds):
        clock.now += seconds
        await sleep(0)

    monkeypatch.setattr(execution, "time", clock)
    monkeypatch.setattr(asyncio, "sleep", skip_ahead)
    ping = tool(lambda: starts.append(clock.now), name="ping", rate="2/minute")
    play([ping], [call("ping")] * 3)
    play([ping], [call("ping")] * 2)
    assert starts == [0, 0, 60, 60, 120]


def test_a_task_group_that_fails_is_the_tools_own_failure():
    async def refuse():
        raise ToolError("No such shelf.")

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    assert told(play([fan_out], call("fan_out"))) == ["No such shelf."]


def test_neither_a_retry_nor_the_record_sees_what_a_tool_did_to_its_arguments():
    class Parcel(BaseModel):
        ids: list[int]

    seen = []

    @tool(effect="idempotent", retries=1)
    def send(ids: list[int], parcel: Parcel):
        seen.append((ids.pop(), parcel.ids.pop()))
        raise ConnectionResetError

    run = play([send], call("send", ids=[1, 2], parcel={"ids": [3, 4]}))
    assert seen == [(2, 4), (2, 4)]
    assert run.calls[0].arguments == {"ids": [1, 2], "parcel": Parcel(ids=[3, 4])}


def test_lazy_parts_of_a_result_are_read_on_the_tools_thread_and_kept():
    def rows():
        home = threading.get_ident()
        return {"rows": (threading.get_ident() == home for _ in range(2))}

    def count():
        yield 1

    run = play([rows, count], [call("rows"), call("count")])
    assert [c.value for c in run.calls] == [{"rows": [True, True]}, [1]]


def test_a_timed_out_idempotent_thread_is_run_again_only_once_it_has_ended():
    log = []

    @tool(effect="idempotent", timeout=0.1)
    def put():
        log.append("start")
        time.sleep(0.2 if len(log) == 1 else 0)
        log.append("end")

    assert outcomes(play([put], call("put"))) == ["ok"]
    assert log[:4] == ["start", "end"] * 2
