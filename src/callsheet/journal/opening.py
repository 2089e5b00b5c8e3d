"""From what `store=` was given to a `Storage`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from callsheet.errors import UsageError
from callsheet.journal.postgres.urls import is_postgres
from callsheet.journal.storage import Storage

if TYPE_CHECKING:
    from callsheet.journal.sql.engine import Engine
    from callsheet.journal.sql.storage import SQLStorage

_URL = re.compile(r"\s*([a-zA-Z][\w+.-]+)://")
_REMEDY = "Give the path of a SQLite file, such as 'runs.db', or a postgresql:// URL as a string."


class StoreHandle:
    """The base of `Store`. It lets this package reach the storage that users do not see."""

    def __init__(self, spec: str | os.PathLike[str]) -> None:
        self._storage = open_storage(spec)


StoreSpec: TypeAlias = str | os.PathLike[str] | StoreHandle | Storage


def storage_behind(store: StoreHandle) -> "SQLStorage":
    """The journals of a `Store`."""
    return store._storage


def storage_of(store: StoreSpec) -> Storage:
    """The storage for whatever an application gave as `store=`."""
    if isinstance(store, str | os.PathLike | StoreHandle):
        storage = storage_behind(store) if isinstance(store, StoreHandle) else open_storage(store)
        storage.has_agent = True
        return storage
    if not hasattr(store, "acquire"):
        raise UsageError(f"store takes a path, a URL or a `Store`, not a {type(store).__name__}.")
    return store


def open_storage(spec: str | os.PathLike[str]) -> "SQLStorage":
    """Nothing is opened or made until the storage is used."""
    from callsheet.journal.sql.storage import SQLStorage

    text = os.fspath(spec) if isinstance(spec, os.PathLike) else spec
    # None of these errors repeats what may hold a password.
    if not isinstance(text, str):
        raise UsageError(f"A {type(text).__name__} does not name a store. {_REMEDY}")
    if text in ("", ":memory:"):
        raise UsageError(f"{text!r} does not name a store. {_REMEDY}")
    if "\x00" in text:
        raise UsageError(f"The name of the store has a NUL in it. {_REMEDY}")
    if is_postgres(text):
        return SQLStorage(_postgres(text))
    if url := _URL.match(text):
        raise UsageError(f"There is no kind of store for {url[0]!r} URLs. {_REMEDY}")
    if re.match(r"postgres(ql)?:|.*\bpassword\s*=", text):
        raise UsageError(f"The name of the store is neither a path nor a whole URL. {_REMEDY}")
    return SQLStorage(_sqlite(text))


def _sqlite(path: str) -> "Engine":
    from callsheet.journal.sqlite.database import Database

    # Resolved now, so that neither a later `chdir` nor a symbolic link makes it two stores.
    return Database(Path(os.path.realpath(Path(path).expanduser())))


def _postgres(url: str) -> "Engine":
    try:
        from callsheet.journal.postgres.database import Database
    except ImportError as error:
        raise UsageError(
            f"A PostgreSQL store needs psycopg ({error}). "
            'In a clone of callsheet, run: pip install ".[postgres]"'
        ) from error
    return Database(url)
