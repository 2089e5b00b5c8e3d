"""One HTTP session for each event loop, closed even if the user never calls `close()`."""

import asyncio
import atexit
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import ClientSession


class Sessions:
    """An aiohttp session works only on the loop that made it, so each loop gets its own.

    A session is closed with its loop, with this object or at exit, whichever comes first.
    """

    def __init__(self) -> None:
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopSession] = {}

    async def get(self, new_session: Callable[[], "ClientSession"]) -> "ClientSession":
        loop = asyncio.get_running_loop()
        entry = self._by_loop.get(loop)
        if entry is None or not entry.active:
            self._forget_closed_loops()
            entry = self._by_loop[loop] = _LoopSession(new_session(), loop)
            await entry.begin()
        return entry.session

    async def aclose(self) -> None:
        # Other loops are not waited for: one of them may be blocked on this very call.
        for loop, entry in self._by_loop.copy().items():
            if loop is asyncio.get_running_loop():
                await entry.end()
            else:
                entry.end_soon()

    def __del__(self) -> None:
        for entry in self._by_loop.values():
            entry.end_soon()

    def _forget_closed_loops(self) -> None:
        for loop in self._by_loop.copy():
            if loop.is_closed() and (entry := self._by_loop.pop(loop, None)):
                entry.end_soon()


class _LoopSession:
    """A session that closes when its loop shuts down.

    asyncio has no shutdown hook, but `asyncio.run` closes unfinished async generators as it ends.
    So a suspended generator closes the session in its `finally`.
    """

    def __init__(self, session: "ClientSession", loop: asyncio.AbstractEventLoop) -> None:
        self.session = session
        self.loop = loop
        self._finalizer = self._close_on_shutdown()
        self.active = True

    async def begin(self) -> None:
        _open.add(self)
        await anext(self._finalizer)

    async def end(self) -> None:
        if self._claim():
            await self._finalizer.aclose()
            await self.session.close()

    def end_soon(self) -> None:
        """Close the session from any thread, without waiting."""
        if not self.active:
            return
        try:
            self.loop.call_soon_threadsafe(lambda: self.loop.create_task(self.end()))
        except RuntimeError:  # the loop is closed, so `end` has nothing to wait for
            with suppress(StopIteration):
                self.end().send(None)

    async def _close_on_shutdown(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if self._claim():
                await self.session.close()

    def _claim(self) -> bool:
        """True for the first caller only, who must then close the session."""
        active, self.active = self.active, False
        _open.discard(self)
        return active


# Keeps open sessions from being garbage collected, at which aiohttp would print a warning.
_open: set[_LoopSession] = set()


@atexit.register
def _close_sessions_of_idle_loops() -> None:
    for entry in _open.copy():
        if entry.loop.is_closed():
            entry.end_soon()
        elif not entry.loop.is_running():
            entry.loop.run_until_complete(entry.end())
