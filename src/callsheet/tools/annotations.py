"""Annotations that pydantic would refuse or ignore, and markers that other frameworks put there."""

import dataclasses
import operator
import re
import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, reduce
from inspect import Parameter
from itertools import starmap
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import typing_extensions

from callsheet.text import JsonObject
from callsheet.tools.lazy_values import class_names

if TYPE_CHECKING:
    from pydantic.json_schema import GenerateJsonSchema

TYPED_DICT_REMEDY = "Import TypedDict from typing_extensions, as pydantic needs before Python 3.12."

# The classes by which frameworks say "I supply this": FastAPI's `Depends`, `Header` and `Cookie`,
# LangChain's `InjectedToolArg`, dependency-injector's `Provide`, dishka's `FromDishka` and others.
_INJECTED = re.compile(
    r"\w*Depends|Dependency(Kwarg)?|Inject(ed\w*|able(Type)?)?|Provide|_Marker|_FromComponent"
    r"|Autowired"
)
_INJECTED_FIELDS = frozenset({"Header", "Cookie"})


def injection_marker(parameter: Parameter) -> str | None:
    """The name of a marker that a framework would fill in, on it or on a field of its type."""
    fields = _with_fields(parameter.annotation, parameter.default)
    return next(filter(None, starmap(_marker_among, fields)), None)


def hides_fields(annotation: Any) -> bool:
    """Whether `SkipJsonSchema` keeps any part of this type from the model."""
    extras = (extra for parts, _ in _with_fields(annotation, None) for extra in _extras(parts))
    return any("pydantic.SkipJsonSchema" in class_names(type(extra)) for extra in extras)


def _with_fields(annotation: Any, default: Any) -> Iterator[tuple[list[Any], Any]]:
    """The types inside an annotation, with its default; then the same for each field of those."""
    pending, seen = [(annotation, default)], set[type]()
    while pending:
        annotation, default = pending.pop()
        yield (parts := list(_parts(annotation))), default
        for kind in {part for part in parts if isinstance(part, type)} - seen:
            seen.add(kind)
            pending += _declared_fields(kind)


def _extras(parts: Iterable[Any]) -> list[Any]:
    return [extra for part in parts if get_origin(part) is Annotated for extra in part.__metadata__]


def _declared_fields(kind: Any) -> list[tuple[Any, Any]]:
    """The annotation and default of each field of a model, a dataclass or a `TypedDict`."""
    if fields := getattr(kind, "__pydantic_fields__", None):
        return [(Annotated[f.annotation, f, *f.metadata], f.default) for f in fields.values()]
    if dataclasses.is_dataclass(kind) or typing_extensions.is_typeddict(kind):
        return [(hint, getattr(kind, name, None)) for name, hint in _hints(kind).items()]
    return []


def _marker_among(parts: list[Any], default: Any) -> str | None:
    markers = _extras(parts)
    # A default of the declared type is an ordinary value, whatever its class is called.
    if not any(kind in parts for kind in type(default).__mro__[:-1]):
        markers.append(default)
    for marker in markers:
        kind = marker if isinstance(marker, type) else type(marker)
        names = {base.__name__ for base in kind.__mro__}
        is_request_field = "FieldInfo" in names and names & _INJECTED_FIELDS
        if is_request_field or (
            any(map(_INJECTED.fullmatch, names)) and not issubclass(kind, Enum)
        ):
            return kind.__name__
    return None


def with_real_default(parameter: Parameter) -> Parameter:
    """The parameter with the default inside `typer.Option(False)`, which itself is truthy."""
    if not _is_typer_info(info := parameter.default):
        return parameter
    extras, default = [info], parameter.empty if info.default is ... else info.default
    if info.default_factory:
        from pydantic import Field

        extras.append(Field(default_factory=info.default_factory))
    return parameter.replace(annotation=Annotated[parameter.annotation, *extras], default=default)


def _is_typer_info(extra: Any) -> bool:
    return "typer.ParameterInfo" in class_names(type(extra))


def for_pydantic(annotation: Any, replacements: dict[type, Any] | None = None) -> Any:
    """The annotation with plain text in `Annotated` as a description, and usable `TypedDict`s.

    Args:
        annotation: Any type.
        replacements: The replacement of each `TypedDict` met so far, so that a recursive one ends.
    """
    replacements = {} if replacements is None else replacements
    if sys.version_info < (3, 12) and typing.is_typeddict(annotation):
        return replacements.get(annotation) or _backported_typed_dict(annotation, replacements)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return annotation
    if origin is Annotated:
        from pydantic import Field

        inner, *extras = arguments
        # It goes first, so that a `Field` with a description of its own overrides it.
        described = [Field(description=text)] if (text := _text_in(extras)) else []
        return Annotated[for_pydantic(inner, replacements), *described, *extras]
    converted = tuple(for_pydantic(argument, replacements) for argument in arguments)
    if all(map(operator.is_, converted, arguments)):
        return annotation
    if origin in (Union, UnionType):
        return reduce(operator.or_, converted)
    generic: Any = origin
    return generic[converted[0] if len(converted) == 1 else converted]


@cache
def describing_generator() -> type["GenerateJsonSchema"]:
    """A schema generator that reads `Annotated[str, "text"]` on the fields of classes too."""
    from pydantic.json_schema import GenerateJsonSchema

    class DescribingGenerator(GenerateJsonSchema):
        def model_schema(self, schema: Any) -> JsonObject:
            return _with_field_texts(super().model_schema(schema), schema["cls"])

        def dataclass_schema(self, schema: Any) -> JsonObject:
            return _with_field_texts(super().dataclass_schema(schema), schema["cls"])

        def typed_dict_schema(self, schema: Any) -> JsonObject:
            return _with_field_texts(super().typed_dict_schema(schema), schema.get("cls"))

    return DescribingGenerator


def sent_as(name: str, field: Any) -> str:
    """The key under which the model sends a pydantic field."""
    from pydantic import AliasChoices

    alias = getattr(field, "validation_alias", None)
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _with_field_texts(schema: JsonObject, owner: Any) -> JsonObject:
    fields = getattr(owner, "__pydantic_fields__", {})
    for name, hint in _hints(owner).items():
        described = schema.get("properties", {}).get(sent_as(name, fields.get(name)))
        text = _text_in(_extras(_parts(hint)))
        if text and described is not None and repr(text) not in repr(described):
            described.setdefault("description", text)
    return schema


def _hints(owner: Any) -> dict[str, Any]:
    with suppress(NameError, TypeError):  # pydantic can resolve more names than `typing` can
        return typing.get_type_hints(owner, include_extras=True)
    return {}


def _text_in(extras: Iterable[Any]) -> str:
    texts = (
        extra.help
        if _is_typer_info(extra)
        else getattr(extra, "documentation", extra)  # `Doc("text")`
        for extra in extras
    )
    return " ".join(text for text in texts if isinstance(text, str))


def _parts(annotation: Any, aliases: tuple[Any, ...] = ()) -> Iterator[Any]:
    """The annotation, and every type inside it. `aliases` are those being expanded."""
    yield annotation
    origin, arguments = get_origin(annotation), get_args(annotation)
    alias = origin or annotation
    if type(alias).__name__ == "TypeAliasType" and alias not in aliases:
        yield from _parts(alias.__value__, (*aliases, alias))
    for argument in arguments[:1] if origin is Annotated else arguments:
        yield from _parts(argument, aliases)


def _backported_typed_dict(original: Any, replacements: dict[type, Any]) -> Any:
    """The same class from `typing_extensions`. Its values are plain dicts either way."""
    define: Any = typing_extensions.TypedDict
    replacement = replacements[original] = define(original.__name__, {})
    for name in ("__doc__", "__module__", "__required_keys__", "__optional_keys__", "__total__"):
        setattr(replacement, name, getattr(original, name))
    if config := getattr(original, "__pydantic_config__", None):
        replacement.__pydantic_config__ = config
    hints = typing.get_type_hints(original, None, {original.__name__: original}, True)
    replacement.__annotations__ = {
        name: for_pydantic(hint, replacements) for name, hint in hints.items()
    }
    return replacement
