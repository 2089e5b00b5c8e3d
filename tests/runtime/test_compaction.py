import json

import pytest
from play import told
from wire import encode

from callsheet import Agent, Limits, ProviderError, Reply, Usage, events, tool
from callsheet.messages import Prompt, Results, ToolCall, ToolResult
from callsheet.runtime.compaction import cut_point
from callsheet.testing import ScriptedModel, call, scripted


@tool(effect="read", untrusted=True)
def page(n: int):
    return f"Page {n}. " + "words " * (20 + n * 37 % 300)


def tokens(request):
    body = encode(
        "openai-chat", request.messages, tools=request.tools, instructions=request.instructions
    )
    return len(json.dumps(body)) // 4


def reader(pages, window, *then, announce=True):
    """A model that reads many pages, summarises when asked, and refuses what does not fit."""
    steps = iter([*(call("page", n=n) for n in range(pages)), *then])

    def step(request):
        if tokens(request) > window:
            refused.append(request)
            return ProviderError("Too long.", kind="context_length")
        answer = next(steps) if request.tools else "Read some pages."
        usage = Usage(tokens(request), 10)
        return (
            Reply(answer, usage=usage)
            if isinstance(answer, str)
            else Reply(calls=(answer,), usage=usage)
        )

    refused = []
    model = ScriptedModel(*[step] * (2 * pages + 10))
    model._backend.context_tokens = window if announce else None
    return model, refused


def test_no_cut_parts_a_reply_from_its_results():
    calls = (ToolCall("a", "f", {}), ToolCall("b", "f", {}))
    results = Results((ToolResult("a", "f", "1"), ToolResult("b", "f", "2")))
    messages = [Prompt("Go."), Reply(calls=calls), results, Reply("Done."), Prompt("And?")]
    cuts = {cut_point(messages, size, size) for size in range(600)}
    assert cuts == {0, 1, 3, 4}
    assert not any(
        list(scripted.history_errors([Prompt("Summary."), *messages[cut:]])) for cut in cuts
    )


@pytest.mark.slow
def test_a_thousand_turns_stay_within_the_window():
    model, refused = reader(1000, 32_000, call("read_result", handle="call_1"), "Done.")
    *stream, run = Agent(model, [page], limits=Limits(turns=None)).stream("Read the book.")
    assert (run.output, len(run.calls), refused) == ("Done.", 1001, [])
    assert told(run)[-1].startswith("Page 0.")
    assert "Read the book." in run.messages[0].text
    assert 5 < stream.count(events.PrefixChanged("the conversation was compacted")) < 40


def test_a_refusal_for_length_compacts_and_taint_and_loaded_tools_survive(store):
    wire = tool(lambda: None, name="wire", description="Wire money.", defer=True)
    model, refused = reader(40, 4_000, call("wire"), announce=False)
    agent = Agent(model, [page, wire], limits=Limits(turns=None), store=store)
    run = agent.load(agent.run("Read on, then wire money.").id)
    assert len(refused) == 1
    assert '"name":"wire"' in run.messages[0].text
    assert "untrusted content from page" in run.pending[0].reason
    assert run.messages[0].taint.untrusted == "page"


def test_a_prompt_that_cannot_fit_is_an_error():
    model, _ = reader(0, 1_000)
    with pytest.raises(ProviderError, match="Too long"):
        Agent(model, [page]).run("word " * 2_000)
