"""Repairs for the faults that published schemas commonly have. The input is never changed."""

from typing import Any

from callsheet.text import JsonObject

_TYPE_NAMES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "dict": "object",
    "none": "null",
}
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMAS = ("items", "additionalProperties", "not", "if", "then", "else", "contains")


def object_root(schema: JsonObject) -> JsonObject:
    """Give the root a type if it has none, and unwrap a schema mistakenly put in `properties`."""
    inner = schema.get("properties")
    if (
        isinstance(inner, dict)
        and inner.get("type") == "object"
        and isinstance(inner.get("properties"), dict)
    ):
        schema = inner
    return schema if "type" in schema else {"type": "object", **schema}


def repair_schema(schema: Any) -> Any:
    """Rewrite older drafts' forms and other languages' type names as draft 2020-12."""
    if isinstance(schema, str):
        schema = {"type": schema}
    if not isinstance(schema, dict):
        return schema
    repaired = {
        keyword: value
        for keyword, value in schema.items()
        if keyword != "$schema" and (value is not None or keyword in ("const", "default"))
    }
    for step in (_repair_type, _repair_required, _repair_bounds, _repair_tuple, _repair_children):
        step(repaired)
    if not isinstance(repaired.get("examples", []), list):
        repaired["examples"] = [repaired["examples"]]
    return repaired


def _repair_type(schema: JsonObject) -> None:
    declared = schema.pop("type", "any")
    given = [str(name).lower() for name in (declared if isinstance(declared, list) else [declared])]
    names = list(dict.fromkeys(_TYPE_NAMES.get(name, name) for name in given))
    if "any" not in names:
        schema["type"] = names[0] if len(names) == 1 else names


def _repair_required(schema: JsonObject) -> None:
    """Draft 3 marked each property as required or not."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    properties, listed = schema.get("properties"), schema.get("required", [])
    if isinstance(properties, dict) and isinstance(listed, list):
        marked = [
            name
            for name, child in properties.items()
            if isinstance(child, dict) and child.get("required") is True
        ]
        schema["required"] = list(dict.fromkeys([*map(str, listed), *marked]))


def _repair_bounds(schema: JsonObject) -> None:
    """Draft 4 made a bound exclusive with a flag."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _repair_tuple(schema: JsonObject) -> None:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", True)


def _repair_children(schema: JsonObject) -> None:
    for keyword, value in schema.items():
        if keyword in _SCHEMAS:
            schema[keyword] = repair_schema(value)
        elif keyword in _SCHEMA_LISTS and isinstance(value, list):
            schema[keyword] = [repair_schema(child) for child in value]
        elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
            schema[keyword] = {name: repair_schema(child) for name, child in value.items()}
