"""Validated arguments, and the one JSON form that equal arguments share."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Callable, Mapping
from copy import copy
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

from callsheet.text import JsonObject

_PLAIN_DIGITS = 100  # past this exponent, a number is not written out in full


class Arguments:
    """The arguments of one call, ready to run.

    Attributes:
        values: By parameter name, as the declared types, with a function's defaults filled in.
        repairs: What was changed in the model's arguments to make them valid.
        detailed: The model asked for the detailed form of the result.
    """

    def __init__(
        self,
        values: dict[str, Any],
        to_json: Callable[[], JsonObject],
        repairs: tuple[str, ...] = (),
        detailed: bool = False,
    ) -> None:
        self.values = values
        self.repairs = repairs
        self.detailed = detailed
        self._to_json = to_json

    @cached_property
    def json(self) -> JsonObject:
        """The values as JSON that validates to them again. Read it before the tool runs."""
        return self._to_json()

    @property
    def identity(self) -> JsonObject:
        """What makes two calls the same: `json` without the defaults that were generated."""
        return self.json


def unshared(value: Any) -> Any:
    """A copy that a tool may change without changing the record, or what a retry gets."""
    if type(value) is dict:
        return {key: unshared(item) for key, item in value.items()}
    if type(value) is list:
        return [unshared(item) for item in value]
    if type(value) is set:
        return set(value)
    if hasattr(type(value), "__pydantic_fields__") or hasattr(value, "__dataclass_fields__"):
        value = copy(value)
        if fields := getattr(value, "__dict__", None):
            fields.update(unshared(fields))
    return value


def canonical(value: Any) -> Any:
    """The JSON that would be sent for `value`. Raises `ValueError` if there is none."""
    if isinstance(value, Enum):
        return canonical(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{value} has no JSON form")
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, Decimal):
        return _without_trailing_zeros(value)
    if isinstance(value, Mapping):
        return {canonical_text(key): canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(canonical, value), key=canonical_text)
    return _canonical_object(value)


def as_arguments(values: Mapping[str, Any]) -> JsonObject:
    """The JSON for arguments that the application gives. A `Decimal` keeps its trailing zeros."""
    return {
        name: str(value) if isinstance(value, Decimal) else canonical(value)
        for name, value in values.items()
    }


def canonical_text(value: Any) -> str:
    plain = canonical(value)
    return plain if isinstance(plain, str) else json.dumps(plain, sort_keys=True)


def sent_as(name: str, field: Any) -> str:
    """The key under which the model sends a pydantic field."""
    from pydantic import AliasChoices

    alias = getattr(field, "validation_alias", None)
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _canonical_object(value: Any) -> Any:
    # Fields are read directly, since a model's serialisers may mask, rename or drop them.
    from pydantic import BaseModel, RootModel
    from pydantic_core import to_jsonable_python

    if isinstance(value, RootModel):
        return canonical(value.root)
    fields = getattr(type(value), "__pydantic_fields__", {})
    if isinstance(value, BaseModel):
        given = value.model_fields_set  # a patch must not gain fields by being stored
        return {sent_as(k, fields.get(k)): canonical(item) for k, item in value if k in given}
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value) if field.init)
        return {sent_as(name, fields.get(name)): canonical(getattr(value, name)) for name in names}
    if hasattr(value, "get_secret_value"):
        return canonical(value.get_secret_value())
    return to_jsonable_python(value)


def _without_trailing_zeros(number: Decimal) -> str:
    # `Decimal.normalize` would round to the context's precision.
    if not number:
        return "0"
    if abs(number.adjusted()) > _PLAIN_DIGITS:
        return str(number)
    text = f"{number:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text
