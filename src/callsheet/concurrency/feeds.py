"""Turns a coroutine that emits items through a callback into an async generator."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

from callsheet.concurrency.cancellation import uninterrupted

Item = TypeVar("Item")
Last = TypeVar("Last")


async def feed(
    work: Callable[[Callable[[Item], None]], Coroutine[Any, Any, Last]],
) -> AsyncGenerator[Item | Last, None]:
    """Yield what `work` emits, then what it returns. Closing the generator cancels the work."""
    items: deque[Item] = deque()
    changed = asyncio.Event()

    def emit(item: Item) -> None:
        items.append(item)
        changed.set()

    task = asyncio.create_task(work(emit))
    task.add_done_callback(lambda _: changed.set())
    try:
        while not task.done():
            await changed.wait()
            changed.clear()
            while items:
                yield items.popleft()
        yield task.result()
    finally:
        task.cancel()
        await uninterrupted(asyncio.gather(task, return_exceptions=True))
