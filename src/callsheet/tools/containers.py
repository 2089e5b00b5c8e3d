"""Reading and copying validated values that hold others: models, dataclasses and collections."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from copy import copy
from typing import Any

SCALARS = frozenset({str, int, float, bool, type(None)})


class IteratorItems(list[Any]):
    """Everything that an iterator yielded. Each attempt at the call gets a new iterator over it."""


def is_model(value: Any) -> bool:
    """Whether this is an instance of a pydantic model, without importing pydantic."""
    return hasattr(type(value), "__pydantic_fields_set__")


def is_root_model(value: Any) -> bool:
    """Whether this is a pydantic `RootModel`, whose JSON is that of its one field."""
    return bool(getattr(type(value), "__pydantic_root_model__", False))


def members(value: Any) -> dict[Any, Any]:
    """What a value holds, by field name, key or position. Empty if it is not a container."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque | set | frozenset):
        return dict(enumerate(value))
    if is_model(value):
        return {**vars(value), **(value.model_extra or {})}
    if dataclasses.is_dataclass(type(value)):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return {}


def with_members(value: Any, replacements: Mapping[Any, Any]) -> Any:
    """A shallow copy with some members replaced. No validator or `__post_init__` runs."""
    if isinstance(value, tuple | set | frozenset):
        items = [replacements.get(position, item) for position, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)  # a named tuple has `_make`
    value = copy(value)
    for name, item in replacements.items():
        if isinstance(value, dict | list | deque):
            value[name] = item
        elif is_model(value):
            (vars(value) if name in vars(value) else value.model_extra)[name] = item
        else:
            object.__setattr__(value, name, item)  # the dataclass may be frozen
    return value


def unshared(value: Any) -> Any:
    """A copy that a tool may change or consume without affecting the record or a retry."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is dict:
        return {key: unshared(item) for key, item in value.items()}
    if kind is list:
        return [unshared(item) for item in value]
    if kind is IteratorItems:
        return (unshared(item) for item in value)
    if is_model(value):
        value = copy(value)
        vars(value).update(unshared(vars(value)))
        if extra := value.__pydantic_extra__:
            extra.update(unshared(extra))
        return value
    copies = {
        name: duplicate
        for name, item in members(value).items()
        if (duplicate := unshared(item)) is not item
    }
    is_mutable = kind in (set, deque) or dataclasses.is_dataclass(kind)
    return with_members(value, copies) if copies or is_mutable else value
