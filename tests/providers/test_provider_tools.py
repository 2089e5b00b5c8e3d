"""The providers' own tool search, and calls made by code that they run."""

from dataclasses import replace

import pytest
from providers.test_sdk_types import PICTURE, validate
from wire import KEY, Server, anthropic_reply, error
from wire_responses import function_call, message, reasoning, responses_output

from callsheet import Agent, Model, ProviderTool, Toolbox, UsageError, tool
from callsheet.messages import CLEAN, Prompt, Results, ToolResult
from callsheet.providers.backend import Choice
from callsheet.testing import LoopbackProvider, call
from callsheet.tools.definition import Definition

NAMES = {"anthropic": "anthropic:claude-opus-4-6", "openai": "openai:gpt-6.2-sol"}
PROGRAMS = ProviderTool("code_execution", calls_tools=True)
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
LEEDS = {"city": "Leeds"}
both = pytest.mark.parametrize("protocol", list(NAMES))


@tool(effect="read")
def forecast(city: str):
    """The weather in a city."""
    return ["rain", PICTURE] if city == "Hull" else "rain"


def connect(server, name, **options):
    return Model(NAMES.get(name, name), base_url=server.url, api_key=KEY, **options)


def catalog(size):
    return [Definition(f"t{n}", "A tool.", CITY, deferred=True) for n in range(size)]


def checked(protocol, server):
    for body in server.bodies:
        validate(protocol, body)
    return server.bodies


def replayed(body):
    """The blocks or items that follow the first prompt."""
    if "input" in body:
        return body["input"][1:]
    contents = (turn["content"] for turn in body["messages"][1:])
    return [block for c in contents for block in (c if isinstance(c, list) else [c])]


@pytest.mark.parametrize(
    ("name", "defers", "tokens"),
    [
        ("anthropic:claude-sonnet-5-6", True, 1_000_000),
        ("anthropic:claude-haiku-4-5-20251001", True, 200_000),
        ("anthropic:claude-sonnet-4-20250514", False, 200_000),
        ("anthropic:claude-3-5-haiku-latest", False, 200_000),
        ("anthropic:kimi-k2", False, None),
        ("openai:gpt-6.2-sol", True, 872_000),
        ("openai:gpt-5.4-nano", False, 272_000),
        ("openai:gpt-4o-mini", False, 128_000),
        ("openai:gpt-oss-20b", False, None),
        ("openai-chat:gpt-5.4-mini", False, 272_000),
        ("azure:gpt-6.2-sol", False, None),
        ("openrouter:anthropic/claude-sonnet-5.6", False, None),
        ("gemini:gemini-3.8-flash", False, 1_000_000),
        ("ollama:qwen3", False, None),
    ],
)
def test_what_a_model_defers_and_holds(name, defers, tokens):
    with Server() as server:
        backend = connect(server, name)._backend
        assert (backend.defers_tools, backend.context_tokens) == (defers, tokens)
        assert connect(server, name, context_tokens=9000)._backend.context_tokens == 9000


@pytest.mark.parametrize("tokens", [0, -1, "8k", 1.5])
def test_a_context_window_is_a_positive_whole_number(tokens):
    with Server() as server, pytest.raises(UsageError, match="context_tokens must be"):
        connect(server, "openai", context_tokens=tokens)


@pytest.mark.parametrize("name", [*NAMES, "anthropic:kimi-k2", "openai:gpt-5.4-nano"])
async def test_deferred_tools_stand_beside_a_search_where_there_is_one(name, caplog):
    tools = [*catalog(40), Definition("eager", "A tool.", CITY)]
    with LoopbackProvider("Done.") as provider:  # which enforces the strict budget
        async with provider.model(NAMES.get(name, name)) as model:
            conversation = model._backend.prefix(None, tools).converse()
            await conversation.reply([Prompt("Go.")], Choice(), lambda _: None)
    [body] = provider.requests
    validate(name.partition(":")[0], body)
    deferred = [sent for sent in body["tools"] if sent.get("defer_loading")]
    if name in NAMES:
        assert len(deferred) == 40 and not any("cache_control" in sent for sent in deferred)
        eager, search = body["tools"][40:]
        assert eager["strict"] and search["type"].startswith("tool_search")
        assert not caplog.records
    else:
        assert (len(body["tools"]), deferred) == (41, [])


def test_a_tool_cannot_share_the_name_of_anthropics_search():
    tools = [replace(catalog(1)[0], name="tool_search_tool_bm25")]
    with Server() as server, pytest.raises(UsageError, match="Rename yours"):
        connect(server, "anthropic")._backend.prefix(None, tools)


SEARCHES = {
    "anthropic": [
        {
            "type": "server_tool_use",
            "id": "s1",
            "name": "tool_search_tool_bm25",
            "input": {"query": "rain"},
        },
        {
            "type": "tool_search_tool_result",
            "tool_use_id": "s1",
            "content": {
                "type": "tool_search_tool_search_result",
                "tool_references": [{"type": "tool_reference", "tool_name": "t0"}],
            },
        },
        {"type": "tool_use", "id": "c1", "name": "t0", "input": LEEDS},
    ],
    "openai": [
        {"type": "tool_search_call", "id": "s1", "execution": "server", "arguments": {"q": "a"}},
        {
            "type": "tool_search_output",
            "id": "o1",
            "execution": "server",
            "tools": [{"type": "function", "name": "t0", "parameters": CITY, "strict": True}],
        },
        function_call("c1", "t0", LEEDS, namespace="t0"),
    ],
}


def said(protocol, *items):
    if protocol == "openai":
        return responses_output(*items)
    has_calls = any(item["type"] == "tool_use" for item in items)
    return anthropic_reply(blocks=items, stop="tool_use" if has_calls else None)


def done(protocol):
    words = message("Done.") if protocol == "openai" else {"type": "text", "text": "Done."}
    return said(protocol, words)


@both
async def test_a_search_is_replayed_intact_and_does_not_taint(protocol):
    with Server(said(protocol, *SEARCHES[protocol]), done(protocol)) as server:
        async with connect(server, protocol) as model:
            conversation = model._backend.prefix(None, catalog(2)).converse()
            reply = await conversation.reply([Prompt("Go.")], Choice(), lambda _: None)
            history = [Prompt("Go."), reply, Results((ToolResult("c1", "t0", "rain"),))]
            await conversation.reply(history, Choice(), lambda _: None)
    assert ([c.name for c in reply.calls], reply.taint) == (["t0"], CLEAN)
    first, second = checked(protocol, server)
    assert replayed(second)[:3] == SEARCHES[protocol]
    assert first["tools"] == second["tools"]


CALLER = {
    "anthropic": {"type": "code_execution_20260120", "tool_id": "p1"},
    "openai": {"type": "program", "caller_id": "p1"},
}
PROGRAM = {
    "anthropic": {
        "type": "server_tool_use",
        "id": "p1",
        "name": "code_execution",
        "input": {"code": "..."},
    },
    "openai": {"type": "program", "id": "i1", "call_id": "p1", "code": "...", "fingerprint": "f"},
}


def from_program(protocol, call_id, city="Leeds"):
    caller, arguments = CALLER[protocol], {"city": city}
    if protocol == "openai":
        return function_call(call_id, "forecast", arguments, caller=caller)
    use = {"type": "tool_use", "id": call_id, "name": "forecast"}
    return use | {"input": arguments, "caller": caller}


def waiting(protocol, *items):
    response = said(protocol, *items)
    with_container = b'"container": {"id": "box"}, "stop_reason"'
    chunks = [chunk.replace(b'"stop_reason"', with_container) for chunk in response.chunks]
    return replace(response, chunks=chunks)


def program_of_two_calls(protocol):
    first = waiting(protocol, PROGRAM[protocol], from_program(protocol, "c1"))
    return first, waiting(protocol, from_program(protocol, "c2", "Hull"))


@both
def test_a_programs_calls_run_here_and_are_answered_to_it(protocol):
    script = (*program_of_two_calls(protocol), done(protocol))
    with Server(*script) as server, connect(server, protocol) as model:
        run = Agent(model, [forecast, PROGRAMS]).run("Go.")
    assert (run.output, [c.outcome for c in run.calls]) == ("Done.", ["ok", "ok"])
    first, *_, last = checked(protocol, server)
    program, call_1, result_1, call_2, result_2 = replayed(last)
    assert (program, call_1) == (PROGRAM[protocol], from_program(protocol, "c1"))
    assert call_2["caller"] == CALLER[protocol]
    ours, theirs = first["tools"][0], first["tools"][-1]
    if protocol == "anthropic":
        assert ours["allowed_callers"] == ["direct", theirs["type"]]
        assert last["container"] == "box"
        assert "call the tool directly" in result_2["content"]  # in place of the image
    else:
        assert ours["allowed_callers"] == ["direct", "programmatic"]
        assert theirs == {"type": "programmatic_tool_calling"}
        assert result_1["caller"] == result_2["caller"] == CALLER[protocol]


@both
def test_a_prompt_never_reaches_a_waiting_program_and_no_result_is_lost(protocol):
    script = (*program_of_two_calls(protocol), done(protocol), done(protocol))
    with Server(*script) as server, connect(server, protocol) as model:
        agent = Agent(model, [forecast, PROGRAMS])
        interrupted = agent.run("Go.").messages[:-1]
        agent.run("Never mind.", history=interrupted)
    body = checked(protocol, server)[-1]
    sent = str(replayed(body))
    assert "container" not in body and "caller" not in sent and "p1" not in sent
    assert sent.count("rain") == 2 and "Never mind." in sent


def test_a_program_whose_container_expired_becomes_direct_calls():
    first, _ = program_of_two_calls("anthropic")
    script = (first, error(400, "The container has expired."), done("anthropic"))
    with Server(*script) as server, connect(server, "anthropic") as model:
        assert Agent(model, [forecast, PROGRAMS]).run("Go.").output == "Done."
    body = checked("anthropic", server)[-1]
    use, result = replayed(body)
    assert "container" not in body and "caller" not in use and result["content"] == "rain"


def test_a_response_that_ends_with_a_programs_output_goes_on():
    output = {"type": "program_output", "id": "i2", "call_id": "p1", "result": "2"}
    items = [reasoning("secret"), PROGRAM["openai"], output | {"status": "completed"}]
    script = (said("openai", *items), done("openai"))
    with Server(*script) as server, connect(server, "openai") as model:
        assert Agent(model, [forecast, PROGRAMS]).run("Go.").output == "Done."
    assert replayed(checked("openai", server)[-1]) == items


@pytest.mark.parametrize("programs", [True, False])
def test_anthropics_programs_switch_off_strict_forcing_and_single_calls(programs):
    tools = [forecast, ProviderTool("code_execution", calls_tools=programs)]
    with (
        LoopbackProvider(call("forecast", **LEEDS), "Done.") as provider,
        provider.model(NAMES["anthropic"]) as model,
    ):
        Agent(model, tools, tool_choice="required", parallel=False).run("Go.")
    body = provider.requests[0]
    assert ("strict" in body["tools"][0]) == ("tool_choice" in body) == (not programs)
    assert (len(body["messages"]) > 1) == programs  # the choice is then put in words


def test_a_toolbox_echoes_the_caller():
    response = {"output": [PROGRAM["openai"], from_program("openai", "c1")]}
    *_, result = Toolbox([forecast, PROGRAMS]).execute("openai", response)
    assert (result["output"], result["caller"]) == ("rain", CALLER["openai"])


def test_calls_tools_is_refused_where_it_cannot_work():
    with pytest.raises(UsageError, match="Only code_execution"):
        ProviderTool("web_search", calls_tools=True)
    with Server() as server, pytest.raises(UsageError, match="cannot call tools"):
        server.model("gemini").reply("Go.", tools=[PROGRAMS])
