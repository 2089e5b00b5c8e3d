import json
import re
from dataclasses import replace

import pytest
from wire import REPLIES, Server, anthropic_reply, chat_call, chat_stream, decode, encode

from callsheet.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.tools.definition import Definition

CHAT = "openai-chat"
TOOLS = [Definition(name, "Does it.", {"type": "object"}) for name in "fg"]
each_protocol = pytest.mark.parametrize("protocol", REPLIES)


def answer(reply):
    return Results(tuple(ToolResult(call.id, call.name, "ok") for call in reply.calls))


def replay(protocol, reply):
    """The `(id, name, arguments)` of each call sent back, checking that results pair with them."""
    _, message, *results = encode(protocol, [Prompt("Hi"), reply, answer(reply)])["messages"]
    if protocol == CHAT:
        functions = [(call["id"], call["function"]) for call in message["tool_calls"]]
        calls = [(i, f["name"], json.loads(f["arguments"])) for i, f in functions]
        answered = [result["tool_call_id"] for result in results]
    else:
        calls = [(use["id"], use["name"], use["input"]) for use in message["content"]]
        answered = [result["tool_use_id"] for result in results[0]["content"]]
    assert answered == [call[0] for call in calls]
    return calls


@each_protocol
@pytest.mark.parametrize("text", ["", " ", "null", '{"days": thirty}', '{"keep":["a"', "[1]"])
def test_empty_and_broken_arguments_replay_as_an_empty_object(protocol, text):
    reply, _ = decode(protocol, REPLIES[protocol](calls=[("c", "f", text)]))
    assert replay(protocol, reply) == [("c", "f", {})]


@each_protocol
def test_an_invented_name_is_made_legal_in_history(protocol):
    reply, _ = decode(protocol, REPLIES[protocol](calls=[("c", "wrapper.batch", {})]))
    assert reply.calls[0].name == "wrapper.batch"
    assert replay(protocol, reply) == [("c", "wrapper_batch", {})]


@each_protocol
def test_mended_ids_are_the_ones_sent(protocol):
    reply, _ = decode(protocol, REPLIES[protocol](calls=[("c0", "f", {"n": n}) for n in (1, 2)]))
    mended = replace(reply, calls=(reply.calls[0], replace(reply.calls[1], id="c0_2")))
    assert replay(protocol, mended) == [("c0", "f", {"n": 1}), ("c0_2", "f", {"n": 2})]


@each_protocol
def test_foreign_ids_become_legal_and_stay_distinct(protocol):
    ids = ["functions.stock:0", "functions_stock_0", "x" * 90, "x" * 91, "é"]
    reply = Reply(calls=tuple(ToolCall(i, "f", {}) for i in ids), origin="other", native=["?"])
    sent = {call[0] for call in replay(protocol, reply)}
    assert len(sent) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id) for call_id in sent)


@each_protocol
def test_unencodable_text_never_reaches_a_request(protocol):
    reply, _ = decode(protocol, REPLIES[protocol](calls=[("c", "f", '{"s":"\\ud83d"}')]))
    assert replay(protocol, reply) == [("c", "f", {"s": "\ufffd"})]
    assert encode(protocol, [Prompt("caf\udce9")])["messages"][0]["content"] == "caf\ufffd"


def test_a_paused_turn_goes_back_unchanged():
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "signed", "unknown": [1]},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"q": "tides"}},
    ]
    reply, _ = decode("anthropic", anthropic_reply(blocks=blocks, stop="pause_turn"))
    assert (reply.stop, reply.calls) == ("pause", ())
    assert encode("anthropic", [Prompt("Hi"), reply])["messages"][1]["content"] == blocks


def test_a_server_gets_back_its_own_ids_text_and_reasoning():
    detail = {"type": "reasoning.text", "index": 0}
    call = chat_call(0, "functions.f:0", "f", '{ "n":  1 }')
    call["tool_calls"][0]["extra_content"] = {"signature": "s"}
    response = chat_stream(
        {"reasoning_content": "Hm", "reasoning_details": [detail | {"text": "Hm"}]},
        {"reasoning_content": "m.", "reasoning_details": [detail | {"text": "m."}]},
        {"reasoning_details": [detail | {"signature": "signed"}], "channel": "analysis"},
        call,
    )
    reply, _ = decode(CHAT, response)
    del call["tool_calls"][0]["index"]
    assert replay(CHAT, reply) == [("functions.f:0", "f", {"n": 1})]
    assert encode(CHAT, [reply])["messages"] == [
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Hmm.",
            "reasoning_details": [detail | {"text": "Hmm.", "signature": "signed"}],
            **call,
        }
    ]


@each_protocol
def test_replies_with_nothing_to_send_are_left_out(protocol):
    build = REPLIES[protocol]
    refusal = "content_filter" if protocol == CHAT else "refusal"
    thinking = anthropic_reply(" ", blocks=[{"type": "thinking", "thinking": "Hm"}])
    replies = [
        decode(protocol, build())[0],
        decode(protocol, build(calls=[("c", "f", {})], stop=refusal))[0],
        *([decode(protocol, thinking)[0]] if protocol == "anthropic" else []),
        Reply(),
    ]
    for reply in replies:
        messages = encode(protocol, [Prompt("a"), reply, Prompt("b")])["messages"]
        assert messages == [{"role": "user", "content": text} for text in "ab"]


def history_with_images():
    image = Image(b"png")
    calls = (ToolCall("a", "f", {}), ToolCall("b", "g", {}))
    results = (ToolResult("a", "f", "A map", (image,)), ToolResult("b", "g", "No", is_error=True))
    return [Prompt("", (image,)), Reply(calls=calls), Results(results), Prompt("Go on")]


def test_anthropic_results_hold_their_images_and_come_before_text():
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"},
    }
    prompt, _, results, follow_up = encode("anthropic", history_with_images())["messages"]
    assert prompt["content"] == [image]
    assert results["content"][0]["content"] == [{"type": "text", "text": "A map"}, image]
    assert [block.get("is_error") for block in results["content"]] == [None, True]
    assert follow_up == {"role": "user", "content": "Go on"}


def test_chat_images_follow_all_the_results():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    messages = encode(CHAT, history_with_images(), instructions="Be brief.")["messages"]
    assert " ".join(m["role"] for m in messages) == "system user assistant tool tool user user"
    assert messages[1]["content"] == messages[5]["content"][1:] == [image]
    assert messages[4]["content"] == "Error: No"


F = {"type": "function", "function": {"name": "f"}}


@pytest.mark.parametrize(
    ("choice", "anthropic", "chat"),
    [
        (Choice(), None, None),
        (Choice("none"), {"type": "none"}, "none"),
        (Choice("required"), {"type": "any"}, "required"),
        (Choice("required", ("f",)), {"type": "tool", "name": "f"}, F),
        (
            Choice("auto", ("f",), parallel=False),
            {"type": "auto", "disable_parallel_tool_use": True},
            {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [F]}},
        ),
    ],
)
def test_choice_on_the_wire(choice, anthropic, chat):
    assert encode("anthropic", [], tools=TOOLS, choice=choice).get("tool_choice") == anthropic
    body = encode(CHAT, [], tools=TOOLS, choice=choice)
    assert body.get("tool_choice") == chat
    assert body.get("parallel_tool_calls", True) == choice.parallel
    assert not {"tools", "tool_choice"} & encode(CHAT, [], choice=choice).keys()


@each_protocol
async def test_each_message_is_encoded_once(protocol):
    build = REPLIES[protocol]
    with Server(build(calls=[("c", "f", {})]), build("Done."), build("Again.")) as server:
        conversation = server.model(protocol)._backend.prefix("Be brief.", TOOLS).converse()
        messages = [Prompt("Hi")]
        reply = await conversation.reply(messages, Choice(), print)
        messages += [reply, answer(reply)]
        await conversation.reply(messages, Choice(), print)
        reply.native.clear()  # would show in a request that encoded the reply again
        await conversation.reply([*messages, Prompt("More")], Choice(), print)
    first, second, third = (request.raw for request in server.requests)
    assert second.startswith(first[:-2])
    assert third.startswith(second[:-2])
