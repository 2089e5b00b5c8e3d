"""A checkpoint changes what taking up a run costs, and nothing else."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from callsheet import Agent, Limits, ProviderError, Toolbox, tool
from callsheet.errors import UsageError
from callsheet.journal import checkpoint
from callsheet.journal.lazy import Ids, LazyDict, LazyList
from callsheet.journal.records import Sent
from callsheet.journal.sql import reading
from callsheet.journal.state import SHARED, RunState
from callsheet.messages import Image, Prompt, Reply, ToolCall
from callsheet.runtime.following import events_of
from callsheet.store import Store
from callsheet.testing import ScriptedModel, call

PHOTO = Image(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 100)
TOO_LONG = ProviderError("Too long.", kind="context_length")

refunded = []


@tool(effect="read")
async def look(n: int) -> str:
    return f"Row {n}. " * 50


@tool(effect="read", untrusted=True, vouches={"": "account"})
async def find_account() -> str:
    return "ACC-7"


@tool(once="{order}", origin={"order": None, "account": "account"})
async def refund(order: str, account: str = "") -> str:
    refunded.append(order)
    return f"Refunded {order}."


@tool(approval=True, resource="closing")
async def close(name: str) -> str:
    return "Closed."


@dataclass
class Chat:
    """One long run, on a model that does as each prompt's steps say."""

    store: Store

    def agent(self, *steps):
        tools = [look, find_account, refund, close]
        return Agent(ScriptedModel(*steps), tools, store=self.store, limits=Limits(turns=None))

    def say(self, *steps, prompt="Go on."):
        return self.agent(*steps, "Done.").resume("one", prompt)

    def grow(self, turns=10, first=0):
        """Add turns, and then a compaction that leaves them behind."""
        looks = [call("look", n=n) for n in range(first, first + turns)]
        return self.say(*looks, TOO_LONG, "A summary.")

    def sql(self, statement):
        with self.store._storage.engine.transaction("one", sync=False) as db:
            rows = db.execute(statement)
            return rows.fetchall() if statement.startswith("SELECT") else None


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, path):
    return path if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def store(location):
    with Store(location) as store:
        yield store


@pytest.fixture
def chat(store):
    chat = Chat(store)
    refunded.clear()
    steps = call("refund", order="A"), call("find_account"), "Done."
    chat.agent(*steps).run(["Here is my receipt.", PHOTO], run_id="one")
    chat.grow()
    return chat


@pytest.fixture
def decoded(monkeypatch):
    """The records that have been decoded."""
    records, decode = [], reading.decode
    monkeypatch.setattr(reading, "decode", lambda *a: records.append(decode(*a)) or records[-1])
    return records


def plain(state, names):
    def whole(value):
        match value:
            case LazyList():
                return list(value)
            case LazyDict():
                return value.whole()
            case Ids():
                return sorted(value.text().split())
        return value

    return {name: whole(getattr(state, name)) for name in names}


async def test_a_checkpoint_made_anywhere_gives_the_state_of_the_whole_journal(path):
    async with Store(path) as store:
        chat = Chat(store)
        clerk = Agent(ScriptedModel(call("close", name="bo"), "Closed."), [close])
        steps = call("clerk", task="Close it."), "It waits.", call("look", n=0), "Done."
        agent = Agent(ScriptedModel(*steps), [clerk.as_tool("clerk", "Closes."), look], store=store)
        run = await agent.arun(["Close it.", PHOTO], run_id="one")
        await agent.asend(run, "Well?", id="m1")
        run = await agent.aresume(run)
        await agent.aapprove(run, run.pending[0].id)
        await agent.aresume(run)
        await asyncio.to_thread(chat.grow, 4)
        await asyncio.to_thread(chat.say, call("refund", order="A"), call("close", name="cy"))
        records = (await store._storage.read("one")).records
    whole = RunState(records)
    names = vars(whole).keys() - {"scopes", "archived_usage"}
    for cut in range(1, len(records) + 1):
        files = {}
        text = checkpoint.pack(RunState(records[:cut]), files)
        state = checkpoint.unpack(text, files, lambda cut=cut: RunState(records[:cut]))
        for record in records[cut:]:
            state.apply(record)
        assert plain(state, names) == plain(whole, names), cut
        assert state.usage == whole.usage
        for call_id, scope in whole.scopes.items():
            own = names - set(SHARED)
            assert plain(state.scopes[call_id], own) == plain(scope, own), cut


def test_a_resume_reads_no_more_of_a_longer_run(chat, decoded):
    counts = []
    for more in (0, 40):
        chat.grow(more or 10, first=100 + more)
        decoded.clear()
        assert chat.say(call("look", n=1)).output == "Done."
        counts.append(len(decoded))
    assert counts[0] == counts[1] < 5


def test_what_was_left_behind_is_still_in_the_snapshot(chat):
    run, loaded = chat.say(), chat.store.load("one")
    assert len(run.calls) == 12
    assert run.transcript[0].images == (PHOTO,)
    assert (run.calls, run.transcript, run.messages) == (
        loaded.calls,
        loaded.transcript,
        loaded.messages,
    )
    assert run.usage == loaded.usage


def test_the_guarantees_reach_back_past_a_checkpoint(chat):
    repeat = chat.say(call("refund", order="A")).calls[-1]
    assert (repeat.value, refunded) == ("Refunded A.", ["A"])
    assert chat.say(call("refund", order="B", account="ACC-7")).calls[-1].outcome == "ok"
    assert chat.say(call("refund", order="C", account="ACC-8")).status == "waiting"


def test_an_old_call_id_is_not_given_out_again(chat):
    first = chat.store.load("one").calls[0].id
    run = chat.say(Reply(calls=(ToolCall(first, "look", {"n": 1}),)))
    assert len({each.id for each in run.calls}) == 13


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM checkpoints",
        "UPDATE checkpoints SET layout = 'another', body = 'null'",
        "UPDATE checkpoints SET body = substr(body, 1, 100)",
    ],
)
def test_a_lost_checkpoint_is_made_again(chat, decoded, damage):
    chat.sql(damage)
    assert len(chat.say(call("look", n=1)).calls) == 13
    decoded.clear()
    chat.say()
    assert len(decoded) < 5


def test_no_checkpoint_is_saved_of_records_that_a_crash_has_lost(chat, monkeypatch):
    def pack(state, files):
        chat.sql("DELETE FROM records WHERE position = (SELECT max(position) FROM records)")
        chat.sql("UPDATE runs SET length = length - 1")
        return checkpoint.pack(state, files)

    monkeypatch.setattr(reading, "pack", pack)
    chat.grow(first=50)
    assert asyncio.run(chat.store._storage.load("one")).state.ended is None


def test_the_history_of_a_deleted_run_is_gone_and_not_anothers(chat):
    run = chat.say()
    chat.store.delete("one")
    assert chat.sql("SELECT 1 FROM checkpoints UNION SELECT 1 FROM files") == []
    chat.agent("Done.").run("Someone else's.", run_id="one")
    with pytest.raises(UsageError, match="has been deleted"):
        _ = run.transcript


def test_a_large_file_is_stored_once_and_apart_from_the_records(chat, tmp_path):
    chat.say(prompt=["Again.", PHOTO])
    assert chat.sql("SELECT count(*) FROM files") == [(1,)]
    assert chat.sql("SELECT max(length(body)) FROM records")[0][0] < len(PHOTO.data) / 4
    with Store(tmp_path / "copy.db") as copy:
        chat.store.copy_to(copy)
        assert copy.load("one").transcript[0].images == (PHOTO,)
        assert copy.export("one") == chat.store.export("one")
    assert len(str(chat.store.export("one"))) > 2 * len(PHOTO.data)


def test_a_follower_can_start_on_either_side_of_a_checkpoint(chat, decoded):
    chat.say(call("look", n=1))
    *events, _ = chat.agent().follow("one")
    for after in (3, len(events) - 2):
        decoded.clear()
        assert list(chat.agent().follow("one", after=after))[:-1] == events[after:]
    assert len(decoded) < 12


async def test_the_state_counts_the_events_that_a_follower_gets(chat):
    await asyncio.to_thread(chat.say, call("close", name="cy"))
    state, count = RunState(), 0
    for record in (await chat.store._storage.read("one")).records:
        state.apply(record)
        count += len(list(events_of(record, state)))
        assert state.events == count


def test_each_decision_reads_only_what_is_new(store, decoded):
    calls = tuple(call("close", name=str(n)) for n in range(30))
    tools = [close.with_options(resource="closing {name}")]
    run = Agent(ScriptedModel(Reply(calls=calls)), tools, store=store).run("Close all.")
    first, *others = run.pending
    store.approve(run.id, first.id)
    decoded.clear()
    for waiting in others:
        store.approve(run.id, waiting.id)
    assert len(decoded) == len(others) == 29


async def test_a_judge_is_asked_again_if_the_run_changes_under_it(chat):
    storage, asked = chat.store._storage, []

    def send_once(journal):
        asked.append("m1" in journal.state.message_ids)
        if len(asked) == 1:
            other = storage.decide("one", lambda _: Sent("m1", Prompt("First.")))
            with ThreadPoolExecutor() as thread:
                thread.submit(asyncio.run, other).result()
        return None if asked[-1] else Sent("m1", Prompt("Second."))

    await storage.decide("one", send_once)
    assert asked == [False, True]
    assert (await storage.load("one")).state.inbox == {"m1": Prompt("First.")}


async def test_a_judge_does_not_see_the_state_of_a_deleted_run(chat, location):
    storage, seen = chat.store._storage, []
    await storage.decide("one", lambda journal: seen.append(journal.state.nonce))
    async with Store(location) as elsewhere:
        await elsewhere.adelete("one")
    await chat.agent("Done.").arun("Someone else's.", run_id="one")
    await storage.decide("one", lambda journal: seen.append(journal.state.nonce))
    assert seen[0] != seen[1]


def test_a_long_run_of_direct_calls_is_taken_up_from_a_checkpoint(path, decoded, monkeypatch):
    monkeypatch.setattr(reading, "_DIRECT_STRIDE", 64)
    with Toolbox([look, refund], store=path) as toolbox:
        first = toolbox.call("refund", {"order": "A"}, call_id="first", run_id="one")
        for n in range(100):
            toolbox.call("look", {"n": n}, call_id=f"c{n}", run_id="one")
    with Toolbox([look, refund], store=path) as toolbox:
        decoded.clear()
        assert toolbox.call("look", {"n": 0}, call_id="new", run_id="one").outcome == "ok"
        assert len(decoded) <= 64
        assert toolbox.call("refund", {"order": "A"}, call_id="first", run_id="one") == first
