"""`fallback=`: another model takes over in an outage, and no call runs twice."""

import pytest
from wire import DROP, KEY, Server, anthropic_reply, chat_reply, error

from callsheet import Agent, Model, ProviderError, ProviderTool, UsageError
from callsheet.events import Retrying, TextDelta
from callsheet.messages import Prompt, Reply
from callsheet.providers.backend import FREE, Choice
from callsheet.providers.model import backend_of
from callsheet.testing import LoopbackProvider, call

CHAT = "openai-chat"
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(order: str) -> str:
        paid.append(order)
        return f"Paid {order}."

    return pay


@pytest.mark.parametrize("protocol", ["anthropic", "openai", CHAT, "gemini", "bedrock"])
def test_a_run_moves_on_after_a_lost_reply_and_repeats_no_call(protocol, pay, paid):
    first = anthropic_reply(calls=[("a", "pay", {"order": "A"})], blocks=[THINKING])
    lost = anthropic_reply(calls=[("b", "pay", {"order": "B"}), ("c", "pay", {"last": 1})])
    with (
        Server(first, lost.until(b"last", DROP)) as server,
        LoopbackProvider(call("pay", order="B"), "Done.") as other,
    ):
        # Both servers are on one host, so only another provider's name makes a reply foreign.
        spare = other.model(protocol)
        first_name = "bedrock-messages" if protocol == "anthropic" else "anthropic"
        with Agent(server.model(first_name, retries=0, fallback=spare), [pay]) as agent:
            assert agent.run("Pay A and B.").output == "Done."
    assert paid == ["A", "B"]
    assert (len(server.requests), len(other.requests)) == (2, 2)
    assert "Paid A." in str(other.requests[0])
    assert "signed" not in str(other.requests[0])


def test_each_model_gets_its_own_replies_verbatim_when_the_run_moves_back(pay, paid):
    first = anthropic_reply(calls=[("a", "pay", {"order": "A"})], blocks=[THINKING])
    with (
        Server(first, error(529), anthropic_reply("Done.")) as server,
        Server(chat_reply(calls=[("b", "pay", {"order": "B"})]), error(503)) as other,
    ):
        model = server.model("anthropic", retries=0, fallback=other.model(CHAT, retries=0))
        with Agent(model, [pay]) as agent:
            assert agent.run("Pay.").output == "Done."
    assert paid == ["A", "B"]
    assert server.bodies[-1]["messages"][1]["content"][0] == THINKING
    assert "Paid B." in str(server.bodies[-1])


async def test_what_was_streamed_is_discarded_and_a_new_run_starts_with_the_first():
    heard = []
    cut = chat_reply("Half an answer").until(b"stop", DROP)
    with Server(cut, chat_reply("First")) as server, Server(chat_reply("Hi")) as other:
        model = server.model(CHAT, retries=0, fallback=other.model("groq"))
        conversation = backend_of(model).prefix(None, []).converse()
        await conversation.reply([Prompt("Hi")], FREE, heard.append)
        assert (await model.areply("Hi")).text == "First"
    assert [type(event) for event in heard[-3:]] == [TextDelta, Retrying, TextDelta]


@pytest.mark.parametrize(
    ("fault", "moves"),
    [(429, True), (500, True), (529, True), (400, False), (401, False), (402, False), (413, False)],
)
def test_only_an_outage_or_an_overload_moves(fault, moves):
    with Server(error(fault, "First")) as server, Server(error(500, "Second")) as other:
        model = server.model(CHAT, retries=0, fallback=other.model(CHAT, retries=0))
        with pytest.raises(ProviderError, match="First") as caught:
            model.reply("Hi")
    assert ("Second" in str(caught.value), len(other.requests)) == (moves, moves)


async def test_a_paused_reply_stays_with_its_author():
    with Server(error(529)) as server, Server() as other, pytest.raises(ProviderError):
        model = server.model("anthropic", retries=0, fallback=other.model(CHAT))
        conversation = backend_of(model).prefix(None, []).converse()
        await conversation.reply([Prompt("Hi"), Reply("So", stop="pause")], FREE, print)
    assert other.requests == []


def test_the_pair_promises_only_what_both_can_do():
    with Server() as server:
        small = server.model("ollama", context_tokens=8000)
        model = Model("anthropic:claude-opus-5", base_url=server.url, api_key=KEY, fallback=small)
        backend = backend_of(model)
        assert (backend.context_tokens, backend.defers_tools) == (8000, False)
        assert not backend.prefix(None, []).enforces(Choice("required"))
        with pytest.raises(UsageError, match="no web_search"):
            Agent(model, [ProviderTool("web_search")])
        with pytest.raises(UsageError, match="fallback must be"):
            server.model(CHAT, fallback=[small])
