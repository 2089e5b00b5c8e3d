"""Records are decoded outside transactions, and what changes meanwhile is noticed."""

import sqlite3
from contextlib import closing

import pytest

from callsheet import Agent, Context, StoreError, tool
from callsheet.journal import encoding
from callsheet.journal.opening import open_storage
from callsheet.journal.records import Began, Decided, Resumed
from callsheet.journal.sql import copying, reading, tables
from callsheet.journal.sql import storage as sql_storage
from callsheet.journal.sql.copying import copy_runs
from callsheet.journal.summary import Tally
from callsheet.store import Store
from callsheet.testing import ScriptedModel, call


async def keep(storage, *records):
    lease = await storage.acquire("one", new=None)
    for record in records:
        lease.append(record)
    await lease.release()


def add(path, body, *, is_news=False):
    """Append a record as another process would."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("INSERT INTO records (run_id, body) VALUES ('one', ?)", [body])
        counts = "UPDATE runs SET length = length + 1, decisions = decisions + ?"
        connection.execute(counts, [is_news])


async def test_no_record_is_decoded_inside_a_transaction(tmp_path, monkeypatch):
    stores, inside = [Store(tmp_path / name) for name in "ab"], []

    def decode(text, hint, files=None):
        connections = [store._storage.engine._connection for store in stores]
        if hint is not Tally:  # a run's summary, which is small
            inside.append(any(each and each.in_transaction for each in connections))
        return encoding.decode(text, hint, files)

    @tool(approval=True, once="{order}")
    async def pay(ctx: Context[Agent], order: str):
        """Pay."""
        await ctx.deps.asend(ctx.run_id, "News for a live run.")

    for module in (tables, reading):
        monkeypatch.setattr(module, "decode", decode)
    async with stores[0] as source, stores[1] as target:
        for store in (target, source):
            agent = Agent(ScriptedModel(call("pay", order="A"), "Done."), [pay], store=store)
            run = await agent.arun("Go.")
            await agent.aapprove(run, run.pending[0].id)
            assert (await agent.aresume(run.id, deps=agent)).output == "Done."
        assert (await source.acopy_to(target)).contested == [run.id]
        assert (await source.acopy_to(target)).present == [run.id]
        await target.adelete(run.id)
    assert inside and not any(inside)


async def test_a_deletion_judges_the_keys_again_if_the_run_has_gone_on(storage, path, monkeypatch):
    await keep(storage, Began("n"))
    judged = []

    def spent_calls(records):
        if not judged:
            add(path, encoding.encode(Resumed()))
        judged.append(len(records))
        return set()

    monkeypatch.setattr(sql_storage, "spent_calls", spent_calls)
    await storage.delete("one")
    assert judged == [1, 2]


async def test_a_copy_compares_again_if_the_target_has_gone_on(storage, tmp_path, monkeypatch):
    target, agree = open_storage(tmp_path / "target.db"), copying._have_same_start
    await keep(storage, Began("n"))
    await copy_runs(storage, target)
    await keep(storage, Resumed())

    def go_on_meanwhile(there, entries):
        if len(there) == 1:
            add(tmp_path / "target.db", encoding.encode(Resumed(has_deps=True)))
        return agree(there, entries)

    monkeypatch.setattr(copying, "_have_same_start", go_on_meanwhile)
    assert (await copy_runs(storage, target)).different == ["one"]
    await target.aclose()


async def test_an_owner_refuses_news_of_a_newer_version(storage, path):
    await keep(storage, Began("n"))
    await storage.decide("one", lambda _: Decided("old", 1, True))
    lease = await storage.acquire("one", new=False)
    add(path, '{"$kind":"Paused"}', is_news=True)
    with pytest.raises(StoreError, match="from a newer callsheet"):
        await lease.poll()
    assert lease.take_news() == []
    await lease.release()


async def test_a_process_of_the_last_release_that_is_still_connected_cannot_commit(storage, path):
    """Its records would not be counted in `length`, and so would not be read."""
    await keep(storage, Began("n"))
    with pytest.raises(sqlite3.OperationalError), closing(sqlite3.connect(path)) as connection:
        connection.execute("UPDATE runs SET commits = commits + 1")
