"""Deploys, restarts and what Temporal bills, on real servers."""

import asyncio
import time
from datetime import timedelta

import pytest

pytest.importorskip("temporalio")

from temporalio import activity

from callsheet import Agent, Limits, ProviderError, tool
from callsheet.fleet import activities, workflow
from callsheet.journal import encoding
from callsheet.journal.records import Resumed
from callsheet.store import Store
from callsheet.testing import ScriptedModel, call

pytestmark = pytest.mark.slow


async def until_logged(caplog, text):
    while text not in caplog.text:  # noqa: ASYNC110
        await asyncio.sleep(0.02)


def refund(version):
    @tool(approval=True, version=version, migrate=lambda _, arguments: arguments)
    def refund() -> int:
        """Refund."""
        return version

    return refund


async def approved_by_newer_code(s):
    newer = Agent(ScriptedModel(call("refund")), [refund(2)], store=s.store)
    run = await newer.arun("Go")
    await newer.aapprove(run, run.pending[0].id)
    await s.fleet.aresume(run.id)
    return run.id


@pytest.mark.parametrize("old_tools", [[refund(1)], []])
async def test_an_old_worker_leaves_a_newer_call_for_a_new_one(site, caplog, old_tools):
    old = site(tools=old_tools)
    new = site("Refunded.", tools=[refund(2)], queue=old.queue.name)
    run_id = await approved_by_newer_code(old)
    async with old.worker():
        await until_logged(caplog, "left for a newer worker")
    async with new.worker():
        run = await new.fleet.aresult(run_id)
    assert (run.output, run.calls[0].value) == ("Refunded.", 2)


async def test_a_call_that_no_worker_can_run_stops_its_run_in_the_end(site, monkeypatch):
    monkeypatch.setattr(activities, "_LONGEST_DEPLOY", timedelta(0))
    s = site(tools=[refund(1)])
    run_id = await approved_by_newer_code(s)
    async with s.worker():
        run = await s.fleet.aresult(run_id)
    assert "Use newer code" in run.reason and run.calls[0].outcome is None


async def test_an_old_worker_leaves_a_newer_record_for_a_new_one(site, caplog, monkeypatch):
    s = site("Done.")
    run_id = await s.fleet.asubmit("Go")
    lease = await s.queue.store.acquire(run_id, new=False)
    lease.append(Resumed(has_deps=False, keeps_limits=True))
    await lease.release()
    with monkeypatch.context() as as_if_older:
        as_if_older.delitem(encoding._field_builders(Resumed), "keeps_limits")
        async with s.worker():
            await until_logged(caplog, "from a newer callsheet")
    async with s.worker():
        assert (await s.fleet.aresult(run_id)).output == "Done."


async def test_limits_hold_across_a_retry_and_a_hand_over(site):
    overload = ProviderError("Overloaded", retryable=True, retry_after=0.01)
    s = site(call("slow"), call("slow"), overload, call("slow"), "Unasked.", limits=Limits(calls=2))
    async with s.worker() as drain:
        run_id = await s.fleet.asubmit("Go")
        await s.entered.wait()
        drain.set()
        await s.attempt.worker_shutdown_event.wait()
    async with s.worker():
        run = await s.fleet.aresult(run_id)
    assert "limit of 2" in run.reason and s.effects == ["slow"] * 2


async def test_a_run_that_joins_without_its_deps_keeps_its_approved_call(site):
    s = site(call("pay"), "Paid.")
    run = await s.agent.arun("Go", deps="ada")
    await s.agent.aapprove(run, run.pending[0].id)
    async with s.worker():
        await s.fleet.aresume(run.id)
        run = await s.fleet.aresult(run.id)
        assert "`deps=`" in run.reason and run.calls[0].outcome is None
        await s.fleet.aresume(run.id, deps="ada")
        assert (await s.fleet.aresult(run.id)).output == "Paid."
    assert s.effects == ["ada"]


async def test_a_submission_and_a_follow_up_preload_the_tools_that_they_call_for(site):
    s = site("One.", "Two.", "Three.", tools=[refund(1).with_options(defer=True)])
    async with s.worker():
        first = await s.finish("I want a refund")
        second = await s.fleet.asubmit("Hello")
        await s.fleet.aresult(second)
        await s.fleet.aresume(second, "I want a refund")
        second = await s.fleet.aresult(second)
    for run, position in ((first, 0), (second, 2)):
        assert '"name":"refund"' in run.messages[position].text


@pytest.mark.parametrize("url", ["postgres_url", "pooled_url"])
async def test_clients_and_workers_wait_out_a_restart_of_the_database(site, postgres, request, url):
    async with Store(request.getfixturevalue(url)) as store:
        s = site(call("slow"), "Done.", "Done.", store=store)
        async with s.worker():
            first = await s.fleet.asubmit("Go")
            await s.entered.wait()
            await asyncio.to_thread(postgres.stop)
            try:
                waiting = asyncio.gather(s.fleet.aresult(first), s.finish("Go too"))
                assert not (await asyncio.wait([waiting], timeout=0.5))[0]
            finally:
                await asyncio.to_thread(postgres.start)
            s.leave.set()
            cut_off, other = await waiting
    assert (cut_off.output, other.output) == ("Done.", "Done.")
    assert (cut_off.calls[0].outcome, s.effects) == ("unknown", ["slow"])


@pytest.mark.parametrize("silence", [25, 2.5])
async def test_heartbeats_come_only_as_often_as_their_timeout_needs(site, monkeypatch, silence):
    beats = []
    monkeypatch.setattr(workflow, "_HEARTBEAT_TIMEOUT", timedelta(seconds=silence))
    monkeypatch.setattr(activity, "heartbeat", lambda: beats.append(time.monotonic()))
    s = site(call("slow"), "Done.")
    async with s.worker():
        began, run_id = time.monotonic(), await s.fleet.asubmit("Go")
        await s.entered.wait()
        while silence < 25 and len(beats) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        s.leave.set()
        await s.fleet.aresult(run_id)
    assert len(beats) <= (time.monotonic() - began) / (0.4 * silence)
