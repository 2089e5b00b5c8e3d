import asyncio
import threading
import time
import traceback
from email.utils import formatdate

import pytest
from wire import DROP, KEY, REPLIES, STALL, Response, Server, chat_reply, error, sse

from callsheet.events import Retrying, TextDelta
from callsheet.messages import Prompt, ToolCall
from callsheet.providers import reader
from callsheet.providers.backend import CallFragment, Choice
from callsheet.providers.errors import ProviderError, failure_in_status
from callsheet.providers.http import transport

CHAT = "openai-chat"


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_DELAY", 0.001)


async def ask(model, listener):
    async with model:
        conversation = model._backend.prefix(None, []).converse()
        return await conversation.reply([Prompt("Hi")], Choice(), listener)


async def failure_of(server, **options):
    with pytest.raises(ProviderError) as caught:
        await ask(server.model(CHAT, **options), print)
    return caught.value


@pytest.mark.parametrize(
    "fault",
    [
        *map(error, [408, 409, 429, 500, 529]),
        error(400, headers={"x-should-retry": "true"}),
        Response([b"<html>Bad gateway</html>"], 502, "text/html"),
        error(200, type="server_error"),
        sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        Response([]),
    ],
)
async def test_a_transient_failure_is_tried_again(fault):
    heard = []
    with Server(fault, chat_reply("Done.")) as server:
        await ask(server.model(CHAT), heard.append)
    assert [type(event) for event in heard] == [Retrying, TextDelta]
    assert server.requests[0].raw == server.requests[1].raw


@pytest.mark.parametrize("protocol", REPLIES)
@pytest.mark.parametrize("ending", [[DROP], []])
async def test_a_stream_cut_inside_a_call_is_tried_again(protocol, ending):
    response = REPLIES[protocol](calls=[("c", "prune", {"keep": ["a.txt", "b.txt"]})])
    heard = []
    with Server(response.until(b"a.tx", *ending), response) as server:
        reply = await ask(server.model(protocol), heard.append)
    assert [type(event) for event in heard if type(event) is not CallFragment] == [Retrying]
    assert reply.calls == (ToolCall("c", "prune", {"keep": ["a.txt", "b.txt"]}),)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (error(400), "bad_request"),
        (error(401), "auth"),
        (error(429, code="insufficient_quota"), "quota"),
        (error(400, "prompt is too long: 9 tokens > 8 maximum"), "context_length"),
        (error(500, "tools param requires --jinja flag"), "bad_request"),
        (error(500, headers={"x-should-retry": "false"}), "server"),
        (error(429, headers={"retry-after": "3600"}), "rate_limit"),
    ],
)
async def test_a_lasting_failure_is_raised_at_once(fault, kind):
    with Server(fault) as server:
        assert (await failure_of(server)).kind == kind
    assert len(server.requests) == 1


async def test_retries_back_off_and_end():
    heard = []
    with Server(*[error(503, "Busy")] * 9) as server, pytest.raises(ProviderError) as caught:
        await ask(server.model(CHAT), heard.append)
    assert "after 4 attempts. HTTP 503: Busy. Try again later." in str(caught.value)
    assert [event.attempt for event in heard] == [1, 2, 3]
    assert all(0.5 <= event.delay / (0.001 * 2**n) <= 1 for n, event in enumerate(heard))


async def test_the_delay_that_a_server_asks_for_is_used():
    heard = []
    fault = error(429, headers={"Retry-After-Ms": "7", "Retry-After": "50"})
    with Server(fault, chat_reply()) as server:
        await ask(server.model(CHAT), heard.append)
    assert heard[0].delay == 0.007


@pytest.mark.parametrize(("value", "seconds"), [("2", 2), ("-1", 0), ("nan", None), ("soon", None)])
def test_retry_after_in_seconds(value, seconds):
    assert failure_in_status(429, {"retry-after": value}, b"").retry_after == seconds


def test_retry_after_as_a_date():
    headers = {"retry-after": formatdate(time.time() + 3600, usegmt=True)}
    assert failure_in_status(429, headers, b"").retry_after == pytest.approx(3600, abs=60)


async def test_a_stalled_stream_is_a_transient_failure():
    with Server(chat_reply("Hello").until(b"Hello", STALL)) as server:
        failure = await failure_of(server, timeout=0.05, retries=0)
    assert (failure.kind, failure.retryable) == ("connection", True)
    assert "stalled" in str(failure)


async def test_a_reply_past_the_size_limit_is_refused_before_it_ends(monkeypatch):
    monkeypatch.setattr(reader, "MAX_REPLY_BYTES", 1000)
    with Server(Response([b"x" * 1001, STALL])) as server:
        assert "over the limit" in str(await failure_of(server))


async def test_a_redirect_is_not_followed():
    with Server() as other, Server(error(307, headers={"Location": other.url})) as server:
        assert "redirect" in str(await failure_of(server))
    assert other.requests == []


@pytest.mark.parametrize("status", [200, 500])
async def test_errors_show_no_key_and_no_control_characters(status):
    heard = []
    fault = error(status, f"Bad key {KEY}\x1b[2J" + "x" * 9000)
    with Server(fault, fault) as server, pytest.raises(ProviderError) as caught:
        await ask(server.model(CHAT, retries=1), heard.append)
    shown = "".join(traceback.format_exception(caught.value)) + heard[0].reason
    assert "Bad key [key]" in shown
    assert KEY not in shown
    assert "\x1b" not in shown
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize("protocol", REPLIES)
async def test_a_whole_call_is_announced_while_the_reply_streams(protocol):
    heard, waits = threading.Event(), []
    response = REPLIES[protocol](calls=[("a", "f", {}), ("b", "g", {"last": 1})])
    with Server(response.pausing(b"last", lambda: waits.append(heard.wait(10)))) as server:
        await ask(server.model(protocol), lambda call: heard.set())
    assert waits == [True]


async def test_more_than_a_hundred_requests_run_at_once():
    barrier = threading.Barrier(110, timeout=30)
    with Server(*[chat_reply("Hi").pausing(b"Hi", barrier.wait)] * 110) as server:
        async with server.model(CHAT, retries=0) as model:
            replies = await asyncio.gather(*(model.areply("Hi") for _ in range(110)))
    assert {reply.text for reply in replies} == {"Hi"}


async def test_a_large_request_arrives_whole():
    with Server(chat_reply()) as server:
        await server.model(CHAT).areply("x" * 2**21)
    assert len(server.bodies[0]["messages"][0]["content"]) == 2**21


@pytest.mark.parametrize("bypassed", [False, True])
async def test_the_environments_proxy_is_used(monkeypatch, bypassed):
    with Server(chat_reply("Direct")) as server, Server(chat_reply("Proxied")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1" if bypassed else "")
        reply = await ask(server.model(CHAT), print)
    assert reply.text == ("Direct" if bypassed else "Proxied")
