"""Who is advancing which run: one locked byte for each, in one empty file beside the store.

The system frees such a lock when its process dies, and gives it to no child process. But POSIX
also frees all of a process's locks on a file when it closes any descriptor of that file, so the
whole process shares one descriptor, and keeps it open while it holds a lock.
"""

import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    # Windows can test a lock only by taking it. So the owner also holds the next byte, and that
    # is the one that others test: they can delay an owner, but never turn one away.

    def _lock(descriptor: int, offset: int) -> None:
        _locking(descriptor, offset, msvcrt.LK_NBLCK)
        _locking(descriptor, offset + 1, msvcrt.LK_LOCK)

    def _unlock(descriptor: int, offset: int) -> None:
        _locking(descriptor, offset + 1, msvcrt.LK_UNLCK)
        _locking(descriptor, offset, msvcrt.LK_UNLCK)

    def _test(descriptor: int, offset: int) -> None:
        _locking(descriptor, offset + 1, msvcrt.LK_NBLCK)
        _locking(descriptor, offset + 1, msvcrt.LK_UNLCK)

    def _locking(descriptor: int, offset: int, mode: int) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, mode, 1)

else:

    def _lockf(command: int, descriptor: int, offset: int) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        os.lockf(descriptor, command, 1)

    _lock = partial(_lockf, os.F_TLOCK)
    _unlock = partial(_lockf, os.F_ULOCK)
    _test = partial(_lockf, os.F_TEST)


@dataclass(slots=True)
class _LockFile:
    identity: tuple[int, int]
    descriptor: int
    held: set[int] = field(default_factory=set)

    def is_granted(self, request: Callable[[int, int], None], offset: int) -> bool:
        if offset in self.held:  # the system tells processes apart, not threads
            return False
        try:
            request(self.descriptor, offset)
        except (BlockingIOError, PermissionError):
            return False
        return True


class _Locks:
    """All of this process's locks."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._files: dict[tuple[int, int], _LockFile] = {}

    def take(self, path: Path, run_id: str) -> Callable[[], None] | None:
        """Lock a run and return the function that unlocks it, or `None` if it is held."""
        offset = _offset(run_id)
        with self._opened(path) as file:
            if not file.is_granted(_lock, offset):
                return None
            file.held.add(offset)
            return partial(self._give_back, file, offset)

    def is_held(self, path: Path, run_id: str) -> bool:
        if not path.exists():
            return False
        with self._opened(path) as file:
            return not file.is_granted(_test, _offset(run_id))

    def forget(self) -> None:
        """A forked child has its parent's descriptors and none of its locks."""
        self._mutex = threading.Lock()
        for file in list(self._files.values()):
            file.held.clear()
            self._close_if_idle(file)

    def _give_back(self, file: _LockFile, offset: int) -> None:
        with self._mutex:
            if offset in file.held:
                file.held.remove(offset)
                _unlock(file.descriptor, offset)
                self._close_if_idle(file)

    @contextmanager
    def _opened(self, path: Path) -> Iterator[_LockFile]:
        with self._mutex:
            file = self._files.get(_identity(path.stat())) if path.exists() else None
            if file is None:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                file = _LockFile(_identity(os.fstat(descriptor)), descriptor)
                self._files[file.identity] = file
            try:
                yield file
            finally:
                self._close_if_idle(file)

    def _close_if_idle(self, file: _LockFile) -> None:
        if not file.held:
            os.close(self._files.pop(file.identity).descriptor)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _offset(run_id: str) -> int:
    """An even offset that file systems can seek to. Two runs that collide cannot run at once."""
    return int.from_bytes(hashlib.sha256(run_id.encode()).digest()[:5]) * 2


locks = _Locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=locks.forget)
