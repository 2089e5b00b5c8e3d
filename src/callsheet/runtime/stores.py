"""What an application may give as a store, and as a run's id in it."""

from os import PathLike
from typing import Protocol, TypeAlias, cast

from callsheet.errors import UsageError
from callsheet.journal.opening import open_storage
from callsheet.journal.storage import Storage

_ID_CHARS = 200


class _HasStorage(Protocol):
    _storage: Storage


StoreSpec: TypeAlias = str | PathLike[str] | _HasStorage | Storage


def storage_of(store: StoreSpec) -> Storage:
    if isinstance(store, str | PathLike):
        return open_storage(store)
    storage = getattr(store, "_storage", store)
    if not hasattr(storage, "acquire"):
        raise UsageError(f"store takes a path, a URL or a `Store`, not a {type(store).__name__}.")
    return cast(Storage, storage)


def check_run_id(run_id: str) -> str:
    if not (isinstance(run_id, str) and 0 < len(run_id) <= _ID_CHARS and run_id.isprintable()):
        raise UsageError(f"run_id must be a string of 1 to {_ID_CHARS} printable characters.")
    return run_id
