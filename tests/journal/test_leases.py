"""What a buffered lease writes, when it syncs, and what it does once a write has failed."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callsheet import StoreError
from callsheet.journal.encoding import encode
from callsheet.journal.leases import BufferedLease
from callsheet.journal.records import Decided, Offered

A, B, C = map(Offered, "abc")
PATIENCE = 2


class Writer:
    """Logs what it is asked to do. A write can be held up, or made to fail."""

    mark = "the mark"

    def __init__(self, pool):
        self.start = pool.submit
        self.log, self.texts, self.news = [], [], []
        self.error = None
        self.is_writing, self.may_write = threading.Event(), threading.Event()
        self.may_write.set()

    def write(self, entries, *, sync):
        self.is_writing.set()
        assert self.may_write.wait(PATIENCE)
        if error := self.error:
            self.error = None
            raise error
        self.log.append(([entry.record for entry in entries], sync))
        self.texts += [entry.text for entry in entries]

    def poll(self):
        self.log.append("poll")
        self.news.append(Decided("c", 1, True))

    def take_news(self):
        return self.news

    def let_go(self):
        self.log.append("let go")


@pytest.fixture
def writer():
    with ThreadPoolExecutor(2) as pool:
        yield Writer(pool)


@pytest.fixture
def lease(writer):
    return BufferedLease((), writer, is_known=False)


async def held_up(writer, work):
    """A task that has got as far as the middle of a write."""
    writer.may_write.clear()
    task = asyncio.create_task(work)
    assert await asyncio.to_thread(writer.is_writing.wait, PATIENCE)
    return task


async def test_a_lease_passes_on_what_its_storage_knows(writer):
    lease = BufferedLease([A], writer, is_known=True)
    assert (lease.records, lease.is_known, lease.mark) == ([A], True, "the mark")
    await lease.poll()
    assert [news.call_id for news in lease.take_news()] == ["c"]


async def test_each_record_is_written_once_in_order_at_the_next_commit(lease, writer):
    lease.append(A)
    lease.append(B)
    assert writer.log == []
    await lease.commit()
    lease.append(C)
    await lease.commit()
    await lease.commit()
    await lease.release()
    assert writer.log == [([A, B], False), ([C], False), "let go"]


async def test_a_commit_with_nothing_to_write_takes_no_thread(lease, writer):
    writer.start = None
    await lease.commit()
    await lease.commit(sync=True)
    assert writer.log == []


async def test_a_sync_covers_what_was_written_without_one(lease, writer):
    for record in (A, B):
        lease.append(record)
        await lease.commit()
        await lease.commit(sync=True)
        await lease.commit(sync=True)
    assert writer.log == [([A], False), ([], True), ([B], False), ([], True)]


async def test_a_record_is_stored_as_it_was_when_appended(lease, writer):
    record = Decided("c", 1, True, arguments={"amount": 1})
    text = encode(record)
    lease.append(record)
    record.arguments["amount"] = 1000
    await lease.commit()
    assert writer.texts == [text]


async def test_a_record_appended_during_a_sync_gets_its_own(lease, writer):
    lease.append(A)
    first = await held_up(writer, lease.commit(sync=True))
    lease.append(B)
    writer.may_write.set()
    await first
    await lease.commit(sync=True)
    assert writer.log == [([A], True), ([B], True)]


async def test_commits_and_polls_wait_for_a_write_under_way(lease, writer):
    lease.append(A)
    first = await held_up(writer, lease.commit())
    others = [asyncio.create_task(work) for work in (lease.poll(), lease.commit())]
    assert not (await asyncio.wait(others, timeout=0.02))[0]
    writer.may_write.set()
    await asyncio.gather(first, *others)
    assert writer.log == [([A], False), "poll"]


async def test_a_cancelled_commit_neither_loses_nor_repeats_a_record(lease, writer):
    lease.append(A)
    commit = await held_up(writer, lease.commit())
    commit.cancel()
    await asyncio.wait([commit])
    lease.append(B)
    writer.may_write.set()
    await lease.release()
    assert writer.log == [([A], False), ([B], False), "let go"]


async def test_a_cancelled_release_still_writes_and_lets_go_first(lease, writer):
    lease.append(A)
    release = await held_up(writer, lease.release())
    release.cancel()
    assert not (await asyncio.wait([release], timeout=0.02))[0]
    writer.may_write.set()
    await asyncio.wait([release])
    assert writer.log == [([A], False), "let go"]


@pytest.mark.parametrize("is_written", [False, True])
async def test_after_a_failed_write_nothing_more_is_written(lease, writer, is_written):
    lease.append(A)
    if is_written:
        await lease.commit()
        writer.log.clear()
    writer.error = failure = OSError("The disk is full.")
    with pytest.raises(OSError, match="disk is full"):
        await lease.commit(sync=True)
    for attempt in (lease.commit, lease.release):
        with pytest.raises(StoreError, match="disk is full") as raised:
            await attempt()
        assert raised.value.__cause__ is failure
    assert writer.log == ["let go"]
