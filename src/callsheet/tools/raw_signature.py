"""A tool's parameters, declared as a JSON Schema."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from callsheet.errors import ToolError, UsageError
from callsheet.text import JsonObject, clean_json
from callsheet.tools.argument_repair import RepairedArguments
from callsheet.tools.arguments import canonical
from callsheet.tools.context import Context, with_context
from callsheet.tools.problems import Kind, Problem, missing
from callsheet.tools.schema_repair import object_root, repair_schema
from callsheet.tools.schemas import is_closed, oversize, shapes
from callsheet.tools.signature import Invalid, Signature, Validated
from callsheet.tools.wording import listing, quote, shorten, suggestion

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

MAX_DEPTH = 200
MAX_VALUES = 1_000_000

# The keywords of JSON Schema, by the kind of problem that breaking one is.
_KEYWORDS: dict[Kind, str] = {
    "wrong type": "type",
    "wrong format": "format pattern",
    "wrong length": "minLength maxLength minItems maxItems minProperties maxProperties",
    "out of range": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "not an allowed value": "const",
}
_KINDS = {keyword: kind for kind, keywords in _KEYWORDS.items() for keyword in keywords.split()}


class RawSignature(Signature):
    """The signature of `Tool.from_schema`. The handler gets JSON, with no defaults filled in."""

    def __init__(self, schema: JsonObject, handler: Callable[..., Any]) -> None:
        if not isinstance(schema, dict):
            raise UsageError('parameters= must be a JSON Schema dict, like {"type": "object"}.')
        self._source = schema
        self._handler = with_context(handler, "handler=", subject="arguments")

    @cached_property
    def schema(self) -> JsonObject:
        if self._oversize:
            return {"type": "object", "description": str(_unusable(self._oversize))}
        return object_root(clean_json(self._source))

    @property
    def names(self) -> Collection[str]:
        return self._properties.keys()

    def with_defaults(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        defaults = {
            name: schema.get("default") if isinstance(schema, dict) else None
            for name, schema in self._properties.items()
        }
        return {**defaults, **values}

    def to_json(self, validated: Validated) -> JsonObject:
        return {name: canonical(value) for name, value in validated.values.items()}

    def invoke(
        self, function: Callable[..., Any], values: dict[str, Any], context: Context[Any]
    ) -> Any:
        return self._handler(clean_json(values), context)  # a copy, so that a retry starts afresh

    def problems(self, arguments: JsonObject) -> list[Problem]:
        """How the arguments break the schema as they stand, with no repair."""
        validator, _ = self._compiled
        return [each for error in validator.iter_errors(arguments) for each in _problems(error)]

    @property
    def _properties(self) -> JsonObject:
        properties = self.schema.get("properties")
        return properties if isinstance(properties, dict) else {}

    @cached_property
    def _oversize(self) -> str | None:
        return oversize(self._source, depth=MAX_DEPTH, values=MAX_VALUES)

    @cached_property
    def _compiled(self) -> tuple["Validator", JsonObject]:
        """A validator and the schema that it was compiled from, repaired if need be."""
        from jsonschema_rs import ReferencingError, validator_for

        if self._oversize:
            raise _unusable(self._oversize)
        try:
            return validator_for(self.schema, offline=True), self.schema
        except (ValueError, ReferencingError):
            repaired = repair_schema(self.schema)
        try:
            return validator_for(repaired, offline=True), repaired
        except (ValueError, ReferencingError) as error:
            raise _unusable(shorten(str(error).partition("\n")[0], 200)) from error

    @cached_property
    def _closed_keys(self) -> list[set[str]]:
        """The keys that each top-level alternative allows. Empty if one of them allows any key."""
        _, schema = self._compiled
        choices = shapes(schema, schema)
        if not all(map(is_closed, choices)):
            return []
        return [{*shape.get("properties", ()), *shape.get("required", ())} for shape in choices]

    def _accept(self, encoded: bytes) -> dict[str, Any] | None:
        validator, _ = self._compiled
        values: JsonObject = json.loads(encoded)
        known = not self._closed_keys or any(keys.issuperset(values) for keys in self._closed_keys)
        return values if known and validator.is_valid(values) else None

    def _repair(self, sent: JsonObject) -> RepairedArguments:
        return RepairedArguments(sent, self._compiled[1], nested=False)

    def _check(self, repaired: JsonObject) -> dict[str, Any]:
        if problems := self.problems(repaired):
            raise Invalid(problems)
        return repaired


def _unusable(fault: str) -> ToolError:
    return ToolError(
        f"This tool cannot be used, because its schema is faulty: {fault}", fixable=False
    )


def _problems(error: "ValidationError") -> Iterator[Problem]:
    path, details = error.instance_path, error.kind.as_dict()
    match error.kind.name:
        case "required":
            yield missing([*path, details["property"]])
        case "enum":
            choices = details["options"]
            hint = suggestion(error.instance, choices)
            rule = f"must be one of {listing(choices)} (got {quote(error.instance)}).{hint}"
            yield Problem(path, "not an allowed value", rule)
        case "anyOf" | "oneOf" if any(details.get("context", ())) and all(details["context"]):
            forms = " Or: ".join(
                " ".join(str(p) for e in form for p in _problems(e)) for form in details["context"]
            )
            yield Problem(path, "fits none of its forms", f"fits none of its forms. {forms}")
        case _:
            # The message begins with the value, which may be huge, and ends with the rule.
            message = error.message
            if len(message) > 240:
                message = f"{message[:80]}…{message[-160:]}"
            yield Problem(path, _KINDS.get(error.kind.name, "invalid"), f"{message}.")
