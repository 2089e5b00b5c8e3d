"""Resolves `--store`, which defaults to a file in the user's data folder."""

import os
import sys
from pathlib import Path

from callsheet.errors import StoreError
from callsheet.journal.postgres.urls import without_password
from callsheet.store import Store


def open_store(given: str | None) -> Store:
    """Open the given store, or else the default one."""
    return Store(locate_store(given))


def locate_store(given: str | None) -> str:
    """Return the given store, or else the default one, creating its folder if need be."""
    if given:
        return given
    folder = _data_folder() / "callsheet"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(
            f"Cannot make {folder}: {error.strerror}. Name another place with --store."
        ) from error
    return str(folder / "runs.db")


def store_to_print(given: str | None) -> str | None:
    """Return the `--store` value for a command that we print, without any password.

    If a URL with a password came from `CALLSHEET_STORE`, return `None`: the printed command will
    find the whole URL there.
    """
    if not given or (shown := without_password(given)) == given:
        return given
    return None if given == os.environ.get("CALLSHEET_STORE") else shown


def _data_folder() -> Path:
    chosen = Path(os.environ.get("XDG_DATA_HOME", ""))
    if chosen.is_absolute():  # the XDG specification says to ignore any other
        return chosen
    usual = {
        "win32": os.environ.get("LOCALAPPDATA", "AppData/Local"),
        "darwin": "Library/Application Support",
    }
    return Path.home() / usual.get(sys.platform, ".local/share")
