"""What a call does when an earlier one, in any state and any run, was the same."""

import asyncio
import threading
from itertools import count
from typing import Annotated, Any

import pytest
from play import outcomes, told
from pydantic import AfterValidator, Field

from callsheet import Agent, Context, Hook, Pending, Scrubber, Store, ToolError, UsageError, tool
from callsheet.testing import ScriptedModel, call, crashes
from callsheet.tools.toolset import Toolset

PAY = call("pay", order="a")
LOST = ToolError("The line went dead.", unknown=True)
DECLINED = ToolError("Declined.")
PATIENCE = 2

_serials = count()
Serial = Annotated[int, Field(default_factory=lambda: next(_serials))]


class Bank:
    """Logs each attempt and each question, and answers them from a script."""

    def __init__(self, store):
        self.store = store
        self.answers, self.verdicts = [], []
        self.keys, self.serials, self.asked = [], [], []

        async def pay(ctx: Context[Any], order: str, amount: Any = 1):
            self.keys.append(ctx.idempotency_key)
            return await self.next_of(self.answers, f"receipt {len(self.keys)}")

        async def numbered(ctx: Context[Any], order: str, serial: Serial, amount: int = 1):
            self.serials.append(serial)
            return await pay(ctx, order)

        async def reconcile(call, ctx):
            self.asked.append((ctx.run_id, ctx.call_id, ctx.idempotency_key))
            return await self.next_of(self.verdicts, None)

        options = {"name": "pay", "once": "{order}", "reconcile": reconcile, "timeout": PATIENCE}
        self.pay, self.numbered = tool(pay, **options), tool(numbered, **options)

    async def next_of(self, script, default):
        answer = script.pop(0) if script else default
        if isinstance(answer, BaseException):
            raise answer.with_traceback(None)
        return await answer() if callable(answer) else answer

    def agent(self, *steps, tools=None, **options):
        model = ScriptedModel(*steps, "Done.")
        return Agent(model, tools or [self.pay], store=self.store, **options)

    async def run(self, *steps, run_id=None, **options):
        return await self.agent(*(steps or [PAY]), **options).arun("Go.", run_id=run_id)

    async def approve(self, run, **options):
        agent = self.agent(**options)
        await agent.aapprove(run.id, run.pending[0].id)
        return await agent.aresume(run.id)

    async def settle(self, run, **outcome):
        await self.agent().asettle(run.id, run.calls[-1].id, **outcome)

    async def crash(self, where, meanwhile, *steps, **options):
        """Crash a run at that step, await `meanwhile`, and resume the run."""
        found = []

        class Delayed(Agent):
            async def aresume(agent, *args, **kwargs):
                if where in repr(crash):
                    found.append(await meanwhile())
                return await super().aresume(*args, **kwargs)

        answers, tools = self.answers, options.pop("tools", [self.pay])
        for crash in crashes():
            self.store, self.answers, self.keys, self.serials = crash.store, [*answers], [], []
            model = ScriptedModel(*(steps or [PAY]), "Done.")
            run = await crash.arun(Delayed(model, tools, store=crash.store, **options), "Go.")
            if found:
                return run, found[0]
        raise AssertionError(f"No crash came {where}.")


@pytest.fixture
async def bank(store):
    async with Store(store) as opened:
        yield Bank(opened)


class Slow:
    """An answer that takes until it is let go."""

    def __init__(self, error=None):
        self.began, self.may_end, self.error = asyncio.Event(), asyncio.Event(), error

    async def __call__(self):
        self.began.set()
        await self.may_end.wait()
        if self.error:
            raise self.error
        return "at last"

    async def start(self, work):
        task = asyncio.create_task(work)
        await asyncio.wait_for(self.began.wait(), PATIENCE)
        return task


def helper(tools, *steps, name="helper", **options):
    return Agent(ScriptedModel(*steps, "Done."), tools).as_tool(name, "Helps.", **options)


def ask(name="helper"):
    return call(name, task="Do it.")


def values(run):
    return [each.value for each in run.calls if each.name == "pay"]


# Keys across runs


async def test_a_key_gives_later_runs_the_first_result(bank):
    runs = [await bank.run(step) for step in (PAY, PAY, call("pay", order="b"), PAY)]
    assert [run.calls[0].value[-1] for run in runs] == ["1", "1", "2", "1"]
    assert bank.asked == []


async def test_a_key_is_denied_to_other_arguments(bank):
    run = await bank.run(PAY, call("pay", order="a", amount=2))
    assert outcomes(run) == ["ok", "denied"] and "with other arguments" in told(run)[1]


async def test_a_plain_failure_frees_the_key_and_shares_no_idempotency_key(bank):
    bank.answers = [DECLINED]
    assert [outcomes(await bank.run()) for _ in range(3)] == [["error"], ["ok"], ["ok"]]
    assert len(bank.keys) == len(set(bank.keys)) == 2


async def test_a_key_that_cannot_be_made_denies_the_call(bank):
    run = await bank.run(tools=[bank.pay.with_options(once="{deps.id}:{order}")])
    assert (outcomes(run), bank.keys) == (["denied"], [])
    assert "deps" in str(run.calls[0].exception)


async def test_a_key_can_come_from_deps(bank):
    tools = [bank.pay.with_options(once="{deps}:{order}")]
    runs = [await bank.agent(PAY, tools=tools).arun("Go.", deps=user) for user in "xyx"]
    assert [values(run) for run in runs] == [["receipt 1"], ["receipt 2"], ["receipt 1"]]


async def test_tools_with_different_names_have_different_keys(bank):
    tools = [bank.pay, bank.pay.with_options(name="refund")]
    await bank.run(PAY, call("refund", order="a"), tools=tools)
    assert len(bank.keys) == 2


async def test_of_two_runs_that_both_found_the_key_free_one_pays(bank):
    both = asyncio.Barrier(2)

    async def together(call):
        await both.wait()
        return False

    tools = [bank.pay.with_options(approval=together)]
    runs = await asyncio.gather(bank.run(tools=tools), bank.run(tools=tools))
    assert [values(run) for run in runs] == [["receipt 1"]] * 2


async def test_two_approvals_of_one_key_pay_once(bank):
    tools = [bank.pay.with_options(approval=True)]
    first, second = [await bank.run(tools=tools) for _ in range(2)]
    runs = [await bank.approve(run, tools=tools) for run in (second, first)]
    assert [values(run) for run in runs] == [["receipt 1"]] * 2


# Within one run


async def test_arguments_are_compared_as_json(bank):
    amounts = [1, 1.0, [1], [1.0], [2], {"a": [1], "b": 2}, {"b": 2, "a": [1]}, {"a": [2], "b": 2}]
    steps = [call("pay", order="a", amount=amount) for amount in amounts]
    run = await bank.run(*steps, tools=[bank.pay.with_options(once=True)])
    assert "".join(value[-1] for value in values(run)) == "11223445"


@pytest.mark.parametrize(("once", "second"), [(True, "ok"), ("{order}", "denied")])
async def test_true_is_not_the_number_one(bank, once, second):
    steps = [call("pay", order="a", amount=amount) for amount in (1, True)]
    run = await bank.run(*steps, tools=[bank.pay.with_options(once=once)])
    assert outcomes(run) == ["ok", second] and values(run)[1] != "receipt 1"


async def test_once_true_holds_for_one_tool_in_one_run(bank):
    pay = bank.pay.with_options(once=True)
    tools, refund = [pay, pay.with_options(name="refund")], call("refund", order="a")
    await bank.run(PAY, refund, PAY, refund, tools=tools)
    assert len(bank.keys) == 2
    assert values(await bank.run(tools=tools)) == ["receipt 3"]


@pytest.mark.parametrize("once", [True, "{order}"])
async def test_twins_that_run_side_by_side_pay_once(bank, once):
    bank.answers = [lambda: asyncio.sleep(0.02, "first")]
    tools = [bank.pay.with_options(once=once, effect="read")]
    assert values(await bank.run([PAY] * 3, tools=tools)) == ["first"] * 3


async def test_a_call_costs_no_more_for_the_calls_before_it(ledger):
    @tool(once=True)
    async def pay(order: Annotated[int, AfterValidator(lambda n: ledger.append(n) or n)]):
        pass

    model = ScriptedModel([call("pay", order=n) for n in range(6)], "Done.")
    await Agent(model, [pay]).arun("Go.")
    assert ledger.count(0) == ledger.count(4)


async def test_without_once_only_an_identical_call_in_doubt_holds_a_repeat(bank):
    bank.answers = ["paid", LOST]
    tools = [bank.pay.with_options(once=False)]
    other = call("pay", order="b")
    run = await bank.run(other, PAY, other, PAY, tools=tools)
    assert outcomes(run) == ["ok", "unknown", "ok", None] and len(bank.asked) == 1
    assert run.pending[0].reason.startswith(f"it repeats call {run.calls[1].id}, which")


async def test_without_once_an_older_doubt_outlasts_a_newer_that_was_cleared(bank):
    bank.answers, bank.verdicts = [LOST, LOST], [None, DECLINED]
    reasons = []
    tools = [bank.pay.with_options(once=False)]
    run = await bank.run(
        PAY, PAY, PAY, tools=tools, approver=lambda call: reasons.append(call.reason) or True
    )
    assert outcomes(run) == ["unknown", "error", "ok"]
    assert len(reasons) == 2 and run.calls[0].id in reasons[1]


async def test_without_once_a_repeat_runs_when_the_doubt_is_cleared(bank):
    bank.answers, bank.verdicts = [LOST], ["found"]
    run = await bank.run(PAY, PAY, tools=[bank.pay.with_options(once=False)])
    assert values(run) == ["found", "receipt 2"] and len(set(bank.keys)) == 1


# Unknown outcomes


@pytest.fixture
async def lost(bank):
    """A run whose payment is in doubt."""
    bank.answers = [LOST]
    run = await bank.run()
    assert outcomes(run) == ["unknown"]
    return run


async def test_a_repeat_asks_reconcile_again_and_then_a_person(bank, lost):
    run = await bank.run()
    assert bank.asked == [(lost.id, lost.calls[0].id, bank.keys[0])] * 2
    assert f"call {lost.calls[0].id} of run {lost.id}" in run.pending[0].reason
    assert len(bank.keys) == 1
    assert values(await bank.approve(run)) == ["receipt 2"]
    assert len(bank.asked) == 3  # once more on resuming, however often the key is looked up
    assert values(await bank.run()) == ["receipt 2"]


@pytest.mark.parametrize(
    ("verdict", "first", "second"), [("found", "ok", "found"), (DECLINED, "error", "receipt 2")]
)
async def test_what_reconcile_says_later_settles_the_first_call(bank, lost, verdict, first, second):
    bank.verdicts = [verdict]
    assert values(await bank.run()) == [second]
    assert outcomes(await bank.store.aload(lost.id)) == [first]
    assert set(bank.keys) == {bank.keys[0]}
    with pytest.raises(UsageError, match="by reconcile,"):
        await bank.settle(lost, value="otherwise")


@pytest.mark.parametrize("once", [True, "{order}"])
async def test_reconcile_is_asked_again_within_a_run(bank, once):
    bank.answers, bank.verdicts = [LOST], [None, "found"]
    run = await bank.run([PAY], [PAY], tools=[bank.pay.with_options(once=once)])
    assert (values(run), len(bank.keys)) == (["found", "found"], 1)


async def test_a_later_answer_is_masked_with_the_secrets_of_the_run_that_asked(bank, lost):
    bank.verdicts = ["sent with hunter2-hunter2"]
    await bank.run(scrub=Scrubber(secrets=["hunter2-hunter2"]))
    assert "hunter2" not in str(await bank.store.aexport(lost.id))


async def test_no_one_is_asked_to_approve_a_repeat_that_reconcile_answers(bank, lost):
    bank.verdicts = ["found"]
    assert values(await bank.run(tools=[bank.pay.with_options(approval=True)])) == ["found"]


async def test_a_reconcile_that_fails_is_logged_and_leaves_the_doubt(bank, lost, caplog):
    bank.verdicts = [KeyError("no ledger")]
    assert (await bank.run()).status == "waiting" and "no ledger" in caplog.text


async def test_a_person_who_settles_while_reconcile_is_asked_is_believed(bank, lost):
    async def overtaken():
        await bank.settle(lost, value="by hand")
        return "found"

    bank.verdicts = [overtaken]
    assert values(await bank.run()) == ["by hand"]


async def test_a_no_does_not_count_while_the_first_calls_thread_still_runs(bank):
    may_end = threading.Event()

    def pay(order: str):
        may_end.wait(PATIENCE)
        raise DECLINED

    slow = tool(pay, once="{order}", timeout=0.02, reconcile=bank.pay.options.reconcile)
    bank.verdicts = [DECLINED, DECLINED, "found"]
    try:
        assert outcomes(await bank.run(tools=[slow])) == ["unknown"]
        assert (await bank.run()).status == "waiting"
        assert values(await bank.run()) == ["found"]
    finally:
        may_end.set()


async def test_other_arguments_are_denied_the_key_of_an_unknown_call(bank, lost):
    assert outcomes(await bank.run(call("pay", order="a", amount=2))) == ["denied"]


async def test_an_approved_repeat_does_not_run_if_the_first_was_settled_meanwhile(bank, lost):
    run = await bank.run()
    await bank.settle(lost, value="by hand")
    assert (values(await bank.approve(run)), len(bank.keys)) == (["by hand"], 1)


async def test_an_approval_does_not_cover_a_newer_unknown_call(bank, lost):
    second, third = await bank.run(), await bank.run()
    bank.answers = [LOST]
    await bank.approve(second)
    third = await bank.approve(third)
    assert f"of run {second.id}" in third.pending[0].reason and len(bank.keys) == 2


async def test_one_idempotency_key_goes_along_a_chain_of_repeats(bank, lost):
    bank.answers = [LOST, DECLINED, LOST]
    runs = [await bank.approve(await bank.run()) for _ in range(4)]
    assert [outcomes(run)[0] for run in runs] == ["unknown", "error", "unknown", "ok"]
    assert bank.keys == [bank.keys[0]] * 5


async def test_the_key_is_kept_through_plain_failures_after_a_no(bank):
    bank.answers, bank.verdicts = [LOST, DECLINED], [DECLINED]
    assert [outcomes(await bank.run())[0] for _ in range(3)] == ["error", "error", "ok"]
    assert bank.keys == [bank.keys[0]] * 3


async def test_a_call_far_back_in_the_chain_can_turn_out_to_have_happened(bank, lost):
    bank.answers = [LOST, LOST]
    for _ in range(2):
        await bank.approve(await bank.run())
    await bank.settle(lost, value="by hand")
    assert values(await bank.run()) == ["by hand"]


# Generated defaults


async def test_a_generated_default_does_not_make_a_call_new(bank):
    for once in (True, "{order}"):
        run = await bank.run(PAY, PAY, tools=[bank.numbered.with_options(once=once)])
        assert outcomes(run) == ["ok", "ok"]
    assert len(bank.keys) == 2


async def test_a_repeat_is_shown_checked_and_run_with_the_first_calls_defaults(bank):
    checked = []
    tools = [bank.numbered.with_options(authorize=lambda c: checked.append(c.arguments) or True)]
    bank.answers = [LOST]
    first, second = await bank.run(tools=tools), await bank.run(tools=tools)
    assert second.pending[0].arguments == checked[-1] == first.calls[0].arguments
    await bank.approve(second, tools=tools)
    assert bank.serials == [bank.serials[0]] * 2


@pytest.mark.parametrize(
    ("once", "answer", "verdict", "amount", "is_reused"),
    [
        ("{order}", LOST, DECLINED, 1, True),
        ("{order}", LOST, DECLINED, 2, False),
        ("{order}", DECLINED, None, 1, False),
        (False, LOST, DECLINED, 1, True),
        (False, LOST, "found", 1, True),
    ],
)
async def test_defaults_are_reused_with_the_idempotency_key(
    bank, once, answer, verdict, amount, is_reused
):
    bank.answers, bank.verdicts = [answer], [verdict]
    again = call("pay", order="a", amount=amount)
    await bank.run(PAY, again, tools=[bank.numbered.with_options(once=once)])
    first, second = bank.serials
    assert (first == second) == is_reused


async def test_defaults_that_a_reviewer_has_seen_are_not_replaced(bank):
    tools = [bank.numbered.with_options(approval=True)]
    first, second = await bank.run(tools=tools), await bank.run(tools=tools)
    bank.answers, bank.verdicts = [LOST], [DECLINED]
    for run in (first, second):
        await bank.approve(run, tools=tools)
    assert bank.serials == [run.pending[0].arguments["serial"] for run in (first, second)]


async def test_a_default_that_no_longer_fits_the_tool_is_made_anew(bank):
    async def lettered(
        order: str, serial: Annotated[list[str], Field(default_factory=lambda: ["A"])], amount=1
    ):
        raise AssertionError

    bank.answers = [LOST]
    await bank.run(tools=[bank.numbered])
    run = await bank.run(tools=[tool(lettered, name="pay", once="{order}")])
    assert run.pending[0].arguments["serial"] == ["A"]


async def test_a_repeat_that_reused_defaults_is_still_known_by_its_own_arguments(bank):
    bank.answers, bank.verdicts = [LOST], [DECLINED]
    run = await bank.run(PAY, PAY, PAY, tools=[bank.numbered.with_options(once=True)])
    assert values(run) == [None, "receipt 2", "receipt 2"]


# Holders that have not ended


@pytest.mark.parametrize(("error", "value"), [(None, "at last"), (DECLINED, "receipt 2")])
async def test_a_repeat_waits_for_a_holder_that_is_running(bank, error, value):
    bank.answers = [slow := Slow(error)]
    first = await slow.start(bank.run())
    second = asyncio.create_task(bank.run())
    assert not (await asyncio.wait([second], timeout=0.05))[0]
    slow.may_end.set()
    assert values(await second) == [value]
    await first


async def test_a_repeat_waits_no_longer_than_its_timeout(bank):
    bank.answers = [slow := Slow()]
    first = await slow.start(bank.run())
    second = await bank.run(tools=[bank.pay.with_options(timeout=0.02)])
    slow.may_end.set()
    assert (outcomes(second), values(await first)) == (["skipped"], ["at last"])


async def test_a_repeat_is_skipped_at_once_while_the_holder_waits_for_its_result(bank):
    bank.answers = [Pending()]
    first = await bank.run()
    second = await bank.run(tools=[bank.pay.with_options(timeout=None)])
    assert outcomes(second) == ["skipped"] and "no result yet" in told(second)[0]
    await bank.settle(first, value="by webhook")
    assert (values(await bank.run()), len(bank.keys)) == (["by webhook"], 1)


async def test_a_twin_waits_behind_a_call_that_waits_for_its_result(bank):
    bank.answers = [Pending()]
    run = await bank.run([PAY, PAY])
    assert outcomes(run) == [None, None]
    await bank.store.asettle(run.id, run.calls[0].id, value="by webhook")
    assert values(await bank.agent().aresume(run.id)) == ["by webhook"] * 2


async def test_a_twin_beside_a_call_that_waits_for_its_result_does_not_hold_up_the_run(bank):
    bank.answers = [Pending()]
    tools = [bank.pay.with_options(once=True, effect="read", timeout=None)]
    assert set(outcomes(await bank.run([PAY, PAY], tools=tools))) == {None, "skipped"}


async def test_a_key_stays_with_a_run_that_crashed_just_after_claiming_it(bank):
    first, second = await bank.crash("after committing a once= key", bank.run)
    assert outcomes(second) == ["denied"] and f"by run {first.id}" in told(second)[0]
    assert values(first) == ["receipt 1"]


async def test_a_repeat_waits_for_a_holder_that_is_being_resumed(bank):
    has_crashed, repeats = asyncio.Event(), []

    async def note_crash():
        has_crashed.set()

    async def start_repeat(call):
        if has_crashed.is_set() and not repeats:
            repeats.append(asyncio.create_task(bank.run()))
            await asyncio.wait(repeats, timeout=0.03)
        return True

    tools = [bank.pay.with_options(authorize=start_repeat)]
    run, _ = await bank.crash("after committing a once= key", note_crash, tools=tools)
    assert values(run) == values(await repeats[0]) == ["receipt 1"]


async def test_a_run_that_crashed_just_before_claiming_the_key_gets_the_others_result(bank):
    first, second = await bank.crash("before committing a once= key", bank.run)
    assert values(first) == values(second) == ["receipt 1"]


async def test_a_write_that_a_crash_cut_off_is_unknown_to_other_runs(bank):
    async def repeat():
        return await bank.run(tools=[bank.numbered], approver=lambda call: True)

    first, second = await bank.crash("before committing the result", repeat, tools=[bank.numbered])
    assert (outcomes(first), outcomes(second)) == (["unknown"], ["ok"])
    assert (bank.keys, bank.serials) == ([bank.keys[0]] * 2, [bank.serials[0]] * 2)


async def test_reconcile_settles_a_write_that_a_crash_cut_off(bank):
    async def repeat():
        bank.verdicts = ["found"]
        return await bank.run()

    first, second = await bank.crash("before committing the result", repeat)
    assert values(first) == values(second) == ["found"] and len(bank.keys) == 1


async def test_a_crashed_run_that_is_resumed_while_reconcile_is_asked_has_the_last_word(bank):
    slow, resumed = Slow(), []

    async def overtaken():
        resumed.append(await slow.start(bank.agent(PAY).aresume(bank.asked[-1][0])))
        asyncio.get_running_loop().call_later(0.2, slow.may_end.set)
        return "found"

    async def repeat():
        bank.verdicts = [overtaken, slow]
        run = await bank.run()
        await resumed[0]
        return run

    first, second = await bank.crash("before committing the result", repeat)
    assert values(first) == values(second) and len(bank.keys) == 1


async def test_a_read_that_a_crash_cut_off_frees_its_key(bank):
    async def look():
        while not bank.keys:  # noqa: ASYNC110
            await asyncio.sleep(0)

    async def repeat():
        return await bank.run(tools=tools)

    tools = [bank.pay.with_options(effect="read"), tool(look, effect="read")]
    bank.answers = [lambda: asyncio.sleep(0.02)]
    where, step = "after committing the result of look", [PAY, call("look")]
    hooks = [Hook(after=lambda _: None)]  # so that a read's result has a commit of its own
    run, other = await bank.crash(where, repeat, step, tools=tools, hooks=hooks)
    assert values(run) == values(other) == ["receipt 2"]


async def test_an_idempotent_holder_runs_again_after_a_crash(bank):
    tools = [bank.pay.with_options(effect="idempotent")]
    run, _ = await bank.crash("before committing the result", lambda: asyncio.sleep(0), tools=tools)
    assert values(run) == ["receipt 2"] and len(set(bank.keys)) == 1


# Calls that wait while the conversation goes on


@pytest.mark.parametrize(
    ("again", "waiting"),
    [(PAY, 1), (call("pay", order="b"), 2), (call("refund", order="a"), 2)],
)
async def test_only_an_identical_call_joins_one_that_waits(bank, again, waiting):
    pay = bank.pay.with_options(once=False, approval=True)
    tools = [pay, pay.with_options(name="refund")]
    run = await bank.run(tools=tools)
    agent = bank.agent(again, "It waits.", tools=tools)
    await agent.asend(run.id, "Well?")
    run = await agent.aresume(run.id)
    assert len(run.pending) == waiting
    for each in run.pending:
        await agent.aapprove(run.id, each.id)
    run = await bank.agent("Paid.", tools=tools).aresume(run.id)
    assert (outcomes(run), len(bank.keys)) == (["ok", "ok"], waiting)


async def say(bank, run, *steps, tools):
    """Send a message, to which the model answers with these steps."""
    agent = bank.agent(*steps, "It waits.", tools=tools)
    await agent.asend(run.id, "Well?")
    return await agent.aresume(run.id)


def pending_ids(run):
    return [each.id for each in run.pending]


async def test_twins_of_one_reply_do_not_join_each_other(bank):
    tools = [bank.pay.with_options(once=False, approval=True)]
    run = await bank.run(call("pay", order="b"), tools=tools)
    assert len(pending_ids(await say(bank, run, [PAY, PAY], tools=tools))) == 3


async def test_a_call_that_waited_behind_another_does_not_join_itself(bank):
    bank.answers, tools = [Pending()], [bank.pay.with_options(once=False)]
    run = await bank.run([call("pay", order="b"), PAY], tools=tools)
    await say(bank, run, tools=tools)
    await bank.store.asettle(run.id, run.calls[0].id, value="by webhook")
    assert values(await bank.agent(tools=tools).aresume(run.id)) == ["by webhook", "receipt 2"]


async def test_a_call_does_not_join_one_that_was_withdrawn(bank):
    tools = [bank.pay.with_options(once=False, approval=True)]
    run = await say(bank, await bank.run(tools=tools), tools=tools)
    withdraw = call("withdraw_waiting_call", call_id=run.calls[0].id)
    run = await say(bank, run, [withdraw, PAY], tools=tools)
    assert pending_ids(run) == [run.calls[-1].id]


async def test_a_call_that_was_held_does_not_join_one_that_is_edited_to_match_it(bank):
    tools = [bank.pay.with_options(once=False, approval=True)]
    run = await say(bank, await bank.run(call("pay", order="b"), tools=tools), PAY, tools=tools)
    for each in run.pending:
        await bank.store.aapprove(run.id, each.id, arguments={"order": "a"})
    run = await bank.agent("Paid.", tools=tools).aresume(run.id)
    assert values(run) == ["receipt 1", "receipt 2"]


@pytest.mark.parametrize("amount", [1, 2])
async def test_a_call_joins_an_edited_one_as_it_was_asked_for_and_as_it_ran(bank, amount):
    bank.answers, tools = [Pending()], [bank.pay.with_options(once=False, approval=True)]
    run = await bank.run(tools=tools, approver=lambda call: {"amount": 2})
    again = await say(bank, run, call("pay", order="a", amount=amount), tools=tools)
    assert pending_ids(again) == pending_ids(run)


async def test_a_call_joins_what_a_waiting_one_migrates_to(bank):
    bank.answers, pay = [Pending()], bank.pay.with_options(once=False, approval=True)
    run = await bank.run(tools=[pay], approver=lambda call: {"order": "b"})
    tools = [pay.with_options(version=2, migrate=lambda _, old: {**old, "amount": 100})]
    again = await say(bank, run, call("pay", order="a", amount=100), tools=tools)
    assert pending_ids(again) == pending_ids(run)


@pytest.mark.parametrize("version", [1, 2])
async def test_a_call_does_not_join_one_that_no_longer_fits_its_tool(bank, version):
    async def stricter(order: str, amount: str):
        raise AssertionError

    bank.answers = [Pending()]
    run = await bank.run(tools=[bank.pay.with_options(once=False, version=version)])
    tools = [tool(stricter, name="pay", approval=True)]
    run = await say(bank, run, call("pay", order="a", amount="all"), tools=tools)
    assert [each.waits_for for each in run.pending] == ["result", "approval"]


# Sub-agents


async def test_a_sub_agent_with_a_key_is_not_run_again_while_it_waits(bank):
    def tools():
        return [helper([bank.pay.with_options(approval=True)], PAY, once="{task}")]

    assert (await bank.run(ask(), tools=tools())).status == "waiting"
    assert outcomes(await bank.run(ask(), tools=tools())) == ["skipped"]


async def test_a_twin_does_not_wait_for_a_sub_agent_in_which_a_call_waits(bank):
    inner = helper([bank.pay.with_options(approval=True)], PAY, once=True, effect="read")
    run = await bank.run([ask(), ask()], tools=[inner])
    assert (run.status, outcomes(run).count("skipped")) == ("waiting", 1)


async def test_a_call_does_not_wait_for_the_sub_agent_that_it_is_inside(bank):
    class Itself(Toolset):
        async def atools(self):
            return tools

    tools = [helper([Itself()], ask(), once="{task}")]
    assert outcomes(await bank.run(ask(), tools=tools)) == ["ok", "skipped"]


@pytest.mark.parametrize("once", [True, "{order}"])
async def test_a_tool_is_the_same_tool_inside_a_sub_agent(bank, once):
    pay = bank.pay.with_options(once=once)
    run = await bank.run(PAY, ask(), PAY, tools=[pay, helper([pay.with_options(timeout=1)], PAY)])
    assert values(run) == ["receipt 1"] * 3


def namesakes(ledger, once, *names):
    def paying(name):
        async def pay(order: str):
            ledger.append(name)
            if order == "a" and ledger == ["fails"]:
                raise DECLINED
            return name

        return helper([tool(pay, once=once)], PAY, "Done.", PAY, name=name)

    return [paying(name) for name in names]


@pytest.mark.parametrize("once", [True, "{order}"])
async def test_namesakes_in_sub_agents_are_different_tools(bank, ledger, once):
    run = await bank.run(*map(ask, "xyzzyx"), tools=namesakes(ledger, once, *"xyz"))
    assert (values(run), ledger) == ([*"xyzzyx"], [*"xyz"])


async def test_a_namesake_keeps_its_key_when_the_claim_ahead_of_it_is_deleted(bank, ledger):
    def attempt(name):
        return bank.run(ask(name), tools=namesakes(ledger, "{order}", "fails", "pays"))

    failed, _ = await attempt("fails"), await attempt("pays")
    await bank.store.adelete(failed.id)
    assert (values(await attempt("pays")), ledger) == (["pays"], ["fails", "pays"])


async def test_a_tool_that_this_agent_cannot_find_counts_as_the_same(bank, ledger):
    await bank.run(ask("x"), tools=namesakes(ledger, "{order}", "x"))
    assert (values(await bank.run()), bank.keys) == (["x"], [])


# Deleted runs


@pytest.mark.parametrize(
    ("answer", "outcome"), [("paid", "denied"), (LOST, "denied"), (DECLINED, "ok")]
)
async def test_deleting_a_run_frees_only_a_key_that_it_did_not_use(bank, answer, outcome):
    bank.answers = [answer]
    await bank.store.adelete((await bank.run()).id)
    run = await bank.run()
    assert outcomes(run) == [outcome]
    assert ("since been deleted" in told(run)[0]) == (outcome == "denied")


@pytest.mark.parametrize("deleted", ["unknown", "failed"])
async def test_a_key_in_doubt_is_not_freed_by_a_failed_repeat_and_a_deletion(bank, lost, deleted):
    bank.answers = [DECLINED]
    failed = await bank.approve(await bank.run())
    await bank.store.adelete({"unknown": lost, "failed": failed}[deleted].id)
    assert (outcomes(await bank.run()), len(bank.keys)) == (["denied"], 2)


async def test_a_repeat_that_succeeded_answers_for_a_deleted_run(bank, lost):
    await bank.approve(await bank.run())
    await bank.store.adelete(lost.id)
    assert values(await bank.run()) == ["receipt 2"]


async def test_deleting_a_call_that_had_no_effect_does_not_use_up_its_key(bank):
    bank.answers, bank.verdicts = [LOST, DECLINED], [DECLINED]
    first, _ = await bank.run(), await bank.run()
    await bank.store.adelete(first.id)
    assert outcomes(await bank.run()) == ["ok"]


async def test_a_reused_run_id_can_make_a_chain_of_repeats_loop(bank):
    bank.answers = [LOST] * 3
    await bank.run(run_id="one")
    await bank.approve(await bank.run())
    await bank.store.adelete("one")
    await bank.approve(await bank.run(run_id="one"))
    assert "of run one" in (await bank.run()).pending[0].reason


# Changed tools


def renamed(pay, **options):
    return [pay.with_options(name="remit", former_names=["send", "pay"], **options)]


REMIT = call("remit", order="a")


async def test_a_key_follows_former_names(bank):
    await bank.run()
    assert (await bank.run(REMIT, tools=renamed(bank.pay))).calls[0].value == "receipt 1"


async def test_a_renamed_tool_claims_under_its_present_name(bank):
    await bank.run(REMIT, tools=renamed(bank.pay))
    run = await bank.run(REMIT, tools=[bank.pay.with_options(name="remit")])
    assert run.calls[0].value == "receipt 1"


async def test_doubt_and_the_idempotency_key_follow_former_names(bank, lost):
    tools, bank.answers = renamed(bank.pay), [LOST]
    second = await bank.approve(await bank.run(REMIT, tools=tools), tools=tools)
    third = await bank.run(REMIT, tools=tools)
    assert f"of run {second.id}" in third.pending[0].reason and bank.keys == [bank.keys[0]] * 2


@pytest.mark.parametrize("once", [True, "{order}"])
async def test_a_call_is_identical_to_what_an_earlier_one_migrates_to(bank, once):
    first = await bank.run(tools=[bank.pay.with_options(once=once)])
    tools = renamed(bank.pay, once=once, version=2, migrate=lambda _, old: {**old, "amount": 100})
    agent = bank.agent(call("remit", order="a", amount=100), tools=tools)
    assert (await agent.aresume(first.id, "Again.")).calls[-1].value == "receipt 1"


async def test_an_earlier_call_that_no_longer_fits_the_tool_is_compared_as_it_was(bank):
    async def stricter(order: str, amount: str):
        raise AssertionError

    await bank.run()
    run = await bank.run(tools=[bank.pay.with_options(version=2)])
    assert values(run) == ["receipt 1"]
    await bank.run(call("pay", order="b"), tools=[bank.pay.with_options(version=2)])
    assert values(await bank.run(call("pay", order="b"))) == ["receipt 2"]
    tools = [tool(stricter, name="pay", once="{order}")]
    assert outcomes(await bank.run(call("pay", order="a", amount="all"), tools=tools)) == ["denied"]
