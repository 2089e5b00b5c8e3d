"""The Gemini codec, without a server."""

import json
import random
from base64 import b64decode
from dataclasses import replace

import pytest
from pydantic import TypeAdapter
from wire import anthropic_reply, whole
from wire import decode as decode_other
from wire import encode as encode_other
from wire_gemini import gemini_call, gemini_event, gemini_parts, gemini_reply, gemini_stream

from callsheet.errors import UsageError
from callsheet.events import ReasoningDelta, TextDelta
from callsheet.messages import (
    CLEAN,
    Image,
    Prompt,
    ProviderCall,
    Reply,
    Results,
    Taint,
    ToolCall,
    ToolResult,
    Usage,
)
from callsheet.providers.backend import Choice
from callsheet.providers.codec import Settings
from callsheet.providers.errors import ProviderError
from callsheet.providers.gemini.request import PLACEHOLDER_SIGNATURE, GeminiCodec
from callsheet.providers.quirks import Traits
from callsheet.providers.reader import ReplyReader
from callsheet.providers.writer import RequestWriter, encode_opening
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

PING = Definition("ping", "Ping a host.", {"type": "object", "properties": {}})
PICTURE = Image(b"png")
INLINE = {"inlineData": {"mimeType": "image/png", "data": "cG5n"}}
SIGNED = [
    {"text": "Hmm, é", "thought": True},
    {"text": "Looking."},
    {"text": "", "thoughtSignature": "b25l"},
    gemini_call("a", "ping", {"host": "x"}) | {"thoughtSignature": "dHdv"},
    gemini_call("b", "ping", {"host": "y"}),
]
both_ways = pytest.mark.parametrize("stream", [True, False])


def codec(model="test", **settings):
    return GeminiCodec(Settings(model, **settings))


def decode(response, cuts=()):
    reader, body = ReplyReader(codec(), "gemini", response.content_type), response.body
    chunks = [body[start:end] for start, end in zip((0, *cuts), (*cuts, None), strict=True)]
    deltas = [delta for chunk in chunks for delta in reader.feed(chunk)]
    last, reply = reader.finish()
    return reply, deltas + last


def encode(messages, *, provider_tools=(), choice=None, instructions=None, **settings):
    gemini = codec(**settings)
    opening = encode_opening(gemini, instructions, gemini.tools([PING], provider_tools))
    writer = RequestWriter(gemini, "gemini", opening, has_tools=True)
    return json.loads(writer.body(messages, choice or Choice()))


def replayed(reply, **settings):
    return [part for turn in encode([reply], **settings)["contents"] for part in turn["parts"]]


def answers(reply):
    return Results(tuple(ToolResult(call.id, call.name, "ok") for call in reply.calls))


@both_ways
@pytest.mark.parametrize("arguments", [None, {}, "", " ", "null"])
def test_no_arguments_run_and_replay_as_an_empty_object(arguments, stream):
    reply, _ = decode(gemini_reply(calls=[("a", "ping", arguments)], stream=stream))
    assert reply.calls == (ToolCall("a", "ping", {}),)
    assert replayed(reply)[0]["functionCall"]["args"] == {}


@both_ways
@pytest.mark.parametrize("arguments", [{}, {"keep": ["a.txt"]}])
def test_the_last_call_before_a_token_limit_is_cut_off(arguments, stream):
    calls = [("a", "ping", {"host": "x"}), ("b", "prune", arguments)]
    reply, _ = decode(gemini_reply(calls=calls, stop="MAX_TOKENS", stream=stream))
    assert (reply.stop, [call.fault for call in reply.calls]) == ("length", [None, "cut_off"])
    assert [part["functionCall"]["args"] for part in replayed(reply)] == [{"host": "x"}, {}]


@pytest.mark.parametrize("arguments", ['{"keep":["a.txt"', [1], {"n": float("inf")}])
def test_broken_arguments_under_a_normal_stop_never_run(arguments):
    reply, _ = decode(gemini_reply(calls=[("a", "prune", arguments)]))
    assert reply.calls[0].fault == "malformed"
    assert replayed(reply)[0]["functionCall"]["args"] == {}


def test_a_stream_without_a_finish_reason_is_a_transport_fault():
    with pytest.raises(ProviderError) as caught:
        decode(gemini_reply(calls=[("a", "ping", {})]).until(b"finishReason"))
    assert (caught.value.kind, caught.value.retryable) == ("connection", True)


@pytest.mark.parametrize("sent", [None, "c0"])
def test_mended_ids_go_out_alike_on_call_and_result(sent):
    reply, _ = decode(gemini_reply(calls=[(sent, "ping", {"n": n}) for n in range(2)]))
    assert [call.id for call in reply.calls] == [sent or ""] * 2
    calls = tuple(replace(call, id=f"m{n}") for n, call in enumerate(reply.calls))
    reply = replace(reply, calls=calls)
    model, user = encode([reply, answers(reply)])["contents"]
    assert [part["functionCall"]["id"] for part in model["parts"]] == ["m0", "m1"]
    assert [part["functionResponse"]["id"] for part in user["parts"]] == ["m0", "m1"]


@both_ways
def test_signatures_return_in_place_after_a_json_round_trip(stream):
    reply, _ = decode(gemini_parts(*SIGNED, stream=stream))
    replies = TypeAdapter(Reply)
    assert reply.text == "Looking."
    assert replayed(replies.validate_json(replies.dump_json(reply))) == SIGNED


@pytest.mark.parametrize("protocol", ["anthropic", "openai-chat"])
def test_signatures_stay_behind_on_leaving_gemini(protocol):
    reply, _ = decode(gemini_parts(*SIGNED))
    sent = json.dumps(encode_other(protocol, [Prompt("Go"), reply, answers(reply)]))
    assert "Looking." in sent
    assert not any(opaque in sent for opaque in ("b25l", "dHdv", "Hmm"))


def test_foreign_calls_get_the_placeholder_signature():
    thinking = {"type": "thinking", "thinking": "Hmm", "signature": "theirs"}
    calls = [("a", "ping", {}), ("b", "ping", {})]
    reply, _ = decode_other("anthropic", anthropic_reply("On it.", calls, blocks=[thinking]))
    assert b64decode(PLACEHOLDER_SIGNATURE) == b"skip_thought_signature_validator"
    assert replayed(reply) == [
        {"text": "On it."},
        gemini_call(*calls[0]) | {"thoughtSignature": PLACEHOLDER_SIGNATURE},
        gemini_call(*calls[1]),
    ]


def test_an_unsigned_call_gets_the_placeholder_only_for_another_model():
    unsigned, _ = decode(gemini_parts(gemini_call("a", "ping", {})))
    assert "thoughtSignature" not in replayed(unsigned)[0]
    assert replayed(unsigned, model="other")[0]["thoughtSignature"] == PLACEHOLDER_SIGNATURE
    assert replayed(decode(gemini_parts(*SIGNED))[0], model="other") == SIGNED


def test_arguments_that_a_dialect_mapped_back_replay_as_sent():
    reply, _ = decode(gemini_reply(calls=[("a", "ping", {"wire": 1})]))
    reply = replace(reply, calls=(ToolCall("a", "ping", {"ours": 1}),))
    assert replayed(reply)[0]["functionCall"]["args"] == {"wire": 1}


def test_any_split_of_a_stream_reads_the_same():
    response, rng = gemini_parts(*SIGNED), random.Random(0)
    expected, places = decode(response), range(1, len(response.body))
    for cuts in [*([at] for at in places), *(sorted(rng.sample(places, 40)) for _ in range(20))]:
        assert decode(response, cuts) == expected


def test_a_stream_may_be_one_json_array():
    events = [*map(gemini_event, SIGNED), gemini_event(finishReason="STOP")]
    assert decode(whole(events)) == decode(gemini_stream(*events))


def test_streamed_text_is_joined_even_across_a_surrogate_pair():
    reply, _ = decode(gemini_parts({"text": "a\ud83d"}, {"text": "\ude00b"}))
    assert (reply.text, reply.native) == ("a😀b", [{"text": "a😀b"}])


def test_a_call_is_announced_once_the_next_begins():
    reply, deltas = decode(gemini_parts(*SIGNED))
    assert deltas[:2] == [ReasoningDelta("Hmm, é"), TextDelta("Looking.")]
    assert [delta for delta in deltas if isinstance(delta, ToolCall)] == [reply.calls[0]]


def test_a_faulty_call_ends_the_announcements():
    calls = [("a", "ping", {}), ("b", "ping", "{"), ("c", "ping", {}), ("d", "ping", {})]
    reply, deltas = decode(gemini_reply(calls=calls))
    assert [delta for delta in deltas if isinstance(delta, ToolCall)] == [reply.calls[0]]


@pytest.mark.parametrize(
    ("reason", "stop", "calls"),
    [
        ("STOP", "end", 1),
        ("CONTINUATION", "length", 1),
        ("TOO_MANY_TOOL_CALLS", "length", 1),
        ("MALFORMED_FUNCTION_CALL", "invalid", 0),
        ("UNEXPECTED_TOOL_CALL", "invalid", 0),
        ("SAFETY", "refusal", 0),
        ("RECITATION", "refusal", 0),
        ("A_NEW_FILTER", "refusal", 0),
    ],
)
def test_finish_reasons(reason, stop, calls):
    reply, _ = decode(gemini_reply(calls=[("a", "ping", {})], stop=reason))
    assert (reply.stop, len(reply.calls), len(replayed(reply))) == (stop, calls, calls)


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("MISSING_THOUGHT_SIGNATURE", "bad_request"),
        ("PUP_LIMITED_DISABLED", "auth"),
        ("MALFORMED_RESPONSE", "server"),
    ],
)
def test_finish_reasons_that_are_failures(reason, kind):
    with pytest.raises(ProviderError, match=reason) as caught:
        decode(gemini_reply(stop=reason))
    assert caught.value.kind == kind


def test_an_error_inside_an_array_is_raised():
    with pytest.raises(ProviderError, match="Overloaded") as caught:
        decode(whole([gemini_event(), {"error": {"code": 503, "message": "Overloaded"}}]))
    assert caught.value.kind == "server"


def test_a_blocked_prompt_is_a_refusal_that_leaves_no_turn():
    reply, _ = decode(whole({"promptFeedback": {"blockReason": "SAFETY"}}))
    assert (reply.stop, encode([reply])["contents"]) == ("refusal", [])


def test_usage_includes_thoughts_and_what_provider_tools_read():
    counts = {
        "prompt": 100,
        "cachedContent": 60,
        "toolUsePrompt": 7,
        "candidates": 5,
        "thoughts": 3,
    }
    usage = {f"{kind}TokenCount": count for kind, count in counts.items()}
    reply, _ = decode(gemini_stream(gemini_event(finishReason="STOP"), {"usageMetadata": usage}))
    assert reply.usage == Usage(input=107, output=8, cached=60, reasoning=3)


def test_a_search_is_shown_once_taints_and_is_replayed():
    search, queries = {"id": "s", "toolType": "GOOGLE_SEARCH_WEB"}, {"queries": ["tides"]}
    parts = [{"toolCall": search | {"args": queries}}, {"toolResponse": search}]
    for metadata in ({}, {"webSearchQueries": ["tides"]}):
        reply, _ = decode(gemini_parts(*parts, groundingMetadata=metadata))
        assert reply.provider_calls == (ProviderCall("s", "web_search", queries),)
        assert (reply.calls, reply.taint, replayed(reply)) == ((), Taint("web_search"), parts)


@pytest.mark.parametrize(
    ("metadata", "source"),
    [
        ({"groundingMetadata": {"webSearchQueries": ["tides"]}}, "web_search"),
        ({"groundingMetadata": {"groundingChunks": [{"web": {}}]}}, "web_search"),
        ({"urlContextMetadata": {"urlMetadata": [{"retrievedUrl": "u"}]}}, "web_fetch"),
        ({"groundingMetadata": {}}, None),
    ],
)
def test_grounding_taints_wherever_in_the_stream_it_comes(metadata, source):
    last = gemini_event(finishReason="STOP", groundingMetadata={})
    reply, _ = decode(gemini_stream(gemini_event(**metadata), last))
    assert reply.taint == Taint(source)


def test_code_execution_is_shown_and_clean():
    code = {"language": "PYTHON", "code": "1"}
    reply, _ = decode(gemini_parts({"executableCode": code}, {"codeExecutionResult": {}}))
    assert reply.provider_calls == (ProviderCall("", "code_execution", code),)
    assert reply.taint == CLEAN


@pytest.mark.parametrize("inside", [True, False])
def test_results_are_one_turn_in_order_with_their_images(inside):
    results = (ToolResult("a", "look", "seen", (PICTURE,)), ToolResult("b", "x", "no", (), True))
    turn, *following = encode([Results(results)], traits=Traits(result_images=inside))["contents"]
    media = {"parts": [INLINE]} if inside else {}
    assert [part["functionResponse"] for part in turn["parts"]] == [
        {"id": "a", "name": "look", "response": {"output": "seen"}, **media},
        {"id": "b", "name": "x", "response": {"error": "no"}},
    ]
    assert [turn["parts"][-1] for turn in following] == ([] if inside else [INLINE])


def test_prompts_hold_images_and_never_empty_text():
    turns = encode([Prompt("See", (PICTURE,)), Prompt("", (PICTURE,)), Prompt("")])["contents"]
    expected = [[{"text": "See"}, INLINE], [INLINE], [{"text": "(empty)"}]]
    assert [turn["parts"] for turn in turns] == expected


@pytest.mark.parametrize(
    ("choice", "traits", "mode", "names", "enforced"),
    [
        (Choice(), {}, None, None, True),
        (Choice("none", parallel=False), {}, "NONE", None, True),
        (Choice("required"), {}, "ANY", None, True),
        (Choice("required", ("ping",)), {}, "ANY", ["ping"], True),
        (Choice("auto", ("ping",)), {}, "VALIDATED", ["ping"], True),
        (Choice(parallel=False), {}, None, None, False),
        (Choice("required"), {"forces_calls": False}, None, None, False),
        (Choice("auto", ("ping",)), {"allows_subset": False}, None, None, False),
    ],
)
def test_choices(choice, traits, mode, names, enforced):
    body = encode([], choice=choice, traits=Traits(**traits))
    config = body.get("toolConfig", {}).get("functionCallingConfig", {})
    assert (config.get("mode"), config.get("allowedFunctionNames")) == (mode, names)
    assert codec(traits=Traits(**traits)).enforces(choice) == enforced


def test_provider_tools_stand_beside_ours():
    kinds = [ProviderTool("web_search", excludeDomains=["x"]), ProviderTool("web_fetch")]
    body = encode([], provider_tools=kinds)
    assert body["tools"][1:] == [{"googleSearch": {"excludeDomains": ["x"]}}, {"urlContext": {}}]
    assert body["toolConfig"] == {"includeServerSideToolInvocations": True}


@pytest.mark.parametrize("spelling", ["generationConfig", "generation_config"])
def test_extra_merges_with_the_token_limit_and_temperature(spelling):
    body = encode([], max_tokens=9, temperature=0, extra={spelling: {"topK": 2}, "labels": {}})
    assert body.keys() == {"generationConfig", "labels", "tools", "contents"}
    assert body["generationConfig"] == {"maxOutputTokens": 9, "temperature": 0, "topK": 2}
    body = encode([], max_tokens=9, extra={spelling: {"max_output_tokens": 5}})
    assert body["generationConfig"] == {"maxOutputTokens": 5}
    assert "generationConfig" not in encode([])


@pytest.mark.parametrize("extra", [{"toolConfig": {}}, {"generationConfig": 3}])
def test_extra_that_cannot_be_merged_is_refused(extra):
    with pytest.raises(UsageError, match=next(iter(extra))):
        codec(extra=extra)


def test_the_path_names_the_model_and_the_key_goes_in_a_header():
    assert codec("models/m").path == "/v1beta/models/m:streamGenerateContent?alt=sse"
    assert codec("a/b?c", stream=False).path == "/v1beta/models/a%2Fb%3Fc:generateContent"
    assert (codec().headers("k"), codec().headers("")) == ({"x-goog-api-key": "k"}, {})
