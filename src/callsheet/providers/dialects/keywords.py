"""JSON Schema keywords: which hold subschemas, which values are valid, and moving them to text."""

import json
import re
from collections.abc import Callable
from typing import Any

from callsheet.text import JsonObject

ANNOTATIONS = frozenset({"title", "description", "default", "examples", "deprecated"})
COMBINATORS = ("anyOf", "oneOf", "allOf")

_SCHEMA_MAPS = ("properties", "patternProperties")
_SCHEMA_LISTS = (*COMBINATORS, "prefixItems")
_INNER = ("items", "additionalProperties", "contains")
_CONDITIONS = ("not", "if", "then", "else")
_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
    list: "array",
    dict: "object",
}
_AMBIGUOUS_SET = re.compile(r"\[\[|--|&&|~~|\|\|")  # regex engines disagree, and Python's warns


def type_of(value: Any) -> str:
    return _TYPES[type(value)]


def types(schema: JsonObject) -> list[str]:
    declared = schema.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def map_children(schema: JsonObject, path: str, visit: Callable[[Any, str], Any]) -> JsonObject:
    """A copy of the schema with `visit(subschema, path)` in place of each subschema.

    The path is extended for properties and items, but not for `anyOf` and the like, which describe
    the same value.
    """
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SCHEMA_MAPS:
            copy[keyword] = {name: visit(child, f"{path}.{name}") for name, child in value.items()}
        elif keyword in _SCHEMA_LISTS:
            here = path if keyword in COMBINATORS else f"{path}[]"
            copy[keyword] = [visit(child, here) for child in value]
        elif keyword in _CONDITIONS:
            copy[keyword] = visit(value, path)
        elif keyword in _INNER and not (keyword == "additionalProperties" and type(value) is bool):
            copy[keyword] = visit(value, f"{path}[]")
    return copy


def move_to_description(schema: JsonObject, keywords: list[str]) -> JsonObject:
    """The schema with these keywords moved to the end of its description."""
    if not keywords:
        return schema
    rules = ", ".join(f"{k}: {json.dumps(schema[k], ensure_ascii=False)}" for k in keywords)
    return append_description(
        {k: value for k, value in schema.items() if k not in keywords}, f"({rules})"
    )


def append_description(schema: JsonObject, remark: str) -> JsonObject:
    return {**schema, "description": f"{schema.get('description', '')} {remark}".lstrip()}


def is_valid(keyword: str, value: Any) -> bool:
    """Whether a keyword may have this value. Its subschemas are not looked at."""
    match keyword:
        case "type":
            names = value if isinstance(value, list) else [value]
            return bool(names) and all(name in _TYPES.values() for name in names)
        case "description" | "title" | "format" | "$ref":
            return isinstance(value, str)
        case "properties":
            return isinstance(value, dict)
        case "required":
            return isinstance(value, list) and all(isinstance(name, str) for name in value)
        case "enum" | "anyOf" | "oneOf" | "allOf" | "prefixItems":
            return isinstance(value, list) and bool(value)
        case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum":
            return type(value) in (int, float)
        case "multipleOf":
            return type(value) in (int, float) and value > 0
        case "pattern":
            return isinstance(value, str) and _is_regex(value)
        case "patternProperties":
            return isinstance(value, dict) and all(map(_is_regex, value))
        case "uniqueItems":
            return isinstance(value, bool)
    return not keyword.startswith(("min", "max")) or (type(value) is int and value >= 0)


def _is_regex(pattern: str) -> bool:
    try:
        return not _AMBIGUOUS_SET.search(pattern) and bool(re.compile(pattern))
    except (re.error, OverflowError, RecursionError):
        return False
