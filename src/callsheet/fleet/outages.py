"""Waiting out a restart of the store's server."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

from callsheet.journal.storage import StoreDown

P = ParamSpec("P")
T = TypeVar("T")

_OUTAGE_SECONDS = 60.0
_PAUSE_SECONDS = 0.5


async def retry_outages(work: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Do `work`, which has to be safe to repeat, until the store is back or a minute is over."""
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return await work(*args, **kwargs)
        except StoreDown:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_PAUSE_SECONDS)
