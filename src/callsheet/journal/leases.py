"""The lease of any storage whose writes block: records are buffered, and written off the loop."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from callsheet.errors import StoreError
from callsheet.journal.encoding import encode
from callsheet.journal.records import Record

T = TypeVar("T")


class Entry(NamedTuple):
    record: Record
    text: str


class Writer(Protocol):
    """One owner's access to a run. Only `start` is called on an event loop."""

    def start(self, work: Callable[[], None]) -> Future[None]:
        """Begin `work` on a thread that may use the storage."""
        ...

    def write(self, entries: Sequence[Entry], *, sync: bool) -> None:
        """Store all or none. `sync` covers earlier writes too, even if there are no entries."""
        ...

    def let_go(self) -> None: ...


class BufferedLease:
    def __init__(
        self, records: Sequence[Record], writer: Writer, mark: object, *, is_known: bool
    ) -> None:
        self.records = records
        self.mark = mark
        self.is_known = is_known
        self._writer = writer
        self._buffer: list[Entry] = []
        self._flushing = threading.Lock()
        self._appended = self._written = self._synced = 0
        self._failure: Exception | None = None

    def append(self, record: Record) -> None:
        # Encoded now, before a tool or a hook can change the arguments in it.
        self._buffer.append(Entry(record, encode(record)))
        self._appended += 1

    async def commit(self, *, sync: bool = False) -> None:
        # If this is cancelled, the records are either being written or still in the buffer.
        if self._is_behind(sync):
            await asyncio.wrap_future(self._writer.start(partial(self._flush, sync)))

    async def release(self) -> None:
        await seen_through(self._writer.start(self._release))

    def _is_behind(self, sync: bool) -> bool:
        return (self._synced if sync else self._written) < self._appended or bool(self._failure)

    def _flush(self, sync: bool) -> None:
        with self._flushing:
            if self._failure:
                raise StoreError(str(self._failure)) from self._failure
            if not self._is_behind(sync):
                return
            entries = self._buffer[:]
            try:
                self._writer.write(entries, sync=sync)
            except Exception as error:
                # Whether they were stored is not known, so neither a retry nor a gap is safe.
                self._failure = error
                raise
            del self._buffer[: len(entries)]
            self._written += len(entries)
            if sync:
                self._synced = self._written

    def _release(self) -> None:
        try:
            self._flush(sync=False)
        finally:
            self._writer.let_go()


async def seen_through(work: Future[T]) -> T:
    """Await `work`, and hold back a cancellation until it has ended."""
    outcome = asyncio.wrap_future(work)
    cancellation = None
    while not outcome.done():
        try:
            await asyncio.wait([outcome])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from outcome.exception()
    return outcome.result()
