"""What an application may give as a store."""

from os import PathLike
from typing import Protocol, TypeAlias, cast

from callsheet.errors import UsageError
from callsheet.journal.opening import open_storage
from callsheet.journal.storage import Storage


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
