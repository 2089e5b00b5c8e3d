"""A tool's parameters, read from a function's annotations and docstring."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache, cached_property
from inspect import Parameter
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any

from callsheet.errors import ToolError, UsageError
from callsheet.text import JsonObject, clean_json
from callsheet.tools.annotations import (
    TYPED_DICT_REMEDY,
    describing_generator,
    for_pydantic,
    hides_fields,
    sent_as,
)
from callsheet.tools.argument_repair import RepairedArguments
from callsheet.tools.arguments import canonical
from callsheet.tools.containers import SCALARS
from callsheet.tools.context import Context
from callsheet.tools.docstrings import Documentation, read_docstring
from callsheet.tools.functions import (
    docstring_of,
    is_context,
    is_plain,
    literals,
    open_parameters,
    withheld_names,
)
from callsheet.tools.generated_defaults import ConstantFactory, GeneratedDefaults, schema_nodes
from callsheet.tools.iterators import ConsumedByValidator, iterators_as_generators, read_iterators
from callsheet.tools.problems import Kind, Problem, missing
from callsheet.tools.results import simplify
from callsheet.tools.signature import Invalid, Signature, Validated
from callsheet.tools.wording import quote, shorten, suggestion

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema
    from pydantic_core import ErrorDetails

_CANONICAL = frozenset({str, int, NoneType})  # equal values of these types have equal JSON

# Patterns for pydantic's error types, which are stable. The first that matches gives the kind.
_KINDS: dict[Kind, str] = {
    "refused by a validator": "^(value|assertion)_error",
    "not an allowed value": "^(literal_error|enum|union_tag_invalid)",
    "out of range": "^(greater_than|less_than|multiple_of|finite_number)",
    "wrong length": "too_(short|long)$",
    "wrong type": "_type$|^(int|float|bool|decimal)_(parsing|from_float)",
    "wrong format": "_parsing$|^string_pattern_mismatch|^(url|uuid)_",
}


class TypedSignature(Signature):
    """The signature of a Python function. pydantic builds its schema and validates its calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._docstring = docstring_of(function)
        parameters = open_parameters(function)
        self._withheld = withheld_names(function)
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._contexts = [p.name for p in parameters if is_context(p.annotation)]
        self.takes_context = bool(self._contexts)
        self._parameters = {p.name: p for p in parameters if p.name not in self._contexts}
        # Building a schema is slow. For plain types it cannot fail, so it can wait for first use.
        self._is_plain = all(map(is_plain, self._parameters.values()))
        if not self._is_plain:
            self._refuse_unsupported()

    @property
    def names(self) -> Collection[str]:
        return self._parameters.keys()

    @property
    def description(self) -> str:
        return self._documentation.description

    @cached_property
    def schema(self) -> JsonObject:
        schema = self._pydantic_schema
        for name, key in self._keys.items():
            if key in schema["properties"] and (text := self._describe(name)):
                own = schema["properties"][key].get("description", "")
                schema["properties"][key]["description"] = (
                    own if text in own else f"{own}\n{text}".lstrip()
                )
        return dict(clean_json(schema))

    @property
    def outline(self) -> JsonObject:
        if not self._is_plain:
            return self.schema
        described = self._documentation.parameters
        properties = {
            name: {"description": described.get(name), "enum": literals(parameter.annotation)}
            for name, parameter in self._parameters.items()
        }
        return {"properties": properties}

    def to_json(self, validated: Validated) -> JsonObject:
        values, sent = validated.values, validated.sent
        if values == sent and _CANONICAL.issuperset(map(type, (*values.values(), *sent.values()))):
            return dict(sent)
        if (stored := self._round_trip(values, generated=True)) is not None:
            return stored
        if self._defaults:
            sent = self._defaults.added_to(validated.repaired, values)
        return _as_json(sent)

    def to_older_json(self, validated: Validated) -> JsonObject:
        stored = self._round_trip(validated.values, generated=False)
        return _as_json(validated.sent) if stored is None else stored

    def identity(self, validated: Validated, restored: dict[str, Any]) -> JsonObject | None:
        if self._is_plain:
            return None
        sent = validated.repaired
        omitted = self._defaults.omitted(validated.values, sent)
        # A plain default counts with the value that it had when the call was stored.
        values = validated.values | {name: restored[name] for name in omitted}
        identity = self._identity(values, sent)
        if self._round_trip(validated.values, generated=True) is not None:
            if not self._defaults:
                return identity
            # A validator may compute one field from another that was generated.
            with suppress(Invalid, ToolError):
                again = self.validate(sent).values | {name: restored[name] for name in omitted}
                if self._identity(again, sent) == identity:
                    return identity
        # The values do not show reliably what was asked for, so compare what was sent.
        return self._identity({name: restored[name] for name in omitted}, {}) | _as_json(sent)

    def restore(self, fresh: Validated, shown: JsonObject) -> Validated:
        # Validating `shown` lets validators see the stored defaults. It fails if one of those is
        # not valid input, which a default need not be.
        try:
            restored = self._revalidate(shown)
        except (Invalid, ToolError):
            restored = fresh
        values = self._defaults.reuse(restored.values, fresh.values, fresh.repaired, shown)
        return restored._replace(values=values)

    def invoke(
        self, function: Callable[..., Any], values: dict[str, Any], context: Context[Any]
    ) -> Any:
        keywords = values | dict.fromkeys(self._contexts, context)
        positional = [keywords.pop(name) for name in self._positional]
        return function(*positional, **keywords)

    def _describe(self, name: str) -> str:
        """What the docstring says of a parameter, with its type if that adds to the schema."""
        text = self._documentation.parameters.get(name, "")
        kind = self._documentation.types.get(name, "")
        lists_choices = any(mark in kind for mark in "{'\"")
        if kind and (lists_choices or self._parameters[name].annotation is Any):
            return f"({kind}) {text}".rstrip()
        return text

    def _round_trip(self, values: dict[str, Any], *, generated: bool) -> JsonObject | None:
        """The values as JSON, if that validates to them again.

        It may not: a validator can change its input, and a default need not be valid.
        """
        stored = {}
        for name, value in values.items():
            with suppress(ValueError):  # a sentinel default, or an object that a validator made
                stored[self._keys[name]] = canonical(value, generated=generated)
        with suppress(Invalid, ToolError, ValueError):
            if self._revalidate(stored).values == values:
                return stored
        return None

    def _revalidate(self, stored: JsonObject) -> Validated:
        """Validate our own JSON. Repair would refuse a generated field that the schema hides."""
        from pydantic_core import to_json

        if self._defaults or self._hides_fields:
            cleaned = clean_json(stored)
            if (values := self._accept(to_json(cleaned))) is not None:
                return Validated(values, cleaned, cleaned)
        return self.validate(stored)

    def _identity(self, values: dict[str, Any], sent: JsonObject) -> JsonObject:
        identity: JsonObject = {}
        for name, value in values.items():
            with suppress(ValueError):  # as in `_round_trip`
                identity |= self._defaults.identity({name: value}, sent)
        return identity

    @cached_property
    def _defaults(self) -> GeneratedDefaults:
        return GeneratedDefaults({} if self._is_plain else self._adapter.core_schema)

    @cached_property
    def _has_iterators(self) -> bool:
        nodes = () if self._is_plain else schema_nodes(self._adapter.core_schema)
        return any(node.get("type") == "generator" for node in nodes)

    @cached_property
    def _hides_fields(self) -> bool:
        return any(map(hides_fields, (p.annotation for p in self._parameters.values())))

    @cached_property
    def _documentation(self) -> Documentation:
        return read_docstring(self._docstring, {*self.names, *self._contexts, *self._withheld})

    @cached_property
    def _adapter(self) -> "TypeAdapter[dict[str, Any]]":
        return _adapter_for(self._parameters.values())

    @cached_property
    def _pydantic_schema(self) -> JsonObject:
        return _schema_of(self._adapter)

    @cached_property
    def _keys(self) -> dict[str, str]:
        """The JSON key of each parameter, which is its alias if it has one."""
        from pydantic.fields import FieldInfo

        return {
            name: sent_as(name, FieldInfo.from_annotation(_field(parameter)))
            for name, parameter in self._parameters.items()
        }

    def _refuse_unsupported(self) -> None:
        """Build the schema now, and name the parameters at fault if that fails."""
        try:
            self._pydantic_schema  # noqa: B018
        except Exception as error:
            unsupported = [name for name, p in self._parameters.items() if not _is_supported(p)]
            cause = str(error).partition("\n")[0].partition(" Set `arbitrary")[0]
            if getattr(error, "code", None) == "typed-dict-version":
                cause = TYPED_DICT_REMEDY
            raise UsageError(
                f"the model cannot supply parameter {', '.join(map(repr, unsupported))}. {cause} "
                "Use a type that JSON can carry, or pass the value by Context or functools.partial."
            ) from error

    def _as_sent(self, sent: JsonObject) -> dict[str, Any] | None:
        # pydantic would take a field that the schema hides. Repair refuses it.
        return None if self._hides_fields else super()._as_sent(sent)

    def _accept(self, encoded: bytes) -> dict[str, Any] | None:
        if self._has_iterators:  # these need the checks in `_repair` and `_check`
            return None
        try:
            return self._adapter.validate_json(encoded, extra="forbid")
        except Exception:  # `_check` reports it
            return None

    def _repair(self, sent: JsonObject) -> RepairedArguments:
        return RepairedArguments(
            sent, self._pydantic_schema, nested=True, check_arrays=self._has_iterators
        )

    def _check(self, repaired: JsonObject) -> dict[str, Any]:
        from pydantic import ValidationError

        errors: list[ErrorDetails] = []
        try:
            values = self._adapter.validate_json(json.dumps(repaired))
            if self._has_iterators:
                for name, value in values.items():
                    if value is not self._parameters[name].default:
                        values[name] = read_iterators(value, [self._keys[name]], errors)
        except ValidationError as error:
            errors = error.errors()
        except ConsumedByValidator as error:
            raise ToolError(str(error), fixable=False) from None
        except Exception as error:  # pydantic lets a validator's other exceptions through
            fault = shorten(f"{type(error).__name__}: {error}", 600)
            raise ToolError(f"The arguments could not be checked. {fault}", fixable=True) from error
        if errors:
            raise Invalid([_problem(found) for found in errors])
        return values


def _as_json(sent: JsonObject) -> JsonObject:
    return {key: canonical(value) for key, value in clean_json(sent).items()}


def _is_supported(parameter: Parameter) -> bool:
    try:
        _schema_of(_adapter_for([parameter]))
    except Exception:
        return False
    return True


def _field(parameter: Parameter, replacements: dict[type, Any] | None = None) -> Any:
    """A parameter's annotation and default, as one pydantic field."""
    from pydantic.fields import Field, FieldInfo

    annotation = iterators_as_generators(for_pydantic(parameter.annotation, replacements))
    default = parameter.default
    if default is parameter.empty:
        return annotation
    if isinstance(default, FieldInfo):
        return Annotated[annotation, default]
    if type(default) in SCALARS:
        return Annotated[annotation, Field(default)]
    # pydantic would copy a default, but a function may compare it with `is`, as with a sentinel.
    shown = _shown_default(default)
    field = Field(default_factory=ConstantFactory(default), json_schema_extra=shown)
    return Annotated[annotation, field]


def _shown_default(default: Any) -> JsonObject:
    try:
        return {"default": simplify(default, strict=True)[0]}
    except ValueError:
        return {}


def _adapter_for(parameters: Iterable[Parameter]) -> "TypeAdapter[dict[str, Any]]":
    """A TypedDict, unlike a model, reserves no names: `_rev` and `model_config` can be keys."""
    from pydantic import TypeAdapter
    from typing_extensions import TypedDict

    define: Any = TypedDict
    replacements: dict[type, Any] = {}
    return TypeAdapter(define("Arguments", {p.name: _field(p, replacements) for p in parameters}))


def _schema_of(adapter: "TypeAdapter[dict[str, Any]]") -> JsonObject:
    schema = adapter.json_schema(schema_generator=_schema_generator())
    for named in (schema, *schema.get("$defs", {}).values()):
        named.pop("title", None)
    return {"type": "object", **schema, "additionalProperties": False}


@cache
def _schema_generator() -> type["GenerateJsonSchema"]:
    from pydantic_core import PydanticSerializationError

    class ToolSchemaGenerator(describing_generator()):  # type: ignore[misc]
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def emit_warning(self, kind: Any, detail: str) -> None:
            """A default that has no JSON form is simply not shown."""

        def encode_default(self, dft: Any) -> Any:
            if isinstance(dft, float) and not math.isfinite(dft):
                raise PydanticSerializationError("not finite")
            return super().encode_default(dft)

    return ToolSchemaGenerator


def _problem(error: "ErrorDetails") -> Problem:
    if error["type"] == "missing":
        return missing(error["loc"])
    choices = re.findall(r"'([^']*)'", str(error.get("ctx", {}).get("expected", "")))
    rule, got = shorten(error["msg"], 500), error["input"]
    kinds = (kind for kind, pattern in _KINDS.items() if re.search(pattern, error["type"]))
    explanation = f"{rule} (got {quote(got)}).{suggestion(got, choices)}"
    return Problem(error["loc"], next(kinds, "invalid"), explanation)
