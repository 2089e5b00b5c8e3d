"""The edges of a call's life: late results, cancellation, redelivery, and calls inside calls."""

import asyncio
import threading
from datetime import timedelta

import anyio
import pytest
from play import outcomes

from callsheet import (
    Agent,
    Code,
    Context,
    Pending,
    Store,
    StoreError,
    Toolbox,
    ToolError,
    UsageError,
    tool,
)
from callsheet.journal.sql import tables
from callsheet.testing import ScriptedModel, call

PATIENCE = 5


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["sub-agent", "script"])
def inside(request):
    """Gives the step, and the tools, that make these calls inside a sub-agent or a script."""

    def nest(tools, *calls):
        if request.param == "sub-agent":
            steps = [[call(name, **arguments) for name, arguments in calls]] if calls else []
            helper = Agent(ScriptedModel(*steps, "Helped."), tools).as_tool("helper", "Helps.")
            return call("helper", task="Do it."), [helper]
        lines = (f"try:\n    await {n}(**{a})\nexcept ToolError:\n    pass" for n, a in calls)
        return call("run_code", code="\n".join(lines)), [Code(tools)]

    return nest


# Results that come later


def with_a_bad_timeout():
    raise Pending(timeout=timedelta(hours=1))


def wrapped_by_a_decorator():
    try:
        raise Pending()
    except Exception as error:
        raise RuntimeError("The tool failed.") from error


def among_other_errors():
    raise ExceptionGroup("Tasks failed.", [Pending(), KeyError()])


@pytest.mark.parametrize("slip", [with_a_bad_timeout, wrapped_by_a_decorator, among_other_errors])
def test_a_pending_that_became_another_error_leaves_the_write_in_doubt(ledger, slip):
    @tool(once=True)
    def submit():
        ledger.append("submitted")
        slip()

    run = Agent(ScriptedModel(call("submit"), call("submit")), [submit]).run("Go.")
    assert (outcomes(run), ledger) == (["unknown", None], ["submitted"])


def test_a_pending_that_is_returned_waits_like_one_that_is_raised():
    def export():
        return Pending("job-7")

    run = Agent(ScriptedModel(call("export")), [export]).run("Go.")
    assert [(each.waits_for, each.data) for each in run.pending] == [("result", "job-7")]


def test_a_late_result_inside_a_call_is_masked_and_tainted_after_a_restart(path, ledger, inside):
    @tool(untrusted=True)
    def export(month: str):
        ledger.append(month)
        raise Pending()

    def send():
        ledger.append("sent")

    step, tools = inside([export], ("export", {"month": "May"}))
    run = Agent(ScriptedModel(step), tools, store=path).run("Go.")
    with Store(path) as store:
        with pytest.raises(UsageError, match="give `error=`"):
            store.settle(run.id, run.pending[0].id, value=ToolError("It failed."))
        store.settle(run.id, run.pending[0].id, value={"password": "hunter2-hunter2"})
        agent = Agent(ScriptedModel(call("send")), [*inside([export])[1], send], store=store)
        run = agent.resume(run.id)
        assert "hunter2" not in str(store.export(run.id))
    assert (outcomes(run), ledger) == (["ok", "ok", None], ["May"])
    assert "untrusted" in run.pending[0].reason


# Cancellation


async def cancel_once(work, began):
    task = asyncio.create_task(work())
    await began.wait()
    task.cancel()
    await asyncio.wait([task])


async def cancel_at_every_await(work, began):
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await began.wait()
        group.cancel_scope.cancel()


@pytest.mark.parametrize("cancel", [cancel_once, cancel_at_every_await])
@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_cancelled_run_keeps_the_result_of_a_write_under_way(path, cancel, kind, is_nested):
    began, may_end, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()

    def pay():
        loop.call_soon_threadsafe(began.set)
        loop.call_soon_threadsafe(loop.call_later, 0.05, may_end.set)
        may_end.wait(PATIENCE)
        return "receipt"

    async def apay():
        return await asyncio.to_thread(pay)

    step, tools = [call("pay"), call("pay")], [tool(pay if kind == "sync" else apay, name="pay")]
    if is_nested:
        helper = Agent(ScriptedModel(step), tools).as_tool("helper", "Helps.")
        step, tools = call("helper", task="Pay."), [helper]
    async with Agent(ScriptedModel(step), tools, store=path) as agent:
        await cancel(lambda: agent.arun("Go.", run_id="one"), began)
        run = await agent.aload("one")
    assert (run.status, run.reason, run.crashed) == ("stopped", "cancelled", False)
    assert (outcomes(run)[-2:], run.calls[-2].value) == (["ok", "skipped"], "receipt")


# Redelivered responses


def chat_response(call_id):
    made = {"id": call_id, "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    message = {"role": "assistant", "tool_calls": [made]}
    return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}


def responses_response(call_id):
    made = {"type": "function_call", "call_id": call_id, "name": "pay", "arguments": "{}"}
    return {"status": "completed", "output": [made]}


@pytest.mark.parametrize(
    ("protocol", "response"), [("openai-chat", chat_response), ("openai", responses_response)]
)
def test_a_response_that_comes_again_after_a_later_one_runs_nothing(path, protocol, response):
    keys = []

    def pay(ctx: Context[None]):
        keys.append(ctx.idempotency_key)
        return len(keys)

    answers = []
    for call_id in ("call_a", "call_b", "call_a", "call_b"):
        with Toolbox([pay], store=path) as toolbox:
            answers.append(toolbox.execute(protocol, response(call_id), run_id="one"))
    assert len(keys) == len(set(keys)) == 2
    assert answers[:2] == answers[2:]


# Calls inside calls


@pytest.fixture
def refund(ledger):
    @tool(approval=True)
    def refund(amount: int):
        ledger.append(amount)

    return refund


def test_a_denial_and_a_new_prompt_withdraw_the_later_writes_inside(ledger, refund, inside):
    def close():
        ledger.append("closed")

    step, tools = inside([refund, close], ("refund", {"amount": 5}), ("close", {}))
    agent = Agent(ScriptedModel(step, "Stopped."), tools)
    run = agent.run("Go.")
    agent.deny(run, run.pending[0].id)
    assert (agent.resume(run, "Wrong customer!").output, ledger) == ("Stopped.", [])


def test_an_invalid_edit_inside_uses_up_no_request(path, ledger, refund, inside):
    step, tools = inside([refund], ("refund", {"amount": 250}))
    model = ScriptedModel(step, "Done.")
    with Store(path) as store:
        agent = Agent(model, tools, store=store)
        run = agent.run("Go.")
        held = run.pending[0].id
        with pytest.raises(UsageError, match="still waits"):
            agent.approve(run, held, arguments={"amount": "most"})
        store.approve(run.id, held, arguments={"amuont": 80})  # it has no tool to check with
        assert "not valid" in agent.resume(run).pending[0].reason
        store.approve(run.id, held, arguments={"amount": 80})
        assert (agent.resume(run).status, ledger) == ("done", [80])
    assert 'refund {"amount":80}' in model.requests[-1].results[0].text


def test_a_call_inside_follows_its_tools_new_name_and_version(path, ledger, refund, inside):
    @tool(
        approval=True,
        former_names=["refund"],
        version=2,
        migrate=lambda _, old: {"cents": old["amount"] * 100},
    )
    def repay(cents: int):
        ledger.append(cents)

    step, tools = inside([refund], ("refund", {"amount": 5}))
    run = Agent(ScriptedModel(step), tools, store=path).run("Go.")
    agent = Agent(ScriptedModel("Done."), inside([repay])[1], store=path)
    for shown in ({"amount": 5}, {"cents": 500}):
        assert (run.pending[0].arguments, ledger) == (shown, [])
        agent.approve(run.id, run.pending[0].id)
        run = agent.resume(run.id)
    assert (run.status, ledger) == ("done", [500])


def test_the_model_hears_of_doubt_that_was_swallowed_inside(inside):
    def charge():
        raise ConnectionResetError

    step, tools = inside([charge], ("charge", {}))
    model = ScriptedModel(step, "Done.")
    Agent(model, tools).run("Go.")
    assert "may or may not have taken effect" in model.requests[-1].results[0].text


def test_a_call_inside_needs_the_runs_deps_again(ledger, inside):
    @tool(approval=True)
    def purge(ctx: Context[str]):
        ledger.append(ctx.deps)

    step, tools = inside([purge], ("purge", {}))
    agent = Agent(ScriptedModel(step, "Done."), tools)
    run = agent.run("Go.", deps="acme")
    agent.approve(run, run.pending[0].id)
    with pytest.raises(UsageError, match="deps"):
        agent.resume(run)
    assert (agent.resume(run, deps="acme").status, ledger) == ("done", ["acme"])


# Answers and errors


@pytest.mark.parametrize("error", [ToolError("Declined."), TimeoutError(), None])
@pytest.mark.parametrize("order", [1, -1])
def test_an_answer_does_not_stand_beside_a_call_that_failed_or_was_denied(error, order):
    @tool(authorize=lambda call: error is not None)
    def pay():
        raise error

    both = [call("pay"), call("final_answer", answer=True)][::order]
    model = ScriptedModel(both, call("final_answer", answer=False))
    assert Agent(model, [pay], output=bool).run("Is it paid?").output is False


def test_a_store_error_names_its_run(path, monkeypatch):
    def full(*arguments):
        raise StoreError("The disk is full.")

    def pay():
        monkeypatch.setattr(tables, "append", full)

    with pytest.raises(StoreError) as caught:
        Agent(ScriptedModel(call("pay"), "Done."), [pay], store=path).run("Go.")
    with Store(path) as store:
        assert [run.id for run in store.runs(outcome="unknown")] == [caught.value.run_id]


def test_a_page_after_a_deleted_run_is_an_error_and_not_the_end(path):
    with Store(path) as store:
        for run_id in "abc":
            Agent(ScriptedModel("Hello."), store=store).run("Hi.", run_id=run_id)
        store.delete("b")
        assert store.runs(before="a") == []
        with pytest.raises(UsageError, match="no run 'b' to list from"):
            store.runs(before="b")
