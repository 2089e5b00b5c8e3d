"""Guards that matter only at an unlucky moment: a power cut, a crash, a late decision."""

import sqlite3
import threading
import time
from contextlib import closing

import pytest
from play import outcomes, play

from callsheet import Agent, Store, ToolError, tool
from callsheet.journal.opening import open_storage
from callsheet.testing import ScriptedModel, call


class Proxy:
    """Passes on to `inner` whatever a subclass does not define."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.fixture
async def storage(store):
    storage = open_storage(store)
    yield storage
    await storage.aclose()


def as_if_killed_now(store):
    """Copy what is committed so far, which is what a process killed now would leave behind."""
    copy = store.with_name("killed.db")
    with closing(sqlite3.connect(store)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy


def resume_after_a_crash(store, was, now):
    """Crash inside a tool whose effect is `was`, and resume with the tool `now` in its place."""
    copies = []
    dying = tool(lambda: copies.append(as_if_killed_now(store)), name=now.name, effect=was)
    run = play([dying], call(now.name), store=store)
    with Agent(ScriptedModel("Done."), [now], store=copies[0]) as agent:
        return agent.resume(run.id)


def approve_all(agent, run):
    for pending in run.pending:
        agent.approve(run, pending.id)


class SyncWatchingLease(Proxy):
    """Counts the records that a power cut would lose."""

    appended = synced = 0

    def append(self, record):
        self.inner.append(record)
        self.appended += 1

    async def commit(self, *, sync=False):
        covered = self.appended
        await self.inner.commit(sync=sync)
        if sync:
            self.synced = max(self.synced, covered)


class SyncWatchingStorage(Proxy):
    async def acquire(self, *args, **options):
        self.lease = SyncWatchingLease(await self.inner.acquire(*args, **options))
        return self.lease

    @property
    def unsynced(self):
        return self.lease.appended - self.lease.synced


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_a_write_starts_only_once_its_start_would_outlast_a_power_cut(storage, store, effect):
    watched, seen = SyncWatchingStorage(storage), []

    @tool(effect=effect)
    def pay():
        seen.append((watched.unsynced, as_if_killed_now(store)))

    run = await Agent(ScriptedModel(call("pay"), "Done."), [pay], store=watched).arun("Go.")
    [(unsynced, copy)] = seen
    assert unsynced == 0
    async with Store(copy) as found:
        assert (await found.aexport(run.id))["records"][-1]["$kind"] == "Started"


async def test_the_model_hears_of_a_write_only_once_its_result_would_outlast_a_power_cut(storage):
    watched, appended = SyncWatchingStorage(storage), []

    def pay():
        appended.append(watched.lease.appended)

    def answer(request):
        assert watched.lease.synced > appended[0]
        return "Done."

    run = await Agent(ScriptedModel(call("pay"), answer), [pay], store=watched).arun("Go.")
    assert run.output == "Done."


async def test_a_crash_just_after_a_key_is_claimed_leaves_a_call_that_can_use_it(
    storage, store, ledger
):
    copies = []

    class KilledAfterClaim(Proxy):
        async def claim(self, *args, **options):
            is_claimed = await self.inner.claim(*args, **options)
            copies.append(as_if_killed_now(store))
            return is_claimed

    @tool(once="{order}")
    def pay(order: str):
        ledger.append(order)

    model = ScriptedModel(call("pay", order="a"), "Done.")
    run = await Agent(model, [pay], store=KilledAfterClaim(storage)).arun("Go.")
    ledger.clear()  # the copy is from before the payment
    async with Agent(ScriptedModel("Done."), [pay], store=copies[0]) as agent:
        assert (outcomes(await agent.aresume(run.id)), ledger) == (["ok"], ["a"])


def test_an_approval_that_expires_while_its_call_waits_for_its_turn_is_void(ledger, monkeypatch):
    clock = time.time

    @tool(approval=True)
    def pay(order: str):
        ledger.append(order)
        monkeypatch.setattr(time, "time", lambda: clock() + 120)

    model = ScriptedModel([call("pay", order=order) for order in "ab"], "Done.")
    agent = Agent(model, [pay], approval_expiry=60)
    run = agent.run("Go.")
    approve_all(agent, run)
    run = agent.resume(run)
    assert (outcomes(run), ledger) == (["ok", "denied"], ["a"])
    assert "expired" in run.calls[1].reason


@pytest.fixture
def pay_before_and_after(ledger):
    """One tool, before and after it gains a parameter."""

    def before(cents: int):
        ledger.append(cents)

    def after(cents: int, currency: str = "EUR"):
        ledger.append((cents, currency))

    return [tool(function, name="pay", approval=True) for function in (before, after)]


def test_an_approval_does_not_cover_a_parameter_added_since(pay_before_and_after, store, ledger):
    before, after = pay_before_and_after
    with Agent(ScriptedModel(call("pay", cents=5)), [before], store=store) as agent:
        run = agent.run("Go.")
        approve_all(agent, run)
    with Agent(ScriptedModel("Done."), [after], store=store) as agent:
        run = agent.resume(run.id)
        assert (run.status, ledger) == ("waiting", [])
        assert run.pending[0].arguments == {"cents": 5, "currency": "EUR"}
        approve_all(agent, run)
        assert (agent.resume(run).status, ledger) == ("done", [(5, "EUR")])


async def test_a_late_copy_of_an_approval_does_not_answer_the_calls_next_request(
    pay_before_and_after, storage, ledger
):
    decisions = []

    class KeepsDecisions(Proxy):
        async def decide(self, run_id, decide):
            def keep(records):
                decisions.append(decide(records))
                return decisions[-1]

            return await self.inner.decide(run_id, keep)

    before, after = pay_before_and_after
    agent = Agent(ScriptedModel(call("pay", cents=5)), [before], store=KeepsDecisions(storage))
    run = await agent.arun("Go.")
    await agent.aapprove(run.id, run.pending[0].id)
    agent = Agent(ScriptedModel("Done."), [after], store=storage)
    assert (await agent.aresume(run.id)).status == "waiting"

    await storage.decide(run.id, lambda records: decisions[0])
    assert len((await agent.aload(run.id)).pending) == 1
    assert ((await agent.aresume(run.id)).status, ledger) == ("waiting", [])


def test_an_approved_call_waits_again_if_an_identical_one_has_since_ended_unknown(ledger):
    @tool(approval=True)
    def pay():
        ledger.append("sent")
        raise TimeoutError

    agent = Agent(ScriptedModel([call("pay")] * 2, "Done."), [pay])
    run = agent.run("Go.")
    assert len(run.pending) == 2
    approve_all(agent, run)
    run = agent.resume(run)
    assert (outcomes(run), ledger) == (["unknown", None], ["sent"])
    assert "may have taken effect" in run.pending[0].reason


@pytest.mark.parametrize(
    ("was", "now", "outcome", "reruns"),
    [
        ("write", "idempotent", "unknown", 0),
        ("write", "read", "unknown", 0),
        ("idempotent", "write", "unknown", 0),
        ("idempotent", "idempotent", "ok", 1),
    ],
)
def test_a_crashed_call_is_not_rerun_if_it_was_or_has_become_a_write(
    store, ledger, was, now, outcome, reruns
):
    pay = tool(lambda: ledger.append("sent"), name="pay", effect=now)
    assert (outcomes(resume_after_a_crash(store, was, pay)), len(ledger)) == ([outcome], reruns)


def test_a_crashed_call_that_is_no_longer_authorized_is_unknown_and_not_denied(store, ledger):
    @tool(effect="idempotent", authorize=lambda call: False)
    def pay():
        ledger.append("sent")

    assert (outcomes(resume_after_a_crash(store, "idempotent", pay)), ledger) == (["unknown"], [])


def test_a_rerun_that_fails_does_not_show_that_the_crashed_attempt_did(store, ledger):
    @tool(effect="idempotent")
    def pay():
        ledger.append("sent")
        raise ValueError("The account is closed.")

    run = resume_after_a_crash(store, "idempotent", pay)
    assert (outcomes(run), ledger) == (["unknown"], ["sent"])


def test_reconcile_cannot_rule_out_a_write_whose_thread_is_still_running():
    may_return = threading.Event()

    def not_found(call):
        raise ToolError("No such payment.")

    @tool(timeout=0.1, reconcile=not_found)
    def pay():
        may_return.wait()

    try:
        assert outcomes(play([pay], call("pay"))) == ["unknown"]
    finally:
        may_return.set()
