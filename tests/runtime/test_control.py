"""`tool_choice`, `parallel` and `output`."""

from dataclasses import dataclass
from datetime import date

import pytest
from play import outcomes, play, told
from pydantic import BaseModel, field_validator
from wire import Server, anthropic_reply

from callsheet import Agent, Hook, Limits, Model, ProviderTool, Reply, UsageError, events, tool
from callsheet.messages import ProviderCall, Taint
from callsheet.testing import ScriptedModel, call


@tool(effect="read")
def look(n: int = 0):
    return n


def book(): ...


def choices(model):
    return [(request.choice.mode, request.choice.names) for request in model.requests]


def test_forcing_lapses_and_the_cap_leaves_a_last_answer_and_a_resumable_run():
    def eager(request):
        return "So far." if request.choice.mode == "none" else call("look", n=len(request.messages))

    with ScriptedModel(*[eager] * 4, "Done.") as model:
        limits = Limits(turns=3, last_answer=True)
        agent = Agent(model, [look], tool_choice="required", limits=limits)
        run = agent.run("Go.")
        assert (run.status, run.text, run.usage.total > 0) == ("stopped", "So far.", True)
        assert agent.resume(run).output == "Done."
    assert [mode for mode, _ in choices(model)] == ["required", "auto", "auto", "none", "auto"]


@pytest.mark.parametrize("named", ["book", book])
def test_a_named_tool_is_forced_until_it_is_called_and_nothing_else_runs(named):
    with ScriptedModel("I'd rather not.", call("look"), call("book"), "Done.") as model:
        run = Agent(model, [look, book], tool_choice=named).run("Go.")
    assert outcomes(run) == ["skipped", "ok"]
    assert choices(model) == [("required", ("book",))] * 3 + [("auto", ())]


def test_a_model_that_ignores_forcing_stops_the_run():
    with ScriptedModel(*["No."] * 3) as model:
        run = Agent(model, [look], tool_choice="required").run("Go.")
    assert (run.status, run.reason) == ("stopped", "the model did not make the call required of it")


@pytest.mark.parametrize(
    ("choice", "expected"), [([look], ["ok", "skipped"]), ("none", ["skipped"] * 2)]
)
def test_a_runs_choice_is_enforced_here_and_outlasts_a_resume(choice, expected):
    with ScriptedModel("Hello.", [call("look"), call("book")], "Done.") as model:
        agent = Agent(model, [look, book])
        run = agent.resume(agent.run("Hi.", tool_choice=choice), "Go.")
    assert outcomes(run) == expected


def test_a_function_chooses_for_each_turn():
    with ScriptedModel(call("look"), call("book"), "Done.") as model:
        plan = ["look", [book], "none"]
        Agent(model, [look, book], tool_choice=lambda ctx: plan[len(ctx.calls)]).run("Go.")
    assert choices(model) == [("required", ("look",)), ("auto", ("book",)), ("none", ())]


def test_without_parallel_calls_only_the_first_of_a_reply_runs():
    run = play([look], [call("look"), call("look", n=1)], parallel=False)
    assert outcomes(run) == ["ok", "skipped"]


def test_a_model_that_rejects_forcing_is_told_in_words():
    with Server(anthropic_reply(calls=[("c1", "look", {})]), anthropic_reply("Done.")) as server:
        model = Model("anthropic:claude-opus-5-6", base_url=server.url, api_key="key")
        Agent(model, [look], tool_choice="look").run("Go.")
    assert "tool_choice" not in server.bodies[0]
    assert "Call look now." in str(server.bodies[0]["messages"][-1])


def test_a_choice_that_names_no_tool_fails_at_once():
    with pytest.raises(UsageError, match="look"):
        Agent(ScriptedModel(), [look], tool_choice="loko")


class Trip(BaseModel):
    day: date

    @field_validator("day")
    @classmethod
    def not_sunday(cls, day):
        if day.weekday() == 6:
            raise ValueError("closed on Sundays")
        return day


@dataclass
class Stop:
    name: str


def test_output_is_typed_and_corrected_until_it_is_valid():
    wrong = ["Monday!", call("final_answer", day="2031-04-06")]
    with ScriptedModel(*wrong, call("final_answer", day="2031-04-07")) as model:
        run = Agent(model, output=Trip, hooks=[Hook(before=lambda call: 1 / 0)]).run("When?")
    assert run.output == Trip(day=date(2031, 4, 7))
    assert "closed on Sundays" in told(run)[0]


@pytest.mark.parametrize(
    "step", [call("final_answer", answer=[{"name": "Hull"}]), '```json\n[{"name": "Hull"}]\n```']
)
def test_output_need_not_be_an_object_and_may_come_as_text(step):
    assert Agent(ScriptedModel(step), output=list[Stop]).run("Where?").output == [Stop("Hull")]


def test_output_can_be_given_with_all_tools_off():
    agent = Agent(
        ScriptedModel(call("final_answer", answer=3)), [look], output=int, tool_choice="none"
    )
    assert agent.run("How many?").output == 3


def test_a_model_that_never_gives_the_output_stops_the_run():
    with ScriptedModel(*["Soon."] * 3) as model:
        assert Agent(model, output=Trip).run("When?").status == "stopped"


def test_a_providers_search_is_shown_never_run_here_and_taints_the_calls_beside_it():
    search = ProviderCall("s1", "web_search", {"query": "tides"})
    calls = (call("book"), call("look"))
    reply = Reply(calls=calls, provider_calls=(search,), taint=Taint("web_search"))
    agent = Agent(ScriptedModel(reply), [book, look, ProviderTool("web_search")])
    *stream, run = agent.stream("Go.")
    assert events.ProviderCalled(search) in stream
    assert [(c.name, "web_search" in c.reason) for c in run.pending] == [("book", True)]
