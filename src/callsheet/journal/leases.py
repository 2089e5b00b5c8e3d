"""The lease of any storage whose writes block: records are buffered, and written off the loop."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, Protocol

from callsheet.concurrency.cancellation import uninterrupted
from callsheet.errors import StoreError
from callsheet.journal.encoding import Files, encode
from callsheet.journal.records import Answered, News, Record
from callsheet.journal.state import RunState


class Entry(NamedTuple):
    """A record, encoded."""

    record: Record
    text: str
    files: Files

    @classmethod
    def of(cls, record: Record) -> "Entry":
        files: Files = {}
        return cls(record, encode(record, files), files)


class Writer(Protocol):
    """One owner's access to a run. Only `write`, `poll` and `let_go` block."""

    @property
    def mark(self) -> object: ...

    def start(self, work: Callable[[], None]) -> Future[None]:
        """Begin `work` on a thread that may use the storage."""
        ...

    def write(self, entries: Sequence[Entry], *, sync: bool) -> None:
        """Store all or none. `sync` covers earlier writes too, even if there are no entries."""
        ...

    def poll(self) -> None: ...

    def take_news(self) -> Sequence[News]: ...

    def let_go(self) -> None: ...


class BufferedLease:
    """A `Lease` over a `Writer`."""

    def __init__(self, records: Sequence[Record], writer: Writer, *, is_known: bool) -> None:
        self.checkpoint: RunState | None = None
        self.records = records
        self.is_known = is_known
        self._writer = writer
        self._buffer: list[Entry] = []
        self._flushing = threading.Lock()
        self._appended = self._due = self._written = self._synced = 0
        self._failure: Exception | None = None

    @property
    def mark(self) -> object:
        return self._writer.mark

    def append(self, record: Record) -> None:
        # Encoded now, before a tool or a hook can change the arguments in it.
        self._buffer.append(Entry.of(record))
        self._appended += 1
        # `Answered` can be rebuilt from its calls' results, so it needs no commit of its own.
        if not isinstance(record, Answered):
            self._due = self._appended

    async def commit(self, *, sync: bool = False) -> None:
        # If this is cancelled, the records are either being written or still in the buffer.
        if self._is_behind(sync) and (sync or self._failure or self._written < self._due):
            await asyncio.wrap_future(self._writer.start(partial(self._flush, sync)))

    async def poll(self) -> None:
        await asyncio.wrap_future(self._writer.start(self._poll))

    def take_news(self) -> Sequence[News]:
        return self._writer.take_news()

    async def release(self) -> None:
        await uninterrupted(asyncio.wrap_future(self._writer.start(self._release)))

    def _poll(self) -> None:
        with self._flushing:
            self._writer.poll()

    def _is_behind(self, sync: bool) -> bool:
        return (self._synced if sync else self._written) < self._appended or bool(self._failure)

    def _flush(self, sync: bool) -> None:
        with self._flushing:
            if self._failure:
                kind = type(self._failure) if isinstance(self._failure, StoreError) else StoreError
                raise kind(str(self._failure)) from self._failure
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
