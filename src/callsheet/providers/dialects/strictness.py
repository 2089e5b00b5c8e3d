"""Where strict mode would change what a schema means."""

from collections.abc import Iterator
from itertools import permutations

from callsheet.providers.dialects.keywords import ANNOTATIONS, types
from callsheet.text import JsonObject
from callsheet.tools.schemas import is_closed, shapes, takes

_STRUCTURE = frozenset({"properties", "required", "items", "additionalProperties", "$ref"})
_PRESENCE_RULES = frozenset({"not", "maxProperties", "dependentRequired", "propertyNames"})
_MAX_COMPARED = 100


def obstacles(node: JsonObject) -> Iterator[str]:
    """What no strict mode can express in this schema, its subschemas apart."""
    kinds = types(node)
    if "allOf" in node or ("$ref" in node and node.keys() - ANNOTATIONS != {"$ref"}):
        yield "combines schemas that cannot be merged"
    elif "anyOf" in node:
        if "oneOf" in node or _STRUCTURE & node.keys():
            yield "has alternatives beside rules of its own"
    elif not kinds and "$ref" not in node:
        yield "takes a value of any type"
    elif "object" in kinds and not is_closed(node):
        yield "takes keys that it does not list"
    elif "object" in kinds and not node.get("properties", {}).keys() >= {*node.get("required", ())}:
        yield "requires a key that it does not describe"
    elif "array" in kinds and "prefixItems" in node:
        yield "is a tuple"
    elif "array" in kinds and "items" not in node:
        yield "takes items of any type"


def takes_null(schema: JsonObject, document: JsonObject) -> bool:
    return takes(shapes(schema, document), "null")


def default_stands_in(child: JsonObject, parent: JsonObject) -> bool:
    """Whether sending a property's default means the same as omitting it."""
    return "default" in child and not _PRESENCE_RULES & parent.keys()


def confuses_null(union: JsonObject, document: JsonObject) -> bool:
    """Whether a null meant as "omitted" in one alternative could be read by another's rules."""
    forms = shapes(union, document)
    if len(items := _items(forms)) > 1:
        inner = shapes({"anyOf": items}, document)
        if len(_items(inner)) > 1:
            return True
        forms += inner
    objects = [form for form in forms if form.get("properties")]
    return len(objects) > _MAX_COMPARED or any(
        _passes_for(one, other) and _omits(one, document) for one, other in permutations(objects, 2)
    )


def _items(forms: list[JsonObject]) -> list[JsonObject]:
    return [form["items"] for form in forms if "items" in form]


def _passes_for(one: JsonObject, other: JsonObject) -> bool:
    """Whether an object with all the properties of `one` might be valid as `other`."""
    ours, theirs = one["properties"], other["properties"]
    if not ours.keys() >= {*other.get("required", ())}:
        return False
    if other.get("additionalProperties") is False and not theirs.keys() >= ours.keys():
        return False
    tags = {n: ours[n]["const"] for n in one.get("required", ()) if "const" in ours.get(n, ())}
    return all(theirs.get(name, {}).get("const", tag) == tag for name, tag in tags.items())


def _omits(shape: JsonObject, document: JsonObject) -> bool:
    """Whether an object has an optional property, or a nested value that might."""
    return any(
        name not in shape.get("required", ())
        or any("properties" in form or "items" in form for form in shapes(child, document))
        for name, child in shape["properties"].items()
    )
