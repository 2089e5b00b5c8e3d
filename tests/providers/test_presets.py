"""Each provider's address, key and quirks, as they show in a request to a loopback server."""

import re
from urllib.parse import urlsplit

import pytest
from wire import KEY, Server, anthropic_reply, chat_reply, error

from callsheet.errors import UsageError
from callsheet.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.providers.errors import ProviderError
from callsheet.providers.model import Model
from callsheet.providers.presets import PRESETS
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

TOOLS = [Definition(name, "Does it.", {"type": "object", "properties": {}}) for name in "fg"]
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
NAMED = Choice("required", ("f",))


@pytest.fixture
def server():
    with Server() as server:
        yield server


def model_at(server, name, **options):
    return Model(name, base_url=server.url, api_key=KEY, **options)


async def sent(server, name, messages=None, choice=None, **options):
    server.script.append(anthropic_reply() if name.startswith("anthropic") else chat_reply())
    async with model_at(server, name, **options) as model:
        conversation = model._backend.prefix(None, TOOLS).converse()
        await conversation.reply(messages or [Prompt("Hi")], choice or Choice(), print)
    return server.bodies[-1]


@pytest.mark.parametrize(
    ("provider", "url_variable", "key_variable", "path"),
    [
        ("openai", "OPENAI_BASE_URL", "OPENAI_API_KEY", "/responses"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/openai/v1/responses"),
        (
            "gemini",
            "GOOGLE_GEMINI_BASE_URL",
            "GEMINI_API_KEY",
            "/v1beta/models/new:streamGenerateContent?alt=sse",
        ),
        ("ollama", "OLLAMA_HOST", "OLLAMA_API_KEY", "/v1/chat/completions"),
        ("llama.cpp", "LLAMA_BASE_URL", "LLAMA_API_KEY", "/v1/chat/completions"),
        ("vllm", "VLLM_BASE_URL", "VLLM_API_KEY", "/v1/chat/completions"),
        ("groq", "GROQ_BASE_URL", "GROQ_API_KEY", "/openai/v1/chat/completions"),
        ("mistral", "MISTRAL_BASE_URL", "MISTRAL_API_KEY", "/chat/completions"),
        ("deepseek", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY", "/chat/completions"),
        ("openrouter", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", "/chat/completions"),
    ],
)
def test_the_environment_configures_a_preset(
    server, monkeypatch, provider, url_variable, key_variable, path
):
    for variable in PRESETS[provider].key_variables:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv(url_variable, server.url)
    monkeypatch.setenv(key_variable, KEY)
    assert PRESETS[provider].endpoint(None, None).url.netloc == urlsplit(server.url).netloc
    server.script.append(error(404))
    with Model(f"{provider}:new") as model, pytest.raises(ProviderError):
        model.reply("Hi")
    (request,) = server.requests
    assert request.path == path
    assert KEY in (request.headers["Authorization"] or request.headers["x-goog-api-key"])


@pytest.mark.parametrize(
    ("given", "url"),
    [
        (None, "http://localhost:11434/v1"),
        ("127.0.0.1", "http://127.0.0.1:11434/v1"),
        ("127.0.0.1:443", "https://127.0.0.1:443/v1"),
        ("ollama.com", "https://ollama.com/v1"),
        ("127.0.0.1:9", "http://127.0.0.1:9/v1"),
        ("https://127.0.0.1/proxy", "https://127.0.0.1/proxy"),
    ],
)
def test_a_self_hosted_address_is_completed_and_needs_no_key(monkeypatch, given, url):
    monkeypatch.delenv("OLLAMA_HOST", raising=False)
    assert PRESETS["ollama"].endpoint(given, "").url.geturl() == url


def test_azure_has_no_default_address(monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)
    with pytest.raises(UsageError, match="AZURE_OPENAI_ENDPOINT"):
        PRESETS["azure"].endpoint(None, KEY)


@pytest.mark.parametrize(
    ("name", "extra", "accepted"),
    [
        ("anthropic:claude-sonnet-4-20250514", None, True),
        ("anthropic:claude-sonnet-4-6", None, True),
        ("anthropic:claude-sonnet-4-6", THINKING, False),
        ("anthropic:claude-opus-4-7", None, False),
        ("anthropic:claude-sonnet-5-6", None, False),
        ("openai:gpt-4.1", None, True),
        ("openai:o3", None, False),
        ("openai:gpt-5.2", None, True),
        ("openai:gpt-5.2", {"reasoning": {"effort": "low"}}, False),
        ("azure:gpt-6-luna", None, False),
        ("openai-chat:gpt-6-luna", {"reasoning_effort": "none"}, True),
        ("openai-chat:unknown", None, True),
    ],
)
def test_a_temperature_is_refused_here_if_the_model_would(server, name, extra, accepted):
    if accepted:
        assert model_at(server, name, temperature=0, extra=extra).name == name
    else:
        with pytest.raises(UsageError, match="Leave temperature= out"):
            model_at(server, name, temperature=0, extra=extra)


@pytest.mark.parametrize(
    ("name", "extra", "choice", "wire", "enforced"),
    [
        ("anthropic:claude-haiku-4-5", None, NAMED, {"type": "tool", "name": "f"}, True),
        ("anthropic:claude-haiku-4-5", THINKING, NAMED, None, False),
        ("anthropic:claude-opus-5", None, Choice("required"), {"type": "any"}, True),
        ("anthropic:claude-opus-5-6", None, Choice("required"), None, False),
        ("anthropic:claude-opus-5-6", None, Choice("none"), {"type": "none"}, True),
        ("anthropic:claude-haiku-4-5", None, Choice("auto", ("f",)), None, False),
        ("ollama:qwen3", None, Choice("required"), None, False),
        ("llama.cpp:qwen3", None, NAMED, "required", False),
        ("llama.cpp:qwen3", None, Choice("none"), None, False),
        ("vllm:qwen3", None, Choice("required"), "required", True),
        ("vllm:openai/gpt-oss-20b", None, Choice("required"), None, False),
        ("deepseek:deepseek-v4-pro", None, Choice("required"), None, False),
        ("deepseek:x", {"thinking": {"type": "disabled"}}, Choice("required"), "required", True),
        ("openrouter:a/b", None, Choice("auto", ("f",)), None, False),
        ("openrouter:anthropic/claude-opus-5.5", None, Choice("required"), None, False),
    ],
)
async def test_only_what_a_model_obeys_is_sent(server, name, extra, choice, wire, enforced):
    assert (await sent(server, name, choice=choice, extra=extra)).get("tool_choice") == wire
    prefix = model_at(server, name, extra=extra)._backend.prefix(None, TOOLS)
    assert prefix.enforces(choice) == enforced


@pytest.mark.parametrize(
    ("provider", "field"),
    [("groq", "max_completion_tokens"), ("ollama", "max_tokens"), ("deepseek", "max_tokens")],
)
async def test_the_token_limit_is_in_the_field_that_the_server_reads(server, provider, field):
    body = await sent(server, f"{provider}:x", max_tokens=7)
    assert {name: body[name] for name in body if name.startswith("max_")} == {field: 7}


def history(*images):
    reply = Reply(calls=(ToolCall("toolu_01", "f", {}),), origin="other")
    return [Prompt("Hi"), reply, Results((ToolResult("toolu_01", "f", "ok", images),))]


@pytest.mark.parametrize("messages", [[*history(), Prompt("And?")], history(Image(b"png"))])
async def test_mistral_gets_short_ids_and_no_user_after_a_tool(server, messages):
    body = await sent(server, "mistral:mistral-small-latest", messages)
    assert " ".join(m["role"] for m in body["messages"]) == "user assistant tool assistant user"
    call_id = body["messages"][1]["tool_calls"][0]["id"]
    assert re.fullmatch("[A-Za-z0-9]{9}", call_id)
    assert body["messages"][2]["tool_call_id"] == call_id


async def test_deepseek_gets_a_reasoning_field_and_no_images(server):
    name = "deepseek:deepseek-v4-flash"
    _, reply, result = (await sent(server, name, history(Image(b"png"))))["messages"]
    assert reply["reasoning_content"] == ""
    assert "image/png is left out" in result["content"]
    with pytest.raises(UsageError, match="cannot see images"):
        await sent(server, name, [Prompt("Look", (Image(b"png"),))])


async def test_chat_refuses_tools_that_the_server_would(server):
    with pytest.raises(UsageError, match=r"Use 'openai:gpt-5\.6-sol'"):
        await sent(server, "openai-chat:gpt-5.6-sol")
    body = await sent(server, "openai-chat:gpt-5.6-sol", extra={"reasoning_effort": "none"})
    assert len(body["tools"]) == 2
    with pytest.raises(UsageError, match="no web_search tool"):
        await model_at(server, "groq:x").areply("Hi", tools=[ProviderTool("web_search")])


@pytest.mark.parametrize(
    ("name", "extra", "thinking"),
    [
        ("claude-sonnet-5-6", None, {"type": "adaptive"}),
        ("claude-fable-5-1", {"thinking": {"display": "omitted"}}, {"display": "omitted"}),
        ("claude-haiku-4-5", None, None),
    ],
)
async def test_thinking_made_under_other_tools_is_no_error(server, name, extra, thinking):
    binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    body = await sent(server, f"anthropic:{name}", extra=extra)
    assert body.get("thinking") == (thinking and thinking | binding)
    beta = server.requests[0].headers["anthropic-beta"]
    assert beta == (thinking and "thinking-binding-controls-2026-08-01")
