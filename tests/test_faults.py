import asyncio
import threading
from decimal import Decimal

import pytest

from callsheet import Agent, Context, Hook, Limits, UsageError, tool
from callsheet.testing import Crash, ScriptedModel, call, crashes

REFUND = call("refund", order="A")


def refunder(refunds, **options):
    @tool(**options)
    def refund(order: str) -> Decimal:
        """Refund an order."""
        refunds.append(order)
        return Decimal("9.50")

    return refund


def play(*steps, approve=None, limits=None, **options):
    """By where it crashed: the run, and how many refunds were made."""
    model, seen = ScriptedModel(*steps), {}
    with model:
        for crash in crashes():
            refunds = []
            agent = Agent(model, [refunder(refunds, **options)], store=crash.store, limits=limits)
            run = crash.run(agent, "Refund A", approve=approve)
            seen[repr(crash)] = run, len(refunds)
    return seen


def test_a_write_is_crashed_before_and_after_each_commit():
    seen = play(REFUND, "Done.")
    assert {run.output for run, _ in seen.values()} == {"Done."}
    assert [(where, run.calls[0].outcome, made) for where, (run, made) in seen.items()] == [
        ("<Crash 1: before committing the conversation so far>", "ok", 1),
        ("<Crash 2: after committing the conversation so far>", "ok", 1),
        ("<Crash 3: before committing the start of refund>", "ok", 1),
        ("<Crash 4: after committing the start of refund>", "unknown", 0),
        ("<Crash 5: before committing the result of refund>", "unknown", 1),
        ("<Crash 6: after committing the result of refund>", "ok", 1),
        ("<Crash 7: before committing the conversation so far>", "ok", 1),
        ("<Crash 8: after committing the conversation so far>", "ok", 1),
        ("<Crash 9: before committing that the run is done>", "ok", 1),
        ("<Crash 10: after committing that the run is done>", "ok", 1),
        ("<Crash 11: not reached>", "ok", 1),
    ]


def test_it_catches_a_tool_wrongly_declared_idempotent():
    seen = play(REFUND, "Done.", effect="idempotent")
    assert [where for where, (_, made) in seen.items() if made > 1] == [
        "<Crash 5: before committing the result of refund>"
    ]


def test_a_tool_that_honours_its_key_takes_effect_exactly_once():
    @tool(effect="idempotent")
    def refund(ctx: Context[set], order: str) -> None:
        """Refund an order."""
        ctx.deps.add(ctx.idempotency_key)

    for crash in crashes():
        keys = set()
        agent = Agent(ScriptedModel(REFUND, "Done."), [refund], store=crash.store)
        assert crash.run(agent, "Refund A", deps=keys).calls[0].outcome == "ok"
        assert len(keys) == 1, crash


def test_live_values_die_with_the_process():
    values = [run.calls[0].value for run, _ in play(REFUND, "Done.").values()]
    assert (values[5], values[-1]) == ("9.50", Decimal("9.50"))


@pytest.mark.parametrize(("verdict", "counts"), [(True, {0, 1}), (False, {0})])
def test_approvals_are_played(verdict, counts):
    seen = play(REFUND, "Done.", approval=True, approve=lambda call: verdict)
    assert {run.status for run, _ in seen.values()} == {"done"}
    assert {made for _, made in seen.values()} == counts
    assert any("the run is waiting" in where for where in seen)


def test_with_nobody_to_approve_the_run_waits():
    seen = play(REFUND, approval=True)
    assert {(run.status, made) for run, made in seen.values()} == {("waiting", 0)}


def test_a_run_that_had_stopped_is_not_resumed():
    seen = play(REFUND, "Done.", limits=Limits(turns=1))
    [run] = [run for where, (run, _) in seen.items() if "after committing that the" in where]
    assert run.status == "stopped"


async def test_no_tool_starts_and_no_hook_runs_between_the_crash_and_the_recovery():
    @tool(effect="read")
    async def look(ctx: Context[list], order: str) -> None:
        """Look at an order."""
        ctx.deps.append(crash.store.is_dead)
        await asyncio.sleep(0)

    @tool(resource="{order}")
    async def refund(ctx: Context[list], order: str) -> None:
        """Refund an order."""
        await look(ctx, order)

    calls = [call(name, order=order) for name in ("look", "refund", "look") for order in "AB"]
    hook = Hook(after=lambda call, ctx: ctx.deps.append(crash.store.is_dead))
    for crash in crashes():
        was_dead = []
        agent = Agent(ScriptedModel(calls, "Ok."), [look, refund], hooks=[hook], store=crash.store)
        run = await crash.arun(agent, "Refund both", deps=was_dead)
        assert run.output == "Ok."
        assert set(was_dead) == {False}, crash


def test_a_thread_that_outlives_the_crash_ends_before_the_recovery(monkeypatch):
    began, revived, order = threading.Event(), threading.Event(), []

    @tool(resource="slow")
    def slow() -> None:
        """Outlast the crash."""
        began.set()
        revived.wait(10)
        order.append("effect")

    @tool(resource="quick")
    def quick() -> None:
        """End while the other runs."""
        began.wait(10)

    crash = Crash(7)
    revive = crash.store.revive
    monkeypatch.setattr(crash.store, "revive", lambda: (revive(), revived.set()))
    model = ScriptedModel([call("slow"), call("quick")], "Done.")
    hook = Hook(after=lambda call: order.append(call.outcome))
    crash.run(Agent(model, [slow, quick], hooks=[hook], store=crash.store), "Go")
    assert "before committing the result of quick" in repr(crash)
    assert order == ["effect", "unknown", "unknown"]


def test_a_once_key_holds_across_the_runs_of_one_crash():
    model, places = ScriptedModel(REFUND, "Done."), []
    for crash in crashes():
        refunds = []
        agent = Agent(model, [refunder(refunds, once="{order}")], store=crash.store)
        crash.run(agent, "Refund A")
        crash.run(agent, "Refund A, I said")
        assert len(refunds) <= 1, crash
        places.append(repr(crash))
    assert any("once= key" in place for place in places)


def test_an_agent_on_another_store_is_refused():
    with pytest.raises(UsageError, match=r"store=crash\.store"):
        next(crashes()).run(Agent(ScriptedModel("Hi.")), "Hi")


def test_a_loop_that_runs_nothing_is_refused():
    with pytest.raises(UsageError, match=r"crash\.run"):
        list(crashes())
