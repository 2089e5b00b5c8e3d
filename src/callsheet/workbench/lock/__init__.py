"""Records tools' schemas and options in a lock file, and detects breaking changes to them."""

from callsheet.workbench.lock.changes import Change, changes
from callsheet.workbench.lock.file import entries_of, read_lock, write_lock

__all__ = ["Change", "changes", "entries_of", "read_lock", "write_lock"]
