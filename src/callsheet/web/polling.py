"""Notices changes to runs that other processes advance, with one query for all of them."""

import asyncio
import contextvars
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from callsheet.journal.storage import Extent, Storage

# A poll is followed by a pause ten times as long, so many streams cannot use up the process.
_PAUSE_RATIO = 10
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class _Watch(NamedTuple):
    run_id: str
    seen: Extent
    callback: Callable[[], None]


class Poller:
    """Polls the store for as long as any run is watched."""

    def __init__(self, store: Storage) -> None:
        self._store = store
        self._watches: dict[object, _Watch] = {}
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, run_id: str, seen: Extent, callback: Callable[[], None]) -> Iterator[None]:
        """Have `callback` called once the run is no longer as it was `seen`."""
        self._watches[key := object()] = _Watch(run_id, seen, callback)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll(), context=contextvars.Context())
        try:
            yield
        finally:
            del self._watches[key]

    async def _poll(self) -> None:
        await asyncio.sleep(_SHORTEST_PAUSE)
        while watches := list(self._watches.values()):
            began = time.monotonic()
            try:
                extents = await self._store.extents(list({each.run_id for each in watches}))
            except Exception:  # each watcher then reads its run, and reports the failure
                extents = {}
            for each in watches:
                if extents.get(each.run_id) != each.seen:
                    each.callback()
            pause = _PAUSE_RATIO * (time.monotonic() - began)
            await asyncio.sleep(min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))
