"""Normalizes a schema into "forms": alternatives that each have one type and no union or `$ref`.

`tools.schemas.shapes` is similar, but may allow more than the schema does, which would hide a
narrowing. A form keeps every constraint.
"""

from collections.abc import Callable
from typing import Any

from callsheet.errors import UsageError
from callsheet.text import JsonObject
from callsheet.tools.schemas import resolve

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
KEYWORDS = {
    "null": (),
    "boolean": (),
    "integer": (*LOWER_BOUNDS[:2], *UPPER_BOUNDS[:2]),
    "number": (*LOWER_BOUNDS[:2], *UPPER_BOUNDS[:2]),
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems", "items", "prefixItems"),
    "object": ("minProperties", "maxProperties", "properties", "required", "additionalProperties"),
}
# Keywords that are too hard to compare by meaning, and the types they apply to. Those that act
# together are grouped. A form keeps them under "rules", where they are compared for equality.
_RULES = {
    ("multipleOf",): ("integer", "number"),
    ("pattern",): ("string",),
    ("format",): ("string",),
    ("uniqueItems",): ("array",),
    ("contains", "minContains", "maxContains"): ("array",),
    ("unevaluatedItems",): ("array",),
    ("patternProperties",): ("object",),
    ("propertyNames",): ("object",),
    ("dependencies", "dependentRequired", "dependentSchemas"): ("object",),
    ("unevaluatedProperties",): ("object",),
    ("not",): tuple(KEYWORDS),
    ("if", "then", "else"): tuple(KEYWORDS),
}
_MAX_FORMS = 2_000


def forms(schema: Any, root: JsonObject, following: tuple[str, ...] = ()) -> list[JsonObject]:
    """List a schema's forms. `following` has the references being expanded, to stop at a cycle."""
    if not isinstance(schema, dict):
        return [] if schema is False else forms({}, root)
    parts = [forms(part, root, following) for part in schema.get("allOf", ())]
    for union in ("anyOf", "oneOf"):
        if union in schema:
            parts.append([f for member in schema[union] for f in forms(member, root, following)])
    if (reference := schema.get("$ref")) and reference not in following:
        parts.append(forms(resolve(reference, root), root, (*following, reference)))
    found = [_form(schema, kind) for kind in _types(schema)]
    for part in parts:
        found = [both for form in found for other in part if (both := _intersect(form, other))]
        if len(found) > _MAX_FORMS:
            raise UsageError(f"its unions combine in over {_MAX_FORMS:,} ways. Simplify them.")
    return found


def _types(schema: JsonObject) -> list[str]:
    declared = schema.get("type", [kind for kind in KEYWORDS if kind != "integer"])
    kinds = [declared] if isinstance(declared, str) else declared
    return [*kinds, "null"] if schema.get("nullable") is True else kinds


def _form(schema: JsonObject, kind: str) -> JsonObject:
    form = {key: schema[key] for key in ("enum", *KEYWORDS[kind]) if key in schema}
    if "const" in schema:
        form["enum"] = [schema["const"]]
    groups = (group for group, kinds in _RULES.items() if kind in kinds)
    rules = ({key: schema[key] for key in group if key in schema} for group in groups)
    return form | {"type": kind, "rules": [r for r in rules if r and r != {"uniqueItems": False}]}


def _intersect(form: JsonObject, other: JsonObject) -> JsonObject | None:
    """Return the form that allows what both allow, or `None` if their types are incompatible."""
    if form["type"] != other["type"] and {form["type"], other["type"]} != {"integer", "number"}:
        return None
    shared = {key: _INTERSECTIONS[key](form[key], other[key]) for key in form.keys() & other.keys()}
    return form | other | shared


def _all_of(first: Any, second: Any) -> JsonObject:
    return {"allOf": [first, second]}


# How to combine two values of each keyword so that both hold.
_INTERSECTIONS: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(LOWER_BOUNDS, max),
    **dict.fromkeys(UPPER_BOUNDS, min),
    **dict.fromkeys(("items", "additionalProperties"), _all_of),
    "rules": lambda a, b: [*a, *b],
    "required": lambda a, b: sorted({*a, *b}),
    "type": lambda a, b: a if a == b else "integer",
    "enum": lambda a, b: [value for value in a if value in b],
    "prefixItems": lambda a, b: [*map(_all_of, a, b), *a[len(b) :], *b[len(a) :]],
    "properties": lambda a, b: a | b | {key: _all_of(a[key], b[key]) for key in a if key in b},
}
