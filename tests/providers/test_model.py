import asyncio
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from wire import KEY, REPLIES, Server, anthropic_reply, chat_reply

from callsheet.errors import UsageError
from callsheet.providers.model import Model
from callsheet.providers.presets import PRESETS
from callsheet.tools.provider_tool import ProviderTool
from callsheet.tools.tool import Tool

CHAT = "openai-chat"


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    for preset in PRESETS.values():
        for variable in (preset.url_variable, *preset.key_variables):
            monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize("protocol", REPLIES)
@pytest.mark.parametrize("stream", [True, False])
def test_a_reply_has_the_tools_own_names_and_distinct_ids(protocol, stream):
    tool = Tool.from_schema(
        name="math.add", description="Adds.", parameters={"type": "object"}, handler=print
    )
    calls = [(id_, "math_add", {"n": n}) for n, id_ in enumerate(("", "call_1", "call_1"))]
    with Server(REPLIES[protocol]("Sure.", calls, stream=stream)) as server:
        reply = server.model(protocol, stream=stream).reply("Add", tools=[tool])
    assert [(call.name, call.arguments) for call in reply.calls] == [
        ("math.add", {"n": n}) for n in range(3)
    ]
    assert len({call.id for call in reply.calls} - {""}) == 3
    assert server.bodies[0].get("stream", False) == stream


def test_settings_reach_the_request():
    with Server(chat_reply()) as server:
        url = f"{server.url}/v1/?version=1"
        server.model(CHAT, base_url=url, max_tokens=9, temperature=0, extra={"seed": 1}).reply("Hi")
    assert server.requests[0].path == "/v1/chat/completions?version=1"
    expected = {"model": "test", "max_completion_tokens": 9, "temperature": 0, "seed": 1}
    assert expected.items() <= server.bodies[0].items()


def test_the_environment_gives_the_key_and_the_address(monkeypatch):
    with Server(anthropic_reply(), anthropic_reply()) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", f"{KEY}\n")
        Model("anthropic:test").reply("Hi")
        Model("anthropic:test", api_key="", temperature=0).reply("Hi")
    first, second = (request.headers for request in server.requests)
    assert server.requests[0].path == "/v1/messages"
    assert (first["Authorization"], second["Authorization"]) == (f"Bearer {KEY}", None)
    assert (first["anthropic-version"], second["anthropic-version"]) == ("2026-10-21", "2023-06-01")


@pytest.mark.parametrize(
    ("name", "options", "remedy"),
    [
        ("claude", {}, "'anthropic:NAME'"),
        ("anthropic:", {}, "'anthropic:NAME'"),
        ("anthropic:x", {}, "Set ANTHROPIC_API_KEY"),
        ("openai-chat:x", {"api_key": "a\nb"}, "Copy it again"),
        ("openai-chat:x", {"base_url": "localhost:8080"}, "http://"),
        ("openai-chat:x", {"base_url": "http://127.0.0.1:port"}, "http://"),
        ("openai-chat:x", {"base_url": "http://a:b@127.0.0.1"}, "api_key="),
        ("openai-chat:x", {"api_key": KEY, "temperature": "0.2"}, "temperature must be"),
        ("openai-chat:x", {"api_key": KEY, "temperature": float("nan")}, "temperature must be"),
        ("openai-chat:x", {"api_key": KEY.encode()}, "api_key must be a str"),
        ("openai-chat:x", {"api_key": KEY, "base_url": 8080}, "base_url must be a str"),
        ("openai-chat:x", {"api_key": KEY, "extra": '{"seed": 1}'}, "extra must be a dict"),
        ("openai-chat:x", {"api_key": KEY, "extra": {"tools": []}}, "cannot set tools"),
        ("openai-chat:x", {"api_key": KEY, "extra": {"a": object()}}, "JSON"),
        ("openai-chat:x", {"retries": -1}, "retries"),
        ("openai-chat:x", {"timeout": 0}, "timeout"),
        ("openai-chat:x", {"max_tokens": 0}, "max_tokens"),
        ("local", {"base_url": "http://127.0.0.1"}, "ollama:NAME"),
    ],
)
def test_a_mistake_fails_at_once_with_its_remedy(name, options, remedy):
    with pytest.raises(UsageError, match=remedy):
        Model(name, **options)


def test_repr_has_no_key():
    model = Model("openai-chat:qwen3:8b", base_url="http://127.0.0.1", api_key=KEY)
    assert repr(model) == "Model('openai-chat:qwen3:8b')"


def test_a_connection_is_reused_until_closed_and_then_taken_again():
    with Server(*[chat_reply()] * 3) as server:
        with server.model(CHAT) as model:
            model.reply("a")
            model.reply("b")
        assert server.hangups.acquire(timeout=10)
        model.reply("c")
    assert server.requests[0].client_port == server.requests[1].client_port
    assert len(server.requests) == 3


def test_threads_with_loops_of_their_own_share_a_model():
    with Server(*[chat_reply("Hi")] * 8) as server, ThreadPoolExecutor(4) as pool:
        model = server.model(CHAT)
        replies = list(pool.map(lambda _: asyncio.run(model.areply("Hi")), range(8)))
        assert all(server.hangups.acquire(timeout=10) for _ in replies)
    assert [reply.text for reply in replies] == ["Hi"] * 8


def test_a_collected_model_gives_up_its_connection():
    with Server(chat_reply()) as server:
        model = server.model(CHAT)
        model.cycle = model
        model.reply("Hi")
        del model
        gc.collect()
        assert server.hangups.acquire(timeout=10)


NEVER_CLOSES = """
import asyncio, sys
from callsheet.providers.model import Model

def new():
    return Model("openai-chat:test", base_url=sys.argv[1])

async def dropped_as_the_loop_ends():
    await new().areply("Hi")

model = new()
assert "aiohttp" not in sys.modules
model.reply("Hi")
new().reply("Hi")
asyncio.run(model.areply("Hi"))
asyncio.run(dropped_as_the_loop_ends())
loop = asyncio.new_event_loop()
loop.run_until_complete(model.areply("Hi"))
loop.close()
asyncio.new_event_loop().run_until_complete(model.areply("Hi"))
"""


def test_a_script_that_never_closes_exits_in_silence():
    with Server(*[chat_reply()] * 6) as server:
        command = [sys.executable, "-c", NEVER_CLOSES, server.url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr, len(server.requests)) == (0, "", 6)


@pytest.mark.parametrize(
    ("protocol", "field"),
    [("anthropic", "system"), ("openai", "instructions"), ("gemini", "systemInstruction")],
)
def test_extra_never_displaces_the_instructions(protocol, field):
    with Server() as server, pytest.raises(UsageError, match=f"{field} in extra"):
        server.model(protocol, extra={field: "Be brief."})._backend.prefix("Never refund.", [])


def test_a_tool_named_like_one_of_anthropics_is_refused_before_any_request():
    ours = Tool.from_schema(
        name="web_search", description="Searches.", parameters={"type": "object"}, handler=print
    )
    with Server() as server, pytest.raises(UsageError, match="Rename yours"):
        server.model("anthropic").reply("Hi", tools=[ours, ProviderTool("web_search")])
    assert server.requests == []
