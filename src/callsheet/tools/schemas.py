"""Inspection of JSON Schemas. A part that cannot be analysed is taken to allow anything."""

from typing import Any
from urllib.parse import unquote

from callsheet.text import JsonObject

_MAX_SHAPES = 256
_MAY_ALLOW_OTHER_KEYS = ("if", "dependencies", "dependentSchemas", "unevaluatedProperties")
_PYTHON_TYPES: dict[str, type] = {"string": str, "null": type(None), "object": dict, "array": list}


def shapes(schema: Any, root: JsonObject, following: tuple[str, ...] = ()) -> list[JsonObject]:
    """Flatten a schema into its alternatives, resolving `$ref`, `anyOf`, `oneOf` and `allOf`.

    Args:
        schema: The schema, or a part of it.
        root: The whole schema, which references point into.
        following: The references being resolved, so that a recursive one ends.
    """
    if not isinstance(schema, dict):
        return [{}]
    parts = [shapes(part, root, following) for part in schema.get("allOf", ())]
    for union in ("anyOf", "oneOf"):
        if union in schema:
            parts.append([s for member in schema[union] for s in shapes(member, root, following)])
    if (reference := schema.get("$ref")) and reference not in following:
        parts.append(shapes(resolve(reference, root), root, (*following, reference)))
    found = [schema]
    for part in parts:
        if len(found) > 1 and len(found) * len(part) > _MAX_SHAPES:
            return [{}]
        found = [_merge(shape, other) for shape in found for other in part]
    return found


def oversize(value: JsonObject | list[Any], *, depth: int, values: int) -> str | None:
    """Describe the size limit that some JSON exceeds, or return `None` if it fits.

    It stops at the limit, so it is quick even if the value contains itself.
    """
    level: list[Any] = [value]
    seen = 0
    for _ in range(depth):
        seen += sum(map(len, level))
        if seen > values:
            return f"it has over {values:,} values"
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list, tuple))
        ]
        if not level:
            return None
    return f"it nests over {depth} levels deep"


def takes(choices: list[JsonObject], kind: str) -> bool:
    """Whether any of these shapes allows a "string", a "null", an "object" or an "array"."""
    return any(_takes(shape, kind) for shape in choices)


def is_closed(shape: JsonObject) -> bool:
    """Whether unknown keys are refused: the schema forbids them, or only lists properties."""
    if "patternProperties" in shape:
        return False
    if "additionalProperties" in shape:
        return shape["additionalProperties"] is False
    return bool(shape.get("properties")) and not any(k in shape for k in _MAY_ALLOW_OTHER_KEYS)


def item_schema(shape: JsonObject, index: int) -> Any:
    """The schema of an array's item at `index`, in any draft. `None` if it has none."""
    items = shape.get("items")
    prefix = items if isinstance(items, list) else shape.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else items


def _takes(shape: JsonObject, kind: str) -> bool:
    if "const" in shape or "enum" in shape:
        values = [shape["const"]] if "const" in shape else shape["enum"]
        return any(isinstance(value, _PYTHON_TYPES[kind]) for value in values)
    declared = shape.get("type", kind)
    return kind in declared if isinstance(declared, list) else kind == declared


def _merge(shape: JsonObject, other: JsonObject) -> JsonObject:
    properties = dict(shape.get("properties", {}))
    for name, schema in other.get("properties", {}).items():
        properties[name] = {"allOf": [properties[name], schema]} if name in properties else schema
    required = [*shape.get("required", ()), *other.get("required", ())]
    return {**shape, **other, "properties": properties, "required": required}


def resolve(reference: str, root: JsonObject) -> Any:
    """The part of `root` that a `$ref` points to. `None` if it is missing or is elsewhere."""
    document, *steps = unquote(reference).split("/")
    target: Any = root if document == "#" else None
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return target
