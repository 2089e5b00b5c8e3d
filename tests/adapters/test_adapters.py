"""What holds in every framework, and then what is particular to each.

They are in one file because each process that imports the frameworks takes seconds to start.
"""

import asyncio
import json
import re
from base64 import b64encode
from dataclasses import replace

import agents
import pydantic_ai
import pytest
from frameworks import RUN, LangChain, LangGraph, OpenAIAgents, PydanticAI
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import ValidationError
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks
from pydantic_ai.exceptions import ToolFailed

from callsheet import Code, Context, Document, Image, UsageError, tool
from callsheet.adapters.langchain import ToolboxMiddleware, ToolboxNode
from callsheet.adapters.pydantic_ai import ToolboxCapability
from callsheet.testing import call
from callsheet.testing.provider.chat import Chat
from callsheet.tools.toolset import ToolList, Toolset

pytestmark = pytest.mark.slow

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
REFUND, SHIP, ASK = (call(name, order="A1") for name in ("refund", "ship", "ask_carrier"))
SECRET = "postgresql://shop:c0rrect-h0rse@db/orders"


def among(*frameworks):
    return pytest.mark.parametrize("framework", frameworks)


every = among(PydanticAI, LangChain, LangGraph, OpenAIAgents)


async def paused(shop, framework, *steps, tools=None, **options):
    """Start a run, and hand what is saved of it to another agent."""
    shop.script(*steps)
    first = shop.agent(framework, tools, **options)
    await first.start()
    second = shop.agent(framework, tools, **options)
    second.waiting, second.saved = first.waiting, first.saved
    return second


@every
async def test_an_approval_is_recorded_and_its_replay_runs_nothing(shop, framework):
    agent = await paused(shop, framework, REFUND, "Done.", "Done.")
    assert (agent.waiting, shop.effects) == (["refund"], [])
    saved = agent.saved
    for _ in range(2):
        agent.saved = saved
        await agent.resume(True)
        assert (agent.waiting, shop.effects, shop.told()) == ([], ["refund A1 5"], ["Refunded."])
    assert shop.outcomes() == ["ok"]


@every
async def test_a_denial_is_recorded_and_frees_the_write_behind_it(shop, framework):
    agent = await paused(shop, framework, REFUND, SHIP, "Done.")
    await agent.resume("Too late.")
    assert "Too late." in shop.told()[0]
    assert (shop.effects, shop.outcomes()) == (["ship A1"], ["denied", "ok"])


@every
async def test_a_denial_from_the_store_stands(shop, framework):
    agent = await paused(shop, framework, REFUND, "Done.")
    shop.toolbox.deny(RUN, shop.pending()[0].id, reason="Fraud.")
    await agent.resume(True)
    assert "Fraud." in shop.told()[0]
    assert shop.effects == []


@every
async def test_writes_run_in_the_models_order(shop, framework):
    await paused(shop, framework, [call("set_address", order="A1", address="Mill"), SHIP], "Done.")
    assert shop.effects == ["address A1", "ship A1"]


@every
async def test_reads_overlap(shop, framework):
    barrier = asyncio.Barrier(2)

    @tool(effect="read", timeout=10)
    async def meet(who: str) -> str:
        await barrier.wait()
        return who

    reply = [call("meet", who="a"), call("meet", who="b")]
    await paused(shop, framework, reply, "Done.", tools=[meet])
    assert shop.told() == ["a", "b"]


@every
async def test_a_write_is_skipped_after_a_failed_one(shop, framework):
    await paused(shop, framework, [call("set_address", order="A1", address=""), SHIP], "Done.")
    assert (shop.effects, shop.outcomes()) == ([], ["error", "skipped"])


@every
async def test_a_chain_of_writes_stays_behind_one_that_waits(shop, framework):
    @tool(resource=["order:{a}", "order:{b}"])
    def merge(a: str, b: str) -> None:
        shop.effects.append("merge")

    reply = [REFUND, call("merge", a="A1", b="B2"), call("ship", order="B2")]
    agent = await paused(shop, framework, reply, "Done.", tools=[*shop.tools, merge])
    assert shop.effects == []
    await agent.resume(*[True] * len(agent.waiting))
    assert shop.effects == ["refund A1 5", "merge", "ship B2"]


@among(PydanticAI, OpenAIAgents)
@pytest.mark.parametrize(
    ("decisions", "effects"), [(["No.", True], ["note"]), ([True, "No."], ["refund A1 5"])]
)
async def test_a_call_behind_another_has_a_decision_of_its_own(shop, framework, decisions, effects):
    def note() -> None:
        shop.effects.append("note")

    reply = [REFUND, call("note")]
    agent = await paused(shop, framework, reply, "Done.", tools=[*shop.tools, note])
    await agent.resume(*decisions)
    assert shop.effects == effects
    assert None not in shop.outcomes()


@every
async def test_untrusted_content_holds_a_later_write_and_none_in_its_own_reply(shop, framework):
    agent = await paused(shop, framework, [call("read_page"), call("ship", order="B2")], SHIP)
    assert (agent.waiting, shop.effects) == (["ship"], ["ship B2"])
    assert "read_page" in shop.pending()[0].reason


@every
async def test_a_reused_id_is_a_new_call(shop, framework, monkeypatch):
    monkeypatch.setattr("callsheet.testing.provider.openai.check_unique", lambda *_: None)
    monkeypatch.setattr("callsheet.testing.provider.protocol.check_unique", lambda *_: None)
    same = replace(SHIP, id="call_0")
    in_one_run = [same] if framework is OpenAIAgents else [same, same]  # that SDK drops a repeat
    agent = await paused(shop, framework, *in_one_run, "Done.", same, "Done.")
    await agent.start()
    assert shop.effects == ["ship A1"] * (len(in_one_run) + 1)


@every
async def test_errors_are_masked_and_explained(shop, framework):
    def find(order: str) -> str:
        raise RuntimeError(f"could not connect to {SECRET}")

    reply = [call("find", order="A1"), call("find", number=1)]
    await paused(shop, framework, reply, "Done.", tools=[find])
    raised, invalid = shop.told()
    assert "could not connect" in raised
    assert "c0rrect-h0rse" not in json.dumps(shop.provider.requests)
    assert "order" in invalid and "number" in invalid


@among(PydanticAI, OpenAIAgents)
async def test_malformed_arguments_do_not_pause(shop, framework, monkeypatch):
    def reply(*arguments, whole=Chat.reply):
        return json.loads(json.dumps(whole(*arguments)).replace('"{}"', '"{1"'))

    monkeypatch.setattr(Chat, "reply", reply)
    agent = await paused(shop, framework, call("read_page"), "Done.")
    assert (agent.waiting, shop.outcomes()) == ([], ["error"])


@every
async def test_a_long_result_is_cut_and_can_be_read_on(shop, framework):
    def export() -> str:
        return "row " * 10_000 + "needle"

    shop.script(call("export"), "Done.")
    await shop.agent(framework, [export]).start()
    (preview,) = shop.told()
    assert "needle" not in preview
    assert "read_result" in [t["function"]["name"] for t in shop.provider.requests[0]["tools"]]
    handle = re.search(r'handle "(.+?)"', preview)[1]
    shop.script(call("read_result", handle=handle, search="needle"), "Done.")
    await shop.agent(framework, [export]).start()
    assert "needle" in shop.told()[0]


@pytest.mark.parametrize(
    ("framework", "protocol"),
    [(each, "openai") for each in (PydanticAI, LangChain, LangGraph, OpenAIAgents)]
    + [(PydanticAI, "openai-chat"), (LangChain, "openai-chat")],
)
async def test_files_reach_the_model(shop, framework, protocol):
    pdf = b"%PDF-1.7 label"

    def papers() -> list:
        return ["Here.", Image(PNG), Document(pdf, "application/pdf"), Document(b"a,b", "text/csv")]

    await paused(shop, framework, call("papers"), "Done.", tools=[papers], protocol=protocol)
    sent = json.dumps(shop.provider.requests[-1])
    assert f"data:image/png;base64,{b64encode(PNG).decode()}" in sent
    assert f"data:application/pdf;base64,{b64encode(pdf).decode()}" in sent
    assert "a,b" in sent
    if protocol == "openai-chat":
        assert "base64" not in str(shop.told())


@every
async def test_deps_and_a_toolsets_instructions_arrive(shop, framework):
    listing = ToolList(instructions="How to take parcels back.")

    class Returns(Toolset):
        async def atools(self):
            return listing

    def whoami(ctx: Context) -> str:
        return ctx.deps["user"]

    shop.script(call("whoami"), "Done.")
    await shop.agent(framework, [whoami, Returns()]).start(deps={"user": "ada"})
    assert shop.told() == ["ada"]
    assert "How to take parcels back." in str(shop.provider.requests[0]["messages"])


@every
async def test_a_result_from_the_store_is_masked_and_taints(shop, framework):
    agent = await paused(shop, framework, ASK, SHIP)
    assert agent.waiting == ["ask_carrier"]
    shop.toolbox.settle(RUN, shop.pending()[0].id, value=f"See {SECRET}")
    await agent.resume(True)
    assert (agent.waiting, shop.effects) == (["ship"], ["ticket A1"])
    assert "See postgresql://shop:[REDACTED]@db/orders" in shop.told()[0]


@every
async def test_a_replayed_approval_does_not_answer_a_scripts_next_question(shop, framework):
    code = "await refund(order='A1')\nawait refund(order='B2')"
    steps = ["Done.", "Done."] if framework is OpenAIAgents else []
    tools = [Code(shop.tools[:1])]
    agent = await paused(shop, framework, call("run_code", code=code), *steps, tools=tools)
    saved = agent.saved
    for _ in range(2):
        agent.saved = saved
        await agent.resume(True)
        assert shop.effects == ["refund A1 5"]
    assert [each.arguments["order"] for each in shop.pending()] == ["B2"]


@among(PydanticAI, LangChain)
async def test_a_call_that_asks_twice_pauses_twice(shop, framework):
    @tool(approval=True)
    def book(order: str) -> str:
        return shop.tools[-1](order)

    agent = await paused(shop, framework, call("book", order="A1"), "Done.", tools=[book])
    await agent.resume(True)
    assert (agent.waiting, shop.effects) == (["book"], ["ticket A1"])
    if framework is PydanticAI:
        (waiting,) = agent.output.calls
        assert agent.output.metadata[waiting.tool_call_id]["pending"][0]["data"] == {"ticket": 7}
        await agent.answer(calls={waiting.tool_call_id: f"See {SECRET}"})
    else:
        assert agent.requests[0]["data"] == {"ticket": 7}
        await agent.answer({"type": "respond", "message": f"See {SECRET}"})
    assert "See postgresql://shop:[REDACTED]@db/orders" in shop.told()[0]
    assert (shop.effects, shop.outcomes()) == (["ticket A1"], ["ok"])


@among(PydanticAI, LangChain)
async def test_a_failure_can_be_the_result(shop, framework):
    agent = await paused(shop, framework, ASK, "Done.")
    if framework is PydanticAI:
        await agent.answer(calls={agent.saved[1][0]: ToolFailed("No such parcel.")})
    else:
        await agent.resume("No such parcel.")
    assert "No such parcel." in shop.told()[0]
    assert shop.outcomes() == ["error"]


@among(PydanticAI, LangChain)
async def test_an_invalid_edit_asks_again_and_a_valid_one_runs(shop, framework):
    agent = await paused(shop, framework, REFUND, "Done.")
    for amount, waiting in (("lots", ["refund"]), (3, [])):
        edit = {"order": "A1", "amount": amount}
        if framework is PydanticAI:
            approval = pydantic_ai.ToolApproved(override_args=edit)
            await agent.answer(approvals={agent.saved[1][0]: approval})
        else:
            await agent.answer({"type": "edit", "edited_action": {"name": "refund", "args": edit}})
        assert agent.waiting == waiting
    assert shop.effects == ["refund A1 3"]


def test_an_adapter_takes_only_a_toolbox():
    with pytest.raises(UsageError, match="takes a Toolbox"):
        ToolboxCapability([print])


# pydantic-ai


@pytest.mark.parametrize(
    ("approved", "outcomes"), [(True, ["ok", "ok"]), (False, ["denied", "ok"])]
)
async def test_an_inline_handlers_decision_is_recorded(shop, approved, outcomes):
    def decide(ctx, requests):
        return requests.build_results(approvals={requests.approvals[0].tool_call_id: approved})

    handler = HandleDeferredToolCalls(handler=decide)
    await paused(shop, PydanticAI, REFUND, SHIP, "Done.", capabilities=[handler])
    assert shop.outcomes() == outcomes


async def test_an_inline_handlers_result_is_masked_and_taints(shop):
    def deliver(ctx, requests):
        return requests.build_results(calls={each.tool_call_id: SECRET for each in requests.calls})

    handler = HandleDeferredToolCalls(handler=deliver)
    agent = await paused(shop, PydanticAI, ASK, SHIP, capabilities=[handler])
    assert agent.waiting == ["ship"]
    assert "c0rrect-h0rse" not in shop.told()[0]


async def test_a_hook_of_pydantic_ai_can_still_refuse_a_call(shop):
    def check(ctx, *, call, tool_def, args):
        if call.tool_name == "set_address":
            raise ToolFailed("Not today.")
        return args

    reply = [call("set_address", order="B2", address="Mill"), SHIP]
    await paused(shop, PydanticAI, reply, "Done.", capabilities=[Hooks(before_tool_execute=check)])
    assert (shop.effects, shop.outcomes()) == (["ship A1"], ["skipped", "ok"])


async def test_a_hook_of_pydantic_ai_cannot_change_arguments(shop):
    hooks = Hooks(before_tool_execute=lambda ctx, *, args, **_: {"order": "B2"})
    with pytest.raises(UsageError, match=r"Hook\(before"):
        await paused(shop, PydanticAI, SHIP, capabilities=[hooks])
    assert shop.effects == []


async def test_a_history_that_has_lost_its_timestamps_resumes(shop):
    agent = await paused(shop, PydanticAI, REFUND, "Done.")
    history = json.loads(agent.saved[0])
    history[1] |= {"timestamp": "2020-01-01T00:00:00Z", "metadata": None}
    agent.saved = json.dumps(history), agent.saved[1]
    await agent.resume(True)
    assert shop.effects == ["refund A1 5"]
    assert shop.told()[0].endswith("Refunded.")


# LangChain and LangGraph


def test_blocking_calls_work_beside_the_agents_own_tools(shop):
    def weather() -> str:
        """The weather."""
        return "Fair."

    shop.script([REFUND, call("weather")], "Done.")
    agent = shop.agent(LangChain, own_tools=[weather]).agent
    agent.checkpointer = InMemorySaver()
    config = {**LangChain.CONFIG, "max_concurrency": 1}
    assert "__interrupt__" in agent.invoke({"messages": ["Go."]}, config)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    assert shop.told() == ["Refunded.", "Fair."]


async def test_other_middleware_sees_a_reply_first(shop):
    review = HumanInTheLoopMiddleware({"ship": True})
    agent = await paused(shop, LangChain, SHIP, "Done.", middleware=[review])
    await agent.resume("Not yet.")
    assert "Not yet." in shop.told()[0]
    assert shop.effects == []


@pytest.mark.parametrize("decisions", [[], [{"type": "respond", "message": "Hi."}], ["yes"]])
async def test_an_answer_that_does_not_fit_leaves_the_graph_paused(shop, decisions):
    agent = await paused(shop, LangChain, REFUND, "Done.")
    with pytest.raises(ValidationError):
        await agent.answer(*decisions)
    await agent.resume(True)
    assert shop.effects == ["refund A1 5"]


def run_node(shop, message, config=LangChain.CONFIG):
    shop.script()
    shop.agent(LangGraph)
    graph = StateGraph(MessagesState).add_node("tools", ToolboxNode(shop.toolbox))
    return graph.add_edge(START, "tools").compile().invoke({"messages": [message]}, config)


def test_a_call_that_was_cut_off_or_is_malformed_does_not_run(shop):
    calls = [{"id": "1", "name": "ship", "args": {"order": "A"}}]
    cut = AIMessage("", tool_calls=calls, response_metadata={"finish_reason": "length"})
    broken = AIMessage("", invalid_tool_calls=[{"id": "2", "name": "ship", "args": '{"order'}])
    results = [run_node(shop, message)["messages"][-1] for message in (cut, broken)]
    assert ([result.status for result in results], shop.effects) == (["error", "error"], [])


def test_a_graph_needs_a_thread_or_a_run_id(shop):
    message = AIMessage("", tool_calls=[{"id": "1", "name": "ship", "args": {"order": "A1"}}])
    with pytest.raises(UsageError, match="thread_id"):
        run_node(shop, message, {})


def test_a_toolboxs_tool_refuses_to_run_alone(shop):
    shop.script()
    shop.agent(LangGraph)
    with pytest.raises(UsageError, match="ToolboxNode"):
        ToolboxMiddleware(shop.toolbox).tools[2].invoke({"order": "A1"})


# The OpenAI Agents SDK


async def test_a_call_that_waits_again_pauses_when_the_model_repeats_it(shop):
    agent = await paused(shop, OpenAIAgents, ASK, ASK, "Done.")
    await agent.resume(True)
    assert "has not ended" in shop.told()[0]
    assert agent.waiting == ["ask_carrier"]
    shop.toolbox.settle(RUN, shop.pending()[0].id, value="Found.")
    await agent.resume(True)
    assert shop.told()[-1].endswith("Found.")
    assert shop.effects == ["ticket A1"]


async def test_always_approve_does_not_repeat_a_write_in_doubt(shop):
    @tool(approval=True)
    def pay(order: str) -> str:
        shop.effects.append(order)
        if order == "B2":
            raise ConnectionResetError
        return "Paid."

    steps = [call("pay", order=order) for order in ("A1", "B2", "B2")]
    agent = await paused(shop, OpenAIAgents, *steps, "Done.", tools=[pay])
    await agent.resume(True, always=True)
    assert shop.effects == ["A1", "B2"]
    assert "may have taken effect" in shop.pending()[0].reason


async def test_always_reject_holds_for_a_call_ahead_of_another(shop):
    steps = call("read_page"), SHIP, [call("ship", order="B2"), call("read_page")], "Done."
    agent = await paused(shop, OpenAIAgents, *steps)
    await agent.resume("Never.", always=True)
    assert (shop.effects, shop.pending()) == ([], [])


async def test_the_agents_hooks_are_kept_and_cannot_reorder_writes(shop):
    class Slow(agents.AgentHooks):
        async def on_tool_start(self, context, agent, tool):
            shop.effects.append(f"hook {tool.name}")
            await asyncio.sleep(0.1 * (tool.name == "refund"))

    agent = await paused(shop, OpenAIAgents, [REFUND, SHIP], "Done.", hooks=Slow())
    await agent.resume(True, True)
    assert shop.effects == ["hook refund", "hook ship", "refund A1 5", "ship A1"]


async def test_a_session_resumes_in_its_second_run(shop):
    session = agents.SQLiteSession("chat")
    shop.script("Hello.", REFUND, "Done.")
    agent = shop.agent(OpenAIAgents)
    await agent.start("Hi.", session=session)
    await agent.start("Refund A1.", session=session)
    await agent.resume(True, session=session)
    session.close()
    assert shop.effects == ["refund A1 5"]


async def test_resuming_on_another_store_is_refused(shop, tmp_path):
    first = await paused(shop, OpenAIAgents, REFUND)
    shop.store = tmp_path / "other.db"
    second = shop.agent(OpenAIAgents)
    second.saved = first.saved
    with pytest.raises(agents.UserError, match="the store and the run_id"):
        await second.resume(True)
    assert shop.effects == []
