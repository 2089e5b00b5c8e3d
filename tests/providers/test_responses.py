"""The Responses codec, without a server."""

import json
import random
from dataclasses import replace

import pytest
from pydantic import TypeAdapter
from wire import Response, anthropic_reply, decode, encode, sse, whole
from wire_responses import (
    codec,
    function_call,
    message,
    read,
    reader,
    reasoning,
    replay,
    request,
    response,
    responses_events,
    responses_output,
    responses_reply,
)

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
from callsheet.providers.errors import ProviderError
from callsheet.providers.quirks import Traits
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

both_ways = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])

PING = Definition("ping", "Ping.", {"type": "object", "properties": {}})
PICTURE = Image(b"png")
PICTURE_PART = {"type": "input_image", "image_url": "data:image/png;base64,cG5n", "detail": "auto"}
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "tides"},
}
CALLER = {"type": "program", "caller_id": "p1"}
OPAQUE = [
    reasoning("first", "Looking it up.", "Zürich, then 🌊."),
    SEARCH,
    message("One moment, Zoë.", phase="commentary"),
    reasoning("second"),
    function_call("c1", "ping", '{ "host":  "é" }', namespace="net", caller=CALLER),
    function_call("c2", "ping", {"host": "b"}),
]


def results_for(reply):
    return Results(tuple(ToolResult(call.id, call.name, "ok") for call in reply.calls))


def heard(deltas, kind):
    return "".join(delta.text for delta in deltas if isinstance(delta, kind))


def announced(deltas):
    return [delta.id for delta in deltas if isinstance(delta, ToolCall)]


@both_ways
def test_a_reply_has_its_text_reasoning_and_calls(stream):
    reply, deltas = read(responses_output(*OPAQUE, stream=stream))
    assert (reply.stop, reply.model, reply.origin) == ("end", "test", "here")
    assert reply.text == heard(deltas, TextDelta) == "One moment, Zoë."
    assert heard(deltas, ReasoningDelta) == "Looking it up.\n\nZürich, then 🌊."
    assert reply.calls == (
        ToolCall("c1", "ping", {"host": "é"}),
        ToolCall("c2", "ping", {"host": "b"}),
    )


def test_any_split_of_a_stream_reads_the_same():
    answer, rng = responses_output(*OPAQUE), random.Random(0)
    body, expected = answer.body, read(answer)
    splits = [sorted(rng.sample(range(len(body)), rng.choice([1, 9, 200]))) for _ in range(60)]
    for cuts in [range(len(body)), *splits]:
        chunks = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert read(Response(chunks)) == expected


def test_usage_is_normalised():
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 15},
    }
    assert read(whole(response([]) | {"usage": usage}))[0].usage == Usage(100, 20, 60, 30, 15)
    assert read(whole(response([]) | {"usage": None}))[0].usage == Usage()


@both_ways
@pytest.mark.parametrize("text", ["", " ", "null", None])
def test_no_arguments_run_and_replay_as_an_empty_object(text, stream):
    item = function_call("c1", "ping", "") | {"arguments": text}
    reply, _ = read(responses_output(item, stream=stream))
    assert reply.calls == (ToolCall("c1", "ping", {}),)
    assert replay(reply)[0]["arguments"] == "{}"


@both_ways
def test_malformed_json_is_a_fault_and_replays_as_valid_json(stream):
    calls = [("c1", "purge", '{"days": thirty}'), ("c2", "ping", {"n": 1}), ("c3", "ping", {})]
    reply, deltas = read(responses_reply(calls=calls, stream=stream))
    assert [call.fault for call in reply.calls] == ["malformed", None, None]
    assert reply.calls[0].raw == '{"days": thirty}'
    assert announced(deltas) == []
    assert [json.loads(item["arguments"]) for item in replay(reply)] == [{}, {"n": 1}, {}]


@both_ways
@pytest.mark.parametrize("status", ["incomplete", "completed"])
@pytest.mark.parametrize("text", ['{"keep":["a.txt"', "", "{}"])
def test_a_token_limit_cuts_off_the_last_call(text, status, stream):
    output = function_call("c1", "ping", {}), function_call("c2", "purge", text, status=status)
    reply, _ = read(responses_output(*output, stop="max_output_tokens", stream=stream))
    assert (reply.stop, [call.fault for call in reply.calls]) == ("length", [None, "cut_off"])
    assert replay(reply)[1]["arguments"] == "{}"


@pytest.mark.parametrize(
    ("text", "status", "fault"),
    [('{"keep":["a.txt"', "completed", "malformed"), ("", "incomplete", "cut_off")],
)
def test_a_cut_call_is_a_fault_in_a_response_that_claims_to_be_whole(text, status, fault):
    reply, _ = read(responses_output(function_call("c1", "purge", text, status=status)))
    assert reply.calls[0].fault == fault


def test_a_stream_that_ends_early_is_a_connection_fault():
    chunks = responses_reply("Hm.", [("c1", "purge", {"keep": ["a.txt"]})]).chunks
    for end in range(len(chunks)):
        with pytest.raises(ProviderError) as caught:
            read(Response(chunks[:end]))
        assert (caught.value.kind, caught.value.retryable) == ("connection", True)


def test_repeated_ids_stay_two_calls_and_mended_ids_are_sent():
    calls = [("c0", "stock", {"sku": "a"}), ("c0", "stock", {"sku": "b"})]
    reply, _ = read(responses_reply(calls=calls))
    assert [call.arguments["sku"] for call in reply.calls] == ["a", "b"]
    mended = replace(reply, calls=(reply.calls[0], replace(reply.calls[1], id="c0_2")))
    assert [item["call_id"] for item in replay(mended, results_for(mended))] == ["c0", "c0_2"] * 2


def test_a_foreign_id_is_made_legal_alike_on_call_and_result():
    reply = Reply(calls=(ToolCall("functions.stock:0" * 5, "stock", {}),), origin="elsewhere")
    call, output = replay(reply, results_for(reply))
    assert call["call_id"] == output["call_id"]
    assert len(call["call_id"]) <= 40


@both_ways
def test_items_return_verbatim_after_a_json_round_trip(stream):
    output = [{"type": "novelty", "fingerprint": "f"}, *OPAQUE]
    saved = TypeAdapter(Reply)
    reply = saved.validate_json(saved.dump_json(read(responses_output(*output, stream=stream))[0]))
    assert replay(reply) == output


def test_a_provider_switch_leaves_opaque_data_behind():
    ours, _ = read(responses_output(*OPAQUE))
    blocks = encode("anthropic", [ours, results_for(ours)])["messages"][0]["content"]
    assert [block["type"] for block in blocks] == ["text", "tool_use", "tool_use"]
    thinking = {"type": "thinking", "thinking": "", "signature": "signed"}
    theirs, _ = decode("anthropic", anthropic_reply("Hi.", [("t1", "ping", {})], blocks=[thinking]))
    assert replay(theirs, results_for(theirs)) == [
        {"type": "message", "role": "assistant", "content": "Hi."},
        {"type": "function_call", "call_id": "t1", "name": "ping", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "t1", "output": "ok"},
    ]


def test_reasoning_is_never_replayed_without_its_following_item():
    kept = [reasoning("a"), reasoning("b"), message("So.")]
    cut, _ = read(responses_output(*kept, reasoning("c"), stop="max_output_tokens"))
    assert replay(cut) == kept
    dropped = reasoning("c"), function_call("c1", "ping", {})
    filtered, _ = read(responses_output(*dropped, *kept, stop="content_filter"))
    assert replay(filtered) == kept


def test_arguments_that_a_dialect_mapped_back_replay_as_the_model_wrote_them():
    reply, _ = read(responses_reply(calls=[("c1", "ping", '{"host": null}')]))
    restored = replace(reply, calls=(replace(reply.calls[0], arguments={}),))
    assert replay(restored)[0]["arguments"] == '{"host": null}'


def test_a_call_is_announced_when_the_next_begins_and_the_last_never():
    reading, moments = reader(), []
    for event in responses_events(*(function_call(name, "ping", {}) for name in "abc")):
        for call_id in announced(reading.feed(sse(event).body)):
            moments.append((call_id, event["type"], event["item"]["call_id"]))
    assert moments == [(a, "response.output_item.added", b) for a, b in ("ab", "bc")]


def test_calls_that_end_out_of_order_keep_their_order():
    events = responses_events(*(function_call(name, "ping", {}) for name in "abc"))
    done = [event for event in events if event["type"].endswith("item.done")]
    rest = [event for event in events if event not in done]
    reply, deltas = read(sse(*rest[:-1], *reversed(done), rest[-1]))
    assert ([call.id for call in reply.calls], announced(deltas)) == (["a", "b", "c"], ["a", "b"])


def _without(suffix):
    return lambda events: [event for event in events if not event["type"].endswith(suffix)]


def _closing_with(output):
    return lambda events: [
        *events[:-1],
        {"type": "response.completed", "response": response(output)},
    ]


@pytest.mark.parametrize(
    "quirk",
    [
        _without(".added"),
        _without(".done"),
        _without(".delta"),
        _closing_with([]),
        _closing_with([item | {"call_id": "new"} for item in OPAQUE]),
        lambda events: [event | {"output_index": None} for event in events],
        lambda events: [event | {"output_index": 0} for event in events],
        lambda events: [{"type": "keepalive"}, *events, "[DONE]"],
        lambda events: events[-1:],
    ],
)
def test_the_streams_of_compatible_servers_read_the_same(quirk):
    reply, deltas = read(sse(*quirk(responses_events(*OPAQUE))))
    assert reply == read(responses_output(*OPAQUE))[0]
    assert heard(deltas, TextDelta) == reply.text


@both_ways
def test_reasoning_in_the_clear_is_heard(stream):
    item = reasoning("a") | {"content": [{"type": "reasoning_text", "text": "Let me think."}]}
    reply, deltas = read(responses_output(item, stream=stream))
    assert (heard(deltas, ReasoningDelta), reply.text) == ("Let me think.", "")


@both_ways
def test_a_refusal_has_no_calls(stream):
    refusal = message("", content=[{"type": "refusal", "refusal": "I cannot."}])
    reply, _ = read(responses_output(refusal, function_call("c1", "ping", {}), stream=stream))
    assert (reply.stop, reply.calls, replay(reply)) == ("refusal", (), [refusal])


FAILED = response([]) | {"status": "failed", "error": {"code": "server_error", "message": "Oops"}}


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (whole(FAILED), "server", "Oops"),
        (sse({"type": "response.failed", "response": FAILED}), "server", "Oops"),
        (sse({"type": "response.failed", "response": {}}), "server", "failed"),
        (whole(response([]) | {"status": "cancelled"}), "server", "cancelled"),
        (sse({"type": "error", "code": "insufficient_quota", "message": "Pay"}), "quota", "Pay"),
        (whole({"choices": []}), "bad_reply", "protocol"),
        (sse({"choices": []}, "[DONE]"), "bad_reply", "protocol"),
        (sse(*_closing_with([])(responses_events(message("Hi"))[:3])), "bad_reply", "items"),
    ],
)
def test_failures_inside_a_200_are_raised(answer, kind, words):
    with pytest.raises(ProviderError, match=words) as caught:
        read(answer)
    assert caught.value.kind == kind


CITED = [{"type": "output_text", "text": "Low.", "annotations": [{"type": "url_citation"}]}]


@pytest.mark.parametrize(
    ("item", "calls", "taint"),
    [
        (SEARCH, [("ws_1", "web_search", SEARCH["action"])], Taint("web_search")),
        (
            {"type": "mcp_call", "id": "m1", "name": "mail", "arguments": '{"n": 1}'},
            [("m1", "mail", {"n": 1})],
            Taint("mail"),
        ),
        (
            {"type": "code_interpreter_call", "id": "ci1", "code": "1+1"},
            [("ci1", "code_execution", {"code": "1+1"})],
            CLEAN,
        ),
        (message("", content=CITED), [], Taint("web_search")),
    ],
)
def test_provider_calls_are_shown_and_never_run(item, calls, taint):
    reply, _ = read(responses_output(item))
    assert reply.provider_calls == tuple(ProviderCall(*call) for call in calls)
    assert (reply.calls, reply.taint) == ((), taint)


@pytest.mark.parametrize(("execution", "counts"), [("client", (1, 0)), ("server", (0, 1))])
def test_a_tool_search_belongs_to_whoever_executes_it(execution, counts):
    item = {"type": "tool_search_call", "call_id": "s1", "execution": execution, "arguments": {}}
    reply, _ = read(responses_output(item))
    assert (len(reply.calls), len(reply.provider_calls)) == counts
    assert replay(reply) == [item]


def test_a_request_stores_nothing_and_says_whether_each_tool_is_strict():
    body = request(Prompt("Hi"), tools=[PING, replace(PING, name="pong", strict=True)])
    assert body.keys() == {"model", "store", "stream", "prompt_cache_key", "tools", "input"}
    assert (body["store"], [tool["strict"] for tool in body["tools"]]) == (False, [False, True])


def test_the_cache_key_follows_the_prefix_alone():
    key = request(Prompt("One"), tools=[PING])["prompt_cache_key"]
    assert key == request(Prompt("Two"), tools=[PING], choice=Choice("none"))["prompt_cache_key"]
    assert key != request(Prompt("One"), tools=[PING], instructions="Hurry.")["prompt_cache_key"]
    assert key != request(Prompt("One"))["prompt_cache_key"]


A, B = ({"type": "function", "name": name} for name in "ab")
CHOICES = [
    (Choice(), None),
    (Choice("none", ("a",)), "none"),
    (Choice("required"), "required"),
    (Choice("required", ("a",)), A),
    (Choice("auto", ("a",)), {"type": "allowed_tools", "mode": "auto", "tools": [A]}),
    (
        Choice("required", ("a", "b")),
        {"type": "allowed_tools", "mode": "required", "tools": [A, B]},
    ),
]


@pytest.mark.parametrize(("choice", "sent"), CHOICES)
def test_each_choice_has_its_form(choice, sent):
    assert codec().choice(choice).get("tool_choice") == sent
    assert codec().enforces(choice)


def test_a_choice_is_sent_only_as_far_as_the_model_accepts_it():
    choice = Choice("required", ("a", "b"), parallel=False)
    assert codec().choice(choice)["parallel_tool_calls"] is False
    limited = codec(traits=Traits(allows_subset=False, limits_parallel=False))
    assert limited.choice(choice) == {"tool_choice": "required"}
    assert not limited.enforces(choice)


def test_images_go_in_prompts_and_results():
    assert replay(Prompt("", (PICTURE,)))[0]["content"] == [PICTURE_PART]
    results = Results((ToolResult("c1", "shot", "Here", (PICTURE,)), ToolResult("c2", "a", "ok")))
    assert replay(results)[0]["output"] == [{"type": "input_text", "text": "Here"}, PICTURE_PART]
    first, second, after = replay(results, traits=Traits(result_images=False))
    assert (first["output"], second["output"]) == ("Here", "ok")
    assert (after["role"], after["content"][1]) == ("user", PICTURE_PART)


@pytest.mark.parametrize("text", ["No such host", "Error: No such host"])
def test_a_failed_result_says_so_once(text):
    results = Results((ToolResult("c1", "ping", text, is_error=True),))
    assert replay(results)[0]["output"] == "Error: No such host"


def test_provider_tools_are_declared_with_their_options():
    provided = ProviderTool("web_search", search_context_size="low"), ProviderTool("code_execution")
    body = request(provided=provided)
    assert body["tools"] == [
        {"type": "web_search", "search_context_size": "low"},
        {"type": "code_interpreter", "container": {"type": "auto"}},
    ]
    assert body["include"] == ["code_interpreter_call.outputs"]
    with pytest.raises(UsageError, match=r"no web_fetch tool.*web_search"):
        request(provided=[ProviderTool("web_fetch")])
