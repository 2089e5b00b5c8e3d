"""Validated arguments, and the canonical JSON in which they are stored and compared."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from copy import copy
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

from callsheet.text import JsonObject
from callsheet.tools.annotations import sent_as
from callsheet.tools.signature import Signature, Validated

_PLAIN_DIGITS = 100  # past this exponent, a number is not written out in full

# As a `default_factory`, each of these always makes the same value, which is thus a plain default.
EMPTY_FACTORIES: tuple[Any, ...] = (list, dict, set, frozenset, tuple, deque, str, int, float, bool)


class Arguments:
    """The validated arguments of one call.

    Attributes:
        given: The JSON that was validated: what the model sent, or what a hook or a reviewer put
            in its place.
        values: By parameter name, as the declared types, with a function's defaults filled in.
        repairs: What was changed in `given` to make it valid.
        detailed: The model asked for the detailed form of the result.
    """

    def __init__(
        self,
        signature: Signature,
        given: JsonObject,
        validated: Validated,
        *,
        detailed: bool,
        is_read: bool,
    ) -> None:
        self.given = given
        self.values = validated.values
        self.repairs = validated.repairs
        self.detailed = detailed
        self._signature = signature
        self._from_given = self._validated = validated
        # Asking for more detail makes a read a new call, but must not disguise a repeated write.
        self._detail = {"detail": "detailed"} if detailed and is_read else {}

    @cached_property
    def json(self) -> JsonObject:
        """What is stored and shown to a reviewer. It includes the generated defaults."""
        stored = self._signature.to_json(self._validated)
        stored.update(self._detail)
        return stored

    @cached_property
    def identity(self) -> JsonObject:
        """Equal for two calls of a tool that ask for the same thing.

        Generated defaults are left out, and a plain default counts the same sent or omitted.
        """
        identity = self._signature.identity(self._from_given, self.values)
        return self.json if identity is None else identity | self._detail

    def matches(self, shown: JsonObject) -> bool:
        """Whether these are the arguments that were stored as `shown`, by any release."""
        if self.json == shown:
            return True
        older = self._signature.to_older_json(self._from_given._replace(values=self.values))
        return older | self._detail == shown

    def with_stored_defaults(self, shown: JsonObject) -> "Arguments":
        """A copy whose defaults are those in `shown`, the stored `json` of the same call."""
        restored = copy(self)
        for cached in ("json", "identity"):
            vars(restored).pop(cached, None)
        restored._validated = self._signature.restore(self._from_given, shown)
        restored.values = restored._validated.values
        return restored


def canonical(value: Any, *, generated: bool = False) -> Any:
    """The JSON that would be sent for `value`. Raises `ValueError` if there is none.

    Args:
        value: A validated value. An iterator has no JSON form, since reading it would consume it.
        generated: Include the fields of pydantic models that a `default_factory` filled. Other
            fields that were not set are always left out, so that a patch does not gain any.
    """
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
        return {canonical_text(k): canonical(v, generated=generated) for k, v in value.items()}
    if isinstance(value, list | tuple | deque):
        return [canonical(item, generated=generated) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((canonical(item, generated=generated) for item in value), key=canonical_text)
    return _canonical_object(value, generated)


def as_arguments(values: Mapping[str, Any], *, generated: bool = False) -> JsonObject:
    """The JSON for arguments that the application gives. A `Decimal` keeps its trailing zeros.

    Args:
        values: By parameter, from a hook, a reviewer or a migration.
        generated: As for `canonical`. A reviewer who passes a model back has seen those fields.
    """
    listed = {k: list(v) if isinstance(v, Iterator) else v for k, v in values.items()}
    return {
        name: str(value) if isinstance(value, Decimal) else canonical(value, generated=generated)
        for name, value in listed.items()
    }


def canonical_text(value: Any) -> str:
    """A value as text that equal values share: a string as it is, anything else as JSON."""
    plain = canonical(value)
    return plain if isinstance(plain, str) else json.dumps(plain, sort_keys=True)


def _canonical_object(value: Any, generated: bool) -> Any:
    # Fields are read directly, since a model's serialisers may mask, rename or drop them.
    from pydantic import BaseModel, RootModel
    from pydantic_core import to_jsonable_python

    if isinstance(value, Iterator):
        raise ValueError("an iterator cannot be recorded without consuming it")
    if isinstance(value, RootModel):
        return canonical(value.root, generated=generated)
    fields = getattr(type(value), "__pydantic_fields__", {})
    if isinstance(value, BaseModel):
        given = value.model_fields_set
        kept = {
            name: item
            for name, item in value
            if name in given or (generated and _is_generated(fields.get(name)))
        }
    elif dataclasses.is_dataclass(value):
        kept = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    elif hasattr(value, "get_secret_value"):
        return canonical(value.get_secret_value())
    else:
        return to_jsonable_python(value)
    return {sent_as(k, fields.get(k)): canonical(v, generated=generated) for k, v in kept.items()}


def _is_generated(field: Any) -> bool:
    factory = getattr(field, "default_factory", None)
    return factory is not None and factory not in EMPTY_FACTORIES


def _without_trailing_zeros(number: Decimal) -> str:
    # `Decimal.normalize` would round to the context's precision.
    if not number:
        return "0"
    if abs(number.adjusted()) > _PLAIN_DIGITS:
        return str(number)
    text = f"{number:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text
