"""Several schemas as one: exactly for `allOf`, and generously for a union at the root."""

from callsheet.providers.dialects.keywords import ANNOTATIONS, COMBINATORS, described
from callsheet.text import JsonObject
from callsheet.tools.schemas import is_closed, shapes

# Keywords whose meaning depends on their neighbours.
_GROUPS = (
    {"items", "prefixItems"},
    {"if", "then", "else"},
    {"contains", "minContains", "maxContains"},
)
_MAX_FORMS = 256
_REFUSED_AT_ROOT = (*COMBINATORS, "enum", "const", "not")


def intersection(first: JsonObject, second: JsonObject) -> JsonObject | None:
    """One schema that means the same as both together, if there is a simple one."""
    if _constrains_keys_of(first, second) or _constrains_keys_of(second, first):
        return None
    if any(group & first.keys() and group & second.keys() for group in _GROUPS):
        return None
    merged = {**second, **first}
    for keyword, value in second.items():
        if merged[keyword] == value or keyword in ANNOTATIONS:
            continue
        if keyword == "required":
            merged[keyword] = [*first[keyword], *value]
        elif keyword == "properties":
            shared = {n: {"allOf": [s, value[n]]} for n, s in first[keyword].items() if n in value}
            merged[keyword] = {**first[keyword], **value, **shared}
        else:
            return None
    return merged


def flat_root(root: JsonObject, definitions: JsonObject) -> JsonObject:
    """A plain object with the properties of all the root's alternatives, and the rule in words."""
    flat = described(root, [keyword for keyword in _REFUSED_AT_ROOT if keyword in root])
    if not any(keyword in root for keyword in COMBINATORS):
        return flat
    forms = shapes(root, {"$defs": definitions})
    if len(forms) > _MAX_FORMS:
        return flat
    names = dict.fromkeys(name for form in forms for name in form.get("properties", ()))
    required = [
        name
        for name in dict.fromkeys(forms[0].get("required", ()))
        if all(name in form.get("required", ()) for form in forms)
    ]
    properties = {name: _in_any(name, forms) for name in names} or root.get("properties", {})
    return {**flat, "properties": properties, "required": required}


def _constrains_keys_of(schema: JsonObject, other: JsonObject) -> bool:
    if schema.get("additionalProperties", True) is True:
        return False
    listed = schema.get("properties", {})
    return "patternProperties" in other or any(n not in listed for n in other.get("properties", ()))


def _in_any(name: str, forms: list[JsonObject]) -> JsonObject:
    options: list[JsonObject] = []
    for form in forms:
        if name in form["properties"] or name in form["required"] or not is_closed(form):
            option = form["properties"].get(name, {})
            if option not in options:
                options.append(option)
    return options[0] if len(options) == 1 else {"anyOf": options}
