"""Real traffic, recorded by other projects."""

import json
import random

import pytest
from wire import Response, decode, encode

from callsheet.errors import ProviderError
from callsheet.providers.failures import failure_in_status

FILES = {"anthropic": "anthropic.jsonl", "openai-chat": "openai_chat.jsonl"}
STOPS = {"max_tokens": "length", "length": "length", "content_filter": "refusal"}


def exchanges(data_dir, protocol, *, failed):
    with (data_dir / "recordings" / FILES[protocol]).open(encoding="utf-8") as lines:
        found = [
            (cassette["id"], exchange)
            for cassette in map(json.loads, lines)
            for exchange in cassette["exchanges"]
            if exchange.get("error", False) == failed
        ]
    assert found
    return found


def response_of(exchange):
    return Response([exchange["response"].encode()], content_type=exchange["content_type"])


@pytest.mark.parametrize("protocol", FILES)
def test_replies_parse_whole_and_in_chunks(data_dir, protocol):
    rng = random.Random(0)
    for name, exchange in exchanges(data_dir, protocol, failed=False):
        expect = exchange["expect"]
        reply, deltas = decode(protocol, response_of(exchange))
        assert decode(protocol, response_of(exchange), rng) == (reply, deltas), name
        assert reply.text == expect["text"], name
        refused = protocol == "openai-chat" and reply.native.get("refusal")
        assert reply.stop == ("refusal" if refused else STOPS.get(expect["stop"], "end")), name
        for call, expected in zip(reply.calls, expect["calls"], strict=True):
            assert (call.id or None, call.name) == (expected["id"], expected["name"]), name
            if isinstance(expected["arguments"], str):
                assert (bool(call.fault), call.raw) == (True, expected["arguments"]), name
            elif call.fault:
                assert (call.fault, reply.stop) == ("cut_off", "length"), name
            else:
                assert call.arguments == expected["arguments"], name
        assert bool(encode(protocol, [reply])["messages"]) >= bool(reply.calls), name


@pytest.mark.parametrize("protocol", FILES)
def test_errors_are_classed(data_dir, protocol):
    for name, exchange in exchanges(data_dir, protocol, failed=True):
        status = exchange["status"]
        if status == 200:
            with pytest.raises(ProviderError) as caught:
                decode(protocol, response_of(exchange))
            failure = caught.value
        else:
            failure = failure_in_status(status, {}, exchange["response"].encode())
        assert failure.kind != "bad_reply", name
        assert (failure.kind == "auth") == (status in (401, 403)), name
        if status in (400, 401, 404):
            assert not failure.retryable, name
        if "context_length_exceeded" in name:
            assert failure.kind == "context_length", name
