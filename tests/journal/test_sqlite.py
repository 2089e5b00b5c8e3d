"""The file, its commits and its failures."""

import asyncio
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from callsheet import Agent, tool
from callsheet.errors import StoreError, UsageError
from callsheet.journal.opening import open_storage
from callsheet.journal.records import Began
from callsheet.journal.sqlite import file, wal
from callsheet.store import Store
from callsheet.testing import ScriptedModel, call


def run_on(path, *steps, tools=()):
    with Agent(ScriptedModel(*steps, "Done."), tools, store=path) as agent:
        return agent.run("Go.")


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statement)


def overwrite(path, offset, data):
    with path.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)


def replace_with_other_database(path):
    path.unlink()
    execute(path, "CREATE TABLE customers (name)")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
@pytest.mark.parametrize("is_there", [False, True])
def test_every_file_is_for_its_owner_only(tmp_path, monkeypatch, is_there):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "a" / "b ?#%é"
    if is_there:
        folder.mkdir(parents=True)
        (folder / "runs.db").touch(0o644)
    with Agent(ScriptedModel("Done."), store="~/a/b ?#%é/runs.db") as agent:
        agent.run("Go.")
        modes = {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()}
    assert modes == {f"runs.db{end}": 0o600 for end in ("", "-wal", "-shm", "-locks")}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("notes\n" * 99), "not a callsheet store"),
        (replace_with_other_database, "not a callsheet store. Choose another path"),
        (lambda path: execute(path, "PRAGMA user_version = 999"), "newer callsheet. Upgrade"),
        (lambda path: overwrite(path, 4096, b"\xff" * 40_000), "corrupt. Restore"),
        (lambda path: overwrite(path, 18, b"\x03"), "read-only. Make it"),  # the write version
    ],
)
def test_a_store_that_cannot_be_used_is_explained_and_left_untouched(path, spoil, message):
    run_on(path)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        run_on(path)
    assert path.read_bytes() == before


def test_a_folder_is_not_a_store(tmp_path):
    with pytest.raises(StoreError, match="Check its path"):
        run_on(tmp_path)


def test_no_write_runs_while_the_store_is_locked(path, monkeypatch):
    monkeypatch.setattr(file, "BUSY_SECONDS", 0.01)
    run_on(path)
    paid = []

    def pay():
        """Pay."""
        paid.append(True)

    with closing(sqlite3.connect(path, check_same_thread=False)) as other:

        def lock_then_call(_):
            other.execute("BEGIN IMMEDIATE")
            return call("pay")

        with pytest.raises(StoreError, match="locked by another program"):
            run_on(path, lock_then_call, tools=[pay])
    assert paid == []
    with Store(path) as store:
        assert [run.status for run in store.runs()] == ["stopped", "done"]


async def test_a_commit_to_a_full_store_keeps_failing(storage):
    lease = await storage.acquire("one", new=True)
    connection = storage.engine._connection
    connection.execute("PRAGMA max_page_count = 1")
    lease.append(Began("n" * 100_000))
    with pytest.raises(StoreError, match="Free some space"):
        await lease.commit()
    connection.execute("PRAGMA max_page_count = 100000")
    for attempt in (lease.commit(), lease.commit(sync=True), lease.release()):
        with pytest.raises(StoreError, match="Free some space"):
            await attempt
    await (await storage.acquire("one", new=True)).release()


async def test_a_synced_commit_covers_earlier_ones_and_an_idle_one_does_nothing(storage, path):
    lease = await storage.acquire("one", new=True)
    statements, log = [], Path(f"{path}-wal")
    storage.engine._connection.set_trace_callback(statements.append)
    lease.append(Began("n"))
    await lease.commit()
    size = log.stat().st_size  # noqa: ASYNC240
    await lease.commit(sync=True)
    assert log.stat().st_size > size  # noqa: ASYNC240
    assert [text.split()[-1] for text in statements if "synchronous" in text] == ["NORMAL", "FULL"]
    for sync in (False, True):
        with pytest.raises(StopIteration):  # it ends without ever waiting
            lease.commit(sync=sync).send(None)
    await lease.release()


async def test_a_cancelled_wait_for_the_file_blocks_no_loop_and_keeps_no_lock(storage, path):
    await (await storage.acquire("one", new=True)).release()
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        taking = asyncio.create_task(storage.acquire("one", new=True))
        await asyncio.sleep(0)
        taking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await taking
    await (await storage.acquire("one", new=True)).release()


async def commit_pages(lease, commits):
    for _ in range(commits):
        lease.append(Began("n" * 100_000))
        await lease.commit()


async def test_a_checkpoint_keeps_writers_out_and_the_log_small(storage, path, monkeypatch):
    """A commit during a checkpoint is what sets off SQLite's WAL-reset bug."""
    monkeypatch.setattr(wal, "LIMIT_BYTES", 500_000)
    lease, could_write = await storage.acquire("one", new=True), []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(path, timeout=0)) as other:
                could_write.append(False)
                with suppress(sqlite3.OperationalError):
                    other.execute("BEGIN IMMEDIATE")
                    could_write[-1] = True

    connection = storage.engine._connection
    connection.set_trace_callback(try_to_write)
    await commit_pages(lease, 30)
    assert 3 <= len(could_write) <= 10 and not any(could_write)
    assert connection.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
    assert Path(f"{path}-wal").stat().st_size < 700_000  # noqa: ASYNC240
    await lease.release()


async def test_a_long_reader_holds_up_no_commit(storage, path, monkeypatch):
    monkeypatch.setattr(wal, "LIMIT_BYTES", 200_000)
    lease = await storage.acquire("one", new=True)
    await commit_pages(lease, 1)
    with closing(sqlite3.connect(path)) as backup:
        backup.execute("BEGIN")
        assert backup.execute("SELECT count(*) FROM records").fetchone() == (1,)
        async with asyncio.timeout(file.BUSY_SECONDS):
            await commit_pages(lease, 5)
    await lease.release()
    assert len((await storage.read("one")).records) == 6


@pytest.mark.parametrize("spec", ["mysql://me:hunter2@db/x", "", ":memory:", 7])
def test_what_names_no_store_is_refused(spec):
    with pytest.raises(UsageError, match="path of a SQLite file") as caught:
        open_storage(spec)
    assert "hunter2" not in str(caught.value)


def test_reading_makes_no_store(tmp_path):
    store = Store(tmp_path / "typo" / "runs.db")
    for attempt in (store.runs, lambda: store.load("a"), lambda: store.deny("a", "b")):
        with pytest.raises(UsageError, match="no store at"):
            attempt()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("effect", "commits"), [("read", 1), ("write", 2)])
def test_a_turn_takes_no_more_commits_than_its_guarantees_need(path, effect, commits):
    def act(n: int) -> int:
        return n

    def writes_of(turns):
        model = ScriptedModel(*[call("act", n=n) for n in range(turns)], "Done.")
        with Agent(model, [tool(act, effect=effect)], store=path) as agent:
            run = agent.run("Go.")
        with closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT writes FROM runs WHERE id = ?", (run.id,)).fetchone()[0]

    # A call that takes over a quarter of a second, as on a busy machine, adds a commit.
    assert min(writes_of(5) for _ in range(3)) - 2 == 5 * commits


def test_a_script_that_closes_nothing_leaves_a_whole_file(path, spawn):
    code = """
from callsheet import Agent
from callsheet.testing import ScriptedModel
pause()
agent = Agent(ScriptedModel("Hello."), store=sys.argv[1])
agent.run("Hello.")
"""
    assert spawn(code).communicate("\n") == ("", "")
    assert not path.with_name(f"{path.name}-wal").exists()
