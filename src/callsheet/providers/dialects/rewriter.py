"""Rewrites a normalized schema into a provider's grammar, and finds what prevents strict mode."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

from callsheet.providers.dialects.keywords import (
    ANNOTATIONS,
    append_description,
    map_children,
    move_to_description,
    type_of,
    types,
)
from callsheet.providers.dialects.normal import DEFS, ROOT, NormalForm
from callsheet.providers.dialects.table import Grammar
from callsheet.text import JsonObject
from callsheet.tools.schemas import is_closed, shapes, takes

_STRUCTURE = frozenset({"properties", "required", "items", "additionalProperties", "$ref"})
_PRESENCE_RULES = frozenset({"not", "maxProperties", "dependentRequired", "propertyNames"})
_MAX_COMPARED = 100


class Rewrite:
    """The rewritten `schema`, with `notes` on the changes. It is unusable if it has `obstacles`.

    A rewrite accepts everything that the original does, and maybe more. That is safe because calls
    are validated against the original.
    """

    def __init__(self, form: NormalForm, grammar: Grammar, aliases: Mapping[str, str]) -> None:
        self.notes: list[str] = []
        self.obstacles = list(form.obstacles) if grammar.strict else []
        self._form = form
        self._document = {"$defs": form.definitions}
        self._grammar = grammar
        self._aliases = aliases
        self._current_definition = ROOT
        self.schema = self._visit(form.root, ROOT)
        for key, definition in form.definitions.items():
            self._current_definition = key
            self.schema.setdefault("$defs", {})[key] = self._visit(definition, key)
        if not grammar.references:
            self._definitions = self.schema.pop("$defs", {})
            self.schema = self._written_out(self.schema, ROOT)

    def _written_out(self, node: JsonObject, path: str) -> JsonObject:
        """The node with each reference replaced by its definition. Cycles are already cut."""
        node = map_children(node, path, self._written_out)
        if "$ref" not in node:
            return node
        key = node["$ref"].removeprefix(DEFS)
        target = self._written_out(self._definitions[key], key)
        if any(key == repeated for _, repeated in self._form.recursive):
            target = append_description(target, f"(This form is called {key}.)")
        rest = {k: v for k, v in node.items() if k not in ("$ref", "description")}
        merged = {**rest, **target} if rest.keys() <= ANNOTATIONS else {**rest, "anyOf": [target]}
        return append_description(merged, node["description"]) if "description" in node else merged

    def _visit(self, source: JsonObject, path: str) -> JsonObject:
        node = self._translated(source)
        if self._grammar.strict:
            self.obstacles += [f"{path} {reason}" for reason in _strict_obstacles(node)]
            if "anyOf" in node:
                node.pop("type", None)
        node = map_children(self._without_refused(node, path), path, self._visit)
        if "array" in types(node):
            node.setdefault("items", {})
        if "object" in types(node):
            self._complete_object(node)
        if self._grammar.requires_all:
            self._require_all(node, source, path)
        if self._aliases:
            self._rename(node)
        return self._reference(node, path) if "$ref" in node else node

    def _translated(self, source: JsonObject) -> JsonObject:
        """A copy, with keywords that the grammar lacks replaced by equivalents that it has."""
        node = dict(source)
        if "oneOf" in node and "anyOf" not in node:
            node = append_description(node, "(Must fit exactly one alternative.)")
            node["anyOf"] = node.pop("oneOf")
        if "const" in node and "const" not in self._grammar.keywords:
            node["enum"] = [node.pop("const")]
        if "type" not in node and (values := _literals(node)):
            kinds = list(dict.fromkeys(map(type_of, values)))
            node["type"] = kinds[0] if len(kinds) == 1 else kinds
        return node

    def _without_refused(self, node: JsonObject, path: str) -> JsonObject:
        refused = [keyword for keyword, value in node.items() if not self._allows(keyword, value)]
        if "patternProperties" in refused and "additionalProperties" in node:
            refused.append("additionalProperties")  # left alone, it would forbid those keys
        if refused:
            self.notes.append(f"{path}: {', '.join(refused)} moved into the description")
        return move_to_description(node, refused)

    def _allows(self, keyword: str, value: Any) -> bool:
        grammar = self._grammar
        if keyword not in grammar.keywords:
            return False
        if keyword in grammar.values:
            return value in grammar.values[keyword]
        items = value if keyword == "enum" else [value]
        kinds = grammar.enum_types if keyword in ("enum", "const") else None
        if kinds and any(type_of(item) not in kinds for item in items):
            return False
        pattern = grammar.patterns.get(keyword)
        return not pattern or all(pattern.fullmatch(str(item)) for item in items)

    def _complete_object(self, node: JsonObject) -> None:
        if self._grammar.strict:
            node["additionalProperties"] = False
        elif "properties" not in node:
            node.setdefault("additionalProperties", True)  # some servers default to false
        properties = node.setdefault("properties", {})
        others = node.get("additionalProperties")
        for name in node.get("required", ()):
            if name not in properties and "patternProperties" not in node:
                properties[name] = others if isinstance(others, dict) else {}

    def _require_all(self, node: JsonObject, source: JsonObject, path: str) -> None:
        """Make every property required, as OpenAI's strict mode demands.

        An optional property becomes nullable, and null then means "omitted". If it is nullable
        already, it needs a default that the model can send instead.
        """
        if "anyOf" in node and _null_is_ambiguous(source, self._document):
            self.obstacles.append(f"{path} has alternatives too alike to tell null from omitted")
        if "properties" not in node:
            return
        required = set(node.get("required", ()))
        for name, child in source.get("properties", {}).items():
            if name in required:
                continue
            if not _takes_null(child, self._document):
                node["properties"][name] = _or_null(node["properties"][name])
            elif not _default_equals_omitted(child, source):
                self.obstacles.append(f"{path}.{name} may be null or omitted, and the two differ")
        node["required"] = list(node["properties"])

    def _rename(self, node: JsonObject) -> None:
        aliases = self._aliases
        if "required" in node:
            node["required"] = [aliases.get(name, name) for name in node["required"]]
        if "properties" in node:
            node["properties"] = {
                aliases.get(name, name): self._named(schema, name) if name in aliases else schema
                for name, schema in node["properties"].items()
            }

    def _named(self, schema: JsonObject, name: str) -> JsonObject:
        """A renamed property. Its alias may say nothing, as for a name in another script."""
        if name.isascii():
            return schema
        if "$ref" in schema and not self._grammar.ref_siblings:
            schema = {"anyOf": [schema]}
        return append_description(schema, f"(Its name is {name}.)")

    def _reference(self, node: JsonObject, path: str) -> JsonObject:
        rest = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
        key = node["$ref"].removeprefix(DEFS)
        if not self._grammar.recursion and (self._current_definition, key) in self._form.recursive:
            if self._grammar.strict:
                self.obstacles.append(f"{path} is recursive")
            self.notes.append(f"{path}: recursion moved into the description")
            return append_description(rest, f"(Has the same form as {key}.)")
        if rest and not self._grammar.ref_siblings:
            return {**rest, "anyOf": [{"$ref": node["$ref"]}]}
        return node


def _literals(node: JsonObject) -> list[Any]:
    return [node["const"]] if "const" in node else node.get("enum", [])


def _or_null(schema: JsonObject) -> JsonObject:
    labels: JsonObject = {
        keyword: schema[keyword] for keyword in ("title", "description") if keyword in schema
    }
    rules = {keyword: value for keyword, value in schema.items() if keyword not in labels}
    members = rules["anyOf"] if rules.keys() == {"anyOf"} else [rules]
    return {**labels, "anyOf": [*members, {"type": "null"}]}


def _strict_obstacles(node: JsonObject) -> Iterator[str]:
    """Reasons why no strict mode can express this schema. Subschemas are not checked."""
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


def _takes_null(schema: JsonObject, document: JsonObject) -> bool:
    return takes(shapes(schema, document), "null")


def _default_equals_omitted(child: JsonObject, parent: JsonObject) -> bool:
    """Whether sending a property's default means the same as omitting it."""
    return "default" in child and not _PRESENCE_RULES & parent.keys()


def _null_is_ambiguous(union: JsonObject, document: JsonObject) -> bool:
    """Whether a null meant as "omitted" in one alternative could be read by another's rules."""
    forms = shapes(union, document)
    if len(items := _items(forms)) > 1:
        inner = shapes({"anyOf": items}, document)
        if len(_items(inner)) > 1:
            return True
        forms += inner
    objects = [form for form in forms if form.get("properties")]
    return len(objects) > _MAX_COMPARED or any(
        _may_match(one, other) and _has_optional(one, document)
        for one, other in permutations(objects, 2)
    )


def _items(forms: list[JsonObject]) -> list[JsonObject]:
    return [form["items"] for form in forms if "items" in form]


def _may_match(one: JsonObject, other: JsonObject) -> bool:
    """Whether an object with all the properties of `one` might be valid as `other`."""
    ours, theirs = one["properties"], other["properties"]
    if not ours.keys() >= {*other.get("required", ())}:
        return False
    if other.get("additionalProperties") is False and not theirs.keys() >= ours.keys():
        return False
    tags = {n: ours[n]["const"] for n in one.get("required", ()) if "const" in ours.get(n, ())}
    return all(theirs.get(name, {}).get("const", tag) == tag for name, tag in tags.items())


def _has_optional(shape: JsonObject, document: JsonObject) -> bool:
    """Whether an object has an optional property, or a nested value that might."""
    return any(
        name not in shape.get("required", ())
        or any("properties" in form or "items" in form for form in shapes(child, document))
        for name, child in shape["properties"].items()
    )
