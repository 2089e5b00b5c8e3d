"""A chat whose runs a fleet's workers advance, on real Temporal and PostgreSQL."""

import asyncio
import socket
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest
from chat_shop import (
    ShopModel,
    User,
    events,
    mounted,
    paid,
    settle_as_the_run_ends,
    shop_agent,
    shop_chat,
    text_of,
    texts,
    tool_parts,
    until,
)

pytest.importorskip("temporalio")

from callsheet.fleet import Fleet
from callsheet.fleet.queue import Queue
from callsheet.fleet.worker import work
from callsheet.journal.opening import open_storage

pytestmark = pytest.mark.slow


@pytest.fixture
async def site(temporal, postgres_url, tmp_path):
    """The web server and the worker each have their own agent, and share only the two services."""
    queue, model, unused = uuid4().hex, ShopModel(tmp_path), ShopModel(tmp_path)

    @asynccontextmanager
    async def server(address=temporal.address):
        async with shop_agent(tmp_path, unused, postgres_url) as agent:
            fleet = Fleet(agent, temporal=address, queue=queue)
            chat = shop_chat(fleet, deps=lambda labels: labels["user"])
            transport = httpx.ASGITransport(mounted(chat))
            client = httpx.AsyncClient(transport=transport, base_url="http://shop/chat")
            async with chat.lifespan(), client:
                yield User(client, "acme/ada"), User(client, "acme")

    @asynccontextmanager
    async def worker():
        async with shop_agent(tmp_path, model, postgres_url) as agent:
            drain, tasks = asyncio.Event(), Queue(agent, temporal.address, queue)
            working = work(agent, tasks, lambda user: {"user": user}, 10, drain, lambda: None)
            task = asyncio.create_task(working)
            try:
                yield
            finally:
                drain.set()
                await task

    async with AsyncExitStack() as stack:
        yield SimpleNamespace(
            server=server, worker=worker, model=model, enter=stack.enter_async_context
        )
    assert unused.requests == []


async def test_a_refund_outlives_more_talk_the_server_and_the_worker(site, tmp_path):
    async with site.worker(), site.server() as (ada, _):
        assert events(await ada.say("refund A-1"))[-1]["finishReason"] == "tool-calls"
        assert text_of(await ada.say("thanks")) == "You said: thanks"
    ada, manager = await site.enter(site.server())
    assert (await manager.decide()).status_code == 204
    assert ((await ada.history())["status"], paid(tmp_path)) == ("running", [])

    await site.enter(site.worker())
    assert text_of(await ada.get("/c1/stream")) == "You said: thanksHere is an update."
    assert [part["output"] for part in tool_parts(await ada.history())] == [{"refunded": "A-1"}]
    assert paid(tmp_path) == ["A-1 for ada"]


async def test_a_browser_tool_a_stop_and_a_retry(site, tmp_path):
    await site.enter(site.worker())
    ada, _ = await site.enter(site.server())
    await ada.say("locate A-1")
    part = {"type": "t", "toolCallId": "call_1", "state": "output-available", "output": "Paris"}
    answered = {"id": "m1:answer", "role": "assistant", "parts": [part]}
    assert text_of(await ada.post("/", {"id": "c1", "messages": [answered]})) == "Done."

    answer = asyncio.create_task(ada.say("slow never"))
    await until(lambda: len(site.model.requests) == 3)
    assert (await ada.post("/c1/stop")).status_code == 204
    assert events(await answer)[-1]["finishReason"] == "interrupted"
    assert texts(await ada.history())[-1] == "One, "

    assert events(await ada.say("fail fixed", id="m"))[-1]["type"] == "error"
    (tmp_path / "fixed").touch()
    again = await ada.say("fail fixed", id="m", trigger="regenerate-message")
    assert text_of(again) == "You said: fail fixed"


async def test_a_result_that_came_as_the_run_ended_keeps_it_running(site, postgres_url):
    ada, _ = await site.enter(site.server())
    async with site.worker():
        await ada.say("locate A-1")
    async with aclosing(open_storage(postgres_url)) as store:
        await settle_as_the_run_ends(store, "c1", "call_1")
    assert (await ada.history())["status"] == "running"


async def test_a_run_that_waits_for_a_worker_is_handed_over_once_and_can_stop(site, monkeypatch):
    starts, start = [], Queue.start

    async def spy(queue, order, *arguments):
        handle = await start(queue, order, *arguments)
        starts.append(order.run_id)
        return handle

    monkeypatch.setattr(Queue, "start", spy)
    ada, _ = await site.enter(site.server())
    answer = asyncio.create_task(ada.say("hello"))
    await until(lambda: starts)
    for _ in range(10):
        assert (await ada.history())["status"] == "running"
        assert (await ada.get("/")).json()["conversations"][0]["status"] == "running"
    assert starts == ["c1"]

    await ada.post("/c1/stop")
    assert events(await answer)[-1]["finishReason"] == "interrupted"
    await site.enter(site.worker())
    assert text_of(await ada.say("other", chat="c2")) == "You said: other"
    assert ((await ada.history())["status"], len(site.model.requests)) == ("stopped", 1)


async def test_a_message_that_temporal_never_heard_of_is_answered_later(site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        async with site.server(address) as (ada, _):
            failed = await ada.say("hello")
    assert events(failed)[-1]["type"] == "error" and address not in failed.text

    await site.enter(site.worker())
    ada, _ = await site.enter(site.server())
    await until(lambda: site.model.requests)
    assert texts(await ada.at_rest()) == ["hello", "You said: hello"]
