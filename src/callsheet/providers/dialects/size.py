"""The quantities that strict modes limit."""

from collections import Counter
from collections.abc import Mapping

from callsheet.providers.dialects.keywords import types
from callsheet.providers.dialects.normal import DEFS, MAX_VALUES
from callsheet.text import JsonObject

_LONG_ENUM = 250


def measure(schema: JsonObject) -> Counter[str]:
    """The size of one strict tool. A shared definition counts each time that it is used."""
    size = Counter({"strict tools": 1})
    definitions = schema.get("$defs", {})
    size["characters of names and values"] = sum(map(len, definitions))
    pending: list[tuple[JsonObject, int, tuple[str, ...]]] = [(schema, 0, ())]
    while pending and size["subschemas"] <= MAX_VALUES:  # cycles multiply the ways to a definition
        size["subschemas"] += 1
        node, level, following = pending.pop()
        _count(node, size)
        children = [*node.get("anyOf", ()), *node.get("properties", {}).values()]
        if "items" in node:
            children.append(node["items"])
        if "properties" in node or "items" in node:
            level += 1
            size["levels"] = max(size["levels"], level)
        pending += [(child, level, following) for child in children]
        if (key := node.get("$ref", "").removeprefix(DEFS)) and key not in following:
            pending.append((definitions[key], level, (*following, key)))
    return size


def excess(size: Counter[str], limits: Mapping[str, int]) -> list[str]:
    limits = {**limits, "subschemas": MAX_VALUES}
    return [f"{limit:,} {name}" for name, limit in limits.items() if size[name] > limit]


def _count(node: JsonObject, size: Counter[str]) -> None:
    if "anyOf" in node or len(types(node)) > 1:
        size["unions"] += 1
    if properties := node.get("properties"):
        size["properties"] += len(properties)
        size["optional properties"] += len(properties.keys() - node.get("required", ()))
        size["characters of names and values"] += sum(map(len, properties))
    if values := node.get("enum"):
        characters = sum(len(str(value)) for value in values)
        size["enum values"] += len(values)
        size["characters of names and values"] += characters
        if len(values) > _LONG_ENUM:
            size["characters in long enums"] += characters
