"""What a request reads from the store, when the history is long or another process has the run."""

import asyncio

import pytest
from chat_shop import events, paid, text_of, texts, tool_parts, until

from callsheet import StoreError
from callsheet.journal.records import Compacted
from callsheet.journal.sql import tables
from callsheet.messages import Prompt, Reply
from callsheet.runtime import runner


@pytest.fixture
def fetched(monkeypatch):
    """The records of each read of a journal."""
    reads, bodies = [], tables.bodies

    def spy(*arguments):
        reads.append(bodies(*arguments))
        return reads[-1]

    monkeypatch.setattr(tables, "bodies", spy)
    return reads


@pytest.fixture
async def compacted(shop):
    """Ada's conversation, whose first two turns are behind its checkpoint."""
    for number, text in enumerate(("ancient one", "ancient two", "recent")):
        await shop.ada.say(text, id=f"old{number}")
    lease = await shop.chat._host.store.acquire("c1", new=False)
    lease.append(Compacted(Prompt("A summary."), 2, Reply()))
    await lease.release()
    return shop


def ag_ui(*messages):
    return {"threadId": "c1", "runId": "r", "messages": list(messages)}


def snapshots(response):
    return [each["messages"] for each in events(response) if each["type"] == "MESSAGES_SNAPSHOT"]


async def test_talking_deciding_and_reconnecting_read_nothing_old(compacted, fetched, tmp_path):
    ada = compacted.ada
    assert text_of(await ada.get("/c1/stream")) == "You said: recent"
    await ada.say("refund A-1")
    await compacted.manager.decide()
    assert text_of(await ada.get("/c1/stream")) == "Done."
    last = (await ada.get("/c1/messages", limit=2, format="ag-ui")).json()["messages"]
    said = {"id": "new", "role": "user", "content": "thanks"}
    answer = await ada.post("/ag-ui", ag_ui(*last, said))
    assert "You said: thanks" in answer.text and snapshots(answer) == []
    assert paid(tmp_path) == ["A-1 for ada"]
    assert fetched and "ancient" not in str(fetched)


async def test_what_is_old_is_still_there(compacted):
    ada = compacted.ada
    said = ["ancient one", "ancient two", "recent"]
    whole = [text for each in said for text in (each, f"You said: {each}")]
    assert texts(await ada.history()) == whole
    (snapshot,) = snapshots(await ada.post("/ag-ui", ag_ui()))
    assert [message["content"] for message in snapshot] == whole
    # An old message that is sent again is still known, and gets its old answer.
    assert text_of(await ada.say("ancient one", id="old0")) == "You said: ancient one"
    assert len(compacted.model.requests) == 3


async def test_the_history_comes_in_pages(compacted):
    async def page(**query):
        return (await compacted.ada.get("/c1/messages", **query)).json()

    last = await page(limit=2)
    assert (texts(last)[::2], last["next"]) == (["ancient two", "recent"], "old1")
    first = await page(limit=1, before=last["next"])
    assert (texts(first), first["next"]) == (["ancient one", "You said: ancient one"], None)
    assert await page(limit=4) == await page()
    for wrong in ({"limit": 0}, {"limit": "x"}, {"limit": "9" * 5000}, {"before": "nothing"}):
        assert (await compacted.ada.get("/c1/messages", **wrong)).status_code == 400


@pytest.mark.parametrize("lacks", ["the last reply", "the end of its text", "a result"])
async def test_an_ag_ui_client_that_lacks_anything_gets_a_snapshot(shop, lacks):
    await shop.ada.say("crash A-1")
    question, call, result, reply = (await shop.ada.get("/c1/messages", format="ag-ui")).json()[
        "messages"
    ]
    held = {
        "the last reply": [question, call, result],
        "the end of its text": [question, call, result, reply | {"content": "Sor"}],
        "a result": [question, call, reply],
    }
    said = {"id": "new", "role": "user", "content": "hello"}
    snapshot = snapshots(await shop.ada.post("/ag-ui", ag_ui(*held[lacks], said)))[-1]
    assert snapshot[:4] == [question, call, result, reply]


async def test_streams_of_silent_runs_elsewhere_share_one_poll(open_shop, fetched, tmp_path):
    shop, other = await open_shop(), await open_shop()
    polls, extents = [], other.chat._host.store.extents

    async def spy(run_ids):
        polls.append(sorted(run_ids))
        return await extents(run_ids)

    other.chat._host.store.extents = spy
    answers = [asyncio.create_task(shop.ada.say("slow go", chat=chat)) for chat in "abc"]
    await until(lambda: len(shop.model.requests) == 3)
    answers += [asyncio.create_task(other.ada.get(f"/{chat}/stream")) for chat in "abc"]
    await until(lambda: polls.count(["a", "b", "c"]) >= 2)
    polls.clear(), fetched.clear()
    await until(lambda: len(polls) >= 4)
    assert fetched == []
    (tmp_path / "go").touch()
    assert [text_of(await answer) for answer in answers] == ["One, two."] * 6


async def test_a_poll_that_fails_ends_no_stream_that_can_still_be_read(open_shop, tmp_path):
    shop, other, failures = await open_shop(), await open_shop(), []

    async def fail(run_ids):
        failures.append(run_ids)
        raise StoreError("The connection was lost.")

    other.chat._host.store.extents = fail
    answer = asyncio.create_task(shop.ada.say("slow go"))
    await until(lambda: shop.model.requests)
    followed = asyncio.create_task(other.ada.get("/c1/stream"))
    await until(lambda: len(failures) >= 2)
    (tmp_path / "go").touch()
    assert text_of(await answer) == text_of(await followed) == "One, two."


async def test_a_sweep_leaves_new_work_to_the_server_that_stored_it(open_shop, monkeypatch):
    monkeypatch.setattr("callsheet.web.hosts.SWEEP_SECONDS", 3600)
    shop = await open_shop()
    host = shop.chat._host
    await shop.ada.say("hello")
    await runner.send(host.store, "c1", Prompt("refund A-1"), None)
    await host._sweep()
    assert not host.live("c1").is_advancing
    await host._sweep()
    assert host.live("c1").is_advancing
    assert tool_parts(await shop.ada.at_rest())[0]["state"] == "approval-requested"
