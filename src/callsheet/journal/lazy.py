"""Collections whose older part is read from the journal only if someone asks for it.

A state that was restored from a checkpoint keeps its history in these. Code that reads them is
right either way, and is quick as long as it keeps to what is recent.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

K = TypeVar("K")
T = TypeVar("T")


class LazyList(Sequence[T]):
    """A list that only grows. Its first `offset` items come from `older`."""

    __slots__ = ("_older", "append", "offset", "recent")

    def __init__(
        self, recent: Iterable[T] = (), offset: int = 0, older: Callable[[], Sequence[T]] = tuple
    ) -> None:
        self.recent = list(recent)
        self.offset = offset
        self.append = self.recent.append
        self._older = older

    def __len__(self) -> int:
        return self.offset + len(self.recent)

    def __iter__(self) -> Iterator[T]:
        return iter([*self.older(), *self.recent])

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[position] for position in at]
        return self.recent[at - self.offset] if at >= self.offset else self._older()[at]

    def older(self) -> Sequence[T]:
        return self._older()[: self.offset] if self.offset else ()

    def copy(self) -> "LazyList[T]":
        return LazyList(self.recent, self.offset, self._older)

    def clear(self) -> None:
        self.offset = 0
        self.recent.clear()


class LazyDict(dict[K, T]):
    """A dict in which the `older_keys` may have a value in `older`.

    Only lookups and `whole` know of those. Iteration gives what is recent.
    """

    __slots__ = ("older", "older_keys")

    def __init__(self) -> None:
        self.older_keys: Container[Any] = ()
        self.older: Callable[[], Mapping[K, T]] = dict

    def __missing__(self, key: K) -> T:
        if key not in self.older_keys:
            raise KeyError(key)
        return self.older()[key]

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or (key in self.older_keys and key in self.older())

    def get(self, key: K, default: Any = None) -> T | None:  # type: ignore[override]
        return self[key] if key in self else default  # noqa: SIM401

    def whole(self) -> dict[K, T]:
        return {**self.older(), **self}


class Ids(set[str]):
    """A set of ids. The older ones stay in one string, which costs next to nothing to load.

    Only `in`, `len` and `text` know of those.
    """

    __slots__ = ("_older", "_older_count")

    def __init__(self, text: str = "\n") -> None:
        self._older = text  # each has a line of its own
        self._older_count = text.count("\n") - 1

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or f"\n{key}\n" in self._older

    def __len__(self) -> int:
        return super().__len__() + self._older_count

    def text(self) -> str:
        return self._older + "".join(f"{key}\n" for key in sorted(self))
