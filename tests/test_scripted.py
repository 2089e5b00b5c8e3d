from datetime import date

import pytest

from callsheet.agent import Agent
from callsheet.errors import UsageError
from callsheet.events import TextDelta
from callsheet.messages import Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import CallFragment, Choice
from callsheet.providers.errors import ProviderError
from callsheet.testing import ScriptedModel, call

HI = Prompt("Hi")


async def ask(model, messages=(HI,), listener=lambda event: None):
    return await model._backend.prefix(None, []).converse().reply(messages, Choice(), listener)


def asks(*ids):
    return Reply(calls=tuple(ToolCall(id, "f", {}) for id in ids))


def answers(*ids, text="ok"):
    return Results(tuple(ToolResult(id, "f", text) for id in ids))


def test_it_drives_an_agent_and_records_the_requests():
    def greet(name: str, on: date) -> str:
        """Greet someone."""
        return f"{name} on {on:%A}"

    script = call("greet", name="Ada", on=date(2024, 1, 1)), lambda r: r.results[0].text.upper()
    with ScriptedModel(*script) as model:
        run = Agent(model, tools=[greet], instructions="Be brief.").run("Hi")

    first, second = model.requests
    assert run.output == "ADA ON MONDAY"
    assert (first.instructions, first.messages, first.results) == ("Be brief.", (HI,), ())
    assert first.tools[0].name == "greet"
    assert second.messages[1].calls[0].arguments == {"name": "Ada", "on": "2024-01-01"}
    assert run.usage.input > run.usage.output > 0


async def test_it_streams_the_text_and_all_calls_but_the_last():
    heard = []
    model = ScriptedModel([" One  moment.\n", call("a"), call("a"), call("b")])
    reply = await ask(model, listener=heard.append)
    shown = [CallFragment(n, each.id, each.name, "{}") for n, each in enumerate(reply.calls)]
    assert heard[:3] == [*map(TextDelta, [" ", "One  ", "moment.\n"])]
    assert heard[3:] == [shown[0], reply.calls[0], shown[1], reply.calls[1], shown[2]]
    assert len({call.id for call in reply.calls}) == 3


async def test_a_whole_reply_is_unchanged_and_nothing_is_announced_past_a_fault():
    heard = []
    whole, broken = ToolCall("", "f", {}), ToolCall("", "f", {}, fault="malformed", raw="{")
    reply = Reply(calls=(whole, broken, whole, whole), stop="length")
    assert await ask(ScriptedModel(reply), listener=heard.append) is reply
    assert [event for event in heard if isinstance(event, ToolCall)] == [whole]


async def test_an_async_function_can_return_an_exception():
    async def fail(request):
        return ProviderError(request.messages[0].text)

    with pytest.raises(ProviderError, match="Hi"):
        await ask(ScriptedModel(fail))


async def test_a_wrong_step_is_explained():
    with pytest.raises(UsageError, match="None is not a step"):
        await ask(ScriptedModel(lambda request: None))


def test_running_out_of_steps_fails_the_run_and_is_remembered():
    model = ScriptedModel()
    with pytest.raises(AssertionError, match="no step for request 1"):
        Agent(model).run("Hi")
    with pytest.raises(AssertionError, match="no step for request 1"):
        model.assert_finished()


async def test_unused_steps_fail_unless_something_else_has():
    with pytest.raises(AssertionError, match=r"1 unused.*spare"), ScriptedModel("spare"):
        pass
    with pytest.raises(AssertionError, match="1 unused"):
        async with ScriptedModel("spare"):
            pass
    with pytest.raises(KeyError), ScriptedModel("spare"):
        raise KeyError


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([], "no messages"),
        ([HI, asks("a")], "followed by"),
        ([HI, asks("a"), HI, answers("a")], "followed by"),
        ([HI, asks("a", "b"), answers("a")], "followed by"),
        ([HI, asks("a", "b"), answers("b", "a")], "followed by"),
        ([HI, asks("a"), answers("a"), answers("a")], "followed by"),
        ([HI, answers()], "holds none"),
        ([HI, asks(""), answers("")], "no id"),
        ([HI, asks("a"), answers("a"), asks("a"), answers("a")], "used twice"),
        ([HI, asks("a"), answers("a", text=" ")], "is empty"),
    ],
)
async def test_a_history_that_providers_refuse_is_refused(messages, fault):
    with pytest.raises(AssertionError, match=fault):
        await ask(ScriptedModel("Hello"), messages)


def test_call_takes_a_name_and_not_the_function():
    with pytest.raises(UsageError, match="name of a tool"):
        call(answers)
