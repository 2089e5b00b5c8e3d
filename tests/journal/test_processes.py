"""Ownership among real processes."""

import os
from pathlib import Path

import pytest

from callsheet.errors import RunBusy
from callsheet.journal.opening import open_storage
from callsheet.journal.records import Began
from callsheet.journal.summary import RunFilter

OWNER = """
lease = run(storage.acquire("one", new=True))
lease.append(Began("n"))
run(lease.commit())
"""

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


async def test_a_killed_owners_run_is_taken_over_at_once(spawn, storage):
    owner = spawn(OWNER + "uncommitted = run(storage.acquire('two', new=True)); pause()")
    with pytest.raises(RunBusy):
        await storage.acquire("one", new=False)
    assert [run.status for run in await storage.runs(RunFilter(), 9)] == ["running"]
    owner.kill()
    owner.wait()
    assert [run.status for run in await storage.runs(RunFilter(), 9)] == ["stopped"]
    lease = await storage.acquire("one", new=False)
    assert [record.nonce for record in lease.records] == ["n"]
    await lease.release()
    await (await storage.acquire("two", new=True)).release()


@posix
async def test_a_forked_child_does_not_keep_the_lock(spawn, storage):
    owner = spawn(OWNER + "if os.fork(): run(lease.commit(sync=True)); pause()\nsys.stdin.read()")
    with pytest.raises(RunBusy):
        await storage.acquire("one", new=False)
    owner.kill()
    owner.wait()
    await (await storage.acquire("one", new=False)).release()


@posix
async def test_an_owner_that_lost_its_lock_is_fenced(spawn, storage, path):
    stale = spawn(OWNER + "pause(); lease.append(Ended('done')); run(lease.commit(sync=True))")
    Path(f"{path}-locks").unlink()  # noqa: ASYNC240
    await (await storage.acquire("one", new=False)).release()
    assert "StoreError: Run 'one' was taken over" in stale.communicate("\n")[1]
    assert len((await storage.read("one")).records) == 1


async def test_another_storage_of_the_owners_process_leaves_its_lock_alone(spawn, storage):
    spawn(OWNER + "other = open_storage(sys.argv[1]); run(other.read('one')); del other; pause()")
    with pytest.raises(RunBusy):
        await storage.acquire("one", new=False)


async def test_probing_never_turns_an_owner_away(spawn, storage):
    spawn(OWNER + "run(lease.release()); print('ready', flush=True)\n" + PROBE)
    for _ in range(200):
        await (await storage.acquire("one", new=False)).release()


PROBE = """
from pathlib import Path
from callsheet.journal.sqlite.locks import locks
while True: locks.is_held(Path(sys.argv[1] + "-locks"), "one")
"""


async def test_processes_make_the_file_together_and_exit_without_closing_it(spawn, storage):
    code = "import callsheet.journal.sqlite.database; pause()" + OWNER
    racers = [spawn(code.replace('"one"', "str(os.getpid())")) for _ in range(3)]
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert [racer.communicate() for racer in racers] == [("", "")] * 3
    assert len(await storage.runs(RunFilter(), 9)) == 3


@posix
async def test_many_live_runs_share_one_descriptor(storage, path):
    first = await storage.acquire("first", new=True)
    first.append(Began("n"))
    await first.commit()
    before = len(list(Path("/dev/fd").iterdir()))  # noqa: ASYNC240
    leases = [await storage.acquire(str(number), new=True) for number in range(300)]
    assert len(list(Path("/dev/fd").iterdir())) <= before  # noqa: ASYNC240
    with pytest.raises(RunBusy):
        await open_storage(path).acquire("first", new=False)
    for lease in [first, *leases]:
        await lease.release()
