"""A call's arguments as they stream: what is shown, and which calls come of the pieces."""

import json
import random
from itertools import accumulate, pairwise

import pytest
from wire import REPLIES, anthropic_reply, chat_call, chat_stream, decode, sse
from wire_gemini import gemini_reply
from wire_responses import function_call, responses_events, responses_reply

from callsheet.messages import ToolCall
from callsheet.providers.backend import CallFragment
from callsheet.providers.errors import ProviderError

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


def runnable(protocol, response):
    """The calls that would run. Those that were announced early must be the first of them."""
    reply, deltas = decode(protocol, response)
    announced = tuple(delta for delta in deltas if isinstance(delta, ToolCall))
    assert reply.calls[: len(announced)] == announced
    return [(call.name, call.arguments) for call in reply.calls if call.name and not call.fault]


def split(rng, text):
    cuts = sorted(rng.sample(range(1, len(text)), min(rng.randrange(4), len(text) - 1)))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


# How a gateway may send a call's argument text, given its pieces.
ARGUMENT_FORMS = {
    "in pieces": lambda pieces: ["", *pieces],
    "with the name": lambda pieces: pieces,
    "twice": lambda pieces: ["".join(pieces)] * 2,
    "twice in pieces": lambda pieces: pieces * 2,
    "whole at the end": lambda pieces: ["", *pieces, "".join(pieces)],
    "respaced at the end": lambda pieces: [
        *pieces,
        json.dumps(json.loads("".join(pieces)), indent=1),
    ],
    "all so far": lambda pieces: ["", *accumulate(pieces)],
    "after a placeholder": lambda pieces: ["{}", *pieces],
    "after null": lambda pieces: ["null", *pieces],
    "before a placeholder": lambda pieces: [*pieces, "{}"],
    "before nothing": lambda pieces: [*pieces, ""],
}
# The index, id and name of a call's nth fragment after the first.
LABEL_FORMS = {
    "index only": lambda index, id, name, n: (index, None, None),
    "empty strings": lambda index, id, name, n: (index, "", ""),
    "id again": lambda index, id, name, n: (index, id, None),
    "name again": lambda index, id, name, n: (index, None, name),
    "id and name again": lambda index, id, name, n: (index, id, name),
    "no index": lambda index, id, name, n: (None, None, None),
    "new id": lambda index, id, name, n: (index, f"{id}-{n}", None),
    "new index": lambda index, id, name, n: (100 * (index + 1) + n, None, None),
}


def some_calls(rng):
    def arguments(n):
        text = "".join(rng.choices('a é"\\{}', k=rng.randrange(8)))
        return rng.choice([{"n": n}, {"s": text, "n": n}, {"in": {"n": n}, "to": None}])

    return [(rng.choice(["pay", "pay_all"]), arguments(n)) for n in range(rng.randint(1, 3))]


@pytest.mark.parametrize("labels", LABEL_FORMS)
@pytest.mark.parametrize("form", ARGUMENT_FORMS)
def test_however_a_gateway_sends_calls_they_are_the_same_calls(form, labels):
    for seed in range(25):
        rng = random.Random(seed)
        calls, deltas = some_calls(rng), []
        for index, (name, arguments) in enumerate(calls):
            first, *rest = ARGUMENT_FORMS[form](split(rng, json.dumps(arguments)))
            *starts, last = rng.choice([[name], [name[:2], name[2:]], [name[:2], name], [name] * 2])
            deltas += [chat_call(index, f"c{index}", start, "") for start in starts]
            deltas.append(chat_call(index, f"c{index}", last, first))
            for n, text in enumerate(rest):
                deltas.append(chat_call(*LABEL_FORMS[labels](index, f"c{index}", name, n), text))
        if rng.random() < 0.3:  # and each once more, whole, under a new index
            deltas += [chat_call(9 + n, f"c{n}", *call) for n, call in enumerate(calls)]
        assert runnable(CHAT, chat_stream(*deltas)) == calls, seed


@pytest.mark.parametrize("form", ARGUMENT_FORMS)
def test_the_same_forms_give_the_same_calls_on_messages(form):
    for seed in range(25):
        rng = random.Random(seed)
        calls, events = some_calls(rng), []
        for index, (name, arguments) in enumerate(calls * rng.randint(1, 2)):
            use = {"type": "tool_use", "id": f"c{index % len(calls)}", "name": name, "input": {}}
            start = {"type": "content_block_start", "index": index, "content_block": use}
            events += [start] * rng.randint(1, 2)
            for text in ARGUMENT_FORMS[form](split(rng, json.dumps(arguments))):
                delta = {"type": "input_json_delta", "partial_json": text}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        response = sse(*events, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}})
        assert runnable("anthropic", response) == calls, seed
        assert len(decode("anthropic", response)[0].native) == len(calls)


PAY = ("pay", {"n": 5})


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ([(0, "a", *PAY), (0, "a", "pay", {"n": 6})], []),
        ([(0, "a", *PAY), (0, None, None, {"n": 6})], []),
        ([(0, "a", "pay", {"n": 1}), (0, None, None, {"n": True})], []),
        ([(0, "a", "pay", "{}"), (0, None, None, '{"n":')], []),
        ([(0, "a", "pay", ""), (1, "b", None, {"n": 5})], []),
        ([(0, None, *PAY), (0, None, *PAY)], [PAY]),
        ([(None, None, "pay", "{}"), (None, None, *PAY)], [PAY]),
        ([(0, "a", "pay", "{}"), (0, "b", *PAY)], [PAY]),
        ([(0, "a", *PAY), (0, "b", "pay", "")], [PAY]),
        (
            [(0, "a", "pay", ""), (0, "b", "pay", '{"n"'), (0, "c", "pay", ":5}"), (0, "d", *PAY)],
            [PAY],
        ),
        ([(0, "a", "pay", ""), (1, "a", "pay", '{"n"'), (2, "a", "pay", ":5}")], [PAY]),
        ([(0, "a", "pay", "{}"), (1, "b", "f", "{}"), (0, None, None, {"n": 5})], [PAY, ("f", {})]),
        ([(0, "a", "pay", ""), (1, "b", *PAY)], [PAY]),
        ([(0, "a", "pay", "{}"), (0, "a", "_all", "")], [("pay_all", {})]),
        ([(0, "a", *PAY), (0, None, "_all", "")], [("pay_all", {"n": 5})]),
        ([(0, "a", *PAY), (1, "b", *PAY)], [PAY, PAY]),
        ([(0, "a", *PAY), (0, "b", *PAY)], [PAY, PAY]),
        ([(0, None, *PAY), (1, None, *PAY)], [PAY, PAY]),
    ],
)
def test_it_takes_clear_evidence_to_run_a_call(sent, expected):
    assert runnable(CHAT, chat_stream(*(chat_call(*fragment) for fragment in sent))) == expected


@pytest.mark.parametrize("repeated", ["added", "done"])
def test_an_item_that_is_sent_again_is_one_call(repeated):
    events = responses_events(function_call("a", *PAY), function_call("b", "ping", {}))
    twice = [
        e for e in events for _ in range(1 + (e["type"] == f"response.output_item.{repeated}"))
    ]
    assert runnable("openai", sse(*twice)) == [PAY, ("ping", {})]


@pytest.mark.parametrize("has_end", [True, False])
def test_an_item_that_ends_without_its_arguments_has_those_that_were_streamed(has_end):
    events = responses_events(function_call("a", *PAY))
    events[-1]["response"]["output"] = [empty := function_call("a", "pay", "")]
    done = {"type": "response.output_item.done", "item": empty}
    events = [done if e["type"] == done["type"] else e for e in events]
    assert runnable("openai", sse(*(e for e in events if has_end or e is not done))) == [PAY]


def test_a_part_that_is_sent_again_is_one_call():
    assert runnable("gemini", gemini_reply(calls=[("a", *PAY)] * 2)) == [PAY]


def test_a_message_that_starts_over_is_tried_again():
    begun = anthropic_reply(calls=[("a", *PAY)]).until(b"partial_json")
    again = sse({"type": "message_start", "message": {"id": "other"}}, {"type": "message_stop"})
    begun.chunks.extend(again.chunks)
    with pytest.raises(ProviderError, match="another message") as caught:
        decode("anthropic", begun)
    assert caught.value.retryable


@pytest.mark.parametrize("name", ["pay\n", " pay", "pay<|channel|>commentary"])
@pytest.mark.parametrize("protocol", BUILDERS)
def test_what_a_parser_leaves_on_a_name_is_dropped(protocol, name):
    assert runnable(protocol, BUILDERS[protocol](calls=[("a", name, {"n": 5})])) == [PAY]
