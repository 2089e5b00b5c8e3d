"""Results that still have work to do: iterators, open files, and an ORM's queries and rows.

They are read on the tool's own thread, where its connection belongs and its time limit applies.
"""

import asyncio
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

from callsheet.concurrency import threads

T = TypeVar("T")

MAX_YIELDED = 10_000
MAX_CHARS = 64 * 2**20  # with each byte of an image counted as one

_SLICED_QUERIES = frozenset({"django.QuerySet", "sqlalchemy.Query"})
_DJANGO_QUERIES = frozenset(
    {"django.QuerySet", "django.BaseManager", "django.RawQuerySet", "django.Page"}
)
_LAZY = _SLICED_QUERIES | _DJANGO_QUERIES | {"peewee.SelectBase", "polars.LazyFrame"}


def per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Cache a function of a class."""
    return lru_cache(maxsize=1024)(function)


@per_class
def class_names(kind: type) -> frozenset[str]:
    """`package.Class` for a class and its bases, to recognise a library without importing it."""
    return frozenset(f"{str(c.__module__).partition('.')[0]}.{c.__name__}" for c in kind.__mro__)


@per_class
def is_lazy(kind: type) -> bool:
    """Whether values of this class are for `read_lazy`."""
    return issubclass(kind, Iterator) or not _LAZY.isdisjoint(class_names(kind))


def read_lazy(value: Any) -> Any:
    """The content of a binary file or a buffer, and the items of anything else."""
    if isinstance(value, io.BytesIO | io.StringIO):
        return value.getvalue()  # one that was just written is at its end
    if isinstance(value, io.BufferedIOBase | io.RawIOBase):
        return value.read(MAX_CHARS + 1)
    names = class_names(type(value))
    if not _DJANGO_QUERIES.isdisjoint(names) and asyncio._get_running_loop():
        # An async tool returned it, and Django refuses a query on a thread that runs a loop.
        return threads.start(partial(read_lazy, value)).result()
    if "django.BaseManager" in names:
        return read_lazy(value.all())
    if "polars.LazyFrame" in names:
        return drain(value.head(MAX_YIELDED + 1).collect().iter_rows(named=True))
    if not _SLICED_QUERIES.isdisjoint(names):
        value = value[: MAX_YIELDED + 1]  # so that the database applies the limit
    return drain(iter(value))


def drain(items: Iterator[Any]) -> list[Any]:
    """Read an iterator into a list. It may never end, so it is cut at a limit with a note."""
    taken = list(islice(items, MAX_YIELDED + 1))
    if len(taken) > MAX_YIELDED:
        taken[-1] = f"[stopped after {MAX_YIELDED} items; there are more]"
    return taken


def reload_expired(row: Any) -> None:
    """Load the columns that SQLAlchemy forgot at a commit, if the row's session is still open."""
    state = sys.modules["sqlalchemy"].inspect(row)
    if state.persistent and state.expired:
        # The tool has succeeded, even if the row is gone or only an async session could load it.
        with suppress(Exception):
            for name in state.expired_attributes & set(state.mapper.column_attrs.keys()):
                getattr(row, name)


def orm_columns(row: Any) -> dict[str, Any] | None:
    """The loaded columns of a Django, SQLAlchemy or peewee row, or `None`. It makes no query."""
    if "django.Model" in class_names(type(row)):
        names = [field.attname for field in row._meta.concrete_fields]
        return {name: vars(row)[name] for name in names if name in vars(row)}
    if "peewee.Model" in class_names(type(row)):
        return dict(row.__data__)
    if not hasattr(type(row), "__mapper__"):
        return None
    state = sys.modules["sqlalchemy"].inspect(row)
    if state.expired:  # its session has closed, and only the key is left
        keys = (state.mapper.get_property_by_column(c).key for c in state.mapper.primary_key)
        known = dict(zip(keys, state.identity, strict=True))
    else:
        known = {}
    known |= state.dict
    return {
        c.key: known.get(c.key, "[not loaded]" if state.has_identity else None)
        for c in state.mapper.column_attrs
    }
