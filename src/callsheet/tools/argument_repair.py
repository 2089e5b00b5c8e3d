"""Safe repairs to a model's arguments, and the checks that the validators do not make.

pydantic and JSON Schema validators repair nothing, accept NaN and can drop unknown fields silently.
When arguments fail the fast path, this module walks them beside their schema to handle all three.
"""

import json
import math
from contextlib import suppress
from typing import Any

from callsheet.errors import ToolError
from callsheet.text import JsonObject, clean_text
from callsheet.tools.problems import Problem
from callsheet.tools.results import MAX_DEPTH
from callsheet.tools.schemas import is_closed, item_schema, shapes, takes
from callsheet.tools.wording import Path, listing, place, quote, suggestion

_MAX_SUGGESTED = 20  # near matches are slow to find, and a message shows no more problems than this


class RepairedArguments:
    """The repaired copy of some `arguments`, with the `repairs` made and the `problems` found.

    With `nested`, unknown keys are problems at any depth; without, at the top only. With
    `check_arrays`, a string or an object in place of an array is a problem: pydantic would accept
    it for an `Iterable`, and yield its characters or keys.
    """

    def __init__(
        self, arguments: JsonObject, schema: JsonObject, *, nested: bool, check_arrays: bool = False
    ) -> None:
        self._check_arrays = check_arrays
        self._root = schema
        self._nested = nested
        self.repairs: list[str] = []
        self.problems: list[Problem] = []
        self.arguments: JsonObject = self._visit(arguments, schema, ())

    def _visit(self, value: Any, schema: Any, path: Path) -> Any:
        if len(path) > MAX_DEPTH:
            raise ToolError(f"The arguments nest over {MAX_DEPTH} levels deep.", fixable=True)
        choices = shapes(schema, self._root)
        if isinstance(value, str):
            value = clean_text(value)
            if not takes(choices, "string"):
                value = self._decoded(value, path)
        if isinstance(value, float) and not math.isfinite(value):
            self.problems.append(Problem(path, "out of range", "must be a finite number."))
        if self._check_arrays and isinstance(value, str | dict) and _takes_only_arrays(choices):
            rule = f"must be an array (got {quote(value)})."
            self.problems.append(Problem(path, "wrong type", rule))
        if isinstance(value, dict):
            objects = [shape for shape in choices if takes([shape], "object")]
            shape = min(objects, key=lambda shape: _mismatch(value, shape), default={})
            return self._visit_object(value, shape, path)
        if isinstance(value, list):
            arrays = [shape for shape in choices if takes([shape], "array")] or [{}]
            return [
                self._visit(
                    item, {"anyOf": [item_schema(shape, i) for shape in arrays]}, (*path, i)
                )
                for i, item in enumerate(value)
            ]
        return value

    def _decoded(self, text: str, path: Path) -> Any:
        """The value in a string of JSON, for a place where the schema allows no string."""
        with suppress(ValueError):
            if not math.isfinite(number := float(text)):
                return number
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            return text
        if value is None or isinstance(value, str):
            return text
        self.repairs.append(f"{place(path)}: decoded from a JSON string")
        return value

    def _visit_object(self, value: JsonObject, shape: JsonObject, path: Path) -> JsonObject:
        properties, required = shape.get("properties", {}), shape.get("required", ())
        closed = (self._nested or not path) and is_closed(shape)
        if self._nested and shape.get("properties") == {}:  # a class whose fields are all hidden
            closed = not shape.get("additionalProperties")
        kept = {}
        for key, item in value.items():
            here = (*path, key)
            if closed and key not in properties and key not in required:
                self._refuse_key(here, properties)
            elif item is None and key not in required and self._forbids_null(properties.get(key)):
                self.repairs.append(f"{place(here)}: null read as omitted")
            else:
                others = None if "patternProperties" in shape else shape.get("additionalProperties")
                kept[clean_text(key)] = self._visit(item, properties.get(key, others), here)
        return kept

    def _forbids_null(self, schema: Any) -> bool:
        return not takes(shapes(schema, self._root), "null")

    def _refuse_key(self, path: Path, properties: JsonObject) -> None:
        kind = "field" if len(path) > 1 else "parameter"
        problem = f"unknown {kind} {quote(path[-1])}."
        if len(self.problems) < _MAX_SUGGESTED:
            problem += suggestion(path[-1], properties)
            valid = listing(properties)
            problem += f" Valid {kind}s: {valid}." if valid else f" It has no {kind}s: send {{}}."
        self.problems.append(Problem(path, "unknown name", problem))


def _takes_only_arrays(choices: list[JsonObject]) -> bool:
    return {str(shape.get("type")) for shape in choices} - {"null"} == {"array"}


def _mismatch(value: JsonObject, shape: JsonObject) -> tuple[int, int]:
    """How badly an object fits one member of a union: by its tags first, then by its keys."""
    properties = shape.get("properties", {})
    wrong_tags = sum(
        isinstance(schema, dict) and schema.get("const", value[key]) != value[key]
        for key, schema in properties.items()
        if key in value
    )
    unknown = len(value.keys() - properties.keys()) if is_closed(shape) else 0
    return wrong_tags, unknown + sum(key not in value for key in shape.get("required", ()))
