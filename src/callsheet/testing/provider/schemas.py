"""What providers demand of a tool's JSON Schema."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from callsheet.testing.provider.protocol import Rejected, check_pattern, require
from callsheet.text import JsonObject

_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NESTS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_UNIONS = {"anyOf", "oneOf", "allOf"}
_TYPING = {"type", "$ref", "anyOf", "allOf", "enum", "const"}
_NEVER_STRICT = {
    *("oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
    *("uniqueItems", "contains", "unevaluatedItems", "unevaluatedProperties"),
}
_NOT_STRICT_ON_OPENAI = _NEVER_STRICT | {"allOf", "default"}
_NOT_STRICT_ON_ANTHROPIC = _NEVER_STRICT | {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems"),
}


def check_schema(schema: JsonObject) -> None:
    """The rules of every provider, strict or not."""
    try:
        # Without `$schema` the draft is 2020-12, and nothing is fetched.
        jsonschema_rs.meta.validate({key: schema[key] for key in schema.keys() - {"$schema"}})
    except jsonschema_rs.ValidationError as error:
        raise Rejected(f"Invalid JSON Schema: {error.message}.") from error
    require(schema.get("type") == "object", "The root of a schema must have type 'object'.")
    for node in _nodes(schema):
        if "$ref" in node:
            _resolve(node["$ref"], schema)


def check_anthropic(schema: JsonObject, *, strict: bool) -> None:
    check_schema(schema)
    _check_root(schema, _UNIONS)
    check_pattern(schema.get("properties", ()), r"[a-zA-Z0-9_.-]{1,64}", "property name")
    if strict:
        _check_not_recursive(schema, schema, ())
        for node in _nodes(schema):
            _check_strict(node, _NOT_STRICT_ON_ANTHROPIC)
            require(node.get("minItems", 0) <= 1, "A strict schema's minItems must be 0 or 1.")


def check_anthropic_budget(strict_schemas: Sequence[JsonObject]) -> None:
    nodes = [node for schema in strict_schemas for node in _nodes(schema)]
    fields = [field for node in nodes for field in node.get("properties", {}).values()]
    _check_limit(len(strict_schemas), 20, "strict tools")
    _check_limit(sum(len(_optional(node)) for node in nodes), 24, "optional parameters")
    _check_limit(sum(map(_is_union, fields)), 16, "union parameters")


def check_openai(schema: JsonObject, *, strict: bool) -> None:
    check_schema(schema)
    _check_root(schema, _UNIONS | {"enum", "not"})
    for node in _nodes(schema):
        require("items" in node or not _has_type(node, "array"), "An array schema needs 'items'.")
        if strict:
            _check_strict(node, _NOT_STRICT_ON_OPENAI)
            require(not _optional(node), "A strict schema must require every property.")
            require("$ref" not in node or len(node) == 1, "A strict $ref can have no siblings.")
    if strict:
        _check_openai_size(schema)


def _check_openai_size(schema: JsonObject) -> None:
    nodes = list(_nodes(schema))
    properties = [name for node in nodes for name in node.get("properties", ())]
    values = [value for node in nodes for value in node.get("enum", ())]
    constants = [node["const"] for node in nodes if "const" in node]
    words = [*properties, *values, *constants, *schema.get("$defs", ())]
    _check_limit(len(properties), 5_000, "properties")
    _check_limit(len(values), 1_000, "enum values")
    _check_limit(sum(len(str(word)) for word in words), 120_000, "characters of names and values")
    _check_limit(_depth(schema), 10, "levels of nesting")


def _check_root(schema: JsonObject, refused: set[str]) -> None:
    found = sorted(refused & schema.keys())
    require(not found, f"The root of a schema cannot have {found}.")


def _check_strict(node: JsonObject, refused: set[str]) -> None:
    found = sorted(refused & node.keys())
    require(not found, f"A strict schema cannot have {found}.")
    require(_TYPING & node.keys(), "Every part of a strict schema needs a type.")
    closed = node.get("additionalProperties") is False or not _has_type(node, "object")
    require(closed, "A strict object needs additionalProperties: false.")
    unknown = set(node.get("required", ())) - set(node.get("properties", ()))
    require(not unknown, f"A strict object requires {sorted(unknown)}, which it does not list.")


def _check_not_recursive(schema: JsonObject, root: JsonObject, trail: tuple[str, ...]) -> None:
    for reference in {node["$ref"] for node in _nodes(schema) if "$ref" in node}:
        require(reference not in trail, "A strict schema cannot be recursive.")
        _check_not_recursive(_resolve(reference, root), root, (*trail, reference))


def _check_limit(count: int, limit: int, what: str) -> None:
    require(count <= limit, f"Too many {what}: {count}, and the limit is {limit}.")


def _resolve(reference: str, root: JsonObject) -> Any:
    start, *steps = unquote(reference).split("/")
    require(start == "#", f"The $ref {reference!r} points outside the schema.")
    target: Any = root
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, ValueError) as error:
        raise Rejected(f"The $ref {reference!r} points to nothing.") from error
    return target


def _children(node: JsonObject) -> list[JsonObject]:
    found = [child for key in _MAPS for child in node.get(key, {}).values()]
    for key in _NESTS:
        value = node.get(key)
        found += value if isinstance(value, list) else [value]
    return [child for child in found if isinstance(child, dict)]


def _nodes(node: JsonObject) -> Iterator[JsonObject]:
    yield node
    for child in _children(node):
        yield from _nodes(child)


def _depth(node: JsonObject) -> int:
    return _has_type(node, "object") + max(map(_depth, _children(node)), default=0)


def _has_type(node: JsonObject, name: str) -> bool:
    types = node.get("type")
    return name in types if isinstance(types, list) else name == types


def _optional(node: JsonObject) -> set[str]:
    return set(node.get("properties", ())) - set(node.get("required", ()))


def _is_union(field: JsonObject | bool) -> bool:
    return isinstance(field, dict) and ("anyOf" in field or isinstance(field.get("type"), list))
