import json

from play import outcomes, told
from wire import Server, chat_reply

from callsheet import Agent, Tool, Toolbox, events, tool
from callsheet.testing import ScriptedModel, call
from callsheet.tools.toolset import Toolset


def filler(count, **options):
    return [tool(lambda: None, name=f"filler_{n}", **options) for n in range(count)]


@tool
def sign_in(user: str):
    """Sign a customer in."""


@tool(available=lambda ctx: any(c.name == "sign_in" and c.outcome == "ok" for c in ctx.calls))
def checkout():
    """Pay for the basket."""


def via(name, **arguments):
    return call("call_tool", name=name, arguments=arguments)


def test_the_rest_load_on_demand_under_one_prefix_and_availability_holds(store):
    tools = [*filler(5, defer=False), *filler(293, namespace="more"), sign_in, checkout]
    find = call("search_tools", query="pay for basket")
    first = ScriptedModel(find, via("checkout"), via("sign_in", user="a"), find, "Ready.")
    run = Agent(first, tools, store=store).run("Hello")
    second = ScriptedModel(via("checkout"), call("checkout"), "Done.")
    *stream, run = Agent(second, tools, store=store).stream("Go on", resume=run.id)
    assert [(c.name, c.outcome) for c in run.calls if c.name != "search_tools"] == [
        *[("checkout", "denied"), ("sign_in", "ok"), ("checkout", "ok"), ("checkout", "ok")]
    ]
    assert ["checkout" in told(run)[n] for n in (0, 3)] == [False, True]
    requests = first.requests + second.requests
    assert all(request.tools == requests[0].tools for request in requests)
    assert len(requests[0].tools) == 5 + 3
    assert not any(isinstance(event, events.PrefixChanged) for event in stream)
    assert run.messages[-4].results[0].name == "call_tool"


def test_the_best_matches_are_preloaded_once():
    with ScriptedModel("Yes.", "Yes.") as model:
        agent = Agent(model, [*filler(40), sign_in])
        run = agent.resume(agent.run("Sign the customer in"), "Sign in again")
    assert ['"name":"sign_in"' in message.text for message in run.messages] == [True] + [False] * 4


def test_a_dispatched_call_is_validated_and_approved_as_the_real_tool():
    guarded = sign_in.with_options(defer=True, approval=True)
    stray = call("call_tool", name="sign_in", user="a")
    run = Agent(ScriptedModel([via("sign_in"), stray, via("sign_in", user="a")]), [guarded]).run(
        "Go."
    )
    assert outcomes(run) == ["error", "error", None]
    assert (run.pending[0].name, run.pending[0].arguments) == ("sign_in", {"user": "a"})


def test_a_deferred_tool_can_be_forced():
    with ScriptedModel(call("sign_in", user="a"), "Done.") as model:
        Agent(model, [*filler(40), sign_in], tool_choice="sign_in").run("Go.")
    assert "sign_in" in [definition.name for definition in model.requests[0].tools]
    assert model.requests[0].tools == model.requests[1].tools


def test_a_toolbox_defers_and_searches():
    box = Toolbox([*filler(40), sign_in])
    names = [definition["name"] for definition in box.definitions("anthropic")]
    assert names == ["search_tools", "call_tool", "read_result"]
    assert box.search("sign a customer in", limit=1) == [sign_in]


def test_a_changed_list_is_picked_up_and_reported_even_across_a_resume():
    class Growing(Toolset):
        current = (tool(lambda: setattr(Growing, "current", (sign_in,)), name="grow"),)

        async def atools(self):
            return self.current

    model = ScriptedModel(call("grow"), call("sign_in", user="a"), "Done.", "Hello.")
    *stream, run = Agent(model, [Growing()]).stream("Go.")
    assert outcomes(run) == ["ok", "ok"]
    assert events.PrefixChanged("the availability of grow, sign_in changed") in stream
    stream = Agent(model, [Growing()], instructions="Be brief.").stream("Hi.", resume=run)
    assert [e.cause for e in stream if isinstance(e, events.PrefixChanged)] != []


def test_the_first_request_is_small_beside_real_definitions(data_dir):
    lines = (data_dir / "search" / "livemcp.tools.jsonl").read_text("utf-8").splitlines()
    tools = [Tool.from_schema(**json.loads(line), handler=len) for line in lines]
    queries = (data_dir / "search" / "livemcp.queries.jsonl").read_text("utf-8").splitlines()
    with Server(*[chat_reply("Done.")] * len(queries)) as server:
        agent = Agent(server.model("openai-chat"), tools)
        for query in queries:
            agent.run(json.loads(query)["query"])
    prompts = (len(json.loads(query)["query"].encode()) for query in queries)
    ours = max(
        len(request.raw) - size for request, size in zip(server.requests, prompts, strict=True)
    )
    assert ours / len("".join(lines).encode()) < 0.05
