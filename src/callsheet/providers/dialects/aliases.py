"""Gives aliases to property names that a provider refuses, and undoes them in arguments."""

import operator
import re
from typing import Any

from callsheet.providers.dialects.normal import MAX_DEPTH, NormalForm
from callsheet.text import JsonObject
from callsheet.tools.names import wire_names
from callsheet.tools.schemas import item_schema, shapes


class Aliases:
    """`by_name` has an alias for each illegal name. No alias is a name that the tool uses."""

    def __init__(self, form: NormalForm, legal: re.Pattern[str]) -> None:
        illegal = sorted(name for name in form.names if not legal.fullmatch(name))
        spellings = wire_names(form.names) if illegal else {}
        self.by_name = {name: spellings[name] for name in illegal}
        self._by_alias = {alias: name for name, alias in self.by_name.items()}
        self._root = form.root
        self._document = {"$defs": form.definitions}

    def restore(self, arguments: JsonObject) -> JsonObject:
        restored: JsonObject = self._visit(arguments, [self._root], 0)
        return restored

    def _visit(self, value: Any, schemas: list[Any], depth: int) -> Any:
        """Walk the value and its schema together, so a free-form object's keys are left alone."""
        if not isinstance(value, dict | list) or not schemas or depth > MAX_DEPTH:
            return value
        forms = shapes({"anyOf": schemas}, self._document)
        if isinstance(value, list):
            items = [
                self._visit(item, _distinct([item_schema(form, i) for form in forms]), depth + 1)
                for i, item in enumerate(value)
            ]
            return value if all(map(operator.is_, items, value)) else items
        restored = {}
        for key, item in value.items():
            name: str = self._by_alias.get(key, str(key))
            listed = any(name in form["properties"] or name in form["required"] for form in forms)
            if not listed or name in value:  # with both spellings, validation reports the stray one
                name = key
            children = _distinct([child for form in forms for child in _members(form, name)])
            restored[name] = self._visit(item, children, depth + 1)
        same = all(key in restored and restored[key] is item for key, item in value.items())
        return value if same else restored


def _members(form: JsonObject, name: str) -> list[Any]:
    if name in form["properties"]:
        return [form["properties"][name]]
    return [form.get("additionalProperties"), *form.get("patternProperties", {}).values()]


def _distinct(schemas: list[Any]) -> list[JsonObject]:
    return list({id(schema): schema for schema in schemas if isinstance(schema, dict)}.values())
