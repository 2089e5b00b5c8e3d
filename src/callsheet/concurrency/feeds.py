"""Work that reports as it goes, turned into an async generator."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

Item = TypeVar("Item")
Last = TypeVar("Last")


async def feed(
    work: Callable[[Callable[[Item], None]], Coroutine[Any, Any, Last]],
) -> AsyncGenerator[Item | Last, None]:
    """Yield what `work` emits, then what it returns. Closing the generator cancels the work."""
    queue: asyncio.Queue[Item | None] = asyncio.Queue()
    task = asyncio.create_task(work(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (item := await queue.get()) is not None:
            yield item
        yield task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
