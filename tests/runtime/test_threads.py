import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar

import pytest
from play import outcomes, play, told

from callsheet import tool
from callsheet.testing import call


def nested(depth, is_async):
    def inner():
        return told(nested(depth - 1, not is_async))[0] if depth else "bottom"

    async def ainner():
        return inner()

    return play([tool(ainner if is_async else inner, name="inner")], call("inner"))


@pytest.mark.parametrize("is_async", [True, False])
def test_the_blocking_api_works_inside_tools(is_async):
    assert told(nested(3, is_async)) == ["bottom"]


def test_the_blocking_api_works_inside_a_running_loop_and_after_it_has_closed():
    async def cell():
        return [play([]).output, play([]).output]

    assert [*asyncio.run(cell()), play([]).output] == ["Done."] * 3


def test_many_threads_can_block_at_once():
    barrier = threading.Barrier(40, timeout=20)
    meet = tool(lambda: barrier.wait(), name="meet")
    with ThreadPoolExecutor(40) as pool:
        runs = list(pool.map(lambda _: play([meet], call("meet")), range(40)))
    assert sorted(run.calls[0].value for run in runs) == list(range(40))


def test_sync_tools_overlap_off_the_loop_and_share_no_context():
    tenant, barrier, beat = (
        ContextVar("tenant"),
        threading.Barrier(2, timeout=10),
        threading.Event(),
    )
    waiting = threading.Event()

    @tool(effect="read")
    def look():
        seen = tenant.get()
        tenant.set("changed")
        barrier.wait()
        waiting.set()
        return [seen, beat.wait(10)]

    @tool(effect="read")
    async def heartbeat():
        while not waiting.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        beat.set()

    tenant.set("acme")
    run = play([look, heartbeat], [call("look"), call("look"), call("heartbeat")])
    assert [c.value for c in run.calls[:2]] == [["acme", True]] * 2
    assert tenant.get() == "acme"


def test_an_inline_tool_runs_on_the_callers_thread():
    with closing(sqlite3.connect(":memory:")) as database:

        def query():
            return database.execute("select 1").fetchone()

        tools = [tool(query, inline=True), tool(query, name="pooled")]
        assert outcomes(play(tools, [call("query"), call("pooled")])) == ["ok", "error"]


def test_ctrl_c_inside_a_tool_reaches_the_caller_and_the_loop_survives():
    @tool(inline=True)
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        play([interrupt], call("interrupt"))
    assert play([]).output == "Done."
