import json
import random
from dataclasses import replace

import pytest
from wire import REPLIES, Response, anthropic_reply, chat_call, chat_stream, decode, sse, whole

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import ToolCall, Usage
from callsheet.providers.arguments import MAX_DEPTH, parse_call
from callsheet.providers.errors import ProviderError

CHAT = "openai-chat"
LENGTH = {"anthropic": "max_tokens", CHAT: "length"}
each_protocol = pytest.mark.parametrize("protocol", REPLIES)


def reply_of(protocol, *args, **options):
    return decode(protocol, REPLIES[protocol](*args, **options))[0]


def announced(deltas):
    return tuple(delta for delta in deltas if isinstance(delta, ToolCall))


@each_protocol
@pytest.mark.parametrize("text", ["", " ", "null", "{}"])
def test_no_arguments_are_an_empty_object(protocol, text):
    assert reply_of(protocol, calls=[("c", "ping", text)]).calls == (ToolCall("c", "ping", {}),)


@each_protocol
def test_a_missing_field_is_an_empty_object(protocol):
    reply = reply_of(protocol, calls=[("c", "ping", None)], stream=False)
    assert reply.calls == (ToolCall("c", "ping", {}),)


def test_an_object_inside_a_string_is_decoded_and_recorded():
    call = parse_call("c", "save", json.dumps(json.dumps({"body": '{"k":1}'})))
    assert (call.arguments, len(call.repairs)) == ({"body": '{"k":1}'}, 1)


@each_protocol
@pytest.mark.parametrize(
    "text",
    ['{"days": thirty}', "[1]", "3", '"hi"', '{"a":NaN}', '{"a":1e999}', "{}{}", '{"a":1,}'],
)
def test_malformed_json_is_a_fault_beside_a_sound_sibling(protocol, text):
    reply = reply_of(protocol, calls=[("a", "purge", text), ("b", "ping", {"n": 1})])
    assert reply.calls == (
        ToolCall("a", "purge", {}, fault="malformed", raw=text),
        ToolCall("b", "ping", {"n": 1}),
    )


@pytest.mark.parametrize(
    ("depth", "fault"), [(MAX_DEPTH, None), (MAX_DEPTH + 1, "malformed"), (50_000, "malformed")]
)
def test_nesting_has_a_limit(depth, fault):
    assert parse_call("c", "f", '{"a":' * depth + "1" + "}" * depth).fault == fault


@each_protocol
@pytest.mark.parametrize("text", ['{"keep":["a.txt","b.txt"', "", '{"keep":[]}'])
def test_a_token_limit_cuts_off_the_last_call(protocol, text):
    calls = [("a", "ping", {"n": 1}), ("b", "prune", text)]
    reply, deltas = decode(protocol, REPLIES[protocol](calls=calls, stop=LENGTH[protocol]))
    assert reply.stop == "length"
    assert [(c.fault, c.arguments) for c in reply.calls] == [(None, {"n": 1}), ("cut_off", {})]
    assert announced(deltas) == reply.calls[:1]


def test_a_token_limit_cuts_off_every_open_call():
    response = chat_stream(chat_call(0, "a", "purge"), chat_call(1, "b", "ping"), stop="length")
    assert [call.fault for call in decode(CHAT, response)[0].calls] == ["cut_off", "cut_off"]


@each_protocol
def test_unclosed_json_under_a_normal_stop_is_a_fault(protocol):
    (call,) = reply_of(protocol, calls=[("c", "prune", '{"keep":["a.txt"')]).calls
    assert (call.fault, call.arguments) == ("malformed", {})


@each_protocol
@pytest.mark.parametrize("stream", [True, False])
def test_a_reply_that_ends_anywhere_before_its_stop_is_transient(protocol, stream):
    response = REPLIES[protocol](calls=[("c", "prune", {"keep": ["a"]})], stream=stream)
    for end in range(response.body.rindex(b"_reason")):
        with pytest.raises(ProviderError) as caught:
            decode(protocol, replace(response, chunks=[response.body[:end]]))
        assert (caught.value.kind, caught.value.retryable) == ("connection", True)


@pytest.mark.parametrize("second", ["stock", "price"])
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(("index", "ids"), [(0, "ab"), (None, "ab"), (None, [None, None])])
def test_a_reused_or_missing_index_still_gives_two_calls(index, ids, split, second):
    expected = [("stock", {"sku": "a"}), (second, {"sku": "b"})]
    deltas = []
    for call_id, (name, arguments) in zip(ids, expected, strict=True):
        deltas.append(chat_call(index, call_id, name, "" if split else arguments))
        deltas += [chat_call(index, arguments=arguments)] * split
    reply, _ = decode(CHAT, chat_stream(*deltas))
    assert [(call.name, call.arguments) for call in reply.calls] == expected


def test_interleaved_fragments_give_the_unstreamed_calls():
    response = chat_stream(
        chat_call(0, "a"),
        chat_call(1, "b", "price"),
        chat_call(1, "b", "price", '{"of":"caf\\u0'),
        chat_call(0, arguments='{"sku":"}\\'),
        chat_call(1, "b", "price", '0e9"}'),
        chat_call(0, name="stock", arguments='"}'),
        chat_call(0, arguments='"}'),
    )
    calls = [("a", "stock", {"sku": '}"}'}), ("b", "price", {"of": "café"})]
    expected = reply_of(CHAT, calls=calls, stream=False).calls
    for seed in range(20):
        reply, deltas = decode(CHAT, response, random.Random(seed))
        assert (reply.calls, announced(deltas)) == (expected, expected[:1])


def test_a_call_sent_again_whole_is_one_call():
    call = chat_call(0, "a", "refund", {"n": 1})
    assert decode(CHAT, chat_stream(call, call))[0].calls == (ToolCall("a", "refund", {"n": 1}),)


def test_a_stream_that_changes_an_announced_call_is_tried_again():
    deltas = [chat_call(0, "a", "f", {"n": 1}), chat_call(1, "b", "g"), chat_call(0, arguments="x")]
    with pytest.raises(ProviderError) as caught:
        decode(CHAT, chat_stream(*deltas))
    assert caught.value.retryable


@pytest.mark.parametrize(
    ("protocol", "reason", "sent", "stop", "kept"),
    [
        (CHAT, "stop", 2, "end", 2),
        (CHAT, "tool_calls", 0, "invalid", 0),
        (CHAT, "content_filter", 2, "refusal", 0),
        ("anthropic", "end_turn", 2, "end", 2),
        ("anthropic", "tool_use", 0, "invalid", 0),
        ("anthropic", "refusal", 2, "refusal", 0),
        ("anthropic", "schema_enforcement_failed", 2, "invalid", 0),
    ],
)
def test_stop_reason_and_content_disagree(protocol, reason, sent, stop, kept):
    reply = reply_of(protocol, calls=[(f"c{n}", "f", {}) for n in range(sent)], stop=reason)
    assert (reply.stop, len(reply.calls)) == (stop, kept)


@each_protocol
@pytest.mark.parametrize("stream", [True, False])
def test_text_that_cannot_be_encoded_is_cleaned(protocol, stream):
    reply = reply_of(protocol, "a\ud83d\0", [("c", "f", {"s": "\ud83d\0😀"})], stream=stream)
    assert (reply.text, reply.calls[0].arguments) == ("a\ufffd\ufffd", {"s": "\ufffd\ufffd😀"})
    assert b"\0" not in json.dumps(reply.native, ensure_ascii=False).encode()


@each_protocol
def test_a_surrogate_pair_split_across_events_is_whole(protocol):
    assert reply_of(protocol, "1234567\ud83d\ude00").text == "1234567😀"


@each_protocol
@pytest.mark.parametrize("seed", range(40))
def test_any_split_of_a_stream_gives_the_unstreamed_reply(protocol, seed):
    rng = random.Random(seed)

    def words():
        return "".join(rng.choices('a é😀\u2028\n"\\{}', k=rng.randrange(30)))

    text, calls = words(), [(f"c{n}", "f", {"s": words()}) for n in range(rng.randrange(4))]
    body = b"\xef\xbb\xbf" + REPLIES[protocol](text, calls).body
    body = body.replace(b"\\u00e9", "é".encode()) if not calls else body
    body = body.replace(b"\n\n", b"\n: comment\n\n").replace(b', "', b',\ndata: "')
    body = body.replace(b"\n", rng.choice([b"\n", b"\r\n", b"\r"]))
    reply, deltas = decode(protocol, Response([body]), rng)
    assert reply == reply_of(protocol, text, calls, stream=False)
    assert (reply.text, reply.usage) == (text, Usage(10, 5))
    assert "".join(delta.text for delta in deltas if isinstance(delta, TextDelta)) == text
    assert announced(deltas) == reply.calls[:-1]


def test_thinking_streams_apart_from_the_answer():
    thinking = {"type": "thinking", "thinking": "Hmm.", "signature": "a long signature"}
    reply, deltas = decode("anthropic", anthropic_reply("Yes.", blocks=[thinking]))
    assert deltas == [ReasoningDelta("Hmm."), TextDelta("Yes.")]
    assert reply.native[0] == thinking


def test_cached_tokens_count_as_input():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    reply, _ = decode("anthropic", whole({"type": "message", "content": [], "usage": usage}))
    assert reply.usage == Usage(input=321, cached=20, cache_write=300)


@each_protocol
@pytest.mark.parametrize(
    "response",
    [
        Response([b"<html>Sign in</html>"], content_type="text/html"),
        whole([1]),
        whole({"hello": "world"}),
        whole({"type": "message", "content": [3], "choices": [3]}),
        sse("not json"),
    ],
)
def test_another_protocol_is_a_lasting_failure(protocol, response):
    with pytest.raises(ProviderError) as caught:
        decode(protocol, response)
    assert (caught.value.kind, caught.value.retryable) == ("bad_reply", False)
