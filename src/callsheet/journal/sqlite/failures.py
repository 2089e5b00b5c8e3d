"""What went wrong with a store's file, and what to do about it."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from callsheet.errors import StoreError

NOT_OURS = "is not a callsheet store. Choose another path"
NEWER = "was written by a newer callsheet. Upgrade callsheet"

_FULL = "cannot grow, as its disk is full. Free some space, then resume the run"
_READ_ONLY = "is read-only. Make it and its folder writable, or use a copy"
_UNUSABLE = "cannot be used. Check its path, its permissions and the space on its disk"

_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_BUSY: "is locked by another program. End its transaction, then try again",
    sqlite3.SQLITE_CORRUPT: "is corrupt. Restore it from a backup, or choose another path",
    sqlite3.SQLITE_NOTADB: "is corrupt, or not a callsheet store. Restore it, or choose another",
}
_BY_ERRNO: dict[int | None, str] = {errno.ENOSPC: _FULL, errno.EROFS: _READ_ONLY}


def refusal(path: Path, trouble: str) -> StoreError:
    return StoreError(f"The store at {path} {trouble}.")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the errors of SQLite and of the system into a `StoreError`."""
    try:
        yield
    except OSError as error:
        raise refusal(path, f"{_BY_ERRNO.get(error.errno, _UNUSABLE)} ({error})") from error
    except sqlite3.Error as error:
        trouble = _BY_SQLITE_CODE.get(primary_code(error), _UNUSABLE)
        raise refusal(path, f"{trouble} ({error})") from error


def primary_code(error: sqlite3.Error) -> int:
    # Errors that Python's module raises by itself have no code.
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
