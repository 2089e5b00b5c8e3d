"""The interface to a tool's parameters, whether annotations or a JSON Schema declare them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from callsheet.text import JsonObject
from callsheet.tools.argument_repair import RepairedArguments
from callsheet.tools.context import Context
from callsheet.tools.problems import Problem

# Matches JSON that may hold a NUL, NaN or an infinity. The validators accept those, so such JSON
# takes the slow path, which deals with them.
_SUSPECT = re.compile(rb'(?i)\\u0000|(?<![a-z])(?:nan|inf|infinity)\s*["\]},]|e\+?\d{3,}["\]},]')


class Invalid(Exception):
    """The arguments are not valid."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(*map(str, problems))
        self.problems = problems


class Validated(NamedTuple):
    """The outcome of validating some arguments."""

    values: dict[str, Any]
    sent: JsonObject
    repaired: JsonObject  # `sent` after the repairs, which is what `values` were made from
    repairs: tuple[str, ...] = ()


class Signature(ABC):
    """A tool's parameters: how they are described, checked and passed."""

    takes_context = True

    @property
    @abstractmethod
    def names(self) -> Collection[str]:
        """The parameters that the model supplies."""

    @property
    @abstractmethod
    def schema(self) -> JsonObject:
        """The JSON Schema of the arguments."""

    @property
    def description(self) -> str:
        """The tool's description, unless the `description` option replaces it."""
        return ""

    @property
    def outline(self) -> JsonObject:
        """A cheaper schema for search: at least the names, descriptions and enum values."""
        return self.schema

    def with_defaults(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """The values, with omitted parameters filled in so that templates can read them."""
        return values

    @abstractmethod
    def to_json(self, validated: Validated) -> JsonObject:
        """A new dict that holds the values as JSON, from which `restore` can make them again."""

    def to_older_json(self, validated: Validated) -> JsonObject:
        """`to_json` as release 0.1.0 stored it."""
        return self.to_json(validated)

    def identity(self, validated: Validated, restored: dict[str, Any]) -> JsonObject | None:
        """The JSON by which calls are compared, or `None` if `to_json` serves for that.

        Args:
            validated: The arguments as they were given.
            restored: The values that run. They differ only if `restore` made them.
        """
        return None

    def restore(self, fresh: Validated, shown: JsonObject) -> Validated:
        """The values of a stored call, given its arguments validated anew and its stored JSON."""
        return fresh

    @abstractmethod
    def invoke(
        self, function: Callable[..., Any], values: dict[str, Any], context: Context[Any]
    ) -> Any:
        """Call `function` with these values, and with the context if it takes one."""

    def validate(self, sent: JsonObject) -> Validated:
        """Validate arguments, after repairing them if need be. Raises `Invalid`."""
        if (values := self._as_sent(sent)) is not None:
            return Validated(values, sent, sent)
        repaired = self._repair(sent)
        try:
            values = self._check(repaired.arguments)
        except Invalid as invalid:
            raise Invalid(repaired.problems + invalid.problems) from None
        if repaired.problems:
            raise Invalid(repaired.problems)
        return Validated(values, sent, repaired.arguments, tuple(repaired.repairs))

    def _as_sent(self, sent: JsonObject) -> dict[str, Any] | None:
        """The fast path: the values, if the arguments are valid and need no repair."""
        import pydantic_core  # not `from`, which is slow to repeat

        try:
            encoded = pydantic_core.to_json(sent)
        except ValueError:  # a lone surrogate, or deep nesting
            return None
        return None if _SUSPECT.search(encoded) else self._accept(encoded)

    @abstractmethod
    def _accept(self, encoded: bytes) -> dict[str, Any] | None:
        """The values, if these arguments are valid as they stand."""

    @abstractmethod
    def _repair(self, sent: JsonObject) -> RepairedArguments:
        """Repair the arguments against the schema."""

    @abstractmethod
    def _check(self, repaired: JsonObject) -> dict[str, Any]:
        """The values, or `Invalid` with every fault that `_repair` does not report."""
