"""Normalizes any schema, however old or faulty, to valid draft 2020-12 with flat `$defs`."""

import json
from itertools import islice
from typing import Any

from callsheet.providers.dialects.keywords import (
    ANNOTATIONS,
    COMBINATORS,
    append_description,
    is_valid,
    map_children,
    move_to_description,
    types,
)
from callsheet.text import JsonObject, digest
from callsheet.tools.names import legal_name
from callsheet.tools.schema_repair import object_root, repair_schema
from callsheet.tools.schemas import is_closed, oversize, resolve, shapes

MAX_DEPTH = 100
MAX_VALUES = 50_000
MAX_CHARS = 1_000_000
ROOT = "$"
DEFS = "#/$defs/"

_OUTLINE_PROPERTIES = 1_000
_OUTLINE_CHARS = 500
_METADATA = frozenset({"$defs", "definitions", "$id", "id", "$anchor", "$comment", "discriminator"})

# Keywords whose meaning depends on their neighbours.
_GROUPS = (
    {"items", "prefixItems"},
    {"if", "then", "else"},
    {"contains", "minContains", "maxContains"},
)
_MAX_FORMS = 256
_REFUSED_AT_ROOT = (*COMBINATORS, "enum", "const", "not")


class Unusable(Exception):
    """A schema that cannot be sent as it is, with the reason."""


class NormalForm:
    """A schema whose `root` is a plain object, and whose references all point to `definitions`.

    Attributes:
        names: Every property name in it.
        notes: What had to be changed.
        obstacles: Reasons why it cannot be strict.
        recursive: The references that close a cycle, as (the definition that has one, its target).
    """

    def __init__(self, source: Any) -> None:
        self.definitions: JsonObject = {}
        self.names: set[str] = set()
        self.recursive: set[tuple[str, str]] = set()
        self.notes: list[str] = []
        self.obstacles: list[str] = []
        self._source = object_root(_bounded_copy(source))
        self._keys: dict[str, str] = {}  # by reference
        self._open: dict[str, str] = {}  # the definitions being read, with the path into each
        self._sizes: dict[str, int] = {}
        self._size = 0  # in subschemas, as if references were written out
        self._ancestors: list[JsonObject] = []
        self.root = self._read_root()

    def _read_root(self) -> JsonObject:
        source = repair_schema(self._source)
        if is_valid("type", source.get("type")) and "object" not in types(source):
            raise Unusable("its arguments are not an object")
        root = self._visit({**source, "type": "object"}, ROOT)
        if "$ref" in root:
            root = {**root, "allOf": [*root.get("allOf", ()), {"$ref": root["$ref"]}]}
            del root["$ref"]
        if any(keyword in root for keyword in COMBINATORS):
            self.obstacles.append(f"{ROOT} has alternatives, which are sent as one object")
        return _flat_root(root, self.definitions)

    def _visit(self, schema: Any, path: str) -> JsonObject:
        self._grow(1)
        if len(self._ancestors) >= MAX_DEPTH:
            raise Unusable(f"its references nest over {MAX_DEPTH} levels deep")
        valid = self._valid(schema, path)
        # A schema met inside itself is recursive, and merging it again would never end.
        node = valid if valid in self._ancestors else self._merged(valid, path)
        self._ancestors.append(valid)
        node = map_children(node, path, self._visit)
        if "required" in node:
            node["required"] = list(dict.fromkeys(node["required"]))
        self.names.update(node.get("properties", ()), node.get("required", ()))
        if "$ref" in node:
            node = self._linked(node, path)
        self._ancestors.pop()
        return node

    def _valid(self, schema: Any, path: str) -> JsonObject:
        if isinstance(schema, bool):
            return {} if schema else {"not": {}}
        if not isinstance(schema, dict):
            self.notes.append(f"{path} is not a schema, so any value is allowed")
            return {}
        node = {keyword: value for keyword, value in schema.items() if keyword not in _METADATA}
        faulty = [keyword for keyword, value in node.items() if not is_valid(keyword, value)]
        if faulty:
            self.notes.append(f"{path}: cannot send {', '.join(faulty)} as given")
        if "patternProperties" in faulty:
            node["additionalProperties"] = True
        return move_to_description(node, faulty)

    def _merged(self, node: JsonObject, path: str, seen: tuple[str, ...] = ()) -> JsonObject:
        """The node with its `allOf`, and any `$ref` with siblings, merged in where possible."""
        if "allOf" not in node and ("$ref" not in node or node.keys() - ANNOTATIONS == {"$ref"}):
            return node
        merged: JsonObject | None = {k: v for k, v in node.items() if k not in ("allOf", "$ref")}
        parts = [*node.get("allOf", ()), *([{"$ref": node["$ref"]}] if "$ref" in node else ())]
        alone = len(parts) == 1 and node.keys() - ANNOTATIONS == {"allOf"}
        for part in parts:
            valid = self._valid(part, path)
            expanded = (
                self._merged(valid, path, seen) if alone else self._inlined(valid, path, seen)
            )
            merged = None if merged is None else _intersection(merged, expanded)
        return node if merged is None else merged

    def _inlined(self, part: JsonObject, path: str, seen: tuple[str, ...]) -> JsonObject:
        self._grow(1)
        reference = part.get("$ref", "")
        target = resolve(reference, self._source)
        if target is None or part.keys() - ANNOTATIONS != {"$ref"}:
            return self._merged(part, path, seen)
        if reference in seen or self._keys.get(reference) in self._open or len(seen) > MAX_DEPTH:
            return part
        return self._inlined(self._valid(repair_schema(target), path), path, (*seen, reference))

    def _linked(self, node: JsonObject, path: str) -> JsonObject:
        reference = node.pop("$ref")
        target = resolve(reference, self._source)
        key = self._key(reference)
        if target is None or self._open.get(key) == path:
            self.notes.append(f"{path}: the reference {reference!r} leads nowhere")
            return append_description(node, f"(See {reference}.)")
        if key in self._open:
            self.recursive.add((next(reversed(self._open)), key))
        elif key in self.definitions:
            self._grow(self._sizes[key])
        else:
            before, self._open[key] = self._size, path
            self.definitions[key] = self._visit(repair_schema(target), path)
            self._sizes[key] = self._size - before
            del self._open[key]
        return {**node, "$ref": DEFS + key}

    def _key(self, reference: str) -> str:
        if reference not in self._keys:
            key = legal_name(reference.rpartition("/")[2].lstrip("#") or "root")
            taken = key in self.definitions or key in self._open
            self._keys[reference] = f"{key}_{digest(reference)[:8]}" if taken else key
        return self._keys[reference]

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_VALUES:
            raise Unusable(f"its references expand to over {MAX_VALUES:,} schemas")


def outline(source: Any) -> Any:
    """The fallback for an unusable schema: only the top-level types and descriptions."""
    if not isinstance(source, dict):
        return source
    root = object_root(source)
    listed, required = root.get("properties"), root.get("required")
    first = islice(listed.items(), _OUTLINE_PROPERTIES) if isinstance(listed, dict) else ()
    properties = {name: _type_and_description(child) for name, child in first}
    names = {name for name in required if isinstance(name, str)} if type(required) is list else ()
    return {
        **_type_and_description(root),
        "properties": properties,
        "required": [name for name in properties if name in names],
        "additionalProperties": True,
    }


def _type_and_description(schema: Any) -> JsonObject:
    keywords = ("type", "description") if isinstance(schema, dict) else ()
    return {k: schema[k][:_OUTLINE_CHARS] for k in keywords if isinstance(schema.get(k), str)}


def _bounded_copy(source: Any) -> JsonObject:
    if not isinstance(source, dict):
        raise Unusable("it is not a JSON object")
    if fault := oversize(source, depth=MAX_DEPTH, values=MAX_VALUES):
        raise Unusable(fault)
    return _as_json(source)


def _as_json(source: JsonObject) -> JsonObject:
    try:
        text = json.dumps(source, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise Unusable(f"it is not JSON ({error})") from error
    if len(text) > MAX_CHARS:
        raise Unusable(f"it has over {MAX_CHARS:,} characters")
    copy: JsonObject = json.loads(text, parse_constant=str)  # NaN cannot be sent as a number
    return copy


def _intersection(first: JsonObject, second: JsonObject) -> JsonObject | None:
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


def _flat_root(root: JsonObject, definitions: JsonObject) -> JsonObject:
    """Flatten a union at the root, which providers refuse, into one object.

    It has the properties of every alternative, and the original rule goes into its description.
    """
    flat = move_to_description(root, [keyword for keyword in _REFUSED_AT_ROOT if keyword in root])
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
    properties = {name: _property_union(name, forms) for name in names}
    return {**flat, "properties": properties or root.get("properties", {}), "required": required}


def _constrains_keys_of(schema: JsonObject, other: JsonObject) -> bool:
    if schema.get("additionalProperties", True) is True:
        return False
    listed = schema.get("properties", {})
    return "patternProperties" in other or any(n not in listed for n in other.get("properties", ()))


def _property_union(name: str, forms: list[JsonObject]) -> JsonObject:
    options: list[JsonObject] = []
    for form in forms:
        if name in form["properties"] or name in form["required"] or not is_closed(form):
            option = form["properties"].get(name, {})
            if option not in options:
                options.append(option)
    return options[0] if len(options) == 1 else {"anyOf": options}
