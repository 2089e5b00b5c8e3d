"""From what `store=` was given to a `Storage`."""

import os
import re
from pathlib import Path

from callsheet.errors import UsageError
from callsheet.journal.storage import Storage

_URL = re.compile(r"([a-zA-Z][\w+.-]+)://")
_REMEDY = "Give the path of a SQLite file, such as 'runs.db'."


def open_storage(spec: str | os.PathLike[str]) -> Storage:
    """No file is opened or made until the storage is used."""
    text = os.fspath(spec) if isinstance(spec, os.PathLike) else spec
    if not isinstance(text, str) or text in ("", ":memory:") or "\x00" in text:
        raise UsageError(f"{spec!r} does not name a store. {_REMEDY}")
    if url := _URL.match(text):  # the rest of it may hold a password
        raise UsageError(f"There is no kind of store for {url[1]}:// URLs. {_REMEDY}")

    from callsheet.journal.sqlite.storage import SQLiteStorage

    # Resolved now, so that neither a later `chdir` nor a symbolic link makes it two stores.
    return SQLiteStorage(Path(os.path.realpath(Path(text).expanduser())))
