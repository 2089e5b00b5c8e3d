import asyncio
import itertools

import pytest
from play import forever, outcomes, play, told

from callsheet import (
    Agent,
    Context,
    Hook,
    Limits,
    ProviderError,
    Reply,
    Run,
    RunBusy,
    RunNotDone,
    ToolError,
    Usage,
    UsageError,
    events,
    tool,
)
from callsheet.testing import ScriptedModel, call


@tool(effect="read")
def echo(n: int = 0):
    return n


def counting(turns):
    return [call("echo", n=n) for n in range(turns)]


def test_a_follow_up_continues_from_the_journals_end_even_given_an_old_snapshot():
    with ScriptedModel("One.", "Two.", "Three.") as model:
        agent = Agent(model)
        first = agent.run("A")
        agent.resume(first, "B")
        last = agent.resume(first, "C")
        assert agent.resume(first).output == "Three."
    assert [message.text for message in last.messages] == ["A", "One.", "B", "Two.", "C", "Three."]
    assert (first.output, len(first.messages)) == ("One.", 2)


@pytest.mark.parametrize("part", [slice(None), slice(2), slice(2, None)])
def test_history_is_mended_wherever_it_was_cut(part):
    earlier = play([echo], call("echo"))
    with ScriptedModel(call("echo", n=7), "Done.") as model:
        run = Agent(model, [echo]).run("Again.", history=earlier.messages[part])
    assert [c.value for c in run.calls] == [7]


@pytest.mark.parametrize(
    ("limits", "script", "expected", "reason"),
    [
        (Limits(turns=2), counting(2), ["ok", "ok"], "2 turns"),
        (Limits(calls=2), [counting(3)], ["ok", "ok", "skipped"], "2 calls"),
        (Limits(tokens=5), [Reply(calls=(call("echo"),), usage=Usage(4, 1))], ["ok"], "5 tokens"),
        (Limits(seconds=0.2), [[call("echo"), call("forever")]], ["ok", "unknown"], "0.2 seconds"),
        (Limits(turns=2), [Reply(stop="pause")] * 2, [], "2 turns"),
        (Limits(), [Reply("Half an", stop="length")], [], "token limit"),
        (Limits(), [Reply(stop="refusal")], [], "refused"),
    ],
)
def test_a_stopped_run_gives_its_reason_and_resumes(limits, script, expected, reason):
    with ScriptedModel(*script, "Done.") as model:
        agent = Agent(model, [echo, forever], limits=limits)
        run = agent.run("Go.")
        assert (run.status, outcomes(run)) == ("stopped", expected)
        with pytest.raises(RunNotDone, match=f"{reason}.*Resume"):
            _ = run.output
        assert agent.resume(run).output == "Done."


@pytest.mark.parametrize("cycle", [[1], [1, 2]])
def test_repeats_get_a_warning_and_then_a_stop(cycle):
    steps = itertools.islice(itertools.cycle(call("echo", n=n) for n in cycle), 20)
    run = Agent(ScriptedModel(*steps), [echo]).run("Go.")
    assert (run.status, len(run.calls)) == ("stopped", len(cycle) + 4)
    assert "no progress" in run.reason
    assert "made this call before" in told(run)[-2]


def test_polling_a_changing_result_goes_on():
    ticks = itertools.count()
    status = tool(lambda: next(ticks), name="status", effect="read")
    assert told(play([status], *[call("status")] * 12)) == [str(n) for n in range(12)]


def test_hooks_progress_and_a_final_tool():
    seen = []

    @tool(final=True)
    def report(ctx: Context[None], pages: int):
        ctx.progress(0.1)
        ctx.progress(0.6, "Totals")
        return {"pages": pages}

    hook = Hook(before=lambda call: {"pages": call.arguments["pages"] * 2}, after=seen.append)
    with ScriptedModel(call("report", pages="2")) as model:
        *stream, run = Agent(model, [report], hooks=[hook]).stream("Go.")
    assert [type(event).__name__ for event in stream] == [
        *("RunStarted", "CallDelta", "Replied", "CallStarted"),
        *("CallProgress", "CallProgress", "CallFinished"),
    ]
    assert stream[5] == events.CallProgress("call_1", 0.6, "Totals")
    assert (run.output, told(run)) == ({"pages": 4}, ['{"pages":4}'])
    assert [(c.id, c.arguments, c.outcome) for c in seen] == [("call_1", {"pages": 4}, "ok")]
    assert seen[0].duration > 0


def refuse(call):
    raise ToolError("Not today.")


@pytest.mark.parametrize(
    "before", [refuse, lambda call: 1 / 0, lambda call: False, lambda c: {"n": "?"}]
)
def test_a_hook_that_objects_or_is_broken_blocks_the_call(before):
    run = play([echo], call("echo"), hooks=[Hook(before=before)])
    assert outcomes(run) == ["denied"]
    assert ("Not today." in told(run)[0]) == (before is refuse)


def test_a_final_tool_that_fails_does_not_end_the_run():
    assert play([echo.with_options(final=True)], call("echo", n="?")).output == "Done."


def test_a_tool_is_offered_and_runs_only_while_it_is_available():
    def sign_in(): ...

    @tool(available=lambda ctx: any(c.name == "sign_in" and c.outcome == "ok" for c in ctx.calls))
    def checkout(): ...

    with ScriptedModel(call("checkout"), call("sign_in"), call("checkout"), "Done.") as model:
        *stream, run = Agent(model, [sign_in, checkout]).stream("Go.")
    assert outcomes(run) == ["denied", "ok", "ok"]
    offered = ["checkout" in [t.name for t in request.tools] for request in model.requests]
    assert offered == [False, False, True, True]
    assert events.PrefixChanged("the availability of checkout changed") in stream


def test_a_provider_failure_carries_the_run_and_its_stored_result_is_resent():
    charges = []
    charge = tool(lambda: charges.append(1), name="charge")
    with ScriptedModel(call("charge"), ProviderError("Down."), "Done.") as model:
        agent = Agent(model, [charge])
        with pytest.raises(ProviderError) as raised:
            agent.run("Go.")
        assert agent.resume(raised.value.run).output == "Done."
    assert charges == [1]
    assert model.requests[2].messages == model.requests[1].messages


async def test_cancelling_mid_batch_leaves_one_result_for_each_call():
    cleaned_up = []

    async def hang():
        try:
            await forever()
        finally:
            await asyncio.sleep(0)
            cleaned_up.append(True)

    with ScriptedModel([call("echo", n=5), call("hang"), call("echo")], "Done.") as model:
        agent = Agent(model, [echo, hang])
        stream = agent.astream("Go.")
        run = (await anext(stream)).run
        async for event in stream:
            if isinstance(event, events.CallStarted) and event.call.name == "hang":
                break
        assert (await agent.aload(run)).status == "running"
        with pytest.raises(RunBusy):
            await agent.aresume(run)
        await stream.aclose()
        assert cleaned_up == [True]
        assert (await agent.aload(run)).reason == "cancelled"
        run = await agent.aresume(run, "Never mind.")
    assert outcomes(run) == ["ok", "unknown", "skipped"]
    assert told(run)[0] == "5"
    assert "may have taken effect" in told(run)[1]
    assert "not started" in told(run)[2]


async def test_a_tool_that_swallows_its_cancellation_cannot_keep_the_run_alive():
    started = asyncio.Event()

    async def stubborn():
        started.set()
        try:
            await forever()
        except asyncio.CancelledError:
            return "Finished anyway."

    task = asyncio.create_task(Agent(ScriptedModel(call("stubborn")), [stubborn]).arun("Go."))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_a_stream_yields_the_text_and_ends_with_the_run():
    *stream, run = Agent(ScriptedModel("Two words")).stream("Go.")
    assert [e.text for e in stream if isinstance(e, events.TextDelta)] == ["Two ", "words"]
    assert isinstance(run, Run)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: Limits(turns=0), "from 1 up"),
        (lambda: Agent(ScriptedModel(), hooks=[print]), "Hook"),
        (lambda: Agent(ScriptedModel(), limits={"turns": 2}), "Limits"),
        (lambda: Agent(ScriptedModel()).run(" "), "empty"),
        (lambda: Agent(ScriptedModel()).run("Go.", history=[{"role": "user"}]), "messages"),
        (lambda: Agent(ScriptedModel()).resume("run_1"), "no store"),
    ],
)
def test_a_programmers_mistake_fails_at_once_with_its_remedy(mistake, remedy):
    with pytest.raises(UsageError, match=remedy):
        mistake()
