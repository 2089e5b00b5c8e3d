"""What fuzzing found, and a seeded sample of its targets, so that they stay in working order."""

import json
import random
import runpy
from pathlib import Path

import pytest

from callsheet import ProviderError

FUZZ = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "fuzz_targets.py"))

WITH_TOKENS = {
    "anthropic": lambda n: {"type": "message", "usage": {"input_tokens": n}},
    "openai": lambda n: {"output": [], "usage": {"input_tokens": n}},
    "openai-chat": lambda n: {
        "choices": [{"finish_reason": "stop"}],
        "usage": {"prompt_tokens": n},
    },
    "gemini": lambda n: {
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": n},
    },
}
WITH_ITEM = {
    "anthropic": lambda item: {"type": "message", "content": [item]},
    "openai": lambda item: {"output": [item]},
    "openai-chat": lambda item: {"choices": [{"message": item}]},
    "gemini": lambda item: {"candidates": [{"finishReason": "STOP", "content": {"parts": [item]}}]},
}


def read(protocol, body):
    """This also stores the reply, and sends it back in every protocol."""
    return FUZZ["read"](protocol, json.dumps(body).encode(), "application/json")


def assert_refused(protocol, body):
    with pytest.raises(ProviderError) as refusal:
        read(protocol, body)
    assert refusal.value.kind == "bad_reply"


@pytest.mark.parametrize("count", [float("inf"), float("nan"), 10**20, -1])
@pytest.mark.parametrize("protocol", WITH_TOKENS)
def test_an_impossible_count_of_tokens_is_a_bad_reply(protocol, count):
    assert read(protocol, WITH_TOKENS[protocol](7)).usage.input == 7
    assert_refused(protocol, WITH_TOKENS[protocol](count))


@pytest.mark.parametrize(
    ("protocol", "item"),
    [
        ("anthropic", {"type": "tool_use", "id": "c", "name": "find", "input": {}}),
        ("openai", {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}),
    ],
)
def test_a_caller_that_is_no_object_is_no_program(protocol, item):
    (call,) = read(protocol, WITH_ITEM[protocol](item | {"caller": "x"})).calls
    assert (call.name, call.fault) == ("find", None)


@pytest.mark.parametrize(
    ("protocol", "item"),
    [
        ("anthropic", {"type": "server_tool_use", "id": "s", "name": None}),
        ("openai", {"type": "mcp_call", "id": 1, "name": "find"}),
        ("gemini", {"toolCall": {"id": "s", "args": ["x"]}}),
    ],
)
def test_a_providers_own_call_with_a_field_of_the_wrong_type_is_a_bad_reply(protocol, item):
    assert_refused(protocol, WITH_ITEM[protocol](item))


def test_a_block_that_is_named_like_our_note_of_a_container_is_ignored():
    assert read("anthropic", WITH_ITEM["anthropic"]({"type": "container"})).text == ""


@pytest.mark.parametrize("protocol", WITH_ITEM)
def test_a_reply_nests_no_deeper_than_can_be_sent_back(protocol):
    def reply(levels):
        deep = json.loads("[" * levels + "]" * levels)
        return WITH_ITEM[protocol]({"type": "novel", "content": "Hi.", "deep": deep})

    assert "deep" in str(read(protocol, reply(194)).native)
    assert_refused(protocol, reply(200))


@pytest.mark.parametrize("target", FUZZ["TARGETS"])
def test_a_target_holds_on_seeded_input(target):
    rng = random.Random(0)
    for _ in range(100):
        FUZZ["TARGETS"][target](rng.randbytes(17))
