"""Running under gevent, which turns threads into greenlets that share one real thread.

asyncio notes the running loop on the real thread. Our background loop would thus seem to run in
every greenlet: Django would refuse each query, and `asyncio.run` would refuse to start. So the loop
is hidden whenever its greenlet yields to gevent's hub, and shown again when it is resumed.
"""

import asyncio
import queue
import sys
from _queue import SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

_our_loops: WeakSet[asyncio.AbstractEventLoop] = WeakSet()
_traced_hubs: WeakSet[Any] = WeakSet()


def is_patched() -> bool:
    """Whether a new thread would be a greenlet. A server may patch after it has imported us."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def new_queue() -> "SimpleQueue[Any] | queue.Queue[Any]":
    """A queue on which a thread can wait, without blocking the others if they are greenlets."""
    return queue.Queue() if is_patched() else SimpleQueue()


def new_event_loop() -> asyncio.AbstractEventLoop:
    """A loop for a background thread, which no other greenlet will see running."""
    loop = asyncio.new_event_loop()
    if is_patched():
        _our_loops.add(loop)
        _trace_switches()
    return loop


def _trace_switches() -> None:
    hub = sys.modules["gevent"].get_hub()
    if hub in _traced_hubs:
        return
    _traced_hubs.add(hub)
    hidden: WeakKeyDictionary[Any, asyncio.AbstractEventLoop] = WeakKeyDictionary()

    # Switches that bypass the hub are left alone: SQLAlchemy's need to see the loop.
    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if target is hub:
            if (loop := asyncio._get_running_loop()) is not None and loop in _our_loops:
                hidden[origin] = loop
                asyncio._set_running_loop(None)
        elif target in hidden:
            asyncio._set_running_loop(hidden.pop(target))
        if earlier is not None:
            earlier(event, greenlets)

    earlier = sys.modules["greenlet"].settrace(on_switch)
