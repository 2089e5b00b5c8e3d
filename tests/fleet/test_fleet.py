"""Workers in this process, a real Temporal server, and a SQLite store."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

pytest.importorskip("temporalio")

from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from callsheet import (
    Agent,
    CallsheetError,
    Limits,
    ProviderError,
    RunBusy,
    UsageError,
)
from callsheet.fleet import Fleet
from callsheet.fleet.relay import Relay
from callsheet.fleet.workflow import Order
from callsheet.store import Store
from callsheet.testing import ScriptedModel, call


async def test_a_run_is_submitted_once_however_often_and_takes_a_follow_up(site):
    s = site("One.", "Two.")
    await asyncio.gather(*(s.fleet.asubmit("Go", run_id="r") for _ in range(3)))
    assert (await s.agent.aload("r")).reason == "queued for a worker"
    async with s.worker():
        assert (await s.fleet.aresult("r")).output == "One."
        await (await s.workflow("r")).result()
        assert (await s.finish(run_id="r")).output == "One."
    with pytest.raises(UsageError, match="exists already"):
        await s.fleet.asubmit("Something else", run_id="r")
    for _ in range(2):
        await s.fleet.aresume("r", "More")
    async with s.worker():
        run = await s.fleet.aresult("r")
    assert [message.text for message in run.messages] == ["Go", "One.", "More", "Two."]


async def test_a_decision_in_the_store_wakes_a_run_and_deps_are_rebuilt(site):
    async def factory(value):
        return f"user {value['id']}"

    s = site(call("pay"), "Paid.")
    async with s.worker(factory):
        run = await s.finish(deps={"id": 7})
        with pytest.raises(RunBusy, match="Decide its pending calls"):
            await s.fleet.aresume(run.id, "And another thing")
    await s.agent.aapprove(run.id, run.pending[0].id)  # while there is no worker to hear of it
    async with s.worker(factory):
        events = [type(event).__name__ async for event in s.fleet.astream(run.id)]
    assert events == ["Replied", "CallWaiting", "CallStarted", "CallFinished", "Replied", "Run"]
    assert s.effects == ["user 7"]


async def test_a_waiting_run_holds_no_worker(site):
    s = site(call("pay"), "Second.", "First.")
    async with s.worker(runs=1):
        first = await s.finish()
        assert (await s.finish()).output == "Second."
        await s.agent.aapprove(first, first.pending[0].id)
        assert (await s.fleet.aresult(first.id)).output == "First."


async def test_a_signal_that_fails_is_sent_again_after_a_growing_pause(site, monkeypatch):
    s, clock, sent = site(call("pay")), SimpleNamespace(monotonic=lambda: now), []
    run = await s.agent.arun("Go")
    await s.agent.aapprove(run, run.pending[0].id)

    async def refuse(*_, **__):
        sent.append(now)
        raise RPCError("Workflow is busy.", RPCStatusCode.RESOURCE_EXHAUSTED, b"")

    monkeypatch.setattr(WorkflowHandle, "signal", refuse)
    monkeypatch.setattr("callsheet.fleet.relay.time", clock)
    relay = Relay(s.queue)
    for now in range(20):  # noqa: B007
        with suppress(CallsheetError):
            await relay.step()
    assert sent == [0, 3, 8, 17]


async def test_runs_of_no_fleet_do_not_starve_the_relay(site, monkeypatch):
    monkeypatch.setattr("callsheet.fleet.relay._BATCH", 2)
    s = site(*[call("pay")] * 8, "Paid.")
    for _ in range(7):
        local = await s.agent.arun("Go")
        await s.agent.aapprove(local, local.pending[0].id)
    async with s.worker():
        run = await s.finish(deps="fleet")
        await s.agent.aapprove(run, run.pending[0].id)
        assert (await s.fleet.aresult(run.id)).output == "Paid."
    assert s.effects == ["fleet"]


async def test_an_expiry_wakes_a_run(site):
    s = site(call("pay"), "Too late.", approval_expiry=0.5)
    async with s.worker():
        run_id = await s.fleet.asubmit("Go")
        await (await s.workflow(run_id)).result()
    run = await s.agent.aload(run_id)
    assert (run.output, run.calls[0].outcome, s.effects) == ("Too late.", "denied", [])


async def test_passing_failures_are_retried_and_temporal_sees_no_text(site):
    passing = ProviderError("SECRET overload", retryable=True, retry_after=0.01)
    s = site(passing, "SECRET answer", ProviderError("SECRET key", kind="auth"), "Again.")
    async with s.worker():
        run = await s.finish("SECRET prompt", deps="shown")
        assert run.output == "SECRET answer"
        first = await s.workflow(run.id)
        await first.result()
        events = list((await first.fetch_history()).events)
        await s.fleet.aresume(run.id, "SECRET follow-up")
        assert "SECRET key" in (await s.fleet.aresult(run.id)).reason
        with pytest.raises(WorkflowFailureError):
            await first.result()
        events += (await first.fetch_history()).events
        await s.fleet.aresume(run.id)
        assert (await s.fleet.aresult(run.id)).output == "Again."
    history = b"".join(event.SerializeToString() for event in events)
    assert b"shown" in history and b"ProviderError" in history and b"SECRET" not in history


async def test_a_failing_factory_stops_the_run_with_its_reason(site):
    s = site("Done.")
    async with s.worker({"known": 1}.__getitem__):
        run = await s.finish(deps="stranger")
        assert run.status == "stopped" and "KeyError" in run.reason
        await s.fleet.aresume(run.id, deps="known")
        assert (await s.fleet.aresult(run.id)).output == "Done."


async def test_a_run_that_another_caller_holds_is_tried_again(site):
    s = site("Done.")
    run_id = await s.fleet.asubmit("Go")
    lease, workflow = await s.queue.store.acquire(run_id, new=False), await s.workflow(run_id)
    async with s.worker():
        while "RunBusy" not in str((await workflow.describe()).raw_description):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        await lease.release()
        assert (await s.fleet.aresult(run_id)).output == "Done."


async def test_late_work_does_not_renew_a_limit(site):
    s = site(call("slow"), "Unasked.", limits=Limits(turns=1))
    s.leave.set()
    async with s.worker():
        run = await s.finish()
        await (await s.queue.start(Order(run.id), "wake")).result()
    assert "limit of 1 turns" in (await s.agent.aload(run.id)).reason
    assert len(s.model.requests) == 1


async def test_a_drain_records_the_running_call_and_another_worker_goes_on(site):
    s = site(call("slow"), "Done.")
    async with s.worker() as drain:
        run_id = await s.fleet.asubmit("Go")
        await s.entered.wait()
        drain.set()
        await s.attempt.worker_shutdown_event.wait()
    run = await s.agent.aload(run_id)
    assert (run.reason, run.calls[0].outcome) == ("queued for a worker", "ok")
    async with s.worker():
        assert (await s.fleet.aresult(run_id)).output == "Done."
    assert s.effects == ["slow"]


async def test_a_missed_heartbeat_neither_cancels_nor_repeats(site, monkeypatch):
    monkeypatch.setattr("callsheet.fleet.activities._HEARTBEAT_SHARE", 0.01)
    s = site(call("slow"), "Done.")
    async with s.worker():
        run_id = await s.fleet.asubmit("Go")
        await s.entered.wait()
        # As after a silence, Temporal gives up on the attempt while it is still running.
        token = s.attempt.info().task_token
        client = await s.queue.client()
        await client.get_async_activity_handle(task_token=token).fail(TimeoutError())
        await s.attempt.cancelled_event.wait()
        s.leave.set()
        run = await s.fleet.aresult(run_id)
    assert (run.output, run.calls[0].outcome, s.effects) == ("Done.", "ok", ["slow"])


@pytest.mark.parametrize(("name", "outcome"), [("slow", "unknown"), ("pay", "skipped")])
async def test_cancel_stops_a_run_until_a_client_resumes_it(site, name, outcome):
    s = site(call(name), "Done.")
    async with s.worker():
        run_id = await s.fleet.asubmit("Go", run_id="r")
        await (s.entered.wait() if name == "slow" else s.fleet.aresult(run_id))
        run = await s.fleet.acancel(run_id)
        assert (run.reason, run.calls[0].outcome, run.pending) == ("cancelled", outcome, [])
        assert (await s.finish(run_id="r")).reason == "cancelled"
        await s.fleet.aresume(run_id)
        assert (await s.fleet.aresult(run_id)).output == "Done."
        assert (await s.fleet.acancel(run_id)).status == "done"


async def test_cancel_withdraws_the_approved_call_of_a_run_that_failed(site):
    users = {"known": 1}
    s = site(call("pay"), "Not paid.")
    async with s.worker(users.__getitem__):
        run = await s.finish(deps="known")
        users.clear()
        await s.agent.aapprove(run, run.pending[0].id)
        assert "KeyError" in (await s.fleet.aresult(run.id)).reason
        run = await s.fleet.acancel(run.id)
        assert (run.reason, run.calls[0].outcome) == ("cancelled", "skipped")
        users["known"] = 1
        await s.fleet.aresume(run.id, "Never mind", deps="known")
        assert (await s.fleet.aresult(run.id)).output == "Not paid."
    assert s.effects == []


@pytest.mark.parametrize(("given", "used"), [(None, "first"), ("second", "second")])
async def test_resuming_a_waiting_run_keeps_its_deps_unless_others_are_given(site, given, used):
    s = site(call("pay"), "Paid.")
    async with s.worker():
        run = await s.finish(deps="first")
    await s.agent.aapprove(run, run.pending[0].id)
    await s.fleet.aresume(run.id, deps=given)
    async with s.worker():
        await s.fleet.aresult(run.id)
    assert s.effects == [used]


async def test_a_run_begun_elsewhere_is_not_awaited_until_it_is_resumed(site, impatient):
    s = site(call("pay"), "Paid.")
    run = await s.agent.arun("Go")
    await s.agent.aapprove(run, run.pending[0].id)
    with pytest.raises(CallsheetError, match="No worker will take"):
        await s.fleet.aresult(run.id)
    await s.fleet.aresume(run.id, deps="given")
    assert not await s.queue.lacks(run.id)
    async with s.worker():
        assert (await s.fleet.aresult(run.id)).output == "Paid."
    assert s.effects == ["given"]


async def test_a_worker_with_another_store_fails_the_client(site, tmp_path, impatient):
    s = site("Unasked.")
    async with Store(tmp_path / "other.db") as store:
        stranger = site(store=store, queue=s.queue.name)
        async with stranger.worker():
            with pytest.raises(CallsheetError, match="another store"):
                await s.finish(run_id="r")
            with pytest.raises(CallsheetError, match="failed to cancel"):
                await s.fleet.acancel("r")


async def test_a_silent_temporal_is_not_taken_to_have_lost_a_run(site, monkeypatch):
    async def refuse(*_, **__):
        raise RPCError("Down.", RPCStatusCode.UNAVAILABLE, b"")

    monkeypatch.setattr(WorkflowHandle, "describe", refuse)
    assert not await site().queue.lacks("r")


async def test_mistakes_are_refused_with_the_remedy(site):
    with pytest.raises(UsageError, match="store="):
        Fleet(Agent(ScriptedModel()))
    s = site()
    for deps in (object(), float("nan"), "x" * 20_000):
        with pytest.raises(UsageError, match="--deps"):
            await s.fleet.asubmit("Go", deps=deps)
    await s.fleet.asubmit("Go")
    for method in (s.fleet.aresult, s.fleet.acancel, s.fleet.aresume):
        with pytest.raises(UsageError, match="no run 'nope'"):
            await method("nope")
