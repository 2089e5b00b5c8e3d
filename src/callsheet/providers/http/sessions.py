"""One HTTP session for each event loop, closed even if nobody asks."""

import asyncio
import atexit
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import ClientSession


class Sessions:
    """A session ends with its loop, with this object or with the process, whichever is first."""

    def __init__(self) -> None:
        self._leases: dict[asyncio.AbstractEventLoop, _Lease] = {}

    async def get(self, new_session: Callable[[], "ClientSession"]) -> "ClientSession":
        loop = asyncio.get_running_loop()
        lease = self._leases.get(loop)
        if lease is None or not lease.active:
            self._forget_closed_loops()
            lease = self._leases[loop] = _Lease(new_session(), loop)
            await lease.begin()
        return lease.session

    async def aclose(self) -> None:
        # Other loops are not waited for: one of them may be blocked on this very call.
        for loop, lease in self._leases.copy().items():
            if loop is asyncio.get_running_loop():
                await lease.end()
            else:
                lease.end_soon()

    def __del__(self) -> None:
        for lease in self._leases.values():
            lease.end_soon()

    def _forget_closed_loops(self) -> None:
        for loop in self._leases.copy():
            if loop.is_closed() and (lease := self._leases.pop(loop, None)):
                lease.end_soon()


class _Lease:
    """A session, and a generator parked on its loop, which `asyncio.run` closes as it ends."""

    def __init__(self, session: "ClientSession", loop: asyncio.AbstractEventLoop) -> None:
        self.session = session
        self.loop = loop
        self._parked = self._park()
        self.active = True

    async def begin(self) -> None:
        _open.add(self)
        await anext(self._parked)

    async def end(self) -> None:
        if self._claim():
            await self._parked.aclose()
            await self.session.close()

    def end_soon(self) -> None:
        """End the lease from any thread, without waiting."""
        if not self.active:
            return
        try:
            self.loop.call_soon_threadsafe(lambda: self.loop.create_task(self.end()))
        except RuntimeError:  # the loop is closed, so `end` has nothing to wait for
            with suppress(StopIteration):
                self.end().send(None)

    async def _park(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if self._claim():
                await self.session.close()

    def _claim(self) -> bool:
        """Whether it falls to this caller to close the session."""
        active, self.active = self.active, False
        _open.discard(self)
        return active


# Held here, an open session is out of reach of the garbage collector, which would warn of it.
_open: set[_Lease] = set()


@atexit.register
def _end_leases_of_idle_loops() -> None:
    for lease in _open.copy():
        if lease.loop.is_closed():
            lease.end_soon()
        elif not lease.loop.is_running():
            lease.loop.run_until_complete(lease.end())
