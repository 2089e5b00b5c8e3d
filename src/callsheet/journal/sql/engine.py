"""What differs from one database to another."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Db(Protocol):
    def execute(self, statement: str, values: Sequence[Any] = (), /) -> Rows:
        """Each `?` stands for one of the values."""
        ...


class Hold(Protocol):
    """Keeps other owners away from a run, for no longer than this process lives."""

    def transaction(self, *, sync: bool) -> AbstractContextManager[Db]:
        """A transaction on the run. It raises if the hold is known to be lost."""
        ...

    def let_go(self) -> None: ...


class Engine(Protocol):
    """All but `start` block, and are for work that was started. `create` allows a new store."""

    def start(self, work: Callable[[], T]) -> Future[T]: ...

    def connected(self, *, create: bool = False) -> AbstractContextManager[Db]:
        """A connection outside any transaction. The database's errors become `StoreError`."""
        ...

    def transaction(
        self, run_id: str, *, sync: bool, create: bool = False
    ) -> AbstractContextManager[Db]:
        """Like `connected`, but atomic, and after any other transaction on this run."""
        ...

    def take(self, run_id: str, *, create: bool) -> Hold | None:
        """`None` if the run is held already."""
        ...

    def held(self, db: Db, run_ids: Sequence[str]) -> set[str]: ...

    def disconnect(self) -> None:
        """Close what is idle. Holds are kept, and later work connects again."""
        ...
