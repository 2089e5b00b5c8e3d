"""Finds the ways in which a new schema rejects arguments that an old one accepted."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jsonschema_rs import Draft202012Validator

from callsheet.text import JsonObject
from callsheet.tools.schemas import resolve
from callsheet.tools.wording import listing, quote
from callsheet.workbench.lock.forms import LOWER_BOUNDS, UPPER_BOUNDS, forms

_MAX_SHOWN = 20
_FINITE: dict[str, list[Any]] = {"null": [None], "boolean": [False, True]}
# Keywords with no subschema, so that a value can be checked against them on their own.
_VALUE_KEYWORDS = {"type", "enum", "required", "pattern", "format", "multipleOf"}
_VALUE_KEYWORDS |= {*LOWER_BOUNDS, *UPPER_BOUNDS}


class Narrowing(NamedTuple):
    """A place where the new schema is stricter. `path` locates it, as in `.boxes[].size`."""

    path: str
    what: str


def narrowings(old: JsonObject, new: JsonObject) -> list[Narrowing]:
    """Compare two schemas. A change that cannot be proved safe counts as a narrowing."""
    if _canonical_json(old) == _canonical_json(new):
        return []
    # A tool that lists no parameters takes none, whereas an inner object would take any.
    return _Comparison(old, new).compare({"properties": {}} | old, {"properties": {}} | new)


class _Comparison:
    def __init__(self, old_root: JsonObject, new_root: JsonObject) -> None:
        self._old_root, self._new_root = old_root, new_root
        self._cache: dict[str, list[Narrowing]] = {}

    def compare(self, old: Any, new: Any) -> list[Narrowing]:
        if new is True:
            return []
        if (pair := _canonical_json([old, new])) in self._cache:
            return self._cache[pair]
        earlier = len(self._cache)
        # Assume that the pair is compatible while comparing it, so that recursive schemas end.
        self._cache[pair] = []
        choices = forms(new, self._new_root)
        found = [n for form in forms(old, self._old_root) for n in self._best_match(form, choices)]
        if found:  # the assumption was wrong, so forget the passes that may have relied on it
            for passed in [key for key in list(self._cache)[earlier:] if not self._cache[key]]:
                del self._cache[passed]
        self._cache[pair] = list(dict.fromkeys(found))[:_MAX_SHOWN]
        return self._cache[pair]

    def _best_match(self, old: JsonObject, choices: list[JsonObject]) -> list[Narrowing]:
        """Compare an old form with each new one, and return the shortest list of narrowings."""
        kind = old["type"]
        if (values := old.get("enum", _FINITE.get(kind))) is not None:
            return self._lost_values(old, values, choices)
        kinds = (kind, "number") if kind == "integer" else (kind,)
        attempts = [list(self._compare_forms(old, new)) for new in choices if new["type"] in kinds]
        return min(attempts, key=len, default=[Narrowing("", f"no longer takes any {kind}")])

    def _lost_values(
        self, old: JsonObject, values: list[Any], choices: list[JsonObject]
    ) -> list[Narrowing]:
        """For an old form with a finite set of values, report those that no new form accepts."""
        lost = list(filter(_validator(old).is_valid, values))
        for new in choices:
            if lost and all(rule.keys() <= _VALUE_KEYWORDS for rule in self._new_rules(old, new)):
                takes = _validator(new).is_valid
                inside_fits = new["type"] == old["type"] and not any(
                    self._compare_children(old, new)
                )
                lost = [
                    value
                    for value in lost
                    if not takes(value) or (isinstance(value, dict | list) and not inside_fits)
                ]
        return [Narrowing("", f"no longer takes {listing(lost)}")] if lost else []

    def _compare_forms(self, old: JsonObject, new: JsonObject) -> Iterator[Narrowing]:
        if "enum" in new:
            yield Narrowing("", f"now takes only {listing(new['enum'])}")
        for keyword in (*LOWER_BOUNDS, *UPPER_BOUNDS):
            if keyword in new and _is_tighter(keyword, old, new):
                yield Narrowing("", f"has a tighter bound, {keyword} {new[keyword]}")
        for rule in self._new_rules(old, new):
            if not _is_finer_step(rule, old):
                yield Narrowing("", f"has a new or changed rule, {quote(rule)}")
        yield from self._compare_children(old, new)

    def _compare_children(self, old: JsonObject, new: JsonObject) -> Iterator[Narrowing]:
        if old["type"] == "array":
            yield from self._items(old, new)
        elif old["type"] == "object":
            yield from self._properties(old, new)

    def _new_rules(self, old: JsonObject, new: JsonObject) -> list[JsonObject]:
        had = {_with_referents(rule, self._old_root) for rule in old["rules"]}
        return [rule for rule in new["rules"] if _with_referents(rule, self._new_root) not in had]

    def _items(self, old: JsonObject, new: JsonObject) -> Iterator[Narrowing]:
        fixed = max(len(form.get("prefixItems", ())) for form in (old, new))
        for index in range(int(min(fixed + 1, old.get("maxItems", math.inf)))):
            step = f"[{index}]" if index < fixed else "[]"
            yield from self._compare_at(step, _item(old, index), _item(new, index))

    def _properties(self, old: JsonObject, new: JsonObject) -> Iterator[Narrowing]:
        before, after = old.get("properties", {}), new.get("properties", {})
        # If an object lists properties and omits `additionalProperties`, assume that models sent
        # no other keys, although JSON Schema would allow them.
        others = old.get("additionalProperties", "properties" not in old)
        for name in before:
            if name in after:
                yield from self._compare_at(f".{name}", before[name], after[name])
            else:
                yield Narrowing(f".{name}", "was removed")
        for name in new.get("required", ()):
            if name not in old.get("required", ()):
                what = "is now required" if name in before else "is new and required"
                yield Narrowing(f".{name}", what)
        for name in after:
            if name not in before and not (before and others in (True, {})):
                yield from self._compare_at(f".{name}", others, after[name])
        allowed = new.get("additionalProperties", True)
        if others is not False and allowed is False:
            yield Narrowing("", "no longer takes keys that it does not list")
        else:
            yield from self._compare_at(".*", others, allowed)

    def _compare_at(self, step: str, old: Any, new: Any) -> list[Narrowing]:
        return [Narrowing(step + path, what) for path, what in self.compare(old, new)]


def _item(form: JsonObject, index: int) -> Any:
    fixed = form.get("prefixItems", ())
    return fixed[index] if index < len(fixed) else form.get("items", True)


def _validator(form: JsonObject) -> Draft202012Validator:
    own = {key: form[key] for key in form.keys() & _VALUE_KEYWORDS}
    rules = [rule for rule in form["rules"] if rule.keys() <= _VALUE_KEYWORDS]
    return Draft202012Validator({"allOf": [own, *rules]}, validate_formats=True)


def _is_tighter(keyword: str, old: JsonObject, new: JsonObject) -> bool:
    sign = 1 if keyword in LOWER_BOUNDS else -1

    def bound(form: JsonObject, key: str) -> tuple[float, bool]:
        """Return a sort key for the bound, in which greater means tighter."""
        limit, is_open = sign * form[key], key.startswith("exclusive")
        if old["type"] == "integer":
            return (math.floor(limit) + 1 if is_open else math.ceil(limit)), False
        return limit, is_open

    had = [bound(old, key) for key in (LOWER_BOUNDS if sign == 1 else UPPER_BOUNDS) if key in old]
    unbounded = 0 if keyword in ("minLength", "minItems", "minProperties") else -math.inf
    return bound(new, keyword) > max(had, default=(unbounded, False))


def _is_finer_step(rule: JsonObject, old: JsonObject) -> bool:
    """Whether `rule` is a `multipleOf` that divides an old one, and so accepts all it did."""
    steps = [had["multipleOf"] for had in old["rules"] if "multipleOf" in had]
    return "multipleOf" in rule and any(step % rule["multipleOf"] == 0 for step in steps)


def _with_referents(rule: JsonObject, root: JsonObject) -> str:
    """Serialize a rule with all that it references, so that a change behind a `$ref` shows."""
    referents: JsonObject = {}
    nodes: list[Any] = [rule]
    for node in nodes:  # a breadth-first walk: the list grows during the loop
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, dict):
            nodes += node.values()
            if isinstance(reference := node.get("$ref"), str) and reference not in referents:
                referents[reference] = resolve(reference, root)
                nodes.append(referents[reference])
    return _canonical_json([rule, referents])


def _canonical_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
