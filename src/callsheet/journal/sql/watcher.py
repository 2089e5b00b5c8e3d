"""Tells the owners of live runs when news has come, with one query for all of them."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from callsheet.concurrency import threads
from callsheet.errors import CallsheetError
from callsheet.journal.sql import tables
from callsheet.journal.sql.engine import Engine

_POLL_SECONDS = 0.25


class Watcher:
    """Polls the store for as long as any run is watched."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._callbacks: dict[str, Callable[[], None]] = {}
        self._lock = threading.Lock()
        self._polling_in: int | None = None  # a process id, since a thread does not survive a fork

    def watch(self, run_id: str, callback: Callable[[], None] | None) -> None:
        with self._lock:
            if callback is None:
                self._callbacks.pop(run_id, None)
                return
            if self._polling_in != os.getpid():
                self._callbacks, self._polling_in = {}, os.getpid()
                threads.start(self._poll)
            self._callbacks[run_id] = callback

    def notify(self, run_id: str) -> None:
        if callback := self._callbacks.get(run_id):
            callback()

    def _poll(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                if not self._callbacks:
                    self._polling_in = None
                    return
            # A run finds out at its next commit that the store is failing.
            with suppress(CallsheetError):
                for run_id in self._engine.start(self._runs_with_news).result():
                    self.notify(run_id)

    def _runs_with_news(self) -> list[str]:
        with self._engine.connected() as db:
            return tables.open_runs_with_news(db)
