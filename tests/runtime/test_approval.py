import asyncio
import time
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from play import outcomes, play, told
from pydantic import BaseModel, Field, SecretStr

from callsheet import Agent, Hook, RunNotDone, ToolError, UsageError, tool
from callsheet.testing import ScriptedModel, call


@pytest.fixture
def refund(ledger):
    @tool(approval=lambda call: call.arguments["amount"] > 1)
    def refund(amount: int, order: str = "a"):
        ledger.append(amount)

    return refund


def test_decisions_bind_to_single_calls_and_a_repeated_resume_repeats_nothing(
    refund, ledger, store
):
    def send_postcard():
        ledger.append("postcard")

    def agent(*steps):
        return Agent(ScriptedModel(*steps), [send_postcard, refund], store=store)

    batch = [call("send_postcard"), call("refund", amount=4), call("refund", amount=9)]
    run = agent(batch).run("Go.")
    assert (run.status, ledger) == ("waiting", ["postcard"])
    with pytest.raises(RunNotDone, match="Approve, deny or settle"):
        _ = run.output
    four, nine = agent().load(run.id).pending
    for _ in range(2):
        agent().approve(run.id, four.id, by="ops")
        agent().deny(run.id, nine.id, reason="Too much.")
    assert ledger == ["postcard"]
    agent("Done.").resume(run.id)
    run = agent().resume(run.id)
    assert (ledger, outcomes(run)) == (["postcard", 4], ["ok", "ok", "denied"])
    assert "Too much.\nThis is final" in told(run)[2]
    with pytest.raises(UsageError, match="already denied"):
        agent().approve(run.id, nine.id)


def test_what_is_approved_is_what_runs(ledger):
    checked = []

    @tool(approval=True, authorize=lambda call: checked.append(call.arguments["qty"]) or True)
    def reorder(sku: str, qty: int):
        ledger.append((sku, qty))

    round_up = Hook(before=lambda call: call.arguments | {"qty": 24})
    batch = [call("reorder", sku="a", qty="12"), call("reorder", sku="b", qty="many")]
    agent = Agent(ScriptedModel(batch, "Done."), [reorder], hooks=[round_up])
    run = agent.run("Go.")
    (pending,) = run.pending
    assert pending.arguments == {"sku": "a", "qty": 24}
    with pytest.raises(UsageError, match="not valid"):
        agent.approve(run, pending.id, arguments={"qty": "some"})
    agent.approve(run, pending.id, arguments={"qty": 18})
    run = agent.resume(run)
    assert (ledger, checked) == ([("a", 18)], [24, 18])
    assert '"qty":18' in told(run)[0]


@pytest.mark.parametrize("verdict", [True, {"copies": 2}])
def test_a_generated_default_is_the_one_that_was_approved(ledger, verdict):
    @tool(approval=True)
    def send(ref: Annotated[UUID, Field(default_factory=uuid4)], copies: int):
        ledger.append(ref)

    def approver(call):
        shown.append(call.arguments["ref"])
        return verdict

    shown = []
    play([send], call("send", copies=1), approver=approver)
    assert ledger == shown


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


def keep_the_rest(call):
    return call.arguments | {"notify": True}


@pytest.mark.parametrize("hooks", [[Hook(before=keep_the_rest)], []])
def test_arguments_that_a_hook_or_an_approver_passes_on_arrive_unchanged(ledger, hooks):
    @tool(approval=not hooks)
    def update(patch: Patch, pin: SecretStr, fee: Decimal, notify: bool = False):
        ledger.extend([patch.model_fields_set, pin.get_secret_value(), str(fee), notify])

    proposal = call("update", patch={"name": "Ada"}, pin="2468", fee="1.50")
    play([update], proposal, approver=keep_the_rest, hooks=hooks)
    assert ledger == [{"name"}, "2468", "1.50", True]


def test_a_call_behind_a_waiting_one_waits_too_and_an_unrelated_one_does_not(refund, ledger):
    by_order = refund.with_options(resource="order:{order}")
    batch = [
        call("refund", amount=5),
        call("refund", amount=1),
        call("refund", amount=0, order="b"),
    ]
    agent = Agent(ScriptedModel(batch, "Done."), [by_order])
    run = agent.run("Go.")
    assert (outcomes(run), len(run.pending)) == ([None, None, "ok"], 1)
    agent.approve(run, run.pending[0].id)
    agent.resume(run)
    assert ledger == [0, 5, 1]


def test_a_new_prompt_withdraws_what_is_undecided_and_runs_what_is_approved(refund, ledger):
    batch = [call("refund", amount=n) for n in (4, 9, 1)]
    agent = Agent(ScriptedModel(batch, "Done."), [refund])
    run = agent.run("Go.")
    agent.approve(run, run.pending[0].id)
    run = agent.resume(run, "Only the first.")
    assert (ledger, outcomes(run)) == ([4], ["ok", "skipped", "skipped"])


def test_an_approval_expires(refund, ledger, monkeypatch):
    batch = [call("refund", amount=4), call("refund", amount=9)]
    agent = Agent(ScriptedModel(batch, "Done."), [refund], approval_expiry=3600)
    run = agent.run("Go.")
    agent.approve(run, run.pending[0].id)
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(UsageError, match="expired"):
        agent.approve(run, run.pending[1].id)
    assert (outcomes(agent.resume(run)), ledger) == (["denied", "denied"], [])


def decline(call):
    raise ToolError("Not on Sundays.")


@pytest.mark.parametrize(
    ("approver", "paid"),
    [(lambda c: True, [4]), (lambda c: {"amount": 3}, [3]), (lambda c: "no", []), (decline, [])],
)
def test_an_approver_decides_without_a_pause(refund, ledger, approver, paid):
    assert play([refund], call("refund", amount=4), approver=approver).status == "done"
    assert ledger == paid


@pytest.mark.parametrize("option", ["approval", "authorize"])
def test_a_check_that_raises_denies(refund, ledger, option):
    run = play([refund.with_options(**{option: lambda call: 1 / 0})], call("refund", amount=1))
    assert (outcomes(run), ledger) == (["denied"], [])


def test_authorization_is_checked_again_with_the_deps_of_the_resume(refund, ledger):
    model = ScriptedModel(call("refund", amount=4), "Done.")
    agent = Agent(model, [refund], authorize=lambda call, ctx: ctx.deps == "clerk")
    run = agent.run("Go.", deps="clerk")
    agent.approve(run, run.pending[0].id)
    assert (outcomes(agent.resume(run, deps="guest")), ledger) == (["denied"], [])


def test_authorization_sees_what_earlier_calls_of_the_reply_did(refund, ledger):
    run = play([refund], [call("refund", amount=1)] * 3, authorize=lambda call: sum(ledger) < 2)
    assert outcomes(run) == ["ok", "ok", "denied"]


class TestChangedTools:
    @pytest.fixture
    def approved(self, refund, store):
        agent = Agent(
            ScriptedModel([call("refund", amount=4), call("refund", amount=1)]),
            [refund],
            store=store,
        )
        run = agent.run("Go.")
        agent.approve(run, run.pending[0].id)
        return agent.load(run)

    @pytest.fixture
    def repay(self, ledger):
        def repay(cents: int):
            ledger.append(cents)

        return tool(repay, former_names=["refund"], version=2)

    def test_migrated_arguments_need_a_fresh_approval(self, approved, repay, ledger, store):
        repay = repay.with_options(migrate=lambda version, old: {"cents": old["amount"] * 100})
        agent = Agent(ScriptedModel("Done."), [repay], store=store)
        run = agent.resume(approved.id)
        assert ([c.arguments for c in run.pending], ledger) == ([{"cents": 400}], [])
        agent.approve(run, run.pending[0].id)
        assert (agent.resume(run).status, ledger) == ("done", [400, 100])

    def test_unchanged_arguments_keep_their_approval(self, approved, refund, ledger, store):
        newer = refund.with_options(version=2, migrate=lambda version, old: old)
        Agent(ScriptedModel("Done."), [newer], store=store).resume(approved.id)
        assert ledger == [4, 1]

    def test_without_a_way_forward_the_run_stays_as_it_was(self, approved, repay, store):
        for tools, remedy in [
            ([repay], "migrate="),
            ([repay.with_options(version=1)], "version="),
            ([repay.with_options(migrate=lambda version, old: old["nope"])], "KeyError"),
            ([], "former_names="),
        ]:
            agent = Agent(ScriptedModel(), tools, store=store)
            with pytest.raises(UsageError, match=remedy):
                agent.resume(approved.id)
            assert agent.load(approved.id) == approved

    def test_a_finished_conversation_goes_on_without_its_tool(self, refund, store):
        run = play([refund], call("refund", amount=1), store=store)
        assert Agent(ScriptedModel("Yes."), store=store).resume(run.id, "Paid?").output == "Yes."


@pytest.mark.parametrize(("approved", "outcome"), [(True, "ok"), (False, "denied")])
def test_authorization_sees_what_an_earlier_call_did_once_approved(
    refund, ledger, approved, outcome
):
    confirm = tool(lambda: None, name="confirm", authorize=lambda call: bool(ledger))
    batch = [call("refund", amount=5), call("confirm")]
    run = play([refund, confirm], batch, approver=lambda call: approved)
    assert outcomes(run) == [outcome, outcome]


def is_ann(call, ctx):
    return ctx.deps["id"] == "ann"


@pytest.mark.parametrize(
    ("of_tool", "of_agent"),
    [
        ({"authorize": is_ann}, {}),
        ({}, {"authorize": is_ann}),
        ({"resource": "cart:{deps.id}"}, {}),
        ({"once": "{deps.id}:{amount}"}, {}),
    ],
)
def test_forgetting_deps_on_resume_costs_no_approval(refund, ledger, store, of_tool, of_agent):
    model = ScriptedModel(call("refund", amount=4), "Done.")
    agent = Agent(model, [refund.with_options(**of_tool)], store=store, **of_agent)
    run = agent.run("Go.", deps={"id": "ann"})
    agent.approve(run.id, run.pending[0].id)
    with pytest.raises(UsageError, match="began with deps"):
        agent.resume(run.id)
    assert (agent.resume(run.id, deps={"id": "ann"}).output, ledger) == ("Done.", [4])


def test_a_call_that_cannot_read_deps_resumes_without_them(refund, ledger):
    agent = Agent(ScriptedModel(call("refund", amount=4), "Done."), [refund])
    run = agent.run("Go.", deps={"id": "ann"})
    agent.approve(run, run.pending[0].id)
    assert (agent.resume(run).output, ledger) == ("Done.", [4])


def test_a_denial_from_elsewhere_stands_against_an_approver_that_answers_later(
    refund, ledger, store
):
    async def too_late(call, ctx):
        await agent.adeny(ctx.run_id, call.id, reason="Fraud.")
        return True

    model = ScriptedModel(call("refund", amount=4), "Done.")
    agent = Agent(model, [refund], store=store, approver=too_late)
    run = agent.run("Go.")
    assert (ledger, outcomes(run), outcomes(agent.load(run.id))) == ([], ["denied"], ["denied"])
    assert "Fraud." in told(run)[0]


async def test_an_approver_whose_run_has_heard_of_another_decision_does_not_fail_it(
    refund, ledger, store
):
    async def too_late(call, ctx):
        await agent.adeny(ctx.run_id, call.id, reason="Fraud.")
        while ctx.calls[0].waits_for:  # noqa: ASYNC110
            await asyncio.sleep(0)
        return True

    model = ScriptedModel(call("refund", amount=4), "Done.")
    agent = Agent(model, [refund], store=store, approver=too_late)
    run = await agent.arun("Go.")
    assert (run.output, ledger, outcomes(run)) == ("Done.", [], ["denied"])
