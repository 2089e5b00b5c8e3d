"""What every `Storage` must do."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from callsheet.errors import RunBusy, UsageError
from callsheet.journal import records as r
from callsheet.journal.memory import MemoryStorage
from callsheet.journal.opening import open_storage
from callsheet.journal.sql import listing
from callsheet.journal.storage import Claim
from callsheet.journal.summary import RunFilter
from callsheet.messages import Prompt, Reply, ToolCall, Usage

BINDING = r.Binding("pay", 1, {})


@pytest.fixture(
    params=["memory", "path", "postgres_url", pytest.param("pooled_url", marks=pytest.mark.slow)]
)
async def storage(request):
    kind = request.param
    storage = MemoryStorage() if kind == "memory" else open_storage(request.getfixturevalue(kind))
    yield storage
    await storage.aclose()


def proposed(*call_ids):
    calls = tuple(ToolCall(call_id, "pay", {}) for call_id in call_ids)
    return r.Proposed(Reply(calls=calls, usage=Usage(10, 2)))


async def hold(storage, run_id, *records):
    lease = await storage.acquire(run_id, new=None)
    for record in records:
        lease.append(record)
    await lease.commit()
    return lease


async def keep(storage, run_id, *records):
    await (await hold(storage, run_id, *records)).release()


async def test_the_next_owner_gets_every_record_in_order(storage):
    records = [r.Began("n"), proposed("a"), r.Ended("done")]
    lease = await hold(storage, "one", *records[:2])
    assert (await storage.read("one")).is_running
    lease.append(records[2])
    await lease.release()
    await storage.aclose()
    assert not (await storage.read("one")).is_running
    lease = await storage.acquire("one", new=False)
    assert list(lease.records) == records
    await lease.release()


async def test_extents_tell_which_runs_have_grown_or_changed_hands(storage):
    await keep(storage, "free", r.Began("n"))
    lease = await hold(storage, "held", r.Began("n"), proposed("a"))
    asked = ["free", *(f"missing {number}" for number in range(600)), "held"]
    assert await storage.extents(asked) == {"free": (1, False), "held": (2, True)}
    await lease.release()
    await storage.decide("free", lambda _: r.Sent("m", Prompt("Hi")))
    assert await storage.extents(asked) == {"free": (2, False), "held": (2, False)}


async def test_new_and_old_runs_are_not_mistaken_for_each_other(storage):
    await keep(storage, "one", r.Began("n"))
    await keep(storage, "empty")
    with pytest.raises(UsageError, match="exists already"):
        await storage.acquire("one", new=True)
    assert await storage.read("empty") is None
    for attempt in (
        storage.acquire("empty", new=False),
        storage.decide("empty", lambda _: None),
        storage.delete("empty"),
    ):
        with pytest.raises(UsageError, match="no run 'empty'"):
            await attempt
    await (await storage.acquire("empty", new=True)).release()
    await (await storage.acquire("one", new=False)).release()


@pytest.mark.parametrize("run_id", [7, "a\x00", "\ud800"])
async def test_an_id_that_is_not_text_is_refused(storage, run_id):
    with pytest.raises(UsageError, match="printable characters"):
        await storage.acquire(run_id, new=True)


async def test_of_many_threads_and_loops_one_gets_the_run(storage):
    await keep(storage, "one", r.Began("n"))
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(asyncio.run, storage.acquire("one", new=False)) for _ in range(8)]
    (winner,) = [attempt for attempt in tries if not isinstance(attempt.exception(), RunBusy)]
    await winner.result().release()


async def test_a_decision_lands_beside_a_running_owner(storage):
    lease = await hold(storage, "one", r.Began("n"), proposed("a"), r.Held("a", BINDING, "why"))

    def once(journal):
        return None if isinstance(journal.records[-1], r.Decided) else r.Decided("a", 1, True)

    await asyncio.gather(*(storage.decide("one", once) for _ in range(5)))
    lease.append(r.Ended("waiting"))
    await lease.release()
    kinds = [type(record) for record in (await storage.read("one")).records]
    assert kinds == [r.Began, r.Proposed, r.Held, r.Decided, r.Ended]
    assert (await storage.runs(RunFilter(), 1))[0].pending == 0


async def test_a_claim_changes_hands_only_from_its_holder(storage):
    first, second = Claim("one", "a"), Claim("two", "a")
    assert await storage.claimant("key") is None
    assert await storage.claim("key", first, replacing=None)
    assert not await storage.claim("key", second, replacing=None)
    assert await storage.claim("key", second, replacing=first)
    assert await storage.claimant("key") == second


async def test_runs_are_listed_newest_first_by_status(storage):
    waiting = [r.Prompted(Prompt("x" * 999)), proposed("a", "b"), r.Held("b", BINDING, "why")]
    await keep(storage, "waiting", r.Began("n", at=1), *waiting, r.Ended("waiting", "b"))
    await keep(storage, "done", r.Began("n", at=2), r.Ended("done"))
    await keep(storage, "crashed", r.Began("n", at=3), r.Ended("done"), r.Resumed())
    lease = await hold(storage, "live", r.Began("n", at=4))

    async def listed(status, limit=9):
        return [run.id for run in await storage.runs(RunFilter(status), limit)]

    assert await listed(None) == ["live", "crashed", "done", "waiting"]
    assert await listed(None, 2) == ["live", "crashed"]
    assert await listed("stopped", 1) == ["crashed"]
    assert await listed("running") == ["live"]
    (run,) = await storage.runs(RunFilter("waiting"), 9)
    assert (run.reason, run.calls, run.pending, run.usage) == ("b", 2, 1, Usage(10, 2))
    assert run.prompt == "x" * 199 + "…"
    assert run.created == 1 < run.updated
    await lease.release()


async def test_deleting_keeps_the_keys_that_were_used_up(storage):
    ends = [
        r.Finished("ok", "pay", "ok", "."),
        r.Finished("unknown", "pay", "unknown", "."),
        r.Finished("odd", "pay", "error", ".", had_effect=True),
        r.Finished("failed", "pay", "error", "."),
    ]
    started = ["ok", "unknown", "odd", "failed", "open"]
    calls = [*started, "unstarted"]
    starts = [r.Started(call_id, BINDING, "write") for call_id in started]
    lease = await hold(storage, "one", r.Began("n"), proposed(*calls), *starts, *ends)
    for call_id in calls:
        await storage.claim(call_id, Claim("one", call_id), replacing=None)
    with pytest.raises(RunBusy, match="is running"):
        await storage.delete("one")
    await lease.release()
    await storage.delete("one")
    assert await storage.read("one") is None
    assert await storage.runs(RunFilter(), 9) == []

    await keep(storage, "one", r.Began("another run with the same id"), proposed(*calls))
    await storage.delete("one")
    kept = {key: claim for key in calls if (claim := await storage.claimant(key))}
    assert kept == dict.fromkeys(["ok", "unknown", "odd", "open"], Claim("one", ""))


async def test_cancelled_commits_lose_and_double_nothing(storage):
    lease = await storage.acquire("one", new=True)
    records = [r.Began(str(number)) for number in range(100)]
    for number, record in enumerate(records):
        lease.append(record)
        commit = asyncio.create_task(lease.commit())
        for _ in range(number % 4):
            await asyncio.sleep(0)
        commit.cancel()
    release = asyncio.create_task(lease.release())
    await asyncio.sleep(0)
    release.cancel()
    await asyncio.wait([release])
    journal = await storage.read("one")
    assert (list(journal.records), journal.is_running) == (records, False)


async def test_a_list_goes_on_from_a_run_even_among_runs_of_one_age(storage):
    for run_id in "abcd":
        await (await hold(storage, run_id, r.Began("n", at=1))).release()
    assert [run.id for run in await storage.runs(RunFilter(), 2)] == ["d", "c"]
    assert [run.id for run in await storage.runs(RunFilter("stopped", "c"), 5)] == ["b", "a"]
    assert await storage.runs(RunFilter(None, "gone"), 5) == []


async def test_runs_can_be_listed_by_when_they_last_came_to_need_a_person(storage):
    async def listed(**more):
        return "".join(run.id for run in await storage.runs(RunFilter(order="flagged", **more), 9))

    await keep(storage, "a", r.Began("n", at=1), proposed("x"), r.Held("x", BINDING, "why", at=9))
    await keep(storage, "b", r.Began("n", at=2), r.Ended("done"), r.Resumed(at=8))
    await keep(storage, "c", r.Began("n", at=3))
    assert await listed() == await listed(crashed=True) == "abc"
    assert await listed(until=9) == await listed(before="a") == "bc"
    assert await listed(since=9, waits_for="approval") == "a"


async def test_a_waiting_run_is_listed_from_a_decision_until_a_resume_has_seen_it(storage):
    async def decide(call_id):
        await storage.decide("one", lambda _: r.Decided(call_id, 1, True))

    assert await storage.decided(9) == []
    held = [r.Held(call_id, BINDING, "why") for call_id in "abc"]
    lease = await hold(storage, "one", r.Began("n"), proposed(*"abc"), *held)
    await decide("a")
    assert await storage.decided(9) == []
    lease.append(r.Ended("waiting"))
    await lease.release()
    assert (await storage.decided(9), await storage.decided(0)) == (["one"], [])

    await keep(storage, "one")  # a resume that got nowhere
    assert await storage.decided(9) == ["one"]
    await keep(storage, "one", r.Resumed(), r.Ended("waiting"))
    assert await storage.decided(9) == []

    lease = await hold(storage, "one")
    await decide("b")  # ahead of `Resumed` in the journal, yet unseen
    lease.append(r.Resumed())
    lease.append(r.Ended("waiting"))
    await lease.release()
    assert await storage.decided(9) == ["one"]
    await storage.delete("one")
    assert await storage.decided(9) == []


async def test_of_many_runs_that_want_a_key_one_gets_it(storage):
    holder = None
    for call_id in "ab":
        claims = [Claim(str(number), call_id) for number in range(8)]
        won = await asyncio.gather(*(storage.claim("key", c, replacing=holder) for c in claims))
        holder = await storage.claimant("key")
        assert won == [claim == holder for claim in claims] != [False] * 8


async def test_text_stays_text(storage):
    run_id = "'); DROP TABLE runs; -- %s ? \\ é"
    records = [r.Began("\x00 %s ? ' \\ 😀"), *[r.Resumed() for _ in range(900)]]
    await keep(storage, run_id, *records)
    assert list((await storage.read(run_id)).records) == records


async def test_a_journal_is_not_read_again_unless_someone_else_has_changed_it(storage):
    async def come_back(mark):
        lease = await storage.acquire("one", new=None, known=mark)
        lease.append(r.Resumed())
        await lease.release()
        return lease

    first = await hold(storage, "one", r.Began("n"), proposed("a"))
    await first.release()
    second = await come_back(first.mark)
    assert (second.is_known, len(second.records)) == (True, 0)
    behind = await come_back(first.mark)
    assert (behind.is_known, len(behind.records)) == (False, 3)

    lease = await hold(storage, "one")
    await storage.decide("one", lambda _: r.Decided("a", 1, True))
    lease.append(r.Resumed())
    await lease.release()
    assert not (await come_back(lease.mark)).is_known

    await storage.delete("one")
    await keep(storage, "one", r.Began("another"), proposed("a"))
    assert not (await come_back(first.mark)).is_known


@pytest.mark.parametrize("probed", [1, 2_000])
async def test_runs_are_found_by_what_they_need_and_by_what_failed(storage, probed, monkeypatch):
    monkeypatch.setattr(listing, "_PROBED", probed)
    held, started = r.Held("a", BINDING, "it must"), r.Started("a", BINDING, "write")
    paid = r.Finished("a", "pay", "ok", "Paid.")
    journals = {
        "approval": [held],
        "decided": [held, r.Decided("a", 1, True)],
        "result": [held, r.Decided("a", 1, True), started, r.Deferred("a")],
        "settled": [started, r.Deferred("a"), r.Settled("a", paid)],
        "failed": [r.Finished("a", "pay", "error", "No.")],
        "other": [paid, r.Finished("b", "ship", "error", "No.")],
    }
    for run_id, records in journals.items():
        began = r.Began("n", labels={run_id: "yes", "tenant": "t"})
        asked = r.Prompted(Prompt(f"Is it {run_id}?"))
        await keep(storage, run_id, began, asked, proposed("a", "b"), *records, r.Ended("done"))

    async def found(limit=9, **wanted):
        return [run.id for run in await storage.runs(RunFilter(**wanted), limit)]

    assert await found(waits_for="approval") == ["approval"]
    assert await found(waits_for="result") == ["result"]
    assert await found(has_pending=True) == ["result", "approval"]
    assert await found(outcome="error") == ["other", "failed"]
    assert await found(outcome="error", tool="pay") == ["failed"]
    assert await found(has_label="settled") == ["settled"]
    assert await found(text="ED?", labels={"tenant": "t"}, limit=2) == ["failed", "settled"]
    assert await found(text="ed?", tool="pay", before="settled") == ["decided"]


async def test_a_page_is_filled_from_behind_the_runs_that_are_running(storage):
    await keep(storage, "crashed", r.Began("n"))
    leases = [await hold(storage, f"live{n}", r.Began("n")) for n in range(4)]
    assert [run.id for run in await storage.runs(RunFilter(crashed=True), 1)] == ["crashed"]
    for lease in leases:
        await lease.release()
