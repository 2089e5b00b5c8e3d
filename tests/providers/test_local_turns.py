"""What the embedded model is shown, and what is made of what it writes."""

import json
import sys

import pytest

pytest.importorskip("llguidance", reason="the `local` extra is not installed")

from callsheet import Agent, tool
from callsheet.errors import UsageError
from callsheet.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.providers.local import LocalBackend
from callsheet.providers.local.engine import Generation
from callsheet.providers.local.prompt import Request, json_as_lines
from callsheet.providers.local.reply import ReplyGenerator, read_calls
from callsheet.testing import ScriptedModel
from callsheet.tools.definition import Definition

TOOLS = (Definition("pay", "", {}), Definition("read_more", "", {}, standby=True))


def pay(n):
    return ToolCall("", "pay", {"n": n})


def written(*calls):
    return json.dumps([{"name": call.name, "arguments": call.arguments} for call in calls])


def paid(text="ok", is_error=False):
    result = ToolResult("", "pay", text, is_error=is_error)
    return Prompt("Pay."), Reply(calls=(pay(1),)), Results((result,))


class EagerEngine:
    """Always wants to make the same calls."""

    def __init__(self, *calls):
        self.calls = calls

    def probability(self, *_):
        return 1

    def generate(self, purpose, *_):
        return iter(written(*self.calls) if purpose == "calls" else "Done.")


@pytest.mark.parametrize(
    ("messages", "mode", "proposed", "made", "announced"),
    [
        ([Prompt("Pay.")], "auto", [1, 2, 3], [1, 2, 3], [1, 2]),
        ([Prompt("Pay.")], "none", [1], [], []),
        (paid(), "auto", [1], [], []),
        (paid(), "auto", [1, 2, 3], [2, 3], [2]),
        (paid(), "required", [1], [1], []),
        ([*paid(), Reply("Done."), Prompt("Again.")], "auto", [1], [1], []),
        ([*paid(), Reply("Done."), Prompt("And 2.")], "auto", [1, 2], [2], []),
    ],
)
def test_calls_copied_from_the_conversation_are_dropped(messages, mode, proposed, made, announced):
    heard = []
    request = Request(None, TOOLS, tuple(messages), Choice(mode))
    reply = ReplyGenerator(
        EagerEngine(*map(pay, proposed)), request, Generation(9, 0), heard.append
    ).reply()
    assert list(reply.calls) == [pay(n) for n in made]
    assert [event for event in heard if isinstance(event, ToolCall)] == [pay(n) for n in announced]
    assert reply.text == ("" if made else "Done.")


def test_wherever_a_list_is_cut_only_whole_calls_can_run():
    calls = [pay('"}}, {"name": "pay"}]'), pay([{"a": 1}, {"b": 2}])]
    text = written(*calls)
    assert list(read_calls(text)) == [(calls[0], True), (calls[1], False)]
    for end in range(len(text)):
        runnable = [call for call, _ in read_calls(text[:end]) if not call.fault]
        assert runnable == (calls[:1] if end >= len(written(calls[0])) + 2 else [])


@pytest.mark.parametrize(("result", "count"), [("ok", 1), ("Cut short: use read_more.", 2)])
def test_a_standby_tool_waits_until_a_result_names_it(result, count):
    assert Request(None, TOOLS, paid(result), Choice()).callable_tools() == list(TOOLS[:count])


def test_instructions_and_errors_reach_both_prompts():
    request = Request("Be brief.", TOOLS, paid("No funds.", is_error=True), Choice())
    for system, user in (request.for_calls(TOOLS), request.for_answer()):
        assert system.text.endswith("Be brief.")
        assert user.text.startswith("pay(n=1) failed:\nNo funds.")
        assert user.text.endswith("Pay.")


@pytest.mark.parametrize(
    ("result", "is_error", "fact"),
    [
        ("null", False, "pay(n=1) succeeded."),
        ('{"id": 7}', False, "pay(n=1) succeeded:\nid: 7"),
        ("null", True, "pay(n=1) failed:\nnone"),
    ],
)
def test_after_a_write_the_model_is_asked_for_the_outcome(result, is_error, fact):
    tools = (Definition("pay", "", {}, writes=True),)
    _, *examples, ask = Request(None, tools, paid(result, is_error), Choice()).for_answer()
    assert examples
    assert ask.text == f"Request: Pay.\n\n{fact}\n\nTell me the outcome."


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("effect", ["read", "idempotent", "write"])
def test_a_backend_learns_which_tools_write(effect, defer):
    model = ScriptedModel("Done.")
    Agent(model, [tool(lambda: None, name="act", effect=effect, defer=defer)]).run("Go.")
    writers = [shown.name for shown in model.requests[0].tools if shown.writes]
    assert writers == ([] if effect == "read" else ["call_tool" if defer else "act"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain {text", "plain {text"),
        ("[]", "none"),
        ('{"price": 1.10, "sold": false}', "price: 1.10\nsold: false"),
        ('{"rows": [{"id": 1, "tags": ["a", "b"]}]}', "rows:\n  - id: 1, tags: (a, b)"),
        ("[" * 5000, "[" * 5000),
    ],
    ids=["text", "empty", "scalars", "nested", "too-deep"],
)
def test_json_results_become_an_outline(text, expected):
    assert json_as_lines(text) == expected


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r'onnxruntime.*pip install "\.\[local\]"'):
        LocalBackend(None)


async def test_an_image_in_a_prompt_is_refused():
    conversation = LocalBackend("unused").prefix(None, []).converse()
    with pytest.raises(UsageError, match="cannot see images"):
        await conversation.reply([Prompt("What is it?", (Image(b""),))], Choice(), print)
