"""A call's arguments as they stream: what is shown, and which calls come of the pieces."""

import json

import pytest
from wire import REPLIES, chat_call, chat_stream, decode
from wire_gemini import gemini_reply
from wire_responses import responses_reply

from callsheet.providers.backend import CallFragment

CHAT = "openai-chat"
BUILDERS = REPLIES | {"openai": responses_reply, "gemini": gemini_reply}


def fragments(deltas):
    return [delta for delta in deltas if isinstance(delta, CallFragment)]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("protocol", BUILDERS)
def test_the_fragments_spell_each_calls_arguments(protocol, stream):
    calls = [("a", "find", {"city": "Kingston upon Hull"}), ("b", "ping", {})]
    shown = fragments(decode(protocol, BUILDERS[protocol]("Looking.", calls, stream=stream))[1])
    for position, (call_id, name, arguments) in enumerate(calls):
        own = [fragment for fragment in shown if fragment.position == position]
        assert {(fragment.id, fragment.name) for fragment in own} == {(call_id, name)}
        assert json.loads("".join(fragment.text for fragment in own)) == arguments
    assert (len(shown) > len(calls)) == (stream and protocol != "gemini")


def test_arguments_are_held_back_until_the_name_is_known():
    response = chat_stream(chat_call(0, "a", None, '{"n"'), chat_call(0, None, "pay", ":1}"))
    assert fragments(decode(CHAT, response)[1]) == [CallFragment(0, "a", "pay", '{"n":1}')]
