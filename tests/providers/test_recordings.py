"""Real traffic, recorded by other projects."""

import json
import random
import re
from itertools import pairwise

import pytest
from wire import Response, decode, encode

from callsheet.providers.errors import ProviderError, blames_schemas, failure_in_status

FILES = {
    "anthropic": "anthropic.jsonl",
    "openai-chat": "openai_chat.jsonl",
    "openai": "openai_responses.jsonl",
    "gemini": "gemini.jsonl",
}
STOPS = {
    "length": ("max_tokens", "length", "model_length", "max_output_tokens", "MAX_TOKENS"),
    "refusal": ("content_filter", "refusal", "SAFETY", "PROHIBITED_CONTENT", "MODEL_ARMOR"),
    "invalid": ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"),
    "pause": ("pause_turn",),
}
OPAQUE = {
    *("signature", "thoughtSignature", "thought_signature", "data", "fingerprint"),
    *("encrypted_content", "encrypted_index", "encrypted_stdout"),
    *("thinking", "reasoning", "reasoning_content", "phase", "namespace", "tool_id", "container"),
}
MEDIA = ("inlineData", "inline_data", "source", "input_audio")  # whose `data` is the user's
each_protocol = pytest.mark.parametrize("protocol", FILES)


def cassettes(data_dir, protocol):
    with (data_dir / "recordings" / FILES[protocol]).open(encoding="utf-8") as lines:
        return [(cassette["id"], cassette["exchanges"]) for cassette in map(json.loads, lines)]


def exchanges(data_dir, protocol, *, failed):
    found = [
        (name, exchange)
        for name, recorded in cassettes(data_dir, protocol)
        for exchange in recorded
        if exchange.get("error", False) == failed
    ]
    assert found
    return found


def response_of(exchange):
    return Response([exchange["response"].encode()], content_type=exchange["content_type"])


def expected_stop(exchange):
    if re.search(r'"refusal": ?"[^"]', exchange["response"]):
        return "refusal"
    if re.search(r'"native_finish_reason": ?"(length|max_output_tokens)"', exchange["response"]):
        return "length"  # which OpenRouter reports as "tool_calls"
    return next((stop for stop in STOPS if exchange["expect"]["stop"] in STOPS[stop]), "end")


@each_protocol
def test_replies_parse_whole_and_in_chunks(data_dir, protocol):
    rng = random.Random(0)
    for name, exchange in exchanges(data_dir, protocol, failed=False):
        expect = exchange["expect"]
        reply, deltas = decode(protocol, response_of(exchange))
        assert decode(protocol, response_of(exchange), rng) == (reply, deltas), name
        assert (reply.text, reply.stop) == (expect["text"], expected_stop(exchange)), name
        assert len(reply.calls) == len(expect["calls"]), name
        for call, expected in zip(reply.calls, expect["calls"], strict=True):
            assert (call.id or None, call.name) == (expected["id"], expected["name"]), name
            if isinstance(expected["arguments"], str):
                assert (bool(call.fault), call.raw) == (True, expected["arguments"]), name
            elif call.fault:
                assert (call.fault, reply.stop) == ("cut_off", "length"), name
            else:
                assert call.arguments == expected["arguments"], name
        if reply.calls:
            assert encode(protocol, [reply]) != encode(protocol, []), name


def opaque_fields(value, key=None):
    if isinstance(value, dict):
        return {f for k, v in value.items() if k not in MEDIA for f in opaque_fields(v, k)}
    if isinstance(value, list):
        return {field for item in value for field in opaque_fields(item, key)}
    if key in OPAQUE and isinstance(value, str) and value:
        return {value.replace("-", "+").replace("_", "/")}  # some clients use URL-safe base64
    return set()


@each_protocol
def test_a_reply_goes_back_with_all_that_the_next_request_carried(data_dir, protocol):
    checked, lost = 0, []
    for name, recorded in cassettes(data_dir, protocol):
        for exchange, following in pairwise(recorded):
            if exchange.get("error") or following.get("error"):
                continue
            reply, _ = decode(protocol, response_of(exchange))
            carried = opaque_fields(following["request"]) - opaque_fields(exchange["request"])
            if not re.search(r'"namespace": ?"', exchange["response"]):
                # Where the provider sent none, one client makes it up from the tool's name.
                carried -= opaque_fields([call.name for call in reply.calls], "namespace")
            checked += len(carried)
            lost += [(name, f[:50]) for f in carried - opaque_fields(encode(protocol, [reply]))]
    assert checked
    assert lost == []


def failure_of(protocol, exchange):
    if exchange["status"] != 200:
        return failure_in_status(exchange["status"], {}, exchange["response"].encode())
    with pytest.raises(ProviderError) as caught:
        decode(protocol, response_of(exchange))
    return caught.value


def expected_kind(name, exchange):
    """From what each recording was made to show, which its name says."""
    if exchange["status"] == 429:
        return "quota" if "insufficient_quota" in exchange["response"] else "rate_limit"
    if exchange["status"] == 401 or re.search(r"auth_(error|rejection)", name):
        return "auth"
    if re.search(r"context_(length_exceeded|overflow)", name):
        return "context_length"
    return "bad_call" if "tool_use_failed" in name else "bad_request"


@each_protocol
def test_errors_are_classed(data_dir, protocol):
    for name, exchange in exchanges(data_dir, protocol, failed=True):
        failure, kind = failure_of(protocol, exchange), expected_kind(name, exchange)
        assert (failure.kind, failure.retryable) == (kind, kind == "rate_limit"), name
        assert (failure.retry_after is not None) == ("retryDelay" in exchange["response"]), name
        if "strict" in name and "rejected" in name:
            assert blames_schemas(failure), name
