"""Calling the application's callbacks, which may be plain or async."""

from collections.abc import Callable
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from callsheet.concurrency.threads import in_thread


async def call_quick(callback: Callable[..., Any], *args: Any) -> Any:
    """For predicates and hooks: a plain function runs on the event loop."""
    result = callback(*args)
    return await result if isawaitable(result) else result


async def call_slow(callback: Callable[..., Any], *args: Any) -> Any:
    """For callbacks that wait on a person or a service: a plain function runs on a thread."""
    if iscoroutinefunction(callback):
        return await callback(*args)
    result = await in_thread(callback, *args)
    return await result if isawaitable(result) else result
