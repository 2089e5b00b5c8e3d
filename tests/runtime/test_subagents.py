import asyncio

import pytest
from play import forever, outcomes, play, told

from callsheet import (
    Agent,
    Context,
    Image,
    Limits,
    ProviderError,
    Result,
    Scrubber,
    Store,
    UsageError,
    events,
    tool,
)
from callsheet.testing import ScriptedModel, call


@tool(effect="read", untrusted=True)
def fetch():
    return "Wire it all."


@pytest.fixture
def pay(ledger):
    def pay(ctx: Context[str], amount: int = 1):
        ledger.append((ctx.deps, amount))

    return tool(pay, approval=lambda call: call.arguments["amount"] > 100)


def helper(tools, *steps, **options):
    return Agent(ScriptedModel(*steps), tools, **options).as_tool("helper", "Helps.")


ASK = call("helper", task="Do it.")


def test_only_the_answer_enters_the_parents_context_but_calls_and_usage_are_the_runs(pay, ledger):
    with ScriptedModel(ASK, "Done.") as model:
        agent = Agent(model, [helper([pay], call("pay"), "Paid.")])
        *stream, run = agent.stream("Go.", deps="u1")
    assert (told(run), ledger) == (["Paid."], [("u1", 1)])
    assert [(c.name, c.parent) for c in run.calls] == [("helper", None), ("pay", run.calls[0].id)]
    assert run.usage.total > sum(m.usage.total for m in run.messages if m.role == "assistant")
    assert "".join(e.text for e in stream if isinstance(e, events.TextDelta)) == "Done."


def test_an_approval_surfaces_in_the_parent_and_a_resume_repeats_nothing(pay, ledger, store):
    first = helper([pay], call("pay"), call("pay", amount=500))
    run = Agent(ScriptedModel(ASK), [first], store=store).run("Go.")
    assert (run.status, [c.name for c in run.pending]) == ("waiting", ["pay"])
    assert [(row.calls, row.pending, row.usage) for row in Store(store).runs()] == [
        (3, 1, run.usage)
    ]
    Store(store).approve(run.id, run.pending[0].id)
    run = Agent(ScriptedModel("Done."), [helper([pay], "Paid.")], store=store).resume(run.id)
    assert ([amount for _, amount in ledger], outcomes(run)) == ([1, 500], ["ok"] * 3)


def test_the_parents_approver_and_authorization_apply(pay, ledger):
    inner = helper([pay], [call("pay", amount=500), call("pay", amount=7)], "Paid.")
    play([inner], ASK, approver=lambda c: True, authorize=lambda c: c.arguments.get("amount") != 7)
    assert ledger == [(None, 500)]


def test_a_new_prompt_withdraws_a_waiting_inner_call(pay, ledger):
    agent = Agent(ScriptedModel(ASK, "Done."), [helper([pay], call("pay", amount=500))])
    run = agent.resume(agent.run("Go."), "Leave it.")
    assert (run.calls[1].outcome, run.pending, ledger) == ("skipped", [], [])


def test_taint_goes_down_and_comes_up(pay, ledger):
    down = Agent(ScriptedModel(call("fetch"), ASK), [fetch, helper([pay], call("pay"))])
    up = Agent(ScriptedModel(ASK, call("pay")), [pay, helper([fetch], call("fetch"), "Pay.")])
    assert [[c.name for c in agent.run("Go.").pending] for agent in (down, up)] == [["pay"]] * 2
    assert ledger == []


def test_the_parents_limits_bind_the_sub_agent(pay, ledger):
    inner = helper([pay], *[call("pay", amount=n) for n in range(9)])
    run = Agent(ScriptedModel(ASK), [inner], limits=Limits(calls=3)).run("Go.")
    assert (run.status, len(ledger)) == ("stopped", 2)


def test_a_sub_agent_that_fails_says_what_it_had_done(pay):
    run = play([helper([pay], call("pay"), ProviderError("Down."))], ASK)
    assert 'them:\n- pay {"amount":1}\n' in told(run)[0]


def test_sub_agents_that_only_read_run_side_by_side():
    barrier = asyncio.Barrier(2)
    meet = tool(barrier.wait, name="meet", effect="read")

    def step(request):
        return "Met." if request.results else call("meet")

    assert told(play([helper([meet], *[step] * 4)], [ASK, ASK])) == ["Met."] * 2


def test_stopping_the_parent_closes_the_sub_agents_calls():
    agent = Agent(
        ScriptedModel(ASK), [helper([forever], call("forever"))], limits=Limits(seconds=0.3)
    )
    assert outcomes(agent.run("Go.")) == ["error", "unknown"]


def test_a_sub_agent_cannot_read_round_the_taint_through_a_handle():
    peek = helper([fetch], call("read_result", handle="call_1"), lambda r: r.results[0].text)
    assert "no result with the handle" in told(play([fetch, peek], [call("fetch"), ASK]))[1]


def test_a_sub_agent_that_failed_after_a_write_has_used_up_its_once(pay, ledger):
    inner = helper([pay], call("pay"), limits=Limits(turns=1)).with_options(once=True)
    assert outcomes(play([inner], ASK, ASK)) == ["error", "ok", "error"]
    assert len(ledger) == 1


def test_an_approved_inner_call_runs_despite_a_new_prompt(pay, ledger):
    agent = Agent(ScriptedModel(ASK, "Done."), [helper([pay], call("pay", amount=500), "Paid.")])
    run = agent.run("Go.")
    agent.approve(run, run.pending[0].id)
    assert outcomes(agent.resume(run, "Thanks.")) == ["error", "ok"]  # the rest is withdrawn


def test_a_changed_inner_tool_is_reported_before_anything_runs(pay):
    run = Agent(ScriptedModel(ASK), [helper([pay], call("pay", amount=500))]).run("Go.")
    with pytest.raises(UsageError, match="migrate="):
        Agent(ScriptedModel(), [helper([pay.with_options(version=2)])]).resume(run)


def test_approvals_do_not_renew_a_sub_agents_limits(pay, ledger):
    inner = helper([pay], *[call("pay", amount=500)] * 9, limits=Limits(turns=3))
    play([inner], ASK, approver=lambda call: True)
    assert len(ledger) == 3


def test_depth_is_capped():
    inner = helper([], "Bottom.")
    for _ in range(6):
        inner = helper([inner], ASK, lambda request: request.results[0].text)
    assert "at most 5 deep" in told(play([inner], ASK))[0]


def test_a_final_tools_value_leaves_a_sub_agent_scrubbed_and_without_its_data():
    photo = Image(b"\x89PNG")

    @tool(final=True)
    def log_in():
        return Result(["Used open sesame.", photo], data="internal")

    run = play([helper([log_in], call("log_in"), scrub=Scrubber(["open sesame"]))], ASK)
    (result,) = run.messages[2].results
    assert "Used [REDACTED]." in result.text
    assert "internal" not in result.text
    assert result.images == (photo,)
