"""Work that has to finish even though its caller is being cancelled."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def uninterrupted(work: Awaitable[T]) -> T:
    """Await `work` to its end, and only then raise a cancellation that came meanwhile.

    `asyncio.shield` is not enough: it lets the caller leave at once. And anyio, under Starlette
    for one, cancels again at every turn of the event loop until the task has ended.
    """
    outcome = asyncio.ensure_future(work)
    cancellation = None
    while not outcome.done():
        try:
            await asyncio.wait([outcome])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from (None if outcome.cancelled() else outcome.exception())
    return outcome.result()
