"""What a `Toolbox` hands back must be fit for the application's next request."""

import json
import re

import pytest

from callsheet import Image, Toolbox
from callsheet.testing import LoopbackProvider, call


def shelf(limit: int) -> int:
    """Count the books."""
    return limit


def photo() -> Image:
    """Photograph the shelf."""
    return Image(b"\x89PNG")


def test_what_the_sdk_parsed_from_a_stream_is_not_replayed():
    import openai

    toolbox = Toolbox([shelf])
    with (
        LoopbackProvider(call("shelf", limit=1)) as provider,
        openai.OpenAI(base_url=provider.base_url("openai"), api_key="key") as client,
        client.responses.stream(
            model="test", tools=toolbox.definitions("openai"), input="Go."
        ) as stream,
    ):
        response = stream.get_final_response()
    assert response.output[-1].parsed_arguments == {"limit": 1}
    *_, sent, result = toolbox.execute("openai", response)
    assert "parsed_arguments" not in sent
    assert (json.loads(sent["arguments"]), result["output"]) == ({"limit": 1}, "1")


@pytest.mark.parametrize("call_id", ["", "call_from_a_proxy"])
def test_mistral_gets_short_ids_and_no_user_message_after_a_result(call_id):
    sent = {"id": call_id, "type": "function", "function": {"name": "photo", "arguments": "{}"}}
    response = {"choices": [{"message": {"role": "assistant", "tool_calls": [sent]}}]}
    messages = Toolbox([photo]).execute("mistral", response)
    assert [message["role"] for message in messages] == ["assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[A-Za-z0-9]{9}", messages[1]["tool_call_id"])
    assert messages[0]["tool_calls"][0]["id"] == messages[1]["tool_call_id"]


def test_the_response_of_a_gemini_tool_is_replayed_intact():
    found = {"search_suggestions": "<div>", "next_page": None}
    parts = [{"tool_response": {"response": found}}, {"text": "Found it."}]
    response = {"candidates": [{"finish_reason": "STOP", "content": {"parts": parts}}]}
    [turn] = Toolbox([shelf]).execute("gemini", response)
    assert turn["parts"][0] == {"toolResponse": {"response": found}}
