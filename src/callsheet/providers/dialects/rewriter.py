"""The one rewriter: a schema in normal form, said in a provider's grammar."""

from collections.abc import Mapping
from typing import Any

from callsheet.providers.dialects import strictness
from callsheet.providers.dialects.keywords import described, map_children, remarked, type_of, types
from callsheet.providers.dialects.normal import DEFS, ROOT, NormalForm
from callsheet.providers.dialects.table import Grammar
from callsheet.text import JsonObject


class Rewrite:
    """The rewritten `schema`, with `notes` on the changes. It is void if there are `obstacles`.

    A rewrite accepts all that the original does; the original is what calls are checked against.
    """

    def __init__(self, form: NormalForm, grammar: Grammar, aliases: Mapping[str, str]) -> None:
        self.notes: list[str] = []
        self.obstacles = list(form.obstacles) if grammar.strict else []
        self._form = form
        self._document = {"$defs": form.definitions}
        self._grammar = grammar
        self._aliases = aliases
        self._within = ROOT
        self.schema = self._visit(form.root, ROOT)
        for key, definition in form.definitions.items():
            self._within = key
            self.schema.setdefault("$defs", {})[key] = self._visit(definition, key)

    def _visit(self, source: JsonObject, path: str) -> JsonObject:
        node = self._translated(source)
        if self._grammar.strict:
            self.obstacles += [f"{path} {reason}" for reason in strictness.obstacles(node)]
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
        """A copy, with keywords that the grammar lacks put as ones that it has."""
        node = dict(source)
        if "oneOf" in node and "anyOf" not in node:
            node = remarked(node, "(Must fit exactly one alternative.)")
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
            refused.append("additionalProperties")  # alone, it would shut out the matching keys
        if refused:
            self.notes.append(f"{path}: {', '.join(refused)} moved into the description")
        return described(node, refused)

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
            node.setdefault("additionalProperties", True)  # some servers take silence for "none"
        properties = node.setdefault("properties", {})
        others = node.get("additionalProperties")
        for name in node.get("required", ()):
            if name not in properties and "patternProperties" not in node:
                properties[name] = others if isinstance(others, dict) else {}

    def _require_all(self, node: JsonObject, source: JsonObject, path: str) -> None:
        """Let null stand for "omitted". Where null is a value, the default must stand for it."""
        if "anyOf" in node and strictness.confuses_null(source, self._document):
            self.obstacles.append(f"{path} has alternatives too alike to tell null from omitted")
        if "properties" not in node:
            return
        required = set(node.get("required", ()))
        for name, child in source.get("properties", {}).items():
            if name in required:
                continue
            if not strictness.takes_null(child, self._document):
                node["properties"][name] = _or_null(node["properties"][name])
            elif not strictness.default_stands_in(child, source):
                self.obstacles.append(f"{path}.{name} may be null or omitted, and the two differ")
        node["required"] = list(node["properties"])

    def _rename(self, node: JsonObject) -> None:
        aliases = self._aliases
        if "required" in node:
            node["required"] = [aliases.get(name, name) for name in node["required"]]
        if "properties" in node:
            node["properties"] = {aliases.get(n, n): s for n, s in node["properties"].items()}

    def _reference(self, node: JsonObject, path: str) -> JsonObject:
        rest = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
        key = node["$ref"].removeprefix(DEFS)
        if not self._grammar.recursion and (self._within, key) in self._form.recursive:
            if self._grammar.strict:
                self.obstacles.append(f"{path} is recursive")
            self.notes.append(f"{path}: recursion moved into the description")
            return remarked(rest, f"(Has the same form as {key}.)")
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
