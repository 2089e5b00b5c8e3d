"""JSON Schemas as Python types."""

import builtins
import json
import keyword
import re
from typing import Any

from callsheet.text import JsonObject
from callsheet.tools.names import legal_name
from callsheet.tools.schemas import resolve

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_TYPE_NAMES = {*_SCALARS.values(), "list", "dict", "Any", "Literal", "NotRequired", "TypedDict"}
_GLOBALS = {*vars(builtins), *_TYPE_NAMES, "ToolError", "asyncio"}
_CONSTRAINT = re.compile("format|pattern|multipleOf|(min|max|exclusive).+")
_MAX_DEPTH = 12


def identifier(name: str, taken: set[str]) -> str:
    """A Python name like `name` that is not in `taken`. It is added to `taken`."""
    spelling = legal_name(name).replace("-", "_").lstrip("_")
    if not spelling[:1].isalpha():
        spelling = f"n{spelling}"
    while spelling in taken or keyword.iskeyword(spelling):
        spelling += "_"
    taken.add(spelling)
    return spelling


def fields(schema: JsonObject) -> dict[str, JsonObject]:
    """An object's properties. One that is `true` or malformed may be anything."""
    properties = schema.get("properties")
    items = properties.items() if isinstance(properties, dict) else ()
    return {key: field if isinstance(field, dict) else {} for key, field in items}


def is_required(key: str, schema: JsonObject) -> bool:
    required = schema.get("required")
    return isinstance(required, list) and key in required


def comment(schema: JsonObject) -> str:
    """An end-of-line comment with a schema's description, constraints and default."""
    rules = [f"{key}={json.dumps(schema[key])}" for key in schema if _CONSTRAINT.fullmatch(key)]
    if schema.get("default") is not None:
        rules.append(f"default={json.dumps(schema['default'])}")
    words = " ".join([str(schema.get("description") or ""), *rules]).split()
    return f"  # {' '.join(words)}" if words else ""


class Annotations:
    """Writes types, and gathers the classes that they name. What it cannot express is `Any`."""

    def __init__(self) -> None:
        self.taken = set(_GLOBALS)
        self.classes: list[str] = []
        self._names: dict[str, str] = {}

    def of(self, schema: Any, root: JsonObject, hint: str, depth: int = 0) -> str:
        """The annotation for a part of `root`. `hint` names any class that has no title."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return "Any"
        if isinstance(reference := schema.get("$ref"), str):
            return self.of(resolve(reference, root), root, reference.split("/")[-1], depth + 1)
        if literal := _literal(schema):
            return literal
        if options := _options(schema):
            types = dict.fromkeys(self.of(option, root, hint, depth + 1) for option in options)
            return "Any" if "Any" in types else " | ".join(types)
        if schema.get("type") == "array":
            items = None if "prefixItems" in schema else schema.get("items")
            return f"list[{self.of(items, root, hint, depth + 1)}]"
        if schema.get("type") == "object":
            return self._object(schema, root, hint, depth + 1)
        return _SCALARS.get(str(schema.get("type")), "Any")

    def _object(self, schema: JsonObject, root: JsonObject, hint: str, depth: int) -> str:
        others = schema.get("additionalProperties")
        if not fields(schema):
            return f"dict[str, {self.of(others, root, hint, depth)}]"
        if others or "patternProperties" in schema:
            return "dict[str, Any]"
        # The same reference means another thing under other definitions.
        text = json.dumps(schema)
        key = text + (json.dumps(root) if '"$ref"' in text else "")
        if key not in self._names:
            words = re.split(r"[\W_]+", str(schema.get("title") or hint))
            name = identifier("".join(word[:1].upper() + word[1:] for word in words), self.taken)
            self._names[key] = name  # before its fields, which may refer to it
            self.classes.append(self._class(name, schema, root, depth))
        return self._names[key]

    def _class(self, name: str, schema: JsonObject, root: JsonObject, depth: int) -> str:
        is_plain = all(identifier(key, set(_TYPE_NAMES)) == key for key in fields(schema))
        lines = []
        for key, field in fields(schema).items():
            kind = self.of(field, root, key, depth)
            kind = kind if is_required(key, schema) else f"NotRequired[{kind}]"
            entry = f"{key}: {kind}" if is_plain else f"{key!r}: {kind},"
            lines.append(f"    {entry}{comment(field)}")
        if is_plain:
            return "\n".join([f"class {name}(TypedDict):", *lines])
        return "\n".join([f"{name} = TypedDict({name!r}, {{", *lines, "})"])


def _literal(schema: JsonObject) -> str | None:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list) and values and all(isinstance(v, str | int | None) for v in values):
        return f"Literal[{', '.join(map(repr, values))}]"
    return None


def _options(schema: JsonObject) -> list[Any]:
    """The members of a union."""
    if isinstance(kinds := schema.get("type"), list):
        return [{**schema, "type": kind} for kind in kinds]
    options = schema.get("anyOf") or schema.get("oneOf")
    return options if isinstance(options, list) and kinds is None else []
