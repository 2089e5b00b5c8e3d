"""Talking to a fleet's runs, on real Temporal and PostgreSQL."""

import asyncio
import inspect

import pytest

from callsheet import Agent, Limits, Run, RunBusy, UsageError
from callsheet.fleet import Fleet
from callsheet.journal.records import Ended, StopRequested
from callsheet.runtime import runner
from callsheet.runtime.loop import STOPPED
from callsheet.testing import call

pytestmark = pytest.mark.slow


async def test_a_message_is_answered_once_while_a_call_goes_on_waiting(pg_site):
    s = pg_site(call("pay"), "You're welcome.", "Paid.")
    async with s.worker():
        run = await s.finish(deps="ada", labels={"user": "ada"})
        for _ in range(2):
            await s.fleet.asend(run, "Thanks!", id="m1")
        run = await s.fleet.aresult(run.id)
        assert (run.status, run.text, run.labels) == ("waiting", "You're welcome.", {"user": "ada"})
        with pytest.raises(RunBusy, match="use `send`"):
            await s.fleet.aresume(run.id, "Something else")
        await s.agent.aapprove(run, run.pending[0].id)
        assert (await s.fleet.aresult(run.id)).output == "Paid."
    assert s.effects == ["ada"]


@pytest.mark.parametrize("sender", ["fleet", "agent"])
async def test_a_message_wakes_a_run_whose_workflow_has_closed_with_its_deps(pg_site, sender):
    s = pg_site("Hello.", call("pay"), "Paid.", approver=lambda _: True)
    async with s.worker():
        run = await s.finish(deps="ada")
        await (await s.workflow(run.id)).result()
        await getattr(s, sender).asend(run.id, "Pay")
        assert (await s.fleet.aresult(run.id)).output == "Paid."
    assert s.effects == ["ada"]


async def test_a_message_brings_a_new_conversation_to_the_fleet(pg_site):
    s = pg_site(call("pay"), "Paid.", approver=lambda _: True)
    await runner.create(s.queue.store, "chat", {"user": "ada"})
    await s.fleet.asend("chat", "Pay", deps="ada")
    async with s.worker():
        assert (await s.fleet.aresult("chat")).output == "Paid."
    assert s.effects == ["ada"]


async def test_a_queue_takes_no_run_of_another(pg_site):
    from callsheet.fleet.relay import Relay

    s, other = pg_site("Hello."), pg_site()
    async with s.worker():
        run = await s.finish()
    await s.agent.asend(run, "More")
    await Relay(other.queue).step()
    assert await other.queue.lacks(run.id)


async def test_a_message_renews_the_limits(pg_site):
    s = pg_site("One.", "Two.", limits=Limits(turns=1))
    async with s.worker():
        run = await s.finish()
        await s.fleet.asend(run, "More")
        assert (await s.fleet.aresult(run.id)).output == "Two."


@pytest.mark.parametrize("settler", ["fleet", "agent"])
async def test_a_result_wakes_a_run(pg_site, settler):
    s = pg_site(call("export"), "Exported.")
    async with s.worker():
        run = await s.finish()
        await getattr(s, settler).asettle(run, run.pending[0].id, value="file.csv")
        run = await s.fleet.aresult(run.id)
    assert (run.output, run.calls[0].value) == ("Exported.", "file.csv")


async def test_the_timeout_of_a_pending_call_fires_and_renews_no_limit(pg_site):
    s = pg_site(call("export", timeout=0.3), "Unasked.", limits=Limits(turns=1))
    async with s.worker():
        run_id = await s.fleet.asubmit("Go")
        await (await s.workflow(run_id)).result()
    run = await s.agent.aload(run_id)
    assert (run.calls[0].outcome, run.reason) == ("unknown", "reached the limit of 1 turns")


async def test_a_stop_lets_a_write_finish_and_a_message_goes_on(pg_site):
    s = pg_site(call("slow"), "Again.")
    async with s.worker():
        run_id = await s.fleet.asubmit("Go")
        await s.entered.wait()
        await s.fleet.astop(run_id)
        s.leave.set()
        run = await s.fleet.aresult(run_id)
        assert (run.reason, run.calls[0].outcome, len(s.model.requests)) == (STOPPED, "ok", 1)
        await s.fleet.asend(run, "Go on")
        assert (await s.fleet.aresult(run_id)).output == "Again."


@pytest.mark.parametrize("is_heard", [True, False])
async def test_a_run_that_is_stopped_in_the_queue_stays_so(pg_site, is_heard):
    s = pg_site("Unasked.")
    run_id = await s.fleet.asubmit("Go")
    if is_heard:
        await s.fleet.astop(run_id)
    else:  # its worker hands it over just as the request comes
        lease = await s.queue.store.acquire(run_id, new=False)
        await s.queue.store.decide(run_id, lambda _: StopRequested())
        lease.append(Ended("stopped", "queued for a worker"))
        await lease.release()
    async with s.worker():
        await (await s.workflow(run_id)).result()
    assert ((await s.fleet.aresult(run_id)).reason, s.model.requests) == (STOPPED, [])


async def test_cancel_withdraws_a_call_that_the_conversation_has_passed(pg_site):
    s = pg_site(call("pay"), "You're welcome.")
    async with s.worker():
        run = await s.finish()
        await s.fleet.asend(run, "Thanks!")
        await s.fleet.aresult(run.id)
        run = await s.fleet.acancel(run.id)
    assert (run.reason, run.pending, run.calls[0].outcome) == ("cancelled", [], "skipped")


async def test_follow_waits_for_a_worker_and_goes_on_from_a_position(pg_site):
    s = pg_site(call("slow"), "Done.")
    s.leave.set()
    run_id = await s.fleet.asubmit("Go")

    async def follow(source, after=0):
        return [item async for item in source.afollow(run_id, after=after)]

    early = asyncio.create_task(follow(s.fleet))
    async with s.worker():
        *events, run = await early
    assert isinstance(run, Run) and run.output == "Done."
    assert events == (await follow(s.agent))[:-1]
    assert events[2:] == (await follow(s.fleet, after=2))[:-1]


async def test_a_repeated_submission_needs_the_same_labels(pg_site):
    s = pg_site()
    await s.fleet.asubmit("Go", run_id="r", labels={"user": "ada"})
    with pytest.raises(UsageError, match="exists already"):
        await s.fleet.asubmit("Go", run_id="r", labels={"user": "eve"})


@pytest.mark.parametrize("name", ["send", "stop", "follow", "settle"])
def test_the_fleet_takes_what_the_agent_takes(name):
    for method in (name, f"a{name}"):
        agents, fleets = (inspect.signature(getattr(c, method)).parameters for c in (Agent, Fleet))
        assert [(p.name, p.kind, p.default) for p in agents.values()] == [
            (p.name, p.kind, p.default) for p in fleets.values() if p.name != "deps"
        ]
