"""A real server, directly and through a pooler in transaction mode, and real processes."""

import asyncio
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from callsheet import Agent, tool
from callsheet.errors import RunBusy, StoreError, UsageError
from callsheet.journal.opening import open_storage
from callsheet.journal.postgres.urls import without_password
from callsheet.journal.records import Began, Decided, Resumed
from callsheet.journal.storage import Claim, StoreDown
from callsheet.journal.summary import RunFilter
from callsheet.store import Store
from callsheet.testing import ScriptedModel, call

psycopg = pytest.importorskip("psycopg")

from callsheet.journal.postgres import connections, presence, schema  # noqa: E402

OWNER = """
lease = run(storage.acquire("one", new=True))
lease.append(Began("n"))
run(lease.commit())
"""
HASTY = """
from callsheet.journal.postgres import connections, presence
presence.LAPSE_SECONDS = connections.STALL_SECONDS = 1
"""
POOLED = pytest.param("pooled_url", marks=pytest.mark.slow)


direct = pytest.mark.parametrize("url", ["postgres_url"], indirect=True)
pooled = pytest.mark.parametrize("url", [POOLED], indirect=True)


@pytest.fixture(params=["postgres_url", POOLED])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def storage(url):
    storage = open_storage(url)
    yield storage
    await storage.aclose()


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        rows = connection.execute(statement)
        return rows.fetchall() if rows.description else None


async def begin(storage, run_id="one"):
    lease = await storage.acquire(run_id, new=True)
    lease.append(Began("n"))
    await lease.commit(sync=True)
    return lease


async def until_stopped(storage):
    async with asyncio.timeout(10):  # well short of the usual lapse
        while (await storage.read("one")).is_running:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@direct
@pytest.mark.parametrize("then", ["pause()", "if os.fork(): pause()\nsys.stdin.read()"])
async def test_a_killed_owners_run_is_free_even_if_its_child_lives(spawn, storage, url, then):
    owner = spawn(OWNER + then, url)
    with pytest.raises(RunBusy):
        await storage.acquire("one", new=False)
    owner.kill()
    await until_stopped(storage)
    await (await storage.acquire("one", new=False)).release()


@pooled
async def test_behind_a_pooler_a_killed_owner_keeps_its_run_until_it_lapses(spawn, storage, url):
    owner = spawn(OWNER + "pause()", url)
    owner.kill()
    owner.wait()
    with pytest.raises(RunBusy):
        await storage.acquire("one", new=False)
    sql(
        url,
        f"UPDATE callsheet.owners SET expires = expires - '{presence.LAPSE_SECONDS} s'::interval",
    )
    await (await storage.acquire("one", new=False)).release()


@pooled
async def test_nothing_is_left_in_a_poolers_sessions(storage, url):
    def sessions():
        with ExitStack() as stack:  # three open transactions have all of the pool
            others = [stack.enter_context(psycopg.connect(url)) for _ in range(3)]
            settings = {row[:2] for other in others for row in other.execute("SHOW ALL")}
        return {row for row in settings if row[0] != "application_name"}  # the pooler's concern

    before, lease = sessions(), await begin(storage)
    await storage.decide("one", lambda _: Decided("a", 1, True))
    lease.append(Resumed())
    await lease.commit()
    assert sessions() == before
    here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    assert sql(url, f"SELECT * FROM pg_locks WHERE locktype = 'advisory' AND {here}") == []
    await lease.release()


@pooled
async def test_after_a_poolers_restart_a_process_frees_the_runs_that_it_lost(storage, pgbouncer):
    lease = await begin(storage)
    pgbouncer.restart()
    await (await begin(storage, "two")).release()
    assert not (await storage.read("one")).is_running
    lease.append(Resumed())
    with pytest.raises(StoreError, match="has lost run"):
        await lease.release()


async def test_an_owner_that_lapsed_unawares_records_nothing_and_is_not_renewed(storage, url):
    """A machine that was suspended has not seen the time pass."""
    lease = await begin(storage)
    sql(url, "UPDATE callsheet.owners SET expires = now()")
    lease.append(Resumed())
    with pytest.raises(StoreError, match="has lost run"):
        await lease.commit()
    again = await storage.acquire("one", new=False)
    assert len(again.records) == 1
    with pytest.raises(StoreError, match="has lost run"):
        await lease.release()
    assert (await storage.read("one")).is_running
    await again.release()


async def test_a_renewal_that_is_answered_after_the_lapse_ends_the_owner(storage):
    lease, owner = await begin(storage), storage.engine._presence
    owner._renewed -= presence.LAPSE_SECONDS
    with pytest.raises(psycopg.OperationalError), owner._mutex:
        owner._renew()
    assert not owner.is_recent
    await lease.release()


async def test_a_transaction_has_our_settings_whatever_the_databases_are(storage, postgres_url):
    name = postgres_url.rpartition("/")[2]
    sql(postgres_url, f"ALTER DATABASE {name} SET synchronous_commit = off")
    sql(postgres_url, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    with storage.engine.transaction("one", sync=True, create=True) as db:
        assert db.execute("SHOW synchronous_commit").fetchone() == ("on",)
        assert db.execute("SHOW transaction_isolation").fetchone() == ("read committed",)


async def test_only_a_server_that_has_answered_is_said_to_be_down(storage, url, monkeypatch):
    def refuse(**_):
        raise psycopg.OperationalError("connection refused")

    await (await begin(storage)).release()
    await storage.aclose()
    monkeypatch.setattr(connections._Driver, "connect", refuse)
    for source, kind in ((storage, StoreDown), (open_storage(url), StoreError)):
        with pytest.raises(StoreError) as caught:
            await source.read("one")
        assert caught.type is kind


async def test_a_forked_child_uses_the_store_and_leaves_its_parents_run_alone(spawn, url):
    child = """
if not os.fork():
    run(lease.release())
    sys.exit(not run(storage.read("one")).is_running)
assert os.wait()[1] == 0
lease.append(Resumed())
run(lease.commit())
pause()
"""
    assert spawn(OWNER + child, url).communicate("\n")[0] == ""


@pytest.mark.parametrize("is_taken", [True, False])
async def test_a_frozen_owner_lapses_and_then_records_nothing(spawn, storage, url, is_taken):
    owner = spawn(HASTY + OWNER + "pause(); lease.append(Resumed()); run(lease.commit())", url)
    owner.send_signal(signal.SIGSTOP)
    await until_stopped(storage)
    if is_taken:
        await (await storage.acquire("one", new=False)).release()
    owner.send_signal(signal.SIGCONT)
    assert "This process has lost run 'one'" in owner.communicate("\n")[1]
    assert len((await storage.read("one")).records) == 1


async def test_a_process_frozen_in_a_transaction_is_rolled_back(spawn, storage, url):
    await (await begin(storage)).release()
    code = """
from callsheet.journal.sql import tables
append = tables.append
tables.append = lambda *arguments, **counts: append(*arguments, **counts) and pause()
run(storage.decide("one", lambda _: Decided("stale", 1, True)))
"""
    frozen = spawn(HASTY + code, url)
    frozen.send_signal(signal.SIGSTOP)
    await storage.decide("one", lambda _: Decided("fresh", 1, True))
    frozen.send_signal(signal.SIGCONT)
    assert "cannot be reached" in frozen.communicate("\n")[1]
    assert [record.call_id for record in (await storage.read("one")).records[1:]] == ["fresh"]


async def test_a_quiet_owner_keeps_its_run(storage, monkeypatch):
    monkeypatch.setattr(presence, "LAPSE_SECONDS", 1.5)
    lease = await begin(storage)
    await asyncio.sleep(2)
    lease.append(Resumed())
    await lease.release()


async def test_a_commit_that_is_answered_after_the_lapse_allows_no_write(storage, monkeypatch):
    lease, execute = await begin(storage), connections.Connection.execute

    def freeze(connection, statement, values=()):
        if statement == "COMMIT":
            storage.engine._presence._renewed -= presence.LAPSE_SECONDS
        return execute(connection, statement, values)

    monkeypatch.setattr(connections.Connection, "execute", freeze)
    lease.append(Resumed())
    with pytest.raises(StoreError, match="has lost run"):
        await lease.release()


@direct
async def test_a_thousand_live_runs_share_five_connections(storage, url):
    leases = await asyncio.gather(*(begin(storage, str(number)) for number in range(1000)))
    assert len(await storage.runs(RunFilter("running"), 2000)) == 1000
    query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    assert len(sql(url, query + " AND application_name = 'callsheet'")) == 5
    await asyncio.gather(*(lease.release() for lease in leases))
    assert await storage.runs(RunFilter("running"), 1) == []


@pooled
async def test_a_crash_of_the_server_fences_owners_whose_pooler_stays_up(storage, postgres):
    lease = await begin(storage)
    postgres.restart()
    journal = None
    while not journal:  # the pooler takes a moment to try the server again
        await asyncio.sleep(0.1)
        with suppress(StoreDown):
            journal = await storage.read("one")
    assert not journal.is_running
    lease.append(Resumed())
    with pytest.raises(StoreError, match="has lost run"):
        await lease.release()


@direct
async def test_a_crash_of_the_server_fences_owners_and_keeps_what_was_synced(
    storage, postgres, url
):
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    during, after = await begin(storage, "one"), await begin(storage, "two")
    await storage.claim("key", Claim("one", "a"), replacing=None)
    await storage.decide("one", lambda _: Decided("a", 1, True))
    postgres.stop()
    try:
        during.append(Resumed())
        with pytest.raises(StoreError, match="may or may not be stored"):
            await during.release()
    finally:
        postgres.start()
    after.append(Resumed())
    with pytest.raises(StoreError, match="has lost run 'two'"):
        await after.release()
    assert await storage.claimant("key") == Claim("one", "a")
    lease = await storage.acquire("one", new=False)
    assert [type(record) for record in lease.records] == [Began, Decided]
    await lease.release()


@direct
async def test_dead_connections_are_replaced_unnoticed(storage, url):
    await asyncio.gather(*[(await begin(storage, run_id)).release() for run_id in "abc"])
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    sql(url, f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
    await (await begin(storage)).release()
    assert len(await storage.runs(RunFilter(), 9)) == 4


def test_agents_that_start_together_make_the_tables_and_use_a_key_once(url):
    paid = []

    @tool(once="{order}")
    def pay(order: str):
        """Pay."""
        paid.append(order)

    def work(_):
        with Agent(ScriptedModel(call("pay", order="A"), "Done."), [pay], store=url) as agent:
            return agent.run("Go.").status

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == ["done"] * 6
    assert paid == ["A"]


async def test_a_key_holds_across_processes_that_exit_without_closing(spawn, url):
    code = """
from callsheet.journal.storage import Claim
pause()
lease = run(storage.acquire(str(os.getpid()), new=True))
print(run(storage.claim("key", Claim(str(os.getpid()), "a"), replacing=None)))
"""
    racers = [spawn(code, url) for _ in range(2)]
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert sorted(racer.communicate() for racer in racers) == [("False\n", ""), ("True\n", "")]


async def test_tables_are_migrated_once_and_then_refused_by_an_older_version(
    storage, url, monkeypatch
):
    await (await begin(storage)).release()
    await storage.aclose()
    with monkeypatch.context() as patch:
        patch.setattr(schema, "_MIGRATIONS", (*schema._MIGRATIONS, ("ALTER TABLE runs ADD x int",)))
        assert all(await asyncio.gather(*(storage.read("one") for _ in range(4))))
        await storage.aclose()
    with pytest.raises(StoreError, match="newer callsheet"):
        await storage.read("one")


async def test_reading_makes_no_store_and_anothers_schema_is_refused(storage, url):
    with pytest.raises(UsageError, match="no store at"):
        await storage.runs(RunFilter(), 1)
    sql(url, "CREATE SCHEMA callsheet; CREATE TABLE callsheet.runs ()")
    with pytest.raises(StoreError, match="another program's"):
        await begin(storage)


@pytest.mark.parametrize(
    "spec",
    [
        "postgresql://nobody:hunter2@{place}/x",
        "postgres://{place}/x?password=hunter2",
        "postgres://{place}/x?sslmode=odd&%70assword=hunter2",
        "postgresql://me:a@hunter2@{place}/x",
        "postgresql://me:hunter2/a@{place}/x",
        "postgresql://me:hunter2%zz@{place}/x",
        "postgresql://me:hunter2%ff@{place}/x",
        "postgresql://{place}/x?password=a&hunter2",
        "postgresql+psycopg://me:hunter2@{place}/x",
        "postgresql:/me:hunter2@{place}/x",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_error_shows_a_password(postgres, spec):
    with pytest.raises((StoreError, UsageError)) as caught:
        Store(spec.format(place=f"127.0.0.1:{postgres.port}")).runs()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_url_is_shown_whole_but_for_its_password():
    shown = without_password("postgres://me:x@db:1/runs?sslpassword=y&sslmode=require")
    assert shown == "postgres://me@db:1/runs?sslmode=require"


def test_a_missing_driver_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "callsheet.journal.postgres.database", raising=False)
    with pytest.raises(UsageError, match=r'pip install "\.\[postgres\]"'):
        Store("postgresql://127.0.0.1/unused")


async def test_a_commit_whose_answer_is_lost_is_never_sent_again(storage, monkeypatch):
    lease, execute = await begin(storage), connections.Connection.execute

    def lose_the_answer(connection, statement, values=()):
        rows = execute(connection, statement, values)
        if statement == "COMMIT":
            connection.close()
            raise psycopg.OperationalError("connection lost")
        return rows

    lease.append(Resumed())
    with monkeypatch.context() as patch:
        patch.setattr(connections.Connection, "execute", lose_the_answer)
        with pytest.raises(StoreError, match="may or may not be stored"):
            await lease.commit(sync=True)
    with pytest.raises(StoreError, match="may or may not be stored"):
        await lease.release()
    journal = await storage.read("one")
    assert ([type(record) for record in journal.records], journal.is_running) == (
        [Began, Resumed],
        False,
    )
