"""A record of tools' schemas and declarations, against which changes are judged."""

from callsheet.workbench.lock.changes import Change, changes
from callsheet.workbench.lock.entries import entries_of
from callsheet.workbench.lock.file import read_lock, write_lock

__all__ = ["Change", "changes", "entries_of", "read_lock", "write_lock"]
