import json

import pytest

from callsheet import UsageError
from callsheet.messages import Prompt, Reply
from callsheet.providers.backend import FREE
from callsheet.providers.codec import Settings
from callsheet.providers.presets import PRESETS
from callsheet.providers.writer import RequestWriter, encode_opening

GREETING = (Prompt("Hi"),)


def body(name, effort=None, messages=GREETING, instructions=None, extra=None, **options):
    provider, _, model = name.partition(":")
    preset, extra = PRESETS[provider], extra or {}
    traits = preset.quirks.traits(model, extra, effort)
    codec = preset.codec(Settings(model, extra=extra, traits=traits, effort=effort, **options))
    writer = RequestWriter(codec, "", encode_opening(codec, instructions, []), has_tools=False)
    return json.loads(writer.body(messages, FREE))


def gemini(**config):
    return {"generationConfig": {"thinkingConfig": config}}


@pytest.mark.parametrize(
    ("name", "effort", "fields"),
    [
        ("anthropic:claude-opus-5-6", "xhigh", {"output_config": {"effort": "xhigh"}}),
        ("anthropic:claude-opus-5-6", "none", {"output_config": {"effort": "low"}}),
        ("anthropic:claude-sonnet-5-5", "none", {"thinking": {"type": "between_tools"}}),
        ("anthropic:claude-opus-4-6", "xhigh", {"output_config": {"effort": "max"}}),
        ("anthropic:claude-opus-4-8", "low", {"thinking": {"type": "adaptive"}}),
        ("anthropic:claude-opus-4-8", "none", {"thinking": {"type": "disabled"}}),
        (
            "anthropic:claude-haiku-4-5",
            "high",
            {"thinking": {"type": "enabled", "budget_tokens": 16_000}, "max_tokens": 32_000},
        ),
        ("anthropic:claude-opus-5-6", None, {"max_tokens": 64_000, "output_config": None}),
        ("openai:gpt-6-luna", "none", {"reasoning": {"effort": "none"}}),
        ("openai:gpt-6-luna", "minimal", {"reasoning": {"effort": "low"}}),
        ("openai:gpt-6.3-astra", "none", {"reasoning": {"effort": "low"}}),
        ("openai:gpt-5.4", "max", {"reasoning": {"effort": "xhigh"}}),
        ("openai:gpt-4.1", "none", {"reasoning": None}),
        ("openai-chat:gpt-6-luna", "max", {"reasoning_effort": "xhigh"}),
        ("deepseek:deepseek-v4", "medium", {"reasoning_effort": "high"}),
        ("deepseek:deepseek-v4", "none", {"thinking": {"type": "disabled"}}),
        ("mistral:mistral-small", "low", {"reasoning_effort": "high"}),
        ("openrouter:x/y", "low", {"reasoning": {"effort": "low"}, "reasoning_effort": None}),
        ("gemini:gemini-3.8-flash", "minimal", gemini(thinkingLevel="LOW")),
        ("gemini:gemini-4-neon", "max", gemini(thinkingLevel="XHIGH")),
        ("gemini:gemini-2.5-flash", "none", gemini(thinkingBudget=0)),
    ],
)
def test_an_effort_is_sent_as_the_nearest_that_the_model_takes(name, effort, fields):
    sent = body(name, effort)
    assert {field: sent.get(field) for field in fields} == fields


def test_extra_adds_to_the_efforts_fields_and_wins():
    sent = body("openai:gpt-6-luna", "high", extra={"reasoning": {"summary": "auto"}})
    assert sent["reasoning"] == {"effort": "high", "summary": "auto"}
    sent = body("gemini:gemini-4-neon", "high", extra=gemini(thinking_budget=9))
    assert sent["generationConfig"] == {"thinkingConfig": {"thinkingBudget": 9}}


def test_an_effort_that_cannot_work_is_refused():
    with pytest.raises(UsageError, match="must be one of"):
        body("openai:gpt-6-luna", "hard")
    with pytest.raises(UsageError, match="does not reason"):
        body("openai:gpt-4.1", "high")
    with pytest.raises(UsageError, match="above the budget"):
        body("anthropic:claude-haiku-4-5", "medium", max_tokens=4000)


def test_an_effort_decides_what_else_the_model_takes():
    traits = PRESETS["openai-chat"].quirks.traits
    assert traits("gpt-6-luna", {}, "none").takes_tools
    assert not traits("gpt-6.3-astra", {}, "none").takes_tools
    assert not traits("gpt-5.2", {}, "low").takes_temperature


def test_instructions_go_where_the_model_caches_them():
    assert body("openai:gpt-6-luna", instructions="Policy.")["instructions"] == "Policy."
    sent = body("openai:gpt-6.2-sol", instructions="Policy.")
    assert "instructions" not in sent
    turns = [(item["role"], item["content"]) for item in sent["input"]]
    assert turns == [("developer", "Policy."), ("user", "Hi")]


def test_a_conversation_gets_its_own_cache_key_once_it_outweighs_the_instructions():
    def key(*messages, **options):
        return body("openai:gpt-6-luna", messages=messages, **options)["prompt_cache_key"]

    one, other = Prompt("a" * 5000), Prompt("b" * 5000)
    assert len({key(Prompt("Hi")), key(one), key(other)}) == 3
    assert key(one) == key(one, Reply("Yes."), other)
    assert key(one, instructions="c" * 9000) == key(other, instructions="c" * 9000)
    assert key(one, extra={"prompt_cache_key": "mine"}) == "mine"
