"""A fleet's runs in the real `callsheet ui`, on PostgreSQL."""

import pytest
from console import console_of

from callsheet.testing import call

pytestmark = pytest.mark.slow


async def test_a_fleets_runs_are_followed_answered_and_stopped(pg_site, postgres_url):
    def statuses():
        return {run["id"]: run["status"]["badge"] for run in viewer.get("runs")["runs"]}

    s = pg_site(call("slow"), call("pay"), call("export"), "Done.")
    for run_id in ("unwanted", "r"):
        await s.fleet.asubmit("Go", run_id=run_id)
    with console_of(postgres_url) as viewer:
        assert (statuses(), viewer.cards()) == ({"unwanted": "queued", "r": "queued"}, [])
        viewer.ask("/api/stop", {"id": "unwanted"})
        async with s.worker():
            await s.entered.wait()
            assert (viewer.rows("r")[-1]["badges"], viewer.cards()) == (["running"], [])
            s.leave.set()
            for need in ("approval", "result"):  # each answer alone wakes the run
                await s.fleet.aresult("r")
                (card,) = viewer.cards(need=need)
                assert viewer.answer(card, text="3 rows")["stands"]
            run = await s.fleet.aresult("r")
            await (await s.workflow("unwanted")).result()
        assert statuses() == {"unwanted": "stopped", "r": "done"}
    assert [each.value for each in run.calls] == ["written", "SECRET receipt", "3 rows"]
